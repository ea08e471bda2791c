//! A Delta table's columns at one version, and how to get them from a file that was written at another.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, ListArray, MapArray, StringArray, StructArray, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType as ArrowType, Field, FieldRef, Fields};
use delta_kernel::actions::Metadata;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::schema::{DataType, PrimitiveType, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::upstream::LoggedFile;
use crate::{Error, Result};

pub struct Columns {
    schema: StructType,
    partitions: Vec<String>,
    mapping: ColumnMappingMode,
}

impl Columns {
    pub fn of(metadata: &Metadata) -> Result<Arc<Self>> {
        let mapping = metadata.parse_table_properties().column_mapping_mode.unwrap_or(ColumnMappingMode::None);
        Ok(Arc::new(Self {
            schema: metadata.parse_schema()?,
            partitions: metadata.partition_columns().to_vec(),
            mapping,
        }))
    }

    /// Whether the rows of an earlier version still read as they did, but for columns that were added.
    pub fn keeps(&self, earlier: &Self) -> bool {
        let is_kept =
            |old: &StructField| self.successor(earlier, old).is_some_and(|new| new.data_type == old.data_type);
        self.partitions == earlier.partitions && earlier.schema.fields().all(is_kept)
    }

    /// A column of an earlier version that has since been renamed or dropped.
    pub fn lost_since<'a>(&self, earlier: &'a Self) -> Option<&'a String> {
        earlier.schema.fields().find(|old| self.successor(earlier, old).is_none()).map(StructField::name)
    }

    /// A column that was dropped and added again has the same name, but another in the files.
    fn successor(&self, earlier: &Self, old: &StructField) -> Option<&StructField> {
        let new = self.schema.field(old.name())?;
        (new.physical_name(self.mapping) == old.physical_name(earlier.mapping)).then_some(new)
    }

    /// The table's columns, and no others, for some rows of a file whose own columns are `stored`.
    pub fn select(&self, file: &LoggedFile, stored: &Stored<'_>) -> Result<Vec<(String, ArrayRef)>> {
        let select = |field: &StructField| {
            let values = match self.partitions.iter().any(|name| name.eq_ignore_ascii_case(field.name())) {
                true => partition_column(file, field.physical_name(self.mapping), field.data_type(), stored.rows),
                false => self.column(field, stored),
            };
            Ok((field.name().clone(), values.map_err(|error| error.at(format!("column `{}`", field.name())))?))
        };
        self.schema.fields().map(select).collect()
    }

    /// A column that is newer than a file is null in it.
    fn column(&self, field: &StructField, stored: &Stored<'_>) -> Result<ArrayRef> {
        let id_of = |own: &FieldRef| own.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse::<i64>().ok();
        let name = field.physical_name(self.mapping);
        let by_id = self.mapping == ColumnMappingMode::Id && stored.fields.iter().any(|own| id_of(own).is_some());
        let place = match by_id {
            true => stored.fields.iter().position(|own| id_of(own) == field.column_mapping_id()),
            false => stored.fields.iter().position(|own| own.name().eq_ignore_ascii_case(name)),
        };
        let nulls = || Ok::<_, Error>(new_null_array(&field.data_type().try_into_arrow()?, stored.rows));
        self.convert(&place.map_or_else(nulls, |place| Ok(stored.arrays[place].clone()))?, field.data_type())
    }

    /// Gives values the names and the types that the table has now, at every depth.
    fn convert(&self, array: &ArrayRef, declared: &DataType) -> Result<ArrayRef> {
        let field = |name: &str, values: &ArrayRef, nullable| Field::new(name, values.data_type().clone(), nullable);
        Ok(match (declared, array.data_type()) {
            (DataType::Variant(_), ArrowType::Struct(parts)) if parts.find("typed_value").is_some() => {
                return Err(Error::input("silt cannot read a shredded variant").hint("store it as JSON text"));
            }
            (DataType::Struct(members) | DataType::Variant(members), ArrowType::Struct(fields)) => {
                let stored = Stored { fields, arrays: array.as_struct().columns(), rows: array.len() };
                let children =
                    members.fields().map(|member| self.column(member, &stored)).collect::<Result<Vec<_>>>()?;
                let fields = members.fields().zip(&children).map(|(member, child)| field(member.name(), child, true));
                Arc::new(StructArray::try_new_with_length(
                    fields.collect(),
                    children,
                    array.nulls().cloned(),
                    array.len(),
                )?)
            }
            (DataType::Array(declared), ArrowType::List(_)) => {
                let list = array.as_list::<i32>();
                let values = self.convert(list.values(), declared.element_type())?;
                let element = Arc::new(field("element", &values, true));
                Arc::new(ListArray::try_new(element, list.offsets().clone(), values, list.nulls().cloned())?)
            }
            (DataType::Map(declared), ArrowType::Map(..)) => {
                let map = array.as_map();
                let keys = self.convert(map.keys(), declared.key_type())?;
                let values = self.convert(map.values(), declared.value_type())?;
                let fields = vec![field("key", &keys, false), field("value", &values, true)];
                let entries = StructArray::try_new(fields.into(), vec![keys, values], None)?;
                let entry = Arc::new(Field::new("key_value", entries.data_type().clone(), false));
                Arc::new(MapArray::try_new(entry, map.offsets().clone(), entries, map.nulls().cloned(), false)?)
            }
            _ => cast(array, declared)?,
        })
    }
}

/// Some rows of a file, or of a struct in it.
pub struct Stored<'a> {
    pub fields: &'a Fields,
    pub arrays: &'a [ArrayRef],
    pub rows: usize,
}

fn cast(array: &dyn Array, declared: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, &declared.try_into_arrow()?, &CastOptions { safe: false, ..Default::default() })
        .map_err(|_| Error::input(format!("a file's values are not of the table's type, {declared}")))
}

/// A partition's value is in the log, as text, and not in its files.
fn partition_column(file: &LoggedFile, name: &str, declared: &DataType, rows: usize) -> Result<ArrayRef> {
    let (Some(text), Some(primitive)) = (file.partition_values.get(name), declared.as_primitive_opt()) else {
        return Ok(new_null_array(&declared.try_into_arrow()?, rows));
    };
    Ok(match primitive {
        PrimitiveType::String => Arc::new(StringArray::new_repeated(text, rows)),
        PrimitiveType::Binary => {
            Arc::new(BinaryArray::new_repeated(escaped_bytes(text).as_deref().unwrap_or(text.as_bytes()), rows))
        }
        _ => match primitive.parse_scalar(text) {
            Ok(value) => value.to_array(rows)?,
            // It was written before the type was widened, as `1.5` for what is now `1.500`.
            Err(_) => cast(&StringArray::new_repeated(text, rows), declared)?,
        },
    })
}

/// Spark writes binary values as they are, and delta-rs writes each byte as `\u00FF`.
fn escaped_bytes(text: &str) -> Option<Vec<u8>> {
    let byte = |escape: &[u8]| hex::decode(escape.strip_prefix(b"\\u00")?).ok()?.pop();
    text.as_bytes().chunks(6).map(byte).collect()
}
