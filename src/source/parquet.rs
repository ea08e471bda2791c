//! The rows of a Parquet file that someone else wrote.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, TimestampMicrosecondArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, LogicalType, Type};

use crate::Result;
use crate::change::time::{self, Instant, Unit};
use crate::lake::ParquetFile;

const BATCH_BYTES: u64 = 16 << 20;
/// The Julian day of 1970-01-01.
const JULIAN_EPOCH: i64 = 2_440_588;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// One row group, whole.
pub fn read_group(file: &ParquetFile, group: usize) -> Result<RecordBatch> {
    restore(&leaves(file, group), file.read_whole(group)?)
}

/// One row group, in batches of a bounded size.
pub fn stream_group(file: &ParquetFile, group: usize) -> Batches {
    let rows = (file.group(group).num_rows() as u64).saturating_mul(BATCH_BYTES) / file.memory_of(group).max(1);
    let leaves = leaves(file, group);
    match file.batches(group, file.schema(), None, rows.max(1) as usize) {
        Ok(batches) => Box::new(batches.map(move |batch| restore(&leaves, batch?))),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }
}

/// What a leaf column holds, where it is read as bare bytes or integers.
#[derive(PartialEq)]
enum Leaf {
    AsRead,
    Uuid,
    Interval,
    Int96,
    /// Parquet has no durations, so only the writer's own Arrow schema gives their unit.
    Counted(DataType),
}

fn leaves(file: &ParquetFile, group: usize) -> Vec<Leaf> {
    fn flatten(data_type: &DataType) -> Vec<&DataType> {
        match children(data_type) {
            [] => vec![data_type],
            fields => fields.iter().flat_map(|field| flatten(field.data_type())).collect(),
        }
    }
    let (group, notes) = (file.group(group), file.footer().file_metadata().key_value_metadata());
    let written = parquet_to_arrow_schema(group.schema_descr(), notes).ok();
    let mut written = written.iter().flat_map(|schema| schema.fields()).flat_map(|field| flatten(field.data_type()));
    let leaves = group.columns().iter().map(|chunk| chunk.column_descr()).map(|leaf| {
        match (leaf.physical_type(), leaf.logical_type_ref(), leaf.converted_type(), written.next()) {
            (_, Some(LogicalType::Uuid), ..) => Leaf::Uuid,
            (_, _, ConvertedType::INTERVAL, _) => Leaf::Interval,
            (Type::INT96, ..) => Leaf::Int96,
            (_, None, ConvertedType::NONE, Some(own)) if own.is_temporal() => Leaf::Counted(own.clone()),
            _ => Leaf::AsRead,
        }
    });
    leaves.collect()
}

fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => std::slice::from_ref(item),
        _ => &[],
    }
}

fn restore(leaves: &[Leaf], batch: RecordBatch) -> Result<RecordBatch> {
    if leaves.iter().all(|leaf| *leaf == Leaf::AsRead) {
        return Ok(batch);
    }
    let mut leaves = leaves.iter();
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, array)| Ok((field.name().clone(), restore_nested(array, &mut leaves)?)));
    Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
}

/// An array's leaves come in the order of the file's columns.
fn restore_nested(array: &ArrayRef, leaves: &mut std::slice::Iter<'_, Leaf>) -> Result<ArrayRef> {
    if !array.data_type().is_nested() {
        return leaves.next().unwrap_or(&Leaf::AsRead).restore(array);
    }
    let data = array.to_data();
    let restored =
        data.child_data().iter().map(|child| Ok(restore_nested(&make_array(child.clone()), leaves)?.to_data()));
    let restored = restored.collect::<Result<Vec<_>>>()?;
    let fields = children(array.data_type()).iter().zip(&restored);
    let fields: Vec<FieldRef> =
        fields.map(|(field, child)| field.as_ref().clone().with_data_type(child.data_type().clone()).into()).collect();
    let data_type = match (array.data_type(), &fields[..]) {
        (DataType::List(_), [item]) => DataType::List(item.clone()),
        (&DataType::Map(_, sorted), [entries]) => DataType::Map(entries.clone(), sorted),
        _ => DataType::Struct(fields.into()),
    };
    Ok(make_array(data.into_builder().data_type(data_type).child_data(restored).build()?))
}

impl Leaf {
    fn restore(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let values = || array.as_fixed_size_binary_opt().into_iter().flatten();
        let text = |spell: fn(&[u8]) -> Option<String>| values().map(|bytes| spell(bytes?)).collect::<StringArray>();
        Ok(match self {
            Self::AsRead => array.clone(),
            Self::Counted(data_type) => cast(array, data_type)?,
            Self::Uuid => Arc::new(text(|bytes| Some(uuid::Uuid::from_slice(bytes).ok()?.to_string()))),
            Self::Interval => Arc::new(text(time::interval_of_bytes)),
            Self::Int96 if values().flatten().any(|bytes| int96(bytes).spare_nanos > 0) => {
                Arc::new(text(|bytes| int96(bytes).text(false)))
            }
            Self::Int96 => {
                Arc::new(values().map(|bytes| Some(int96(bytes?).micros)).collect::<TimestampMicrosecondArray>())
            }
        })
    }
}

/// Nanoseconds since midnight, and then a Julian day. No one integer holds both its range and its precision.
fn int96(bytes: &[u8]) -> Instant {
    let clock = Unit::Nanos.instant(bytes.first_chunk().map_or(0, |nanos| i64::from_le_bytes(*nanos)));
    let day = i64::from(bytes.last_chunk().map_or(0, |day| i32::from_le_bytes(*day))) - JULIAN_EPOCH;
    Instant { micros: day.saturating_mul(time::DAY).saturating_add(clock.micros), ..clock }
}
