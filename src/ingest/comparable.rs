//! Reading an export for `verify --against`: under the table's names and masks, and in the table's types.
//!
//! Nothing here is stored for good, so a value that does not fit is kept as text, where it will show as a difference.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field, Schema};
use indexmap::IndexMap;
use rayon::prelude::*;

use super::prepare::Plan;
use crate::change::columns::{self as ours, folded};
use crate::change::types;
use crate::config::{Config, DateOrder, SourceConfig, TableConfig};
use crate::format::typing::{Cells, Kind, Reading};
use crate::format::{self, Column, Faults, Format, Frame, Route, Values, local};
use crate::lake::Table;
use crate::raw::mask::Masker;
use crate::raw::source_fields;
use crate::source::{self, Body, Chunk};
use crate::{Error, ErrorKind, Result};

/// How database consoles write null in a CSV.
const NULL_WORD: &str = "NULL";

pub struct Comparable {
    /// Each of the columns, and beside it its [`misfit_column`].
    pub rows: Table,
    /// Those that the export has, by their names in the table.
    pub columns: IndexMap<String, Compared>,
}

pub struct Compared {
    pub field: Field,
    /// The stored values that this export cannot tell from null.
    pub like_null: Vec<String>,
}

/// No source column has such a name.
pub fn misfit_column(name: &str) -> String {
    format!("{name}=misfit")
}

/// One column of one chunk.
struct Read {
    field: Field,
    values: ArrayRef,
    misfits: StringArray,
    is_csv: bool,
    has_empty_text: bool,
}

struct Export<'a> {
    path: &'a str,
    config: &'a Config,
    table: &'a TableConfig,
    stored: &'a Schema,
    key: &'a [String],
}

impl Comparable {
    /// `stored` is the schema of the current table. The rows are written to `scratch`, which must not exist.
    pub fn read(
        path: &str,
        config: &Config,
        table: &TableConfig,
        stored: &Schema,
        key: &[String],
        scratch: &Table,
    ) -> Result<Self> {
        // A value is hashed as its type prints it. Other columns take their types from the table.
        let mut as_export = table.clone();
        as_export.types.retain(|name, _| table.lists(table.mask.keys(), name));
        let export = Export { path, config, table: &as_export, stored, key };
        let like_feed = SourceConfig { format: Format::rows().name, ..config.source_of(table).for_export() };
        // The export need not come from the tool that writes the feed.
        let plain = SourceConfig { delimiter: None, quotes: Default::default(), encoding: None, ..like_feed.clone() };
        let from_excel = SourceConfig { encoding: Some("windows-1252".to_owned()), ..plain.clone() };
        export.read(&like_feed, scratch).or_else(|error| {
            let others = [plain, from_excel].into_iter().filter(|_| error.kind() == ErrorKind::Input);
            others.flat_map(|dialect| export.read(&dialect, scratch)).next().ok_or(error)
        })
    }
}

impl Export<'_> {
    fn read(&self, source: &SourceConfig, scratch: &Table) -> Result<Comparable> {
        let known_columns = self.key.iter().chain(self.table.key.iter().flatten()).cloned().collect();
        let reading = source::Reading { source: source.clone(), expects_json: false, known_columns };
        let mut reader = source::open_export(self.path, self.config, reading, &[Some(scratch)])?;
        let (mut draft, mut columns) = (scratch.draft()?, IndexMap::new());
        for name in self.key {
            let field = self.stored.field_with_name(name)?.clone();
            columns.insert(name.clone(), Compared { field, like_null: Vec::new() });
        }
        let mut writer = draft.writer(schema_of(&columns));
        loop {
            let chunks = std::iter::from_fn(|| reader.as_mut()?.next_chunk().transpose());
            let chunks = chunks.take(rayon::current_num_threads()).collect::<Result<Vec<_>>>()?;
            if chunks.is_empty() {
                break;
            }
            for part in chunks.par_iter().map(|chunk| self.decode(chunk, source)).collect::<Vec<_>>() {
                let (mut arrays, width) = (Vec::new(), columns.len());
                for read in part? {
                    let name = read.field.name().clone();
                    let column = columns.entry(name.clone()).or_insert_with(|| self.compared(&read));
                    column.like_null.retain(|text| !(text.is_empty() && read.has_empty_text));
                    arrays.extend([(misfit_column(&name), Arc::new(read.misfits) as ArrayRef), (name, read.values)]);
                }
                if columns.len() > width {
                    draft.add(writer.finish()?);
                    writer = draft.writer(schema_of(&columns));
                }
                if !arrays.is_empty() {
                    writer.write(&RecordBatch::try_from_iter(arrays)?)?;
                }
            }
        }
        if let Some(reader) = reader.as_mut() {
            reader.stops(0).map_or(Ok(()), Err)?;
            // A live table says only here that it could not be read to its end.
            reader.bookmark(0)?;
        }
        draft.add(writer.finish()?);
        draft.set_schema(schema_of(&columns));
        Ok(Comparable { rows: draft.commit("WRITE")?, columns })
    }

    /// Most tools write an empty text to a CSV as they write null.
    fn compared(&self, read: &Read) -> Compared {
        let is_loose = read.is_csv && *read.field.data_type() == DataType::Utf8;
        let mut like_null = StringArray::from(if is_loose { vec!["", NULL_WORD] } else { Vec::new() });
        if let Some(&mask) = self.table.setting_for(&self.table.mask, read.field.name()) {
            like_null = Masker::if_set().apply(mask, &like_null);
        }
        Compared { field: read.field.clone(), like_null: like_null.iter().flatten().map(str::to_owned).collect() }
    }

    fn decode(&self, chunk: &Chunk, source: &SourceConfig) -> Result<Vec<Read>> {
        let (table, name) = (self.table, &chunk.input.name);
        let decoded = format::decode(chunk, Format::rows(), source, &[Route::new(table)]);
        let mut decoded = decoded.map_err(|error| error.at(name))?;
        if let Some(reject) = decoded.rejects.into_iter().min_by_key(|reject| reject.line) {
            return Err(reject.error.at(format!("{name}:{}", reject.line)));
        }
        let Some((_, changes)) = decoded.changes.pop() else { return Ok(Vec::new()) };
        let mut columns = changes.frame.columns;
        // An export of one of our own tables has our columns too, and pandas puts a nameless one in front.
        let is_numbering = |column: &Column| column.name == "column_1" && self.field(&column.name).is_none();
        columns.retain(|column| {
            !is_numbering(column) && (!ours::is_ours(&column.name) || self.field(&column.name).is_some())
        });
        let columns =
            Plan::new(table, source, Masker::of(table)?).shape(columns, Format::rows(), &mut Faults::new())?.0;
        let has = |part: &String| columns.iter().any(|column| folded(&column.name) == folded(part));
        if let Some(part) = self.key.iter().find(|part| !has(part)) {
            return Err(Error::input(format!("{name} has no column `{part}`, which is in the key"))
                .hint("export the table with its key, and with a header"));
        }
        let read = |column: Column| {
            let field = self.field(&column.name).cloned();
            let field = field.unwrap_or_else(|| Field::new(folded(&column.name), DataType::Utf8, true));
            let (values, misfits) = in_type(column, field.data_type(), source)?;
            let has_empty_text =
                values.as_string_opt::<i32>().is_some_and(|texts| texts.iter().any(|text| text == Some("")));
            Ok(Read { field, values, misfits, is_csv: matches!(chunk.body, Body::Csv(..)), has_empty_text })
        };
        columns.into_iter().map(read).collect()
    }

    fn field(&self, name: &str) -> Option<&Field> {
        source_fields(self.stored).find(|field| folded(field.name()) == folded(name)).map(AsRef::as_ref)
    }
}

fn schema_of(columns: &IndexMap<String, Compared>) -> Arc<Schema> {
    let with_misfits = |(name, column): (&String, &Compared)| {
        [column.field.clone().with_nullable(true), Field::new(misfit_column(name), DataType::Utf8, true)]
    };
    Arc::new(Schema::new(columns.iter().flat_map(with_misfits).collect::<Vec<_>>()))
}

/// A column's values in a type, and the text of those that do not fit it.
fn in_type(column: Column, data_type: &DataType, source: &SourceConfig) -> Result<(ArrayRef, StringArray)> {
    let cells = match column.values {
        Values::Typed(array) if array.data_type() == data_type => {
            return Ok((array.clone(), StringArray::new_null(array.len())));
        }
        // Through text, since a cast would round what does not fit.
        Values::Typed(array) => Cells::of_text(types::to_text(&array)?, Kind::Text),
        Values::Cells(cells, _) => cells,
    };
    let read = |cells: &Cells| {
        let mut faults = Faults::new();
        let values = Reading::Plain(data_type.clone()).read(cells, source.zone(), &mut faults)?;
        let mut fits = vec![true; values.len()];
        faults.iter().for_each(|(row, _)| fits[*row] = cells.text().value(*row).eq_ignore_ascii_case(NULL_WORD));
        Ok::<_, Error>((values, nullif(cells.text(), &BooleanArray::from(fits))?.as_string::<i32>().clone()))
    };
    let all_fit = |(_, misfits): &(ArrayRef, StringArray)| misfits.null_count() == misfits.len();
    let as_written = read(&cells)?;
    if all_fit(&as_written) {
        return Ok(as_written);
    }
    // A spreadsheet writes dates and numbers as its country does. If just one way reads them all, that is the one.
    let mut readings = Vec::new();
    for (dates, mark) in [(DateOrder::DayFirst, ','), (DateOrder::MonthFirst, '.')] {
        let columns = vec![Column::of_cells(column.name.clone(), cells.clone(), None)];
        let mut frame = Frame { columns, lines: vec![0; cells.kinds().len()] };
        local::rewrite(&mut frame, &SourceConfig { dates: Some(dates), decimal: Some(mark), ..source.clone() }, &[])?;
        if let Values::Cells(cells, _) = &frame.columns[0].values {
            readings.extend(Some(read(cells)?).filter(all_fit));
        }
    }
    readings.dedup_by(|a, b| *a.0 == *b.0);
    Ok(readings.pop().filter(|_| readings.is_empty()).unwrap_or(as_written))
}
