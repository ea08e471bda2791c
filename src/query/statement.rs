//! Planning and running a user's statement: only what reads is let through, and a mistake gets a hint.

use datafusion::common::SchemaError;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::{DataFusionError, Result as SqlResult};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast;
use futures::{StreamExt, TryStreamExt, stream};

use super::catalog::Tables;
use super::{CATALOG, literals};
use crate::error::suggest;
use crate::lake::Layer;
use crate::{Error, Result};

/// What each partition of a join that sorts should have.
const SORTING_JOIN_BYTES: usize = 128 << 20;
/// One side holds a batch of each spilled run while the other is sorted, and large ones would leave that no room.
const SORTING_JOIN_BATCH_ROWS: usize = 1024;

pub fn read_only() -> Error {
    Error::input("the tables are read-only in SQL").hint("they change only through their sources and `silt sync`")
}

pub async fn plan(state: &SessionState, mut statement: Statement) -> Result<LogicalPlan> {
    // These two need no table to be planned, or to be refused.
    if matches!(&statement, Statement::CreateExternalTable(_))
        || matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::Merge { .. }))
    {
        return Err(read_only());
    }
    match &mut statement {
        Statement::Statement(inner) => literals::make_room(inner),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => literals::make_room(query),
        _ => {}
    }
    let plan = state.statement_to_plan(statement).await.map_err(|error| explain(state, error))?;
    SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).verify_plan(&plan).map_err(|_| read_only())?;
    Ok(plan)
}

/// Runs a plan. A hash join is the quickest, but cannot spill. So a query that runs out of memory before its first row
/// is run again with joins that sort, which can.
pub async fn execute(mut state: SessionState, plan: &LogicalPlan) -> SqlResult<SendableRecordBatchStream> {
    // A sort sets this much aside in every partition, which on many cores would be the whole pool.
    let reserve_max = pool_bytes(&state) / (8 * state.config().target_partitions());
    let reserve = &mut state.config_mut().options_mut().execution.sort_spill_reservation_bytes;
    *reserve = reserve_max.min(*reserve);
    let (mut hashed, plan) = (start(&state, plan).await?, plan.clone());
    let schema = hashed.schema();
    let settled = async move {
        let first = hashed.next().await;
        let is_out_of_memory =
            |error: &DataFusionError| matches!(error.find_root(), DataFusionError::ResourcesExhausted(_));
        let has_join = || state.optimize(&plan)?.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))));
        if !first.as_ref().is_some_and(|first| first.as_ref().is_err_and(is_out_of_memory)) || !has_join()? {
            return Ok::<_, DataFusionError>(stream::iter(first).chain(hashed).boxed());
        }
        drop(hashed);
        // With one partition, DataFusion hashes whatever it is told to prefer.
        let partitions = state.config().target_partitions().min(pool_bytes(&state) / SORTING_JOIN_BYTES).max(2);
        let sorting = state.config().clone().with_target_partitions(partitions);
        *state.config_mut() = sorting.with_batch_size(SORTING_JOIN_BATCH_ROWS);
        state.config_mut().options_mut().optimizer.prefer_hash_join = false;
        Ok(start(&state, &plan).await?.boxed())
    };
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, stream::once(settled).try_flatten())))
}

fn pool_bytes(state: &SessionState) -> usize {
    match state.runtime_env().memory_pool.memory_limit() {
        MemoryLimit::Finite(bytes) => bytes,
        MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
    }
}

async fn start(state: &SessionState, plan: &LogicalPlan) -> SqlResult<SendableRecordBatchStream> {
    execute_stream(state.create_physical_plan(plan).await?, state.task_ctx())
}

fn explain(state: &SessionState, error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::SchemaError(cause, _) => match &**cause {
            SchemaError::FieldNotFound { field, valid_fields } => {
                let names: indexmap::IndexSet<_> = valid_fields.iter().map(|column| column.name.as_str()).collect();
                let other_case =
                    names.iter().find(|name| **name != field.name && name.eq_ignore_ascii_case(&field.name));
                let quote = other_case.map(|name| format!("write it with its case, in double quotes: \"{name}\""));
                Error::input(format!("there is no column `{}`", field.flat_name()))
                    .hint(quote.unwrap_or_else(|| suggest(&field.name, names)))
            }
            _ => error.into(),
        },
        // What the planner says when the arguments of `coalesce` are a time and text.
        cause if cause.to_string().contains("Expect to get struct") => {
            Error::input("the arguments have no type in common")
                .hint("give a literal its type, as in TIMESTAMP '9999-12-31'")
        }
        DataFusionError::Plan(message) => unknown_table(state, message).unwrap_or_else(|| Error::input(message)),
        _ => error.into(),
    }
}

/// The planner names a table that it cannot find only in its message.
fn unknown_table(state: &SessionState, message: &str) -> Option<Error> {
    let name = message.strip_prefix(&format!("table '{CATALOG}."))?.strip_suffix("' not found")?;
    let tables = state.config().get_extension::<Tables>()?;
    match name.split_once('.')? {
        ("public", table) => tables.resolve(Layer::Current, table).err(),
        (schema, _) => Some(
            Error::input(format!("there is no table `{name}`"))
                .hint(suggest(schema, ["public", "history", "raw", "rejected"])),
        ),
    }
}
