//! From TOML text to a [`Config`]: `[defaults]`, `${NAME}`, and errors that point at their line.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Deserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Config;
use crate::error::suggest;
use crate::{Error, Result};

pub fn parse(text: &str, file: &str) -> Result<Config> {
    let text = text.trim_start_matches('\u{feff}');
    let explain = |error: toml::de::Error| locate(reword(error.message()), error.span(), text, file);
    let mut document = DeTable::parse(text).map_err(explain)?;
    for (_, value) in document.get_mut().iter_mut() {
        expand(value).map_err(|(error, span)| locate(error, Some(span), text, file))?;
    }
    apply_defaults(document.get_mut());
    Config::deserialize(toml::de::Deserializer::from(document)).map_err(explain)
}

fn apply_defaults(document: &mut DeTable<'_>) {
    let Some(defaults) = document.get("defaults").and_then(|value| value.get_ref().as_table()).cloned() else {
        return;
    };
    let Some(DeValue::Table(tables)) = document.get_mut("tables").map(Spanned::get_mut) else { return };
    for (_, table) in tables.iter_mut() {
        if let DeValue::Table(table) = table.get_mut() {
            fill(table, &defaults);
        }
    }
}

/// Maps are merged key by key, so that a table's own `mask` cannot drop a default one by accident.
fn fill<'a>(table: &mut DeTable<'a>, defaults: &DeTable<'a>) {
    for (key, default) in defaults {
        let own = table.entry(key.clone()).or_insert_with(|| default.clone());
        if let (DeValue::Table(own), DeValue::Table(default)) = (own.get_mut(), default.get_ref()) {
            fill(own, default);
        }
    }
}

/// Variables are expanded after parsing, so that their values are never read as TOML.
fn expand(value: &mut Spanned<DeValue<'_>>) -> Result<(), (Error, Range<usize>)> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(text) if text.contains("${") => {
            *text = expand_text(text).map_err(|error| (error, span))?.into()
        }
        DeValue::Array(values) => values.iter_mut().try_for_each(expand)?,
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, value)| expand(value))?,
        _ => {}
    }
    Ok(())
}

fn expand_text(text: &str) -> Result<String> {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) =
            piece.split_once('}').ok_or_else(|| Error::config("`${` is not closed").hint("write `${NAME}`"))?;
        let unset =
            |_| Error::config(format!("the environment variable {name} is not set")).hint(format!("export {name}"));
        expanded += &std::env::var(name).map_err(unset)?;
        expanded += rest;
    }
    Ok(expanded)
}

/// Serde lists every known name; the nearest one helps more.
pub fn reword(message: &str) -> Error {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.split(" `").next(), quoted.next()) {
        (Some("unknown field"), Some(name)) => {
            Error::config(format!("unknown setting `{name}`")).hint(suggest(name, quoted))
        }
        (Some("unknown variant"), Some(name)) => {
            Error::config(format!("unknown value `{name}`")).hint(suggest(name, quoted))
        }
        (Some("missing field"), Some(name)) => {
            Error::config(format!("`{name}` is not set")).hint(format!("add `{name} = ...`"))
        }
        _ => Error::config(message).hint("docs/configuration.md describes every setting"),
    }
}

fn locate(error: Error, span: Option<Range<usize>>, text: &str, file: &str) -> Error {
    let Some(before) = span.filter(|span| span.end > 0).and_then(|span| text.get(..span.start)) else {
        return error.at(file);
    };
    let number = before.matches('\n').count() + 1;
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let section = before.lines().rev().find(|line| line.trim_start().starts_with('['));
    let may_be_secret = line.contains("://")
        || section
            .into_iter()
            .chain([line])
            .any(|line| ["storage", "connection", "passw"].iter().any(|word| line.contains(word)));
    let shown = if may_be_secret { String::new() } else { format!("\n{number:>5} | {line}") };
    let located = Error::config(format!("{file}:{number}: {}{shown}", error.message()));
    located.hint(error.next_step().unwrap_or_default())
}

/// Lets `allow_http = true` stand beside `region = "eu-west-1"`.
pub fn scalars_as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let text = |value: toml::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Ok(BTreeMap::deserialize(deserializer)?.into_iter().map(|(key, value)| (key, text(value))).collect())
}

/// A setting that is written as text and parsed by `FromStr`.
pub fn parsed<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: std::str::FromStr<Err: std::fmt::Display>,
{
    String::deserialize(deserializer)?.parse().map(Some).map_err(serde::de::Error::custom)
}

/// A list of names, of which a single one may be written bare.
pub fn names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of names, such as [\"id\"]")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    Ok(Some(match Names::deserialize(deserializer)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "warehouse = \"w\"\n[sources.shop]\nformat = \"rows\"\npath = \"inbox\"\n";

    #[test]
    fn defaults_fill_what_a_table_leaves_out() {
        let text = format!(
            "{SOURCE}[defaults]\nsource = \"shop\"\nhistory = true\nmask = {{ email = \"hash\" }}\n\
             [tables.a]\nmask = {{ phone = \"redact\" }}\n[tables.b]\nhistory = false\n"
        );
        let config = parse(&text, "silt.toml").unwrap();
        assert!(config.tables["a"].history && !config.tables["b"].history);
        assert_eq!(config.tables["a"].mask.len(), 2);
    }

    #[test]
    fn a_misspelt_setting_is_shown_with_its_nearest_name() {
        let error =
            parse(&format!("{SOURCE}[tables.a]\nsource = \"shop\"\nhistroy = true\n"), "silt.toml").unwrap_err();
        assert_eq!(
            error.to_string(),
            "silt.toml:7: unknown setting `histroy`\n    7 | histroy = true\nhint: did you mean `history`?"
        );
    }

    #[test]
    fn variables_are_read_and_an_unset_one_is_named() {
        let config = parse("warehouse = \"${CARGO_PKG_NAME}/w\"", "silt.toml").unwrap();
        assert_eq!(config.warehouse, "siltline/w");
        assert!(
            parse("warehouse = \"${SILT_UNSET}\"", "silt.toml")
                .unwrap_err()
                .message()
                .contains("SILT_UNSET is not set")
        );
    }

    #[test]
    fn a_line_that_may_hold_a_secret_is_not_shown() {
        let error = parse("warehouse = \"w\"\n[storage]\nsecret_access_key = \"hush\n", "silt.toml").unwrap_err();
        assert!(error.message().starts_with("silt.toml:3") && !error.to_string().contains("hush"));
    }
}
