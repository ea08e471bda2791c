//! A project in a temporary folder, driven through the real binary.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use deltalake::arrow::util::display::array_value_to_string;
use deltalake::datafusion::prelude::SessionContext;
use serde_json::{Value, json};

/// The time of the event at position zero: 2026-01-01.
pub const START_MS: i64 = 1_767_225_600_000;
pub const UNSENT: &str = "__debezium_unavailable_value";

pub struct Sandbox {
    folder: tempfile::TempDir,
    delivered: std::cell::Cell<u32>,
    pub environment: Vec<(String, String)>,
}

impl Sandbox {
    /// One source, `shop`, that reads `inbox`, and one table, `orders`. Both arguments are lines of TOML.
    pub fn new(source: &str, table: &str) -> Self {
        let environment = vec![
            ("SILT_MASK_KEY".into(), "a key for tests".into()),
            ("AWS_EC2_METADATA_DISABLED".into(), "true".into()),
        ];
        let sandbox = Self { folder: tempfile::tempdir().unwrap(), delivered: 0.into(), environment };
        std::fs::create_dir(sandbox.path("inbox")).unwrap();
        sandbox.configure(source, table);
        sandbox
    }

    /// A Debezium source and a table keyed by `id`.
    pub fn debezium(table: &str) -> Self {
        Self::new("format = 'debezium'", &format!("key = ['id']\n{table}"))
    }

    pub fn configure(&self, source: &str, table: &str) {
        let config = format!(
            "warehouse = 'warehouse'\n[sources.shop]\npath = 'inbox'\n{source}\n[tables.orders]\nsource = 'shop'\n{table}\n"
        );
        self.write("silt.toml", config);
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Puts events in the inbox as a new JSON Lines file.
    pub fn deliver(&self, events: &[Value]) {
        self.delivered.set(self.delivered.get() + 1);
        self.write(&format!("inbox/{:05}.jsonl", self.delivered.get()), json_lines(events));
    }

    /// Delivers each run of a story and syncs it.
    pub fn play(&self, story: &str) {
        for run in story.split('|') {
            self.deliver(&events(run));
            self.run(&["sync"]);
        }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_silt"));
        command.args(arguments).current_dir(self.folder.path()).envs(self.environment.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run_with_input(&self, arguments: &[&str], input: &[u8], status: i32) -> Output {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            output.status.code(),
            Some(status),
            "silt {arguments:?}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        output
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub fn run(&self, arguments: &[&str]) -> String {
        String::from_utf8(self.run_with_input(arguments, b"", 0).stdout).unwrap()
    }

    /// Runs a command that must exit with `status`, and checks that standard error has each phrase.
    pub fn fails(&self, arguments: &[&str], status: i32, phrases: &[&str]) -> String {
        let error = String::from_utf8(self.run_with_input(arguments, b"", status).stderr).unwrap();
        phrases.iter().for_each(|phrase| assert!(error.contains(phrase), "{phrase:?} is not in: {error}"));
        error
    }

    /// The rows of a query, as lines of CSV.
    pub fn sql(&self, query: &str) -> Vec<String> {
        self.run(&["sql", "--format", "csv", "--verbatim", query]).lines().skip(1).map(str::to_owned).collect()
    }

    /// The rows of a query over one table, named `t`, as the `deltalake` crate's own reader sees it.
    pub fn read_with_deltalake(&self, table: &str, query: &str) -> Vec<String> {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let table =
                deltalake::open_table(url::Url::from_directory_path(self.path("warehouse").join(table)).unwrap())
                    .await
                    .unwrap();
            let session = SessionContext::new();
            session.register_table("t", table.table_provider().await.unwrap()).unwrap();
            let batches = session.sql(query).await.unwrap().collect().await.unwrap();
            let row = |batch: &arrow::array::RecordBatch, row| {
                batch
                    .columns()
                    .iter()
                    .map(|column| array_value_to_string(column, row).unwrap())
                    .collect::<Vec<_>>()
                    .join(",")
            };
            batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index))).collect()
        })
    }
}

pub fn project_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

pub fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => drop(std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

pub fn json_lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

/// A PostgreSQL change to `orders`, whose time is `position` seconds after the start.
pub fn envelope(op: &str, position: i64, row: Value) -> Value {
    let source = json!({
        "connector": "postgresql", "db": "shop", "schema": "public", "table": "orders", "snapshot": "false",
        "ts_ms": START_MS + 1000 * position, "lsn": position, "sequence": format!("[\"{position}\",\"{position}\"]"),
    });
    let (before, after) = if op == "d" { (row, Value::Null) } else { (Value::Null, row) };
    json!({ "before": before, "after": after, "source": source, "op": op })
}

/// Changes to a table `(id, v, big)`, written as `c(1,a)@10 u(1,b,~)@20 d(1)@30 t()@40`. `~` is not sent and `-` is null.
pub fn events(story: &str) -> Vec<Value> {
    let event = |word: &str| {
        let (op, rest) = word.split_once('(').unwrap();
        let (fields, position) = rest.split_once(")@").unwrap();
        let field = |place| {
            fields.split(',').nth(place).filter(|text| *text != "-").map(|text| if text == "~" { UNSENT } else { text })
        };
        let row = field(0)
            .and_then(|id| id.parse::<i64>().ok())
            .map(|id| json!({ "id": id, "v": field(1), "big": field(2) }));
        envelope(op, position.parse().unwrap(), row.into())
    };
    story.split_whitespace().map(event).collect()
}

/// A MySQL change to `orders`, `second` seconds after the start. `source` adds to its place in the log, or changes it.
pub fn binlog(op: &str, second: i64, row: Value, source: Value) -> Value {
    let mut event = envelope(op, 0, row);
    event["source"] = json!({
        "connector": "mysql", "db": "shop", "table": "orders", "ts_ms": START_MS + 1000 * second,
        "server_id": 1, "file": "binlog.000007", "pos": 10 * second, "row": 0,
    });
    event["source"].as_object_mut().unwrap().extend(source.as_object().cloned().unwrap_or_default());
    event
}

/// Checks a fresh project after each way of delivering the events: at once, and one by one forwards, backwards and
/// from the middle on.
pub fn in_every_order(events: &[Value], project: impl Fn() -> Sandbox, check: impl Fn(&Sandbox)) {
    let singly: Vec<&[Value]> = events.chunks(1).collect();
    let (early, late) = singly.split_at(singly.len() / 2);
    let orders = [vec![events], singly.clone(), singly.iter().rev().copied().collect(), [late, early].concat()];
    for (place, runs) in orders.into_iter().enumerate() {
        println!("order {place}");
        let sandbox = project();
        for run in runs {
            sandbox.deliver(run);
            sandbox.run(&["sync"]);
        }
        check(&sandbox);
        if place == 2 {
            sandbox.run(&["verify"]);
        }
    }
}
