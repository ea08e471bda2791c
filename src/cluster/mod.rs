//! Large merges, rewrites and queries, run on other machines. The process that sends them alone commits.
//!
//! Each kind of work is an order that executors carry out on parcels: `merge.rs`, `rewrite.rs` and
//! `scan.rs` each hold both ends of one. `ballista/` moves the parcels, and knows nothing of them.

#[cfg(feature = "cluster")]
mod ballista;
#[cfg(feature = "cluster")]
mod merge;
#[cfg(feature = "cluster")]
mod order;
#[cfg(feature = "cluster")]
mod rewrite;
#[cfg(feature = "cluster")]
mod scan;
#[cfg(all(test, feature = "cluster"))]
pub mod tests;

use std::sync::Arc;

use datafusion::execution::context::QueryPlanner;

#[cfg(feature = "cluster")]
pub use self::ballista::process::{Executor, Scheduler};
use crate::Result;
use crate::config::Config;
use crate::lake::Rewriter;
use crate::merge::Spread;

/// Machines that take over the work that is too large for one.
pub trait Workers: Spread + Rewriter + QueryPlanner + Send + Sync {}

/// The cluster that a config names, if any. Nothing is contacted until there is work for it.
#[cfg(feature = "cluster")]
pub fn of(config: &Config) -> Result<Option<Arc<dyn Workers>>> {
    let Some(url) = &config.cluster else { return Ok(None) };
    let driver = order::Driver::new(config, Arc::new(ballista::Client::new(url)?))?;
    Ok(Some(Arc::new(driver)))
}

#[cfg(not(feature = "cluster"))]
pub fn of(config: &Config) -> Result<Option<Arc<dyn Workers>>> {
    config.cluster.as_ref().map_or(Ok(None), |_| Err(not_built_in()))
}

#[cfg(not(feature = "cluster"))]
pub fn not_built_in() -> crate::Error {
    crate::Error::config("this build of silt has no `cluster` support")
        .hint("install it with `cargo install --locked --path . --features cluster`")
}
