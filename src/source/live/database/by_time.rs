//! Polling a plain table by a column such as `updated_at`.
//!
//! A row can commit long after the time that it carries, so each pass looks back. To send only what
//! has changed, the bookmark cuts that window into slots and keeps a digest of the rows in each.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use xxhash_rust::xxh3::xxh3_128;

use super::page::{Kind, Page};
use super::poll::Poll;
use crate::change::time::{self, SECOND, Unit};
use crate::change::types;
use crate::config::live::Server;
use crate::source::live::pass::Out;
use crate::{Error, Result};

const LOOK_BACK_SECONDS: i64 = 300;
const DAY_SECONDS: i64 = 86_400;
const SLOTS: i64 = 100;
/// The slot of rows that have no time. It never leaves the window.
const NO_TIME: i64 = i64::MIN;

/// Times are in seconds since 1970.
#[derive(Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// Where the window starts.
    floor: i64,
    newest: i64,
    /// For a column of integers, how many of them make a second.
    per_second: Option<i64>,
    /// By the start of each slot.
    digests: BTreeMap<i64, u64>,
}

/// `None` if nothing was new.
pub fn read(
    poll: &mut Poll<'_>,
    from: Option<&Progress>,
    tables: &Arc<[usize]>,
    out: &Out,
) -> Result<Option<Progress>> {
    let look_back = poll.source.look_back.map_or(LOOK_BACK_SECONDS, |span| span.as_secs().min(1 << 34) as i64);
    let slots = Slots::new(poll, (look_back / SLOTS).max(1));
    let newest_first = format!("{0} IS NOT NULL ORDER BY {0} DESC LIMIT 1", poll.cursor());
    let latest =
        poll.database.value(&poll.relation.aggregate(&poll.relation.columns[poll.cursor].selected, &newest_first))?;
    let count = latest.as_ref().and_then(|latest| latest.parse::<f64>().ok()).filter(|count| count.is_finite());
    let per_second = count.map(|count| match Unit::of_recent(count as i64) {
        Unit::Millis => 1_000,
        Unit::Micros => 1_000_000,
        Unit::Nanos => 1_000_000_000,
        _ => 1,
    });
    let window = from.map_or("1 = 1".to_owned(), |from| {
        format!("{} OR {} IS NULL", since(poll, from.floor, per_second.or(from.per_second)), poll.cursor())
    });
    let sql = poll.relation.select(&window);
    let mut digests = BTreeMap::new();
    if let Some(from) = from {
        poll.database
            .query(&sql, &mut |page| (0..page.len()).try_for_each(|row| slots.add(&page, row, &mut digests)))?;
        let slots_now = digests.len();
        digests.retain(|slot, digest| from.digests.get(slot) == Some(digest));
        if digests.len() == slots_now {
            return Ok(None);
        }
    }
    // One row dated in the future must not carry the window past the present.
    let newest = latest.as_deref().map(seconds).transpose()?.unwrap_or(0).min(chrono::Utc::now().timestamp());
    let floor = slots.start_of((newest - look_back).max(0)).max(from.map_or(0, |from| from.floor));
    let in_window = |slot: i64| slot >= floor || slot == NO_TIME;
    let (mut changed, mut sent) = (BTreeMap::new(), 0);
    poll.database.query(&sql, &mut |page| {
        let mut wanted = Vec::with_capacity(page.len());
        for row in 0..page.len() {
            let slot = slots.of(&page, row)?;
            wanted.push(!digests.contains_key(&slot));
            if wanted[row] && in_window(slot) {
                slots.add(&page, row, &mut changed)?;
            }
        }
        match page.filter(wanted)? {
            page if page.len() == 0 => Ok(()),
            page => poll.relation.send(&page, poll.relation.input(), &mut sent, tables, out),
        }
    })?;
    digests.retain(|&slot, _| in_window(slot));
    digests.append(&mut changed);
    Ok((sent > 0).then_some(Progress { floor, newest, per_second, digests }))
}

impl Progress {
    pub fn unread(&self, poll: &Poll<'_>) -> String {
        since(poll, self.newest + 1, self.per_second)
    }
}

fn since(poll: &Poll<'_>, seconds: i64, per_second: Option<i64>) -> String {
    let column = poll.cursor();
    let from = |seconds| {
        format!("{column} >= '{}'", chrono::DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc())
    };
    match (per_second, poll.relation.name.server) {
        (Some(per_second), _) => format!("{column} >= {}", seconds.saturating_mul(per_second)),
        // Times are text there, in several spellings. One that SQLite cannot read is left for us to judge.
        (None, Server::Sqlite) => format!("COALESCE(unixepoch({column}) >= {seconds}, 1)"),
        // The first test is in the session's time zone, and is only there for the index.
        (None, Server::Mysql) if poll.relation.columns[poll.cursor].kind == Kind::Of(types::timestamptz()) => {
            format!("({} AND UNIX_TIMESTAMP({column}) >= {seconds})", from(seconds - DAY_SECONDS))
        }
        (None, _) => from(seconds),
    }
}

fn seconds(text: &str) -> Result<i64> {
    let micros = time::parse_change_time(text, time::UTC).or_else(|| Some(time::parse_known(text, time::UTC)?.micros));
    micros.or(text.starts_with("0000-").then_some(0)).map(|micros| micros.div_euclid(SECOND)).ok_or_else(|| {
        Error::input("the column that is polled holds a value that is not a time")
            .hint("mend the row, or name another column in `time`")
    })
}

struct Slots {
    column: usize,
    width_seconds: i64,
    hasher: SipHasher13,
}

impl Slots {
    fn new(poll: &Poll<'_>, width_seconds: i64) -> Self {
        // Keyed, so that a digest cannot confirm a guess at a masked value.
        let key = xxh3_128(std::env::var("SILT_MASK_KEY").unwrap_or_default().as_bytes());
        Self { column: poll.cursor, width_seconds, hasher: SipHasher13::new_with_key(&key.to_le_bytes()) }
    }

    fn start_of(&self, seconds: i64) -> i64 {
        seconds - seconds.rem_euclid(self.width_seconds)
    }

    fn of(&self, page: &Page, row: usize) -> Result<i64> {
        page.text(row, self.column).map_or(Ok(NO_TIME), |text| Ok(self.start_of(seconds(text.trim_matches('"'))?)))
    }

    /// A sum, so that the order of rows does not matter.
    fn add(&self, page: &Page, row: usize, digests: &mut BTreeMap<i64, u64>) -> Result<()> {
        let mut hasher = self.hasher;
        (0..page.width()).for_each(|column| page.text(row, column).hash(&mut hasher));
        let digest = digests.entry(self.of(page, row)?).or_default();
        *digest = digest.wrapping_add(hasher.finish());
        Ok(())
    }
}
