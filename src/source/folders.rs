//! Folders named `name=value`, as Hive, Spark and DuckDB write a table's partitions.

use percent_encoding::percent_decode_str;

/// How Hive and Spark, and then DuckDB, name the partition of nulls.
const NULLS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];
const PADDED: [&str; 5] = ["month", "week", "day", "hour", "minute"];

/// A column whose value is the same in a whole folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub name: String,
    pub value: Option<String>,
}

impl Partition {
    pub fn of(folder: &str) -> Option<Self> {
        let (name, value) = folder.split_once('=').filter(|(name, _)| !name.is_empty())?;
        let decoded = |text| percent_decode_str(text).decode_utf8().map_or(text.to_owned(), String::from);
        let is_null = value.is_empty() || NULLS.contains(&value);
        Some(Self { name: decoded(name), value: (!is_null).then(|| decoded(value)) })
    }

    /// Its value as a column has it. A `month=03` is the number 3, so that it has the type of `month=10`.
    pub fn text(&self) -> Option<String> {
        let number = self.value.as_ref()?.parse::<u8>().ok().filter(|_| PADDED.contains(&&*self.name.to_lowercase()));
        number.map(|number| number.to_string()).or_else(|| self.value.clone())
    }
}

/// The folders that a file is in, outermost first.
pub fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit_once('/').into_iter().flat_map(|(folders, _)| folders.split('/'))
}

pub fn partitions(path: &str) -> Vec<Partition> {
    folders(path).filter_map(Partition::of).collect()
}
