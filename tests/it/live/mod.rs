//! Live sources. SQLite needs no server, and Kafka meets librdkafka's mock cluster. `.ci/databases` runs the rest.

macro_rules! for_each_database {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn sqlite() {
                super::$test(super::Kind::Sqlite);
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                super::$test(super::Kind::Postgres);
            }

            #[test]
            #[ignore = "needs MySQL"]
            fn mysql() {
                super::$test(super::Kind::Mysql);
            }
        }
    )*};
}

mod database;
#[cfg(feature = "kafka")]
mod kafka;
mod polling;
mod servers;
mod sharing;
mod unlogged;

use std::time::Duration;

use crate::support::Sandbox;

/// One source, `shop`, and one table, `orders`. Both arguments are lines of TOML.
fn project(source: &str, table: &str) -> Sandbox {
    let sandbox = Sandbox::new("", "");
    configure(&sandbox, source, table);
    sandbox
}

fn configure(sandbox: &Sandbox, source: &str, table: &str) {
    let config =
        format!("warehouse = 'warehouse'\n[sources.shop]\n{source}\n[tables.orders]\nsource = 'shop'\n{table}\n");
    sandbox.write("silt.toml", config);
}

/// Kills syncs at random moments. It learns how long one takes, so that on any machine some get to commit.
struct Killer {
    within: Duration,
}

impl Default for Killer {
    fn default() -> Self {
        Self { within: Duration::from_millis(300) }
    }
}

impl Killer {
    fn sync(&mut self, sandbox: &Sandbox) {
        let mut child = sandbox.command(&["sync"]).spawn().unwrap();
        std::thread::sleep(self.within.mul_f64(fastrand::f64()));
        let has_ended = child.try_wait().unwrap().is_some();
        self.within = self.within.mul_f64(if has_ended { 0.5 } else { 1.3 });
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

/// How many commits the raw table has.
fn commits(sandbox: &Sandbox) -> usize {
    let log = std::fs::read_dir(sandbox.path("warehouse/raw/orders/_delta_log")).unwrap();
    log.filter(|entry| entry.as_ref().unwrap().path().extension().is_some_and(|extension| extension == "json")).count()
}

#[test]
fn settings_that_do_not_fit_the_source_are_refused() {
    let cases = [
        ("url = 'oracle://scott:hush@127.0.0.1/x'", "no known kind of server"),
        ("url = 'sqlite://a.db'", "`table` is not set"),
        ("url = 'sqlite://a.db'\ntable = 't'\ntopics = 'a'", "`topics` needs a kafka:// `url`"),
        ("url = 'sqlite://a.db'\ntable = 't'\npath = 'inbox'", "both `path` and `url`"),
        ("url = 'sqlite://a.db'\ntable = 't'", "nothing says which rows are new"),
        ("url = 'kafka://me:hush@127.0.0.1:1'\ntopics = 'a'", "holds only brokers"),
        ("url = 'postgres://me:12/hush@127.0.0.1:1/x'\ntable = 't'\ntime = 'at'", "percent-encoded"),
        ("url = 'mysql://me:hush@127.0.0.1:1/x?sslmode=requir'\ntable = 't'\ntime = 'at'", "did you mean `require`?"),
        #[cfg(not(feature = "kafka"))]
        ("url = 'kafka://127.0.0.1:1'\ntopics = 'a'", "--features kafka"),
    ];
    for (source, phrase) in cases {
        let error = project(&format!("format = 'rows'\n{source}"), "key = 'id'").fails(&["sync"], 2, &[phrase]);
        assert!(!error.contains("hush"), "{error}");
    }
}
