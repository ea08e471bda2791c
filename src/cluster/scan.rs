//! Queries. They are planned here, and sent whole if they read enough rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::error::Result as SqlResult;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use serde::{Deserialize, Serialize};

use super::order::{Driver, Inbox, Outbox, Parcel, Task, Transport};
use crate::Result;
use crate::lake::portable::{self, Portable};
use crate::lake::{DataFile, Lake, Table};
use crate::query::{Reads, RemoteScan};

const BATCH_ROWS: usize = 8192;

#[derive(Deserialize, Serialize)]
pub struct Scan {
    #[serde(with = "portable::schema")]
    pub columns: SchemaRef,
}

impl Scan {
    pub fn run(&self, lake: &Lake, inbox: Inbox<'_>, outbox: Outbox<'_>) -> Result<()> {
        for parcel in inbox {
            let table = parcel?.note::<Portable>()?.open(lake)?;
            for file in table.files() {
                let fragments = table.fragments(&[file])?;
                fragments.iter().try_for_each(|fragment| fragment.stream(&self.columns, BATCH_ROWS, outbox))?;
            }
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl QueryPlanner for Driver {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> SqlResult<Arc<dyn ExecutionPlan>> {
        let state = session.as_any().downcast_ref::<SessionState>();
        if let Some(state) = state.filter(|_| !matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_))) {
            // The number of parts shapes a plan, and only a plan shows how many rows there are.
            let (_, rows) = self.plan_for_cluster(plan, state, 1).await?;
            if let Some(parts) = self.parts(rows) {
                let (plan, _) = self.plan_for_cluster(plan, state, parts).await?;
                if self.transport.can_send(&plan) {
                    let sent = Sent { schema: plan.schema(), plan, transport: self.transport.clone() };
                    let exec =
                        StreamingTableExec::try_new(sent.schema.clone(), vec![Arc::new(sent)], None, [], false, None)?;
                    return Ok(Arc::new(exec));
                }
            }
        }
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

impl Driver {
    /// A plan whose scans run on executors, and the rows that it must read.
    async fn plan_for_cluster(
        &self,
        plan: &LogicalPlan,
        state: &SessionState,
        parts: u32,
    ) -> SqlResult<(Arc<dyn ExecutionPlan>, u64)> {
        let (driver, rows) = (self.clone(), Arc::new(AtomicU64::new(0)));
        let counted = rows.clone();
        let remote = RemoteScan(Box::new(move |table, files, columns, reads| {
            if reads == Reads::All {
                let live_rows =
                    files.iter().map(|file| file.stats().rows().unwrap_or(0).saturating_sub(file.dead_rows()));
                counted.fetch_add(live_rows.sum(), Ordering::Relaxed);
            }
            driver.scan(table, files, columns, parts as usize)
        }));
        let settings = self
            .transport
            .settings(state.config().clone())
            .with_target_partitions(parts as usize)
            .with_create_default_catalog_and_schema(false);
        let state = SessionStateBuilder::new_from_existing(state.clone())
            .with_config(settings.with_extension(Arc::new(remote)))
            .build();
        let plan = DefaultPhysicalPlanner::default().create_physical_plan(&state.optimize(plan)?, &state).await?;
        Ok((plan, rows.load(Ordering::Relaxed)))
    }

    fn scan(
        &self,
        table: &Table,
        files: &[Arc<DataFile>],
        columns: SchemaRef,
        parts: usize,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let parts = parts.min(files.len()).max(1);
        let part = |first: usize| {
            let own: Vec<_> = files.iter().skip(first).step_by(parts).cloned().collect();
            Ok(vec![Parcel::new(0, &Portable::of(table, &own)?)?])
        };
        self.transport.step(self.order(Task::Scan(Scan { columns })), (0..parts).map(part).collect::<Result<_>>()?)
    }
}

/// A plan that runs on the cluster, as a source of rows here.
struct Sent {
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    transport: Arc<dyn Transport>,
}

impl std::fmt::Debug for Sent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a query on the cluster")
    }
}

impl PartitionStream for Sent {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.transport.query(self.plan.clone(), context)
    }
}
