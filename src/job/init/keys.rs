//! Choosing each table's key.

use serde::Serialize;

use super::survey::Seen;
use crate::error::suggest;
use crate::{Error, Result};

const HOW: &str = "pass `--key COLUMN`, or `--key TABLE=COLUMN,COLUMN`; for CSV with no header, `--columns` too";

/// Where a key came from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    Given,
    Feed,
    Guess,
    Unknown,
}

impl Basis {
    /// What the user should know of such a key.
    pub fn caution(self) -> Option<&'static str> {
        match self {
            Self::Given | Self::Feed => None,
            Self::Guess => Some("guessed from its name: check it"),
            Self::Unknown => Some("not known, so only the raw table is kept until it is set"),
        }
    }
}

struct Given<'a> {
    table: Option<&'a str>,
    columns: Vec<&'a str>,
    was_used: bool,
}

pub struct Chooser<'a> {
    given: Vec<Given<'a>>,
    table_count: usize,
    /// Each table so far, with its columns.
    tables: Vec<(String, Vec<String>)>,
    found_any: bool,
}

impl<'a> Chooser<'a> {
    /// All the flags for one table, or for none, make one key.
    pub fn new(flags: &'a [String], table_count: usize) -> Self {
        let mut given: Vec<Given<'_>> = Vec::new();
        for flag in flags {
            let (table, columns) = flag.split_once('=').map_or((None, &flag[..]), |(table, rest)| (Some(table), rest));
            let columns = columns.split(',').map(str::trim).filter(|name| !name.is_empty());
            match given.iter_mut().find(|known| known.table == table) {
                Some(known) => known.columns.extend(columns),
                None => given.push(Given { table, columns: columns.collect(), was_used: false }),
            }
        }
        Self { given, table_count, tables: Vec::new(), found_any: false }
    }

    pub fn choose(&mut self, table: &str, seen: &Seen) -> Result<(Vec<String>, Basis)> {
        self.tables.push((table.to_owned(), seen.columns.keys().cloned().collect()));
        let spelt =
            |given: &Given<'_>| given.columns.iter().map(|name| seen.find(name).cloned()).collect::<Option<_>>();
        let own = self.given.iter().position(|given| given.table.is_some_and(|name| name.eq_ignore_ascii_case(table)));
        if let Some(given) = own.map(|place| &self.given[place]).filter(|given| spelt(given).is_none()) {
            return Err(no_such_column(given, seen.columns.keys()).at(table));
        }
        let general = self.given.iter().position(|given| given.table.is_none() && spelt(given).is_some());
        let given = own.or(general).map(|place| &mut self.given[place]).and_then(|given| {
            given.was_used = true;
            // Among many tables, a key for all of them is for those whose feed names none.
            spelt(given).filter(|_| own.is_some() || seen.key.is_none() || self.table_count == 1)
        });
        let chosen = (given.map(|key| (key, Basis::Given)))
            .or_else(|| Some((seen.key.clone()?, Basis::Feed)))
            .or_else(|| Some((vec![guess(table, seen)?.clone()], Basis::Guess)));
        self.found_any |= chosen.is_some();
        Ok(chosen.unwrap_or((Vec::new(), Basis::Unknown)))
    }

    /// Fails if a flag fitted no table, or if no table has a key.
    pub fn finish(self) -> Result<()> {
        match (self.given.iter().find(|given| !given.was_used), self.tables.first()) {
            (Some(Given { table: Some(name), .. }), _) => {
                Err(Error::config(format!("the sample has no table `{name}`"))
                    .hint(suggest(name, self.tables.iter().map(|(name, _)| name.as_str()))))
            }
            (Some(given), _) => Err(no_such_column(given, self.tables.iter().flat_map(|(_, columns)| columns))),
            (None, Some((table, columns))) if !self.found_any => {
                Err(Error::config(format!("cannot tell the key of `{table}` among {}", columns.join(", "))).hint(HOW))
            }
            _ => Ok(()),
        }
    }
}

fn no_such_column<'a>(given: &Given<'_>, known: impl Iterator<Item = &'a String>) -> Error {
    let known: indexmap::IndexSet<&str> = known.map(String::as_str).collect();
    match given.columns.iter().find(|name| !known.iter().any(|column| column.eq_ignore_ascii_case(name))) {
        Some(name) => Error::config(format!("there is no column `{name}`, which `--key` names"))
            .hint(format!("{}; for CSV with no header, pass `--columns`", suggest(name, known))),
        None => Error::config("no one table has all the columns that `--key` names").hint(HOW),
    }
}

/// `id`, or for a table `orders`, `order_id`, `Order ID` or `OrderId`.
fn guess<'a>(table: &str, seen: &'a Seen) -> Option<&'a String> {
    let letters = |name: &str| name.to_lowercase().replace(['_', ' '], "");
    let table = letters(table);
    let singular = table.strip_suffix("ies").map(|stem| format!("{stem}y"));
    let stems = [Some(""), Some(&table), table.strip_suffix('s'), table.strip_suffix("es"), singular.as_deref()];
    stems.into_iter().flatten().find_map(|stem| seen.columns.keys().find(|name| letters(name) == format!("{stem}id")))
}
