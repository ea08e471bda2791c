//! Functions on values that are still text. Each reads a value by itself, whatever its neighbours are.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int8Array, StringArray};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, Volatility, cast, create_udf};
use num_bigint::{BigInt, Sign};

use crate::Error;
use crate::change::number::{Number, unscaled_text};
use crate::change::time::{self, Tz};
use crate::change::types;
use crate::config::ColumnType;
use crate::format::Faults;
use crate::format::typing::{Cells, Kind, Reading};

/// What starts the name of each function that gives an exact number as text.
pub const EXACT: &str = "exact ";
/// A quotient that does not end is rounded to this many places.
const QUOTIENT_SCALE: usize = 18;

fn call(
    name: String,
    arguments: Vec<Expr>,
    result: DataType,
    body: impl Fn(&[&StringArray]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    let on_arrays = move |values: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(values)?;
        Ok(ColumnarValue::Array(body(&arrays.iter().map(AsArray::as_string).collect::<Vec<_>>())?))
    };
    let function =
        create_udf(&name, vec![DataType::Utf8; arguments.len()], result, Volatility::Immutable, Arc::new(on_arrays));
    function.call(arguments.into_iter().map(|argument| cast(argument, DataType::Utf8)).collect())
}

/// Null where either value is. `each` gives `None` for values that do not suit it.
fn pairwise<T, A: FromIterator<Option<T>>>(
    sides: &[&StringArray],
    is_null: impl Fn(&str) -> bool,
    each: impl Fn(&str, &str) -> Option<T>,
) -> Result<A> {
    let pairs = sides[0].iter().zip(sides[1]).map(|(left, right)| left.zip(right));
    pairs
        .map(|pair| pair.filter(|(left, right)| !is_null(left) && !is_null(right)))
        .map(|pair| pair.map(|(left, right)| each(left, right).ok_or_else(misfit)).transpose())
        .collect()
}

fn misfit() -> datafusion::error::DataFusionError {
    Error::input("a value does not suit its use").into()
}

/// Reads text as `types` would. If `is_strict`, a value that does not fit is an error, and otherwise null.
pub fn read(text: Expr, data_type: DataType, zone: Tz, is_strict: bool) -> Expr {
    let setting = ColumnType { data_type: data_type.clone(), unit: None, is_spreadsheet: false, decimal_text: None };
    call(format!("read {data_type} {is_strict}"), vec![text], data_type, move |texts| {
        let (cells, mut faults) = (Cells::of_text(texts[0].clone(), Kind::Bare), Faults::new());
        let array = Reading::of_setting(&setting, false).read(&cells, zone, &mut faults)?;
        if is_strict && !faults.is_empty() { Err(misfit()) } else { Ok(array) }
    })
}

/// A typed number as an untyped one.
pub fn number(typed: Expr) -> Expr {
    call(format!("{EXACT}number"), vec![typed], DataType::Utf8, |texts| {
        Ok(Arc::new(texts[0].iter().map(|text| text.map(types::canonical_number)).collect::<StringArray>()))
    })
}

pub fn arithmetic(left: Expr, operator: Operator, right: Expr) -> Expr {
    call(format!("{EXACT}{operator}"), vec![left, right], DataType::Utf8, move |sides| {
        let results: StringArray = pairwise(sides, str::is_empty, |left, right| calculate(left, operator, right))?;
        Ok(Arc::new(results))
    })
}

/// The digits of a number, and how many of them follow the point.
fn scaled(text: &str) -> Option<(BigInt, usize)> {
    let number = Number::parse(text.trim_ascii())?;
    let (whole, fraction) = number.digits();
    let digits: BigInt = ["0", &whole, &fraction].concat().parse().ok()?;
    Some((if number.is_negative() { -digits } else { digits }, fraction.len()))
}

/// Two numbers at one scale.
fn aligned(left: &str, right: &str) -> Option<(BigInt, BigInt, usize)> {
    let ((left, left_scale), (right, right_scale)) = (scaled(left)?, scaled(right)?);
    let scale = left_scale.max(right_scale);
    Some((left * power_of_ten(scale - left_scale), right * power_of_ten(scale - right_scale), scale))
}

fn power_of_ten(exponent: usize) -> BigInt {
    BigInt::from(10).pow(exponent as u32)
}

fn calculate(left: &str, operator: Operator, right: &str) -> Option<String> {
    let (left, right, scale) = aligned(left, right)?;
    let (digits, scale) = match operator {
        Operator::Plus => (left + right, scale),
        Operator::Minus => (left - right, scale),
        Operator::Multiply => (left * right, 2 * scale),
        _ if right.sign() == Sign::NoSign => return None,
        Operator::Modulo => (left % right, scale),
        _ => {
            let tenfold = left * power_of_ten(QUOTIENT_SCALE + 1) / right;
            let half = if tenfold.sign() == Sign::Minus { -5 } else { 5 };
            ((tenfold + half) / 10, QUOTIENT_SCALE)
        }
    };
    unscaled_text(&digits.to_signed_bytes_be(), scale as i64)
}

/// How two values are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// As numbers, which both must be.
    Numbers,
    /// As times or booleans if both are, and otherwise as text.
    Text,
    /// As numbers if both are, and otherwise as `Text` does.
    Either,
}

/// -1, 0 or 1.
pub fn compare(left: Expr, right: Expr, how: Comparison, zone: Tz) -> Expr {
    let as_numbers = |left: &str, right: &str| match (left.parse::<i64>(), right.parse::<i64>()) {
        (Ok(left), Ok(right)) => Some(left.cmp(&right)),
        _ => aligned(left, right)
            .map(|(left, right, _)| left.cmp(&right))
            .or_else(|| Some(left.parse::<f64>().ok()?.total_cmp(&right.parse().ok()?))),
    };
    let as_text = move |left: &str, right: &str| {
        let time = |text| time::parse(text, zone).map(|time| (time.micros, time.spare_nanos));
        let is_same_flag =
            ["true", "false"].iter().any(|word| [left, right].iter().all(|own| own.eq_ignore_ascii_case(word)));
        let as_times = time(left).and_then(|left| Some(left.cmp(&time(right)?)));
        as_times.unwrap_or_else(|| if is_same_flag { Ordering::Equal } else { left.cmp(right) })
    };
    // `007` is a code, and not the number 7.
    let is_number =
        |text: &str| Number::parse(text).is_some() && !matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    call(format!("compare {how:?}"), vec![left, right], DataType::Int8, move |sides| {
        let order = |left: &str, right: &str| match how {
            Comparison::Numbers => as_numbers(left, right),
            Comparison::Either if is_number(left) && is_number(right) => as_numbers(left, right),
            _ => Some(as_text(left, right)),
        };
        let is_null = |text: &str| how == Comparison::Numbers && text.is_empty();
        let orders: Int8Array = pairwise(sides, is_null, |left, right| Some(order(left, right)? as i8))?;
        Ok(Arc::new(orders))
    })
}
