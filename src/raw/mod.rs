//! The raw table: what it records beside its events. Ingest writes it, and merge and query read it.

pub mod column_log;
mod copies;
pub mod drift;
pub mod failover;
pub mod feed_memory;
mod floor;
pub mod mask;
mod roles;
mod settings;
pub mod source_table;
pub mod spelling;
mod state;
pub mod timeline;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use rayon::prelude::*;

pub use self::feed_memory::FeedMemory;
pub use self::floor::{Floor, highest_events};
pub use self::roles::ROLES;
pub use self::settings::Settings;
pub use self::state::{ARRIVALS, RawState, source_fields};
use crate::Result;
use crate::change::columns::{ARRIVAL, CHANGED_AT, OF_RAW, SPELLING, field};
use crate::lake::{DataFile, Draft, Fragment, Table};

/// A schema of some of our own columns.
pub fn schema_of(names: &[&str]) -> SchemaRef {
    Arc::new(Schema::new(names.iter().copied().map(field).collect::<Vec<_>>()))
}

/// Raw's schema with these source columns.
pub fn with_own_columns(source: impl Iterator<Item = Field>, raw: &Table) -> SchemaRef {
    let spelling = raw.schema().fields().find(SPELLING).map(|_| SPELLING);
    Arc::new(Schema::new(source.chain(OF_RAW.into_iter().chain(spelling).map(field)).collect::<Vec<_>>()))
}

pub fn column<'a>(events: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    Ok(events.column(events.schema_ref().index_of(name)?))
}

/// The same events with some columns replaced.
pub fn with_columns<'a>(
    events: &RecordBatch,
    replaced: impl IntoIterator<Item = (&'a str, ArrayRef)>,
) -> Result<RecordBatch> {
    let mut columns = events.columns().to_vec();
    for (name, array) in replaced {
        columns[events.schema_ref().index_of(name)?] = array;
    }
    Ok(RecordBatch::try_new(events.schema(), columns)?)
}

/// No event's time is later than this.
pub fn newest_time(raw: &Table) -> Option<i64> {
    raw.files().iter().filter_map(|file| file.stats().max_time(CHANGED_AT)).max()
}

/// Rewrites those of `files` whose events `change` alters, which it can tell from the columns of `judged`. Says
/// whether any of them had events up to the arrival `stored_up_to`, which the other tables may have applied.
pub fn revise(
    raw: &mut Draft,
    files: Vec<Arc<DataFile>>,
    judged: &SchemaRef,
    schema: &SchemaRef,
    stored_up_to: i64,
    change: impl Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync,
) -> Result<bool> {
    let alters = |fragment: &Fragment| fragment.read(judged).and_then(|events| Ok(change(&events)? != events));
    let mut altered = Vec::new();
    for file in files {
        if raw.fragments(std::slice::from_ref(&file))?.par_iter().map(alters).try_reduce(|| false, |a, b| Ok(a || b))? {
            altered.push(file);
        }
    }
    raw.sort_by_age(&mut altered);
    raw.transform(&altered, schema, schema, |events| change(&events))?;
    Ok(altered.iter().any(|file| file.stats().may_have_integer_up_to(ARRIVAL, stored_up_to)))
}
