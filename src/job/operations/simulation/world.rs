//! A project on a simulated bucket, a feed for it, and the model that its tables must equal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::datatypes::Schema;
use fastrand::Rng;

use super::database::{self, Database};
use super::store::{Bucket, Client, Plan};
use crate::Project;
use crate::change::types;
use crate::config::Config;
use crate::lake::store::Remote;
use crate::lake::{Fragment, Lake, Layer};

pub const DAY_MICROS: i64 = 86_400_000_000;
/// 2026-01-01.
const START_MICROS: i64 = 20_454 * DAY_MICROS;
const KEYS: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    History,
    CopyOnWrite,
    ShortRaw,
}

pub struct World {
    pub bucket: Arc<Bucket>,
    folder: tempfile::TempDir,
    kind: Kind,
    pub database: Option<Database>,
    files: u32,
    /// By position: the key, and whether the event deletes it. Each value is `v` and the position.
    events: BTreeMap<u32, (u32, bool)>,
    /// The position of every good line, and the number of bad ones.
    delivered: Vec<u32>,
    bad_lines: usize,
}

impl World {
    pub fn new(kind: Kind, unconditional: Option<&'static str>) -> Self {
        let settings = match kind {
            Kind::History => "history = true",
            Kind::CopyOnWrite => "history = true\nwrite = 'copy-on-write'",
            Kind::ShortRaw => "retain_raw = '1d'",
        };
        let config = format!(
            "warehouse = 'unused'\n[sources.shop]\nformat = 'rows'\npath = 'inbox'\nop = 'op'\nposition = ['lsn']\n\
             on_error = 'quarantine'\n[tables.orders]\nsource = 'shop'\nkey = ['id']\n{settings}"
        );
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("silt.toml"), config).unwrap();
        std::fs::create_dir(folder.path().join("inbox")).unwrap();
        let bucket = Arc::new(Bucket::new(START_MICROS, unconditional));
        Self {
            bucket,
            folder,
            kind,
            database: None,
            files: 0,
            events: BTreeMap::new(),
            delivered: Vec::new(),
            bad_lines: 0,
        }
    }

    pub fn with_database(self) -> Self {
        let config = self.folder.path().join("silt.toml");
        std::fs::write(&config, format!("{}\n{}", std::fs::read_to_string(&config).unwrap(), database::CONFIG))
            .unwrap();
        std::fs::create_dir(self.folder.path().join("db")).unwrap();
        Self { database: Some(Database::default()), ..self }
    }

    pub fn pass(&self, micros: i64) {
        self.bucket.now.fetch_add(micros, Ordering::SeqCst);
    }

    /// A new process.
    pub fn start(&self, client: Client) -> Project {
        let bucket = self.bucket.clone();
        let store = Arc::new(Remote::new(Arc::new(client), "sim://bucket"));
        let lake = Lake { clock: Arc::new(move || bucket.now.load(Ordering::SeqCst)), ..Lake::new(store) };
        Project::over(Config::load(&self.folder.path().join("silt.toml")).unwrap(), lake).unwrap()
    }

    pub fn start_healthy(&self) -> Project {
        self.start(Client::new(&self.bucket, Plan::default(), 0))
    }

    /// Adds a file of events in no order, some of them repeats and some lines bad.
    pub fn deliver(&mut self, random: &mut Rng) {
        self.database.iter_mut().for_each(|database| database.deliver(self.folder.path(), random));
        let mut text = String::new();
        for _ in 0..random.usize(1..6) {
            let position = random.u32(1..self.files * 4 + 12);
            let (key, deletes) = *self.events.entry(position).or_insert((random.u32(..KEYS), random.u8(..5) == 0));
            let op = if deletes { "d" } else { "u" };
            text += &format!("{{\"op\":\"{op}\",\"lsn\":{position},\"id\":{key},\"v\":\"v{position}\"}}\n");
            self.delivered.push(position);
        }
        if random.u8(..6) == 0 {
            text += "not a record\n";
            self.bad_lines += 1;
        }
        self.files += 1;
        std::fs::write(self.folder.path().join(format!("inbox/{}.jsonl", self.files)), text).unwrap();
    }

    /// Restarts, syncs, and says how the tables differ from the model.
    pub fn check(&self) -> Result<(), String> {
        let project = self.start_healthy();
        let _ = project.sync().into_result().map_err(|error| format!("the sync after the restart failed: {error}"))?;
        self.database.iter().try_for_each(|database| database.check(&project))?;
        let (mut current, mut versions) = (BTreeMap::new(), Vec::new());
        for (position, &(key, deletes)) in &self.events {
            let closed = if deletes { current.remove(&key) } else { current.insert(key, position) };
            versions.extend(closed.map(|position| format!("{key} v{position} false")));
        }
        versions.extend(current.iter().map(|(key, position)| format!("{key} v{position} true")));
        let read =
            |layer, name, columns: &[&str]| rows(&project, layer, name, columns).map_err(|error| error.to_string());
        let expected = current.iter().map(|(key, position)| format!("{key} v{position}"));
        compare("current", read(Layer::Current, "orders", &["id", "v"])?, expected.collect())?;
        if self.kind == Kind::ShortRaw {
            let lines = read(Layer::Raw, "orders", &["_input", "_line"])?;
            let distinct = lines.iter().cloned().collect::<std::collections::BTreeSet<_>>();
            compare("raw", lines, distinct.into_iter().collect())?;
        } else {
            compare("history", read(Layer::History, "orders", &["id", "v", "_is_current"])?, versions)?;
            compare("raw", read(Layer::Raw, "orders", &["lsn"])?, self.delivered.iter().map(u32::to_string).collect())?;
        }
        compare("rejected", read(Layer::Rejected, "shop", &["tables"])?, vec!["orders".to_owned(); self.bad_lines])
    }
}

pub fn rows(project: &Project, layer: Layer, name: &str, columns: &[&str]) -> crate::Result<Vec<String>> {
    let table = project.lake.open(layer, name)?;
    let fields = columns.iter().filter_map(|name| table.schema().field_with_name(name).ok().cloned());
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let mut rows = Vec::new();
    for batch in Fragment::read_all(&table.fragments(&table.files())?, &schema)? {
        let texts = batch.columns().iter().map(types::to_text).collect::<crate::Result<Vec<_>>>()?;
        let line = |row| texts.iter().map(|text| text.value(row)).collect::<Vec<_>>().join(" ");
        rows.extend((0..batch.num_rows()).map(line));
    }
    Ok(rows)
}

pub fn compare(layer: &str, mut found: Vec<String>, mut expected: Vec<String>) -> Result<(), String> {
    found.sort();
    expected.sort();
    if found == expected { Ok(()) } else { Err(format!("{layer} has {found:?}\nand not {expected:?}")) }
}
