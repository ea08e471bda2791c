//! A column of values that are still text, each with a note of how it was written.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};

use crate::Result;
use crate::change::number::Number;
use crate::change::types;
use crate::format::json::{Json, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The record does not mention the column.
    Absent,
    Null,
    /// The record says that the value was not sent.
    Unsent,
    Boolean,
    Number,
    /// Known to be text, as a JSON string is.
    Text,
    /// MongoDB's id in hex, which is another value than the string of those digits.
    ObjectId,
    /// A document's binary value, in base64.
    Bytes,
    /// A JSON array or object.
    Nested,
    /// Could be anything, as a CSV field could.
    Bare,
}

impl Kind {
    fn has_value(self) -> bool {
        self > Self::Unsent
    }
}

#[derive(Clone, Debug)]
pub struct Cell<'a> {
    pub kind: Kind,
    pub text: Cow<'a, str>,
}

impl<'a> Cell<'a> {
    pub const NULL: Self = Self { kind: Kind::Null, text: Cow::Borrowed("") };

    #[inline(always)]
    pub fn of_json(json: Json<'a>) -> Self {
        let kind = match json.kind() {
            Type::Null => return Self::NULL,
            Type::Boolean => Kind::Boolean,
            Type::Number => Kind::Number,
            Type::String => Kind::Text,
            Type::Array | Type::Object => Kind::Nested,
        };
        Self { kind, text: json.text() }
    }

    pub fn borrowed(&self) -> Cell<'_> {
        Cell { kind: self.kind, text: Cow::Borrowed(&self.text) }
    }

    pub fn value(&self) -> Option<&str> {
        self.kind.has_value().then_some(&self.text)
    }
}

#[derive(Clone)]
pub struct Cells {
    text: StringArray,
    kinds: Arc<[Kind]>,
}

impl Cells {
    pub fn nulls(rows: usize) -> Self {
        Self::of_text(StringArray::new_null(rows), Kind::Null)
    }

    pub fn of_text(text: StringArray, kind: Kind) -> Self {
        let kinds = (0..text.len()).map(|row| if text.is_valid(row) { kind } else { Kind::Null }).collect();
        Self { text, kinds }
    }

    pub fn text(&self) -> &StringArray {
        &self.text
    }

    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// Every cell's kind and text. The text is empty where there is no value.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Kind, &str)> {
        self.kinds.iter().enumerate().map(|(row, &kind)| (kind, self.text.value(row)))
    }

    pub fn unsent(&self) -> Option<BooleanArray> {
        self.kinds
            .contains(&Kind::Unsent)
            .then(|| BooleanBuffer::collect_bool(self.kinds.len(), |row| self.kinds[row] == Kind::Unsent).into())
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let kinds = keep.values().set_indices().map(|row| self.kinds[row]).collect();
        Ok(Self { text: arrow::compute::filter(&self.text, keep)?.as_string().clone(), kinds })
    }

    /// The values as JSON, in which those of different kinds stay apart.
    pub fn to_json(&self) -> StringArray {
        let as_json = |(kind, text): (Kind, &str)| {
            let string = || serde_json::Value::from(text);
            Some(match kind {
                Kind::Absent | Kind::Null | Kind::Unsent => return None,
                Kind::Boolean | Kind::Nested => text.to_owned(),
                Kind::Number if Number::parse(text).is_some() => types::canonical_number(text),
                Kind::Number => format!("{{\"$numberDouble\":{}}}", string()),
                Kind::Text => string().to_string(),
                Kind::ObjectId => format!("{{\"$oid\":{}}}", string()),
                Kind::Bytes => format!("{{\"$binary\":{}}}", string()),
                Kind::Bare => format!("{{\"$date\":{}}}", string()),
            })
        };
        self.iter().map(as_json).collect()
    }

    /// Row by row, whichever of two cells says more.
    pub fn or(&self, other: &Self) -> Result<Self> {
        let mut merged = CellsBuilder::default();
        for (row, (own, other)) in self.iter().zip(other.iter()).enumerate() {
            let (kind, text) = if own.0.has_value() || own.0 >= other.0 { own } else { other };
            merged.set_bytes(row, kind, text.as_bytes());
        }
        merged.finish(self.kinds.len())
    }
}

pub struct CellsBuilder {
    bytes: Vec<u8>,
    offsets: Vec<i32>,
    kinds: Vec<Kind>,
}

impl Default for CellsBuilder {
    fn default() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0], kinds: Vec::new() }
    }
}

impl CellsBuilder {
    /// Sets the newest row. Rows that were skipped are absent, and a row set twice keeps the second value.
    #[inline(always)]
    pub fn set(&mut self, row: usize, cell: &Cell<'_>) {
        self.set_bytes(row, cell.kind, cell.text.as_bytes());
    }

    #[inline(always)]
    pub fn set_bytes(&mut self, row: usize, kind: Kind, text: &[u8]) {
        if self.kinds.len() != row {
            self.resize(row);
        }
        self.bytes.extend_from_slice(text);
        self.offsets.push(self.bytes.len() as i32);
        self.kinds.push(kind);
    }

    pub fn push(&mut self, cell: &Cell<'_>) {
        self.set(self.kinds.len(), cell);
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    /// Whether a row and a cell both say what their value is, be it null, and do not say the same.
    pub fn contradicts(&self, row: usize, cell: &Cell<'_>) -> bool {
        let is_known = |kind: Kind| !matches!(kind, Kind::Absent | Kind::Unsent);
        self.kinds.get(row).filter(|&&kind| is_known(kind) && is_known(cell.kind)).is_some_and(|kind| {
            let text = &self.bytes[self.offsets[row] as usize..self.offsets[row + 1] as usize];
            kind.has_value() != cell.kind.has_value() || text != cell.text.as_bytes()
        })
    }

    pub fn truncate(&mut self, rows: usize) {
        self.resize(rows.min(self.kinds.len()));
    }

    #[cold]
    fn resize(&mut self, rows: usize) {
        self.kinds.resize(rows, Kind::Absent);
        self.offsets.resize(rows + 1, self.bytes.len() as i32);
        self.bytes.truncate(self.offsets[rows] as usize);
    }

    pub fn finish(mut self, rows: usize) -> Result<Cells> {
        self.resize(rows);
        let nulls = NullBuffer::new(BooleanBuffer::collect_bool(rows, |row| self.kinds[row].has_value()));
        let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
        let text = StringArray::try_new(OffsetBuffer::new(self.offsets.into()), self.bytes.into(), nulls)?;
        Ok(Cells { text, kinds: self.kinds.into() })
    }
}
