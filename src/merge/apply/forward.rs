//! Folding the keys whose stored row, if it is needed at all, stands for their past.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::Merge;
use crate::Result;
use crate::change::columns::POSITION;
use crate::change::key::Print;
use crate::change::{Op, position};
use crate::lake::index::Found;
use crate::lake::{DataFile, Fragment};
use crate::merge::cuts::Cut;
use crate::merge::events::Events;
use crate::merge::fold::{self, Log, Prior, Replay, RowId};
use crate::merge::heads::{Heads, number_keys};
use crate::merge::invariants;
use crate::merge::output::Output;
use crate::merge::recall::{Lookup, read_found};
use crate::merge::share::Share;
use crate::merge::slices::EVENT_BYTES;
use crate::raw::source_table::Names;

impl Merge<'_> {
    pub(super) fn go_forward(
        &mut self,
        mut events: Events<'_>,
        order: &[RowId],
        prints: &[Print],
        mut stored: Vec<Found>,
        cuts: &[Cut],
    ) -> Result<()> {
        let (needs_row, columns) = self.needs(&events, order)?;
        let needed = stored.iter().map(|found| found.only(|key| needs_row[key]));
        let needed: Vec<Found> = needed.filter(|found| !found.rows.is_empty()).collect();
        let rows = read_found(self.draft, &needed, &Heads::of_stored(self.shape, None))?;
        let rows = rows.into_iter().map(Heads::without_closed).collect::<Result<Vec<_>>>()?;
        if self.shape.is_history {
            stored = found_in(&rows);
        }
        let ids = events.add_stored(rows, &columns);
        let priors = self.priors(&events, ids, prints, cuts)?;
        self.fold_and_replace(events, order, &priors, &stored)
    }

    /// For each key, whether its stored row is needed; and which columns of those rows are.
    fn needs(&self, events: &Events<'_>, order: &[RowId]) -> Result<(Vec<bool>, SchemaRef)> {
        if !self.shape.is_plain() {
            return Ok((vec![true; events.keys()], self.shape.values.clone()));
        }
        let (mut rows, mut columns) = (vec![false; events.keys()], vec![false; events.columns()]);
        let has_key_changes = order.iter().any(|&id| events.event(id).is_partial_insert());
        for event in order.iter().map(|&id| events.event(id)) {
            if !event.unsent.is_empty() || (has_key_changes && event.op == Op::Delete) {
                rows[event.key] = true;
                columns.iter_mut().zip(event.unsent).for_each(|(needed, unsent)| *needed |= unsent);
            }
        }
        let places: Vec<usize> = (0..columns.len()).filter(|&column| columns[column]).collect();
        Ok((rows, Arc::new(self.shape.values.project(&places)?)))
    }

    fn priors(
        &self,
        events: &Events<'_>,
        rows: impl Iterator<Item = RowId>,
        prints: &[Print],
        cuts: &[Cut],
    ) -> Result<Vec<Prior>> {
        let mut priors: Vec<Prior> = rows.map(|row| Prior { row, witnessed: false }).collect();
        // A snapshot row that changes nothing leaves no mark in history, so only raw knows of it.
        let ends_snapshot = |cut: &&Cut| self.shape.is_history && position::is_snapshot(&cut.position);
        let Some(lowest) = cuts.iter().find(ends_snapshot) else { return Ok(priors) };
        let mut floors = vec![None; prints.len()];
        for (place, Prior { row, .. }) in priors.iter().enumerate() {
            let first = cuts.iter().find(|cut| fold::reaches(&cut.source_table, events.source_table(*row)));
            floors[events.event(*row).key] = first.filter(ends_snapshot).map(|cut| (cut.position.as_str(), place));
        }
        let recall = self.recall();
        let files = recall.files(|file| file.stats().may_have_text_from(POSITION, &lowest.position));
        recall.for_each(
            &Lookup { is_asked: &|key| floors[key].is_some(), ..Lookup::new(prints, files) },
            |portion| {
                for heads in portion {
                    for (position, &key) in heads.text(POSITION).iter().zip(&heads.keys) {
                        let reached = floors[key as usize].filter(|(floor, _)| position >= Some(floor));
                        reached.into_iter().for_each(|(_, place)| priors[place].witnessed = true);
                    }
                }
                Ok(())
            },
        )?;
        Ok(priors)
    }

    /// Applies cuts to the rows in `files` of all keys but those that are `done`.
    pub(super) fn sweep(&mut self, files: &[Arc<DataFile>], done: &[Print], cuts: &[Cut]) -> Result<()> {
        let names: HashSet<&str> = files.iter().map(|file| file.name()).collect();
        let files = self.draft.files_where(|file| names.contains(file.name()));
        let truncates = cuts.iter().any(|cut| !position::is_snapshot(&cut.position) && cut.source_table.is_empty());
        if truncates && self.shape.is_plain() && self.share == Share::ALL {
            self.counts.deleted +=
                files.iter().map(|file| Ok(self.draft.rows_in(file)? - file.dead_rows())).sum::<Result<u64>>()?;
            self.draft.remove(&files);
            return Ok(());
        }
        let (key, share) = (self.key.clone(), self.share);
        let schema = Heads::of_stored(self.shape, Some(key.schema()));
        for portion in Fragment::in_portions(&self.draft.fragments(&files)?, self.memory_bytes / 2, EVENT_BYTES) {
            let untouched = Heads::read(portion.to_vec(), &schema)?.into_par_iter().map(|heads| {
                let heads = heads.without_closed()?;
                let (prints, names) = (key.prints(&heads.batch)?, Names::of(&heads.batch));
                let is_cut = |row| cuts.iter().any(|cut| fold::reaches(&cut.source_table, names.get(row)));
                heads.retain(|row| is_cut(row) && share.has(prints[row]) && done.binary_search(&prints[row]).is_err())
            });
            let mut rows = untouched.collect::<Result<Vec<_>>>()?;
            let prints = number_keys(&mut rows, &key)?;
            let (mut events, stored) = (Events::new(self.shape, prints.len(), self.memory_bytes), found_in(&rows));
            let order: Vec<RowId> = events.add_cuts(cuts).collect();
            let ids = events.add_stored(rows, &self.shape.values);
            let priors = self.priors(&events, ids, &prints, cuts)?;
            self.fold_and_replace(events, &order, &priors, &stored)?;
        }
        Ok(())
    }

    /// Masks the stored rows of the keys that change, and appends their new ones.
    fn fold_and_replace(
        &mut self,
        mut events: Events<'_>,
        order: &[RowId],
        priors: &[Prior],
        stored: &[Found],
    ) -> Result<()> {
        invariants::check_one_row_each(self.draft, events.keys(), stored)?;
        let folded = self.fold(Replay::new(&events, order, priors, self.tracked()), &mut events, order)?;
        let output = Output::of(self.shape, &folded, &events, priors);
        let mut had_row = vec![false; events.keys()];
        stored.iter().flat_map(|found| &found.keys).for_each(|&key| had_row[key as usize] = true);
        priors.iter().map(|prior| events.event(prior.row)).for_each(|row| had_row[row.key] = row.op != Op::Delete);
        self.counts += output.count(&events, &folded, &had_row, self.applied.arrival);
        let dead = stored.iter().map(|found| (found.file.clone(), found.only(|key| output.replaces(key)).rows));
        self.draft.mask(&dead.collect::<Vec<_>>())?;
        output.write(self.draft, self.raw, &mut events, &folded)
    }
}

/// Rows that have been read, as a probe would have found them.
fn found_in(rows: &[Heads]) -> Vec<Found> {
    let of_file = |parts: &[Heads]| Found {
        file: parts[0].fragment.file.clone(),
        rows: parts.iter().flat_map(|heads| heads.fragment.row_numbers()).collect(),
        keys: parts.iter().flat_map(|heads| &heads.keys).copied().collect(),
    };
    rows.chunk_by(|a, b| Arc::ptr_eq(&a.fragment.file, &b.fragment.file)).map(of_file).collect()
}
