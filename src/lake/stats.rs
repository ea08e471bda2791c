//! The statistics that the log keeps for each file. A missing figure always means "could be anything".

use std::collections::{BTreeMap, HashMap};

use arrow::datatypes::{DataType, Schema};
use chrono::{DateTime, SecondsFormat};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::change::time;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Stats {
    num_records: Option<u64>,
    min_values: BTreeMap<String, Value>,
    max_values: BTreeMap<String, Value>,
    null_count: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tight_bounds: Option<bool>,
}

impl Stats {
    pub(super) fn parse(json: Option<&str>) -> Self {
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub(super) fn print(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }

    /// Sums up the footer of a file that was written with `schema`.
    pub(super) fn of(schema: &Schema, footer: &ParquetMetaData) -> Self {
        let mut stats = Self::counting(footer.file_metadata().num_rows() as u64);
        let fields: HashMap<&str, _> = schema.fields().iter().map(|field| (field.name().as_str(), field)).collect();
        for (leaf, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let ([name], Some(field)) = (column.path().parts(), fields.get(column.name())) else { continue };
            let groups = footer
                .row_groups()
                .iter()
                .map(|group| Some((group.num_rows() as u64, group.column(leaf).statistics()?)));
            let Some(groups) = groups.collect::<Option<Vec<_>>>() else { continue };
            if let Some(nulls) = groups.iter().map(|(_, chunk)| chunk.null_count_opt()).sum::<Option<u64>>() {
                stats.null_count.insert(name.clone(), nulls.into());
            }
            let filled = groups.iter().filter(|(rows, chunk)| chunk.null_count_opt() != Some(*rows));
            let bounds: Vec<_> = filled.map(|(_, chunk)| Bound::pair(chunk)).collect::<Option<_>>().unwrap_or_default();
            let lowest = bounds.iter().map(|pair| pair.0).min().and_then(|bound| bound.json(field.data_type()));
            let highest = bounds.iter().map(|pair| pair.1).max().and_then(|bound| bound.json(field.data_type()));
            if let Some((lowest, highest)) = lowest.zip(highest) {
                stats.min_values.insert(name.clone(), lowest);
                stats.max_values.insert(name.clone(), highest);
            }
        }
        stats
    }

    /// A row count and nothing that could give a value away.
    pub(super) fn counting(rows: u64) -> Self {
        Self { num_records: Some(rows), ..Self::default() }
    }

    /// The same figures for a file of `rows` rows, some of which are dead.
    pub(super) fn loosened(&self, rows: u64) -> Self {
        Self { num_records: Some(rows), tight_bounds: Some(false), ..self.clone() }
    }

    /// The figures for the same file under another schema. The `counted` columns that it lacks are null.
    pub(super) fn under(mut self, schema: &Schema, physical: &Schema, counted: fn(&str) -> bool) -> Self {
        for figures in [&mut self.min_values, &mut self.max_values, &mut self.null_count] {
            figures.retain(|name, _| schema.fields().find(name).is_some());
        }
        let lacking = schema
            .fields()
            .iter()
            .filter(|field| counted(field.name()) && physical.fields().find(field.name()).is_none());
        self.null_count.extend(lacking.filter_map(|field| Some((field.name().clone(), self.num_records?.into()))));
        self
    }

    pub fn rows(&self) -> Option<u64> {
        self.num_records
    }

    pub fn min(&self, column: &str) -> Option<&Value> {
        self.min_values.get(column)
    }

    /// For a time, use [`Self::max_time`].
    pub fn max(&self, column: &str) -> Option<&Value> {
        self.max_values.get(column)
    }

    /// Other writers cut times down to the millisecond, so the bound is the end of that millisecond.
    pub fn max_time(&self, column: &str) -> Option<i64> {
        Some(time::parse(self.max(column)?.as_str()?, time::UTC)?.micros.div_euclid(1000) * 1000 + 999)
    }

    pub fn text_bounds(&self, column: &str) -> Option<(&str, &str)> {
        self.min(column)?.as_str().zip(self.max(column)?.as_str())
    }

    pub fn integer_bounds(&self, column: &str) -> Option<(i64, i64)> {
        self.min(column)?.as_i64().zip(self.max(column)?.as_i64())
    }

    pub fn nulls(&self, column: &str) -> Option<u64> {
        self.null_count.get(column)?.as_u64()
    }

    pub fn is_all_null(&self, column: &str) -> bool {
        self.nulls(column).is_some_and(|nulls| Some(nulls) == self.num_records)
    }

    pub fn may_have_text_from(&self, column: &str, floor: &str) -> bool {
        !self.is_all_null(column) && self.max(column).and_then(Value::as_str).is_none_or(|max| max >= floor)
    }

    pub fn may_have_text_up_to(&self, column: &str, ceiling: &str) -> bool {
        !self.is_all_null(column) && self.min(column).and_then(Value::as_str).is_none_or(|min| min <= ceiling)
    }

    pub fn may_have_integer_from(&self, column: &str, floor: i64) -> bool {
        !self.is_all_null(column) && self.max(column).and_then(Value::as_i64).is_none_or(|max| max >= floor)
    }

    pub fn may_have_integer_up_to(&self, column: &str, ceiling: i64) -> bool {
        !self.is_all_null(column) && self.min(column).and_then(Value::as_i64).is_none_or(|min| min <= ceiling)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bound<'a> {
    Integer(i64),
    Text(&'a str),
}

impl<'a> Bound<'a> {
    fn pair(chunk: &'a Statistics) -> Option<(Self, Self)> {
        Some(match chunk {
            Statistics::Int32(values) => {
                (Self::Integer((*values.min_opt()?).into()), Self::Integer((*values.max_opt()?).into()))
            }
            Statistics::Int64(values) => (Self::Integer(*values.min_opt()?), Self::Integer(*values.max_opt()?)),
            Statistics::ByteArray(values) if values.min_is_exact() && values.max_is_exact() => {
                (Self::Text(values.min_opt()?.as_utf8().ok()?), Self::Text(values.max_opt()?.as_utf8().ok()?))
            }
            _ => return None,
        })
    }

    /// Decimals and floats get no bounds, since JSON readers round the one and disagree on NaN in the other.
    fn json(self, data_type: &DataType) -> Option<Value> {
        let time =
            |micros| DateTime::from_timestamp_micros(micros).filter(|_| (time::FIRST..=time::LAST).contains(&micros));
        Some(match (self, data_type) {
            (Self::Text(text), DataType::Utf8) => text.into(),
            (Self::Integer(value), integer) if integer.is_integer() => value.into(),
            (Self::Integer(days), DataType::Date32) => {
                time(days.checked_mul(time::DAY)?)?.date_naive().to_string().into()
            }
            (Self::Integer(micros), DataType::Timestamp(_, zone)) => {
                let text = time(micros)?.to_rfc3339_opts(SecondsFormat::Micros, true);
                if zone.is_some() { text.into() } else { text.trim_end_matches('Z').into() }
            }
            _ => return None,
        })
    }
}
