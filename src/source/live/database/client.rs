//! What the clients of PostgreSQL and MySQL share: settings, time limits, and errors that hold no password.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::runtime::{Builder, Runtime};

use super::Address;
use super::tls::Tls;
use crate::source::live::explain;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Client {
    runtime: Runtime,
    /// The URL without its user, password and settings.
    place: String,
}

/// A URL taken apart, with `connection` laid over its own settings.
pub struct Settings {
    base: url::Url,
    pub named: BTreeMap<String, String>,
    pub tls: Tls,
}

impl Settings {
    pub fn of(address: &Address) -> Result<Self> {
        let mut base = address.url.parse()?;
        let mut named: BTreeMap<_, _> = base.query_pairs().into_owned().chain(address.settings.0.clone()).collect();
        base.set_query(None);
        Ok(Self { tls: Tls::take_from(&mut named, &address.folder)?, base, named })
    }

    /// The URL for the client library.
    pub fn url(&self) -> String {
        let pair = |(name, value): (&String, &String)| {
            format!("{}={}", utf8_percent_encode(name, NON_ALPHANUMERIC), utf8_percent_encode(value, NON_ALPHANUMERIC))
        };
        format!("{}?{}", self.base, self.named.iter().map(pair).collect::<Vec<_>>().join("&"))
    }
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self> {
        let url = &settings.base;
        let place = format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath]);
        Ok(Self { runtime: Builder::new_current_thread().enable_all().build()?, place })
    }

    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.runtime.spawn(task);
    }

    pub fn bad_setting(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::config(explain(error)).at(&self.place).hint("docs/live-sources.md lists the settings of each client")
    }

    pub fn connect<T, E: std::error::Error + 'static>(&self, login: impl Future<Output = Result<T, E>>) -> Result<T> {
        self.wait_for(CONNECT_TIMEOUT, login).map_err(|error| {
            error.hint("check that the server is up, and the host, user, password and `sslmode` in `url`")
        })
    }

    pub fn wait<T, E: std::error::Error + 'static>(&self, answer: impl Future<Output = Result<T, E>>) -> Result<T> {
        self.wait_for(ANSWER_TIMEOUT, answer)
            .map_err(|error| error.hint("nothing has been lost: the next run starts where the last one committed"))
    }

    fn wait_for<T, E: std::error::Error + 'static>(
        &self,
        limit: Duration,
        answer: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let answer = match self.runtime.block_on(async { tokio::time::timeout(limit, answer).await }) {
            Ok(answer) => answer.map_err(|error| explain(&error)),
            Err(_) => Err(format!("no answer in {}", humantime::format_duration(limit))),
        };
        answer.map_err(|message| Error::storage(message).at(&self.place))
    }
}
