//! Changes to a table that are staged out of sight and then committed at once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde::Serialize;

use super::file::store_path;
use super::log::{self, Action, Add, CommitInfo, Remove, Transaction, protocol, schema};
use super::vacuum::FENCE;
use super::writer::new_file_name;
use super::{DataFile, Fragment, Table, Writer, deletion_vector};
use crate::{Error, ErrorKind, Result};

/// How much of a file is in memory while it is rewritten.
const REWRITE_BYTES_MAX: usize = 64 << 20;
const PUTS_MAX: u64 = 4;
/// The operation of a commit that moves rows between files and changes none.
pub(super) const OPTIMIZE: &str = "OPTIMIZE";

/// Other machines, which can take over a large rewrite.
pub trait Rewriter: Send + Sync {
    /// Does what [`Draft::rewrite`] does, or says that the files are too few to be worth sending.
    fn rewrite(&self, draft: &mut Draft, files: &[Arc<DataFile>], key: &[String]) -> Result<bool>;
}

/// Reads as the table that it will become.
pub struct Draft {
    pub(super) base: Table,
    pub(super) next: Table,
    pub(super) key: Vec<String>,
    /// Files made for this draft, to be deleted unless its commit might have landed.
    pub(super) staged: Vec<String>,
}

enum Claim {
    /// The commit file's tag comes with the reply, and so may be lost with it.
    Won {
        tag: Option<String>,
    },
    Lost,
}

impl Deref for Draft {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.next
    }
}

impl Draft {
    pub(super) fn new(base: &Table) -> Self {
        let mut next = base.clone();
        next.is_draft = true;
        if !base.exists() {
            next.metadata.id = uuid::Uuid::new_v4().to_string();
            next.metadata.created_time = Some(base.lake.now_ms());
        }
        // Any commit of ours may hold what an earlier release would misread, so that release must refuse the table.
        next.metadata.configuration.insert(protocol::FORMAT_PROPERTY.to_owned(), protocol::FORMAT_VERSION.to_string());
        next.metadata.configuration.extend(base.lake.properties_of(&base.root).iter().cloned());
        Self { base: base.clone(), next, key: Vec::new(), staged: Vec::new() }
    }

    /// The table as it is about to be, for reading only.
    pub fn preview(&self) -> Table {
        Table { is_draft: false, ..self.next.clone() }
    }

    /// Names the columns that new files always have statistics for.
    pub fn keyed_by(mut self, key: &[String]) -> Self {
        self.set_key(key);
        self
    }

    pub fn set_key(&mut self, key: &[String]) {
        self.key = key.to_vec();
    }

    pub fn writer(&self, schema: SchemaRef) -> Writer {
        Writer::new(self, schema, &self.key)
    }

    pub fn set_property(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.set_property_json(name, serde_json::to_string(value)?);
        Ok(())
    }

    pub fn set_property_json(&mut self, name: &str, json: String) {
        self.next.metadata.configuration.insert(name.to_owned(), json);
    }

    pub fn set_counter(&mut self, name: &str, value: i64) {
        let last_updated = Some(self.lake.now_ms());
        self.next
            .counters
            .insert(name.to_owned(), Transaction { app_id: name.to_owned(), version: value, last_updated });
    }

    /// Without deletion vectors, a commit rewrites the files that have masked rows.
    pub fn use_deletion_vectors(&mut self, wanted: bool) {
        match wanted {
            true => self.next.metadata.configuration.insert(protocol::VECTORS_PROPERTY.to_owned(), "true".to_owned()),
            false => self.next.metadata.configuration.remove(protocol::VECTORS_PROPERTY),
        };
    }

    /// Changes the schema and leaves the files alone.
    pub fn set_schema(&mut self, schema: SchemaRef) {
        self.next.schema = schema;
    }

    /// Changes the schema, and rewrites the files that hold a column in a narrower type.
    pub fn evolve(&mut self, schema: SchemaRef) -> Result<()> {
        let types: HashMap<_, _> = schema.fields().iter().map(|field| (field.name(), field.data_type())).collect();
        let differs = |held: &SchemaRef| {
            held.fields().iter().any(|held| types.get(held.name()).is_some_and(|wanted| *wanted != held.data_type()))
        };
        let suspects = if differs(self.schema()) { self.files() } else { Vec::new() };
        self.set_schema(schema.clone());
        let mut narrower = [Vec::new(), Vec::new()];
        for file in suspects {
            if differs(file.parquet(self)?.schema()) {
                narrower[usize::from(self.keeps_apart(&file))].push(file);
            }
        }
        narrower.iter_mut().filter(|files| !files.is_empty()).try_for_each(|files| {
            self.sort_by_age(files);
            self.rewrite(files).map(drop)
        })
    }

    pub fn add(&mut self, files: Vec<DataFile>) {
        for file in files {
            self.staged.push(self.path_of(file.name()));
            self.next.files.insert(file.name().to_owned(), Arc::new(file));
        }
    }

    /// Takes another table's file as it is, with some rows masked. On a local disk the two share their blocks.
    pub fn adopt(&mut self, owner: &Table, file: &DataFile, dead: RoaringBitmap) -> Result<()> {
        let path = new_file_name();
        let stats = file
            .stats()
            .clone()
            .under(self.schema(), file.parquet(owner)?.schema(), self.lake.roles.is_bookkeeping)
            .print();
        self.store().duplicate(&store_path(owner, file.name()), &self.path_of(&path))?;
        let adopted = DataFile::new(Add {
            path,
            size: file.bytes(),
            modification_time: self.lake.now_ms(),
            stats,
            tags: file.add.tags.clone(),
            ..Add::default()
        });
        self.add(vec![if dead.is_empty() { adopted } else { adopted.masked(dead) }]);
        Ok(())
    }

    pub fn remove(&mut self, files: &[Arc<DataFile>]) {
        for file in files {
            self.next.files.swap_remove(file.name());
        }
    }

    /// Marks rows as dead. Each file's rows are sorted.
    pub fn mask(&mut self, rows: &[(Arc<DataFile>, Vec<u32>)]) -> Result<()> {
        let masked = rows.par_iter().filter(|(_, rows)| !rows.is_empty()).map(|(file, rows)| {
            let file = self.files.get(file.name()).unwrap_or(file);
            let newly = RoaringBitmap::from_sorted_iter(rows.iter().copied()).map_err(Error::storage)?;
            Ok((self.rows_in(file)?, file.masked(newly | file.dead(self)?)))
        });
        for (rows, file) in masked.collect::<Result<Vec<_>>>()? {
            match file.dead_rows() == rows {
                true => self.next.files.swap_remove(file.name()),
                false => self.next.files.insert(file.name().to_owned(), Arc::new(file)),
            };
        }
        Ok(())
    }

    /// Replaces files with new ones that hold their live rows under the draft's schema. Returns those in the
    /// order of their rows, unless other machines wrote them.
    pub fn rewrite(&mut self, files: &[Arc<DataFile>]) -> Result<Vec<Arc<DataFile>>> {
        if let Some(rewriter) = self.lake.rewriter.clone()
            && rewriter.rewrite(self, files, &self.key.clone())?
        {
            return Ok(Vec::new());
        }
        // A column that no file holds may not have its type yet, and leaving it out keeps that free.
        let held = files.par_iter().map(|file| Ok(file.parquet(self)?.schema().clone())).collect::<Result<Vec<_>>>()?;
        let held: HashSet<&String> = held.iter().flat_map(|schema| schema.fields()).map(|field| field.name()).collect();
        let kept = self.schema().fields().iter().enumerate();
        let kept =
            kept.filter(|(_, field)| (self.lake.roles.is_bookkeeping)(field.name()) || held.contains(field.name()));
        let schema = Arc::new(self.schema().project(&kept.map(|(index, _)| index).collect::<Vec<_>>())?);
        let first_new = self.staged.len();
        self.transform(files, &schema, &schema, Ok)?;
        let names = self.staged[first_new..].iter().filter_map(|path| path.rsplit('/').next());
        Ok(names.filter_map(|name| self.files.get(name).cloned()).collect())
    }

    /// Replaces files with what `change` makes of their live rows, which it is given as `read`.
    pub fn transform(
        &mut self,
        files: &[Arc<DataFile>],
        read: &SchemaRef,
        written: &SchemaRef,
        change: impl Fn(RecordBatch) -> Result<RecordBatch> + Sync + Send,
    ) -> Result<()> {
        let mut writer = self.writer(written.clone());
        let fragments = self.fragments(files)?;
        for portion in Fragment::in_portions(&fragments, REWRITE_BYTES_MAX, 0) {
            let batches =
                Fragment::read_all(portion, read)?.into_par_iter().map(&change).collect::<Result<Vec<_>>>()?;
            batches.iter().try_for_each(|batch| writer.write(batch))?;
        }
        self.remove(files);
        self.add(writer.finish()?);
        Ok(())
    }

    /// Commits, and returns the new version. It fails with a conflict if another commit came first,
    /// unless that one cannot have changed what this one should do.
    pub fn commit(mut self, operation: &'static str) -> Result<Table> {
        self.try_commit(operation)
    }

    /// After a conflict, the draft still has its files.
    pub(super) fn try_commit(&mut self, operation: &'static str) -> Result<Table> {
        self.save_masks()?;
        let id = uuid::Uuid::new_v4().to_string();
        let actions = self.actions(operation, &id)?;
        let content = Bytes::from(log::print(&actions)?);
        let named: HashSet<String> =
            actions.iter().filter_map(|action| Some(self.path_of(&action.add.as_ref()?.path))).collect();
        let mut table = self.base.clone();
        loop {
            // From here an error may hide a commit that landed, whose files must stay.
            let staged = std::mem::take(&mut self.staged);
            let path = log::commit_path(&table.root, table.next_version);
            if !table.log_has_moved_on()?
                && let Claim::Won { tag } = self.claim(&path, &content, &id)?
            {
                self.staged = staged.into_iter().filter(|path| !named.contains(path)).collect();
                table.advance(actions, content.len());
                for file in self.files_where(|file| file.has_content() && !self.base.has(file)) {
                    table.files.insert(file.name().to_owned(), file);
                }
                (table.schema, table.tag) = (self.next.schema.clone(), tag);
                return Ok(table);
            }
            self.staged = staged;
            let (seen, changed_rows) = (table.next_version, table.refresh()?);
            if table.next_version == seen || !self.still_holds(&table, changed_rows, &actions) {
                return Err(table.lost_race());
            }
        }
    }

    /// Writes a commit, and says whether the one at `path` is ours. A failed or refused write may have
    /// landed with its reply lost, or may still be on its way, so only the file itself can say.
    fn claim(&self, path: &str, content: &Bytes, id: &str) -> Result<Claim> {
        let mut failure =
            Error::storage(format!("{} is taken, but cannot be read", self.store().locate(path))).hint("run again");
        for attempt in 0..PUTS_MAX {
            std::thread::sleep(std::time::Duration::from_millis(attempt * attempt * 20));
            match self.store().put_new(path, content.clone()) {
                Ok(None) => {}
                Ok(tag) => return Ok(Claim::Won { tag }),
                Err(error) if error.kind() == ErrorKind::Storage => failure = error,
                Err(error) => return Err(error),
            }
            if let Some(found) = self.store().read_if_there(path)? {
                let is_ours = memchr::memmem::find(&found, id.as_bytes()).is_some();
                return Ok(if is_ours { Claim::Won { tag: None } } else { Claim::Lost });
            }
        }
        Err(failure)
    }

    /// Whether these actions mean on `latest` what they meant on the version that they were planned for.
    fn still_holds(&self, latest: &Table, changed_rows: bool, actions: &[Action]) -> bool {
        let (base, sets_state) =
            (&self.base, actions.iter().any(|action| action.meta_data.is_some() || action.txn.is_some()));
        let untouched = |remove: &Remove| {
            latest.files.get(&remove.path).is_some_and(|file| file.add.deletion_vector == remove.deletion_vector)
        };
        base.exists()
            && latest.counter(FENCE) == base.counter(FENCE)
            && (latest.protocol == base.protocol && latest.metadata.schema_string == base.metadata.schema_string)
            && latest.check_writable().is_ok()
            && (!sets_state || (!changed_rows && latest.metadata == base.metadata))
            && actions.iter().filter_map(|action| action.remove.as_ref()).all(untouched)
    }

    pub(super) fn save_masks(&mut self) -> Result<()> {
        let masked = self.files_where(|file| file.unsaved);
        if !self.uses_deletion_vectors() {
            return if masked.is_empty() { Ok(()) } else { self.rewrite(&masked).map(drop) };
        }
        let dead = masked.iter().map(|file| file.dead(self)).collect::<Result<Vec<_>>>()?;
        for (file, vector) in masked.iter().zip(deletion_vector::write(self, &dead)?) {
            let stats = file.stats().loosened(self.rows_in(file)?).print();
            let add = Add { deletion_vector: Some(vector), stats, ..file.add.clone() };
            self.next.files.insert(add.path.clone(), Arc::new(DataFile::new(add)));
        }
        Ok(())
    }

    fn actions(&mut self, operation: &'static str, id: &str) -> Result<Vec<Action>> {
        let (now_ms, data_change) = (self.lake.now_ms(), operation != OPTIMIZE);
        let mut actions = vec![Action::from(CommitInfo {
            timestamp: Some(now_ms),
            operation,
            operation_parameters: BTreeMap::new(),
            engine_info: concat!("siltline/", env!("CARGO_PKG_VERSION")),
            txn_id: id.to_owned(),
        })];
        let protocol = protocol::raised(&self.base.protocol, self.schema(), self.uses_deletion_vectors());
        if protocol != self.base.protocol {
            actions.push(protocol.into());
        }
        if !self.base.exists() || self.schema != self.base.schema {
            self.next.metadata.schema_string = schema::print(self.schema(), &self.base.metadata.schema_string)?;
        }
        if self.metadata != self.base.metadata {
            actions.push(self.metadata.clone().into());
        }
        let moved =
            |new: &&Transaction| self.base.counters.get(&new.app_id).is_none_or(|old| old.version != new.version);
        actions.extend(self.counters.values().filter(moved).map(|transaction| transaction.clone().into()));
        actions.extend(self.base.files_not_in(&self.next).iter().map(|file| {
            let Add { path, deletion_vector, .. } = file.add.clone();
            Remove { path, deletion_timestamp: Some(now_ms), data_change, deletion_vector }.into()
        }));
        actions.extend(
            self.next.files_not_in(&self.base).iter().map(|file| Add { data_change, ..file.add.clone() }.into()),
        );
        Ok(actions)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.staged.is_empty() {
            // Vacuum removes whatever this cannot.
            let _ = self.store().delete(&self.staged);
        }
    }
}
