//! `select`: SQL that filters and reshapes rows one by one, so that it can run on each chunk alone.
//!
//! A chunk's own values give its columns their types for the query. So that this leaves no mark, a column that is
//! passed on or used as text is taken as it was written.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::datasource::empty::EmptyTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, ident};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::change::time::{self, Tz};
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
    let plan = futures::executor::block_on(state.create_logical_plan(query)).map_err(|error| {
        Error::input(error)
            .at("`select`")
            .hint("correct the query, which reads from `input`; cast to TEXT a column of text that may be all digits")
    })?;
    let is_inferred = |column: &Column| matches!(column.values, Values::Cells(_, None));
    let written = frame.columns.into_iter().map(|column| Some(column).filter(is_inferred)).collect();
    let output = run(&plan, &state, Rows { batch: input, written, lines: frame.lines })?;
    let computed = Frame::of_batch(&output.batch, 1)?.columns.into_iter().zip(output.written);
    let columns = computed.map(|(column, written)| match written {
        Some(written) => Column { name: column.name, ..written },
        None => column,
    });
    Ok(Frame { columns: columns.collect(), lines: output.lines })
}

/// What a step of the query gives.
struct Rows {
    batch: RecordBatch,
    /// For each column that is one of the input's, with no declared type, that column.
    written: Vec<Option<Column>>,
    lines: Vec<u64>,
}

impl Rows {
    fn written(&self, expression: &Expr, schema: &DFSchema) -> Option<&Column> {
        match expression {
            Expr::Alias(alias) => self.written(&alias.expr, schema),
            Expr::Column(column) => self.written[schema.index_of_column(column).ok()?].as_ref(),
            _ => None,
        }
    }

    fn filter(self, keep: &BooleanArray) -> Result<Self> {
        let keep: BooleanArray = keep.iter().map(|keep| keep == Some(true)).collect::<Vec<_>>().into();
        let written = self.written.iter().map(|column| column.as_ref().map(|column| column.filter(&keep)).transpose());
        let lines = keep.values().set_indices().map(|row| self.lines[row]).collect();
        Ok(Self { batch: filter_record_batch(&self.batch, &keep)?, written: written.collect::<Result<_>>()?, lines })
    }

    fn evaluate(&self, expression: &Expr, schema: &DFSchemaRef, state: &SessionState) -> Result<ArrayRef> {
        let (mut fields, mut arrays) = (Vec::new(), self.batch.columns().to_vec());
        let faithful = expression.clone().transform_down(|mut part| {
            for operand in text_operands(&mut part) {
                if let Some(Column { values: Values::Cells(cells, _), .. }) = self.written(operand, schema) {
                    let name = format!("\0{}", fields.len());
                    arrays.push(Reading::Plain(DataType::Utf8).read(cells, time::UTC, &mut Faults::new())?);
                    fields.push(Field::new(&name, DataType::Utf8, true));
                    *operand = ident(name);
                }
            }
            Ok(Transformed::yes(part))
        })?;
        let schema = Arc::new(schema.join(&DFSchema::try_from(Schema::new(fields))?)?);
        let physical = compile(&faithful.data, &schema, state).map_err(|error| error.at("`select`"))?;
        let rows = batch_of(schema.fields(), arrays, self.lines.len())?;
        // The library's message would quote the value, which could be masked.
        physical.evaluate(&rows).and_then(|values| values.into_array(rows.num_rows())).map_err(|_| {
            Error::input(format!("`select`: a value does not suit `{expression}`"))
                .hint("use TRY_CAST, or filter such rows out first")
        })
    }
}

/// The operands that an expression takes as text, whatever their type.
fn text_operands(expression: &mut Expr) -> Vec<&mut Expr> {
    match expression {
        Expr::Cast(cast) if cast.field.data_type().is_string() => vec![&mut cast.expr],
        Expr::TryCast(cast) if cast.field.data_type().is_string() => vec![&mut cast.expr],
        Expr::BinaryExpr(pair) if pair.op == Operator::StringConcat => vec![&mut pair.left, &mut pair.right],
        Expr::ScalarFunction(call) if matches!(call.name(), "concat" | "concat_ws") => call.args.iter_mut().collect(),
        Expr::Like(like) => vec![&mut like.expr],
        _ => Vec::new(),
    }
}

fn batch_of(named: &Fields, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields =
        named.iter().zip(&arrays).map(|(field, array)| Field::new(field.name(), array.data_type().clone(), true));
    let (schema, count) =
        (Schema::new(fields.collect::<Vec<_>>()), RecordBatchOptions::new().with_row_count(Some(rows)));
    Ok(RecordBatch::try_new_with_options(Arc::new(schema), arrays, &count)?)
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

fn run(plan: &LogicalPlan, state: &SessionState, input: Rows) -> Result<Rows> {
    match plan {
        LogicalPlan::TableScan(scan) if scan.table_name.table() == "input" => Ok(input),
        LogicalPlan::SubqueryAlias(alias) => run(&alias.input, state, input),
        LogicalPlan::Filter(step) => {
            let rows = run(&step.input, state, input)?;
            let keep = cast(&rows.evaluate(&step.predicate, step.input.schema(), state)?, &DataType::Boolean)?;
            rows.filter(keep.as_boolean())
        }
        LogicalPlan::Projection(step) => {
            let (rows, below) = (run(&step.input, state, input)?, step.input.schema());
            let arrays = step.expr.iter().map(|expression| rows.evaluate(expression, below, state));
            let batch = batch_of(step.schema.fields(), arrays.collect::<Result<_>>()?, rows.lines.len())?;
            let written = step.expr.iter().map(|expression| rows.written(expression, below).cloned()).collect();
            Ok(Rows { batch, written, lines: rows.lines })
        }
        _ => Err(Error::config("`select` may only filter, rename and compute, row by row").hint(
            "a join, aggregate, window, sort or limit would depend on how the input is cut: run it on the tables",
        )),
    }
}
