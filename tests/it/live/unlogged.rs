//! Changes that fire no trigger, or the wrong one. The sync after each must leave what the source holds.

use super::commits;
use super::database::{AUDIT, Database, Kind, ORDERS};

for_each_database!(
    altered_columns_bring_a_copy,
    lost_triggers_bring_copies_until_they_are_back,
    old_entries_do_not_take_a_later_default_out_of_the_first_copy,
    triggers_that_were_made_for_another_key_lose_no_delete,
);

/// With the table that `definition` makes and fills, its first copy taken.
fn following(kind: Kind, definition: &str) -> Database {
    let db = Database::new(kind, AUDIT, "key = 'id'\nhistory = true\ninitial = 'table:orders'");
    db.run(definition);
    db.install_triggers(&[]);
    db.silt.run(&["sync"]);
    db
}

/// After each step the table equals its source, and a further sync has nothing to do.
fn play(db: &Database, steps: &[&str]) {
    for step in steps {
        db.run(step);
        assert_eq!(db.synced(), db.session().texts("SELECT concat(id, ',', v) FROM orders ORDER BY id"), "{step}");
        db.silt.run(&["verify", "--against", "table:orders"]);
        let before = commits(&db.silt);
        db.silt.run(&["sync"]);
        assert_eq!(commits(&db.silt), before, "{step}");
    }
}

/// Whether the sync after a step had to copy the table.
fn brings_a_copy(db: &Database, step: &str) -> bool {
    db.run(step);
    let synced = db.silt.run_with_input(&["sync"], b"", 0);
    String::from_utf8([synced.stdout, synced.stderr].concat()).unwrap().contains("orders` ha")
}

fn altered_columns_bring_a_copy(kind: Kind) {
    let db = following(kind, &format!("{ORDERS}; INSERT INTO orders VALUES (1, 'a'), (2, 'b')"));
    play(&db, &["ALTER TABLE orders ADD tier varchar(9) DEFAULT 'basic'", "UPDATE orders SET v = 'c' WHERE id = 1"]);
    assert_eq!(db.silt.sql("SELECT DISTINCT tier FROM orders"), ["basic"]);
    db.run("ALTER TABLE orders RENAME COLUMN tier TO plan");
    db.silt.run(&["resync", "--table", "orders"]);
    db.silt.run(&["sync"]);
    db.install_triggers(&[]);
    play(&db, &["INSERT INTO orders VALUES (3, 'd', 'gold')"]);
    assert_eq!(db.silt.sql("SELECT plan, tier FROM orders ORDER BY id"), ["basic,", "basic,", "gold,"]);
    assert!(!brings_a_copy(&db, "UPDATE orders SET v = 'e'"));
}

fn lost_triggers_bring_copies_until_they_are_back(kind: Kind) {
    let db = following(kind, &format!("{ORDERS}; INSERT INTO orders VALUES (1, 'a'), (2, 'b')"));
    let drop = if kind == Kind::Postgres { "silt_change_orders ON orders" } else { "silt_delete_orders" };
    db.run(&format!("DROP TRIGGER {drop}; DELETE FROM orders WHERE id = 2"));
    db.install_triggers(&[]);
    assert_eq!(db.synced(), ["1,a"]);
    db.run("ALTER TABLE orders RENAME TO old_orders; CREATE TABLE orders (id int, v text, CONSTRAINT anew PRIMARY KEY (id))");
    db.silt.fails(&["sync"], 0, &["`orders` has no triggers", "silt triggers"]);
    db.run("INSERT INTO orders VALUES (3, 'c')");
    assert_eq!(db.synced(), ["3,c"]);
    db.install_triggers(&[]);
    play(&db, &["INSERT INTO orders VALUES (4, 'd')"]);
    db.run("DROP TABLE orders");
    db.silt.fails(&["sync"], 1, &["no table `orders`"]);
}

fn old_entries_do_not_take_a_later_default_out_of_the_first_copy(kind: Kind) {
    let db = Database::audited(kind);
    db.run("INSERT INTO orders VALUES (1, 'a'); ALTER TABLE orders ADD tier varchar(9) DEFAULT 'basic'");
    db.configure(AUDIT, "key = 'id'\ninitial = 'table:orders'");
    db.install_triggers(&[]);
    db.silt.run(&["sync"]);
    assert_eq!(db.silt.sql("SELECT tier FROM orders"), ["basic"]);
}

fn triggers_that_were_made_for_another_key_lose_no_delete(kind: Kind) {
    let db = Database::audited(kind);
    db.configure(AUDIT, "key = 'v'");
    play(&db, &["INSERT INTO orders VALUES (1, 'a')", "UPDATE orders SET v = 'b'"]);
    db.silt.fails(&["sync"], 0, &["made for another key"]);
}

#[test]
fn a_large_table_with_no_triggers_stops() {
    let db = Database::audited(Kind::Sqlite);
    db.run(
        "DROP TRIGGER silt_insert_orders;
         INSERT INTO orders WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000) SELECT i, 'a' FROM n",
    );
    db.silt.fails(&["sync"], 1, &["`orders` has no triggers", "silt triggers"]);
}

#[test]
fn triggers_of_the_users_own_are_trusted_and_their_choice_of_columns_is_kept() {
    let db = Database::audited(Kind::Sqlite);
    db.run(
        "DROP TRIGGER silt_insert_orders; DROP TRIGGER silt_update_orders; DROP TRIGGER silt_delete_orders;
         CREATE TRIGGER mine AFTER INSERT ON orders BEGIN
             INSERT INTO silt_changes (table_name, operation, data) VALUES ('orders', 'insert', json_object('id', NEW.id, 'v', NEW.v));
         END;
         INSERT INTO orders VALUES (1, 'a')",
    );
    db.synced();
    assert!(!brings_a_copy(&db, "ALTER TABLE orders ADD secret text DEFAULT 'hush'"));
    assert_eq!(db.synced(), ["1,a"]);
}

#[test]
fn rows_that_a_sqlite_replace_removes_are_deleted() {
    let db = following(
        Kind::Sqlite,
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, v text UNIQUE COLLATE NOCASE); INSERT INTO orders VALUES (1, 'a'), (2, 'b')",
    );
    assert!(!brings_a_copy(
        &db,
        "REPLACE INTO orders VALUES (1, 'a'), (3, 'c'); UPDATE orders SET id = 4 WHERE id = 3"
    ));
    assert!(brings_a_copy(&db, "REPLACE INTO orders VALUES (5, 'A')"));
    play(&db, &["UPDATE OR REPLACE orders SET v = 'b' WHERE id = 4", "INSERT OR IGNORE INTO orders VALUES (6, 'b')"]);
    play(&db, &["CREATE UNIQUE INDEX short ON orders (substr(v, 1, 1))", "REPLACE INTO orders VALUES (7, 'bb')"]);
    db.install_triggers(&[]);
    play(&db, &["SELECT 1", "REPLACE INTO orders VALUES (8, 'bc')"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_partitions_may_come_and_go() {
    let db = following(
        Kind::Postgres,
        "CREATE TABLE orders (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
         CREATE TABLE p0 PARTITION OF orders FOR VALUES FROM (0) TO (10);
         CREATE TABLE p1 PARTITION OF orders FOR VALUES FROM (10) TO (20);
         INSERT INTO orders VALUES (1, 'a'), (2, 'b'), (11, 'c')",
    );
    assert!(!brings_a_copy(&db, "CREATE TABLE p2 PARTITION OF orders FOR VALUES FROM (20) TO (30)"));
    assert!(!brings_a_copy(&db, "INSERT INTO orders VALUES (21, 'd'); UPDATE orders SET id = 12 WHERE id = 2"));
    play(
        &db,
        &[
            "TRUNCATE p0",
            "ALTER TABLE orders DETACH PARTITION p1",
            "ALTER TABLE orders ATTACH PARTITION p1 FOR VALUES FROM (10) TO (20)",
            "ALTER TABLE orders DETACH PARTITION p1; UPDATE p1 SET v = 'away'; ALTER TABLE orders ATTACH PARTITION p1 FOR VALUES FROM (10) TO (20)",
            "DROP TABLE p2",
            "CREATE TABLE brief PARTITION OF orders DEFAULT; INSERT INTO orders VALUES (99, 'brief'); DROP TABLE brief",
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_tables_that_inherit_are_followed_with_their_parents_columns() {
    let db = following(Kind::Postgres, &format!("{ORDERS}; CREATE TABLE rush (fee int) INHERITS (orders)"));
    assert!(!brings_a_copy(&db, "INSERT INTO rush VALUES (1, 'a', 5), (2, 'b', 6); DELETE FROM orders WHERE id = 2"));
    assert!(!db.silt.run(&["sql", "SELECT * FROM orders"]).contains("fee"));
    play(&db, &["INSERT INTO orders VALUES (3, 'c')", "TRUNCATE ONLY orders", "TRUNCATE rush"]);
    db.run("CREATE TABLE later () INHERITS (orders); INSERT INTO later VALUES (4, 'd')");
    db.silt.fails(&["sync"], 0, &["no triggers for changes to `later`"]);
    assert_eq!(db.synced(), ["4,d"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_rows_that_change_with_no_trigger_are_followed() {
    let db = following(
        Kind::Postgres,
        "CREATE TYPE state AS ENUM ('a', 'b'); CREATE TABLE orders (id int PRIMARY KEY, v state); INSERT INTO orders VALUES (1, 'a')",
    );
    assert!(!brings_a_copy(&db, "SET session_replication_role = replica; INSERT INTO orders VALUES (2, 'b')"));
    assert!(!brings_a_copy(&db, "ALTER TYPE state ADD VALUE 'c'"));
    play(
        &db,
        &[
            "ALTER TYPE state RENAME VALUE 'a' TO 'z'",
            "ALTER TABLE orders ALTER id TYPE int USING id + 10",
            "ALTER TABLE orders DISABLE TRIGGER ALL; UPDATE orders SET v = 'c'; ALTER TABLE orders ENABLE TRIGGER ALL",
        ],
    );
    db.silt.fails(&["sync"], 0, &["session_replication_role", "silt triggers"]);
}

#[test]
#[ignore = "needs MySQL"]
fn mysql_cascades_are_followed_through_any_number_of_tables() {
    let db = following(
        Kind::Mysql,
        "CREATE TABLE regions (id int PRIMARY KEY); CREATE TABLE tags (name varchar(9) PRIMARY KEY, n int);
         CREATE TABLE shops (id int PRIMARY KEY, region int, FOREIGN KEY (region) REFERENCES regions (id) ON DELETE CASCADE);
         CREATE TABLE orders (id int PRIMARY KEY, v varchar(9), shop int, tag varchar(9),
             FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE,
             FOREIGN KEY (v) REFERENCES tags (name) ON UPDATE CASCADE,
             FOREIGN KEY (tag) REFERENCES tags (name) ON DELETE SET NULL);
         INSERT INTO regions VALUES (1), (2), (3); INSERT INTO shops VALUES (1, 1), (2, 2), (3, 3);
         INSERT INTO tags VALUES ('a', 0), ('t', 0); INSERT INTO orders VALUES (1, 'a', 1, 't'), (2, 'a', 2, 't'), (3, 'a', 3, 't')",
    );
    assert!(!brings_a_copy(&db, "UPDATE tags SET n = 1; UPDATE shops SET region = 3 WHERE id = 3"));
    play(
        &db,
        &[
            "DELETE FROM shops WHERE id = 1",
            "DELETE FROM regions WHERE id = 2",
            "UPDATE tags SET name = 'b' WHERE name = 'a'",
            "DELETE FROM tags WHERE name = 't'",
        ],
    );
    db.run("CREATE TABLE world (id int PRIMARY KEY); INSERT INTO world VALUES (3)");
    db.run(
        "SET foreign_key_checks = 0; ALTER TABLE regions ADD FOREIGN KEY (id) REFERENCES world (id) ON DELETE CASCADE",
    );
    db.silt.fails(&["sync"], 0, &["what cascades to it from", "world`"]);
    db.install_triggers(&[]);
    play(&db, &["DO 1", "DELETE FROM world"]);
}

#[test]
#[ignore = "needs MySQL"]
fn mysql_truncates_are_followed() {
    let db = following(
        Kind::Mysql,
        &format!("{ORDERS} PARTITION BY HASH (id) PARTITIONS 2; INSERT INTO orders VALUES (1, 'a'), (2, 'b')"),
    );
    play(&db, &["ALTER TABLE orders TRUNCATE PARTITION p0", "TRUNCATE orders; INSERT INTO orders VALUES (3, 'c')"]);
    play(&db, &["ALTER TABLE orders REMOVE PARTITIONING", "TRUNCATE orders; INSERT INTO orders VALUES (4, 'd')"]);
}
