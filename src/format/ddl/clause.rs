//! The clauses of `ALTER TABLE` that change what a row holds.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Database, Parsed, TableName, Words};
use crate::format::ColumnChange;

pub enum Clause {
    Column(String, ColumnChange),
    RenameTable(TableName),
    /// What happened, and any other table that it happened to.
    ChangeRows(&'static str, Option<TableName>),
}

/// What may follow `ADD`, `DROP` or `RENAME` in place of a column.
const NOT_COLUMNS: [&str; 19] = [
    "CHECK",
    "COLUMNS CONTINUE",
    "CONSTRAINT",
    "FOREIGN KEY",
    "FULLTEXT",
    "INDEX",
    "KEY",
    "OVERFLOW SEGMENT",
    "PARTITION",
    "PERIOD FOR",
    "PRIMARY KEY",
    "SPATIAL",
    "SUPPLEMENTAL LOG",
    "SYSTEM VERSIONING",
    "UNIQUE",
    "UNUSED COLUMNS",
    "VECTOR INDEX",
    "VECTOR KEY",
    "SCOPE FOR",
];
/// Elsewhere these are names like any other.
const NOT_COLUMNS_IN_ORACLE: [&str; 2] = ["CLUSTERING", "SUBPARTITION"];

impl Words {
    fn take_other_than_column(&mut self) -> bool {
        self.take_any(&NOT_COLUMNS) || (self.ddl.database == Database::Oracle && self.take_any(&NOT_COLUMNS_IN_ORACLE))
    }

    /// Reads up to a comma. That is one clause, but Oracle lets `ADD` follow another with no comma.
    pub(super) fn clauses(&mut self) -> Parsed<Vec<Clause>> {
        let mut clauses = self.clause()?;
        while self.ddl.database == Database::Oracle && self.parser.peek_token_ref().token != Token::EOF {
            match self.take("ADD") {
                true => clauses.extend(self.columns(Self::add)?),
                false => self.parser.advance_token(),
            }
        }
        Ok(clauses)
    }

    fn clause(&mut self) -> Parsed<Vec<Clause>> {
        let rows = |what, other| Ok(vec![Clause::ChangeRows(what, other)]);
        if self.take_any(&["DROP PARTITION", "TRUNCATE"])
            || (self.ddl.database == Database::Oracle && self.take("DROP SUBPARTITION"))
        {
            rows("lost the rows of a partition", None)
        } else if self.take_any(&["EXCHANGE", "CONVERT PARTITION"]) {
            rows("traded rows with another table", self.skip_past("TABLE").then(|| self.table()).transpose()?)
        } else if self.take("CONVERT TABLE") {
            rows("traded rows with another table", Some(self.table()?))
        } else if self.take_any(&["DISCARD", "IMPORT"]) {
            rows("had its tablespace replaced", None)
        } else if self.take("ADD") {
            self.columns(Self::add)
        } else if self.take_any(&["DROP", "SET UNUSED"]) {
            self.columns(|column| {
                column.take("IF EXISTS");
                Ok(Some(Clause::Column(column.name()?, ColumnChange::Dropped)))
            })
        } else if self.take_any(&["CHANGE COLUMN", "CHANGE"]) {
            self.take("IF EXISTS");
            let (old, new) = (self.name()?, self.name()?);
            Ok(rename_column(old, new).into_iter().chain(self.recompute()).collect())
        } else if self.ddl.database == Database::MySql && self.take("MODIFY") {
            Ok(self.recompute().into_iter().collect())
        } else if self.take("RENAME COLUMN") {
            self.take("IF EXISTS");
            let old = self.name()?;
            self.take("TO");
            Ok(rename_column(old, self.name()?).into_iter().collect())
        } else if self.take("RENAME") && !self.take_other_than_column() {
            self.take_any(&["TO", "AS"]);
            Ok(vec![Clause::RenameTable(self.table()?)])
        } else {
            Ok(Vec::new())
        }
    }

    /// Reads one column, or a list of them in brackets, which may also hold constraints.
    fn columns(&mut self, read: impl Fn(&mut Self) -> Parsed<Option<Clause>>) -> Parsed<Vec<Clause>> {
        let is_column = self.take("COLUMN");
        let item = |item: &mut Self| if !is_column && item.take_other_than_column() { Ok(None) } else { read(item) };
        let clauses = match self.bracketed() {
            Some(list) => self.ddl.words(&list).each_item(item)?,
            None => vec![item(self)?],
        };
        Ok(clauses.into_iter().flatten().collect())
    }

    /// What is inside the brackets that come next, if any do.
    pub(super) fn bracketed(&mut self) -> Option<Vec<Token>> {
        let mut depth = self.parser.consume_token(&Token::LParen).then_some(1)?;
        let inside = std::iter::repeat_with(|| self.parser.next_token().token).take_while(|token| {
            depth += i64::from(*token == Token::LParen) - i64::from(*token == Token::RParen);
            depth > 0 && *token != Token::EOF
        });
        Some(inside.collect())
    }

    fn add(&mut self) -> Parsed<Option<Clause>> {
        // If the column was there already, its rows keep their values.
        let change = if self.take("IF NOT EXISTS") { ColumnChange::Defaults } else { ColumnChange::Added };
        let name = self.name()?;
        let fill = self.definition()?.fill(&name, self.ddl);
        Ok(Some(Clause::Column(name, change(fill))))
    }

    /// A column that is given a formula gets new values in every row.
    fn recompute(&mut self) -> Option<Clause> {
        (self.skip_past("AS") && self.bracketed().is_some())
            .then_some(Clause::ChangeRows("had a column computed anew", None))
    }
}

/// Tables ignore the case of names.
fn rename_column(old: String, new: String) -> Option<Clause> {
    (!old.eq_ignore_ascii_case(&new)).then_some(Clause::Column(old, ColumnChange::RenamedTo(new)))
}
