use std::{mem, time::Duration};

use serde::{Deserialize, Serialize};

use super::{CloudWrite, Command};
use crate::{
    Time,
    cloud::{PeerId, Write},
    object::{ObjectKey, Uid},
    pace::{Bucket, Rate},
    runtime::Slot,
    status::Problem,
    text::clip,
};

const RATE: Rate = Rate {
    burst: 25,
    interval: Duration::from_secs(5),
};
const QUIET_AFTER_A_WARNING: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub key: ObjectKey,
    pub uid: Uid,
}

/// One Kubernetes Event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub subject: Subject,
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// The object that cloud writes are told of.
    Configuration(Subject),
    Warning(Subject, Problem),
    Wrote(CloudWrite, Option<PeerId>),
}

impl Event {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::Configuration(_) => Slot::new("configuration"),
            Self::Warning(subject, problem) => {
                Slot::per("warning", &format!("{} {}", subject.key, problem.reason))
            }
            Self::Wrote(order, _) => Slot::per("write", &order.write.to_string()),
        }
    }

    pub(super) fn told(self) -> Command {
        Command::Tell(super::Event::Announcer(self))
    }
}

/// The only writer of Kubernetes Events.
///
/// **Guarantees** a bounded rate: what is over it is dropped, and stays in the status and the journal. Cloud writes cannot
/// crowd out warnings, and a warning that flaps is told once. **Assumes** nothing.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Announcer {
    configuration: Option<Subject>,
    warnings: Bucket,
    writes: Bucket,
    recent: Vec<(Time, Uid, String)>,
    #[serde(skip)]
    waiting: Vec<Notice>,
}

impl Announcer {
    pub(super) fn fold(&mut self, event: Event) {
        match event {
            Event::Configuration(subject) => self.configuration = Some(subject),
            Event::Warning(subject, problem) => {
                self.waiting.push(Notice {
                    subject,
                    warning: true,
                    reason: problem.reason,
                    message: clip(&problem.message, 1000),
                });
            }
            Event::Wrote(order, created) => {
                let reason = match order.write {
                    Write::CreatePeer { .. } => "PeerCreated",
                    Write::DeletePeer { .. } => "PeerDeleted",
                    Write::TagPeer { .. } => "PeerAdopted",
                    Write::DisableCheck { .. } => "SourceDestCheckDisabled",
                };
                let created = created
                    .map(|id| format!(" It is {id}."))
                    .unwrap_or_default();
                let message = format!("Asked EC2 to {}: {}.{created}", order.write, order.why);
                self.waiting
                    .extend(self.configuration.clone().map(|subject| Notice {
                        subject,
                        warning: false,
                        reason: reason.into(),
                        message,
                    }));
            }
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        self.recent
            .retain(|(at, ..)| now.since(*at) < QUIET_AFTER_A_WARNING);
        mem::take(&mut self.waiting)
            .into_iter()
            .filter(|notice| self.admit(notice, now))
            .map(Command::Publish)
            .collect()
    }

    fn admit(&mut self, notice: &Notice, now: Time) -> bool {
        if !notice.warning {
            return self.writes.take(RATE, now);
        }
        let repeated = self
            .recent
            .iter()
            .any(|(_, uid, reason)| *uid == notice.subject.uid && *reason == notice.reason);
        let admitted = !repeated && self.warnings.take(RATE, now);
        if admitted {
            self.recent
                .push((now, notice.subject.uid.clone(), notice.reason.clone()));
        }
        admitted
    }
}
