//! Making an amendment to stored events: filling in a column's default, or moving its values to its new name.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar, StringArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and, is_not_null, is_null, nullif};
use arrow::datatypes::{Field, Int64Type, Schema, SchemaRef};

use super::columns::Columns;
use crate::Result;
use crate::change::columns::{ARRIVAL, OP, POSITION, SOURCE_TABLE, UNSENT, field};
use crate::change::time::Tz;
use crate::change::{Op, types, unsent};
use crate::format::Values;
use crate::format::typing::{Cells, Kind};
use crate::raw::column_log::{Amend, Amendment, OldValue};
use crate::raw::source_table::{Names, Reach};
use crate::raw::{column, with_columns};

pub struct Step<'a> {
    below: &'a str,
    reach: Reach<'a>,
    column: Field,
    work: Work,
}

enum Work {
    Fill(ArrayRef),
    MoveTo(Field),
}

impl<'a> Step<'a> {
    /// `None` if there is no value to give, or no column that holds one.
    pub fn of(amendment: &'a Amendment, reach: Reach<'a>, columns: &Columns, zone: Tz) -> Option<Self> {
        let typed = |id: &str| columns.get(id).filter(|known| !known.is_untyped());
        let known = typed(&amendment.column)?;
        let work = match &amendment.change {
            Amend::Fill(OldValue::Unknown) => None,
            Amend::Fill(OldValue::Text(text)) => {
                // MySQL's BOOLEAN is an integer, and Debezium may send it as either.
                let text = match text.as_str() {
                    "true" if known.data_type().is_numeric() => "1",
                    "false" if known.data_type().is_numeric() => "0",
                    text => text,
                };
                let value = Values::Cells(Cells::of_text(vec![text].into(), Kind::Bare), None);
                known.read(&value, zone).ok().map(Work::Fill)
            }
            Amend::MoveTo(new) => typed(new).map(|new| Work::MoveTo(new.field.clone())),
        };
        work.map(|work| Self { below: &amendment.below, reach, column: known.field.clone(), work })
    }

    /// The columns that it reads.
    pub fn schema(&self) -> SchemaRef {
        let target = if let Work::MoveTo(new) = &self.work { Some(new.clone()) } else { None };
        let names = self.reach.source_table.map(|_| SOURCE_TABLE);
        let own = [OP, POSITION, ARRIVAL, UNSENT].into_iter().chain(names).map(field);
        Arc::new(Schema::new([self.column.clone()].into_iter().chain(target).chain(own).collect::<Vec<_>>()))
    }

    /// Amends the events that are below the position, and arrived after `after`.
    pub fn apply(&self, events: &RecordBatch, after: i64) -> Result<RecordBatch> {
        let text = |name| column(events, name).map(|array| array.as_string::<i32>());
        let (ops, positions, names) = (text(OP)?, text(POSITION)?, text(UNSENT)?);
        let arrivals = column(events, ARRIVAL)?.as_primitive::<Int64Type>().values();
        let sources = Names::of(events);
        let is_old =
            |row: usize| arrivals[row] > after && positions.value(row) < self.below && self.reach.has(sources.get(row));
        let (name, values) = (self.column.name().as_str(), column(events, self.column.name())?);
        match &self.work {
            Work::Fill(value) => {
                let writes = |row: usize| !matches!(Op::parse(ops.value(row)), Some(Op::Delete | Op::Truncate));
                let old: BooleanArray = (0..events.num_rows()).map(|row| Some(is_old(row) && writes(row))).collect();
                with_columns(events, [(name, zip(&and(&old, &is_null(values)?)?, &Scalar::new(value), values)?)])
            }
            Work::MoveTo(new) => {
                let old: BooleanArray = (0..events.num_rows()).map(|row| Some(is_old(row))).collect();
                let moves = and(&old, &is_not_null(values)?)?;
                let moved = zip(&moves, &types::convert(values, new.data_type())?, column(events, new.name())?)?;
                let rename = |own: &str| if own == name { new.name().clone() } else { own.to_owned() };
                let names = names.iter().enumerate().map(|(row, names)| {
                    names.map(|names| if is_old(row) { unsent::renamed(names, rename) } else { names.to_owned() })
                });
                let names = Arc::new(names.collect::<StringArray>());
                with_columns(events, [(new.name().as_str(), moved), (name, nullif(values, &moves)?), (UNSENT, names)])
            }
        }
    }
}
