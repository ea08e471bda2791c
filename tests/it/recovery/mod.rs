//! Finding out what is wrong with a table, and putting it right.

mod damage;
mod keys;
mod rejects;
mod types;
mod verify;

use crate::support::Sandbox;

const DEBEZIUM: &str = "format = 'debezium'";
const ROWS: &str = "format = 'rows'\nop = 'op'\nposition = 'lsn'";

/// Writes each file to the inbox in turn, and syncs it.
fn sync_files(sandbox: &Sandbox, files: &[(&str, &str)]) {
    for (name, text) in files {
        sandbox.write(&format!("inbox/{name}"), text);
        sandbox.run(&["sync"]);
    }
}
