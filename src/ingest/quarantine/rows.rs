//! The rejected table: one row for each bad record, which names the tables that still lack it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::place::Place;
use super::record::Record;
use crate::Result;
use crate::change::types;
use crate::lake::{DataFile, Draft, Table};
use crate::source::Input;

/// The highest id ever given out.
const IDS: &str = "silt.rejectIds";

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let field = |name| match name {
        "id" | "line" => Field::new(name, DataType::Int64, true),
        "rejected_at" => Field::new(name, types::timestamptz(), true),
        _ => Field::new(name, DataType::Utf8, true),
    };
    let names = ["id", "tables", "digest", "rejected_at", "input", "line", "error", "record", "form", "file", "places"];
    Arc::new(Schema::new(names.map(field).to_vec()))
});

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Row {
    pub id: i64,
    #[serde(serialize_with = "join", deserialize_with = "split")]
    pub tables: BTreeSet<String>,
    /// Of the place and the stored record.
    pub digest: String,
    rejected_at: DateTime<Utc>,
    pub input: String,
    pub line: u64,
    error: String,
    #[serde(flatten)]
    pub record: Record,
    /// The input's path below the source's folder, which is the same wherever a run is started.
    file: Option<String>,
    /// By table. Format version 1 kept none.
    #[serde(serialize_with = "print", deserialize_with = "parse")]
    pub places: BTreeMap<String, Place>,
}

fn print<S: Serializer>(places: &BTreeMap<String, Place>, serializer: S) -> Result<S::Ok, S::Error> {
    serde_json::json!(places).to_string().serialize(serializer)
}

fn parse<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Place>, D::Error> {
    serde_json::from_str(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

fn join<S: Serializer>(names: &BTreeSet<String>, serializer: S) -> Result<S::Ok, S::Error> {
    names.iter().map(String::as_str).collect::<Vec<_>>().join(",").serialize(serializer)
}

fn split<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<String>, D::Error> {
    Ok(String::deserialize(deserializer)?.split(',').map(str::to_owned).collect())
}

impl Row {
    pub fn new(input: &Input, line: u64, error: &str, record: Record) -> Self {
        let (input, file) = (input.name.clone(), Some(input.path.clone()).filter(|path| !path.is_empty()));
        let mut row = Self { input, file, line, error: error.to_owned(), record, ..Self::default() };
        row.sign();
        row
    }

    pub fn is_from(&self, input: &Input) -> bool {
        self.file.as_ref().map_or(self.input == input.name, |file| *file == input.path)
    }

    /// Takes in another run's or table's copy of the same record.
    pub fn absorb(&mut self, other: &Self) {
        self.tables.extend(other.tables.iter().cloned());
        self.places.extend(other.places.clone());
    }

    pub fn forget_record(&mut self) {
        self.record = Record::default();
        self.sign();
    }

    fn sign(&mut self) {
        let identity = format!("{}\0{}\0{:?}", self.input, self.line, self.record.text);
        self.digest = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(identity.as_bytes()));
    }
}

fn to_batch(rows: &[Row]) -> Result<RecordBatch> {
    let mut decoder =
        arrow::json::ReaderBuilder::new(SCHEMA.clone()).with_batch_size(rows.len() + 1).build_decoder()?;
    decoder.decode(&rows.iter().map(serde_json::to_vec).collect::<Result<Vec<_>, _>>()?.concat())?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(SCHEMA.clone())))
}

fn from_batch<T: DeserializeOwned>(batch: &RecordBatch) -> Result<Vec<T>> {
    let mut writer = arrow::json::LineDelimitedWriter::new(Vec::new());
    writer.write(batch)?;
    Ok(serde_json::Deserializer::from_slice(&writer.into_inner()).into_iter().collect::<Result<_, _>>()?)
}

fn scan(table: &Table, files: &[Arc<DataFile>], schema: &SchemaRef, mut each: impl FnMut(Row)) -> Result<()> {
    for fragment in table.fragments(files)? {
        fragment.stream(schema, 1024, |batch| from_batch(&batch).map(|rows| rows.into_iter().for_each(&mut each)))?;
    }
    Ok(())
}

pub fn for_each(rejected: &Table, each: impl FnMut(Row)) -> Result<()> {
    scan(rejected, &rejected.files(), &SCHEMA, each)
}

/// Reads only each row's id, tables and digest.
pub fn for_each_head(rejected: &Table, each: impl FnMut(Row)) -> Result<()> {
    scan(rejected, &rejected.files(), &Arc::new(SCHEMA.project(&[0, 1, 2])?), each)
}

/// How many bad records one table lacks.
pub fn waiting_for(rejected: &Table, table: &str) -> Result<u64> {
    let mut count = 0;
    for_each_head(rejected, |row| count += u64::from(row.tables.contains(table))).map(|()| count)
}

pub fn holds_records(rejected: &Table) -> Result<bool> {
    let mut holds = false;
    for_each(rejected, |row| holds |= row.record.text.is_some()).map(|()| holds)
}

pub fn append(draft: &mut Draft, mut rows: Vec<Row>) -> Result<()> {
    let (last_id, now) = (draft.counter(IDS), DateTime::from_timestamp_micros(draft.lake().now_micros()));
    for (row, id) in rows.iter_mut().zip(last_id + 1..) {
        (row.id, row.rejected_at) = (id, now.unwrap_or_default());
    }
    draft.set_counter(IDS, last_id + rows.len() as i64);
    draft.set_schema(SCHEMA.clone());
    let mut writer = draft.writer(SCHEMA.clone());
    rows.chunks(1024).try_for_each(|rows| writer.write(&to_batch(rows)?))?;
    draft.add(writer.finish()?);
    Ok(())
}

/// Rewrites the files in which `change` alters a row, and says whether there were any. A row left with no table goes.
pub fn edit(draft: &mut Draft, change: impl Fn(&mut Row) + Send + Sync) -> Result<bool> {
    let mut touched = Vec::new();
    for file in draft.files() {
        let mut alters = false;
        scan(draft, std::slice::from_ref(&file), &SCHEMA, |row| {
            let mut changed = row.clone();
            change(&mut changed);
            alters |= changed != row;
        })?;
        touched.extend(alters.then_some(file));
    }
    if !touched.is_empty() {
        draft.set_schema(SCHEMA.clone());
    }
    draft.transform(&touched, &SCHEMA, &SCHEMA, |batch| {
        let mut rows: Vec<Row> = from_batch(&batch)?;
        rows.iter_mut().for_each(&change);
        rows.retain(|row| !row.tables.is_empty());
        to_batch(&rows)
    })?;
    Ok(!touched.is_empty())
}

/// Which records to dismiss. An empty list rules none out.
#[derive(Clone, Debug, Default)]
pub struct Rejects {
    /// Their `id` in the rejected table.
    pub ids: Vec<i64>,
    /// Their `input`, or its last parts, such as the file's name.
    pub inputs: Vec<String>,
}

/// Gives up the chosen records for one table, and says how many there were.
pub fn dismiss(rejected: &Table, table: &str, chosen: &Rejects) -> Result<u64> {
    let is_chosen = |row: &Row| {
        let is_named = |input: &String| std::path::Path::new(&row.input).ends_with(input.trim_start_matches("./"));
        row.tables.contains(table)
            && (chosen.ids.is_empty() || chosen.ids.contains(&row.id))
            && (chosen.inputs.is_empty() || chosen.inputs.iter().any(is_named))
    };
    let mut ids = BTreeSet::new();
    for_each(rejected, |row| ids.extend(is_chosen(&row).then_some(row.id)))?;
    remove(rejected, table, &ids).map(|()| ids.len() as u64)
}

/// Records that one table no longer lacks these records.
pub fn remove(rejected: &Table, table: &str, ids: &BTreeSet<i64>) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let mut draft = rejected.draft()?;
    edit(&mut draft, |row| row.tables.retain(|own| own != table || !ids.contains(&row.id)))?;
    draft.commit("DELETE").map(drop)
}

/// Removes the text of the records that `suspect` picks, and of any whose text it cannot judge.
pub fn forget_records(rejected: &Table, suspect: impl Fn(&str) -> bool + Send + Sync) -> Result<()> {
    if !rejected.exists() {
        return Ok(());
    }
    let mut draft = rejected.draft()?;
    edit(&mut draft, |row| {
        if row.record.text.as_ref().is_some_and(|text| !row.record.is_plain_text() || suspect(text)) {
            row.forget_record();
        }
    })?;
    // A changed property makes a run that is about to add records lose its commit, and so look at them again.
    draft.set_property("silt.forgottenAt", &rejected.next_version())?;
    draft.commit("UPDATE").map(drop)
}
