//! Columns that have one value throughout a row group, as a third of raw's do.
//!
//! The library would look each row up in a dictionary. The result is known: that one value, and one run.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use crate::Result;

/// A longer one would have its statistics cut short.
const TEXT_BYTES_MAX: usize = 256;

#[derive(PartialEq)]
pub enum Constant<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
}

impl<'a> Constant<'a> {
    /// The value of a column that is in these parts, if it has just one and is of a kind that this can write.
    pub fn of(parts: impl IntoIterator<Item = &'a ArrayRef>, column: &ColumnDescPtr) -> Option<Self> {
        let is_flat = column.path().parts().len() == 1 && column.max_def_level() == 1 && column.max_rep_level() == 0;
        let mut values = parts.into_iter().take_while(|_| is_flat).map(Self::of_part);
        let first = values.next()??;
        values.all(|value| value.as_ref() == Some(&first)).then_some(first)
    }

    fn of_part(values: &'a ArrayRef) -> Option<Self> {
        let repeats = |bytes: &[u8], width: usize| bytes[width..] == bytes[..bytes.len() - width];
        match values.data_type() {
            _ if values.null_count() == values.len() => Some(Self::Null),
            _ if values.null_count() > 0 => None,
            DataType::Utf8 => {
                let text = values.as_string::<i32>();
                let (first, offsets) = (text.value(0), text.offsets());
                let bytes = &text.value_data()[offsets[0] as usize..offsets[text.len()] as usize];
                let is_one = repeats(bytes, first.len()) && offsets.lengths().all(|length| length == first.len());
                (is_one && first.len() <= TEXT_BYTES_MAX).then_some(Self::Text(first))
            }
            DataType::Int64 | DataType::Timestamp(..) => {
                let data = values.to_data();
                let integers = &data.buffer::<i64>(0)[..data.len()];
                integers.iter().all(|value| *value == integers[0]).then_some(Self::Integer(integers[0]))
            }
            _ => None,
        }
    }

    /// A whole column chunk, and its description.
    pub fn encode(
        &self,
        column: ColumnDescPtr,
        rows: usize,
        with_statistics: bool,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        // A run is its length, doubled, as a varint. Then comes its value, unless that is zero bits wide.
        let (mut run, mut length) = (Vec::new(), rows << 1);
        while length >= 0x80 {
            run.push(length as u8 | 0x80);
            length >>= 7;
        }
        run.push(length as u8);
        let levels = [&(run.len() as u32 + 1).to_le_bytes()[..], &run, &[u8::from(*self != Self::Null)]].concat();
        let dictionary = match self {
            Self::Null => None,
            Self::Integer(value) => Some(value.to_le_bytes().to_vec()),
            Self::Text(text) => Some([&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat()),
        };
        let (data, encoding) = match dictionary {
            Some(_) => ([&levels[..], &[0], &run].concat(), Encoding::RLE_DICTIONARY),
            None => (levels, Encoding::PLAIN),
        };

        let mut chunk = TrackedWrite::new(Vec::new());
        let mut write = |page: Page| {
            let bytes = page.buffer().len();
            SerializedPageWriter::new(&mut chunk).write_page(CompressedPage::new(page, bytes))
        };
        if let Some(value) = dictionary {
            write(Page::DictionaryPage {
                buf: value.into(),
                num_values: 1,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            })?;
        }
        let page = write(Page::DataPage {
            buf: data.into(),
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        let mut pages = OffsetIndexBuilder::new();
        pages.append_row_count(rows as i64);
        pages.append_offset_and_size(page.offset as i64, page.compressed_size as i32);

        let (chunk, physical) = (Bytes::from(chunk.into_inner()?), column.physical_type());
        let text_bytes = if let Self::Text(text) = self { Some((text.len() * rows) as i64) } else { None };
        let mut metadata = ColumnChunkMetaData::builder(column)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_num_values(rows as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(chunk.len() as i64)
            .set_unencoded_byte_array_data_bytes(text_bytes)
            .set_dictionary_page_offset((page.offset > 0).then_some(0))
            .set_data_page_offset(page.offset as i64);
        if let Some(statistics) = self.statistics(physical, rows as u64).filter(|_| with_statistics) {
            metadata = metadata.set_statistics(statistics);
        }
        let described = ColumnCloseResult {
            bytes_written: chunk.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(pages.build()),
        };
        Ok((chunk, described))
    }

    fn statistics(&self, physical: Type, rows: u64) -> Option<Statistics> {
        Some(match (self, physical) {
            (&Self::Integer(value), _) => Statistics::int64(Some(value), Some(value), None, Some(0), false),
            (&Self::Text(text), _) => {
                Statistics::byte_array(Some(text.into()), Some(text.into()), None, Some(0), false)
            }
            (Self::Null, Type::BYTE_ARRAY) => Statistics::byte_array(None, None, None, Some(rows), false),
            (Self::Null, Type::INT64) => Statistics::int64(None, None, None, Some(rows), false),
            (Self::Null, Type::INT32) => Statistics::int32(None, None, None, Some(rows), false),
            (Self::Null, _) => return None,
        })
    }
}
