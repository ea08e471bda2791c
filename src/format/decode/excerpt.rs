//! Cutting single records out of a chunk, in a form that can be decoded again on its own.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;

use super::json;
use crate::Result;
use crate::source::csv::Records;
use crate::source::{Body, Chunk, parquet};

/// What starts on one line.
pub struct Excerpt {
    pub body: Body,
    /// Records are known by their line, so several on one line cannot be told apart.
    pub is_shared: bool,
}

/// The records that start on these lines. A line that starts none is left out.
pub fn excerpts(chunk: &Chunk, lines: &BTreeSet<u64>) -> Result<BTreeMap<u64, Excerpt>> {
    let alone = |body| Excerpt { body, is_shared: false };
    let rows = |batch: &RecordBatch| {
        let inside = lines.range(chunk.first_line..chunk.first_line + batch.num_rows() as u64);
        inside.map(|&line| (line, alone(Body::Rows(batch.slice((line - chunk.first_line) as usize, 1))))).collect()
    };
    Ok(match &chunk.body {
        Body::Json(text) => of_json(text, chunk.first_line, lines),
        Body::Csv(layout, text) => {
            let (mut records, mut found) = (Records::new(text, layout.delimiter), BTreeMap::new());
            while let Some(record) = records.next() {
                let line = chunk.first_line + record.line;
                if lines.contains(&line) {
                    let body = Body::Csv(layout.clone(), text[record.span.clone()].to_vec().into());
                    found.insert(line, alone(body));
                }
            }
            // Where lines end in a bare carriage return, all records have one number.
            let is_numbered = !text.contains(&b'\r') || text.contains(&b'\n');
            if is_numbered { found } else { BTreeMap::new() }
        }
        Body::Parquet(file, group) => rows(&parquet::read_group(file, *group)?),
        Body::Rows(batch) => rows(batch),
    })
}

fn of_json(text: &[u8], first_line: u64, lines: &BTreeSet<u64>) -> BTreeMap<u64, Excerpt> {
    // For each line that starts a record: how many, and those that are wanted, unless one is malformed.
    let mut starts: BTreeMap<u64, (usize, Option<String>)> = BTreeMap::new();
    json::for_each_record(text, first_line, |line, record| {
        let (count, parsed) = starts.entry(line).or_insert_with(|| (0, lines.contains(&line).then(String::new)));
        *count += 1;
        match (record, parsed.as_mut()) {
            (Ok(record), Some(out)) => {
                out.push_str(if *count > 1 { " " } else { "" });
                if let Some(key) = record.key {
                    key.write(out);
                    out.push('\t');
                }
                record.value.write(out);
            }
            _ => *parsed = None,
        }
    });
    let offsets: Vec<usize> = std::iter::once(0).chain(memchr::memchr_iter(b'\n', text).map(|at| at + 1)).collect();
    let offset = |line: &u64| offsets.get((line - first_line) as usize).copied().unwrap_or(text.len());
    let excerpt = |line: &u64| {
        let (count, parsed) = starts.get(line)?;
        let end = starts.range(line + 1..).next().map_or(text.len(), |(next, _)| offset(next));
        let as_written = || text[offset(line)..end].trim_ascii_end().to_vec();
        let body = Body::Json(parsed.clone().map_or_else(as_written, String::into_bytes).into());
        Some((*line, Excerpt { body, is_shared: *count > 1 }))
    };
    lines.iter().filter_map(excerpt).collect()
}
