//! Parsing PostgreSQL's SQL.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Statement};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_postgres::datafusion_pg_catalog::sql::PostgresCompatibilityParser;

use super::reflection;
use crate::lake::Layer;
use crate::query::catalog::Tables;
use crate::{Error, ErrorKind, Result};

/// Each keyword or operator can make a statement one level deeper, and the stack has an end.
const OPERATORS_MAX: usize = 5000;

pub struct Dialect {
    compatible: PostgresCompatibilityParser,
    tables: Arc<Tables>,
}

impl Dialect {
    pub fn new(tables: Arc<Tables>) -> Self {
        Self { compatible: PostgresCompatibilityParser::new(), tables }
    }

    /// Whether a query can reach the warehouse under this name.
    fn is_data(&self, relation: &ObjectName) -> bool {
        let Some(name) = relation.0.last().and_then(|part| part.as_ident()) else { return false };
        let is_unknown =
            |layer| self.tables.resolve(layer, &name.value).is_err_and(|error| error.kind() == ErrorKind::Input);
        ["as_of", "changes"].contains(&name.value.to_lowercase().as_str())
            || !(is_unknown(Layer::Raw) && is_unknown(Layer::Rejected))
    }

    /// The compatibility parser swaps what DataFusion cannot run for nulls. That will do for a driver's look at
    /// the catalog, and would be a wrong answer about data, so a query of the tables never goes through it.
    pub fn parse(&self, text: &str) -> Result<Vec<Statement>> {
        let tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location().map_err(Error::input)?;
        if tokens.iter().filter(|token| is_operator(&token.token)).count() > OPERATORS_MAX {
            return Err(Error::input(format!("the statement has over {OPERATORS_MAX} keywords and operators"))
                .hint("write a long chain of OR as IN"));
        }
        let statements = Parser::new(&PostgreSqlDialect {}).with_tokens_with_locations(tokens).parse_statements();
        let statements = statements.map_err(Error::input)?;
        match statements.iter().any(|statement| reflection::reads(statement, |name| self.is_data(name))) {
            false => self.compatible.parse(text).map_err(Error::input)?.into_iter().map(reflection::adapt).collect(),
            true => Ok(statements),
        }
    }
}

pub fn expression(sql: &str) -> Result<Expr> {
    Parser::new(&PostgreSqlDialect {})
        .try_with_sql(sql)
        .and_then(|mut parser| parser.parse_expr())
        .map_err(Error::input)
}

fn is_operator(token: &Token) -> bool {
    match token {
        Token::Word(word) => word.keyword != Keyword::NoKeyword,
        Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => false,
        Token::Placeholder(_) | Token::LParen | Token::RParen => false,
        _ => true,
    }
}
