//! What holds for all three databases.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::database::{AUDIT, Database, Kind, ORDERS, Session};
use super::{Killer, commits};

for_each_database!(
    a_snapshot_is_followed_by_the_stream,
    init_finds_every_keyed_table_and_keeps_no_password,
    awkward_names_stay_names,
    a_table_is_compared_with_its_source_and_no_password_is_shown,
    a_live_table_is_compared_at_each_sync,
    a_resync_gets_past_any_gap,
    a_resync_beside_writers_and_syncs_ends_as_the_source_does,
    a_table_with_a_dot_in_its_name_is_kept_apart,
    triggers_find_every_table_and_a_name_in_any_case,
    one_log_feeds_tables_at_different_bookmarks,
    rows_deleted_unread_stop_the_table,
    a_log_that_starts_again_stops_the_table,
    a_plain_table_is_polled_by_time,
    a_long_log_with_sparse_ids_is_read_whole,
    kills_and_crashes_lose_and_repeat_nothing,
    run_recovers_from_a_crash_and_status_shows_the_lag,
);

fn a_snapshot_is_followed_by_the_stream(kind: Kind) {
    let db = Database::new(kind, AUDIT, "key = 'id'\nhistory = true\ninitial = 'table:orders'");
    db.run(&format!("{ORDERS}; INSERT INTO orders VALUES (1, 'a'), (2, 'b'), (3, 'Zoë')"));
    db.install_triggers(&[]);
    assert_eq!(db.synced(), ["1,a", "2,b", "3,Zoë"]);
    db.run("UPDATE orders SET v = 'c' WHERE id = 1; DELETE FROM orders WHERE id = 2; UPDATE orders SET id = 9 WHERE id = 3");
    assert_eq!(db.synced(), ["1,c", "9,Zoë"]);
    assert_eq!(db.silt.sql("SELECT _op FROM raw.orders ORDER BY _position"), ["r", "r", "r", "u", "d", "d", "c"]);
    let before = commits(&db.silt);
    assert_eq!((db.synced().len(), commits(&db.silt)), (2, before));
    db.install_triggers(&[]);
    assert_eq!(db.synced(), ["1,c", "9,Zoë"]);
    assert_eq!(db.silt.sql("SELECT count(*) FROM history.orders"), ["5"]);
}

fn init_finds_every_keyed_table_and_keeps_no_password(kind: Kind) {
    let db = Database::new(kind, AUDIT, "");
    db.run(&format!("{ORDERS}; CREATE TABLE parts (a int, b int, PRIMARY KEY (a, b)); CREATE TABLE loose (a int)"));
    db.run("INSERT INTO orders VALUES (1, 'a'); INSERT INTO parts VALUES (1, 1), (1, 2)");
    db.silt.fails(&["init", "--force", &db.url], 0, &["`loose` has no primary key", "silt triggers", "silt verify"]);
    let config = std::fs::read_to_string(db.silt.path("silt.toml")).unwrap();
    assert!(!config.contains("secret"), "{config}");
    if kind != Kind::Sqlite {
        db.silt.write("silt.toml", config.replace("\ntable =", "\nconnection.password = 'dummy-secret'\ntable ="));
    }
    db.install_triggers(&[]);
    db.run("INSERT INTO orders VALUES (2, 'b'); DELETE FROM parts WHERE b = 1");
    assert_eq!(db.synced(), ["1,a", "2,b"]);
    assert_eq!(db.silt.sql("SELECT a, b FROM parts"), ["1,2"]);
}

fn a_live_table_is_compared_at_each_sync(kind: Kind) {
    let db = Database::new(kind, "format = 'snapshot'\ntable = 'orders'", "key = 'id'\nhistory = true");
    db.run(&format!("{ORDERS}; INSERT INTO orders VALUES (1, 'a'), (2, 'b'), (3, 'c')"));
    assert_eq!(db.synced(), ["1,a", "2,b", "3,c"]);
    db.run("UPDATE orders SET v = 'z' WHERE id = 1; DELETE FROM orders WHERE id = 2");
    assert_eq!(db.synced(), ["1,z", "3,c"]);
    assert_eq!(db.silt.sql("SELECT count(*) FROM history.orders"), ["4"]);
    let before = commits(&db.silt);
    assert_eq!((db.synced().len(), commits(&db.silt)), (2, before));
    db.run("DELETE FROM orders");
    assert!(db.synced().is_empty());
}

fn a_resync_gets_past_any_gap(kind: Kind) {
    let db = Database::audited(kind);
    db.run("INSERT INTO orders VALUES (1, 'a'), (2, 'b')");
    db.synced();
    db.run("UPDATE orders SET v = 'unread'; DELETE FROM silt_changes");
    db.silt.run(&["resync", "--table", "orders"]);
    db.run("INSERT INTO orders VALUES (3, 'c')");
    assert_eq!(db.synced(), ["1,unread", "2,unread", "3,c"]);
    db.run("DROP TABLE silt_changes");
    db.install_triggers(&[]);
    db.run("DELETE FROM orders WHERE id = 2");
    db.silt.run(&["resync", "--table", "orders"]);
    db.run("UPDATE orders SET v = 'anew' WHERE id = 1");
    assert_eq!(db.synced(), ["1,anew", "3,c"]);
    assert_eq!(db.silt.sql("SELECT v FROM history.orders WHERE id = 1 ORDER BY v"), ["a", "anew", "unread"]);
}

fn a_table_with_a_dot_in_its_name_is_kept_apart(kind: Kind) {
    let dotted = "[tables.dotted]\nsource = 'shop'\nfrom = 'old.orders'\nkey = 'id'\ninitial = 'table:old.orders'";
    let db = Database::new(kind, AUDIT, &format!("key = 'id'\n{dotted}"));
    let name = if kind == Kind::Mysql { "`old.orders`" } else { "\"old.orders\"" };
    db.run(&format!("{ORDERS}; CREATE TABLE {name} (id int PRIMARY KEY, v text); INSERT INTO {name} VALUES (7, 'x')"));
    db.install_triggers(&[]);
    db.run(&format!("INSERT INTO {name} VALUES (8, 'y'); INSERT INTO orders VALUES (1, 'a')"));
    assert_eq!(db.synced(), ["1,a"]);
    assert_eq!(db.silt.sql("SELECT id, v FROM dotted ORDER BY id"), ["7,x", "8,y"]);
}

fn a_table_is_compared_with_its_source_and_no_password_is_shown(kind: Kind) {
    let db = Database::audited(kind);
    db.run("INSERT INTO orders VALUES (1, 'a')");
    db.synced();
    db.silt.run(&["verify", "--against", "table:orders"]);
    db.run("UPDATE orders SET v = 'b'");
    let error = db.silt.fails(&["verify", "--against", &format!("{}#orders", db.url)], 1, &["differs from its source"]);
    assert!(!error.contains("secret"));
}

fn awkward_names_stay_names(kind: Kind) {
    let db =
        Database::new(kind, "format = 'audit'\ntable = \"it's; a \\\"log`\"", "key = 'order'\nfrom = \"o'; --\\\\\"");
    let (table, columns) = match kind {
        Kind::Mysql => (r"`o'; --\`", r#"`order` int PRIMARY KEY, `a"``#\'b` text"#),
        _ => (r#""o'; --\""#, r#""order" int PRIMARY KEY, "a""`#\'b" text"#),
    };
    db.run(&format!("CREATE TABLE {table} ({columns})"));
    db.install_triggers(&[]);
    db.run(&format!("INSERT INTO {table} VALUES (1, 'x')"));
    assert!(!db.silt.fails(&["sync"], 0, &[]).contains("triggers"));
    assert_eq!(db.silt.sql(r#"SELECT "order", "a""`#\'b" FROM orders"#), ["1,x"]);
}

fn triggers_find_every_table_and_a_name_in_any_case(kind: Kind) {
    let db = Database::new(kind, AUDIT, "key = 'id'\nfrom = 'ORDERS'");
    db.run(&format!("{ORDERS}; CREATE TABLE items (id int PRIMARY KEY)"));
    // The second time, the log is there and must get no triggers.
    (0..2).for_each(|_| db.install_triggers(&["--url", &db.url]));
    db.run("INSERT INTO orders VALUES (1, 'a'); INSERT INTO items VALUES (7)");
    db.silt.fails(&["sync"], 0, &["items: 1 events left out"]);
    assert_eq!(db.synced(), ["1,a"]);
    assert!(db.silt.run(&["triggers"]).contains("CREATE TRIGGER"));
}

fn one_log_feeds_tables_at_different_bookmarks(kind: Kind) {
    let db = Database::new(kind, AUDIT, "key = 'id'\n[tables.items]\nsource = 'shop'\nkey = 'id'");
    db.run(&format!("{ORDERS}; CREATE TABLE items (id int PRIMARY KEY)"));
    db.install_triggers(&[]);
    let log = || db.session().texts("SELECT concat(id) FROM silt_changes ORDER BY id");
    db.run("INSERT INTO orders VALUES (1, 'a'); INSERT INTO items VALUES (7)");
    db.silt.run(&["sync", "--table", "orders"]);
    assert!(db.silt.run(&["triggers", "--clean-up"]).starts_with("--"));
    db.silt.run(&["sync"]);
    db.run("INSERT INTO items VALUES (8); INSERT INTO orders VALUES (2, 'b')");
    db.silt.run(&["sync", "--table", "orders"]);
    db.run(&db.silt.run(&["triggers", "--clean-up"]));
    assert_eq!(log(), ["2", "3", "4"]);
    assert_eq!(db.synced(), ["1,a", "2,b"]);
    assert_eq!(db.silt.sql("SELECT id FROM raw.items ORDER BY id"), ["7", "8"]);
    assert!(db.silt.run(&["triggers", "--log-per-table"]).contains("items_changes"));
}

fn rows_deleted_unread_stop_the_table(kind: Kind) {
    let db = Database::audited(kind);
    db.run("INSERT INTO orders VALUES (1, 'a')");
    db.synced();
    db.run("DELETE FROM silt_changes; INSERT INTO orders VALUES (2, 'b')");
    assert_eq!(db.synced(), ["1,a", "2,b"]);
    db.run("INSERT INTO orders VALUES (3, 'c'); DELETE FROM silt_changes; INSERT INTO orders VALUES (4, 'd')");
    db.silt.fails(&["sync"], 1, &["ids 3 to 3 were never read", "silt resync --table orders"]);
    db.configure(&format!("{AUDIT}\non_gap = 'report'"), "key = 'id'\nhistory = true");
    db.silt.fails(&["sync"], 0, &["ids 3 to 3 were never read"]);
    assert_eq!(db.synced(), ["1,a", "2,b", "4,d"]);
    db.configure(AUDIT, "key = 'id'\nhistory = true\n[tables.later]\nsource = 'shop'\nfrom = 'orders'\nkey = 'id'");
    db.silt.fails(&["sync"], 0, &["started at id 4", "`initial`"]);
}

fn a_log_that_starts_again_stops_the_table(kind: Kind) {
    let db = Database::audited(kind);
    db.run("INSERT INTO orders VALUES (1, 'a'), (2, 'b')");
    db.synced();
    db.run("DROP TABLE silt_changes");
    db.silt.fails(&["sync"], 1, &["no table `silt_changes`"]);
    db.install_triggers(&[]);
    // Both while the new log is shorter than the old, and once it is longer.
    for id in 3..6 {
        db.run(&format!("INSERT INTO orders VALUES ({id}, 'c')"));
        db.silt.fails(&["sync"], 1, &["started again", "silt resync --table orders"]);
        db.silt.fails(&["triggers", "--clean-up"], 1, &["started again"]);
    }
}

fn a_plain_table_is_polled_by_time(kind: Kind) {
    let db = Database::new(kind, "format = 'rows'\ntable = 'orders'\ntime = 'at'\nlook_back = '10m'", "key = 'id'");
    db.run(
        "CREATE TABLE orders (id int PRIMARY KEY, v text, at timestamp NULL);
         INSERT INTO orders VALUES (1, 'a', '2020-01-01 00:00:00'), (2, 'b', '2020-01-01 12:00:00')",
    );
    assert_eq!(db.synced(), ["1,a", "2,b"]);
    let before = commits(&db.silt);
    assert_eq!((db.synced().len(), commits(&db.silt)), (2, before));
    db.run("INSERT INTO orders VALUES (3, 'late', '2020-01-01 11:51:00'), (4, 'timeless', NULL)");
    assert_eq!(db.synced(), ["1,a", "2,b", "3,late", "4,timeless"]);
    db.run("UPDATE orders SET v = 'same time' WHERE id = 2");
    assert_eq!(db.synced()[1], "2,same time");
    assert_eq!(db.silt.sql("SELECT count(*) FROM raw.orders"), ["5"]);
    db.run("ALTER TABLE orders ADD tier varchar(9) DEFAULT 'basic'");
    db.synced();
    db.run("UPDATE orders SET v = 'after', at = '2020-01-01 12:01:00' WHERE id = 1");
    assert_eq!(db.synced()[0], "1,after");
    assert_eq!(db.silt.sql("SELECT DISTINCT tier FROM orders"), ["basic"]);
}

fn a_long_log_with_sparse_ids_is_read_whole(kind: Kind) {
    let db = Database::new(kind, "format = 'rows'\ntable = 'outbox'\nposition = 'id'", "key = []");
    db.run(
        "CREATE TABLE outbox (id int PRIMARY KEY);
         INSERT INTO outbox WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 249)
         SELECT 3 * (a.i * 250 + b.i) FROM n a, n b",
    );
    db.silt.run(&["sync"]);
    assert_eq!(db.silt.sql("SELECT count(*), count(DISTINCT id) FROM raw.orders"), ["62500,62500"]);
}

fn kills_and_crashes_lose_and_repeat_nothing(kind: Kind) {
    let db = Database::audited(kind);
    db.run("CREATE TABLE committed (id int, v varchar(40))");
    let (done, url, mut killer) = (AtomicBool::new(false), &db.url, Killer::default());
    let has_enough = || db.session().texts("SELECT v FROM committed LIMIT 50").len() == 50;
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let done = &done;
            scope.spawn(move || write_until(done, url, writer));
        }
        let disturb = std::panic::AssertUnwindSafe(|| {
            let writers_are_stuck = Instant::now() + Duration::from_secs(900);
            for round in (1..).take_while(|&round| round <= 40 || (!has_enough() && Instant::now() < writers_are_stuck))
            {
                killer.sync(&db.silt);
                match round % 16 {
                    0 => db.crash(),
                    4 | 12 => drop(db.silt.run(&["sync"])),
                    _ => {}
                }
            }
        });
        let outcome = std::panic::catch_unwind(disturb);
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    let mut source = db.session();
    assert_eq!(db.synced(), source.texts("SELECT concat(id, ',', v) FROM orders ORDER BY id"));
    let mut versions = db.silt.sql("SELECT id, v FROM history.orders");
    let mut committed = source.texts("SELECT concat(id, ',', v) FROM committed");
    versions.sort();
    committed.sort();
    assert!(committed.len() >= 50);
    assert_eq!(versions, committed);
    assert_eq!(
        db.silt.sql("SELECT count(*) FROM raw.orders"),
        source.texts("SELECT concat(count(*)) FROM silt_changes")
    );
    db.silt.run(&["verify"]);
}

fn a_resync_beside_writers_and_syncs_ends_as_the_source_does(kind: Kind) {
    let db = Database::new(kind, AUDIT, "key = 'id'\nhistory = true");
    // No event has this row, so only a copy can bring it.
    db.run(&format!(
        "{ORDERS}; INSERT INTO orders VALUES (1000, 'unlogged'); CREATE TABLE committed (id int, v varchar(40))"
    ));
    db.install_triggers(&[]);
    let (done, url) = (AtomicBool::new(false), &db.url);
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let done = &done;
            scope.spawn(move || write_until(done, url, writer));
        }
        let copy = std::panic::AssertUnwindSafe(|| {
            for _ in 0..5 {
                let mut sync = db.silt.command(&["sync"]).spawn().unwrap();
                db.silt.run(&["resync", "--table", "orders"]);
                assert!(sync.wait().unwrap().success());
            }
        });
        let outcome = std::panic::catch_unwind(copy);
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    assert_eq!(db.synced(), db.session().texts("SELECT concat(id, ',', v) FROM orders ORDER BY id"));
    db.silt.run(&["verify"]);
}

/// Every write has a value of its own, which its transaction also puts in `committed`. Writer 0 is slow.
fn write_until(done: &AtomicBool, url: &str, writer: u64) {
    let (mut random, mut writes) = (fastrand::Rng::with_seed(writer), 0);
    let pause = |random: &mut fastrand::Rng| {
        std::thread::sleep(Duration::from_millis(random.u64(..if writer == 0 { 900 } else { 15 })));
    };
    while !done.load(Ordering::Relaxed) {
        std::thread::sleep(Duration::from_millis(10));
        // A deadlock, a duplicate key or a crash ends the session, and so rolls back.
        let Ok(mut session) = Session::open(url) else { continue };
        let mut transaction = || {
            // SQLite's lock is not fair, so the slow writer would keep it for good.
            pause(&mut random);
            session.try_run("BEGIN")?;
            for _ in 0..random.u8(1..4) {
                writes += 1;
                let (id, other, v) = (random.u8(..60), random.u8(..60), format!("'w{writer}n{writes}'"));
                let (statement, id) = match random.u8(..10) {
                    0 => (format!("DELETE FROM orders WHERE id = {id}"), id),
                    1 => (format!("UPDATE orders SET id = {other}, v = {v} WHERE id = {id}"), other),
                    2..5 => (format!("DELETE FROM orders WHERE id = {id}; INSERT INTO orders VALUES ({id}, {v})"), id),
                    _ => (format!("UPDATE orders SET v = {v} WHERE id = {id}"), id),
                };
                session.try_run(&format!(
                    "{statement}; INSERT INTO committed SELECT * FROM orders WHERE id = {id} AND v = {v}"
                ))?;
                pause(&mut random);
            }
            session.try_run(if random.u8(..5) == 0 { "ROLLBACK" } else { "COMMIT" })
        };
        while !done.load(Ordering::Relaxed) && transaction().is_ok() {}
    }
}

#[test]
fn sqlite_values_are_the_same_from_a_snapshot_and_from_triggers() {
    let db = Database::new(Kind::Sqlite, AUDIT, "key = 'id'\ninitial = 'table:orders'\ntypes = { b = 'binary' }");
    let values = "0.1 + 0.2, x'00ff', 9007199254740993, 'a\"\\' || char(10), NULL";
    db.run(&format!(
        "CREATE TABLE orders (id int PRIMARY KEY, r, b, i, t, n); INSERT INTO orders VALUES (1, {values})"
    ));
    db.install_triggers(&[]);
    db.run(&format!("INSERT INTO orders VALUES (2, {values})"));
    db.silt.run(&["sync"]);
    let rows = db.silt.sql("SELECT CAST(r AS DOUBLE), b, i, length(t), n, count(*) FROM orders GROUP BY r, b, i, t, n");
    assert_eq!(rows, ["0.30000000000000004,\\x00ff,9007199254740993,4,,2"]);
}

#[test]
fn a_sqlite_real_is_a_double_and_has_one_spelling() {
    let db = Database::new(Kind::Sqlite, AUDIT, "key = 'id'\nhistory = true\ninitial = 'table:orders'");
    db.run("CREATE TABLE orders (id int PRIMARY KEY, v REAL); INSERT INTO orders VALUES (1, 1.0 / 3)");
    db.install_triggers(&[]);
    db.run("UPDATE orders SET v = v");
    db.silt.run(&["sync"]);
    assert_eq!(db.silt.sql("SELECT count(*) FROM history.orders"), ["1"]);
    db.silt.run(&["init", "--force", &db.url]);
    db.silt.run(&["rebuild"]);
    db.run("INSERT INTO orders VALUES (2, 0.1 + 0.2 - 0.3), (3, 123456789.5)");
    assert_eq!(db.synced(), ["1,0.3333333333333333", "2,5.551115123125783e-17", "3,123456789.5"]);
}

#[test]
fn a_newer_sqlite_trigger_that_changes_the_row_is_followed() {
    let db = Database::audited(Kind::Sqlite);
    db.run(
        "CREATE TRIGGER touch AFTER UPDATE ON orders BEGIN UPDATE orders SET v = 'touched' WHERE id = NEW.id; END;
         CREATE TRIGGER undo AFTER INSERT ON orders WHEN NEW.id = 2 BEGIN DELETE FROM orders WHERE id = 2; END;
         CREATE TRIGGER redo AFTER DELETE ON orders WHEN OLD.id = 3 BEGIN INSERT INTO orders VALUES (3, 'back'); END;
         INSERT INTO orders VALUES (1, 'a'), (2, 'b'), (3, 'c');
         UPDATE orders SET v = 'z' WHERE id = 1; DELETE FROM orders WHERE id = 3",
    );
    assert_eq!(db.synced(), ["1,touched", "3,back"]);
}

#[test]
fn a_dead_sqlite_writer_is_named_and_its_rows_are_never_read() {
    let (db, copy) = (Database::audited(Kind::Sqlite), Database::new(Kind::Sqlite, AUDIT, "key = 'id'"));
    let mut writer = db.session();
    // With so small a cache, the open transaction reaches the file, as if its process had been killed.
    writer.run(
        "INSERT INTO orders VALUES (1, 'a'); PRAGMA cache_size = 1;
         BEGIN; INSERT INTO orders VALUES (2, hex(zeroblob(500000)))",
    );
    for name in ["shop.db", "shop.db-journal"] {
        std::fs::copy(db.silt.path(name), copy.silt.path(name)).unwrap();
    }
    copy.silt.fails(&["sync"], 1, &["a writer died", "rolls it back"]);
    assert_eq!(copy.session().texts("SELECT v FROM orders"), ["a"]);
    assert_eq!(copy.synced(), ["1,a"]);
}

fn lag(db: &Database) -> serde_json::Value {
    let status: serde_json::Value = serde_json::from_str(&db.silt.run(&["status", "--json"])).unwrap();
    status["tables"][0]["source_lag"].clone()
}

fn run_recovers_from_a_crash_and_status_shows_the_lag(kind: Kind) {
    let db = Database::audited(kind);
    db.configure(AUDIT, "key = 'id'\nschedule = '1s'");
    db.run("INSERT INTO orders VALUES (1, 'a')");
    db.synced();
    db.run("INSERT INTO orders VALUES (2, 'b'), (3, 'c')");
    assert_eq!(lag(&db), 2);
    let mut running = db.silt.command(&["run"]).spawn().unwrap();
    db.crash();
    db.run("INSERT INTO orders VALUES (4, 'd')");
    let caught_up = (0..1500).any(|_| {
        std::thread::sleep(Duration::from_millis(200));
        db.silt.sql("SELECT count(*) FROM orders") == ["4"]
    });
    running.kill().unwrap();
    running.wait().unwrap();
    assert!(caught_up);
    assert_eq!(lag(&db), 0);
}
