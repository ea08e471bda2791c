//! The calls to librdkafka.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use globset::{Glob, GlobSet};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::config::SourceConfig;
use crate::{Error, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const PATTERN_SIGNS: [char; 4] = ['*', '?', '[', '{'];
const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "silt"),
    ("fetch.wait.max.ms", "10"),
    ("fetch.queue.backoff.ms", "10"),
    ("queued.max.messages.kbytes", "16384"),
    ("session.timeout.ms", "10000"),
    ("check.crcs", "true"),
];
/// The promise rests on these.
const FIXED: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("allow.auto.create.topics", "false"),
];

/// For each topic, its partitions in order.
pub type Topics = BTreeMap<String, Vec<Span>>;

/// The offsets that a partition holds. `end` is the first that no ended transaction has.
#[derive(Clone)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

pub enum Event<'a> {
    Message(BorrowedMessage<'a>),
    /// A partition has no more, and the offset up to which it has been read.
    End(usize, i64),
}

pub struct Client<'a> {
    consumer: BaseConsumer<Reasons>,
    brokers: &'a str,
    names: &'a [String],
    patterns: GlobSet,
}

/// A refused login reaches the caller only as a time-out. The reason comes this way.
#[derive(Default)]
struct Reasons(Mutex<String>);

impl ClientContext for Reasons {
    fn error(&self, error: KafkaError, reason: &str) {
        let is_noise = [RDKafkaErrorCode::AllBrokersDown, RDKafkaErrorCode::PartitionEOF]
            .map(Some)
            .contains(&error.rdkafka_error_code());
        if let (Ok(mut last), false) = (self.0.lock(), is_noise) {
            reason.clone_into(&mut last);
        }
    }
}

impl ConsumerContext for Reasons {}

impl<'a> Client<'a> {
    pub fn connect(source: &'a SourceConfig) -> Result<Self> {
        let brokers = source.url.as_ref().map_or("", |url| url.after_scheme().trim_end_matches('/'));
        let names = source.topics.as_deref().unwrap_or_default();
        let bad = |message: String| Error::config(message).at(format!("[sources.{}]", source.name));
        let globs = names.iter().map(|name| Glob::new(name)).collect::<Result<Vec<_>, _>>();
        let patterns = globs
            .and_then(GlobSet::new)
            .map_err(|error| bad(error.to_string()).hint("write a glob, such as \"shop.*\""))?;
        let own = &source.connection.0;
        if let Some((name, value)) = FIXED.iter().find(|(name, value)| own.get(*name).is_some_and(|set| set != value)) {
            return Err(bad(format!("`{name}` must be {value}")).hint("remove it from `connection`"));
        }
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers).set("group.id", format!("silt-{}", source.name));
        for (name, value) in
            DEFAULTS.into_iter().chain(FIXED).chain(own.iter().map(|(name, value)| (&**name, &**value)))
        {
            config.set(name, value);
        }
        let consumer = config.create_with_context(Reasons::default()).map_err(|error| {
            let message = match error {
                // Its own text would show the value, which may be a password.
                KafkaError::ClientConfig(_, _, name, _) => {
                    format!("`{name}` is not a Kafka setting, or cannot take that value")
                }
                other => other.to_string(),
            };
            bad(message).hint("`connection` takes librdkafka's settings, with their names in quotes")
        })?;
        Ok(Self { consumer, brokers, names, patterns })
    }

    /// Kafka's own topics match no pattern.
    pub fn wants(&self, topic: &str) -> bool {
        self.patterns.is_match(topic) && (!topic.starts_with("__") || self.names.iter().any(|name| name == topic))
    }

    pub fn topics(&self) -> Result<Topics> {
        let metadata = self.consumer.fetch_metadata(None, REQUEST_TIMEOUT).map_err(|error| self.failed(error))?;
        let topics: Vec<_> = metadata.topics().iter().filter(|topic| self.wants(topic.name())).collect();
        let is_absent =
            |name: &&String| !name.contains(PATTERN_SIGNS) && topics.iter().all(|topic| topic.name() != *name);
        if let Some(name) = self.names.iter().find(is_absent) {
            return Err(Error::storage(format!(
                "kafka://{} has no topic `{name}` that this user may read",
                self.brokers
            ))
            .hint(crate::error::suggest(name, metadata.topics().iter().map(|topic| topic.name()))));
        }
        if let Some((topic, code)) = topics.iter().find_map(|topic| Some((topic.name(), topic.error()?))) {
            return Err(self.failed(KafkaError::MetadataFetch(code.into())).at(topic));
        }
        let partitions =
            || topics.iter().flat_map(|topic| (0..topic.partitions().len()).map(|partition| (topic.name(), partition)));
        if partitions().next().is_none() {
            return Ok(Topics::new());
        }
        // Kafka takes these two in place of times, and so answers for all partitions at once.
        let [starts, ends] = [Offset::Beginning, Offset::End].map(|which| {
            let asked = list(partitions().map(|(topic, partition)| (topic, partition, which)))?;
            self.consumer.offsets_for_times(asked, REQUEST_TIMEOUT)
        });
        let (starts, ends) = starts.and_then(|starts| Ok((starts, ends?))).map_err(|error| self.failed(error))?;
        let mut spans = Topics::new();
        for (topic, partition) in partitions() {
            let (start, end) =
                offset_in(&starts, topic, partition).zip(offset_in(&ends, topic, partition)).ok_or_else(|| {
                    self.failed(KafkaError::OffsetFetch(RDKafkaErrorCode::LeaderNotAvailable))
                        .at(format!("{topic}/{partition}"))
                })?;
            spans.entry(topic.to_owned()).or_default().push(Span { start, end });
        }
        Ok(spans)
    }

    /// Tells the consumer group, for the sake of lag monitors. It is never read back.
    pub fn report(&self, offsets: Vec<(&str, usize, i64)>) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        list(offsets.into_iter().map(|(topic, partition, next)| (topic, partition, Offset::Offset(next))))
            .and_then(|offsets| self.consumer.commit(&offsets, CommitMode::Sync))
            .map_err(Error::storage)
    }

    pub fn assign<'t>(&self, starts: impl Iterator<Item = (&'t str, usize, i64)>) -> Result<()> {
        list(starts.map(|(topic, partition, offset)| (topic, partition, Offset::Offset(offset))))
            .and_then(|starts| self.consumer.assign(&starts).and_then(|()| self.consumer.resume(&starts)))
            .map_err(|error| self.failed(error))
    }

    pub fn pause(&self, topic: &str, partition: usize) -> Result<()> {
        list([(topic, partition, Offset::Invalid)].into_iter())
            .and_then(|one| self.consumer.pause(&one))
            .map_err(|error| self.failed(error))
    }

    /// Lost connections are ridden out, as long as something arrives in time.
    pub fn next(&self, topic: &str) -> Result<Event<'_>> {
        use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, Resolve};
        let start = Instant::now();
        while start.elapsed() < FETCH_TIMEOUT {
            match self.consumer.poll(Duration::from_secs(1)) {
                Some(Ok(message)) => return Ok(Event::Message(message)),
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    let positions = self.consumer.position().map_err(|error| self.failed(error))?;
                    return Ok(Event::End(
                        partition as usize,
                        offset_in(&positions, topic, partition as usize).unwrap_or(0),
                    ));
                }
                None | Some(Err(KafkaError::MessageConsumption(AllBrokersDown | BrokerTransportFailure | Resolve))) => {
                }
                Some(Err(error)) => return Err(self.failed(error).at(topic)),
            }
        }
        Err(self.failed(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut)).at(topic))
    }

    fn failed(&self, error: KafkaError) -> Error {
        // Reasons wait in the same queue as messages.
        std::iter::from_fn(|| self.consumer.poll(Duration::from_millis(10))).take(100).for_each(drop);
        let reason = self.consumer.context().0.lock().map(|reason| reason.clone()).unwrap_or_default();
        Error::storage(if reason.is_empty() { error.to_string() } else { format!("{error}: {reason}") })
            .at(format!("kafka://{}", self.brokers))
            .hint("check the brokers and `connection`; the next run starts where the last one committed")
    }
}

fn list<'t>(offsets: impl Iterator<Item = (&'t str, usize, Offset)>) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in offsets {
        list.add_partition(topic, partition as i32).set_offset(offset)?;
    }
    Ok(list)
}

fn offset_in(list: &TopicPartitionList, topic: &str, partition: usize) -> Option<i64> {
    let found = list.find_partition(topic, partition as i32).filter(|found| found.error().is_ok())?;
    found.offset().to_raw().filter(|&offset| offset >= 0)
}
