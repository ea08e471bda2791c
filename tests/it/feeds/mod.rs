//! Feeds and files.

mod deletes;
mod delta;
mod delta_protocol;
mod evidence;
mod files;
mod identity;
mod inference;
mod order;
mod parquet_types;
mod settings;

use serde_json::Value;

use crate::support::{Sandbox, json_lines};

/// A table keyed by `id`, verified after a sync of each file in turn.
fn synced(source: &str, table: &str, files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new(source, &format!("key = ['id']\n{table}"));
    for (name, content) in files {
        sandbox.write(&format!("inbox/{name}"), content);
        sandbox.run(&["sync"]);
    }
    sandbox.run(&["verify"]);
    sandbox
}

/// The same for runs of JSON records.
fn synced_runs(source: &str, table: &str, runs: &[&[Value]]) -> Sandbox {
    let files: Vec<_> =
        runs.iter().enumerate().map(|(run, records)| (format!("{run}.jsonl"), json_lines(records))).collect();
    synced(source, table, &files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect::<Vec<_>>())
}

/// An object with some more fields.
fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn rows(sandbox: &Sandbox) -> Vec<String> {
    sandbox.sql("SELECT id, v FROM orders ORDER BY id")
}

/// Checks that a sync of one file fails, with each phrase in its message.
fn refused(source: &str, name: &str, content: impl AsRef<[u8]>, phrases: &[&str]) -> String {
    let sandbox = Sandbox::new(source, "key = ['id']");
    sandbox.write(&format!("inbox/{name}"), content);
    sandbox.fails(&["sync"], 1, phrases)
}
