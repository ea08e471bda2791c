//! `SET` and `SHOW`, for the settings that drivers touch. None of them reaches the query engine.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{Ident, Set};

use crate::error::suggest;
use crate::{Error, Result};

/// The version of PostgreSQL whose catalog clients should expect.
pub const SERVER_VERSION: &str = "16.6";

/// Which values a client may give a setting.
enum Takes {
    Any,
    /// Spellings of the one behaviour that there is, in lowercase.
    Only(&'static [&'static str]),
}

const SETTINGS: &[(&str, &str, Takes)] = &[
    ("application_name", "", Takes::Any),
    ("bytea_output", "hex", Takes::Only(&["hex"])),
    ("client_encoding", "UTF8", Takes::Only(&["utf8", "utf-8", "unicode"])),
    ("client_min_messages", "notice", Takes::Any),
    ("datestyle", "ISO, YMD", Takes::Only(&["iso", "iso, ymd", "iso, mdy"])),
    ("default_table_access_method", "heap", Takes::Only(&[])),
    ("default_transaction_read_only", "on", Takes::Only(&["on", "true"])),
    ("extra_float_digits", "1", Takes::Any),
    ("integer_datetimes", "on", Takes::Only(&[])),
    ("intervalstyle", "postgres", Takes::Only(&["postgres"])),
    ("lock_timeout", "0", Takes::Any),
    ("max_identifier_length", "63", Takes::Only(&[])),
    ("search_path", "public", Takes::Only(&["public", "$user, public", "public, $user"])),
    ("server_encoding", "UTF8", Takes::Only(&[])),
    ("server_version", SERVER_VERSION, Takes::Only(&[])),
    ("standard_conforming_strings", "on", Takes::Only(&["on"])),
    ("statement_timeout", "0", Takes::Any),
    ("timezone", "UTC", Takes::Only(&["utc", "etc/utc", "gmt", "+00:00", "z"])),
    ("transaction_isolation", "read committed", Takes::Only(&["read committed"])),
    ("transaction_read_only", "on", Takes::Only(&["on", "true"])),
];

/// What a client has set.
#[derive(Default)]
pub struct Settings(Mutex<HashMap<&'static str, String>>);

impl Settings {
    fn values(&self) -> MutexGuard<'_, HashMap<&'static str, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn timeout(&self) -> Option<Duration> {
        parse_timeout(self.values().get("statement_timeout")?).filter(|limit| !limit.is_zero())
    }

    pub fn reset(&self, only: Option<&str>) {
        self.values().retain(|name, _| only.is_some_and(|only| !only.eq_ignore_ascii_case(name)));
    }

    pub fn set(&self, set: &Set) -> Result<()> {
        let (name, values) = match set {
            Set::SingleAssignment { variable, values, .. } => (variable.to_string(), &values[..]),
            Set::SetTimeZone { value, .. } => ("timezone".to_owned(), std::slice::from_ref(value)),
            Set::SetTransaction { .. } => return Ok(()),
            _ => return Err(Error::input("this form of SET is not supported").hint("write SET name = value")),
        };
        let bare = values.iter().map(|value| value.to_string().replace(['\'', '"'], ""));
        let ((name, default, takes), value) = (find(&name)?, bare.collect::<Vec<_>>().join(", "));
        match takes {
            _ if value.eq_ignore_ascii_case("default") => drop(self.values().remove(name)),
            Takes::Only(spellings) if spellings.contains(&value.to_lowercase().as_str()) => {}
            Takes::Only(_) => return Err(Error::input(format!("`{name}` is always {default} on this server"))),
            Takes::Any if *name == "statement_timeout" && parse_timeout(&value).is_none() => {
                return Err(Error::input(format!("`{value}` is not a duration")).hint("write one such as '30s'"));
            }
            Takes::Any => drop(self.values().insert(name, value)),
        }
        Ok(())
    }

    pub fn show(&self, words: &[Ident]) -> Result<LogicalPlan> {
        let words: Vec<_> = words.iter().map(|word| word.value.to_lowercase()).collect();
        let (name, default, _) = find(match words.join(" ").as_str() {
            "time zone" => "timezone",
            "transaction isolation level" => "transaction_isolation",
            name => name,
        })?;
        let value = self.values().get(name).cloned().unwrap_or_else(|| (*default).to_owned());
        Ok(LogicalPlanBuilder::empty(true).project([lit(value).alias(*name)])?.build()?)
    }
}

pub fn default_of(name: &str) -> Result<&'static str> {
    Ok(find(name)?.1)
}

fn find(name: &str) -> Result<&'static (&'static str, &'static str, Takes)> {
    SETTINGS.iter().find(|setting| setting.0.eq_ignore_ascii_case(name)).ok_or_else(|| {
        Error::input(format!("there is no setting `{name}`")).hint(suggest(name, SETTINGS.iter().map(|known| known.0)))
    })
}

fn parse_timeout(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_millis).ok().or_else(|| humantime::parse_duration(text).ok())
}
