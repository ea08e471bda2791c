//! Bringing a raw table into line with a `from` or a `key` that changes how its source tables relate, for `rebuild`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};

use crate::change::columns::{SOURCE_TABLE, UNSENT, field};
use crate::change::unsent;
use crate::config::{Origins, TableConfig};
use crate::lake::Draft;
use crate::raw::source_table::database_of;
use crate::raw::{RawState, schema_of, source_fields, with_columns, with_own_columns};
use crate::{Error, Result};

/// `was` is the state before the change.
pub fn follow(raw: &mut Draft, state: &mut RawState, was: &RawState, table: &TableConfig) -> Result<()> {
    let old = match was.settings.get("from").is_array() {
        true if table.lists(was.key.iter().flatten(), SOURCE_TABLE) => Origins::Shards,
        true => Origins::Partitions,
        false => Origins::One,
    };
    match (old, table.origins()) {
        (old, new) if old == new => Ok(()),
        (Origins::One, new) => name_events(raw, state, new),
        (_, Origins::One) => Err(refuse("raw may hold the events of several source tables, and `from` names one")),
        (Origins::Shards, _) => Err(refuse("each shard's events were put in order apart from the others'")),
        _ => {
            for fragment in raw.fragments(&raw.files())? {
                if fragment.read(&schema_of(&[SOURCE_TABLE]))?.column(0).null_count() > 0 {
                    return Err(refuse("raw holds a full copy that is not of any one source table"));
                }
            }
            state.sources.database_logs.clear();
            Ok(())
        }
    }
}

fn refuse(reason: &str) -> Error {
    Error::stopped(reason).hint("undo the change, or make it in a table with a new name")
}

/// Makes the one source table so far the first of several.
fn name_events(raw: &mut Draft, state: &mut RawState, origins: Origins) -> Result<()> {
    let name = state.origin.take().ok_or_else(|| refuse("the stored events name no source table"))?;
    if source_fields(raw.schema()).any(|field| field.name().eq_ignore_ascii_case(SOURCE_TABLE)) {
        return Err(refuse("the source has a column `_source_table` of its own"));
    }
    let columns = source_fields(raw.schema()).map(|field| field.as_ref().clone()).chain([field(SOURCE_TABLE)]);
    let schema = with_own_columns(columns, raw);
    raw.transform(&raw.files(), &schema, &schema, |events: RecordBatch| {
        let names: ArrayRef = Arc::new(StringArray::new_repeated(&name, events.num_rows()));
        let listed = crate::raw::column(&events, UNSENT)?.as_string::<i32>().iter();
        let listed = listed.map(|listed| Some(unsent::with_sent(listed?, SOURCE_TABLE)));
        with_columns(&events, [(SOURCE_TABLE, names), (UNSENT, Arc::new(listed.collect::<StringArray>()))])
    })?;
    raw.set_schema(schema);
    let sources = &mut state.sources;
    let mut own = std::mem::take(&mut sources.unnamed);
    own.feed.swap_shared(&mut sources.unnamed.feed);
    if origins == Origins::Partitions {
        sources.database_logs.insert(database_of(&name).to_owned(), own.timeline.logs.clone());
    }
    sources.named.insert(name, own);
    Ok(())
}
