//! The type names in `[tables.NAME.types]`.

use arrow::datatypes::DataType;
use serde::Deserialize;

use crate::change::time::Unit;
use crate::change::types::{self, DECIMAL_DIGITS_MAX};

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub struct ColumnType {
    pub data_type: DataType,
    /// What an integer counts, for dates and times.
    pub unit: Option<Unit>,
    /// A number counts days from 1900, as in a spreadsheet.
    pub is_spreadsheet: bool,
    pub decimal_text: Option<DecimalText>,
}

/// How a feed without a schema writes a decimal in a JSON string. `"1234"` is valid in both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalText {
    Digits,
    Base64,
}

impl ColumnType {
    /// The part of the setting that shapes stored values.
    pub fn stored_as(&self) -> String {
        let unit = self.unit.filter(|unit| *unit != Unit::Days).map(|unit| format!(" in {unit:?}").to_lowercase());
        let origin = if self.is_spreadsheet { " from a spreadsheet" } else { "" };
        types::name(&self.data_type) + &unit.unwrap_or_default() + origin
    }
}

impl TryFrom<String> for ColumnType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse(&text).ok_or_else(|| {
            format!(
                "`{text}` is not a type: write boolean, int, bigint, double, decimal(p,s), text, json, binary, date, \
                 timestamp or timestamptz, the last three with a unit (s, ms, us, ns, spreadsheet) for numbers"
            )
        })
    }
}

fn parse(text: &str) -> Option<ColumnType> {
    let spelling = text.to_ascii_lowercase().replace(' ', "");
    let words: Vec<&str> = spelling.split(['(', ',', ')']).filter(|word| !word.is_empty()).collect();
    let (mut unit, mut decimal_text) = (None, None);
    let data_type = match words[..] {
        ["boolean"] => DataType::Boolean,
        ["int"] => DataType::Int32,
        ["bigint"] => DataType::Int64,
        ["double"] => DataType::Float64,
        ["text" | "json"] => DataType::Utf8,
        ["binary"] => DataType::Binary,
        ["decimal", precision, scale, ref written @ ..] => {
            decimal_text = match written {
                [] => None,
                ["digits"] => Some(DecimalText::Digits),
                ["base64"] => Some(DecimalText::Base64),
                _ => return None,
            };
            let precision = precision.parse().ok().filter(|digits| (1..=DECIMAL_DIGITS_MAX).contains(digits))?;
            DataType::Decimal128(precision, scale.parse::<u8>().ok().filter(|&scale| scale <= precision)? as i8)
        }
        [name @ ("date" | "timestamp" | "timestamptz"), ref counts @ ..] => {
            unit = match counts {
                [] => (name == "date").then_some(Unit::Days),
                ["spreadsheet"] => Some(Unit::Days),
                ["s"] => Some(Unit::Seconds),
                ["ms"] => Some(Unit::Millis),
                ["us"] => Some(Unit::Micros),
                ["ns"] => Some(Unit::Nanos),
                _ => return None,
            };
            match name {
                "date" => DataType::Date32,
                "timestamp" => types::timestamp(),
                _ => types::timestamptz(),
            }
        }
        _ => return None,
    };
    Some(ColumnType { data_type, unit, is_spreadsheet: words.contains(&"spreadsheet"), decimal_text })
}
