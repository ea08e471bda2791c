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

#[test]
fn an_interval_keeps_its_months_and_a_map_may_have_keys_of_any_type() {
    let sandbox = Sandbox::new(ROWS, "key = ['id']\nhistory = true");
    let schema = "message m { required fixed_len_byte_array(2) id; required fixed_len_byte_array(12) v (INTERVAL); \
                  required group m (MAP) { repeated group key_value { required int32 key; required int32 value; } } }";
    let mut writer = parquet_writer(&sandbox, schema);
    let mut group = writer.next_row_group().unwrap();
    for bytes in [vec![0xff; 2], [14_u32, 2, 3500].map(u32::to_le_bytes).concat()] {
        write_column::<FixedLenByteArrayType>(&mut group, &[bytes.into()]);
    }
    for value in [1, 7] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int32Type>().write_batch(&[value], Some(&[1]), Some(&[0])).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();
    sandbox.run(&["sync"]);
    sandbox.run(&["verify"]);
    assert_eq!(sandbox.sql(r"SELECT v, json_get_int(m, '1') FROM orders WHERE id = '\xffff'"), ["P14M2DT3.5S,7"]);
}
