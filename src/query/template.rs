//! Filling in the SQL files in `sql/`, which cannot know a table's columns.

use std::collections::HashMap;

/// `{{name}}` becomes a value, and `{{each name: ...}}` is repeated with `#` as each item of a list.
#[derive(Clone, Default)]
pub struct Template(HashMap<&'static str, Vec<String>>);

impl Template {
    pub fn with(self, name: &'static str, value: impl ToString) -> Self {
        self.with_list(name, [value.to_string()])
    }

    pub fn with_list(mut self, name: &'static str, items: impl IntoIterator<Item = String>) -> Self {
        self.0.insert(name, items.into_iter().collect());
        self
    }

    /// What is filled in is never read again, so a column's name cannot be taken for a placeholder.
    pub fn fill(&self, sql: &str) -> String {
        let code = sql.lines().filter(|line| !line.trim_start().starts_with("--")).collect::<Vec<_>>().join("\n");
        let mut pieces = code.split("{{");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for (placeholder, rest) in pieces.filter_map(|piece| piece.split_once("}}")) {
            let (name, body) =
                placeholder.strip_prefix("each ").and_then(|each| each.split_once(':')).unwrap_or((placeholder, "#"));
            filled.extend(self.0.get(name).into_iter().flatten().map(|item| body.replace('#', item)));
            filled.push_str(rest);
        }
        filled
    }
}
