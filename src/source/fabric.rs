//! The `_metadata.json` in each table's folder of a Fabric landing zone.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::Plan;
use super::listing::split_name;
use crate::config::{Quotes, SourceConfig};
use crate::lake::store::Store;
use crate::{Error, Result};

/// Where Fabric moves the files that it has applied, below their table's folder.
pub const APPLIED_FOLDERS: [&str; 2] = ["_ProcessedFiles", "_FilesReadyToDelete"];

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Metadata {
    pub key: Vec<String>,
    /// The columns of a text file that hold text, whatever their values look like.
    pub text_columns: Vec<String>,
    pub null: Option<String>,
    /// Its files apply in the order in which they were written, and not in that of their names.
    pub is_ordered_by_time: bool,
    delimiter: Option<char>,
    encoding: Option<String>,
    /// The quote, if fields have one, and what escapes it.
    quoting: Option<(Option<char>, Option<char>)>,
}

/// Whether a file is still being written, which a publisher shows by an underscore.
pub fn is_unpublished(path: &str) -> bool {
    split_name(path).1.starts_with('_') || path.split('/').any(|folder| folder == "_scratchPad")
}

/// Gives each file the metadata of its table.
pub fn describe(plan: &mut Plan, store: &dyn Store) -> Result<()> {
    let mut by_folder: HashMap<String, Option<Arc<Metadata>>> = HashMap::new();
    for pass in &mut plan.passes {
        let folder = split_name(&pass.file.path).0;
        let table = APPLIED_FOLDERS.iter().find_map(|applied| folder.strip_suffix('/')?.strip_suffix(applied));
        let path = format!("{}_metadata.json", table.unwrap_or(folder));
        if !by_folder.contains_key(&path) {
            let metadata = store.read_if_there(&path)?.map(|json| Metadata::parse(&json)).transpose();
            by_folder.insert(path.clone(), metadata.map_err(|error| error.at(store.locate(&path)))?.map(Arc::new));
        }
        pass.metadata = by_folder[&path].clone();
    }
    plan.passes.make_contiguous().sort_by_key(|pass| {
        pass.metadata.as_ref().is_some_and(|metadata| metadata.is_ordered_by_time).then_some(pass.file.modified_ms)
    });
    Ok(())
}

impl Metadata {
    fn parse(json: &[u8]) -> Result<Self> {
        let fault = |cause: String| Error::input(cause).hint("mend it, or wait for its writer");
        let root: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(json).0)
            .map_err(|error| fault(format!("this is not JSON: {error}")))?;
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let properties = field(&root, "FileFormatTypeProperties");
        let property = |name: &str| text(field(properties, name));
        let mark = |name: &str, usual: char| property(name).map_or(Some(usual), |mark| mark.chars().next());
        let is_text = properties.is_object() || field(&root, "FileExtension").is_string();
        let columns = list(field(field(&root, "SchemaDefinition"), "Columns"));
        let is_string =
            |column: &&Value| text(field(column, "DataType")).is_some_and(|own| own.eq_ignore_ascii_case("string"));
        let metadata = Self {
            key: list(field(&root, "KeyColumns")).iter().filter_map(text).collect(),
            text_columns: columns.iter().filter(is_string).filter_map(|column| text(field(column, "Name"))).collect(),
            null: property("NullValue"),
            is_ordered_by_time: field(&root, "FileDetectionStrategy") == "LastUpdateTimeFileDetection",
            delimiter: property("ColumnSeparator").and_then(|mark| mark.replace("\\t", "\t").chars().next()),
            encoding: property("Encoding"),
            quoting: is_text.then(|| (mark("QuoteCharacter", '"'), mark("EscapeCharacter", '\\'))),
        };
        let marks = metadata.quoting.into_iter().flat_map(|(quote, escape)| [quote, escape]);
        if marks.chain([metadata.delimiter]).flatten().any(|mark| !mark.is_ascii()) {
            return Err(fault("a separator, quote or escape is not an ASCII character".to_owned()));
        }
        match &metadata.encoding {
            Some(label) if encoding_rs::Encoding::for_label(label.as_bytes()).is_none() => {
                Err(fault(format!("unknown encoding `{label}`")))
            }
            _ => Ok(metadata),
        }
    }

    /// Fills in what the config leaves unsaid of how text is written.
    pub fn complete(&self, source: &mut SourceConfig) {
        source.delimiter = source.delimiter.or(self.delimiter);
        source.encoding = source.encoding.take().or_else(|| self.encoding.clone());
        source.quotes = match (source.quotes, self.quoting) {
            (Quotes::Doubled, Some((None, _))) => Quotes::Plain,
            (Quotes::Doubled, Some((Some(quote), escape))) => {
                Quotes::Marked { quote: quote as u8, escape: escape.unwrap_or(quote) as u8 }
            }
            (own, _) => own,
        };
    }
}

/// Publishers differ in how they capitalise names.
fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    fields.find(|(own, _)| own.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}
