//! `as_of` and `changes`: views of a history table, defined in `sql/functions`.

use std::sync::Arc;

use datafusion::catalog::view::ViewTable;
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::error::Result as SqlResult;
use datafusion::logical_expr::Expr;
use datafusion::prelude::SessionContext;

use super::catalog::Tables;
use super::scan::Scan;
use super::template::Template;
use crate::change::columns::quoted;
use crate::change::types;
use crate::lake::Layer;
use crate::merge::Shape;
use crate::raw::{RawState, source_fields};
use crate::{Error, Result};

#[derive(Debug)]
struct Function {
    tables: Arc<Tables>,
    sql: &'static str,
    times: usize,
    usage: &'static str,
}

pub fn register(context: &SessionContext, tables: &Arc<Tables>) {
    let functions = [
        ("as_of", include_str!("../../sql/functions/as_of.sql"), 1, "as_of('orders', TIMESTAMP '2026-01-31 12:00:00')"),
        (
            "changes",
            include_str!("../../sql/functions/changes.sql"),
            2,
            "changes('orders', TIMESTAMP '2026-01-01', now())",
        ),
    ];
    for (name, sql, times, usage) in functions {
        context.register_udtf(name, Arc::new(Function { tables: tables.clone(), sql, times, usage }));
    }
}

impl TableFunctionImpl for Function {
    fn call_with_args(&self, arguments: TableFunctionArgs<'_, '_>) -> SqlResult<Arc<dyn TableProvider>> {
        Ok(Arc::new(self.view(arguments.exprs())?))
    }
}

impl Function {
    fn view(&self, arguments: &[Expr]) -> Result<ViewTable> {
        let (name, times) = self.read_arguments(arguments).ok_or_else(|| {
            Error::input("the arguments must be a table's name in quotes and then constant times")
                .hint(format!("write {}", self.usage))
        })?;
        if !times.is_sorted() {
            return Err(Error::input("the first time is after the second").hint("give the earlier time first"));
        }
        let (history, config) = (self.tables.open(Layer::History, name)?, self.tables.config());
        let (table, raw) =
            (config.table(&self.tables.resolve(Layer::History, name)?)?, self.tables.open(Layer::Raw, name)?);
        let shape = Shape::of(table, config.source_of(table), Layer::History, &raw, &RawState::of(&raw)?)?;
        let shape = shape.ok_or_else(|| Error::stopped(format!("`{name}` has no key")).hint("run `silt rebuild`"))?;
        let tracked = shape.tracked.iter().map(|&column| shape.values.field(column).name());
        let sql = Template::default()
            .with_list("column", source_fields(history.schema()).map(|field| quoted(field.name())))
            .with_list("key", shape.key_names.iter().map(|name| quoted(name)))
            .with_list(
                "tracked",
                tracked.filter(|name| history.schema().fields().find(name).is_some()).map(|name| quoted(name)),
            )
            .fill(self.sql);
        let planner = SessionContext::new_with_state(
            datafusion::execution::SessionStateBuilder::new()
                .with_scalar_functions(vec![datafusion::functions::core::coalesce()])
                .build(),
        );
        planner.register_table("versions", Arc::new(Scan::of(history)))?;
        // Planning over a table that is already open never waits.
        let plan = futures::executor::block_on(planner.state().create_logical_plan(&sql))?;
        let times: Vec<_> = times
            .into_iter()
            .map(|micros| ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into())))
            .collect();
        Ok(ViewTable::new(plan.with_param_values(times)?, None))
    }

    fn read_arguments<'a>(&self, arguments: &'a [Expr]) -> Option<(&'a str, Vec<i64>)> {
        let (name, times) = arguments.split_first().filter(|(_, times)| times.len() == self.times)?;
        let micros = |time: &Expr| {
            let time = time.as_literal().filter(|time| !time.data_type().is_numeric())?;
            match time.cast_to(&types::timestamptz()).ok()? {
                ScalarValue::TimestampMicrosecond(micros, _) => micros,
                _ => None,
            }
        };
        Some((name.as_literal()?.try_as_str()??, times.iter().map(micros).collect::<Option<_>>()?))
    }
}
