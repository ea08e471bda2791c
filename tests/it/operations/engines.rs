//! Another engine, the `deltalake` crate, works on our tables between syncs.

use deltalake::DeltaTable;
use deltalake::operations::vacuum::VacuumMode;

use super::orders;
use crate::support::Sandbox;

const LAYERS: [&str; 3] = ["raw", "current", "history"];
const STORY: &str = "c(1,a)@1 c(2,a)@2 c(3,a)@3 | u(1,b)@4 | d(2)@5";

fn with_deltalake(sandbox: &Sandbox, layer: &str, act: impl AsyncFnOnce(DeltaTable)) {
    let url = url::Url::from_directory_path(sandbox.path(format!("warehouse/{layer}/orders"))).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async { act(deltalake::open_table(url).await.unwrap()).await });
}

#[test]
fn optimize_checkpoint_and_vacuum_change_nothing() {
    let sandbox = Sandbox::debezium("history = true");
    // Enough files for the ledger to need a segment, which the other engine knows nothing of.
    (0..40).for_each(|_| sandbox.deliver(&[]));
    sandbox.play(STORY);
    for layer in LAYERS {
        with_deltalake(&sandbox, layer, async |table| {
            let (table, optimized) = table.optimize().await.unwrap();
            assert!(optimized.num_files_removed > 1);
            deltalake::checkpoints::create_checkpoint(&table, None).await.unwrap();
            let vacuum = table.vacuum().with_retention_period(chrono::Duration::zero()).with_mode(VacuumMode::Full);
            assert!(!vacuum.with_enforce_retention_duration(false).await.unwrap().1.files_deleted.is_empty());
        });
    }
    sandbox.play("u(3,c)@6 u(2,late)@4");
    sandbox.run(&["maintain", "--retain", "0s"]);
    sandbox.run(&["verify"]);
    assert_eq!(orders(&sandbox), ["1,b,", "3,c,"]);
    assert_eq!(sandbox.sql("SELECT count(*) FROM raw.orders"), ["7"]);
}

#[test]
fn any_layer_catches_up_after_a_restore() {
    for layer in LAYERS {
        let sandbox = Sandbox::debezium("history = true");
        sandbox.play(STORY);
        with_deltalake(&sandbox, layer, async |table| drop(table.restore().with_version_to_restore(0).await.unwrap()));
        sandbox.play("u(3,c)@6");
        sandbox.run(&["verify"]);
        assert_eq!(orders(&sandbox), ["1,b,", "3,c,"], "{layer}");
        assert_eq!(sandbox.sql("SELECT count(*) FROM raw.orders"), ["6"], "{layer}");
    }
}

#[test]
fn after_an_update_syncs_go_on_verify_tells_and_rebuild_mends() {
    for layer in LAYERS {
        let sandbox = Sandbox::debezium("history = true");
        sandbox.play(STORY);
        with_deltalake(&sandbox, layer, async |table| {
            table.update().with_predicate("id = 1").with_update("v", "'edited'").await.unwrap();
        });
        sandbox.play("u(3,c)@6");
        assert_eq!(orders(&sandbox)[1], "3,c,");
        sandbox.fails(&["verify"], 1, &["differ", "rebuild"]);
        sandbox.run(&["rebuild"]);
        sandbox.run(&["verify"]);
    }
}

#[test]
fn vacuum_takes_stray_files_and_leaves_the_folders_of_other_tools() {
    let sandbox = Sandbox::debezium("");
    sandbox.play(STORY);
    let paths =
        ["stray.parquet", "_symlink_format_manifest/manifest"].map(|name| format!("warehouse/raw/orders/{name}"));
    paths.iter().for_each(|path| sandbox.write(path, ""));
    sandbox.run(&["maintain"]);
    assert!(sandbox.path(&paths[0]).exists());
    sandbox.run(&["maintain", "--retain", "0s"]);
    assert_eq!(paths.map(|path| sandbox.path(path).exists()), [false, true]);
}
