//! What people touch: `init`, `sql`, the server, the sample and the help.

mod clients;
mod commands;
mod init;
mod manual;
mod serve;
mod sql;

use crate::support::{Sandbox, copy_folder, project_file};

/// A synced copy of `sample_data`.
fn sample() -> Sandbox {
    let (sandbox, source) = (Sandbox::debezium(""), project_file("sample_data"));
    std::fs::copy(source.join("silt.toml"), sandbox.path("silt.toml")).unwrap();
    copy_folder(&source.join("inbox"), &sandbox.path("inbox"));
    sandbox.run(&["sync"]);
    sandbox
}
