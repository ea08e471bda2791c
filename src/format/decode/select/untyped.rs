//! Gives each use of an untyped value the reading that the use calls for.
//!
//! An untyped value is a column with no declared type, the result of exact arithmetic, or a choice among such values.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions::{datetime, math};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Between, Case, Expr, ExprSchemable, Operator, binary_expr, cast, lit, try_cast};

use super::functions::{self, Comparison, EXACT};
use crate::change::time::Tz;
use crate::change::types;
use crate::format::Values;

/// What an untyped number is read as on its way to being rounded.
const WIDE_DECIMAL: DataType = DataType::Decimal128(38, 18);
const ROUNDING: [&str; 5] = ["abs", "ceil", "floor", "round", "trunc"];
/// Each untyped argument multiplies the readings to try.
const READINGS_TRIED_MAX: usize = 256;

pub struct Scope<'a> {
    pub schema: &'a DFSchema,
    pub values: &'a [Values],
    pub zone: Tz,
}

impl Scope<'_> {
    pub fn rewrite(&self, expression: Expr) -> Result<Expr> {
        Ok(expression.transform_up(|part| Ok(Transformed::yes(self.step(part))))?.data)
    }

    pub fn is_untyped(&self, expression: &Expr) -> bool {
        match expression {
            Expr::Column(_) => {
                self.place(expression).is_some_and(|place| matches!(self.values[place], Values::Cells(..)))
            }
            Expr::ScalarFunction(call) => call.name().starts_with(EXACT),
            Expr::Case(case) => {
                results(case).any(|own| self.is_untyped(own))
                    && results(case).all(|own| self.is_untyped(own) || is_null(own))
            }
            _ => false,
        }
    }

    /// For an untyped expression, one that gives the place of the column that each row's value is taken from.
    pub fn origins(&self, expression: &Expr) -> Expr {
        match expression {
            Expr::Case(case) => map_results(case.clone(), |own| self.origins(&own)),
            _ => lit(ScalarValue::UInt32(self.place(expression).map(|place| place as u32))),
        }
    }

    fn place(&self, expression: &Expr) -> Option<usize> {
        self.schema.maybe_index_of_column(expression.try_as_col()?)
    }

    fn type_of(&self, expression: &Expr) -> DataType {
        expression.get_type(self.schema).unwrap_or(DataType::Null)
    }

    /// Whether it is a typed number that is exact. A literal such as `1.1` is, although it is planned as a double.
    fn is_exact(&self, expression: &Expr) -> bool {
        match expression {
            Expr::Literal(value, _) => value.data_type().is_numeric(),
            Expr::Case(case) => results(case).all(|own| self.is_exact(own) || is_null(own)),
            _ => Some(self.type_of(expression)).is_some_and(|own| own.is_numeric() && !own.is_floating()),
        }
    }

    fn is_number(&self, expression: &Expr) -> bool {
        self.is_exact(expression) || matches!(expression, Expr::ScalarFunction(_) if self.is_untyped(expression))
    }

    /// Reads an untyped value in the type nearest to `wanted`, from which the engine can go on.
    fn read(&self, expression: Expr, wanted: &DataType, is_strict: bool) -> Expr {
        let data_type = match wanted {
            _ if !self.is_untyped(&expression) => return expression,
            DataType::Boolean | DataType::Int64 | DataType::Float64 => wanted.clone(),
            DataType::Float32 => DataType::Float64,
            DataType::Timestamp(_, Some(zone)) if matches!(&**zone, "UTC" | "+00:00") => types::timestamptz(),
            // `AT TIME ZONE` says where a time that names no zone is.
            DataType::Timestamp(_, Some(zone)) if let Ok(zone) = zone.parse() => {
                return functions::read(expression, types::timestamptz(), zone, is_strict);
            }
            DataType::Timestamp(..) | DataType::Date32 => types::timestamp(),
            _ if is_strict => return cast(expression, wanted.clone()),
            _ => return try_cast(expression, wanted.clone()),
        };
        functions::read(expression, data_type, self.zone, is_strict)
    }

    fn condition(&self, expression: Expr) -> Box<Expr> {
        Box::new(self.read(expression, &DataType::Boolean, true))
    }

    /// Rewrites an expression whose parts have been rewritten.
    fn step(&self, expression: Expr) -> Expr {
        match expression {
            Expr::BinaryExpr(pair) => self.binary(*pair.left, pair.op, *pair.right),
            Expr::Negative(inner) if self.is_untyped(&inner) => self.binary(lit(0), Operator::Minus, *inner),
            Expr::Not(inner) => Expr::Not(self.condition(*inner)),
            Expr::IsTrue(inner) => Expr::IsTrue(self.condition(*inner)),
            Expr::IsFalse(inner) => Expr::IsFalse(self.condition(*inner)),
            Expr::IsNotTrue(inner) => Expr::IsNotTrue(self.condition(*inner)),
            Expr::IsNotFalse(inner) => Expr::IsNotFalse(self.condition(*inner)),
            Expr::Between(Between { expr, negated, low, high }) => {
                let within =
                    self.binary(*expr.clone(), Operator::GtEq, *low).and(self.binary(*expr, Operator::LtEq, *high));
                if negated { !within } else { within }
            }
            Expr::InList(list) if list.list.iter().chain([&*list.expr]).any(|own| self.is_untyped(own)) => {
                let among = any_of(
                    list.list.into_iter().map(|item| self.binary(*list.expr.clone(), Operator::Eq, item)).collect(),
                );
                if list.negated { !among } else { among }
            }
            Expr::Case(Case { expr: subject, when_then_expr, else_expr }) => {
                let test = |when: Expr| match &subject {
                    Some(subject) => self.binary(*subject.clone(), Operator::Eq, when),
                    None => when,
                };
                self.choice(when_then_expr.into_iter().map(|(when, then)| (test(*when), *then)).collect(), else_expr)
            }
            Expr::Cast(to) if self.is_untyped(&to.expr) => self.convert(*to.expr, to.field.data_type(), true),
            Expr::TryCast(to) if self.is_untyped(&to.expr) => self.convert(*to.expr, to.field.data_type(), false),
            Expr::ScalarFunction(call) if call.args.iter().any(|own| self.is_untyped(own)) => self.function(call),
            other => other,
        }
    }

    fn binary(&self, left: Expr, operator: Operator, right: Expr) -> Expr {
        use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or, StringConcat};
        let both = |wanted: DataType, left, right| {
            binary_expr(self.read(left, &wanted, true), operator, self.read(right, &wanted, true))
        };
        let typed = if self.is_untyped(&left) { &right } else { &left };
        let (beside, is_exact) =
            (self.type_of(typed), [&left, &right].iter().all(|own| self.is_untyped(own) || self.is_exact(own)));
        let has_number = self.is_number(&left) || self.is_number(&right);
        match operator {
            _ if operator.is_numerical_operators() && is_exact => functions::arithmetic(left, operator, right),
            _ if !self.is_untyped(&left) && !self.is_untyped(&right) => binary_expr(left, operator, right),
            And | Or => both(DataType::Boolean, left, right),
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
                if is_exact || beside.is_string() =>
            {
                let how = match (has_number, is_exact, operator) {
                    (true, ..) => Comparison::Numbers,
                    (_, false, Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom) => Comparison::Text,
                    _ => Comparison::Either,
                };
                let order = functions::compare(left.clone(), right.clone(), how, self.zone);
                let nulls = |operator| binary_expr(left.is_null(), operator, right.is_null());
                match operator {
                    IsDistinctFrom => coalesce(vec![order.not_eq(lit(0_i8)), nulls(NotEq)]),
                    IsNotDistinctFrom => coalesce(vec![order.eq(lit(0_i8)), nulls(Eq)]),
                    _ => binary_expr(order, operator, lit(0_i8)),
                }
            }
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom if !beside.is_null() => {
                both(beside, left, right)
            }
            _ if operator.is_numerical_operators() => {
                let wanted = match beside {
                    DataType::Interval(_) | DataType::Duration(_) => types::timestamp(),
                    DataType::Date32 if has_number => DataType::Int64,
                    time if time.is_temporal() => time,
                    _ => DataType::Float64,
                };
                both(wanted, left, right)
            }
            _ if operator != StringConcat && beside.is_integer() => both(DataType::Int64, left, right),
            _ => binary_expr(left, operator, right),
        }
    }

    /// A `CASE`. Untyped results take the type of the others, and stay untyped beside exact numbers.
    fn choice(&self, branches: Vec<(Expr, Expr)>, otherwise: Option<Box<Expr>>) -> Expr {
        let branches = branches.into_iter().map(|(when, then)| (self.condition(when), Box::new(then)));
        let case = Case::new(None, branches.collect(), otherwise);
        if !results(&case).any(|own| self.is_untyped(own)) {
            return Expr::Case(case);
        }
        let typed = results(&case).find(|own| !self.is_untyped(own) && !self.is_exact(own) && !is_null(own));
        match typed.map(|own| self.type_of(own)) {
            Some(data_type) => map_results(case, |own| self.read(own, &data_type, true)),
            None => map_results(case, |own| if self.is_exact(&own) { functions::number(own) } else { own }),
        }
    }

    fn convert(&self, untyped: Expr, to: &DataType, is_strict: bool) -> Expr {
        let finish = |read: Expr| if is_strict { cast(read, to.clone()) } else { try_cast(read, to.clone()) };
        match to {
            DataType::Date32 | DataType::Timestamp(..) => self.count_or_time(untyped, to, is_strict, finish),
            // Text cannot be cast straight to an integer if it has a fraction, or is `true` or `false`.
            _ if to.is_integer() => {
                let flag = self.read(untyped.clone(), &DataType::Boolean, false);
                or_else(flag, self.read(untyped, &WIDE_DECIMAL, is_strict), finish)
            }
            _ => finish(untyped),
        }
    }

    /// Makes a time from each value, be it a count since 1970 or a time that is written out.
    fn count_or_time(&self, untyped: Expr, time: &DataType, is_strict: bool, make: impl Fn(Expr) -> Expr) -> Expr {
        let count = self.read(untyped.clone(), &DataType::Int64, false);
        or_else(count, self.read(untyped, time, is_strict), make)
    }

    fn function(&self, mut call: ScalarFunction) -> Expr {
        let (name, function) = (call.name().to_owned(), call.func.clone());
        let is_parser = name == "to_date" || name.starts_with("to_timestamp");
        match (name.as_str(), &call.args[..]) {
            ("coalesce" | "nvl", [firsts @ .., last]) if !firsts.is_empty() => self.choice(
                firsts.iter().map(|own| (own.clone().is_not_null(), own.clone())).collect(),
                Some(Box::new(last.clone())),
            ),
            ("nullif", [value, other]) => {
                let is_equal = self.binary(value.clone(), Operator::Eq, other.clone());
                self.choice(vec![(is_equal, lit(ScalarValue::Null))], Some(Box::new(value.clone())))
            }
            ("greatest" | "least", [first, others @ ..]) => others.iter().fold(first.clone(), |best, next| {
                let beats =
                    self.binary(next.clone(), if name == "least" { Operator::Lt } else { Operator::Gt }, best.clone());
                self.choice(vec![(best.clone().is_null().or(beats), next.clone())], Some(Box::new(best)))
            }),
            (_, [value]) if is_parser => {
                self.count_or_time(value.clone(), &types::timestamp(), true, |read| function.call(vec![read]))
            }
            (name, [first, ..]) if ROUNDING.contains(&name) && self.is_untyped(first) => {
                call.args[0] = self.read(first.clone(), &WIDE_DECIMAL, true);
                call.args.iter_mut().skip(1).for_each(|places| *places = cast(places.clone(), DataType::Int32));
                functions::number(Expr::ScalarFunction(call))
            }
            (name, _) => {
                let readings = if math::functions().contains(&function) {
                    vec![DataType::Float64, DataType::Int64]
                } else if datetime::functions().iter().any(|own| own.name() == name) && !is_parser {
                    vec![types::timestamp(), DataType::Int64, DataType::Utf8]
                } else {
                    vec![DataType::Utf8, DataType::Int64]
                };
                self.first_that_suits(&call, &readings).unwrap_or(Expr::ScalarFunction(call))
            }
        }
    }

    /// Tries each way to give the untyped arguments these readings, until the function takes one.
    fn first_that_suits(&self, call: &ScalarFunction, readings: &[DataType]) -> Option<Expr> {
        let attempt = |mut way: usize| {
            let read = |argument: &Expr| {
                let reading = &readings[way % readings.len()];
                way /= if self.is_untyped(argument) { readings.len() } else { 1 };
                self.read(argument.clone(), reading, true)
            };
            call.func.call(call.args.iter().map(read).collect())
        };
        (0..READINGS_TRIED_MAX).map(attempt).find(|typed| typed.get_type(self.schema).is_ok())
    }
}

/// What `make` gives for one reading of a value, or for the other where the first is null.
fn or_else(first: Expr, second: Expr, make: impl Fn(Expr) -> Expr) -> Expr {
    let when_read = (Box::new(first.clone().is_not_null()), Box::new(make(first)));
    Expr::Case(Case::new(None, vec![when_read], Some(Box::new(make(second)))))
}

fn is_null(expression: &Expr) -> bool {
    matches!(expression, Expr::Literal(ScalarValue::Null, _))
}

fn results(case: &Case) -> impl Iterator<Item = &Expr> {
    case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).map(Box::as_ref)
}

fn map_results(mut case: Case, change: impl Fn(Expr) -> Expr) -> Expr {
    for result in case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr) {
        **result = change(std::mem::take(result));
    }
    Expr::Case(case)
}

/// Joined by halves, so that a long list does not nest deeply.
fn any_of(mut conditions: Vec<Expr>) -> Expr {
    match conditions.len() {
        0 | 1 => conditions.pop().unwrap_or(lit(false)),
        count => any_of(conditions.split_off(count / 2)).or(any_of(conditions)),
    }
}
