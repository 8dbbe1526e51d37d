//! The only writer of Kubernetes Events.

use std::{mem, time::Duration};

use serde::{Deserialize, Serialize};

use super::messages::{Command, KubernetesEvent, RecorderEvent, Subject};
use crate::{
    Time,
    object::Uid,
    pace::{Bucket, Rate},
    text::clip,
};

const RATE: Rate = Rate {
    burst: 25,
    interval: Duration::from_secs(5),
};
/// The same warning about the same object is not repeated within this time.
const REPEAT_INTERVAL: Duration = Duration::from_secs(300);

/// **Guarantees** a bounded rate. What exceeds it is dropped, and is still in the status and the
/// journal. Cloud writes cannot crowd out warnings, and a warning that flaps is recorded once.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct EventRecorder {
    configuration: Option<Subject>,
    warnings: Bucket,
    writes: Bucket,
    /// The time, object and reason of each recent warning.
    recent: Vec<(Time, Uid, String)>,
    #[serde(skip)]
    waiting: Vec<KubernetesEvent>,
}

impl EventRecorder {
    pub(super) fn fold(&mut self, event: RecorderEvent) {
        match event {
            RecorderEvent::Configuration(subject) => self.configuration = Some(subject),
            RecorderEvent::Warning(subject, problem) => self.waiting.push(KubernetesEvent {
                subject,
                warning: true,
                reason: problem.reason,
                message: clip(&problem.message, 1000),
            }),
            RecorderEvent::Wrote(call, created) => {
                let Some(subject) = self.configuration.clone() else {
                    return;
                };
                let service = call.location.provider().service();
                let created = created
                    .map(|id| format!(" It is {id}."))
                    .unwrap_or_default();
                self.waiting.push(KubernetesEvent {
                    subject,
                    warning: false,
                    reason: call.write.event_reason().into(),
                    message: format!("Asked {service} to {}: {}.{created}", call.write, call.why),
                });
            }
            RecorderEvent::Drain(node, decision) => {
                let event = self.configuration.clone().map(|subject| KubernetesEvent {
                    subject,
                    warning: decision.is_a_warning(),
                    reason: decision.event_reason().into(),
                    message: decision.describe(&node),
                });
                self.waiting.extend(event);
            }
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        self.recent
            .retain(|(at, ..)| now.since(*at) < REPEAT_INTERVAL);
        let mut events = mem::take(&mut self.waiting);
        events.retain(|event| self.admit(event, now));
        events.into_iter().map(Command::Publish).collect()
    }

    fn admit(&mut self, event: &KubernetesEvent, now: Time) -> bool {
        if !event.warning {
            return self.writes.take(RATE, now);
        }
        let is_repeat = self
            .recent
            .iter()
            .any(|(_, uid, reason)| *uid == event.subject.uid && *reason == event.reason);
        if is_repeat || !self.warnings.take(RATE, now) {
            return false;
        }
        self.recent
            .push((now, event.subject.uid.clone(), event.reason.clone()));
        true
    }
}
