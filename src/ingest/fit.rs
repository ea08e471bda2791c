//! Checking values with no declared type against the type that their column already has.

use arrow::datatypes::DataType;

use super::columns::Known;
use crate::change::time::Tz;
use crate::change::types;
use crate::format::typing::{Cells, Evidence, Kind, Reading};
use crate::format::{Column, Faults, Values, local};
use crate::{Error, Result};

/// Adds a fault for each value that the column could hold only as text. Returns the evidence of the others,
/// unless they have been given a declared type.
pub fn check(
    column: &mut Column,
    known: Option<&Known>,
    is_key: bool,
    zone: Tz,
    faults: &mut Faults,
) -> Result<Option<Evidence>> {
    let Values::Cells(cells, _) = &column.values else { return Ok(None) };
    let Some(known) = known.filter(|known| *known.data_type() != DataType::Utf8) else {
        return Ok(Some(Evidence::of(cells, is_key)));
    };
    let mut misfits = Vec::new();
    let (evidence, values) = match known.evidence {
        Some(_) if !known.is_fixed => return Ok(Some(Evidence::of(cells, is_key))),
        Some(earlier) => (Some(infer(cells, earlier, is_key, &mut misfits)), None),
        None => (None, Some(read(cells, known.data_type(), zone, &mut misfits)?)),
    };
    if !misfits.is_empty() {
        // Dates or numbers in a country's own form are cured by a setting, and not record by record.
        local::ambiguity(cells).map_or(Ok(()), |error| Err(error.at(format!("column `{}`", column.name))))?;
    }
    let misfit =
        Error::input(format!("the value of `{}` does not fit {}", column.name, types::name(known.data_type()))).hint(
            "mend it, or in a feed of changes set `on_error = \"quarantine\"`; if it is right, give the column a type \
             that holds it in `types`, such as \"text\", and run `silt rebuild`",
        );
    faults.extend(misfits.into_iter().map(|row| (row, misfit.clone())));
    if let Some(values) = values {
        column.values = values;
    }
    Ok(evidence)
}

fn infer(cells: &Cells, earlier: Evidence, is_key: bool, misfits: &mut Vec<usize>) -> Evidence {
    let mut evidence = earlier.and(Evidence::of(cells, is_key));
    if evidence.is_text() {
        evidence = earlier;
        for (row, (kind, text)) in cells.iter().enumerate() {
            match evidence.admitting(kind, text, is_key) {
                Some(more) => evidence = more,
                None => misfits.push(row),
            }
        }
    }
    evidence
}

/// The evidence of cells that are all times, even if they are in JSON strings.
pub fn as_times(cells: &Cells) -> Option<Evidence> {
    cells.kinds().contains(&Kind::Text).then_some(())?;
    let evidence = cells.iter().try_fold(Evidence::default(), |all, (kind, text)| all.admitting(kind, text, false))?;
    evidence.data_type().is_temporal().then_some(evidence)
}

/// Reads cells in a declared type, or in a wider one where some need it.
fn read(cells: &Cells, declared: &DataType, zone: Tz, misfits: &mut Vec<usize>) -> Result<Values> {
    let read_as = |data_type: &DataType| {
        let mut faults = Faults::new();
        Reading::Plain(data_type.clone()).read(cells, zone, &mut faults).map(|array| (array, faults))
    };
    let needs_double = *declared == DataType::Float32 && cells.iter().any(|(_, text)| outgrows_float(text));
    let (mut array, mut faults) = read_as(if needs_double { &DataType::Float64 } else { declared })?;
    let widen = |wide: DataType, (row, _): &(usize, Error)| {
        let own = Evidence::default().admitting(cells.kinds()[*row], cells.text().value(*row), false);
        let wider = own.and_then(|own| types::widest(&wide, &own.data_type()));
        wider.filter(|wider| *wider != DataType::Utf8).unwrap_or(wide)
    };
    let wide = faults.iter().fold(array.data_type().clone(), widen);
    if wide != *array.data_type() {
        (array, faults) = read_as(&wide)?;
    }
    misfits.extend(faults.into_iter().map(|(row, _)| row));
    if declared.is_numeric() {
        let strings = cells.iter().enumerate().filter(|(_, (kind, text))| *kind == Kind::Text && is_code(text));
        misfits.extend(strings.map(|(row, _)| row));
    }
    Ok(Values::Typed(array))
}

/// Whether text reads as a number that would print without some of it, as `007` and `+44` do.
pub fn is_code(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..])
}

/// A float comes in about its own fewest digits, which printers disagree on, or as the double that equals it.
fn outgrows_float(text: &str) -> bool {
    let digits = |printed: String| printed.bytes().take_while(|&byte| byte != b'e').filter(u8::is_ascii_digit).count();
    text.parse::<f64>().is_ok_and(|double| {
        f64::from(double as f32) != double && digits(format!("{double:e}")) > digits(format!("{:e}", double as f32)) + 1
    })
}
