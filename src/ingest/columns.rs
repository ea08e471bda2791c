//! A table's source columns, as they grow and widen with each run of changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use indexmap::IndexMap;

use super::prepare::Prepared;
use crate::change::time::Tz;
use crate::change::{types, unsent};
use crate::config::TableConfig;
use crate::format::typing::{Cells, Evidence, Kind, Reading};
use crate::format::{Changes, Column, Faults, Values, check_width, local};
use crate::raw::{RawState, source_fields};
use crate::{Error, Result};

/// By lowercase name, since Delta ignores case.
pub struct Columns(IndexMap<String, Field>);

impl Columns {
    pub fn of(raw: &Schema) -> Self {
        Self(source_fields(raw).map(|field| (field.name().to_lowercase(), field.as_ref().clone())).collect())
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.0.values()
    }

    pub fn has(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }

    /// Stops at a row that has new columns in place of just as many hidden ones of the row before, as it would if
    /// the source had renamed them. `row` has the folded names of its columns, those excluded too.
    pub fn check_none_is_unhidden(&self, row: &[String], state: &RawState, table: &TableConfig) -> Result<()> {
        let is_new = |id: &&String| !self.has(id) && !table.hides(id) && !table.lists(table.rename.keys(), id);
        let new: Vec<_> = row.iter().filter(is_new).collect();
        if new.is_empty() {
            return Ok(());
        }
        let gone: Vec<_> = state.last_row.iter().filter(|id| !row.contains(id)).collect();
        match gone.len() == new.len() && gone.iter().all(|id| table.hides(id)) {
            true => Err(Error::stopped(format!("`{}` has come as the hidden `{}` has gone, and may be it under a new name", new[0], gone[0]))
                .hint(format!(
                    "if so, set `rename = {{ {0} = \"{1}\" }}`, and if not, `rename = {{ {0} = \"{0}\" }}`; then run `silt rebuild`",
                    new[0], gone[0]
                ))),
            false => Ok(()),
        }
    }

    /// Makes room for these changes, and gives their columns the names that the table already uses.
    pub fn admit(
        &mut self,
        prepared: &mut Prepared,
        inferred: &mut BTreeMap<String, Evidence>,
        zone: Tz,
    ) -> Result<()> {
        for (column, evidence) in prepared.changes.frame.columns.iter_mut().zip(&prepared.evidence) {
            let field = self.0.entry(column.name.to_lowercase()).or_insert_with(|| {
                inferred.insert(column.name.clone(), Evidence::default());
                Field::new(&column.name, DataType::Utf8, true)
            });
            column.name.clone_from(field.name());
            let was_text =
                inferred.get(field.name()).map_or(*field.data_type() == DataType::Utf8, |known| known.is_text());
            if let (Values::Cells(cells, _), true) =
                (&column.values, !was_text && evidence.is_some_and(Evidence::is_text))
            {
                local::ambiguity(cells).map_or(Ok(()), |error| Err(error.at(format!("column `{}`", column.name))))?;
            }
            let data_type = match (inferred.get_mut(field.name()), evidence) {
                (Some(known), Some(evidence)) => {
                    *known = known.and(*evidence);
                    known.data_type()
                }
                (_, Some(evidence)) if evidence.is_empty() => continue,
                _ => declare(field, column, *evidence, inferred.remove(field.name()), zone)?,
            };
            field.set_data_type(data_type);
        }
        check_width(self.0.len())
    }

    /// Each of these changes' columns in the table's type for it.
    pub fn typed(&self, changes: &Changes, zone: Tz) -> Result<Vec<(String, ArrayRef)>> {
        let convert = |column: &Column| {
            let data_type = self.0[&column.name.to_lowercase()].data_type();
            let mut faults = Faults::new();
            let array = match &column.values {
                Values::Typed(array) => types::convert(array, data_type),
                Values::Cells(cells, _) => Reading::Plain(data_type.clone()).read(cells, zone, &mut faults),
            };
            let checked = faults.pop().map_or(array, |(_, fault)| Err(fault));
            Ok((column.name.clone(), checked.map_err(|error| lossy(error.at(format!("column `{}`", column.name))))?))
        };
        changes.frame.columns.iter().map(convert).collect()
    }
}

/// The type for a column that a schema has declared, now or earlier. `known` is its evidence, if it had any.
fn declare(
    field: &Field,
    column: &mut Column,
    evidence: Option<Evidence>,
    known: Option<Evidence>,
    zone: Tz,
) -> Result<DataType> {
    if let (Values::Cells(cells, _), Some(evidence)) = (&column.values, evidence) {
        // Text from an export takes the declared type if it can, and its own otherwise.
        let mut faults = Faults::new();
        let declared = Reading::Plain(field.data_type().clone()).read(cells, zone, &mut faults)?;
        let own = || Reading::Plain(evidence.data_type()).read(cells, zone, &mut Faults::new());
        column.values =
            Values::Typed(if faults.is_empty() && !would_alter(cells, field.data_type()) { declared } else { own()? });
    }
    let (old, new) = (field.data_type(), column.array().data_type());
    if known.is_some_and(|known| known.is_empty() || (known.is_open() && known.fits(new))) {
        return Ok(new.clone());
    }
    let all_null = column.array().null_count() == column.array().len();
    types::widest(old, new).or_else(|| all_null.then(|| old.clone())).ok_or_else(|| {
        lossy(Error::stopped(format!(
            "column `{}` was {} and is now {}",
            field.name(),
            types::name(old),
            types::name(new)
        )))
    })
}

/// Whether JSON values that this type can read are those of a wider one, as after the source's column was altered.
fn would_alter(cells: &Cells, declared: &DataType) -> bool {
    let is_code = |text: &str| matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    // A float comes in about its own fewest digits, which printers disagree on, or as the double that equals it.
    let outgrows_float = |text: &str| {
        let digits =
            |printed: String| printed.bytes().take_while(|&byte| byte != b'e').filter(u8::is_ascii_digit).count();
        text.parse::<f64>().is_ok_and(|double| {
            f64::from(double as f32) != double
                && digits(format!("{double:e}")) > digits(format!("{:e}", double as f32)) + 1
        })
    };
    cells.iter().any(|(kind, text)| match kind {
        Kind::Text => declared.is_numeric() && is_code(text),
        Kind::Number => *declared == DataType::Float32 && outgrows_float(text),
        _ => false,
    })
}

pub fn lossy(error: Error) -> Error {
    error.or_hint("no one type holds both without loss: set the column to \"text\" in `types`, then run `silt rebuild`")
}

/// The `_unsent` column for these changes.
pub fn unsent_names(changes: &Changes) -> ArrayRef {
    let columns = &changes.frame.columns;
    if columns.iter().all(|column| column.unsent.is_none()) && !changes.sparse.contains(&true) {
        return Arc::new(StringArray::new_null(changes.len()));
    }
    let of_row = |(row, &sparse): (usize, &bool)| {
        let is_unsent = |column: &Column| column.unsent.as_ref().is_some_and(|unsent| unsent.value(row));
        let mut names: Vec<&str> =
            columns.iter().filter(|column| is_unsent(column) != sparse).map(|column| column.name.as_str()).collect();
        // In one order, so that the same event always reads the same.
        names.sort_unstable();
        let writes = changes.ops[row] != crate::change::Op::Delete;
        (writes && (sparse || !names.is_empty()))
            .then(|| format!("{}{}", if sparse { unsent::ONLY } else { "" }, names.join(",")))
    };
    Arc::new(changes.sparse.iter().enumerate().map(of_row).collect::<StringArray>())
}
