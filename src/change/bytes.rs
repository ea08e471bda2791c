//! Any column seen as bytes, so that keys and values of every type are compared by one piece of code.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use crate::Result;

/// Equal values of one type have equal bytes.
#[derive(Clone)]
pub struct ByteColumn {
    data: Buffer,
    layout: Layout,
    rows: usize,
    nulls: Option<NullBuffer>,
}

#[derive(Clone)]
enum Layout {
    Fixed(usize),
    Variable(OffsetBuffer<i32>),
}

impl ByteColumn {
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let variable = |data: &Buffer, offsets: &OffsetBuffer<i32>| (data.clone(), Layout::Variable(offsets.clone()));
        let (data, layout) = match (array.data_type(), array.data_type().primitive_width()) {
            (DataType::Utf8, _) => variable(array.as_string::<i32>().values(), array.as_string().offsets()),
            (DataType::Binary, _) => variable(array.as_binary::<i32>().values(), array.as_binary().offsets()),
            (DataType::Boolean, _) => return Self::new(&cast(array, &DataType::UInt8)?),
            (_, Some(width)) => {
                let data = array.to_data();
                (data.buffers()[0].slice(data.offset() * width), Layout::Fixed(width))
            }
            (nested, None) => {
                let converter = RowConverter::new(vec![SortField::new(nested.clone())])?;
                let rows = converter.convert_columns(std::slice::from_ref(array))?.try_into_binary()?;
                variable(rows.values(), rows.offsets())
            }
        };
        Ok(Self { data, layout, rows: array.len(), nulls: array.nulls().cloned() })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match &self.layout {
            Layout::Fixed(width) => &self.data[row * width..][..*width],
            Layout::Variable(offsets) => &self.data[offsets[row] as usize..offsets[row + 1] as usize],
        })
    }

    /// Visits the values that are not null. The usual widths get loops of their own, in which a length is a constant.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(usize, &[u8])) {
        match self.layout {
            Layout::Fixed(4) => self.for_each_of_width::<4>(visit),
            Layout::Fixed(8) => self.for_each_of_width::<8>(visit),
            Layout::Fixed(16) => self.for_each_of_width::<16>(visit),
            _ => {
                (0..self.rows).filter_map(|row| Some((row, self.get(row)?))).for_each(|(row, value)| visit(row, value))
            }
        }
    }

    #[inline]
    fn for_each_of_width<const WIDTH: usize>(&self, mut visit: impl FnMut(usize, &[u8])) {
        for (row, value) in self.data.as_chunks::<WIDTH>().0.iter().take(self.rows).enumerate() {
            if self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                visit(row, value);
            }
        }
    }
}

/// Feeds a value to a hasher so that no two lists of values feed it the same bytes.
#[inline]
pub fn hash_value(hasher: &mut impl std::hash::Hasher, value: Option<&[u8]>) {
    hasher.write(&value.map_or(u64::MAX, |bytes| bytes.len() as u64).to_le_bytes());
    hasher.write(value.unwrap_or_default());
}
