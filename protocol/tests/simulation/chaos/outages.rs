//! Crashes and outages. They obstruct the operator but change nothing that it manages.

use std::time::Duration;

use peerkeeper_protocol::{operator::inputs, runtime::Availability};

use crate::scenario::Scenario;

impl Scenario {
    pub fn inject_outage(&mut self) {
        let longest = if self.rng().u8(0..8) == 0 { 400 } else { 40 };
        let (now, duration) = (self.now(), self.random_duration(longest));
        match self.rng().u8(0..7) {
            0..=2 => self.crash(),
            3 => {
                self.log(format_args!("the cloud is out of reach for {duration:?}"));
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

    pub(super) fn fail_or_mend_a_feed(&mut self) {
        if self.harness.faults.failing_feed.is_some() {
            return self.mend_feeds();
        }
        let inputs = inputs(self.api);
        let kind = self.rng().choice(inputs).unwrap().source.kind;
        self.fail_feed(kind);
    }

    /// Every list of the kind fails until [`Self::mend_feeds`].
    pub fn fail_feed(&mut self, kind: &'static str) {
        if self.world().api.unlisted.contains_key(kind) {
            return;
        }
        self.log(format_args!("{kind} cannot be listed"));
        let failing = Availability::Failing("an aggregated server is down".into());
        self.world().api.unlisted.insert(kind.into(), failing);
        self.interrupt_watches(0, Duration::ZERO);
        self.harness.faults.failing_feed = Some(kind);
        self.harness
            .break_watches(|other| other == kind, Duration::ZERO);
    }

    pub fn mend_feeds(&mut self) {
        let Some(kind) = self.harness.faults.failing_feed.take() else {
            return;
        };
        self.log(format_args!("{kind} can be listed again"));
        self.world()
            .api
            .unlisted
            .retain(|_, availability| availability.is_known());
        self.harness.faults.watch_outage.1 = self.harness.faults.watch_outage.1.max(self.now());
        self.harness
            .break_watches(|other| other == kind, Duration::ZERO);
    }

    /// Breaks watches for `duration`. Each set bit of `kinds` selects one watch.
    pub(super) fn interrupt_watches(&mut self, mut kinds: u32, duration: Duration) {
        let (now, (from, until)) = (self.now(), self.harness.faults.watch_outage);
        self.harness.faults.watch_outage = (
            if now < until + Duration::from_secs(30) || self.harness.faults.failing_feed.is_some() {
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
        self.harness.run_for(pause);
        if journal_lost {
            self.harness.lose_journal();
        }
        self.harness.start(after_expiry);
    }
}
