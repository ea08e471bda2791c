//! The stored format. `tests/frozen/v1` is a warehouse that every later version must be able to go on with.

use std::path::Path;

use crate::support::{Sandbox, copy_folder, project_file};

const FROZEN: &str = "tests/frozen/v1";
const KEYS: u32 = 40;

/// The input that the frozen warehouse has read, run by run. It must never change: a file is known by its bytes.
fn runs() -> [Vec<(String, String)>; 2] {
    let file = |name: &str, rows: &str| (format!("inbox/{name}.csv"), format!("op,lsn,at,id,email,total\n{rows}"));
    // One file for each key is more than the ledger keeps in the log, so it has a segment too.
    let insert = |n| file(&format!("load-{n}"), &format!("c,{n},2026-01-01,k{n},user{n}@example.com,{n}.50\n"));
    let changes = "u,110,2026-01-05,k1,user1@example.com,100\nd,120,2026-01-06,k2,,\n";
    [(1..=KEYS).map(insert).collect(), vec![file("changes", changes)]]
}

fn project() -> Sandbox {
    let mut sandbox = Sandbox::new(
        "format = 'rows'\nop = 'op'\nposition = ['lsn']\ntime = 'at'",
        "key = ['id']\nhistory = true\nmask = { email = 'hash' }",
    );
    sandbox.environment.push(("SILT_MASK_KEY".into(), "frozen".into()));
    sandbox
}

fn holds(folder: &Path, wanted: &str) -> bool {
    folder.read_dir().unwrap().any(|entry| entry.unwrap().file_name().to_string_lossy().contains(wanted))
}

#[test]
fn a_warehouse_of_format_version_one_goes_on() {
    let sandbox = project();
    copy_folder(&project_file(FROZEN), &sandbox.path("warehouse"));
    let parts = [
        ("current/orders", "deletion_vector"),
        ("history/orders", "deletion_vector"),
        ("raw/orders/_delta_log", ".checkpoint."),
        ("raw/orders/_silt", "ledger"),
    ];
    for (folder, name) in parts {
        assert!(holds(&sandbox.path("warehouse").join(folder), name), "{folder} has no {name}");
    }
    sandbox.run(&["verify"]);

    // These files have new times, as they would after a move to another machine, and must not be read again.
    runs().concat().iter().for_each(|(name, text)| sandbox.write(name, text));
    let report: serde_json::Value = serde_json::from_str(&sandbox.run(&["sync", "--json"])).unwrap();
    assert_eq!(report["tables"][0]["read"], 0, "{report}");

    // A late update, one that loses to a delete, a delete, and a new key with an address that is already hashed.
    let more = "u,105,2026-01-03,k1,user1@example.com,50\nu,115,2026-01-04,k2,user2@example.com,60\n\
                d,130,2026-01-07,k3,,\nc,140,2026-01-08,k0,user4@example.com,0.25\n";
    let (name, text) = &runs()[1][0];
    sandbox.write(name, format!("{text}{more}"));
    let report: serde_json::Value = serde_json::from_str(&sandbox.run(&["sync", "--json"])).unwrap();
    assert_eq!(report["tables"][0]["merged"]["events"], 4, "{report}");

    let check = || {
        sandbox.run(&["verify"]);
        let totals = "SELECT count(id), count(DISTINCT email), sum(total) FROM t";
        assert_eq!(sandbox.read_with_deltalake("current/orders", totals), ["39,38,932.75"]);
        let versions =
            "SELECT total, date_part('day', _valid_to) FROM history.orders WHERE id = 'k1' ORDER BY _position";
        assert_eq!(sandbox.sql(versions), ["1.50,3", "50.00,5", "100.00,"]);
    };
    check();
    sandbox.run(&["maintain", "--retain", "0s"]);
    check();
}

#[test]
#[ignore = "writes the frozen warehouse, once for each version of the format"]
fn freeze() {
    assert!(!project_file(FROZEN).exists(), "a frozen warehouse is never written again");
    let sandbox = project();
    for (run, files) in runs().iter().enumerate() {
        files.iter().for_each(|(name, text)| sandbox.write(name, text));
        sandbox.run(&["sync"]);
        if run == 0 {
            sandbox.run(&["maintain"]);
        }
    }
    copy_folder(&sandbox.path("warehouse"), &project_file(FROZEN));
}
