//! `init` on folders of dated files.

use crate::support::Sandbox;

fn config_for(files: &[(&str, &str)]) -> (Sandbox, String) {
    let sandbox = Sandbox::new("", "");
    sandbox.put(files);
    sandbox.run(&["init", "inbox", "--force"]);
    let config = std::fs::read_to_string(sandbox.path("silt.toml")).unwrap();
    (sandbox, config)
}

#[test]
fn dated_exports_need_no_flag() {
    let (first, second) = ("id,v,updated_at\n1,a,2026-01-01\n2,a,2026-01-01\n", "id,v,updated_at\n1,b,2026-03-02\n");
    for names in [
        ["orders_2026-03-01.csv", "orders_2026-03-02.csv"],
        ["orders/dt=2026-03-01/part-0.csv", "orders/dt=2026-03-02/part-0.csv"],
    ] {
        let (sandbox, config) = config_for(&[(names[0], first), (names[1], second)]);
        assert!(config.contains("\nformat = \"snapshot\"") && !config.contains("updated_at"), "{config}");
        assert_eq!(sandbox.after(&[]), ["1,b"]);
    }
}

#[test]
fn dated_changes_are_not_taken_for_exports() {
    let samples = [
        [("orders_2026-03-01.csv", "id,v\n1,a\n2,a\n3,a\n"), ("orders_2026-03-02.csv", "id,v\n3,b\n4,b\n")],
        [("orders_2026-03-01.csv", "id,op\n1,c\n"), ("orders_2026-03-02.csv", "id,op\n1,u\n")],
        [("order_changes_2026-03-01.csv", "id,v\n1,a\n"), ("order_changes_2026-03-02.csv", "id,v\n1,b\n")],
    ];
    for files in samples {
        let (_, config) = config_for(&files);
        assert!(config.contains("\nformat = \"rows\""), "{config}");
    }
}
