//! SQL over the warehouse: the catalog, `as_of` and `changes`, `verify`, and the server.

mod arithmetic;
mod catalog;
mod functions;
mod literals;
mod own_tables;
mod prune;
mod scan;
pub mod script;
pub mod serve;
pub mod statement;
pub mod template;
pub mod verify;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::optimizer::Analyzer;
use datafusion::prelude::{SessionConfig, SessionContext};

use self::catalog::Tables;
use self::literals::Literals;
#[cfg(feature = "cluster")]
pub use self::scan::{Reads, RemoteScan};
use crate::Result;
use crate::config::Config;
use crate::lake::Lake;

const CATALOG: &str = "silt";
/// Unbounded, a sort that merges its spilled runs takes the whole budget, and the next sort cannot start.
const SPILLS_MERGED_MAX: usize = 24;

/// What a session may use to run its queries.
#[derive(Clone)]
pub struct Means {
    pub memory_bytes: usize,
    /// Takes over the queries that are too large for this machine.
    pub cluster: Option<Arc<dyn QueryPlanner + Send + Sync>>,
}

/// A session in which every query sees each table's latest commit.
pub fn session(config: Arc<Config>, lake: Lake, means: Means) -> Result<SessionContext> {
    let tables = Arc::new(Tables { config: config.into(), lake: lake.for_queries() });
    let settings = SessionConfig::new().with_information_schema(true).with_extension(tables.clone());
    let mut context = bare_session(&means, settings, runtime_for_users(means.memory_bytes))?;
    datafusion_functions_json::register_all(&mut context)?;
    catalog::register(&context, &tables)?;
    functions::register(&context, &tables);
    Ok(context)
}

/// Half the budget is kept for what the pool does not count, such as the copy that a hash join makes of all it holds.
fn runtime_for_users(memory_bytes: usize) -> RuntimeEnvBuilder {
    runtime(memory_bytes / 2)
}

/// Sorts and aggregates that outgrow the pool spill to disk.
fn runtime(pool_bytes: usize) -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(pool_bytes)))
        .with_max_spill_merge_fan_in(SPILLS_MERGED_MAX)
}

fn bare_session(means: &Means, settings: SessionConfig, runtime: RuntimeEnvBuilder) -> Result<SessionContext> {
    let mut settings = settings.with_default_catalog_and_schema(CATALOG, "public");
    settings.options_mut().execution.time_zone = Some("UTC".to_owned());
    let mut state = SessionStateBuilder::new_with_default_features()
        .with_config(settings)
        .with_analyzer_rules([vec![Arc::new(Literals) as _], Analyzer::new().rules].concat())
        .with_runtime_env(runtime.build_arc()?);
    state.expr_planners().get_or_insert_default().insert(0, Arc::new(arithmetic::Exact));
    if let Some(cluster) = means.cluster.clone() {
        // A subquery's result cannot be shared between machines, so it is planned as a join.
        state.config().get_or_insert_default().options_mut().optimizer.enable_physical_uncorrelated_scalar_subquery =
            false;
        state = state.with_query_planner(cluster);
    }
    Ok(SessionContext::new_with_state(state.build()))
}
