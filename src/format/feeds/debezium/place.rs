//! Each Debezium connector's own order.

use std::borrow::Cow;

use super::super::null_position;
use crate::Result;
use crate::change::Op;
use crate::change::position::{Phase, Position};
use crate::format::json::Json;
use crate::format::{Mark, SnapshotRow, Stamp};

fields!(
    #[allow(non_snake_case)]
    Source {
        db,
        schema,
        table,
        collection,
        ts_ms,
        ts_us,
        snapshot,
        lsn,
        sequence,
        file,
        pos,
        row,
        gtid,
        server_id,
        commit_lsn,
        change_lsn,
        event_serial_no,
        scn,
        commit_scn,
        rs_id,
        ssn,
        lcr_position,
        ord,
        txnNumber,
        connector
    }
);

/// What an event's `source` says of it, besides its position.
#[derive(Default)]
pub struct Placed {
    pub mark: Mark,
    pub lsn: Option<i64>,
    /// It has no field that gives a position.
    pub is_adrift: bool,
    /// A transaction's changes share the position, so a delete may as well follow an insert there as precede it.
    pub is_shared: bool,
    pub is_in_binlog: bool,
    /// The last field of its position, if that is a row's number within a binlog event.
    pub row: Option<u32>,
}

impl<'a> Source<'a> {
    pub fn snapshot_mark(&self) -> Mark {
        match self.snapshot.map(Json::raw) {
            None | Some("false" | "incremental") => Mark::None,
            Some(word) => Mark::SnapshotRow(SnapshotRow {
                stamp: if self.ord.is_some() { Stamp::Clock } else { Stamp::Log },
                is_first: word.starts_with("first"),
                is_last: word.starts_with("last"),
            }),
        }
    }

    /// The MySQL or MariaDB server that wrote a change, with the transaction's number if there is a GTID.
    pub fn writer(&self) -> Option<Cow<'a, str>> {
        let Some(gtid) = self.gtid.map(Json::raw).filter(|gtid| !gtid.is_empty()) else {
            // No server has the id 0, which rows that are not from the log are given.
            return self.server_id.map(Json::raw).filter(|id| *id != "0").map(Cow::from);
        };
        Some(match gtid.rsplit_once('-').filter(|_| !gtid.contains(':')) {
            Some((domain_and_server, number)) => format!("{domain_and_server}:{number}").into(),
            None => gtid.into(),
        })
    }

    pub fn is_sql_server(&self) -> bool {
        self.commit_lsn.is_some() || self.connector.is_some_and(|name| name.raw() == "sqlserver")
    }

    /// All rows of a snapshot get one position, by which it is told from the next.
    pub fn place(&self, op: Op, transaction: Option<Json<'_>>, position: &mut Position) -> Result<Placed> {
        let mut placed =
            Placed { mark: if op == Op::Read { self.snapshot_mark() } else { Mark::None }, ..Placed::default() };
        let in_snapshot = placed.mark != Mark::None;
        let number = |field: Option<Json<'_>>| field.and_then(Json::integer).unwrap_or(0);
        let order = transaction.and_then(|transaction| transaction.get("total_order")?.integer());
        position.begin(if in_snapshot { Phase::FirstSnapshot } else { Phase::Stream });
        if let Some(offset) = self.pos {
            if self.file.is_none() && !in_snapshot {
                return Err(null_position("source.file").hint("`pos` starts again in each file: send `file` too"));
            }
            placed.is_in_binlog = true;
            let file = self.file.map_or("", Json::raw).rsplit('.').next().unwrap_or_default();
            position.runs(file).value(offset.raw());
            // Row numbers start again for each statement of a compressed transaction.
            match order.filter(|_| op != Op::Read) {
                // The delete of a key change shares the number of its insert, which follows it.
                Some(order) => position.integer(order.saturating_add((op == Op::Delete).into())),
                None if op == Op::Read => position.integer(number(self.row.filter(|_| !in_snapshot))),
                None => {
                    placed.row = u32::try_from(number(self.row)).ok();
                    position.integer(number(self.row))
                }
            };
        } else if let Some(commit) = self.commit_lsn {
            position.runs(commit.raw());
            // `change_lsn` can go backwards within a transaction. The halves of a key change are numbered 1 and 2.
            placed.is_shared = order.is_none() && self.change_lsn.is_none();
            match order {
                _ if in_snapshot => position,
                Some(order) => position.integer(order),
                None => position
                    .runs(self.change_lsn.map_or("", Json::raw))
                    .integer(number(self.event_serial_no).saturating_add(1) / 2),
            };
        } else if let Some(lcr) = self.lcr_position.filter(|_| !in_snapshot) {
            position.runs(lcr.raw());
        } else if let Some(scn) = self.scn {
            position.value(self.commit_scn.filter(|_| !in_snapshot).unwrap_or(scn).raw());
            placed.is_shared = self.rs_id.is_none();
            if !in_snapshot {
                position.value(scn.raw()).runs(self.rs_id.map_or("", Json::raw).trim()).integer(number(self.ssn));
            }
        } else if let Some(ord) = self.ord {
            let millis = number(self.ts_ms);
            position.integer(millis).value(ord.raw());
            match (op, order.filter(|_| self.txnNumber.is_some())) {
                (Op::Read, _) if in_snapshot => {}
                (Op::Read, _) => placed.mark = Mark::AheadOfStream,
                (_, Some(order)) => drop(position.integer(order)),
                _ if self.txnNumber.is_some() => {}
                _ => placed.mark = Mark::WallClock { millis, ordinal: number(self.ord).try_into().unwrap_or(0) },
            }
            placed.is_shared = true;
        } else if let Some(sequence) = self.sequence.filter(|_| !in_snapshot) {
            // Delivery is in commit order, which `lsn` alone does not follow: the last commit before it comes first.
            let ((last_commit, at_emission), own) = (sequence_of(sequence.raw()), self.lsn.and_then(Json::integer));
            placed.lsn = own.filter(|_| op != Op::Read);
            let own = own.or(at_emission).ok_or_else(|| null_position("source.lsn"))?;
            position.integer(last_commit.unwrap_or(own));
            // A row that is sent between transactions comes before the next, whose changes may have any lower `lsn`.
            position.integer(if op == Op::Read && last_commit >= Some(own) { 0 } else { own });
            placed.mark = if last_commit.is_none() { Mark::FollowsSnapshot } else { placed.mark };
        } else if let Some(lsn) = self.lsn {
            position.value(lsn.raw());
        } else {
            position.begin(Phase::FirstSnapshot);
            placed.is_adrift = true;
        }
        Ok(placed)
    }
}

/// The two numbers of `["900","870"]`, however its quotes are escaped.
fn sequence_of(text: &str) -> (Option<i64>, Option<i64>) {
    let number = |part: &str| {
        let (start, end) = (
            part.bytes().position(|byte| byte.is_ascii_digit())?,
            part.bytes().rposition(|byte| byte.is_ascii_digit())?,
        );
        part[start..=end].parse().ok()
    };
    let comma = text.bytes().position(|byte| byte == b',');
    comma.map_or_else(|| (None, number(text)), |comma| (number(&text[..comma]), number(&text[comma..])))
}
