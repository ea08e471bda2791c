//! How long a table keeps old files and log entries, by the properties that every Delta engine reads.

use std::time::Duration;

use super::Table;

pub const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";
const LOG_RETENTION: &str = "delta.logRetentionDuration";
const LOG_CLEANUP: &str = "delta.enableExpiredLogCleanup";

const DAY_MS: i64 = 86_400_000;
const DEFAULT_FILE_RETENTION_MS: i64 = 7 * DAY_MS;
pub(super) const DEFAULT_LOG_RETENTION_MS: i64 = 30 * DAY_MS;
/// What a value that cannot be read counts as, so that a slip of the pen deletes nothing.
const FOR_EVER: i64 = i64::MAX;
/// Delta has no months or years, since their lengths vary.
const UNITS_MS: [(&str, i64); 6] = [
    ("week", 7 * DAY_MS),
    ("day", DAY_MS),
    ("hour", 3_600_000),
    ("minute", 60_000),
    ("second", 1000),
    ("millisecond", 1),
];

impl Table {
    /// How long a file stays after it leaves the table.
    pub fn file_retention_ms(&self) -> i64 {
        self.metadata.setting(FILE_RETENTION).map_or(DEFAULT_FILE_RETENTION_MS, |text| parse(text).unwrap_or(FOR_EVER))
    }

    pub(super) fn log_retention_ms(&self) -> i64 {
        if self.metadata.setting(LOG_CLEANUP).is_some_and(|on| !on.eq_ignore_ascii_case("true")) {
            return FOR_EVER;
        }
        self.metadata.setting(LOG_RETENTION).map_or(DEFAULT_LOG_RETENTION_MS, |text| parse(text).unwrap_or(FOR_EVER))
    }

    /// The names of the retention properties whose values cannot be read.
    pub fn unreadable_retentions(&self) -> impl Iterator<Item = &'static str> {
        let is_unreadable = |name: &&str| self.metadata.setting(name).is_some_and(|text| parse(text).is_none());
        [FILE_RETENTION, LOG_RETENTION].into_iter().filter(is_unreadable)
    }
}

/// In one unit, since some engines read no more.
pub fn interval(duration: Duration) -> String {
    let ms = i64::try_from(duration.as_millis()).unwrap_or(FOR_EVER);
    let (unit, length) = UNITS_MS[1..].iter().find(|(_, length)| ms % length == 0).unwrap_or(&("millisecond", 1));
    format!("interval {} {unit}s", ms / length)
}

/// Reads `interval 30 days`, and as Spark does, `30 DAYS` and `interval 1 day 12 hours`.
fn parse(text: &str) -> Option<i64> {
    let text = text.to_lowercase();
    let words: Vec<&str> = text.trim().trim_start_matches("interval").split_whitespace().collect();
    let (terms @ [_, ..], []) = words.as_chunks() else { return None };
    terms.iter().try_fold(0_i64, |sum, [count, unit]| {
        let (_, length) = UNITS_MS.iter().find(|(name, _)| *name == unit.trim_end_matches('s'))?;
        let count: i64 = count.parse().ok().filter(|count| *count >= 0)?;
        Some(sum.saturating_add(count.saturating_mul(*length)))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::datatypes::{DataType, Field, Schema};

    use super::*;
    use crate::ErrorKind;
    use crate::lake::store::Local;
    use crate::lake::{Lake, Layer};

    #[test]
    fn a_slow_writer_does_not_commit_into_a_log_that_was_cleaned_up() {
        let folder = tempfile::tempdir().unwrap();
        let mut lake = Lake::new(Arc::new(Local::new(folder.path().to_owned())));
        lake.clock = Arc::new(|| (chrono::Utc::now().timestamp_millis() + DAY_MS) * 1000);
        let property = (LOG_RETENTION.to_owned(), "interval 1 hour".to_owned());
        lake.properties = Arc::new([("raw/t".to_owned(), vec![property])].into());
        let count = |table: &Table, value| {
            let mut draft = table.draft()?;
            draft.set_schema(Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, true)])));
            draft.set_counter("count", value);
            draft.commit("WRITE")
        };
        let mut slow = count(&lake.open(Layer::Raw, "t").unwrap(), 1).unwrap();
        let mut fast = count(&count(&slow, 2).unwrap(), 3).unwrap();
        fast.checkpoint().unwrap();
        fast.vacuum(None, |_| Ok(Vec::new())).unwrap();
        assert_eq!(count(&slow, 4).err().map(|error| error.kind()), Some(ErrorKind::Conflict));
        assert_eq!(slow.checkpoint().unwrap_err().kind(), ErrorKind::Conflict);
        slow.refresh().unwrap();
        assert_eq!(slow.counter("count"), 3);
    }

    #[test]
    fn intervals_are_read_as_other_engines_write_them() {
        assert_eq!(parse("interval 1 week"), Some(7 * DAY_MS));
        assert_eq!(parse(" 30 DAYS"), Some(30 * DAY_MS));
        assert_eq!(parse("INTERVAL 1 day 12 hours"), Some(DAY_MS * 3 / 2));
        for unreadable in ["", "interval", "30", "30d", "interval 1 month", "interval -1 days", "1 day 12"] {
            assert_eq!(parse(unreadable), None, "{unreadable}");
        }
    }

    #[test]
    fn an_interval_is_written_in_one_unit() {
        let written = [14 * DAY_MS, DAY_MS * 3 / 2, 1500].map(|ms| interval(Duration::from_millis(ms as u64)));
        assert_eq!(written, ["interval 14 days", "interval 36 hours", "interval 1500 milliseconds"]);
    }
}
