//! Checkpoints: the actions of a whole table in one Parquet file.
//!
//! Tombstones go in row groups of their own. Only vacuum needs them, so opening a table skips them
//! and costs the same however many there are.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Fields, Int64Type, Schema, SchemaRef};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::WriterProperties;
use serde::{Deserialize, Serialize};

use super::{Action, folder, parse, print, version_of};
use crate::lake::store::Store;
use crate::{ErrorKind, Result};

const LIVE_COLUMNS: [&str; 10] = [
    "add.path",
    "add.size",
    "add.modificationTime",
    "add.dataChange",
    "add.stats",
    "add.tags",
    "add.deletionVector",
    "metaData",
    "protocol",
    "txn",
];

/// The content of `_last_checkpoint`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Checkpoint {
    pub version: u64,
    #[serde(default)]
    size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    parts: Option<u32>,
}

fn pointer_path(root: &str) -> String {
    format!("{}/_last_checkpoint", folder(root))
}

/// The newest checkpoint that can be found cheaply, and its actions other than tombstones.
pub fn load(store: &dyn Store, root: &str) -> Result<Option<(Checkpoint, Vec<Action>)>> {
    let Some(pointer) = store.read_if_there(&pointer_path(root))? else { return Ok(None) };
    match serde_json::from_slice::<Checkpoint>(&pointer).map(|checkpoint| checkpoint.live(store, root)) {
        Ok(Err(error)) if error.kind() != ErrorKind::Missing => Err(error),
        Ok(Ok(loaded)) => Ok(Some(loaded)),
        // The pointer is only a hint, and can be torn or stale.
        _ => search(store, root),
    }
}

/// The version of the checkpoint that the pointer names.
pub fn pointed_at(store: &dyn Store, root: &str) -> Result<Option<u64>> {
    let pointer = store.read_if_there(&pointer_path(root))?;
    Ok(pointer.and_then(|json| serde_json::from_slice::<Checkpoint>(&json).ok()).map(|checkpoint| checkpoint.version))
}

/// The newest whole checkpoint in a listing of the log.
pub fn search(store: &dyn Store, root: &str) -> Result<Option<(Checkpoint, Vec<Action>)>> {
    let listed: Vec<String> = store.list(&folder(root), "")?.into_iter().map(|entry| entry.path).collect();
    let named = listed.iter().filter_map(|path| Checkpoint::named(path));
    let whole = named.filter(|checkpoint| checkpoint.paths(root).iter().all(|path| listed.contains(path)));
    whole.max_by_key(|checkpoint| checkpoint.version).map(|checkpoint| checkpoint.live(store, root)).transpose()
}

impl Checkpoint {
    pub fn named(path: &str) -> Option<Self> {
        let (version, rest) = version_of(path)?;
        let parts = match rest.split('.').collect::<Vec<_>>()[..] {
            ["checkpoint", "parquet"] => None,
            ["checkpoint", _, parts, "parquet"] => Some(parts.parse().ok()?),
            _ => return None,
        };
        Some(Self { version, size: 0, parts })
    }

    fn paths(&self, root: &str) -> Vec<String> {
        let stem = format!("{}/{:020}.checkpoint", folder(root), self.version);
        match self.parts {
            None => vec![format!("{stem}.parquet")],
            Some(parts) => (1..=parts).map(|part| format!("{stem}.{part:010}.{parts:010}.parquet")).collect(),
        }
    }

    fn live(self, store: &dyn Store, root: &str) -> Result<(Self, Vec<Action>)> {
        let has_live = |group: &RowGroupMetaData| {
            let paths = group.columns().iter().find(|column| column.column_path().parts() == ["remove", "path"]);
            paths.and_then(|column| column.statistics()?.null_count_opt()) != Some(0)
        };
        Ok((self, to_actions(&self.read(store, root, &LIVE_COLUMNS, has_live)?)?))
    }

    /// Its tombstones, in rows of our own layout. They are many, so they stay in Arrow where they can.
    pub fn tombstones(&self, store: &dyn Store, root: &str) -> Result<Vec<RecordBatch>> {
        let own_layout = |batch: RecordBatch| {
            let batch = filter_record_batch(&batch, &arrow::compute::is_not_null(batch.column(0))?)?;
            match batch.column(0).data_type() == SCHEMA.field(REMOVE).data_type() {
                true => Ok(crate::lake::parquet_file::conform(&batch, &SCHEMA)?),
                false => to_batch(&to_actions(&[batch])?),
            }
        };
        let batches = self.read(store, root, &["remove"], |_| true)?;
        batches.into_iter().filter(|batch| batch.num_columns() == 1).map(own_layout).collect()
    }

    fn read(
        &self,
        store: &dyn Store,
        root: &str,
        columns: &[&str],
        wanted: impl Fn(&RowGroupMetaData) -> bool,
    ) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for path in self.paths(root) {
            let reader = ParquetRecordBatchReaderBuilder::try_new(store.read(&path)?)?;
            let groups = reader.metadata().row_groups().iter().enumerate().filter(|(_, group)| wanted(group));
            let groups = groups.map(|(index, _)| index).collect();
            let projection = ProjectionMask::columns(reader.parquet_schema(), columns.iter().copied());
            for batch in reader.with_row_groups(groups).with_projection(projection).with_batch_size(8192).build()? {
                batches.push(batch?);
            }
        }
        Ok(batches)
    }
}

/// The tombstones for which `keep` holds, given the path, the deletion vector's file and the time of removal.
pub fn retain(tombstones: &RecordBatch, keep: impl Fn(&str, Option<&str>, i64) -> bool) -> Result<RecordBatch> {
    let removes = tombstones.column(REMOVE).as_struct();
    let (paths, times) = (removes.column(0).as_string::<i32>(), removes.column(1).as_primitive::<Int64Type>());
    let vectors = removes.column(3).as_struct().column(1).as_string::<i32>();
    let rows = paths.iter().zip(vectors).zip(times);
    let kept =
        rows.map(|((path, vector), time)| Some(keep(path.unwrap_or_default(), vector, time.unwrap_or_default())));
    Ok(filter_record_batch(tombstones, &kept.collect::<BooleanArray>())?)
}

pub fn write(
    store: &dyn Store,
    root: &str,
    version: u64,
    live: &[Action],
    tombstones: &[RecordBatch],
) -> Result<Checkpoint> {
    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_dictionary_enabled(false).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), SCHEMA.clone(), options)?;
    writer.write(&to_batch(live)?)?;
    writer.flush()?;
    tombstones.iter().try_for_each(|batch| writer.write(batch))?;
    let size = live.len() + tombstones.iter().map(RecordBatch::num_rows).sum::<usize>();
    let checkpoint = Checkpoint { version, size: size as u64, parts: None };
    store.put(&checkpoint.paths(root)[0], &writer.into_inner()?)?;
    store.put(&pointer_path(root), &serde_json::to_vec(&checkpoint)?)?;
    Ok(checkpoint)
}

pub fn to_batch(actions: &[Action]) -> Result<RecordBatch> {
    let mut decoder =
        arrow::json::ReaderBuilder::new(SCHEMA.clone()).with_batch_size(actions.len() + 1).build_decoder()?;
    decoder.decode(&print(actions)?)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(SCHEMA.clone())))
}

pub fn to_actions(batches: &[RecordBatch]) -> Result<Vec<Action>> {
    let mut writer = arrow::json::LineDelimitedWriter::new(Vec::new());
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    parse(&writer.into_inner())
}

/// The column of [`SCHEMA`] that holds tombstones.
const REMOVE: usize = 1;

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    use DataType::{Boolean, Int32, Int64, Utf8};
    let group = |fields: &[(&str, &DataType)]| {
        DataType::Struct(fields.iter().map(|(name, kind)| Field::new(*name, (*kind).clone(), true)).collect::<Fields>())
    };
    let (key, value) = (Field::new("key", Utf8, false), Field::new("value", Utf8, true));
    let map = Field::new_map("", "key_value", key, value, false, true).data_type().clone();
    let names = crate::change::types::list_of(Utf8);
    let vector = group(&[
        ("storageType", &Utf8),
        ("pathOrInlineDv", &Utf8),
        ("offset", &Int32),
        ("sizeInBytes", &Int32),
        ("cardinality", &Int64),
    ]);
    let add = group(&[
        ("path", &Utf8),
        ("partitionValues", &map),
        ("size", &Int64),
        ("modificationTime", &Int64),
        ("dataChange", &Boolean),
        ("stats", &Utf8),
        ("tags", &map),
        ("deletionVector", &vector),
    ]);
    let remove =
        group(&[("path", &Utf8), ("deletionTimestamp", &Int64), ("dataChange", &Boolean), ("deletionVector", &vector)]);
    let metadata = group(&[
        ("id", &Utf8),
        ("name", &Utf8),
        ("description", &Utf8),
        ("format", &group(&[("provider", &Utf8), ("options", &map)])),
        ("schemaString", &Utf8),
        ("partitionColumns", &names),
        ("createdTime", &Int64),
        ("configuration", &map),
    ]);
    let protocol = group(&[
        ("minReaderVersion", &Int32),
        ("minWriterVersion", &Int32),
        ("readerFeatures", &names),
        ("writerFeatures", &names),
    ]);
    let transaction = group(&[("appId", &Utf8), ("version", &Int64), ("lastUpdated", &Int64)]);
    let columns =
        [("add", add), ("remove", remove), ("metaData", metadata), ("protocol", protocol), ("txn", transaction)];
    Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).to_vec()))
});
