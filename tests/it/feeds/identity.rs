//! Things that differ stay apart, and two spellings of one thing are one.

use serde_json::{Value, json};

use super::{rows, synced, synced_runs, with};
use crate::support::{START_MS, Sandbox, envelope};

const GUID: &str = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d";

fn of_table(name: &str, position: i64) -> Value {
    let mut event = envelope("c", position, json!({"id": 1, "v": name}));
    event["source"]["table"] = name.into();
    event
}

#[test]
fn of_names_that_differ_in_case_the_exact_one_wins() {
    let sandbox = Sandbox::debezium("");
    for run in [vec![of_table("Orders", 2), of_table("orders", 1)], vec![of_table("Orders", 3)]] {
        sandbox.deliver(&run);
        sandbox.fails(&["sync"], 0, &["shop.public.Orders"]);
        assert_eq!(rows(&sandbox), ["1,orders"]);
    }
    let sandbox = Sandbox::debezium("[tables.upper]\nsource = 'shop'\nkey = ['id']\nfrom = 'Orders'");
    for event in [of_table("Orders", 2), of_table("orders", 1)] {
        sandbox.deliver(&[event]);
        sandbox.run(&["sync"]);
    }
    assert_eq!(sandbox.sql("SELECT v FROM orders UNION ALL SELECT v FROM upper ORDER BY 1"), ["Orders", "orders"]);
}

#[test]
fn a_second_spelling_stops_a_table_that_took_an_inexact_one() {
    let sandbox = synced_runs("format = 'debezium'", "", &[&[of_table("ORDERS", 1)]]);
    sandbox.deliver(&[of_table("orders", 2)]);
    sandbox.fails(&["sync"], 1, &["shop.public.orders", "from = \"shop.public.ORDERS\""]);
    sandbox.configure("format = 'debezium'", "key = ['id']\nfrom = 'shop.public.ORDERS'");
    sandbox.run(&["rebuild"]);
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,ORDERS"]);
}

#[test]
fn a_guid_is_one_key_in_either_case_only_where_its_type_says_so() {
    let upper = GUID.to_uppercase();
    let change = |lsn: i64, id: &str, v: &str| format!("__$start_lsn,__$operation,id,v\n0x{lsn:020},4,{id},{v}\n");
    let files = [("1.csv", &*change(1, &upper, "old")), ("2.csv", &*change(2, GUID, "new"))];
    assert_eq!(rows(&synced("format = 'sqlserver'", "", &files)), [format!("{upper},new")]);
    let files = [("1.csv", &*format!("id,v\n{upper},a\n{GUID},b\n"))];
    assert_eq!(rows(&synced("format = 'rows'", "", &files)).len(), 2);

    let sandbox = Sandbox::debezium("initial = 'start.csv'");
    sandbox.write("start.csv", format!("id,v\n{upper},old\n"));
    let fields =
        json!([{"field": "id", "type": "string", "name": "io.debezium.data.Uuid"}, {"field": "v", "type": "string"}]);
    let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    sandbox.deliver(&[json!({"schema": schema, "payload": envelope("u", 1, json!({"id": GUID, "v": "new"}))})]);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT v FROM orders"), ["new"]);
}

#[test]
fn a_dynamodb_item_is_the_same_in_an_export_and_through_kinesis() {
    let exported = json!({"Item": {"id": {"B": "AQID"}, "n": {"NS": ["10", "9.50"]}, "b": {"BS": ["AQ==", "Ag=="]},
        "m": {"M": {"x": {"SS": ["b", "a"]}, "y": {"N": "1E2"}}}}});
    let key = json!({"id": {"B": "QVFJRA=="}});
    let rest = json!({"n": {"NS": ["9.5", "10"]}, "b": {"BS": ["QWc9PQ==", "QVE9PQ=="]},
        "m": {"M": {"y": {"N": "100"}, "x": {"SS": ["a", "b"]}}}});
    let change = json!({"ApproximateCreationDateTime": START_MS, "Keys": key, "NewImage": with(key.clone(), rest)});
    let runs: [&[Value]; 2] = [&[exported], &[json!({"eventName": "MODIFY", "dynamodb": change})]];
    let sandbox = synced_runs("format = 'dynamodb'", "history = true", &runs);
    assert_eq!(sandbox.sql("SELECT id, n FROM history.orders"), ["AQID,\"[9.5,10]\""]);
}

#[test]
fn a_change_of_key_shows_in_the_row_before_an_update() {
    let lines =
        [(1, 2, "1,a"), (1, 2, "5,a"), (2, 3, "1,a"), (2, 4, "2,a"), (3, 3, "2,a"), (3, 4, "2,b"), (4, 3, "5,a")];
    let text: String = lines.map(|(lsn, op, row)| format!("0x{lsn:020},{op},{row}\n")).concat();
    let files = [("1.csv", &*format!("__$start_lsn,__$operation,id,v\n{text}"))];
    assert_eq!(rows(&synced("format = 'sqlserver'", "", &files)), ["2,b", "5,a"]);
    let files = [("20260101-000000000.csv", "Op,id,v,BI_id\nI,1,a,\nI,5,a,\nU,2,a,1\nU,2,b,2\n")];
    assert_eq!(rows(&synced("format = 'dms'", "", &files)), ["2,b", "5,a"]);
}

#[test]
fn a_router_adds_no_column_to_the_key() {
    let sandbox = Sandbox::new("format = 'debezium'", "");
    let event = envelope("c", 1, json!({"id": 1, "v": "a"}));
    sandbox.write("inbox/1.jsonl", format!("{}\t{event}\n", json!({"id": 1, "__dbz__physicalTableIdentifier": "x"})));
    sandbox.run(&["sync"]);
    assert_eq!(rows(&sandbox), ["1,a"]);
}
