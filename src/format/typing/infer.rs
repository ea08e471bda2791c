//! The type of a column that has no schema, worked out from its values.
//!
//! Evidence only grows, and the type follows from it alone, so the order of the values does not matter. Once a
//! type is committed, a value that would turn the column into text is a bad record and leaves no evidence.

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::{Cells, Kind};
use crate::Result;
use crate::change::number::Number;
use crate::change::time::{self, Form};
use crate::change::types::{self, DECIMAL_DIGITS_MAX};

/// A new scale rewrites the table, so it rises in a few large steps.
const SCALES: [u16; 5] = [2, 6, 12, 18, 26];

const BOOLEAN: u32 = 1;
const INTEGER: u32 = 1 << 1;
/// A number that no 64-bit integer holds as it is written.
const DECIMAL: u32 = 1 << 2;
/// A number written with an exponent, or one that only a float can be.
const SCIENTIFIC: u32 = 1 << 3;
const NOT_FINITE: u32 = 1 << 4;
const NOT_A_DOUBLE: u32 = 1 << 5;
const DATE: u32 = 1 << 6;
const LOCAL_TIME: u32 = 1 << 7;
const ZONED_TIME: u32 = 1 << 8;
const TEXT: u32 = 1 << 9;
/// An empty string: null in any other type, but not to be lost in a column that has nothing else.
const EMPTY: u32 = 1 << 10;
/// An infinity or MySQL's zero date: a time among times, and otherwise text.
const TIME_WORD: u32 = 1 << 11;
/// `NaN` or `Infinity` with no quotes to tell by: a number among numbers, and otherwise text.
const NUMBER_WORD: u32 = 1 << 12;
/// JSON's `true` or `false`. MySQL's flags come as these in the log, and as 0 and 1 in a snapshot.
const FLAG: u32 = 1 << 13;
/// Some values came as bare text that their type prints in another way, such as `1.50`.
const RESPELT: u32 = 1 << 14;
/// The values come from documents, where 7 and "7" differ. The kinds below are told apart only there.
const DOCUMENT: u32 = 1 << 15;
const STRING: u32 = 1 << 16;
const NESTED: u32 = 1 << 17;
const OBJECT_ID: u32 = 1 << 18;
const BYTES: u32 = 1 << 19;
/// One bit for each count of decimals, from none to seven, that bare numbers were written with. The last is for any
/// other number. A column of money that always has two can be printed exactly as it came.
const DECIMALS: u32 = 0x1ff * NO_DECIMALS;
const NO_DECIMALS: u32 = 1 << 20;
const OTHER_DECIMALS: u32 = NO_DECIMALS << 8;
const OPEN: u32 = EMPTY | TIME_WORD | NUMBER_WORD | DOCUMENT;
const TIME: u32 = DATE | LOCAL_TIME | ZONED_TIME;
const NUMBER: u32 = INTEGER | DECIMAL | SCIENTIFIC | NOT_FINITE | NOT_A_DOUBLE;

/// Stored with the raw table, so the bits above are part of the format.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
#[serde(from = "(u32, u16, u16)", into = "(u32, u16, u16)")]
pub struct Evidence {
    seen: u32,
    whole_digits: u16,
    scale: u16,
}

impl From<(u32, u16, u16)> for Evidence {
    fn from((seen, whole_digits, scale): (u32, u16, u16)) -> Self {
        // Format version 1 did not count decimals.
        let is_uncounted = seen & NUMBER != 0 && seen & DECIMALS == 0;
        Self { seen: seen | if is_uncounted { OTHER_DECIMALS } else { 0 }, whole_digits, scale }
    }
}

impl From<Evidence> for (u32, u16, u16) {
    fn from(evidence: Evidence) -> Self {
        (evidence.seen, evidence.whole_digits, evidence.scale)
    }
}

impl Evidence {
    /// In a key, `1.10` and `1.1` may be different rows, so only whole numbers are taken from bare text.
    pub fn of(cells: &Cells, is_key: bool) -> Self {
        let mut evidence = Self::default();
        for (kind, text) in cells.iter() {
            evidence.see(kind, text, is_key);
            if evidence.seen & TEXT != 0 {
                return Self { seen: TEXT, ..Self::default() };
            }
        }
        evidence
    }

    pub fn of_documents(cells: &Cells) -> Self {
        let mut evidence = Self::default();
        for (kind, text) in cells.iter() {
            match kind {
                Kind::Boolean => evidence.seen |= BOOLEAN,
                Kind::Text => evidence.seen |= STRING,
                Kind::Nested => evidence.seen |= NESTED,
                Kind::ObjectId => evidence.seen |= OBJECT_ID,
                Kind::Bytes => evidence.seen |= BYTES,
                // A document's only bare values are its dates.
                Kind::Bare => evidence.seen |= ZONED_TIME,
                _ => evidence.see(kind, text, false),
            }
        }
        Self { seen: evidence.seen | if evidence.is_empty() { 0 } else { DOCUMENT }, ..evidence }
    }

    /// This evidence with one more value, unless the column could then only be text. A string counts for what it
    /// spells, since JSON has no other way to write a time.
    pub fn admitting(self, kind: Kind, text: &str, is_key: bool) -> Option<Self> {
        let mut more = self;
        more.see(if kind == Kind::Text { Kind::Bare } else { kind }, text, is_key);
        (!more.is_text() || (more.is_long_numbers() && kind == Kind::Number)).then_some(more)
    }

    #[inline]
    fn see(&mut self, kind: Kind, text: &str, is_key: bool) {
        match kind {
            Kind::Absent | Kind::Null | Kind::Unsent => {}
            Kind::Boolean => self.seen |= FLAG,
            Kind::Number => self.see_number(text, OTHER_DECIMALS),
            Kind::Bare => self.see_bare(text, is_key),
            Kind::Text | Kind::ObjectId | Kind::Bytes | Kind::Nested => self.seen |= TEXT,
        }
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
            _ if !padded && !unsigned.is_empty() && unsigned.iter().all(u8::is_ascii_digit) => {
                self.see_number(text, NO_DECIMALS)
            }
            "infinity" | "-infinity" => self.seen |= TIME_WORD,
            _ if time::is_zero_date(text) => self.seen |= TIME_WORD,
            "NaN" | "nan" | "Infinity" | "-Infinity" | "inf" | "-inf" if !is_key => self.seen |= NUMBER_WORD,
            _ if Number::parse(text).is_some_and(plain) && !is_key => {
                let is_usual = unsigned[0] != b'.' && !unsigned.iter().any(u8::is_ascii_alphabetic);
                let decimals = text.split_once('.').map(|(_, decimals)| decimals.len()).filter(|_| is_usual);
                self.see_number(text, NO_DECIMALS << decimals.unwrap_or(8).min(8));
                self.seen |= if is_usual && !text.ends_with('0') { 0 } else { RESPELT };
            }
            "true" | "false" => self.seen |= BOOLEAN,
            "True" | "False" | "TRUE" | "FALSE" => self.seen |= BOOLEAN | RESPELT,
            _ => {
                let time = time::parse(text, time::UTC).filter(|instant| instant.spare_nanos == 0);
                self.seen |= match time.map(|instant| instant.form) {
                    Some(Form::Date) if matches!(unsigned, [_, _, _, _, b'-', _, _, b'-', _, _]) => DATE,
                    Some(Form::Date) => DATE | RESPELT,
                    Some(Form::Local) => LOCAL_TIME | RESPELT,
                    Some(Form::Zoned) => ZONED_TIME | RESPELT,
                    None => TEXT,
                }
            }
        }
    }

    #[inline]
    fn see_number(&mut self, text: &str, decimals: u32) {
        self.seen |= decimals;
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

    /// Whether the column has held only values that say nothing of its type, such as empty strings.
    pub fn is_open(self) -> bool {
        self.seen & !OPEN == 0
    }

    /// Whether the column is text for good.
    pub fn is_text(self) -> bool {
        !self.is_open() && self.data_type() == DataType::Utf8
    }

    /// Whether its values are all numbers, and it is text only because no one type holds them all.
    pub fn is_long_numbers(self) -> bool {
        self.is_text() && self.kinds() & !NUMBER == 0
    }

    /// Whether its stored values may print otherwise than they were written.
    pub fn has_lost_spelling(self) -> bool {
        self.seen & RESPELT != 0 && !self.is_text() && self.written_decimals().is_none()
    }

    /// The count of decimals that every value was written with, if there is one.
    fn written_decimals(self) -> Option<usize> {
        let counts = self.seen & DECIMALS;
        let is_one = counts.is_power_of_two() && counts != OTHER_DECIMALS && self.data_type().is_decimal();
        is_one.then(|| (counts / NO_DECIMALS).trailing_zeros() as usize)
    }

    /// The column's stored values as text, as near to how they were written as is known.
    pub fn print(self, stored: &ArrayRef) -> Result<StringArray> {
        let plain = types::to_text(stored)?;
        let Some(decimals) = self.written_decimals().filter(|&decimals| decimals > 0) else { return Ok(plain) };
        let pad = |text: &str| {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            format!("{whole}.{fraction:0<decimals$}")
        };
        Ok(plain.iter().map(|text| text.map(pad)).collect())
    }

    /// Whether it is a field of documents that has held several kinds of value, and so is JSON text.
    pub fn is_mixed(self) -> bool {
        self.seen & (DOCUMENT | TEXT) == DOCUMENT && self.document_kinds().count() > 1
    }

    /// The kinds of value that a field of documents has held.
    pub fn document_kinds(self) -> impl Iterator<Item = Kind> {
        let kinds = [
            (BOOLEAN | FLAG, Kind::Boolean),
            (NUMBER, Kind::Number),
            (TIME, Kind::Bare),
            (STRING, Kind::Text),
            (NESTED, Kind::Nested),
            (OBJECT_ID, Kind::ObjectId),
            (BYTES, Kind::Bytes),
        ];
        kinds.into_iter().filter(move |(bits, _)| self.seen & bits != 0).map(|(_, kind)| kind)
    }

    /// The bits that decide the type, with each word counted as what the other values make it.
    fn kinds(self) -> u32 {
        let mut seen = self.seen & !(EMPTY | RESPELT | DOCUMENT | DECIMALS);
        if seen & TIME != 0 {
            seen &= !TIME_WORD;
        }
        if seen & NUMBER != 0 && seen & NUMBER_WORD != 0 {
            seen = (seen & !NUMBER_WORD) | NOT_FINITE | SCIENTIFIC;
        }
        seen
    }

    pub fn data_type(self) -> DataType {
        let seen = self.kinds();
        let only = |kinds: u32| seen & !kinds == 0;
        match seen {
            0 => DataType::Utf8,
            DATE => DataType::Date32,
            ZONED_TIME => types::timestamptz(),
            _ if only(BOOLEAN | FLAG) => DataType::Boolean,
            _ if only(DATE | LOCAL_TIME) => types::timestamp(),
            _ if only(INTEGER | NOT_A_DOUBLE) || (only(INTEGER | FLAG) && self.whole_digits == 1) => DataType::Int64,
            _ if only(NUMBER) => Self { seen, ..self }.number_type(),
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
        let cases: [(&[&str], &str); 19] = [
            (&["1", "-20", ""], "bigint"),
            (&["", "infinity"], "text"),
            (&["infinity", "2026-01-31"], "date"),
            (&["infinity", "1"], "text"),
            (&["0000-00-00", "2026-01-31"], "date"),
            (&["NaN", "1.5"], "double"),
            (&["NaN"], "text"),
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
