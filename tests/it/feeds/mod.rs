//! Feeds and files.

mod delta;
mod delta_protocol;
mod files;
mod inference;
mod order;
mod parquet_types;
mod settings;

use crate::support::Sandbox;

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

fn rows(sandbox: &Sandbox) -> Vec<String> {
    sandbox.sql("SELECT id, v FROM orders ORDER BY id")
}

/// Checks that a sync of one file fails, with each phrase in its message.
fn refused(source: &str, name: &str, content: impl AsRef<[u8]>, phrases: &[&str]) -> String {
    let sandbox = Sandbox::new(source, "key = ['id']");
    sandbox.write(&format!("inbox/{name}"), content);
    sandbox.fails(&["sync"], 1, phrases)
}
