//! `snapshot`: files that each hold the whole table.

use super::{Format, rows};
use crate::Result;
use crate::change::Op;
use crate::config::{FormatName, SourceConfig};
use crate::format::{Changes, Context, Faults, Frame};
use crate::source::Input;

pub const FORMAT: Format = Format { flat: Some(read), ..Format::named(FormatName::Snapshot) };

fn read(frame: Frame, source: &SourceConfig, input: &Input) -> Result<(Changes, Faults)> {
    let ops = vec![Op::Read; frame.len()];
    let (changes, faults) = match frame.len() {
        0 => (Changes::new(frame, ops), Faults::new()),
        _ => rows::order(frame, ops, source, Faults::new())?,
    };
    Ok((Changes { context: Context::WholeTable(input.name.clone()), ..changes }, faults))
}
