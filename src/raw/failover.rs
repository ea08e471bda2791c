//! Finding, from the servers that wrote a feed's changes, the moments at which its log started again.
//!
//! Say server 1 wrote `binlog.000412` until 10:00:00, and server 2 wrote `binlog.000003` from 10:01:00. The positions
//! went down while the time went on, and the server changed: a failover. Only each file's first and last changes
//! count, so the answer is the same in any order of delivery.

use serde::{Deserialize, Serialize};

use crate::change::position::{self, Phase, Position, Step};
use crate::change::time::{self, SECOND};
use crate::{Error, Result};

/// A change this much newer than the one that it loses to comes from a log that has started again.
pub const RESTART_GAP: i64 = 600 * SECOND;
/// Past this many, old spans of one server are joined.
const SPANS_MAX: usize = 32;

/// What one server wrote to one log file.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Span {
    writer: String,
    first_time: i64,
    last_time: i64,
    /// The fields of its lowest and highest positions, each with its transaction's number.
    low: (String, Option<u64>),
    high: (String, Option<u64>),
}

/// A moment at which positions started again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restart {
    /// Between these two times, an event of either log is possible, and its position tells which.
    from: i64,
    until: i64,
    below: String,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Logs(Vec<Span>);

impl Restart {
    pub fn at(time: i64) -> Self {
        Self { from: time, until: time - 1, below: String::new() }
    }

    pub fn is_passed(&self, fields: &str, time: i64) -> bool {
        time > self.until || (time >= self.from && fields < self.below.as_str())
    }
}

impl Span {
    fn file(&self) -> &str {
        position::first_field(&self.high.0)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.first_time <= other.last_time && other.first_time <= self.last_time
    }

    /// A long transaction can put an older change in the next file, but hardly further on. After a longer pause, the
    /// merge notices the reset.
    fn is_soon_after_reset(&self, old: &Self) -> bool {
        let file = |number| {
            position::fields(Position::default().begin(Phase::Stream).runs(number).finish(Step::Change)).to_owned()
        };
        (1..=RESTART_GAP).contains(&self.first_time.saturating_sub(old.last_time))
            && self.writer == old.writer
            && (self.high.1.is_none() || self.high.1 < old.high.1)
            && self.file() == file("000001")
            && old.file() > file("000002").as_str()
    }

    fn include(&mut self, other: Self) {
        (self.first_time, self.last_time) =
            (self.first_time.min(other.first_time), self.last_time.max(other.last_time));
        self.low = std::mem::take(&mut self.low).min(other.low);
        self.high = std::mem::take(&mut self.high).max(other.high);
    }
}

impl Logs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in changes, each as its writer, the fields of its position and its time.
    pub fn see<'a>(&mut self, changes: impl Iterator<Item = (&'a str, &'a str, i64)>) {
        let changes = changes.map(|(writer, fields, time)| {
            let (writer, number) =
                writer.rsplit_once(':').map_or((writer, None), |(id, n)| (id, n.parse::<u64>().ok()));
            (writer, (fields, number), time)
        });
        let changes: Vec<_> = changes.collect();
        for run in changes.chunk_by(|a, b| a.0 == b.0 && position::first_field(a.1.0) == position::first_field(b.1.0)) {
            let (points, times) = (run.iter().map(|change| change.1), run.iter().map(|change| change.2));
            let owned = |point: Option<(&str, _)>| point.map(|(fields, n)| (fields.to_owned(), n)).unwrap_or_default();
            self.add(Span {
                writer: run[0].0.to_owned(),
                first_time: times.clone().min().unwrap_or_default(),
                last_time: times.max().unwrap_or_default(),
                low: owned(points.clone().min()),
                high: owned(points.max()),
            });
        }
    }

    fn add(&mut self, new: Span) {
        // A server that is failed back to goes on in its old file, and that is another span.
        let is_parted_from = |span: &Span| {
            self.0.iter().any(|other| {
                let is_between = span.last_time < other.first_time && other.last_time < new.first_time;
                is_between && (self.starts_again(span, other) || self.starts_again(other, &new))
            })
        };
        let is_same = |span: &Span| span.writer == new.writer && span.file() == new.file() && !is_parted_from(span);
        match self.0.iter().position(is_same) {
            Some(place) => self.0[place].include(new),
            None => self.0.push(new),
        }
        self.0.sort_by(|a, b| (a.first_time, a.low.1, &a.low.0).cmp(&(b.first_time, b.low.1, &b.low.0)));
        let goes_on = |pair: &[Span]| pair[0].writer == pair[1].writer && pair[0].high.0 <= pair[1].low.0;
        if let Some(place) = self.0.windows(2).position(goes_on).filter(|_| self.0.len() > SPANS_MAX) {
            let next = self.0.remove(place + 1);
            self.0[place].include(next);
        }
    }

    /// Whether `next`, which starts no earlier than `old`, is in another log.
    fn starts_again(&self, old: &Span, next: &Span) -> bool {
        let is_in_lower_file = next.file() < old.file();
        match next.low.0 < old.high.0 {
            false => false,
            // The reader has moved to another replica of the same server.
            true if next.writer == old.writer => is_in_lower_file && old.high.1.is_some() && next.high.1 > old.high.1,
            true => !self.share_a_log(old, next) && (next.first_time > old.last_time || is_in_lower_file),
        }
    }

    /// Whether another server wrote `next` to a higher file, and `old` then went on: only the failback went down.
    fn interrupts(&self, old: &Span, next: &Span) -> bool {
        let is_within = old.first_time < next.first_time && next.last_time < old.last_time;
        is_within && next.file() > old.file() && next.writer != old.writer && !self.share_a_log(old, next)
    }

    /// Whether two servers have written to one file at one time, as they do in a replica of both.
    fn share_a_log(&self, a: &Span, b: &Span) -> bool {
        let of = |writer: &Span| self.0.iter().filter(|span| span.writer == writer.writer).collect::<Vec<_>>();
        of(a).iter().any(|a| of(b).iter().any(|b| a.file() == b.file() && a.overlaps(b)))
    }

    /// `stated` are the times in `epochs`, which settle what the events cannot.
    pub fn restarts(&self, stated: &[i64]) -> Result<Vec<Restart>> {
        let (mut restarts, mut top) = (Vec::new(), None::<&Span>);
        for span in &self.0 {
            let is_stated = stated.iter().any(|time| (span.first_time..=span.last_time).contains(time));
            if span.high.1.is_some() && span.low.1 > span.high.1 && !is_stated {
                let [first, last] = [span.first_time, span.last_time].map(time::display);
                return Err(started_again(format!(
                    "between {first} and {last}, GTIDs go up while log positions go down"
                )));
            }
            if let Some(old) = top.filter(|old| span.is_soon_after_reset(old))
                && !stated.iter().any(|time| (old.last_time..=span.last_time).contains(time))
            {
                let [last, first] = [old.last_time, span.first_time].map(time::display);
                return Err(started_again(format!(
                    "between {last} and {first}, the binlog goes back to its first file"
                )));
            }
            if top.is_some_and(|old| self.interrupts(old, span)) {
                restarts.push(Restart::at(span.last_time + 1));
                continue;
            }
            let Some(old) = top.filter(|old| self.starts_again(old, span)) else {
                top = top.filter(|top| top.high.0 >= span.high.0).or(Some(span));
                continue;
            };
            let (from, below) = (span.first_time, old.file().to_owned());
            if span.first_time > old.last_time {
                restarts.push(Restart { from: old.last_time + 1, until: from - 1, below: old.high.0.clone() });
            } else if span.last_time < old.last_time && span.writer != old.writer {
                // The old server was failed back to.
                restarts.extend([Restart { from, until: span.last_time, below }, Restart::at(span.last_time + 1)]);
                continue;
            } else {
                restarts.push(Restart { from, until: old.last_time, below });
            }
            top = Some(span);
        }
        Ok(restarts)
    }
}

pub fn started_again(evidence: String) -> Error {
    Error::stopped(format!("{evidence}: the log has started again"))
        .hint("add the time of the failover, between those two, to the source's `epochs`, then run `silt rebuild`")
}
