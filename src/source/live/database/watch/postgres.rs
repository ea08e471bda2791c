//! What PostgreSQL's catalog says of a table, its partitions and the tables that inherit from it.

use super::{RUN_SCRIPT, Subject, Survey, Triggers, other_key};
use crate::Result;
use crate::config::live::Server;
use crate::source::live::database::postgres::class_of;
use crate::source::live::database::{Database, Name, Relation, literal};

/// Defines `tree`: the table and all below it, each with the transaction that put it there.
fn tree(table: &Name) -> String {
    format!(
        "WITH RECURSIVE tree (member, joined) AS (
             SELECT {}, '' UNION SELECT inhrelid, i.xmin::text FROM pg_inherits i JOIN tree ON inhparent = member)",
        class_of(table)
    )
}

pub(super) fn survey(
    database: &mut dyn Database,
    relation: &Relation,
    log: Option<&Relation>,
    key: &[String],
) -> Result<Survey> {
    let (mut survey, class) = (Survey::default(), class_of(&relation.name));
    // A new label of an enum changes no row, but one that is renamed does.
    let columns = database.texts(&format!(
        "SELECT concat_ws(' ', attnum, attname, format_type(atttypid, atttypmod)), false
         FROM pg_attribute WHERE attrelid = {class} AND attnum > 0 AND NOT attisdropped
         UNION SELECT concat_ws(' ', e.oid, enumlabel), true
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_enum e ON enumtypid IN (t.oid, typelem, typbasetype)
         WHERE attrelid = {class}"
    ))?;
    columns.iter().for_each(|[text, is_label]| survey.add(Subject::Columns, text, is_label == "t"));
    let Some(log) = log else { return Ok(survey) };
    // Whatever changes rows wholesale gives them a new file, and a crash empties an unlogged table.
    // Turning a trigger off and on again gives its row in the catalog a new `xmin`.
    let members = database.texts(&format!(
        r"{} SELECT relfilenode,
             concat_ws(' ', member, relfilenode, joined, CASE relpersistence WHEN 'u' THEN pg_postmaster_start_time() END),
             (SELECT concat(member, string_agg(t.xmin::text, ' ' ORDER BY tgname))
              FROM pg_trigger t WHERE tgrelid = member AND tgname LIKE 'silt\_%'),
             CASE WHEN joined <> '' THEN pg_relation_size(member) = 0 END
         FROM tree JOIN pg_class c ON c.oid = member",
        tree(&relation.name)
    ))?;
    for [file, storage, triggers, is_empty] in members {
        survey.add(Subject::Storage, &storage, is_empty == "t");
        survey.add(Subject::Triggers, &triggers, is_empty == "t");
        survey.files.push(file);
    }
    survey.triggers = judge(database, relation, log, key)?;
    Ok(survey)
}

fn judge(database: &mut dyn Database, relation: &Relation, log: &Relation, key: &[String]) -> Result<Triggers> {
    let Some(function) = database.value(&format!(
        "SELECT p.oid FROM pg_class c JOIN pg_proc p ON (proname, pronamespace) = (relname, relnamespace)
         WHERE c.oid = {} AND pronargs = 0",
        class_of(&log.name)
    ))?
    else {
        return Ok(Triggers::Foreign);
    };
    // A trigger's arguments are the table's name and its key, each ended by a zero.
    let argument = |text: &str| {
        format!("convert_to({}, getdatabaseencoding()) || decode('00', 'hex')", literal(Server::Postgres, text))
    };
    let ours = format!(
        "FROM pg_trigger WHERE tgrelid = member AND tgfoid = {function} AND tgenabled IN ('O', 'A')
         AND position({} IN tgargs) = 1",
        argument(&relation.name.to_string())
    );
    let has_key: String = key
        .iter()
        .map(|column| format!(" AND position(decode('00', 'hex') || {} IN tgargs) > 0", argument(column)))
        .collect();
    let members: Vec<[String; 5]> = database.texts(&format!(
        r"{} SELECT member::regclass,
             (SELECT min(tgenabled::text) {ours} AND tgname LIKE 'silt\_change\_%' AND relkind <> 'f'),
             EXISTS (SELECT {ours} AND tgname LIKE 'silt\_change\_%' {has_key}),
             EXISTS (SELECT {ours} AND tgname LIKE 'silt\_commit\_%'),
             EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = member)
         FROM tree JOIN pg_class c ON c.oid = member ORDER BY joined",
        tree(&relation.name)
    ))?;
    let for_replicas = || "has triggers that do not fire under `session_replication_role = replica`".to_owned();
    let (mut fire_always, mut log_commits) = (true, true);
    for [member, enabled, has_key, logs_commits, is_subscribed] in &members {
        match (enabled.as_str(), is_subscribed == "t") {
            ("", _) => return Ok(Triggers::missing(format_args!("changes to `{member}`"))),
            ("O", true) => return Ok(Triggers::Blind(for_replicas(), RUN_SCRIPT)),
            _ if has_key != "t" => return Ok(other_key()),
            _ => {}
        }
        (fire_always, log_commits) = (fire_always && enabled == "A", log_commits && logs_commits == "t");
    }
    // The function came to log JSON as the table gives it when the log got this column.
    if log.find("file").is_err()
        && relation.columns.iter().any(|column| ["json", "jsonb", "hstore"].contains(&&*column.declared))
    {
        return Ok(Triggers::Stale("has triggers that respell its JSON".to_owned()));
    }
    if !log_commits && has_deferrable_key(database, &relation.name, key)? {
        return Ok(Triggers::Stale("has triggers that were not made for a deferrable key".to_owned()));
    }
    Ok(if fire_always { Triggers::Sound } else { Triggers::Outdated(for_replicas()) })
}

/// The tables that inherit from this one. Unlike partitions, they do not get its triggers.
pub fn heirs(database: &mut dyn Database, table: &Name) -> Result<Vec<Name>> {
    let rows = database.texts(&format!(
        "{} SELECT DISTINCT nspname, relname FROM tree JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace
         WHERE joined <> '' AND NOT relispartition AND relkind = 'r' ORDER BY 1, 2",
        tree(table)
    ))?;
    Ok(rows.into_iter().map(|[schema, table]| Name { server: Server::Postgres, schema: Some(schema), table }).collect())
}

/// Whether two rows may have one key until their transaction ends.
pub fn has_deferrable_key(database: &mut dyn Database, table: &Name, key: &[String]) -> Result<bool> {
    let columns = database.values(&format!(
        "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
         WHERE indrelid = {} AND NOT indimmediate",
        class_of(table)
    ))?;
    Ok(columns.iter().any(|column| key.contains(column)))
}
