//! Which files are one table, where events name none. Two tables taken for one would overwrite each other's rows,
//! so files are put together only if neither their names nor their columns tell them apart.

use indexmap::{IndexMap, IndexSet};

use super::names::{self, Group};
use super::survey::Feed;
use crate::config::FormatName;
use crate::source;
use crate::{Error, Result};

type Member = (Group, Feed);

/// One feed for each table, or one for all if events name their tables.
pub fn into_feeds(groups: IndexMap<Group, Feed>, sample: &str) -> Result<Vec<Feed>> {
    // With more kinds of name than could be kept, the names are not those of tables.
    if groups.contains_key(&Group::default()) || groups.values().any(|feed| !feed.tables.contains_key("")) {
        let all = groups.into_values().reduce(Feed::and);
        return Ok(Vec::from_iter(all.map(|all| Feed { label: names::of_sample(sample), ..all })));
    }
    let is_mixed = |group: &Group| {
        let beside = || groups.iter().filter(|(other, _)| other.folder == group.folder).map(|(_, feed)| feed);
        beside().any(|a| beside().any(|b| !have_columns_alike(a, b)))
    };
    let mixed: IndexSet<String> =
        groups.keys().filter(|group| is_mixed(group)).map(|group| group.folder.clone()).collect();
    let name_of = |group: &Group| group.name(mixed.contains(&group.folder)).map(str::to_owned);
    let files: Vec<String> = groups.values().map(|feed| feed.first_file.clone()).collect();

    let mut tables: Vec<Vec<Member>> = Vec::new();
    for (group, feed) in groups {
        let agrees = |(other, known): &Member| {
            let same_folder = !names::differ(&group.folder, &other.folder);
            let same_name = name_of(&group).zip(name_of(other)).is_none_or(|(a, b)| !names::differ(&a, &b));
            same_folder && same_name && have_columns_alike(&feed, known)
        };
        match tables.iter().position(|members| members.iter().all(agrees)) {
            Some(place) => tables[place].push((group, feed)),
            None => tables.push(vec![(group, feed)]),
        }
    }

    let in_folder =
        |folder: &String| tables.iter().filter(|table| table.iter().any(|(own, _)| own.folder == *folder)).count();
    let folders = tables.iter().flatten().map(|(group, _)| &group.folder);
    let unshared: IndexSet<String> =
        folders.filter(|folder| !folder.is_empty() && in_folder(folder) == 1).cloned().collect();
    let root = source::split_pattern(sample)
        .map_or_else(|| format!("{}/", sample.trim_end_matches('/')), |(folder, _)| folder.to_owned());
    let (is_alone, mut patterns, mut feeds) = (tables.len() == 1, Vec::new(), Vec::new());
    let mut path_of = |members: &[Member], whole_folders: bool| {
        let pattern = |(group, _): &Member| group.pattern(whole_folders && unshared.contains(&group.folder));
        patterns.push(match Vec::from_iter(members.iter().map(pattern).collect::<IndexSet<_>>()).as_slice() {
            [only] => only.clone(),
            several => format!("{{{}}}", several.join(",")),
        });
        format!("{root}{}", patterns[patterns.len() - 1])
    };
    for members in tables {
        let label = names::shared_by(members.iter().filter_map(|(group, _)| name_of(group)).collect());
        let (exports, changes) = split_off_exports(members);
        let initial = (!exports.is_empty()).then(|| path_of(&exports, false));
        let path = if is_alone && initial.is_none() { sample.to_owned() } else { path_of(&changes, initial.is_none()) };
        feeds.extend(changes.into_iter().chain(exports).map(|(_, feed)| feed).reduce(Feed::and).map(|mut all| {
            (all.label, all.initial) = (label.unwrap_or_else(|| names::of_sample(sample)), initial);
            all.source.path = Some(path);
            all
        }));
    }
    check_each_is_read_once(&files, &patterns).map(|()| feeds)
}

fn have_columns_alike(a: &Feed, b: &Feed) -> bool {
    let (a, b) = (&a.tables[""], &b.tables[""]);
    a.is_within(b) || b.is_within(a)
}

/// Exports, and the changes beside them. In the order of their names an export could come last, and undo those.
fn split_off_exports(members: Vec<Member>) -> (Vec<Member>, Vec<Member>) {
    let is_plain = |feed: &Feed| feed.source.op.is_none() && feed.source.position.is_none();
    let is_export =
        |(group, feed): &Member| feed.source.format == FormatName::Rows && group.is_export() && is_plain(feed);
    let has_changes = members.iter().any(|(group, feed)| !group.is_export() && (group.is_changes() || !is_plain(feed)));
    members.into_iter().partition(|member| has_changes && is_export(member))
}

fn check_each_is_read_once(files: &[String], patterns: &[String]) -> Result<()> {
    let matchers = patterns.iter().map(|pattern| source::matcher(pattern)).collect::<Result<Vec<_>>>()?;
    match files.iter().find(|file| !matchers.is_empty() && matchers.iter().filter(|takes| takes(file)).count() != 1) {
        Some(file) => {
            Err(Error::input(format!("the files are of several tables, and no pattern gives {file} to only one"))
                .hint("put each table's files in a folder of its own, or name only one table's"))
        }
        None => Ok(()),
    }
}
