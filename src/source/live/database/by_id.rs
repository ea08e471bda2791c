//! Polling a log by its rising id.
//!
//! Ids are given out in order but commit in any order, so an id that is missing may still come. Such
//! holes are kept in the bookmark and asked for again on every pass, while reading goes on past them.
//! A pass first finds the highest id, then lists the open transactions, and only then reads. Any id
//! under the highest belongs to a listed transaction or to one that has ended, so a hole is forgotten
//! when a read that began after all of its listed transactions ended still finds it empty.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::poll::Poll;
use crate::config::live::OnGap;
use crate::source::Input;
use crate::source::live::pass::Out;
use crate::{Error, Result};

const QUERY_ROWS: usize = 50_000;
/// Holes are stored with every commit.
const HOLES_MAX: usize = 10_000;
const HOLES_PER_QUERY: usize = 200;
/// How long a pass with a large backlog gives open transactions to end, so that it need keep no holes.
const SETTLE: Duration = Duration::from_secs(1);

/// Ids from the first to the second, both included.
type Range = (i64, i64);

#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    last: i64,
    /// The change time in that row, which tells it from a later row with the same id.
    last_time: Option<String>,
    holes: Vec<Holes>,
}

/// The holes that one pass found.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Holes {
    ids: Vec<Range>,
    /// The transactions that may fill them, once the server has said.
    writers: Option<Vec<String>>,
    found_at_seconds: i64,
}

pub fn parse(id: &str) -> Result<i64> {
    id.parse().map_err(|_| {
        Error::config("the first column of `position` is not a 64-bit integer")
            .hint("name a rising id; to poll by a time, name that column in `time` too")
    })
}

/// `None` if nothing was new.
pub fn read(
    poll: &mut Poll<'_>,
    from: Option<&Progress>,
    tables: &Arc<[usize]>,
    out: &mut Out,
) -> Result<Option<Progress>> {
    let (cursor, name) = (poll.cursor(), poll.relation.name.to_string());
    match from {
        Some(from) => {
            if let Some(past_gap) = from.check_for_gap(poll, out)? {
                return Ok(Some(past_gap));
            }
        }
        None => check_start(poll, out)?,
    }
    let Some(top) = poll.database.integer(&poll.relation.aggregate(&format!("MAX({cursor})"), "1 = 1"))? else {
        return Ok(None);
    };
    let mut progress = from.cloned().unwrap_or(Progress { last: -i64::MAX, last_time: None, holes: Vec::new() });
    let backlog = top.saturating_sub(from.map_or(0, |from| from.last));
    let (open, now) = (poll.writers()?, chrono::Utc::now().timestamp());
    let mut scan = Scan { poll, tables, out, rows: 0, last: None };
    for holes in &mut progress.holes {
        scan.fill(holes, open.as_deref(), now)?;
    }
    progress.holes.retain(|holes| !holes.ids.is_empty());
    let mut unsettled = progress.hole_count() >= HOLES_MAX;
    if top > progress.last && !unsettled {
        // Reading no further than `top` also keeps each key's changes in order, holes or not.
        let writers =
            if backlog > HOLES_MAX as i64 { scan.poll.outlasting(open.clone(), SETTLE)? } else { open.clone() };
        let may_fill = writers.as_ref().is_none_or(|writers| !writers.is_empty());
        let room = may_fill.then(|| HOLES_MAX - progress.hole_count());
        scan.last = None;
        let (mut ids, is_whole) = scan.ranges(&[(progress.last + 1, top)], room)?;
        if let Some((last, time)) = scan.last.take() {
            (progress.last, progress.last_time) = (last, time);
        }
        ids.retain(|&(first, _)| first < progress.last);
        progress.holes.extend((!ids.is_empty()).then_some(Holes { ids, writers, found_at_seconds: now }));
        unsettled = !is_whole;
    }
    let rows = scan.rows;
    let waiting = format!("`{name}` has {HOLES_MAX} runs of missing ids that may still commit, so reading has paused");
    match (unsettled, &open) {
        (true, None) if rows == 0 => {
            return Err(Error::stopped(waiting).hint(
                "read from the primary, as a user who may see its locks (in MySQL, SELECT on performance_schema); \
                 or set `look_back` to longer than any transaction lasts",
            ));
        }
        (true, _) => out.note(format!("{waiting} until the open transactions end")),
        _ => {}
    }
    // Holes that were only forgotten are not worth a commit, unless they were in the way.
    let made_room = from.is_some_and(|from| from.hole_count() >= HOLES_MAX && *from != progress);
    Ok((rows > 0 || made_room).then_some(progress))
}

fn last_id(poll: &mut Poll<'_>) -> Result<Option<i64>> {
    poll.database.last_id(&poll.relation.name, &poll.relation.columns[poll.cursor].name)
}

/// Before a table's first read. It has no bookmark to tell a gap by, so a log that starts late is only reported.
fn check_start(poll: &mut Poll<'_>, out: &mut Out) -> Result<()> {
    last_id(poll)?;
    let lowest = poll.relation.aggregate(&format!("MIN({})", poll.cursor()), "1 = 1");
    if let Some(first) = poll.database.integer(&lowest)?.filter(|&first| first > 1 && poll.relation.is_log()) {
        let name = &poll.relation.name;
        out.note(format!(
            "`{name}` started at id {first} when it was first read: any older rows must come from `initial`"
        ));
    }
    Ok(())
}

struct Scan<'a, 'p> {
    poll: &'a mut Poll<'p>,
    tables: &'a Arc<[usize]>,
    out: &'a Out,
    rows: u64,
    /// The id and time of the last row sent.
    last: Option<(i64, Option<String>)>,
}

impl Scan<'_, '_> {
    /// Reads what has appeared in some holes, and keeps those that can still be filled.
    fn fill(&mut self, holes: &mut Holes, open: Option<&[String]>, now_seconds: i64) -> Result<()> {
        if let Some(open) = open {
            holes.writers.get_or_insert_with(|| open.to_vec()).retain(|writer| open.contains(writer));
        }
        let age = Duration::from_secs((now_seconds - holes.found_at_seconds).max(0) as u64);
        let is_final = match open {
            Some(_) => holes.writers.as_ref().is_some_and(Vec::is_empty),
            None => self.poll.source.look_back.is_some_and(|look_back| age > *look_back),
        };
        for some in std::mem::take(&mut holes.ids).chunks(HOLES_PER_QUERY) {
            holes.ids.extend(self.ranges(some, (!is_final).then_some(usize::MAX))?.0);
        }
        Ok(())
    }

    /// Sends the rows in some sorted ranges. With `room`, returns the ids that were missing, and stops
    /// early, which it tells by `false`, when they make that many holes.
    fn ranges(&mut self, ranges: &[Range], room: Option<usize>) -> Result<(Vec<Range>, bool)> {
        let (cursor, Poll { database, relation, log, cursor: place, time, .. }) = (self.poll.cursor(), &mut *self.poll);
        // Ids to come, in reverse so that the lowest are cheap to take off.
        let mut ahead: Vec<Range> = ranges.iter().rev().copied().collect();
        let (mut missing, mut has_room, mut more) = (Vec::new(), true, true);
        while more && has_room && !ahead.is_empty() {
            // The extra row is not sent. It shows an id that is repeated across the end of the query.
            let sql =
                relation.select(&format!("{} ORDER BY {cursor} LIMIT {}", any_of(&ahead, &cursor), QUERY_ROWS + 1));
            let (mut fetched, mut previous) = (0, None);
            database.query(&sql, &mut |page| {
                let (mut first_id, mut taken) = (None, 0);
                for row in 0..page.len() {
                    let id = parse(page.text(row, *place).unwrap_or_default())?;
                    if previous.replace(id) == Some(id) {
                        return Err(Error::config(format!("`{}` has two rows at one position", relation.name))
                            .hint("put a unique, rising id first in `position`"));
                    }
                    fetched += 1;
                    if fetched <= QUERY_ROWS && has_room {
                        pass_over(&mut ahead, id, |range| missing.extend(room.map(|_| range)));
                        has_room = room.is_none_or(|room| missing.len() < room);
                        (first_id, taken) = (first_id.or(Some(id)), row + 1);
                    }
                }
                let Some(first_id) = first_id else { return Ok(()) };
                let last = page.row(taken - 1);
                let last_id = parse(last[*place].as_deref().unwrap_or_default())?;
                self.last = Some((last_id, time.and_then(|time| last[time].clone())));
                self.rows += taken as u64;
                let name = format!("{} from id {first_id}", relation.name);
                let parts = match log {
                    Some(log) => log.deal(&page.head(taken), self.tables)?,
                    None => vec![(page.head(taken), self.tables.clone())],
                };
                parts
                    .iter()
                    .try_for_each(|(page, tables)| self.out.send(Input::named(&name), 1, page.body(relation)?, tables))
            })?;
            more = fetched > QUERY_ROWS;
        }
        missing.extend(ahead.into_iter().rev().filter(|_| room.is_some()));
        Ok((missing, has_room))
    }
}

/// Takes all ids up to `id` off the end of `ahead`, and reports those before it as missing.
fn pass_over(ahead: &mut Vec<Range>, id: i64, mut missing: impl FnMut(Range)) {
    while let Some((first, last)) = ahead.pop_if(|(first, _)| *first <= id) {
        if first < id {
            missing((first, last.min(id - 1)));
        }
        if id < last {
            ahead.push((id + 1, last));
        }
    }
}

/// Nested in halves, since SQLite limits the depth of an expression.
fn any_of(ranges: &[Range], column: &str) -> String {
    match ranges {
        [] => "1 = 0".to_owned(),
        [(first, last)] => format!("{column} BETWEEN {first} AND {last}"),
        _ => {
            let (low, high) = ranges.split_at(ranges.len() / 2);
            format!("({} OR {})", any_of(low, column), any_of(high, column))
        }
    }
}

/// The rows that every one of the readers has read. The last of them is left, as proof that none after it is gone.
pub fn read_by_all(readers: &[Progress], column: &str) -> Option<String> {
    let last = readers.iter().map(|reader| reader.last).min()?;
    let mut holes: Vec<Range> = readers.iter().flat_map(Progress::holes).filter(|hole| hole.0 < last).collect();
    holes.sort_unstable();
    holes.dedup();
    let kept = if holes.is_empty() { String::new() } else { format!(" AND NOT ({})", any_of(&holes, column)) };
    Some(format!("{column} < {last}{kept}"))
}

impl Progress {
    fn holes(&self) -> impl Iterator<Item = Range> {
        self.holes.iter().flat_map(|holes| holes.ids.iter().copied())
    }

    fn hole_count(&self) -> usize {
        self.holes().count()
    }

    pub fn unread(&self, column: &str) -> String {
        any_of(&self.holes().chain([(self.last.saturating_add(1), i64::MAX)]).collect::<Vec<_>>(), column)
    }

    /// The rows that were read on the way here.
    pub fn read_since(&self, from: Option<&Self>, column: &str) -> String {
        format!("{} AND {column} <= {}", from.map_or("1 = 1".to_owned(), |from| from.unread(column)), self.last)
    }

    fn last_row(&self, poll: &mut Poll<'_>) -> Result<Option<Vec<Option<String>>>> {
        let sql = poll.relation.select(&format!("{} = {}", poll.cursor(), self.last));
        Ok(poll.database.rows(&sql)?.pop())
    }

    /// What to tell the user, if the ids have started again.
    pub fn restart_since(&self, poll: &mut Poll<'_>) -> Result<Option<String>> {
        let (cursor, last, row) = (poll.cursor(), self.last, self.last_row(poll)?);
        let counter = match last_id(poll)? {
            None => poll.database.integer(&poll.relation.aggregate(&format!("MAX({cursor})"), "1 = 1"))?,
            counter => counter,
        };
        let time = row.as_ref().zip(poll.time).and_then(|(row, time)| row[time].as_ref());
        let is_other_row = time.zip(self.last_time.as_ref()).is_some_and(|(now, then)| now != then);
        let has_restarted = is_other_row || (row.is_none() && counter.is_some_and(|counter| counter < last));
        let name = &poll.relation.name;
        Ok(has_restarted.then(|| format!("`{name}` was read up to id {last}, and its ids have since started again")))
    }

    /// Logs are cut from their old end, so while the last row that was read is there, nothing after it has gone.
    /// A resync of a log that has been emptied gets a bookmark at its counter, since the copy covers all up to there.
    fn check_for_gap(&self, poll: &mut Poll<'_>, out: &mut Out) -> Result<Option<Self>> {
        if self.last_row(poll)?.is_some() {
            return Ok(None);
        }
        let (cursor, last, counter) = (poll.cursor(), self.last, last_id(poll)?);
        let after = poll.relation.aggregate(&format!("MIN({cursor})"), &format!("{cursor} > {last}"));
        match poll.database.integer(&after)? {
            Some(next) if next - 1 > last => {
                let (name, first, last) = (&poll.relation.name, last + 1, next - 1);
                let what = format!("rows were deleted from `{name}`, and ids {first} to {last} were never read");
                out.gap(what, poll.source.on_gap).map(|()| None)
            }
            None if poll.source.on_gap == OnGap::Resync => Ok(counter
                .filter(|&counter| counter > last)
                .map(|last| Self { last, last_time: None, holes: Vec::new() })),
            // With no row after it yet, a missing id may be one that is about to commit.
            _ => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_id_is_either_seen_or_missing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let wanted: Vec<i64> = (0..40).filter(|_| random.u8(..4) > 0).collect();
            let ranges = wanted.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1]));
            let (mut ahead, mut missing): (Vec<Range>, Vec<Range>) = (ranges.rev().collect(), Vec::new());
            let (seen, unseen): (Vec<i64>, Vec<i64>) = wanted.iter().partition(|_| random.bool());
            seen.iter().for_each(|&id| pass_over(&mut ahead, id, |range| missing.push(range)));
            missing.extend(ahead.into_iter().rev());
            assert_eq!(missing.into_iter().flat_map(|(first, last)| first..=last).collect::<Vec<_>>(), unseen);
        }
    }

    #[test]
    fn cleaning_up_spares_holes_and_what_the_slowest_reader_lacks() {
        let reader = |last, ids| Progress {
            last,
            last_time: None,
            holes: vec![Holes { ids, writers: None, found_at_seconds: 0 }],
        };
        let condition = read_by_all(&[reader(20, vec![(3, 4), (15, 15)]), reader(9, vec![])], "id");
        assert_eq!(condition.unwrap(), "id < 9 AND NOT (id BETWEEN 3 AND 4)");
    }
}
