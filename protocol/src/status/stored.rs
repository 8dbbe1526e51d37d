//! The status that a resource has now, whoever wrote it.

use serde::Deserialize;

use super::{
    assess::Problem,
    reason::{Phase, Reason},
};
use crate::{
    Time,
    api::Names,
    object::{Condition, ConditionStatus},
};

pub(super) const READY: &str = "Ready";
pub(super) const AVAILABLE: &str = "Available";
pub(super) const PROGRESSING: &str = "Progressing";
pub(super) const DEGRADED: &str = "Degraded";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoredStatus {
    phase: String,
    pub observed_generation: Option<i64>,
    conditions: Vec<StoredCondition>,
}

/// It repeats the fields of [`Condition`], because `flatten` makes decoding several times slower.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoredCondition {
    r#type: String,
    pub status: ConditionStatus,
    pub reason: String,
    message: String,
    observed_generation: Option<i64>,
    last_transition_time: String,
}

impl StoredCondition {
    pub fn to_condition(&self) -> Condition {
        Condition {
            kind: self.r#type.clone(),
            status: self.status,
            reason: self.reason.clone(),
            message: self.message.clone(),
            observed_generation: self.observed_generation,
        }
    }

    pub fn since(&self) -> Option<Time> {
        Time::parse(&self.last_transition_time)
    }
}

impl StoredStatus {
    /// Whether no operator has written it. The CRD's default has a negative generation.
    pub fn is_blank(&self) -> bool {
        self.phase.is_empty() && self.conditions.is_empty()
    }

    pub fn phase(&self) -> Option<Phase> {
        self.phase.parse().ok()
    }

    pub fn is(&self, phase: Phase) -> bool {
        self.phase() == Some(phase)
    }

    /// Why it is not Ready. A reason that we do not know counts if its condition is False.
    pub fn problems(&self, names: &Names) -> impl Iterator<Item = Problem> {
        let is_a_problem = |stored: &&StoredCondition| {
            let is_summary =
                [READY, AVAILABLE, PROGRESSING, DEGRADED].contains(&stored.r#type.as_str());
            let is_bad = match Reason::parse(names, &stored.reason) {
                Some(reason) => reason.severity().bars_ready(),
                None => stored.status == ConditionStatus::False,
            };
            is_bad && !is_summary && !self.is(Phase::Ready)
        };
        self.conditions
            .iter()
            .filter(is_a_problem)
            .map(|stored| Problem {
                condition: stored.r#type.clone(),
                reason: stored.reason.clone(),
                message: stored.message.clone(),
            })
    }

    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.conditions.iter().map(|stored| stored.r#type.as_str())
    }

    pub fn get(&self, kind: &str) -> Option<&StoredCondition> {
        self.conditions.iter().find(|stored| stored.r#type == kind)
    }

    /// The condition, if it was written for this generation of the spec.
    pub fn current(&self, kind: &str, generation: i64) -> Option<&StoredCondition> {
        self.get(kind).filter(|stored| {
            stored.observed_generation.or(self.observed_generation) == Some(generation)
        })
    }

    pub fn is_degraded_by(&self, reason: &str) -> bool {
        self.is(Phase::Degraded) && self.get(READY).is_some_and(|ready| ready.reason == reason)
    }
}
