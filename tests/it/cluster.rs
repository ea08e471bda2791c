//! A real scheduler and two executors, as processes on loopback. `.ci/cluster` puts their warehouse in a bucket.

use crate::support::Sandbox;

#[cfg(not(feature = "cluster"))]
#[test]
fn a_build_without_the_feature_says_how_to_get_it() {
    let sandbox = Sandbox::debezium("");
    sandbox.write("silt.toml", "warehouse = 'w'\ncluster = 'df://127.0.0.1:1'");
    sandbox.fails(&["sync"], 2, &["--features cluster"]);
    sandbox.fails(&["cluster", "scheduler"], 2, &["--features cluster"]);
}

#[cfg(feature = "cluster")]
mod real {
    use std::io::{BufRead, BufReader};
    use std::path::Path;
    use std::process::Child;
    use std::time::Duration;

    use super::Sandbox;

    const KEYS: u32 = 20_000;
    const QUERIES: [&str; 11] = [
        "SELECT * FROM orders ORDER BY id",
        "SELECT * FROM history.orders ORDER BY id, _position, _end_position, v",
        "SELECT count(*), count(DISTINCT v), max(json_get_int('{\"n\": ' || id || '}', 'n')) FROM orders",
        "SELECT count(*) FROM as_of('orders', TIMESTAMP '2026-01-01 06:00:00') a JOIN orders o USING (id) WHERE a.v <> o.v",
        "SELECT count(*) FROM raw.orders WHERE id NOT IN (SELECT id FROM orders) AND lsn > (SELECT avg(lsn) FROM orders)",
        "SELECT v, sum(count(*)) OVER (ORDER BY v) FROM (SELECT v FROM orders UNION ALL SELECT v FROM raw.orders) GROUP BY v ORDER BY v",
        "SELECT count(*) FROM raw.orders WHERE lsn > (SELECT avg(lsn) FROM orders)",
        "SELECT count(*), count(a.id), count(b.id) FROM raw.orders a FULL JOIN history.orders b ON a.lsn = b.id",
        "SELECT count(*) FROM (SELECT id FROM raw.orders WHERE id < 50) a LEFT JOIN (SELECT id FROM raw.orders WHERE id < 20) b ON a.id < b.id",
        "SELECT count(*) FROM raw.orders a WHERE id < 50 AND EXISTS (SELECT 1 FROM raw.orders b WHERE b.id < 20 AND a.id < b.id)",
        "SELECT table_name FROM information_schema.tables WHERE table_schema = 'history'",
    ];

    struct Process(Child);

    impl Drop for Process {
        fn drop(&mut self) {
            drop((self.0.kill(), self.0.wait()));
        }
    }

    /// One project twice over: `silt.toml` sends all work to the cluster, and `local.toml` none.
    struct Cluster {
        scheduler: Option<Process>,
        executors: Vec<Process>,
        url: String,
        sandbox: Sandbox,
    }

    impl Cluster {
        fn start(executors: usize, table: &str) -> Self {
            let sandbox = Sandbox::debezium("");
            let arguments = ["cluster", "scheduler", "--listen", "127.0.0.1:0", "--executor-timeout", "5s"];
            let mut scheduler = Process(sandbox.command(&arguments).spawn().unwrap());
            let greeting = BufReader::new(scheduler.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
            let url = greeting.rsplit(' ').next().unwrap().to_owned();
            let bucket = std::env::var("SILT_TEST_S3").map(|bucket| format!("{bucket}/{}", uuid::Uuid::new_v4()));
            let warehouse = bucket.unwrap_or_else(|_| "warehouse".to_owned());
            let rest = format!(
                "sources.shop = {{ format = 'rows', path = 'inbox', op = 'op', position = 'lsn', time = 'at' }}\n\
                 [tables.orders]\nsource = 'shop'\nkey = 'id'\nhistory = true\n{table}"
            );
            sandbox.write(
                "silt.toml",
                format!("warehouse = '{warehouse}'\ncluster = '{url}'\ncluster_from_rows = 0\n{rest}"),
            );
            sandbox.write("local.toml", format!("warehouse = 'local'\n{rest}"));
            let mut cluster = Self { scheduler: Some(scheduler), executors: Vec::new(), url, sandbox };
            (0..executors).for_each(|_| cluster.add_executor());
            cluster
        }

        /// Its working folder is empty, so all that it knows comes from its environment and its tasks.
        fn add_executor(&mut self) {
            let folder = self.sandbox.path(format!("executor-{}", self.executors.len()));
            std::fs::create_dir(&folder).unwrap();
            let mut command = self.sandbox.command(&["cluster", "executor", "--scheduler", &self.url, "--slots", "1"]);
            let mut executor = Process(command.current_dir(&folder).env("TMPDIR", &folder).spawn().unwrap());
            let greeting = BufReader::new(executor.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
            assert!(greeting.contains("joined"), "{greeting}");
            self.executors.push(executor);
        }

        /// Changes to most keys, of which some are late and some are deletes.
        fn deliver(&self, round: u32) {
            let mut random = fastrand::Rng::with_seed(round.into());
            let line = |step: u32| {
                let (op, lsn) = (["u", "u", "u", "d"][random.usize(..4)], (round + random.u32(..2)) * KEYS + step);
                format!("{op},{lsn},{},{},v{}\n", 1_767_225_600 + lsn, random.u32(..KEYS), random.u8(..9))
            };
            let lines: String = (0..KEYS).map(line).collect();
            self.sandbox.write(&format!("inbox/{round}.csv"), format!("op,lsn,at,id,v\n{lines}"));
        }

        fn assert_same_as_local(&self, queries: &[&str]) {
            self.sandbox.run(&["-c", "local.toml", "sync"]);
            for query in queries {
                let rows = |config| self.sandbox.run(&["-c", config, "sql", "--format", "csv", query]);
                assert!(rows("silt.toml") == rows("local.toml"), "{query}");
            }
        }

        /// Starts a merge, and returns once the last executor has shuffled some of it.
        fn start_merge(&self) -> Child {
            let folder = self.sandbox.path(format!("executor-{}", self.executors.len() - 1));
            self.sandbox.run(&["ingest"]);
            let (before, mut merge) = (files_in(&folder), self.sandbox.command(&["merge"]).spawn().unwrap());
            while files_in(&folder) <= before {
                assert!(merge.try_wait().unwrap().is_none(), "the executor had no part in the merge");
                std::thread::sleep(Duration::from_millis(2));
            }
            merge
        }
    }

    fn files_in(path: &Path) -> usize {
        path.read_dir().map_or(1, |entries| entries.flatten().map(|entry| files_in(&entry.path())).sum())
    }

    #[test]
    fn every_job_gives_what_it_does_locally() {
        for write in ["deletion-vectors", "copy-on-write"] {
            let cluster = Cluster::start(2, &format!("write = '{write}'"));
            for (round, job) in (0..).zip(["sync", "maintain", "rebuild"]) {
                cluster.deliver(round);
                cluster.sandbox.run(&["sync"]);
                // Before compaction each table has several files, and so its scans have several parts.
                cluster.assert_same_as_local(if round == 1 { &QUERIES } else { &[] });
                cluster.sandbox.run(&[job]);
                cluster.assert_same_as_local(&QUERIES[..2]);
            }
            cluster.sandbox.run(&["verify"]);
        }
    }

    #[test]
    fn a_merge_outlives_an_executor() {
        let mut cluster = Cluster::start(2, "");
        cluster.deliver(0);
        cluster.sandbox.run(&["sync"]);
        cluster.deliver(1);
        let merge = cluster.start_merge();
        cluster.executors.pop();
        let merged = merge.wait_with_output().unwrap();
        assert!(merged.status.success(), "{}", String::from_utf8_lossy(&merged.stderr));
        cluster.sandbox.run(&["maintain", "--retain", "0s"]);
        cluster.assert_same_as_local(&QUERIES[..2]);
    }

    #[test]
    fn a_lost_scheduler_leaves_the_table_as_it_was() {
        let mut cluster = Cluster::start(1, "");
        cluster.deliver(0);
        cluster.sandbox.run(&["sync"]);
        let before = cluster.sandbox.sql(QUERIES[0]);
        cluster.deliver(1);
        let merge = cluster.start_merge();
        cluster.scheduler = None;
        let merged = merge.wait_with_output().unwrap();
        let error = String::from_utf8_lossy(&merged.stderr);
        assert!(merged.status.code() == Some(1) && error.contains("does not answer"), "{error}");

        // Small work needs no cluster.
        let config = std::fs::read_to_string(cluster.sandbox.path("silt.toml")).unwrap();
        cluster.sandbox.write("silt.toml", config.replace("cluster_from_rows = 0", ""));
        assert!(cluster.sandbox.sql(QUERIES[0]) == before);
        cluster.sandbox.run(&["merge"]);
        cluster.assert_same_as_local(&QUERIES[..2]);
    }

    #[test]
    fn errors_say_what_to_do() {
        let mut cluster = Cluster::start(0, "");
        cluster.deliver(0);
        ["sync", "rebuild"].iter().for_each(|job| drop(cluster.sandbox.fails(&[job], 1, &["has no executor"])));
        cluster.add_executor();
        cluster.sandbox.run(&["sync"]);
        cluster.sandbox.fails(&["sql", "SELECT sum(id / (lsn - lsn)) FROM orders"], 1, &["ivide"]);
    }
}
