//! Against real servers, which `.ci/buckets` starts. It names their buckets and sets their credentials.

use std::collections::HashMap;
use std::sync::Arc;

use object_store::{ObjectStore, ObjectStoreExt};

use super::{orders, status};
use crate::support::{Sandbox, events, json_lines};

struct Bucket {
    sandbox: Sandbox,
    store: Arc<dyn ObjectStore>,
    prefix: String,
    runtime: tokio::runtime::Runtime,
}

impl Bucket {
    /// A project whose input and warehouse are both under a new prefix.
    fn new(variable: &str, source: &str, table: &str) -> Self {
        let bucket = std::env::var(variable).expect("run this through .ci/buckets");
        let settings = std::env::vars().map(|(name, value)| (name.to_lowercase(), value));
        let settings: HashMap<_, _> =
            settings.filter(|(name, _)| name.starts_with("aws_") || name.starts_with("azure_")).collect();
        let store = object_store::parse_url_opts(&bucket.parse().unwrap(), settings).unwrap().0.into();
        let (sandbox, prefix) = (Sandbox::debezium(""), uuid::Uuid::new_v4().to_string());
        let config = format!(
            "warehouse = '{bucket}/{prefix}/warehouse'\n[sources.shop]\npath = '{bucket}/{prefix}/inbox'\n{source}\n\
             [tables.orders]\nsource = 'shop'\nkey = ['id']\n{table}"
        );
        sandbox.write("silt.toml", config);
        Self { sandbox, store, prefix, runtime: tokio::runtime::Runtime::new().unwrap() }
    }

    fn deliver(&self, name: &str, text: String) {
        let path = format!("{}/inbox/{name}", self.prefix).into();
        self.runtime.block_on(self.store.put(&path, text.into())).unwrap();
    }
}

fn overlapping_jobs_all_succeed(variable: &str) {
    let bucket = Bucket::new(variable, super::QUARANTINE, "history = true");
    let sandbox = &bucket.sandbox;
    for round in 1..=6 {
        let story = format!("u(1,r{round})@{round}1 c({round}0,a)@{round}2 q(2)@{round}3");
        bucket.deliver(&format!("day {round}/part.jsonl"), json_lines(&events(&story)));
        let jobs = [&["sync"][..], &["sync"], &["maintain", "--retain", "0s"], &["sync"]];
        std::thread::scope(|scope| {
            for mut command in jobs.map(|job| sandbox.command(job)) {
                scope.spawn(move || {
                    let output = command.output().unwrap();
                    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                });
            }
        });
    }
    assert_eq!(sandbox.sql("SELECT (SELECT count(*) FROM rejected.shop), count(*) AS n FROM raw.orders"), ["6,12"]);
    sandbox.run(&["erase", "--table", "orders", "--key", "10", "20", "30", "40", "50"]);
    sandbox.run(&["ingest", "--retry-rejected"]);
    sandbox.run(&["verify"]);
    assert_eq!(orders(sandbox), ["1,r6,", "60,a,"]);
    assert_eq!(status(sandbox)["rejected"], 6);
}

/// The listing takes two pages on S3, and the large file is read in ranges and written in parts.
fn many_and_large_files_are_read_once(variable: &str) {
    let bucket = Bucket::new(variable, "format = 'rows'", "");
    (0..1005).for_each(|id| bucket.deliver(&format!("{id}.csv"), format!("id,v\n{id},small\n")));
    let mut random = fastrand::Rng::with_seed(1);
    let rows = (2000..22_000).map(|id| format!("{id},{}\n", String::from_iter((0..1000).map(|_| random.alphabetic()))));
    bucket.deliver("large.csv", std::iter::once("id,v\n".to_owned()).chain(rows).collect());
    bucket.sandbox.run(&["sync"]);
    bucket.deliver("update.csv", "id,v\n2000,small\n".to_owned());
    bucket.sandbox.run(&["sync"]);
    assert_eq!(bucket.sandbox.sql("SELECT count(*) FROM raw.orders"), ["21006"]);
    assert_eq!(
        bucket.sandbox.sql("SELECT length(v), count(*) AS n FROM orders GROUP BY 1 ORDER BY 1"),
        ["5,1006", "1000,19999"]
    );
}

macro_rules! on_each_server {
    ($($module:ident: $variable:literal),*) => {$(
        mod $module {
            #[test]
            #[ignore = "needs a server: run .ci/buckets"]
            fn overlapping_jobs_all_succeed() {
                super::overlapping_jobs_all_succeed($variable);
            }

            #[test]
            #[ignore = "needs a server: run .ci/buckets"]
            fn many_and_large_files_are_read_once() {
                super::many_and_large_files_are_read_once($variable);
            }
        }
    )*};
}

on_each_server!(s3: "SILT_TEST_S3", azure: "SILT_TEST_AZURE");

#[test]
#[ignore = "needs a server: run .ci/buckets"]
fn s3_credentials_come_from_a_profile_or_the_config_and_are_never_printed() {
    let Bucket { sandbox, .. } = &Bucket::new("SILT_TEST_S3", "format = 'debezium'", "");
    let [id, secret] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| std::env::var(name).unwrap());
    let ingest = |profile: &str| {
        let mut command = sandbox.command(&["ingest"]);
        command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY").env("AWS_PROFILE", profile);
        let output = command.env("AWS_SHARED_CREDENTIALS_FILE", sandbox.path("credentials")).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let profile = |name, secret| format!("[{name}]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\n");
    sandbox.write("credentials", profile("right", secret.as_str()) + &profile("wrong", "hush-hush"));
    assert!(ingest("right").0);
    let (succeeded, error) = ingest("wrong");
    assert!(!succeeded && error.contains("credentials") && !error.contains("hush"), "{error}");
    let config = std::fs::read_to_string(sandbox.path("silt.toml")).unwrap();
    sandbox.write("silt.toml", format!("{config}\n[storage]\naccess_key_id = '{id}'\nsecret_access_key = '{secret}'"));
    assert!(ingest("wrong").0);
}
