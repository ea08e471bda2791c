//! `select`: SQL that filters and reshapes rows one by one, so that it can run on each chunk alone.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::{cast, filter, filter_record_batch};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use datafusion::common::DFSchemaRef;
use datafusion::datasource::empty::EmptyTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::change::time::Tz;
use crate::format::typing::{Evidence, Reading};
use crate::format::{Column, Faults, Frame, Route, Values};
use crate::{Error, Result};

pub fn apply(query: &str, frame: Frame, routes: &[Route<'_>], zone: Tz) -> Result<Frame> {
    let is_key = |name: &str| routes.iter().any(|route| route.table.lists(route.key.unwrap_or_default(), name));
    let arrays =
        frame.columns.iter().map(|column| Ok((&column.name, typed(column, is_key(&column.name), &frame, zone)?)));
    let input = RecordBatch::try_from_iter(arrays.collect::<Result<Vec<_>>>()?)?;
    // Names are taken as they are written, as they are in the header.
    let settings = SessionConfig::new().set_bool("datafusion.sql_parser.enable_ident_normalization", false);
    let mut context = SessionContext::new_with_config(settings);
    datafusion_functions_json::register_all(&mut context)?;
    context.register_table("input", Arc::new(EmptyTable::new(input.schema())))?;
    let state = context.state();
    let plan = futures::executor::block_on(state.create_logical_plan(query))
        .map_err(|error| Error::input(error).at("`select`").hint("correct the query, which reads from `input`"))?;
    let mut lines: ArrayRef = Arc::new(UInt64Array::from(frame.lines));
    let output = run(&plan, &state, input, &mut lines)?;
    Ok(Frame { lines: lines.as_primitive::<UInt64Type>().values().to_vec(), ..Frame::of_batch(&output, 1)? })
}

fn typed(column: &Column, is_key: bool, frame: &Frame, zone: Tz) -> Result<ArrayRef> {
    let (cells, reading) = match &column.values {
        Values::Typed(array) => return Ok(array.clone()),
        Values::Cells(cells, Some(reading)) => (cells, reading.clone()),
        Values::Cells(cells, None) => match Evidence::of(cells, is_key) {
            evidence if evidence.is_empty() => return Ok(arrow::array::new_null_array(&DataType::Null, frame.len())),
            evidence => (cells, Reading::Plain(evidence.data_type())),
        },
    };
    let mut faults = Faults::new();
    let array = reading.read(cells, zone, &mut faults)?;
    let located =
        |(row, fault): (usize, Error)| fault.at(format!("line {}: the value of `{}`", frame.lines[row], column.name));
    faults.into_iter().next().map(located).map_or(Ok(array), Err)
}

/// Some functions, such as `coalesce`, can run only once they have been simplified into others.
fn compile(expression: &Expr, schema: &DFSchemaRef, state: &SessionState) -> Result<Arc<dyn PhysicalExpr>> {
    let context = SimplifyContext::builder().with_schema(schema.clone()).with_current_time().build();
    let simplifier = ExprSimplifier::new(context);
    let simple = simplifier.simplify(simplifier.coerce(expression.clone(), schema)?)?;
    Ok(state.create_physical_expr(simple, schema)?)
}

/// `lines` is filtered along with the rows.
fn run(plan: &LogicalPlan, state: &SessionState, input: RecordBatch, lines: &mut ArrayRef) -> Result<RecordBatch> {
    let evaluate = |expression: &Expr, below: &LogicalPlan, rows: &RecordBatch| {
        let physical = compile(expression, below.schema(), state).map_err(|error| error.at("`select`"))?;
        // The library's message would quote the value, which could be masked.
        physical.evaluate(rows).and_then(|values| values.into_array(rows.num_rows())).map_err(|_| {
            Error::input(format!("`select`: a value does not suit `{expression}`"))
                .hint("use TRY_CAST, or filter such rows out first")
        })
    };
    match plan {
        LogicalPlan::TableScan(scan) if scan.table_name.table() == "input" => Ok(input),
        LogicalPlan::SubqueryAlias(alias) => run(&alias.input, state, input, lines),
        LogicalPlan::Filter(step) => {
            let rows = run(&step.input, state, input, lines)?;
            let keep = cast(&evaluate(&step.predicate, &step.input, &rows)?, &DataType::Boolean)?;
            *lines = filter(lines, keep.as_boolean())?;
            Ok(filter_record_batch(&rows, keep.as_boolean())?)
        }
        LogicalPlan::Projection(step) => {
            let rows = run(&step.input, state, input, lines)?;
            let arrays = step
                .expr
                .iter()
                .map(|expression| evaluate(expression, &step.input, &rows))
                .collect::<Result<Vec<_>>>()?;
            let fields = step
                .schema
                .fields()
                .iter()
                .zip(&arrays)
                .map(|(field, array)| Field::new(field.name(), array.data_type().clone(), true));
            let (schema, count) = (
                Schema::new(fields.collect::<Vec<_>>()),
                RecordBatchOptions::new().with_row_count(Some(rows.num_rows())),
            );
            Ok(RecordBatch::try_new_with_options(Arc::new(schema), arrays, &count)?)
        }
        _ => Err(Error::config("`select` may only filter, rename and compute, row by row").hint(
            "a join, aggregate, window, sort or limit would depend on how the input is cut: run it on the tables",
        )),
    }
}
