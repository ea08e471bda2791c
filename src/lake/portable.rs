//! Tables and changes to them in a form that can be sent to another machine. None holds a credential.

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::log::{
    Add, Metadata,
    schema::{parse as parse_schema, print as print_schema},
};
use super::{DataFile, Draft, Lake, Table};
use crate::{Error, Result};

/// A table, with as many of its files as some work needs.
#[derive(Clone, Deserialize, Serialize)]
pub struct Portable {
    root: String,
    metadata: Metadata,
    files: Vec<PortableFile>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct PortableFile {
    add: Add,
    /// Dead rows that are not yet in its deletion vector, as a Roaring bitmap in base64.
    masked: Option<String>,
}

/// What a draft has done to a table's files.
#[derive(Default, Deserialize, Serialize)]
pub struct Patch {
    /// New files, and old ones with more dead rows.
    pub files: Vec<PortableFile>,
    pub removed: Vec<String>,
}

impl Portable {
    pub fn of(table: &Table, files: &[Arc<DataFile>]) -> Result<Self> {
        let metadata = Metadata { schema_string: print_schema(table.schema(), "")?, ..table.metadata.clone() };
        let files = files.iter().map(|file| PortableFile::of(table, file)).collect::<Result<_>>()?;
        Ok(Self { root: table.root.clone(), metadata, files })
    }

    pub fn without_files(&self) -> Self {
        Self { root: self.root.clone(), metadata: self.metadata.clone(), files: Vec::new() }
    }

    /// A table to read, and to draft patches of. It has no log, and must never be committed to.
    pub fn open(&self, lake: &Lake) -> Result<Table> {
        let mut table = Table::empty(lake, self.root.clone());
        (table.next_version, table.metadata) = (1, self.metadata.clone());
        table.schema = parse_schema(&self.metadata.schema_string)?;
        table.take_in(Patch { files: self.files.clone(), removed: Vec::new() })?;
        Ok(table)
    }
}

impl PortableFile {
    pub fn of(table: &Table, file: &DataFile) -> Result<Self> {
        let print = || {
            let mut bytes = Vec::new();
            (file.dead(table)? - DataFile::new(file.add.clone()).dead(table)?).serialize_into(&mut bytes)?;
            Ok::<_, Error>(BASE64_STANDARD.encode(bytes))
        };
        Ok(Self { add: file.add.clone(), masked: file.unsaved.then(print).transpose()? })
    }

    pub fn name(&self) -> &str {
        &self.add.path
    }
}

impl Table {
    /// Masks add up, so the patches of drafts that masked different rows of one file can all be taken in.
    pub fn take_in(&mut self, patch: Patch) -> Result<()> {
        for PortableFile { add, masked } in patch.files {
            let known = self.files.get(&add.path).filter(|known| known.add.deletion_vector == add.deletion_vector);
            let mut file = known.map_or_else(|| DataFile::new(add), |known| DataFile::clone(known));
            if let Some(masked) = masked {
                let rows =
                    RoaringBitmap::deserialize_from(&BASE64_STANDARD.decode(masked).map_err(Error::storage)?[..])?;
                file = file.masked(rows | file.dead(self)?);
            }
            self.files.insert(file.name().to_owned(), Arc::new(file));
        }
        patch.removed.iter().for_each(|name| drop(self.files.swap_remove(name)));
        Ok(())
    }

    /// Stores the masks of this table's files, and returns the patch that puts all of them in another view of it.
    pub fn settle(&self, key: &[String]) -> Result<Patch> {
        let mut draft = Draft::new(self).keyed_by(key);
        for file in self.files_where(|file| file.unsaved) {
            if file.dead_rows() == self.rows_in(&file)? {
                draft.remove(&[file]);
            }
        }
        draft.save_masks()?;
        let files = draft.files().iter().map(|file| PortableFile::of(self, file)).collect::<Result<_>>()?;
        Ok(Patch { files, ..draft.into_patch()? })
    }

    /// The same table, for one of many processes that work on it at once. That process keeps the index
    /// segments that it makes in `own`, and leaves the table's own as they are.
    pub fn with_private_index(mut self, own: &Lake) -> Self {
        self.private_index = Some(own.store.clone());
        self
    }
}

impl Draft {
    /// The patch's files stay even if this draft is dropped, since another attempt may need them.
    pub fn take_in(&mut self, patch: Patch) -> Result<()> {
        self.next.take_in(patch)
    }

    /// Ends a draft that another process will commit. If it never does, vacuum removes the new files.
    pub fn into_patch(mut self) -> Result<Patch> {
        let is_changed =
            |file: &DataFile| self.base.files.get(file.name()).is_none_or(|old| !std::ptr::eq(old.as_ref(), file));
        let changed = self.files_where(is_changed);
        let files = changed.iter().map(|file| PortableFile::of(&self, file)).collect::<Result<_>>()?;
        let removed = self.base.files.keys().filter(|name| !self.files.contains_key(*name)).cloned().collect();
        let kept: HashSet<String> = changed.iter().map(|file| self.path_of(file.name())).collect();
        self.staged.retain(|path| !kept.contains(path));
        Ok(Patch { files, removed })
    }
}

/// For `#[serde(with)]`: a schema as Delta writes it.
pub mod schema {
    use arrow::datatypes::SchemaRef;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use super::{parse_schema, print_schema};

    pub fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&print_schema(schema, "").map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        parse_schema(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
