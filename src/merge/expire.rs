//! Shrinking old raw events to each key's latest state, for `retain_raw`.
//!
//! An event goes only if later ones, themselves old and applied, leave nothing of it. A replay of what
//! stays therefore gives the same current table, also with any late event put into it.

mod heirs;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::Schema;

pub use self::heirs::heirs;
use super::events::Events;
use super::fold::{self, Event, Log, RowId};
use super::heads::Heads;
use super::links::Half;
use super::recall::Recall;
use super::shape::Shape;
use super::slices::EVENT_BYTES;
use crate::Result;
use crate::change::columns::{ARRIVAL, CLEARS_BELOW, OP, POSITION, UNSENT, field};
use crate::change::key::{Key, Print};
use crate::change::{Op, position};
use crate::config::Origins;
use crate::lake::{Fragment, Table};
use crate::raw::RawState;

const PROPERTY: &str = "silt.expired";

/// Whether raw has lost events to `retain_raw`.
pub fn has_expired(raw: &Table) -> Result<bool> {
    raw.property(PROPERTY)
}

pub struct Expiry<'a> {
    pub shape: &'a Shape,
    /// Events from before this time, in microseconds, are old.
    pub cutoff: i64,
    /// The last arrival that the current table holds.
    pub applied: i64,
    pub memory_bytes: usize,
}

/// The events that matter to other keys than their own.
#[derive(Default)]
struct Ties {
    /// The arrivals of those that complete a snapshot.
    cuts: HashSet<i64>,
    /// The stems of inserts that may take values from a deleted key.
    partial_inserts: HashSet<String>,
    /// A key's last delete may be the first half of such a key change, with the second still to come.
    has_partial_rows: bool,
}

impl Expiry<'_> {
    /// Says how many events went.
    pub fn run(&self, raw: &mut Table) -> Result<u64> {
        let (key, fragments) = (self.shape.key_of(raw)?, raw.fragments(&raw.files())?);
        let mut ties = Ties::among(&fragments)?;
        ties.has_partial_rows =
            Recall { raw, shape: self.shape, key: &key, last_arrival: i64::MAX }.may_have_partial_rows();
        // Keys are taken a share at a time, so that the events of one share fit in memory.
        let bytes: u64 = fragments.iter().map(|fragment| fragment.memory() + EVENT_BYTES * fragment.len() as u64).sum();
        let shares = bytes.div_ceil(self.memory_bytes as u64).max(1);
        let (mut draft, mut count) = (raw.draft()?.keyed_by(&self.shape.key_names), 0);
        for share in 0..shares {
            let in_share = |print: Print| xxhash_rust::xxh3::xxh3_64(&print.to_le_bytes()) % shares == share;
            let mut events = self.read(&key, &fragments, in_share)?;
            let spent = self.spent(&mut events, &ties)?;
            for part in events.parts() {
                let Some(fragment) = &part.fragment else { continue };
                let rows = part.ids.clone().zip(fragment.row_numbers()).filter(|(id, _)| spent[*id as usize]);
                let rows: Vec<u32> = rows.map(|(_, row)| row).collect();
                count += rows.len() as u64;
                draft.mask(&[(fragment.file.clone(), rows)])?;
            }
        }
        if count > 0 {
            let mut thinned = draft.files_where(|file| file.dead_rows() > 0);
            draft.sort_by_age(&mut thinned);
            draft.rewrite(&thinned)?;
            draft.set_property(PROPERTY, &true)?;
            *raw = draft.commit_catching_up("DELETE", |draft, overtaken| {
                RawState::check_only_appended(overtaken)?;
                draft.set_property(PROPERTY, &true)
            })?;
        }
        Ok(count)
    }

    /// Every event of the wanted keys.
    fn read(&self, key: &Key, fragments: &[Fragment], wanted: impl Fn(Print) -> bool) -> Result<Events<'_>> {
        let (mut places, mut all) = (indexmap::IndexSet::new(), Vec::new());
        for portion in fragments.chunks(rayon::current_num_threads()) {
            for heads in Heads::read(portion.to_vec(), &Heads::of_raw(self.shape, Some(key.schema())))? {
                let heads = heads.keyed()?;
                let prints = key.prints(&heads.batch)?;
                let keys =
                    prints.iter().filter(|print| wanted(**print)).map(|print| places.insert_full(*print).0 as u32);
                all.push(Heads { keys: keys.collect(), ..heads.retain(|row| wanted(prints[row]))? });
            }
        }
        all.retain(|heads| heads.len() > 0);
        let mut events = Events::new(self.shape, places.len(), self.memory_bytes);
        events.add_raw(all).map(|_| events)
    }

    /// For each event, whether it can go.
    fn spent(&self, events: &mut Events<'_>, ties: &Ties) -> Result<Vec<bool>> {
        let mut order: Vec<RowId> = (0..events.len()).collect();
        fold::sort(events, &mut order);
        let void = events.remove_void(&mut order)?;
        let is_old = |event: &Event<'_>| event.time < self.cutoff && event.arrival <= self.applied;
        let (mut spent, mut waits) = (vec![false; events.len() as usize], vec![false; events.keys()]);
        for id in void {
            // A repeat that stays is known for one only as long as its first delivery stays too.
            let repeat = events.event(id);
            // A partition's delete that found no row of its own may be waiting for a late one.
            let goes = is_old(&repeat) && !(self.shape.origins == Origins::Partitions && repeat.op == Op::Delete);
            spent[id as usize] = goes;
            waits[repeat.key] |= !goes;
        }
        order.sort_by_key(|&id| events.event(id).key);
        for of_key in order.chunk_by(|&a, &b| events.event(a).key == events.event(b).key) {
            let mut need = Need::all(events.columns());
            for (id, event) in of_key.iter().rev().map(|&id| (id, events.event(id))) {
                let hands_over = event.op == Op::Delete
                    && (ties.partial_inserts.contains(position::stem(event.position))
                        || (ties.has_partial_rows && need.is_last));
                let stays = match is_old(&event) {
                    true => need.is_met_by(&event, hands_over || (self.shape.soft_deletes && !need.has_row)),
                    false => true,
                };
                if hands_over {
                    need = Need { position: need.position, is_last: false, ..Need::all(events.columns()) };
                }
                spent[id as usize] = !stays && !waits[event.key];
            }
        }
        (0..events.len()).for_each(|id| spent[id as usize] &= !ties.cuts.contains(&events.event(id).arrival));
        Ok(spent)
    }
}

/// What a key's later events leave to its earlier ones, while they are walked from the last to the first.
struct Need<'a> {
    /// The columns that no later event has settled. Empty once nothing earlier matters.
    columns: Vec<bool>,
    /// Of the last event kept. Events that share it are told from repeats only by comparing them.
    position: &'a str,
    is_last: bool,
    has_row: bool,
}

impl<'a> Need<'a> {
    fn all(columns: usize) -> Self {
        Self { columns: vec![true; columns], position: "", is_last: true, has_row: false }
    }

    /// Whether the event must stay. With `sees_past`, the row that a delete removed still matters.
    fn is_met_by(&mut self, event: &Event<'a>, sees_past: bool) -> bool {
        let is_open = self.columns.contains(&true);
        let sends = |column: usize| event.unsent.get(column) != Some(&true);
        let stays = event.position == self.position
            || match event.op {
                Op::Delete => is_open || sees_past,
                Op::Update => {
                    is_open && (!self.has_row || (0..self.columns.len()).any(|at| self.columns[at] && sends(at)))
                }
                _ => is_open,
            };
        match event.op {
            Op::Delete if sees_past => {}
            Op::Delete | Op::Insert => self.columns.fill(false),
            _ => self.columns.iter_mut().enumerate().for_each(|(column, needed)| *needed &= !sends(column)),
        }
        (self.is_last, self.has_row) = (false, self.has_row || event.op != Op::Delete);
        self.position = if stays { event.position } else { self.position };
        stays
    }
}

impl Ties {
    fn among(fragments: &[Fragment]) -> Result<Self> {
        let schema = Arc::new(Schema::new([OP, POSITION, UNSENT, CLEARS_BELOW, ARRIVAL].map(field).to_vec()));
        let mut ties = Self::default();
        for fragment in fragments.iter().filter(|rows| !rows.is_all_null(UNSENT) || !rows.is_all_null(CLEARS_BELOW)) {
            for heads in Heads::read(vec![fragment.clone()], &schema)? {
                let (floors, arrivals) = (heads.text(CLEARS_BELOW), heads.integers(ARRIVAL));
                ties.cuts.extend((0..heads.len()).filter(|&row| floors.is_valid(row)).map(|row| arrivals.value(row)));
                let inserts = Half::among(&heads, |_| 0).into_iter().filter(|half| half.is_insert);
                ties.partial_inserts.extend(inserts.map(|half| half.stem));
            }
        }
        Ok(ties)
    }
}
