//! `init`: a config for a sample of changes.

mod database;
mod exports;
mod groups;
mod hints;
mod keys;
mod names;
mod render;
mod survey;

use std::io::Write;
use std::path::Path;

use serde::Serialize;

use self::hints::Hint;
use self::keys::Basis;
use self::survey::Feed;
use crate::config::live::Url;
use crate::config::{Config, FormatName, Patterns, SourceConfig, found_name};
use crate::format::Format;
use crate::{Error, Result};

const WAREHOUSE: &str = "warehouse";

pub struct Options<'a> {
    /// A file, folder, glob or bucket prefix, or a database's URL.
    pub sample: &'a str,
    pub format: Option<&'a str>,
    /// Each is `a,b` for any table that has those columns, or `table=a,b`.
    pub keys: &'a [String],
    /// For CSV with no header.
    pub columns: &'a [String],
    pub overwrite: bool,
}

/// What went into the config. As JSON, this is the output of `init --json`.
#[derive(Serialize)]
pub struct Outline {
    pub format: String,
    pub tables: Vec<Table>,
    pub notes: Vec<String>,
    #[serde(skip)]
    sources: Vec<SourceConfig>,
}

#[derive(Serialize)]
pub struct Table {
    pub name: String,
    source: String,
    from: Option<String>,
    initial: Option<String>,
    pub key: Vec<String>,
    pub key_basis: Basis,
    /// The columns that the database declares as floats, though its values do not say so.
    #[serde(skip)]
    doubles: Vec<String>,
    pub needs_types: Vec<Hint>,
    /// The source's `tables` finds it as it is, so the config need not list it.
    #[serde(skip)]
    is_found: bool,
}

/// Writes a config at `path`.
pub fn init(path: &Path, options: &Options<'_>) -> Result<Outline> {
    if !options.overwrite && path.symlink_metadata().is_ok() {
        return Err(Error::config(format!("{} already exists", path.display()))
            .hint("name another file with `-c`, or replace it with `--force`"));
    }
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let cannot_write = |error: std::io::Error| Error::config(format!("cannot write {}: {error}", path.display()));
    let folder = folder.canonicalize().map_err(cannot_write)?;
    let outline = match Url(options.sample.to_owned()).server() {
        Ok(server) => database::outline(server, &folder, options)?,
        Err(_) => {
            let (feeds, notes) = survey::survey(&as_seen_from(&folder, options.sample)?, &folder, options)?;
            outline(feeds, notes, options)?
        }
    };
    let text = render::config(&outline)?;
    Config::read(&text, path)?;
    let file =
        std::fs::File::options().write(true).truncate(true).create(true).create_new(!options.overwrite).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(cannot_write)?;
    Ok(outline)
}

/// The sample's path as a config in `folder` must give it.
fn as_seen_from(folder: &Path, sample: &str) -> Result<String> {
    if sample.contains("://") {
        return Ok(sample.to_owned());
    }
    if Path::new(sample).canonicalize().is_ok_and(|sample| folder.starts_with(sample)) {
        return Err(Error::config(format!("{sample} would hold the config and the warehouse as well as the changes"))
            .hint("name a folder of change files alone, or a pattern such as '*.jsonl'"));
    }
    let whole = std::path::absolute(sample)?;
    Ok(whole.strip_prefix(folder).unwrap_or(&whole).to_string_lossy().trim_end_matches('/').to_owned())
}

fn outline(feeds: Vec<Feed>, mut notes: Vec<String>, options: &Options<'_>) -> Result<Outline> {
    let (mut tables, mut sources) = (Vec::<Table>::new(), Vec::<SourceConfig>::new());
    let mut chooser = keys::Chooser::new(options.keys, feeds.iter().map(|feed| feed.tables.len()).sum());
    for feed in feeds {
        let source = unused(&feed.label, |name| sources.iter().any(|source| source.name == name));
        let first = tables.len();
        for (origin, seen) in &feed.tables {
            let last = |origin: &str| origin.rsplit('.').next().unwrap_or_default().to_lowercase();
            let found = |origin: &str| found_name(origin, feed.source.format);
            let is_shared = |name_of: &dyn Fn(&str) -> String| {
                feed.tables.keys().any(|other| other != origin && name_of(other) == name_of(origin))
            };
            let is_ambiguous = is_shared(&last);
            let wanted = match origin.as_str() {
                "" => feed.label.clone(),
                _ if is_ambiguous && is_shared(&found) => origin.clone(),
                _ if is_ambiguous => found(origin),
                _ => last(origin),
            };
            let name = unused(&wanted, |name| tables.iter().any(|table| table.name == name));
            let from = (!origin.is_empty() && (is_ambiguous || name != last(origin))).then(|| origin.clone());
            let (key, key_basis) = chooser.choose(&name, seen)?;
            let needs_types = hints::of(seen, &key, feed.connect_decimals);
            let is_named_alike = !origin.is_empty() && name == found(origin);
            tables.push(Table {
                is_found: is_named_alike
                    && key_basis == Basis::Feed
                    && needs_types.is_empty()
                    && feed.initial.is_none(),
                name,
                source: source.clone(),
                from,
                initial: feed.initial.clone(),
                key,
                key_basis,
                doubles: Vec::new(),
                needs_types,
            });
        }
        let own = &mut tables[first..];
        let follows_all = feed.source.format.names_tables() && own.len() > 1 && own.iter().any(|table| table.is_found);
        for (table, origin) in own.iter_mut().zip(feed.tables.keys()) {
            table.is_found &= follows_all;
            if follows_all && table.name != found_name(origin, feed.source.format) {
                table.from = Some(origin.clone());
            }
        }
        let patterns = follows_all.then(Patterns::all);
        notes.extend(Format::of(&feed.source).blind_spots.iter().map(|spot| format!("{source}: {spot}")));
        notes.extend(guesses(&feed.source, options).map(|guesses| format!("{source}: {guesses}")));
        notes.extend(
            feed.initial.map(|initial| format!("{source}: {initial} is taken for an export from before every change")),
        );
        sources.push(SourceConfig { name: source, tables: patterns, ..feed.source });
    }
    chooser.finish()?;
    let format = sources.first().map(|source| source.format.to_string()).unwrap_or_default();
    Ok(Outline { format, tables, notes, sources })
}

/// Plain rows are known only by the names of their columns, and a wrong guess gives a wrong table.
fn guesses(source: &SourceConfig, options: &Options<'_>) -> Option<String> {
    if source.has_whole_files() && options.format.is_none() {
        let advice = "if they hold only changes, pass `--format rows`";
        return Some(format!(
            "each dated export is taken for the whole table, so a key that it lacks is deleted; {advice}"
        ));
    }
    let op = source
        .op
        .as_ref()
        .map_or("no row is a delete (for whole tables, pass `--format snapshot`)".to_owned(), |name| {
            format!("`{name}` is taken for the operation")
        });
    let order = source.position.as_ref().map_or("arrival".to_owned(), |names| format!("`{}`", names.join("`, `")));
    (source.format == FormatName::Rows).then(|| format!("{op}, and {order} orders a key's changes: check both"))
}

/// A name that SQL needs no quotes for, and that is not taken.
fn unused(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let plain = wanted.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_");
    let plain = if plain.starts_with(|c: char| c.is_alphabetic() || c == '_') { plain } else { format!("t_{plain}") };
    let numbered = (2..).map(|number| format!("{plain}_{number}"));
    std::iter::once(plain.clone()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}
