//! A second source for the simulation: Debezium events of tables that nobody lists, most of which are quiet.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;
use serde_json::json;

use super::world::{compare, rows};
use crate::lake::Layer;
use crate::{ErrorKind, Project, Report};

pub const CONFIG: &str = "[sources.db]\nformat = 'debezium'\npath = 'db'\ntables = ['*']\n[defaults]\nkey = 'id'\n";
const ERASED: (&str, u32) = ("t0", 0);

#[derive(Default)]
pub struct Database {
    /// For each table, every delivery of an event: its position and its key. Each value is `v` and the position.
    events: BTreeMap<String, Vec<(u32, u32)>>,
    files: u32,
    /// Some job has tried to erase a key.
    pub must_erase: bool,
}

/// Does nothing until the table has events.
pub fn erase(project: &Project) -> Report {
    let erased = project.clone().only(&[ERASED.0]).and_then(|project| project.erase(&[ERASED.1.to_string()]));
    let is_too_early = |error: &crate::Error| error.message().contains("no events yet");
    erased.ok().filter(|report| !report.tables[0].error.as_ref().is_some_and(is_too_early)).unwrap_or_default()
}

/// Leaves the other tables and the search behind.
pub fn sync_one(project: &Project) -> Report {
    match project.clone().only(&["t1"]) {
        Ok(project) => project.sync(),
        Err(error) => {
            assert_ne!(error.kind(), ErrorKind::Stopped, "{error}");
            Report::default()
        }
    }
}

impl Database {
    /// Adds a file for one table. Later files have more tables to choose from.
    pub fn deliver(&mut self, folder: &Path, random: &mut Rng) {
        self.files += 1;
        let (table, mut text) = (format!("t{}", random.u32(..=(self.files / 6).min(3))), String::new());
        for _ in 0..random.usize(1..4) {
            let lsn = random.u32(1..self.files * 4 + 12);
            let source = json!({ "db": "db", "schema": "public", "table": table, "lsn": lsn, "ts_ms": lsn });
            text += &format!(
                "{}\n",
                json!({ "op": "u", "after": { "id": lsn % 5, "v": format!("v{lsn}") }, "source": source })
            );
            self.events.entry(table.clone()).or_default().push((lsn, lsn % 5));
        }
        std::fs::write(folder.join(format!("db/{}.jsonl", self.files)), text).unwrap();
    }

    /// Follows a sync.
    pub fn check(&self, project: &Project) -> Result<(), String> {
        if self.must_erase {
            let _ = erase(project).into_result().map_err(|error| format!("the erasure failed: {error}"))?;
        }
        let found = project.with_found().map_err(|error| error.to_string())?;
        let names = found.config.tables.values().filter(|table| table.is_found).map(|table| table.name.clone());
        compare("the manifest", names.collect(), self.events.keys().cloned().collect())?;
        for (table, events) in &self.events {
            let mut kept: Vec<_> =
                events.iter().filter(|(_, key)| !self.must_erase || (table.as_str(), *key) != ERASED).collect();
            kept.sort();
            let latest: BTreeMap<u32, u32> = kept.iter().map(|&&(lsn, key)| (key, lsn)).collect();
            let read = |layer| rows(project, layer, table, &["id", "v"]).map_err(|error| error.to_string());
            compare(table, read(Layer::Current)?, latest.iter().map(|(key, lsn)| format!("{key} v{lsn}")).collect())?;
            compare("raw", read(Layer::Raw)?, kept.iter().map(|(lsn, key)| format!("{key} v{lsn}")).collect())?;
        }
        Ok(())
    }
}
