//! Literals that compare as they do in PostgreSQL, where DataFusion's own reading would match the wrong rows or fail.

use std::ops::ControlFlow;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, cast, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::{self, VisitMut, visit_expressions_mut};

use crate::change::number::Number;
use crate::change::time;
use crate::change::types::DECIMAL_DIGITS_MAX;

/// Gives a type to each literal that the planner's own choice would not hold.
pub fn make_room(statement: &mut impl VisitMut) {
    make_room_for_far_times(statement);
    make_room_for_long_numbers(statement);
}

fn make_room_for_long_numbers(statement: &mut impl VisitMut) {
    let _ = visit_expressions_mut(statement, |expr| {
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(text, _), .. }) = &*expr
            && let Some(number) = Number::parse(text).filter(|number| !number.survives_as_double())
            && let Some((precision, scale)) = size(&number).filter(|_| text.parse::<u64>().is_err())
        {
            let data_type =
                ast::DataType::Decimal(ast::ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into()));
            let digits = Box::new(ast::Expr::value(ast::Value::SingleQuotedString(number.canonical())));
            *expr = ast::Expr::Cast { kind: ast::CastKind::Cast, expr: digits, data_type, array: false, format: None };
        }
        ControlFlow::<()>::Continue(())
    });
}

/// `TIMESTAMP` is in nanoseconds, which end in 2262. A literal past them, as the usual `9999-12-31` is, gets microseconds.
fn make_room_for_far_times(statement: &mut impl VisitMut) {
    let _ = visit_expressions_mut(statement, |expr| {
        let (data_type, text) = match expr {
            ast::Expr::TypedString(typed) => (&mut typed.data_type, typed.value.clone().into_string()),
            ast::Expr::Cast { expr, data_type, .. } if let ast::Expr::Value(value) = &**expr => {
                (data_type, value.clone().into_string())
            }
            _ => return ControlFlow::<()>::Continue(()),
        };
        let instant = text.and_then(|text| time::parse(&text, time::UTC));
        if let ast::DataType::Timestamp(precision @ None, _) = data_type
            && instant.is_some_and(|instant| instant.micros.checked_mul(1000).is_none())
        {
            *precision = Some(6);
        }
        ControlFlow::Continue(())
    });
}

/// Gives a literal the type of what it is compared with. No expression changes its own type.
#[derive(Debug)]
pub struct Literals;

impl AnalyzerRule for Literals {
    fn name(&self) -> &str {
        "literals"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let of_node = |node: LogicalPlan| {
            let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
            node.map_expressions(|expr| match expr {
                // Its members could not keep their names.
                Expr::GroupingSet(_) => Ok(Transformed::no(expr)),
                _ => {
                    let name = names.save(&expr);
                    Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
                }
            })
        };
        Ok(plan.transform_up_with_subqueries(of_node)?.data)
    }
}

fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let (operands, mut beside): (Vec<&mut Expr>, Vec<DataType>) = match &mut expr {
        Expr::BinaryExpr(pair)
            if matches!(pair.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
        {
            (vec![&mut pair.left, &mut pair.right], vec![])
        }
        Expr::Between(range) => (vec![&mut range.expr, &mut range.low, &mut range.high], vec![]),
        Expr::InList(list) => (list.list.iter_mut().chain([list.expr.as_mut()]).collect(), vec![]),
        Expr::Cast(to) if to.field.data_type().is_binary() => (vec![&mut to.expr], vec![DataType::Binary]),
        // Left to be cast later, the number of places would change the result's type after it had been relied on.
        Expr::ScalarFunction(call) if call.name() == "round" => {
            let Some(Expr::Literal(places @ ScalarValue::Int64(_), _)) = call.args.get_mut(1) else {
                return Ok(Transformed::no(expr));
            };
            *places = places.cast_to(&DataType::Int32)?;
            return Ok(Transformed::yes(expr));
        }
        _ => return Ok(Transformed::no(expr)),
    };
    beside.extend(operands.iter().filter_map(|operand| operand.get_type(schema).ok()));
    beside.dedup();
    if beside.contains(&DataType::Date32) {
        // The date is about to be in microseconds, and the time beside it must follow.
        let in_micros = |other: &DataType| match other {
            DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            _ => other.clone(),
        };
        beside = beside.iter().map(in_micros).collect();
    }
    let mut changed = false;
    for operand in operands {
        if let Some(meant) = beside.iter().find_map(|other| as_meant(operand, other, schema)) {
            (*operand, changed) = (meant, true);
        }
    }
    Ok(Transformed::new_transformed(expr, changed))
}

fn as_meant(operand: &Expr, beside: &DataType, schema: &DFSchema) -> Option<Expr> {
    match (operand, beside) {
        (Expr::Literal(ScalarValue::Float64(Some(float)), _), DataType::Decimal128(..)) => decimal(*float).map(lit),
        (Expr::Literal(text, _), _) if beside.is_binary() => {
            Some(lit(hex::decode(text.try_as_str()??.strip_prefix("\\x")?).ok()?))
        }
        // Otherwise both sides would be cast to nanoseconds, which hold only the years 1677 to 2262.
        (_, DataType::Timestamp(unit, zone)) => {
            let zone = match (operand.get_type(schema).ok()?, unit) {
                (DataType::Date32, _) => zone.clone(),
                (DataType::Timestamp(TimeUnit::Nanosecond, own), TimeUnit::Microsecond) => own,
                _ => return None,
            };
            Some(cast(operand.clone(), DataType::Timestamp(TimeUnit::Microsecond, zone)))
        }
        _ => None,
    }
}

/// The decimal that was written. A literal with more digits than a float keeps has been made a decimal before.
pub fn decimal(float: f64) -> Option<ScalarValue> {
    let text = float.to_string();
    let number = Number::parse(&text)?;
    let (precision, scale) = size(&number)?;
    Some(ScalarValue::Decimal128(number.unscaled(precision, scale), precision, scale as i8))
}

/// The precision and scale of the smallest decimal that holds a number, if any does.
fn size(number: &Number<'_>) -> Option<(u8, u8)> {
    let (whole, fraction) = number.digits();
    let precision = (whole.len() + fraction.len()).max(1);
    (precision <= DECIMAL_DIGITS_MAX.into()).then_some((precision as u8, fraction.len() as u8))
}
