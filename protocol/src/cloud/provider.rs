//! The clouds that are supported, and how each gets its credentials.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    aws, azure, gcp,
    ids::{InstanceId, PeerSetId},
    peer_set::Capabilities,
};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumIter,
)]
pub enum Provider {
    Aws,
    Azure,
    Gcp,
}

impl Provider {
    pub fn capabilities(self) -> Capabilities {
        match self {
            Self::Aws => aws::CAPABILITIES,
            Self::Azure => azure::CAPABILITIES,
            Self::Gcp => gcp::CAPABILITIES,
        }
    }

    /// As `spec.platform` and the metrics' label `platform` spell it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Aws => "AWS",
            Self::Azure => "Azure",
            Self::Gcp => "GCP",
        }
    }

    /// Its block of the configuration's spec.
    pub fn spec_field(self) -> &'static str {
        match self {
            Self::Aws => "spec.aws",
            Self::Azure => "spec.azure",
            Self::Gcp => "spec.gcp",
        }
    }

    /// The name of the API that calls go to, for messages.
    pub fn service(self) -> &'static str {
        match self {
            Self::Aws => "EC2",
            Self::Azure | Self::Gcp => self.label(),
        }
    }

    /// An instance's setting for forwarding, and its value while the instance forwards or does not.
    pub fn forwarding_setting(self, forwards: bool) -> (&'static str, &'static str) {
        let (name, is_on) = match self {
            Self::Aws => ("SourceDestCheck", !forwards),
            Self::Azure => ("enableIPForwarding", forwards),
            Self::Gcp => ("canIpForward", forwards),
        };
        (name, if is_on { "on" } else { "off" })
    }

    /// The instance that a Node's `spec.providerID` names, if it is one of this cloud's.
    pub fn instance(self, provider_id: &str) -> Option<InstanceId> {
        match self {
            Self::Aws => aws::instance(provider_id),
            Self::Azure => azure::instance(provider_id),
            Self::Gcp => gcp::instance(provider_id),
        }
    }

    /// Which cloud a set is in, and so which kind of writer it gets.
    pub fn of_peer_set(set: &PeerSetId) -> Self {
        if set.as_str().starts_with(azure::SET_PREFIX) {
            Self::Azure
        } else if set.as_str().starts_with(gcp::SET_PREFIX) {
            Self::Gcp
        } else {
            Self::Aws
        }
    }

    /// The name of the CredentialsRequest.
    pub const fn credentials_request_name(self) -> &'static str {
        match self {
            Self::Aws => aws::CREDENTIALS_REQUEST,
            Self::Azure => azure::CREDENTIALS_REQUEST,
            Self::Gcp => gcp::CREDENTIALS_REQUEST,
        }
    }

    /// The Secret that answers it.
    pub fn credentials_secret(self) -> &'static str {
        match self {
            Self::Aws => aws::CREDENTIALS_SECRET,
            Self::Azure => azure::CREDENTIALS_SECRET,
            Self::Gcp => gcp::CREDENTIALS_SECRET,
        }
    }
}

/// What to ask of OpenShift's cloud credential operator.
pub struct CredentialsRequest {
    /// `spec.providerSpec`, without its `apiVersion`.
    pub provider_spec: Value,
    /// Whether the Secret may name the pod's own token.
    pub uses_pod_token: bool,
}

/// The identities to assume with the pod's token, on a cluster without long-lived keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Federation {
    pub azure: Option<azure::Identity>,
    pub gcp: Option<gcp::Identity>,
}

/// Where the credentials come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CredentialSource {
    /// The environment.
    #[default]
    Ambient,
    /// The Secret that answers our CredentialsRequest, since there is no other source.
    Secret,
    /// A Secret of that name, which the user may have made. A CredentialsRequest that exists is
    /// kept up to date, and none is created: its answer would overwrite the Secret.
    ExistingSecret,
}
