//! Delta tables that another engine writes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use deltalake::DeltaTable;
use deltalake::datafusion::prelude::{col, lit};

use super::rows;
use crate::support::Sandbox;

async fn append(sandbox: &Sandbox, rows: &[(i64, &str)]) -> DeltaTable {
    let ids: ArrayRef = Arc::new(rows.iter().map(|row| row.0).collect::<Int64Array>());
    let values: ArrayRef = Arc::new(rows.iter().map(|row| Some(row.1)).collect::<StringArray>());
    let table = DeltaTable::try_from_url(url::Url::from_directory_path(sandbox.path("inbox")).unwrap()).await.unwrap();
    let write = table.write([RecordBatch::try_from_iter([("id", ids), ("v", values)]).unwrap()]);
    write
        .with_partition_columns(["v"])
        .with_configuration([("delta.enableChangeDataFeed", Some("true"))])
        .await
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_format_takes_what_it_needs_from_the_commits() {
    for (format, raw_events) in [("delta-cdf", "6"), ("snapshot", "9"), ("rows", "3")] {
        let sandbox = Sandbox::new(&format!("format = '{format}'"), "key = ['id']");
        append(&sandbox, &[(1, "a b"), (2, "a b")]).await;
        sandbox.run(&["sync"]);
        let (table, _) = append(&sandbox, &[(3, "a b")]).await.optimize().await.unwrap();
        sandbox.run(&["sync"]);
        assert_eq!(rows(&sandbox), ["1,a b", "2,a b", "3,a b"], "{format}");
        let (table, _) = table.update().with_predicate(col("id").eq(lit(1))).with_update("id", lit(4)).await.unwrap();
        table.delete().with_predicate(col("id").eq(lit(2))).await.unwrap();
        if format == "rows" {
            sandbox.fails(&["sync"], 1, &["changes or deletes rows", "delta-cdf"]);
        } else {
            sandbox.run(&["sync"]);
            sandbox.run(&["sync"]);
            assert_eq!(rows(&sandbox), ["3,a b", "4,a b"], "{format}");
        }
        assert_eq!(sandbox.sql("SELECT count(*) FROM raw.orders"), [raw_events], "{format}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_was_made_again_stops_its_readers() {
    let sandbox = Sandbox::new("format = 'delta-cdf'", "key = ['id']");
    append(&sandbox, &[(1, "a")]).await;
    sandbox.run(&["sync"]);
    std::fs::remove_dir_all(sandbox.path("inbox/_delta_log")).unwrap();
    append(&sandbox, &[(2, "b")]).await;
    sandbox.fails(&["sync"], 1, &["not the Delta table that was read before"]);
}

#[test]
fn rows_behind_a_deletion_vector_are_not_read() {
    let upstream = Sandbox::new("format = 'rows'\nop = 'op'", "key = ['id']");
    let sandbox = Sandbox::new("format = 'delta-cdf'", "key = ['id']");
    let table = upstream.path("warehouse/current/orders");
    let config = std::fs::read_to_string(sandbox.path("silt.toml")).unwrap();
    sandbox.write("silt.toml", config.replace("inbox", table.to_str().unwrap()));
    let first: String = (0..1000).map(|id| format!("c,{id},a\n")).collect();
    for (name, changes) in [("1.csv", &first[..]), ("2.csv", "d,5,\nu,6,b\n"), ("3.csv", "d,7,\n")] {
        upstream.write(&format!("inbox/{name}"), format!("op,id,v\n{changes}"));
        upstream.run(&["sync"]);
        sandbox.run(&["sync"]);
        assert_eq!(rows(&sandbox), rows(&upstream), "{name}");
    }
    assert!(
        std::fs::read_dir(table).unwrap().any(|entry| entry
            .unwrap()
            .path()
            .to_str()
            .unwrap()
            .contains("deletion_vector"))
    );
}
