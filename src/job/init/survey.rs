//! Reading a sample as `sync` would, to see which tables and columns it has.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use super::names::Group;
use super::{Options, WAREHOUSE, exports, groups};
use crate::change::columns::folded;
use crate::config::{Config, FormatName, SourceConfig, SourceTables, TableConfig};
use crate::format::typing::Kind;
use crate::format::{self, Changes, Decoded, Format, Route, Values};
use crate::lake::store::Local;
use crate::lake::{Lake, Layer};
use crate::source::{self, Chunk, Reading};
use crate::{Error, Result};

const READ_BYTES_MAX: usize = 512 << 20;
/// The first files may hold only heartbeats.
const RECOGNISED_FROM_CHUNKS: usize = 8;
const EVENTS_PER_TABLE: usize = 10_000;
const VALUES_PER_COLUMN: usize = 200;
const VALUE_CHARACTERS_MAX: usize = 64;
/// With more kinds of file name than this, the names are not those of tables.
const GROUPS_MAX: usize = 200;

/// What flat files call their own columns, most telling first.
const OP_NAMES: &str = "op _op __op operation op_type operation_type change_type cdc_op action";
const POSITION_NAMES: &str = "lsn _lsn scn change_id change_seq log_position";
/// These are as often ordinary data, so they count only beside an operation.
const LOOSE_POSITION_NAMES: &str = "seq sequence sequence_number offset";
const TIME_NAMES: &str = "changed_at commit_time commit_timestamp updated_at modified_at last_modified event_time";

/// What will be one source.
pub struct Feed {
    /// What its files are called, which names a table whose events do not.
    pub label: String,
    pub first_file: String,
    pub source: SourceConfig,
    /// The files that are an export, from before the changes.
    pub initial: Option<String>,
    pub connect_decimals: bool,
    /// By dotted name in the source, which is empty if events give none.
    pub tables: BTreeMap<String, Seen>,
}

#[derive(Default)]
pub struct Seen {
    events: usize,
    pub key: Option<Vec<String>>,
    /// Each with some of its values, unless the feed gives its type.
    pub columns: IndexMap<String, Vec<(Kind, String)>>,
}

/// The sources that a sample needs, and notes for the user.
pub fn survey(sample: &str, folder: &Path, options: &Options<'_>) -> Result<(Vec<Feed>, Vec<String>)> {
    let mut source = SourceConfig {
        format: options.format.map_or(Ok(FormatName::Rows), str::parse)?,
        path: Some(sample.to_owned()),
        columns: Some(options.columns.to_vec()).filter(|columns| !columns.is_empty()),
        name: "changes".to_owned(),
        ..SourceConfig::default()
    };
    if options.format.is_none() {
        let first = chunks(&source, folder)?.take(RECOGNISED_FROM_CHUNKS).map_while(Result::ok);
        let mut likenesses = first.map(|chunk| format::recognise(&chunk).name);
        source.format = likenesses.find(|name| *name != source.format).unwrap_or(source.format);
    }
    let format = Format::of(&source);
    let (mut groups, mut notes, mut bytes) = (IndexMap::<Group, Feed>::new(), Vec::new(), 0);
    let mut first_fault = None;
    for chunk in chunks(&source, folder)? {
        let mut chunk = chunk.map_err(with_flag)?;
        let group =
            Some(Group::of(&chunk.input.path)).filter(|group| groups.len() < GROUPS_MAX || groups.contains_key(group));
        let feed = groups.entry(group.unwrap_or_default()).or_insert_with(|| Feed {
            label: String::new(),
            first_file: chunk.input.path.clone(),
            initial: None,
            source: with_own_columns(source.clone(), &mut chunk),
            connect_decimals: format.connect_decimals,
            tables: BTreeMap::new(),
        });
        let fault = feed.look_at(&mut chunk, format).map_err(|error| error.at(&chunk.input.name))?;
        first_fault = first_fault.or(fault);
        bytes += chunk.body.memory();
        if bytes > READ_BYTES_MAX {
            notes.push("only the start of the input was read; `silt sync` names any table that it finds later".into());
            break;
        }
    }
    groups.retain(|_, feed| !feed.tables.is_empty());
    if groups.is_empty() {
        let empty = || Error::input(format!("{} has no changes", options.sample)).hint("name files that hold some");
        return Err(first_fault.unwrap_or_else(empty));
    }
    notes.extend(first_fault.map(|fault| format!("`silt sync` will stop at a bad record: {}", fault.message())));
    let mut feeds = groups::into_feeds(groups, sample)?;
    for feed in feeds.iter_mut().filter(|feed| options.format.is_none() && feed.initial.is_none()) {
        if exports::are_whole_tables(&feed.source, folder)? {
            feed.source =
                SourceConfig { format: FormatName::Snapshot, position: None, time: None, ..feed.source.clone() };
        }
    }
    Ok((feeds, notes))
}

pub fn chunks(source: &SourceConfig, folder: &Path) -> Result<impl Iterator<Item = Result<Chunk>> + use<>> {
    let config = Config::read(&format!("warehouse = '{WAREHOUSE}'"), &folder.join("silt.toml"))?;
    // A table that has read nothing, and that nothing is written to.
    let nowhere = tempfile::tempdir()?;
    let unread = Lake::new(Arc::new(Local::new(nowhere.path().to_owned()))).open(Layer::Raw, "sample")?;
    let expects_json = Format::of(source).expects_json();
    // A sample is read file by file, whether or not its exports are whole.
    let format = if source.has_whole_files() { FormatName::Rows } else { source.format };
    let reading =
        Reading { source: SourceConfig { format, ..source.clone() }, expects_json, known_columns: Vec::new() };
    let mut reader = source::open(&config, reading, &[Some(&unread)], &source::Batching::default())?;
    let chunks = std::iter::from_fn(move || reader.as_mut()?.next_chunk().transpose());
    Ok(chunks.filter(|chunk| !chunk.as_ref().is_ok_and(|chunk| source::snapshots::describes_export(&chunk.input.path))))
}

/// There is no config yet for a hint to point at.
fn with_flag(error: Error) -> Error {
    match error.next_step().map(|step| step.replace("`columns`", "`--columns`")) {
        Some(step) => error.hint(step),
        None => error,
    }
}

/// Decodes a chunk for these source tables.
pub fn decode(chunk: &mut Chunk, format: &Format, source: &SourceConfig, origins: &[String]) -> Result<Decoded> {
    let table =
        |origin: &String| TableConfig { from: Some(SourceTables::One(origin.clone())), ..TableConfig::default() };
    let tables: Vec<_> = origins.iter().map(table).collect();
    let routes: Vec<_> = tables.iter().map(Route::new).collect();
    chunk.tables = (0..routes.len()).collect();
    format::decode(chunk, format, source, &routes)
}

/// For plain rows, finds the columns that hold the operation, position and time: the first of the usual names
/// that every record can be read with.
fn with_own_columns(mut source: SourceConfig, chunk: &mut Chunk) -> SourceConfig {
    if source.format != FormatName::Rows {
        return source;
    }
    let mut adopt = |source: &mut SourceConfig, names: &str, set: fn(&mut SourceConfig, String)| {
        let mut faults = |source: &SourceConfig| {
            decode(chunk, Format::rows(), source, &[String::new()]).map_or(usize::MAX, |decoded| decoded.rejects.len())
        };
        let tolerated = faults(source);
        let mut candidates = names.split(' ').map(|name| {
            let mut candidate = source.clone();
            set(&mut candidate, name.to_owned());
            candidate
        });
        if let Some(found) = candidates.find(|candidate| tolerated < usize::MAX && faults(candidate) <= tolerated) {
            *source = found;
        }
    };
    adopt(&mut source, OP_NAMES, |source, name| source.op = Some(name));
    adopt(&mut source, TIME_NAMES, |source, name| source.time = Some(name));
    let loose = source.op.as_ref().map(|_| LOOSE_POSITION_NAMES);
    let names: Vec<_> = [Some(POSITION_NAMES), loose, source.time.as_deref()].into_iter().flatten().collect();
    let names = names.join(" ");
    adopt(&mut source, &names, |source, name| source.position = Some(vec![name]));
    source
}

impl Feed {
    /// Adds what another feed has seen, and keeps its own settings.
    pub fn and(mut self, other: Self) -> Self {
        for (origin, seen) in other.tables {
            let known = self.tables.entry(origin).or_default();
            known.key = known.key.take().or(seen.key);
            seen.columns.into_iter().for_each(|(name, values)| known.columns.entry(name).or_default().extend(values));
        }
        self
    }

    /// Takes note of a chunk's tables, and returns its first bad record.
    fn look_at(&mut self, chunk: &mut Chunk, format: &Format) -> Result<Option<Error>> {
        let found = decode(chunk, format, &self.source, &[])?;
        let wants_more = |origin: &String| self.tables.get(origin).is_none_or(|seen| seen.events < EVENTS_PER_TABLE);
        let origins: Vec<_> = found.unrouted.keys().filter(|origin| wants_more(origin)).cloned().collect();
        let decoded = if origins.is_empty() { found } else { decode(chunk, format, &self.source, &origins)? };
        for (place, changes) in &decoded.changes {
            if changes.len() > 0 && changes.origin.as_deref().unwrap_or_default() == origins[*place] {
                self.tables.entry(origins[*place].clone()).or_default().add(changes);
            }
        }
        let first = decoded.rejects.into_iter().min_by_key(|reject| reject.line);
        Ok(first.map(|reject| reject.error.at(format!("{}:{}", chunk.input.name, reject.line))))
    }
}

impl Seen {
    fn add(&mut self, changes: &Changes) {
        self.events += changes.len();
        self.key = self.key.take().or_else(|| changes.key.as_deref().map(<[String]>::to_vec));
        for column in &changes.frame.columns {
            let values = self.columns.entry(column.name.clone()).or_default();
            if let Values::Cells(cells, None) = &column.values {
                let given = cells.iter().filter(|(_, text)| !text.is_empty());
                let kept = given.map(|(kind, text)| (kind, text.chars().take(VALUE_CHARACTERS_MAX).collect()));
                values.extend(kept.take(VALUES_PER_COLUMN.saturating_sub(values.len())));
            }
        }
    }

    /// A column's name as the feed spells it.
    pub fn find(&self, name: &str) -> Option<&String> {
        self.columns.keys().find(|column| folded(column) == folded(name))
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.columns.keys().all(|name| other.find(name).is_some())
    }
}
