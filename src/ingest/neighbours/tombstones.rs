//! Messages with a key and no value. They are deletes in some topics, and only follow deletes in others.

use arrow::array::{Array, BooleanArray};

use super::Scene;
use crate::change::Op;
use crate::config::Tombstones;
use crate::format::{Changes, Deletes, Mark};
use crate::raw::FeedMemory;
use crate::raw::feed_memory::Stream;
use crate::{Error, Result};

/// Keeps the tombstones that delete a row of this table, and drops the others.
pub fn settle(changes: &mut Changes, memory: &mut FeedMemory, scene: &Scene<'_>) -> Result<()> {
    observe(changes, memory);
    let first = changes.marks.iter().position(|mark| *mark == Mark::Tombstone);
    let Some(line) = first.map(|row| changes.frame.lines[row]).or(changes.stray_tombstone) else { return Ok(()) };
    let stop = |cause: &str, cure: &str| {
        let table = &scene.table.name;
        let error = Error::stopped(format!("the tombstone may be a delete, but {cause}")).hint(format!(
            "{cure}; to go on without such deletes, set the source's `tombstones = \"skip\"`, \
             then run `silt resync --table {table} --from EXPORT`"
        ));
        scene.at_line(line, error)
    };
    let rewrite = "have the producer send each delete as a record, as with `delete.tombstone.handling.mode=rewrite`";
    let are_deletes = match &memory.stream {
        _ if scene.source.tombstones == Tombstones::Skip || scene.table.is_raw_only() => false,
        Some(Stream { deletes: Deletes::Records, .. }) => false,
        Some(stream) => {
            let topics = stream.topic.as_ref().zip(changes.channel.topic.as_ref());
            match first {
                None => return Err(stop("it lacks the table's key", "dump the topic with its keys, as JSON")),
                _ if stream.names_table && topics.is_some_and(|(own, other)| own != other) => false,
                _ if stream.has_positions => {
                    return Err(stop("it has no position, as the other records have", rewrite));
                }
                _ if stream.names_table && topics.is_none() => {
                    return Err(stop("it names no table, as the other records do", "dump the topic with `kcat -J`"));
                }
                _ => true,
            }
        }
        None => {
            if scene.next_arrival > 1 || scene.table.initial.is_some() {
                memory
                    .unexplained_tombstone
                    .get_or_insert_with(|| stop("no record so far has shown how deletes come", rewrite));
            }
            false
        }
    };
    if !are_deletes {
        let keep: BooleanArray = changes.marks.iter().map(|mark| Some(*mark != Mark::Tombstone)).collect();
        let kept = changes.filter(&keep)?;
        // Another table's key must add no column to this one.
        *changes = if kept.len() == 0 { Changes::empty(kept.context) } else { kept };
    }
    Ok(())
}

fn observe(changes: &Changes, memory: &mut FeedMemory) {
    let records = || changes.marks.iter().zip(&changes.ops).filter(|(mark, _)| **mark != Mark::Tombstone);
    let deletes = match changes.channel.deletes {
        _ if records().next().is_none() => return,
        Deletes::Unknown if records().any(|(_, op)| *op == Op::Delete) => Deletes::Records,
        Deletes::Unknown => return,
        known => known,
    };
    memory.stream = Some(match deletes {
        Deletes::Tombstones => Stream {
            deletes,
            topic: changes.channel.topic.clone(),
            names_table: changes.origin.is_some(),
            has_positions: changes.positions.null_count() < changes.len(),
        },
        _ => {
            memory.unexplained_tombstone = None;
            Stream { deletes, ..Stream::default() }
        }
    });
}
