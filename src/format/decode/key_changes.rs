//! Flat updates that have the row from before them in columns of their own.

use arrow::array::{Array, Int64Array, StringArray};
use arrow::compute::{cast, interleave};

use crate::Result;
use crate::change::Op;
use crate::change::position::{self, Step};
use crate::format::typing::CellsBuilder;
use crate::format::{Changes, Column, Frame, Values};

/// Makes each update that changes the `key` a delete and an insert. A column's old value is under `prefix`.
pub fn split(changes: Changes, key: &[String], prefix: &str) -> Result<Changes> {
    let old_of = |column: &Column| changes.frame.find(&format!("{prefix}{}", column.name));
    let mut is_changed = vec![false; changes.len()];
    for column in key.iter().filter_map(|name| changes.frame.find(name)) {
        let Some(old) = old_of(column) else { continue };
        for (row, (new, old)) in column.text()?.iter().zip(&old.text()?).enumerate() {
            is_changed[row] |=
                changes.ops[row] == Op::Update && old.is_some_and(|old| !old.is_empty() && Some(old) != new);
        }
    }
    if !is_changed.contains(&true) {
        return Ok(changes);
    }
    // Each row to come, as whether it is the old one and the row that it is made from.
    let halves =
        |(row, &is_changed): (usize, &bool)| is_changed.then_some((true, row)).into_iter().chain([(false, row)]);
    let rows: Vec<(bool, usize)> = is_changed.iter().enumerate().flat_map(halves).collect();
    let columns = changes.frame.columns.iter().map(|column| mixed(column, old_of(column).unwrap_or(column), &rows));
    let lines = rows.iter().map(|&(_, row)| changes.frame.lines[row]).collect();
    let frame = Frame { columns: columns.collect::<Result<_>>()?, lines };
    let op = |&(is_old, row): &(bool, usize)| match (is_old, is_changed[row]) {
        (true, _) => Op::Delete,
        (false, true) => Op::Insert,
        (false, false) => changes.ops[row],
    };
    let position = |&(is_old, row): &(bool, usize)| {
        let given = changes.positions.is_valid(row).then(|| changes.positions.value(row))?;
        Some(if is_old { position::with_step(given, Step::Removal) } else { given.to_owned() })
    };
    let time = |&(_, row): &(bool, usize)| changes.times.is_valid(row).then(|| changes.times.value(row));
    Ok(Changes {
        positions: rows.iter().map(position).collect::<StringArray>(),
        times: rows.iter().map(time).collect::<Int64Array>(),
        origin: changes.origin.clone(),
        has_local_times: changes.has_local_times,
        ..Changes::new(frame, rows.iter().map(op).collect())
    })
}

fn mixed(new: &Column, old: &Column, rows: &[(bool, usize)]) -> Result<Column> {
    let values = match (&new.values, &old.values) {
        (Values::Cells(new, reading), Values::Cells(old, _)) => {
            let mut cells = CellsBuilder::default();
            for (place, &(is_old, row)) in rows.iter().enumerate() {
                let from = if is_old { old } else { new };
                cells.set_bytes(place, from.kinds()[row], from.text().value(row).as_bytes());
            }
            Values::Cells(cells.finish(rows.len())?, reading.clone())
        }
        _ => {
            let old = cast(old.array(), new.array().data_type())?;
            let places: Vec<_> = rows.iter().map(|&(is_old, row)| (usize::from(is_old), row)).collect();
            Values::Typed(interleave(&[new.array(), &old], &places)?)
        }
    };
    Ok(Column { name: new.name.clone(), values, unsent: None })
}
