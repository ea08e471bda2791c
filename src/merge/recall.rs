//! Looking back into raw for the few applied events that bear on new ones.
//!
//! Statistics rule out every file for a batch that arrives in order, and the key index finds the rows
//! in the files that are left.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::SchemaRef;
use parquet::file::statistics::Statistics;
use rayon::prelude::*;

use super::events::Heads;
use super::fold::Event;
use super::shape::Shape;
use crate::Result;
use crate::change::columns::{ARRIVAL, CHANGED_AT, LSN, OP, POSITION, UNSENT};
use crate::change::key::{Key, Print};
use crate::change::{Op, position};
use crate::lake::index::{Found, Index};
use crate::lake::{DataFile, Fragment, Table};

const SCAN_BYTES_MAX: usize = 256 << 20;

/// A position, log address and time: the lowest among some new events, or the highest among applied ones.
#[derive(Clone, Copy, Debug)]
pub struct Bounds<'a> {
    pub position: &'a str,
    pub lsn: i64,
    pub time: i64,
}

impl<'a> Bounds<'a> {
    /// Of no events: nothing reaches it.
    pub const NONE: Self = Self { position: "\u{10ffff}", lsn: i64::MAX, time: i64::MAX };

    /// Only history depends on times.
    #[inline]
    pub fn with(self, event: &Event<'a>, history: bool) -> Self {
        let time = if history { self.time.min(event.time) } else { i64::MAX };
        Self { position: self.position.min(event.position), lsn: self.lsn.min(event.lsn.unwrap_or(i64::MAX)), time }
    }

    /// Whether an applied event comes after, could be a repeat of, or holds the clock of, any of the events.
    #[inline]
    fn is_reached_by(&self, applied: &Bounds<'_>) -> bool {
        applied.position >= self.position
            || (self.lsn < i64::MAX && applied.lsn >= self.lsn)
            || applied.time > self.time
    }
}

/// The highest figures that a raw file could hold.
fn latest_in(file: &DataFile) -> Bounds<'_> {
    let stats = file.stats();
    Bounds {
        position: stats.max(POSITION).and_then(|max| max.as_str()).unwrap_or(Bounds::NONE.position),
        lsn: if stats.is_all_null(LSN) {
            i64::MIN
        } else {
            stats.max(LSN).and_then(|max| max.as_i64()).unwrap_or(i64::MAX)
        },
        time: stats.max_time(CHANGED_AT).unwrap_or(i64::MAX),
    }
}

/// The positions, less their steps, of events that could be halves of key changes.
#[derive(Default)]
pub struct Halves<'a> {
    deletes: BTreeSet<&'a str>,
    partial_inserts: BTreeSet<&'a str>,
}

impl<'a> Halves<'a> {
    pub fn of(events: impl Iterator<Item = Event<'a>>) -> Self {
        let mut halves = Self::default();
        for event in events {
            if event.op == Op::Delete {
                halves.deletes.insert(position::stem(event.position));
            } else if event.is_partial_insert() {
                halves.partial_inserts.insert(position::stem(event.position));
            }
        }
        halves
    }

    /// Whether events between two positions could include the other half of any of these.
    fn may_meet_within(&self, bounds: Option<(&str, &str)>, has_partial_rows: bool) -> bool {
        let any_within = |stems: &BTreeSet<&str>| match bounds {
            // A position sorts just after its own stem.
            Some((lowest, highest)) => {
                stems.range::<&str, _>(position::stem(lowest)..).next().is_some_and(|stem| *stem <= highest)
            }
            None => !stems.is_empty(),
        };
        any_within(&self.partial_inserts) || (has_partial_rows && any_within(&self.deletes))
    }
}

/// Raw as it was up to one arrival.
#[derive(Clone, Copy)]
pub struct Recall<'a> {
    pub raw: &'a Table,
    pub shape: &'a Shape,
    pub key: &'a Key,
    pub last_arrival: i64,
}

impl Recall<'_> {
    fn files(&self, wanted: impl Fn(&DataFile) -> bool) -> Vec<Arc<DataFile>> {
        self.raw.files_where(|file| file.stats().may_have_integer_up_to(ARRIVAL, self.last_arrival) && wanted(file))
    }

    /// The files that may have events which reach `earliest`.
    pub fn files_reaching(&self, earliest: &Bounds<'_>) -> Vec<Arc<DataFile>> {
        self.files(|file| earliest.is_reached_by(&latest_in(file)))
    }

    pub fn may_have_deletes(&self) -> bool {
        let delete = Op::Delete.letter();
        !self
            .files(|file| file.stats().may_have_text_from(OP, delete) && file.stats().may_have_text_up_to(OP, delete))
            .is_empty()
    }

    pub fn may_have_partial_rows(&self) -> bool {
        !self.files(|file| !file.stats().is_all_null(UNSENT)).is_empty()
    }

    /// The events in `files` that reach their own key's entry in `earliest`.
    pub fn reaching(&self, files: &[Arc<DataFile>], prints: &[Print], earliest: &[Bounds<'_>]) -> Result<Vec<Heads>> {
        let highest = files.iter().map(|file| latest_in(file)).reduce(|a, b| Bounds {
            position: a.position.max(b.position),
            lsn: a.lsn.max(b.lsn),
            time: a.time.max(b.time),
        });
        let asked: Vec<u32> = (0..prints.len() as u32)
            .filter(|&key| highest.is_some_and(|highest| earliest[key as usize].is_reached_by(&highest)))
            .collect();
        let mut found = Index::of(self.raw, self.key)
            .locate(&asked.iter().map(|&key| prints[key as usize]).collect::<Vec<_>>(), files)?;
        for Found { file, rows, keys } in &mut found {
            let latest = latest_in(file);
            let hits = rows.iter().zip(keys.iter()).map(|(&row, &key)| (row, asked[key as usize]));
            (*rows, *keys) = hits.filter(|(_, key)| earliest[*key as usize].is_reached_by(&latest)).unzip();
        }
        let reaching = self.read(&found)?.into_iter().map(|heads| {
            let (positions, lsns, times, keys) =
                (heads.text(POSITION), heads.integers(LSN), heads.integers(CHANGED_AT), heads.keys.clone());
            heads.retain(|row| {
                let lsn = if lsns.is_valid(row) { lsns.value(row) } else { i64::MIN };
                earliest[keys[row] as usize].is_reached_by(&Bounds {
                    position: positions.value(row),
                    lsn,
                    time: times.value(row),
                })
            })
        });
        reaching.collect()
    }

    /// Where every event of these keys is.
    pub fn locate(&self, prints: &[Print]) -> Result<Vec<Found>> {
        Index::of(self.raw, self.key).locate(prints, &self.files(|_| true))
    }

    pub fn read(&self, found: &[Found]) -> Result<Vec<Heads>> {
        read_found(self.raw, found, &Heads::of_raw(self.shape, None))?
            .into_iter()
            .map(|heads| self.arrived(heads))
            .collect()
    }

    fn arrived(&self, heads: Heads) -> Result<Heads> {
        let arrivals = heads.integers(ARRIVAL);
        heads.retain(|row| arrivals.value(row) <= self.last_arrival)?.keyed()
    }

    /// The other halves of these events: their stems and their keys.
    pub fn other_halves(&self, halves: &Halves<'_>) -> Result<Vec<(String, Print)>> {
        let files = self.files(|file| {
            let stats = file.stats();
            let bounds =
                stats.min(POSITION).and_then(|min| min.as_str()).zip(stats.max(POSITION).and_then(|max| max.as_str()));
            halves.may_meet_within(bounds, !stats.is_all_null(UNSENT))
        });
        let mut likely = self.raw.fragments(&files)?;
        likely.retain(|fragment| {
            let bound = |pick: fn(&Statistics) -> Option<&[u8]>| {
                std::str::from_utf8(pick(fragment.statistics(POSITION)?)?).ok()
            };
            halves.may_meet_within(
                bound(Statistics::min_bytes_opt).zip(bound(Statistics::max_bytes_opt)),
                !fragment.is_all_null(UNSENT),
            )
        });
        let mut others = Vec::new();
        for portion in Fragment::in_portions(&likely, SCAN_BYTES_MAX) {
            for heads in Heads::read(portion.to_vec(), &Heads::of_raw(self.shape, Some(self.key.schema())))? {
                let (ops, positions, unsent) = (heads.text(OP), heads.text(POSITION), heads.text(UNSENT));
                let heads = self.arrived(heads.retain(|row| match Op::from_letter(ops.value(row).as_bytes()) {
                    Some(Op::Delete) => halves.partial_inserts.contains(position::stem(positions.value(row))),
                    Some(Op::Insert) => {
                        unsent.is_valid(row) && halves.deletes.contains(position::stem(positions.value(row)))
                    }
                    _ => false,
                })?)?;
                let stems = heads
                    .text(POSITION)
                    .iter()
                    .flatten()
                    .map(|position| position::stem(position).to_owned())
                    .collect::<Vec<_>>();
                others.extend(stems.into_iter().zip(self.key.prints(&heads.batch)?));
            }
        }
        Ok(others)
    }
}

/// Reads the rows that a probe found.
pub fn read_found(table: &Table, found: &[Found], schema: &SchemaRef) -> Result<Vec<Heads>> {
    let fragments =
        found.par_iter().map(|found| table.fragments_at(&found.file, &found.rows)).collect::<Result<Vec<_>>>()?;
    let mut keys = found.iter().flat_map(|found| &found.keys).copied();
    let all = Heads::read(fragments.concat(), schema)?;
    Ok(all.into_iter().map(|heads| Heads { keys: keys.by_ref().take(heads.len()).collect(), ..heads }).collect())
}
