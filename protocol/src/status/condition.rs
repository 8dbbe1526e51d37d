//! One topic's condition, from what was found and what is stored.

use std::cmp::Reverse;

use super::{
    cause::Cause,
    reason::{Reason, Severity, Topic},
    stored::{StoredCondition, StoredStatus},
};
use crate::{
    Time,
    api::Names,
    object::{Condition, ConditionStatus},
    text::clip,
};

const MESSAGE_LIMIT: usize = 2000;

/// What is known about one topic.
#[derive(Clone, Debug)]
pub(crate) enum Finding {
    Seen(Vec<Cause>),
    /// Its inputs are unknown, so the stored condition stays for a while. The cause is used if there
    /// is none, and after that while.
    Unknown(Cause),
}

impl From<Cause> for Finding {
    fn from(cause: Cause) -> Self {
        Self::Seen(vec![cause])
    }
}

impl Finding {
    /// Adds remarks that change nothing but the message.
    pub fn with_notes(self, notes: impl IntoIterator<Item = Cause>) -> Self {
        match self {
            Self::Seen(causes) => Self::Seen(causes.into_iter().chain(notes).collect()),
            Self::Unknown(_) => self,
        }
    }

    pub fn bars_ready(&self) -> bool {
        let is_a_problem = |cause: &Cause| cause.reason().severity().bars_ready();
        matches!(self, Self::Seen(causes) if causes.iter().any(is_a_problem))
    }

    /// The causes, or if there are none, that the condition is True.
    pub fn or_fine(causes: Vec<Cause>, fine: Reason) -> Self {
        if causes.is_empty() {
            Cause::Fine(fine).into()
        } else {
            Self::Seen(causes)
        }
    }
}

/// A condition, with what it means for the phase.
pub(super) struct Rated {
    pub condition: Condition,
    pub severity: Severity,
    /// Its inputs are unknown. It is the stored condition, or a placeholder if there is none.
    pub is_unverified: bool,
}

/// The resource whose status is being made.
pub(super) struct Subject {
    pub names: &'static Names,
    pub generation: i64,
    pub stored: StoredStatus,
}

impl Subject {
    pub fn condition(
        &self,
        kind: &str,
        status: ConditionStatus,
        reason: &str,
        message: &str,
    ) -> Condition {
        Condition {
            kind: kind.into(),
            status,
            reason: reason.into(),
            message: message.into(),
            observed_generation: Some(self.generation),
        }
    }

    pub fn rate(&self, topic: Topic, finding: Finding) -> Rated {
        let kind = topic.condition(self.names);
        let stored = self.stored.current(kind, self.generation);
        match (finding, stored) {
            (Finding::Seen(causes), _) => self.rate_causes(topic, causes, stored),
            (Finding::Unknown(_), Some(stored)) => Rated {
                condition: stored.to_condition(),
                severity: self.stored_severity(stored),
                is_unverified: true,
            },
            (Finding::Unknown(cause), None) => Rated {
                is_unverified: true,
                ..self.rate_causes(topic, vec![cause], None)
            },
        }
    }

    /// The worst cause gives the reason, and all of them make the message.
    fn rate_causes(
        &self,
        topic: Topic,
        mut causes: Vec<Cause>,
        stored: Option<&StoredCondition>,
    ) -> Rated {
        causes.sort_by_key(|cause| Reverse(cause.reason().severity()));
        let reason = causes.first().map_or(Reason::AsExpected, Cause::reason);
        let spelling = reason.spelt(self.names);

        let was_true = stored.is_some_and(|stored| stored.status == ConditionStatus::True);
        let is_regression = causes.iter().any(Cause::can_be_a_regression)
            && (was_true || self.stored.is_degraded_by(spelling));
        let severity = if is_regression {
            Severity::Failed
        } else {
            reason.severity()
        };
        // It is the one condition whose True is bad news.
        let status = if topic == Topic::DeletionBlocked {
            ConditionStatus::True
        } else {
            severity.status()
        };

        let sentences: Vec<String> = causes.iter().map(Cause::to_string).collect();
        let message = clip(&sentences.join(" "), MESSAGE_LIMIT);
        Rated {
            condition: self.condition(topic.condition(self.names), status, spelling, &message),
            severity,
            is_unverified: false,
        }
    }

    /// A stored reason that we do not know counts as a failure.
    fn stored_severity(&self, stored: &StoredCondition) -> Severity {
        if stored.status == ConditionStatus::True {
            return Severity::Fine;
        }
        if self.stored.is_degraded_by(&stored.reason) {
            return Severity::Failed;
        }
        Reason::parse(self.names, &stored.reason)
            .map(Reason::severity)
            .filter(|severity| *severity > Severity::Fine)
            .unwrap_or(Severity::Failed)
    }

    /// Since when the stored condition has had the status that this one has.
    pub fn unchanged_since(&self, rated: &Rated) -> Option<Time> {
        let stored = self.stored.get(&rated.condition.kind)?;
        stored
            .since()
            .filter(|_| stored.status == rated.condition.status)
    }

    /// Whether it waits for something that every new installation waits for.
    pub fn is_ordinary_wait(&self, rated: &Rated) -> bool {
        [Reason::WaitingForConfig, Reason::WaitingForFRR]
            .iter()
            .any(|reason| reason.spelt(self.names) == rated.condition.reason)
    }
}
