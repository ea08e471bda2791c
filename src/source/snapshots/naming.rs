//! What a file's path says of the snapshot that it belongs to.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::dating::{BEFORE_FILE, Precision, Stamp};
use super::parts::Part;
use super::pattern;
use crate::Result;
use crate::change::columns::folded;
use crate::config::SourceConfig;
use crate::source::folders::{Partition, folders};
use crate::source::listing::{split_name, unpacked};

/// The names of the `name=value` folders that say when an export was taken. Under any other, such as `order_date`,
/// a date is data.
static DATING_NAMES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "^_*(?:snap(?:shot)?|export|extract(?:ion)?|dump|load|ingest(?:ion)?|run|batch|etl|as_?of|backup|sync|partition\
         |process(?:ing)?|execution|business|report|file|p)?(?:ed)?[-_]?\
         (?:dt|ds|date|time|datetime|timestamp|ts|at|on|year|yyyy|month|mm|day|dd|(?<hour>hour|hr|hh)|minute)?$",
    )
});
static RANDOM_ID: LazyLock<Regex> =
    LazyLock::new(|| pattern("[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-z]{8,}"));
static EXTENSIONS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:\.[a-z][a-z0-9]{0,6})+$"));
static LAST_NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern("[-_.]([0-9]{1,6})$"));
static ARCHIVE: LazyLock<Regex> = LazyLock::new(|| {
    pattern("(?:^|[^a-z])(?:archived?|archives|backups?|bak|done|imported|loaded|old|previous|processed)(?:[^a-z]|$)")
});

pub struct Naming {
    /// The same for all the files of one snapshot.
    pub snapshot: String,
    pub time: Option<Result<i64>>,
    /// The `name=value` folders that are columns.
    pub partitions: Vec<Partition>,
    pub part: Option<Part>,
    /// Its place in the snapshot, which stays the same when the export is made again under other random names.
    pub slot: String,
    /// The folders that it is in, but for partitions.
    pub home: String,
}

/// What the files around a file say of it.
pub trait Neighbours {
    fn is_listed(&self, path: &str) -> bool;
    /// Whether a marker or a manifest in a file's own folder speaks for it.
    fn is_marked(&self, path: &str) -> bool;
}

/// A file that is looked at by itself.
struct Alone;

impl Neighbours for Alone {
    fn is_listed(&self, _path: &str) -> bool {
        false
    }

    fn is_marked(&self, _path: &str) -> bool {
        false
    }
}

impl Naming {
    pub fn of(path: &str, source: &SourceConfig, neighbours: &impl Neighbours) -> Self {
        let (folder, file) = split_name(unpacked(path));
        let stem = without_ids(&EXTENSIONS.replace(file, ""));
        let Folders { plain, text, partitions } = Folders::of(path, source);
        let outer = stamp_of(&text, path, source);
        let is_in_dated_folder = outer.as_ref().is_some_and(|outer| outer.precision > Precision::Month);
        let above = format!("{text}{BEFORE_FILE}");
        let part = Part::of(&stem)
            .or_else(|| number_after_date(&above, &stem, path, source, neighbours).filter(|_| !is_in_dated_folder));
        // What follows Spark's part number may hold the date of the export.
        let rest = part.as_ref().map_or(stem.clone(), |part| {
            let numbered = &stem[part.span.clone()];
            let date = Stamp::of_path(numbered, source)
                .filter(|date| matches!(date.precision, Precision::Day | Precision::Clock))
                .map_or("", |date| &numbered[date.span]);
            format!("{}*{date}{}", &stem[..part.span.start], &stem[part.span.end..])
        });
        let is_one_job = part.is_some() || neighbours.is_marked(path);
        let inner = stamp_of(&format!("{above}{rest}"), path, source)
            .filter(|inner| inner.span.end > above.len() && !(is_in_dated_folder && is_one_job));
        let home: String = plain.iter().map(|folder| format!("{folder}/")).collect();
        let snapshot = match (&inner, &outer) {
            (Some(inner), _) if is_in_dated_folder => {
                format!("{home}{}", &rest[inner.span.start.saturating_sub(above.len())..inner.span.end - above.len()])
            }
            (Some(_), _) if part.is_some() || rest.contains('#') => format!("{home}{rest}"),
            (None, Some(outer)) => {
                let depth = text[..outer.span.end].matches('/').count() + 1;
                plain.iter().take(depth).map(|folder| format!("{folder}/")).collect()
            }
            (None, None) if part.is_some() => format!("{}{rest}", without_rds_partition(&home)),
            (None, None) if is_one_job => format!("{home}*"),
            _ => format!("{home}{file}"),
        };
        let place = part.as_ref().map_or(String::new(), |part| format!("{}:{:?}", part.series, part.number));
        let slot = format!("{}{rest}{place}", without_ids(folder));
        Self { snapshot, time: inner.or(outer).map(|stamp| stamp.time), partitions, part, slot, home }
    }
}

/// The folders of a snapshot's file that are columns. Those that only date it are not, or every row would differ
/// from the night before.
pub fn partitions(path: &str, source: &SourceConfig) -> Vec<Partition> {
    Folders::of(path, source).partitions
}

/// The name of the snapshot that a file would belong to, if its path gives a time.
pub fn dated_name(path: &str, source: &SourceConfig) -> Option<String> {
    let Naming { snapshot, time, .. } = Naming::of(path, source, &Alone);
    time.map(|_| snapshot)
}

/// Whether a path has a word such as `archive` or `done`.
pub fn is_archived(path: &str) -> bool {
    ARCHIVE.is_match(path)
}

/// An archive's own dates say when files were put there, and come before those of the files.
fn stamp_of(text: &str, path: &str, source: &SourceConfig) -> Option<Stamp> {
    let first = Stamp::of_path(text, source)?;
    let later = || Stamp::all(text, source).into_iter().rfind(|stamp| stamp.precision != Precision::Epoch);
    let later = is_archived(path).then(later).flatten();
    Some(
        later
            .filter(|later| later.span.start > first.span.start && later.precision > Precision::Month)
            .unwrap_or(first),
    )
}

/// The folders of a path, sorted into partitions and the rest.
struct Folders<'a> {
    plain: Vec<&'a str>,
    /// `plain` with only the values of `name=value` folders, as in `2026/03/01` for `year=2026/month=3/day=1`.
    text: String,
    partitions: Vec<Partition>,
}

impl<'a> Folders<'a> {
    fn of(path: &'a str, source: &SourceConfig) -> Self {
        let is_time = |partition: &Partition| source.time.as_deref().map(folded) == Some(folded(&partition.name));
        let mut is_dated = false;
        let mut spell = |folder: &'a str| {
            let Some(partition) = Partition::of(folder) else {
                let text = without_ids(folder);
                is_dated = is_dated || (Stamp::of_path(&text, source).is_some() && !is_archived(path));
                return Some(text);
            };
            let name = DATING_NAMES.captures(&partition.name);
            let is_hour = name.as_ref().is_some_and(|name| name.name("hour").is_some());
            let value = partition.value.as_ref().filter(|_| is_time(&partition) || (name.is_some() && !is_dated))?;
            Some(format!("{}{:0>2}", if is_hour { "T" } else { "" }, without_ids(value).replace('/', "-")))
        };
        let spelt: Vec<_> = folders(path).map(|folder| (folder, spell(folder))).collect();
        let candidates: Vec<&str> = spelt.iter().filter_map(|(_, text)| text.as_deref()).collect();
        let dated = stamp_of(&candidates.join("/"), path, source).map_or(0..0, |stamp| stamp.span);
        let (mut plain, mut texts, mut partitions, mut start) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for (folder, text) in &spelt {
            let end = start + text.as_ref().map_or(0, |text| text.len() + 1);
            let partition = Partition::of(folder);
            let dates = text.is_some() && start < dated.end && dated.start < end;
            if partition.is_none() || dates {
                plain.push(*folder);
                texts.extend(text.as_deref());
            }
            partitions.extend(partition.filter(|partition| !dates || is_time(partition)));
            start = end;
        }
        Self { plain, text: texts.join("/"), partitions }
    }
}

/// The `2` of `orders_2026-03-01_2.csv`. `_0002` could be a clock too, and is a part only beside `_0001`.
fn number_after_date(
    above: &str,
    stem: &str,
    path: &str,
    source: &SourceConfig,
    neighbours: &impl Neighbours,
) -> Option<Part> {
    let digits = LAST_NUMBER.captures(stem)?.get(1)?;
    let number: u64 = digits.as_str().parse().ok()?;
    let stamp = |stem: &str| Stamp::of_path(&format!("{above}{stem}"), source);
    let (without, with) = (stamp(&stem[..digits.start() - 1])?, stamp(stem)?);
    let is_counted = || {
        let first =
            path.rsplit_once(digits.as_str()).map(|(a, b)| format!("{a}{:0>width$}{b}", 1, width = digits.len()));
        number <= 1 || first.is_some_and(|first| neighbours.is_listed(&first))
    };
    let is_part = with.span == without.span || (without.precision == Precision::Day && is_counted());
    (is_part && without.span.end > above.len()).then(|| Part {
        span: digits.range(),
        number: Some(number),
        ..Part::default()
    })
}

/// Text with `#` for each UUID or run of hex, in which digits could pass for a date.
fn without_ids(text: &str) -> String {
    let hide = |found: &Captures<'_>| {
        let word = &found[0];
        let is_hex = word.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
        let is_mixed = word.len() > 8 || word.contains(|c: char| c.is_ascii_digit());
        let is_date = word.to_lowercase().contains("feb") || word.to_lowercase().contains("dec");
        let is_id = is_hex && is_mixed && word.parse::<u128>().is_err() && !(is_date && word.len() < 12);
        if is_id { "#".to_owned() } else { word.to_owned() }
    };
    RANDOM_ID.replace_all(text, hide).into_owned()
}

/// RDS writes one table to `schema.table/1/`, `schema.table/2/` and so on.
fn without_rds_partition(home: &str) -> &str {
    let (table, number) = split_name(home.trim_end_matches('/'));
    let is_table = split_name(table.trim_end_matches('/')).1.contains('.');
    if is_table && number.parse::<u32>().is_ok() { table } else { home }
}
