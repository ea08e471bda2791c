//! Letting go of the bad records of input that has been mended and read again.
//!
//! A file that is written again may be a mended copy, or new changes under an old name, as when each night's
//! export overwrites the last. The records that could be read tell the two apart: a mended copy repeats them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::Hasher;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, Schema};
use xxhash_rust::xxh3::Xxh3;

use super::Quarantine;
use super::rows::{self, Row};
use crate::Result;
use crate::change::bytes::{ByteColumn, hash_value};
use crate::change::columns::{BATCH_ID, INPUT, LINE, field};
use crate::lake::{self, Layer, Table};
use crate::raw::source_fields;
use crate::source::{CutLine, Input};

/// This many of a file's earlier events are looked for in its new content.
const WITNESSES_MAX: usize = 1000;
const BATCH_ROWS: usize = 8192;

impl Quarantine {
    /// Follows the commit of `batch` to a raw table. What was wrong with the `cut_lines` in mid-write is of no
    /// account either. Returns a note for each file whose old records stay.
    pub(in crate::ingest) fn drop_mended(
        &self,
        table: &str,
        raw: &Table,
        batch: i64,
        cut_lines: &[CutLine],
    ) -> Result<Vec<String>> {
        let rewritten = self.rewritten.get(table);
        if rewritten.is_none() && cut_lines.is_empty() {
            return Ok(Vec::new());
        }
        lake::retry(|| {
            let (rejected, mut waiting) = (raw.lake().open(Layer::Rejected, &self.source.name)?, Vec::new());
            rows::for_each(&rejected, |row| waiting.extend(row.tables.contains(table).then_some(row)))?;
            let batch_of = |row: &Row| row.places.get(table).map_or(batch - 1, |place| place.batch);
            let (old, new): (Vec<Row>, Vec<Row>) = waiting.into_iter().partition(|row| batch_of(row) < batch);
            let (mut ids, mut notes) = (BTreeSet::new(), BTreeSet::new());
            for CutLine { path, line } in cut_lines {
                let input = Input { path: path.clone(), ..Input::default() };
                ids.extend(old.iter().filter(|row| row.line == *line && row.is_from(&input)).map(|row| row.id));
            }
            for input in rewritten.into_iter().flat_map(BTreeMap::values) {
                let mut readings: BTreeMap<(i64, &str), Vec<i64>> = BTreeMap::new();
                for row in old.iter().filter(|row| row.is_from(input)) {
                    readings.entry((batch_of(row), &row.input)).or_default().push(row.id);
                }
                let still_bad = new.iter().filter(|row| row.is_from(input)).count();
                for (reading, bad) in readings {
                    if is_mended(raw, reading, (batch, &input.name), bad.len().saturating_sub(still_bad))? {
                        ids.extend(bad);
                    } else {
                        notes.insert(format!(
                            "{} has other records than it had, so its earlier bad ones stay in rejected.{}",
                            input.name, self.source.name
                        ));
                    }
                }
            }
            rows::remove(&rejected, table, &ids).map(|()| notes.into_iter().collect())
        })
    }
}

/// Whether the `new` reading of a file, by batch and name, repeats at least half of the events of the `old` one.
/// If that had none, it is enough that the file has one good record for each that is no longer bad.
fn is_mended(raw: &Table, old: (i64, &str), new: (i64, &str), no_longer_bad: usize) -> Result<bool> {
    let sample = |batches| {
        let mut witnesses = HashSet::new();
        let keep = |_, digest| witnesses.extend((witnesses.len() < WITNESSES_MAX).then_some(digest));
        for_each_event(raw, batches, old.1, keep).map(|()| witnesses)
    };
    let own = sample(old.0..=old.0)?;
    let had_none = own.is_empty();
    // The bad records may have been appended to a file that was read before.
    let mut witnesses = if had_none { sample(0..=old.0)? } else { own };
    let (wanted, mut records, mut last_line) = (witnesses.len(), 0, None);
    for_each_event(raw, new.0..=new.0, new.1, |line, digest| {
        witnesses.remove(&digest);
        records += usize::from(last_line.replace(line) != Some(line));
    })?;
    Ok((wanted > 0 && 2 * witnesses.len() <= wanted) || (had_none && records == no_longer_bad))
}

/// Gives the line and a digest of the values of each event that these batches took from one input.
fn for_each_event(raw: &Table, wanted: RangeInclusive<i64>, input: &str, mut each: impl FnMut(i64, u64)) -> Result<()> {
    let files = raw.files_where(|file| {
        file.stats().may_have_integer_from(BATCH_ID, *wanted.start())
            && file.stats().may_have_integer_up_to(BATCH_ID, *wanted.end())
    });
    let own = [BATCH_ID, LINE, INPUT].map(|name| Arc::new(field(name)));
    let schema = Arc::new(Schema::new(own.iter().chain(source_fields(raw.schema())).cloned().collect::<Vec<_>>()));
    raw.fragments(&files)?.iter().try_for_each(|fragment| {
        fragment.stream(&schema, BATCH_ROWS, |events| {
            let [batches, lines] = [0, 1].map(|place| events.column(place).as_primitive::<Int64Type>());
            let inputs = events.column(2).as_string::<i32>();
            let values = events.columns()[own.len()..].iter().map(ByteColumn::new).collect::<Result<Vec<_>>>()?;
            for row in
                (0..events.num_rows()).filter(|&row| wanted.contains(&batches.value(row)) && inputs.value(row) == input)
            {
                let mut hasher = Xxh3::new();
                values.iter().for_each(|column| hash_value(&mut hasher, column.get(row)));
                each(lines.value(row), hasher.finish());
            }
            Ok(())
        })
    })
}
