//! What a feed's schema says of the columns of a row.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{Cells, Kind, Reading};
use crate::format::{Alteration, Column, ColumnChange, Fill, Frame};

/// The reading of each column, by its name.
#[derive(Clone, Default)]
pub struct Declared {
    readings: HashMap<String, Reading>,
    defaults: HashMap<String, Fill>,
    /// The rows inside an envelope, where they have defaults of their own.
    rows: HashMap<String, Arc<Declared>>,
}

impl Declared {
    /// `default` is what the column holds in a row that is older than it, unless that is null.
    pub fn add(&mut self, name: &str, reading: Reading, default: Option<Fill>) {
        self.readings.insert(name.to_owned(), reading);
        self.defaults.extend(default.map(|fill| (name.to_owned(), fill)));
    }

    pub fn add_row(&mut self, name: String, row: Self) {
        self.rows.insert(name, Arc::new(row));
    }

    /// The columns of the row that an envelope has under `name`.
    pub fn row(&self, name: &str) -> Option<Arc<Self>> {
        let Some(Reading::Struct(columns)) = self.get(name) else { return None };
        Some(self.rows.get(name).cloned().unwrap_or_else(|| Arc::new(columns.iter().cloned().collect())))
    }

    /// The defaults of the columns that these records have.
    pub fn defaults(&self, frame: &Frame) -> Vec<Alteration> {
        let default = |column: &Column| {
            let change = ColumnChange::Defaults(self.defaults.get(&column.name)?.clone());
            Some(Alteration::new(column.name.clone(), change))
        };
        frame.columns.iter().filter_map(default).collect()
    }
}

impl Deref for Declared {
    type Target = HashMap<String, Reading>;

    fn deref(&self) -> &Self::Target {
        &self.readings
    }
}

impl DerefMut for Declared {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.readings
    }
}

impl FromIterator<(String, Reading)> for Declared {
    fn from_iter<I: IntoIterator<Item = (String, Reading)>>(columns: I) -> Self {
        Self { readings: columns.into_iter().collect(), ..Self::default() }
    }
}

impl Fill {
    pub fn of_cell(column: &str, kind: Kind, text: &str, reading: Option<Reading>) -> Self {
        Self::Value(Box::new(Column::of_cells(column.to_owned(), Cells::of_text(vec![text].into(), kind), reading)))
    }
}
