//! Rows as a table for people, or as CSV or JSON Lines for programs.

use std::io::{ErrorKind, Write};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use arrow::json::writer::{EncoderOptions, make_encoder};

use super::arguments::Format;
use super::grid::{Grid, Layout};
use crate::Result;
use crate::change::types;

/// Writes to standard output. Says whether its reader, such as `head`, still wants more.
pub fn write(text: &[u8]) -> Result<bool> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

#[derive(Clone, Copy)]
pub struct Style {
    pub format: Format,
    pub verbatim: bool,
    pub layout: Layout,
}

pub struct Printer {
    schema: SchemaRef,
    style: Style,
    started: bool,
    grid: Grid,
}

impl Printer {
    pub fn new(schema: SchemaRef, style: Style) -> Self {
        Self { grid: Grid::new(&schema, style.layout), schema, style, started: false }
    }

    /// What can be printed now that these rows are known.
    pub fn batch(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        match self.style.format {
            Format::Table => Ok(self.grid.rows(&texts_of(batch)?).into_bytes()),
            Format::Csv => self.csv(batch),
            Format::Jsonl => json_lines(batch),
        }
    }

    pub fn finish(&mut self) -> Result<Vec<u8>> {
        match self.style.format {
            _ if self.schema.fields().is_empty() => Ok(Vec::new()),
            Format::Table => Ok(self.grid.finish().into_bytes()),
            _ => self.batch(&RecordBatch::new_empty(self.schema.clone())),
        }
    }

    /// Null is an empty field and the empty string is `""`, as in PostgreSQL.
    fn csv(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let mut out = String::new();
        let mut line = |fields: &mut dyn Iterator<Item = Option<&str>>| {
            for (place, field) in fields.enumerate() {
                out.push_str(if place > 0 { "," } else { "" });
                let Some(text) = field else { continue };
                let guard = if !self.style.verbatim && is_formula(text) { "'" } else { "" };
                match text.is_empty() || text.contains([',', '"', '\n', '\r']) {
                    true => out.extend(["\"", guard, &text.replace('"', "\"\""), "\""]),
                    false => out.extend([guard, text]),
                }
            }
            out.push('\n');
        };
        if !std::mem::replace(&mut self.started, true) {
            line(&mut self.schema.fields().iter().map(|field| Some(field.name().as_str())));
        }
        let columns = texts_of(batch)?;
        (0..batch.num_rows())
            .for_each(|row| line(&mut columns.iter().map(|column| column.is_valid(row).then(|| column.value(row)))));
        Ok(out.into_bytes())
    }
}

/// Whether a spreadsheet would run this text. A phone number or a negative amount it would not.
fn is_formula(text: &str) -> bool {
    let text = text.trim_start();
    let calls = || {
        text.contains(['|', '!'])
            || text.split('(').rev().skip(1).any(|before| before.trim_end().ends_with(char::is_alphabetic))
    };
    text.starts_with('=') || (text.starts_with(['+', '-', '@']) && calls())
}

fn texts_of(batch: &RecordBatch) -> Result<Vec<StringArray>> {
    batch.columns().iter().map(text_of).collect()
}

/// Decimals keep their scale here, as a database prints them.
fn text_of(array: &ArrayRef) -> Result<StringArray> {
    match array.data_type() {
        number if number.is_numeric() => Ok(cast(array, &DataType::Utf8)?.as_string().clone()),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
            Ok(types::to_text(&cast(array, &DataType::Binary)?)?
                .iter()
                .map(|digits| Some(format!("\\x{}", digits?)))
                .collect())
        }
        _ => types::to_text(array),
    }
}

fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut columns = Vec::new();
    for (field, array) in std::iter::zip::<&[FieldRef], _>(batch.schema_ref().fields(), batch.columns()) {
        // JSON has no NaN or infinity, and Arrow would print them as null.
        let spelt = array.data_type().is_floating().then(|| text_of(array)).transpose()?;
        columns.push((
            serde_json::to_vec(field.name())?,
            array.logical_nulls(),
            spelt,
            make_encoder(field, array, &options)?,
        ));
    }
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        for (place, (name, nulls, spelt, encoder)) in columns.iter_mut().enumerate() {
            out.extend([if place == 0 { &b"{"[..] } else { b"," }, name, b":"].concat());
            match spelt.as_ref().map(|spelt| spelt.value(row)) {
                _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => out.extend(b"null"),
                Some("NaN") => out.extend(b"\"NaN\""),
                Some(infinite @ ("inf" | "-inf")) => {
                    out.extend(format!("\"{}inity\"", infinite.replace('i', "I")).bytes())
                }
                _ => encoder.encode(row, &mut out),
            }
        }
        out.extend(b"}\n");
    }
    Ok(out)
}
