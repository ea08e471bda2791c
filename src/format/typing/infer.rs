//! The type of a column that has no schema, worked out from every value that it has ever held.
//!
//! Evidence only grows, and the type follows from it alone, so the order of the values does not matter.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::{Cells, Kind};
use crate::change::number::Number;
use crate::change::time::{self, Form};
use crate::change::types::{self, DECIMAL_DIGITS_MAX};

/// A new scale rewrites the table, so it rises in a few large steps.
const SCALES: [u16; 5] = [2, 6, 12, 18, 26];

const BOOLEAN: u16 = 1;
const INTEGER: u16 = 1 << 1;
/// A number that no 64-bit integer holds as it is written.
const DECIMAL: u16 = 1 << 2;
/// A number written with an exponent, or one that only a float can be.
const SCIENTIFIC: u16 = 1 << 3;
const NOT_FINITE: u16 = 1 << 4;
const NOT_A_DOUBLE: u16 = 1 << 5;
const DATE: u16 = 1 << 6;
const LOCAL_TIME: u16 = 1 << 7;
const ZONED_TIME: u16 = 1 << 8;
const TEXT: u16 = 1 << 9;
/// An empty string: null in any other type, but not to be lost in a column that has nothing else.
const EMPTY: u16 = 1 << 10;
/// `infinity`, `-infinity` or a zero date: a time among times, and otherwise text.
const ENDLESS: u16 = 1 << 11;
const TIME: u16 = DATE | LOCAL_TIME | ZONED_TIME;
const NUMBER: u16 = INTEGER | DECIMAL | SCIENTIFIC | NOT_FINITE | NOT_A_DOUBLE;

/// Stored with the raw table, so the bits above are part of the format.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
#[serde(from = "[u16; 3]", into = "[u16; 3]")]
pub struct Evidence {
    seen: u16,
    whole_digits: u16,
    scale: u16,
}

impl From<[u16; 3]> for Evidence {
    fn from([seen, whole_digits, scale]: [u16; 3]) -> Self {
        Self { seen, whole_digits, scale }
    }
}

impl From<Evidence> for [u16; 3] {
    fn from(evidence: Evidence) -> Self {
        [evidence.seen, evidence.whole_digits, evidence.scale]
    }
}

impl Evidence {
    /// In a key, `1.10` and `1.1` may be different rows, so only whole numbers are taken from bare text.
    pub fn of(cells: &Cells, is_key: bool) -> Self {
        let mut evidence = Self::default();
        for (kind, text) in cells.iter() {
            match kind {
                Kind::Absent | Kind::Null | Kind::Unsent => {}
                Kind::Boolean => evidence.seen |= BOOLEAN,
                Kind::Number => evidence.see_number(text),
                Kind::Bare => evidence.see_bare(text, is_key),
                Kind::Text | Kind::ObjectId | Kind::Bytes | Kind::Nested => evidence.seen |= TEXT,
            }
            if evidence.seen & TEXT != 0 {
                return Self { seen: TEXT, ..Self::default() };
            }
        }
        evidence
    }

    fn see_bare(&mut self, text: &str, is_key: bool) {
        let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
        // `007`, `+44`, `-0` and `12E3` are codes at least as often as they are numbers.
        let padded = matches!(unsigned, [b'0', b'0'..=b'9', ..] | [b'+', ..] | [.., b'.']) || text == "-0";
        let plain = |number: Number<'_>| {
            !padded && (!number.has_exponent() || unsigned.iter().any(|byte| b".+-".contains(byte)))
        };
        match text {
            "" => self.seen |= EMPTY,
            _ if !padded && !unsigned.is_empty() && unsigned.iter().all(u8::is_ascii_digit) => self.see_number(text),
            _ if matches!(text, "infinity" | "-infinity") || time::is_zero_date(text) => self.seen |= ENDLESS,
            _ if Number::parse(text).is_some_and(plain) && !is_key => self.see_number(text),
            "true" | "false" | "True" | "False" | "TRUE" | "FALSE" => self.seen |= BOOLEAN,
            _ => {
                self.seen |= match time::parse(text, time::UTC)
                    .filter(|instant| instant.spare_nanos == 0)
                    .map(|instant| instant.form)
                {
                    Some(Form::Date) => DATE,
                    Some(Form::Local) => LOCAL_TIME,
                    Some(Form::Zoned) => ZONED_TIME,
                    None => TEXT,
                }
            }
        }
    }

    #[inline]
    fn see_number(&mut self, text: &str) {
        let digits = text.strip_prefix('-').unwrap_or(text);
        if digits.len() <= f64::DIGITS as usize && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            (self.seen, self.whole_digits) = (self.seen | INTEGER, self.whole_digits.max(digits.len() as u16));
            return;
        }
        let Some(number) = Number::parse(text) else {
            self.seen |= if matches!(digits, "NaN" | "Infinity") { NOT_FINITE | SCIENTIFIC } else { TEXT };
            return;
        };
        let (whole, fraction) = number.digits();
        let count = |digits: &str| u16::try_from(digits.len()).unwrap_or(u16::MAX);
        (self.whole_digits, self.scale) = (self.whole_digits.max(count(&whole)), self.scale.max(count(&fraction)));
        self.seen |= if text.parse::<i64>().is_ok() { INTEGER } else { DECIMAL };
        if number.has_exponent() {
            self.seen |= SCIENTIFIC;
        }
        if self.seen & NOT_A_DOUBLE == 0 && !number.survives_as_double() {
            self.seen |= NOT_A_DOUBLE;
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            seen: self.seen | other.seen,
            whole_digits: self.whole_digits.max(other.whole_digits),
            scale: self.scale.max(other.scale),
        }
    }

    /// Whether the column has held only nulls.
    pub fn is_empty(self) -> bool {
        self.seen == 0
    }

    /// Whether later values can still give the column any type, or any type of time.
    pub fn is_open(self) -> bool {
        self.seen & !(EMPTY | ENDLESS) == 0
    }

    /// Whether a type holds the values of a column that [`Self::is_open`].
    pub fn fits(self, data_type: &DataType) -> bool {
        !data_type.is_nested() && (self.seen & ENDLESS == 0 || data_type.is_temporal())
    }

    /// Whether the column is text for good.
    pub fn is_text(self) -> bool {
        !self.is_open() && self.data_type() == DataType::Utf8
    }

    /// Whether the column's type could print a value otherwise than it was written.
    pub fn may_respell(self) -> bool {
        self.seen & !(INTEGER | NOT_A_DOUBLE) != 0 && !self.is_text()
    }

    pub fn data_type(self) -> DataType {
        let seen = self.seen & !EMPTY & !if self.seen & TIME == 0 { 0 } else { ENDLESS };
        let only = |kinds: u16| seen & !kinds == 0;
        match seen {
            0 => DataType::Utf8,
            BOOLEAN => DataType::Boolean,
            DATE => DataType::Date32,
            ZONED_TIME => types::timestamptz(),
            _ if only(DATE | LOCAL_TIME) => types::timestamp(),
            _ if only(INTEGER | NOT_A_DOUBLE) => DataType::Int64,
            _ if only(NUMBER) => self.number_type(),
            _ => DataType::Utf8,
        }
    }

    fn number_type(self) -> DataType {
        let room = u16::from(DECIMAL_DIGITS_MAX).checked_sub(self.whole_digits).filter(|&room| room >= self.scale);
        match room.filter(|_| self.seen & NOT_FINITE == 0) {
            Some(room) => {
                let roomy = SCALES
                    .into_iter()
                    .find(|&scale| scale >= self.scale && scale <= room && self.whole_digits + self.scale <= 30);
                let large_integers = self.scale == 0 && self.whole_digits >= 19;
                DataType::Decimal128(DECIMAL_DIGITS_MAX, roomy.filter(|_| !large_integers).unwrap_or(self.scale) as i8)
            }
            None if self.seen & (SCIENTIFIC | NOT_A_DOUBLE) == SCIENTIFIC => DataType::Float64,
            None => DataType::Utf8,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_text_takes_the_type_that_holds_all_of_it() {
        let (long, too_long) = ("1".repeat(38), "1".repeat(39));
        let cases: [(&[&str], &str); 16] = [
            (&["1", "-20", ""], "bigint"),
            (&["", "infinity"], "text"),
            (&["infinity", "2026-01-31"], "date"),
            (&["infinity", "1"], "text"),
            (&["1", "007"], "text"),
            (&["+441234"], "text"),
            (&["12E3"], "text"),
            (&["9007199254740993", "1.5"], "decimal(38,2)"),
            (&["0.125", "1e-5"], "decimal(38,6)"),
            (&[&long], "decimal(38,0)"),
            (&[&too_long], "text"),
            (&["1e+308", "0.1"], "double"),
            (&["true", "FALSE"], "boolean"),
            (&["true", "1"], "text"),
            (&["2026-01-31", "2026-01-31 10:00:00"], "timestamp"),
            (&["2026-01-31T10:00:00Z", "2026-01-31 10:00:00"], "text"),
        ];
        for (values, expected) in cases {
            let each = values.iter().map(|text| Evidence::of(&Cells::of_text(vec![*text].into(), Kind::Bare), false));
            let together = Evidence::of(&Cells::of_text(values.to_vec().into(), Kind::Bare), false);
            assert_eq!(types::name(&together.data_type()), expected, "{values:?}");
            assert_eq!(
                each.rev().fold(Evidence::default(), Evidence::and).data_type(),
                together.data_type(),
                "{values:?}"
            );
        }
    }
}
