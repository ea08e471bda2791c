//! Bringing raw's events under a new key, with the steps in `sql/rekey`.
//!
//! Raw keeps no old images, so only the old key can say which row an update or a delete was of. That is sound if the
//! old key was unique, and loses rows if it was not. The events usually show which; where they do not, the user must.

use arrow::array::{Array, RecordBatch};
use arrow::compute::concat_batches;
use futures::TryStreamExt;

use super::edits::Edits;
use crate::change::columns::{self as ours, quoted};
use crate::change::types;
use crate::config::{Origins, SourceConfig, TableConfig};
use crate::format::Format;
use crate::lake::store::wait;
use crate::lake::{Draft, Table, sized};
use crate::query::Means;
use crate::query::script::{Script, unsent_test, value_of};
use crate::query::template::Template;
use crate::raw::{ARRIVALS, RawState, source_fields};
use crate::{Error, Result};

/// This much of the edits is held in memory at a time.
const EDITS_BYTES_MAX: usize = sized(32 << 20, 1);

/// What a table's former key was, for a rebuild in which the events do not show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OldKey {
    /// No two rows ever had the same value of it
    Unique,
    /// Different rows had the same value of it
    Shared,
}

pub struct Rekey<'a> {
    pub table: &'a TableConfig,
    pub source: &'a SourceConfig,
    pub means: Means,
    /// What the user says.
    pub old_key: Option<OldKey>,
}

/// The columns of `evidence.sql`.
struct Evidence(RecordBatch);

impl Evidence {
    fn of(&self, name: &str) -> Option<String> {
        let records = types::to_text(self.0.column_by_name(name)?).ok()?;
        records.is_valid(0).then(|| records.value(0).to_owned())
    }

    fn shows(&self, name: &str) -> bool {
        self.of(name).is_some()
    }
}

impl Rekey<'_> {
    /// `raw` and `state` are in line with every other setting, and `old` is the state as it was.
    pub fn run(&self, raw: &mut Draft, state: &mut RawState, old: &RawState) -> Result<()> {
        let (table, schema) = (self.table, raw.schema().clone());
        let old_key = old.stored_key(table, &schema).filter(|key| table.check_key(key).is_ok()).ok_or_else(|| {
            Error::stopped("the old key is needed to apply the new one, and is now excluded or redacted")
                .hint("change `key` and run `silt rebuild` first, then hide the column and run it again")
        })?;
        let key = state.stored_key(table, &schema).unwrap_or_default();
        let keeps_nulls = |name: &String| table.keeps_nulls(&old_key, name);
        let null_keeps: Vec<String> =
            source_fields(&schema).map(|field| field.name().clone()).filter(keeps_nulls).collect();
        let (received, template) = received(raw, &old_key, &key, &null_keeps, table.origins());
        let assuming = |was: OldKey| {
            let mut script = Script::new(&Means { cluster: None, ..self.means.clone() }, &[("raw", raw)])?;
            script.template = template.clone().with("was_unique", was == OldKey::Unique);
            wait(gather_evidence(script, received.clone()))?
        };
        // A snapshot cannot hold a key twice, and a key that the feed named is the source's own.
        let is_given = self.source.has_whole_files() || old.settings.get("key").is_null();
        let (script, evidence) = match self.old_key.or(is_given.then_some(OldKey::Unique)) {
            Some(was) => assuming(was)?,
            None => self.choose(assuming, &old_key)?,
        };
        let repeated = evidence.of("twice_in_snapshot").filter(|_| self.source.has_whole_files());
        for (record, fault) in [(evidence.of("null_key"), "is null"), (repeated, "is in its snapshot twice")] {
            if let Some(record) = record {
                return Err(Error::stopped(format!(
                    "the stored event from {record}: the key `{}` {fault}",
                    key.join("`, `")
                ))
                .hint("undo the change, or name other columns in `key`"));
            }
        }

        let sql = script.template.fill(include_str!("../../../sql/rekey/edits.sql"));
        let mut stream = wait(async move { script.stream(&sql).await })??;
        loop {
            let (portion, rest) = wait(async move {
                let (mut portion, mut bytes) = (Vec::new(), 0);
                while bytes < EDITS_BYTES_MAX
                    && let Some(edits) = stream.try_next().await?
                {
                    bytes += if edits.num_rows() > 0 { edits.get_array_memory_size() } else { 0 };
                    portion.push(edits);
                }
                Ok::<_, Error>((concat_batches(&stream.schema(), &portion)?, stream))
            })??;
            if portion.num_rows() == 0 {
                break;
            }
            Edits::new(&portion, &old_key, &key, &null_keeps)?.apply(raw, &mut state.last_arrival)?;
            stream = rest;
        }
        raw.set_counter(ARRIVALS, state.last_arrival.max(raw.counter(ARRIVALS)));
        Ok(())
    }

    fn choose(
        &self,
        assuming: impl Fn(OldKey) -> Result<(Script, Evidence)>,
        old_key: &[String],
    ) -> Result<(Script, Evidence)> {
        let (script, evidence) = assuming(OldKey::Unique)?;
        let is_vouched_for = !evidence.shows("not_inserted") || evidence.shows("only_old_key");
        if is_vouched_for && !evidence.shows("shared") && !evidence.shows("reused") {
            return Ok((script, evidence));
        }
        let doubtful = if evidence.shows("shared") { "stranger" } else { "disputed" };
        let (script, evidence) = assuming(OldKey::Shared)?;
        // Plain rows have no old images, so raw holds all that their input said.
        let doubt = evidence.of(doubtful).filter(|_| self.source.format != Format::rows().name);
        let Some(record) = evidence.of("only_old_key").or(doubt) else { return Ok((script, evidence)) };
        let (old_key, name) = (old_key.join("`, `"), &self.table.name);
        Err(Error::stopped(format!(
            "raw does not show whether the event from {record} is of the row that last had its `{old_key}`, or of another"
        ))
        .hint(format!(
            "if no two rows ever had the same `{old_key}`, run `silt rebuild --table {name} --old-key unique`; \
             otherwise use `--old-key shared`, and then run `silt resync --table {name}`"
        )))
    }
}

/// The query that the steps start from, and the names that it gives the keys' columns.
fn received(
    raw: &Table,
    old_key: &[String],
    key: &[String],
    null_keeps: &[String],
    origins: Origins,
) -> (String, Template) {
    let aliases = |prefix: &str, names: &[String]| (0..names.len()).map(|place| format!("{prefix}{place}")).collect();
    let (old, new): (Vec<String>, Vec<String>) = (aliases("old", old_key), aliases("new", key));
    let mut columns = vec![format!("concat({}, ':', {}) AS record", ours::INPUT, ours::LINE)];
    columns.extend(
        [ours::OP, ours::POSITION, ours::ARRIVAL, ours::LSN, ours::BATCH_ID, ours::CLEARS_BELOW].map(str::to_owned),
    );
    let source = origins.are_several().then(|| ours::SOURCE_TABLE.to_owned());
    columns.extend(source.clone());
    for (name, alias) in old_key.iter().zip(&old).chain(key.iter().zip(&new)) {
        let is_unsent = unsent_test(name, null_keeps.contains(name));
        columns.push(format!("{} AS {alias}, _op <> 'd' AND NOT {is_unsent} AS {alias}_sent", quoted(name)));
    }
    let values: String = source_fields(raw.schema()).map(|field| value_of(raw, field) + ", ").collect();
    let query = format!("SELECT {}, digest_of({values}{}) AS content FROM raw", columns.join(", "), ours::UNSENT);
    (query, Template::default().with_list("old", old).with_list("new", new).with_list("source", source))
}

async fn gather_evidence(mut script: Script, received: String) -> Result<(Script, Evidence)> {
    script.view("received", &received).await?;
    script.view("deliveries", &script.template.fill(include_str!("../../../sql/rekey/1_deliveries.sql"))).await?;
    script.view("old_rows", &script.template.fill(include_str!("../../../sql/rekey/2_rows.sql"))).await?;
    script.step(include_str!("../../../sql/rekey/3_keys.sql")).await?;
    let found = script.run(&script.template.fill(include_str!("../../../sql/rekey/evidence.sql"))).await?;
    let evidence = found.into_iter().find(|batch| batch.num_rows() > 0);
    Ok((script, Evidence(evidence.ok_or_else(|| Error::storage("a query over raw gave no answer"))?)))
}
