//! Snapshots in any order, in parts and corrected, and resyncs among changes, against plain models.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;

use super::model::{Tables, Value};
use super::through_storage::stored;
use crate::Project;
use crate::lake::{Lake, store};

type Rows = BTreeMap<i64, [Value; 2]>;

const DAY: i64 = 86_400;
/// 2026-03-01, in days.
const FIRST_NIGHT: i64 = 20_513;

struct Warehouse {
    folder: tempfile::TempDir,
    project: Project,
    seed: u64,
}

impl Warehouse {
    fn new(seed: u64, source: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = format!(
            "warehouse = 'w'\nsources.shop = {{ path = 'inbox', {source} }}\n\
             tables.orders = {{ source = 'shop', key = 'id', history = true, types.id = '{}' }}",
            ["bigint", "text"][seed as usize % 2]
        );
        std::fs::create_dir(folder.path().join("inbox")).unwrap();
        std::fs::write(folder.path().join("silt.toml"), config).unwrap();
        Self { project: Project::open(folder.path().join("silt.toml")).unwrap(), folder, seed }
    }

    fn write(&self, name: &str, text: &str) -> String {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(Path::new(""))).unwrap();
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    fn after(&self, report: crate::Report) -> Tables {
        report.into_result().map(drop).unwrap_or_else(|error| panic!("seed {}: {error}", self.seed));
        stored(&Lake::new(store::connect("w", self.folder.path(), &Default::default()).unwrap()))
    }
}

fn random_row(random: &mut Rng) -> [Value; 2] {
    [2, 1].map(|choices| Some(random.u8(..=choices)).filter(|&n| n > 0).map(|n| char::from(b'a' + n).to_string()))
}

fn random_rows(random: &mut Rng, keys: impl Iterator<Item = i64>) -> Rows {
    let mut rows: Rows = keys.map(|key| (key, random_row(random))).collect();
    rows.retain(|_, _| random.u8(..4) > 0);
    rows
}

fn fields(key: i64, [v, big]: &[Value; 2]) -> String {
    format!("{key},{},{}\n", v.as_deref().unwrap_or_default(), big.as_deref().unwrap_or_default())
}

fn csv(rows: &Rows) -> String {
    rows.iter().fold("id,v,big\n".to_owned(), |text, (key, row)| text + &fields(*key, row))
}

/// What comparing each night with the one before gives.
fn compare(nights: &BTreeMap<i64, Vec<Rows>>) -> Tables {
    let (mut tables, mut open) = (Tables::default(), BTreeMap::<i64, ([Value; 2], i64)>::new());
    for (night, parts) in nights {
        let (time, rows) = ((FIRST_NIGHT + night) * DAY, parts.iter().flatten().collect::<BTreeMap<_, _>>());
        let closed = open.extract_if(.., |key, (row, _)| rows.get(key) != Some(&&*row));
        tables.history.extend(closed.map(|(key, (row, from))| (key, from, Some(time), row)));
        for (key, row) in rows {
            open.entry(*key).or_insert((row.clone(), time));
        }
    }
    tables.history.extend(open.iter().map(|(key, (row, from))| (*key, *from, None, row.clone())));
    tables.current.extend(open.into_iter().map(|(key, (row, from))| (key, row, from, false)));
    tables.sorted()
}

#[test]
fn snapshots_give_the_same_tables_however_they_are_delivered() {
    for seed in super::seeds(16) {
        let (random, warehouse) = (&mut Rng::with_seed(seed), Warehouse::new(seed, "format = 'snapshot'"));
        let (mut nights, keys_in_part) = (BTreeMap::<i64, Vec<Rows>>::new(), random.i64(1..30));
        for _ in 0..10 {
            for _ in 0..random.usize(1..3) {
                // Another night, another part of one, or a part again with other rows.
                let night = random.i64(0..6);
                let parts = nights.entry(night).or_default();
                let part = random.usize(..=parts.len());
                let rows = random_rows(random, (0..keys_in_part).map(|key| key * 100 + part as i64));
                warehouse.write(&format!("inbox/2026-03-0{}/orders_part_{part}.csv", night + 1), &csv(&rows));
                parts.splice(part..parts.len().min(part + 1), [rows]);
            }
            assert_eq!(warehouse.after(warehouse.project.sync()), compare(&nights), "seed {seed}");
        }
        assert_eq!(warehouse.after(warehouse.project.rebuild()), compare(&nights), "seed {seed}");
        if seed.is_multiple_of(4) {
            warehouse.after(warehouse.project.verify());
        }
    }
}

#[test]
fn a_resync_outranks_exactly_the_changes_up_to_the_highest_that_it_found() {
    for seed in super::seeds(12) {
        let (random, source) = (&mut Rng::with_seed(seed), "format = 'rows', op = 'op', position = 'lsn'");
        let warehouse = Warehouse::new(seed, source);
        let (mut changes, mut copy, mut floor) = (BTreeMap::<i64, (i64, Option<[Value; 2]>)>::new(), Rows::new(), -1);
        for run in 0..10 {
            let mut text = "op,lsn,id,v,big\n".to_owned();
            for _ in 0..random.usize(1..25) {
                // Positions overlap from run to run, so some changes are late and some come again.
                let (lsn, key, row) = (run * 15 + random.i64(0..40), random.i64(0..20), random_row(random));
                let (key, row) = changes.entry(lsn).or_insert((key, (lsn % 5 > 0).then_some(row)));
                text += &format!(
                    "{},{lsn},{}",
                    if row.is_some() { 'u' } else { 'd' },
                    fields(*key, &row.clone().unwrap_or_default())
                );
            }
            warehouse.write(&format!("inbox/{run}.csv"), &text);
            let report = if random.u8(..3) == 0 {
                (copy, floor) = (random_rows(random, 0..20), changes.keys().copied().max().unwrap());
                warehouse.project.resync(Some(&warehouse.write("export.csv", &csv(&copy)))).unwrap()
            } else {
                warehouse.project.sync()
            };
            let mut expected = copy.clone();
            for (key, row) in changes.range(floor + 1..).map(|(_, change)| change) {
                expected.remove(key);
                expected.extend(row.clone().map(|row| (*key, row)));
            }
            let tables = warehouse.after(report);
            let open = tables.history.into_iter().filter(|(_, _, to, _)| to.is_none());
            assert_eq!(open.map(|(key, .., row)| (key, row)).collect::<Rows>(), expected, "seed {seed}");
            assert_eq!(
                tables.current.into_iter().map(|(key, row, ..)| (key, row)).collect::<Rows>(),
                expected,
                "seed {seed}"
            );
        }
        if seed.is_multiple_of(4) {
            warehouse.after(warehouse.project.verify());
        }
    }
}
