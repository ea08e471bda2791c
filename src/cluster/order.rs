//! Orders and parcels: what the driver sends, and how an executor carries it out.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use bytes::Bytes;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Workers, merge, rewrite, scan};
use crate::Result;
use crate::config::Config;
use crate::lake::{Lake, store};
use crate::raw::ROLES;

/// Work is cut into a power of two of parts, with about this many rows each.
pub const PART_ROWS: u64 = crate::lake::sized(1 << 20, 32) as u64;
const PARTS_MIN: u64 = 4;
const PARTS_MAX: u64 = crate::lake::sized(256, 8) as u64;

pub type Inbox<'a> = &'a mut (dyn Iterator<Item = Result<Parcel>> + Send);
pub type Outbox<'a> = &'a (dyn Fn(RecordBatch) -> Result<()> + Sync);

/// The side that plans work and commits its result.
#[derive(Clone)]
pub struct Driver {
    pub warehouse: String,
    /// Work on fewer rows is quicker here.
    pub from_rows: u64,
    pub transport: Arc<dyn Transport>,
}

/// What moves orders and parcels between machines.
pub trait Transport: Send + Sync {
    /// Gives one parcel to each part of the first stage, and returns what the last stage sends. Between
    /// stages, parcels with one label go to one part. The labels are below the number of first parcels.
    fn run(&self, stages: Vec<Order>, parcels: Vec<Parcel>) -> Result<Vec<Parcel>>;

    /// Starts a query.
    fn query(&self, plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> SendableRecordBatchStream;

    /// The settings that a query must be planned under.
    fn settings(&self, local: SessionConfig) -> SessionConfig;

    /// Whether every step of a plan can be sent, and gives the same rows there.
    fn can_send(&self, plan: &Arc<dyn ExecutionPlan>) -> bool;

    /// A step of a query that carries out an order, with these parcels in each of its partitions.
    fn step(&self, order: Order, parts: Vec<Vec<Parcel>>) -> Result<Arc<dyn ExecutionPlan>>;
}

impl Driver {
    pub fn new(config: &Config, transport: Arc<dyn Transport>) -> Result<Self> {
        let warehouse = match config.warehouse.contains("://") {
            true => config.warehouse.clone(),
            false => std::path::absolute(config.folder.join(&config.warehouse))?.display().to_string(),
        };
        Ok(Self { warehouse, from_rows: config.cluster_from_rows, transport })
    }

    /// How many parts work on this many rows is cut into, unless it is to stay here.
    pub fn parts(&self, rows: u64) -> Option<u32> {
        (rows >= self.from_rows.max(1))
            .then(|| (rows / PART_ROWS).next_power_of_two().clamp(PARTS_MIN, PARTS_MAX) as u32)
    }

    pub fn order(&self, task: Task) -> Order {
        Order { warehouse: self.warehouse.clone(), task }
    }
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Driver")
    }
}

impl Workers for Driver {}

/// What every part of one stage is to do. It names the warehouse, but not how to log in to it.
#[derive(Deserialize, Serialize)]
pub struct Order {
    warehouse: String,
    task: Task,
}

#[derive(Deserialize, Serialize)]
pub enum Task {
    Deal(merge::Deal),
    Fold(Box<merge::Fold>),
    Settle(merge::Settle),
    Rewrite(rewrite::Rewrite),
    Scan(scan::Scan),
}

impl Order {
    /// The columns of what it sends.
    pub fn schema(&self) -> SchemaRef {
        match &self.task {
            Task::Scan(scan) => scan.columns.clone(),
            _ => Parcel::schema(),
        }
    }

    pub fn carry_out(&self, lakes: &Lakes, inbox: Inbox<'_>, outbox: Outbox<'_>) -> Result<()> {
        let lake = &lakes.at(&self.warehouse)?;
        let mut work = || match &self.task {
            Task::Deal(deal) => deal.run(lake, inbox, outbox),
            Task::Fold(fold) => fold.run(lake, inbox, outbox),
            Task::Settle(settle) => settle.run(lake, inbox, outbox),
            Task::Rewrite(rewrite) => rewrite.run(lake, inbox, outbox),
            Task::Scan(scan) => scan.run(lake, inbox, outbox),
        };
        match lake.threads()? {
            Some(threads) => threads.install(work),
            None => work(),
        }
    }
}

/// The warehouses that an executor has opened, with its own credentials.
#[derive(Default)]
pub struct Lakes {
    storage: BTreeMap<String, String>,
    open: Mutex<HashMap<String, Lake>>,
}

impl Lakes {
    pub fn new(storage: BTreeMap<String, String>) -> Self {
        Self { storage, open: Mutex::default() }
    }

    fn at(&self, warehouse: &str) -> Result<Lake> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if !open.contains_key(warehouse) {
            let store = store::connect(warehouse, Path::new(""), &self.storage)?;
            open.insert(warehouse.to_owned(), Lake::new(store).with_roles(ROLES));
        }
        Ok(open[warehouse].clone())
    }
}

/// One message between stages: a note in JSON, perhaps with the content of a file.
#[derive(Clone)]
pub struct Parcel {
    pub label: u32,
    note: Bytes,
    pub content: Bytes,
}

impl Parcel {
    pub fn new(label: u32, note: &impl Serialize) -> Result<Self> {
        Ok(Self { label, note: serde_json::to_vec(note)?.into(), content: Bytes::new() })
    }

    pub fn with_content(self, content: Bytes) -> Self {
        Self { content, ..self }
    }

    pub fn note<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_slice(&self.note)?)
    }

    pub fn schema() -> SchemaRef {
        let fields = [("label", DataType::UInt32), ("note", DataType::LargeBinary), ("content", DataType::LargeBinary)];
        Arc::new(Schema::new(fields.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec()))
    }

    pub fn to_batch(&self) -> Result<RecordBatch> {
        let binary = |bytes: &Bytes| Arc::new(LargeBinaryArray::from_iter_values([bytes])) as ArrayRef;
        let columns = vec![Arc::new(UInt32Array::from(vec![self.label])), binary(&self.note), binary(&self.content)];
        Ok(RecordBatch::try_new(Self::schema(), columns)?)
    }

    pub fn all_in(batch: &RecordBatch) -> Vec<Self> {
        let bytes = |column, row| Bytes::copy_from_slice(batch.column(column).as_binary::<i64>().value(row));
        let labels = batch.column(0).as_primitive::<UInt32Type>().values().iter().enumerate();
        labels.map(|(row, &label)| Self { label, note: bytes(1, row), content: bytes(2, row) }).collect()
    }
}
