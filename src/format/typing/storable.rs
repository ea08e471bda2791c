//! From any Arrow type to one that Delta has, keeping every value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::DataType::*;
use arrow::datatypes::{DataType, Date32Type, Field, Int64Type, TimeUnit, TimestampMicrosecondType};

use super::scalars::exact_text;
use crate::Result;
use crate::change::columns::stored_name;
use crate::change::time::{self, Unit};
use crate::change::types::{self, DECIMAL_DIGITS_MAX};

/// A column with no type at all stays as it is, for the caller to treat as untyped.
pub fn storable(array: &ArrayRef) -> Result<ArrayRef> {
    let to = |data_type: DataType| {
        Ok(cast_with_options(array, &data_type, &CastOptions { safe: false, ..Default::default() })?)
    };
    match array.data_type() {
        Null | Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Utf8 | Binary => Ok(array.clone()),
        UInt8 => to(Int16),
        UInt16 => to(Int32),
        UInt32 | Duration(_) => to(Int64),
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
        Date32 => {
            let (first, last) = ((time::FIRST / time::DAY) as i32, (time::LAST / time::DAY) as i32);
            Ok(Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(|days| days.clamp(first, last))))
        }
        Date64 => storable(&to(Date32)?),
        Timestamp(unit, zone) => timestamps(array, *unit, zone.is_some()),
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

fn timestamps(array: &ArrayRef, unit: TimeUnit, zoned: bool) -> Result<ArrayRef> {
    let unit = match unit {
        TimeUnit::Second => Unit::Seconds,
        TimeUnit::Millisecond => Unit::Millis,
        TimeUnit::Microsecond => Unit::Micros,
        TimeUnit::Nanosecond => Unit::Nanos,
    };
    let counts = cast(array, &Int64)?;
    let counts = counts.as_primitive::<Int64Type>();
    if unit == Unit::Nanos && counts.iter().flatten().any(|count| unit.instant(count).spare_nanos > 0) {
        return Ok(Arc::new(
            counts.iter().map(|count| exact_text(unit.instant(count?), zoned)).collect::<StringArray>(),
        ));
    }
    let micros = counts.unary::<_, TimestampMicrosecondType>(|count| unit.instant(count).micros);
    Ok(Arc::new(micros.with_timezone_opt(zoned.then_some("UTC"))))
}
