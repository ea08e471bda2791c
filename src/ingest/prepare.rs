//! The work on a table's changes that needs no order: names, declared types, masks and bad keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, or};
use arrow::datatypes::DataType;

use super::columns::Columns;
use super::presence::Presence;
use super::{fit, neighbours};
use crate::change::columns::folded;
use crate::change::time::Tz;
use crate::change::{Op, types};
use crate::config::{Mask, SourceConfig, TableConfig};
use crate::error::suggest;
use crate::format::typing::{Cells, Evidence, Kind, Reading};
use crate::format::{Alteration, Changes, Channel, Column, ColumnChange, Faults, Fill, Format, Reject, Route, Values};
use crate::raw::mask::{self, Masker};
use crate::source::live;
use crate::{Error, Result};

/// The merge keeps a position's length in 16 bits, and no log needs a tenth of this.
const POSITION_BYTES_MAX: usize = 1024;

/// What is known of a table when a wave starts.
pub struct Plan<'a> {
    pub table: &'a TableConfig,
    pub source: &'a SourceConfig,
    pub masker: Masker,
    /// Without the `_source_table` that we add.
    pub key: Option<Vec<String>>,
    pub origin: Option<String>,
    pub channel: Option<Channel>,
    /// Whether the table already has its key columns.
    pub has_key: bool,
    /// In a rebuild, the stored columns that have been through a mask, by folded name.
    pub masked: BTreeMap<String, Mask>,
    pub columns: Columns,
}

/// Changes whose columns have their stored names, and either a type or the evidence for one.
pub struct Prepared {
    pub changes: Changes,
    /// For each column that is still text.
    pub evidence: Vec<Option<Evidence>>,
    pub excluded: Vec<String>,
    pub presence: Presence,
}

impl<'a> Plan<'a> {
    /// The plan for a table that has nothing yet.
    pub fn new(table: &'a TableConfig, source: &'a SourceConfig, masker: Masker) -> Self {
        Self {
            table,
            source,
            masker,
            key: None,
            origin: None,
            channel: None,
            has_key: false,
            masked: BTreeMap::new(),
            columns: Columns::default(),
        }
    }

    pub fn route(&self) -> Route<'_> {
        Route {
            table: self.table,
            key: self.key.as_deref(),
            origin: self.origin.as_deref(),
            channel: self.channel.as_ref(),
        }
    }

    /// An error stops the table. `place` is the table's, for the rejects that are added.
    pub fn prepare(
        &self,
        mut changes: Changes,
        place: usize,
        format: &Format,
        rejects: &mut Vec<Reject>,
    ) -> Result<Prepared> {
        let key = self.key.clone().or_else(|| changes.key.as_deref().map(<[String]>::to_vec)).unwrap_or_default();
        let mut faults = Faults::new();
        mark_omitted_as_unsent(&mut changes);
        // In an export, which names no table otherwise, this column is ours.
        let is_taken = |column: &&mut Column| changes.origin.is_some() && self.table.is_source_column(&column.name);
        changes.frame.columns.iter_mut().filter(is_taken).for_each(|column| column.name.insert_str(0, "source"));
        let own: Vec<_> =
            changes.frame.columns.iter().filter(|column| !self.is_image_of_hidden(column, format)).collect();
        let presence = Presence::of(&changes, &own, format, self.table, &self.columns);
        let (columns, excluded) = self.shape(std::mem::take(&mut changes.frame.columns), format, &mut faults)?;
        changes.frame.columns = columns;
        self.shape_old_values(&mut changes.alterations, format)?;
        self.take_declared_time(&mut changes)?;
        self.check_snapshot_has_key(&changes, &key)?;
        self.find_null_keys(&changes, &key, &mut faults)?;
        faults.extend(long_positions(&changes.positions));
        // A bad record must leave no mark on a type.
        rejects.extend(changes.reject(std::mem::take(&mut faults), Some(place))?);
        let are_documents = changes.are_documents;
        let fit = |column: &mut Column| self.fit(column, &key, are_documents, &mut faults);
        let evidence = changes.frame.columns.iter_mut().map(fit).collect::<Result<_>>()?;
        rejects.extend(changes.reject(faults, Some(place))?);
        let stored_key: Vec<String> = key.iter().map(|name| self.table.stored_name(name)).collect();
        neighbours::drop_old_images(&mut changes, &stored_key)?;
        Ok(Prepared { evidence, changes, excluded, presence })
    }

    fn fit(
        &self,
        column: &mut Column,
        key: &[String],
        are_documents: bool,
        faults: &mut Faults,
    ) -> Result<Option<Evidence>> {
        let (known, is_key) = (self.columns.get(&column.name), self.table.lists(key, &column.name));
        match &column.values {
            Values::Cells(cells, _) if are_documents && known.is_none_or(|known| known.evidence.is_some()) => {
                Ok(Some(Evidence::of_documents(cells)))
            }
            // One night's export may be JSON and the next one's CSV, and their times must compare equal.
            Values::Cells(cells, _) if self.source.has_whole_files() && known.is_none_or(|known| !known.is_fixed) => {
                Ok(Some(fit::as_times(cells).unwrap_or_else(|| Evidence::of(cells, is_key))))
            }
            _ => fit::check(column, known, is_key, self.source.zone(), faults),
        }
    }

    fn is_image_of_hidden(&self, column: &Column, format: &Format) -> bool {
        format
            .before_prefix
            .and_then(|prefix| column.name.strip_prefix(prefix))
            .is_some_and(|name| self.table.hides(name))
    }

    /// A default is typed and masked as its column's values are. One that cannot be is as good as unknown.
    fn shape_old_values(&self, alterations: &mut [Alteration], format: &Format) -> Result<()> {
        for alteration in alterations {
            if let ColumnChange::Added(fill) | ColumnChange::Defaults(fill) = &mut alteration.change
                && let Fill::Value(value) = fill
            {
                let (mut faults, value) = (Faults::new(), Column { name: alteration.column.clone(), ..*value.clone() });
                let mut shaped = self.shape(vec![value], format, &mut faults)?.0.pop();
                shaped.as_mut().map(|value| self.fit(value, &[], false, &mut faults)).transpose()?;
                *fill = shaped.filter(|_| faults.is_empty()).map_or(Fill::Unknown, |value| Fill::Value(value.into()));
            }
        }
        Ok(())
    }

    /// A stray line of text must not pass for a header with no rows, and so empty the table.
    fn check_snapshot_has_key(&self, Changes { frame, .. }: &Changes, key: &[String]) -> Result<()> {
        let is_lacking = |name: &&String| frame.find(&self.table.stored_name(name)).is_none();
        match key.iter().find(is_lacking).filter(|_| self.source.has_whole_files() && !frame.columns.is_empty()) {
            Some(name) => Err(Error::stopped(format!("the file has no column `{name}`, which `key` names"))
                .hint("mend it, or move it out of `path`")),
            None => Ok(()),
        }
    }

    /// Excludes, types, masks and renames columns. Also returns the names of those excluded.
    pub fn shape(
        &self,
        columns: Vec<Column>,
        format: &Format,
        faults: &mut Faults,
    ) -> Result<(Vec<Column>, Vec<String>)> {
        let (mut shaped, mut excluded) = (indexmap::IndexMap::<String, (String, Column)>::new(), Vec::new());
        for column in columns {
            let (id, source_name) = (self.table.column_id(&column.name), column.name.clone());
            if self.table.lists(&self.table.exclude, &column.name) {
                excluded.push(id);
                continue;
            }
            if self.is_image_of_hidden(&column, format) {
                continue;
            }
            let first_fault = faults.len();
            let had = self.masked.get(&folded(&column.name));
            let mut values = if had.is_some() { column.values.clone() } else { self.typed(&column, format, faults)? };
            for (_, fault) in &mut faults[first_fault..] {
                *fault = fault.clone().at(format!("the value of `{source_name}`"));
            }
            if let Some(&mask) =
                self.table.setting_for(&self.table.mask, &column.name).filter(|&mask| had != Some(mask))
            {
                // A live table gives typed values, and the changes that follow it give text.
                if let (Mask::Hash, Values::Typed(array)) = (mask, &values)
                    && self.table.initial.as_deref().is_some_and(live::names_table)
                {
                    mask::check_spelling(self.table, &column.name, array.data_type())?;
                }
                values = Values::Typed(Arc::new(self.masker.apply(mask, &as_text(&values, self.source.zone())?)));
            }
            let column = Column { name: self.table.stored_name(&column.name), values, unsent: column.unsent };
            match shaped.get_mut(&id) {
                Some((first_name, first)) => {
                    *first = unite(first, &column, [first_name, &source_name], self.source.zone())?
                }
                None => drop(shaped.insert(id, (source_name, column))),
            }
        }
        Ok((shaped.into_values().map(|(_, column)| column).collect(), excluded))
    }

    fn typed(&self, column: &Column, format: &Format, faults: &mut Faults) -> Result<Values> {
        let zone = self.source.zone();
        let values = match &column.values {
            Values::Cells(cells, Some(declared)) => match declared.to_infer(cells, faults)? {
                Some(numbers) => Values::Cells(numbers, None),
                None => Values::Typed(declared.read(cells, zone, faults)?),
            },
            other => other.clone(),
        };
        let Some(setting) = self.table.setting_for(&self.table.types, &column.name) else { return Ok(values) };
        let cells = match values {
            Values::Typed(array) if *array.data_type() == setting.data_type => return Ok(Values::Typed(array)),
            Values::Typed(array) => Cells::of_text(
                types::to_text(&array)?,
                if *array.data_type() == DataType::Utf8 { Kind::Text } else { Kind::Number },
            ),
            Values::Cells(cells, _) => cells,
        };
        Ok(Values::Typed(Reading::of_setting(setting, format.connect_decimals).read(&cells, zone, faults)?))
    }

    /// Where `types` gives the time column a unit, that replaces the guess from its size.
    fn take_declared_time(&self, changes: &mut Changes) -> Result<()> {
        let has_unit = |name: &&String| {
            self.table.setting_for(&self.table.types, name).is_some_and(|setting| setting.unit.is_some())
        };
        let column = self
            .source
            .time
            .as_ref()
            .filter(has_unit)
            .and_then(|name| changes.frame.find(&self.table.stored_name(name)));
        if let Some(Values::Typed(times)) = column
            .map(|column| &column.values)
            .filter(|values| matches!(values, Values::Typed(times) if times.data_type().is_temporal()))
        {
            changes.times = arrow::compute::cast(&types::convert(times, &types::timestamptz())?, &DataType::Int64)?
                .as_primitive()
                .clone();
        }
        Ok(())
    }

    pub fn find_null_keys(&self, changes: &Changes, key: &[String], faults: &mut Faults) -> Result<()> {
        let parts: Vec<&Column> =
            key.iter().filter_map(|name| changes.frame.find(&self.table.stored_name(name))).collect();
        let mut keyed = (0..changes.len()).filter(|&row| changes.ops[row] != Op::Truncate).peekable();
        if let (Some(name), Some(&row), true) = (key.first(), keyed.peek(), parts.is_empty() && !self.has_key) {
            return Err(Error::stopped(format!(
                "line {}: the feed has no column `{name}`, which `key` names",
                changes.frame.lines[row]
            ))
            .hint(suggest(name, changes.frame.columns.iter().map(|column| column.name.as_str()))));
        }
        let may_be_null = |part: &&Column| {
            part.array().null_count() > 0
                || matches!(&part.values, Values::Cells(cells, _) if cells.kinds().contains(&Kind::Bare))
        };
        if !key.is_empty() && parts.iter().all(may_be_null) {
            // An empty CSV field is null in any column that turns out not to be text.
            let is_null = |part: &&Column, row: usize| match &part.values {
                Values::Cells(cells, _) if cells.kinds()[row] == Kind::Bare => cells.text().value(row).is_empty(),
                _ => part.array().is_null(row),
            };
            let null_key = || {
                Error::input(format!("the key `{}` is null", key.join("`, `")))
                    .hint("mend the record; or, if that is not the source's key, correct `key` and run `silt rebuild`")
            };
            faults
                .extend(keyed.filter(|&row| parts.iter().all(|part| is_null(part, row))).map(|row| (row, null_key())));
        }
        Ok(())
    }
}

pub fn long_positions(positions: &StringArray) -> impl Iterator<Item = (usize, Error)> {
    let fault = |(row, bytes)| {
        let message = format!("the position takes {bytes} bytes, and the limit is {POSITION_BYTES_MAX}");
        (row, Error::input(message).hint("mend the record, or name shorter fields in `position`"))
    };
    positions.offsets().lengths().enumerate().filter(|(_, bytes)| *bytes > POSITION_BYTES_MAX).map(fault)
}

/// Typing forgets the difference between null and left out, so it is noted first.
fn mark_omitted_as_unsent(changes: &mut Changes) {
    if !changes.sparse.contains(&true) {
        return;
    }
    for column in &mut changes.frame.columns {
        if let Values::Cells(cells, _) = &column.values {
            let unsent = cells
                .kinds()
                .iter()
                .zip(&changes.sparse)
                .map(|(&kind, &sparse)| kind == Kind::Unsent || (sparse && kind == Kind::Absent));
            column.unsent = Some(unsent.collect::<Vec<_>>().into());
        }
    }
}

fn as_array(values: &Values, data_type: Option<&DataType>, zone: Tz) -> Result<ArrayRef> {
    match values {
        Values::Typed(array) => Ok(array.clone()),
        Values::Cells(cells, _) => Reading::Plain(
            data_type.cloned().unwrap_or_else(|| Evidence::of(cells, false).data_type()),
        )
        .read(cells, zone, &mut Faults::new()),
    }
}

fn as_text(values: &Values, zone: Tz) -> Result<StringArray> {
    types::to_text(&as_array(values, Some(&DataType::Utf8), zone)?)
}

/// One column from two that are stored under one name, as before and after a rename.
fn unite(first: &Column, second: &Column, names: [&str; 2], zone: Tz) -> Result<Column> {
    let clash = || {
        Error::stopped(format!(
            "the columns `{}` and `{}` would both be stored as `{}`",
            names[0], names[1], first.name
        ))
        .hint("give one of them another name in the source, or leave it out of the feed")
    };
    if first.text()?.iter().zip(&second.text()?).any(|(a, b)| a.zip(b).is_some_and(|(a, b)| a != b)) {
        return Err(clash());
    }
    let values = match (&first.values, &second.values) {
        (Values::Cells(a, _), Values::Cells(b, _)) => Values::Cells(a.or(b)?, None),
        (a, b) => {
            let (a, b) = (as_array(a, None, zone)?, as_array(b, None, zone)?);
            let wide = types::widest(a.data_type(), b.data_type()).ok_or_else(clash)?;
            Values::Typed(zip(&is_not_null(&a)?, &types::convert(&a, &wide)?, &types::convert(&b, &wide)?)?)
        }
    };
    let mut united = Column { name: first.name.clone(), values, unsent: None };
    let either: Option<BooleanArray> = match (&first.unsent, &second.unsent) {
        (Some(a), Some(b)) => Some(or(a, b)?),
        (a, b) => a.clone().or(b.clone()),
    };
    united.unsent = either.map(|unsent| arrow::compute::and_not(&unsent, &is_not_null(united.array())?)).transpose()?;
    Ok(united)
}
