//! Arithmetic and untyped columns, in `select` and in SQL.

use super::from_csv;

#[test]
fn select_gives_each_row_the_same_result_however_the_input_is_split() {
    let header = "id,n,code,at,flag,doc\n";
    let rows = ["1,150,123,2026-01-31,true,\"{\"\"a\"\":1}\"\n", "2,250.5, x7,1 Mar 2026 10:00,FALSE,{}\n", "3,,,,,\n"];
    let cases = [
        ("n / 100", "1.500000 2.505000 -"),
        ("n * 1.1 - 0.1", "164.90 275.45 -"),
        ("-n % 100", "-50.00 -50.50 -"),
        ("CAST(n / 100 AS INT)", "1 2 -"),
        ("round(n / 7, 2)", "21.43 35.79 -"),
        ("CAST(n * 2 AS TEXT) || '!'", "300! 501! -"),
        ("coalesce(n, 0) + 1", "151.00 251.50 1.00"),
        ("CASE WHEN n = 150 THEN NULL ELSE 1 / (n - 150) > 0 END", "- true -"),
        ("greatest(n, 99, id)", "150.00 250.50 99.00"),
        ("sqrt(n) > 13", "false true -"),
        ("n BETWEEN 99 AND 200 OR id IN (3, 4)", "true false true"),
        ("n > id", "true true -"),
        ("n IS DISTINCT FROM 150", "false true true"),
        ("trim(code) || substr('abc', id, 1)", "123a x7b -"),
        ("code = '123'", "true false -"),
        ("code LIKE '1%'", "true false -"),
        ("TRY_CAST(code AS INT)", "123 - -"),
        ("at > '2026-02-01'", "false true -"),
        ("at + INTERVAL '1 hour'", "2026-01-31T01:00:00 2026-03-01T11:00:00 -"),
        ("CAST(at AS DATE) + id", "2026-02-01 2026-03-03 -"),
        ("date_part('month', at)", "1 3 -"),
        ("to_timestamp_millis(id)", "1970-01-01T00:00:00.001 1970-01-01T00:00:00.002 1970-01-01T00:00:00.003"),
        ("at AT TIME ZONE 'Europe/Berlin'", "2026-01-30T23:00:00Z 2026-03-01T09:00:00Z -"),
        ("CAST(flag AS INT)", "1 0 -"),
        ("NOT flag", "false true -"),
        ("json_get_int(doc, 'a')", "1 - -"),
    ];
    let columns: Vec<_> = cases.iter().enumerate().map(|(place, (sql, _))| format!("{sql} AS c{place}")).collect();
    let source = format!("select = \"SELECT id, {} FROM input\"", columns.join(", "));
    let (whole, split) = (header.to_owned() + &rows.concat(), rows.map(|row| header.to_owned() + row));
    for files in [vec![&*whole], split.iter().map(String::as_str).collect()] {
        let table = from_csv(&source, "", &files).sql("SELECT * FROM orders ORDER BY id");
        let results = cases.iter().enumerate().map(|(place, (sql, _))| {
            let cells =
                table.iter().map(|row| row.split(',').nth(place + 1).filter(|cell| !cell.is_empty()).unwrap_or("-"));
            (*sql, cells.collect::<Vec<_>>().join(" "))
        });
        assert_eq!(results.collect::<Vec<_>>(), cases.map(|(sql, wanted)| (sql, wanted.to_owned())));
    }
}

#[test]
fn sql_on_decimals_and_literals_is_exact() {
    let sandbox =
        from_csv("", "types = { price = 'decimal(12,2)', ratio = 'double' }", &["id,price,ratio\n3,1.10,NaN\n"]);
    let cases = [
        ("price * 1.1", "1.210"),
        ("id * 1.1", "3.3"),
        ("0.1 + 0.2", "0.3"),
        ("price * CASE WHEN id > 0 THEN 1.1 ELSE 1 END", "1.210"),
        ("price / 1024", "0.00107421875000"),
        ("price / id", "0.36666666666667"),
        ("price + 0.1234567890123456789", "1.2234567890123456789"),
        ("id / 2", "1"),
        ("ratio * 1.1", "NaN"),
    ];
    for (sql, result) in cases {
        assert_eq!(sandbox.sql(&format!("SELECT {sql} FROM orders")), [result], "{sql}");
    }
}
