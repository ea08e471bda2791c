//! Exact arithmetic on decimals. DataFusion alone reads `1.1` as a double, and cuts a quotient after four more places.

use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};

use super::literals;
use crate::change::types::DECIMAL_DIGITS_MAX;

/// A quotient has this many more places than its operands, up to a number that leaves room for any bigint.
const QUOTIENT_PLACES: i8 = 12;
const QUOTIENT_SCALE_MAX: i8 = 18;

#[derive(Debug)]
pub struct Exact;

impl ExprPlanner for Exact {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_arithmetic = matches!(raw.op, Plus | Minus | Multiply | Divide | Modulo);
        let operands = is_arithmetic.then(|| exact(&raw.left, schema).zip(exact(&raw.right, schema))).flatten();
        let Some((left, right)) = operands else { return Ok(PlannerResult::Original(raw)) };
        Ok(match (&raw.op, scale(&left, schema), scale(&right, schema)) {
            (Divide, left_scale, right_scale) if left_scale.or(right_scale).is_some() => {
                PlannerResult::Planned(quotient(left, left_scale.unwrap_or(0), right, right_scale.unwrap_or(0)))
            }
            _ => PlannerResult::Original(RawBinaryExpr { left, right, ..raw }),
        })
    }
}

/// The operand as an integer or a decimal, unless it is truly a float or is no number.
fn exact(operand: &Expr, schema: &DFSchema) -> Option<Expr> {
    match operand {
        Expr::Literal(ScalarValue::Float64(Some(float)), _) => literals::decimal(*float).map(lit),
        Expr::Case(case) if operand.get_type(schema).is_ok_and(|own| own.is_floating()) => {
            let mut case = case.clone();
            for result in case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr) {
                **result = exact(result, schema)?;
            }
            Some(Expr::Case(case))
        }
        _ => {
            let data_type = operand.get_type(schema).ok()?;
            (data_type.is_integer() || matches!(data_type, DataType::Decimal128(..))).then(|| operand.clone())
        }
    }
}

fn scale(operand: &Expr, schema: &DFSchema) -> Option<i8> {
    let DataType::Decimal128(_, scale) = operand.get_type(schema).ok()? else { return None };
    Some(scale)
}

/// Worked out to more places than it keeps, so that the last is rounded.
fn quotient(left: Expr, left_scale: i8, right: Expr, right_scale: i8) -> Expr {
    let scale = (left_scale.max(right_scale) + QUOTIENT_PLACES).min(QUOTIENT_SCALE_MAX).max(left_scale);
    let wide = |operand, scale| cast(operand, DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale));
    cast(wide(left, scale) / wide(right, right_scale), DataType::Decimal128(DECIMAL_DIGITS_MAX, scale))
}
