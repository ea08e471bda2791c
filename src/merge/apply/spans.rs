//! Mending a long history only around its late events.
//!
//! Take a key with versions at the positions 10, 20, 30, 40, 50 and 60, and a late event at 25. If the event at 20 is a
//! whole row, nothing before it matters. If the one at 30 is too, the late event changes nothing from 40 on. So only
//! the events from 20 to 40 are folded again, and the versions at 20 and 30 replaced.

use arrow::array::Array;

use super::Merge;
use crate::Result;
use crate::change::Op;
use crate::change::columns::{ARRIVAL, END_POSITION, LSN, POSITION, VALID_FROM};
use crate::change::key::Print;
use crate::lake::Table;
use crate::merge::events::Events;
use crate::merge::fold::{Log, Replay, RowId};
use crate::merge::heads::Heads;
use crate::merge::output::Output;
use crate::merge::recall::Lookup;

/// The `_position` and `_valid_from` of a stored version.
type Start = (String, i64);

#[derive(Clone, Default)]
struct Span {
    /// The lowest and highest positions of the late events.
    late: Option<(String, String)>,
    /// The last version that starts before them, and the first two after.
    before: Option<Start>,
    after: Vec<Start>,
    /// The events at its ends do not cut it off from the rest, so the key must be folded whole.
    has_failed: bool,
}

impl Span {
    fn start(&self) -> &str {
        self.before.as_ref().map_or("", |(position, _)| position)
    }

    /// The position of the first version that stays, if one does.
    fn end(&self) -> Option<&str> {
        self.after.get(1).map(|(position, _)| position.as_str())
    }

    fn has_event(&self, position: &str) -> bool {
        self.start() <= position && self.end().is_none_or(|end| position <= end)
    }

    fn has_version(&self, position: &str) -> bool {
        !self.has_failed && self.has_event(position) && Some(position) != self.end()
    }

    fn see_late(&mut self, position: &str) {
        let (lowest, highest) = self.late.get_or_insert_with(|| (position.to_owned(), position.to_owned()));
        if position < lowest.as_str() {
            position.clone_into(lowest);
        } else if position > highest.as_str() {
            position.clone_into(highest);
        }
    }

    fn see_version(&mut self, position: &str, from: i64) {
        let Some((lowest, highest)) = &self.late else { return };
        if position < lowest.as_str() && position > self.start() {
            self.before = Some((position.to_owned(), from));
        } else if position > highest.as_str() && self.end().is_none_or(|end| position < end) {
            self.after.push((position.to_owned(), from));
            self.after.sort_unstable();
            self.after.dedup_by(|a, b| a.0 == b.0);
            self.after.truncate(2);
        }
    }
}

impl<'a> Merge<'a> {
    /// Returns the keys that must be folded whole instead.
    pub(super) fn refold_spans(&mut self, prints: &[Print]) -> Result<Vec<Print>> {
        let stored = Table::clone(self.draft);
        let mut spans = self.find_spans(&stored, prints)?;
        let mut events = self.read_spans(prints, &mut spans)?;
        let mut order = self.in_log_order(&mut events)?;
        self.check_ends(&events, &order, &mut spans);
        order.retain(|&id| spans.get(events.event(id).key).is_none_or(|span| !span.has_failed));

        let mut replay = Replay::new(&events, &order, &[], self.tracked());
        for (key, span) in spans.iter().enumerate() {
            span.before.iter().for_each(|(_, from)| replay.start_clock(key, *from));
        }
        let mut folded = self.fold(replay, &mut events, &order)?;
        folded.closed.retain(|closed| {
            let opener = events.event(closed.version.opened_by);
            spans[opener.key].has_version(opener.position)
        });
        let ended = folded.states.iter_mut().filter(|state| spans[state.key as usize].end().is_some());
        ended.for_each(|state| state.last = None);

        let files = stored.files_where(|file| may_meet(file.stats().text_bounds(POSITION), &spans));
        Lookup::new(prints, files).for_each(&stored, &self.key, &Heads::of_stored(self.shape, None), |portion| {
            let mut dead = portion.iter().map(|heads| {
                let (positions, rows) = (heads.text(POSITION), heads.fragment.row_numbers());
                let is_replaced = |&at: &usize| spans[heads.keys[at] as usize].has_version(positions.value(at));
                (heads.fragment.file.clone(), (0..heads.len()).filter(is_replaced).map(|at| rows[at]).collect())
            });
            dead.try_for_each(|dead| self.draft.mask(&[dead]))
        })?;
        Output::of(self.shape, &folded, &events, &[]).write(self.draft, self.raw, &mut events, &folded)?;
        Ok(prints.iter().zip(&spans).filter(|(_, span)| span.has_failed).map(|(key, _)| *key).collect())
    }

    fn find_spans(&self, stored: &Table, prints: &[Print]) -> Result<Vec<Span>> {
        let (recall, mut spans) = (self.recall(), vec![Span::default(); prints.len()]);
        let files = recall.files(|file| file.stats().may_have_integer_from(ARRIVAL, self.late_since + 1));
        recall.for_each(&Lookup::new(prints, files), |portion| {
            for heads in portion {
                let (positions, arrivals) = (heads.text(POSITION), heads.integers(ARRIVAL));
                let late = (0..heads.len()).filter(|&row| arrivals.value(row) > self.late_since);
                late.for_each(|row| spans[heads.keys[row] as usize].see_late(positions.value(row)));
            }
            Ok(())
        })?;
        let lowest = spans.iter().filter_map(|span| Some(span.late.as_ref()?.0.as_str())).min().unwrap_or_default();
        let files = stored.files_where(|file| {
            file.stats().nulls(END_POSITION) != Some(0) || file.stats().may_have_text_from(END_POSITION, lowest)
        });
        Lookup::new(prints, files).for_each(stored, &self.key, &Heads::of_stored(self.shape, None), |portion| {
            for heads in portion {
                let (positions, starts) = (heads.text(POSITION), heads.integers(VALID_FROM));
                for (row, &key) in heads.keys.iter().enumerate() {
                    spans[key as usize].see_version(positions.value(row), starts.value(row));
                }
            }
            Ok(())
        })?;
        Ok(spans)
    }

    /// A span fails if one of its events may have another delivery outside it.
    fn read_spans(&self, prints: &[Print], spans: &mut [Span]) -> Result<Events<'a>> {
        let (recall, mut events) = (self.recall(), Events::new(self.shape, prints.len(), self.memory_bytes));
        let files = recall.files(|file| may_meet(file.stats().text_bounds(POSITION), spans));
        recall.for_each(&Lookup::new(prints, files), |portion| {
            let inside = portion.into_iter().map(|heads| {
                let (positions, keys) = (heads.text(POSITION), heads.keys.clone());
                heads.retain(|row| spans[keys[row] as usize].has_event(positions.value(row)))
            });
            events.add_raw(inside.collect::<Result<_>>()?).map(drop)
        })?;

        let widened = |(lowest, highest): (i64, i64), lsn: i64| (lowest.min(lsn), highest.max(lsn));
        let (mut lsns, mut all) = (vec![(i64::MAX, i64::MIN); prints.len()], (i64::MAX, i64::MIN));
        for (key, lsn) in (0..events.len()).map(|id| events.event(id)).filter_map(|own| Some((own.key, own.lsn?))) {
            (lsns[key], all) = (widened(lsns[key], lsn), widened(all, lsn));
        }
        let files = recall.files(|file| {
            file.stats().may_have_integer_from(LSN, all.0) && file.stats().may_have_integer_up_to(LSN, all.1)
        });
        recall.for_each(&Lookup::new(prints, files), |portion| {
            for heads in portion {
                let (positions, own) = (heads.text(POSITION), heads.integers(LSN));
                for (row, &key) in heads.keys.iter().enumerate().filter(|(row, _)| own.is_valid(*row)) {
                    let (span, (lowest, highest)) = (&mut spans[key as usize], lsns[key as usize]);
                    span.has_failed |=
                        (lowest..=highest).contains(&own.value(row)) && !span.has_event(positions.value(row));
                }
            }
            Ok(())
        })?;
        Ok(events)
    }

    /// The version before the late events, and the first one after, must each start with a whole row that is alone at
    /// its position. The second must also set the clock. No event between may be linked to another key.
    fn check_ends(&self, events: &Events<'_>, order: &[RowId], spans: &mut [Span]) {
        let may_have_links = self.recall().may_have_partial_rows();
        let mut clocks: Vec<i64> =
            spans.iter().map(|span| span.before.as_ref().map_or(i64::MIN, |own| own.1)).collect();
        let (mut at_ends, mut clock_of_cuts) = (vec![[0; 2]; spans.len()], i64::MIN);
        for event in order.iter().map(|&id| events.event(id)) {
            let Some(span) = spans.get_mut(event.key) else {
                clock_of_cuts = clock_of_cuts.max(event.time);
                continue;
            };
            clocks[event.key] = clocks[event.key].max(event.time);
            let may_displace = self.shape.may_swap_keys && event.op == Op::Insert;
            let is_fresh_start = event.op != Op::Delete && event.unsent.is_empty() && !may_displace;
            let mut holds = !(may_have_links && (event.op == Op::Delete || event.is_partial_insert()));
            if event.position == span.start() {
                at_ends[event.key][0] += 1;
                holds &= is_fresh_start;
            } else if let [(position, from), _] = &span.after[..]
                && event.position == position
            {
                at_ends[event.key][1] += 1;
                holds &= is_fresh_start && event.time == *from && clocks[event.key].max(clock_of_cuts) == *from;
            }
            span.has_failed |= !holds;
        }
        for (span, at_ends) in spans.iter_mut().zip(at_ends) {
            span.has_failed |= at_ends != [span.before.is_some(), span.end().is_some()].map(u32::from);
        }
    }
}

/// Whether the rows between two positions may be in any of the spans.
fn may_meet(bounds: Option<(&str, &str)>, spans: &[Span]) -> bool {
    bounds.is_none_or(|(lowest, highest)| {
        spans.iter().any(|span| span.start() <= highest && span.end().is_none_or(|end| lowest <= end))
    })
}
