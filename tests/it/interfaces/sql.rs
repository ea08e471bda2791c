use std::io::Read;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{project_file, sample};
use crate::support::Sandbox;

#[test]
fn every_example_query_tells_the_samples_story() {
    let answers = [
        (
            "city_when_ordered",
            "1000,Amara Okafor,Lagos 1001,Jonas Berg,Oslo 1002,Mei Tanaka,Osaka 1003,Amara Okafor,Lagos 1004,Jonas Berg,Bergen",
        ),
        (
            "current_orders",
            "1000,teapot,42.00,shipped 1001,kettle,59.90,refunded 1002,two cups,18.50,shipped 1004,strainer,12.00,paid",
        ),
        ("net_changes", "u,1002,shipped d,1003,pending c,1004,pending"),
        (
            "order_history",
            "pending,2026-03-01T09:15:00Z,2026-03-01T09:20:00Z paid,2026-03-01T09:20:00Z,2026-03-03T09:00:00Z refunded,2026-03-03T09:00:00Z,",
        ),
        ("orders_as_of", "1000,teapot,shipped 1001,kettle,paid 1002,two cups,paid 1003,tea tin,pending"),
        ("redeliveries", "1001,paid,2"),
    ];
    let (sandbox, folder) = (sample(), project_file("sql/examples"));
    assert_eq!(folder.read_dir().unwrap().count(), answers.len());
    for (name, answer) in answers {
        let printed =
            sandbox.run(&["sql", "--format", "csv", "-f", folder.join(format!("{name}.sql")).to_str().unwrap()]);
        assert_eq!(printed.lines().skip(1).collect::<Vec<_>>().join(" "), answer);
    }
}

#[test]
fn a_mistaken_name_gets_the_nearest() {
    let sandbox = sample();
    sandbox.fails(&["sql", "SELECT * FROM ordrs"], 1, &["did you mean `orders`?"]);
    sandbox.fails(&["sql", "SELECT * FROM histroy.orders"], 1, &["did you mean `history`?"]);
    sandbox.fails(&["sql", "SELECT * FROM history.customer"], 1, &["did you mean `customers`?"]);
    sandbox.fails(&["sql", "SELECT staus FROM orders"], 1, &["no column `staus`", "did you mean `status`?"]);
}

#[test]
fn no_statement_changes_a_table() {
    let sandbox = sample();
    for statement in [
        "DELETE FROM orders",
        "UPDATE orders SET status = 'lost'",
        "INSERT INTO orders SELECT * FROM orders",
        "DROP TABLE orders",
        "SELECT * INTO copied FROM orders",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'silt.toml'",
        "EXPLAIN ANALYZE COPY orders TO 'warehouse/out.csv'",
    ] {
        sandbox.fails(&["sql", statement], 1, &["read-only"]);
    }
    assert_eq!(sandbox.sql("SELECT count(*) FROM orders"), ["4"]);
}

#[test]
fn copy_exports_parquet_and_csv() {
    let sandbox = sample();
    sandbox.run(&[
        "sql",
        "COPY history.orders TO 'all.parquet'; COPY (SELECT id FROM orders WHERE id < 1001) TO 'one.csv'",
    ]);
    let parquet = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(sandbox.path("all.parquet")).unwrap());
    assert_eq!(parquet.unwrap().metadata().file_metadata().num_rows(), 10);
    assert_eq!(std::fs::read_to_string(sandbox.path("one.csv")).unwrap(), "id\n1000\n");

    sandbox.fails(&["sql", "COPY (SELECT 1 / (id - 1004) FROM orders) TO 'one.csv'"], 1, &["zero"]);
    assert_eq!(std::fs::read_to_string(sandbox.path("one.csv")).unwrap(), "id\n1000\n");
}

#[test]
fn copy_never_writes_in_the_warehouse() {
    let sandbox = sample();
    std::os::unix::fs::symlink(sandbox.path("warehouse/current"), sandbox.path("link")).unwrap();
    for target in ["warehouse/x.csv", "inbox/../warehouse/current/orders/x.parquet", "link/x.csv"] {
        sandbox.fails(&["sql", &format!("COPY orders TO '{target}'")], 1, &["inside the warehouse"]);
        assert!(!sandbox.path(target).exists());
    }
}

#[test]
fn statements_are_read_from_standard_input() {
    let query = br#"SELECT json_get_int('{"a": [4, 5]}', 'a', 1) AS n;"#;
    assert_eq!(sample().run_with_input(&["sql", "--json"], query, 0).stdout, b"{\"n\":5}\n");
}

#[test]
fn a_closed_pipe_ends_an_endless_table_quietly() {
    let sandbox = sample();
    let mut child = sandbox.command(&["sql", "SELECT * FROM range(1000000000000)"]).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn a_literal_means_what_it_would_in_postgresql() {
    let types = "types = { fine = 'decimal(38,18)', price = 'decimal(12,2)', day = 'date', bytes = 'binary' }";
    let sandbox = Sandbox::new("format = 'rows'", &format!("key = 'id'\nhistory = true\n{types}"));
    sandbox.write("inbox/1.csv", "id,fine,price,day,bytes\n1,1.1,1.15,-infinity,\\x0102\n");
    sandbox.run(&["sync"]);
    let conditions = [
        "_valid_from BETWEEN TIMESTAMP '2019-01-01' AND TIMESTAMP '9999-12-31'",
        "TIMESTAMP '9999-12-31' > now()",
        "fine = 1.1",
        "fine BETWEEN 1.1 AND 1.1",
        "fine IN (-0.5, 1.1, 1234567.89, 7.0)",
        "round(price, 1) = 1.2",
        "round(price * 0.5::decimal(1,1), 2) = 0.58",
        "100.0 * fine / fine > 99",
        "CAST(1767225600 AS TIMESTAMP) = '2026-01-01'::timestamp",
        "id IN (SELECT 1 FROM generate_series(TIMESTAMP '2026-01-01', TIMESTAMP '2026-01-03', INTERVAL '1 day'))",
        "id IN (SELECT count(*) FROM orders GROUP BY ROLLUP (round(price, 1), price > 1.5))",
        "id / 3.0 > 0.3333333",
        "day < now() - INTERVAL '1 day'",
        r"bytes = '\x0102' AND bytes = '\x0102'::bytea",
        "coalesce(_valid_to, TIMESTAMP '9999-12-31') > now()",
        "id IN (SELECT id FROM as_of('orders', TIMESTAMP '9999-12-31'))",
    ];
    for condition in conditions {
        assert_eq!(sandbox.sql(&format!("SELECT id FROM history.orders WHERE {condition}")), ["1"], "{condition}");
    }
    sandbox.fails(&["sql", "SELECT coalesce(_valid_to, '2100-12-31') FROM history.orders"], 1, &["TIMESTAMP"]);
}
