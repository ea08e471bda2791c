//! Columns whose values look like a type that a feed with no schema cannot declare. Only the user can be sure.

use base64::Engine;
use serde::Serialize;

use super::survey::Seen;
use crate::change::time::{self, Form, Unit};
use crate::format::typing::Kind;

const DECIMAL_BYTES_MAX: usize = 16;
/// The year 10000, in days.
const DAYS_MAX: u64 = 2_932_897;
/// From 2001 to 2096. Few numbers of this size, or of a thousand or a million times it, are anything else.
const RECENT_MS: std::ops::Range<i64> = 1_000_000_000_000..4_000_000_000_000;
/// Debezium writes an infinite time as a count this near to the end of the range.
const INFINITE_FROM: u64 = 9_200_000_000_000_000_000;

#[derive(Serialize)]
pub struct Hint {
    pub column: String,
    /// For `types`.
    pub suggested: String,
    pub looks_like: &'static str,
}

pub fn of(seen: &Seen, key: &[String], connect_decimals: bool) -> Vec<Hint> {
    let hint = |(column, values): (&String, &Vec<(Kind, String)>)| {
        let texts: Vec<&str> = values.iter().map(|(_, text)| text.as_str()).collect();
        let all = |kinds: &[Kind]| !values.is_empty() && values.iter().all(|(kind, _)| kinds.contains(kind));
        let (suggested, looks_like) = match all(&[Kind::Text]) {
            true => written_time(&texts)
                .or_else(|| written_decimal(&texts))
                .or_else(|| base64_decimal(column, &texts).filter(|_| connect_decimals))?,
            false => {
                counted_time(column, &texts).filter(|_| all(&[Kind::Number, Kind::Bare]) && !key.contains(column))?
            }
        };
        Some(Hint { column: column.clone(), suggested, looks_like })
    };
    seen.columns.iter().filter_map(hint).collect()
}

type Guess = Option<(String, &'static str)>;

fn has_word(column: &str, words: &str) -> bool {
    column.to_lowercase().split(['_', ' ']).any(|word| words.split(' ').any(|known| known == word))
}

fn written_time(texts: &[&str]) -> Guess {
    let finite = texts.iter().filter(|text| !text.ends_with("infinity"));
    let mut forms = finite.map(|text| time::parse(text, time::UTC).map(|instant| instant.form));
    let form = forms.next()?.filter(|first| forms.all(|form| form == Some(*first)))?;
    let name = match form {
        Form::Date => "date",
        Form::Local => "timestamp",
        Form::Zoned => "timestamptz",
    };
    Some((name.to_owned(), "a time, as text"))
}

fn written_decimal(texts: &[&str]) -> Guess {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let scale = |text: &&str| {
        let (whole, fraction) = text.strip_prefix('-').unwrap_or(text).split_once('.')?;
        (is_digits(whole) && is_digits(fraction) && text.len() <= 38).then_some(fraction.len())
    };
    let scales = texts.iter().map(scale).collect::<Option<Vec<_>>>()?;
    // A column with a scale pads every value to it. Where the values differ, a later one may have more places still.
    Some(match scales.iter().all(|own| *own == scales[0]) {
        true => (format!("decimal(38,{})", scales.first()?), "a decimal, as text"),
        false => ("decimal(38,SCALE)".to_owned(), "a decimal, as text: put in the source's scale"),
    })
}

/// Any word of four letters is base64 too, so it takes padding or a telling name.
fn base64_decimal(column: &str, texts: &[&str]) -> Guess {
    let decodes = |text: &&str| {
        base64::engine::general_purpose::STANDARD.decode(text).is_ok_and(|bytes| bytes.len() <= DECIMAL_BYTES_MAX)
    };
    let is_telling =
        texts.iter().any(|text| text.ends_with('=')) || has_word(column, "amount price total cost balance");
    (is_telling && texts.iter().all(decodes))
        .then(|| ("decimal(38,SCALE,base64)".to_owned(), "a decimal in base64: put in the source's scale"))
}

fn counted_time(column: &str, texts: &[&str]) -> Guess {
    let mut counts = texts.iter().map(|text| text.parse().ok()).collect::<Option<Vec<i64>>>()?;
    counts.retain(|count| count.unsigned_abs() < INFINITE_FROM);
    counts.sort_unstable();
    // Past the zeros that stand for "never", and short of the values that stand for "always".
    let typical = *counts.get(counts.len() * 3 / 4)?;
    if has_word(column, "date day dob birthday due on") && (366..DAYS_MAX).contains(&typical.unsigned_abs()) {
        return Some(("date".to_owned(), "days since 1970"));
    }
    let is_recent = [1, 1000, 1_000_000].iter().any(|per_ms| RECENT_MS.contains(&(typical / per_ms)));
    let is_named = has_word(column, "at ts time timestamp date created updated") && typical > 100_000_000;
    let unit = match Unit::of_recent(typical) {
        Unit::Days | Unit::Seconds => "s",
        Unit::Millis => "ms",
        Unit::Micros => "us",
        Unit::Nanos => "ns",
    };
    (is_named || (is_recent && !has_word(column, "id"))).then(|| (format!("timestamp({unit})"), "a time since 1970"))
}
