//! Patterns for the names of source tables, as `tables` and `from` take them.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;

/// Such as `orders_*` and `sales.*`, with exclusions such as `!tmp_*`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Patterns {
    pub written: Vec<String>,
    taken: GlobSet,
    left_out: GlobSet,
}

/// Settings are compared by this form, so it leaves out the matchers' inner state.
impl std::fmt::Debug for Patterns {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.written.fmt(f)
    }
}

impl TryFrom<Vec<String>> for Patterns {
    type Error = String;

    fn try_from(written: Vec<String>) -> Result<Self, String> {
        if written.iter().all(|pattern| pattern.starts_with('!')) {
            return Err("the list names no source table: start it with a name, or with \"*\"".to_owned());
        }
        let (mut taken, mut left_out) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        for pattern in &written {
            let (set, name) = match pattern.strip_prefix('!') {
                Some(name) => (&mut left_out, name),
                None => (&mut taken, pattern.as_str()),
            };
            let glob = GlobBuilder::new(&as_path(name)).literal_separator(true).build();
            set.add(glob.map_err(|error| format!("`{pattern}` is no pattern: {}", error.kind()))?);
        }
        let build = |set: GlobSetBuilder| set.build().map_err(|error| error.to_string());
        Ok(Self { taken: build(taken)?, left_out: build(left_out)?, written })
    }
}

impl Patterns {
    pub fn all() -> Self {
        Self::try_from(vec!["*".to_owned()]).expect("`*` is a pattern")
    }

    pub fn matches(&self, origin: &str) -> bool {
        has(&self.taken, origin) && !self.excludes(origin)
    }

    pub fn excludes(&self, origin: &str) -> bool {
        has(&self.left_out, origin)
    }
}

/// Like a plain name, a pattern may leave out the database, the schema or both.
fn has(set: &GlobSet, origin: &str) -> bool {
    let path = as_path(origin);
    let without_schema = path.split_once('/').zip(path.rsplit_once('/'));
    let without_schema = without_schema.map(|((database, _), (_, table))| format!("{database}/{table}"));
    let ends = std::iter::successors(Some(path.as_str()), |name| Some(name.split_once('/')?.1));
    ends.chain(without_schema.as_deref()).any(|name| set.is_match(name))
}

/// So that `*` stops at a dot, and case does not matter.
fn as_path(name: &str) -> String {
    name.to_lowercase().replace('.', "/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_of_a_table_or_of_a_schema_and_a_table() {
        let patterns = Patterns::try_from(["sales.*", "o*", "!*_old"].map(String::from).to_vec()).unwrap();
        let taken = ["shop.sales.a", "shop.public.ORDERS", "shop.old.a", "shop.sales.a_old", "orders"];
        assert_eq!(taken.map(|origin| patterns.matches(origin)), [true, true, false, false, true]);
    }
}
