//! Rows laid out for people: a boxed table, or one record after another where that would not fit.

use std::fmt::Write;

use arrow::array::{Array, StringArray};
use arrow::datatypes::Schema;
use console::{Alignment, measure_text_width, pad_str, truncate_str};

/// Column widths are settled on this many rows, and the rest stream.
const MEASURED_ROWS: usize = 1000;
/// A column is never cut below this, which keeps a time whole.
const CUT_WIDTH_MIN: usize = 27;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Every value whole, for a file or a pipe.
    Whole,
    /// Fitted to a terminal of this width.
    Within(usize),
    Records,
}

pub struct Grid {
    names: Vec<String>,
    numeric: Vec<bool>,
    layout: Layout,
    held: Vec<Vec<String>>,
    /// Known once the heading is out.
    widths: Option<Vec<usize>>,
    printed: usize,
}

impl Grid {
    pub fn new(schema: &Schema, layout: Layout) -> Self {
        let names = schema.fields().iter().map(|field| printable(field.name())).collect();
        let numeric = schema.fields().iter().map(|field| field.data_type().is_numeric()).collect();
        Self { names, numeric, layout, held: Vec::new(), widths: None, printed: 0 }
    }

    /// What can be printed now that these rows are known.
    pub fn rows(&mut self, columns: &[StringArray]) -> String {
        let cell = |column: &StringArray, row| printable(if column.is_valid(row) { column.value(row) } else { "" });
        let rows = 0..columns.first().map_or(0, Array::len);
        self.held.extend(rows.map(|row| columns.iter().map(|column| cell(column, row)).collect()));
        if self.widths.is_none() && self.held.len() < MEASURED_ROWS { String::new() } else { self.flush() }
    }

    pub fn finish(&mut self) -> String {
        let rest = self.flush();
        match &self.widths {
            Some(widths) if self.layout != Layout::Records && self.printed > 0 => rest + &rule(widths),
            _ => rest,
        }
    }

    fn flush(&mut self) -> String {
        let mut out = String::new();
        let widths = self.widths.take().unwrap_or_else(|| {
            let widths = self.measure();
            if self.layout != Layout::Records {
                out = [rule(&widths), self.line(&self.names, &widths), rule(&widths)].concat();
            }
            widths
        });
        for row in std::mem::take(&mut self.held) {
            self.printed += 1;
            out += &if self.layout == Layout::Records { self.record(&row) } else { self.line(&row, &widths) };
        }
        self.widths = Some(widths);
        out
    }

    /// Cuts the widest columns until the table fits, or else turns to records.
    fn measure(&mut self) -> Vec<usize> {
        let widest = |column: usize| {
            self.held.iter().chain([&self.names]).map(|row| measure_text_width(&row[column])).max().unwrap_or_default()
        };
        let whole: Vec<usize> = (0..self.names.len()).map(widest).collect();
        let Layout::Within(screen) = self.layout else { return whole };
        let cut = |cap: usize| -> Vec<usize> {
            let caps = self.numeric.iter().map(|&numeric| if numeric { usize::MAX } else { cap });
            whole.iter().zip(caps).map(|(&width, cap)| width.min(cap)).collect()
        };
        let fits = |widths: &Vec<usize>| widths.iter().map(|width| width + 3).sum::<usize>() < screen;
        (CUT_WIDTH_MIN..screen).rev().map(cut).find(fits).unwrap_or_else(|| {
            self.layout = Layout::Records;
            whole
        })
    }

    fn line(&self, cells: &[String], widths: &[usize]) -> String {
        let mut line = String::new();
        for ((cell, &width), &numeric) in cells.iter().zip(widths).zip(&self.numeric) {
            let room = if numeric || self.layout == Layout::Whole { usize::MAX } else { width.max(CUT_WIDTH_MIN) };
            let shown = if measure_text_width(cell) > room { truncate_str(cell, room, "…") } else { cell.into() };
            let side = if numeric { Alignment::Right } else { Alignment::Left };
            let _ = write!(line, "| {} ", pad_str(&shown, width, side, None));
        }
        line + "|\n"
    }

    fn record(&self, cells: &[String]) -> String {
        let width = self.names.iter().map(|name| measure_text_width(name)).max().unwrap_or_default();
        let mut record = format!("-[ row {} ]-\n", self.printed);
        for (name, cell) in self.names.iter().zip(cells) {
            let _ = writeln!(record, "{} | {cell}", pad_str(name, width, Alignment::Left, None));
        }
        record
    }
}

fn rule(widths: &[usize]) -> String {
    widths.iter().map(|width| format!("+{}", "-".repeat(width + 2))).collect::<String>() + "+\n"
}

/// A value must not break its line, or give orders to the terminal.
fn printable(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut shown, character| {
        if character.is_control() {
            shown.extend(character.escape_default())
        } else {
            shown.push(character)
        }
        shown
    })
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field};

    use super::*;

    fn shown(layout: Layout, note: &str) -> String {
        let schema =
            Schema::new(vec![Field::new("id", DataType::Int64, true), Field::new("note", DataType::Utf8, true)]);
        let mut grid = Grid::new(&schema, layout);
        grid.rows(&[vec!["7"].into(), vec![note].into()]) + &grid.finish()
    }

    #[test]
    fn wide_and_control_characters_keep_the_box_straight() {
        let table = "+----+--------+\n| id | note   |\n+----+--------+\n|  7 | 大阪\\n |\n+----+--------+\n";
        assert_eq!(shown(Layout::Whole, "大阪\n"), table);
    }

    #[test]
    fn a_long_value_is_cut_only_to_fit_a_terminal() {
        let long = "x".repeat(100);
        assert!(shown(Layout::Whole, &long).contains(&long));
        let cut = shown(Layout::Within(60), &long);
        assert!(cut.contains('…') && cut.lines().all(|line| line.chars().count() == 60), "{cut}");
        assert_eq!(shown(Layout::Within(30), &long), format!("-[ row 1 ]-\nid   | 7\nnote | {long}\n"));
    }
}
