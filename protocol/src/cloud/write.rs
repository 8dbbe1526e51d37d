//! One call that changes something in a cloud.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    aws, azure,
    failure::{Action, CloudError},
    gcp,
    ids::{InstanceId, InterfaceId, PeerId},
    operation::Operation,
    provider::Provider,
};
use crate::Time;

/// Clouds share no write: one creates a single peer, and another replaces a whole list. Each
/// provider's writer makes its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Write {
    Azure(azure::Write),
    Gcp(gcp::Write),
    #[serde(untagged)]
    Aws(aws::Write),
}

/// What the cloud answered to a write.
pub type Written = Result<Option<Receipt>, CloudError>;

/// What there is to know of a write, beyond that it was not refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Receipt {
    Running(Operation),
    /// The read just before it showed that it was not needed, or not now, so it was not sent.
    Skipped,
    /// It made this peer.
    #[serde(untagged)]
    Created(PeerId),
}

impl Receipt {
    pub fn into_peer(self) -> Option<PeerId> {
        match self {
            Self::Created(peer) => Some(peer),
            Self::Running(_) | Self::Skipped => None,
        }
    }
}

impl Write {
    /// Lets an instance forward packets that are not addressed to it. A repeat of a write whose
    /// outcome is unknown has the same `first_sent`.
    pub fn enable_forwarding(
        provider: Provider,
        instance: InstanceId,
        interface: InterfaceId,
        first_sent: Time,
    ) -> Self {
        match provider {
            Provider::Aws => Self::Aws(aws::Write::DisableSourceDestCheck {
                instance,
                interface,
            }),
            Provider::Azure => Self::Azure(azure::Write::EnableForwarding {
                instance,
                interface,
            }),
            Provider::Gcp => Self::Gcp(gcp::Write {
                change: gcp::Change::EnableForwarding(instance),
                first_sent,
            }),
        }
    }

    pub fn action(&self) -> Action {
        match self {
            Self::Aws(write) => write.action().into(),
            Self::Azure(write) => write.action().into(),
            Self::Gcp(write) => write.change.action().into(),
        }
    }

    /// The reason of the Kubernetes Event that records it.
    pub fn event_reason(&self) -> &'static str {
        match self {
            Self::Aws(write) => write.event_reason(),
            Self::Azure(write) => write.event_reason(),
            Self::Gcp(write) => write.change.event_reason(),
        }
    }

    /// The IDs and addresses by which `history` finds it.
    pub fn subjects(&self) -> Vec<String> {
        match self {
            Self::Aws(write) => write.subjects(),
            Self::Azure(write) => write.subjects(),
            Self::Gcp(write) => write.change.subjects(),
        }
    }

    /// Its action and its target, as `plan` lists them.
    pub fn step(&self) -> (&'static str, String) {
        match self {
            Self::Aws(write) => write.step(),
            Self::Azure(write) => write.step(),
            Self::Gcp(write) => write.change.step(),
        }
    }

    /// Whether it can end a BGP session.
    pub fn can_drop_sessions(&self) -> bool {
        match self {
            Self::Aws(write) => matches!(write, aws::Write::DeletePeer { .. }),
            Self::Azure(write) => !matches!(write, azure::Write::EnableForwarding { .. }),
            Self::Gcp(write) => matches!(
                write.change,
                gcp::Change::SetPeers { .. } | gcp::Change::EnableNestedVirtualization(_)
            ),
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aws(write) => write.fmt(f),
            Self::Azure(write) => write.fmt(f),
            Self::Gcp(write) => write.change.fmt(f),
        }
    }
}
