//! Reading one value of each plain type from text. No fault quotes the value, which could be masked.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, PrimitiveArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Cells, CellsBuilder, Kind};
use crate::change::number::{Number, integer, unscaled_text};
use crate::change::time::{self, Tz};
use crate::change::types;
use crate::config::DecimalText;
use crate::format::Faults;
use crate::format::json::{Json, Tape};
use crate::{Error, Result};

pub struct Column<'a> {
    pub cells: &'a Cells,
    pub faults: &'a mut Faults,
}

impl Column<'_> {
    pub fn plain(&mut self, data_type: &DataType, zone: Tz) -> Result<ArrayRef> {
        Ok(match data_type {
            DataType::Boolean => Arc::new(self.each(data_type, |_, text| boolean(text)).collect::<BooleanArray>()),
            DataType::Int8 => self.integers::<Int8Type>(),
            DataType::Int16 => self.integers::<Int16Type>(),
            DataType::Int32 => self.integers::<Int32Type>(),
            DataType::Int64 => self.integers::<Int64Type>(),
            DataType::Float32 => self.primitives::<Float32Type>(data_type, |_, text| float(text)),
            DataType::Float64 => self.primitives::<Float64Type>(data_type, |_, text| float(text)),
            &DataType::Decimal128(precision, scale) => {
                self.decimals(precision, scale as u8, Some(DecimalText::Digits))?
            }
            DataType::Date32 | DataType::Timestamp(..) => {
                self.times(data_type, |_, text| super::times::parse(text, data_type, zone))
            }
            DataType::Binary => self.bytes(binary),
            DataType::Utf8 => Arc::new(self.text()),
            nested => super::Reading::of_arrow(nested).read(self.cells, zone, self.faults)?,
        })
    }

    pub fn bytes(&mut self, read: impl Fn(&str) -> Option<Vec<u8>>) -> ArrayRef {
        Arc::new(self.each(&DataType::Binary, |_, text| read(text)).collect::<BinaryArray>())
    }

    /// An empty string is null in every type but text and binary, and so is a zero date.
    #[inline]
    pub fn each<T>(
        &mut self,
        data_type: &DataType,
        read: impl Fn(Kind, &str) -> Option<T>,
    ) -> impl Iterator<Item = Option<T>> {
        let empty_is_null = *data_type != DataType::Binary;
        self.cells.iter().enumerate().map(move |(row, (kind, text))| {
            if kind <= Kind::Unsent || (empty_is_null && text.is_empty()) {
                return None;
            }
            let value = read(kind, text.trim_ascii());
            if value.is_none() && !(data_type.is_temporal() && time::is_zero_date(text)) {
                self.faults.push((row, misfit(data_type, text)));
            }
            value
        })
    }

    #[inline]
    pub fn primitives<T: ArrowPrimitiveType>(
        &mut self,
        data_type: &DataType,
        read: impl Fn(Kind, &str) -> Option<T::Native>,
    ) -> ArrayRef {
        let mut valid = Vec::with_capacity(self.cells.kinds().len());
        let values: Vec<_> = self
            .each(data_type, read)
            .inspect(|value| valid.push(value.is_some()))
            .map(Option::unwrap_or_default)
            .collect();
        let nulls = valid.contains(&false).then(|| NullBuffer::from(valid));
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type.clone()))
    }

    fn integers<T: ArrowPrimitiveType<Native: TryFrom<i64>>>(&mut self) -> ArrayRef {
        // MySQL's BOOLEAN is a number in a snapshot, and JSON's `true` or `false` after it. Words in text are no flag.
        let flag =
            |kind, text: &str| text.parse::<bool>().ok().filter(|_| matches!(kind, Kind::Boolean | Kind::Number));
        self.primitives::<T>(&T::DATA_TYPE, |kind, text| {
            integer(text).or_else(|| flag(kind, text).map(i64::from))?.try_into().ok()
        })
    }

    /// JSON numbers take their one spelling, so that a column which turns to text later reads the same.
    fn text(&self) -> StringArray {
        if !self.cells.kinds().contains(&Kind::Number) {
            return self.cells.text().clone();
        }
        let spelt = |(kind, text): (Kind, &str)| match kind {
            Kind::Number => Some(types::canonical_number(text)),
            _ => (kind > Kind::Unsent).then(|| text.to_owned()),
        };
        self.cells.iter().map(spelt).collect()
    }

    pub fn decimals(&mut self, precision: u8, scale: u8, written: Option<DecimalText>) -> Result<ArrayRef> {
        // One string that can only be read in one way settles it for its neighbours.
        let strings = || self.cells.iter().filter(|(kind, text)| *kind == Kind::Text && !text.is_empty());
        let written = written.or_else(|| strings().find_map(|(_, text)| decimal_text(text)));
        if written.is_none() {
            let undecided = || {
                Error::input("could be digits or base64").hint(format!(
                    "say which in `types`: \"decimal({precision},{scale},digits)\" or \"decimal({precision},{scale},base64)\""
                ))
            };
            let rows =
                self.cells.iter().enumerate().filter(|(_, (kind, text))| *kind == Kind::Text && !text.is_empty());
            self.faults.extend(rows.map(|(row, _)| (row, undecided())));
        }
        let data_type = DataType::Decimal128(precision, scale as i8);
        let limit = 10_i128.pow(precision.into());
        Ok(self.primitives::<Decimal128Type>(&data_type, |kind, text| match kind {
            Kind::Text if written == Some(DecimalText::Base64) && decimal_text(text) != Some(DecimalText::Digits) => {
                small_integer(&BASE64_STANDARD.decode(text).ok()?).filter(|value| value.unsigned_abs() < limit as u128)
            }
            Kind::Nested => {
                Number::parse(&variable_decimal(Tape::default().parse(text).ok()?)?)?.unscaled(precision, scale)
            }
            _ => Number::parse(text)?.unscaled(precision, scale),
        }))
    }

    /// MySQL's `BIGINT UNSIGNED`, whose upper half Debezium wraps round into negative numbers.
    pub fn unsigned(&mut self) -> ArrayRef {
        self.primitives::<Decimal128Type>(&DataType::Decimal128(20, 0), |_, text| {
            text.parse().ok().or(integer(text).map(i64::cast_unsigned)).map(i128::from)
        })
    }
}

/// Debezium writes a bit string with its last byte first, and may leave out the zeros in front.
pub fn bits(text: &str, length: usize) -> Option<Vec<u8>> {
    let mut bytes = BASE64_STANDARD.decode(text).ok()?;
    bytes.resize(bytes.len().max(length.div_ceil(8)), 0);
    bytes.reverse();
    Some(bytes)
}

fn misfit(data_type: &DataType, text: &str) -> Error {
    let name = types::name(data_type);
    let hint = match data_type {
        DataType::Timestamp(..) | DataType::Date32 if Number::parse(text).is_some() => {
            format!(
                "give its unit in `types`, as in \"{name}(ms)\", or \"{name}(spreadsheet)\" for a spreadsheet's days"
            )
        }
        DataType::Timestamp(..) | DataType::Date32 if time::parse(text, time::UTC).is_some() => {
            "it is more precise than that: set the column to \"text\" in `types`, then run `silt rebuild`".to_owned()
        }
        DataType::Timestamp(..) | DataType::Date32 => {
            "write dates year first, or set the source's `dates` to \"day-first\" or \"month-first\"".to_owned()
        }
        _ => "mend the value, or give the column a type that holds it in `types`".to_owned(),
    };
    Error::input(format!("does not fit {name}")).hint(hint)
}

pub fn boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(["true", "t", "1", "yes", "y"]) {
        Some(true)
    } else {
        among(["false", "f", "0", "no", "n"]).then_some(false)
    }
}

/// A number that is too large for the type is refused, and not made infinite.
fn float<T: std::str::FromStr + Into<f64> + Copy>(text: &str) -> Option<T> {
    let value: T = text.parse().ok().or_else(|| not_finite(text)?.parse().ok())?;
    (value.into().is_finite() || !text.contains(|c: char| c.is_ascii_digit())).then_some(value)
}

/// JSON's usual word for one of those of PostgreSQL and Debezium.
fn not_finite(text: &str) -> Option<&'static str> {
    match text {
        "NaN" | "NAN" => Some("NaN"),
        "Infinity" | "POSITIVE_INFINITY" => Some("Infinity"),
        "-Infinity" | "NEGATIVE_INFINITY" => Some("-Infinity"),
        _ => None,
    }
}

fn binary(text: &str) -> Option<Vec<u8>> {
    // Base64 may start with `0x` too, but is then hardly ever all hex digits.
    let hex = text.strip_prefix("\\x").or_else(|| text.strip_prefix("0x")).and_then(|digits| hex::decode(digits).ok());
    hex.or_else(|| BASE64_STANDARD.decode(text).ok())
}

/// Which form a decimal's string is in, if it is valid in only one.
fn decimal_text(text: &str) -> Option<DecimalText> {
    let could_be_base64 = text.len().is_multiple_of(4) && !text.contains(['.', '-']);
    match Number::parse(text) {
        Some(_) if could_be_base64 => None,
        Some(_) => Some(DecimalText::Digits),
        None => Some(DecimalText::Base64),
    }
}

/// A big-endian two's-complement integer.
fn small_integer(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(*bytes.first()? >> 7);
    bytes.iter().try_fold(sign, |value, &byte| value.checked_mul(256)?.checked_add(byte.into()))
}

/// The digits of `{"scale": 2, "value": "BNI="}`.
fn variable_decimal(json: Json<'_>) -> Option<String> {
    unscaled_text(&BASE64_STANDARD.decode(json.get("value")?.text().as_bytes()).ok()?, json.get("scale")?.integer()?)
}

/// Whether every value is a scale and its bytes. With no schema, that form alone says that it is a number.
pub fn are_variable_decimals(cells: &Cells) -> bool {
    let mut tape = Tape::default();
    let mut is_decimal =
        |text: &str| tape.parse(text).is_ok_and(|json| json.fields().count() == 2 && variable_decimal(json).is_some());
    cells.kinds().contains(&Kind::Nested)
        && cells.iter().all(|(kind, text)| kind <= Kind::Unsent || (kind == Kind::Nested && is_decimal(text)))
}

/// The digits of Kafka Connect decimals that no declared type holds: in base64 at `scale`, or each with its own.
pub fn loose_decimals(cells: &Cells, scale: Option<i64>, faults: &mut Faults) -> Result<Cells> {
    let (mut numbers, mut tape) = (CellsBuilder::default(), Tape::default());
    for (row, (kind, text)) in cells.iter().enumerate() {
        let digits = match (kind, scale) {
            (Kind::Nested, _) => tape.parse(text).ok().and_then(variable_decimal),
            (Kind::Text, Some(scale)) => {
                BASE64_STANDARD.decode(text).ok().and_then(|bytes| unscaled_text(&bytes, scale))
            }
            (Kind::Text, None) if Number::parse(text).is_some() => Some(text.to_owned()),
            (Kind::Text, None) if let Some(word) = not_finite(text) => Some(word.to_owned()),
            _ => {
                numbers.set_bytes(row, kind, text.as_bytes());
                continue;
            }
        };
        match digits {
            Some(digits) => numbers.set_bytes(row, Kind::Number, digits.as_bytes()),
            None => faults.push((row, Error::input("is not a decimal as its schema describes it"))),
        }
    }
    numbers.finish(cells.kinds().len())
}
