//! Deletion vectors, which mark the dead rows of a data file. The `deltalake` crate cannot write them.

use std::io::Write;

use bytes::Bytes;
use roaring::{RoaringBitmap, RoaringTreemap};
use uuid::Uuid;

use super::Table;
use super::log::DeletionVector;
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
    let damaged =
        || Error::stopped(format!("{}: a deletion vector cannot be read", table.locate())).hint("run `silt rebuild`");
    let data = match file_name(vector) {
        Some(name) => {
            let start = vector.offset.unwrap_or(1) + 4;
            let framed = table.store().open(&table.path_of(&name))?.read(start..start + vector.size_in_bytes + 4)?;
            let (data, checksum) = framed.split_last_chunk().ok_or_else(damaged)?;
            (crc32fast::hash(data) == u32::from_be_bytes(*checksum)).then(|| framed.slice_ref(data))
        }
        None => z85::decode(&vector.path_or_inline_dv).ok().map(Bytes::from),
    };
    let rows =
        data.and_then(|data| RoaringTreemap::deserialize_from(data.strip_prefix(&MAGIC)?).ok()).ok_or_else(damaged)?;
    Ok(rows.bitmaps().next().map(|(_, low)| low.clone()).unwrap_or_default())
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
