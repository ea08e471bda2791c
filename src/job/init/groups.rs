//! Which files are one table, where events name none. Two tables taken for one would overwrite each other's rows,
//! so files are put together only if nothing tells them apart.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};

use super::survey::Feed;
use crate::format::Format;
use crate::source::{self, Input};

/// Words in a name that tell of a file's place in a feed, and not of its table.
const EXPORT_WORDS: &str = "full initial load export snapshot backfill";
const OTHER_WORDS: &str = "dbo cdc change delta incremental insert update delete old new latest part data list batch";

/// What some files are called, dates and serial numbers aside. A part that says nothing is empty.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Group {
    folder: String,
    file: String,
    /// For all that are called so.
    pattern: String,
}

impl Group {
    pub fn of(input: &Input) -> Self {
        let stem = input.stem();
        let file = stem[..stem.find(|c: char| c.is_ascii_digit()).unwrap_or(stem.len())]
            .trim_end_matches(['-', '_', ' ', '(']);
        // A random name starts with hex digits.
        let is_name = file.len() > 2 && !file.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        let (file, files) = match file {
            "" => ("", "[0-9]*".to_owned()),
            _ => (if is_name { file } else { "" }, globset::escape(file) + "{[-. 0-9],_[0-9]}*"),
        };
        let (folder, pattern) = match input.path.split_once('/').map(|(top, _)| top) {
            None => ("", files),
            Some(top) if top.len() <= 2 || !top.starts_with(char::is_alphabetic) || top.contains('=') => {
                ("", if file.is_empty() { globset::escape(top) } else { format!("**/{files}") })
            }
            Some(top) if file.is_empty() => (top, globset::escape(top)),
            Some(top) => (top, format!("{}/**/{files}", globset::escape(top))),
        };
        Self { folder: folder.to_owned(), file: file.trim_end_matches("_CT").to_owned(), pattern }
    }

    fn is_about_another(&self, other: &Self) -> bool {
        let differ = |a: &str, b: &str| subject(a).zip(subject(b)).is_some_and(|(a, b)| a != b);
        differ(&self.folder, &other.folder) || differ(&self.file, &other.file) || {
            let both = |group: &Self| {
                BTreeSet::from_iter([subject(&group.folder), subject(&group.file)].into_iter().flatten())
            };
            let (own, others) = (both(self), both(other));
            !own.is_empty() && !others.is_empty() && own.is_disjoint(&others)
        }
    }

    fn is_export(&self) -> bool {
        words(&self.file).chain(words(&self.folder)).any(|word| is_among(&word, EXPORT_WORDS))
    }
}

fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(|c: char| !c.is_alphabetic()).map(str::to_lowercase)
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word.strip_suffix('s').unwrap_or(word))
}

/// The words of a name that could be a table's: `order` for both `dbo_orders` and `full_order_export`.
fn subject(name: &str) -> Option<String> {
    let is_time = |word: &str| word.parse::<chrono::Month>().is_ok() || word.parse::<chrono::Weekday>().is_ok();
    let telling = words(name).filter(|word| {
        word.len() > 2 && !is_time(word) && !is_among(word, EXPORT_WORDS) && !is_among(word, OTHER_WORDS)
    });
    telling.map(|word| word.strip_suffix('s').unwrap_or(&word).to_owned()).reduce(|a, b| format!("{a}_{b}"))
}

/// One feed for each table, or one for all if events name their tables.
pub fn into_feeds(groups: IndexMap<Group, Feed>, sample: &str) -> Vec<Feed> {
    // With more kinds of name than could be kept, the names are not those of tables.
    let are_named = groups.contains_key(&Group::default()) || groups.values().any(|feed| !feed.tables.contains_key(""));
    let mut tables: Vec<Vec<(Group, Feed)>> = Vec::new();
    for (group, feed) in groups {
        let agrees = |(other, known): &(Group, Feed)| {
            let (a, b) = (&feed.tables[""], &known.tables[""]);
            !group.is_about_another(other) && (a.is_within(b) || b.is_within(a))
        };
        match tables.iter().position(|members| are_named || members.iter().all(agrees)) {
            Some(place) => tables[place].push((group, feed)),
            None => tables.push(vec![(group, feed)]),
        }
    }
    let folders: Vec<BTreeSet<String>> =
        tables.iter().map(|members| members.iter().map(|(group, _)| group.folder.clone()).collect()).collect();
    let root = source::split_pattern(sample)
        .map_or_else(|| format!("{}/", sample.trim_end_matches('/')), |(folder, _)| folder.to_owned());
    let is_shared = |folder: &String| folders.iter().filter(|folders| folders.contains(folder)).count() > 1;
    let path_of = |members: &[(Group, Feed)], whole_folders: bool| {
        let pattern = |(group, _): &(Group, Feed)| {
            if whole_folders && !is_shared(&group.folder) && !group.folder.is_empty() {
                globset::escape(&group.folder)
            } else {
                group.pattern.clone()
            }
        };
        match Vec::from_iter(members.iter().map(pattern).collect::<IndexSet<_>>()).as_slice() {
            [only] => format!("{root}{only}"),
            several => format!("{root}{{{}}}", several.join(",")),
        }
    };
    let to_feed = |members: Vec<(Group, Feed)>| {
        let label = label_of(&members, is_shared).filter(|_| !are_named).unwrap_or_else(|| name_of_sample(sample));
        // By name alone an export could be read after its changes, and would then undo them.
        let needs_initial = |(group, feed): &(Group, Feed)| {
            group.is_export()
                && feed.source.format == Format::rows().name
                && feed.source.op.is_none()
                && feed.source.position.is_none()
        };
        let has_changes = !members.iter().all(needs_initial);
        let (exports, changes): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|member| has_changes && needs_initial(member));
        let initial = (!exports.is_empty()).then(|| path_of(&exports, false));
        let path = if folders.len() == 1 && initial.is_none() {
            sample.to_owned()
        } else {
            path_of(&changes, initial.is_none())
        };
        let mut all = changes.into_iter().chain(exports).map(|(_, feed)| feed).reduce(Feed::and)?;
        (all.label, all.initial, all.source.path) = (label, initial, Some(path));
        Some(all)
    };
    tables.into_iter().filter_map(to_feed).collect()
}

/// The name that a table's files share, or else the words that they do. A folder of its own says most.
fn label_of(members: &[(Group, Feed)], is_shared: impl Fn(&String) -> bool) -> Option<String> {
    let name_of = |group: &Group| {
        let names = if is_shared(&group.folder) { [&group.file, &group.folder] } else { [&group.folder, &group.file] };
        names.into_iter().find(|name| subject(name).is_some()).cloned()
    };
    let names: IndexSet<String> = members.iter().filter_map(|(group, _)| name_of(group)).collect();
    let first = names.first()?;
    let shared = words(first).filter(|word| names.iter().all(|name| words(name).any(|own| own == *word)));
    if names.len() == 1 { Some(first.clone()) } else { shared.reduce(|a, b| format!("{a}_{b}")) }
}

fn name_of_sample(sample: &str) -> String {
    let mut names = sample.rsplit('/').filter_map(|name| name.split('.').next());
    names.find(|name| name.starts_with(char::is_alphabetic)).unwrap_or("changes").to_owned()
}
