//! A table's source columns and their types. A type is fixed by its first commit, and then only widens without loss.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use indexmap::IndexMap;

use super::fit::is_code;
use crate::change::columns::folded;
use crate::change::time::Tz;
use crate::change::types;
use crate::format::typing::{Cells, Evidence, Kind, Reading};
use crate::format::{Changes, Column, Faults, Values, check_width, local};
use crate::lake::Draft;
use crate::raw::source_fields;
use crate::{Error, Result};

#[derive(Clone, PartialEq)]
pub struct Known {
    pub field: Field,
    /// `None` once a schema or the config has declared the type.
    pub evidence: Option<Evidence>,
    /// An earlier commit gave it a type.
    pub is_fixed: bool,
}

/// By lowercase name, since Delta ignores case.
#[derive(Clone, Default)]
pub struct Columns(IndexMap<String, Known>);

impl Known {
    pub fn name(&self) -> &String {
        self.field.name()
    }

    pub fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    /// A column that has held only nulls is in no file, so that giving it a type rewrites nothing.
    pub fn is_untyped(&self) -> bool {
        self.evidence.is_some_and(Evidence::is_empty)
    }

    pub fn is_json(&self) -> bool {
        self.evidence.is_some_and(Evidence::is_mixed)
    }

    /// Whether its stored values are the same values under `later`, so that a cast converts them.
    pub fn widens_to(&self, later: &Self) -> bool {
        let is_text = |column: &Self| *column.data_type() == DataType::Utf8;
        let is_declared = self.evidence.is_none();
        self.is_untyped() || (self.is_json() == later.is_json() && (is_declared || is_text(self) == is_text(later)))
    }

    /// Takes in values with no declared type. Says `false` if they came too early to be checked against the one that
    /// the column now has.
    fn infer(&mut self, cells: &Cells, evidence: Evidence) -> Result<bool> {
        let Some(known) = self.evidence else { return Ok(evidence.is_empty() || *self.data_type() == DataType::Utf8) };
        let all = known.and(evidence);
        if all.is_text() && !known.is_text() {
            local::ambiguity(cells).map_or(Ok(()), Err)?;
            if self.is_fixed && !all.is_mixed() && !all.is_long_numbers() {
                return Err(Error::stopped("holds values that fit its type one by one, but no one type together"));
            }
        }
        self.evidence = Some(all);
        self.field.set_data_type(all.data_type());
        Ok(true)
    }

    /// Takes in values of a declared type. Says `false` if this run's earlier values must be checked against it.
    fn declare(&mut self, values: &dyn Array) -> Result<bool> {
        let (old, new) = (self.data_type(), values.data_type());
        let clash = || Error::stopped(format!("was {} and is now {}", types::name(old), types::name(new)));
        let data_type = match self.evidence {
            // Inference only stood in for the declaration.
            Some(evidence) if !self.is_fixed || (evidence.is_text() && !evidence.is_mixed()) => new.clone(),
            Some(evidence) if *new == DataType::Utf8 && evidence.has_lost_spelling() => {
                return Err(clash().hint(
                    "raw does not keep how its values were written: set it to \"text\" in `types`, run `silt rebuild`, \
                     and restore their spelling with `silt resync`",
                ));
            }
            _ if values.null_count() == values.len() => types::widest(old, new).unwrap_or_else(|| old.clone()),
            _ => types::widest(old, new).ok_or_else(clash)?,
        };
        let has_unchecked_values = !self.is_fixed && self.evidence.is_some() && !self.is_untyped();
        self.field.set_data_type(data_type);
        self.evidence = None;
        Ok(!has_unchecked_values)
    }

    /// Values in this column's type.
    pub fn read(&self, values: &Values, zone: Tz) -> Result<ArrayRef> {
        let mut faults = Faults::new();
        let array = match values {
            Values::Typed(array) => types::convert(array, self.data_type()),
            Values::Cells(cells, _) if self.is_json() => Ok(Arc::new(cells.to_json()) as ArrayRef),
            Values::Cells(cells, _) => Reading::Plain(self.data_type().clone()).read(cells, zone, &mut faults),
        };
        faults.pop().map_or(array, |(_, fault)| Err(fault)).map_err(|error| self.explain(error))
    }

    /// Stored values of this column as `later` reads them.
    fn retype(&self, stored: &ArrayRef, later: &Self, zone: Tz) -> Result<ArrayRef> {
        let kind = self.evidence.and_then(|evidence| evidence.document_kinds().next()).unwrap_or(Kind::Bare);
        let cells = Cells::of_text(self.evidence.unwrap_or_default().print(stored)?, kind);
        if later.data_type().is_numeric() && cells.iter().any(|(_, text)| is_code(text)) {
            let loss = format!("holds codes such as 007, and is now {}", types::name(later.data_type()));
            return Err(self.explain(Error::stopped(loss)));
        }
        later.read(&Values::Cells(cells, None), zone)
    }

    fn explain(&self, error: Error) -> Error {
        lossy(error.at(format!("column `{}`", self.name())))
    }
}

impl Columns {
    pub fn of(raw: &Schema, inferred: &BTreeMap<String, Evidence>) -> Self {
        let known = |field: &Field| {
            let evidence = inferred.get(field.name()).copied();
            Known { field: field.clone(), evidence, is_fixed: !evidence.is_some_and(Evidence::is_open) }
        };
        Self(source_fields(raw).map(|field| (field.name().to_lowercase(), known(field))).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Known> {
        self.0.values()
    }

    /// Without those that have held only nulls.
    pub fn typed_fields(&self) -> impl Iterator<Item = Field> {
        self.iter().filter(|known| !known.is_untyped()).map(|known| known.field.clone())
    }

    pub fn get(&self, name: &str) -> Option<&Known> {
        self.0.get(&folded(name))
    }

    /// The evidence for the columns that no schema gives a type.
    pub fn inferred(&self) -> BTreeMap<String, Evidence> {
        self.iter().filter_map(|known| Some((known.name().clone(), known.evidence?))).collect()
    }

    fn entry(&mut self, name: &str) -> &mut Known {
        let field = || Field::new(name, DataType::Utf8, true);
        let untyped = || Known { field: field(), evidence: Some(Evidence::default()), is_fixed: false };
        self.0.entry(name.to_lowercase()).or_insert_with(untyped)
    }

    /// Makes room for a column's values, and gives it the name that the table already uses. Says `false` if the
    /// input must be read again, now that the type is known.
    pub fn admit(&mut self, column: &mut Column, evidence: Option<Evidence>) -> Result<bool> {
        let known = self.entry(&column.name);
        column.name.clone_from(known.name());
        let admitted = match &column.values {
            Values::Cells(cells, _) => known.infer(cells, evidence.unwrap_or_else(|| Evidence::of(cells, false))),
            Values::Typed(array) => known.declare(array),
        };
        let is_checked = admitted.map_err(|error| known.explain(error))?;
        check_width(self.0.len()).map(|()| is_checked)
    }

    /// Makes room in one column for the values of another.
    pub fn admit_from(&mut self, from: &str, to: &str) -> Result<()> {
        let Some(old) = self.get(from).cloned() else { return Ok(()) };
        let new = self.entry(to);
        if new.is_untyped() {
            *new = Known { field: old.field.with_name(new.name()), ..old };
        } else if !old.is_untyped() {
            let clash = || new.explain(Error::stopped(format!("has another type than it had as `{from}`")));
            new.field.set_data_type(types::widest(old.data_type(), new.data_type()).ok_or_else(clash)?);
            new.evidence = new.evidence.zip(old.evidence).map(|(new, old)| new.and(old));
        }
        Ok(())
    }

    /// Each of these changes' columns in the table's type for it.
    pub fn typed(&self, changes: &Changes, zone: Tz) -> Result<Vec<(String, ArrayRef)>> {
        let read = |column: &Column| self.0[&column.name.to_lowercase()].read(&column.values, zone);
        changes.frame.columns.iter().map(|column| Ok((column.name.clone(), read(column)?))).collect()
    }

    /// The columns of `earlier` whose values a cast would not convert, each with what it has become.
    pub fn retyped_since<'a>(&'a self, earlier: &'a Self) -> Vec<(&'a Known, &'a Known)> {
        let pairs = earlier.0.iter().filter_map(|(id, old)| Some((old, self.0.get(id)?)));
        pairs.filter(|(old, new)| !old.widens_to(new)).collect()
    }
}

/// Reads the stored values of these columns again from their text, as when a document's field turns to JSON.
pub fn retype(raw: &mut Draft, retyped: &[(&Known, &Known)], schema: &SchemaRef, zone: Tz) -> Result<()> {
    let mut files = raw.files();
    raw.sort_by_age(&mut files);
    raw.transform(&files, &raw.schema().clone(), schema, |events| {
        let columns = events.schema_ref().fields().iter().zip(events.columns()).map(|(field, stored)| {
            let pair = retyped.iter().find(|(old, _)| old.name() == field.name());
            Ok((field.name().clone(), pair.map_or(Ok(stored.clone()), |(old, new)| old.retype(stored, new, zone))?))
        });
        Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
    })
}

pub fn lossy(error: Error) -> Error {
    error.or_hint("no one type holds both without loss: set the column to \"text\" in `types`, then run `silt rebuild`")
}
