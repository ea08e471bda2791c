//! A new, empty database of each kind, and a project that reads it.

use mysql_async::prelude::Queryable;
use tokio::runtime::Runtime;
use tokio_postgres::SimpleQueryMessage;

use crate::support::Sandbox;

pub const AUDIT: &str = "format = 'audit'\ntable = 'silt_changes'";
pub const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, v varchar(40))";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Postgres,
    Mysql,
    Sqlite,
}

pub struct Database {
    pub kind: Kind,
    pub url: String,
    pub silt: Sandbox,
}

pub enum Session {
    Postgres(tokio_postgres::Client, Runtime),
    Mysql(mysql_async::Conn, Runtime),
    Sqlite(rusqlite::Connection),
}

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

impl Database {
    pub fn new(kind: Kind, source: &str, table: &str) -> Self {
        let (silt, name) = (Sandbox::new("", ""), format!("test_{}", uuid::Uuid::new_v4().simple()));
        let create = |variable: &str, first: &str, options: &str| {
            let server = std::env::var(variable).expect("run this test through .ci/databases");
            Session::open(&format!("{server}/{first}")).unwrap().run(&format!("CREATE DATABASE {name} {options}"));
            format!("{server}/{name}")
        };
        let url = match kind {
            Kind::Postgres => create("SILT_TEST_POSTGRES", "postgres", ""),
            Kind::Mysql => create("SILT_TEST_MYSQL", "mysql", "CHARACTER SET utf8mb4"),
            Kind::Sqlite => format!("sqlite://{}", silt.path("shop.db").display()),
        };
        let database = Self { kind, url, silt };
        database.configure(source, table);
        database
    }

    /// With the table `orders (id, v)` and our triggers on it.
    pub fn audited(kind: Kind) -> Self {
        let database = Self::new(kind, AUDIT, "key = 'id'\nhistory = true");
        database.run(ORDERS);
        database.install_triggers(&[]);
        database
    }

    pub fn configure(&self, source: &str, table: &str) {
        super::configure(&self.silt, &format!("url = '{}'\n{source}", self.url), table);
    }

    /// Runs what `silt triggers` prints. DELIMITER is a word of MySQL's shell, which its server does not need.
    pub fn install_triggers(&self, arguments: &[&str]) {
        let script = self.silt.run(&[&["triggers"], arguments].concat());
        self.run(&script.replace("DELIMITER //", "").replace("//\nDELIMITER ", ""));
    }

    pub fn session(&self) -> Session {
        Session::open(&self.url).unwrap()
    }

    pub fn run(&self, sql: &str) {
        self.session().run(sql);
    }

    /// Syncs, and returns the current table.
    pub fn synced(&self) -> Vec<String> {
        self.silt.run(&["sync"]);
        self.silt.sql("SELECT id, v FROM orders ORDER BY id")
    }

    pub fn crash(&self) {
        if self.kind != Kind::Sqlite {
            let mut crash = std::process::Command::new(std::env::var("SILT_TEST_CRASH").unwrap());
            assert!(crash.args(["--crash", self.url.split(':').next().unwrap()]).status().unwrap().success());
        }
    }
}

impl Session {
    pub fn open(url: &str) -> Outcome<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(match url.split_once("://").unwrap() {
            ("sqlite", path) => {
                let connection = rusqlite::Connection::open(path)?;
                connection.busy_timeout(std::time::Duration::from_secs(60))?;
                Self::Sqlite(connection)
            }
            ("mysql", _) => {
                let mut session =
                    runtime.block_on(mysql_async::Conn::from_url(format!("{url}?prefer_socket=false")))?;
                runtime.block_on(session.query_drop("SET NAMES utf8mb4"))?;
                Self::Mysql(session, runtime)
            }
            _ => {
                let (client, connection) = runtime.block_on(tokio_postgres::connect(url, tokio_postgres::NoTls))?;
                runtime.spawn(connection);
                Self::Postgres(client, runtime)
            }
        })
    }

    pub fn try_run(&mut self, sql: &str) -> Outcome<()> {
        match self {
            Self::Postgres(client, runtime) => runtime.block_on(client.batch_execute(sql))?,
            Self::Mysql(session, runtime) => runtime.block_on(session.query_drop(sql))?,
            Self::Sqlite(connection) => connection.execute_batch(sql)?,
        }
        Ok(())
    }

    pub fn run(&mut self, sql: &str) {
        self.try_run(sql).unwrap_or_else(|error| panic!("{error:?}\n{sql}"));
    }

    /// The values of a query that gives one column of text.
    pub fn texts(&mut self, sql: &str) -> Vec<String> {
        match self {
            Self::Postgres(client, runtime) => {
                let text = |message| match message {
                    SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
                    _ => None,
                };
                runtime.block_on(client.simple_query(sql)).unwrap().into_iter().filter_map(text).collect()
            }
            Self::Mysql(session, runtime) => runtime.block_on(session.query(sql)).unwrap(),
            Self::Sqlite(connection) => {
                connection.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
        }
    }
}
