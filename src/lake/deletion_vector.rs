//! Deletion vectors, which mark the dead rows of a data file. The `deltalake` crate cannot write them.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use rayon::prelude::*;
use roaring::{RoaringBitmap, RoaringTreemap};
use uuid::Uuid;

use super::log::DeletionVector;
use super::{DataFile, Table};
use crate::{Error, Result};

const FILE_VERSION: u8 = 1;
const MAGIC: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
const ENCODED_UUID_LENGTH: usize = 20;
/// Some readers download a whole file for each vector in it.
const FILE_BYTES_MAX: usize = 1 << 20;

/// The file that holds a vector, from the table's folder, unless the vector is inline.
pub fn file_name(vector: &DeletionVector) -> Option<String> {
    let encoded = (vector.storage_type == "u").then_some(&vector.path_or_inline_dv)?;
    let (folder, uuid) = encoded.split_at_checked(encoded.len().checked_sub(ENCODED_UUID_LENGTH)?)?;
    let name = format!("deletion_vector_{}.bin", Uuid::from_slice(&z85::decode(uuid).ok()?).ok()?);
    Some(if folder.is_empty() { name } else { format!("{folder}/{name}") })
}

pub fn read(table: &Table, vector: &DeletionVector) -> Result<RoaringBitmap> {
    let damaged = || damaged(table);
    match file_name(vector) {
        Some(name) => read_together(table, &name, &[vector])?.pop().ok_or_else(damaged),
        None => z85::decode(&vector.path_or_inline_dv).ok().and_then(|data| parse(&data)).ok_or_else(damaged),
    }
}

/// Reads vectors that are all in one file.
fn read_together(table: &Table, name: &str, vectors: &[&DeletionVector]) -> Result<Vec<RoaringBitmap>> {
    let range = |vector: &&DeletionVector| {
        let start = vector.offset.unwrap_or(1) + 4;
        start..start + vector.size_in_bytes + 4
    };
    let checked = |framed: &Bytes| {
        let (data, checksum) = framed.split_last_chunk()?;
        (crc32fast::hash(data) == u32::from_be_bytes(*checksum)).then(|| parse(data))?
    };
    let frames = table.store().open(&table.path_of(name))?.read_many(&vectors.iter().map(range).collect::<Vec<_>>())?;
    frames.iter().map(|framed| checked(framed).ok_or_else(|| damaged(table))).collect()
}

fn parse(data: &[u8]) -> Option<RoaringBitmap> {
    let rows = RoaringTreemap::deserialize_from(data.strip_prefix(&MAGIC)?).ok()?;
    Some(rows.bitmaps().next().map(|(_, low)| low.clone()).unwrap_or_default())
}

fn damaged(table: &Table) -> Error {
    Error::stopped(format!("{}: a deletion vector cannot be read", table.locate())).hint("run `silt rebuild`")
}

/// The vectors that some data files have yet to read from a bucket, by the file that holds them.
pub struct Unread<'a> {
    table: &'a Table,
    by_name: BTreeMap<String, Vec<(&'a DataFile, &'a DeletionVector)>>,
}

impl<'a> Unread<'a> {
    pub fn of(table: &'a Table, files: impl IntoIterator<Item = &'a Arc<DataFile>>) -> Self {
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for file in files.into_iter().take_while(|_| table.store().is_remote()) {
            if let Some((vector, name)) = file.unread_vector().and_then(|vector| Some((vector, file_name(vector)?))) {
                by_name.entry(name).or_default().push((file.as_ref(), vector));
            }
        }
        Self { table, by_name }
    }

    /// Whether reading them all costs so little that it can be done before it is known which are needed.
    pub fn are_few(&self, requests_max: usize) -> bool {
        let bytes: u64 = self.by_name.values().flatten().map(|(_, vector)| vector.size_in_bytes).sum();
        self.by_name.len() <= requests_max && bytes <= FILE_BYTES_MAX as u64
    }

    /// Gives each data file its dead rows. A commit puts its vectors together, so one request brings many.
    pub fn read(self) -> Result<()> {
        self.by_name.par_iter().try_for_each(|(name, members)| {
            let vectors: Vec<_> = members.iter().map(|(_, vector)| *vector).collect();
            let dead = read_together(self.table, name, &vectors)?;
            members.iter().zip(dead).for_each(|((file, _), dead)| file.set_dead(dead));
            Ok(())
        })
    }
}

/// Stores vectors in as few files as their size allows, and describes them in the same order.
pub fn write(table: &Table, vectors: &[&RoaringBitmap]) -> Result<Vec<DeletionVector>> {
    let mut descriptors = Vec::new();
    let mut rest = vectors.iter().peekable();
    while rest.peek().is_some() {
        let encoded_uuid = z85::encode(Uuid::new_v4().as_bytes());
        let mut content = vec![FILE_VERSION];
        while let Some(rows) = rest.next_if(|_| content.len() < FILE_BYTES_MAX) {
            // A 64-bit bitmap of one part, whose high half is zero.
            let mut data = [&MAGIC[..], &1_u64.to_le_bytes(), &0_u32.to_le_bytes()].concat();
            rows.serialize_into(&mut data)?;
            descriptors.push(DeletionVector {
                storage_type: "u".to_owned(),
                path_or_inline_dv: encoded_uuid.clone(),
                offset: Some(content.len() as u64),
                size_in_bytes: data.len() as u64,
                cardinality: rows.len(),
            });
            content.write_all(&(data.len() as u32).to_be_bytes())?;
            content.write_all(&data)?;
            content.write_all(&crc32fast::hash(&data).to_be_bytes())?;
        }
        if let Some(name) = descriptors.last().and_then(file_name) {
            table.store().put(&table.path_of(&name), &content)?;
        }
    }
    Ok(descriptors)
}
