//! The schema `silt`, whose tables are about the warehouse itself.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use datafusion::error::Result as SqlResult;

use super::catalog::Tables;
use crate::Result;
use crate::lake::Layer;
use crate::raw::drift::{self, SchemaChange};

const SCHEMA_CHANGES: &str = "schema_changes";

#[derive(Debug)]
pub struct OwnTables(pub Arc<Tables>);

#[async_trait::async_trait]
impl SchemaProvider for OwnTables {
    fn table_names(&self) -> Vec<String> {
        vec![SCHEMA_CHANGES.to_owned()]
    }

    async fn table(&self, name: &str) -> SqlResult<Option<Arc<dyn TableProvider>>> {
        if !self.table_exist(name) {
            return Ok(None);
        }
        let tables = self.0.clone();
        let rows = super::scan::blocking(move || schema_changes(&tables)).await?;
        Ok(Some(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?)))
    }

    fn table_exist(&self, name: &str) -> bool {
        name == SCHEMA_CHANGES
    }
}

fn schema_changes(tables: &Tables) -> Result<RecordBatch> {
    let (mut names, mut changes) = (Vec::new(), Vec::new());
    tables.look_for_found()?;
    let config = tables.config();
    for name in config.tables.keys() {
        changes.extend(drift::after(&tables.lake.open(Layer::Raw, name)?, 0)?);
        names.resize(changes.len(), name.as_str());
    }
    let text = |of: fn(&SchemaChange) -> Option<&String>| {
        Arc::new(changes.iter().map(of).collect::<StringArray>()) as ArrayRef
    };
    let times =
        TimestampMicrosecondArray::from_iter_values(changes.iter().map(|change| change.seen_at.timestamp_micros()));
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("table", Arc::new(StringArray::from(names)) as ArrayRef, true),
        ("column", text(|change| change.column.as_ref()), true),
        ("change", text(|change| Some(&change.change)), true),
        ("before", text(|change| change.before.as_ref()), true),
        ("after", text(|change| change.after.as_ref()), true),
        ("seen_at", Arc::new(times.with_timezone("UTC")), true),
    ])?)
}
