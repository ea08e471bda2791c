//! How to read the JSON that was made from Avro.

use arrow::datatypes::DataType;

use crate::change::time::Unit;
use crate::change::types::{self, DECIMAL_DIGITS_MAX};
use crate::config::DecimalText;
use crate::format::COLUMNS_MAX;
use crate::format::feeds::connect;
use crate::format::typing::{Declared, Reading};
use crate::source::avro::{Schema, Shape};

const TEXT: Reading = Reading::Plain(DataType::Utf8);
/// Records nested deeper than this are JSON text, as are recursive ones.
const DEPTH_MAX: usize = 16;

pub fn fields(schema: &Schema) -> Declared {
    match (Walk { schema, within: Vec::new(), steps_left: 64 * COLUMNS_MAX }).reading(schema.root) {
        Reading::Struct(fields) => fields.into_iter().collect(),
        _ => Declared::new(),
    }
}

struct Walk<'a> {
    schema: &'a Schema,
    within: Vec<usize>,
    /// A few named types that each use the last twice would otherwise take for ever.
    steps_left: usize,
}

impl Walk<'_> {
    fn reading(&mut self, id: usize) -> Reading {
        if self.within.contains(&id) || self.within.len() > DEPTH_MAX || self.steps_left == 0 {
            return TEXT;
        }
        self.steps_left -= 1;
        self.within.push(id);
        let reading = logical(&self.schema.types[id]).unwrap_or_else(|| self.physical(id));
        self.within.pop();
        reading
    }

    fn physical(&mut self, id: usize) -> Reading {
        let types = &self.schema.types;
        Reading::Plain(match &types[id].shape {
            Shape::Boolean => DataType::Boolean,
            Shape::Int => DataType::Int32,
            Shape::Long => DataType::Int64,
            Shape::Float => DataType::Float32,
            Shape::Double => DataType::Float64,
            Shape::Bytes | Shape::Fixed(_) => return Reading::Base64,
            Shape::Array(items) => return Reading::List(Box::new(self.reading(*items))),
            Shape::Record(fields) if !fields.is_empty() => {
                return Reading::Struct(
                    fields.iter().map(|field| (field.name.clone(), self.reading(field.type_id))).collect(),
                );
            }
            Shape::Union(branches) => {
                let mut values = branches.iter().filter(|&&branch| !matches!(types[branch].shape, Shape::Null));
                return if let (Some(&only), None) = (values.next(), values.next()) {
                    self.reading(only)
                } else {
                    TEXT
                };
            }
            _ => DataType::Utf8,
        })
    }
}

fn logical(own: &crate::source::avro::Type) -> Option<Reading> {
    if let Some((precision, scale)) = own.decimal {
        let fits = (1..=DECIMAL_DIGITS_MAX.into()).contains(&precision) && (0..=precision as i64).contains(&scale);
        return Some(if fits {
            Reading::Decimal(precision as u8, scale as u8, Some(DecimalText::Digits))
        } else {
            Reading::LooseDecimal(None)
        });
    }
    connect::logical(&own.connect_name).or_else(|| {
        Some(match own.logical.as_str() {
            "uuid" => TEXT,
            "date" => Reading::Counted(DataType::Date32, Unit::Days),
            "time-millis" => Reading::TimeOfDay(Unit::Millis),
            "time-micros" => Reading::TimeOfDay(Unit::Micros),
            "timestamp-millis" => Reading::Counted(types::timestamptz(), Unit::Millis),
            "timestamp-micros" => Reading::Counted(types::timestamptz(), Unit::Micros),
            "timestamp-nanos" => Reading::Exact(types::timestamptz()),
            "local-timestamp-millis" => Reading::Counted(types::timestamp(), Unit::Millis),
            "local-timestamp-micros" => Reading::Counted(types::timestamp(), Unit::Micros),
            "local-timestamp-nanos" => Reading::Exact(types::timestamp()),
            _ => return None,
        })
    })
}
