use serde_json::{Value, json};

use super::orders;
use crate::support::{Sandbox, UNSENT, envelope};

#[test]
fn old_events_shrink_to_the_latest_and_late_ones_still_lose() {
    let sandbox = Sandbox::debezium("retain_raw = '1d'");
    sandbox.play("c(1,a,x)@1 u(1,b,x)@5 c(2,a,x)@2 d(2)@6 | u(1,b,x)@5 c(3,a,x)@3 u(3,b,x)@900000000");
    sandbox.run(&["maintain"]);
    assert_eq!(sandbox.sql("SELECT id, _op FROM raw.orders ORDER BY id, _position"), ["1,u", "2,d", "3,c", "3,u"]);
    sandbox.play("u(1,late,x)@4 u(2,late,x)@3");
    assert_eq!(orders(&sandbox), ["1,b,x", "3,b,x"]);
    sandbox.run(&["verify"]);
    sandbox.configure("format = 'debezium'", "key = ['v']\nretain_raw = '1d'");
    sandbox.fails(&["rebuild"], 1, &["retain_raw"]);
}

#[test]
fn a_value_that_later_events_leave_out_is_kept() {
    let sandbox = Sandbox::debezium("retain_raw = '1d'");
    sandbox.play("c(1,a,old)@1 u(1,b,long)@2 u(1,c,~)@3 u(1,d,~)@4");
    sandbox.run(&["maintain"]);
    sandbox.run(&["rebuild"]);
    assert_eq!(sandbox.sql("SELECT v FROM raw.orders ORDER BY _position"), ["b", "d"]);
    assert_eq!(orders(&sandbox), ["1,d,long"]);
}

fn random_event(random: &mut fastrand::Rng, position: i64) -> Value {
    let value = |random: &mut fastrand::Rng| {
        [json!(UNSENT), json!(null), json!(format!("at {position}"))][random.usize(..3)].clone()
    };
    let row = json!({ "id": random.u8(..5), "v": value(random), "big": value(random) });
    match random.u8(..30) {
        0 => envelope("t", position, Value::Null),
        1..5 => envelope("d", position, json!({ "id": row["id"] })),
        5..8 => envelope("c", position, json!({ "id": row["id"], "v": "new", "big": format!("at {position}") })),
        _ => envelope("u", position, row),
    }
}

#[test]
fn a_table_that_expires_equals_one_that_does_not() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = ["", "deletes = 'soft'", "null_keeps = true"][seed as usize % 3];
        let whole = format!("[tables.whole]\nsource = 'shop'\nfrom = 'orders'\nkey = ['id']\n{settings}");
        let sandbox = Sandbox::debezium(&format!("retain_raw = '1s'\n{settings}\n{whole}"));
        let mut log: Vec<Value> = (1..90).map(|position| random_event(&mut random, position)).collect();
        // Key changes are kept in order: one that is later than `retain_raw` is outside what it promises.
        if seed < 3 {
            log.extend_from_within(10..30);
            random.shuffle(&mut log);
        } else {
            let updates = log.iter_mut().filter(|event| event["op"] == "u").step_by(4);
            updates.for_each(|event| event["before"] = json!({ "id": random.u8(..5) }));
        }
        for run in log.chunks(25) {
            sandbox.deliver(run);
            sandbox.run(&["sync"]);
            sandbox.run(&["maintain"]);
        }
        sandbox.run(&["verify", "--table", "orders"]);
        assert_eq!(
            sandbox.sql("SELECT * FROM orders ORDER BY id"),
            sandbox.sql("SELECT * FROM whole ORDER BY id"),
            "seed {seed}"
        );
        assert_eq!(sandbox.sql("SELECT count(*) * 2 < (SELECT count(*) FROM raw.whole) FROM raw.orders"), ["true"]);
    }
}

#[test]
fn dropping_a_batch_says_what_went_and_what_may_be_lacking() {
    let sandbox = Sandbox::debezium("retain_raw = '1d'");
    sandbox.play("c(1,a)@1 c(2,a)@2 | u(1,poison)@3 c(3,poison)@4");
    sandbox.run(&["maintain"]);
    sandbox.fails(&["rebuild", "--drop-batch", "2"], 0, &["the 2 events of batch 2", "`retain_raw` may have taken"]);
    assert_eq!(orders(&sandbox), ["2,a,"]);
}
