//! The two kinds of Ballista process, with our steps and SQL functions added.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::utils::{default_config_producer, default_session_builder};
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};

use super::{Client, MESSAGE_BYTES_MAX, step};
use crate::cluster::order::Lakes;
use crate::lake::store;
use crate::query::script;
use crate::{Error, Result};

const HEARTBEAT_SECONDS: u64 = 1;
/// Shuffled rows that the scheduler never told an executor to delete go after this long.
const LEFTOVER_SECONDS: u64 = 86_400;

pub struct Scheduler {
    pub listen: SocketAddr,
    /// An executor that is silent this long is taken for dead, and its tasks go to others.
    pub executor_timeout: Duration,
}

pub struct Executor {
    pub scheduler: String,
    /// Where other executors and the driver fetch its results.
    pub listen: SocketAddr,
    /// Where the scheduler sends it tasks.
    pub control_port: u16,
    /// How many tasks it runs at once. Zero means one for each core.
    pub slots: usize,
    pub storage: BTreeMap<String, String>,
}

impl Scheduler {
    /// Serves until the process is stopped. `announce` is told the address once it is listening.
    pub fn run(self, announce: impl FnOnce(SocketAddr)) -> Result<()> {
        let listener = bind(self.listen)?;
        let (address, timeout) = (listener.local_addr()?, self.executor_timeout.as_secs().max(2 * HEARTBEAT_SECONDS));
        let config = SchedulerConfig {
            bind_port: address.port(),
            executor_timeout_seconds: timeout,
            no_executors_grace_period_seconds: timeout,
            expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
            grpc_server_max_decoding_message_size: MESSAGE_BYTES_MAX,
            grpc_server_max_encoding_message_size: MESSAGE_BYTES_MAX,
            grpc_client_max_message_size: MESSAGE_BYTES_MAX,
            override_session_builder: Some(Arc::new(session)),
            override_physical_codec: Some(step::codec(Lakes::default())),
            ..SchedulerConfig::default()
        };
        listener.set_nonblocking(true)?;
        let served = store::runtime()?.block_on(async {
            let cluster = BallistaCluster::new_from_config(&config).await?;
            let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
            announce(address);
            start_grpc_service_with_listener(tokio::net::TcpListener::from_std(listener)?, scheduler).await
        });
        served.map_err(|error| Error::storage(format!("the scheduler stopped: {error}")).hint("start it again"))
    }
}

impl Executor {
    /// Works until the process is stopped. `announce` is told its two addresses once it has joined.
    pub fn run(self, announce: impl FnOnce([SocketAddr; 2]) + Send + 'static) -> Result<()> {
        let (scheduler, work) = (Client::new(&self.scheduler)?, tempfile::tempdir()?);
        // Ballista tells the scheduler the ports that it was given, so free ones are found first.
        let listeners = [bind(self.listen)?, bind(SocketAddr::new(self.listen.ip(), self.control_port))?];
        let [data, control] = [listeners[0].local_addr()?, listeners[1].local_addr()?];
        drop(listeners);
        let host = if data.is_ipv6() { format!("[{}]", data.ip()) } else { data.ip().to_string() };
        let config = ExecutorProcessConfig {
            external_host: (!data.ip().is_unspecified()).then(|| host.clone()),
            bind_host: host,
            port: data.port(),
            grpc_port: control.port(),
            scheduler_host: scheduler.host.clone(),
            scheduler_port: scheduler.port,
            vcores: self.slots,
            work_dir: Some(work.path().display().to_string()),
            job_data_ttl_seconds: LEFTOVER_SECONDS,
            job_data_clean_up_interval_seconds: LEFTOVER_SECONDS / 24,
            executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
            grpc_max_decoding_message_size: MESSAGE_BYTES_MAX,
            grpc_max_encoding_message_size: MESSAGE_BYTES_MAX,
            override_function_registry: Some(Arc::new(BallistaFunctionRegistry::from(&session(
                default_config_producer(),
            )?))),
            override_physical_codec: Some(step::codec(Lakes::new(self.storage))),
            ..ExecutorProcessConfig::default()
        };
        let (runtime, health) = (store::runtime()?, config.health.clone());
        runtime.spawn(async move {
            while !health.is_ready() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            announce([data, control]);
        });
        let worked = runtime.block_on(start_executor_process(Arc::new(config)));
        runtime.shutdown_background();
        worked.map_err(|error| {
            scheduler.failed(format_args!("cannot be joined: {error}")).hint("start `silt cluster scheduler` first")
        })
    }
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .map_err(|error| Error::config(format!("cannot listen on {address}: {error}")).hint("choose another address"))
}

fn session(settings: SessionConfig) -> datafusion::error::Result<SessionState> {
    let mut state = default_session_builder(settings)?;
    datafusion_functions_json::register_all(&mut state)?;
    for function in script::functions() {
        state.register_udf(Arc::new(function))?;
    }
    Ok(state)
}
