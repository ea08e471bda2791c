//! The numbers that tools give to the parts of an export.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::pattern;

/// How tools end or start a part's name, each with the highest number that a first part has. All that `part` matches
/// may differ between the parts of one export. `series` and `number` count them, and `total` says how many there are.
static NAMINGS: LazyLock<Vec<(Regex, u64)>> = LazyLock::new(|| {
    let namings = [
        // Beam, and people.
        ("(?<part>(?<number>[0-9]{1,5})[-_ ]?of[-_ ]?(?<total>[0-9]{1,5}))(?:[^0-9]|$)", 1),
        // Redshift.
        ("(?<part>(?<series>[0-9]{4})_part_(?<number>[0-9]{2,3}))$", 0),
        // Spark, Hadoop and RDS, in which a job's id follows the number.
        ("^(?<part>part-(?:[mr]-)?(?<number>[0-9]{5})(?:[-_].*)?)$", 0),
        // Snowflake.
        (
            "(?:^data|[^0-9]|[0-9]{8}|[-_][0-9]{2})_(?<part>(?<series>[0-9]_[1-9]?[0-9])_(?<number>0|[1-9][0-9]{0,2}))$",
            0,
        ),
        // BigQuery.
        ("(?<part>(?<number>000000[0-9]{6}))$", 0),
        // Hive and Polars.
        ("^(?<part>(?<number>00[0-9]{4})_[0-9]+|0000000[0-9])$", 0),
        // DuckDB and PyArrow, in which `#` is a random id.
        ("^(?<part>data_(?:(?<number>[0-9]{1,3})|#))$", 1),
        ("^(?<part>#-(?<number>[0-9]{1,5}))$", 0),
        // A number of four digits that starts with 2 is a year.
        ("(?:^|[^a-z])(?<part>(?:part|chunk|shard|bucket)[-_. ]?(?<number>0[0-9]{3,5}|[0-9]{1,3}))(?:[^0-9]|$)", 1),
    ];
    namings.into_iter().map(|(naming, first)| (pattern(naming), first)).collect()
});

#[derive(Clone, Debug, Default)]
pub struct Part {
    /// Where it is in the file's name.
    pub span: Range<usize>,
    /// A writer that numbers its own files, of several that wrote the export.
    pub series: String,
    pub number: Option<u64>,
    /// The highest number that the first part can have, if the naming says.
    pub first: Option<u64>,
    pub total: Option<u64>,
}

impl Part {
    /// `stem` is a file's name with no extension, and with `#` for each random id.
    pub fn of(stem: &str) -> Option<Self> {
        NAMINGS.iter().find_map(|(naming, first)| {
            let found = naming.captures(stem)?;
            let count = |name: &str| found.name(name)?.as_str().parse().ok();
            let series = found.name("series").map_or("", |series| series.as_str()).to_owned();
            let span = found.name("part")?.range();
            Some(Self { span, series, number: count("number"), first: Some(*first), total: count("total") })
        })
    }
}

/// Parts that are counted together, each with its path.
type Run<'a> = BTreeMap<u64, (&'a Part, &'a str)>;

/// What the parts of one folder show to be missing, as in `part 2`, and the path of the part that is next to it.
pub fn missing<'a>(parts: impl Iterator<Item = (&'a Part, &'a str)>) -> Option<(String, &'a str)> {
    let mut runs: BTreeMap<(&str, &str), Run<'_>> = BTreeMap::new();
    for (part, path) in parts {
        runs.entry(("part", &part.series)).or_default().extend(part.number.map(|number| (number, (part, path))));
        let (node, writer) = part.series.rsplit_once('_').unwrap_or(("", &part.series));
        runs.entry(("the part of writer", node))
            .or_default()
            .extend(writer.parse().map(|number| (number, (part, path))));
    }
    runs.iter().find_map(|((counted, _), run)| {
        let ((&lowest, (part, _)), (&highest, (_, last))) = run.first_key_value().zip(run.last_key_value())?;
        let first = part.first.map_or(lowest, |first| first.min(lowest));
        let end = part.total.map_or(highest, |total| first + total);
        let number = (first..end).find(|number| !run.contains_key(number))?;
        Some((format!("{counted} {number}"), run.range(number..).next().map_or(*last, |(_, (_, next))| *next)))
    })
}
