//! `snapshot`: files that each hold the whole table.

use super::{Format, rows};
use crate::Result;
use crate::change::Op;
use crate::config::{FormatName, SourceConfig};
use crate::format::{Changes, Faults, Frame};
use crate::source::Input;

pub const FORMAT: Format = Format { flat: Some(read), ..Format::named(FormatName::Snapshot) };

fn read(frame: Frame, source: &SourceConfig, _: &Input) -> Result<(Changes, Faults)> {
    let ops = vec![Op::Read; frame.len()];
    match frame.len() {
        0 => Ok((Changes::new(frame, ops), Faults::new())),
        _ => rows::order(frame, ops, source, Faults::new()),
    }
}
