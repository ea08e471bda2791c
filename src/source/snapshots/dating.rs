//! The date or time that a path gives.

use std::ops::Range;
use std::sync::LazyLock;

use chrono::{Month, NaiveDate, Weekday};
use regex::{Captures, Regex};

use super::pattern;
use crate::change::time::{self, DAY, Unit};
use crate::config::{DateOrder, SourceConfig};
use crate::{Error, Result};

/// Stands for the last slash of a path. A date may cross it, as in `2026/03/01.csv`, but a clock may not.
pub const BEFORE_FILE: char = '|';

const YEAR: &str = "(?<year>(?:19[7-9]|20[0-9])[0-9])";
const NAMED_MONTH: &str = "(?<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?\
                           |sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)";
/// A count of seconds outside the years 2015 to 2039 is taken for an id.
const EPOCH_SECONDS: Range<i64> = 1_420_070_400..2_208_988_800;

/// In the order in which they are tried. `first` and `second` are the day and the month, in an order that `dates` gives.
static DATES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let (gap, day) = ("[-_./| ]", "(?<day>[0-9]{1,2})(?:st|nd|rd|th)?");
    let spellings = [
        format!("{YEAR}{gap}(?<month>[0-9]{{1,2}}){gap}{day}"),
        format!("{YEAR}(?<month>[01][0-9])[/|]?(?<day>[0-3][0-9])"),
        format!("{YEAR}{gap}?{NAMED_MONTH}{gap}?{day}"),
        format!("{day}{gap}?{NAMED_MONTH},?{gap}?{YEAR}"),
        format!("{NAMED_MONTH}{gap}?{day},?{gap}{YEAR}"),
        format!("(?<first>[0-9]{{1,2}})[-_.](?<second>[0-9]{{1,2}})[-_.]{YEAR}"),
        "(?<first>[0-3][0-9])(?<second>[0-3][0-9])(?<year>20[1-4][0-9])".to_owned(),
        "(?<first>[0-3][0-9])[-.](?<second>[0-3][0-9])[-.](?<year>[1-4][0-9])".to_owned(),
        format!("{YEAR}[-_]?w(?<week>[0-5][0-9])"),
        format!("{YEAR}{gap}(?<month>[01][0-9])"),
        format!("{YEAR}{gap}?{NAMED_MONTH}"),
        format!("{NAMED_MONTH}{gap}?{YEAR}"),
        "(?<year>20[1-4][0-9])(?<month>[01][0-9])".to_owned(),
    ];
    spellings.iter().map(|spelling| pattern(&format!("^{spelling}"))).collect()
});

static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "^(?<gap>/?t|[-_./ ]|_at_| at |)(?<hour>[01][0-9]|2[0-3])\
         (?:[-_:./h]?(?<minute>[0-5][0-9])(?:[-_:.m]?(?<second>[0-5][0-9])(?:\\.?(?<fraction>[0-9]{6}|[0-9]{3}))?)?)?\
         (?<zone>z|[-_ ]?utc|\\+[01][0-9](?:[:_]?[0-5][0-9])?|-[01][0-9]:[0-5][0-9])?(?<next>[^0-9]|$)",
    )
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Month,
    Day,
    Clock,
    /// A count since 1970, which may as well be an id.
    Epoch,
}

#[derive(Clone, Debug)]
pub struct Stamp {
    pub span: Range<usize>,
    pub precision: Precision,
    /// In microseconds. An error if the date has two readings.
    pub time: Result<i64>,
}

impl Stamp {
    /// The time that a path gives: its first, unless a later one says more. `2026-03/orders_2026-03-05.csv` gives the
    /// fifth, and `2026-03-05/orders_of_2025-12-24.csv` does too.
    pub fn of_path(path: &str, source: &SourceConfig) -> Option<Self> {
        Self::all(path, source).into_iter().reduce(|outer, inner| if inner.refines(&outer) { inner } else { outer })
    }

    pub fn all(text: &str, source: &SourceConfig) -> Vec<Self> {
        let mut stamps: Vec<Self> = Vec::new();
        for start in (0..text.len()).filter(|&start| text.is_char_boundary(start) && is_word_edge(text, start)) {
            if stamps.last().is_none_or(|last| last.span.end <= start) {
                stamps.extend(Self::at(text, start, source));
            }
        }
        stamps
    }

    fn refines(&self, outer: &Self) -> bool {
        let is_near =
            matches!((&outer.time, &self.time), (Ok(day), Ok(time)) if (-DAY..2 * DAY).contains(&(time - day)));
        match outer.precision {
            Precision::Month => self.precision > Precision::Month,
            Precision::Day => self.precision > Precision::Day && is_near,
            Precision::Clock => false,
            Precision::Epoch => self.precision > Precision::Month,
        }
    }

    fn at(text: &str, start: usize, source: &SourceConfig) -> Option<Self> {
        let dated = |spelling: &Regex| Self::of_date(text, start, &spelling.captures(&text[start..])?, source);
        DATES.iter().find_map(dated).or_else(|| Self::of_epoch(text, start))
    }

    fn of_date(text: &str, start: usize, found: &Captures<'_>, source: &SourceConfig) -> Option<Self> {
        let (written, date_end) = (&found[0], start + found[0].len());
        let has_day = found.name("day").or(found.name("first")).is_some();
        let clock = CLOCK.captures(&text[date_end..]).filter(|clock| {
            // `2026-03-01/01/` may as well hold one part of an export, unlike `2026/03/01/01/`.
            let is_numbered_folder = &clock["gap"] == "/" && clock.name("minute").is_none() && !written.contains('/');
            has_day && !is_numbered_folder
        });
        let end = date_end + clock.as_ref().and_then(|clock| clock.name("next")).map_or(0, |next| next.start());
        if clock.is_none() && !is_word_edge(text, end) {
            return None;
        }
        let (precision, hour) = match &clock {
            Some(clock) => (Precision::Clock, written_clock(clock)),
            None => (if has_day { Precision::Day } else { Precision::Month }, "00:00:00".to_owned()),
        };
        let time = match date(found, source.dates)? {
            Ok(date) => Ok(time::parse(&format!("{date}T{hour}"), source.zone())?.micros),
            Err(error) => Err(error),
        };
        Some(Self { span: start..end, precision, time })
    }

    fn of_epoch(text: &str, start: usize) -> Option<Self> {
        let digits = text[start..].split(|c: char| !c.is_ascii_digit()).next()?;
        let count: i64 = digits.parse().ok().filter(|_| [10, 13, 16].contains(&digits.len()))?;
        let micros = Unit::of_recent(count).instant(count).micros;
        let stamp = Self { span: start..start + digits.len(), precision: Precision::Epoch, time: Ok(micros) };
        EPOCH_SECONDS.contains(&(micros / time::SECOND)).then_some(stamp)
    }
}

/// Whether a run of digits or of letters starts or ends here. A capital after a small letter starts one.
fn is_word_edge(text: &str, at: usize) -> bool {
    let (Some(before), Some(after)) = (text[..at].chars().next_back(), text[at..].chars().next()) else { return true };
    let in_word = before.is_alphabetic() && after.is_alphabetic() && !(before.is_lowercase() && after.is_uppercase());
    !(in_word || (before.is_ascii_digit() && after.is_ascii_digit()))
}

/// `None` if the calendar has no such day.
fn date(found: &Captures<'_>, order: Option<DateOrder>) -> Option<Result<NaiveDate>> {
    let number = |name: &str| found.name(name)?.as_str().parse::<u32>().ok();
    let year = number("year")? as i32;
    if let Some(week) = number("week") {
        return NaiveDate::from_isoywd_opt(year, week, Weekday::Mon).map(Ok);
    }
    let Some((first, second)) = number("first").zip(number("second")) else {
        let month =
            number("month").or_else(|| Some(found["month"].get(..3)?.parse::<Month>().ok()?.number_from_month()));
        return NaiveDate::from_ymd_opt(year, month?, number("day").unwrap_or(1)).map(Ok);
    };
    let (is_short, year) = (year < 100, if year < 100 { year + 2000 } else { year });
    let (day_first, month_first) =
        (NaiveDate::from_ymd_opt(year, second, first), NaiveDate::from_ymd_opt(year, first, second));
    let either = day_first.or(month_first)?;
    let chosen = match order {
        Some(DateOrder::DayFirst) => day_first,
        Some(DateOrder::MonthFirst) => month_first,
        None => Some(either).filter(|_| !is_short && month_first.is_none_or(|other| other == either)),
    };
    let cause = if order.is_some() { "is not in the order that `dates` gives" } else { "has two readings" };
    Some(chosen.ok_or_else(|| {
        Error::stopped(format!("the date {} {cause}", &found[0]))
            .hint("set the source's `dates` to \"day-first\" or \"month-first\", or write the date as 2026-01-31")
    }))
}

/// As ISO 8601 writes it.
fn written_clock(clock: &Captures<'_>) -> String {
    let part = |name: &str| clock.name(name).map_or("00", |part| part.as_str());
    let zone = match clock.name("zone").map(|zone| zone.as_str()) {
        Some(offset) if offset.ends_with(|c: char| c.is_ascii_digit()) => offset.replace('_', ":"),
        Some(_) => "Z".to_owned(),
        None => String::new(),
    };
    format!("{}:{}:{}.{}{zone}", part("hour"), part("minute"), part("second"), part("fraction"))
}
