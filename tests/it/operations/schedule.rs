use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::Duration;

use super::orders;
use crate::support::{Sandbox, events};

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

/// Asks until the answer has the phrase, and returns that answer.
fn await_answer(address: &str, path: &str, phrase: &str) -> String {
    let mut answer = String::new();
    for _ in 0..2400 {
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        answer.clear();
        stream.read_to_string(&mut answer).unwrap();
        if answer.contains(phrase) {
            return answer;
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    panic!("{phrase:?} never came: {answer}");
}

/// Starts `silt run`, and returns the address of its metrics too.
fn start(sandbox: &Sandbox) -> (Running, String) {
    let mut running = Running(sandbox.command(&["run", "--metrics", "127.0.0.1:0"]).spawn().unwrap());
    let mut line = String::new();
    BufReader::new(running.0.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    (running, line.split('/').nth(2).unwrap().to_owned())
}

#[test]
fn the_metrics_show_what_a_stopped_table_has_left_on_its_server() {
    let sandbox = Sandbox::debezium("");
    let source = "format = 'rows'\nurl = 'sqlite://shop.db'\ntable = 'log'\nposition = 'seq'";
    let table = "source = 'shop'\nkey = 'id'\nschedule = '50ms'";
    sandbox.write("silt.toml", format!("warehouse = 'w'\n[sources.shop]\n{source}\n[tables.orders]\n{table}"));
    let database = rusqlite::Connection::open(sandbox.path("shop.db")).unwrap();
    database.execute_batch("CREATE TABLE log (seq int, id int); INSERT INTO log VALUES (1, 1), (2, NULL)").unwrap();
    let (_running, address) = start(&sandbox);
    await_answer(&address, "/metrics", "silt_source_lag{table=\"orders\"} 2\n");
    database.execute_batch("UPDATE log SET id = seq").unwrap();
    await_answer(&address, "/metrics", "silt_source_lag{table=\"orders\"} 0\n");
}

#[test]
fn one_table_fails_and_recovers_while_another_goes_on_and_sigterm_ends_both() {
    let other = "[sources.crm]\nformat = 'rows'\npath = 'people'\n[tables.people]\nsource = 'crm'\nkey = ['id']";
    let sandbox = Sandbox::debezium(&format!("schedule = '50ms'\n{other}"));
    let (mut running, address) = start(&sandbox);
    let address = &address;

    assert!(await_answer(address, "/health", "failing: people\n").contains(" 503 "));
    sandbox.deliver(&events("c(1,a)@1 u(1,b)@2"));
    let metrics = await_answer(address, "/metrics", "silt_events_read_total{table=\"orders\"} 2\n");
    for sample in ["silt_errors_total{table=\"orders\"} 0", "silt_lag_seconds{table=\"orders\"}", "le=\"+Inf\"}"] {
        assert!(metrics.contains(sample), "{sample} is not in {metrics}");
    }
    sandbox.write("people/a.csv", "id,name\n1,Ada\n");
    await_answer(address, "/health", " 200 ");
    await_answer(address, "/other", " 404 ");

    Command::new("kill").arg(running.0.id().to_string()).status().unwrap();
    assert_eq!(running.0.wait().unwrap().code(), Some(0));
    assert_eq!(orders(&sandbox), ["1,b,"]);
}

#[test]
fn a_schedule_that_never_comes_and_a_bad_address_are_refused() {
    Sandbox::debezium("schedule = '0 0 30 2 *'").fails(&["run"], 2, &["never comes"]);
    Sandbox::debezium("").fails(&["run", "--metrics", "127.0.0.1:99999"], 2, &["cannot listen"]);
}

#[test]
fn a_run_finds_tables_takes_up_a_changed_config_and_keeps_the_old_one_if_that_is_bad() {
    let sandbox = Sandbox::debezium("");
    let configure = |more: &str| {
        let source = "format = 'debezium'\npath = 'inbox'\ntables = ['*']";
        let defaults = format!("key = 'id'\nschedule = '50ms'\n{more}");
        sandbox
            .write("silt.toml", format!("warehouse = 'warehouse'\n[sources.shop]\n{source}\n[defaults]\n{defaults}"));
    };
    configure("");
    let mut running = Running(sandbox.command(&["run", "--json"]).spawn().unwrap());
    let mut lines = BufReader::new(running.0.stderr.take().unwrap()).lines();
    let mut await_line = |phrase: &str| -> serde_json::Value {
        serde_json::from_str(&lines.by_ref().map(Result::unwrap).find(|line| line.contains(phrase)).unwrap()).unwrap()
    };
    sandbox.deliver(&events("c(1,a)@1"));
    let line = await_line("1 inserted");
    assert_eq!([&line["level"], &line["table"]], ["INFO", "orders"]);
    assert!(line["timestamp"].is_string());
    configure("histroy = true");
    assert!(await_line("old config stays")["message"].as_str().unwrap().contains("`histroy`"));
    sandbox.deliver(&events("c(2,a)@2"));
    await_line("1 inserted");
    configure("history = true");
    await_line("now in use");
    sandbox.deliver(&events("c(3,a)@3 c(4,a)@4"));
    await_line("2 inserted");
    assert_eq!(sandbox.sql("SELECT count(*) FROM history.orders"), ["4"]);
}
