//! From causes to conditions, and from conditions to a phase.

mod cause;
mod message;
mod reason;

use std::time::Duration;

pub use cause::{Cause, Overlapped, Quota, Unserved};
use reason::Standing;
pub use reason::{Phase, Reason, Topic};
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::{
    Time,
    api::{ApiVersion, Names},
    object::{Condition, ConditionStatus, Object, Status},
    text::clip,
};

/// How long something may be on its way before that is a failure.
const PATIENCE: Duration = Duration::from_secs(600);
const MESSAGE_LIMIT: usize = 2000;
const READY: &str = "Ready";
const SUMMARY: [&str; 3] = ["Available", "Progressing", "Degraded"];
/// Conditions that some versions of bgp-cloud-connector write, and that nobody would keep true.
const OBSOLETE: [&str; 6] = [
    "NamespaceCreated",
    "NamespaceReady",
    "NetworkResolved",
    "RouteAdvertisementsAccepted",
    "RouteAdvertisementsDegraded",
    "VMHostRoutesConfigured",
];

/// What is known about one topic.
#[derive(Clone, Debug)]
pub(crate) enum Finding {
    Seen(Vec<Cause>),
    /// Its inputs are unknown, so the stored condition stays. The cause serves if there is none.
    Unknown(Cause),
}

impl From<Cause> for Finding {
    fn from(cause: Cause) -> Self {
        Self::Seen(vec![cause])
    }
}

impl Finding {
    /// The causes, or if there are none, that the condition holds.
    pub fn or_fine(causes: Vec<Cause>, fine: Reason) -> Self {
        if causes.is_empty() {
            Cause::Fine(fine).into()
        } else {
            Self::Seen(causes)
        }
    }
}

/// One condition that bars Ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub condition: String,
    pub reason: String,
    pub message: String,
}

pub(crate) struct Assessment {
    pub phase: Phase,
    /// `None`: what is known so far agrees with the stored status, so leave it.
    pub status: Option<Status>,
    pub problems: Vec<Problem>,
    /// The problems that the stored status does not know of yet.
    pub warnings: Vec<Problem>,
    /// When something will have been on its way for too long.
    pub overdue_at: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    phase: String,
    observed_generation: Option<i64>,
    conditions: Vec<StoredCondition>,
}

#[derive(Deserialize)]
#[serde(from = "WireCondition")]
struct StoredCondition {
    condition: Condition,
    last_transition_time: String,
}

/// Spelt out, since `flatten` makes decoding several times slower.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireCondition {
    r#type: String,
    status: ConditionStatus,
    reason: String,
    message: String,
    observed_generation: Option<i64>,
    last_transition_time: String,
}

impl From<WireCondition> for StoredCondition {
    fn from(wire: WireCondition) -> Self {
        let WireCondition {
            r#type: kind,
            status,
            reason,
            message,
            observed_generation,
            last_transition_time,
        } = wire;
        Self {
            condition: Condition {
                kind,
                status,
                reason,
                message,
                observed_generation,
            },
            last_transition_time,
        }
    }
}

struct Line {
    condition: Condition,
    standing: Standing,
    /// It is the stored condition, or stands in for one.
    kept: bool,
}

struct Assessor<'a> {
    names: &'a Names,
    generation: i64,
    stored: Stored,
}

/// Topics without a finding lose their condition.
pub(crate) fn assess(
    api: ApiVersion,
    object: &Object,
    findings: Vec<(Topic, Finding)>,
    now: Time,
) -> Assessment {
    let assessor = Assessor {
        names: api.names(),
        generation: object.generation,
        stored: object.status.lenient(),
    };
    let mut lines: Vec<Line> = findings
        .into_iter()
        .map(|(topic, finding)| assessor.line(topic, finding))
        .collect();
    // Nothing is on its way while a prerequisite is missing.
    let waiting = lines.iter().any(|line| line.standing == Standing::Lacking);
    let overdue_at = lines
        .iter_mut()
        .filter(|_| !waiting)
        .filter_map(|line| assessor.mind_the_clock(line, now))
        .min();

    let barring = || lines.iter().filter(|line| line.standing > Standing::Waived);
    let phase = barring()
        .map(|line| line.standing.phase())
        .max()
        .unwrap_or(Phase::Ready);
    let problem = |line: &Line| {
        let Condition {
            kind,
            reason,
            message,
            ..
        } = line.condition.clone();
        Problem {
            condition: kind,
            reason,
            message,
        }
    };
    let stands = assessor.stands(&lines);
    let warnings = barring()
        .filter(|line| !stands && assessor.is_alarming(line))
        .map(problem)
        .collect();
    let status = (!stands).then(|| assessor.status(&lines, phase));
    Assessment {
        phase,
        status,
        problems: barring().map(problem).collect(),
        warnings,
        overdue_at,
    }
}

impl Assessor<'_> {
    fn stored(&self, kind: &str) -> Option<&StoredCondition> {
        self.stored
            .conditions
            .iter()
            .find(|stored| stored.condition.kind == kind)
    }

    fn is_current(&self, condition: &Condition) -> bool {
        condition
            .observed_generation
            .or(self.stored.observed_generation)
            == Some(self.generation)
    }

    /// Whether the stored phase is Degraded on account of this reason.
    fn was_broken(&self, reason: &str) -> bool {
        self.stored.phase == "Degraded"
            && self
                .stored(READY)
                .is_some_and(|ready| ready.condition.reason == reason)
    }

    fn line(&self, topic: Topic, finding: Finding) -> Line {
        let kind = topic.condition(self.names);
        let stored = self
            .stored(kind)
            .map(|stored| &stored.condition)
            .filter(|stored| self.is_current(stored));
        let (mut causes, kept) = match (finding, stored) {
            (Finding::Seen(causes), _) => (causes, false),
            (Finding::Unknown(_), Some(stored)) => {
                return Line {
                    standing: self.standing_of(stored),
                    condition: stored.clone(),
                    kept: true,
                };
            }
            (Finding::Unknown(cause), None) => (vec![cause], true),
        };
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.reason().standing()));
        let reason = causes.first().map_or(Reason::AsExpected, Cause::reason);
        let held = stored.is_some_and(|stored| stored.status == ConditionStatus::True);
        let broke = causes.iter().any(Cause::can_be_a_break)
            && (held || self.was_broken(reason.spelt(self.names)));
        let standing = if broke {
            Standing::Broken
        } else {
            reason.standing()
        };
        let status = match standing {
            _ if topic == Topic::DeletionBlocked => ConditionStatus::True,
            Standing::Holds => ConditionStatus::True,
            Standing::Waived | Standing::Awaited => ConditionStatus::Unknown,
            _ => ConditionStatus::False,
        };
        let message = causes
            .iter()
            .map(Cause::to_string)
            .collect::<Vec<_>>()
            .join(" ");
        Line {
            condition: self.condition(
                kind,
                status,
                reason.spelt(self.names),
                &clip(&message, MESSAGE_LIMIT),
            ),
            standing,
            kept,
        }
    }

    fn standing_of(&self, stored: &Condition) -> Standing {
        match Reason::iter().find(|reason| reason.spelt(self.names) == stored.reason) {
            _ if stored.status == ConditionStatus::True => Standing::Holds,
            Some(reason)
                if reason.standing() > Standing::Holds && !self.was_broken(&stored.reason) =>
            {
                reason.standing()
            }
            _ => Standing::Broken,
        }
    }

    fn condition(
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

    /// Breaks a line that has been on its way for too long, or says when it will have been.
    fn mind_the_clock(&self, line: &mut Line, now: Time) -> Option<Time> {
        let stored = self
            .stored(&line.condition.kind)
            .filter(|stored| stored.condition.status == line.condition.status)?;
        let overdue_at = Time::parse(&stored.last_transition_time)
            .filter(|_| line.standing.phase() == Phase::Configuring)?
            + PATIENCE;
        if overdue_at <= now {
            line.standing = Standing::Broken;
            return None;
        }
        Some(overdue_at)
    }

    /// Just after a start, a status of ours or of the original stays until something is known against it.
    fn stands(&self, lines: &[Line]) -> bool {
        let agrees = |line: &Line| match self
            .stored(&line.condition.kind)
            .map(|stored| &stored.condition)
        {
            Some(stored) if *stored == line.condition => {
                line.standing != Standing::Broken || self.stored.phase == "Degraded"
            }
            _ if line.kept || line.standing <= Standing::Waived => {
                self.stored.phase == "Ready" && self.stored(READY).is_none()
            }
            _ => false,
        };
        self.stored.observed_generation == Some(self.generation)
            && lines.iter().any(|line| line.kept)
            && lines.iter().all(agrees)
    }

    fn is_alarming(&self, line: &Line) -> bool {
        let known = self
            .stored(&line.condition.kind)
            .is_some_and(|stored| stored.condition.reason == line.condition.reason);
        match line.standing {
            Standing::Broken => !known || self.stored.phase != "Degraded",
            Standing::Lacking => !known && !self.is_ordinary_wait(line),
            _ => false,
        }
    }

    fn is_ordinary_wait(&self, line: &Line) -> bool {
        [Reason::WaitingForConfig, Reason::WaitingForFRR]
            .iter()
            .any(|reason| reason.spelt(self.names) == line.condition.reason)
    }

    fn status(&self, lines: &[Line], phase: Phase) -> Status {
        let fine = Reason::AsExpected.spelt(self.names);
        let chief = lines
            .iter()
            .find(|line| phase != Phase::Ready && line.standing.phase() == phase)
            .map(|line| &line.condition);
        let (reason, message) = chief.map_or((fine, ""), |chief| {
            (chief.reason.as_str(), chief.message.as_str())
        });
        let summary = |kind, holds: bool, explained: bool| {
            let status = if holds {
                ConditionStatus::True
            } else {
                ConditionStatus::False
            };
            if explained {
                self.condition(kind, status, reason, message)
            } else {
                self.condition(kind, status, fine, "")
            }
        };
        let mut summaries = vec![summary(READY, phase == Phase::Ready, true)];
        if self.names.summary_conditions {
            let [available, progressing, degraded] = SUMMARY;
            let (underway, broken) = (
                matches!(phase, Phase::Pending | Phase::Configuring),
                phase == Phase::Degraded,
            );
            summaries.extend([
                summary(available, phase == Phase::Ready, true),
                summary(progressing, underway, underway),
                summary(degraded, broken, broken),
            ]);
        }
        let conditions: Vec<&Condition> = lines
            .iter()
            .map(|line| &line.condition)
            .chain(&summaries)
            .collect();

        let on_its_way =
            |line: &Line| line.standing < Standing::Lacking || self.is_ordinary_wait(line);
        let provisional = phase != Phase::Ready
            && !matches!(self.stored.phase.as_str(), "Ready" | "Degraded")
            && lines.iter().all(on_its_way);
        let status = Status::default()
            .field("phase", phase.to_string())
            .field("observedGeneration", self.generation)
            .provisional(provisional);
        let stale = self
            .stored
            .conditions
            .iter()
            .map(|stored| stored.condition.kind.as_str());
        let stale = stale.filter(|kind| {
            conditions.iter().all(|condition| condition.kind != *kind) && is_ours_to_remove(kind)
        });
        stale.fold(
            conditions.iter().fold(status, |status, condition| {
                status.condition((*condition).clone())
            }),
            Status::without_condition,
        )
    }
}

fn is_ours_to_remove(kind: &str) -> bool {
    let of_a_topic =
        |api: ApiVersion| Topic::iter().any(|topic| topic.condition(api.names()) == kind);
    SUMMARY.contains(&kind)
        || OBSOLETE.contains(&kind)
        || ApiVersion::ALL.into_iter().any(of_a_topic)
}
