//! Schema change events, and the records of the connector's own schema history.

use super::super::order::Order;
use super::own_time;
use super::place::Source;
use crate::change::Op;
use crate::change::position::Step;
use crate::change::time::Unit;
use crate::format::collector::{Collector, Event};
use crate::format::ddl::{Database, Ddl, Effect, TableName};
use crate::format::json::Json;
use crate::format::{Alteration, ColumnChange, Fill};

pub fn is_one(json: Json<'_>) -> bool {
    json.has("ddl") || json.has("tableChanges")
}

pub fn read(json: Json<'_>, has_schemas: bool, order: &mut Order, out: &mut Collector<'_>) {
    // A history record has the connector's offset where an event has `source`.
    let offset = json.get("position");
    let mut source = Source::of(offset.or(json.get("source")));
    // A snapshot describes each table by dropping and creating it.
    if source.snapshot.is_some_and(|word| !matches!(&*word.raw().to_lowercase(), "false" | "incremental")) {
        return;
    }
    // DDL commits at once, and the field is left over from earlier transactions.
    source.commit_scn = None;
    let database = match &source {
        Source { scn: Some(_), .. } | Source { lcr_position: Some(_), .. } => Database::Oracle,
        Source { commit_lsn: Some(_), .. } | Source { change_lsn: Some(_), .. } => Database::SqlServer,
        _ => Database::MySql,
    };
    let logged_at = offset.and_then(|offset| Some(Unit::Seconds.instant(offset.get("ts_sec")?.integer()?).micros));
    let time = logged_at.or_else(|| own_time(&source, json.get("ts_ms")));
    let position = order.position(json, Op::Truncate, |position| {
        Ok((!source.place(Op::Truncate, None, position)?.is_adrift).then_some(Step::Change))
    });
    let event = Event { position: position.ok().flatten(), time, ..Event::new(Op::Truncate) };
    let scope: TableName = [json.get("databaseName").or(source.db), json.get("schemaName").or(source.schema)]
        .into_iter()
        .flatten()
        .map(|name| name.text().into_owned())
        .collect();
    for (name, effect) in effects(json, &source, Ddl { database, has_schemas }) {
        if let Effect::EmptiesEveryTable = effect {
            out.drop_database(&name[0], event);
            for name in out.tables_in(&name[0]) {
                out.for_table([name.as_str()], |out, table| Effect::Empties.apply(event, table, out));
            }
            continue;
        }
        let qualifiers = &scope[..(scope.len() + 1).saturating_sub(name.len()).min(scope.len())];
        out.for_statement(qualifiers.iter().chain(&name).map(String::as_str), |out, table| {
            effect.apply(event, table, out)
        });
    }
}

fn effects(json: Json<'_>, source: &Source<'_>, ddl: Ddl) -> Vec<(TableName, Effect)> {
    let changes = || json.get("tableChanges").into_iter().flat_map(Json::elements);
    let is_kind = |change: &Json<'_>, kind| change.get("type").is_some_and(|own| own.raw() == kind);
    let name = |change: Json<'_>| -> Option<TableName> {
        Some(change.get("id")?.text().trim_matches('"').split("\".\"").map(str::to_owned).collect())
    };
    let described = |change: Json<'_>| match change.at("table.columns") {
        Some(columns) if is_kind(&change, "ALTER") => Some((name(change)?, defaults(columns, ddl))),
        _ => is_kind(&change, "DROP").then_some((name(change)?, Effect::Empties)),
    };
    let unreadable = || {
        let altered = changes().filter(|change| !is_kind(change, "CREATE")).filter_map(name);
        let named = source.table.filter(|_| changes().next().is_none()).map(|table| vec![table.text().into_owned()]);
        altered.chain(named).map(|table| (table, Effect::unreadable())).collect()
    };
    // SQL Server's connector does not see statements, and only describes the table as it now is.
    match json.get("ddl").map(Json::text).filter(|sql| !matches!(&**sql, "" | "N/A")) {
        Some(sql) => ddl.effects(&sql).unwrap_or_else(unreadable),
        None => changes().filter_map(described).collect(),
    }
}

/// A description does not say which columns are new, but it says what each would hold in an older row.
fn defaults(columns: Json<'_>, ddl: Ddl) -> Effect {
    let default = |column: Json<'_>| {
        let (text, is) =
            (|name| column.get(name).map(Json::text), |name| column.get(name).is_some_and(|flag| flag.raw() == "true"));
        let sizes: Vec<_> = ["length", "scale"].into_iter().filter_map(text).collect();
        let (name, data_type) = (text("name")?.into_owned(), format!("{}({})", text("typeName")?, sizes.join(",")));
        let fill = match is("autoIncremented") || is("generated") {
            true => Fill::Unknown,
            false => ddl.fill_of_parts(&name, &data_type, !is("optional"), text("defaultValueExpression").as_deref()),
        };
        Some(Alteration::new(name, ColumnChange::Defaults(fill)))
    };
    Effect::Alters(columns.elements().filter_map(default).collect())
}
