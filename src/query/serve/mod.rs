//! Read-only SQL over the PostgreSQL protocol.
//!
//! `datafusion-postgres` supplies the wire format, `pg_catalog` and the encoding of values. Its own handlers
//! are not used: they share one session between clients, and run a prepared statement on the commit that it
//! was prepared on.

mod bounded;
mod catalog;
mod connection;
mod dialect;
mod login;
mod parameters;
mod protocol;
mod reflection;
mod rows;
mod session;
mod settings;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_postgres::pgwire::api::ConnectionManager;
use datafusion_postgres::pgwire::error::{ErrorInfo, PgWireError};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;

use self::dialect::Dialect;
use self::login::Door;
use crate::{Error, ErrorKind, Result};

/// Planning recurses over a statement. Only the part of a stack that is used takes memory.
const STACK_BYTES: usize = 128 << 20;
/// Room for those who are logging in, cancelling a query, or being told that the server is full.
const SPARE_CONNECTIONS: usize = 64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Options {
    pub listen: SocketAddr,
    pub password: Option<String>,
    /// PEM files: the certificate chain, and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub timeout: Duration,
    /// For each client.
    pub memory_bytes: usize,
    pub clients_max: usize,
}

/// What all clients share.
struct Server {
    options: Options,
    door: Door,
    dialect: Dialect,
    /// Each client's session starts as a copy of this.
    template: SessionState,
    seats: Semaphore,
    cancels: Arc<ConnectionManager>,
}

/// Serves until SIGINT or SIGTERM. `on_listening` is told the address once clients can connect.
pub fn serve(context: &SessionContext, options: Options, on_listening: impl FnOnce(SocketAddr)) -> Result<()> {
    let door = Door::new(&options)?;
    let tables = context.copied_config().get_extension().ok_or_else(|| Error::storage("the session has no tables"))?;
    catalog::register(context)?;
    bounded::register(context, options.memory_bytes);
    let server = Server {
        door,
        dialect: Dialect::new(tables),
        template: context.state(),
        seats: Semaphore::new(options.clients_max),
        cancels: Arc::new(ConnectionManager::new()),
        options,
    };
    // A scan waits on a thread for its client to read, and no client's scans may leave another without one.
    let scan_threads = server.options.clients_max * session::OPEN_RESULTS_MAX * rayon::current_num_threads() * 4;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(scan_threads)
        .thread_stack_size(STACK_BYTES)
        .build()?;
    let outcome = runtime.block_on(accept(Arc::new(server), on_listening));
    runtime.shutdown_background();
    outcome
}

async fn accept(server: Arc<Server>, on_listening: impl FnOnce(SocketAddr)) -> Result<()> {
    let address = server.options.listen;
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Error::storage(format!("cannot listen on {address}: {error}")).hint("choose another address with `--listen`")
    })?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let threads = Arc::new(Semaphore::new(server.options.clients_max + SPARE_CONNECTIONS));
    on_listening(listener.local_addr()?);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = interrupt.recv() => return Ok(()),
            _ = terminate.recv() => return Ok(()),
        };
        let (Ok((socket, _)), Ok(permit)) = (accepted, threads.clone().try_acquire_owned()) else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Planning and encoding never yield, so each client does them on a thread of its own.
        let (server, runtime) = (server.clone(), tokio::runtime::Handle::current());
        let converse = move || drop((runtime.block_on(connection::converse(socket, server)), permit));
        // If no thread can be had, this one client is dropped.
        let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(converse);
    }
}

/// An error for a client, under one of PostgreSQL's SQLSTATE codes.
fn refusal(code: &str, error: Error) -> PgWireError {
    let mut info = ErrorInfo::new("ERROR".to_owned(), code.to_owned(), error.message().to_owned());
    info.hint = error.next_step().map(str::to_owned);
    PgWireError::UserError(Box::new(info))
}

fn failure(error: impl Into<Error>) -> PgWireError {
    let error = error.into();
    refusal(if error.kind() == ErrorKind::Input { "42000" } else { "58000" }, error)
}
