use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};

use super::SUMMARY;
use crate::lake::store::{Local, Remote, Store};
use crate::lake::{Lake, Layer, Table};

fn bucket() -> Arc<dyn Store> {
    Arc::new(Remote::new(Arc::new(object_store::memory::InMemory::new()), "memory://"))
}

/// Commits `id` as the table's only row.
fn replace_rows(lake: &Lake, id: i64) -> Table {
    let table = lake.open(Layer::Current, "t").unwrap();
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![id]));
    let rows = RecordBatch::try_from_iter_with_nullable([("id", ids, true)]).unwrap();
    let mut draft = table.draft().unwrap();
    draft.set_schema(rows.schema());
    let mut writer = draft.writer(rows.schema());
    writer.write(&rows).unwrap();
    draft.remove(&table.files());
    draft.add(writer.finish().unwrap());
    draft.commit("WRITE").unwrap()
}

/// The table's next version, and the ids that its statistics show.
fn seen_by(lake: &Lake) -> (u64, Vec<i64>) {
    let table = lake.open(Layer::Current, "t").unwrap();
    (table.next_version(), table.files().iter().filter_map(|file| file.stats().min("id")?.as_i64()).collect())
}

fn delete_folder(store: &dyn Store) {
    store
        .delete(&store.list("current/t", "").unwrap().into_iter().map(|entry| entry.path).collect::<Vec<_>>())
        .unwrap();
}

fn summary(store: &dyn Store) -> String {
    String::from_utf8_lossy(&store.read(&format!("raw/t/{SUMMARY}")).unwrap()).into_owned()
}

#[test]
fn what_others_do_to_a_kept_table_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    for store in [bucket(), Arc::new(Local::new(folder.path().to_owned()))] {
        let process = || Lake::new(store.clone());
        let keeper = process();
        let check = |expected: (u64, Vec<i64>)| {
            assert_eq!([seen_by(&process()), seen_by(&keeper)], [expected.clone(), expected]);
            keeper.remember("t", &[&keeper.open(Layer::Current, "t").unwrap()]);
        };
        keeper.remember("t", &[&replace_rows(&keeper, 1)]);
        delete_folder(store.as_ref());
        replace_rows(&process(), 2);
        check((1, vec![2]));
        replace_rows(&process(), 3);
        check((2, vec![3]));
        replace_rows(&process(), 4).scrub(|_| Ok(Vec::new())).unwrap();
        check((4, vec![4]));
        delete_folder(store.as_ref());
        check((0, vec![]));
    }
}

#[test]
fn a_new_process_reads_no_commit_that_the_summary_covers() {
    let (store, first) = (bucket(), "current/t/_delta_log/00000000000000000000.json");
    let lake = Lake::new(store.clone());
    replace_rows(&lake, 1);
    lake.remember("t", &[&replace_rows(&lake, 2)]);
    store.put(first, b"not a commit").unwrap();
    assert_eq!(seen_by(&Lake::new(store.clone())), (2, vec![2]));
    // It must still be there, since other readers need it.
    store.delete(&[first.to_owned()]).unwrap();
    assert!(Lake::new(store).open(Layer::Current, "t").is_err());
}

#[test]
fn a_slow_run_cannot_bring_scrubbed_values_back() {
    for has_summary in [false, true] {
        let store = bucket();
        let (slow, other) = (Lake::new(store.clone()), Lake::new(store.clone()));
        if has_summary {
            slow.remember("t", &[&replace_rows(&slow, 1_234_567_890_123)]);
            assert!(summary(store.as_ref()).contains("1234567890123"));
        }
        let before = replace_rows(&slow, 1_234_567_890_123);
        replace_rows(&other, 5).scrub(|_| Ok(Vec::new())).unwrap();
        slow.remember("t", &[&before]);
        assert!(!summary(store.as_ref()).contains("1234567890123"));
        slow.remember("t", &[&replace_rows(&slow, 6)]);
        assert!(summary(store.as_ref()).contains("current/t"));
    }
}
