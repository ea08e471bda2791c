//! Planning a user's statement: only what reads is let through, and a mistake gets a hint.

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast;

use super::catalog::Tables;
use super::{CATALOG, literals};
use crate::error::suggest;
use crate::lake::Layer;
use crate::{Error, Result};

pub fn read_only() -> Error {
    Error::input("the tables are read-only in SQL").hint("they change only through their sources and `silt sync`")
}

pub async fn plan(state: &SessionState, mut statement: Statement) -> Result<LogicalPlan> {
    // These two need no table to be planned, or to be refused.
    if matches!(&statement, Statement::CreateExternalTable(_))
        || matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::Merge { .. }))
    {
        return Err(read_only());
    }
    match &mut statement {
        Statement::Statement(inner) => literals::make_room(inner),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => literals::make_room(query),
        _ => {}
    }
    let plan = state.statement_to_plan(statement).await.map_err(|error| explain(state, error))?;
    SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).verify_plan(&plan).map_err(|_| read_only())?;
    Ok(plan)
}

fn explain(state: &SessionState, error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::SchemaError(cause, _) => match &**cause {
            SchemaError::FieldNotFound { field, valid_fields } => {
                let names: indexmap::IndexSet<_> = valid_fields.iter().map(|column| column.name.as_str()).collect();
                let other_case =
                    names.iter().find(|name| **name != field.name && name.eq_ignore_ascii_case(&field.name));
                let quote = other_case.map(|name| format!("write it with its case, in double quotes: \"{name}\""));
                Error::input(format!("there is no column `{}`", field.flat_name()))
                    .hint(quote.unwrap_or_else(|| suggest(&field.name, names)))
            }
            _ => error.into(),
        },
        // What the planner says when the arguments of `coalesce` are a time and text.
        cause if cause.to_string().contains("Expect to get struct") => {
            Error::input("the arguments have no type in common")
                .hint("give a literal its type, as in TIMESTAMP '9999-12-31'")
        }
        DataFusionError::Plan(message) => unknown_table(state, message).unwrap_or_else(|| Error::input(message)),
        _ => error.into(),
    }
}

/// The planner names a table that it cannot find only in its message.
fn unknown_table(state: &SessionState, message: &str) -> Option<Error> {
    let name = message.strip_prefix(&format!("table '{CATALOG}."))?.strip_suffix("' not found")?;
    let tables = state.config().get_extension::<Tables>()?;
    match name.split_once('.')? {
        ("public", table) => tables.resolve(Layer::Current, table).err(),
        (schema, _) => Some(
            Error::input(format!("there is no table `{name}`"))
                .hint(suggest(schema, ["public", "history", "raw", "rejected"])),
        ),
    }
}
