//! A resource's phase and whole status, from its findings.

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::{
    condition::{Finding, Rated, Subject},
    reason::{Phase, Reason, Severity, Topic},
    stored::{AVAILABLE, DEGRADED, PROGRESSING, READY},
};
use crate::{
    Time,
    api::ApiVersion,
    object::{Condition, ConditionStatus, Object, Status},
};

/// How long something may be in progress before that is a failure.
const PROGRESS_DEADLINE: Duration = Duration::from_secs(600);
/// How long a stored condition is believed while its inputs cannot be read. A failing feed takes
/// 15 s to be announced, which makes a minute.
const BELIEVED_FOR: Duration = Duration::from_secs(45);

/// Conditions that some versions of bgp-cloud-connector write, and that nobody would keep true.
const OBSOLETE: [&str; 3] = [
    "NamespaceCreated",
    "NamespaceReady",
    "RouteAdvertisementsDegraded",
];

/// One condition that keeps a resource from being Ready, or that will.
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

/// What a machine remembers of one resource from one assessment to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timers {
    /// Since when some finding has been unknown.
    pub unknown_since: Option<Time>,
    /// When a change of many steps last took one. The progress deadline counts from here.
    pub progressed_at: Time,
}

pub(crate) struct Assessment {
    pub timers: Timers,
    pub phase: Phase,
    /// `None`: what is known so far agrees with the stored status, so leave it.
    pub status: Option<Status>,
    pub problems: Vec<Problem>,
    /// The problems that the stored status does not show yet.
    pub warnings: Vec<Problem>,
    /// When something will have been unknown, or in progress, for too long.
    pub overdue_at: Option<Time>,
}

/// A topic without a finding loses its condition. Of equally bad findings, the first gives Ready
/// its reason.
pub(crate) fn assess(
    api: ApiVersion,
    object: &Object,
    mut findings: Vec<(Topic, Finding)>,
    mut timers: Timers,
    now: Time,
) -> Assessment {
    let believed_until = expire_unknown(&mut findings, &mut timers, now);
    let subject = Subject {
        names: api.names(),
        generation: object.generation,
        stored: object.status.lenient(),
    };
    let mut conditions: Vec<Rated> = findings
        .into_iter()
        .map(|(topic, finding)| subject.rate(topic, finding))
        .collect();
    // Nothing can progress while a prerequisite is missing.
    let is_blocked = |rated: &Rated| rated.severity == Severity::Blocked;
    let mut deadline = None;
    if conditions.iter().any(is_blocked) || subject.stored.is(Phase::Pending) {
        timers.progressed_at = now;
    } else {
        deadline = fail_overdue(&subject, &mut conditions, timers.progressed_at, now);
    }

    let failing: Vec<&Rated> = conditions
        .iter()
        .filter(|rated| rated.severity.is_a_problem())
        .collect();
    let worst = failing.iter().map(|rated| rated.severity.phase()).max();
    let phase = worst.unwrap_or(Phase::Ready);

    let mut assessment = Assessment {
        phase,
        status: None,
        problems: failing.iter().copied().map(Problem::of).collect(),
        warnings: Vec::new(),
        overdue_at: deadline.into_iter().chain(believed_until).min(),
        timers,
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

/// Stops believing stored conditions whose inputs have been unknown for too long. Returns when that
/// will be.
fn expire_unknown(
    findings: &mut [(Topic, Finding)],
    timers: &mut Timers,
    now: Time,
) -> Option<Time> {
    if !findings
        .iter()
        .any(|(_, finding)| matches!(finding, Finding::Unknown(_)))
    {
        timers.unknown_since = None;
        return None;
    }
    let believed_until = *timers.unknown_since.get_or_insert(now) + BELIEVED_FOR;
    if now < believed_until {
        return Some(believed_until);
    }
    for (_, finding) in findings {
        if let Finding::Unknown(cause) = finding {
            *finding = cause.clone().into();
        }
    }
    None
}

/// Fails each condition that has been in progress for too long. Returns the next such deadline.
fn fail_overdue(
    subject: &Subject,
    conditions: &mut [Rated],
    progressed_at: Time,
    now: Time,
) -> Option<Time> {
    let mut deadlines = Vec::new();
    // A condition can progress only from when those before it became True.
    let mut could_begin = progressed_at;
    for rated in conditions {
        let since = subject.unchanged_since(rated);
        if rated.severity == Severity::Fine {
            could_begin = could_begin.max(since.unwrap_or(now));
        }
        let Some(since) = since.filter(|_| rated.severity.phase() == Phase::Configuring) else {
            continue;
        };
        let deadline = since.max(could_begin) + PROGRESS_DEADLINE;
        if deadline <= now {
            rated.severity = Severity::Failed;
        } else {
            deadlines.push(deadline);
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
            original_says_ready && (rated.is_unverified || !rated.severity.bars_ready())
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
        Severity::AtRisk => is_new,
        Severity::Fine
        | Severity::Ignored
        | Severity::Advisory
        | Severity::Unknown
        | Severity::InProgress => false,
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
        .find(|rated| rated.severity.is_a_problem() && rated.severity.phase() == phase);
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
