//! Dealing out the entries of the log that our triggers write.

use std::collections::HashMap;
use std::sync::Arc;

use super::page::Page;
use super::watch::{UNLOGGED, Watch};
use super::{Database, Relation};
use crate::Result;
use crate::config::live::Server;

pub struct Log {
    names: usize,
    operations: usize,
    /// Each table with a dot in its name, as it is logged, and the places of our tables that ask for it.
    /// The format would take the table `a.b` for `b` in the schema `a`, so no other is given its entries.
    dotted: HashMap<String, Vec<usize>>,
}

impl Log {
    pub fn new(database: &mut dyn Database, log: &Relation, watches: &HashMap<usize, Watch>) -> Result<Self> {
        let mut dotted = HashMap::new();
        for name in database.tables()? {
            let table = match log.name.server {
                Server::Sqlite => &name,
                _ => name.split_once('.').unwrap_or_default().1,
            };
            if table.contains('.') {
                let asks = |watch: &Watch| [table, &name].iter().any(|name| name.eq_ignore_ascii_case(watch.origin()));
                let readers = watches.iter().filter(|(_, watch)| asks(watch)).map(|(&place, _)| place).collect();
                dotted.insert(name.to_lowercase(), readers);
            }
        }
        Ok(Self { names: log.find("table_name")?, operations: log.find("operation")?, dotted })
    }

    /// The events of a page, each part with the tables that are to read it.
    pub fn deal(&self, page: &Page, tables: &Arc<[usize]>) -> Result<Vec<(Page, Arc<[usize]>)>> {
        let text = |row, column| page.text(row, column).unwrap_or_default().trim_matches('"');
        let events = |is_wanted: &dyn Fn(usize) -> bool| {
            page.filter((0..page.len()).map(|row| text(row, self.operations) != UNLOGGED && is_wanted(row)).collect())
        };
        let readers = |row| self.dotted.get(&text(row, self.names).to_lowercase());
        if self.dotted.is_empty() || (0..page.len()).all(|row| readers(row).is_none()) {
            return Ok(vec![(events(&|_| true)?, tables.clone())]);
        }
        let own =
            |&table: &usize| Ok((events(&|row| readers(row).is_none_or(|all| all.contains(&table)))?, [table].into()));
        tables.iter().map(own).collect()
    }
}
