//! Planning the query. To the planner an untyped column is null, which suits nearly any use.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::datasource::empty::EmptyTable;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{ExprSchemable, LogicalPlan, cast};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, visit_expressions_mut};

pub fn plan(query: &str, input: Schema) -> Result<(LogicalPlan, SessionState)> {
    // Names are taken as they are written, as they are in the header.
    let settings = SessionConfig::new().set_bool("datafusion.sql_parser.enable_ident_normalization", false);
    let mut context = SessionContext::new_with_config(settings);
    datafusion_functions_json::register_all(&mut context)?;
    context.register_expr_planner(Arc::new(AddedDays))?;
    context.register_table("input", Arc::new(EmptyTable::new(Arc::new(input))))?;
    let state = context.state();
    let mut statement = state.sql_to_statement(query, &state.config_options().sql_parser.dialect)?;
    if let Statement::Statement(inner) = &mut statement {
        let _ = visit_expressions_mut(inner, |expression| {
            json_operand(expression).into_iter().for_each(|name| {
                let (expr, data_type) = (Box::new(name.clone()), ast::DataType::Text);
                *name = ast::Expr::Cast { kind: ast::CastKind::Cast, expr, data_type, array: false, format: None };
            });
            ControlFlow::<()>::Continue(())
        });
    }
    Ok((futures::executor::block_on(state.statement_to_plan(statement))?, state))
}

/// The column that a JSON function reads. These functions alone refuse a null, so it has to be cast to text.
fn json_operand(expression: &mut ast::Expr) -> Option<&mut ast::Expr> {
    use ast::BinaryOperator::{Arrow, LongArrow, Question};
    let operand = match expression {
        ast::Expr::BinaryOp { left, op: Arrow | LongArrow | Question, .. } => left,
        ast::Expr::Function(call) if call.name.to_string().to_lowercase().starts_with("json_") => {
            let ast::FunctionArguments::List(list) = &mut call.args else { return None };
            let ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(first)) = list.args.first_mut()? else {
                return None;
            };
            first
        }
        _ => return None,
    };
    matches!(operand, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_)).then_some(operand)
}

/// A null cannot be added to a date, so it is cast to a number of days.
#[derive(Debug)]
struct AddedDays;

impl ExprPlanner for AddedDays {
    fn plan_binary_op(&self, mut raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if let (ast::BinaryOperator::Plus, Ok(DataType::Date32), Ok(DataType::Null)) =
            (&raw.op, raw.left.get_type(schema), raw.right.get_type(schema))
        {
            raw.right = cast(raw.right, DataType::Int64);
        }
        Ok(PlannerResult::Original(raw))
    }
}
