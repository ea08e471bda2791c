//! Kafka Connect schemas, with the logical types that Debezium adds to them.

use std::borrow::Cow;

use arrow::datatypes::DataType;

use crate::change::time::{self, Unit};
use crate::change::types::{self, DECIMAL_DIGITS_MAX};
use crate::config::DecimalText;
use crate::format::json::Json;
use crate::format::typing::{self, Cell, Declared, Parts, Reading};
use crate::format::{Changes, Fill, Guids, Values};

/// A bit string is not padded to a greater length, such as Debezium gives a `bit varying` with no limit.
const BITS_MAX: usize = 1 << 16;

/// The columns of the row in a record with this schema, which is an envelope unless it has been flattened.
pub fn row(schema: Json<'_>, is_flat: bool) -> Option<Declared> {
    let named = |names: &[&str]| fields(schema).find(|(name, _)| names.contains(&&**name)).map(|(_, field)| field);
    let connector = named(&["source"]).and_then(|source| connector(source.get("name")?.raw()));
    let mut declared = Declared::default();
    for (name, field) in fields(if is_flat { schema } else { named(&["after", "before"])? }) {
        let is_optional = field.get("optional").is_none_or(|optional| optional.raw() == "true");
        let column =
            Field { is_optional, default: field.get("default"), parameters: field.get("parameters"), connector };
        column.declare(&name, reading(field), &mut declared);
    }
    Some(declared)
}

/// The columns of a record's schema whose values are GUIDs.
pub fn guids(schema: Json<'_>) -> Guids {
    let images = schema.get("fields").into_iter().flat_map(Json::elements);
    let is_guid = |field: Json<'_>| field.get("name").is_some_and(|name| name.raw() == "io.debezium.data.Uuid");
    let columns = images.chain([schema]).flat_map(fields).filter(|(_, field)| is_guid(*field));
    let names: Vec<String> = columns.map(|(name, _)| name.into_owned()).collect();
    if names.is_empty() { Guids::Unknown } else { Guids::Declared(names) }
}

fn fields(schema: Json<'_>) -> impl Iterator<Item = (Cow<'_, str>, Json<'_>)> {
    let fields = schema.get("fields").into_iter().flat_map(Json::elements);
    fields.filter_map(|field| Some((field.get("field")?.text(), field)))
}

/// The connector that gives its `source` struct this name.
pub fn connector(name: &str) -> Option<&str> {
    name.strip_prefix("io.debezium.connector.")?.strip_suffix(".Source")
}

/// What a Connect or Avro schema says of a column, besides its type.
pub struct Field<'a> {
    pub is_optional: bool,
    pub default: Option<Json<'a>>,
    pub parameters: Option<Json<'a>>,
    pub connector: Option<&'a str>,
}

impl Field<'_> {
    pub fn declare(&self, name: &str, reading: Reading, declared: &mut Declared) {
        let fill = match self.default.map(Cell::of_json) {
            None if self.is_optional => None,
            Some(default) if !self.is_computed(&default.text, &reading) && !self.may_skip_old_rows() => {
                Some(Fill::of_cell(name, default.kind, &default.text, Some(reading.clone())))
            }
            _ => Some(Fill::Unknown),
        };
        declared.add(name, reading, fill);
    }

    /// Debezium writes a default such as `now()` or `gen_random_uuid()` as its type's zero.
    fn is_computed(&self, default: &str, reading: &Reading) -> bool {
        let is_time = matches!(reading, Reading::Counted(..) | Reading::Exact(_) | Reading::TimeOfDay(_));
        let is_epoch = default == "0" || time::parse(default, time::UTC).is_some_and(|time| time.micros == 0);
        (is_time && is_epoch)
            || default == "00000000-0000-0000-0000-000000000000"
            || source_type(self.parameters).contains("SERIAL")
    }

    /// SQL Server gives old rows the default of a column that may be null only if it is told to.
    fn may_skip_old_rows(&self) -> bool {
        self.is_optional && self.connector == Some("sqlserver")
    }
}

/// Oracle's `NUMBER` and PostgreSQL's `numeric` are known by their form, even where there is no schema.
pub fn find_variable_decimals(changes: &mut Changes) {
    for column in changes.frame.columns.iter_mut().filter(|_| !changes.are_documents) {
        if let Values::Cells(cells, reading @ None) = &mut column.values
            && typing::are_variable_decimals(cells)
        {
            *reading = Some(Reading::LooseDecimal(None));
        }
    }
}

/// The database's own name for a column's type, which `column.propagate.source.type` adds.
fn source_type(parameters: Option<Json<'_>>) -> &str {
    parameters.and_then(|all| all.get("__debezium.source.column.type")).map_or("", Json::raw)
}

fn reading(schema: Json<'_>) -> Reading {
    let is_long = schema.get("type").is_some_and(|name| name.raw() == "int64");
    match schema.get("name").map_or("", Json::raw) {
        "org.apache.kafka.connect.data.Decimal" => decimal(schema),
        name => logical(name, schema.get("parameters"), is_long).unwrap_or_else(|| physical(schema)),
    }
}

/// The reading for a logical type's name and parameters, unless it is read as its physical type is.
pub fn logical(name: &str, parameters: Option<Json<'_>>, is_long: bool) -> Option<Reading> {
    let packages = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
    let is_unsigned = |name: &str| ["BIGINT UNSIGNED", "INT8 UNSIGNED"].iter().any(|start| name.starts_with(start));
    Some(match packages.iter().find_map(|package| name.strip_prefix(package)) {
        Some("VariableScaleDecimal") => Reading::LooseDecimal(None),
        Some("Bits") => {
            let length = parameters.and_then(|all| all.get("length")?.raw().parse().ok());
            Reading::Bits(length.filter(|length| *length <= BITS_MAX).unwrap_or(0))
        }
        Some("Date" | "IsoDate") => Reading::Counted(DataType::Date32, Unit::Days),
        Some("Time" | "IsoTime") => Reading::TimeOfDay(Unit::Millis),
        Some("MicroTime") => Reading::TimeOfDay(Unit::Micros),
        Some("NanoTime") => Reading::TimeOfDay(Unit::Nanos),
        Some("Timestamp") => Reading::Counted(types::timestamp(), Unit::Millis),
        Some("MicroTimestamp") => Reading::Counted(types::timestamp(), Unit::Micros),
        Some("NanoTimestamp" | "IsoTimestamp") => Reading::Exact(types::timestamp()),
        Some("ZonedTimestamp") => Reading::Exact(types::timestamptz()),
        Some("NanoDuration") => Reading::NanoDuration,
        Some("StructuredDate") => Reading::Structured(Parts::Date),
        Some("StructuredTime" | "StructuredZonedTime") => Reading::Structured(Parts::Time),
        Some("StructuredTimestamp") => Reading::Structured(Parts::Timestamp),
        Some("StructuredZonedTimestamp") => Reading::Structured(Parts::ZonedTimestamp),
        Some("StructuredDuration") => Reading::Structured(Parts::Duration),
        None if is_long && is_unsigned(source_type(parameters)) => Reading::Unsigned,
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
            return Some(fields(schema).map(|(name, field)| (name.into_owned(), reading(field))).collect::<Vec<_>>())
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
