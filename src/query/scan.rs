//! One version of a table as a DataFusion table.
//!
//! The `deltalake` crate's scan gives up pruning and parallelism once a file has a deletion vector,
//! and ours nearly all do.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::datasource::TableType;
use datafusion::error::{DataFusionError, Result as SqlResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};

use super::prune::Pruning;
use crate::lake::{DataFile, Fragment, Table};
use crate::{Error, Result};

/// How much of its files a scan has to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    All,
    /// It names its keys, or has a limit.
    Little,
}

type PlanScan = dyn Fn(&Table, &[Arc<DataFile>], SchemaRef, Reads) -> Result<Arc<dyn ExecutionPlan>> + Send + Sync;

/// A session that has one of these as an extension leaves it to plan the reading of files.
pub struct RemoteScan(pub Box<PlanScan>);

pub struct Scan(Arc<Table>);

impl Scan {
    pub fn of(table: Table) -> Self {
        Self(Arc::new(table))
    }
}

/// Runs work that reads a store where it will not hold up other queries.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> SqlResult<T> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??)
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.locate())
    }
}

#[async_trait::async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        self.0.schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> SqlResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> SqlResult<Arc<dyn ExecutionPlan>> {
        let schema = projection.map_or(Ok(self.schema()), |columns| self.schema().project(columns).map(Arc::new))?;
        let all_columns = DFSchema::try_from(self.schema())?;
        let predicate =
            conjunction(filters.to_vec()).and_then(|filter| state.create_physical_expr(filter, &all_columns).ok());
        let (table, pruning) = (self.0.clone(), Pruning::new(&self.0, filters, predicate)?);
        if let Some(remote) = state.config().get_extension::<RemoteScan>() {
            let reads = if limit.is_some() || pruning.names_keys() { Reads::Little } else { Reads::All };
            return Ok(remote.0(&table, &pruning.files(&table), schema, reads)?);
        }
        let fragments = blocking(move || pruning.fragments(&table)).await?;
        // Waiting for a bucket takes no core, so more reads go on at once.
        let lanes = state.config().target_partitions() * if self.0.store().is_remote() { 4 } else { 1 };
        let lanes = lanes.clamp(1, fragments.len().max(1));
        let lane = |first| {
            Arc::new(Lane {
                fragments: fragments.iter().skip(first).step_by(lanes).cloned().collect(),
                schema: schema.clone(),
            }) as _
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            (0..lanes).map(lane).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

struct Lane {
    fragments: Arc<[Fragment]>,
    schema: SchemaRef,
}

impl std::fmt::Debug for Lane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} row groups", self.fragments.len())
    }
}

impl PartitionStream for Lane {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (fragments, schema, batch_rows) =
            (self.fragments.clone(), self.schema.clone(), context.session_config().batch_size());
        let mut stream = RecordBatchReceiverStream::builder(schema.clone(), 4);
        let sender = stream.tx();
        stream.spawn_blocking(move || {
            let send = |batch| sender.blocking_send(Ok(batch)).map_err(|_| Error::input("the query has ended"));
            let sent = fragments.iter().try_for_each(|fragment| fragment.stream(&schema, batch_rows, send));
            if sender.is_closed() { Ok(()) } else { Ok(sent?) }
        });
        stream.build()
    }
}
