//! The queries with which drivers look tables up in `pg_catalog`, which lean on all of PostgreSQL's SQL.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, JoinOperator, ObjectName, Query, SelectItem, SetExpr, Statement, TableFactor, Value,
    VisitMut, VisitorMut, visit_relations,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_postgres::datafusion_pg_catalog::pg_catalog::PG_CATALOG_TABLES;

use super::dialect::expression;
use crate::{Error, Result};

/// JDBC will not list keys without this setting.
const SETTINGS: &str =
    "(SELECT * FROM pg_catalog.pg_settings UNION ALL BY NAME SELECT 'max_index_keys' AS name, '32' AS setting)";
/// The catalog's lists of what a warehouse never has.
const ALWAYS_EMPTY: [&str; 8] = [
    "pg_constraint",
    "pg_enum",
    "pg_index",
    "pg_inherits",
    "pg_policy",
    "pg_publication",
    "pg_statistic_ext",
    "pg_trigger",
];

/// A relation's name within `pg_catalog`, if it is there.
fn catalog_name(relation: &ObjectName) -> Option<String> {
    let parts: Vec<_> = relation.0.iter().filter_map(|part| Some(part.as_ident()?.value.to_lowercase())).collect();
    match &parts[..] {
        [.., schema, name] if schema == "pg_catalog" => Some(name.clone()),
        [name] if PG_CATALOG_TABLES.contains(&name.as_str()) => Some(name.clone()),
        _ => None,
    }
}

/// Whether a statement reads a relation that passes a test.
pub fn reads(statement: &Statement, is_wanted: impl Fn(&ObjectName) -> bool) -> bool {
    let stop_at = |name: &ObjectName| if is_wanted(name) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    visit_relations(statement, stop_at).is_break()
}

/// No rows, for a query that lists indexes, constraints or the like. Drivers write those in SQL that DataFusion
/// cannot plan, but the answer is known.
pub fn empty_answer(statement: &Statement) -> Option<LogicalPlan> {
    let Statement::Query(query) = statement else { return None };
    let select = query.body.as_select().filter(|_| finds_nothing(query))?;
    let column = |(place, item): (usize, &SelectItem)| {
        let name = match item {
            SelectItem::ExprWithAlias { alias, .. } => alias.value.to_lowercase(),
            SelectItem::UnnamedExpr(Expr::Identifier(name)) => name.value.to_lowercase(),
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last()?.value.to_lowercase(),
            _ => format!("column{place}"),
        };
        Some(Field::new(name, DataType::Utf8, true))
    };
    let fields = select.projection.iter().enumerate().map(column).collect::<Option<Vec<_>>>()?;
    let schema = Arc::new(DFSchema::try_from(Schema::new(fields)).ok()?);
    Some(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema }))
}

fn finds_nothing(query: &Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    let is_empty = |factor: &TableFactor| match factor {
        TableFactor::Table { name, .. } => catalog_name(name).is_some_and(|name| ALWAYS_EMPTY.contains(&name.as_str())),
        TableFactor::Derived { subquery, .. } => finds_nothing(subquery),
        _ => false,
    };
    select.from.iter().any(|from| {
        let inner = from
            .joins
            .iter()
            .filter(|join| matches!(join.join_operator, JoinOperator::Join(_) | JoinOperator::Inner(_)));
        is_empty(&from.relation) || inner.map(|join| &join.relation).any(is_empty)
    })
}

/// Rewrites what the compatibility parser leaves that DataFusion cannot plan, or would answer wrongly.
pub fn adapt(mut statement: Statement) -> Result<Statement> {
    if !reads(&statement, |name| catalog_name(name).is_some()) {
        return Ok(statement);
    }
    statement.visit(&mut Adapter).break_value().map_or(Ok(statement), Err)
}

struct Adapter;

impl VisitorMut for Adapter {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        replace(expr, adapted(expr))
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let TableFactor::Table { name, alias, .. } = factor else { return ControlFlow::Continue(()) };
        let settings = (catalog_name(name).as_deref() == Some("pg_settings")).then(|| {
            let sql = format!(
                "{SETTINGS} AS {}",
                alias.as_ref().map_or("pg_settings".into(), |alias| alias.name.to_string())
            );
            Parser::new(&PostgreSqlDialect {}).try_with_sql(&sql).and_then(|mut parser| parser.parse_table_factor())
        });
        replace(factor, settings.map(|parsed| parsed.map_err(Error::input)))
    }
}

fn replace<T>(old: &mut T, new: Option<Result<T>>) -> ControlFlow<Error> {
    match new {
        Some(Err(error)) => return ControlFlow::Break(error),
        Some(Ok(new)) => *old = new,
        None => {}
    }
    ControlFlow::Continue(())
}

fn adapted(expr: &Expr) -> Option<Result<Expr>> {
    let sql = match expr {
        // These fetch defaults, identities, collations and storage options, which no table has.
        Expr::Case { conditions, .. } if conditions.iter().any(|when| matches!(&when.result, Expr::Subquery(_))) => {
            "NULL".to_owned()
        }
        Expr::Function(call) if matches!(&call.args, FunctionArguments::Subquery(_)) => {
            "CAST(ARRAY[] AS TEXT[])".to_owned()
        }
        Expr::CompoundIdentifier(parts) if parts.last()?.value == "reloptions" => "CAST(ARRAY[] AS TEXT[])".to_owned(),
        // `orders` is in three schemas, and the bare name means the one in `public`.
        Expr::Function(call) if call.name.to_string() == "pg_table_is_visible" => {
            let class = call.args.to_string().strip_prefix('(')?.strip_suffix(".oid)")?.to_owned();
            let is_in = |schema| {
                format!(
                    "{class}.relnamespace = (SELECT max(oid) FROM pg_catalog.pg_namespace WHERE nspname = '{schema}')"
                )
            };
            format!("({} OR {})", is_in("public"), is_in("pg_catalog"))
        }
        Expr::Like { negated, expr, pattern, escape_char: Some(escape), any: false }
            if escape.value == Value::SingleQuotedString("/".to_owned()) =>
        {
            let pattern = format!(r"regexp_replace(replace({pattern}, '\', '\\'), '/(.)', '\${{1}}', 'g')");
            format!("{expr} {} LIKE {pattern}", if *negated { "NOT" } else { "" })
        }
        _ => return None,
    };
    Some(expression(&sql))
}
