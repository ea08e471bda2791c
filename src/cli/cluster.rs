//! `silt cluster`: starts the two kinds of process that a cluster is made of.

use std::net::SocketAddr;
use std::path::Path;

use clap::Subcommand;

use crate::Result;

#[derive(Subcommand)]
pub enum Command {
    /// Hand out tasks to executors
    #[command(after_help = "Example:\n  silt cluster scheduler --listen 10.0.0.1:50050")]
    Scheduler {
        /// The address and port to listen on. Anyone who can reach it can use the executors' credentials
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50050")]
        listen: SocketAddr,
        /// Give an executor's tasks to others once it has been silent this long
        #[arg(long, value_name = "DURATION", default_value = "30s")]
        executor_timeout: humantime::Duration,
    },
    /// Run tasks, with credentials from the environment or the config's [storage]
    #[command(after_help = "Example:\n  silt cluster executor --scheduler df://10.0.0.1:50050 --listen 10.0.0.2:50051")]
    Executor {
        /// The scheduler to join [default: the config's `cluster`, or df://127.0.0.1:50050]
        #[arg(long, value_name = "URL")]
        scheduler: Option<String>,
        /// The address and port that its results are fetched from; port 0 is any free one
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
        listen: SocketAddr,
        /// The port, at the same address, that the scheduler sends tasks to
        #[arg(long, value_name = "PORT", default_value_t = 0)]
        control_port: u16,
        /// How many tasks to run at once [default: one for each core]
        #[arg(long, value_name = "N")]
        slots: Option<std::num::NonZeroUsize>,
    },
}

#[cfg(feature = "cluster")]
pub fn run(command: &Command, config: &Path) -> Result<()> {
    use crate::cluster::{Executor, Scheduler};

    match *command {
        Command::Scheduler { listen, executor_timeout } => Scheduler { listen, executor_timeout: *executor_timeout }
            .run(|address| eprintln!("the scheduler is at df://{address}")),
        Command::Executor { ref scheduler, listen, control_port, slots } => {
            let config = config.exists().then(|| crate::config::Config::load(config)).transpose()?;
            let (configured, storage) = config.map(|config| (config.cluster, config.storage)).unwrap_or_default();
            let scheduler = scheduler.clone().or(configured).unwrap_or_else(|| "df://127.0.0.1:50050".to_owned());
            Executor { scheduler: scheduler.clone(), listen, control_port, slots: slots.map_or(0, Into::into), storage }
                .run(move |[data, control]| eprintln!("joined {scheduler}, from {data} and {control}"))
        }
    }
}

#[cfg(not(feature = "cluster"))]
pub fn run(_: &Command, _: &Path) -> Result<()> {
    Err(crate::cluster::not_built_in())
}
