//! Choosing the rows that a query has to read: by statistics, and by the key index where it names keys.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt64Array, new_null_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Field};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use serde_json::Value;

use crate::Result;
use crate::change::key::{Key, Print};
use crate::change::time;
use crate::lake::index::Index;
use crate::lake::{DataFile, Fragment, Table};
use crate::merge::Applied;

/// Beyond this many combinations of key values, a scan is no slower.
const KEYS_MAX: usize = 100_000;

pub struct Pruning {
    predicate: Option<PruningPredicate>,
    keys: Option<(Key, Vec<Print>)>,
}

impl Pruning {
    pub fn new(table: &Table, filters: &[Expr], predicate: Option<Arc<dyn PhysicalExpr>>) -> Result<Self> {
        let build = |predicate| {
            PruningPredicateBuilder::new().with_file_schema(table.schema().clone()).try_build(predicate).ok()
        };
        let Some(predicate) = predicate.and_then(build) else { return Ok(Self { predicate: None, keys: None }) };
        let applied = Applied::of(table)?;
        let key = Key::new(table.schema(), &applied.key, &applied.raw_id)?;
        Ok(Self { predicate: Some(predicate), keys: named_keys(&key, filters).map(|prints| (key, prints)) })
    }

    pub fn names_keys(&self) -> bool {
        self.keys.is_some()
    }

    pub fn files(&self, table: &Table) -> Vec<Arc<DataFile>> {
        let Some(predicate) = &self.predicate else { return table.files() };
        keep(table.files(), |files| predicate.prune(&Files(table, files)))
    }

    pub fn fragments(&self, table: &Table) -> Result<Vec<Fragment>> {
        let files = self.files(table);
        let fragments = match &self.keys {
            Some((key, prints)) => {
                let found = Index::read_only(table, key).locate(prints, &files)?;
                found
                    .iter()
                    .map(|found| table.fragments_at(&found.file, &found.rows))
                    .collect::<Result<Vec<_>>>()?
                    .concat()
            }
            None => table.fragments(&files)?,
        };
        let Some(predicate) = &self.predicate else { return Ok(fragments) };
        Ok(keep(fragments, |fragments| predicate.prune(&Groups(table, fragments))))
    }
}

/// Statistics that cannot be evaluated rule nothing out.
fn keep<T>(items: Vec<T>, may_match: impl Fn(&[T]) -> datafusion::error::Result<Vec<bool>>) -> Vec<T> {
    let flags = may_match(&items).unwrap_or_default();
    items.into_iter().enumerate().filter(|(place, _)| flags.get(*place) != Some(&false)).map(|(_, item)| item).collect()
}

/// The prints of the keys that the filters confine a query to, if they do.
fn named_keys(key: &Key, filters: &[Expr]) -> Option<Vec<Print>> {
    let mut keys: Vec<Vec<ScalarValue>> = vec![Vec::new()];
    for field in key.schema().fields() {
        let values = filters
            .iter()
            .find_map(|filter| allowed_values(filter, field))
            .filter(|values| values.len() * keys.len() <= KEYS_MAX)?;
        keys = keys
            .iter()
            .flat_map(|parts| values.iter().map(|value| [&parts[..], std::slice::from_ref(value)].concat()))
            .collect();
    }
    let column = |part: usize| ScalarValue::iter_to_array(keys.iter().map(|parts| parts[part].clone())).ok();
    let columns = (0..key.schema().fields().len()).map(column).collect::<Option<_>>()?;
    let mut prints = key.prints(&RecordBatch::try_new(key.schema().clone(), columns).ok()?).ok()?;
    prints.sort_unstable();
    prints.dedup();
    Some(prints)
}

/// The values in `column = 1 OR column IN (2, 3)`. Floats are left out, since 0 and -0 are equal in SQL.
fn allowed_values(filter: &Expr, field: &Field) -> Option<Vec<ScalarValue>> {
    let is_column = |expr: &Expr| expr.try_as_col().is_some_and(|column| column.name == *field.name());
    let literal = |expr: &Expr| {
        expr.as_literal()
            .filter(|value| value.data_type() == *field.data_type() && !field.data_type().is_floating())
            .cloned()
    };
    let alternatives = split_binary(filter, Operator::Or).into_iter().map(|alternative| match alternative {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_column(left) => {
            literal(right).map(|value| vec![value])
        }
        Expr::InList(list) if !list.negated && is_column(&list.expr) => list.list.iter().map(literal).collect(),
        _ => None,
    });
    alternatives.collect::<Option<Vec<_>>>().map(|values| values.concat())
}

/// The statistics in the Delta log.
struct Files<'a>(&'a Table, &'a [Arc<DataFile>]);

impl Files<'_> {
    fn bounds(&self, column: &Column, bound: impl Fn(&DataFile, &DataType) -> Option<String>) -> Option<ArrayRef> {
        let data_type = self.0.schema().field_with_name(&column.name).ok()?.data_type();
        let is_exact = data_type.is_integer() || data_type.is_temporal() || *data_type == DataType::Utf8;
        cast(&self.1.iter().map(|file| bound(file, data_type).filter(|_| is_exact)).collect::<StringArray>(), data_type)
            .ok()
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl PruningStatistics for Files<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |file, _| file.stats().min(&column.name).map(text_of))
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |file, data_type| match data_type {
            DataType::Timestamp(..) => file.stats().max_time(&column.name).map(time::display),
            _ => file.stats().max(&column.name).map(text_of),
        })
    }

    fn num_containers(&self) -> usize {
        self.1.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.1.iter().map(|file| file.stats().nulls(&column.name)).collect::<UInt64Array>()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.1.iter().map(|file| file.stats().rows()).collect::<UInt64Array>()))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

/// The statistics in Parquet footers.
struct Groups<'a>(&'a Table, &'a [Fragment]);

impl Groups<'_> {
    fn figures(
        &self,
        column: &Column,
        read: impl Fn(StatisticsConverter<'_>, &Fragment) -> Option<ArrayRef>,
    ) -> Option<ArrayRef> {
        // A footer's bounds leave out NaN, which SQL ranks above every number.
        let field =
            self.0.schema().field_with_name(&column.name).ok().filter(|field| !field.data_type().is_floating())?;
        let of_group = |fragment: &Fragment| {
            let file = &fragment.parquet;
            let converter =
                StatisticsConverter::try_new(&column.name, file.schema(), file.footer().file_metadata().schema_descr())
                    .ok()?;
            read(converter, fragment).filter(|figure| figure.data_type() == field.data_type())
        };
        let figures: Vec<_> = self
            .1
            .iter()
            .map(|fragment| of_group(fragment).unwrap_or_else(|| new_null_array(field.data_type(), 1)))
            .collect();
        concat(&figures.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()
    }
}

impl PruningStatistics for Groups<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.figures(column, |converter, fragment| {
            converter.row_group_mins([fragment.parquet.group(fragment.group)]).ok()
        })
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.figures(column, |converter, fragment| {
            converter.row_group_maxes([fragment.parquet.group(fragment.group)]).ok()
        })
    }

    fn num_containers(&self) -> usize {
        self.1.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(
            self.1.iter().map(|fragment| fragment.statistics(&column.name)?.null_count_opt()).collect::<UInt64Array>(),
        ))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(
            self.1.iter().map(|fragment| fragment.parquet.group(fragment.group).num_rows() as u64),
        )))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
