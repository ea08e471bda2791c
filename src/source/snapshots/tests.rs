use super::group::Group;
use super::markers::Markers;
use crate::change::time;
use crate::config::{DateOrder, SourceConfig};
use crate::lake::store::{Entry, Local};

/// Each snapshot's time, or `undated`, or `unclear`.
fn times(paths: &str, source: &SourceConfig) -> Vec<String> {
    let entry = |path: &str| Entry { path: path.to_owned(), size: 1, modified_ms: 0, tag: String::new() };
    let (entries, store) = (Vec::from_iter(paths.split(';').map(entry)), Local::new("nowhere".into()));
    let time = |group: &Group| match group.time() {
        Some(Ok(micros)) => time::display(*micros),
        Some(Err(_)) => "unclear".to_owned(),
        None => "undated".to_owned(),
    };
    Group::all(&entries, &Markers::new(&store, &[]), source).iter().map(time).collect()
}

/// Each line is the paths of the files of one snapshot.
fn assert_each_is_one_snapshot(time: &str, lines: &str) {
    let found = lines.lines().map(|paths| (paths.trim(), times(paths.trim(), &SourceConfig::default())));
    let wrong: Vec<_> = found.filter(|(_, times)| times != &[time]).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_day_is_read_in_every_spelling() {
    assert_each_is_one_snapshot(
        "2026-03-21T00:00:00Z",
        "orders_2026-03-21.csv
        orders20260321.csv.gz
        orders.2026.03.21.parquet
        orders_2026_3_21.csv
        2026/03/21/orders.csv
        2026/03/21.csv
        202603/21/orders.csv
        2026-03/orders_2026-03-21.csv
        year=2026/month=3/day=21/a.csv
        snapshot_date=20260321/a.csv
        orders 21 March 2026.csv
        Orders21Mar2026.csv
        orders_March 21st, 2026.csv
        2026/Mar/21/a.csv
        orders_21-03-2026.csv
        orders_03.21.2026.csv
        orders_21032026.csv
        account_1500000000/orders_2026-03-21.csv
        orders_2026-03-21_v2.csv
        orders_2026-03-21 (1).csv
        part_2026-03-21.csv
        archive/2026-04-01/orders_2026-03-21.csv",
    );
}

#[test]
fn a_clock_is_read_in_every_spelling() {
    assert_each_is_one_snapshot(
        "2026-03-21T14:00:00Z",
        "orders_2026-03-21T14:00:00Z.csv
        orders_2026-03-21T15-00-00+0100.csv
        orders_20260321_140000.csv
        orders_20260321140000000.csv
        orders_2026032114.csv
        orders_2026-03-21_14.csv
        orders_2026_03_21_14_00_00.csv
        orders 2026-03-21 at 14.00.00.csv
        2026/03/21/14/a.csv
        2026-03-21/orders_20260321T1400.csv
        dt=2026-03-21/hour=14/a.csv
        ts=2026-03-21 14%3A00%3A00/a.csv
        orders_1774101600.csv
        1774101600000/a.csv
        2026_03_21_1774101600000_0.parquet;2026_03_21_1774101600000_1.parquet",
    );
}

#[test]
fn ids_and_counts_are_not_dates() {
    assert_each_is_one_snapshot(
        "undated",
        "orders_20260321-aaaa-4bbb-8ccc-120260321123.csv
        orders_a20260321bcdef01.csv
        orders_1234567890.csv
        orders_12345678.csv
        orders_v1.2.10.csv
        market_2026.csv
        00000000000000202603.csv
        part-00000-tid-1774101600000123456-9f1c2d3e-aaaa-4bbb-8ccc-120260321123-1-c000.snappy.parquet",
    );
}

#[test]
fn the_parts_of_each_producer_are_one_snapshot() {
    assert_each_is_one_snapshot(
        "undated",
        "part-00000-5f1c-c000.snappy.parquet;part-00001-77ab-c000.snappy.parquet
        data_0.parquet;data_1.parquet
        orders_0000_part_00.gz;orders_0001_part_00.gz
        data_0_0_0.csv.gz;data_0_1_0.csv.gz
        orders_0_0_0.csv;orders_0_0_1.csv
        orders-000000000000.csv;orders-000000000001.csv
        shop/public.orders/1/part-00000-a-c000.gz.parquet;shop/public.orders/2/part-00000-b-c000.gz.parquet
        orders-00000-of-00002.csv;orders-00001-of-00002.csv
        orders_part1.csv;orders_part2.csv
        region=eu/orders.csv;region=us/orders.csv
        region=eu/a.csv;region=us/b.csv
        year=2025/a.csv;year=2026/a.csv
        order_date=2025-12-24/a.csv;order_date=2025-12-25/a.csv",
    );
    assert_each_is_one_snapshot(
        "2026-03-21T00:00:00Z",
        "2026-03-21/a.csv;2026-03-21/eu/b.csv
        2026-03-21/01/a.csv;2026-03-21/02/a.csv
        2026-03-21/0001.csv;2026-03-21/0002.csv
        2026-03-21/date=2025-12-24/a.csv;2026-03-21/date=2025-12-25/a.csv
        2026-03-21/orders_2025-12-24.csv;2026-03-21/orders_2025-12-25.csv
        region=eu/dt=2026-03-21/a.csv;region=us/dt=2026-03-21/b.csv
        orders_2026-03-21_1.csv;orders_2026-03-21_2.csv
        orders_20260321_0001.csv;orders_20260321_0002.csv
        orders_20260321_000000000000.csv;orders_20260321_000000000001.csv
        orders_2026-03-21_0000_part_00;orders_2026-03-21_0001_part_00
        orders_2026-03-21_0_0_0.csv;orders_2026-03-21_0_1_0.csv
        orders_part1_2026-03-21.csv;orders_part2_2026-03-21.csv",
    );
}

#[test]
fn other_files_are_snapshots_of_their_own() {
    let pairs = [
        "orders_1.csv;orders_2.csv",
        "orders_2026-03-21_0600.csv;orders_2026-03-21_1800.csv",
        "eu_2026-03-21.csv;us_2026-03-21.csv",
        "monday/part-0.csv;tuesday/part-0.csv",
        "x=1/monday.csv;x=2/monday.csv;x=1/tuesday.csv;x=2/tuesday.csv",
    ];
    for paths in pairs {
        assert_eq!(times(paths, &SourceConfig::default()).len(), 2, "{paths}");
    }
}

#[test]
fn settings_settle_the_order_the_zone_and_the_folder() {
    assert_eq!(times("01-03-2026.csv;21-03-26.csv", &SourceConfig::default()), ["unclear", "unclear"]);
    let source = SourceConfig {
        dates: Some(DateOrder::MonthFirst),
        timezone: "Europe/Berlin".parse().ok(),
        time: Some("valid_on".to_owned()),
        ..SourceConfig::default()
    };
    assert_eq!(
        times("01-03-2026.csv;valid_on=2026-07-01/a.csv;21-03-2026.csv", &source),
        ["2026-01-02T23:00:00Z", "2026-06-30T22:00:00Z", "unclear"]
    );
}
