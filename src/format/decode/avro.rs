//! How to read the JSON that was made from Avro.

use arrow::datatypes::DataType;

use crate::change::time::Unit;
use crate::change::types::{self, DECIMAL_DIGITS_MAX};
use crate::config::DecimalText;
use crate::format::COLUMNS_MAX;
use crate::format::feeds::connect;
use crate::format::json::Tape;
use crate::format::typing::{Declared, Reading};
use crate::source::avro::{Schema, Shape};

const TEXT: Reading = Reading::Plain(DataType::Utf8);
/// Records nested deeper than this are JSON text, as are recursive ones.
const DEPTH_MAX: usize = 16;

pub fn fields(schema: &Schema) -> Declared {
    Walk { schema, within: Vec::new(), steps_left: 64 * COLUMNS_MAX }.declared(schema.root, true)
}

struct Walk<'a> {
    schema: &'a Schema,
    within: Vec<usize>,
    /// A few named types that each use the last twice would otherwise take for ever.
    steps_left: usize,
}

impl Walk<'_> {
    /// The columns of a record. The outermost may be an envelope, whose own records are rows.
    fn declared(&mut self, id: usize, is_outermost: bool) -> Declared {
        let (types, mut declared) = (&self.schema.types, Declared::default());
        let record = &types[self.only_branch(id).unwrap_or(id)];
        let Shape::Record(fields) = &record.shape else { return declared };
        let (mut defaults, mut parameters) = (Tape::default(), Tape::default());
        let connector = types.iter().find_map(|own| connect::connector(&own.connect_name));
        for field in fields {
            let (reading, own) =
                (self.reading(field.type_id), self.only_branch(field.type_id).unwrap_or(field.type_id));
            if is_outermost && matches!(reading, Reading::Struct(_)) {
                declared.add_row(field.name.clone(), self.declared(field.type_id, false));
            }
            let column = connect::Field {
                is_optional: matches!(types[field.type_id].shape, Shape::Union(_) | Shape::Null),
                default: field.default.as_ref().and_then(|json| defaults.parse(json).ok()?.some()),
                parameters: parameters.parse(&types[own].connect_parameters).ok(),
                connector,
            };
            column.declare(&field.name, reading, &mut declared);
        }
        declared
    }

    /// The type that a union has besides null, if it has just one.
    fn only_branch(&self, id: usize) -> Option<usize> {
        let types = &self.schema.types;
        let Shape::Union(branches) = &types[id].shape else { return None };
        let mut values = branches.iter().filter(|&&branch| !matches!(types[branch].shape, Shape::Null));
        values.next().copied().filter(|_| values.next().is_none())
    }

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
            Shape::Union(_) => return self.only_branch(id).map_or(TEXT, |only| self.reading(only)),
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
    let mut tape = Tape::default();
    let (parameters, is_long) = (tape.parse(&own.connect_parameters).ok(), matches!(own.shape, Shape::Long));
    connect::logical(&own.connect_name, parameters, is_long).or_else(|| {
        Some(match own.logical.as_str() {
            "uuid" | "duration" => TEXT,
            "big-decimal" => Reading::LooseDecimal(None),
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
