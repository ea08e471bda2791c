//! Keys whose type has two spellings for one value. Each is stored in the spelling that the table first met.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Scene;
use crate::Result;
use crate::change::columns::folded;
use crate::format::typing::{CellsBuilder, Kind};
use crate::format::{Changes, Column, DynamoDbFeed, Guids, Mark, Values};
use crate::raw::feed_memory::Spelling;

pub fn unify_keys(changes: &mut Changes, spellings: &mut BTreeMap<String, Spelling>, scene: &Scene<'_>) -> Result<()> {
    let key = scene.stored_key(changes);
    for column in changes.frame.columns.iter_mut().filter(|column| scene.table.lists(&key, &column.name)) {
        let id = scene.table.column_id(&column.name);
        let Some(mut spelling) = spellings.get(&id).copied().or_else(|| first_spelling(column, &changes.marks, scene))
        else {
            continue;
        };
        if let Spelling::Guid { is_declared, .. } = &mut spelling {
            *is_declared |= match &changes.channel.guids {
                Guids::Unknown => false,
                Guids::Declared(names) => scene.table.lists(names, &column.name),
                Guids::Anywhere => true,
            };
        }
        spellings.insert(id, spelling);
        match spelling {
            Spelling::Guid { is_declared: true, is_upper } => respell(column, |_, text| {
                (guid_is_upper(text, true) == Some(!is_upper) || is_mixed_guid(text))
                    .then(|| if is_upper { text.to_ascii_uppercase() } else { text.to_ascii_lowercase() })
            })?,
            Spelling::Base64Twice => {
                respell(column, |kind, text| (kind == Kind::Bytes).then(|| BASE64_STANDARD.encode(text)))?
            }
            _ => {}
        }
    }
    Ok(())
}

/// A table from before spellings were recorded shows its own in the statistics of its files.
fn first_spelling(column: &Column, marks: &[Mark], scene: &Scene<'_>) -> Option<Spelling> {
    let stored = || -> Vec<String> {
        let field = scene.raw.schema().fields().iter().find(|field| folded(field.name()) == folded(&column.name));
        let files = scene.raw.files();
        files.iter().filter_map(|file| Some(file.stats().min(field?.name())?.as_str()?.to_owned())).collect()
    };
    if matches!(&column.values, Values::Cells(cells, _) if cells.kinds().contains(&Kind::Bytes)) {
        let decoded =
            |text: &[u8]| BASE64_STANDARD.decode(&text[..text.len() / 4 * 4]).ok().filter(|bytes| !bytes.is_empty());
        let is_twice = |text: &String| decoded(text.as_bytes()).and_then(|once| decoded(&once)).is_some();
        let (stored, is_from_kinesis) = (stored(), marks.contains(&Mark::DynamoDb(DynamoDbFeed::Kinesis)));
        let is_twice = is_from_kinesis && !stored.is_empty() && stored.iter().all(is_twice);
        return Some(if is_twice { Spelling::Base64Twice } else { Spelling::Base64 });
    }
    let own = column
        .array()
        .as_any()
        .downcast_ref::<StringArray>()?
        .iter()
        .flatten()
        .find_map(|text| guid_is_upper(text, true))?;
    let is_upper = stored().iter().find_map(|text| guid_is_upper(text, false)).unwrap_or(own);
    Some(Spelling::Guid { is_upper, is_declared: false })
}

/// The case of the first letter of a GUID, or of the start of one.
fn guid_is_upper(text: &str, is_whole: bool) -> Option<bool> {
    let fits = |(place, byte): (usize, u8)| {
        if matches!(place, 8 | 13 | 18 | 23) { byte == b'-' } else { byte.is_ascii_hexdigit() }
    };
    let is_guid = (text.len() == 36 || !is_whole) && text.bytes().enumerate().all(fits);
    is_guid.then(|| text.bytes().find(u8::is_ascii_alphabetic))?.map(|letter| letter.is_ascii_uppercase())
}

fn is_mixed_guid(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_uppercase())
        && text.bytes().any(|byte| byte.is_ascii_lowercase())
        && guid_is_upper(text, true).is_some()
}

fn respell(column: &mut Column, new: impl Fn(Kind, &str) -> Option<String>) -> Result<()> {
    match &mut column.values {
        Values::Cells(cells, _) => {
            if cells.iter().all(|(kind, text)| new(kind, text).is_none()) {
                return Ok(());
            }
            let mut respelt = CellsBuilder::default();
            for (row, (kind, text)) in cells.iter().enumerate() {
                respelt.set_bytes(row, kind, new(kind, text).as_deref().unwrap_or(text).as_bytes());
            }
            *cells = respelt.finish(cells.kinds().len())?;
        }
        Values::Typed(array) => {
            let Some(texts) = array.as_string_opt::<i32>() else { return Ok(()) };
            if texts.iter().flatten().all(|text| new(Kind::Text, text).is_none()) {
                return Ok(());
            }
            let respelt =
                texts.iter().map(|text| text.map(|text| new(Kind::Text, text).map_or(Cow::from(text), Cow::from)));
            *array = Arc::new(respelt.collect::<StringArray>());
        }
    }
    Ok(())
}
