//! Instants and durations as plain values. The core never reads a clock.

mod at;

use std::{fmt, ops::Add, str::FromStr, time::Duration};

pub use at::{At, BadTime};
use serde::{Deserialize, Serialize};

/// An instant, to the millisecond. Stored as RFC 3339 text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "jiff::Timestamp", into = "jiff::Timestamp")]
pub struct Timestamp(i64);

impl Timestamp {
    pub const fn from_unix_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn unix_millis(self) -> i64 {
        self.0
    }

    /// Zero if `earlier` is later, as it can be after a clock jumps back.
    pub fn since(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_millisecond())
    }
}

impl From<Timestamp> for jiff::Timestamp {
    fn from(time: Timestamp) -> Self {
        Self::from_millisecond(time.0).unwrap_or(Self::MAX)
    }
}

impl From<std::time::SystemTime> for Timestamp {
    fn from(time: std::time::SystemTime) -> Self {
        Self(0) + time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().into()
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add_unsigned(span.0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", jiff::Timestamp::from(*self))
    }
}

/// A duration, stored as milliseconds. Reads `500ms`, `90s`, `10m`, `2h`, `7d` and `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span(u64);

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

impl Span {
    pub const ZERO: Self = Self(0);
    /// A century: longer than any use, and short enough that no clock overflows.
    pub const MAX: Self = Self(36_500 * 86_400_000);

    pub const fn from_millis(millis: u64) -> Self {
        if millis > Self::MAX.0 { Self::MAX } else { Self(millis) }
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self::from_millis(seconds.saturating_mul(1000))
    }

    pub const fn millis(self) -> u64 {
        self.0
    }

    pub const fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_millis(self.0.saturating_add(other.0))
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self::from_millis(duration.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0)
    }
}

/// A text that is no duration.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a duration; write a number and a unit, such as 500ms, 90s, 10m, 2h or 7d")]
pub struct BadSpan(String);

impl FromStr for Span {
    type Err = BadSpan;

    fn from_str(text: &str) -> Result<Self, BadSpan> {
        let bad = || BadSpan(text.to_owned());
        let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
        let (mut rest, mut total) = (text.trim(), 0.0);
        loop {
            let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(bad)?);
            let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
            let (_, scale) =
                UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim())).ok_or_else(bad)?;
            total += number.parse::<f64>().map_err(|_| bad())? * *scale as f64;
            rest = tail;
            if rest.is_empty() {
                return if total <= Self::MAX.0 as f64 { Ok(Self(total.round() as u64)) } else { Err(bad()) };
            }
        }
    }
}

/// The two largest units, so that it stays short.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = UNITS.iter().position(|(_, scale)| self.0 >= *scale) else {
            return f.write_str("0s");
        };
        let (name, scale) = UNITS[first];
        let rest = self.0 % scale;
        match UNITS.get(first + 1) {
            Some(("ms", _)) if rest >= 100 => write!(f, "{}.{}s", self.0 / scale, rest / 100),
            Some((next, small)) if rest >= *small && *small > 1 => {
                write!(f, "{}{name}{}{next}", self.0 / scale, rest / small)
            }
            _ => write!(f, "{}{name}", self.0 / scale),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, millis) in [("500ms", 500), ("90s", 90_000), ("1.5H", 5_400_000), (" 1h 30m ", 5_400_000)]
        {
            assert_eq!(text.parse::<Span>().unwrap().millis(), millis, "{text}");
        }
        for text in ["", "10", "s", "-1s", "1x", "1..2s", "99999999999d", "1s2"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_read_within_bounds_or_refused_by_name(text in "[0-9.a-z µ-]{0,12}") {
            match text.parse::<Span>() {
                Ok(span) => prop_assert!(span <= Span::MAX),
                Err(error) => prop_assert!(error.to_string().contains(&text)),
            }
        }

        #[test]
        fn what_is_shown_reads_back_closely(millis in 0..Span::MAX.0) {
            let read: Span = Span(millis).to_string().parse().unwrap();
            prop_assert!(read.0 <= millis && millis - read.0 <= millis / 10);
        }
    }
}
