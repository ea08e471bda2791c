//! What a DDL statement does to the columns and rows that a table already has.
//!
//! sqlparser refuses a whole `ALTER TABLE` for one clause that it does not know, such as `ENGINE = InnoDB`. So a
//! statement is cut into its clauses, and only those that can change a value are parsed.

mod clause;
pub mod dms;
mod fill;

use std::borrow::Cow;

use datafusion::sql::sqlparser::dialect::{Dialect, MsSqlDialect, MySqlDialect, OracleDialect};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use self::clause::Clause;
use super::collector::{Collector, Event, Selected};
use super::typing::Cell;
use super::{Alteration, ColumnChange};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    /// MariaDB too.
    MySql,
    Oracle,
    SqlServer,
}

/// Reads the DDL of one Debezium connector.
#[derive(Clone, Copy)]
pub struct Ddl {
    pub database: Database,
    /// Whether the connector's events come with schemas, which make dates of its day counts.
    pub has_schemas: bool,
}

/// A table's name in parts, as far as the statement qualifies it.
pub type TableName = Vec<String>;

pub enum Effect {
    /// In an order in which they can be applied one by one. They have no position yet.
    Alters(Vec<Alteration>),
    Empties,
    /// The name that goes with it is a database's.
    EmptiesEveryTable,
    /// The rows may have changed in a way that no event tells.
    Unknown(Error),
}

impl Effect {
    /// `what` follows "the source table". It never quotes the statement, which may hold a masked column's default.
    pub fn unknown(what: &str) -> Self {
        Self::Unknown(
            Error::input(format!("the source table {what}, and no event says what it holds now"))
                .hint("take a fresh copy with `silt resync`"),
        )
    }

    pub fn unreadable() -> Self {
        Self::unknown("was altered by a statement that cannot be read")
    }

    /// `truncate` is the event that would empty the table at the statement's place in the log.
    pub(super) fn apply(self, truncate: Event<'_>, table: Selected, out: &mut Collector<'_>) -> Result<()> {
        match self {
            Self::Alters(alterations) => {
                for alteration in alterations {
                    let position = truncate.position.map(str::to_owned);
                    out.alter(table, Alteration { position, time: truncate.time, ..alteration });
                }
                Ok(())
            }
            Self::Empties | Self::EmptiesEveryTable => {
                out.push::<[(Cow<'_, str>, Cell<'_>)]>(table, truncate, &[], None)
            }
            Self::Unknown(error) => Err(error),
        }
    }
}

impl Ddl {
    /// `None` if the text cannot be read far enough to tell which tables it changes.
    pub fn effects(self, sql: &str) -> Option<Vec<(TableName, Effect)>> {
        let mut effects = Vec::new();
        for statement in split(&self.tokens(sql)?, &Token::SemiColon) {
            effects.extend(self.words(statement).statement().ok()?);
        }
        Some(effects)
    }

    fn dialect(self) -> &'static dyn Dialect {
        match self.database {
            Database::MySql => &MySqlDialect {},
            Database::Oracle => &OracleDialect {},
            Database::SqlServer => &MsSqlDialect {},
        }
    }

    fn tokens(self, sql: &str) -> Option<Vec<Token>> {
        let mut tokens = Tokenizer::new(self.dialect(), sql).tokenize().ok()?;
        tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
        Some(tokens)
    }

    fn words(self, tokens: &[Token]) -> Words {
        Words { parser: Parser::new(self.dialect()).with_tokens(tokens.to_vec()), ddl: self }
    }
}

type Parsed<T> = Result<T, ParserError>;

/// A statement or a clause, as far as it has been read.
struct Words {
    parser: Parser<'static>,
    ddl: Ddl,
}

impl Words {
    /// Moves past these words if they come next. Many are not among sqlparser's keywords.
    fn take(&mut self, phrase: &str) -> bool {
        let is_next = |(place, wanted): (usize, &str)| match &self.parser.peek_nth_token_ref(place).token {
            Token::Word(word) => word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted),
            _ => false,
        };
        let found = phrase.split(' ').enumerate().all(is_next);
        phrase.split(' ').filter(|_| found).for_each(|_| self.parser.advance_token());
        found
    }

    fn take_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.take(phrase))
    }

    /// Moves past the next place where these words come, or else to the end.
    fn skip_past(&mut self, phrase: &str) -> bool {
        while !self.take(phrase) {
            if self.parser.next_token().token == Token::EOF {
                return false;
            }
        }
        true
    }

    fn rest(&mut self) -> Vec<Token> {
        std::iter::repeat_with(|| self.parser.next_token().token).take_while(|token| *token != Token::EOF).collect()
    }

    fn name(&mut self) -> Parsed<String> {
        let name = self.parser.parse_identifier()?;
        let is_folded = self.ddl.database == Database::Oracle && name.quote_style.is_none();
        Ok(if is_folded { name.value.to_uppercase() } else { name.value })
    }

    fn table(&mut self) -> Parsed<TableName> {
        let mut parts = vec![self.name()?];
        while self.parser.consume_token(&Token::Period) {
            parts.push(self.name()?);
        }
        Ok(parts)
    }

    /// MariaDB lets a time limit follow a table's name.
    fn table_and_wait(&mut self) -> Parsed<TableName> {
        let table = self.table()?;
        if !self.take("NOWAIT") && self.take("WAIT") {
            self.parser.advance_token();
        }
        Ok(table)
    }

    fn statement(mut self) -> Parsed<Vec<(TableName, Effect)>> {
        if self.take("SET STATEMENT") {
            self.skip_past("FOR");
        }
        if self.take_any(&["ALTER TABLE", "ALTER ONLINE TABLE"]) {
            self.alter_table()
        } else if self.take_any(&["ALTER IGNORE TABLE", "ALTER ONLINE IGNORE TABLE"]) {
            Ok(vec![(self.table()?, Effect::unknown("was altered with IGNORE, which drops rows that do not fit"))])
        } else if self.take_any(&["TRUNCATE TABLE", "TRUNCATE", "CREATE OR REPLACE TABLE"]) {
            Ok(vec![(self.table()?, Effect::Empties)])
        } else if self.take_any(&["DROP TABLE", "DROP TABLES"]) {
            self.take("IF EXISTS");
            self.each_item(|item| Ok((item.table()?, Effect::Empties)))
        } else if self.take_any(&["DROP DATABASE", "DROP SCHEMA", "CREATE OR REPLACE DATABASE"]) {
            self.take("IF EXISTS");
            Ok(vec![(vec![self.name()?], Effect::EmptiesEveryTable)])
        } else if !self.take("RENAME USER") && self.take_any(&["RENAME TABLE", "RENAME TABLES", "RENAME"]) {
            self.take("IF EXISTS");
            let renames = self.each_item(|item| {
                let old = item.table_and_wait()?;
                item.take("TO");
                Ok(rename_table(old, item.table()?))
            })?;
            Ok(renames.into_iter().flatten().collect())
        } else if self.take("FLASHBACK TABLE") {
            self.each_item(|item| Ok((item.table()?, Effect::unknown("was flashed back"))))
        } else {
            Ok(Vec::new())
        }
    }

    /// Reads what is left as a list with commas.
    fn each_item<T>(&mut self, mut read: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        split(&self.rest(), &Token::Comma).map(|item| read(&mut self.ddl.words(item))).collect()
    }

    fn alter_table(&mut self) -> Parsed<Vec<(TableName, Effect)>> {
        self.take("IF EXISTS");
        let table = self.table_and_wait()?;
        let Ok(clauses) = self.each_item(Self::clauses) else { return Ok(vec![(table, Effect::unreadable())]) };
        let (mut alterations, mut effects) = (Vec::new(), Vec::new());
        for clause in clauses.into_iter().flatten() {
            match clause {
                Clause::Column(column, change) => alterations.push(Alteration::new(column, change)),
                Clause::RenameTable(new) => effects.extend(rename_table(table.clone(), new)),
                Clause::ChangeRows(what, other) => {
                    effects.extend(other.into_iter().chain([table.clone()]).map(|name| (name, Effect::unknown(what))))
                }
            }
        }
        if !alterations.is_empty() {
            effects.push((table, one_by_one(alterations)));
        }
        Ok(effects)
    }
}

fn rename_table(old: TableName, new: TableName) -> Vec<(TableName, Effect)> {
    // Oracle drops a table by moving it to its recycle bin.
    if new.last().is_some_and(|name| name.starts_with("BIN$")) {
        return vec![(old, Effect::Empties)];
    }
    let replaced = Effect::unknown(&format!("was replaced by `{}`", old.join(".")));
    let renamed = Effect::unknown(&format!("was renamed to `{}`", new.join(".")));
    vec![(old, renamed), (new, replaced)]
}

/// A statement's clauses all speak of the table as it was. So a name must be given up before another column takes it.
fn one_by_one(mut waiting: Vec<Alteration>) -> Effect {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let is_held = |name: &str| {
            let gives_up =
                |other: &&Alteration| matches!(other.change, ColumnChange::Dropped | ColumnChange::RenamedTo(_));
            waiting.iter().filter(gives_up).any(|other| other.column.eq_ignore_ascii_case(name))
        };
        let is_ready = |alteration: &Alteration| match &alteration.change {
            ColumnChange::Dropped => true,
            ColumnChange::RenamedTo(new) => !is_held(new),
            ColumnChange::Added(_) | ColumnChange::Defaults(_) => !is_held(&alteration.column),
        };
        match waiting.iter().position(is_ready) {
            Some(place) => ordered.push(waiting.remove(place)),
            None => return Effect::unknown("had the names of its columns swapped"),
        }
    }
    Effect::Alters(ordered)
}

/// Cuts at each separator that is outside brackets.
fn split<'t>(tokens: &'t [Token], separator: &'t Token) -> impl Iterator<Item = &'t [Token]> {
    let mut depth = 0;
    tokens.split(move |token| {
        depth += i64::from(*token == Token::LParen) - i64::from(*token == Token::RParen);
        depth == 0 && token == separator
    })
}

#[cfg(test)]
mod tests;
