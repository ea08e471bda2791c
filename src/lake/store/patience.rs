//! How long a request to a bucket is tried again.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use object_store::client::HttpError;
use object_store::{BackoffConfig, RetryConfig};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);
const PAUSE_MAX: Duration = Duration::from_secs(5);
/// For this long after a server was given up on, requests fail at once. Otherwise each table would wait in turn.
const GIVEN_UP_FOR: Duration = Duration::from_secs(15);

/// The library's own default is ten tries, which can be over in two seconds. Here only the time runs out.
pub fn retry_config(timeout: Duration) -> RetryConfig {
    let backoff = BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: PAUSE_MAX, base: 3.0 };
    RetryConfig { backoff, max_retries: 10_000, retry_timeout: timeout }
}

/// What the requests to one server share.
pub struct Patience {
    timeout: Duration,
    given_up: Mutex<Option<(Instant, String)>>,
}

impl Patience {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, given_up: Mutex::new(None) }
    }

    /// `object_store` gives up on a conditional put, a bulk delete or a listing whose connection breaks, and MinIO
    /// closes the connection after each put that it refuses. Ours can be sent again: a writer knows its commit by
    /// its bytes.
    pub async fn resending<T, F>(&self, mut send: impl FnMut() -> F) -> object_store::Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let given_up = self.given_up.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some((_, reason)) = given_up.filter(|(at, _)| at.elapsed() < GIVEN_UP_FOR) {
            return Err(object_store::Error::Generic { store: "connection", source: reason.into() });
        }
        let (start, mut pause) = (Instant::now(), Duration::from_millis(10));
        loop {
            match send().await {
                Err(error) if is_broken_connection(&error) && start.elapsed() >= self.timeout => {
                    let reason = format!("the server has not answered an earlier request: {error}");
                    *self.given_up.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), reason));
                    return Err(error);
                }
                Err(error) if is_broken_connection(&error) => {}
                settled => return settled,
            }
            tokio::time::sleep(pause).await;
            pause = PAUSE_MAX.min(2 * pause);
        }
    }
}

fn is_broken_connection(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    // A request that cannot even be built, such as one to `http://` without `allow_http`, will never get through.
    let is_unsendable = |cause: &(dyn std::error::Error + 'static)| {
        cause.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_builder)
    };
    causes.clone().any(|cause| cause.is::<HttpError>()) && !causes.any(is_unsendable)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::{SocketAddr, TcpListener};
    use std::sync::Arc;

    use super::*;
    use crate::ErrorKind;
    use crate::lake::store::{Store, connect};

    /// A bucket on a port where nothing listens yet.
    fn absent_bucket(settings: &[(&str, &str)]) -> (SocketAddr, Arc<dyn Store>) {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let endpoint = format!("http://{address}");
        let usual = [
            ("endpoint", endpoint.as_str()),
            ("allow_http", "true"),
            ("access_key_id", "test"),
            ("secret_access_key", "test"),
        ];
        let settings = usual.iter().chain(settings).map(|(name, value)| (name.to_string(), value.to_string()));
        (address, connect("s3://lake/warehouse", ".".as_ref(), &settings.collect()).unwrap())
    }

    #[test]
    fn a_request_outlasts_a_restart_of_the_server() {
        let (address, store) = absent_bucket(&[]);
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_secs(6));
            let server = TcpListener::bind(address).unwrap();
            // It drops a connection, is not ready, and then answers.
            for status in [None, Some("503 Service Unavailable"), Some("404 Not Found")] {
                let (mut client, _) = server.accept().unwrap();
                BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
                if let Some(status) = status {
                    write!(client, "HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
                }
            }
        });
        assert_eq!(store.read_if_there("file").unwrap(), None);
    }

    #[test]
    fn a_server_that_stays_away_is_waited_for_once() {
        let (_, store) = absent_bucket(&[("retry_timeout", "1s")]);
        let [first, second] = ["a", "b"].map(|path| store.read(path).unwrap_err());
        assert_eq!([first.kind(), second.kind()], [ErrorKind::Storage; 2]);
        assert!(second.message().contains("an earlier request"), "{second}");
    }

    #[test]
    fn a_request_that_cannot_be_sent_is_not_tried_again() {
        let (_, store) = absent_bucket(&[("allow_http", "false"), ("retry_timeout", "1s")]);
        let errors = ["a", "b"].map(|path| store.read(path).unwrap_err());
        assert!(!errors[1].message().contains("an earlier request"), "{errors:?}");
    }
}
