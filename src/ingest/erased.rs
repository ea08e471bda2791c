//! The keys that have been erased from a table, whose events are never stored again.
//!
//! A key is kept only as a keyed hash of its text, which stays the same when its type widens. The
//! hashes are sorted in one file that a property of raw names, so they commit with the erasure.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and, filter_record_batch, is_not_null, not, nullif, or};
use arrow::datatypes::{DataType, FieldRef, Schema};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher24};

use crate::change::bytes::hash_value;
use crate::change::columns::{self as ours, CLEARS_BELOW, OP};
use crate::change::time::Tz;
use crate::change::{Op, types};
use crate::config::TableConfig;
use crate::error::suggest;
use crate::format::Faults;
use crate::format::typing::{Cells, Kind, Reading};
use crate::lake::{Draft, Table};
use crate::raw::mask::{self, Masker};
use crate::raw::{RawState, source_fields};
use crate::{Error, Result};

const PROPERTY: &str = "silt.erased";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    file: Option<String>,
    /// The fingerprint of the secret that the hashes are keyed by, besides the table's id.
    mask_key: Option<String>,
}

pub struct Erased {
    key: Vec<String>,
    stored: Stored,
    hasher: SipHasher24,
    hashes: Bytes,
}

pub fn has_keys(raw: &Table) -> Result<bool> {
    own_file(raw).map(|file| file.is_some())
}

/// The file that vacuum must keep.
pub fn own_file(raw: &Table) -> Result<Option<String>> {
    raw.property::<Stored>(PROPERTY).map(|stored| stored.file)
}

/// Refuses a type for the key under which an erased key would be spelt otherwise, and so get back in.
pub fn check_key_types(raw: &Table, state: &RawState, table: &TableConfig, new: &Schema) -> Result<()> {
    let respells = |name: &&String| {
        let now = new.field_with_name(&table.stored_name(name)).map(|field| field.data_type());
        let pair = raw.schema().field_with_name(name).map(|field| field.data_type()).ok().zip(now.ok());
        let keeps_digits = |was: &DataType, now: &DataType| was.is_numeric() && (now.is_numeric() || now.is_string());
        !state.is_untyped(name) && pair.is_some_and(|(was, now)| was != now && !keeps_digits(was, now))
    };
    let stored = source_fields(raw.schema()).map(|field| field.name());
    let respelt = stored.filter(|name| table.lists(state.key.iter().flatten(), name)).find(respells);
    respelt.map_or(Ok(()), |name| check_key_may_be_respelt(raw, name))
}

pub fn check_key_may_be_respelt(raw: &Table, column: &str) -> Result<()> {
    match has_keys(raw)? {
        true => Err(Error::stopped(format!(
            "keys have been erased, and under another type for `{column}` they could come back"
        ))
        .hint("keep the column's type with `types`, or make the change in a table with a new name")),
        false => Ok(()),
    }
}

/// The parts of some keys, with each `_source_table` written in full. An unknown one would erase nothing.
pub fn with_full_names(values: &[String], key: &Schema, table: &TableConfig, state: &RawState) -> Result<Vec<String>> {
    let in_full = |(value, field): (&String, &FieldRef)| {
        if !table.is_source_column(field.name()) {
            return Ok(value.clone());
        }
        let (name, known) = (state.sources.full_name(value)?, &state.sources.named);
        match known.contains_key(name) {
            true => Ok(name.to_owned()),
            false => Err(Error::config(format!("the table has no shard `{name}`"))
                .hint(suggest(name, known.keys().map(String::as_str)))),
        }
    };
    values.iter().zip(key.fields().iter().cycle()).map(in_full).collect()
}

/// Keys as raw stores them, from their parts as a user writes them.
pub fn parse_keys(values: &[String], key: &Schema, table: &TableConfig, zone: Tz) -> Result<RecordBatch> {
    let names: Vec<&str> = key.fields().iter().map(|field| field.name().as_str()).collect();
    if values.is_empty() || !values.len().is_multiple_of(names.len()) {
        return Err(Error::config(format!("a key has {} parts, and {} values were given", names.len(), values.len()))
            .hint(format!("give `{}` for each key, in that order", names.join("`, `"))));
    }
    let mut columns: Vec<ArrayRef> = Vec::new();
    for (place, field) in key.fields().iter().enumerate() {
        let mut text = StringArray::from_iter_values(values[place..].iter().step_by(names.len()).collect::<Vec<_>>());
        let mut faults = Faults::new();
        let mut read = |reading: Reading, text| reading.read(&Cells::of_text(text, Kind::Text), zone, &mut faults);
        let declared = table.setting_for(&table.types, field.name());
        if let Some(&mask) = table.setting_for(&table.mask, field.name()) {
            // A value is hashed as its type prints it.
            if let Some(setting) = declared {
                text = types::to_text(&read(Reading::of_setting(setting, false), text)?)?;
            }
            text = Masker::of(table)?.apply(mask, &text);
        }
        let column = read(Reading::Plain(field.data_type().clone()), text)?;
        if !faults.is_empty() || column.null_count() > 0 {
            return Err(Error::config(format!(
                "a value for `{}` is no {}",
                field.name(),
                types::name(declared.map_or(field.data_type(), |setting| &setting.data_type))
            ))
            .hint("write it as `silt sql` shows it"));
        }
        columns.push(column);
    }
    Ok(RecordBatch::try_new(Arc::new(key.clone()), columns)?)
}

impl Erased {
    pub fn of(raw: &Table, key: &[String]) -> Result<Self> {
        let (mut stored, secret): (Stored, _) = (raw.property(PROPERTY)?, Masker::if_set());
        if stored.file.is_none() {
            stored.mask_key = secret.fingerprint();
        } else if stored.mask_key.is_some() && stored.mask_key != secret.fingerprint() {
            return Err(Error::stopped(format!("erased keys are hashed with another {}", mask::KEY_VARIABLE))
                .hint("export the value that it had when `silt erase` first ran"));
        }
        let secret = stored.mask_key.as_ref().and_then(|_| secret.derive("erased keys")).unwrap_or_default();
        let seed = SipHasher24::new().hash(format!("{} {secret}", raw.id()).as_bytes());
        let hashes = stored.file.as_ref().map(|name| raw.store().read(&raw.path_of(name))).transpose()?;
        let hasher = SipHasher24::new_with_key(&seed.as_bytes());
        Ok(Self { key: key.to_vec(), stored, hasher, hashes: hashes.unwrap_or_default() })
    }

    /// Whether someone who can read the warehouse still cannot test a guess against the hashes.
    pub fn is_secret(&self) -> bool {
        self.stored.mask_key.is_some()
    }

    /// Adds keys, which are blocked from the draft's commit on.
    pub fn add(&mut self, keys: &RecordBatch, raw: &mut Draft) -> Result<()> {
        let mut hashes = self.hashes_of(keys)?;
        hashes.extend_from_slice(self.hashes.as_chunks().0);
        hashes.sort_unstable();
        hashes.dedup();
        self.hashes = hashes.into_flattened().into();
        let name = self.stored.file.insert(format!("_silt/erased/{}", uuid::Uuid::new_v4().simple()));
        raw.store().put(&raw.path_of(name), &self.hashes)?;
        raw.set_property(PROPERTY, &self.stored)
    }

    fn hashes_of(&self, rows: &RecordBatch) -> Result<Vec<[u8; 16]>> {
        let text = |name: &String| rows.column_by_name(name).map(types::to_text).transpose();
        let parts = self.key.iter().map(text).collect::<Result<Vec<_>>>()?;
        let hash = |row| {
            let mut hasher = self.hasher;
            for part in &parts {
                let value = part.as_ref().filter(|part| part.is_valid(row));
                hash_value(&mut hasher, value.map(|part| part.value(row).as_bytes()));
            }
            hasher.finish128().as_bytes()
        };
        Ok((0..rows.num_rows()).map(hash).collect())
    }

    /// Which of these rows have an erased key.
    pub fn among(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let erased = self.hashes.as_chunks().0;
        Ok(self.hashes_of(rows)?.iter().map(|hash| erased.binary_search(hash).is_ok()).collect::<Vec<_>>().into())
    }

    /// In format version 1 a row may end its snapshot. It also acts on other keys, so it stays as a cut with no values.
    pub fn drop_from(&self, events: RecordBatch) -> Result<RecordBatch> {
        if self.hashes.is_empty() {
            return Ok(events);
        }
        let (erased, schema) = (self.among(&events)?, events.schema());
        let cuts = and(&erased, &is_not_null(events.column(schema.index_of(CLEARS_BELOW)?))?)?;
        let emptied = schema.fields().iter().zip(events.columns()).map(|(field, column)| match field.name().as_str() {
            _ if !cuts.has_true() => Ok(column.clone()),
            OP => zip(&cuts, &StringArray::new_scalar(Op::Truncate.letter()), column),
            name if ours::is_ours(name) && name != ours::SPELLING => Ok(column.clone()),
            _ => nullif(column, &cuts),
        });
        let columns = emptied.collect::<Result<Vec<_>, _>>()?;
        let nullable = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let events = RecordBatch::try_new(Arc::new(Schema::new(nullable.collect::<Vec<_>>())), columns)?;
        Ok(filter_record_batch(&events, &or(&not(&erased)?, &cuts)?)?)
    }
}
