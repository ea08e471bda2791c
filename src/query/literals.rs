//! Literals that mean what they do in PostgreSQL, where DataFusion's own reading would give a wrong answer.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast, lit};
use datafusion::sql::sqlparser::ast::{self, TimezoneInfo};

use crate::change::number::Number;
use crate::change::types;

/// A product with more decimal places than this would leave a decimal too little room before the point.
const SCALE_MAX: usize = 26;

#[derive(Debug)]
pub struct Literals;

/// `TIMESTAMP` is in microseconds, as the tables are. Nanoseconds end in 2262, short of the usual `9999-12-31`.
impl TypePlanner for Literals {
    fn plan_type_field(&self, written: &ast::DataType) -> Result<Option<FieldRef>> {
        let data_type = match written {
            ast::DataType::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => types::timestamptz(),
            ast::DataType::Timestamp(None, _) => types::timestamp(),
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

/// A literal takes the type of what it is compared or combined with.
impl FunctionRewrite for Literals {
    fn name(&self) -> &str {
        "literals"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let (operands, mut beside): (Vec<&mut Expr>, Vec<DataType>) = match &mut expr {
            // A quotient of decimals is cut short, so there a float is the better answer.
            Expr::BinaryExpr(pair) if pair.op != Operator::Divide => (vec![&mut pair.left, &mut pair.right], vec![]),
            Expr::Between(range) => (vec![&mut range.expr, &mut range.low, &mut range.high], vec![]),
            Expr::InList(list) => (list.list.iter_mut().chain([list.expr.as_mut()]).collect(), vec![]),
            Expr::Cast(to) if to.expr.as_literal().is_some() => {
                (vec![&mut to.expr], vec![to.field.data_type().clone()])
            }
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
        if operands.iter().any(|operand| may_be_misread(operand, schema)) {
            beside.extend(operands.iter().filter_map(|operand| operand.get_type(schema).ok()));
        }
        let mut changed = false;
        for operand in operands {
            if let Some(meant) = as_meant(operand, &beside, schema) {
                (*operand, changed) = (meant, true);
            }
        }
        Ok(Transformed::new_transformed(expr, changed))
    }
}

fn may_be_misread(operand: &Expr, schema: &DFSchema) -> bool {
    match operand.as_literal() {
        Some(ScalarValue::Float64(_)) => true,
        Some(other) => other.try_as_str().flatten().is_some_and(|text| text.starts_with("\\x")),
        None => is_date_column(operand, schema),
    }
}

fn is_date_column(operand: &Expr, schema: &DFSchema) -> bool {
    matches!(operand, Expr::Column(_)) && operand.get_type(schema).is_ok_and(|own| own == DataType::Date32)
}

fn as_meant(operand: &Expr, beside: &[DataType], schema: &DFSchema) -> Option<Expr> {
    match operand {
        Expr::Literal(ScalarValue::Float64(Some(float)), _) => beside.iter().find_map(|other| match other {
            DataType::Decimal128(_, scale) => decimal(*float, *scale).map(lit),
            _ => None,
        }),
        Expr::Literal(text, _) if beside.iter().any(DataType::is_binary) => {
            Some(lit(hex::decode(text.try_as_str()??.strip_prefix("\\x")?).ok()?))
        }
        // Beside a time, a date would be cast to nanoseconds, which start in 1677.
        _ if is_date_column(operand, schema) => beside.iter().find_map(|other| match other {
            DataType::Timestamp(_, zone) => {
                Some(cast(operand.clone(), DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
            }
            _ => None,
        }),
        Expr::ScalarFunction(call) if call.name() == "now" => Some(cast(operand.clone(), types::timestamptz())),
        _ => None,
    }
}

/// The decimal that was written, if it was short enough for a float to have kept its digits.
fn decimal(float: f64, other_scale: i8) -> Option<ScalarValue> {
    let text = float.to_string();
    let number = Number::parse(&text)?;
    let (whole, fraction) = number.digits();
    let (precision, scale) = ((whole.len() + fraction.len()).max(1), fraction.len());
    (precision <= f64::DIGITS as usize && scale + other_scale.max(0) as usize <= SCALE_MAX)
        .then(|| ScalarValue::Decimal128(number.unscaled(precision as u8, scale as u8), precision as u8, scale as i8))
}
