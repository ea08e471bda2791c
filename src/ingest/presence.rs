//! Which columns a run of changes has, row by row. Typing forgets the difference between null and left out.

use arrow::array::Array;

use super::columns::Columns;
use crate::change::Op;
use crate::config::TableConfig;
use crate::format::typing::Kind;
use crate::format::{Changes, Column, Format, Values};
use crate::{Error, Result};

/// An event's position, if the feed gives one, and its time.
pub type Point = (Option<String>, Option<i64>);

/// Columns are named by their ids.
#[derive(Default)]
pub struct Presence {
    /// Every whole row names every column that its table had. In documents, fields come and go.
    is_tabular: bool,
    /// In a database's feed, or one whose schema can have defaults, each column with the lowest event that has it.
    pub first_seen: Vec<(String, Point)>,
    /// The last whole row and its columns, if it is tabular.
    pub last_row: Option<(Point, Vec<String>)>,
    /// If the table hides columns, each row that differs from the one before in its hidden or new columns.
    turns: Vec<Turn>,
}

struct Turn {
    line: u64,
    hidden: Vec<String>,
    new: Vec<String>,
}

fn kinds(column: &Column) -> &[Kind] {
    if let Values::Cells(cells, _) = &column.values { cells.kinds() } else { &[] }
}

fn has(column: &Column, row: usize) -> bool {
    kinds(column).get(row) != Some(&Kind::Absent)
}

impl Presence {
    /// `columns` are those of the changes that are the table's own, and `known` those that the table has.
    pub fn of(changes: &Changes, columns: &[&Column], format: &Format, table: &TableConfig, known: &Columns) -> Self {
        let is_flat = |column: &&Column| kinds(column).iter().all(|kind| matches!(kind, Kind::Bare | Kind::Null));
        let has_schema =
            !columns.is_empty() && columns.iter().all(|column| matches!(column.values, Values::Cells(_, Some(_))));
        let is_database = (format.sends_every_column || has_schema) && !changes.are_documents;
        let is_tabular = is_database || (!changes.are_documents && columns.iter().all(is_flat));
        let ids: Vec<String> = columns.iter().map(|column| table.column_id(&column.name)).collect();
        let writes = || (0..changes.len()).filter(|&row| !matches!(changes.ops[row], Op::Delete | Op::Truncate));
        let point = |row: usize| {
            let (positions, times) = (&changes.positions, &changes.times);
            (
                positions.is_valid(row).then(|| positions.value(row).into()),
                times.is_valid(row).then(|| times.value(row)),
            )
        };
        let mut presence = Self { is_tabular, ..Self::default() };
        if is_database {
            let position = |row: &usize| changes.positions.value(*row);
            let lowest = writes().min_by_key(position);
            for (column, id) in columns.iter().zip(&ids) {
                let own = || writes().filter(|&row| has(column, row)).min_by_key(position);
                let row = lowest.filter(|&row| has(column, row)).or_else(own);
                presence.first_seen.extend(row.map(|row| (id.clone(), point(row))));
            }
        }
        presence.last_row = writes().rfind(|&row| !changes.sparse[row]).filter(|_| is_tabular).map(|row| {
            let present = columns.iter().zip(&ids).filter(|(column, _)| has(column, row));
            (point(row), present.map(|(_, id)| id.clone()).collect())
        });
        if table.hides_columns() {
            let named = || columns.iter().copied().zip(&ids);
            let hidden: Vec<_> = named().filter(|(_, id)| table.hides(id)).collect();
            let is_new =
                |id: &String| known.get(id).is_none() && !table.hides(id) && !table.lists(table.rename.keys(), id);
            presence.find_turns(changes, writes(), &hidden, &named().filter(|(_, id)| is_new(id)).collect::<Vec<_>>());
        }
        presence
    }

    fn find_turns(
        &mut self,
        changes: &Changes,
        rows: impl Iterator<Item = usize>,
        hidden: &[(&Column, &String)],
        new: &[(&Column, &String)],
    ) {
        // An update to a document names only what it changes, and gives null for a field that it takes away.
        let is_patch = |row: usize| changes.are_documents && changes.sparse[row];
        let is_there = |column: &Column, row: usize| match is_patch(row) {
            true => kinds(column).get(row) > Some(&Kind::Null),
            false => has(column, row),
        };
        let removes_hidden = |row: usize| hidden.iter().any(|(column, _)| kinds(column).get(row) == Some(&Kind::Null));
        let mut before = None;
        for row in rows.filter(|&row| !is_patch(row) || removes_hidden(row)) {
            let differs =
                |before| hidden.iter().chain(new).any(|(column, _)| is_there(column, row) != is_there(column, before));
            if before.replace(row).is_none_or(differs) {
                let ids = |columns: &[(&Column, &String)]| {
                    columns.iter().filter(|(column, _)| is_there(column, row)).map(|(_, id)| (*id).clone()).collect()
                };
                self.turns.push(Turn { line: changes.frame.lines[row], hidden: ids(hidden), new: ids(new) });
            }
        }
    }

    /// Stops at a column that comes as a hidden one goes, as it would if the source had renamed it. `hidden` and
    /// `new` are those of the row before, and become those of the last.
    pub fn check_nothing_is_unhidden(
        &self,
        hidden: &mut Vec<String>,
        new: &mut Vec<String>,
        known: &Columns,
    ) -> Result<(), (u64, Error)> {
        let mut met: Vec<&String> = Vec::new();
        for (place, turn) in self.turns.iter().enumerate() {
            let comes_back =
                |id: &String| !self.is_tabular && self.turns[place..].iter().any(|later| later.hidden.contains(id));
            let come = turn.new.iter().find(|id| known.get(id).is_none() && !met.contains(id));
            let gone = || hidden.iter().find(|id| !turn.hidden.contains(id) && !comes_back(id));
            // Late events show the same rename the other way round.
            let come_back = turn.hidden.iter().find(|id| self.is_tabular && !hidden.contains(id));
            let suspects = come.and_then(|come| Some((come, gone()?)));
            let left = || new.iter().find(|id| !turn.new.contains(id) && (known.get(id).is_none() || self.lacks(id)));
            if let Some((open, closed)) = suspects.or_else(|| left().zip(come_back)) {
                let error = Error::stopped(format!("`{open}` may be the hidden `{closed}` under another name")).hint(format!(
                    "if so, set `rename = {{ {open} = \"{closed}\" }}`, and if not, `rename = {{ {open} = \"{open}\" }}`; \
                     then run `silt rebuild`"
                ));
                return Err((turn.line, error));
            }
            met.extend(turn.new.iter().filter(|id| !met.contains(id)).collect::<Vec<_>>());
            hidden.clone_from(&turn.hidden);
            new.clone_from(&turn.new);
        }
        Ok(())
    }

    fn lacks(&self, id: &String) -> bool {
        self.last_row.as_ref().is_some_and(|(_, columns)| !columns.contains(id))
    }
}
