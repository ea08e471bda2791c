//! What a feed says has happened to a table's columns.

use super::Column;

#[derive(Clone)]
pub struct Alteration {
    /// As the source spells it. In a rename, the old name.
    pub column: String,
    pub change: ColumnChange,
    /// Of the DDL statement, if the feed gives one.
    pub position: Option<String>,
    pub time: Option<i64>,
}

impl Alteration {
    pub fn new(column: String, change: ColumnChange) -> Self {
        Self { column, change, position: None, time: None }
    }
}

#[derive(Clone)]
pub enum ColumnChange {
    /// DDL added it, and gave the rows that were there this.
    Added(Fill),
    /// The events' schema says what it holds in any row that is older than the column.
    Defaults(Fill),
    Dropped,
    RenamedTo(String),
}

/// What a column holds in the rows from before it was added.
#[derive(Clone)]
pub enum Fill {
    Null,
    /// One row, written as the feed writes that column's values.
    Value(Box<Column>),
    /// Some value that the feed does not give, such as that of `DEFAULT now()`.
    Unknown,
}
