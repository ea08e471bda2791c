//! What only PostgreSQL and MySQL have: concurrent writers, logins, TLS and fixed types.

use super::configure;
use super::database::{AUDIT, Database, Kind};

const SERVERS: [Kind; 2] = [Kind::Postgres, Kind::Mysql];

fn holes(db: &Database) -> bool {
    db.silt.run(&["triggers", "--clean-up"]).contains("NOT")
}

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn a_lower_id_that_commits_later_is_read_and_holds_nothing_up() {
    for kind in SERVERS {
        let db = Database::audited(kind);
        let (mut slow, mut undone) = (db.session(), db.session());
        slow.run("BEGIN; INSERT INTO orders VALUES (1, 'slow')");
        undone.run("BEGIN; INSERT INTO orders VALUES (0, 'undone')");
        for id in 2..5 {
            db.run(&format!("INSERT INTO orders VALUES ({id}, 'quick')"));
            assert_eq!(db.synced().len(), id - 1);
        }
        let clean_up = db.silt.run(&["triggers", "--clean-up"]);
        slow.run("COMMIT");
        db.run(&clean_up);
        assert_eq!(db.synced()[0], "1,slow");
        assert!(holes(&db));
        undone.run("ROLLBACK");
        db.run("INSERT INTO orders VALUES (5, 'quick')");
        assert_eq!(db.synced().len(), 5);
        assert!(!holes(&db));
        assert_eq!(db.silt.sql("SELECT count(*) FROM raw.orders"), ["5"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn a_prepared_transaction_is_waited_for_across_a_crash() {
    let steps = [
        (Kind::Postgres, "BEGIN", "PREPARE TRANSACTION 'x'", "COMMIT PREPARED 'x'"),
        (Kind::Mysql, "XA START 'x'", "XA END 'x'; XA PREPARE 'x'", "XA COMMIT 'x'"),
    ];
    for (kind, begin, prepare, commit) in steps {
        let db = Database::audited(kind);
        let mut slow = db.session();
        slow.run(&format!("{begin}; INSERT INTO orders VALUES (1, 'prepared')"));
        let advance = |id| {
            db.run(&format!("INSERT INTO orders VALUES ({id}, 'quick')"));
            db.synced();
        };
        advance(2);
        slow.run(prepare);
        advance(3);
        db.crash();
        advance(4);
        db.run(commit);
        assert_eq!(db.synced()[0], "1,prepared");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_id_taken_before_its_transaction_has_written_is_waited_for() {
    let db = Database::new(Kind::Postgres, "format = 'rows'\ntable = 'outbox'\nposition = 'id'", "key = 'id'");
    db.run("CREATE TABLE outbox (id serial PRIMARY KEY, v text)");
    let mut slow = db.session();
    slow.run("BEGIN; SELECT nextval('outbox_id_seq')");
    for _ in 0..2 {
        db.run("INSERT INTO outbox (v) VALUES ('quick')");
        db.synced();
    }
    slow.run("INSERT INTO outbox VALUES (1, 'slow'); COMMIT");
    assert_eq!(db.synced(), ["1,slow", "2,quick", "3,quick"]);
    db.run("ALTER SEQUENCE outbox_id_seq CACHE 20");
    db.silt.fails(&["sync"], 2, &["do not rise", "CACHE 1"]);
}

#[test]
#[ignore = "needs MySQL"]
fn a_user_who_cannot_see_locks_keeps_every_hole() {
    let db = Database::audited(Kind::Mysql);
    let name = db.url.rsplit('/').next().unwrap();
    let user = &name[..20];
    db.run(&format!("CREATE USER {user} IDENTIFIED BY 'dummy-secret'; GRANT PROCESS ON *.* TO {user}"));
    db.run(&format!("GRANT SELECT, TRIGGER ON {name}.* TO {user}"));
    configure(&db.silt, &format!("url = '{}'\n{AUDIT}", db.url.replace("silt:", &format!("{user}:"))), "key = 'id'");
    let mut slow = db.session();
    slow.run("BEGIN; INSERT INTO orders VALUES (1, 'slow')");
    for id in 2..4 {
        db.run(&format!("INSERT INTO orders VALUES ({id}, 'quick')"));
        db.synced();
    }
    slow.run("COMMIT");
    assert_eq!(db.synced(), ["1,slow", "2,quick", "3,quick"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_truncate_is_logged() {
    let db = Database::audited(Kind::Postgres);
    db.run("INSERT INTO orders VALUES (1, 'a'); TRUNCATE orders; INSERT INTO orders VALUES (2, 'b')");
    assert_eq!(db.synced(), ["2,b"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_that_pass_through_each_others_keys_all_arrive() {
    let db = Database::new(Kind::Postgres, AUDIT, "key = 'id'");
    db.run("CREATE TABLE orders (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text)");
    db.install_triggers(&[]);
    db.run("INSERT INTO orders VALUES (1, 'a'), (2, 'b'), (3, 'c'); UPDATE orders SET id = id + 1");
    assert_eq!(db.synced(), ["2,a", "3,b", "4,c"]);
    db.run("UPDATE orders SET id = 5 - id WHERE id < 4");
    assert_eq!(db.synced(), ["2,b", "3,a", "4,c"]);
    db.run("BEGIN; INSERT INTO orders VALUES (4, 'd'); DELETE FROM orders WHERE v = 'c'; COMMIT");
    assert_eq!(db.synced(), ["2,b", "3,a", "4,d"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_that_is_taken_before_another_transaction_frees_it_keeps_its_row() {
    let db = Database::new(Kind::Postgres, AUDIT, "key = 'id'\nhistory = true");
    db.run("CREATE TABLE orders (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text)");
    db.install_triggers(&[]);
    db.run("INSERT INTO orders VALUES (1, 'old')");
    db.synced();
    let mut taker = db.session();
    taker.run("BEGIN; INSERT INTO orders VALUES (1, 'new')");
    db.run("DELETE FROM orders");
    taker.run("COMMIT");
    assert_eq!(db.synced(), ["1,new"]);
}

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn a_resync_waits_for_a_writer_of_the_log_and_for_no_other() {
    for kind in SERVERS {
        let db = Database::audited(kind);
        db.run("CREATE TABLE other (id int)");
        let (mut slow, mut elsewhere) = (db.session(), db.session());
        elsewhere.run("BEGIN; INSERT INTO other VALUES (1)");
        slow.run("BEGIN; INSERT INTO orders VALUES (1, 'slow')");
        db.run("INSERT INTO orders VALUES (2, 'quick')");
        let mut resync = db.silt.command(&["resync", "--table", "orders"]).spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_secs(3));
        assert!(resync.try_wait().unwrap().is_none());
        slow.run("COMMIT");
        assert!(resync.wait().unwrap().success());
        assert_eq!(db.synced(), ["1,slow", "2,quick"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_the_applications_triggers_do_to_a_row_is_not_undone() {
    let db = Database::audited(Kind::Postgres);
    db.run(
        "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF NEW.v = 'fix' THEN UPDATE orders SET v = 'fixed' WHERE id = NEW.id;
             ELSIF NEW.v = 'drop' THEN DELETE FROM orders WHERE id = NEW.id;
             ELSIF TG_OP = 'DELETE' AND OLD.v = 'stay' THEN INSERT INTO orders VALUES (OLD.id, 'back');
             END IF;
             RETURN NULL;
         END $$;
         CREATE TRIGGER app AFTER INSERT OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION meddle()",
    );
    db.run("INSERT INTO orders VALUES (1, 'fix'), (2, 'drop'), (3, 'stay'), (4, 'plain')");
    db.run("DELETE FROM orders WHERE id = 3; UPDATE orders SET id = 5 WHERE id = 4");
    assert_eq!(db.synced(), ["1,fixed", "3,back", "5,plain"]);
    assert_eq!(db.silt.sql("SELECT v FROM history.orders WHERE id = 1"), ["fixed"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_of_an_unusual_type_fails_no_write() {
    let enumerated = "CREATE TYPE letter AS ENUM ('a'); CREATE DOMAIN odd AS letter";
    for (define, key) in [("CREATE EXTENSION ltree", "ltree"), (enumerated, "odd")] {
        let db = Database::new(Kind::Postgres, AUDIT, "key = 'id'");
        db.run(&format!(
            "{define}; CREATE TABLE orders (id {key} PRIMARY KEY, v text);
             CREATE FUNCTION fix() RETURNS trigger LANGUAGE plpgsql AS $$
                 BEGIN UPDATE orders SET v = 'fixed'; RETURN NULL; END $$;
             CREATE TRIGGER app AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION fix()"
        ));
        db.install_triggers(&[]);
        db.run("INSERT INTO orders VALUES ('a', 'new')");
        // PostgreSQL has no `=` for a domain over an enum, so that row cannot be looked up, and comes from a copy.
        assert_eq!(db.synced(), ["a,fixed"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_empty_table_has_its_types_and_they_widen_when_the_sources_do() {
    let db = Database::new(Kind::Postgres, AUDIT, "");
    db.run("CREATE TABLE orders (id int, v int, at timestamptz, b bytea, f real, PRIMARY KEY (id) INCLUDE (v))");
    db.configure(AUDIT, "key = 'id'\ninitial = 'table:orders'");
    assert!(!db.silt.run(&["triggers", "--url", &db.url]).contains("'v'"));
    db.install_triggers(&[]);
    assert!(db.synced().is_empty());
    db.run("INSERT INTO orders VALUES (1, 10115, '2026-01-01Z', 'a', 131072.125)");
    db.synced();
    db.silt.run(&["verify", "--against", "table:orders"]);
    assert_eq!(
        db.silt.sql("SELECT at - INTERVAL '1 day', arrow_typeof(f) FROM orders"),
        ["2025-12-31T00:00:00Z,Float32"]
    );
    db.run("ALTER TABLE orders ALTER v TYPE text, ALTER f TYPE float8; INSERT INTO orders (id, v, f) VALUES (2, '01067', 1234567.891234)");
    assert_eq!(db.synced(), ["1,10115", "2,01067"]);
    assert_eq!(db.silt.sql("SELECT f FROM orders ORDER BY id"), ["131072.125", "1234567.891234"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_dated_infinity_holds_up_no_polling() {
    let db = Database::new(Kind::Postgres, "format = 'rows'\ntable = 'orders'\ntime = 'at'", "key = 'id'");
    db.run("CREATE TABLE orders (id int PRIMARY KEY, v text, at timestamptz); INSERT INTO orders VALUES (1, 'a', 'infinity')");
    db.synced();
    db.run("INSERT INTO orders VALUES (2, 'b', now())");
    assert_eq!(db.synced(), ["1,a", "2,b"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tables_of_one_name_in_two_schemas_are_never_mixed() {
    let db = Database::audited(Kind::Postgres);
    db.run("CREATE SCHEMA sales; CREATE TABLE sales.orders (LIKE orders INCLUDING ALL)");
    db.install_triggers(&["sales.orders"]);
    db.run("INSERT INTO orders VALUES (1, 'ours'); INSERT INTO sales.orders VALUES (1, 'theirs')");
    db.silt.fails(&["sync"], 1, &["both `public.orders` and `sales.orders`"]);
    db.configure(AUDIT, "key = 'id'\nfrom = 'public.orders'");
    assert_eq!(db.synced(), ["1,ours"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_value_has_one_hash_in_the_snapshot_and_in_the_log() {
    let table = "key = 'id'\ninitial = 'table:orders'\nmask = { v = 'hash' }";
    let db = Database::new(Kind::Postgres, AUDIT, table);
    db.run("CREATE TABLE orders (id int PRIMARY KEY, v timestamptz); INSERT INTO orders VALUES (1, '2026-01-01')");
    db.install_triggers(&[]);
    db.run("INSERT INTO orders VALUES (2, '2026-01-01')");
    db.silt.fails(&["sync"], 1, &["several ways", "\"timestamptz\""]);
    db.configure(AUDIT, &format!("{table}\ntypes = {{ v = 'timestamptz' }}"));
    db.silt.run(&["sync"]);
    assert_eq!(db.silt.sql("SELECT count(*), count(DISTINCT v) FROM orders"), ["2,1"]);
}

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn logins_and_certificates_are_checked_and_no_password_is_shown() {
    for kind in SERVERS {
        let db = Database::audited(kind);
        let sync = |url: String, status, phrase| {
            configure(&db.silt, &format!("url = '{url}'\n{AUDIT}"), "key = 'id'");
            let error = db.silt.fails(&["sync"], status, &[phrase]);
            assert!(!error.contains("secret"), "{error}");
        };
        sync(db.url.replace("dummy-", "wrong-"), 1, "silt");
        sync(format!("{}?sslmode=verify-full", db.url), 1, "certificate");
        sync(format!("{}?sslmode=verify-full&sslrootcert={}", db.url, std::env::var("SILT_TEST_CA").unwrap()), 0, "");
        sync(format!("{}?sslmode=require", db.url), 0, "");
        sync(format!("{}?sslmode=disable", db.url), 0, "");
        sync(format!("{}?pasword=secret", db.url), 2, "pasword");
    }
}

/// Each column is a type and a value in the database, then in the warehouse.
fn check_types(kind: Kind, columns: &[[&str; 4]]) {
    let db = Database::new(kind, AUDIT, "key = 'id'\ninitial = 'table:orders'");
    if kind == Kind::Postgres {
        db.run("CREATE EXTENSION hstore; CREATE DOMAIN price AS numeric(5,2)");
    }
    let list = |part: &dyn Fn(usize) -> String| (0..columns.len()).map(part).collect::<Vec<_>>().join(", ");
    let insert = |id| db.run(&format!("INSERT INTO orders VALUES ({id}, {})", list(&|place| columns[place][1].into())));
    db.run(&format!(
        "CREATE TABLE orders (id int PRIMARY KEY, {})",
        list(&|place| format!("c{place} {}", columns[place][0]))
    ));
    insert(1);
    db.install_triggers(&[]);
    // The triggers' first row comes in the same run as the snapshot, and their second after it.
    for id in [2, 3] {
        insert(id);
        // A copy would hide what the triggers log.
        assert!(!db.silt.fails(&["sync"], 0, &[]).contains("triggers"));
    }
    let stored = |place| {
        db.silt
            .sql(&format!("SELECT DISTINCT arrow_typeof(c{place}), c{place} FROM orders"))
            .join(" | ")
            .replace('"', "")
    };
    let expected: Vec<String> = columns.iter().map(|[.., data_type, value]| format!("{data_type},{value}")).collect();
    assert_eq!((0..columns.len()).map(stored).collect::<Vec<_>>(), expected);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_types_are_exact() {
    check_types(
        Kind::Postgres,
        &[
            ["boolean", "true", "Boolean", "true"],
            ["bigint", "9007199254740993", "Int64", "9007199254740993"],
            ["numeric(12,2)", "10.5", "Decimal128(12, 2)", "10.50"],
            ["numeric", "0.125", "Decimal128(21, 3)", "0.125"],
            ["real", "1.1", "Float32", "1.1"],
            ["float8", "0.1::float8 + 0.2", "Float64", "0.30000000000000004"],
            ["text", "'007'", "Utf8", "007"],
            ["bytea", "'\\x00ff'", "Binary", "\\x00ff"],
            ["date", "'infinity'", "Date32", "9999-12-31"],
            ["timestamp", "'2026-01-02 03:04:05.678901'", "Timestamp(µs)", "2026-01-02T03:04:05.678901"],
            ["timestamptz", "'2026-01-02 09:00:00'", "Timestamp(µs, UTC)", "2026-01-02T00:00:00Z"],
            ["int[]", "'{1,2}'", "Utf8", "[1,2]"],
            ["jsonb", "'{\"a\": \"b c\"}'", "Utf8", "{a:b c}"],
            ["jsonb", "'\"a b\"'", "Utf8", "a b"],
            ["jsonb", "'null'", "Utf8", "null"],
            ["json", r#"'{"b": 1e2, "a": "\u0000 \" ", "a": 2}'"#, "Utf8", r"{b:1e2,a:\u0000 \ ,a:2}"],
            ["hstore", "'a=>1'", "Utf8", "a=>1"],
            ["price", "1", "Decimal128(5, 2)", "1.00"],
            ["interval", "'1 day'", "Utf8", "1 day"],
        ],
    );
}

#[test]
#[ignore = "needs MySQL"]
fn mysql_types_are_exact() {
    check_types(
        Kind::Mysql,
        &[
            ["bigint unsigned", "18446744073709551615", "Decimal128(20, 0)", "18446744073709551615"],
            ["decimal(12,2)", "10.5", "Decimal128(12, 2)", "10.50"],
            ["float", "1.2345678", "Float32", "1.2345678"],
            ["double", "0.1e0 + 0.2e0", "Float64", "0.30000000000000004"],
            ["text", "'007 🙂'", "Utf8", "007 🙂"],
            ["blob", "x'00ff'", "Binary", "\\x00ff"],
            ["bit(3)", "5", "Decimal128(20, 0)", "5"],
            ["date", "'2026-01-02'", "Date32", "2026-01-02"],
            ["datetime(6)", "'2026-01-02 03:04:05.678901'", "Timestamp(µs)", "2026-01-02T03:04:05.678901"],
            ["timestamp(3)", "'2026-01-02 09:00:00.5'", "Timestamp(µs, UTC)", "2026-01-02T00:00:00.500Z"],
            ["time", "'-100:00:00'", "Utf8", "-100:00:00"],
            ["json", "'{\"a\": \"b c\"}'", "Utf8", "{a:b c}"],
            ["json", "'\"a b\"'", "Utf8", "a b"],
            ["json", "'null'", "Utf8", "null"],
            ["enum('a','b')", "'b'", "Utf8", "b"],
        ],
    );
}
