//! Erasing keys from every table, file and log.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, FieldRef, Int64Type, SchemaRef};
use rayon::prelude::*;

use crate::change::columns::ARRIVAL;
use crate::config::TableConfig;
use crate::ingest::erased::{self, Erased};
use crate::ingest::quarantine;
use crate::lake::{self, DataFile, Draft, Layer, Table};
use crate::merge::{Shape, expire};
use crate::raw::{RawState, Settings};
use crate::{Error, Project, Report, Result};

impl Project {
    /// Removes keys from one table for good, and blocks their replay. `values` are the parts of each key in turn.
    pub fn erase(&self, values: &[String]) -> Result<Report> {
        let [table] = self.tables()[..] else {
            return Err(Error::config("a key belongs to one table").hint("name it with `--table`"));
        };
        let mut notes = Vec::new();
        let report = self.report(|report| {
            let mut outcome = crate::TableReport::new(&table.name);
            let erased = self.erase_from_raw(table, values, &mut notes);
            let unfinished =
                |error: Error| error.at("the keys have left raw, but not yet the other tables and old files");
            outcome.note(erased.and_then(|raw| self.replay(table, &raw).map_err(unfinished)));
            report.add(outcome);
        });
        Ok(Report { notes, ..report })
    }

    fn erase_from_raw(&self, table: &TableConfig, values: &[String], notes: &mut Vec<String>) -> Result<Table> {
        let (raw, key, events, is_secret) = lake::retry(|| self.commit_erasure(table, values))?;
        notes.push(format!("{}: {events} events erased, and any more with these keys will be left out", table.name));
        if events == 0 && table.key.iter().flatten().any(|name| table.lists(table.mask.keys(), name)) {
            notes.push(
                "if the feed gives a hashed key its type, write it as SQL prints that: 1.5, 2026-01-31T10:00:00".into(),
            );
        }
        if !is_secret {
            notes.push("without SILT_MASK_KEY, a reader of the warehouse can test whether a key was erased".to_owned());
        }
        // Again, for those that another run quarantined before it could see the block.
        self.forget_rejects(table, &key, values).map(|()| raw)
    }

    fn forget_rejects(&self, table: &TableConfig, key: &SchemaRef, values: &[String]) -> Result<()> {
        // Only integers and text are written in a record as they are here.
        let is_literal =
            key.fields().iter().all(|field| field.data_type().is_integer() || *field.data_type() == DataType::Utf8);
        let suspect = |record: &str| {
            // A record has the name of its shard in pieces.
            let has =
                |(part, field): (&String, &FieldRef)| table.is_source_column(field.name()) || has_word(record, part);
            !is_literal || values.chunks(key.fields().len()).any(|parts| parts.iter().zip(key.fields()).all(has))
        };
        lake::retry(|| quarantine::forget_records(&self.lake.open(Layer::Rejected, &table.source)?, suspect))
    }

    /// Returns raw after the commit, its key, how many events went, and whether the hashes are secret.
    fn commit_erasure(&self, table: &TableConfig, values: &[String]) -> Result<(Table, SchemaRef, usize, bool)> {
        let (raw, source) = (self.lake.open(Layer::Raw, &table.name)?, self.config.source_of(table));
        let state = RawState::of(&raw)?;
        let Some(shape) = Shape::of(table, source, Layer::Current, &raw, &state)? else {
            return Err(Error::stopped("the table has no key, or no events yet")
                .hint("name its `key` and run `silt sync`, then erase"));
        };
        Settings::of_raw(table, source)?.check_against(&state.settings, &table.name)?;
        let key = shape.key_of(&raw)?.schema().clone();
        let keys =
            erased::parse_keys(&erased::with_full_names(values, &key, table, &state)?, &key, table, source.zone())?;
        // First, since after the commit `maintain` may finish the erasure, and it does not know the keys.
        self.forget_rejects(table, &key, values)?;
        let mut draft = raw.draft()?.keyed_by(&shape.key_names);
        let memory_bytes = self.config.memory_bytes();
        let mut erasure =
            Erasure { shape: &shape, keys, memory_bytes, clean: HashSet::new(), heirs: Vec::new(), events: 0 };
        let is_secret = erasure.apply(&raw, &mut draft)?;
        let raw = draft.commit_catching_up("DELETE", |draft, overtaken| {
            RawState::check_only_appended(overtaken)?;
            erasure.apply(&overtaken.latest, draft).map(drop)
        })?;
        Ok((raw, key, erasure.events, is_secret))
    }
}

/// The work on raw, which goes on from where it was if other runs add events meanwhile.
struct Erasure<'a> {
    shape: &'a Shape,
    keys: RecordBatch,
    memory_bytes: usize,
    /// The files that are known to have none of the keys.
    clean: HashSet<String>,
    /// The inserts that have been made whole.
    heirs: Vec<RecordBatch>,
    events: usize,
}

impl Erasure<'_> {
    /// Says whether the keys' hashes are secret.
    fn apply(&mut self, raw: &Table, draft: &mut Draft) -> Result<bool> {
        let mut erased = Erased::of(raw, &self.shape.key_names)?;
        erased.add(&self.keys, draft)?;
        let mut heirs = expire::heirs(raw, self.shape, &self.keys, self.memory_bytes)?;
        heirs.retain(|row| !self.heirs.contains(row));
        let replaced: Vec<i64> = heirs.iter().map(|row| Ok(arrivals(row)?[0])).collect::<Result<_>>()?;
        let mut holders = Vec::new();
        for file in draft.files() {
            let is_clean = self.clean.contains(file.name());
            let count = if is_clean { 0 } else { count_erased(draft, &file, self.keys.schema_ref(), &erased)? };
            let stats = file.stats();
            let holds =
                |&at: &i64| stats.may_have_integer_from(ARRIVAL, at) && stats.may_have_integer_up_to(ARRIVAL, at);
            if count > 0 || replaced.iter().any(holds) {
                holders.push(file);
            }
            self.events += count;
        }
        raw.sort_by_age(&mut holders);
        draft.transform(&holders, raw.schema(), raw.schema(), |rows| {
            let others: Vec<bool> = arrivals(&rows)?.iter().map(|arrival| !replaced.contains(arrival)).collect();
            erased.drop_from(filter_record_batch(&rows, &others.into())?)
        })?;
        let mut writer = draft.writer(raw.schema().clone());
        heirs.iter().try_for_each(|row| writer.write(row))?;
        draft.add(writer.finish()?);
        self.heirs.extend(heirs);
        self.clean = draft.files().iter().map(|file| file.name().to_owned()).collect();

        RawState { edition: raw.next_version(), must_scrub: true, ..RawState::of(raw)? }.save(draft)?;
        Ok(erased.is_secret())
    }
}

fn arrivals(rows: &RecordBatch) -> Result<&[i64]> {
    Ok(rows.column(rows.schema_ref().index_of(ARRIVAL)?).as_primitive::<Int64Type>().values())
}

fn count_erased(raw: &Table, file: &Arc<DataFile>, key: &SchemaRef, erased: &Erased) -> Result<usize> {
    let fragments = raw.fragments(std::slice::from_ref(file))?;
    fragments.par_iter().map(|fragment| Ok(erased.among(&fragment.read(key)?)?.true_count())).sum()
}

/// Whether `word` is in the text other than as a part of a longer word or number. Leading zeros change no
/// number, and a word that JSON or CSV would escape could be anywhere.
fn has_word(text: &str, word: &str) -> bool {
    let (text, word) = (text.to_lowercase(), word.trim().trim_start_matches(['+', '0']).to_lowercase());
    let mut starts = text.char_indices().map(|(at, _)| at).filter(|&at| text[at..].starts_with(&word));
    word.is_empty()
        || word.contains(|c: char| c.is_control() || "\"\\/".contains(c))
        || starts.any(|at| {
            !text[..at].trim_end_matches('0').ends_with(char::is_alphanumeric)
                && !text[at + word.len()..].starts_with(char::is_alphanumeric)
        })
}
