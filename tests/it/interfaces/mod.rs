//! What people touch: `init`, `sql`, the server, the sample and the help.

mod clients;
mod commands;
mod init;
mod serve;
mod sql;

use crate::support::Sandbox;

/// A synced copy of `sample_data`.
fn sample() -> Sandbox {
    let (sandbox, source) = (Sandbox::debezium(""), project_file("sample_data"));
    std::fs::copy(source.join("silt.toml"), sandbox.path("silt.toml")).unwrap();
    for file in source.join("inbox").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), sandbox.path("inbox").join(file.file_name())).unwrap();
    }
    sandbox.run(&["sync"]);
    sandbox
}

fn project_file(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}
