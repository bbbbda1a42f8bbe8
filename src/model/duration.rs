//! Durations as Go and Prometheus write them.

use std::{fmt, time::Duration};

const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000 * MICROSECOND;
const SECOND: u64 = 1_000 * MILLISECOND;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// Both formats count nanoseconds in a signed 64-bit integer.
const LONGEST: u64 = i64::MAX.unsigned_abs();

/// Why a text is not a duration. The text itself is left for the caller to quote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("not a duration: write numbers with units (h, m, s, ms, us, ns), such as 90s or 1h30m")]
    NotGo,
    #[error("not a duration: write whole numbers with units, largest first (y, w, d, h, m, s, ms), such as 1d12h")]
    NotPrometheus,
    #[error("a duration cannot be negative: write one such as 90s or 1h30m")]
    Negative,
    #[error("a duration cannot be over 292 years: write one such as 90s or 1h30m")]
    TooLong,
}

/// Parses what Go's `time.ParseDuration` does, except that a value below zero is an error of its own.
pub fn parse_go(text: &str) -> Result<Duration, DurationError> {
    let negative = text.starts_with('-');
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut total = 0_u64;
    loop {
        let whole = take_while(&mut rest, |c| c.is_ascii_digit());
        let mut fraction = "";
        if let Some(after_point) = rest.strip_prefix('.') {
            rest = after_point;
            fraction = take_while(&mut rest, |c| c.is_ascii_digit());
        }
        if whole.is_empty() && fraction.is_empty() {
            return Err(DurationError::NotGo);
        }
        let unit = match take_while(&mut rest, |c| c != '.' && !c.is_ascii_digit()) {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => MICROSECOND,
            "ms" => MILLISECOND,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            _ => return Err(DurationError::NotGo),
        };
        total = add_units(total, whole, unit)?.saturating_add(fraction_of(unit, fraction));
        if rest.is_empty() {
            break;
        }
    }
    if total > LONGEST + u64::from(negative) {
        Err(DurationError::TooLong)
    } else if negative && total > 0 {
        Err(DurationError::Negative)
    } else {
        Ok(Duration::from_nanos(total))
    }
}

/// Parses a Prometheus duration: whole numbers, each unit at most once, largest first.
pub fn parse_prometheus(text: &str) -> Result<Duration, DurationError> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let mut smaller_units =
        [("y", 365 * DAY), ("w", 7 * DAY), ("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", MILLISECOND)]
            .into_iter();
    let (mut rest, mut total) = (text, 0);
    loop {
        let count = take_while(&mut rest, |c| c.is_ascii_digit());
        let name = take_while(&mut rest, |c| !c.is_ascii_digit());
        match smaller_units.find(|(known, _)| *known == name) {
            Some((_, unit)) if !count.is_empty() => total = add_units(total, count, unit)?,
            _ => return Err(DurationError::NotPrometheus),
        }
        if rest.is_empty() {
            return if total > LONGEST { Err(DurationError::TooLong) } else { Ok(Duration::from_nanos(total)) };
        }
    }
}

fn take_while<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, left) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    *rest = left;
    taken
}

fn add_units(total: u64, digits: &str, unit: u64) -> Result<u64, DurationError> {
    let count = if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok() };
    count.and_then(|count| count.checked_mul(unit)?.checked_add(total)).ok_or(DurationError::TooLong)
}

/// `0.digits` of a unit, rounded down. Working from the last digit keeps it exact at any length.
fn fraction_of(unit: u64, digits: &str) -> u64 {
    digits.bytes().rev().fold(0, |carried, digit| (u64::from(digit - b'0') * unit + carried) / 10)
}

/// Displays a duration as Go does: `1h30m0s`, `1.5s`, `250ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Go(pub Duration);

impl fmt::Display for Go {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, nanos) = (self.0.as_secs(), u64::from(self.0.subsec_nanos()));
        if seconds >= 3600 {
            write!(f, "{}h", seconds / 3600)?;
        }
        if seconds >= 60 {
            write!(f, "{}m", seconds / 60 % 60)?;
        }
        let (unit, name) = match nanos {
            _ if seconds > 0 => (SECOND, "s"),
            0 => (SECOND, "s"),
            1..MICROSECOND => (1, "ns"),
            MICROSECOND..MILLISECOND => (MICROSECOND, "\u{b5}s"),
            _ => (MILLISECOND, "ms"),
        };
        let rest = seconds % 60 * SECOND + nanos;
        write!(f, "{}", rest / unit)?;
        if !rest.is_multiple_of(unit) {
            let digits = format!("{:0width$}", rest % unit, width = unit.ilog10() as usize);
            write!(f, ".{}", digits.trim_end_matches('0'))?;
        }
        f.write_str(name)
    }
}
