//! One call that changes something in a cloud.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    aws,
    failure::{Action, CloudError},
    ids::{InstanceId, InterfaceId, PeerId},
    provider::Provider,
};

/// Clouds share no write: one creates a single peer, and another replaces a whole list. Each
/// provider's writer machine makes its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Write {
    #[serde(untagged)]
    Aws(aws::Write),
}

/// How a write ended. A create gives the new peer's ID.
pub type Written = Result<Option<PeerId>, CloudError>;

impl Write {
    /// Lets an instance forward packets that are not addressed to it.
    pub fn enable_forwarding(
        provider: Provider,
        instance: InstanceId,
        interface: InterfaceId,
    ) -> Self {
        match provider {
            Provider::Aws => Self::Aws(aws::Write::DisableSourceDestCheck {
                instance,
                interface,
            }),
        }
    }

    pub fn action(&self) -> Action {
        match self {
            Self::Aws(write) => write.action().into(),
        }
    }

    /// The name of the API that it goes to, for messages.
    pub fn service(&self) -> &'static str {
        match self {
            Self::Aws(_) => "EC2",
        }
    }

    /// The reason of the Kubernetes Event that records it.
    pub fn event_reason(&self) -> &'static str {
        match self {
            Self::Aws(write) => write.event_reason(),
        }
    }

    /// The IDs and addresses by which `history` finds it.
    pub fn subjects(&self) -> Vec<String> {
        match self {
            Self::Aws(write) => write.subjects(),
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aws(write) => write.fmt(f),
        }
    }
}
