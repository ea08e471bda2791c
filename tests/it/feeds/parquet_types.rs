//! Parquet types that Arrow's own writer never produces.

use std::fs::File;
use std::sync::Arc;

use parquet::data_type::{DataType, FixedLenByteArrayType, Int32Type, Int96, Int96Type};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use crate::support::Sandbox;

const ROWS: &str = "format = 'rows'";

fn parquet_writer(sandbox: &Sandbox, schema: &str) -> SerializedFileWriter<File> {
    let file = File::create(sandbox.path("inbox/1.parquet")).unwrap();
    SerializedFileWriter::new(file, Arc::new(parse_message_type(schema).unwrap()), Default::default()).unwrap()
}

fn write_column<T: DataType>(group: &mut SerializedRowGroupWriter<'_, File>, values: &[T::T]) {
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, None, None).unwrap();
    column.close().unwrap();
}

#[test]
fn a_parquet_uuid_is_text_in_a_row_group_of_any_size() {
    let sandbox = Sandbox::new(ROWS, "key = ['id']\nexclude = ['padding']");
    let schema = "message m { required int32 id; required fixed_len_byte_array(16) v (UUID); \
                  required fixed_len_byte_array(1048576) padding; }";
    let mut writer = parquet_writer(&sandbox, schema);
    // The second group is too large to be read in one piece.
    for (id, count) in [(1, 1), (2, 70)] {
        let mut group = writer.next_row_group().unwrap();
        write_column::<Int32Type>(&mut group, &vec![id; count]);
        for bytes in [16, 1 << 20] {
            write_column::<FixedLenByteArrayType>(&mut group, &vec![vec![0xab; bytes].into(); count]);
        }
        group.close().unwrap();
    }
    writer.close().unwrap();
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT DISTINCT v FROM orders"), ["abababab-abab-abab-abab-abababababab"]);
}

#[test]
fn a_spark_time_in_the_year_9999_and_a_struct_are_read_and_verified() {
    let sandbox = Sandbox::new(ROWS, "key = ['id']\nhistory = true");
    let schema = "message m { required int32 id; required group s { required int32 a; } required int96 v; }";
    let mut writer = parquet_writer(&sandbox, schema);
    let mut group = writer.next_row_group().unwrap();
    let mut julian_day = Int96::new();
    julian_day.set_data(0, 0, 5_373_484);
    write_column::<Int32Type>(&mut group, &[1]);
    write_column::<Int32Type>(&mut group, &[7]);
    write_column::<Int96Type>(&mut group, &[julian_day]);
    group.close().unwrap();
    writer.close().unwrap();
    sandbox.run(&["sync"]);
    sandbox.run(&["verify"]);
    assert_eq!(sandbox.sql("SELECT s['a'], v FROM orders"), ["7,9999-12-31T00:00:00"]);
}
