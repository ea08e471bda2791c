//! The names that SQL knows: `orders`, `raw.orders`, `history.orders` and `rejected.shop`.

use std::borrow::Cow;
use std::sync::{Arc, PoisonError, RwLock};

use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::error::Result as SqlResult;
use datafusion::prelude::SessionContext;

use super::CATALOG;
use super::scan::Scan;
use crate::config::Config;
use crate::error::suggest;
use crate::lake::{Lake, Layer, Table};
use crate::manifest::with_all_found;
use crate::{Error, ErrorKind, Result};

pub struct Tables {
    /// With the tables that had been found when it was last looked at.
    pub config: RwLock<Arc<Config>>,
    pub lake: Lake,
}

impl std::fmt::Debug for Tables {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The config may hold secrets.
        f.write_str("Tables")
    }
}

impl Tables {
    pub fn config(&self) -> Arc<Config> {
        self.config.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Takes in the tables that have been found since.
    pub fn look_for_found(&self) -> Result<()> {
        if let Cow::Owned(config) = with_all_found(&self.config(), &self.lake)? {
            *self.config.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(config);
        }
        Ok(())
    }

    /// The names that the config gives a table in this layer.
    fn names(&self, layer: Layer) -> Vec<String> {
        let config = self.config();
        let tables = config.tables.values().filter(|table| match layer {
            Layer::Current => !table.is_raw_only(),
            Layer::History => table.history,
            _ => true,
        });
        match layer {
            Layer::Rejected => config.sources.keys().cloned().collect(),
            _ => tables.map(|table| table.name.clone()).collect(),
        }
    }

    /// SQL folds a name to lowercase unless it is quoted, so any case will do.
    pub fn resolve(&self, layer: Layer, name: &str) -> Result<String> {
        let matches = |known: &String| known.to_lowercase() == name.to_lowercase();
        if !self.names(layer).iter().any(matches) {
            self.look_for_found()?;
        }
        self.names(layer).into_iter().find(matches).ok_or_else(|| {
            let hint = match (layer, self.names(Layer::Raw).into_iter().find(matches)) {
                (Layer::History, Some(table)) => {
                    format!("set `history = true` in [tables.{table}], then run `silt sync`")
                }
                (Layer::Current, Some(table)) => format!("it has no key, so query `raw.{table}`"),
                _ => suggest(name, self.names(layer).iter().map(String::as_str)),
            };
            Error::input(format!("there is no {} table `{name}`", layer.name())).hint(hint)
        })
    }

    pub fn open(&self, layer: Layer, name: &str) -> Result<Table> {
        let table = self.lake.open(layer, &self.resolve(layer, name)?)?;
        match table.exists() {
            true => Ok(table),
            false => Err(Error::input(format!("the {} table `{name}` has no rows yet", layer.name()))
                .hint("run `silt sync` once it has input")),
        }
    }
}

pub fn register(context: &SessionContext, tables: &Arc<Tables>) -> Result<()> {
    let catalog = context.catalog(CATALOG).ok_or_else(|| Error::storage("the session has no catalog"))?;
    for layer in [Layer::Current, Layer::Raw, Layer::History, Layer::Rejected] {
        let name = if layer == Layer::Current { "public" } else { layer.name() };
        catalog.register_schema(name, Arc::new(LayerSchema { tables: tables.clone(), layer }))?;
    }
    catalog.register_schema(CATALOG, Arc::new(super::own_tables::OwnTables(tables.clone())))?;
    Ok(())
}

#[derive(Debug)]
struct LayerSchema {
    tables: Arc<Tables>,
    layer: Layer,
}

#[async_trait::async_trait]
impl SchemaProvider for LayerSchema {
    fn table_names(&self) -> Vec<String> {
        // A query of any one table reports the failure.
        let _ = self.tables.look_for_found();
        self.tables.names(self.layer).into_iter().filter(|name| self.table_exist(name)).collect()
    }

    async fn table(&self, name: &str) -> SqlResult<Option<Arc<dyn TableProvider>>> {
        // The planner also asks for the names of table functions, as if they were tables.
        let is_unknown = |error: Error| error.kind() == ErrorKind::Input;
        if self.layer == Layer::Current && self.tables.resolve(Layer::Raw, name).is_err_and(is_unknown) {
            return Ok(None);
        }
        let (tables, layer, name) = (self.tables.clone(), self.layer, name.to_owned());
        let table = super::scan::blocking(move || tables.open(layer, &name)).await?;
        Ok(Some(Arc::new(Scan::of(table))))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.tables.open(self.layer, name).is_ok()
    }
}
