//! Records as named columns, before anything is known of what they mean.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter;

use super::json::Json;
use super::typing::{self, Cell, Cells, CellsBuilder, Reading};
use crate::change::columns::folded;
use crate::change::types;
use crate::error::suggest;
use crate::lake::sized;
use crate::{Error, Result};

pub const COLUMNS_MAX: usize = 4096;
/// Every row takes room in every column, so a little JSON with many rare fields can fill the memory.
const CELLS_MAX: usize = 50_000_000;
/// Where the records that follow can wait for another frame, they do from this size on.
const CELLS_ENOUGH: usize = sized(2_000_000, 400);

/// What is wrong with some rows, by their place.
pub type Faults = Vec<(usize, Error)>;

#[derive(Clone)]
pub enum Values {
    /// Text, and how to read it if the feed has a schema that says.
    Cells(Cells, Option<Reading>),
    /// Already in a type that tables store.
    Typed(ArrayRef),
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub values: Values,
    /// The rows that did not send it. Their values are null.
    pub unsent: Option<BooleanArray>,
}

impl Column {
    pub fn of_cells(name: String, cells: Cells, reading: Option<Reading>) -> Self {
        Self { name, unsent: cells.unsent(), values: Values::Cells(cells, reading) }
    }

    pub fn text(&self) -> Result<StringArray> {
        match &self.values {
            Values::Cells(cells, _) => Ok(cells.text().clone()),
            Values::Typed(array) => types::to_text(array),
        }
    }

    /// An array that is null where this column is.
    pub fn array(&self) -> &dyn Array {
        match &self.values {
            Values::Cells(cells, _) => cells.text(),
            Values::Typed(array) => array.as_ref(),
        }
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let values = match &self.values {
            Values::Cells(cells, reading) => Values::Cells(cells.filter(keep)?, reading.clone()),
            Values::Typed(array) => Values::Typed(filter(array, keep)?),
        };
        let unsent = self.unsent.as_ref().map(|unsent| filter(unsent, keep)).transpose()?;
        Ok(Self { name: self.name.clone(), values, unsent: unsent.map(|unsent| unsent.to_data().into()) })
    }
}

#[derive(Clone)]
pub struct Frame {
    pub columns: Vec<Column>,
    /// For each row, the line of its input.
    pub lines: Vec<u64>,
}

impl Frame {
    pub fn of_batch(batch: &RecordBatch, first_line: u64) -> Result<Self> {
        check_width(batch.num_columns())?;
        let column = |(field, array): (&Arc<arrow::datatypes::Field>, &ArrayRef)| {
            let values = typing::storable(array).map_err(|error| error.at(format!("column `{}`", field.name())))?;
            let values = match values.data_type() {
                arrow::datatypes::DataType::Null => Values::Cells(Cells::nulls(values.len()), None),
                _ => Values::Typed(values),
            };
            Ok(Column { name: field.name().clone(), values, unsent: None })
        };
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(column).collect::<Result<_>>()?;
        Ok(Self { columns, lines: (first_line..first_line + batch.num_rows() as u64).collect() })
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// The column with this name, in any case.
    pub fn find(&self, name: &str) -> Option<&Column> {
        let name = folded(name);
        self.columns.iter().find(|column| folded(&column.name) == name)
    }

    /// The same, for a column that `setting` names and that must be there.
    pub fn require(&self, name: &str, setting: &str) -> Result<&Column> {
        self.find(name).ok_or_else(|| {
            let nearest = suggest(name, self.columns.iter().map(|column| column.name.as_str()));
            Error::input(format!("there is no column `{name}`, which `{setting}` names")).hint(nearest)
        })
    }

    /// The text of the column with this name, which is all null if there is none.
    pub fn text_or_nulls(&self, name: &str) -> Result<StringArray> {
        self.find(name).map_or_else(|| Ok(StringArray::new_null(self.len())), Column::text)
    }

    pub fn remove(&mut self, name: &str) {
        let name = folded(name);
        self.columns.retain(|column| folded(&column.name) != name);
    }
}

pub fn check_width(columns: usize) -> Result<()> {
    match columns > COLUMNS_MAX {
        true => Err(Error::input(format!("there are over {COLUMNS_MAX} columns"))
            .hint("nest the varying fields in one JSON column")),
        false => Ok(()),
    }
}

/// The fields of one record.
pub trait Row {
    fn for_each(&self, field: impl FnMut(&str, Cell<'_>));
}

impl Row for Json<'_> {
    #[inline]
    fn for_each(&self, mut field: impl FnMut(&str, Cell<'_>)) {
        self.fields().for_each(|(name, value)| field(&name, Cell::of_json(value)));
    }
}

impl Row for [(Cow<'_, str>, Cell<'_>)] {
    fn for_each(&self, mut field: impl FnMut(&str, Cell<'_>)) {
        self.iter().for_each(|(name, cell)| field(name, cell.borrowed()));
    }
}

/// Gathers records whose fields may differ from one to the next.
#[derive(Default)]
pub struct FrameBuilder {
    columns: indexmap::IndexMap<String, CellsBuilder, foldhash::fast::RandomState>,
    lines: Vec<u64>,
}

/// For names of the usual lengths, two overlapping words are quicker than a call to `memcmp`.
#[inline(always)]
fn is_same_name(a: &str, b: &str) -> bool {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    match a.len() {
        length if length != b.len() => false,
        4..8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        _ => a == b,
    }
}

impl FrameBuilder {
    pub fn push(&mut self, line: u64, row: &(impl Row + ?Sized)) -> Result<()> {
        let (index, width, mut next) = (self.lines.len(), self.columns.len(), 0);
        if self.is_too_sparse() {
            // `finish` fails, since no one record is to blame.
            return Ok(());
        }
        row.for_each(
            #[inline(always)]
            |name, cell| {
                // Records nearly always list their fields in the same order.
                let expected = self.columns.get_index(next).is_some_and(|(expected, _)| is_same_name(expected, name));
                if let Some(place) = if expected { Some(next) } else { self.place_of(name) } {
                    self.columns[place].set(index, &cell);
                    next = place + 1;
                }
            },
        );
        check_width(self.columns.len()).inspect_err(|_| {
            self.columns.truncate(width);
            self.columns.values_mut().for_each(|cells| cells.truncate(index));
        })?;
        self.lines.push(line);
        Ok(())
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.lines.len() * self.columns.len() >= CELLS_ENOUGH
    }

    fn is_too_sparse(&self) -> bool {
        self.lines.len() * self.columns.len() > CELLS_MAX
    }

    /// `None` once there are too many columns to add another.
    #[cold]
    fn place_of(&mut self, name: &str) -> Option<usize> {
        let has_room = self.columns.len() <= COLUMNS_MAX;
        self.columns
            .get_index_of(name)
            .or_else(|| has_room.then(|| self.columns.insert_full(name.to_owned(), CellsBuilder::default()).0))
    }

    /// Whether the newest row has another value in this column.
    pub fn last_contradicts(&self, name: &str, cell: &Cell<'_>) -> bool {
        self.columns
            .get(name)
            .zip(self.lines.len().checked_sub(1))
            .is_some_and(|(cells, row)| cells.contradicts(row, cell))
    }

    pub fn finish(&mut self, reading: impl Fn(&str) -> Option<Reading>) -> Result<Frame> {
        if self.is_too_sparse() {
            let (rows, columns) = (self.lines.len(), self.columns.len());
            return Err(Error::input(format!("{rows} small records have {columns} different fields among them"))
                .hint("nest the varying fields in one JSON column, or split the file"));
        }
        let Self { columns, lines } = std::mem::take(self);
        let column = |(name, cells): (String, CellsBuilder)| {
            let reading = reading(&name);
            Ok(Column::of_cells(name, cells.finish(lines.len())?, reading))
        };
        Ok(Frame { columns: columns.into_iter().map(column).collect::<Result<_>>()?, lines })
    }
}
