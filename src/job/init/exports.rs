//! Telling a folder of dated full exports from one of dated changes.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;

use super::names::Group;
use super::survey::{chunks, decode};
use crate::Result;
use crate::config::{FormatName, SourceConfig};
use crate::format::{Format, Frame};
use crate::source::snapshots;

const READ_BYTES_MAX: usize = 256 << 20;

/// Whether plain rows are in dated files of which each holds the whole table. The second export of a table has most
/// of the first one's keys, and a second day of changes does not.
pub fn are_whole_tables(source: &SourceConfig, folder: &Path) -> Result<bool> {
    let has_log_position = source.position.as_ref().is_some_and(|position| position.first() != source.time.as_ref());
    if source.format != FormatName::Rows || source.op.is_some() || has_log_position {
        return Ok(false);
    }
    let (mut keys, mut bytes, mut is_named_so) = (IndexMap::<String, HashSet<String>>::new(), 0, false);
    for chunk in chunks(source, folder)? {
        let mut chunk = chunk?;
        let names = Group::of(&chunk.input.path);
        let Some(export) = snapshots::dated_name(&chunk.input.path, source).filter(|_| !names.is_changes()) else {
            return Ok(false);
        };
        bytes += chunk.body.memory();
        is_named_so |= names.is_export();
        if bytes > READ_BYTES_MAX || (keys.len() == 2 && !keys.contains_key(&export)) {
            break;
        }
        let seen = keys.entry(export).or_default();
        for (_, changes) in decode(&mut chunk, Format::rows(), source, &[String::new()])?.changes {
            seen.extend(likely_keys(&changes.frame)?);
        }
    }
    Ok(match Vec::from_iter(keys.values())[..] {
        [first, second] if is_named_so => !first.is_disjoint(second),
        [first, second] => 2 * first.intersection(second).count() >= first.len(),
        [_] => is_named_so || source.time.is_none(),
        _ => false,
    })
}

/// The values of the first column that is named as an id, or else of the very first.
fn likely_keys(frame: &Frame) -> Result<Vec<String>> {
    let named = frame.columns.iter().find(|column| column.name.to_lowercase().ends_with("id"));
    let Some(column) = named.or(frame.columns.first()) else { return Ok(Vec::new()) };
    Ok(column.text()?.iter().flatten().map(str::to_owned).collect())
}
