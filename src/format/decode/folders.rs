//! What the folder of a flat file says of its columns.

use arrow::array::StringArray;
use arrow::datatypes::DataType;

use crate::change::columns::folded;
use crate::config::SourceConfig;
use crate::format::feeds::Format;
use crate::format::typing::{Cells, Kind, Reading};
use crate::format::{Column, Frame, Values};
use crate::source::{Input, folders, snapshots};

/// Adds a column for each `name=value` folder, unless the file has one of that name.
pub fn add_partitions(frame: &mut Frame, input: &Input, format: &Format, source: &SourceConfig) {
    // Feeds that have envelopes send whole rows of the source table, so a folder is the sink's own, as in `partition=0`.
    if format.envelopes.is_some() || frame.columns.is_empty() || !input.path.contains('=') {
        return;
    }
    let partitions = match source.has_whole_files() {
        true => snapshots::partitions(&input.path, source),
        false => folders::partitions(&input.path),
    };
    for partition in partitions {
        if frame.find(&partition.name).is_none() {
            let values: StringArray = std::iter::repeat_n(partition.text().as_deref(), frame.len()).collect();
            frame.columns.push(Column::of_cells(partition.name, Cells::of_text(values, Kind::Bare), None));
        }
    }
}

/// Keeps as text the columns that Fabric's metadata declares so.
pub fn declare_text(frame: &mut Frame, input: &Input) {
    for name in input.metadata.iter().flat_map(|metadata| &metadata.text_columns) {
        let column = frame.columns.iter_mut().find(|column| folded(&column.name) == folded(name));
        if let Some(Column { values: Values::Cells(_, reading @ None), .. }) = column {
            *reading = Some(Reading::Plain(DataType::Utf8));
        }
    }
}
