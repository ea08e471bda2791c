//! What the line editor asks of us: whether a statement is finished, and how a word might end.

use std::collections::BTreeSet;

use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::completion::Completer;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use tokio::runtime::Handle;

use crate::change::columns::quoted;

const WORDS: &str = "SELECT FROM WHERE GROUP ORDER HAVING LIMIT JOIN DISTINCT TIMESTAMP EXPLAIN COPY as_of( changes(";

pub struct Editing {
    session: SessionContext,
    runtime: Handle,
}

impl Editing {
    pub fn new(session: SessionContext, runtime: Handle) -> Self {
        Self { session, runtime }
    }

    /// Every table, and the columns of those that the line names, or of all if it names none yet.
    async fn names(&self, line: &str) -> Option<BTreeSet<String>> {
        let catalog = self.session.catalog(self.session.catalog_names().first()?)?;
        let mut tables = Vec::new();
        for layer in catalog.schema_names() {
            let schema = catalog.schema(&layer)?;
            tables.extend(schema.table_names().into_iter().map(|table| (layer.clone(), schema.clone(), table)));
        }
        let is_named = |table: &str| line.to_lowercase().contains(&table.to_lowercase());
        let names_none = !tables.iter().any(|(.., table)| is_named(table));
        let mut names = BTreeSet::new();
        for (layer, schema, table) in &tables {
            names.insert(if layer == "public" { spelt(table) } else { format!("{layer}.{}", spelt(table)) });
            if names_none || is_named(table) {
                names
                    .extend(schema.table(table).await.ok()??.schema().fields().iter().map(|field| spelt(field.name())));
            }
        }
        Some(names)
    }
}

fn spelt(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if is_plain { name.to_owned() } else { quoted(name) }
}

/// What a word may become. Those in the case that it was typed in come alone, so that `ord` is not held up by `ORDER`.
fn endings(typed: &str, names: &BTreeSet<String>) -> Vec<String> {
    let starting = |plain: fn(&str) -> String| {
        let words = names.iter().map(String::as_str).chain(WORDS.split(' '));
        words.filter(|word| plain(word).starts_with(&plain(typed))).map(str::to_owned).collect::<Vec<_>>()
    };
    let exact = starting(|text| text.replace('"', ""));
    if exact.is_empty() { starting(|text| text.replace('"', "").to_lowercase()) } else { exact }
}

pub fn is_farewell(line: &str) -> bool {
    [r"\q", "quit", "exit"].contains(&line.trim().trim_end_matches(';'))
}

/// A semicolon in a string or a comment ends nothing.
fn is_finished(text: &str) -> bool {
    let ends = |tokens: Vec<Token>| {
        tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))).is_none_or(|last| *last == Token::SemiColon)
    };
    text.trim_start().starts_with('\\')
        || is_farewell(text)
        || Tokenizer::new(&GenericDialect, text).tokenize().is_ok_and(ends)
}

impl Validator for Editing {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        Ok(if is_finished(context.input()) { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Completer for Editing {
    type Candidate = String;

    fn complete(&self, line: &str, end: usize, _: &rustyline::Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..end].trim_end_matches(|c: char| c.is_alphanumeric() || "_.\"".contains(c)).len();
        let names = self.runtime.block_on(self.names(line)).unwrap_or_default();
        let from = |start: usize| (start, endings(&line[start..end], &names));
        // What stands before a dot is a layer, or else an alias.
        Ok(match (from(start), line[start..end].rfind('.')) {
            ((_, found), Some(dot)) if found.is_empty() => from(start + dot + 1),
            (found, _) => found,
        })
    }
}

impl rustyline::hint::Hinter for Editing {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Editing {}

impl rustyline::Helper for Editing {}

#[cfg(test)]
mod tests {
    use super::{endings, is_finished};

    #[test]
    fn a_word_is_completed_in_its_own_case_if_it_can_be() {
        let names = ["orders".to_owned(), "\"Total\"".to_owned()].into();
        for (typed, word) in [("ord", "orders"), ("ORD", "ORDER"), ("sel", "SELECT"), ("tot", "\"Total\"")] {
            assert_eq!(endings(typed, &names), [word]);
        }
    }

    #[test]
    fn only_a_semicolon_outside_strings_and_comments_finishes_a_statement() {
        for finished in ["", "SELECT 1;", "SELECT 1; -- one", "SELECT ';'\n;", r"\d orders", "exit"] {
            assert!(is_finished(finished), "{finished}");
        }
        for unfinished in ["SELECT 1", "SELECT ';", "SELECT 1 -- ;", "SELECT 1; SELECT"] {
            assert!(!is_finished(unfinished), "{unfinished}");
        }
    }
}
