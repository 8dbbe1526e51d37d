//! Durations, times and sizes, as flags give them.

use std::time::Duration;

use jiff::{Timestamp, civil, tz::TimeZone};
use peerkeeper_protocol::{Time, operator::history::Moment};

/// Too small a journal would not hold one snapshot of each actor.
const SMALLEST_JOURNAL: u64 = 128 << 10;

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = duration_or_zero(text)
        .ok()
        .filter(|duration| duration.as_millis() > 0);
    duration.ok_or("expected a positive duration such as 30s, 5m or 1h30m")
}

pub(crate) fn duration_or_zero(text: &str) -> Result<Duration, &'static str> {
    let span = text
        .parse::<jiff::Span>()
        .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let duration = span.ok().and_then(|signed| Duration::try_from(signed).ok());
    duration.ok_or("expected a duration such as 30s, 5m or 1h30m")
}

/// A time without an offset is UTC, as `history` prints it.
pub(crate) fn moment(text: &str) -> Result<Moment, &'static str> {
    let timestamp = text
        .parse::<Timestamp>()
        .or_else(|_| TimeZone::UTC.to_timestamp(text.parse()?));
    let time_of_day =
        civil::Time::strptime("%H:%M", text).or_else(|_| civil::Time::strptime("%H:%M:%S", text));
    if let Ok(timestamp) = timestamp {
        Ok(Moment::At(Time::from_millis(
            timestamp.as_millisecond().try_into().unwrap_or(0),
        )))
    } else if let Ok(time) = time_of_day {
        Ok(Moment::TimeOfDay(
            time.duration_since(civil::Time::midnight()).unsigned_abs(),
        ))
    } else {
        duration(text).map(Moment::Ago).map_err(|_| {
            "expected a duration such as 1h30m, or a time such as 14:05 or 2027-01-31T14:05:00Z"
        })
    }
}

pub(crate) fn journal_size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let unit: Option<u64> = match unit.trim().to_lowercase().trim_end_matches('b') {
        "" => Some(1),
        "k" => Some(1000),
        "m" => Some(1_000_000),
        "g" => Some(1_000_000_000),
        "ki" => Some(1 << 10),
        "mi" => Some(1 << 20),
        "gi" => Some(1 << 30),
        _ => None,
    };
    let size = number
        .parse::<u64>()
        .ok()
        .zip(unit)
        .and_then(|(number, unit)| number.checked_mul(unit));
    size.filter(|size| *size >= SMALLEST_JOURNAL)
        .ok_or("expected a size of at least 128KiB, such as 64MiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_duration_a_time_of_day_or_a_date() {
        let noon = Ok(Moment::At(Time::from_millis(1_798_804_800_000)));
        for text in [
            "2027-01-01T12:00:00Z",
            "2027-01-01 12:00",
            "2027-01-01T14:00:00+02:00",
        ] {
            assert_eq!(moment(text), noon, "{text}");
        }
        assert_eq!(
            moment("2027-01-01"),
            Ok(Moment::At(Time::from_millis(1_798_761_600_000)))
        );
        assert_eq!(
            moment("9:05"),
            Ok(Moment::TimeOfDay(Duration::from_secs(32_700)))
        );
        assert_eq!(moment("90m"), Ok(Moment::Ago(Duration::from_secs(5400))));
        for text in ["", "5", "-1h", "yesterday"] {
            assert!(moment(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_are_read_as_go_reads_them() {
        assert_eq!(
            ["1h30m", "1.5s", "250ms", "2d"].map(|text| duration(text).unwrap().as_millis()),
            [5_400_000, 1500, 250, 172_800_000]
        );
        assert!(
            ["0s", "0", "-1s", "soon", "60", ""]
                .iter()
                .all(|text| duration(text).is_err())
        );
    }

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        assert_eq!(
            ["64MiB", "1Gi", "2MB", "200000"].map(|text| journal_size(text).unwrap()),
            [64 << 20, 1 << 30, 2_000_000, 200_000]
        );
        assert!(
            ["1", "MiB", "-5MiB", "99999999999999GiB"]
                .iter()
                .all(|text| journal_size(text).is_err())
        );
    }
}
