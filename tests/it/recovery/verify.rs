use serde_json::{Value, json};

use super::{ROWS, sync_files};
use crate::support::Sandbox;

const AGAINST: [&str; 3] = ["verify", "--against", "export.csv"];

fn differing_columns(sandbox: &Sandbox, arguments: &[&str], layer: &str) -> Value {
    let output = sandbox.run_with_input(&[arguments, &["--json"]].concat(), b"", 1);
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["tables"][0]["differences"][layer][0]["columns"].take()
}

#[test]
fn each_column_that_differs_from_an_export_is_named_with_both_values() {
    let sandbox = Sandbox::new(ROWS, "key = 'id'");
    let rows: String = (1..=12).map(|id| format!("c,{id},{id},Lund,{id}.50,same\n")).collect();
    sync_files(&sandbox, &[("a.csv", &format!("op,lsn,id,city,total,other\n{rows}"))]);
    let row = |id| format!("{id},Leeds,{},same\n", if id == 5 { "N/A".to_owned() } else { format!("{id}.5") });
    sandbox.write("export.csv", format!("id,city,total,other\n{}", (1..=12).map(row).collect::<String>()));
    let phrases = ["`city` in 12 rows", r#"key 1 has "Lund", and should have "Leeds""#, "`total` in 1 row\n", "resync"];
    assert!(!sandbox.fails(&AGAINST, 1, &phrases).contains("`other`"));
    let columns = differing_columns(&sandbox, &AGAINST, "current");
    assert_eq!(columns[0]["examples"].as_array().unwrap().len(), 3);
    let misfit = json!({ "key": "5", "stored": "5.5", "expected": "N/A" });
    assert_eq!(columns[1], json!({ "column": "total", "rows": 1, "examples": [misfit] }));
}

#[test]
fn a_misfit_differs_from_null_and_a_key_that_does_not_fit_is_missing() {
    let sandbox = Sandbox::new(ROWS, "key = 'id'");
    sync_files(&sandbox, &[("a.csv", "op,lsn,id,n\nc,1,1,\nc,2,2,5\n")]);
    sandbox.write("export.csv", "id,n\n1,many\n2,5\nnone,5\n");
    sandbox.fails(&AGAINST, 1, &[r#"key 1 has null, and should have "many""#, "1 missing, such as key none"]);
}

#[test]
fn exports_are_taken_as_people_save_them() {
    let sandbox = Sandbox::new(&format!("{ROWS}\ndelimiter = '^'"), "key = 'id'");
    let feed = "op^lsn^id^city^total^day^paid\nc^1^1^Malmö^1234.50^2026-01-31^true\nc^2^2^\"\"^^^false\n";
    sync_files(&sandbox, &[("a.csv", feed)]);
    let exports: [&[u8]; 4] = [
        b"ID;City;Total;Day;Paid\r\n1;Malm\xf6;1.234,50;31.01.2026;TRUE\r\n2;;;;FALSE",
        ",id,city,total,day,paid\n0,1.0,Malmö,1234.5,2026-01-31 00:00:00,True\n1,2.0,,,,False\n".as_bytes(),
        "\u{feff}id\tcity\ttotal\tday\tpaid\n1\tMalmö\t1234.500\t1/31/2026\t1\n2\t\tNULL\tNULL\t0\n".as_bytes(),
        "id,city,total,day,paid\n1,Malmö,1234.50,2026-01-31,t\n2,\"\",,,f\n(2 rows)\n".as_bytes(),
    ];
    for export in exports {
        sandbox.write("export.csv", export);
        sandbox.run(&AGAINST);
    }
    sandbox.write("export.json", json!([{ "id": 1, "city": "Malmö" }, { "id": 2, "city": null }]).to_string());
    sandbox.fails(&["verify", "--against", "export.json"], 1, &[r#"key 2 has "", and should have null"#]);
    sandbox.write("export.csv", "city,total\nLund,1\n");
    sandbox.fails(&AGAINST, 1, &["no column `id`"]);
}

#[test]
fn hidden_values_stay_hidden() {
    let sandbox = Sandbox::new(ROWS, "key = 'id'\nmask = { email = 'hash' }\nexclude = ['pin']");
    sync_files(&sandbox, &[("a.csv", "op,lsn,id,email,pin\nc,1,1,a@hush,hush\n")]);
    sandbox.write("export.csv", "id,email,pin\n1,a@hush,other\n");
    sandbox.run(&AGAINST);
    sandbox.write("export.csv", "id,email,pin,contact\n1,b@hush,hush,b@hush\n");
    let said = sandbox.fails(&AGAINST, 1, &["`email` in 1 row (values hidden)", "`contact` in 1 row (values hidden)"]);
    assert!(!format!("{said}{}", differing_columns(&sandbox, &AGAINST, "current")).contains("hush"));
}

#[test]
fn a_table_that_differs_from_raw_has_its_columns_named() {
    let sandbox = Sandbox::debezium("history = true");
    sandbox.play("c(1,a,long)@1 c(2,b,long)@2 | u(1,c,~)@3");
    for layer in ["current", "history"] {
        let url = url::Url::from_directory_path(sandbox.path(format!("warehouse/{layer}/orders"))).unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let table = deltalake::open_table(url).await.unwrap();
            table.update().with_predicate("v = 'c'").with_update("big", "'edited'").await.unwrap();
        });
        let example = json!({ "key": "1", "stored": "edited", "expected": "long" });
        let columns = differing_columns(&sandbox, &["verify"], layer);
        assert_eq!(columns, json!([{ "column": "big", "rows": 1, "examples": [example] }]));
    }
}
