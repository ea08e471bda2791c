//! A bad record as it is stored: text for people, and what else it takes to decode it again.

use std::sync::Arc;

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::format::to_json_lines;
use crate::source::csv::Layout;
use crate::source::fabric::Metadata;
use crate::source::live::BASE64_MARK;
use crate::source::{Body, Input};
use crate::{Error, Result};

/// Empty where the record may hold a value that must not be stored.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Record {
    #[serde(rename = "record")]
    pub text: Option<String>,
    /// A [`Form`] as JSON.
    form: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
struct Form {
    /// The delimiter and the header.
    #[serde(skip_serializing_if = "Option::is_none")]
    csv: Option<(u8, Vec<String>)>,
    /// In base 64, where the text is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<String>,
    /// An Arrow stream in base 64, since the text has lost the row's types.
    #[serde(skip_serializing_if = "Option::is_none")]
    arrow: Option<String>,
    /// The file's path below the source's folder, which some feeds take a table or an order from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    path: String,
    /// The types, if the text was made from Avro.
    #[serde(skip_serializing_if = "Option::is_none")]
    avro: Option<serde_json::Value>,
    /// What a Fabric landing zone says of the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Metadata>,
}

impl Record {
    pub fn of(body: &Body, input: &Input) -> Result<Self> {
        let avro = input.avro.as_deref().map(serde_json::to_value).transpose()?;
        let mut form =
            Form { path: input.path.clone(), avro, metadata: input.metadata.as_deref().cloned(), ..Form::default() };
        let bytes = match body {
            Body::Json(text) => text.to_vec(),
            Body::Csv(layout, text) => {
                form.csv = Some((layout.delimiter, layout.columns.clone()));
                text.strip_suffix(b"\n").or(text.strip_suffix(b"\r")).unwrap_or(text).to_vec()
            }
            Body::Rows(row) => {
                let mut stream = StreamWriter::try_new(Vec::new(), row.schema_ref())?;
                stream.write(row)?;
                form.arrow = Some(BASE64_STANDARD.encode(stream.into_inner()?));
                to_json_lines(row)?.trim_ascii_end().to_vec()
            }
            _ => return Err(Error::input("it is not a single record")),
        };
        form.bytes = std::str::from_utf8(&bytes).is_err().then(|| BASE64_STANDARD.encode(&bytes));
        let form = Some(serde_json::to_string(&form)?).filter(|form| form != "{}");
        Ok(Self { text: Some(String::from_utf8_lossy(&bytes).into_owned()), form })
    }

    pub fn bytes(&self) -> usize {
        self.text.iter().chain(&self.form).map(String::len).sum()
    }

    /// Whether the text shows every character of the record.
    pub fn is_plain_text(&self) -> bool {
        let hides = |text: &String| ["\u{fffd}", "\0", "\\u", BASE64_MARK].iter().any(|sign| text.contains(sign));
        self.text.as_ref().is_some_and(|text| !hides(text))
    }

    /// `None` if the record was not stored.
    pub fn restore(&self, name: &str) -> Result<Option<(Input, Body)>> {
        let Some(text) = &self.text else { return Ok(None) };
        let form: Form = self.form.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
        let avro = form.avro.map(serde_json::from_value).transpose()?.map(Arc::new);
        let decode = |text: &String| BASE64_STANDARD.decode(text).map_err(Error::storage);
        let input = Input { path: form.path, avro, metadata: form.metadata.map(Arc::new), ..Input::named(name) };
        if let Some(stream) = &form.arrow {
            return Ok(StreamReader::try_new(&decode(stream)?[..], None)?
                .next()
                .transpose()?
                .map(|row| (input, Body::Rows(row))));
        }
        let mut bytes = form.bytes.as_ref().map_or_else(|| Ok(text.clone().into_bytes()), decode)?;
        bytes.push(b'\n');
        let body = match form.csv {
            Some((delimiter, columns)) => Body::Csv(Arc::new(Layout { delimiter, columns }), bytes.into()),
            None => Body::Json(bytes.into()),
        };
        Ok(Some((input, body)))
    }
}
