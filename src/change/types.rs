//! The types that tables store, and the rules for moving values between them without loss.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::DataType::{
    Binary, Boolean, Date32, Decimal128, Float32, Float64, Int8, Int16, Int32, Int64, List, Struct, Timestamp, Utf8,
};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use arrow::json::writer::{EncoderOptions, make_encoder};

use super::number::Number;
use crate::{Error, Result};

pub const DECIMAL_DIGITS_MAX: u8 = 38;

pub fn timestamp() -> DataType {
    Timestamp(TimeUnit::Microsecond, None)
}

pub fn timestamptz() -> DataType {
    Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn list_of(element: DataType) -> DataType {
    List(Arc::new(Field::new("element", element, true)))
}

/// A type under the name that `types` in the config gives it.
pub fn name(data_type: &DataType) -> String {
    match data_type {
        Boolean => "boolean".into(),
        Int8 | Int16 | Int32 => "int".into(),
        Int64 => "bigint".into(),
        Float32 | Float64 => "double".into(),
        Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        Utf8 => "text".into(),
        Binary => "binary".into(),
        Date32 => "date".into(),
        Timestamp(_, None) => "timestamp".into(),
        Timestamp(..) => "timestamptz".into(),
        List(element) => format!("list of {}", name(element.data_type())),
        Struct(_) => "struct".into(),
        other => other.to_string(),
    }
}

/// The digits before and after the point that an exact number type has room for.
fn room(data_type: &DataType) -> Option<(u8, u8)> {
    match *data_type {
        Int8 => Some((3, 0)),
        Int16 => Some((5, 0)),
        Int32 => Some((10, 0)),
        Int64 => Some((19, 0)),
        Decimal128(precision, scale) => Some((precision.saturating_sub(scale as u8), scale as u8)),
        _ => None,
    }
}

/// The type most likely to hold values of both types. [`convert`] then judges the values.
pub fn widest(a: &DataType, b: &DataType) -> Option<DataType> {
    let one_way = |narrow: &DataType, wide: &DataType| match (narrow, wide) {
        _ if narrow == wide => Some(wide.clone()),
        _ if narrow.is_integer() && wide.is_integer() => (room(narrow) < room(wide)).then(|| wide.clone()),
        // MySQL's BOOLEAN is an integer in a snapshot and a boolean in the stream.
        (Boolean, _) if wide.is_integer() => Some(wide.clone()),
        (_, Decimal128(..)) => room(narrow).zip(room(wide)).map(|(a, b)| {
            let scale = a.1.max(b.1);
            Decimal128((a.0.max(b.0) + scale).min(DECIMAL_DIGITS_MAX), scale as i8)
        }),
        (_, Float32 | Float64) if narrow.is_numeric() => Some(Float64),
        (Date32, Timestamp(..)) | (Timestamp(_, None), Timestamp(_, Some(_))) => Some(wide.clone()),
        (_, Utf8) if *narrow != Binary => Some(Utf8),
        (List(a), List(b)) => widest(a.data_type(), b.data_type()).map(list_of),
        _ => None,
    };
    match (a, b) {
        (Struct(a), Struct(b)) => widest_struct(a, b),
        _ => one_way(a, b).or_else(|| one_way(b, a)),
    }
}

fn widest_struct(a: &Fields, b: &Fields) -> Option<DataType> {
    let added = b.iter().filter(|field| a.find(field.name()).is_none());
    let widened = a.iter().chain(added).map(|field| {
        let other = b.find(field.name()).map_or(field, |(_, other)| other);
        Some(Field::new(field.name(), widest(field.data_type(), other.data_type())?, true))
    });
    widened.collect::<Option<Fields>>().map(Struct)
}

/// Converts values to a type from [`widest`], or fails if any one of them would change.
pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let lossy = || Error::stopped(format!("{} values do not all fit in {}", name(array.data_type()), name(to)));
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(array.clone()),
        _ if array.logical_null_count() == array.len() => Ok(new_null_array(to, array.len())),
        // A source prints a decimal(10,2) as 1.50. The widest precision is inference's, whose scale is not the source's.
        (Decimal128(..DECIMAL_DIGITS_MAX, _), Utf8) => Ok(cast(array, to)?),
        (_, Utf8) => Ok(Arc::new(to_text(array)?)),
        (List(_), List(element)) => {
            let list = array.as_list::<i32>();
            let values = convert(list.values(), element.data_type())?;
            Ok(Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), values, list.nulls().cloned())?))
        }
        (Struct(_), Struct(fields)) => {
            let old = array.as_struct();
            let children = fields.iter().map(|field| match old.column_by_name(field.name()) {
                Some(child) => convert(child, field.data_type()),
                None => Ok(new_null_array(field.data_type(), old.len())),
            });
            Ok(Arc::new(StructArray::try_new(fields.clone(), children.collect::<Result<_>>()?, old.nulls().cloned())?))
        }
        // Through text, so that the float 1.1 becomes the double 1.1 and not 1.100000023841858.
        (_, Float64) => {
            let text = to_text(array)?;
            let exact = text.iter().flatten().filter_map(Number::parse).all(|number| number.survives_as_double());
            if exact { Ok(cast(&text, to)?) } else { Err(lossy()) }
        }
        _ => cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() }).map_err(|_| lossy()),
    }
}

/// Values as text, with one spelling for each: numbers without idle zeros, nested values as JSON.
pub fn to_text(array: &ArrayRef) -> Result<StringArray> {
    match array.data_type() {
        Binary => Ok(array.as_binary::<i32>().iter().map(|bytes| bytes.map(hex::encode)).collect()),
        nested if nested.is_nested() => to_json(array),
        Decimal128(..) | Float32 | Float64 => {
            let plain = cast(array, &Utf8)?;
            Ok(plain.as_string::<i32>().iter().map(|text| text.map(canonical_number)).collect())
        }
        _ => Ok(cast(array, &Utf8)?.as_string().clone()),
    }
}

/// A number in its one spelling. One that is too long to write out stays as it is.
pub fn canonical_number(text: &str) -> String {
    let canonical = Number::parse(text).map(|number| number.canonical());
    canonical.filter(|canonical| canonical.len() <= text.len().max(80)).unwrap_or_else(|| text.to_owned())
}

fn to_json(array: &ArrayRef) -> Result<StringArray> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, array, &options)?;
    let encoded = (0..array.len()).map(|row| {
        array.is_valid(row).then(|| {
            let mut json = Vec::new();
            encoder.encode(row, &mut json);
            String::from_utf8_lossy(&json).into_owned()
        })
    });
    Ok(encoded.collect())
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float32Array, Int64Array};
    use arrow::datatypes::Float64Type;

    use super::*;

    #[test]
    fn types_widen_the_same_in_either_order() {
        let cases = [
            (Int32, Int64, Some(Int64)),
            (Boolean, Int16, Some(Int16)),
            (Int64, Decimal128(6, 2), Some(Decimal128(21, 2))),
            (Decimal128(38, 0), Decimal128(10, 4), Some(Decimal128(38, 4))),
            (Int32, Float32, Some(Float64)),
            (Date32, timestamp(), Some(timestamp())),
            (Int32, Utf8, Some(Utf8)),
            (list_of(Int32), list_of(Int64), Some(list_of(Int64))),
            (Int64, timestamp(), None),
            (Binary, Utf8, None),
        ];
        for (a, b, wide) in cases {
            assert_eq!(widest(&a, &b), wide);
            assert_eq!(widest(&b, &a), wide);
        }
    }

    #[test]
    fn a_declared_decimal_keeps_its_scale_as_text_but_has_one_canonical_spelling() {
        let price = cast(&StringArray::from(vec!["1.5"]), &Decimal128(10, 2)).unwrap();
        assert_eq!(convert(&price, &Utf8).unwrap().as_string::<i32>().value(0), "1.50");
        assert_eq!(to_text(&price).unwrap().value(0), "1.5");
    }

    #[test]
    fn a_conversion_is_judged_on_its_values() {
        let integers = |value| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
        assert!(convert(&integers(1 << 53), &Float64).is_ok());
        assert!(convert(&integers((1 << 53) + 1), &Float64).is_err());
        assert!(convert(&integers(1000), &Decimal128(4, 2)).is_err());
        let double = convert(&(Arc::new(Float32Array::from(vec![1.1])) as ArrayRef), &Float64).unwrap();
        assert_eq!(double.as_primitive::<Float64Type>().value(0), 1.1);
    }
}
