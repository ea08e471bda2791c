//! SQL over the warehouse: the catalog, `as_of` and `changes`, `verify`, and the server.

mod catalog;
mod functions;
mod latest;
mod prune;
mod scan;
pub mod serve;
pub mod statement;
pub mod template;
pub mod verify;

use std::sync::Arc;

use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use self::catalog::Tables;
use crate::Result;
use crate::config::Config;
use crate::lake::Lake;

const CATALOG: &str = "silt";

/// A session in which every query sees each table's latest commit.
pub fn session(config: Arc<Config>, lake: Lake) -> Result<SessionContext> {
    let tables = Arc::new(Tables { config, lake, latest: latest::Latest::default() });
    let settings = SessionConfig::new().with_information_schema(true).with_extension(tables.clone());
    let mut context = bare_session(tables.config.memory_bytes(), settings)?;
    datafusion_functions_json::register_all(&mut context)?;
    catalog::register(&context, &tables)?;
    functions::register(&context, &tables);
    Ok(context)
}

/// Sorts and aggregates that outgrow the budget spill to disk.
fn runtime(memory_bytes: usize) -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory_bytes)))
}

fn bare_session(memory_bytes: usize, settings: SessionConfig) -> Result<SessionContext> {
    let mut settings = settings.with_default_catalog_and_schema(CATALOG, "public");
    settings.options_mut().execution.time_zone = Some("UTC".to_owned());
    Ok(SessionContext::new_with_config_rt(settings, runtime(memory_bytes).build_arc()?))
}
