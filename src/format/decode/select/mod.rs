//! `select`: SQL that filters and reshapes rows one by one, so that it can run on each chunk alone.
//!
//! A column with no declared type stays text, and each use of it says how to read it. So a row's result depends on
//! that row alone, and never on which others share its chunk.

mod functions;
mod planning;
mod untyped;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use self::untyped::Scope;
use crate::change::time::Tz;
use crate::format::typing::{Cells, CellsBuilder, Kind, Reading};
use crate::format::{Column, Faults, Frame, Values};
use crate::{Error, Result};

pub fn apply(query: &str, frame: Frame, zone: Tz) -> Result<Frame> {
    let names: Vec<_> = frame.columns.iter().map(|column| column.name.clone()).collect();
    let values = frame.columns.into_iter().map(|column| declared(column, &frame.lines, zone));
    let input = Rows::new(values.collect::<Result<_>>()?, frame.lines, zone)?;
    let planned = names.iter().zip(&input.values).map(|(name, values)| match values {
        Values::Typed(array) => Field::new(name, array.data_type().clone(), true),
        Values::Cells(..) => Field::new(name, DataType::Null, true),
    });
    let (plan, state) = planning::plan(query, Schema::new(planned.collect::<Vec<_>>()))
        .map_err(|error| Error::input(error).at("`select`").hint("correct the query, which reads from `input`"))?;
    let output = run(&plan, &state, input)?;
    let computed = Frame::of_batch(&output.batch, 1)?.columns.into_iter().zip(output.values);
    let columns = computed.zip(plan.schema().fields()).map(|((column, values), field)| match values {
        Values::Cells(cells, _) => Column::of_cells(field.name().clone(), cells, None),
        Values::Typed(_) => Column { name: field.name().clone(), ..column },
    });
    Ok(Frame { columns: columns.collect(), lines: output.lines })
}

/// A column's values in the type that its schema declares, if one does.
fn declared(column: Column, lines: &[u64], zone: Tz) -> Result<Values> {
    let Values::Cells(cells, Some(reading)) = &column.values else { return Ok(column.values) };
    let mut faults = Faults::new();
    let values = match reading.to_infer(cells, &mut faults)? {
        Some(numbers) => Values::Cells(numbers, None),
        None => Values::Typed(reading.read(cells, zone, &mut faults)?),
    };
    let located =
        |(row, fault): (usize, Error)| fault.at(format!("line {}: the value of `{}`", lines[row], column.name));
    faults.into_iter().next().map(located).map_or(Ok(values), Err)
}

fn run(plan: &LogicalPlan, state: &SessionState, input: Rows) -> Result<Rows> {
    match plan {
        LogicalPlan::TableScan(scan) if scan.table_name.table() == "input" => Ok(input),
        LogicalPlan::SubqueryAlias(alias) => run(&alias.input, state, input),
        LogicalPlan::Filter(step) => {
            let rows = run(&step.input, state, input)?;
            let keep = rows.evaluate(&step.predicate.clone().is_true(), step.input.schema(), state)?;
            let Values::Typed(keep) = keep else { return Ok(rows) };
            rows.filter(keep.as_boolean())
        }
        LogicalPlan::Projection(step) => {
            let rows = run(&step.input, state, input)?;
            let values = step.expr.iter().map(|expression| rows.evaluate(expression, step.input.schema(), state));
            Rows::new(values.collect::<Result<_>>()?, rows.lines, rows.zone)
        }
        _ => Err(Error::config("`select` may only filter, rename and compute, row by row").hint(
            "a join, aggregate, window, sort or limit would depend on how the input is cut: run it on the tables",
        )),
    }
}

/// What a step of the query gives.
struct Rows {
    values: Vec<Values>,
    /// The same values, with the untyped ones as text.
    batch: RecordBatch,
    lines: Vec<u64>,
    zone: Tz,
}

impl Rows {
    fn new(values: Vec<Values>, lines: Vec<u64>, zone: Tz) -> Result<Self> {
        let array = |values: &Values| match values {
            Values::Typed(array) => Ok(array.clone()),
            Values::Cells(cells, _) => Reading::Plain(DataType::Utf8).read(cells, zone, &mut Faults::new()),
        };
        let arrays = values.iter().map(array).collect::<Result<Vec<_>>>()?;
        let fields = arrays.iter().map(|array| Field::new("", array.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let count = RecordBatchOptions::new().with_row_count(Some(lines.len()));
        Ok(Self { batch: RecordBatch::try_new_with_options(schema, arrays, &count)?, values, lines, zone })
    }

    fn filter(self, keep: &BooleanArray) -> Result<Self> {
        let batch = filter_record_batch(&self.batch, keep)?;
        let values = self.values.iter().zip(batch.columns()).map(|(values, kept)| match values {
            Values::Cells(cells, _) => Ok(Values::Cells(cells.filter(keep)?, None)),
            Values::Typed(_) => Ok(Values::Typed(kept.clone())),
        });
        let lines = keep.values().set_indices().map(|row| self.lines[row]).collect();
        Ok(Self { values: values.collect::<Result<_>>()?, batch, lines, zone: self.zone })
    }

    /// `planned` has the names of the columns, but not the types of the untyped ones.
    fn evaluate(&self, expression: &Expr, planned: &DFSchema, state: &SessionState) -> Result<Values> {
        let expression = expression.clone().unalias();
        if let Expr::Column(column) = &expression {
            return Ok(self.values[planned.index_of_column(column)?].clone());
        }
        let fields = planned.iter().zip(self.batch.columns()).map(|((table, field), array)| {
            (table.cloned(), Arc::new(Field::new(field.name(), array.data_type().clone(), true)))
        });
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), Default::default())?);
        let scope = Scope { schema: &schema, values: &self.values, zone: self.zone };
        let typed = scope.rewrite(expression.clone()).map_err(|error| Error::from(error).at("`select`"))?;
        let compute = |part: &Expr| self.compute(part, &schema, state, &expression);
        let array = compute(&typed)?;
        if !scope.is_untyped(&typed) {
            return Ok(Values::Typed(array));
        }
        let origins = cast(&compute(&scope.origins(&typed))?, &DataType::UInt32)?;
        Ok(Values::Cells(self.cells(&array, origins.as_primitive::<UInt32Type>())?, None))
    }

    fn compute(
        &self,
        expression: &Expr,
        schema: &DFSchemaRef,
        state: &SessionState,
        written: &Expr,
    ) -> Result<ArrayRef> {
        let context = SimplifyContext::builder().with_schema(schema.clone()).with_current_time().build();
        let simplifier = ExprSimplifier::new(context);
        // Some functions, such as `now`, can run only once simplified. A simplified `CASE` would stop guarding its branches.
        let simplify = |part| match part {
            Expr::ScalarFunction(_) => simplifier.simplify(part).map(Transformed::yes),
            _ => Ok(Transformed::no(part)),
        };
        let simple = simplifier.coerce(expression.clone(), schema).and_then(|coerced| coerced.transform_down(simplify));
        let physical = simple.and_then(|simple| state.create_physical_expr(simple.data, schema));
        let physical = physical.map_err(|error| Error::from(error).at("`select`"))?;
        let count = RecordBatchOptions::new().with_row_count(Some(self.lines.len()));
        let rows = RecordBatch::try_new_with_options(schema.inner().clone(), self.batch.columns().to_vec(), &count)?;
        // The library's message would quote the value, which could be masked.
        physical.evaluate(&rows).and_then(|values| values.into_array(rows.num_rows())).map_err(|_| {
            Error::input(format!("`select`: a value does not suit `{written}`"))
                .hint("use TRY_CAST, or filter such rows out first; to count with dates, CAST them to DATE")
        })
    }

    /// An untyped result. Each value is a number, unless `origins` gives the column that it was taken from.
    fn cells(&self, text: &ArrayRef, origins: &UInt32Array) -> Result<Cells> {
        let mut cells = CellsBuilder::default();
        for (row, (text, origin)) in cast(text, &DataType::Utf8)?.as_string::<i32>().iter().zip(origins).enumerate() {
            let kind = match origin.map(|place| &self.values[place as usize]) {
                _ if text.is_none() => Kind::Null,
                Some(Values::Cells(cells, _)) => cells.kinds()[row],
                _ => Kind::Number,
            };
            cells.set_bytes(row, kind, text.unwrap_or_default().as_bytes());
        }
        cells.finish(origins.len())
    }
}
