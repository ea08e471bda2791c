//! Dates and numbers as a country writes them, which only the `dates` and `decimal` settings can settle.

use super::typing::{Cells, CellsBuilder, Kind};
use super::{Frame, Route, Values};
use crate::change::number::Number;
use crate::change::time;
use crate::config::{DateOrder, SourceConfig};
use crate::{Error, Result};

/// Rewrites such values in their plain form, but for columns that `types` keeps as text.
pub fn rewrite(frame: &mut Frame, source: &SourceConfig, routes: &[Route<'_>]) -> Result<()> {
    if source.dates.is_none() && source.decimal.is_none() {
        return Ok(());
    }
    for column in &mut frame.columns {
        let is_text = |route: &Route<'_>| {
            route
                .table
                .setting_for(&route.table.types, &column.name)
                .is_some_and(|own| own.data_type == arrow::datatypes::DataType::Utf8)
        };
        let (Values::Cells(cells, None), false) = (&mut column.values, routes.iter().any(is_text)) else { continue };
        let mut plain = CellsBuilder::default();
        for (row, (kind, text)) in cells.iter().enumerate() {
            let as_number = || number(text, source.decimal?).filter(|_| kind == Kind::Bare);
            let rewritten = source.dates.and_then(|order| date(text, order)).or_else(as_number);
            plain.set_bytes(row, kind, rewritten.as_deref().unwrap_or(text).as_bytes());
        }
        *cells = plain.finish(frame.lines.len())?;
    }
    Ok(())
}

/// Why a column that looks like dates or numbers would be kept as text, if it would.
pub fn ambiguity(cells: &Cells) -> Option<Error> {
    let values = || cells.iter().filter(|(kind, text)| *kind > Kind::Unsent && !text.is_empty());
    let all = |fits: &dyn Fn(&str) -> bool, is_plain: &dyn Fn(&str) -> bool| {
        values().all(|(kind, text)| kind == Kind::Bare && (is_plain(text) || fits(text)))
            && !values().all(|(_, text)| is_plain(text))
    };
    let is_date =
        |text: &str| [DateOrder::DayFirst, DateOrder::MonthFirst].iter().any(|&order| date(text, order).is_some());
    let has_comma = |text: &str| text.contains(',') && [',', '.'].iter().any(|&mark| number(text, mark).is_some());
    // In a key a fraction is text, so `7.0` would be another row than the `7` of other files.
    let is_whole =
        |text: &str| Number::parse(text).is_some_and(|number| number.canonical() == text && !text.contains('.'));
    let has_idle_fraction = |text: &str| {
        text.split_once('.').is_some_and(|(whole, zeros)| {
            is_whole(whole) && zeros.starts_with('0') && zeros.bytes().all(|byte| byte == b'0')
        })
    };
    if all(&has_idle_fraction, &is_whole) {
        return Some(
            Error::stopped("holds whole numbers with a fraction, such as 7.0, which may or may not be the key 7")
                .hint("set the column to \"bigint\" or \"text\" in `types`"),
        );
    }
    let (cause, setting) = if all(&is_date, &|text| time::parse(text, time::UTC).is_some()) {
        ("dates that start with the day or the month", "`dates` to \"day-first\" or \"month-first\"")
    } else if all(&has_comma, &|text| Number::parse(text).is_some()) {
        ("numbers in which a comma may be the decimal mark or part the thousands", "`decimal` to \",\" or \".\"")
    } else {
        return None;
    };
    Some(
        Error::stopped(format!("holds {cause}"))
            .hint(format!("set the source's {setting}, or the column to \"text\" in `types`")),
    )
}

/// `31/01/2026 14:05` as `2026-01-31 14:05`.
fn date(text: &str, order: DateOrder) -> Option<String> {
    let (day, clock) = text.split_at(text.find([' ', ',']).unwrap_or(text.len()));
    let mut parts = day.split(day.chars().find(|c| "/.-".contains(*c))?);
    let mut part = |digits: std::ops::RangeInclusive<usize>| {
        parts.next().filter(|part| digits.contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let (first, second, year) = (part(1..=2)?, part(1..=2)?, part(4..=4)?);
    let (day, month) = if order == DateOrder::DayFirst { (first, second) } else { (second, first) };
    let plain = format!("{year}-{month:0>2}-{day:0>2}{}", clock.trim_start_matches(','));
    (parts.next().is_none() && time::parse(&plain, time::UTC).is_some()).then_some(plain)
}

/// `1.234,5` as `1234.5`. Thousands must be in groups of three.
fn number(text: &str, mark: char) -> Option<String> {
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
    let (whole, fraction) =
        unsigned.split_once(mark).map_or((unsigned, None), |(whole, fraction)| (whole, Some(fraction)));
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let groups: Vec<&str> = whole.split([if mark == ',' { '.' } else { ',' }, '\u{a0}', '\u{202f}']).collect();
    let grouped = groups.len() == 1
        || (groups[0].len() <= 3 && !groups[0].starts_with('0') && groups[1..].iter().all(|group| group.len() == 3));
    let fraction_text = fraction.map(|fraction| format!(".{fraction}")).unwrap_or_default();
    (grouped && groups.iter().copied().chain(fraction).all(is_digits))
        .then(|| format!("{sign}{}{fraction_text}", groups.concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_well_formed_values_are_rewritten() {
        assert_eq!(date("1/2/2026 2:05 PM", DateOrder::MonthFirst).as_deref(), Some("2026-01-02 2:05 PM"));
        assert_eq!(date("01.02.2026", DateOrder::DayFirst).as_deref(), Some("2026-02-01"));
        assert_eq!(number("-1.234,50", ',').as_deref(), Some("-1234.50"));
        assert_eq!(number("1,234.5", '.').as_deref(), Some("1234.5"));
        for text in ["13/01/2026", "1/2/26", "1.2.2026.4", "1/2/2026 and on"] {
            assert_eq!(date(text, DateOrder::MonthFirst), None, "{text}");
        }
        for text in ["1,2,3", "1.5", "0.125", ",5", "a,b"] {
            assert_eq!(number(text, ','), None, "{text}");
        }
    }
}
