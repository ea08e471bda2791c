//! Ending a run: bringing stored events into line with what it has learnt, and committing.

use std::collections::HashMap;
use std::path::Path;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;

use super::Sink;
use crate::change::columns::{ARRIVAL, CHANGED_AT, CLEARS_BELOW, INPUT, LINE, OP, POSITION, SNAPSHOT, SOURCE_TABLE};
use crate::ingest::columns::Columns;
use crate::ingest::{Ingested, amend, neighbours};
use crate::lake::Table;
use crate::raw::column_log::{Amend, OldValue};
use crate::raw::{self, ARRIVALS, RawState, column, drift};
use crate::source::CutLine;
use crate::{Error, ErrorKind, Result};

impl Sink<'_> {
    pub(in crate::ingest) fn commit(mut self) -> Result<Ingested> {
        for (_, own) in self.state.sources.iter_mut() {
            neighbours::end_run(&mut own.feed, self.table, self.source)?;
        }
        if self.state.has_whole_rows {
            self.check_named_columns()?;
        }
        self.end_copies();
        self.empty_dropped_databases();
        self.write(true)?;
        if self.staging.events == 0 && !self.has_news && !self.must_read_again && !self.staging.must_place_again {
            return Ok(Ingested { is_new: !self.base.exists(), raw: self.base, events: 0 });
        }
        let was = RawState::of(&self.base)?;
        // A rename may have come before the first row that has its column.
        for (old, new) in self.state.sources.renames() {
            self.columns.admit_from(old, new)?;
        }
        self.prepare_to_write()?;
        if self.must_read_again {
            return Err(self.commit_types(was)?);
        }
        self.staging.placements.check()?;
        let mut has_changed = self.take_back_cut_lines()? | self.place_again()?;
        for name in self.state.sources.iter().map(|(name, _)| name.to_owned()).collect::<Vec<_>>() {
            has_changed |= self.amend(&name, &was)?;
        }
        // Such a column is null in the current rows of the source tables that have dropped it.
        if has_changed || was.sources.partly_dropped() != self.state.sources.partly_dropped() {
            self.state.edition = self.base.next_version();
        }
        self.state.last_arrival = self.staging.last_arrival;
        self.draft.set_counter(ARRIVALS, self.state.last_arrival);
        let (events, is_new) = (self.staging.events, was.last_arrival == 0);
        Ok(Ingested { raw: self.save(&was)?, events, is_new })
    }

    /// Commits the columns and no event. The error that it returns has the run read its input again.
    fn commit_types(mut self, was: RawState) -> Result<Error> {
        let (settings, has_row_times) = (self.state.settings, self.state.has_row_times);
        let mut sources = was.sources.clone();
        sources.unnamed.columns.expect_columns_of(&self.state.sources.unnamed.columns);
        (self.state, self.draft) = (RawState { settings, has_row_times, sources, ..was.clone() }, self.base.draft()?);
        self.staging.columns = Columns::of(self.base.schema(), &was.inferred);
        self.evolve()?;
        let place = self.save(&was)?.locate();
        Ok(Error::new(
            ErrorKind::Conflict,
            format!("{place}: the input must be read again, now that its types are known"),
        )
        .hint("run again"))
    }

    fn save(mut self, was: &RawState) -> Result<Table> {
        let changes = self.drift(was);
        drift::append(&mut self.draft, changes)?;
        self.state.save(&mut self.draft)?;
        self.draft.commit("WRITE")
    }

    /// Takes out the events that earlier runs read from lines which were not whole yet.
    fn take_back_cut_lines(&mut self) -> Result<bool> {
        let (cut, stored_up_to) = (&self.cut_lines, self.state.last_arrival);
        let files = self.draft.files_where(|file| {
            let has_line = |line| {
                file.stats().may_have_integer_from(LINE, line) && file.stats().may_have_integer_up_to(LINE, line)
            };
            file.stats().may_have_integer_up_to(ARRIVAL, stored_up_to)
                && cut.iter().any(|cut| has_line(cut.line as i64))
        });
        let (judged, schema) = (raw::schema_of(&[INPUT, LINE, ARRIVAL]), self.typed_schema());
        // A file that had the same name before may have had that line too, and a cut line was the last one read.
        let mut last_read: HashMap<String, (i64, i64)> = HashMap::new();
        for fragment in self.draft.fragments(&files)? {
            let events = fragment.read(&judged)?;
            let integers = |name| column(&events, name).map(|array| array.as_primitive::<Int64Type>().values());
            let (inputs, lines, arrivals) =
                (column(&events, INPUT)?.as_string::<i32>(), integers(LINE)?, integers(ARRIVAL)?);
            for row in (0..events.num_rows()).filter(|&row| arrivals[row] <= stored_up_to) {
                let last = last_read.entry(inputs.value(row).to_owned()).or_default();
                *last = (arrivals[row], lines[row]).max(*last);
            }
        }
        let arrival_of = |cut: &CutLine| {
            let own = last_read.iter().filter(|(input, _)| Path::new(input).ends_with(&cut.path));
            own.filter(|(_, (_, line))| *line == cut.line as i64).map(|(_, (arrival, _))| *arrival).max()
        };
        let taken_back: Vec<i64> = cut.iter().filter_map(arrival_of).collect();
        let without_them = |events: &RecordBatch| {
            let arrivals = column(events, ARRIVAL)?.as_primitive::<Int64Type>();
            let keep = BooleanArray::from_unary(arrivals, |arrival| !taken_back.contains(&arrival));
            Ok(filter_record_batch(events, &keep)?)
        };
        raw::revise(&mut self.draft, files, &judged, &schema, stored_up_to, without_them)
    }

    /// Moves the events that a late snapshot, or news of a failover, has shown to belong elsewhere.
    fn place_again(&mut self) -> Result<bool> {
        let files = self.draft.files_where(|_| self.staging.must_place_again);
        let judged = [OP, POSITION, CHANGED_AT, CLEARS_BELOW, SNAPSHOT, SOURCE_TABLE];
        let judged = raw::schema_of(&judged[..5 + usize::from(self.origins.are_several())]);
        let (placements, schema) = (&self.staging.placements, self.typed_schema());
        raw::revise(&mut self.draft, files, &judged, &schema, self.state.last_arrival, |events| {
            placements.apply(events)
        })
    }

    /// Gives old events what one source table's DDL has given their rows.
    fn amend(&mut self, name: &str, was: &RawState) -> Result<bool> {
        let (made, mut has_changed) = (was.sources.get(name).columns.amendments(), false);
        let (schema, stored_up_to) = (self.typed_schema(), self.state.last_arrival);
        // Each builds on those before it, so all that follow a new one are made again.
        let mut is_new = self.staging.must_place_again;
        for amendment in self.state.sources.get(name).columns.amendments() {
            let reach = self.state.sources.reach_of(name, &amendment);
            let Some(step) = amend::Step::of(&amendment, reach, &self.columns, self.source.zone()) else {
                if let Amend::Fill(OldValue::Text(_)) = amendment.change {
                    self.state.sources.get_mut(name).columns.forget_old_value(&amendment.column);
                }
                continue;
            };
            is_new |= !made.contains(&amendment);
            let after = if is_new { 0 } else { stored_up_to };
            let files = self.draft.files_where(|file| {
                file.stats().may_have_integer_from(ARRIVAL, after + 1)
                    && file.stats().min(POSITION).and_then(|min| min.as_str()) < Some(&amendment.below)
            });
            let apply = |events: &RecordBatch| step.apply(events, after);
            has_changed |= raw::revise(&mut self.draft, files, &step.schema(), &schema, stored_up_to, apply)?;
        }
        Ok(has_changed)
    }
}
