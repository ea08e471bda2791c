//! The one step that we add to DataFusion's plans: it carries out an order on the parcels that its input gives.
//!
//! It is never a leaf, because Ballista deals the partitions only of the leaves that it knows.

use std::sync::{Arc, OnceLock};

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result as SqlResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use datafusion_proto::physical_plan::{
    ComposedPhysicalExtensionCodec, PhysicalExtensionCodec, PhysicalProtoConverterExtension,
};

use super::failure;
use crate::Error;
use crate::cluster::order::{Lakes, Order, Parcel};

pub const NAME: &str = "SiltStep";

pub struct Step {
    order: Arc<Order>,
    input: Arc<dyn ExecutionPlan>,
    lakes: Arc<Lakes>,
    properties: Arc<PlanProperties>,
}

impl Step {
    pub fn over(input: Arc<dyn ExecutionPlan>, order: Arc<Order>, lakes: Arc<Lakes>) -> Arc<dyn ExecutionPlan> {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(order.schema()),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Arc::new(Self { order, input, lakes, properties })
    }
}

impl std::fmt::Debug for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Step {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Step {
    fn name(&self) -> &str {
        NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> SqlResult<TreeNodeRecursion>,
    ) -> SqlResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> SqlResult<Arc<dyn ExecutionPlan>> {
        Ok(Self::over(only(&children)?, self.order.clone(), self.lakes.clone()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> SqlResult<SendableRecordBatchStream> {
        let (input, order, lakes) = (self.input.execute(partition, context)?, self.order.clone(), self.lakes.clone());
        let mut output = RecordBatchReceiverStream::builder(self.schema(), 2);
        let (sender, runtime) = (output.tx(), tokio::runtime::Handle::current());
        output.spawn_blocking(move || {
            // Ballista must see its own error, to know which earlier task to run again.
            let (mut input, upstream) = (input, OnceLock::new());
            let batches = std::iter::from_fn(|| runtime.block_on(futures::StreamExt::next(&mut input)));
            let mut inbox = batches.flat_map(|batch| match batch {
                Ok(batch) => Parcel::all_in(&batch).into_iter().map(Ok).collect(),
                Err(error) => vec![Err(Error::storage(upstream.get_or_init(|| error)))],
            });
            let outbox = |batch| sender.blocking_send(Ok(batch)).map_err(|_| Error::input("the task has ended"));
            let done = order.carry_out(&lakes, &mut inbox, &outbox);
            drop(inbox);
            match upstream.into_inner() {
                Some(error) => Err(error),
                None if sender.is_closed() => Ok(()),
                None => done.map_err(|error| failure::pack(&error)),
            }
        });
        Ok(output.build())
    }
}

fn only(inputs: &[Arc<dyn ExecutionPlan>]) -> SqlResult<Arc<dyn ExecutionPlan>> {
    match inputs {
        [input] => Ok(input.clone()),
        _ => internal_err!("a step has one input"),
    }
}

/// Writes and reads Ballista's steps and ours. Steps that it reads will use `lakes`.
pub fn codec(lakes: Lakes) -> Arc<dyn PhysicalExtensionCodec> {
    let codecs: [Arc<dyn PhysicalExtensionCodec>; 2] =
        [Arc::new(BallistaPhysicalExtensionCodec::default()), Arc::new(Codec(Arc::new(lakes)))];
    Arc::new(ComposedPhysicalExtensionCodec::new(codecs.into()))
}

struct Codec(Arc<Lakes>);

impl std::fmt::Debug for Codec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The lakes hold credentials.
        f.write_str("Codec")
    }
}

/// An order's meaning may change between versions.
const VERSION: &str = env!("CARGO_PKG_VERSION");

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> SqlResult<Arc<dyn ExecutionPlan>> {
        let read = serde_json::from_slice::<(&str, Order)>(bytes).ok().filter(|(version, _)| *version == VERSION);
        let (_, order) = read.ok_or_else(|| {
            let error =
                Error::config(format!("the cluster runs silt {VERSION}, and the work came from another version"));
            failure::pack(&error.hint("run one version everywhere"))
        })?;
        Ok(Step::over(only(inputs)?, Arc::new(order), self.0.clone()))
    }

    fn try_encode(
        &self,
        step: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> SqlResult<()> {
        let step =
            step.downcast_ref::<Step>().ok_or_else(|| internal_datafusion_err!("{} cannot be sent", step.name()))?;
        Ok(serde_json::to_writer(bytes, &(VERSION, step.order.as_ref())).map_err(Error::from)?)
    }
}
