//! A flipped bit that leaves a data file readable.

use crate::support::Sandbox;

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
