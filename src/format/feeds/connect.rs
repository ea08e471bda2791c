//! Kafka Connect schemas, with the logical types that Debezium adds to them.

use arrow::datatypes::DataType;

use crate::change::time::Unit;
use crate::change::types::{self, DECIMAL_DIGITS_MAX};
use crate::config::DecimalText;
use crate::format::json::Json;
use crate::format::typing::{Declared, Reading};

/// The fields of a `struct` schema.
pub fn fields(schema: Json<'_>) -> Vec<(String, Reading)> {
    let fields = schema.get("fields").into_iter().flat_map(Json::elements);
    fields.filter_map(|field| Some((field.get("field")?.text().into_owned(), reading(field)))).collect()
}

/// The columns of the row that an envelope with this schema carries.
pub fn row_of_envelope(schema: Json<'_>) -> Option<Declared> {
    let is_image = |field: &Json<'_>| field.get("field").is_some_and(|name| matches!(name.raw(), "after" | "before"));
    Some(fields(schema.get("fields")?.elements().find(is_image)?).into_iter().collect())
}

fn reading(schema: Json<'_>) -> Reading {
    match schema.get("name").map_or("", Json::raw) {
        "org.apache.kafka.connect.data.Decimal" => decimal(schema),
        name => logical(name).unwrap_or_else(|| physical(schema)),
    }
}

/// The reading for a logical type's name, unless it is read as its physical type is.
pub fn logical(name: &str) -> Option<Reading> {
    let packages = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
    Some(match packages.iter().find_map(|package| name.strip_prefix(package)) {
        Some("VariableScaleDecimal") => Reading::LooseDecimal(None),
        Some("Date" | "IsoDate") => Reading::Counted(DataType::Date32, Unit::Days),
        Some("Time") => Reading::TimeOfDay(Unit::Millis),
        Some("MicroTime") => Reading::TimeOfDay(Unit::Micros),
        Some("NanoTime") => Reading::TimeOfDay(Unit::Nanos),
        Some("Timestamp") => Reading::Counted(types::timestamp(), Unit::Millis),
        Some("MicroTimestamp") => Reading::Counted(types::timestamp(), Unit::Micros),
        Some("NanoTimestamp" | "IsoTimestamp") => Reading::Exact(types::timestamp()),
        Some("ZonedTimestamp") => Reading::Exact(types::timestamptz()),
        _ => return None,
    })
}

fn physical(schema: Json<'_>) -> Reading {
    Reading::Plain(match schema.get("type").map_or("", Json::raw) {
        "boolean" => DataType::Boolean,
        "int8" | "int16" => DataType::Int16,
        "int32" => DataType::Int32,
        "int64" => DataType::Int64,
        "float" | "float32" => DataType::Float32,
        "double" | "float64" => DataType::Float64,
        "bytes" => return Reading::Base64,
        "array" => {
            return schema
                .get("items")
                .map_or(Reading::Plain(DataType::Utf8), |items| Reading::List(Box::new(reading(items))));
        }
        "struct" => {
            return Some(fields(schema))
                .filter(|fields| !fields.is_empty())
                .map_or(Reading::Plain(DataType::Utf8), Reading::Struct);
        }
        _ => DataType::Utf8,
    })
}

fn decimal(schema: Json<'_>) -> Reading {
    let parameter = |name| schema.get("parameters")?.get(name)?.integer();
    let (precision, scale) =
        (parameter("connect.decimal.precision").unwrap_or(DECIMAL_DIGITS_MAX.into()), parameter("scale").unwrap_or(0));
    match (1..=DECIMAL_DIGITS_MAX.into()).contains(&precision) && (0..=precision).contains(&scale) {
        true => Reading::Decimal(precision as u8, scale as u8, Some(DecimalText::Base64)),
        false => Reading::LooseDecimal(Some(scale)),
    }
}
