use serde_json::{Value, json};

use super::{DEBEZIUM, ROWS, sync_files};
use crate::support::{Sandbox, envelope, events};

const CURRENT: &str = "SELECT id, v, big FROM orders ORDER BY id, v";
const HISTORY: &str = "SELECT id, v, big, _valid_from, _valid_to FROM history.orders ORDER BY id, v, _position";

fn keyed(key: &str) -> String {
    format!("key = {key}\nhistory = true")
}

fn rekey(sandbox: &Sandbox, source: &str, key: &str) {
    sandbox.configure(source, &keyed(key));
    sandbox.run(&["rebuild"]);
    sandbox.run(&["verify"]);
}

/// A source in which `id` and `v` are both unique and both change, and `big` is shared. Old images are whole.
fn random_log(seed: u64) -> Vec<Value> {
    let (mut random, mut rows, mut log) = (fastrand::Rng::with_seed(seed), Vec::<Value>::new(), Vec::new());
    for position in 1..60 {
        let column = ["id", "v", "big"][random.usize(..3)];
        let mut free = |column: &str| loop {
            let value = if column == "id" { json!(random.u8(..20)) } else { json!(format!("x{}", random.u8(..20))) };
            match column {
                "big" => break json!(format!("x{}", random.u8(..3))),
                _ if rows.iter().all(|row| row[column] != value) => break value,
                _ => {}
            }
        };
        let fresh = json!({ "id": free("id"), "v": free("v"), "big": free("big") });
        let place = random.usize(..8);
        if place >= rows.len() {
            log.push(envelope("c", position, fresh.clone()));
            rows.push(fresh);
        } else if random.u8(..4) == 0 {
            log.push(envelope("d", position, rows.swap_remove(place)));
        } else {
            let before = rows[place].clone();
            rows[place][column] = fresh[column].clone();
            let mut update = envelope("u", position, rows[place].clone());
            update["before"] = before;
            log.push(update);
        }
    }
    log
}

#[test]
fn a_new_key_gives_what_a_new_table_would() {
    for (seed, source) in [(1, DEBEZIUM), (2, DEBEZIUM), (3, "format = 'debezium'\nposition = []")] {
        let log = random_log(seed);
        let table = |key| {
            let sandbox = Sandbox::new(source, &keyed(key));
            sandbox.deliver(&log);
            sandbox.run(&["sync"]);
            sandbox
        };
        let (by_id, by_v, sandbox) = (table("'id'"), table("'v'"), table("'id'"));
        for (key, fresh) in [("'v'", &by_v), ("'id'", &by_id)] {
            rekey(&sandbox, source, key);
            assert_eq!(sandbox.sql(CURRENT), fresh.sql(CURRENT), "seed {seed}, key {key}");
            assert_eq!(sandbox.sql(HISTORY), fresh.sql(HISTORY), "seed {seed}, key {key}");
        }
        // A key that was set by mistake must lose no row.
        sandbox.configure(source, &keyed("'big'"));
        sandbox.run(&["rebuild", "--old-key", "unique"]);
        sandbox.configure(source, &keyed("'id'"));
        sandbox.run(&["rebuild", "--old-key", "shared"]);
        let rows = sandbox.sql(CURRENT);
        assert!(by_id.sql(CURRENT).iter().all(|row| rows.contains(row)), "seed {seed}");
    }
}

#[test]
fn key_only_deletes_unsent_values_and_redeliveries_follow_their_rows() {
    let sandbox = Sandbox::new(DEBEZIUM, &keyed("'id'"));
    sandbox.play("c(1,a,long)@1 c(2,b)@2 c(3,c)@3 u(1,d,~)@4 d(2)@5 d(3,)@6 d(9)@7 | u(1,d,~)@4 u(1,~,~)@8 d(2)@5");
    rekey(&sandbox, DEBEZIUM, "'v'");
    assert_eq!(sandbox.sql(CURRENT), ["1,d,long"]);
    sandbox.play("c(2,b)@2 c(4,a)@9");
    assert_eq!(sandbox.sql(CURRENT), ["1,d,long", "4,a,"]);
}

#[test]
fn rows_that_swap_their_new_keys_and_rows_after_a_truncate_survive() {
    let sandbox = Sandbox::new(DEBEZIUM, &keyed("'id'"));
    sandbox.play("c(1,z)@1 t()@2 c(1,a)@3 c(2,b)@4 u(1,b)@5 u(2,a)@6 c(3,c)@7 u(3,d)@8");
    rekey(&sandbox, DEBEZIUM, "'v'");
    assert_eq!(sandbox.sql(CURRENT), ["1,b,", "2,a,", "3,d,"]);
}

#[test]
fn rows_that_shared_a_wrong_key_all_come_back() {
    for source in [DEBEZIUM, "format = 'debezium'\nposition = []"] {
        let sandbox = Sandbox::new(source, &keyed("'v'"));
        let mut log = events("c(1,a)@1 c(2,a)@2 u(1,b)@3 u(2,a,x)@4 c(3,a)@5 d(3,a)@6");
        log[2]["before"] = json!({ "id": 1, "v": "a" });
        sandbox.deliver(&log);
        sandbox.run(&["sync"]);
        rekey(&sandbox, source, "'id'");
        assert_eq!(sandbox.sql(CURRENT), ["1,b,", "2,a,x"]);
    }
    // Here only the update shows that `v` was shared.
    let sandbox = Sandbox::new(DEBEZIUM, &keyed("'v'"));
    sandbox.play("c(1,a)@1 c(2,b)@2 u(2,a)@3");
    rekey(&sandbox, DEBEZIUM, "'id'");
    assert_eq!(sandbox.sql(CURRENT), ["1,a,", "2,a,"]);

    let upserts = "format = 'rows'";
    let sandbox = Sandbox::new(upserts, &keyed("'id'"));
    sync_files(&sandbox, &[("a.csv", "id,v,big\n1,a,x\n1,b,y\n1,a,z\n")]);
    rekey(&sandbox, upserts, "['id', 'v']");
    assert_eq!(sandbox.sql(CURRENT), ["1,a,z", "1,b,y"]);
}

#[test]
fn where_raw_cannot_say_the_user_does() {
    for (answer, rows) in [("unique", &["1,b,"][..]), ("shared", &["1,a,", "1,b,"])] {
        let sandbox = Sandbox::new(DEBEZIUM, &keyed("'id'"));
        sandbox.play("u(1,a)@1 u(1,b)@2");
        sandbox.configure(DEBEZIUM, &keyed("['id', 'v']"));
        sandbox.fails(&["rebuild"], 1, &["00001.jsonl:2", "--old-key unique"]);
        sandbox.run(&["rebuild", "--old-key", answer]);
        assert_eq!(sandbox.sql(CURRENT), rows);
    }
}

#[test]
fn snapshots_take_a_new_key_unless_it_repeats() {
    let source = "format = 'snapshot'";
    let sandbox = Sandbox::new(source, &keyed("'id'"));
    let nights =
        [("1.csv", "id,v,big\n1,a,x\n2,b,x\n3,c,x\n4,d,x\n"), ("2.csv", "id,v,big\n1,b,x\n2,a,x\n5,c,x\n4,e,x\n")];
    sync_files(&sandbox, &nights);
    sandbox.configure(source, &keyed("'big'"));
    sandbox.fails(&["rebuild"], 1, &["in its snapshot twice"]);
    rekey(&sandbox, source, "'v'");
    assert_eq!(sandbox.sql(CURRENT), ["1,b,x", "2,a,x", "4,e,x", "5,c,x"]);
    sync_files(&sandbox, &[("3.csv", "id,v,big\n1,b,y\n2,a,x\n4,d,x\n")]);
    assert_eq!(sandbox.sql(CURRENT), ["1,b,y", "2,a,x", "4,d,x"]);
}

#[test]
fn a_key_that_is_all_null_is_a_bad_record_and_a_part_of_one_is_not() {
    let file = [("a.csv", "op,lsn,id,v,big\nc,1,1,,x\nu,2,1,,y\n")];
    let sandbox = Sandbox::new(ROWS, &keyed("'v'"));
    sandbox.write("inbox/a.csv", file[0].1);
    sandbox.fails(&["sync"], 1, &["a.csv:2", "the key `v` is null"]);
    sandbox.configure(ROWS, &keyed("'id'"));
    sync_files(&sandbox, &file);
    sandbox.configure(ROWS, &keyed("'v'"));
    sandbox.fails(&["rebuild"], 1, &["a.csv:2", "the key `v` is null"]);
    rekey(&sandbox, ROWS, "['id', 'v']");
    assert_eq!(sandbox.sql(CURRENT), ["1,,y"]);

    let sandbox = Sandbox::new(ROWS, &keyed("['id', 'v']"));
    sync_files(&sandbox, &[file[0], ("b.csv", "op,lsn,id,v,big\nc,3,1,a,z\n")]);
    assert_eq!(sandbox.sql(CURRENT), ["1,a,z", "1,,y"]);
}
