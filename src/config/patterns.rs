//! A source's `tables`: which source tables it follows without their being listed, and what each is called here.

use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;

use super::FormatName;

/// Far below any file system's limit for a folder's name.
const NAME_CHARS_MAX: usize = 60;
const DEFAULT_SCHEMAS: [&str; 2] = ["public", "dbo"];

/// Patterns such as `orders_*` and `sales.*`, and exclusions such as `!tmp_*`. They match in any case.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct TablePatterns {
    wanted: Vec<GlobMatcher>,
    excluded: Vec<GlobMatcher>,
}

impl std::fmt::Debug for TablePatterns {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let written = |globs: &[GlobMatcher]| globs.iter().map(|glob| glob.glob().to_string()).collect::<Vec<_>>();
        write!(f, "{:?} but not {:?}", written(&self.wanted), written(&self.excluded))
    }
}

/// How a table with no `from` knows its events in a source that has `tables`.
#[derive(Clone, Debug)]
pub struct ByName {
    pub format: FormatName,
    /// The source table under which it was found.
    pub origin: Option<String>,
}

impl TryFrom<Vec<String>> for TablePatterns {
    type Error = String;

    fn try_from(written: Vec<String>) -> Result<Self, String> {
        let mut globs = Self::default();
        for pattern in &written {
            let (list, glob) = match pattern.strip_prefix('!') {
                Some(glob) => (&mut globs.excluded, glob),
                None => (&mut globs.wanted, pattern.as_str()),
            };
            let glob = GlobBuilder::new(glob).case_insensitive(true).build().map_err(|error| error.to_string())?;
            list.push(glob.compile_matcher());
        }
        match globs.wanted.is_empty() {
            true => Err("`tables` takes no table: start the list with \"*\"".to_owned()),
            false => Ok(globs),
        }
    }
}

impl TablePatterns {
    pub fn takes(&self, origin: &str) -> bool {
        matches_any(&self.wanted, origin) && !self.excludes(origin)
    }

    pub fn excludes(&self, origin: &str) -> bool {
        matches_any(&self.excluded, origin)
    }
}

/// A pattern has as many parts as it needs: `orders`, `sales.orders` or `shop.sales.orders`.
fn matches_any(globs: &[GlobMatcher], origin: &str) -> bool {
    let parts: Vec<&str> = origin.splitn(3, '.').collect();
    globs.iter().any(|glob| {
        let depth = glob.glob().glob().split('.').count();
        glob.is_match(parts[parts.len().saturating_sub(depth)..].join("."))
    })
}

/// `shop.public.Orders` is `orders`, and `shop.sales.orders` is `sales_orders`. The result is safe as a folder's name.
pub fn found_name(origin: &str, format: FormatName) -> String {
    let starts_with_database = matches!(format, FormatName::Debezium | FormatName::Mongodb);
    let (schema, table) = match origin.splitn(3, '.').collect::<Vec<_>>()[..] {
        [_, schema, table] if format != FormatName::Mongodb => (Some(schema), table),
        [schema, table] if !starts_with_database => (Some(schema), table),
        _ => (None, origin.split_once('.').map_or(origin, |(_, table)| table)),
    };
    let schema = schema.filter(|schema| !DEFAULT_SCHEMAS.iter().any(|default| schema.eq_ignore_ascii_case(default)));
    let name = schema.map_or(table.to_owned(), |schema| format!("{schema}_{table}")).to_lowercase();
    let plain = name.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).take(NAME_CHARS_MAX);
    plain.chain(name.is_empty().then_some('_')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_its_schema_unless_that_is_the_default() {
        let cases = [
            ("shop.public.Orders", FormatName::Debezium, "orders"),
            ("shop.sales.orders", FormatName::Debezium, "sales_orders"),
            ("shop.orders", FormatName::Debezium, "orders"),
            ("shop.fs.files", FormatName::Mongodb, "fs_files"),
            ("DBO.Order Lines", FormatName::Dms, "order_lines"),
            ("sales.orders", FormatName::Wal2json, "sales_orders"),
            ("shop.public.../x", FormatName::Debezium, "___x"),
            ("orders", FormatName::Audit, "orders"),
        ];
        for (origin, format, name) in cases {
            assert_eq!(found_name(origin, format), name);
        }
    }

    #[test]
    fn a_pattern_is_of_a_table_or_of_a_schema_and_a_table() {
        let patterns = TablePatterns::try_from(["sales.*", "o*", "!*_old"].map(String::from).to_vec()).unwrap();
        let taken = ["shop.sales.a", "shop.public.ORDERS", "shop.old.a", "shop.sales.a_old", "orders"];
        assert_eq!(taken.map(|origin| patterns.takes(origin)), [true, true, false, false, true]);
    }
}
