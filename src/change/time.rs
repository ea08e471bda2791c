//! Times as feeds write them, read into microseconds since 1970.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::{DateTime, NaiveDate, NaiveDateTime, SecondsFormat, TimeZone, Utc};
pub use chrono_tz::{Tz, UTC};

pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
/// The start of the year 1 and the end of 9999, which stand for the infinities.
pub const FIRST: i64 = -62_135_596_800 * SECOND;
pub const LAST: i64 = 253_402_300_800 * SECOND - 1;
/// The times that can be printed, some 262,000 years either way.
const PRINTABLE: std::ops::RangeInclusive<i64> =
    DateTime::<Utc>::MIN_UTC.timestamp_micros() + DAY..=DateTime::<Utc>::MAX_UTC.timestamp_micros() - DAY;

/// How writers spell `infinity`, and then `-infinity`, as a count: at the ends of the integer's range, or as
/// PostgreSQL's driver does. In days, Debezium lets those overflow, in one way in a snapshot and another after it.
const ENDLESS_COUNTS: [[i64; 3]; 2] = [
    [i64::MAX, 9_223_372_036_825_200_000, 9_223_372_036_825_200],
    [i64::MIN, -9_223_372_036_832_400_000, -9_223_372_036_832_400],
];
const ENDLESS_DAYS: [[i64; 3]; 2] =
    [[i32::MAX as i64, -2_147_472_692, -622_191_234], [i32::MIN as i64, -2_147_472_691, -625_821_272]];
/// The same as Debezium prints them, in its `isostring` mode.
const ENDLESS_DATES: [[&str; 3]; 2] =
    [["+294247-01-10", "+292278994-08-1", "-5877611-06-21"], ["-290308-12-21", "-292275055-05-1", "-5877611-06-22"]];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Days,
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    /// The unit in which a count since 1970 falls between 1973 and 5138.
    pub fn of_recent(count: i64) -> Self {
        match count.unsigned_abs() {
            ..100_000_000_000 => Self::Seconds,
            100_000_000_000..100_000_000_000_000 => Self::Millis,
            100_000_000_000_000..100_000_000_000_000_000 => Self::Micros,
            _ => Self::Nanos,
        }
    }

    /// A count of this unit since 1970 as a column's value. `None` if no column could hold it.
    #[inline]
    pub fn exact(self, count: i64) -> Option<Instant> {
        let instant = self.unbounded(count);
        let is_usual = (FIRST..=LAST).contains(&instant.micros) && count.unsigned_abs() < 9 * 10_u64.pow(18);
        if is_usual { Some(instant) } else { self.far(count) }
    }

    #[cold]
    fn far(self, count: i64) -> Option<Instant> {
        let [late, early] = if self == Self::Days { ENDLESS_DAYS } else { ENDLESS_COUNTS };
        // DuckDB's `-infinity` is its `infinity` negated.
        match (late.contains(&count), early.contains(&count) || count == -late[0]) {
            (true, _) => Some(Self::Micros.unbounded(LAST)),
            (_, true) => Some(Self::Micros.unbounded(FIRST)),
            _ => Some(self.unbounded(count)).filter(|instant| PRINTABLE.contains(&instant.micros)),
        }
    }

    /// A count of this unit as the time of a change, held within the years 1 to 9999.
    pub fn instant(self, count: i64) -> Instant {
        let instant = self.exact(count).unwrap_or_else(|| self.unbounded(count));
        Instant { micros: instant.micros.clamp(FIRST, LAST), ..instant }
    }

    #[inline]
    fn unbounded(self, count: i64) -> Instant {
        let (micros, spare_nanos) = match self {
            Self::Days => (count.saturating_mul(DAY), 0),
            Self::Seconds => (count.saturating_mul(SECOND), 0),
            Self::Millis => (count.saturating_mul(1000), 0),
            Self::Micros => (count, 0),
            Self::Nanos => (count.div_euclid(1000), count.rem_euclid(1000) as u16),
        };
        Instant { micros, spare_nanos, form: Form::Local }
    }

    /// A count of this unit in nanoseconds.
    pub fn nanos(self, count: i64) -> i128 {
        i128::from(count) * i128::from(self.unbounded(1000).micros)
    }
}

/// How much a time's text said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Date,
    Local,
    Zoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instant {
    pub micros: i64,
    /// What Delta's microseconds cannot hold.
    pub spare_nanos: u16,
    pub form: Form,
}

/// Spellings besides ISO 8601 that can be read in one way only.
const DATE_SPELLINGS: [&str; 8] =
    ["%Y-%m-%d", "%Y-%m-%dZ", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
const CLOCK_SPELLINGS: [&str; 6] = [" %H:%M:%S%.f", "T%H:%M:%S%.f", " %H:%M", "T%H:%M", " %I:%M:%S%.f %p", " %I:%M %p"];

/// Reads a date or time. One that names no zone is taken to be in `zone`.
#[inline]
pub fn parse(text: &str, zone: Tz) -> Option<Instant> {
    parse_usual(text.as_bytes())
        .filter(|time| time.form == Form::Zoned || zone == UTC)
        .or_else(|| parse_any(text, zone))
}

/// `2026-01-31 10:00:00`, with up to six decimals and in UTC or no zone. Nearly every time in a feed is written so,
/// and this takes a quarter as long as the general parser.
#[inline]
fn parse_usual(text: &[u8]) -> Option<Instant> {
    let (head, rest) = text.split_first_chunk::<19>()?;
    let [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _] = head else { return None };
    let (fraction, form) = match rest {
        [fraction @ .., b'Z']
        | [fraction @ .., b'+', b'0', b'0']
        | [fraction @ .., b'+', b'0', b'0', b':', b'0', b'0'] => (fraction, Form::Zoned),
        _ => (rest, Form::Local),
    };
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0')))
    };
    let micros = match fraction {
        [] => 0,
        [b'.', digits @ ..] if matches!(digits.len(), 1..=6) => number(digits)? * 10_u32.pow(6 - digits.len() as u32),
        _ => return None,
    };
    let day = NaiveDate::from_ymd_opt(number(&head[..4])? as i32, number(&head[5..7])?, number(&head[8..10])?)?;
    let time = day.and_hms_micro_opt(number(&head[11..13])?, number(&head[14..16])?, number(&head[17..])?, micros)?;
    Some(Instant { micros: time.and_utc().timestamp_micros(), spare_nanos: 0, form })
}

fn parse_any(text: &str, zone: Tz) -> Option<Instant> {
    if text.as_bytes().get(4) == Some(&b'-') {
        let iso = match zone {
            UTC => string_to_datetime(&Utc, text).ok(),
            _ => string_to_datetime(&zone, text).ok().map(|time| time.to_utc()),
        };
        if let Some(time) = iso {
            let zoned = text.bytes().skip(11).any(|byte| !matches!(byte, b'0'..=b'9' | b':' | b'.'));
            let clock = if zoned { Form::Zoned } else { Form::Local };
            return Some(instant(time, if text.len() == 10 { Form::Date } else { clock }));
        }
        if let Some(time) = with_seconds_in_offset(text) {
            return Some(time);
        }
    }
    let (local, form) = parse_spelt(text)?;
    Some(instant(in_zone(local, zone)?, form))
}

/// PostgreSQL gives a time from before its zone was standard an offset such as `+00:19:32`.
fn with_seconds_in_offset(text: &str) -> Option<Instant> {
    let [.., sign @ (b'+' | b'-'), _, _, b':', _, _, b':', _, _] = *text.as_bytes() else { return None };
    let (to_minutes, seconds) = text.rsplit_once(':')?;
    let (time, offset) = (parse(to_minutes, UTC)?, i64::from(seconds.parse::<u8>().ok()?) * SECOND);
    let micros = if sign == b'+' { time.micros - offset } else { time.micros + offset };
    (time.form == Form::Zoned).then_some(Instant { micros, ..time })
}

/// In the hour that repeats, the earlier reading; in the hour that is skipped, the old offset.
fn in_zone(local: NaiveDateTime, zone: Tz) -> Option<DateTime<Utc>> {
    let before_gap = || {
        Some(zone.from_local_datetime(&(local - chrono::Duration::hours(1))).earliest()? + chrono::Duration::hours(1))
    };
    Some(zone.from_local_datetime(&local).earliest().or_else(before_gap)?.to_utc())
}

fn parse_spelt(text: &str) -> Option<(NaiveDateTime, Form)> {
    // A short year could be a day, so only a whole one makes a spelling safe.
    let has_year = text
        .split(|c: char| !c.is_ascii_digit())
        .filter(|digits| !digits.is_empty())
        .take(3)
        .any(|digits| digits.len() == 4);
    if !has_year || !(8..=48).contains(&text.len()) {
        return None;
    }
    let year_first = text.bytes().take(4).all(|byte| byte.is_ascii_digit());
    DATE_SPELLINGS.iter().filter(|spelling| spelling.starts_with("%Y") == year_first).find_map(|spelling| {
        match NaiveDate::parse_and_remainder(text, spelling).ok()? {
            (date, "") => Some((date.into(), Form::Date)),
            (date, clock) => CLOCK_SPELLINGS
                .iter()
                .find_map(|spelling| chrono::NaiveTime::parse_from_str(clock, spelling).ok())
                .map(|clock| (date.and_time(clock), Form::Local)),
        }
    })
}

fn instant(time: DateTime<Utc>, form: Form) -> Instant {
    Instant { micros: time.timestamp_micros(), spare_nanos: (time.timestamp_subsec_nanos() % 1000) as u16, form }
}

/// Reads text that is known to be a time, and so may also be an infinity or lie outside the years 1 to 9999.
#[inline]
pub fn parse_known(text: &str, zone: Tz) -> Option<Instant> {
    let text = text.trim_ascii();
    parse(text, zone).or_else(|| parse_far(text, zone))
}

#[cold]
fn parse_far(text: &str, zone: Tz) -> Option<Instant> {
    /// The calendar repeats every 400 years.
    const CYCLE: i64 = 146_097 * DAY;
    let [is_late, is_early] = ENDLESS_DATES.map(|dates| dates.iter().any(|date| text.starts_with(date)));
    if is_late || text.trim_start_matches('+').eq_ignore_ascii_case("infinity") {
        return Unit::Micros.exact(LAST);
    } else if is_early || text.eq_ignore_ascii_case("-infinity") {
        return Unit::Micros.exact(FIRST);
    }
    let (written, rest) = text.split_at(text.get(4..)?.find('-')? + 4);
    let year: i64 = written.parse().ok()?;
    let (year, rest) = rest.strip_suffix(" BC").map_or((year, rest), |rest| (1_i64.saturating_sub(year), rest));
    let like = parse(&format!("{}{rest}", 2000 + year.rem_euclid(400)), zone)?;
    let micros = like.micros.checked_add((year.div_euclid(400) - 5).checked_mul(CYCLE)?)?;
    PRINTABLE.contains(&micros).then_some(Instant { micros, ..like })
}

/// MySQL's `0000-00-00`, which stands for no date.
pub fn is_zero_date(text: &str) -> bool {
    text.strip_prefix("0000-00-00").is_some_and(|clock| clock.bytes().all(|byte| b"0:. TZ+".contains(&byte)))
}

/// A time of day as `HH:MM:SS`, with any fraction. MySQL's may be negative, or longer than a day.
pub fn clock_text(nanos: i128) -> String {
    let (sign, seconds, fraction) = in_seconds(nanos);
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// An interval as ISO 8601 writes it. Months and days have no one length, so each is kept.
pub fn interval_text(months: i64, days: i64, nanos: i128) -> String {
    let (sign, seconds, fraction) = in_seconds(nanos);
    format!("P{months}M{days}DT{sign}{seconds}{fraction}S")
}

/// The interval that Parquet and Avro write as three counts: months, days and milliseconds.
pub fn interval_of_bytes(bytes: &[u8]) -> Option<String> {
    let [months, days, millis] = <[[u8; 4]; 3]>::try_from(bytes.as_chunks().0).ok()?.map(u32::from_le_bytes);
    Some(interval_text(months.into(), days.into(), Unit::Millis.nanos(millis.into())))
}

fn in_seconds(nanos: i128) -> (&'static str, u128, String) {
    let fraction = format!(".{:09}", nanos.unsigned_abs() % 1_000_000_000);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.').to_owned();
    (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs() / 1_000_000_000, fraction)
}

impl Instant {
    /// As a stored timestamp is spelt when its column turns to text, with any nanoseconds.
    pub fn text(self, zoned: bool) -> Option<String> {
        let time =
            DateTime::from_timestamp_micros(self.micros)? + chrono::Duration::nanoseconds(self.spare_nanos.into());
        let text = time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
        Some(if zoned { text } else { text.trim_end_matches('Z').to_owned() })
    }
}

/// Whether text that [`parse`] cannot read looks like a time all the same, and one whose text is not in time order.
pub fn is_out_of_order(text: &str) -> bool {
    let words = || text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let mut leading = words();
    let (Some(first), Some(second), Some(third)) = (leading.next(), leading.next(), leading.next()) else {
        return false;
    };
    let is_short = |word: &str| word.len() <= 2 && word.bytes().all(|byte| byte.is_ascii_digit());
    let is_year = third.len() == 4 && matches!(third.parse(), Ok(1900..2200));
    // Three bare numbers may as well be a version or a MariaDB GTID.
    let is_date = text.contains(['/', ' ']) || (is_year && text.len() == 10);
    let is_named = |word: &str| word.parse::<chrono::Month>().is_ok() || matches!(word, "AM" | "PM");
    (is_short(first) && is_short(second) && (is_short(third) || is_year) && is_date)
        || (text.contains([' ', '-']) && words().any(is_named))
}

/// A spreadsheet's count of days, from 1954 to 2119. As seconds, it would fall on the first day of 1970.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 20_000.0..80_000.0;

/// The time of a change from an integer: a count since 1970 whose size gives its unit, or digits such as
/// `20260131` and `20260131140500`, which as counts would fall in 1970 or after 2500.
pub fn of_integer(count: i64, zone: Tz) -> i64 {
    let digits = match count {
        19_000_101..22_000_000 => Some(count * 1_000_000),
        19_000_101_000_000..22_000_000_000_000 => Some(count),
        _ => None,
    };
    let written = |digits: i64| in_zone(NaiveDateTime::parse_from_str(&digits.to_string(), "%Y%m%d%H%M%S").ok()?, zone);
    digits
        .and_then(written)
        .map_or_else(|| Unit::of_recent(count).instant(count).micros, |time| time.timestamp_micros())
}

/// Reads the time of a change: a date or time, or a number as [`of_integer`] reads it.
pub fn parse_change_time(text: &str, zone: Tz) -> Option<i64> {
    if let Ok(count) = text.parse() {
        return Some(of_integer(count, zone));
    }
    parse_known(text, zone).map(|instant| instant.micros.clamp(FIRST, LAST)).or_else(|| {
        let count = text.parse::<f64>().ok().filter(|count| count.is_finite() && !SPREADSHEET_DAYS.contains(count))?;
        let per_unit = Unit::of_recent(count as i64).instant(1000).micros as f64 / 1000.0;
        Some(((count * per_unit).round() as i64).clamp(FIRST, LAST))
    })
}

/// An instant as RFC 3339 text in UTC.
pub fn display(micros: i64) -> String {
    DateTime::from_timestamp_micros(micros).unwrap_or_default().to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_time() {
        let spellings = [
            "2026-03-01T14:05:00Z",
            "2026-03-01 14:05:00",
            "2026-03-01 15:05:00+01",
            "2026-03-01 14:24:32+00:19:32",
            "2026-03-01 14:05",
            "2026/03/01 14:05:00",
            "1 Mar 2026 2:05 PM",
            "March 1, 2026 14:05",
            "1772373900",
            "1772373900000",
            "1772373900.0",
            "20260301140500",
        ];
        for text in spellings {
            assert_eq!(parse_change_time(text, UTC), Some(1_772_373_900 * SECOND), "{text}");
        }
    }

    #[test]
    fn the_quick_parser_agrees_with_the_general_one() {
        let (mut random, mut read) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let end = random.choice(["", "Z", ".5", ".120Z", ".999999+00", "+00:00", ".1234567"]).unwrap();
            let mut text = format!("2024-02-29 23:59:50{end}").into_bytes();
            for _ in 0..random.u8(..3) {
                let at = random.usize(..text.len());
                text[at] = *random.choice(b"0123456789:-+. TZ").unwrap();
            }
            if let Some(quick) = parse_usual(&text) {
                assert_eq!(Some(quick), parse_any(std::str::from_utf8(&text).unwrap(), UTC), "{}", text.escape_ascii());
                read += 1;
            }
        }
        assert!(read > 5000);
    }

    #[test]
    fn a_date_that_could_mean_two_days_is_not_read() {
        for text in ["01/02/2026", "01.02.2026", "01/02/03", "1-2-2026"] {
            assert_eq!(parse(text, UTC), None, "{text}");
        }
    }

    #[test]
    fn times_that_are_out_of_order_are_told_from_log_positions() {
        for text in ["01/02/2026", "1/2/26 9:00", "01.02.2026", "03-MAR-26 10.00.00", "Mon, 02 Mar 2026 10:00:00 GMT"] {
            assert!(is_out_of_order(text), "{text}");
        }
        for text in ["0/DEC", "0-1-2026", "1.2.10", "2a:f10:dec", "bin.000009:40", "2026-03-01-10.00.00.000000"] {
            assert!(!is_out_of_order(text), "{text}");
        }
    }

    #[test]
    fn infinities_become_the_ends_of_the_range() {
        assert_eq!(parse_known("infinity", UTC).map(|time| time.micros), Some(LAST));
        assert_eq!(Unit::Millis.instant(-9_223_372_036_832_400_000).micros, FIRST);
        assert_eq!(Unit::Nanos.instant(i64::MAX).micros, LAST);
        assert_eq!(Unit::Days.exact(-622_191_234).map(|time| time.micros), Some(LAST));
    }

    #[test]
    fn a_far_year_is_kept_or_refused() {
        let cases = [
            ("+20261-01-02T03:04:05.000000Z", Some("+20261-01-02T03:04:05")),
            ("20261-01-02 03:04:05+01", Some("+20261-01-02T02:04:05")),
            ("0044-03-15 12:00:00 BC", Some("-0043-03-15T12:00:00")),
            ("-0043-03-15", Some("-0043-03-15T00:00:00")),
            ("5874897-12-31", None),
        ];
        for (text, kept) in cases {
            assert_eq!(parse_known(text, UTC).and_then(|time| time.text(false)).as_deref(), kept, "{text}");
        }
        assert_eq!(Unit::Days.exact(3_000_000).map(|time| time.micros), Some(3_000_000 * DAY));
        assert_eq!(Unit::Seconds.exact(1 << 50), None);
    }
}
