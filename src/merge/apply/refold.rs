//! Folding keys again from their events in raw, as many keys at a time as fit in memory.

use super::Merge;
use crate::Result;
use crate::change::key::Print;
use crate::lake::index::{Found, Index};
use crate::lake::{Table, in_runs, sized};
use crate::merge::events::Events;
use crate::merge::fold::{self, Log, Replay, RowId};
use crate::merge::heads::Heads;
use crate::merge::output::Output;
use crate::merge::recall::{Recall, read_found};
use crate::merge::{links, moves};
use crate::raw::source_table::Names;

/// A key with fewer events is folded whole sooner than its late events' span is found.
const SPAN_FROM_EVENTS: usize = sized(12, 3);

impl<'a> Merge<'a> {
    pub(super) fn refold_late(&mut self) -> Result<()> {
        let mut keys = Vec::from_iter(std::mem::take(&mut self.late));
        if self.shape.is_history {
            let counted = keys.iter().copied().zip(self.recall().count(&keys)?);
            let (long, short): (Vec<_>, Vec<_>) = counted.partition(|(_, events)| *events >= SPAN_FROM_EVENTS);
            keys = short.into_iter().map(|(key, _)| key).collect();
            for portion in in_runs(&long, self.events_max() as u64, |(_, events)| *events as u64) {
                keys.extend(self.refold_spans(&portion.iter().map(|(key, _)| *key).collect::<Vec<_>>())?);
            }
            keys.sort_unstable();
        }
        let mut groups = links::groups(&self.recall(), &keys)?;
        self.loose_ends.extend(groups.extract_if(.., |(_, key)| !self.share.has(*key)).map(|(_, key)| key));
        for prints in self.portions(&self.recall(), &groups)? {
            self.refold_whole(&prints)?;
        }
        self.late_since = self.applied.arrival;
        Ok(())
    }

    /// Sorted lists of whole groups of keys, each with few enough events to be folded at once.
    fn portions(&self, recall: &Recall<'_>, groups: &[(Print, Print)]) -> Result<Vec<Vec<Print>>> {
        let sorted_keys = |groups: &[&[(Print, Print)]]| {
            let mut keys: Vec<Print> = groups.iter().copied().flatten().map(|(_, key)| *key).collect();
            keys.sort_unstable();
            keys
        };
        let keys = sorted_keys(&[groups]);
        let counts = recall.count(&keys)?;
        let events_of = |(_, key): &(Print, Print)| counts[keys.partition_point(|other| other < key)] as u64;
        let groups: Vec<_> = groups.chunk_by(|a, b| a.0 == b.0).collect();
        let portions = in_runs(&groups, self.events_max() as u64, |group| group.iter().map(events_of).sum());
        Ok(portions.map(sorted_keys).collect())
    }

    fn read_whole(&self, recall: &Recall<'_>, prints: &[Print]) -> Result<Events<'a>> {
        let mut events = Events::new(self.shape, prints.len(), self.memory_bytes);
        recall.for_each(&recall.all_of(prints), |portion| events.add_raw(portion).map(drop))?;
        Ok(events)
    }

    /// Adds the cuts that have been applied, and returns all that a replay steps through, in order.
    pub(super) fn in_log_order(&self, events: &mut Events<'_>) -> Result<Vec<RowId>> {
        let cuts: Vec<_> = self.cuts.all()?.iter().filter(|cut| !self.waiting_cuts.contains(cut)).cloned().collect();
        let mut order: Vec<RowId> = (0..events.add_cuts(&cuts).end).collect();
        fold::sort(events, &mut order);
        events.remove_void(&mut order).map(|_| order)
    }

    fn refold_whole(&mut self, prints: &[Print]) -> Result<()> {
        let mut events = self.read_whole(&self.recall(), prints)?;
        let order = self.in_log_order(&mut events)?;
        let folded = self.fold(Replay::new(&events, &order, &[], self.tracked()), &mut events, &order)?;
        let (before, mut had_row) = (Table::clone(self.draft), vec![false; prints.len()]);
        Index::of(&before, &self.key).locate_in_parts(prints, &before.files(), &mut |stored| {
            stored.iter().flat_map(|found| &found.keys).for_each(|&key| had_row[key as usize] = true);
            self.draft.mask(&stored.into_iter().map(|found| (found.file, found.rows)).collect::<Vec<_>>())
        })?;
        let output = Output::of(self.shape, &folded, &events, &[]);
        self.counts += output.count(&events, &folded, &had_row, self.late_since);
        output.write(self.draft, self.raw, &mut events, &folded)
    }

    /// Looks at all that raw has of the keys which are in more than one partition.
    pub(super) fn check_partitions(&self, slice: &Events<'_>, stored: &[Found], prints: &[Print]) -> Result<()> {
        let rows = read_found(self.draft, stored, &Heads::of_stored(self.shape, None))?;
        let rows = rows.into_iter().map(Heads::without_closed).collect::<Result<Vec<_>>>()?;
        let names: Vec<Names> = rows.iter().map(|heads| Names::of(&heads.batch)).collect();
        let of_rows = rows.iter().zip(&names).flat_map(|(heads, names)| {
            heads.keys.iter().enumerate().map(move |(row, &key)| (key as usize, names.get(row)))
        });
        let of_events = (0..slice.len()).map(|id| (slice.event(id).key, slice.source_table(id)));
        let moved = moves::keys_in_several(prints.len(), of_rows.chain(of_events));
        let moved: Vec<_> = moved.into_iter().map(|key| (prints[key], prints[key])).collect();
        let recall = Recall { last_arrival: self.last_arrival, ..self.recall() };
        self.portions(&recall, &moved)?.iter().try_for_each(|prints| {
            let mut events = self.read_whole(&recall, prints)?;
            let mut order: Vec<RowId> = (0..events.add_cuts(self.cuts.all()?).end).collect();
            fold::sort(&events, &mut order);
            moves::check_no_key_is_shared(&events, &order)
        })
    }
}
