//! What stops a table before its events are stored: another source table, another key, or a misspelt column.

use super::Sink;
use crate::change::Op;
use crate::config::NullKeeps;
use crate::error::suggest;
use crate::format::Changes;
use crate::{Error, Result};

impl Sink<'_> {
    /// Checks that these events are of the same source table, with the same key, as those before.
    pub(super) fn identify(&mut self, changes: &Changes) -> Result<()> {
        if let Some(origin) = &changes.origin {
            let known = self.state.origin.get_or_insert_with(|| origin.to_string());
            let within = |long: &str, short: &str| format!(".{long}").ends_with(&format!(".{short}"));
            if !within(known, origin) && !within(origin, known) {
                return Err(Error::stopped(format!("both `{known}` and `{origin}` match this table"))
                    .hint(format!("choose one with `from = \"{known}\"`")));
            }
        }
        match (&self.state.key, &changes.key) {
            (None, Some(named)) => self.table.check_key(named).map(|()| self.state.key = Some(named.to_vec())),
            (Some(known), Some(named))
                if self.table.key.is_none()
                    && (known.len() != named.len() || !named.iter().all(|name| self.table.lists(known, name))) =>
            {
                Err(Error::stopped(format!("the feed's key was {known:?} and is now {named:?}"))
                    .hint("set `key`, then run `silt rebuild`"))
            }
            (Some(known), Some(named)) if !known.is_empty() && !self.table.key_differs => {
                named.iter().find(|name| !self.table.lists(known, name)).map_or(Ok(()), |name| {
                    Err(Error::stopped(format!("the feed's key has `{name}` and `key` does not, so rows could merge")).hint(
                        "add it to `key` and run `silt rebuild`; or, if `key` is unique by itself, set `key_differs = true`",
                    ))
                })
            }
            (None, None) if changes.ops.iter().any(|op| *op != Op::Truncate) => {
                Err(Error::config("`key` is not set, and the feed does not name one").hint(format!(
                    "add `key = [\"...\"]` to [tables.{}], or `key = []` to keep only the raw table",
                    self.table.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// A misspelt mask would let the real column through, so this comes before anything is written.
    pub(super) fn check_hidden_columns(&self) -> Result<()> {
        let only_keys =
            self.columns.iter().all(|field| self.table.lists(self.state.key.iter().flatten(), field.name()));
        if only_keys && !self.state.has_whole_rows {
            return Ok(());
        }
        self.check_named("mask", self.table.mask.keys())?;
        self.check_named("exclude", &self.table.exclude)
    }

    fn check_named<'n>(&self, setting: &str, names: impl IntoIterator<Item = &'n String>) -> Result<()> {
        let is_known = |id: &str| self.has_column(id) || self.state.excluded.contains(id);
        match names.into_iter().find(|name| !is_known(&self.table.column_id(name))) {
            Some(name) => {
                Err(Error::stopped(format!("the feed has never had a column `{name}`, which `{setting}` names"))
                    .hint(suggest(name, self.columns.iter().map(|field| field.name().as_str()))))
            }
            None => Ok(()),
        }
    }

    /// Once the feed has sent a whole row, it should have had every column that the config names.
    pub(super) fn check_named_columns(&self) -> Result<()> {
        let table = self.table;
        let keeps = if let NullKeeps::Columns(names) = &table.null_keeps { &names[..] } else { &[] };
        self.check_named("key", table.key.iter().flatten())?;
        self.check_named("types", table.types.keys())?;
        self.check_named("track", table.track.iter().flatten())?;
        self.check_named("untracked", table.untracked.iter().flatten())?;
        self.check_named("null_keeps", keeps)
    }
}
