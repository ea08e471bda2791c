//! Apache DataFusion Ballista as the transport: it schedules the tasks, shuffles their parcels and retries them.

mod failure;
pub mod process;
mod splitting;
mod step;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt32Type;
use ballista_core::config as keys;
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{case, col, lit};
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, metrics};
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;

use self::step::Step;
use super::order::{Lakes, Order, Parcel, Transport};
use crate::lake::store::wait;
use crate::{Error, ErrorKind, Result};

/// An order lists a table's files, at about a kilobyte for each million rows.
const MESSAGE_BYTES_MAX: u32 = 1 << 30;
/// How soon a scheduler that has gone silent is noticed.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client {
    host: String,
    port: u16,
}

impl Client {
    pub fn new(url: &str) -> Result<Self> {
        let parsed = url::Url::parse(url).ok().filter(|url| url.scheme() == "df");
        let client = parsed.and_then(|url| Some(Self { host: url.host_str()?.to_owned(), port: url.port()? }));
        client.ok_or_else(|| Error::config("a cluster is named by its scheduler").hint("write it as df://HOST:PORT"))
    }

    fn url(&self) -> String {
        format!("http://{}:{}", self.host, self.port)
    }

    fn failed(&self, cause: impl std::fmt::Display) -> Error {
        Error::storage(format!("the cluster at df://{}:{} {cause}", self.host, self.port))
    }

    /// Ballista would keep a job waiting for ever on a cluster that has never had an executor.
    async fn check_ready(&self) -> Result<()> {
        let http = reqwest::Client::builder().no_proxy().timeout(SILENCE).build().map_err(Error::storage)?;
        let (cause, process) = match http.get(format!("{}/readyz", self.url())).send().await {
            Ok(reply) if reply.status().is_success() => return Ok(()),
            Ok(_) => ("has no executor", "executor"),
            Err(_) => ("does not answer", "scheduler"),
        };
        Err(self.failed(cause).hint(format!("start `silt cluster {process}`, or remove `cluster` from the config")))
    }

    async fn submit(&self, plan: Arc<dyn ExecutionPlan>, settings: SessionConfig) -> Result<SendableRecordBatchStream> {
        self.check_ready().await?;
        let (codec, session) = (step::codec(Lakes::default()), uuid::Uuid::new_v4().to_string());
        let own = settings.ballista_config();
        match execute_physical_plan::<PhysicalPlanNode>(self.url(), &own, plan, codec.as_ref(), session, settings).await
        {
            Ok(rows) => {
                Ok(Box::pin(RecordBatchStreamAdapter::new(rows.schema(), rows.map_err(|_| result_lost().into()))))
            }
            Err(error) => Err(self.explain(&error).await),
        }
    }

    async fn explain(&self, error: &DataFusionError) -> Error {
        match (failure::unpack(error), self.check_ready().await) {
            (Some(error), _) | (None, Err(error)) => error,
            (None, Ok(())) if failure::is_broken_shuffle(error) => result_lost(),
            (None, Ok(())) => {
                self.failed(format_args!("failed: {}", error.message())).hint("nothing was committed: run again")
            }
        }
    }
}

impl Transport for Client {
    fn run(&self, stages: Vec<Order>, parcels: Vec<Parcel>) -> Result<Vec<Parcel>> {
        let parts = parcels.len();
        let mut stages = stages.into_iter();
        let first = stages.next().ok_or_else(|| Error::storage("a job has no stage"))?;
        let mut plan = self.step(first, parcels.into_iter().map(|parcel| vec![parcel]).collect())?;
        for order in stages {
            let shuffled = RepartitionExec::try_new(plan, Partitioning::Hash(vec![route(parts)?], parts))?;
            plan = Step::over(Arc::new(shuffled), Arc::new(order), Arc::default());
        }
        // A parcel is a batch in itself.
        let settings = self.settings(SessionConfig::new()).set_usize(keys::BALLISTA_SHUFFLE_SORT_BASED_BATCH_SIZE, 1);
        let client = self.clone();
        let batches: Vec<RecordBatch> =
            wait(async move { client.submit(plan, settings).await?.try_collect().await.map_err(Error::from) })??;
        Ok(batches.iter().flat_map(Parcel::all_in).collect())
    }

    fn query(&self, plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (client, schema, settings) = (self.clone(), plan.schema(), self.settings(context.session_config().clone()));
        let rows =
            futures::stream::once(async move { client.submit(plan, settings).await.map_err(DataFusionError::from) });
        Box::pin(RecordBatchStreamAdapter::new(schema, rows.try_flatten()))
    }

    fn settings(&self, local: SessionConfig) -> SessionConfig {
        local
            .upgrade_for_ballista()
            .with_ballista_grpc_client_max_message_size(MESSAGE_BYTES_MAX as usize)
            .set_u64(keys::BALLISTA_CLIENT_GRPC_HTTP2_KEEPALIVE_INTERVAL_SECONDS, SILENCE.as_secs())
    }

    fn can_send(&self, plan: &Arc<dyn ExecutionPlan>) -> bool {
        // Protobuf writes a plan of any depth, and the scheduler refuses one that is nested over 100 deep.
        let arrives = || {
            let (codec, mut bytes) = (step::codec(Lakes::default()), Vec::new());
            PhysicalPlanNode::try_from_physical_plan(plan.clone(), codec.as_ref())?.try_encode(&mut bytes)?;
            PhysicalPlanNode::try_decode(&bytes)
        };
        splitting::is_safe(plan) && arrives().is_ok()
    }

    fn step(&self, order: Order, parts: Vec<Vec<Parcel>>) -> Result<Arc<dyn ExecutionPlan>> {
        let parts =
            parts.iter().map(|parcels| parcels.iter().map(Parcel::to_batch).collect()).collect::<Result<Vec<_>>>()?;
        let input = MemorySourceConfig::try_new_exec(&parts, Parcel::schema(), None)?;
        Ok(Step::over(input, Arc::new(order), Arc::default()))
    }
}

/// Ballista does not make a result again if its executor dies while sending it, or after the job. So the job is run again.
fn result_lost() -> Error {
    Error::new(ErrorKind::Missing, "an executor did not hand over its result")
        .hint("check that its ports can be reached, and run again")
}

/// Turns each label into a number that a shuffle sends to a partition of its own. Hashed as they are, labels would collide.
fn route(parts: usize) -> Result<Arc<dyn PhysicalExpr>> {
    let (label, mut routes) = (col("label", &Parcel::schema())?, Vec::new());
    let numbers =
        RecordBatch::try_from_iter([("label", Arc::new(UInt32Array::from_iter_values(0..64 * parts as u32)) as _)])?;
    BatchPartitioner::new_hash_partitioner(vec![label.clone()], parts, metrics::Time::new())?.partition(
        numbers,
        |part, sent| {
            routes.push((lit(part as u32), lit(sent.column(0).as_primitive::<UInt32Type>().value(0))));
            Ok(())
        },
    )?;
    Ok(case(Some(label.clone()), routes, Some(label))?)
}
