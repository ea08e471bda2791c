//! The shape of the source tree.

use std::path::Path;

const ORDER: [&str; 13] = [
    "change", "config", "lake", "source", "format", "raw", "manifest", "ingest", "merge", "query", "cluster", "job",
    "cli",
];

fn check(path: &Path, later: &[&str]) {
    if path.is_dir() {
        // Tests may drive the whole product.
        let children = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
        return children.filter(|child| !child.ends_with("tests")).for_each(|child| check(&child, later));
    }
    let text = std::fs::read_to_string(path).unwrap();
    for module in later {
        assert!(!text.contains(&format!("crate::{module}::")), "{} imports {module}", path.display());
    }
}

#[test]
fn modules_import_only_those_before_them() {
    for (place, module) in ORDER.iter().enumerate() {
        check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module), &ORDER[place + 1..]);
    }
}
