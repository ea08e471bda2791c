//! A table of the database: its columns, and the queries that read it.

use std::sync::Arc;

use super::page::{Kind, Page};
use super::{Address, Database, Name, identifier};
use crate::change::columns::folded;
use crate::config::TableConfig;
use crate::config::live::Server;
use crate::error::suggest;
use crate::source::live::pass::Out;
use crate::source::{Input, Snapshot};
use crate::{Error, Result};

const LOG_COLUMNS: [&str; 5] = ["id", "table_name", "operation", "changed_at", "data"];

pub struct Column {
    pub name: String,
    /// As the database spells it.
    pub declared: String,
    pub in_primary_key: bool,
    pub(super) kind: Kind,
    /// The SQL that gives its value as text.
    pub(super) selected: String,
}

/// A table that is known to exist.
pub struct Relation {
    pub name: Name,
    pub columns: Vec<Column>,
}

impl Relation {
    pub fn describe(database: &mut dyn Database, server: Server, name: &str) -> Result<Self> {
        Self::look_up(database, server, name)?.ok_or_else(|| {
            Error::storage(format!("the database has no table `{name}` that this user may read"))
                .hint("write its name without quotes; if it is the log, run the SQL that `silt triggers` prints")
        })
    }

    /// A name in another case will do, if only one table has it.
    pub fn look_up(database: &mut dyn Database, server: Server, name: &str) -> Result<Option<Self>> {
        for name in Name::readings(server, name) {
            let columns = database.columns(&name)?;
            if !columns.is_empty() {
                return Ok(Some(Self { name, columns }));
            }
        }
        let mut twins = database.tables()?;
        twins.retain(|known| known.to_lowercase() == name.to_lowercase());
        match &twins[..] {
            [twin] if twin != name => Self::look_up(database, server, twin),
            _ => Ok(None),
        }
    }

    /// Under the name that our triggers log, since there `orders` would pass for `sales.orders`.
    pub fn with_schema(self, database: &mut dyn Database) -> Result<Self> {
        Ok(Self { name: database.with_schema(self.name)?, ..self })
    }

    /// Every table of the database but the logs of our triggers.
    pub fn all(database: &mut dyn Database, server: Server) -> Result<Vec<Self>> {
        let names = database.tables()?;
        let all = names.iter().map(|name| Self::describe(database, server, name));
        all.filter(|relation| !relation.as_ref().is_ok_and(Self::is_log)).collect()
    }

    pub(super) fn is_log(&self) -> bool {
        self.columns.iter().map(|column| &column.name).filter(|name| *name != "file").eq(LOG_COLUMNS)
    }

    /// The columns that a table's `key` names, under any of their names in `rename`.
    pub fn key_of(&self, table: &TableConfig) -> Vec<String> {
        let named = |name: &String| self.columns.iter().find(|column| table.lists([name], &column.name));
        table.key.iter().flatten().filter_map(named).map(|column| column.name.clone()).collect()
    }

    pub(super) fn has_over(&self, database: &mut dyn Database, rows: usize) -> Result<bool> {
        Ok(database.value(&self.aggregate("1", &format!("1 = 1 LIMIT 1 OFFSET {rows}")))?.is_some())
    }

    pub fn primary_key(&self) -> Vec<String> {
        self.columns.iter().filter(|column| column.in_primary_key).map(|column| column.name.clone()).collect()
    }

    /// The place of a column that is named in any case.
    pub fn find(&self, column: &str) -> Result<usize> {
        self.columns.iter().position(|known| folded(&known.name) == folded(column)).ok_or_else(|| {
            Error::config(format!("`{}` has no column `{column}`", self.name))
                .hint(suggest(column, self.columns.iter().map(|known| known.name.as_str())))
        })
    }

    /// With the table's name, since in ORDER BY a bare name could mean what is selected.
    pub(super) fn column(&self, place: usize) -> String {
        format!("{}.{}", self.name.quoted(), identifier(self.name.server, &self.columns[place].name))
    }

    pub(super) fn select(&self, condition: &str) -> String {
        let columns: Vec<&str> = self.columns.iter().map(|column| column.selected.as_str()).collect();
        format!("SELECT {} FROM {} WHERE {condition}", columns.join(", "), self.name.quoted())
    }

    pub(super) fn aggregate(&self, what: &str, condition: &str) -> String {
        format!("SELECT {what} FROM {} WHERE {condition}", self.name.quoted())
    }

    /// Sends rows that are counted from the start of their query. `sent` is how many went before.
    pub(super) fn send(
        &self,
        page: &Page,
        input: Input,
        sent: &mut u64,
        tables: &Arc<[usize]>,
        out: &Out,
    ) -> Result<()> {
        out.send(input, *sent + 1, page.body(self)?, tables)?;
        *sent += page.len() as u64;
        Ok(())
    }

    pub(super) fn input(&self) -> Input {
        Input::named(self.name.to_string())
    }
}

/// Reads a table in one query, and so as it was at one moment. An empty table gives one chunk with no rows.
pub fn read_whole(
    address: &Address,
    table: &str,
    snapshot: Option<&Arc<Snapshot>>,
    tables: &Arc<[usize]>,
    out: &Out,
) -> Result<()> {
    let mut database = address.connect()?;
    let relation = Relation::describe(database.as_mut(), address.server()?, table)?;
    let (input, mut sent) = (|| Input { snapshot: snapshot.cloned(), ..relation.input() }, 0);
    database.query(&relation.select("1 = 1"), &mut |page| relation.send(&page, input(), &mut sent, tables, out))?;
    match sent {
        0 => relation.send(&Page::empty(&relation), input(), &mut sent, tables, out),
        _ => Ok(()),
    }
}
