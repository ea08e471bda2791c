//! A log position as short text that sorts in log order. The encoding is part of the stored format.
//!
//! `02d900.d870.2` is epoch `0`, phase `2`, the fields 900 and 870, and step `2`. A field ends in `.`,
//! and a run of digits or letters starts with a letter that gives its length, so 9 sorts before 10.

use std::borrow::Cow;

use super::Op;
use super::number::Number;
use super::time::{self, Instant};

/// Where in a table's life an event belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The `initial` export, which every event outranks.
    Export = b'0' as isize,
    /// The feed's first snapshot. Changes in flight while it was taken can have lower log offsets.
    FirstSnapshot = b'1' as isize,
    Stream = b'2' as isize,
}

/// Orders events that share all their fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Snapshot = b'0' as isize,
    /// The delete half of a key change comes before the insert half.
    Removal = b'1' as isize,
    Change = b'2' as isize,
}

impl Step {
    /// For a feed in which changes that share a position are in the order of ingest.
    pub fn in_turn(op: Op) -> Self {
        if op == Op::Read { Self::Snapshot } else { Self::Change }
    }

    /// For a feed in which a delete comes before any change that shares its position.
    pub fn removals_first(op: Op) -> Self {
        if op == Op::Delete { Self::Removal } else { Self::in_turn(op) }
    }
}

const EPOCHS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// How many times a log may start again.
pub const RESTARTS_MAX: usize = EPOCHS.len() - 1;
const RESYNC_DIGITS: usize = 18;
const RESYNC_END: &str = "r0";
/// The longest run whose length fits in one letter.
const SHORT_RUN_MAX: usize = 24;

/// What exports write for null.
const NULL_SPELLINGS: [&str; 8] = ["", "null", "none", "nan", "nat", "n/a", "#n/a", "\\N"];

/// Why some text cannot be a field of a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unordered {
    Null,
    /// A time that cannot be read.
    Time,
}

/// Builds positions, reusing one buffer.
#[derive(Clone, Debug, Default)]
pub struct Position(String);

impl Position {
    pub fn begin(&mut self, phase: Phase) -> &mut Self {
        self.0.clear();
        self.0.push('0');
        self.0.push(char::from(phase as u8));
        self
    }

    pub fn finish(&mut self, step: Step) -> &str {
        self.0.push(char::from(step as u8));
        &self.0
    }

    /// A field that sorts before every value.
    pub fn null(&mut self) -> &mut Self {
        self.0.push('.');
        self
    }

    /// Goes on with the fields and the step of another position.
    pub fn finish_with(&mut self, rest: &str) -> &str {
        self.0.push_str(rest.get(2..).unwrap_or_default());
        &self.0
    }

    pub fn integer(&mut self, value: i64) -> &mut Self {
        let mut buffer = itoa::Buffer::new();
        let digits = if value == 0 { "" } else { buffer.format(value.unsigned_abs()) };
        self.decimal(value < 0, digits, "")
    }

    pub fn instant(&mut self, instant: Instant) -> &mut Self {
        match instant.spare_nanos {
            nanos if nanos == 0 || instant.micros < 0 => self.integer(instant.micros),
            nanos => self.value(&format!("{}.{nanos:03}", instant.micros)),
        }
    }

    /// A field from text. Numbers and times order by value, so the type that a column is later
    /// given does not matter; anything else orders as [`Self::runs`] does.
    pub fn value(&mut self, text: &str) -> &mut Self {
        if self.checked_value(text).is_err() { self.runs(text.trim_ascii()) } else { self }
    }

    /// The same for text that a user has chosen, which is refused if it would sort in the wrong place.
    pub fn checked_value(&mut self, text: &str) -> Result<(), Unordered> {
        let text = text.trim_ascii();
        if let Some(number) = Number::parse(text).filter(|number| !number.has_exponent() || text.contains('.')) {
            let (whole, fraction) = number.digits();
            self.decimal(number.is_negative(), &whole, &fraction);
        } else if let Some(instant) = time::parse(text, time::UTC) {
            self.instant(instant);
        } else if NULL_SPELLINGS.iter().any(|null| null.eq_ignore_ascii_case(text)) {
            return Err(Unordered::Null);
        } else if time::is_out_of_order(text) {
            return Err(Unordered::Time);
        } else {
            self.runs(text);
        }
        Ok(())
    }

    /// A field that orders run by run, each as a number in its own base: `1A/2B00`, `binlog.000009`,
    /// `0x00002A` and ULIDs all come out right.
    pub fn runs(&mut self, text: &str) -> &mut Self {
        let text = text.strip_prefix("0x").or_else(|| text.strip_prefix("\\x")).unwrap_or(text);
        // One run, as most LSNs are, needs no decoding of characters.
        if text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            self.run(&text[text.bytes().take_while(|&byte| byte == b'0').count()..]);
            return self.null();
        }
        for (index, run) in text.split(|c: char| !c.is_alphanumeric()).enumerate() {
            if index > 0 {
                self.0.push(':');
            }
            self.run(run.trim_start_matches('0'));
        }
        self.null()
    }

    fn run(&mut self, run: &str) {
        match run.len() {
            length @ ..=SHORT_RUN_MAX => self.0.push(char::from(b'a' + length as u8)),
            length => self.0.push_str(&format!("z{length:04}")),
        }
        self.0.push_str(run);
    }

    /// `whole` has no leading zeros and `fraction` no trailing ones.
    fn decimal(&mut self, negative: bool, whole: &str, fraction: &str) -> &mut Self {
        let start = self.0.len();
        self.run(whole);
        if !fraction.is_empty() {
            self.0.push(':');
            self.0.push_str(fraction);
        }
        if negative {
            // Mirroring every character reverses the order, and capitals sort before the positives.
            let mirrored: String = self.0.drain(start..).map(mirror).collect();
            self.0.push_str(&mirrored);
            self.0.push('~');
        }
        self.null()
    }
}

fn mirror(c: char) -> char {
    match c {
        '0'..='9' => char::from(b'9' - (c as u8 - b'0')),
        'a'..='z' => char::from(b'Z' - (c as u8 - b'a')),
        other => other,
    }
}

/// A position without its step, which the two halves of a key change share.
pub fn stem(position: &str) -> &str {
    position.get(..position.len().saturating_sub(1)).unwrap_or(position)
}

/// The feed's own fields, still encoded.
pub fn fields(position: &str) -> &str {
    stem(position).get(2..).unwrap_or_default()
}

pub fn is_in(position: &str, phase: Phase) -> bool {
    position.as_bytes().get(1) == Some(&(phase as u8))
}

/// Whether this is where a snapshot's rows sit.
pub fn is_snapshot(position: &str) -> bool {
    position.ends_with(char::from(Step::Snapshot as u8))
}

pub fn with_step(position: &str, step: Step) -> String {
    format!("{}{}", stem(position), char::from(step as u8))
}

/// The same position below all those of the stream.
pub fn before_stream(position: &str) -> String {
    let (epoch, rest) = (position.get(..1).unwrap_or_default(), position.get(2..).unwrap_or_default());
    format!("{epoch}{}{rest}", char::from(Phase::FirstSnapshot as u8))
}

/// The same position in the stream. With `floor`, which is one encoded field, its first field is no lower.
pub fn in_stream(position: &str, floor: Option<&str>) -> String {
    let (epoch, rest) = (position.get(..1).unwrap_or_default(), position.get(2..).unwrap_or_default());
    let (first, rest) = rest.split_at(first_field(rest).len());
    format!("{epoch}{}{}{rest}", char::from(Phase::Stream as u8), first.max(floor.unwrap_or_default()))
}

/// The same position in another epoch.
pub fn in_epoch(position: Cow<'_, str>, epoch: usize) -> Cow<'_, str> {
    match char::from(EPOCHS[epoch.min(RESTARTS_MAX)]) {
        letter if position.starts_with(letter) => position,
        letter => format!("{letter}{}", position.get(1..).unwrap_or_default()).into(),
    }
}

/// The first of some encoded fields.
pub fn first_field(fields: &str) -> &str {
    &fields[..fields.find('.').map_or(0, |end| end + 1)]
}

/// The lowest position with the same first field, which in most logs says the transaction.
pub fn start_of_transaction(position: &str) -> &str {
    first_field(position)
}

/// A place for a snapshot, above every step of this position and below any other that is higher.
pub fn just_after(position: &str) -> String {
    format!("{}3.0", stem(position))
}

/// The same for a resync. Of two that follow one event, the later is higher.
pub fn of_resync(highest: &str, micros: i64) -> String {
    let earlier = highest.strip_suffix(RESYNC_END).and_then(|rest| rest.get(..rest.len().checked_sub(RESYNC_DIGITS)?));
    format!("{}3{micros:0RESYNC_DIGITS$}{RESYNC_END}", stem(earlier.unwrap_or(highest)))
}

pub fn is_resync(position: &str) -> bool {
    position.ends_with(RESYNC_END)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(fields: &[&str]) -> String {
        let mut position = Position::default();
        position.begin(Phase::Stream);
        for field in fields {
            position.value(field);
        }
        position.finish(Step::Change).to_owned()
    }

    #[test]
    fn the_encoding_is_frozen() {
        assert_eq!(of(&["900", "870"]), "02d900.d870.2");
        assert_eq!(of(&["0", "-12.5", "1.250"]), "02a.X87:4~.b1:25.2");
        assert_eq!(of(&["1A/2B00", "0x002A"]), "02c1A:e2B00.c2A.2");
        assert_eq!(of(&["1970-01-01 00:00:01.0000005"]), "02h1000000:5.2");
        assert_eq!(of(&[&"7".repeat(30)]), format!("02z0030{}.2", "7".repeat(30)));
        assert_eq!(in_epoch("02b1.2".into(), 1), "12b1.2");
        assert_eq!(just_after("02b1.1"), "02b1.3.0");
        assert_eq!(of_resync(&of_resync("02b1.2", 5), 7), "02b1.3000000000000000007r0");
        assert_eq!(in_stream("02b7.b7.2", Some("b9.")), "02b9.b7.2");
    }

    #[test]
    fn text_order_is_log_order() {
        let (big, bigger) = ("9".repeat(24), format!("1{}", "0".repeat(39)));
        let rising: [&[&str]; 4] = [
            &[
                "-100", "-99", "-1.5", "-1.25", "-1", "-0.5", "0", "0.25", "0.5", "1", "09", "10", "1.1E2", &big,
                &bigger,
            ],
            &["9/FF", "A/0", "A/9", "A/1F", "10/0"],
            &["00000009", "0000000A", "00000010", "000000E1", "000001E1", "000001F0"],
            &["2026-01-01", "2026-01-01 09:00:00", "2026-01-01T11:00:00+01:00", "2026-01-01T10:00:00.5Z"],
        ];
        for pair in rising.iter().flat_map(|values| values.windows(2)) {
            assert!(of(&[pair[0], "5"]) < of(&[pair[1], "4"]), "{pair:?}");
        }
    }
}
