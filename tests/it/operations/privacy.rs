use serde_json::{Value, json};

use super::{QUARANTINE, files_under, orders, status, stored_text};
use crate::support::{START_MS, Sandbox, UNSENT, envelope, events};

fn erase(sandbox: &Sandbox, values: &[&str]) {
    sandbox.run(&[&["erase", "--table", "orders", "--key"], values].concat());
    sandbox.run(&["verify"]);
}

#[test]
fn an_erased_key_leaves_data_logs_and_rejects_and_stays_away() {
    let sandbox = Sandbox::new(QUARANTINE, "key = ['id']\nhistory = true");
    let row = |op, position, id| envelope(op, position, json!({ "id": id, "v": format!("of {id}") }));
    let all = [row("c", 1, "hush"), row("c", 2, "kept"), row("q", 3, "hush"), row("q", 4, "other")];
    for _ in 0..2 {
        sandbox.deliver(&all);
        sandbox.run(&["sync"]);
        sandbox.run(&["maintain"]);
    }
    erase(&sandbox, &["hush"]);
    assert_eq!(sandbox.sql("SELECT count(*), count(record) FROM rejected.shop"), ["4,2"]);
    sandbox.run(&["maintain", "--retain", "0s"]);
    for replay in [&all[..], &all[..1]] {
        sandbox.deliver(replay);
        sandbox.run(&["sync"]);
    }
    sandbox.run(&["ingest", "--retry-rejected"]);
    assert!(!stored_text(&sandbox).contains("hush"));
    for table in ["raw/orders", "current/orders", "history/orders"] {
        assert_eq!(sandbox.read_with_deltalake(table, "SELECT DISTINCT id FROM t"), ["kept"]);
    }
}

#[test]
fn the_key_index_goes_too() {
    let sandbox = Sandbox::new("format = 'rows'", "key = ['id']");
    sandbox.write("inbox/a.csv", (0..70_000).fold("id,v\n".to_owned(), |text, id| text + &format!("{id},a\n")));
    sandbox.run(&["sync"]);
    let index = || files_under(&sandbox.path("warehouse/current/orders/_silt/index"));
    let before = index();
    sandbox.run(&["erase", "--table", "orders", "--key", "5", "6"]);
    assert!(!before.is_empty() && index().iter().all(|segment| !before.contains(segment)));
    assert_eq!(status(&sandbox)["rows"], 69_998);
}

#[test]
fn keys_of_several_parts_and_hashed_keys_are_given_as_the_source_has_them() {
    let sandbox = Sandbox::new("format = 'rows'", "key = ['email', 'day']\nmask = { email = 'hash' }");
    let rows = "email,day,v\na@b.c,2026-01-01,gone\na@b.c,2026-01-02,kept\n";
    sandbox.write("inbox/a.csv", rows);
    sandbox.run(&["sync"]);
    sandbox.fails(&["erase", "--table", "orders", "--key", "a@b.c"], 2, &["`email`, `day`"]);
    assert!(!sandbox.fails(&["erase", "--table", "orders", "--key", "a@b.c", "hush"], 2, &["`day`"]).contains("hush"));
    erase(&sandbox, &["a@b.c", "2026-01-01"]);
    sandbox.write("inbox/b.csv", rows);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT v FROM orders"), ["kept"]);
}

#[test]
fn the_block_outlives_a_wider_key_and_is_never_silently_lifted() {
    let mut sandbox = Sandbox::new("format = 'rows'", "key = ['id']");
    sandbox.write("inbox/a.csv", "id,v\n1,a\n2,b\n");
    sandbox.run(&["sync"]);
    erase(&sandbox, &["1"]);
    sandbox.write("inbox/b.csv", "id,v\n1,a\n99999999999999999999,c\n");
    let secret = sandbox.environment[0].1.clone();
    sandbox.environment[0].1 = "another".into();
    sandbox.fails(&["sync"], 1, &["SILT_MASK_KEY"]);
    sandbox.environment[0].1 = secret;
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT id FROM orders ORDER BY 1"), ["2", "99999999999999999999"]);
    sandbox.configure("format = 'rows'", "key = ['id']\nmask = { id = 'hash' }");
    sandbox.fails(&["rebuild"], 1, &["could come back"]);
}

#[test]
fn a_row_that_moved_to_another_key_keeps_the_values_that_it_took_along() {
    let sandbox = Sandbox::debezium("history = true");
    let mut moved = envelope("u", 3, json!({ "id": 2, "v": "b", "big": UNSENT }));
    moved["before"] = json!({ "id": 1 });
    sandbox.play("c(1,hush,long)@1");
    sandbox.deliver(std::slice::from_ref(&moved));
    sandbox.run(&["sync"]);
    erase(&sandbox, &["1"]);
    sandbox.deliver(&[moved]);
    sandbox.play("u(2,c,~)@4");
    assert_eq!(orders(&sandbox), ["2,c,long"]);
    assert!(!stored_text(&sandbox).contains("hush"));
}

#[test]
fn the_last_row_of_a_snapshot_still_ends_it_once_erased() {
    let read = |position, id, mark| -> Value {
        let mut event = envelope("r", position, json!({ "id": id, "v": format!("value-{id}"), "big": null }));
        event["source"]["snapshot"] = json!(mark);
        event
    };
    for erased_first in [false, true] {
        let sandbox = Sandbox::debezium("snapshots = 'complete'");
        sandbox.deliver(&[read(1, 1, "true"), read(1, 2, "true"), read(1, 3, "last")]);
        sandbox.run(&["sync"]);
        sandbox.deliver(&[read(5000, 1, "true"), read(5000, 3, "last")]);
        if !erased_first {
            sandbox.run(&["sync"]);
        }
        erase(&sandbox, &["3"]);
        sandbox.run(&["sync"]);
        sandbox.run(&["verify"]);
        assert_eq!(orders(&sandbox), ["1,value-1,"]);
        assert!(!stored_text(&sandbox).contains("value-3"));
    }
}

#[test]
fn a_mask_added_later_scrubs_old_files_logs_and_rejects() {
    let sandbox = Sandbox::new(QUARANTINE, "key = ['id']\nhistory = true");
    sandbox.play("c(1,hush,hush)@1 c(2,hush,hush)@2 q(3,hush,hush)@3 | u(1,hush,hush)@4");
    sandbox.run(&["maintain"]);
    sandbox.configure(QUARANTINE, "key = ['id']\nexclude = ['bug']");
    sandbox.fails(&["rebuild"], 1, &["did you mean `big`?"]);
    sandbox.configure(QUARANTINE, "key = ['id']\nmask = { v = 'redact' }\nexclude = ['big']");
    sandbox.fails(&["sync"], 1, &["rebuild"]);
    sandbox.run(&["rebuild"]);
    assert!(!stored_text(&sandbox).contains("hush"));
    assert_eq!(sandbox.read_with_deltalake("current/orders", "SELECT DISTINCT v FROM t"), ["[redacted]"]);
}

#[test]
fn an_error_about_a_masked_value_does_not_quote_it() {
    let sandbox = Sandbox::debezium("mask = { v = 'hash' }\ntypes = { v = 'int' }");
    sandbox.deliver(&events("c(1,hush)@1"));
    assert!(!sandbox.fails(&["sync"], 1, &["`v`"]).contains("hush"));
    assert!(!stored_text(&sandbox).contains("hush"));
}

#[test]
fn a_mask_added_while_every_record_is_in_quarantine_scrubs_them_too() {
    let sandbox = Sandbox::new(QUARANTINE, "key = ['id']");
    sandbox.play("q(1,hush)@1");
    sandbox.configure(QUARANTINE, "key = ['id']\nmask = { v = 'redact' }");
    sandbox.run(&["rebuild"]);
    assert!(!stored_text(&sandbox).contains("hush"));
}

#[test]
fn a_column_that_orders_events_cannot_be_masked() {
    for order in ["position = 'Born'", "time = 'born'"] {
        let sandbox = Sandbox::new(&format!("format = 'rows'\n{order}"), "key = ['id']\nmask = { born = 'redact' }");
        sandbox.write("inbox/a.csv", "id,born\n1,1990-01-02\n");
        sandbox.fails(&["sync"], 2, &["would still show"]);
    }
}

#[test]
fn a_value_hashed_by_rebuild_equals_itself_hashed_on_arrival() {
    let table = "key = ['id']\nhistory = true";
    let sandbox = Sandbox::new("format = 'rows'", table);
    let rows = "id,email,pay,born\n1,a@b.c,10.50,1990-01-02\n";
    sandbox.write("inbox/a.csv", rows);
    sandbox.run(&["sync"]);
    let masked = format!("{table}\nmask = {{ id = 'hash', email = 'hash', pay = 'hash', born = 'hash' }}");
    sandbox.configure("format = 'rows'", &masked);
    sandbox.run(&["rebuild"]);
    sandbox.write("inbox/b.csv", rows);
    sandbox.run(&["sync"]);
    sandbox.run(&["verify"]);
    assert_eq!(sandbox.sql("SELECT count(*), max(length(pay)) FROM history.orders"), ["1,64"]);
}

#[test]
fn a_column_whose_spelling_is_lost_needs_a_type_before_it_is_hashed() {
    let sandbox = synced_csv("key = 'id'", "id,pay\n1,1.50\n2,1.5\n");
    sandbox.configure(ROWS, "key = 'id'\nmask.pay = 'hash'");
    sandbox.fails(&["rebuild"], 1, &["`pay`", "`types`"]);
    sandbox.configure(ROWS, "key = 'id'\nmask.pay = 'hash'\ntypes.pay = 'decimal(9,2)'");
    sandbox.run(&["rebuild"]);
    sandbox.write("inbox/2.csv", "id,pay\n3,1.500\n");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT count(*), count(DISTINCT pay) FROM orders"), ["3,1"]);
}

#[test]
fn an_erasure_that_a_failover_holds_up_says_so_and_ends_with_the_rebuild() {
    let sandbox = Sandbox::debezium("history = true");
    sandbox.play("c(1,a)@100 c(2,hush)@101");
    let mut restarted = events("u(1,b)@5").remove(0);
    restarted["source"]["ts_ms"] = json!(START_MS + 3_600_000);
    sandbox.deliver(&[restarted]);
    sandbox.fails(&["sync"], 1, &["`epochs`"]);
    sandbox.fails(&["erase", "--table", "orders", "--key", "2"], 1, &["not yet the other tables", "`epochs`"]);
    sandbox.configure("format = 'debezium'\nepochs = ['2026-01-01T00:30:00Z']", "key = ['id']\nhistory = true");
    sandbox.run(&["rebuild"]);
    assert_eq!(orders(&sandbox), ["1,b,"]);
    assert!(!stored_text(&sandbox).contains("hush"));
}

const ROWS: &str = "format = 'rows'";

fn synced_csv(table: &str, csv: &str) -> Sandbox {
    let sandbox = Sandbox::new(ROWS, table);
    sandbox.write("inbox/1.csv", csv);
    sandbox.run(&["sync"]);
    sandbox
}

#[test]
fn a_column_that_is_renamed_into_a_hidden_one_is_hidden_too() {
    for hidden in ["mask = { email = 'hash' }", "exclude = ['email']"] {
        let sandbox = synced_csv(&format!("key = 'id'\n{hidden}"), "id,mail,email\n1,hush@x,\n2,,hush@x\n");
        sandbox.configure(ROWS, &format!("key = 'id'\n{hidden}\nrename = {{ mail = 'email' }}"));
        sandbox.run(&["rebuild"]);
        assert!(!stored_text(&sandbox).contains("hush@x"));
        if hidden.starts_with("mask") {
            assert_eq!(sandbox.sql("SELECT count(email), count(DISTINCT email) FROM orders"), ["2,1"]);
        }
    }
}

#[test]
fn a_mask_scrubs_tables_that_have_lost_their_key_or_their_raw() {
    for (key, loses_raw) in [("[]", false), ("'id'", true)] {
        let sandbox = synced_csv("key = 'id'\nhistory = true", "id,v\n1,hush@x\n");
        sandbox.configure(ROWS, &format!("key = {key}\nmask = {{ v = 'hash' }}"));
        if loses_raw {
            std::fs::remove_dir_all(sandbox.path("warehouse/raw")).unwrap();
            ["verify", "rebuild"].iter().for_each(|command| drop(sandbox.fails(&[command], 1, &["raw table is gone"])));
            sandbox.run(&["ingest"]);
        }
        sandbox.run(&["rebuild"]);
        assert!(!stored_text(&sandbox).contains("hush@x"), "{key}");
    }
}

#[test]
fn a_hashed_key_is_erased_in_any_spelling_and_keeps_its_type() {
    let table = "key = 'id'\nmask = { id = 'hash' }";
    let sandbox = synced_csv(&format!("{table}\ntypes = {{ id = 'decimal(9,2)' }}"), "id,v\n1.50,a\n7.00,b\n");
    sandbox.run(&["erase", "--table", "orders", "--key", "1.50"]);
    assert_eq!(sandbox.sql("SELECT v FROM orders"), ["b"]);
    sandbox.configure(ROWS, table);
    sandbox.fails(&["rebuild"], 1, &["`id` was hashed as its old type spelt it"]);
}

#[test]
fn no_new_type_lets_an_erased_key_back_in() {
    let sandbox = synced_csv("key = 'id'", "id,v\n007,a\n008,b\n");
    sandbox.run(&["erase", "--table", "orders", "--key", "007"]);
    sandbox.configure(ROWS, "key = 'id'\ntypes = { id = 'int' }");
    sandbox.fails(&["rebuild"], 1, &["keys have been erased"]);

    let sandbox = synced_csv("key = 'id'", "id,v\n2026-01-31 10:00,a\n");
    sandbox.run(&["erase", "--table", "orders", "--key", "2026-01-31 10:00"]);
    sandbox.write("inbox/2.csv", "id,v\nnever,b\n2026-01-31 10:00,a\n");
    sandbox.fails(&["sync"], 1, &["does not fit"]);
    sandbox.configure(ROWS, "key = 'id'\ntypes = { id = 'text' }");
    sandbox.fails(&["rebuild"], 1, &["keys have been erased"]);
}

#[test]
fn a_hidden_column_that_the_source_renames_stops_the_table_until_it_is_named() {
    for (hidden, rename, shown) in
        [("mask = { email = 'hash' }", "email", false), ("exclude = ['email']", "mail", true)]
    {
        let table = format!("key = 'id'\n{hidden}");
        let sandbox = synced_csv(&table, "id,dropped,email\n1,a,a@x\n");
        sandbox.write("inbox/2.csv", "id,email\n1,b@x\n");
        sandbox.write("inbox/3.csv", "id,mail\n2,hush@x\n");
        sandbox.fails(&["sync"], 1, &["`mail` may be the hidden `email`"]);
        sandbox.configure(ROWS, &format!("{table}\nrename = {{ mail = '{rename}' }}"));
        sandbox.run(&["rebuild"]);
        sandbox.run(&["sync"]);
        assert_eq!(stored_text(&sandbox).contains("hush@x"), shown);
    }
}

#[test]
fn a_hidden_column_that_went_earlier_or_is_optional_stops_nothing() {
    let sandbox = synced_csv("key = 'id'\nexclude = ['email']", "id,email\n1,a@x\n");
    sandbox.write("inbox/2.jsonl", r#"{"id":2,"coupon":"x"} {"id":1,"email":"b@x"}"#);
    sandbox.write("inbox/3.csv", "id\n3\n");
    sandbox.write("inbox/4.csv", "id,city\n4,Oslo\n");
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM orders"), ["4"]);
}

#[test]
fn a_before_image_of_a_hidden_column_is_not_stored() {
    let sandbox = Sandbox::new("format = 'dms'", "key = 'id'\nmask = { email = 'hash' }");
    sandbox.write("inbox/shop/orders/20260101-101500123.csv", "Op,id,email,BI_email\nU,1,new,hush@x\n");
    let message = r#"{"data":{"id":1,"BI_email":"hush@x"},"metadata":{"record-type":"data","operation":"update"}}"#;
    sandbox.write("inbox/z.jsonl", message);
    sandbox.run(&["sync"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM raw.orders"), ["2"]);
    assert!(!stored_text(&sandbox).contains("hush@x"));
}
