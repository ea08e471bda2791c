//! DMS's control records, which describe a table before and after a statement.

use super::Effect;
use crate::format::json::Json;
use crate::format::{Alteration, ColumnChange, Fill};

/// `None` if the operation changes no value. Only an endpoint with `IncludeControlDetails` sends the descriptions.
pub fn effect(operation: &str, record: Json<'_>) -> Option<Effect> {
    let columns = |path| record.get("control")?.at(path);
    let (before, after) = (columns("old-table-def.columns"), columns("table-def.columns"));
    let only_in = |own: Option<Json<'_>>, other: Option<Json<'_>>, sole_operation: &str| -> Vec<String> {
        match own.zip(other) {
            Some((own, other)) => {
                own.fields().filter(|(name, _)| !other.has(name)).map(|(name, _)| name.into()).collect()
            }
            None if operation == sole_operation => {
                columns("column-names").into_iter().flat_map(Json::elements).map(|name| name.text().into()).collect()
            }
            None => Vec::new(),
        }
    };
    let (gone, new) = (only_in(before, after, "drop-column"), only_in(after, before, "add-column"));
    let added = |name: &String| {
        let is_required =
            after.and_then(|all| all.get(name)?.get("nullable")).is_some_and(|flag| flag.raw() == "false");
        (name.clone(), ColumnChange::Added(if is_required { Fill::Unknown } else { Fill::Null }))
    };
    let changes = match (operation, &gone[..], &new[..]) {
        // A full load starts by dropping the target's table, in no transaction of the source's.
        ("drop-table", ..) if record.at("metadata.transaction-id").is_none() => return None,
        ("truncate-table" | "drop-table", ..) => return Some(Effect::Empties),
        ("rename-table", ..) => return Some(Effect::unknown("was renamed")),
        ("rename-column", [old], [new]) => vec![(old.clone(), ColumnChange::RenamedTo(new.clone()))],
        ("add-column" | "change-columns", [], _) if before.is_some() || operation == "add-column" => {
            new.iter().map(added).collect()
        }
        ("drop-column" | "change-columns", [_, ..], []) => {
            gone.into_iter().map(|name| (name, ColumnChange::Dropped)).collect()
        }
        ("rename-column" | "drop-column" | "add-column" | "change-columns", ..) => {
            return Some(Effect::unknown("had columns dropped or renamed, and the record does not say which"));
        }
        _ => return None,
    };
    Some(Effect::Alters(changes.into_iter().map(|(column, change)| Alteration::new(column, change)).collect()))
}
