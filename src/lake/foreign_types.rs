//! The types in other writers' Parquet files that Arrow's reader would get wrong without a word.

use std::sync::Arc;

use arrow::datatypes::Schema;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::change::types;

pub fn read_whole(reader: ArrowReaderMetadata, options: ArrowReaderOptions) -> Result<ArrowReaderMetadata> {
    with_int96_in_micros(with_intervals_as_bytes(reader, &options)?, options)
}

/// An interval is read without its months. The row groups still say which columns are intervals.
fn with_intervals_as_bytes(reader: ArrowReaderMetadata, options: &ArrowReaderOptions) -> Result<ArrowReaderMetadata> {
    let is_interval = |column: &TypePtr| column.get_basic_info().converted_type() == ConvertedType::INTERVAL;
    let (root, old) = (reader.parquet_schema().root_schema(), reader.metadata().file_metadata());
    if !root.get_fields().iter().any(is_interval) {
        return Ok(reader);
    }
    let plain = |column: &TypePtr| match is_interval(column) {
        true => Type::primitive_type_builder(column.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
            .with_length(12)
            .with_repetition(column.get_basic_info().repetition())
            .build()
            .map(Arc::new),
        false => Ok(column.clone()),
    };
    let columns = root.get_fields().iter().map(plain).collect::<Result<_>>()?;
    let layout = SchemaDescriptor::new(Arc::new(Type::group_type_builder(root.name()).with_fields(columns).build()?));
    let file = FileMetaData::new(old.version(), old.num_rows(), None, None, Arc::new(layout), None);
    let footer = ParquetMetaData::new(file, reader.metadata().row_groups().to_vec());
    ArrowReaderMetadata::try_new(Arc::new(footer), options.clone())
}

/// Spark's INT96 times are read in nanoseconds, in which the year 9999 wraps round to 1816.
fn with_int96_in_micros(reader: ArrowReaderMetadata, options: ArrowReaderOptions) -> Result<ArrowReaderMetadata> {
    let is_int96 = |column: &TypePtr| column.is_primitive() && column.get_physical_type() == PhysicalType::INT96;
    let columns = reader.parquet_schema().root_schema().get_fields();
    if !columns.iter().any(is_int96) {
        return Ok(reader);
    }
    let fields = reader.schema().fields().iter().zip(columns).map(|(field, column)| match is_int96(column) {
        true => field.as_ref().clone().with_data_type(types::timestamp()),
        false => field.as_ref().clone(),
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    ArrowReaderMetadata::try_new(reader.metadata().clone(), options.with_schema(schema))
}
