//! Full exports, stored as their differences.
//!
//! Raw holds each snapshot at the position of its time: the rows that are new or changed since the snapshot before,
//! a delete for each key that has gone, and one event with no key that records its name. So raw depends only on which
//! snapshots there are. One that is late or corrected replaces the events at its own time, and those of the next.

mod digest;
mod stored;

use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, Int64Array, RecordBatch, StringArray};
use rayon::prelude::*;

pub use self::digest::Digester;
use self::stored::{Row, Stored, Taken};
use super::columns::Columns;
use super::piece::Piece;
use crate::change::Op;
use crate::change::key::{self, Print};
use crate::change::position::{self, Phase, Position, Step};
use crate::change::time::{self, Tz};
use crate::config::{Snapshots, TableConfig};
use crate::format::{Changes, Frame, Values};
use crate::lake::{Draft, Table, conform};
use crate::source::{Input, Snapshot};
use crate::{Error, Result};

/// Takes the events that a comparison makes. They are in the draft when it returns.
pub type Append<'a> = dyn FnMut(&mut Draft, &mut dyn Iterator<Item = Result<Piece>>) -> Result<()> + 'a;

/// One snapshot, while it is read.
pub struct Comparison {
    own: Taken,
    /// What raw has recorded at the same time, if anything.
    replaces: Option<Taken>,
    adds_parts: bool,
    stored: Stored,
    digester: Digester,
    /// The rows of the snapshot before, and a bit for each that this one has too.
    before: Vec<Row>,
    seen: Vec<AtomicU64>,
    /// The keys that it lacked, each with its line, counted on through all the inputs.
    new_keys: Vec<u128>,
    /// Each input with the line that it is counted from.
    inputs: Vec<(Arc<Input>, u64)>,
    lines: u64,
    /// A sum over all its rows, by which two snapshots of one time are compared.
    content: u64,
}

fn position_at(time: i64, step: Step) -> String {
    Position::default().begin(Phase::Stream).integer(time).finish(step).to_owned()
}

fn stem_at(time: i64) -> String {
    position::stem(&position_at(time, Step::Snapshot)).to_owned()
}

fn content_of(print: Print, digest: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&print.to_le_bytes(), digest)
}

fn find(rows: &[Row], print: Print) -> Option<usize> {
    rows.binary_search_by_key(&print, Row::print).ok()
}

impl Comparison {
    /// `time` is what the snapshot's own column says.
    pub fn begin(raw: &Table, snapshot: &Snapshot, time: Option<i64>, digester: Digester) -> Result<Self> {
        let stored = Stored::read(raw)?;
        let joined = stored.snapshots.iter().rfind(|taken| snapshot.adds_parts && taken.name == snapshot.name);
        let after_all = stored.snapshots.last().map_or(i64::MIN, |last| last.time + 1).max(raw.lake().now_micros());
        let time = joined.map(|taken| taken.time).or(time).or(snapshot.time).unwrap_or(after_all);
        let before = stored.rows_up_to(Excluded(&stem_at(time)), &digester)?;
        Ok(Self {
            own: Taken { name: snapshot.name.clone(), time },
            replaces: stored.snapshots.iter().find(|taken| taken.time == time).cloned(),
            adds_parts: joined.is_some(),
            seen: (0..before.len().div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
            before,
            stored,
            digester,
            new_keys: Vec::new(),
            inputs: Vec::new(),
            lines: 0,
            content: 0,
        })
    }

    /// Leaves in each piece only the rows that differ from the snapshot before.
    pub fn keep_changed(&mut self, pieces: &mut [Piece], columns: &Columns, zone: Tz) -> Result<()> {
        let mut first_lines = Vec::new();
        for piece in pieces.iter() {
            if self.inputs.last().is_none_or(|(input, _)| !Arc::ptr_eq(input, &piece.input)) {
                self.inputs.push((piece.input.clone(), self.lines));
            }
            let first_line = self.inputs.last().map_or(0, |(_, first_line)| *first_line);
            self.lines = first_line + piece.changes.frame.lines.last().map_or(0, |line| line + 1);
            first_lines.push(first_line);
        }
        let compare = |(piece, first_line)| self.compare(piece, first_line, columns, zone);
        for (new_keys, content) in pieces.par_iter_mut().zip(first_lines).map(compare).collect::<Result<Vec<_>>>()? {
            self.new_keys.extend(new_keys);
            self.content = self.content.wrapping_add(content);
        }
        Ok(())
    }

    fn compare(&self, piece: &mut Piece, first_line: u64, columns: &Columns, zone: Tz) -> Result<(Vec<u128>, u64)> {
        let changes = &mut piece.changes;
        let values =
            RecordBatch::try_from_iter(columns.typed(changes, zone).map_err(|error| error.at(&piece.input.name))?)?;
        let prints = self.digester.key.prints(&conform(&values, self.digester.key.schema())?)?;
        let digests = self.digester.digests(&values)?;
        // In the order of their keys, rows are found by stepping on through those of the snapshot before.
        let mut order: Vec<u128> = prints.iter().zip(0_u32..).map(|(print, row)| print | u128::from(row)).collect();
        order.sort_unstable();
        let (mut is_changed, mut new_keys, mut content, mut place) = (vec![true; order.len()], Vec::new(), 0_u64, 0);
        for (print, row) in order.into_iter().map(key::split).map(|(print, row)| (print, row as usize)) {
            place = seek(&self.before, place, print);
            content = content.wrapping_add(content_of(print, digests[row]));
            match self.before.get(place).filter(|old| old.print() == print) {
                Some(old) if !self.mark_seen(place) => is_changed[row] = old.digest != digests[row],
                Some(_) => return Err(repeated_key(&piece.input, changes.frame.lines[row])),
                None => new_keys.push(print | u128::from((first_line + changes.frame.lines[row]) as u32)),
            }
        }
        for (column, typed) in changes.frame.columns.iter_mut().zip(values.columns()) {
            column.values = Values::Typed(typed.clone());
        }
        if is_changed.contains(&false) {
            *changes = changes.filter(&is_changed.into())?;
        }
        changes.positions = StringArray::new_repeated(position_at(self.own.time, Step::Snapshot), changes.len());
        if changes.times.null_count() > 0 {
            changes.times = changes.times.iter().map(|time| time.or(Some(self.own.time))).collect();
        }
        Ok((new_keys, content))
    }

    /// Says whether it had been seen already.
    fn mark_seen(&self, place: usize) -> bool {
        self.seen[place / 64].fetch_or(1 << (place % 64), Relaxed) >> (place % 64) & 1 == 1
    }

    fn is_seen(&self, place: usize) -> bool {
        self.seen[place / 64].load(Relaxed) >> (place % 64) & 1 == 1
    }

    /// Once its changed rows are in the draft, adds the rest. Says whether events that were stored have changed.
    pub fn finish(mut self, raw: &mut Draft, table: &TableConfig, append: &mut Append<'_>) -> Result<bool> {
        key::sort(&mut self.new_keys);
        if let Some(pair) = self.new_keys.windows(2).find(|pair| key::split(pair[0]).0 == key::split(pair[1]).0) {
            return Err(self.repeated_at(pair[1]));
        }
        if self.adds_parts {
            self.join(raw)?
        } else {
            self.replace(raw, table, append)?
        }
        let next = self.stored.snapshots.iter().find(|taken| taken.time > self.own.time).cloned();
        (self.before, self.new_keys) = Default::default();
        next.as_ref().map_or(Ok(()), |next| self.restate(next, raw, table, append))?;
        Ok(self.replaces.is_some() || next.is_some())
    }

    fn repeated_at(&self, new_key: u128) -> Error {
        let line = u64::from(key::split(new_key).1);
        let (input, first_line) = &self.inputs[self.inputs.partition_point(|(_, first_line)| *first_line <= line) - 1];
        repeated_key(input, line - first_line)
    }

    /// The keys that looked deleted while these parts were missing never were.
    fn join(&self, raw: &mut Draft) -> Result<()> {
        let position = stem_at(self.own.time);
        let earlier_parts = self.stored.rows_up_to(Included(&position), &self.digester)?;
        if let Some(&twice) = self.new_keys.iter().find(|&&new| find(&earlier_parts, key::split(new).0).is_some()) {
            return Err(self.repeated_at(twice));
        }
        let is_here = |row: &Row| find(&self.before, row.print()).is_some_and(|place| self.is_seen(place));
        if earlier_parts.iter().any(is_here) {
            let name = self.inputs.first().map_or(&self.own.name, |(input, _)| &input.name);
            return Err(
                Error::input(format!("{name} has a key that another part of its snapshot has")).hint(REPEAT_HINT)
            );
        }
        let mut deletes = self.stored.deletes_at(&position, &self.digester)?;
        deletes.retain(is_here);
        remove(raw, self.stored.places(&deletes))
    }

    fn replace(&self, raw: &mut Draft, table: &TableConfig, append: &mut Append<'_>) -> Result<()> {
        let (position, Taken { name, time }) = (stem_at(self.own.time), &self.own);
        if let Some(other) = self.replaces.as_ref().filter(|other| other.name != *name) {
            let rows = self.stored.rows_up_to(Included(&position), &self.digester)?;
            if rows.iter().fold(0_u64, |sum, row| sum.wrapping_add(content_of(row.print(), row.digest))) != self.content
            {
                return Err(Error::input(format!(
                    "{name} and {} are both the table at {}, and their rows differ",
                    other.name,
                    time::display(*time)
                ))
                .hint(format!("to correct the snapshot, save it as {}; otherwise take {name} away", other.name)));
            }
        }
        let unseen = self.before.iter().enumerate().filter(|(place, _)| !self.is_seen(*place) && deletes_keys(table));
        let gone: Vec<Row> = unseen.map(|(_, row)| *row).collect();
        table.max_deletes.check(gone.len() as u64, self.before.len() as u64).map_err(|error| error.at(name))?;
        remove(raw, self.stored.places_at(&position, |_| true))?;
        let input = Arc::new(Input::named(name));
        let record = Piece { is_record: true, ..Piece::cut(&position_at(*time, Step::Snapshot), *time, &input) };
        append(raw, &mut self.pieces(&self.stored, &gone, Op::Delete, &self.own).chain([Ok(record)]))
    }

    /// Stores the next snapshot again, as its differences from this one.
    fn restate(&self, next: &Taken, raw: &mut Draft, table: &TableConfig, append: &mut Append<'_>) -> Result<()> {
        let (position, now) = (stem_at(next.time), Stored::read(raw)?);
        let mut then = self.stored.rows_up_to(Included(&position), &self.digester)?;
        let mut before = now.rows_up_to(Excluded(&position), &self.digester)?;
        let is_gone: Vec<bool> =
            before.par_iter().map(|row| deletes_keys(table) && find(&then, row.print()).is_none()).collect();
        then.retain(|row| find(&before, row.print()).is_none_or(|place| before[place].digest != row.digest));
        let mut is_gone = is_gone.into_iter();
        before.retain(|_| is_gone.next() == Some(true));
        remove(raw, now.places_at(&position, |op| op != Op::Truncate))?;
        let (changed, gone) =
            (self.pieces(&self.stored, &then, Op::Read, next), self.pieces(&now, &before, Op::Delete, next));
        append(raw, &mut changed.chain(gone))
    }

    /// Stored rows as events of a snapshot.
    fn pieces<'a>(
        &'a self,
        stored: &'a Stored,
        rows: &[Row],
        op: Op,
        snapshot: &'a Taken,
    ) -> impl Iterator<Item = Result<Piece>> + 'a {
        let input = Arc::new(Input::named(&snapshot.name));
        stored.values(rows, &self.digester.values).map(move |values| {
            let frame = Frame::of_batch(&values?, 0)?;
            let rows = frame.len();
            let mut changes = Changes::new(Frame { lines: vec![0; rows], ..frame }, vec![op; rows]);
            changes.positions = StringArray::new_repeated(position_at(snapshot.time, Step::removals_first(op)), rows);
            changes.times = Int64Array::from_value(snapshot.time, rows);
            Ok(Piece::new(changes, &input))
        })
    }
}

fn deletes_keys(table: &TableConfig) -> bool {
    table.snapshots != Some(Snapshots::Partial)
}

/// One at a time, since two of them may be in one file.
fn remove(raw: &mut Draft, places: Vec<(Arc<crate::lake::DataFile>, Vec<u32>)>) -> Result<()> {
    places.into_iter().try_for_each(|place| raw.mask(&[place]))
}

/// The first place from `start` on whose key is not below `print`. It is nearly always close by.
#[inline]
fn seek(rows: &[Row], start: usize, print: Print) -> usize {
    let mut reach = 2;
    while rows.get(start + reach - 1).is_some_and(|row| row.print() < print) {
        reach *= 2;
    }
    start + rows[start..rows.len().min(start + reach)].partition_point(|row| row.print() < print)
}

const REPEAT_HINT: &str = "mend the export, or name more columns in `key`";

fn repeated_key(input: &Input, line: u64) -> Error {
    Error::input(format!("{}:{line}: the key is in this snapshot twice", input.name)).hint(REPEAT_HINT)
}
