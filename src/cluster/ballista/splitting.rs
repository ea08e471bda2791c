//! Which plans keep their meaning when Ballista gives their partitions to different processes.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

/// Steps whose partitions share nothing. One that is not known to be such keeps its query on the driver.
const INDEPENDENT: [&str; 21] = [
    super::step::NAME,
    "AggregateExec",
    "BoundedWindowAggExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "CrossJoinExec",
    "DataSourceExec",
    "EmptyExec",
    "FilterExec",
    "GlobalLimitExec",
    "InterleaveExec",
    "LocalLimitExec",
    "PlaceholderRowExec",
    "ProjectionExec",
    "RepartitionExec",
    "SortExec",
    "SortMergeJoinExec",
    "SortPreservingMergeExec",
    "UnionExec",
    "UnnestExec",
    "WindowAggExec",
];

pub fn is_safe(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let is_independent = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let is_partitioned = *join.partition_mode() == PartitionMode::Partitioned;
        !join.null_aware && (is_partitioned || can_share_left(*join.join_type(), join.right()))
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        can_share_left(*join.join_type(), join.right())
    } else {
        INDEPENDENT.iter().any(|name| plan.name().starts_with(name))
    };
    is_independent && plan.children().into_iter().all(is_safe)
}

/// Where every task has the whole left side, none of them knows which of its rows the others have matched.
fn can_share_left(join: JoinType, right: &Arc<dyn ExecutionPlan>) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(join, Inner | Right | RightSemi | RightAnti | RightMark)
        || right.output_partitioning().partition_count() == 1
}
