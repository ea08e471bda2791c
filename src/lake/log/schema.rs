//! A table's schema in the log's own form. Other engines keep comments and rules for its columns there.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use delta_kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use delta_kernel::schema::StructType;
use serde_json::{Value, json};

use crate::Result;

/// Where a field or a type holds the next type down.
const INNER_TYPES: [&str; 4] = ["type", "elementType", "keyType", "valueType"];
/// The starts of the keys in a column's metadata that bind a writer, each with its name in SQL.
const RULES: [(&str, &str); 4] = [
    ("delta.invariants", "an invariant"),
    ("delta.generationExpression", "GENERATED ALWAYS AS"),
    ("delta.identity.", "GENERATED AS IDENTITY"),
    ("__CHAR_VARCHAR_TYPE_STRING", "a length limit"),
];

/// Names and types alone, so that a comment makes no difference to a comparison.
pub fn parse(text: &str) -> Result<SchemaRef> {
    let mut schema: Value = serde_json::from_str(text)?;
    for_each_field(&mut schema, "", &mut |_, field| field["metadata"] = json!({}));
    let schema: Schema = (&serde_json::from_str::<StructType>(&schema.to_string())?).try_into_arrow()?;
    Ok(Arc::new(schema))
}

/// Each column keeps the metadata that it has in the `earlier` text, which is empty for a new table.
pub fn print(schema: &Schema, earlier: &str) -> Result<String> {
    let mut kept = serde_json::Map::new();
    for_each_field(&mut serde_json::from_str(earlier).unwrap_or_default(), "", &mut |path, field| {
        kept.insert(path.to_owned(), field["metadata"].take());
    });
    let schema: StructType = schema.try_into_kernel()?;
    let mut schema = serde_json::to_value(schema)?;
    for_each_field(&mut schema, "", &mut |path, field| {
        field["metadata"] = kept.remove(path).filter(Value::is_object).unwrap_or_else(|| json!({}));
    });
    Ok(schema.to_string())
}

/// A rule for some column's values, such as "NOT NULL on `id`".
pub fn any_rule(text: &str) -> Option<String> {
    let mut found = None;
    for_each_field(&mut serde_json::from_str(text).ok()?, "", &mut |path, field| {
        let keys = field["metadata"].as_object().into_iter().flat_map(|metadata| metadata.keys());
        let mut rules = keys.filter_map(|key| RULES.iter().find(|(start, _)| key.starts_with(start)));
        let rule = rules.next().map(|(_, name)| *name).or((field["nullable"] == false).then_some("NOT NULL"));
        found = found.take().or(rule.map(|rule| format!("{rule} on `{path}`")));
    });
    found
}

/// Visits the fields at every depth, each with its names from the top joined by dots.
fn for_each_field(node: &mut Value, path: &str, visit: &mut impl FnMut(&str, &mut Value)) {
    for key in INNER_TYPES {
        node.get_mut(key).into_iter().for_each(|inner| for_each_field(inner, path, visit));
    }
    for field in node.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten() {
        let Some(name) = field["name"].as_str() else { continue };
        let path = if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
        visit(&path, field);
        for_each_field(field, &path, visit);
    }
}
