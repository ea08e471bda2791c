//! What stops a table before its events are stored: another source table, another key, a misspelt column, or a
//! copy that has a key twice.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use rayon::prelude::*;

use super::Sink;
use crate::change::Op;
use crate::change::columns::{ARRIVAL, INPUT, LINE};
use crate::change::key::{self, Key, Print};
use crate::config::NullKeeps;
use crate::error::suggest;
use crate::format::{Changes, is_same_table};
use crate::lake::{DataFile, Fragment};
use crate::raw;
use crate::{Error, Result};

impl Sink<'_> {
    /// Checks that these events are of the same source table, with the same key, as those before.
    pub(super) fn identify(&mut self, changes: &Changes) -> Result<()> {
        if let Some(origin) = changes.origin.as_ref().filter(|_| !self.origins.are_several()) {
            let known = self.state.origin.get_or_insert_with(|| origin.to_string());
            if !is_same_table(known, origin) {
                return Err(Error::stopped(format!("both `{known}` and `{origin}` match this table"))
                    .hint(format!("choose one with `from = \"{known}\"`, or list both there")));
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
            // A table that nobody has listed keeps only raw events until its key is known.
            (None, None) if !self.table.is_found && changes.ops.iter().any(|op| *op != Op::Truncate) => {
                Err(Error::config("`key` is not set, and the feed does not name one").hint(format!(
                    "add `key = [\"...\"]` to [tables.{}], or `key = []` to keep only the raw table",
                    self.table.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// Checks the rows of a resync. A folder that holds two nights' exports would otherwise give their union.
    pub(super) fn check_keys_are_unique(&mut self) -> Result<()> {
        self.write(true)?;
        let names = self.state.stored_key(self.table, self.draft.schema());
        let Some(names) = names.filter(|names| !names.is_empty() && !self.must_read_again) else { return Ok(()) };
        let key = Key::new(self.draft.schema(), &names, self.draft.id())?;
        let is_new = |file: &DataFile| file.stats().may_have_integer_from(ARRIVAL, self.state.last_arrival + 1);
        let files: Vec<Arc<DataFile>> = self.draft.files_where(is_new);
        let fragments = self.draft.fragments(&files)?;
        let prints_of = |fragment: &Fragment| key.prints(&fragment.read(key.schema())?);
        let mut prints: Vec<Print> = fragments.par_iter().map(prints_of).collect::<Result<Vec<_>>>()?.concat();
        key::sort(&mut prints);
        let Some(twice) = prints.windows(2).find(|pair| pair[0] == pair[1]) else { return Ok(()) };
        let mut places = Vec::new();
        for fragment in &fragments {
            let rows = fragment.read(&raw::schema_of(&[INPUT, LINE]))?;
            let (inputs, lines) = (rows.column(0).as_string::<i32>(), rows.column(1).as_primitive::<Int64Type>());
            let own = prints_of(fragment)?.into_iter().enumerate().filter(|(_, print)| *print == twice[0]);
            places.extend(own.map(|(row, _)| format!("{}:{}", inputs.value(row), lines.value(row))).take(2));
        }
        places.truncate(2);
        Err(Error::input(format!("the copy has one key twice, at {}", places.join(" and ")))
            .hint("give `--from` one export of the table; if this is one, name more columns in `key`"))
    }

    /// A misspelt mask would let the real column through, so this comes before anything is written.
    pub(super) fn check_hidden_columns(&self) -> Result<()> {
        let is_key =
            |name| self.table.lists(self.state.key.iter().flatten(), name) || self.table.is_source_column(name);
        let only_keys = self.columns.iter().all(|field| is_key(field.name()));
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
