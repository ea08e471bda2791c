//! Real PostgreSQL clients, over TLS and with a password. `.ci/clients.sh` installs them and runs these.

use std::process::Command;

use super::serve::Server;
use super::{project_file, sample};

/// Runs the command that `client` makes for a server's port, and checks that it prints each of the lines.
fn prints(client: impl Fn(String) -> Command, lines: &[&str]) {
    let mut sandbox = sample();
    sandbox.environment.push(("SILT_PASSWORD".into(), "sesame".into()));
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem";
    let made = Command::new("openssl").args(request.split(' ')).current_dir(sandbox.path("")).output();
    assert!(made.unwrap().status.success());
    let server = Server::start(&sandbox, &["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let output = client(server.port.to_string()).env("PGPASSWORD", "sesame").output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    lines.iter().for_each(|line| assert!(printed.contains(line), "{line:?} is not in:\n{printed}"));
    assert!(!printed.contains("ERROR"), "{printed}");
}

fn psql(settings: &str, commands: &[&str]) -> Command {
    let mut psql = Command::new("psql");
    psql.args(["-XA", &format!("host=127.0.0.1 user=reader {settings}")]);
    psql.args(commands.iter().flat_map(|command| ["-c", command]));
    psql
}

#[test]
#[ignore = "needs psql"]
fn psql_describes_tables_and_queries_history() {
    let commands = [r"\d", r"\d orders", r"\d+ history.orders", "SELECT count(*) AS versions FROM history.orders"];
    let lines =
        ["public|customers|table", "Table \"public.orders\"", "_valid_to|timestamp with time zone", "versions\n10"];
    prints(|port| psql(&format!("port={port} sslmode=require"), &commands), &lines);
    prints(|port| psql(&format!("port={port} sslmode=disable"), &commands), &["takes only TLS"]);
}

#[test]
#[ignore = "needs Java and the JDBC driver"]
fn jdbc_reads_the_catalog_and_history() {
    let java = |port: String| {
        let mut java = Command::new("java");
        java.args(["-cp", "/usr/share/java/postgresql.jar"]);
        java.arg(project_file("tests/it/interfaces/programs/Jdbc.java")).arg(port);
        java
    };
    let lines = [
        "tables: customers orders\ncolumns: id int8 customer_id int8 item text amount numeric",
        "history: pending 59.90 paid 59.90 refunded 59.90",
        "as of a Timestamp: paid\nas of an OffsetDateTime: pending",
    ];
    prints(java, &lines);
}

#[test]
#[ignore = "needs SQLAlchemy"]
fn sqlalchemy_reflects_tables_and_queries_history() {
    for driver in ["psycopg", "psycopg2"] {
        let python = |port: String| {
            let mut python = Command::new("python3");
            python.arg(project_file("tests/it/interfaces/programs/reflect.py")).args([driver, &port]);
            python
        };
        let lines = [
            "tables: customers orders\nreflected: history.customers history.orders",
            "columns: id BIGINT customer_id BIGINT item TEXT amount NUMERIC status TEXT _position TEXT _changed_at TIMESTAMP\n",
            "history: pending paid refunded",
        ];
        prints(python, &lines);
    }
}
