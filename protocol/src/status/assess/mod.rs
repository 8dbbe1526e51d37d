//! A resource's phase and whole status, from its findings.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::{
    condition::{Finding, Rated, Subject},
    reason::{Phase, Reason, Severity, Topic},
    stored::READY,
};
use crate::{
    Time,
    api::ApiVersion,
    object::{Condition, ConditionStatus, Object, Status},
};

const AVAILABLE: &str = "Available";
const PROGRESSING: &str = "Progressing";
const DEGRADED: &str = "Degraded";
/// Conditions that some versions of bgp-cloud-connector write, and that nobody would keep true.
const OBSOLETE: [&str; 6] = [
    "NamespaceCreated",
    "NamespaceReady",
    "NetworkResolved",
    "RouteAdvertisementsAccepted",
    "RouteAdvertisementsDegraded",
    "VMHostRoutesConfigured",
];

/// One condition that keeps a resource from being Ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub condition: String,
    pub reason: String,
    pub message: String,
}

impl Problem {
    fn of(rated: &Rated) -> Self {
        Self {
            condition: rated.condition.kind.clone(),
            reason: rated.condition.reason.clone(),
            message: rated.condition.message.clone(),
        }
    }
}

pub(crate) struct Assessment {
    pub phase: Phase,
    /// `None`: what is known so far agrees with the stored status, so leave it.
    pub status: Option<Status>,
    pub problems: Vec<Problem>,
    /// The problems that the stored status does not show yet.
    pub warnings: Vec<Problem>,
    /// When something will have been in progress for too long.
    pub overdue_at: Option<Time>,
}

/// A topic without a finding loses its condition. Of equally bad findings, the first gives Ready
/// its reason.
pub(crate) fn assess(
    api: ApiVersion,
    object: &Object,
    findings: Vec<(Topic, Finding)>,
    now: Time,
) -> Assessment {
    let subject = Subject {
        names: api.names(),
        generation: object.generation,
        stored: object.status.lenient(),
    };
    let mut conditions: Vec<Rated> = findings
        .into_iter()
        .map(|(topic, finding)| subject.rate(topic, finding))
        .collect();
    let overdue_at = fail_overdue(&subject, &mut conditions, now);

    let failing: Vec<&Rated> = conditions
        .iter()
        .filter(|rated| rated.severity > Severity::Ignored)
        .collect();
    let worst = failing.iter().map(|rated| rated.severity.phase()).max();
    let phase = worst.unwrap_or(Phase::Ready);

    let mut assessment = Assessment {
        phase,
        status: None,
        problems: failing.iter().copied().map(Problem::of).collect(),
        warnings: Vec::new(),
        overdue_at,
    };
    if !keeps_stored_status(&subject, &conditions) {
        assessment.status = Some(status(&subject, &conditions, phase));
        assessment.warnings = failing
            .into_iter()
            .filter(|rated| deserves_a_warning(&subject, rated))
            .map(Problem::of)
            .collect();
    }
    assessment
}

/// Fails each condition that has been in progress for too long. Returns the next such deadline.
fn fail_overdue(subject: &Subject, conditions: &mut [Rated], now: Time) -> Option<Time> {
    // Nothing can progress while a prerequisite is missing.
    if conditions
        .iter()
        .any(|rated| rated.severity == Severity::Blocked)
    {
        return None;
    }
    let mut deadlines = Vec::new();
    for rated in conditions {
        match subject.progress_deadline(rated) {
            Some(deadline) if deadline <= now => rated.severity = Severity::Failed,
            Some(deadline) => deadlines.push(deadline),
            None => {}
        }
    }
    deadlines.into_iter().min()
}

/// Just after a start, some inputs are still unknown. The stored status then stays until something
/// contradicts it, whether we wrote it or bgp-cloud-connector did.
fn keeps_stored_status(subject: &Subject, conditions: &[Rated]) -> bool {
    let stored = &subject.stored;
    // bgp-cloud-connector writes a phase, but no Ready condition.
    let original_says_ready = stored.is(Phase::Ready) && stored.get(READY).is_none();
    let agrees = |rated: &Rated| {
        let is_stored = stored
            .get(&rated.condition.kind)
            .is_some_and(|stored| stored.to_condition() == rated.condition);
        if is_stored {
            rated.severity != Severity::Failed || stored.is(Phase::Degraded)
        } else {
            original_says_ready && (rated.is_unverified || rated.severity <= Severity::Ignored)
        }
    };
    stored.observed_generation == Some(subject.generation)
        && conditions.iter().any(|rated| rated.is_unverified)
        && conditions.iter().all(agrees)
}

fn deserves_a_warning(subject: &Subject, rated: &Rated) -> bool {
    let stored = subject.stored.get(&rated.condition.kind);
    let is_new = stored.is_none_or(|stored| stored.reason != rated.condition.reason);
    match rated.severity {
        Severity::Failed => is_new || !subject.stored.is(Phase::Degraded),
        Severity::Blocked => is_new && !subject.is_ordinary_wait(rated),
        Severity::Fine | Severity::Ignored | Severity::Unknown | Severity::InProgress => false,
    }
}

fn status(subject: &Subject, conditions: &[Rated], phase: Phase) -> Status {
    let mut wanted: Vec<Condition> = conditions
        .iter()
        .map(|rated| rated.condition.clone())
        .collect();
    wanted.extend(summaries(subject, conditions, phase));
    let stale: Vec<&str> = subject
        .stored
        .kinds()
        .filter(|kind| is_ours(kind) && wanted.iter().all(|wanted| wanted.kind != *kind))
        .collect();

    let mut status = Status::default()
        .field("phase", phase.to_string())
        .field("observedGeneration", subject.generation)
        .provisional(is_first_progress(subject, conditions, phase));
    for condition in wanted {
        status = status.condition(condition);
    }
    for kind in stale {
        status = status.without_condition(kind);
    }
    status
}

/// Ready, and the three conditions of OpenShift's convention where the API version has them.
fn summaries(subject: &Subject, conditions: &[Rated], phase: Phase) -> Vec<Condition> {
    let fine = (Reason::AsExpected.spelt(subject.names), "");
    let worst = conditions
        .iter()
        .find(|rated| phase != Phase::Ready && rated.severity.phase() == phase);
    let explanation = worst.map_or(fine, |worst| {
        (&worst.condition.reason, &worst.condition.message)
    });
    let summary = |kind, is_true: bool, (reason, message): (&str, &str)| {
        let status = if is_true {
            ConditionStatus::True
        } else {
            ConditionStatus::False
        };
        subject.condition(kind, status, reason, message)
    };
    let explained_if_true =
        |kind, is_true| summary(kind, is_true, if is_true { explanation } else { fine });

    let mut summaries = vec![summary(READY, phase == Phase::Ready, explanation)];
    if subject.names.summary_conditions {
        let is_progressing = matches!(phase, Phase::Pending | Phase::Configuring);
        summaries.extend([
            summary(AVAILABLE, phase == Phase::Ready, explanation),
            explained_if_true(PROGRESSING, is_progressing),
            explained_if_true(DEGRADED, phase == Phase::Degraded),
        ]);
    }
    summaries
}

/// Whether a new resource is merely on its way to Ready, so that this status may be skipped.
fn is_first_progress(subject: &Subject, conditions: &[Rated], phase: Phase) -> bool {
    let has_settled = subject.stored.is(Phase::Ready) || subject.stored.is(Phase::Degraded);
    let is_progress =
        |rated: &Rated| rated.severity < Severity::Blocked || subject.is_ordinary_wait(rated);
    phase != Phase::Ready && !has_settled && conditions.iter().all(is_progress)
}

/// Whether a condition of this type is ours to remove. Other controllers' conditions stay.
fn is_ours(kind: &str) -> bool {
    let has_topic =
        |api: ApiVersion| Topic::iter().any(|topic| topic.condition(api.names()) == kind);
    [AVAILABLE, PROGRESSING, DEGRADED].contains(&kind)
        || OBSOLETE.contains(&kind)
        || ApiVersion::ALL.into_iter().any(has_topic)
}
