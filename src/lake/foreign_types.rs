//! The types in other writers' Parquet files that Arrow's reader would get wrong without a word.
//!
//! It drops an interval's months, and wraps an INT96 time in the year 9999 round to 1816. Both are twelve bytes, and
//! are read as such. The row groups still say which columns they are.

use std::sync::Arc;

use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

pub fn read_whole(reader: ArrowReaderMetadata, options: ArrowReaderOptions) -> Result<ArrowReaderMetadata> {
    let (layout, old) = (reader.parquet_schema(), reader.metadata().file_metadata());
    if !layout.columns().iter().any(|leaf| is_misread(leaf.self_type())) {
        return Ok(reader);
    }
    let layout = Arc::new(SchemaDescriptor::new(as_bytes(&layout.root_schema_ptr())?));
    let file = FileMetaData::new(old.version(), old.num_rows(), None, old.key_value_metadata().cloned(), layout, None);
    ArrowReaderMetadata::try_new(Arc::new(ParquetMetaData::new(file, reader.metadata().row_groups().to_vec())), options)
}

fn is_misread(leaf: &Type) -> bool {
    leaf.get_physical_type() == PhysicalType::INT96 || leaf.get_basic_info().converted_type() == ConvertedType::INTERVAL
}

fn as_bytes(column: &TypePtr) -> Result<TypePtr> {
    let basic_info = column.get_basic_info().clone();
    Ok(Arc::new(match &**column {
        Type::GroupType { fields, .. } => {
            Type::GroupType { basic_info, fields: fields.iter().map(as_bytes).collect::<Result<_>>()? }
        }
        leaf if is_misread(leaf) => Type::primitive_type_builder(leaf.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
            .with_length(12)
            .with_repetition(basic_info.repetition())
            .with_id(basic_info.has_id().then(|| basic_info.id()))
            .build()?,
        leaf => leaf.clone(),
    }))
}
