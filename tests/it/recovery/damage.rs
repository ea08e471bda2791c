//! Damage that leaves a table readable.

use crate::support::{Sandbox, events};

/// Turns `apple` into `Apple` in the file that holds it, and returns the file's name.
fn flip_a_bit(sandbox: &Sandbox, layer: &str) -> String {
    for entry in sandbox.path(format!("warehouse/{layer}/orders")).read_dir().unwrap() {
        let path = entry.unwrap().path();
        let mut bytes = std::fs::read(&path).unwrap_or_default();
        if let Some(place) = bytes.windows(5).position(|word| word == b"apple") {
            bytes[place] ^= 0x20;
            // As a new file, since two layers may share one.
            std::fs::remove_file(&path).unwrap();
            std::fs::write(&path, bytes).unwrap();
            return path.file_name().unwrap().to_string_lossy().into_owned();
        }
    }
    panic!("no file of {layer} holds the value");
}

#[test]
fn a_damaged_file_is_named_and_its_values_are_not_copied_on() {
    for layer in ["current", "raw"] {
        let sandbox = Sandbox::debezium("");
        sandbox.play("c(1,apple)@1");
        // From here its checksum is read from a checkpoint.
        sandbox.run(&["maintain"]);
        sandbox.play("c(2,pear)@2");
        let name = flip_a_bit(&sandbox, layer);
        for command in ["verify", "maintain"] {
            sandbox.fails(&[command], 1, &[&name, "is damaged", "backup"]);
        }
        if layer == "raw" {
            sandbox.fails(&["rebuild"], 1, &[&name, "is damaged"]);
        } else {
            sandbox.run(&["rebuild"]);
            sandbox.run(&["verify"]);
        }
        assert_eq!(sandbox.sql("SELECT v FROM orders ORDER BY id"), ["apple", "pear"]);
    }
}

#[test]
fn history_and_queries_check_the_pages_that_they_read() {
    let sandbox = Sandbox::debezium("history = true");
    sandbox.play("c(1,apple)@1");
    let name = flip_a_bit(&sandbox, "history");
    sandbox.fails(&["sql", "SELECT v FROM history.orders"], 1, &[&name, "is damaged", "backup"]);
    sandbox.deliver(&events("u(1,pear)@2"));
    sandbox.fails(&["sync"], 1, &[&name, "is damaged", "silt rebuild"]);
    sandbox.run(&["rebuild"]);
    assert_eq!(sandbox.sql("SELECT v FROM history.orders ORDER BY _position"), ["apple", "pear"]);
}

#[test]
fn a_merge_stops_at_a_key_that_has_two_rows() {
    let sandbox = Sandbox::debezium("");
    sandbox.play("c(1,apple)@1");
    let folder = sandbox.path("warehouse/current/orders");
    let commit = |version: u32| folder.join(format!("_delta_log/{version:020}.json"));
    let actions = std::fs::read_to_string(commit(0)).unwrap();
    let mut add: serde_json::Value = serde_json::from_str(actions.lines().last().unwrap()).unwrap();
    std::fs::copy(folder.join(add["add"]["path"].as_str().unwrap()), folder.join("twin.parquet")).unwrap();
    add["add"]["path"] = "twin.parquet".into();
    std::fs::write(commit(1), add.to_string()).unwrap();
    sandbox.deliver(&events("u(1,pear)@2"));
    sandbox.fails(&["sync"], 1, &["two live rows", "silt rebuild"]);
    sandbox.run(&["rebuild"]);
    assert_eq!(sandbox.sql("SELECT v FROM orders"), ["pear"]);
}
