//! How files are found, told apart and put together.

mod changes;
mod exports;
mod init;

use std::time::{Duration, SystemTime};

use crate::support::Sandbox;

impl Sandbox {
    fn put(&self, files: &[(&str, &str)]) {
        files.iter().for_each(|(name, content)| self.write(&format!("inbox/{name}"), content));
    }

    /// Delivers files, syncs, and gives the table's `id` and `v`.
    fn after(&self, files: &[(&str, &str)]) -> Vec<String> {
        self.put(files);
        self.run(&["sync"]);
        self.sql("SELECT id, v FROM orders ORDER BY id")
    }

    fn rename(&self, from: &str, to: &str) {
        let to = self.path("inbox").join(to);
        std::fs::create_dir_all(to.parent().unwrap()).unwrap();
        std::fs::rename(self.path("inbox").join(from), to).unwrap();
    }

    fn remove(&self, name: &str) {
        std::fs::remove_file(self.path("inbox").join(name)).unwrap();
    }

    fn backdate(&self, name: &str, hours: u64) {
        let file = std::fs::File::open(self.path("inbox").join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
    }
}
