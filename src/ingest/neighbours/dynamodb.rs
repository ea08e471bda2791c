//! DynamoDB's feeds are ordered by sequence number or by time, and every sequence number outranks every time.

use crate::change::time;
use crate::format::{Changes, DynamoDbFeed, Mark};
use crate::raw::feed_memory::{DynamoDbTimes, Period};
use crate::{Error, Result};

pub fn observe(changes: &Changes, memory: &mut Option<DynamoDbTimes>) {
    for (mark, time) in changes.marks.iter().zip(&changes.times) {
        let (Mark::DynamoDb(feed), Some(time)) = (mark, time) else { continue };
        let widen = |period: &mut Period| {
            *period = Some(period.map_or((time, time), |(first, last)| (first.min(time), last.max(time))))
        };
        let times = memory.get_or_insert_default();
        if *feed == DynamoDbFeed::Streams {
            widen(&mut times.numbered);
        } else {
            widen(&mut times.timed);
            widen(&mut times.timed_in_this_run);
        }
    }
}

/// Fails if a change with only a time could lose to an older one with a sequence number.
pub fn check(times: &DynamoDbTimes, epochs: &[i64]) -> Result<()> {
    let Some(((first, last), (_, last_timed))) = times.numbered.zip(times.timed) else { return Ok(()) };
    let epoch = |time: i64| epochs.partition_point(|&start| start <= time);
    let follows_number = |time: &i64| first < *time && epoch(last) >= epoch(*time);
    // An earlier run's changes do no harm once the stream has gone past them.
    let ahead = (last < last_timed).then_some(last_timed);
    let new = times.timed_in_this_run.into_iter().flat_map(|(first, last)| [first, last]);
    let Some(timed) = new.chain(ahead).find(follows_number) else { return Ok(()) };
    let [numbered, timed] = [if last < timed { last } else { first }, timed].map(time::display);
    Err(Error::stopped(format!(
        "a change from {timed} has no sequence number, and cannot be ordered against one from {numbered} that has"
    ))
    .hint(
        "if Kinesis or exports took over from Streams, add that time to the source's `epochs` and run `silt rebuild`; \
         if they overlap, keep only one of them in `path`",
    ))
}
