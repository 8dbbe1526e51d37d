//! What the event recorder hears, and what it publishes.

use serde::{Deserialize, Serialize};

use super::{drain::DrainDecision, write::CloudWrite};
use crate::{
    cloud::PeerId,
    cluster::NodeName,
    object::{ObjectKey, Uid},
    runtime::Slot,
    status::Problem,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RecorderEvent {
    /// The object to which Events about cloud writes and drains are attached.
    Configuration(Subject),
    Warning(Subject, Problem),
    /// The cloud accepted this write, and perhaps created this peer.
    Wrote(CloudWrite, Option<PeerId>),
    Drain(NodeName, DrainDecision),
}

impl RecorderEvent {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::Configuration(_) => Slot::new("configuration"),
            Self::Warning(subject, problem) => {
                Slot::per("warning", &format!("{} {}", subject.key, problem.reason))
            }
            Self::Wrote(call, _) => Slot::per("write", &call.write.to_string()),
            Self::Drain(node, decision) => {
                Slot::per("drain", &format!("{node} {}", decision.event_reason()))
            }
        }
    }
}

/// An Event's `involvedObject`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub key: ObjectKey,
    pub uid: Uid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KubernetesEvent {
    pub subject: Subject,
    pub warning: bool,
    pub reason: String,
    pub message: String,
}
