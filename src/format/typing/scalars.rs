//! Reading one value of each plain type from text. No fault quotes the value, which could be masked.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, PrimitiveArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, SecondsFormat};

use super::{Cells, CellsBuilder, Kind};
use crate::change::number::{Number, integer, unscaled_text};
use crate::change::time::{self, Form, Instant, Tz, Unit};
use crate::change::types;
use crate::config::DecimalText;
use crate::format::Faults;
use crate::format::json::Tape;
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
            DataType::Date32 | DataType::Timestamp(..) => self.times(data_type, None, zone, false)?,
            DataType::Binary => self.bytes(binary),
            DataType::Utf8 => Arc::new(self.text()),
            nested => super::Reading::of_arrow(nested).read(self.cells, zone, self.faults)?,
        })
    }

    pub fn bytes(&mut self, read: impl Fn(&str) -> Option<Vec<u8>>) -> ArrayRef {
        Arc::new(self.each(&DataType::Binary, |_, text| read(text)).collect::<BinaryArray>())
    }

    /// An empty string is null in every type but text and binary.
    #[inline]
    fn each<T>(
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
            if value.is_none() {
                self.faults.push((row, misfit(data_type, text)));
            }
            value
        })
    }

    #[inline]
    fn primitives<T: ArrowPrimitiveType>(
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
        self.primitives::<T>(&T::DATA_TYPE, |_, text| {
            integer(text).or_else(|| boolean(text).map(i64::from))?.try_into().ok()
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
            Kind::Nested => Number::parse(&variable_decimal(text, &mut Tape::default())?)?.unscaled(precision, scale),
            _ => Number::parse(text)?.unscaled(precision, scale),
        }))
    }

    /// With `exact`, a column that has digits below the microsecond becomes text.
    pub fn times(&mut self, data_type: &DataType, unit: Option<Unit>, zone: Tz, exact: bool) -> Result<ArrayRef> {
        let zoned = matches!(data_type, DataType::Timestamp(_, Some(_)));
        let read = |text: &str| match unit.and_then(|unit| Some((unit, integer(text)?))) {
            Some((Unit::Days, days)) if days < time::FIRST / time::DAY => Some(Unit::Days.instant(infinite_date(days))),
            Some((unit, count)) => Some(unit.instant(count)),
            None => time::parse_known(text, if zoned { zone } else { time::UTC }),
        };
        if *data_type == DataType::Date32 {
            let whole_day = |instant: &Instant| instant.micros % time::DAY == 0 || instant.micros == time::LAST;
            return Ok(self.primitives::<Date32Type>(data_type, |_, text| {
                Some(read(text).filter(whole_day)?.micros.div_euclid(time::DAY) as i32)
            }));
        }
        if exact && self.cells.iter().any(|(_, text)| read(text).is_some_and(|instant| instant.spare_nanos > 0)) {
            return Ok(Arc::new(
                self.each(data_type, |_, text| exact_text(read(text)?, zoned)).collect::<StringArray>(),
            ));
        }
        Ok(self.primitives::<TimestampMicrosecondType>(data_type, |_, text| Some(read(text)?.micros)))
    }

    pub fn times_of_day(&mut self, unit: Unit) -> ArrayRef {
        let per_second = 1_000_000_000 / Unit::instant(unit, 1000).micros.max(1).unsigned_abs();
        let spell = |text: &str| {
            let count = integer(text)?;
            let (seconds, nanos) =
                (count.unsigned_abs() / per_second, count.unsigned_abs() % per_second * (1_000_000_000 / per_second));
            let fraction = format!(".{nanos:09}");
            let sign = if count < 0 { "-" } else { "" };
            Some(format!(
                "{sign}{:02}:{:02}:{:02}{}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60,
                fraction.trim_end_matches('0').trim_end_matches('.')
            ))
        };
        Arc::new(self.each(&DataType::Int64, |_, text| spell(text)).collect::<StringArray>())
    }
}

/// Debezium overflows PostgreSQL's infinite dates into negative day counts, of which these two are +infinity.
fn infinite_date(days: i64) -> i64 {
    if matches!(days, -2_147_472_692 | -622_191_234) { i64::MAX } else { i64::MIN }
}

/// The same spelling that a stored timestamp gets when its column turns to text.
pub fn exact_text(instant: Instant, zoned: bool) -> Option<String> {
    let time =
        DateTime::from_timestamp_micros(instant.micros)? + chrono::Duration::nanoseconds(instant.spare_nanos.into());
    let text = time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
    Some(if zoned || instant.form == Form::Zoned { text } else { text.trim_end_matches('Z').to_owned() })
}

fn misfit(data_type: &DataType, text: &str) -> Error {
    let name = types::name(data_type);
    let hint = match data_type {
        DataType::Timestamp(..) if text.parse::<i64>().is_ok() => {
            format!("give its unit in `types`, as in \"{name}(ms)\"")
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

fn float<T: std::str::FromStr>(text: &str) -> Option<T> {
    match text {
        "POSITIVE_INFINITY" => "inf",
        "NEGATIVE_INFINITY" => "-inf",
        other => other,
    }
    .parse()
    .ok()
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
fn variable_decimal(text: &str, tape: &mut Tape) -> Option<String> {
    let json = tape.parse(text).ok()?;
    unscaled_text(&BASE64_STANDARD.decode(json.get("value")?.text().as_bytes()).ok()?, json.get("scale")?.integer()?)
}

/// The digits of Kafka Connect decimals that no declared type holds: in base64 at `scale`, or each with its own.
pub fn loose_decimals(cells: &Cells, scale: Option<i64>, faults: &mut Faults) -> Result<Cells> {
    let (mut numbers, mut tape) = (CellsBuilder::default(), Tape::default());
    for (row, (kind, text)) in cells.iter().enumerate() {
        let digits = match (kind, scale) {
            (Kind::Nested, _) => variable_decimal(text, &mut tape),
            (Kind::Text, Some(scale)) => {
                BASE64_STANDARD.decode(text).ok().and_then(|bytes| unscaled_text(&bytes, scale))
            }
            (Kind::Text, None) if Number::parse(text).is_some() => Some(text.to_owned()),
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
