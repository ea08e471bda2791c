//! One client's connection, from logging in to leaving, with the limits on each message.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use datafusion_postgres::pgwire::api::auth::StartupHandler;
use datafusion_postgres::pgwire::api::cancel::DefaultCancelHandler;
use datafusion_postgres::pgwire::api::store::PortalStore;
use datafusion_postgres::pgwire::api::{ClientInfo, ClientPortalStore, NoopHandler, PgWireConnectionState};
use datafusion_postgres::pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use datafusion_postgres::pgwire::messages::PgWireFrontendMessage as Message;
use datafusion_postgres::pgwire::messages::response::TransactionStatus;
use datafusion_postgres::pgwire::tokio::server::{negotiate_tls, process_error, process_message};
use futures::{FutureExt, StreamExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::protocol::{Handler, Prepared};
use super::session::Session;
use super::{Server, failure, refusal};
use crate::Error;

const LOGIN_TIME: Duration = Duration::from_secs(10);
/// How long a client has to take an error, before it counts as gone.
const ERROR_TIME: Duration = Duration::from_secs(10);
const MESSAGE_BYTES_MAX: usize = 4 << 20;

/// The next message, or `None` if the client has left. A macro, since the socket's type is not ours to name.
macro_rules! receive {
    ($socket:expr) => {
        std::future::poll_fn(|context| match $socket.poll_next_unpin(context) {
            Poll::Pending if $socket.read_buffer().len() > MESSAGE_BYTES_MAX => {
                Poll::Ready(Some(Err(refusal("54000", Error::input("the message is over 4MiB")))))
            }
            Poll::Ready(Some(Ok(Message::Terminate(_)))) => Poll::Ready(None),
            other => other,
        })
    };
}

pub async fn converse(socket: TcpStream, server: Arc<Server>) -> PgWireResult<()> {
    match server.door.challenge() {
        Some(challenge) => converse_with(socket, &server, Arc::new(challenge)).await,
        None => converse_with(socket, &server, Arc::new(NoopHandler)).await,
    }
}

/// The library's own loop goes on after a failed login, and cannot interrupt a query once rows flow.
async fn converse_with(socket: TcpStream, server: &Arc<Server>, login: Arc<impl StartupHandler>) -> PgWireResult<()> {
    let deadline = Instant::now() + LOGIN_TIME;
    let Ok(Ok(Some(mut socket))) =
        timeout_at(deadline, negotiate_tls::<Arc<Prepared>>(socket, server.door.tls.clone())).await
    else {
        return Ok(());
    };
    let session = Arc::new(Session::new(server.clone()).map_err(failure)?);
    let (handler, no_copy) = (Arc::new(Handler(session.clone())), Arc::new(NoopHandler));
    let canceller = Arc::new(DefaultCancelHandler::new(server.cancels.clone()));
    macro_rules! answer {
        ($message:expr) => {
            process_message(
                $message,
                &mut socket,
                login.clone(),
                handler.clone(),
                handler.clone(),
                no_copy.clone(),
                canceller.clone(),
            )
        };
    }

    let mut seat = None;
    while !matches!(socket.state(), PgWireConnectionState::ReadyForQuery) {
        let Ok(Some(message)) = timeout_at(deadline, receive!(socket)).await else { return Ok(()) };
        let admitted = match message {
            Ok(cancel @ Message::CancelRequest(_)) => return answer!(cancel).await,
            Ok(_) if server.door.tls.is_some() && !socket.is_secure() => {
                Err(refusal("28000", Error::input("this server takes only TLS").hint("connect with sslmode=require")))
            }
            Ok(message) => {
                seat = seat.or_else(|| server.seats.try_acquire().ok());
                match seat {
                    Some(_) => answer!(message).await,
                    None => Err(refusal("53300", Error::input("too many clients").hint("raise `--max-clients`"))),
                }
            }
            Err(error) => Err(error),
        };
        if let Err(error) = admitted {
            return Ok(process_error(&mut socket, fatal(error), true).await?);
        }
    }

    let (process, secret) = socket.pid_and_secret_key();
    let (cancels, _registered) = server.cancels.register(process, secret);
    while let Some(message) = receive!(socket).await {
        let message = match message {
            Ok(message) => message,
            Err(error) => return Ok(process_error(&mut socket, fatal(error), true).await?),
        };
        let (is_extended, limit, cancelled) =
            (message.is_extended_query(), session.timeout(), cancels.start_query().await);
        let ends_exchange = matches!(message, Message::Sync(_) | Message::Query(_));
        let answered = tokio::select! {
            answered = std::panic::AssertUnwindSafe(answer!(message)).catch_unwind() => {
                answered.unwrap_or_else(|_| Err(refusal("XX000", Error::storage("the query engine failed"))))
            }
            _ = cancelled => Err(PgWireError::QueryCanceled),
            () = tokio::time::sleep(limit) => Err(too_slow(limit)),
        };
        // As in PostgreSQL, a result that is half read ends with its transaction.
        if ends_exchange && socket.transaction_status() == TransactionStatus::Idle {
            socket.portal_store().clear_portals();
        }
        if let Err(error) = answered {
            let told = timeout(ERROR_TIME, process_error(&mut socket, error, is_extended)).await;
            told.map_err(std::io::Error::from)??;
        }
    }
    Ok(())
}

fn fatal(error: PgWireError) -> PgWireError {
    let mut info = ErrorInfo::from(error);
    "FATAL".clone_into(&mut info.severity);
    PgWireError::UserError(Box::new(info))
}

fn too_slow(limit: Duration) -> PgWireError {
    let error = Error::input(format!("the query ran past its time limit of {}", humantime::format_duration(limit)));
    refusal("57014", error.hint("narrow it, or raise the server's `--timeout`"))
}
