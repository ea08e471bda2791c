//! Avro, turned into the JSON that every feed reads. The schema travels beside it and gives the types.
//!
//! The `apache-avro` crate's schemas drop the `connect.name` that says what Debezium's integers
//! mean, and its values cost an allocation for each field. So only its codecs are used.

mod container;
mod datum;

use std::collections::HashMap;

use serde_json::Value;

pub use self::container::Container;
use crate::{Error, Result};

/// A writer's schema. Types refer to each other by their place, since they may be recursive.
#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub struct Schema {
    pub types: Vec<Type>,
    pub root: usize,
}

#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub struct Type {
    pub shape: Shape,
    /// `logicalType`, or nothing.
    pub logical: String,
    /// `connect.name`, or nothing.
    pub connect_name: String,
    /// `connect.parameters`, as a JSON object.
    pub connect_parameters: String,
    /// The precision and scale of a decimal.
    pub decimal: Option<(u64, i64)>,
}

#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<Field>),
}

#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub struct Field {
    pub name: String,
    pub type_id: usize,
    /// As [`Schema::write_json`] would write it.
    pub default: Option<String>,
    /// The name as JSON, with its colon.
    label: String,
}

impl Schema {
    pub fn parse(json: &[u8]) -> Result<Self> {
        let mut parser = Parser::default();
        let root = serde_json::from_slice(json).ok().and_then(|schema| parser.add(&schema, ""));
        Ok(Self { root: root.ok_or_else(|| Error::input("the Avro schema is not valid"))?, types: parser.types })
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    named: HashMap<String, usize>,
}

impl Parser {
    /// A default is JSON already, but for bytes, which it writes with a character for each.
    fn as_json(&self, default: &Value, id: usize) -> Option<String> {
        let own = &self.types[id];
        match (&own.shape, default.as_str()) {
            (Shape::Union(branches), Some(_)) => {
                let is_plain = |branch: &&usize| !matches!(self.types[**branch].shape, Shape::Null | Shape::Union(_));
                self.as_json(default, *branches.iter().find(is_plain)?)
            }
            (Shape::Bytes | Shape::Fixed(_), Some(text)) => {
                own.bytes_as_json(&text.chars().map(|byte| byte.try_into().ok()).collect::<Option<Vec<u8>>>()?)
            }
            _ => Some(default.to_string()),
        }
    }

    fn add(&mut self, schema: &Value, namespace: &str) -> Option<usize> {
        let text = |name: &str| schema[name].as_str().unwrap_or_default();
        let kind = schema.as_str().unwrap_or(text("type"));
        if schema["type"].is_object() || schema["type"].is_array() {
            return self.add(&schema["type"], namespace);
        }
        let full_name = |name: &str, namespace: &str| match name.contains('.') || namespace.is_empty() {
            true => name.to_owned(),
            false => format!("{namespace}.{name}"),
        };
        let id = self.types.len();
        let (logical, connect_name) = (text("logicalType").to_owned(), text("connect.name").to_owned());
        let decimal = schema["precision"].as_u64().filter(|_| logical == "decimal");
        let decimal = decimal.map(|precision| (precision, schema["scale"].as_i64().unwrap_or(0)));
        let connect_parameters = schema["connect.parameters"].to_string();
        self.types.push(Type { shape: Shape::Null, logical, connect_name, connect_parameters, decimal });
        let name = full_name(text("name"), schema["namespace"].as_str().unwrap_or(namespace));
        if matches!(kind, "record" | "error" | "enum" | "fixed") {
            self.named.insert(name.clone(), id);
        }
        let list = |name: &str| schema[name].as_array().map(|items| items.iter());
        self.types[id].shape = match (kind, schema.as_array()) {
            (_, Some(branches)) => {
                Shape::Union(branches.iter().map(|branch| self.add(branch, namespace)).collect::<Option<_>>()?)
            }
            ("null", _) => Shape::Null,
            ("boolean", _) => Shape::Boolean,
            ("int", _) => Shape::Int,
            ("long", _) => Shape::Long,
            ("float", _) => Shape::Float,
            ("double", _) => Shape::Double,
            ("bytes", _) => Shape::Bytes,
            ("string", _) => Shape::String,
            ("fixed", _) => Shape::Fixed(schema["size"].as_u64()?.try_into().ok()?),
            ("enum", _) => {
                Shape::Enum(list("symbols")?.map(|symbol| Some(symbol.as_str()?.to_owned())).collect::<Option<_>>()?)
            }
            ("array", _) => Shape::Array(self.add(&schema["items"], namespace)?),
            ("map", _) => Shape::Map(self.add(&schema["values"], namespace)?),
            ("record" | "error", _) => {
                let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let field = |field: &Value| {
                    let (name, label) = (field["name"].as_str()?.to_owned(), format!("{}:", field["name"]));
                    let type_id = self.add(&field["type"], namespace)?;
                    let default = field.get("default").and_then(|default| self.as_json(default, type_id));
                    Some(Field { name, label, type_id, default })
                };
                Shape::Record(list("fields")?.map(field).collect::<Option<_>>()?)
            }
            (name, _) => return self.named.get(&full_name(name, namespace)).or(self.named.get(name)).copied(),
        };
        Some(id)
    }
}
