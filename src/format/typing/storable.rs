//! From any Arrow type to one that Delta has, keeping every value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StringArray, StructArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::DataType::*;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
    TimestampMicrosecondType,
};

use super::times::NANO_DURATION;
use crate::change::columns::stored_name;
use crate::change::time::{self, Unit};
use crate::change::types::{self, DECIMAL_DIGITS_MAX};
use crate::{Error, Result};

/// A column with no type at all stays as it is, for the caller to treat as untyped.
pub fn storable(array: &ArrayRef) -> Result<ArrayRef> {
    let to = |data_type: DataType| -> Result<ArrayRef> {
        Ok(cast_with_options(array, &data_type, &CastOptions { safe: false, ..Default::default() })?)
    };
    match array.data_type() {
        Null | Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Utf8 | Binary => Ok(array.clone()),
        UInt8 => to(Int16),
        UInt16 => to(Int32),
        UInt32 => to(Int64),
        Duration(unit) => durations(&counts(array)?, unit_of(*unit)),
        Time32(unit) | Time64(unit) => {
            let spell = |count: Option<i64>| Some(time::clock_text(unit_of(*unit).nanos(count?)));
            Ok(Arc::new(counts(array)?.iter().map(spell).collect::<StringArray>()))
        }
        Interval(_) => {
            let intervals = to(Interval(IntervalUnit::MonthDayNano))?;
            let texts = intervals.as_primitive::<IntervalMonthDayNanoType>().iter().map(|interval| {
                interval.map(|own| time::interval_text(own.months.into(), own.days.into(), own.nanoseconds.into()))
            });
            Ok(Arc::new(texts.collect::<StringArray>()))
        }
        UInt64 => to(Decimal128(20, 0)),
        Float16 => to(Float32),
        LargeBinary | BinaryView | FixedSizeBinary(_) => to(Binary),
        &(Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale))
            if precision <= DECIMAL_DIGITS_MAX && scale >= 0 =>
        {
            to(Decimal128(precision, scale))
        }
        Date32 => Ok(Arc::new(array.as_primitive::<Date32Type>().try_unary::<_, Date32Type, Error>(|days| {
            Ok(micros(days.into(), Unit::Days)?.div_euclid(time::DAY) as i32)
        })?)),
        Date64 => storable(&to(Date32)?),
        Timestamp(unit, zone) => timestamps(&counts(array)?, unit_of(*unit), zone.is_some()),
        Dictionary(_, values) => storable(&to(values.as_ref().clone())?),
        LargeList(element) | FixedSizeList(element, _) | ListView(element) | LargeListView(element) => {
            storable(&to(List(element.clone()))?)
        }
        List(_) | Struct(_) => map_children(
            array,
            &|child| match storable(child)? {
                untyped if *untyped.data_type() == Null => Ok(cast(&untyped, &Utf8)?),
                typed => Ok(typed),
            },
            stored_name,
        ),
        _ => Ok(Arc::new(types::to_text(&with_text_keys(array)?)?)),
    }
}

/// A map becomes a JSON object, whose names are text.
fn with_text_keys(array: &ArrayRef) -> Result<ArrayRef> {
    if matches!(array.data_type(), List(_) | Struct(_)) {
        return map_children(array, &with_text_keys, str::to_owned);
    }
    let Some(map) = array.as_map_opt() else { return Ok(array.clone()) };
    let (keys, values): (ArrayRef, _) = (Arc::new(types::to_text(map.keys())?), with_text_keys(map.values())?);
    let fields = [Field::new("key", Utf8, false), Field::new("value", values.data_type().clone(), true)];
    let entries = StructArray::try_new(fields.to_vec().into(), vec![keys, values], None)?;
    let field = Arc::new(Field::new("entries", entries.data_type().clone(), false));
    Ok(Arc::new(MapArray::try_new(field, map.offsets().clone(), entries, map.nulls().cloned(), false)?))
}

/// An array that Arrow's JSON writer spells so that `Reading::of_arrow` reads it back unchanged.
pub fn for_json(array: &ArrayRef) -> Result<ArrayRef> {
    if matches!(array.data_type(), List(_) | Struct(_)) {
        return map_children(array, &for_json, str::to_owned);
    }
    let array = storable(array)?;
    match array.data_type() {
        Binary => Ok(Arc::new(
            array
                .as_binary::<i32>()
                .iter()
                .map(|bytes| Some(format!("\\x{}", hex::encode(bytes?))))
                .collect::<StringArray>(),
        )),
        // The writer would turn NaN and the infinities into null.
        Float32 | Float64 => Ok(cast(&array, &Utf8)?),
        _ => Ok(array),
    }
}

fn map_children(
    array: &ArrayRef,
    change: &dyn Fn(&ArrayRef) -> Result<ArrayRef>,
    rename: fn(&str) -> String,
) -> Result<ArrayRef> {
    if let Some(list) = array.as_list_opt::<i32>() {
        let values = change(list.values())?;
        let element = Arc::new(Field::new("element", values.data_type().clone(), true));
        return Ok(Arc::new(ListArray::try_new(element, list.offsets().clone(), values, list.nulls().cloned())?));
    }
    let old = array.as_struct();
    let children = old.columns().iter().map(change).collect::<Result<Vec<_>>>()?;
    let fields = old
        .fields()
        .iter()
        .zip(&children)
        .map(|(field, child)| Field::new(rename(field.name()), child.data_type().clone(), true));
    Ok(Arc::new(StructArray::try_new_with_length(fields.collect(), children, old.nulls().cloned(), old.len())?))
}

fn unit_of(unit: TimeUnit) -> Unit {
    match unit {
        TimeUnit::Second => Unit::Seconds,
        TimeUnit::Millisecond => Unit::Millis,
        TimeUnit::Microsecond => Unit::Micros,
        TimeUnit::Nanosecond => Unit::Nanos,
    }
}

fn counts(array: &ArrayRef) -> Result<Int64Array> {
    let own = if matches!(array.data_type(), Time32(_)) { &cast(array, &Int32)? } else { array };
    Ok(cast(own, &Int64)?.as_primitive().clone())
}

fn too_far() -> Error {
    Error::input("a time is over 260,000 years long or away").hint("mend the file, or write the column as text")
}

#[inline]
fn micros(count: i64, unit: Unit) -> Result<i64> {
    Ok(unit.exact(count).ok_or_else(too_far)?.micros)
}

fn timestamps(counts: &Int64Array, unit: Unit, zoned: bool) -> Result<ArrayRef> {
    if unit == Unit::Nanos && counts.iter().flatten().any(|count| unit.instant(count).spare_nanos > 0) {
        return Ok(Arc::new(counts.iter().map(|count| unit.exact(count?)?.text(zoned)).collect::<StringArray>()));
    }
    let times = counts.try_unary::<_, TimestampMicrosecondType, _>(|count| micros(count, unit))?;
    Ok(Arc::new(times.with_timezone_opt(zoned.then_some("UTC"))))
}

/// In microseconds, whatever their own unit.
fn durations(counts: &Int64Array, unit: Unit) -> Result<ArrayRef> {
    if unit == Unit::Nanos {
        return Ok(Arc::new(counts.unary::<_, Decimal128Type>(i128::from).with_data_type(NANO_DURATION)));
    }
    let in_micros = |count| i64::try_from(unit.nanos(count) / 1000).map_err(|_| too_far());
    Ok(Arc::new(counts.try_unary::<_, Int64Type, _>(in_micros)?))
}
