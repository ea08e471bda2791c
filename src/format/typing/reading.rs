//! How a column's text is to be read, as a feed's schema or the `types` setting declares it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::scalars::{self, Column};
use super::times::{self, Parts};
use super::{Cell, Cells, CellsBuilder, Kind};
use crate::change::time::{Tz, Unit};
use crate::change::types;
use crate::config::{ColumnType, DecimalText};
use crate::format::Faults;
use crate::format::json::{Json, Tape, Type};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// The usual text of a type.
    Plain(DataType),
    /// A decimal, in JSON strings of this form. `None` means that a feed could send either.
    Decimal(u8, u8, Option<DecimalText>),
    /// A Kafka Connect decimal whose scale varies, or that is declared too wide. Its values give its type.
    LooseDecimal(Option<i64>),
    /// A date or time, as text or as a count of a unit since 1970.
    Counted(DataType, Unit),
    /// A date or time as `types` asks for it.
    Chosen(ColumnType),
    /// One of Debezium's objects of years, hours and the like.
    Structured(Parts),
    /// A time with nanoseconds, which is kept as text if any of them would be lost.
    Exact(DataType),
    /// A count since midnight. Delta has no such type, so it is kept as `HH:MM:SS`.
    TimeOfDay(Unit),
    /// A length of time in nanoseconds. It is kept in microseconds, as all others are.
    NanoDuration,
    /// A 64-bit number that has no sign, but may be written with one.
    Unsigned,
    /// Debezium's bit string, of at least this many bits.
    Bits(usize),
    /// Bytes, known to be in this form.
    Base64,
    Hex,
    List(Box<Reading>),
    Struct(Vec<(String, Reading)>),
}

impl Reading {
    /// `connect` says that the feed may send decimals as Kafka Connect does, in base64.
    pub fn of_setting(setting: &ColumnType, connect: bool) -> Self {
        match &setting.data_type {
            &DataType::Decimal128(precision, scale) => Self::Decimal(
                precision,
                scale as u8,
                setting.decimal_text.or((!connect).then_some(DecimalText::Digits)),
            ),
            DataType::Date32 | DataType::Timestamp(..) => Self::Chosen(setting.clone()),
            data_type => Self::Plain(data_type.clone()),
        }
    }

    /// Reads back what `for_json` and Arrow's JSON writer make of a value of this type.
    pub fn of_arrow(data_type: &DataType) -> Self {
        let stored = super::storable(&arrow::array::new_empty_array(data_type))
            .map_or(DataType::Utf8, |empty| empty.data_type().clone());
        match (data_type, stored) {
            (DataType::List(element) | DataType::LargeList(element), _) => {
                Self::List(Box::new(Self::of_arrow(element.data_type())))
            }
            (DataType::Struct(fields), _) => Self::Struct(
                fields.iter().map(|field| (field.name().clone(), Self::of_arrow(field.data_type()))).collect(),
            ),
            (_, stored @ DataType::Timestamp(..)) => Self::Exact(stored),
            (_, DataType::Null) => Self::Plain(DataType::Utf8),
            (_, stored) => Self::Plain(stored),
        }
    }

    /// Gives a null, and a fault, for each cell that cannot be read. Zoneless times are in `zone`.
    pub fn read(&self, cells: &Cells, zone: Tz, faults: &mut Faults) -> Result<ArrayRef> {
        let mut column = Column { cells, faults };
        match self {
            Self::Plain(data_type) => column.plain(data_type, zone),
            Self::Decimal(precision, scale, written) => column.decimals(*precision, *scale, *written),
            Self::LooseDecimal(scale) => {
                let numbers = scalars::loose_decimals(cells, *scale, faults)?;
                Self::Plain(super::Evidence::of(&numbers, false).data_type()).read(&numbers, zone, faults)
            }
            Self::Counted(data_type, unit) => Ok(column.counted_times(data_type, *unit, zone)),
            Self::Chosen(setting) => Ok(column.chosen_times(setting, zone)),
            Self::Structured(parts) => parts.reading().read(&times::written_out(cells, *parts, faults)?, zone, faults),
            Self::Exact(data_type) => Ok(column.exact_times(data_type, zone)),
            Self::NanoDuration => Ok(column.nano_durations()),
            Self::Unsigned => Ok(column.unsigned()),
            Self::Bits(length) => Ok(column.bytes(|text| scalars::bits(text, *length))),
            Self::TimeOfDay(unit) => Ok(column.times_of_day(*unit)),
            Self::Base64 => Ok(column.bytes(|text| BASE64_STANDARD.decode(text).ok())),
            Self::Hex => Ok(column.bytes(|text| hex::decode(text.trim_start_matches("\\x")).ok())),
            Self::List(element) => read_lists(cells, element, zone, faults),
            Self::Struct(fields) => read_structs(cells, fields, zone, faults),
        }
    }

    /// For the one reading whose result is still text to infer from, that text.
    pub fn to_infer(&self, cells: &Cells, faults: &mut Faults) -> Result<Option<Cells>> {
        match self {
            Self::LooseDecimal(scale) => scalars::loose_decimals(cells, *scale, faults).map(Some),
            _ => Ok(None),
        }
    }
}

/// Calls `each` with every cell that holds JSON of the expected type, and says which did.
pub(super) fn for_each_nested(
    cells: &Cells,
    expected: Type,
    faults: &mut Faults,
    mut each: impl FnMut(usize, Json<'_>),
) -> NullBuffer {
    let mut tape = Tape::default();
    let valid = cells.iter().enumerate().map(|(row, (kind, text))| match tape.parse(text) {
        Ok(json) if json.kind() == expected => {
            each(row, json);
            true
        }
        _ => {
            let wanted = if expected == Type::Array { "is not a list" } else { "is not an object" };
            faults.extend((kind > Kind::Unsent).then(|| (row, Error::input(wanted))));
            false
        }
    });
    valid.collect()
}

fn read_lists(cells: &Cells, element: &Reading, zone: Tz, faults: &mut Faults) -> Result<ArrayRef> {
    let (mut elements, mut lengths) = (CellsBuilder::default(), vec![0; cells.text().len()]);
    let nulls = for_each_nested(cells, Type::Array, faults, |row, list| {
        lengths[row] = list.elements().map(|json| elements.push(&Cell::of_json(json))).count();
    });
    let (offsets, count, mut element_faults) = (OffsetBuffer::<i32>::from_lengths(lengths), elements.len(), Vec::new());
    let values = element.read(&elements.finish(count)?, zone, &mut element_faults)?;
    faults.extend(
        element_faults
            .into_iter()
            .map(|(index, error)| (offsets.partition_point(|&start| start as usize <= index) - 1, error)),
    );
    let DataType::List(field) = types::list_of(values.data_type().clone()) else { return Ok(values) };
    Ok(Arc::new(ListArray::try_new(field, offsets, values, Some(nulls))?))
}

fn read_structs(cells: &Cells, fields: &[(String, Reading)], zone: Tz, faults: &mut Faults) -> Result<ArrayRef> {
    let mut children: Vec<CellsBuilder> = fields.iter().map(|_| CellsBuilder::default()).collect();
    let nulls = for_each_nested(cells, Type::Object, faults, |row, object| {
        for ((name, _), child) in fields.iter().zip(&mut children) {
            child.set(row, &object.get(name).map_or(Cell::NULL, Cell::of_json));
        }
    });
    let (mut typed, mut arrays) = (Vec::new(), Vec::new());
    for ((name, reading), child) in fields.iter().zip(children) {
        let array = reading.read(&child.finish(nulls.len())?, zone, faults)?;
        typed.push(Field::new(crate::change::columns::stored_name(name), array.data_type().clone(), true));
        arrays.push(array);
    }
    Ok(Arc::new(StructArray::try_new(typed.into(), arrays, Some(nulls))?))
}
