use std::io::{BufRead, BufReader};
use std::process::Child;
use std::time::{Duration, UNIX_EPOCH};

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::sample;
use crate::support::{START_MS, Sandbox};

pub struct Server {
    process: Child,
    pub port: u16,
}

impl Server {
    pub fn start(sandbox: &Sandbox, flags: &[&str]) -> Self {
        let mut process = sandbox.command(&["serve", "--listen", "127.0.0.1:0"]).args(flags).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { port: line.trim().rsplit(':').next().unwrap().parse().expect(&line), process }
    }

    async fn connect_with(&self, settings: &str) -> Result<Client, tokio_postgres::Error> {
        let address = format!("host=127.0.0.1 port={} user=reader {settings}", self.port);
        let (client, connection) = tokio_postgres::connect(&address, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    async fn connect(&self) -> Client {
        self.connect_with("").await.unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// The first column of each row, as text.
async fn column(client: &Client, query: &str) -> Vec<String> {
    let first = |message| match message {
        SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or("null").to_owned()),
        _ => None,
    };
    client.simple_query(query).await.unwrap().into_iter().filter_map(first).collect()
}

async fn refusal(client: &Client, query: &str) -> String {
    client.simple_query(query).await.expect_err(query).as_db_error().unwrap().message().to_owned()
}

#[tokio::test]
async fn a_prepared_statement_sees_each_commit_and_a_table_made_anew() {
    let sandbox = Sandbox::debezium("history = true");
    sandbox.play("c(1,a)@1");
    let server = Server::start(&sandbox, &[]);
    let client = server.connect().await;
    let statement = client.prepare("SELECT v FROM orders WHERE id = $1").await.unwrap();
    let value = async || client.query_one(&statement, &[&1_i64]).await.unwrap().get::<_, String>(0);
    assert_eq!(value().await, "a");
    sandbox.play("u(1,b)@2");
    assert_eq!(value().await, "b");

    let between = UNIX_EPOCH + Duration::from_millis(START_MS as u64 + 1500);
    let past = client.query_one("SELECT v FROM as_of('orders', $1) WHERE v <> $2", &[&between, &"it's"]).await;
    assert_eq!(past.unwrap().get::<_, &str>(0), "a");

    ["warehouse", "inbox"].iter().for_each(|folder| std::fs::remove_dir_all(sandbox.path(folder)).unwrap());
    sandbox.play("c(1,z)@1");
    assert_eq!(value().await, "z");
}

#[tokio::test]
async fn values_and_correlated_subqueries_come_through_right() {
    let sandbox = sample();
    let server = Server::start(&sandbox, &[]);
    let client = server.connect().await;
    let versions = "SELECT (SELECT count(*) FROM history.orders h WHERE h.id = o.id) FROM orders o ORDER BY o.id";
    assert_eq!(column(&client, versions).await, ["1", "3", "3", "2"]);
    let digits = "1234567890123456789012345678901234.5678";
    assert_eq!(column(&client, &format!("SELECT CAST('{digits}' AS DECIMAL(38, 4))")).await, [digits]);
    assert_eq!(column(&client, "SELECT named_struct('a', 1)").await, [r#"{"a":1}"#]);
    assert_eq!(column(&client, "SELECT NULL").await, ["null"]);
}

#[tokio::test]
async fn a_portal_gives_its_rows_a_few_at_a_time() {
    let sandbox = sample();
    let server = Server::start(&sandbox, &[]);
    let mut client = server.connect().await;
    let transaction = client.transaction().await.unwrap();
    let portal = transaction.bind("SELECT id FROM history.orders", &[]).await.unwrap();
    for expected in [4, 4, 2, 0] {
        assert_eq!(transaction.query_portal(&portal, 4).await.unwrap().len(), expected);
    }

    let mut half_read = Vec::new();
    for open in 0..=32 {
        half_read.push(transaction.bind("SELECT id FROM orders", &[]).await.unwrap());
        assert_eq!(transaction.query_portal(&half_read[open], 1).await.is_ok(), open < 32);
    }
    transaction.rollback().await.unwrap();
    assert_eq!(column(&client, "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn a_client_cannot_write_read_files_or_lift_its_limits() {
    let sandbox = sample();
    let server = Server::start(&sandbox, &[]);
    let client = server.connect().await;
    for statement in [
        "DELETE FROM orders",
        "CREATE VIEW v AS SELECT 1",
        "SELECT * INTO copied FROM orders",
        "COPY orders TO 'out.csv'",
        "EXPLAIN ANALYZE INSERT INTO orders SELECT * FROM orders",
    ] {
        assert!(refusal(&client, statement).await.contains("read-only"), "{statement}");
    }
    assert!(refusal(&client, "SELECT * FROM \"inbox/2026-03-01.jsonl\"").await.contains("no current table"));
    assert!(refusal(&client, "SET datafusion.runtime.memory_limit = '99G'").await.contains("no setting"));
    assert!(!sandbox.path("out.csv").exists());
    assert_eq!(column(&client, "SELECT count(*) FROM orders").await, ["4"]);
}

const ENDLESS: &str = "SELECT sum(value % 7) FROM range(1000000000000)";

#[tokio::test]
async fn a_heavy_query_meets_its_limits_while_others_are_answered() {
    let sandbox = sample();
    let server = Server::start(&sandbox, &["--client-memory", "8MiB"]);
    let (heavy, light) = (server.connect().await, server.connect().await);
    assert!(refusal(&heavy, "SELECT array_agg(value) FROM range(100000000)").await.contains("Resources exhausted"));
    assert!(refusal(&heavy, "SELECT repeat('x', 100000000)").await.contains("more memory"));
    assert!(refusal(&heavy, &format!("SELECT 1{}", " + 1".repeat(6000))).await.contains("operators"));
    let meanwhile = async {
        assert_eq!(column(&light, "SELECT count(*) FROM orders").await, ["4"]);
        loop {
            heavy.cancel_token().cancel_query(NoTls).await.unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        message = refusal(&heavy, ENDLESS) => assert!(message.contains("cancel"), "{message}"),
        () = meanwhile => {}
    }
}

#[tokio::test]
async fn a_client_cannot_raise_the_time_limit() {
    let sandbox = sample();
    let server = Server::start(&sandbox, &["--timeout", "500ms"]);
    let client = server.connect().await;
    client.batch_execute("SET statement_timeout = '1h'").await.unwrap();
    assert!(refusal(&client, ENDLESS).await.contains("time limit of 500ms"));
}

#[tokio::test]
async fn a_password_is_checked_and_clients_are_counted() {
    let mut sandbox = sample();
    sandbox.environment.push(("SILT_PASSWORD".into(), "sesame".into()));
    let server = Server::start(&sandbox, &[]);
    assert!(server.connect_with("").await.is_err() && server.connect_with("password=barley").await.is_err());
    assert_eq!(column(&server.connect_with("password=sesame").await.unwrap(), "SELECT 1").await, ["1"]);

    let small = Server::start(&sandbox, &["--max-clients", "1"]);
    let _seated = small.connect_with("password=sesame").await.unwrap();
    let turned_away = small.connect_with("password=sesame").await.unwrap_err();
    assert_eq!(turned_away.as_db_error().unwrap().message(), "too many clients");
}

#[test]
fn the_server_does_not_start_with_a_tls_file_that_it_cannot_use() {
    let flags = ["serve", "--listen", "127.0.0.1:0", "--tls-cert", "silt.toml", "--tls-key", "silt.toml"];
    sample().fails(&flags, 2, &["cannot use silt.toml for TLS"]);
}
