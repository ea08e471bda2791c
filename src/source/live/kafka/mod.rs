//! Kafka topics. Offsets live in the warehouse, so no consumer group is joined.

mod client;
mod lines;
mod registry;

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::Message;
use serde::{Deserialize, Serialize};

use self::client::{Client, Event, Span, Topics};
use self::lines::Lines;
use super::pass::{self, Group, Out};
use crate::Result;
use crate::config::{Config, SourceConfig};
use crate::lake::Table;
use crate::source::Reader;
use crate::source::bookmark::OFFSETS;

/// A backlog is committed in batches of about this many offsets.
const BATCH_OFFSETS: i64 = 5_000_000;

/// For each topic, its partitions in order.
type Bookmark = BTreeMap<String, Vec<Place>>;

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
struct Place {
    next: i64,
    /// The offset and timestamp of the last message read, which tell its topic from a later one of the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last: Option<(i64, i64)>,
}

pub fn open(config: &Config, source: &SourceConfig, raws: &[Option<&Table>]) -> Result<Box<dyn Reader>> {
    let (metadata, source) = (lines::metadata_named_in(config, source), source.clone());
    pass::start(OFFSETS, raws, move |groups: Vec<Group<Bookmark>>, out| {
        let client = Client::connect(&source)?;
        let topics = client.topics()?;
        if topics.is_empty() {
            out.note(format!("no topic matches `topics` in [sources.{}] yet", source.name));
        }
        if let Err(error) = client.report(slowest(&groups, &topics)) {
            out.note(format!("offsets were not reported to the consumer group: {}", error.message()));
        }
        let lines = Lines::new(&source, metadata)?;
        let mut scan = Scan { client, source: &source, topics, lines };
        for group in &groups {
            let ended = scan.read(&group.bookmark, &group.tables, out);
            out.settle(&group.tables, ended);
        }
        Ok(())
    })
}

pub fn lag(source: &SourceConfig, raws: &[Table]) -> Result<Vec<u64>> {
    let topics = Client::connect(source)?.topics()?;
    let behind = |raw: &Table| {
        let bookmark: Bookmark = raw.property(OFFSETS)?;
        let unread = |(topic, partition, span): (&str, usize, &Span)| {
            (span.end - next_in(&bookmark, topic, partition).max(span.start)).max(0) as u64
        };
        Ok(partitions(&topics).map(unread).sum())
    };
    raws.iter().map(behind).collect()
}

fn partitions(topics: &Topics) -> impl Iterator<Item = (&str, usize, &Span)> {
    topics
        .iter()
        .flat_map(|(topic, spans)| spans.iter().enumerate().map(|(partition, span)| (topic.as_str(), partition, span)))
}

fn next_in(bookmark: &Bookmark, topic: &str, partition: usize) -> i64 {
    bookmark.get(topic).and_then(|places| places.get(partition)).map_or(0, |place| place.next)
}

/// Only what has been committed is reported, so that a table which cannot commit shows as lagging.
fn slowest<'a>(groups: &[Group<Bookmark>], topics: &'a Topics) -> Vec<(&'a str, usize, i64)> {
    let least = |(topic, partition, _)| {
        let next = groups.iter().map(|group| next_in(&group.bookmark, topic, partition)).min()?;
        (next > 0).then_some((topic, partition, next))
    };
    partitions(topics).filter_map(least).collect()
}

struct Scan<'a> {
    client: Client<'a>,
    source: &'a SourceConfig,
    /// As they were when the pass began. It reads no further.
    topics: Topics,
    lines: Lines<'a>,
}

impl Scan<'_> {
    /// `None` if nothing was new.
    fn read(&mut self, from: &Bookmark, tables: &Arc<[usize]>, out: &mut Out) -> Result<Option<Bookmark>> {
        let (mut bookmark, mut moved) = (from.clone(), false);
        for topic in from.keys().filter(|topic| self.client.wants(topic) && !self.topics.contains_key(*topic)) {
            out.gap(format!("the topic `{topic}` is gone, with any messages that were not read"), self.source.on_gap)?;
            moved |= bookmark.remove(topic).is_some();
        }
        let mut restarted = Vec::new();
        for (topic, spans) in &self.topics {
            if !from.contains_key(topic) && spans.iter().any(|span| span.start > 0) {
                out.note(format!("the topic `{topic}` had already dropped its oldest messages when it was first read"));
            }
            let fresh = || spans.iter().map(|span| Place { next: span.start, last: None }).collect();
            let places = bookmark.entry(topic.clone()).or_insert_with(fresh);
            if places.len() > spans.len() || places.iter().zip(spans).any(|(place, span)| place.next > span.end) {
                out.restart(recreated(topic), self.source.on_gap, tables)?;
                restarted.push(topic.clone());
                continue;
            }
            places.resize(spans.len(), Place::default());
            for (partition, (place, span)) in places.iter_mut().zip(spans).enumerate() {
                if place.next < span.start {
                    let (first, last) = (place.next, span.start - 1);
                    let what =
                        format!("{topic}/{partition}: Kafka dropped offsets {first} to {last} before they were read");
                    out.gap(what, self.source.on_gap)?;
                    (place.next, moved) = (span.start, true);
                }
            }
        }
        self.lines.clear();
        let mut room = BATCH_OFFSETS;
        for (topic, places) in &mut bookmark {
            let Some(spans) = self.topics.get(topic).filter(|_| !restarted.contains(topic)) else { continue };
            let mut spans = spans.clone();
            for (span, place) in spans.iter_mut().zip(&*places) {
                if span.end - place.next > room {
                    span.end = place.next + room;
                    out.leave_for_another_batch();
                }
                room -= (span.end - place.next).max(0);
            }
            match read_topic(&self.client, topic, &spans, places, |message| self.lines.push(message, tables, out))? {
                Found::Nothing => {}
                Found::Messages => moved = true,
                Found::OtherTopic => {
                    out.restart(recreated(topic), self.source.on_gap, tables)?;
                    restarted.push(topic.clone());
                    self.lines.clear();
                }
            }
            self.lines.flush(tables, out)?;
        }
        bookmark.retain(|topic, _| !restarted.contains(topic));
        Ok((moved || !restarted.is_empty()).then_some(bookmark))
    }
}

enum Found {
    Nothing,
    Messages,
    /// The topic was made anew under the same name.
    OtherTopic,
}

/// Topics go one at a time, since the end of a partition names no topic.
fn read_topic(
    client: &Client<'_>,
    topic: &str,
    spans: &[Span],
    places: &mut [Place],
    mut each: impl FnMut(&rdkafka::message::BorrowedMessage<'_>) -> Result<()>,
) -> Result<Found> {
    let start = |(partition, (place, span)): (usize, (&Place, &Span))| {
        let again = place.last.map(|(offset, _)| offset).filter(|&offset| offset >= span.start);
        (place.next < span.end).then_some((partition, again.unwrap_or(place.next)))
    };
    let mut unfinished: BTreeMap<usize, i64> = places.iter().zip(spans).enumerate().filter_map(start).collect();
    if unfinished.is_empty() {
        return Ok(Found::Nothing);
    }
    client.assign(unfinished.iter().map(|(&partition, &offset)| (topic, partition, offset)))?;
    let mut found = Found::Nothing;
    while !unfinished.is_empty() {
        let (partition, next) = match client.next(topic)? {
            Event::End(partition, next) if unfinished.remove(&partition).is_some() => (partition, next),
            Event::Message(message) if unfinished.contains_key(&(message.partition() as usize)) => {
                let (partition, offset) = (message.partition() as usize, message.offset());
                let (place, stamp) = (&mut places[partition], message.timestamp().to_millis().unwrap_or(0));
                if place.last.is_some_and(|last| last.0 == offset && last.1 != stamp) {
                    return Ok(Found::OtherTopic);
                }
                if (place.next..spans[partition].end).contains(&offset) {
                    each(&message)?;
                    (place.last, found) = (Some((offset, stamp)), Found::Messages);
                }
                (partition, offset + 1)
            }
            _ => continue,
        };
        // Offsets are also spent on compacted and aborted messages, and on the markers of transactions.
        places[partition].next = next.min(spans[partition].end).max(places[partition].next);
        if next >= spans[partition].end {
            unfinished.remove(&partition);
            client.pause(topic, partition)?;
        }
    }
    Ok(found)
}

fn recreated(topic: &str) -> String {
    format!("the topic `{topic}` no longer holds what was read from it, so it was recreated or cut back")
}
