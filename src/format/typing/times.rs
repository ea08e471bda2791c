//! Reading dates, times and durations, in each form that a schema or `types` can declare.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, TimestampMicrosecondType};

use super::reading::for_each_nested;
use super::scalars::Column;
use super::{Cells, CellsBuilder, Kind, Reading};
use crate::Result;
use crate::change::number::integer;
use crate::change::time::{self, Instant, Tz, Unit};
use crate::change::types;
use crate::config::ColumnType;
use crate::format::Faults;
use crate::format::json::{Json, Type};

/// Microseconds, with room for nanoseconds.
pub const NANO_DURATION: DataType = DataType::Decimal128(19, 3);
/// From 2000 to 2119 in a spreadsheet. Counted from 1970, they would fall after 2069.
const LIKELY_SPREADSHEET_DAYS: std::ops::Range<i64> = 36_526..80_000;
/// The day that a spreadsheet gives 1970-01-01.
const SPREADSHEET_EPOCH: f64 = 25_569.0;

/// Reads a value of this type. `zone` is for an instant that names none.
#[inline]
pub fn parse(text: &str, data_type: &DataType, zone: Tz) -> Option<Instant> {
    time::parse_known(text, if is_zoned(data_type) { zone } else { time::UTC })
}

#[inline]
fn parse_or_count(text: &str, data_type: &DataType, unit: Unit, zone: Tz) -> Option<Instant> {
    integer(text).map_or_else(|| parse(text, data_type, zone), |count| unit.exact(count))
}

fn is_zoned(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

impl Column<'_> {
    /// A value that is more precise than the type is a fault.
    #[inline]
    pub fn times(&mut self, data_type: &DataType, read: impl Fn(Kind, &str) -> Option<Instant>) -> ArrayRef {
        let micros = |kind, text: &str| read(kind, text).filter(|time| time.spare_nanos == 0).map(|time| time.micros);
        if *data_type != DataType::Date32 {
            return self.primitives::<TimestampMicrosecondType>(data_type, micros);
        }
        let is_whole_day = |micros: &i64| micros % time::DAY == 0 || *micros == time::LAST;
        self.primitives::<Date32Type>(data_type, |kind, text| {
            Some(micros(kind, text).filter(is_whole_day)?.div_euclid(time::DAY) as i32)
        })
    }

    pub fn counted_times(&mut self, data_type: &DataType, unit: Unit, zone: Tz) -> ArrayRef {
        self.times(data_type, |_, text| parse_or_count(text, data_type, unit, zone))
    }

    /// Text if any value has digits below the microsecond. Earlier values turn to text with the same spelling.
    pub fn exact_times(&mut self, data_type: &DataType, zone: Tz) -> ArrayRef {
        let read = |text: &str| parse_or_count(text, data_type, Unit::Nanos, zone);
        if !self.cells.iter().any(|(_, text)| read(text).is_some_and(|time| time.spare_nanos > 0)) {
            return self.times(data_type, |_, text| read(text));
        }
        Arc::new(self.each(data_type, |_, text| read(text)?.text(is_zoned(data_type))).collect::<StringArray>())
    }

    /// To ask for a timestamp is to do without nanoseconds.
    pub fn chosen_times(&mut self, setting: &ColumnType, zone: Tz) -> ArrayRef {
        let read = |kind: Kind, text: &str| match (setting.unit, integer(text)) {
            _ if setting.is_spreadsheet
                && let Ok(days) = text.parse() =>
            {
                parse(&spreadsheet_time(days)?, &setting.data_type, zone)
            }
            (Some(Unit::Days), Some(days)) if kind == Kind::Bare && LIKELY_SPREADSHEET_DAYS.contains(&days) => None,
            // A count that falls outside the years 1 to 9999 is most likely in another unit.
            (Some(unit), Some(count)) => {
                unit.exact(count).filter(|time| (time::FIRST..=time::LAST).contains(&time.micros))
            }
            _ => parse(text, &setting.data_type, zone),
        };
        self.times(&setting.data_type, |kind, text| Some(Instant { spare_nanos: 0, ..read(kind, text)? }))
    }

    /// From a count since midnight, or from Debezium's ISO text, which ends in `Z` although it has no zone.
    pub fn times_of_day(&mut self, unit: Unit) -> ArrayRef {
        let written = |text: &str| {
            let time = time::parse(&format!("1970-01-01T{}", text.trim_end_matches('Z')), time::UTC)?;
            Some(Unit::Micros.nanos(time.micros) + i128::from(time.spare_nanos))
        };
        let spell =
            |text: &str| integer(text).map(|count| unit.nanos(count)).or_else(|| written(text)).map(time::clock_text);
        Arc::new(self.each(&DataType::Int64, |_, text| spell(text)).collect::<StringArray>())
    }

    pub fn nano_durations(&mut self) -> ArrayRef {
        self.primitives::<Decimal128Type>(&NANO_DURATION, |_, text| integer(text).map(i128::from))
    }
}

/// A spreadsheet keeps times to the millisecond. Before March 1900, programs disagree on the day.
fn spreadsheet_time(days: f64) -> Option<String> {
    let millis = (61.0..2_958_466.0).contains(&days).then(|| ((days - SPREADSHEET_EPOCH) * 86_400_000.0).round())?;
    Unit::Millis.exact(millis as i64)?.text(false)
}

/// What an object of `time.precision.mode=structured` stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parts {
    Date,
    Time,
    Timestamp,
    ZonedTimestamp,
    Duration,
}

impl Parts {
    /// How to read the text that [`written_out`] gives.
    pub fn reading(self) -> Reading {
        match self {
            Self::Date => Reading::Plain(DataType::Date32),
            Self::Timestamp => Reading::Exact(types::timestamp()),
            Self::ZonedTimestamp => Reading::Exact(types::timestamptz()),
            Self::Time | Self::Duration => Reading::Plain(DataType::Utf8),
        }
    }

    fn text(self, object: Json<'_>) -> String {
        let part = |name| object.get(name).and_then(Json::integer).unwrap_or(0);
        let nanos = |[hours, minutes, seconds]: [&'static str; 3]| {
            let [hours, minutes, seconds] = [hours, minutes, seconds].map(|name| Unit::Seconds.nanos(part(name)));
            hours * 3600 + minutes * 60 + seconds + i128::from(part("nanos"))
        };
        let date = || format!("{:04}-{:02}-{:02}", part("year"), part("month"), part("day"));
        let offset = object.get("offsetSeconds").and_then(Json::integer).map_or(String::new(), |seconds| {
            let length = time::clock_text(Unit::Seconds.nanos(seconds).abs());
            format!("{}{}", if seconds < 0 { '-' } else { '+' }, length.strip_suffix(":00").unwrap_or(&length))
        });
        let clock = || time::clock_text(nanos(["hour", "minute", "second"])) + &offset;
        match (object.get("specialValue").map(Json::raw), self) {
            (Some("POSITIVE_INFINITY"), _) => "infinity".to_owned(),
            (Some(_), _) => "-infinity".to_owned(),
            (None, Self::Date) => date(),
            (None, Self::Time) => clock(),
            (None, Self::Timestamp | Self::ZonedTimestamp) => format!("{}T{}", date(), clock()),
            (None, Self::Duration) => {
                let months = part("years").saturating_mul(12).saturating_add(part("months"));
                time::interval_text(months, part("days"), nanos(["hours", "minutes", "seconds"]))
            }
        }
    }
}

pub fn written_out(cells: &Cells, parts: Parts, faults: &mut Faults) -> Result<Cells> {
    let mut texts = CellsBuilder::default();
    let rows = for_each_nested(cells, Type::Object, faults, |row, object| {
        texts.set_bytes(row, Kind::Text, parts.text(object).as_bytes());
    });
    texts.finish(rows.len())
}
