//! The stretch of time that `--since` and `--until` select.

use std::time::Duration;

use crate::Time;

const DAY: u64 = 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Ago(Duration),
    At(Time),
    /// This long after midnight, UTC.
    TimeOfDay(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    since: Option<Time>,
    until: Option<Time>,
}

impl Moment {
    /// A time of day is its last occurrence by `latest`.
    fn resolve(self, now: Time, latest: Time) -> Time {
        match self {
            Self::Ago(duration) => {
                let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
                Time::from_millis(now.millis().saturating_sub(millis))
            }
            Self::At(time) => time,
            Self::TimeOfDay(offset) => {
                let that_day = Time::from_millis(latest.millis() / DAY * DAY) + offset;
                let back = if that_day > latest { DAY } else { 0 };
                Time::from_millis(that_day.millis().saturating_sub(back))
            }
        }
    }
}

impl Period {
    /// `None` if it ends before it begins. A time of day in `until` is the first one after `since`.
    pub fn new(since: Option<Moment>, until: Option<Moment>, now: Time) -> Option<Self> {
        let since = since.map(|since| since.resolve(now, now));
        let latest = since.map_or(now, |since| since + Duration::from_millis(DAY - 1));
        let until = until.map(|until| until.resolve(now, latest));
        let is_backwards = since.zip(until).is_some_and(|(since, until)| until < since);
        (!is_backwards).then_some(Self { since, until })
    }

    /// Times are shown in whole seconds, so the last second counts in full.
    pub fn contains(&self, time: Time) -> bool {
        self.since.is_none_or(|since| since <= time)
            && self
                .until
                .is_none_or(|until| time.millis() / 1000 <= until.millis() / 1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Time {
        Time::parse(&format!("2027-01-{text}Z")).unwrap()
    }

    fn hour(hour: u64) -> Option<Moment> {
        Some(Moment::TimeOfDay(Duration::from_secs(hour * 3600)))
    }

    #[test]
    fn times_of_day_mean_the_latest_such_stretch_even_across_midnight() {
        let now = at("10T14:30:00");
        for (since, until, expected) in [
            (
                hour(14),
                hour(15),
                (Some(at("10T14:00:00")), Some(at("10T15:00:00"))),
            ),
            (
                hour(23),
                hour(1),
                (Some(at("09T23:00:00")), Some(at("10T01:00:00"))),
            ),
            (None, hour(15), (None, Some(at("09T15:00:00")))),
        ] {
            let period = Period::new(since, until, now).unwrap();
            assert_eq!((period.since, period.until), expected);
        }
    }

    #[test]
    fn a_period_includes_its_last_second_and_may_not_run_backwards() {
        let (now, ago) = (at("10T14:30:00"), |minutes: u64| {
            Some(Moment::Ago(Duration::from_secs(minutes * 60)))
        });
        let period = Period::new(ago(20), ago(10), now).unwrap();
        assert!(period.contains(at("10T14:10:00")) && period.contains(at("10T14:20:00.900")));
        assert!(!period.contains(at("10T14:09:59")) && !period.contains(at("10T14:20:01")));
        assert_eq!(Period::new(ago(10), ago(20), now), None);
    }
}
