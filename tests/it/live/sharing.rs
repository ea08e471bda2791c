//! A server that is shared: a sync leaves nothing on a connection, and never takes a part of a table for the whole.

use super::configure;
use super::database::{AUDIT, Database, Kind, ORDERS, Session};

const SNAPSHOT: &str = "format = 'snapshot'\ntable = 'orders'";

fn name_of(db: &Database) -> &str {
    db.url.rsplit('/').next().unwrap()
}

fn read_as(db: &Database, user: &str, source: &str) {
    configure(&db.silt, &format!("url = '{}'\n{source}", db.url.replace("silt:", &format!("{user}:"))), "key = 'id'");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_pooled_connection_is_left_as_it_was_found() {
    let db = Database::audited(Kind::Postgres);
    let pooled = format!("{}/{}", std::env::var("SILT_TEST_PGBOUNCER").unwrap(), name_of(&db));
    configure(&db.silt, &format!("url = '{pooled}'\n{AUDIT}"), "key = 'id'\ninitial = 'table:orders'");
    let mut application = Session::open(&pooled).unwrap();
    // The pool's one connection now holds a statement under the name that silt's client would give its first.
    application.run("PREPARE s0 AS SELECT 1");
    let state = "SELECT name || '=' || setting FROM pg_settings WHERE name <> 'application_name'
                 UNION ALL SELECT name FROM pg_prepared_statements UNION ALL SELECT pg_backend_pid()::text";
    application.run("INSERT INTO orders VALUES (0, 'a')");
    let before = application.texts(state);
    for id in 1..3 {
        application.run(&format!("INSERT INTO orders VALUES ({id}, 'a')"));
        assert_eq!(db.synced().len(), id + 1);
        db.silt.run(&["status"]);
        assert_eq!(application.texts(state), before);
    }
}

#[test]
#[ignore = "needs MySQL"]
fn mysql_is_sent_no_setting_for_the_session() {
    let db = Database::new(Kind::Mysql, AUDIT, "key = 'id'\ninitial = 'table:orders'");
    db.run(ORDERS);
    db.install_triggers(&[]);
    let mut root = db.session();
    root.run("TRUNCATE mysql.general_log; SET GLOBAL log_output = 'TABLE', general_log = 1");
    db.silt.run(&["sync"]);
    root.run("SET GLOBAL general_log = 0");
    let settings =
        root.texts("SELECT DISTINCT argument FROM mysql.general_log WHERE CAST(argument AS CHAR) LIKE 'SET %'");
    assert!(settings.iter().any(|setting| setting.starts_with("SET TRANSACTION")), "{settings:?}");
    assert!(
        settings.iter().all(|setting| setting.starts_with("SET TRANSACTION") || setting.contains("GLOBAL")),
        "{settings:?}"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn row_level_security_stops_every_way_of_reading() {
    let db = Database::audited(Kind::Postgres);
    let user = name_of(&db);
    db.run(&format!(
        "CREATE ROLE {user} LOGIN PASSWORD 'dummy-secret'; GRANT SELECT ON orders, silt_changes TO {user};
         INSERT INTO orders VALUES (1, 'a'), (2, 'b');
         ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE POLICY first ON orders USING (id = 1);
         ALTER TABLE silt_changes ENABLE ROW LEVEL SECURITY"
    ));
    for source in [SNAPSHOT, AUDIT, "format = 'rows'\ntable = 'orders'\nposition = 'id'"] {
        read_as(&db, user, source);
        db.silt.fails(&["sync"], 1, &["row-level security", "BYPASSRLS"]);
    }
    db.run(&format!("ALTER ROLE {user} BYPASSRLS"));
    assert_eq!(db.synced(), ["1,a", "2,b"]);
}

#[test]
#[ignore = "needs MySQL"]
fn mysql_gives_no_part_of_a_table_for_the_whole() {
    let db = Database::new(Kind::Mysql, SNAPSHOT, "key = 'id'");
    let user = &name_of(&db)[..20];
    let mut root = db.session();
    root.run(&format!("{ORDERS}; INSERT INTO orders VALUES (1, 'a'), (2, 'b'); SET GLOBAL sql_select_limit = 1"));
    let limited = db.silt.command(&["sync"]).output().unwrap();
    root.run("SET GLOBAL sql_select_limit = DEFAULT");
    assert!(!limited.status.success() && String::from_utf8_lossy(&limited.stderr).contains("security"));
    root.run(&format!("CREATE USER {user} IDENTIFIED BY 'dummy-secret'; GRANT SELECT (id) ON orders TO {user}"));
    read_as(&db, user, SNAPSHOT);
    db.silt.fails(&["sync"], 1, &["column-level security", "`orders`"]);
}

#[test]
#[ignore = "needs MySQL"]
fn a_mysql_user_who_cannot_see_triggers_or_truncates_gets_copies() {
    let db = Database::audited(Kind::Mysql);
    let (name, user) = (name_of(&db), &name_of(&db)[..20]);
    db.run(&format!("CREATE USER {user} IDENTIFIED BY 'dummy-secret'; GRANT SELECT ON {name}.* TO {user}"));
    read_as(&db, user, AUDIT);
    db.run("INSERT INTO orders VALUES (1, 'a')");
    db.silt.fails(&["sync"], 0, &["grant this user TRIGGER"]);
    db.run(&format!("GRANT TRIGGER ON {name}.* TO {user}"));
    db.silt.fails(&["sync"], 0, &["grant this user PROCESS"]);
    db.run("TRUNCATE orders; INSERT INTO orders VALUES (2, 'b')");
    assert_eq!(db.synced(), ["2,b"]);
}
