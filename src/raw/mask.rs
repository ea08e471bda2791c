//! Hiding a column's values before they are stored or printed.

use arrow::array::StringArray;
use arrow::datatypes::DataType;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::change::types;
use crate::config::{FormatName, Mask, SourceConfig, TableConfig};
use crate::{Error, Result};

pub const KEY_VARIABLE: &str = "SILT_MASK_KEY";
const REDACTED: &str = "[redacted]";

#[derive(Clone)]
pub struct Masker(Option<Hmac<Sha256>>);

impl Masker {
    /// A hash with no key could be reversed by trying every likely value, so the key is required.
    pub fn of(table: &TableConfig) -> Result<Self> {
        if !table.mask.values().any(|mask| *mask == Mask::Hash) {
            return Ok(Self(None));
        }
        Some(Self::if_set()).filter(|masker| masker.0.is_some()).ok_or_else(|| {
            Error::config(format!("[tables.{}] hashes a column, and {KEY_VARIABLE} is not set", table.name))
                .hint(format!("export {KEY_VARIABLE} with a long random secret, and keep it for the life of the table"))
        })
    }

    pub fn if_set() -> Self {
        let key = std::env::var(KEY_VARIABLE).ok().filter(|key| !key.is_empty());
        Self(key.and_then(|key| Hmac::new_from_slice(key.as_bytes()).ok()))
    }

    /// A secret for another purpose. It is not the hash of any value, since no text holds this byte.
    pub fn derive(&self, purpose: &str) -> Option<String> {
        self.0.as_ref().map(|keyed| hash(&keyed.clone().chain_update([0xff]), purpose))
    }

    /// Tells one key from another without giving either away.
    pub fn fingerprint(&self) -> Option<String> {
        self.0.as_ref().map(|keyed| hash(keyed, "\0siltline mask key")[..16].to_owned())
    }

    /// Null stays null.
    pub fn apply(&self, mask: Mask, values: &StringArray) -> StringArray {
        match self.0.as_ref().filter(|_| mask == Mask::Hash) {
            Some(keyed) => values.iter().map(|value| Some(hash(keyed, value?))).collect(),
            None => values.iter().map(|value| value.map(|_| REDACTED)).collect(),
        }
    }
}

/// Text with no declared type is hashed as it came, and a typed value in our spelling. Where a column is met
/// in both forms, `10.50` and `10.5` would get different hashes.
pub fn check_spelling(table: &TableConfig, column: &str, data_type: &DataType) -> Result<()> {
    let has_one_spelling =
        data_type.is_integer() || matches!(data_type, DataType::Utf8 | DataType::Date32 | DataType::Null);
    if has_one_spelling || table.setting_for(&table.types, column).is_some() {
        return Ok(());
    }
    Err(needs_type(column, data_type))
}

pub fn needs_type(column: &str, data_type: &DataType) -> Error {
    Error::stopped(format!("a value of `{column}` can be written in several ways, and each would get its own hash"))
        .hint(format!("give the column its type in `types`, such as \"{}\"", types::name(data_type)))
}

/// `_position` and `_changed_at` are made from the values as they came, and would show them.
pub fn check_order_is_unmasked(table: &TableConfig, source: &SourceConfig) -> Result<()> {
    // In `audit`, these settings name the log's own columns, and masks those of the payload.
    let order = source.position.iter().flatten().chain(&source.time).filter(|_| source.format != FormatName::Audit);
    let mut columns = order.map(|path| path.strip_prefix("after.").unwrap_or(path));
    match columns.find(|column| table.lists(table.mask.keys(), column)) {
        Some(column) => Err(Error::config(format!(
            "[tables.{}] masks `{column}`, which would still show in `_position` or `_changed_at`",
            table.name
        ))
        .hint("name another column in the source's `position` and `time`, or take the mask off")),
        None => Ok(()),
    }
}

fn hash(keyed: &Hmac<Sha256>, value: &str) -> String {
    hex::encode(keyed.clone().chain_update(value).finalize().into_bytes())
}
