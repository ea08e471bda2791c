//! Rows as the text that a database sends, and their way to exact types.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, RecordBatch, StringArray, StringBuilder,
    TimestampMicrosecondArray, new_null_array,
};
use arrow::compute::{CastOptions, cast, cast_with_options, filter};
use arrow::datatypes::DataType;

use super::{EachPage, Relation};
use crate::change::number::Number;
use crate::change::time;
use crate::change::types::{self, DECIMAL_DIGITS_MAX};
use crate::config::live::Server;
use crate::source::Body;
use crate::{Error, Result};

const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, PartialEq)]
pub enum Kind {
    Of(DataType),
    /// A decimal whose values decide its size.
    Number,
    /// Kept without its spaces, as it is when it comes nested in a payload.
    Json,
}

impl Kind {
    pub fn decimal(precision: i64, scale: i64) -> Self {
        match (1..=DECIMAL_DIGITS_MAX.into()).contains(&precision) && (0..=precision).contains(&scale) {
            true => Self::Of(DataType::Decimal128(precision as u8, scale as i8)),
            false => Self::Number,
        }
    }

    pub fn is_time(&self) -> bool {
        matches!(self, Self::Of(data_type) if data_type.is_temporal())
    }
}

pub struct Page {
    columns: Vec<StringArray>,
    /// Values are written as JSON, because their columns have no fixed type.
    is_json: bool,
}

/// Cuts a query's rows into pages.
pub struct Pager<'a> {
    columns: Vec<StringBuilder>,
    bytes: usize,
    is_json: bool,
    each: EachPage<'a>,
}

impl<'a> Pager<'a> {
    pub fn new(server: Server, each: EachPage<'a>) -> Self {
        Self { columns: Vec::new(), bytes: 0, is_json: server == Server::Sqlite, each }
    }

    pub fn push(&mut self, column: usize, value: Option<&str>) {
        if column == self.columns.len() {
            self.columns.push(StringBuilder::new());
        }
        self.columns[column].append_option(value);
        self.bytes += value.map_or(0, str::len) + 8;
    }

    pub fn end_row(&mut self) -> Result<()> {
        if self.bytes >= PAGE_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.bytes) == 0 {
            return Ok(());
        }
        (self.each)(Page {
            columns: self.columns.iter_mut().map(StringBuilder::finish).collect(),
            is_json: self.is_json,
        })
    }
}

impl Page {
    pub fn empty(relation: &Relation) -> Self {
        let columns = vec![StringArray::new_null(0); relation.columns.len()];
        Self { columns, is_json: relation.name.server == Server::Sqlite }
    }

    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, Array::len)
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// As it was sent, which from SQLite means that text is in quotes.
    pub fn text(&self, row: usize, column: usize) -> Option<&str> {
        let column = &self.columns[column];
        column.is_valid(row).then(|| column.value(row))
    }

    pub fn row(&self, row: usize) -> Vec<Option<String>> {
        let plain = |text: &str| {
            self.is_json.then(|| serde_json::from_str(text).ok()).flatten().unwrap_or_else(|| text.to_owned())
        };
        (0..self.width()).map(|column| self.text(row, column).map(plain)).collect()
    }

    pub fn head(&self, rows: usize) -> Self {
        Self { columns: self.columns.iter().map(|column| column.slice(0, rows)).collect(), ..*self }
    }

    pub fn filter(&self, wanted: Vec<bool>) -> Result<Self> {
        let wanted = BooleanArray::from(wanted);
        let columns = self.columns.iter().map(|column| Ok(filter(column, &wanted)?.as_string().clone()));
        Ok(Self { columns: columns.collect::<Result<_>>()?, ..*self })
    }

    pub fn body(&self, relation: &Relation) -> Result<Body> {
        if self.is_json {
            return self.json_lines(relation).map(|lines| Body::Json(lines.into()));
        }
        let typed = relation.columns.iter().zip(&self.columns).map(|(column, text)| {
            // The value is not shown, since it could be one that is masked.
            let array = typed(text, &column.kind).ok_or_else(|| {
                Error::input(format!(
                    "{}: a value of `{}` cannot be read as {}",
                    relation.name, column.name, column.declared
                ))
                .hint("mend the row, or poll a view that casts the column to text")
            })?;
            Ok((&column.name, array, true))
        });
        Ok(Body::Rows(RecordBatch::try_from_iter_with_nullable(typed.collect::<Result<Vec<_>>>()?)?))
    }

    fn json_lines(&self, relation: &Relation) -> Result<String> {
        let names = relation.columns.iter().map(|column| serde_json::to_string(&column.name));
        let (names, mut lines) = (names.collect::<Result<Vec<_>, _>>()?, String::with_capacity(2 * PAGE_BYTES));
        for row in 0..self.len() {
            for (column, name) in names.iter().enumerate() {
                lines.extend([
                    if column == 0 { "{" } else { "," },
                    name,
                    ":",
                    self.text(row, column).unwrap_or("null"),
                ]);
            }
            lines.push_str("}\n");
        }
        Ok(lines)
    }
}

fn typed(text: &StringArray, kind: &Kind) -> Option<ArrayRef> {
    let as_text = || Arc::new(text.iter().map(|text| text.map(types::canonical_number)).collect::<StringArray>()) as _;
    match kind {
        Kind::Json => Some(Arc::new(text.iter().map(|json| json.map(without_spaces)).collect::<StringArray>())),
        Kind::Number if text.null_count() == text.len() => Some(new_null_array(&DataType::Null, text.len())),
        // NaN, and a number of over 38 digits, fit no decimal.
        Kind::Number => Some(size_of_numbers(text).and_then(|size| decimals(text, size)).unwrap_or_else(as_text)),
        &Kind::Of(DataType::Decimal128(precision, scale)) => {
            Some(decimals(text, (precision, scale as u8)).unwrap_or_else(as_text))
        }
        Kind::Of(DataType::Binary) => {
            let bytes: BinaryArray = each(text, |digits| hex::decode(digits.trim_start_matches("\\x")).ok().map(Some))?;
            Some(Arc::new(bytes))
        }
        Kind::Of(data_type) if data_type.is_temporal() => {
            let micros: TimestampMicrosecondArray = each(text, |text| match time::parse_known(text, time::UTC) {
                // MySQL's zero date stands for none.
                _ if text.starts_with("0000-00-00") => Some(None),
                instant => Some(Some(instant?.micros)),
            })?;
            match data_type {
                DataType::Timestamp(_, zone) => Some(Arc::new(micros.with_timezone_opt(zone.clone()))),
                _ => cast(&micros, data_type).ok(),
            }
        }
        Kind::Of(data_type) => {
            cast_with_options(text, data_type, &CastOptions { safe: false, ..Default::default() }).ok()
        }
    }
}

fn without_spaces(json: &str) -> String {
    let (mut quoted, mut escaped) = (false, false);
    let is_kept = |c: &char| {
        (quoted, escaped) = (quoted ^ (*c == '"' && !escaped), *c == '\\' && !escaped);
        quoted || !c.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}

/// `None` if `read` fails for any value.
fn each<T, A: FromIterator<Option<T>>>(text: &StringArray, read: impl Fn(&str) -> Option<Option<T>>) -> Option<A> {
    text.iter().map(|text| text.map_or(Some(None), &read)).collect()
}

fn decimals(text: &StringArray, (precision, scale): (u8, u8)) -> Option<ArrayRef> {
    let values: Decimal128Array = each(text, |text| Number::parse(text)?.unscaled(precision, scale).map(Some))?;
    Some(Arc::new(values.with_precision_and_scale(precision, scale as i8).ok()?))
}

/// Room for eighteen digits before the point, where that fits, spares most tables a later widening.
fn size_of_numbers(text: &StringArray) -> Option<(u8, u8)> {
    let (mut before, mut after) = (18, 0);
    for text in text.iter().flatten() {
        let (whole, fraction) = Number::parse(text)?.digits();
        (before, after) = (before.max(whole.len()), after.max(fraction.len()));
    }
    Some((
        (before + after).min(DECIMAL_DIGITS_MAX.into()) as u8,
        u8::try_from(after).ok().filter(|&after| after <= DECIMAL_DIGITS_MAX)?,
    ))
}
