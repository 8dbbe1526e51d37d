//! What gets in the operator's way, and changes nothing that it looks after.

use std::time::Duration;

use crate::scene::Scene;

impl Scene {
    pub fn hinder(&mut self) {
        let longest = if self.rng().u8(0..8) == 0 { 400 } else { 40 };
        let (now, spell) = (self.now(), self.seconds(longest));
        match self.rng().u8(0..7) {
            0..=2 => self.crash(),
            3 => {
                self.tell(format_args!("AWS is out of reach for {spell:?}"));
                self.harness.faults.cloud_down_until = now + spell;
            }
            4 => {
                self.tell(format_args!("every page but the first fails for {spell:?}"));
                self.harness.faults.later_pages_fail_until = now + spell;
            }
            5 => {
                self.tell(format_args!("the API server is away for {spell:?}"));
                self.harness.faults.api_down_until = now + spell;
                self.blind(u32::MAX, spell);
            }
            _ => {
                let kinds = self.rng().u32(..);
                self.tell(format_args!(
                    "some watches drop their events, and list again after {spell:?}"
                ));
                self.blind(kinds, spell);
            }
        }
    }

    /// Each bit of `kinds` breaks one watch.
    pub(super) fn blind(&mut self, mut kinds: u32, spell: Duration) {
        let (now, (from, until)) = (self.now(), self.harness.faults.blind);
        self.harness.faults.blind = (
            if now < until + Duration::from_secs(30) {
                from
            } else {
                now
            },
            until.max(now + spell),
        );
        let chosen = |_: &str| {
            kinds = kinds.rotate_left(1);
            kinds & 1 == 1
        };
        self.harness.break_watches(chosen, spell);
    }

    fn crash(&mut self) {
        let (journal_lost, after_expiry, pause) =
            (self.rng().u8(0..3) == 0, self.rng().bool(), self.seconds(3));
        self.tell(format_args!(
            "the operator is killed (journal lost: {journal_lost}, lease expires: {after_expiry})"
        ));
        self.harness.crash();
        self.harness.faults.forget_calls();
        if journal_lost {
            self.harness.intents.clear();
        }
        // A run that is killed within its wait hands nothing of that wait on.
        if !after_expiry && (journal_lost || self.now() < self.quarantined_until) {
            self.harness.faults.forgetful_until = self.now() + Duration::from_secs(60);
        }
        self.harness.run_for(pause);
        if after_expiry && journal_lost {
            self.quarantined_until = self.now() + Duration::from_secs(15);
        }
        self.harness.start(after_expiry);
    }
}
