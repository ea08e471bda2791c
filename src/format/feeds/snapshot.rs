//! `snapshot`: files that each hold the whole table.

use std::ops::RangeInclusive;

use super::{Format, rows};
use crate::change::Op;
use crate::config::SourceConfig;
use crate::format::{Changes, Context, Faults, Frame};
use crate::source::Input;
use crate::{Error, Result};

pub const FORMAT: Format = Format { flat: Some(read), ..Format::named("snapshot") };

fn read(frame: Frame, source: &SourceConfig, input: &Input) -> Result<(Changes, Faults)> {
    if is_later_part(input.stem()) {
        return Err(Error::input("this is named as one part of an export, and would delete the keys of the others")
            .hint("export the table as one file or as a Delta table; if this file is the whole table, rename it"));
    }
    let ops = vec![Op::Read; frame.len()];
    let (changes, faults) = match frame.len() {
        0 => (Changes::new(frame, ops), Faults::new()),
        _ => rows::order(frame, ops, source, Faults::new())?,
    };
    Ok((Changes { context: Context::WholeTable(input.name.clone()), ..changes }, faults))
}

/// Whether a name is one that a tool gives to a part of an export after the first.
fn is_later_part(stem: &str) -> bool {
    let count =
        |word: &str, digits: RangeInclusive<usize>| word.parse::<u64>().ok().filter(|_| digits.contains(&word.len()));
    let counts = match stem.split(['-', '_']).collect::<Vec<_>>()[..] {
        // Spark, in which a job's id follows the number.
        ["part", part, _, _, ..] => vec![count(part, 5..=5)],
        // Redshift.
        [.., slice, "part", part] => {
            vec![count(slice.get(slice.len().saturating_sub(4)..).unwrap_or_default(), 4..=4), count(part, 2..=2)]
        }
        // Snowflake.
        ["data", node, thread, part] => [node, thread, part].map(|word| count(word, 1..=2)).to_vec(),
        // BigQuery.
        [.., part] if part.starts_with("000000") => vec![count(part, 12..=12)],
        _ => Vec::new(),
    };
    counts.into_iter().sum::<Option<u64>>().is_some_and(|sum| sum > 0)
}
