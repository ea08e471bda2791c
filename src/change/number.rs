//! A number as it was written, so that it can be measured and converted without losing a digit.

use std::borrow::Cow;

/// Beyond this no type holds a number, and writing out its zeros would waste memory.
const EXPONENT_MAX: i32 = 400;

#[derive(Clone, Copy, Debug)]
pub struct Number<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: Option<i32>,
}

impl<'a> Number<'a> {
    #[inline]
    pub fn parse(text: &'a str) -> Option<Self> {
        let digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let negative = text.starts_with('-');
        let (whole, rest) = digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), digits);
        let exponent = match rest {
            "" => None,
            _ => Some(
                rest.strip_prefix(['e', 'E'])?.parse().ok().filter(|e| (-EXPONENT_MAX..=EXPONENT_MAX).contains(e))?,
            ),
        };
        (whole.len() + fraction.len() > 0).then_some(Self { negative, whole, fraction, exponent })
    }

    pub fn has_exponent(&self) -> bool {
        self.exponent.is_some()
    }

    pub fn is_negative(&self) -> bool {
        self.negative && self.whole.bytes().chain(self.fraction.bytes()).any(|digit| digit != b'0')
    }

    /// The digits before and after the point, without zeros that say nothing.
    #[inline]
    pub fn digits(&self) -> (Cow<'a, str>, Cow<'a, str>) {
        let Some(exponent) = self.exponent else {
            return (self.whole.trim_start_matches('0').into(), self.fraction.trim_end_matches('0').into());
        };
        let zeros = "0".repeat(exponent.unsigned_abs() as usize);
        let all = format!("{zeros}{}{}{zeros}", self.whole, self.fraction);
        let (whole, fraction) = all.split_at((zeros.len() + self.whole.len()).saturating_add_signed(exponent as isize));
        (whole.trim_start_matches('0').to_owned().into(), fraction.trim_end_matches('0').to_owned().into())
    }

    /// The number times ten to the `scale`, if a `decimal(precision, scale)` holds it exactly.
    pub fn unscaled(&self, precision: u8, scale: u8) -> Option<i128> {
        let (whole, fraction) = self.digits();
        let padding = usize::from(scale).checked_sub(fraction.len())?;
        if whole.len() + usize::from(scale) > usize::from(precision) {
            return None;
        }
        let value = whole.bytes().chain(fraction.bytes()).fold(0, |value, digit| value * 10 + i128::from(digit - b'0'));
        Some(value * 10_i128.pow(padding as u32) * if self.negative { -1 } else { 1 })
    }

    /// The one spelling of this value: no exponent, and no zeros that say nothing.
    pub fn canonical(&self) -> String {
        let (whole, fraction) = self.digits();
        let sign = if self.is_negative() { "-" } else { "" };
        let point = if fraction.is_empty() { "" } else { "." };
        format!("{sign}{}{point}{fraction}", if whole.is_empty() { "0" } else { &whole })
    }

    /// Whether a double prints back as this same number.
    pub fn survives_as_double(&self) -> bool {
        if self.exponent.is_none() && self.whole.len() + self.fraction.len() <= f64::DIGITS as usize {
            return true;
        }
        let canonical = self.canonical();
        canonical.parse::<f64>().is_ok_and(|double| double.to_string() == canonical)
    }
}

/// A whole number in any spelling, such as `7`, `7.0` or `7e0`.
#[inline]
pub fn integer(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| Number::parse(text)?.unscaled(19, 0)?.try_into().ok())
}

/// A big-endian two's-complement integer of any length, over ten to the `scale`, in plain digits.
pub fn unscaled_text(bytes: &[u8], scale: i64) -> Option<String> {
    // PostgreSQL's own limits, beyond which printing would only burn time.
    if bytes.len() > 64 << 10 || scale.unsigned_abs() > 1 << 17 {
        return None;
    }
    let signed = num_bigint::BigInt::from_signed_bytes_be(bytes).to_string();
    let (sign, digits) = signed.split_at(usize::from(signed.starts_with('-')));
    let zeros = "0".repeat(scale.unsigned_abs() as usize);
    let padded = if scale < 0 { format!("{digits}{zeros}") } else { format!("{zeros}{digits}") };
    let (whole, fraction) = padded.split_at(padded.len() - scale.max(0) as usize);
    Some(Number::parse(&format!("{sign}{whole}.{fraction}"))?.canonical())
}
