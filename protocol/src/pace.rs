//! Backoff and rate limits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;

/// A delay that doubles with each failure in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The delay after one failure.
    pub first: Duration,
    /// The longest delay.
    pub most: Duration,
}

impl Backoff {
    /// The delay after `failures` failures in a row.
    pub fn after(self, failures: u32) -> Duration {
        let doublings = failures.saturating_sub(1).min(20);
        self.first.saturating_mul(1 << doublings).min(self.most)
    }
}

/// A rate limit: `burst` tokens at once, then one every `interval`.
#[derive(Clone, Copy)]
pub(crate) struct Rate {
    pub burst: u32,
    pub interval: Duration,
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Bucket(Time);

impl Bucket {
    /// When the next token is available.
    pub fn ready_at(self, rate: Rate) -> Time {
        let slack = Time::default() + rate.interval * (rate.burst - 1);
        Time::default() + self.0.since(slack)
    }

    pub fn take(&mut self, rate: Rate, now: Time) -> bool {
        let ready = self.ready_at(rate) <= now;
        if ready {
            self.0 = self.0.max(now) + rate.interval;
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_gives_its_burst_and_then_its_rate() {
        let rate = Rate {
            burst: 5,
            interval: Duration::from_secs(5),
        };
        let mut bucket = Bucket::default();
        let taken = |bucket: &mut Bucket, at| {
            (0..9)
                .filter(|_| bucket.take(rate, Time::from_millis(at)))
                .count()
        };
        assert_eq!(taken(&mut bucket, 100_000), 5);
        assert_eq!(taken(&mut bucket, 104_999), 0);
        assert_eq!(taken(&mut bucket, 105_000), 1);
        assert_eq!(taken(&mut bucket, 900_000), 5);
    }

    #[test]
    fn backoff_doubles_up_to_its_cap() {
        let backoff = Backoff {
            first: Duration::from_secs(1),
            most: Duration::from_secs(30),
        };
        assert_eq!(
            [1, 2, 5, 6, u32::MAX].map(|n| backoff.after(n).as_secs()),
            [1, 2, 16, 30, 30]
        );
    }
}
