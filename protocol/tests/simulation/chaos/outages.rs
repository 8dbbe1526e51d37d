//! Crashes and outages. They obstruct the operator but change nothing that it manages.

use std::time::Duration;

use crate::scenario::Scenario;

impl Scenario {
    pub fn inject_outage(&mut self) {
        let longest = if self.rng().u8(0..8) == 0 { 400 } else { 40 };
        let (now, duration) = (self.now(), self.random_duration(longest));
        match self.rng().u8(0..7) {
            0..=2 => self.crash(),
            3 => {
                self.log(format_args!("AWS is out of reach for {duration:?}"));
                self.harness.faults.cloud_down_until = now + duration;
            }
            4 => {
                self.log(format_args!(
                    "every page but the first fails for {duration:?}"
                ));
                self.harness.faults.later_pages_fail_until = now + duration;
            }
            5 => {
                self.log(format_args!("the API server is away for {duration:?}"));
                self.harness.faults.api_down_until = now + duration;
                self.interrupt_watches(u32::MAX, duration);
            }
            _ => {
                let kinds = self.rng().u32(..);
                self.log(format_args!(
                    "some watches drop their events, and list again after {duration:?}"
                ));
                self.interrupt_watches(kinds, duration);
            }
        }
    }

    /// Breaks watches for `duration`. Each set bit of `kinds` selects one watch.
    pub(super) fn interrupt_watches(&mut self, mut kinds: u32, duration: Duration) {
        let (now, (from, until)) = (self.now(), self.harness.faults.watch_outage);
        self.harness.faults.watch_outage = (
            if now < until + Duration::from_secs(30) {
                from
            } else {
                now
            },
            until.max(now + duration),
        );
        let chosen = |_: &str| {
            kinds = kinds.rotate_left(1);
            kinds & 1 == 1
        };
        self.harness.break_watches(chosen, duration);
    }

    fn crash(&mut self) {
        let journal_lost = self.rng().u8(0..3) == 0;
        let after_expiry = self.rng().bool();
        let pause = self.random_duration(3);
        self.log(format_args!(
            "the operator is killed (journal lost: {journal_lost}, lease expires: {after_expiry})"
        ));
        self.harness.crash();
        self.harness.faults.forget_calls();
        if journal_lost {
            self.harness.intents.clear();
        }
        // If the operator is killed while it waits for the previous leader's calls, the next run
        // does not resume that wait.
        if !after_expiry && (journal_lost || self.now() < self.quarantined_until) {
            self.harness.faults.lost_creates_until = self.now() + Duration::from_secs(60);
        }
        self.harness.run_for(pause);
        if after_expiry && journal_lost {
            self.quarantined_until = self.now() + Duration::from_secs(15);
        }
        self.harness.start(after_expiry);
    }
}
