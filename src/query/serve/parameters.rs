//! `$1`, `$2` and so on. Their values go into the parsed statement as literals, since `as_of` needs its time,
//! and the key index its keys, while the query is being planned.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::{ParamValues, ScalarValue};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    self, Array, Expr, Statement, TableFactor, Value, VisitMut, VisitorMut, visit_expressions_mut,
};
use datafusion_postgres::arrow_pg::datatypes::df::deserialize_parameters_with_server_types;
use datafusion_postgres::arrow_pg::datatypes::into_pg_type;
use datafusion_postgres::pgwire::api::Type;
use datafusion_postgres::pgwire::api::portal::{Format, Portal};
use datafusion_postgres::pgwire::error::PgWireResult;

use super::dialect::expression;
use super::{failure, refusal};
use crate::{Error, Result};

/// The place, from zero, of the parameter that an expression is.
fn place_of(expr: &Expr) -> Option<usize> {
    let Expr::Value(value) = expr else { return None };
    let Value::Placeholder(name) = &value.value else { return None };
    place_named(name)
}

fn place_named(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse::<u16>().ok()?.checked_sub(1).map(usize::from)
}

/// A statement with the same columns that can be planned before any value is known, and the types known so far.
pub fn outline(statement: &Statement, declared: &[Option<Type>]) -> PgWireResult<(Statement, Vec<Option<Type>>)> {
    let known = declared.iter().map(|declared| declared.clone().filter(|known| *known != Type::UNKNOWN));
    let (mut statement, mut outliner) = (statement.clone(), Outliner { types: known.collect(), in_function: false });
    match statement.visit(&mut outliner) {
        ControlFlow::Break(error) => Err(failure(error)),
        ControlFlow::Continue(()) => Ok((statement, outliner.types)),
    }
}

struct Outliner {
    types: Vec<Option<Type>>,
    /// Inside the arguments of `as_of` or `changes`.
    in_function: bool,
}

impl VisitorMut for Outliner {
    type Break = Error;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.in_function = matches!(factor, TableFactor::Table { name, args: Some(_), .. }
            if ["as_of", "changes"].contains(&name.to_string().to_lowercase().as_str()));
        match factor {
            TableFactor::Table { args: Some(call), .. }
                if self.in_function
                    && call.args.first().is_some_and(|name| place_named(&name.to_string()).is_some()) =>
            {
                ControlFlow::Break(
                    Error::input("a table's name cannot be a parameter").hint("write it in the statement"),
                )
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_table_factor(&mut self, _: &mut TableFactor) -> ControlFlow<Error> {
        self.in_function = false;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let Some(place) = place_of(expr) else { return ControlFlow::Continue(()) };
        self.types.resize(self.types.len().max(place + 1), None);
        if self.in_function {
            self.types[place].get_or_insert(Type::TIMESTAMPTZ);
            *expr = text("2000-01-01T00:00:00Z");
        } else if let Some(name) = self.types[place].as_ref().and_then(sql_name) {
            *expr = expression(&format!("CAST({expr} AS {name})"))
                .map_or_else(ControlFlow::Break, ControlFlow::Continue)?;
        }
        ControlFlow::Continue(())
    }
}

fn sql_name(declared: &Type) -> Option<&'static str> {
    Some(match *declared {
        Type::BOOL => "BOOLEAN",
        Type::INT2 | Type::INT4 | Type::INT8 => "BIGINT",
        Type::FLOAT4 | Type::FLOAT8 => "DOUBLE PRECISION",
        Type::TEXT | Type::VARCHAR => "TEXT",
        Type::DATE => "DATE",
        Type::TIMESTAMP => "TIMESTAMP",
        Type::TIMESTAMPTZ => "TIMESTAMPTZ",
        _ => return None,
    })
}

/// Fills in the types that follow from how the parameters are used.
pub fn infer(plan: &LogicalPlan, types: &mut [Option<Type>]) {
    for (name, inferred) in plan.get_parameter_types().unwrap_or_default() {
        if let Some(unknown @ None) = place_named(&name).and_then(|place| types.get_mut(place)) {
            *unknown = inferred.and_then(|inferred| into_pg_type(&inferred).ok());
        }
    }
}

pub fn bind<S: Clone>(statement: &Statement, portal: &Portal<S>, types: &[Type]) -> PgWireResult<Statement> {
    let (mut statement, given) = (statement.clone(), portal.parameter_len());
    if given != types.len() || matches!(&portal.parameter_format, Format::Individual(codes) if codes.len() != given) {
        return Err(refusal("08P01", Error::input(format!("the statement takes {} parameters", types.len()))));
    }
    // Text of no declared type is read as a quoted literal is, by where it stands.
    let read_as = |(place, known)| Some(if portal.parameter_format.is_text(place) { &Type::TEXT } else { known });
    let wire_types: Vec<_> = types.iter().enumerate().map(read_as).collect();
    let values = match deserialize_parameters_with_server_types(portal, &[], &wire_types)? {
        ParamValues::List(values) if values.len() == given => values,
        _ => return Err(refusal("0A000", Error::input("a parameter's type is not supported").hint("send it as text"))),
    };
    let literals = values.iter().map(|value| literal(value.value())).collect::<Result<Vec<_>>>().map_err(failure)?;
    let _ = visit_expressions_mut(&mut statement, |expr| {
        if let Some(literal) = place_of(expr).and_then(|place| literals.get(place)) {
            expr.clone_from(literal);
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(statement)
}

fn text(value: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(value.to_owned()))
}

fn literal(value: &ScalarValue) -> Result<Expr> {
    Ok(match value {
        _ if value.is_null() => Expr::value(Value::Null),
        ScalarValue::Utf8(Some(value)) => text(value),
        ScalarValue::Binary(Some(bytes)) => Expr::value(Value::HexStringLiteral(hex::encode(bytes))),
        ScalarValue::List(list) => {
            let items = list.value(0);
            let item = |place| literal(&ScalarValue::try_from_array(&items, place)?);
            Expr::Array(Array { elem: (0..items.len()).map(item).collect::<Result<_>>()?, named: true })
        }
        // The decoder counts too few digits in 0.05.
        &ScalarValue::Decimal128(digits, precision, scale) if precision < scale as u8 => {
            literal(&ScalarValue::Decimal128(digits, scale as u8, scale))?
        }
        _ if value.data_type().is_integer() => Expr::value(ast::Value::Number(value.to_string(), false)),
        // Numbers, times and the like, none of which is printed with a quote.
        _ => expression(&format!("arrow_cast('{}', '{}')", value.cast_to(&DataType::Utf8)?, value.data_type()))?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_under_a_tenth_gets_a_type_that_exists() {
        let written = literal(&ScalarValue::Decimal128(Some(5), 1, 2)).unwrap().to_string();
        assert_eq!(written, "arrow_cast('0.05', 'Decimal128(2, 2)')");
    }
}
