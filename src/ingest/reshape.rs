//! Bringing a raw table into line with changed settings, or taking a batch out of it, for `rebuild`.

mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::compute::kernels::cmp::neq;
use arrow::compute::{filter_record_batch, max, min};
use arrow::datatypes::{Field, Int64Type, Schema, TimestampMicrosecondType};
use serde::Deserialize;
use serde_json::Value;

use super::erased;
use super::piece::by_arrival;
use super::prepare::{Plan, long_positions};
use crate::change::columns::{self as ours, folded};
use crate::change::position::{self, Phase};
use crate::change::{Op, types, unsent};
use crate::config::{DecimalText, Mask, SourceConfig, TableConfig};
use crate::format::typing::{Cells, Evidence, Kind};
use crate::format::{Changes, Column, Faults, Format, Frame, Route, Values, local};
use crate::lake::{Draft, Fragment, Table};
use crate::raw::mask::{self, Masker};
use crate::raw::timeline::Placements;
use crate::raw::{RawState, Settings, source_fields};
use crate::raw::{column, schema_of, spelling, with_own_columns};
use crate::{Error, Result};

const TYPE_HINT: &str = "give the column a type that holds it in `types`, and say how it is written, as in \
    \"timestamp(ms)\" and \"decimal(12,2,base64)\", or with the source's `dates` and `decimal`";

/// Commits nothing if there is nothing to change. Where one key takes the place of another, `rekey` is the last
/// step, and is given the state as it is and as it was.
pub fn reshape(
    raw: &mut Table,
    table: &TableConfig,
    source: &SourceConfig,
    drop_batch: Option<i64>,
    rekey: impl FnOnce(&mut Draft, &mut RawState, &RawState) -> Result<()>,
) -> Result<()> {
    let (mut state, settings) = (RawState::of(raw)?, Settings::of_raw(table, source)?);
    let was = state.clone();
    let old = std::mem::replace(&mut state.settings, settings.clone());
    let changed = settings.differences(&old);
    if drop_batch.is_none() && (changed.is_empty() || state.last_arrival == 0) {
        return Ok(());
    }
    if changed.contains("format") && !changed.contains("epochs") {
        return Err(Error::stopped(
            "raw holds positions in the old `format`, which the new one's cannot be compared with",
        )
        .hint("to change feeds, also add the time of the change to `epochs`"));
    }
    state.key = table.key.clone().or(state.key);
    // Every event has its own `_source_table`, so none needs an edit when that joins the key.
    let [old_key, key] = [&was, &state].map(|state| {
        let names = state.key.iter().flatten().filter(|name| !table.is_source_column(name));
        names.map(|name| table.column_id(name)).collect::<BTreeSet<_>>()
    });
    let is_rekeyed = old_key != key && !old_key.is_empty() && !key.is_empty();
    let mut draft = raw.draft()?.keyed_by(&state.stored_key(table, raw.schema()).unwrap_or_default());
    if let Some(batch) = drop_batch {
        let holders = holders_of(raw, batch)?;
        if source.has_whole_files() && !old_key.is_empty() {
            check_is_last_snapshot(raw, batch)?;
        }
        let others = |rows: RecordBatch| {
            Ok(filter_record_batch(&rows, &neq(column(&rows, ours::BATCH_ID)?, &Int64Array::new_scalar(batch))?)?)
        };
        draft.transform(&holders, raw.schema(), raw.schema(), others)?;
        state.sources.iter_mut().for_each(|(_, own)| own.timeline.copies.forget_batch(batch));
    }
    sources::follow(&mut draft, &mut state, &was, table)?;
    if changed.iter().any(|name| *name != "from") {
        let raw = &Table::clone(&draft);
        let masked = stored_masks(table, &old, &settings)?;
        check_names_and_units(table, source, &old, &settings, raw)?;
        // Events that lack a new key may yet get it from their rows.
        let key = state.key.clone().filter(|_| !is_rekeyed);
        let plan = Plan { key, has_key: true, masked, ..Plan::new(table, source, Masker::of(table)?) };
        let (were_inferred, stay_inferred) = (state.inferred.clone(), still_inferred(&state, table, raw.schema()));
        let rework = Rework {
            plan,
            were_inferred: &were_inferred,
            stay_inferred: &stay_inferred,
            format: Format::of(source),
            placements: state.sources.placements(&source.epochs)?,
            // A new feed's settings say nothing of the old one's events, which stay in their epoch.
            new_position: changed.contains("position") && !changed.contains("format"),
            new_time: changed.contains("time") && !changed.contains("format"),
        };
        let stored = with_own_columns(source_fields(raw.schema()).map(|field| field.as_ref().clone()), raw);
        let schema = rework.apply(&RecordBatch::new_empty(stored.clone()))?.schema();
        erased::check_key_types(raw, &state, table, &schema)?;
        state.excluded.extend(
            source_fields(raw.schema())
                .map(|field| table.column_id(field.name()))
                .filter(|id| table.lists(&table.exclude, id)),
        );
        state.last_row.iter_mut().for_each(|name| *name = table.column_id(name));
        let is_newly_masked = |name: &str| table.hides(name) && !rework.plan.masked.contains_key(name);
        for (_, own) in state.sources.iter_mut() {
            own.columns.reconfigure(|name| table.column_id(name), is_newly_masked);
        }
        state.inferred = stay_inferred.clone();
        draft.set_key(&state.stored_key(table, &schema).unwrap_or_default());
        draft.transform(&draft.files(), &stored, &schema, |rows| rework.apply(&rows))?;
        draft.set_schema(schema);
        if is_rekeyed {
            rekey(&mut draft, &mut state, &was)?;
        }
    }
    (state.edition, state.origin) = (
        raw.next_version(),
        state.origin.filter(|origin| !changed.contains("from") || Route::new(table).names_exactly(origin)),
    );
    state.must_scrub |=
        table.hides_columns() && ["mask", "exclude", "rename"].iter().any(|name| changed.contains(name));
    state.save(&mut draft)?;
    *raw = draft.commit_catching_up("UPDATE", |draft, overtaken| {
        RawState::check_only_appended(overtaken)?;
        // Runs with changed settings stop by themselves, and a later snapshot would rest on the dropped one.
        let batch = drop_batch.filter(|_| changed.is_empty() && !source.has_whole_files());
        let batch = batch.ok_or_else(|| overtaken.latest.lost_race())?;
        let mut state = RawState { edition: overtaken.latest.next_version(), ..RawState::of(&overtaken.latest)? };
        state.sources.iter_mut().for_each(|(_, own)| own.timeline.copies.forget_batch(batch));
        state.save(draft)
    })?;
    Ok(())
}

/// A snapshot is stored as its differences from the one before, so only the last can be taken out.
fn check_is_last_snapshot(raw: &Table, batch: i64) -> Result<()> {
    let (schema, mut lowest_own, mut highest_other) = (schema_of(&[ours::BATCH_ID, ours::POSITION]), None, None);
    for fragment in raw.fragments(&raw.files())? {
        let events = fragment.read(&schema)?;
        let (batches, positions) = (events.column(0).as_primitive::<Int64Type>(), events.column(1).as_string::<i32>());
        let of = |is_own| {
            batches.iter().zip(positions).filter(move |(id, _)| (*id == Some(batch)) == is_own).filter_map(|(_, at)| at)
        };
        lowest_own = lowest_own.into_iter().chain(of(true).min().map(str::to_owned)).min();
        highest_other = highest_other.max(of(false).max().map(str::to_owned));
    }
    match highest_other < lowest_own {
        true => Ok(()),
        false => Err(Error::input(format!("later snapshots are stored as their differences from batch {batch}"))
            .hint("correct that snapshot's file, and run `silt sync`")),
    }
}

fn holders_of(raw: &Table, batch: i64) -> Result<Vec<Arc<crate::lake::DataFile>>> {
    let files = raw.files_where(|file| {
        file.stats().may_have_integer_from(ours::BATCH_ID, batch)
            && file.stats().may_have_integer_up_to(ours::BATCH_ID, batch)
    });
    let ids = Fragment::read_all(&raw.fragments(&files)?, &Arc::new(Schema::new(vec![ours::field(ours::BATCH_ID)])))?;
    let has_batch = |rows: &RecordBatch| {
        let ids = rows.column(0).as_primitive::<Int64Type>();
        min(ids) <= Some(batch) && max(ids) >= Some(batch) && ids.values().contains(&batch)
    };
    match ids.iter().any(has_batch) {
        true => Ok(files),
        false => Err(Error::input(format!("raw has no batch {batch}"))
            .hint("find it with `SELECT DISTINCT _batch_id, _input FROM raw.<table>`")),
    }
}

/// The way out where raw no longer has a column's values as they came.
fn fetch_again(table: &TableConfig, column: &str) -> String {
    match table.lists(table.key.iter().flatten(), column) {
        true => "give the table a new name, since the column is in its key".to_owned(),
        false => {
            format!("put `{column}` in `exclude` and rebuild, then take it out, rebuild again and run `silt resync`")
        }
    }
}

fn by_column(table: &TableConfig, settings: &Settings, name: &str) -> BTreeMap<String, Value> {
    let entries = settings.get(name).as_object().into_iter().flatten();
    entries.map(|(column, value)| (table.column_id(column), value.clone())).collect()
}

/// The masks that stored columns have been through, unless the new settings would need their values back.
fn stored_masks(table: &TableConfig, old: &Settings, new: &Settings) -> Result<BTreeMap<String, Mask>> {
    let masks: BTreeMap<String, Mask> = Option::deserialize(old.get("mask"))?.unwrap_or_default();
    for (column, &was) in masks.iter().filter(|(column, _)| !table.lists(&table.exclude, column)) {
        let same_type = old.get("types").get(column) == new.get("types").get(table.column_id(column));
        let reason = match (was, table.setting_for(&table.mask, column)) {
            (_, Some(Mask::Redact)) => continue,
            (Mask::Hash, Some(Mask::Hash)) if old.get("SILT_MASK_KEY") == new.get("SILT_MASK_KEY") => match same_type {
                true => continue,
                false => "was hashed as its old type spelt it, so under another the same value could get a new hash",
            },
            _ => "was masked before it was stored, so its mask or key cannot be undone",
        };
        return Err(Error::stopped(format!("`{column}` {reason}"))
            .hint(format!("undo the change; or {}", fetch_again(table, column))));
    }
    Ok(masks)
}

fn check_names_and_units(
    table: &TableConfig,
    source: &SourceConfig,
    old: &Settings,
    new: &Settings,
    raw: &Table,
) -> Result<()> {
    let (old_types, new_types) = (by_column(table, old, "types"), by_column(table, new, "types"));
    let connect = Format::of(source).connect_decimals;
    let reading = |name: &Value| {
        name.as_str()
            .and_then(|name| name.split_once(" in ").or(name.split_once(',').filter(|_| connect)))
            .map(|(_, rest)| rest.to_owned())
    };
    for (column, old_type) in old_types.iter().filter(|(column, _)| !table.lists(&table.exclude, column)) {
        let is_read_otherwise =
            reading(old_type).zip(new_types.get(column).and_then(reading)).is_some_and(|(old, new)| old != new);
        let Some(setting) = table.setting_for(&table.types, column).filter(|_| is_read_otherwise) else { continue };
        let name = types::name(&setting.data_type);
        let keep = match (setting.unit, setting.decimal_text) {
            (Some(_), _) => format!("rebuild with \"{name}\" first, and then with the unit"),
            // Only base64 leaves the place of the point to the setting.
            (None, Some(DecimalText::Digits)) => continue,
            (None, _) => format!("rebuild with \"{},digits)\"", name.trim_end_matches(')')),
        };
        return Err(Error::stopped(format!(
            "`{column}` was read with another unit or scale, and raw holds the result"
        ))
        .hint(format!("if the stored values are right, {keep}; if not, {}", fetch_again(table, column))));
    }
    let named = table.mask.keys().chain(table.types.keys()).chain(table.key.iter().flatten()).chain(&table.exclude);
    let stored = || source_fields(raw.schema()).map(|field| field.name());
    let excluded = RawState::of(raw)?.excluded;
    match named.into_iter().find(|name| !table.lists(stored().chain(&excluded), name)) {
        Some(name) => Err(Error::stopped(format!("the feed has never had a column `{name}`"))
            .hint(crate::error::suggest(name, stored().map(String::as_str)))),
        None => Ok(()),
    }
}

/// The evidence for the columns whose values stay as they were.
fn still_inferred(state: &RawState, table: &TableConfig, raw: &Schema) -> BTreeMap<String, Evidence> {
    let untouched = |name: &String| {
        let twins = source_fields(raw).filter(|field| table.column_id(field.name()) == table.column_id(name)).count();
        twins == 1 && !table.lists(table.mask.keys().chain(table.types.keys()).chain(&table.exclude), name)
    };
    state
        .inferred
        .iter()
        .filter(|(name, _)| untouched(name))
        .map(|(name, evidence)| (table.stored_name(name), *evidence))
        .collect()
}

/// Passes stored events through the steps of ingest that have changed.
struct Rework<'a> {
    plan: Plan<'a>,
    were_inferred: &'a BTreeMap<String, Evidence>,
    stay_inferred: &'a BTreeMap<String, Evidence>,
    format: &'a Format,
    placements: Placements,
    new_position: bool,
    new_time: bool,
}

impl Rework<'_> {
    fn apply(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let text = |name| column(rows, name).map(|array| array.as_string::<i32>());
        let sources: Vec<usize> =
            (0..rows.num_columns()).filter(|&index| !ours::is_ours(rows.schema_ref().field(index).name())).collect();
        let ops = text(ours::OP)?.iter().map(|letter| letter.and_then(Op::parse).unwrap_or(Op::Update)).collect();
        let mut changes = Changes::new(Frame::of_batch(&rows.project(&sources)?, 1)?, ops);
        let mut faults = Faults::new();
        let (positions, times) = self.order(rows, &changes, &mut faults)?;
        faults.extend(long_positions(&positions));
        check_stored(rows, &faults, "undo the change to the config")?;
        let table = self.plan.table;
        for column in &mut changes.frame.columns {
            // A new type or mask is given the text that ingest would have given it.
            if let Some(evidence) = self.were_inferred.get(&column.name).filter(|evidence| !evidence.is_text())
                && table.lists(table.types.keys().chain(table.mask.keys()), &column.name)
            {
                let stored = self::column(rows, &column.name)?;
                let is_hashed = table.setting_for(&table.mask, &column.name) == Some(&Mask::Hash);
                if evidence.has_lost_spelling() && is_hashed && !table.lists(table.types.keys(), &column.name) {
                    return Err(mask::needs_type(&column.name, stored.data_type()));
                }
                let printed = evidence.print(stored)?;
                column.values = Values::Cells(spelling::restore(rows, &column.name, &printed)?, None);
            } else if let Values::Typed(array) = &column.values
                && let Some(text) = array.as_string_opt::<i32>()
                && table
                    .setting_for(&table.types, &column.name)
                    .is_some_and(|setting| setting.data_type != *array.data_type())
                && !self.plan.masked.contains_key(&folded(&column.name))
            {
                let kind = if self.plan.source.decimal.is_some() { Kind::Bare } else { Kind::Text };
                let cells = Column::of_cells(column.name.clone(), Cells::of_text(text.clone(), kind), None);
                let mut alone = Frame { columns: vec![cells], lines: changes.frame.lines.clone() };
                local::rewrite(&mut alone, self.plan.source, &[])?;
                *column = alone.columns.remove(0);
            }
        }
        changes.frame.columns = self.plan.shape(changes.frame.columns, self.format, &mut faults)?.0;
        check_stored(rows, &faults, TYPE_HINT)?;
        self.plan.find_null_keys(&changes, self.plan.key.as_deref().unwrap_or_default(), &mut faults)?;
        check_stored(rows, &faults, "undo the change, or name other columns in `key`")?;
        let stored_name = |name: &str| {
            let id = self.plan.table.column_id(name);
            changes
                .frame
                .columns
                .iter()
                .find(|column| folded(&column.name) == id)
                .map_or(name, |column| &column.name)
                .to_owned()
        };
        let unsent = text(ours::UNSENT)?.iter().map(|names| Some(unsent::renamed(names?, stored_name)));
        let still_spelt = |name: &str| Some(stored_name(name)).filter(|name| self.stay_inferred.contains_key(name));
        let replaced: [(&str, ArrayRef); 4] = [
            (ours::SPELLING, spelling::renamed(rows, still_spelt)),
            (ours::UNSENT, Arc::new(unsent.collect::<StringArray>())),
            (ours::POSITION, Arc::new(positions)),
            (ours::CHANGED_AT, Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC"))),
        ];
        let mut columns = Vec::new();
        for shaped in &changes.frame.columns {
            if let Values::Typed(array) = &shaped.values {
                columns.push((Field::new(&shaped.name, array.data_type().clone(), true), array.clone()));
            }
        }
        for name in
            rows.schema_ref().fields().iter().map(|field| field.name().as_str()).filter(|name| ours::is_ours(name))
        {
            let array = replaced
                .iter()
                .find(|(own, _)| *own == name)
                .map_or_else(|| column(rows, name), |(_, array)| Ok(array))?;
            columns.push((ours::field(name), array.clone()));
        }
        let (fields, arrays): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        self.placements.apply(&RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    }

    /// Each event's position and time under the source's present settings.
    fn order(&self, rows: &RecordBatch, changes: &Changes, faults: &mut Faults) -> Result<(StringArray, Vec<i64>)> {
        let (source, stored) = (self.plan.source, column(rows, ours::POSITION)?.as_string::<i32>());
        let mut times = column(rows, ours::CHANGED_AT)?.as_primitive::<TimestampMicrosecondType>().values().to_vec();
        if !self.new_position && !self.new_time {
            return Ok((stored.clone(), times));
        }
        let (read, read_faults) =
            self.format.reread(changes.frame.clone(), changes.ops.clone(), source).ok_or_else(|| {
                Error::stopped(format!(
                    "raw does not keep the fields that `position` and `time` name in `{}` events",
                    source.format
                ))
                .hint("undo the change, or give the table a new name so that it reads its input from the start")
            })??;
        let said = column(rows, ours::SNAPSHOT)?;
        if let Some(row) = (0..read.len()).find(|&row| self.new_position && said.is_valid(row)) {
            let fault = Error::stopped("it is of a resync, which was placed by the old `position`");
            check_stored(rows, &vec![(row, fault)], "undo the change, or drop the resync and take another afterwards")?;
        }
        let is_copied = |row: usize| position::is_in(stored.value(row), Phase::Export) || said.is_valid(row);
        faults.extend(read_faults.into_iter().filter(|(row, _)| !is_copied(*row)));
        for row in (0..read.len()).filter(|&row| !is_copied(row) && read.times.is_valid(row)) {
            times[row] = read.times.value(row);
        }
        let given = read.positions.iter().zip(stored).enumerate();
        let given = given.map(|(row, (new, old))| if self.new_position && !is_copied(row) { new } else { old });
        let arrivals = column(rows, ours::ARRIVAL)?.as_primitive::<Int64Type>().values().iter().copied();
        Ok((by_arrival(&given.collect(), arrivals), times))
    }
}

/// Fails at the first fault, with `hint` in place of its own: a stored event cannot be mended as a record can.
fn check_stored(rows: &RecordBatch, faults: &Faults, hint: &str) -> Result<()> {
    let Some((row, fault)) = faults.first() else { return Ok(()) };
    let integer = |name| column(rows, name).map(|array| array.as_primitive::<Int64Type>().value(*row));
    let (input, line) = (column(rows, ours::INPUT)?.as_string::<i32>().value(*row), integer(ours::LINE)?);
    let hint = format!("{hint}; to take the event's whole batch out, add `--drop-batch {}`", integer(ours::BATCH_ID)?);
    Err(fault.clone().at(format!("the stored event from {input}:{line}")).hint(hint))
}
