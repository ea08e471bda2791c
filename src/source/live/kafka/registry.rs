//! Confluent's framing, and the registry that has the schemas which it names.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;

use crate::config::live::Url;
use crate::lake::store::wait;
use crate::source::avro::Schema;
use crate::source::live::explain;
use crate::{Error, ErrorKind, Result};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Registry {
    server: Option<(url::Url, reqwest::Client)>,
    /// By the bytes that name them. `None` is a JSON schema, whose messages need no decoding.
    schemas: HashMap<Vec<u8>, Result<Option<Arc<Schema>>>>,
}

pub struct Decoded<'a> {
    pub json: Cow<'a, [u8]>,
    pub schema: Option<Arc<Schema>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    schema: String,
    /// Left out for Avro.
    schema_type: Option<String>,
    references: Option<Vec<serde::de::IgnoredAny>>,
}

impl Registry {
    pub fn new(url: Option<&Url>) -> Result<Self> {
        let client =
            || reqwest::Client::builder().timeout(TIMEOUT).build().map_err(|error| Error::storage(explain(&error)));
        let server = url.map(|url| Ok::<_, Error>((url.parse()?, client()?))).transpose()?;
        Ok(Self { server, schemas: HashMap::new() })
    }

    /// A key or value as JSON. Its schema is named by its first bytes, or by a header. With neither, it is as it came.
    pub fn decode<'a>(&mut self, bytes: &'a [u8], header: Option<&[u8]>) -> Result<Decoded<'a>> {
        let split = match (header, bytes.first()) {
            (Some(header), _) => Some((header, bytes)),
            (None, Some(0)) => bytes.split_at_checked(5),
            (None, Some(1)) => bytes.split_at_checked(17),
            _ => None,
        };
        let Some((id, mut datum)) = split else { return Ok(Decoded { json: bytes.into(), schema: None }) };
        let known = match self.schemas.get(id) {
            Some(known) => known.clone(),
            None => match self.fetch(id) {
                Err(error) if error.kind() != ErrorKind::Input => return Err(error),
                answer => self.schemas.entry(id.to_vec()).or_insert(answer).clone(),
            },
        };
        let Some(schema) = known? else { return Ok(Decoded { json: datum.into(), schema: None }) };
        let mut json = Vec::new();
        schema.write_json(&mut datum, &mut json)?;
        match datum.is_empty() {
            true => Ok(Decoded { json: json.into(), schema: Some(schema) }),
            false => Err(Error::input("the message goes on after its Avro record")
                .hint("check that `schema_registry` is the producer's")),
        }
    }

    fn fetch(&self, id: &[u8]) -> Result<Option<Arc<Schema>>> {
        let (kind, id) = match (id, uuid::Uuid::from_slice(id.get(1..).unwrap_or_default())) {
            (&[0, a, b, c, d], _) => ("ids", u32::from_be_bytes([a, b, c, d]).to_string()),
            ([1, ..], Ok(guid)) => ("guids", guid.to_string()),
            _ => return Err(Error::input("the schema header holds neither an id nor a GUID")),
        };
        let (base, client) = self.server.as_ref().ok_or_else(|| {
            Error::input("the message is in Confluent's framing").hint("set `schema_registry` to the registry's URL")
        })?;
        let place = format!("the schema registry at {}", &base[url::Position::BeforeHost..url::Position::AfterPort]);
        let mut url = base.clone();
        url.set_path(&format!("{}/schemas/{kind}/{id}", base.path().trim_end_matches('/')));
        // The client turns a user and password in the URL into basic authentication.
        let request = client.get(url).header("Accept", "application/vnd.schemaregistry.v1+json, application/json");
        let failed = |message: String| {
            Error::storage(message).at(&place).hint("check `schema_registry`, and the user and password in it")
        };
        let (status, body) = wait(async move {
            let response = request.send().await?;
            Ok((response.status(), response.bytes().await?))
        })?
        .map_err(|error: reqwest::Error| failed(explain(&error.without_url())))?;
        // A bare 404 is a wrong URL, for which no message should be quarantined.
        if status == StatusCode::NOT_FOUND
            && serde_json::from_slice::<serde_json::Value>(&body).is_ok_and(|body| body["error_code"] == 40403)
        {
            return Err(Error::input(format!("{place} has no schema {id}"))
                .hint("check that `schema_registry` is the producer's"));
        }
        let answer: Answer =
            serde_json::from_slice(&body).map_err(|_| failed(format!("it answered {status}, with no schema")))?;
        let unsupported = |what: &str| {
            Err(Error::input(format!("schema {id} {what}")).hint("send JSON, or Avro with a schema that is whole"))
        };
        match answer.schema_type.as_deref() {
            Some("JSON") => Ok(None),
            None | Some("AVRO") if answer.references.as_ref().is_some_and(|others| !others.is_empty()) => {
                unsupported("refers to other schemas")
            }
            None | Some("AVRO") => Ok(Some(Arc::new(Schema::parse(answer.schema.as_bytes())?))),
            Some(_) => unsupported("is neither Avro nor JSON"),
        }
    }
}
