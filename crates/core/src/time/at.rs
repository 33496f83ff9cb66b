//! A time as people write it for `--at`, and the instant that it means in a time zone.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{
    civil::{DateTime, Time},
    tz::TimeZone,
};

use crate::{Span, Timestamp};

/// A time to start at. Reads `02:00`, `2026-12-27 02:00`, RFC 3339, `+90m` and `now`.
///
/// It converts from a [`Timestamp`], and from a [`Duration`] that counts from now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct At(Form);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    In(Span),
    TimeOfDay(Time),
    Local(DateTime),
    Instant(Timestamp),
}

impl At {
    /// The instant that it means. A time of day is the first after `since`, and a delay counts from `now`.
    ///
    /// `zone` is asked for only if the time is local.
    #[doc(hidden)]
    pub fn resolve<E>(
        self,
        since: Timestamp,
        now: Timestamp,
        zone: impl FnOnce() -> Result<TimeZone, E>,
    ) -> Result<Timestamp, E> {
        let found = match self.0 {
            Form::In(span) => Some(now + span),
            Form::Instant(time) => Some(time),
            Form::Local(local) => {
                let instants = instants(local, &zone()?);
                instants.map(|[first, second]| if first < since && since <= second { second } else { first })
            }
            Form::TimeOfDay(time) => {
                let zone = zone()?;
                let today = zone.to_datetime(since.into()).date();
                let days = today.series(jiff::Span::new().days(1)).take(3);
                days.filter_map(|day| instants(day.to_datetime(time), &zone))
                    .flatten()
                    .find(|it| *it >= since)
            }
        };
        // Only the last day of the year 9999 has none.
        Ok(found.unwrap_or(jiff::Timestamp::MAX.into()))
    }
}

/// They differ if the clocks go back and show this time twice. A time that they skip moves on with them.
fn instants(local: DateTime, zone: &TimeZone) -> Option<[Timestamp; 2]> {
    let ambiguous = zone.to_ambiguous_timestamp(local);
    Some([ambiguous.compatible().ok()?.into(), ambiguous.later().ok()?.into()])
}

impl From<Timestamp> for At {
    fn from(time: Timestamp) -> Self {
        Self(Form::Instant(time))
    }
}

impl From<Duration> for At {
    fn from(delay: Duration) -> Self {
        Self(Form::In(delay.into()))
    }
}

/// A text that is no time.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a time; write 02:00, '2026-12-27 02:00', 2026-12-27T02:00:00Z, +90m or now")]
pub struct BadTime(String);

impl FromStr for At {
    type Err = BadTime;

    fn from_str(written: &str) -> Result<Self, BadTime> {
        let text = written.trim().to_ascii_uppercase();
        // jiff's own parsers would take `2026` for 20:26, and drop a zone's name from a local time.
        let time = |text: &str| ["%H:%M", "%H:%M:%S"].iter().find_map(|it| Time::strptime(it, text).ok());
        let local = || {
            let (date, clock) =
                text.split_once([' ', 'T']).filter(|(date, _)| date.len() == "YYYY-MM-DD".len())?;
            Some(date.parse::<jiff::civil::Date>().ok()?.to_datetime(time(clock.trim())?))
        };
        let form = match text.strip_prefix('+') {
            Some(delay) => delay.parse().ok().map(Form::In),
            None if text == "NOW" => Some(Form::In(Span::ZERO)),
            None => (time(&text).map(Form::TimeOfDay))
                .or_else(|| local().map(Form::Local))
                .or_else(|| Some(Form::Instant(text.parse::<jiff::Timestamp>().ok()?.into()))),
        };
        form.map(Self).ok_or_else(|| BadTime(written.to_owned()))
    }
}

/// What reads back as the same.
impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Form::In(span) => write!(f, "+{}ms", span.millis()),
            Form::TimeOfDay(time) => time.fmt(f),
            Form::Local(local) => local.fmt(f),
            Form::Instant(time) => jiff::Timestamp::from(time).fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In 2027 its clocks skip from 02:00 to 03:00 on 28 March, and go back from 03:00 to 02:00 on 31 October.
    const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

    #[test]
    fn a_time_means_what_the_clock_on_the_wall_says() {
        for (text, now, meant) in [
            ("02:00", "2026-12-26T21:00Z", "2026-12-27T01:00:00Z"),
            (" 2:00 ", "2026-12-26T23:30Z", "2026-12-27T01:00:00Z"),
            ("02:00", "2026-12-27T01:00:01Z", "2026-12-28T01:00:00Z"),
            ("23:59:30", "2026-12-26T21:00Z", "2026-12-26T22:59:30Z"),
            ("2026-12-27 02:00", "2026-01-01T00:00Z", "2026-12-27T01:00:00Z"),
            ("2020-07-01t02:00:05", "2026-01-01T00:00Z", "2020-07-01T00:00:05Z"),
            ("2026-12-27T02:00:00-05:00", "2026-01-01T00:00Z", "2026-12-27T07:00:00Z"),
            ("+1h30m", "2026-12-26T21:00Z", "2026-12-26T22:30:00Z"),
            ("Now", "2026-12-26T21:00Z", "2026-12-26T21:00:00Z"),
            // A short night, a time that is skipped, and a delay across the gap.
            ("07:00", "2027-03-27T21:00Z", "2027-03-28T05:00:00Z"),
            ("02:30", "2027-03-27T21:00Z", "2027-03-28T01:30:00Z"),
            ("2027-03-28 02:30", "2027-03-27T21:00Z", "2027-03-28T01:30:00Z"),
            ("+8h", "2027-03-27T21:00Z", "2027-03-28T05:00:00Z"),
            // A long night, and a time that comes twice: before, between and after.
            ("07:00", "2027-10-30T20:00Z", "2027-10-31T06:00:00Z"),
            ("02:30", "2027-10-30T20:00Z", "2027-10-31T00:30:00Z"),
            ("02:30", "2027-10-31T00:45Z", "2027-10-31T01:30:00Z"),
            ("2027-10-31 02:30", "2027-10-31T00:45Z", "2027-10-31T01:30:00Z"),
            ("02:30", "2027-10-31T01:45Z", "2027-11-01T01:30:00Z"),
        ] {
            let (at, now) = (text.parse::<At>().unwrap(), now.parse::<jiff::Timestamp>().unwrap().into());
            let found = at.resolve(now, now, || TimeZone::posix(BERLIN)).unwrap();

            assert_eq!(found.to_string(), meant, "{text} at {now}");
            assert_eq!(at.to_string().parse::<At>().unwrap(), at);
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        let dates = ["2026-12-27", "2026-02-30 02:00", "26-12-27 02:00", "2026-12-27 02:00[Asia/Tokyo]"];
        let times = ["", "25:00", "02:60", "2026", "2", "2:00pm", "02:00Z", "90m", "-5m", "+", "+5", "é"];
        for text in dates.into_iter().chain(times) {
            assert!(text.parse::<At>().is_err_and(|error| error.to_string().contains(text)), "{text}");
        }
    }
}
