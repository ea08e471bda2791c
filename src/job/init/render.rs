//! The text of the config.

use super::{Outline, Table, WAREHOUSE};
use crate::config::{FormatName, SourceConfig};
use crate::{Error, Result};

pub fn config(outline: &Outline) -> Result<String> {
    let mut lines = vec![
        "# docs/configuration.md describes every setting.".to_owned(),
        format!("warehouse = {}  # a folder, or s3:// gs:// az://", quoted(WAREHOUSE)),
    ];
    lines.extend(outline.sources.iter().flat_map(source));
    lines.push("\n[defaults]\nhistory = true  # keep every version of each row, in history.TABLE".to_owned());
    lines.extend(outline.tables.iter().filter(|table| !table.is_found).flat_map(table));
    match lines.iter().find(|line| line.contains("${")) {
        Some(line) => Err(Error::input(format!("a config would take part of this for a variable: {line}"))
            .hint("rename it, or write the config yourself")),
        None => Ok(lines.join("\n") + "\n"),
    }
}

fn source(source: &SourceConfig) -> Vec<String> {
    let mut lines =
        vec![format!("\n[sources.{}]\nformat = {}", bare(&source.name), quoted(&source.format.to_string()))];
    lines.extend(source.path.iter().map(|path| format!("path = {}", quoted(path))));
    lines.extend(source.url.iter().map(|url| format!("url = {}", quoted(&url.0))));
    lines.extend(source.table.iter().map(|table| format!("table = {}", quoted(table))));
    lines.extend(
        source.tables.iter().map(|_| r#"tables = ["*"]  # every table, now or later; "!tmp_*" leaves some out"#.into()),
    );
    lines.extend(source.columns.iter().map(|names| format!("columns = {}", list(names))));
    if source.format == FormatName::Rows {
        let setting = |name: &str, value: Option<String>, meaning: &str, example: &str, unset: &str| match value {
            Some(value) => format!("{name} = {value}  # {meaning}"),
            None => format!("# {name} = {example}  # {meaning}; unset, {unset}"),
        };
        let (op, time) = (source.op.as_deref().map(quoted), source.time.as_deref().map(quoted));
        lines.extend([
            setting("op", op, "insert, update or delete", "\"op\"", "every row is an upsert"),
            setting(
                "position",
                source.position.as_deref().map(list),
                "orders a key's changes",
                "[\"lsn\"]",
                "arrival does",
            ),
            setting("time", time, "when a change was made", "\"changed_at\"", "when it was ingested"),
        ]);
        lines.extend(
            source.op.is_none().then(|| "# If each file is the whole table, set format = \"snapshot\".".into()),
        );
    }
    lines
}

fn table(table: &Table) -> Vec<String> {
    let mut lines = vec![format!("\n[tables.{}]\nsource = {}", bare(&table.name), quoted(&table.source))];
    lines.extend(table.from.iter().map(|from| format!("from = {}", quoted(from))));
    lines.extend(table.initial.iter().map(|initial| format!("initial = {}", quoted(initial))));
    let caution = table.key_basis.caution().map(|caution| format!("  # {caution}"));
    lines.push(format!("key = {}{}", list(&table.key), caution.unwrap_or_default()));
    lines.extend(table.key.is_empty().then(|| "history = false".to_owned()));
    lines.extend(table.doubles.iter().map(|column| format!("types.{} = \"double\"", bare(column))));
    if !table.needs_types.is_empty() {
        lines.push("# The feed gives no types. Uncomment those that are right, before the first sync.".to_owned());
    }
    for hint in &table.needs_types {
        lines.push(format!("# types.{} = {}  # {}", bare(&hint.column), quoted(&hint.suggested), hint.looks_like));
    }
    lines
}

/// A JSON string is a TOML string that stays on one line, so a name cannot break out of a comment.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007F")
}

fn bare(name: &str) -> String {
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { name.to_owned() } else { quoted(name) }
}

fn list(names: &[String]) -> String {
    format!("[{}]", names.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", "))
}
