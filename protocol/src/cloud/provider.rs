//! The clouds that are supported, and where in one of them the peers are.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    aws,
    ids::{InstanceId, PeerSetId},
    peer_set::Capabilities,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Provider {
    Aws,
}

impl Provider {
    pub fn capabilities(self) -> Capabilities {
        match self {
            Self::Aws => aws::CAPABILITIES,
        }
    }

    /// The value of the metrics' label `platform`, as bgp-cloud-connector spells it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Aws => "AWS",
        }
    }

    /// The instance that a Node's `spec.providerID` names, if it is one of this cloud's.
    pub fn instance(self, provider_id: &str) -> Option<InstanceId> {
        match self {
            Self::Aws => aws::instance(provider_id),
        }
    }

    /// Which cloud a set is in, and so which kind of writer it gets.
    pub fn of_peer_set(_: &PeerSetId) -> Self {
        Self::Aws
    }

    /// `role` is the identity to assume with the pod's token, on a cluster without long-lived keys.
    pub fn credentials_request(self, role: Option<&str>) -> CredentialsRequest {
        match self {
            Self::Aws => CredentialsRequest {
                name: aws::CREDENTIALS_REQUEST,
                secret: aws::CREDENTIALS_SECRET,
                provider_spec: aws::credentials_provider_spec(role),
            },
        }
    }
}

/// What to ask of OpenShift's cloud credential operator.
pub struct CredentialsRequest {
    pub name: &'static str,
    pub secret: &'static str,
    /// `spec.providerSpec`, without its `apiVersion`.
    pub provider_spec: Value,
}

/// Where the credentials come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CredentialSource {
    /// The SDK's own chain.
    #[default]
    Ambient,
    /// The Secret that answers our CredentialsRequest.
    Secret,
}

/// Enough to find every peer of ours, even after the spec has stopped naming it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Location {
    #[serde(untagged)]
    Aws(aws::Region),
}

impl Location {
    pub fn provider(&self) -> Provider {
        match self {
            Self::Aws(_) => Provider::Aws,
        }
    }

    /// Reads what [`Display`](fmt::Display) wrote into the configuration's annotation.
    pub fn from_annotation(text: &str) -> Self {
        Self::Aws(text.into())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aws(region) => region.fmt(f),
        }
    }
}
