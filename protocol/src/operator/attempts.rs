//! The attempts at one change in the cloud, and when the next may be made.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::messages::{CloudWrite, Command, RecorderEvent};
use crate::{
    Backoff, Time,
    cloud::{Action, CloudError, Failure, Operation, Operations, Progress, Receipt, Written},
};

pub(super) const RETRY: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(60),
};
/// How long a write gets to show, if its operation cannot be read.
const WITHOUT_OPERATION: Backoff = Backoff {
    first: Duration::from_secs(5),
    most: Duration::from_secs(60),
};
/// After this many writes that the cloud accepts and never shows, the change counts as failing.
const MOST_WITHOUT_EFFECT: u32 = 4;

/// It lasts until a listing shows the change.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Attempts {
    pub count: u32,
    /// Only a listing that began at this time or later can call for another write.
    pub listing_from: Time,
    pub in_flight: Option<CloudWrite>,
    /// A failure stays while the operation of the next attempt runs.
    pub outcome: Option<Result<(), Failure>>,
    /// It has not been seen to end.
    #[serde(default)]
    pub operation: Option<Operation>,
    /// When the write was first sent whose outcome is unknown.
    #[serde(default)]
    first_sent: Option<Time>,
}

impl Attempts {
    pub fn not_before(listing_from: Time) -> Self {
        Self {
            listing_from,
            ..Self::default()
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.outcome.as_ref()?.as_ref().err()
    }

    pub fn is_under_way(&self) -> bool {
        self.in_flight.is_some() || self.operation.is_some()
    }

    pub fn is_due(&self, listed: Time) -> bool {
        !self.is_under_way() && self.listing_from <= listed
    }

    /// Whether a write may have reached the cloud without our learning how it ended.
    pub fn is_in_doubt(&self) -> bool {
        self.first_sent.is_some()
    }

    /// The time that identifies the next write, so that the cloud can tell a repeat.
    pub fn first_sent(&self, now: Time) -> Time {
        self.first_sent.unwrap_or(now)
    }

    pub fn send(&mut self, call: CloudWrite, first_sent: Time) {
        self.in_flight = Some(call);
        self.first_sent = Some(first_sent);
    }

    /// Takes the cloud's answer. Returns the command that records the write, if it was accepted.
    pub fn finish(&mut self, written: Written, now: Time) -> Option<Command> {
        let call = self.in_flight.take()?;
        let was_accepted = matches!(&written, Ok(receipt) if *receipt != Some(Receipt::Skipped));
        match written {
            Ok(Some(Receipt::Running(operation))) => {
                self.operation = Some(operation);
                self.listing_from = now;
            }
            Ok(_) => self.end(Ok(call.write.action()), RETRY, now),
            Err(error) => self.end(Err(error), RETRY, now),
        }
        was_accepted.then(|| Command::tell(RecorderEvent::Wrote(call, None)))
    }

    /// Takes in what a listing says of the operation. The change is not to be seen in that listing.
    pub fn follow(&mut self, operations: &Operations, now: Time) {
        let Some(operation) = &self.operation else {
            return;
        };
        let (action, first_sent) = (operation.action, self.first_sent);
        match operations.get(operation) {
            None | Some(Progress::Running) => {}
            Some(Progress::Succeeded) => self.end(Ok(action), RETRY, now),
            Some(Progress::Failed(error)) => self.end(Err(error.clone()), RETRY, now),
            Some(Progress::Unknown) => {
                let failure = self.failure().cloned();
                self.end(Ok(action), WITHOUT_OPERATION, now);
                self.outcome = failure.map(Err).or(self.outcome.take());
                self.first_sent = first_sent;
            }
        }
    }

    /// For a resource that shows how a write has ended: it is at rest without the change, so the
    /// write has failed, even if its operation cannot say why.
    pub fn follow_ended(&mut self, operations: &Operations, now: Time) {
        match &self.operation {
            Some(operation) if operations.get(operation) == Some(&Progress::Unknown) => {
                let error = CloudError::new(operation.action, Failure::PROVISIONING_FAILED);
                self.end(Err(error), RETRY, now);
            }
            Some(_) | None => self.follow(operations, now),
        }
    }

    fn end(&mut self, result: Result<Action, CloudError>, backoff: Backoff, now: Time) {
        self.count += 1;
        self.operation = None;
        self.listing_from = now + backoff.after(self.count);
        if !result.as_ref().is_err_and(|error| error.uncertain) {
            self.first_sent = None;
        }
        let was_ineffective = self.count >= MOST_WITHOUT_EFFECT
            && self
                .failure()
                .is_none_or(|failure| failure.code == Failure::NO_EFFECT);
        self.outcome = Some(match result {
            Ok(action) if was_ineffective && !action.provider().capabilities().forwards_at_once => {
                Err(CloudError::new(action, Failure::NO_EFFECT).failure)
            }
            Ok(_) => Ok(()),
            Err(error) => Err(error.failure),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cloud::{Location, Provider, Write, gcp},
        operator::messages::WriteReason,
    };

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    fn operation() -> Operation {
        Operation {
            action: gcp::Action::UpdateInstance.into(),
            link: "zones/b/operations/1".into(),
        }
    }

    /// Sends a write at `now`, whose operation then ends in this way.
    fn attempt(attempts: &mut Attempts, progress: Progress, now: Time) {
        let call = CloudWrite {
            location: Location::from_annotation("gcp:p/r/router/spoke/hub"),
            write: Write::enable_forwarding(Provider::Gcp, "b/vm".into(), "nic0".into(), now),
            why: WriteReason::Forwards("node".into()),
        };
        attempts.send(call, attempts.first_sent(now));
        attempts.finish(Ok(Some(Receipt::Running(operation()))), now);
        assert!(!attempts.is_due(at(1000)));
        attempts.follow(&[(operation(), progress)].into_iter().collect(), now);
    }

    #[test]
    fn a_failed_operation_is_reported_and_its_write_gets_a_new_identity() {
        let mut attempts = Attempts::default();
        let error = CloudError::new(gcp::Action::UpdateInstance, "INTERNAL_ERROR");
        attempt(&mut attempts, Progress::Failed(error.clone()), at(10));
        assert_eq!(attempts.failure(), Some(&error.failure));
        assert!(!attempts.is_due(at(10)) && attempts.is_due(at(11)));
        assert_eq!(attempts.first_sent(at(11)), at(11));
    }

    #[test]
    fn a_write_whose_operation_cannot_be_read_is_repeated_as_the_same_write() {
        let mut attempts = Attempts::default();
        attempt(&mut attempts, Progress::Unknown, at(10));
        assert_eq!(attempts.failure(), None);
        assert!(!attempts.is_due(at(14)) && attempts.is_due(at(15)));
        assert_eq!(attempts.first_sent(at(15)), at(10));
    }

    #[test]
    fn a_write_that_is_seen_to_have_ended_has_failed_even_if_its_operation_cannot_be_read() {
        let mut attempts = Attempts {
            operation: Some(operation()),
            ..Attempts::default()
        };
        let unknown = [(operation(), Progress::Unknown)].into_iter().collect();
        attempts.follow_ended(&unknown, at(10));
        assert_eq!(
            attempts.failure().unwrap().code,
            Failure::PROVISIONING_FAILED
        );
        assert!(attempts.is_due(at(11)));
    }

    #[test]
    fn a_write_that_never_shows_comes_to_be_a_failure() {
        let mut attempts = Attempts::default();
        for round in 1..=MOST_WITHOUT_EFFECT {
            assert_eq!(attempts.failure(), None);
            attempt(
                &mut attempts,
                Progress::Succeeded,
                at(u64::from(round) * 100),
            );
        }
        assert_eq!(attempts.failure().unwrap().code, Failure::NO_EFFECT);
    }
}
