//! Calls to a cloud that failed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{aws, azure, failure_kind::FailureKind, gcp, provider::Provider};
use crate::text::clip;

/// One operation of a cloud's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    Azure(azure::Action),
    Gcp(gcp::Action),
    #[serde(untagged)]
    Aws(aws::Action),
}

impl Action {
    pub fn provider(self) -> Provider {
        match self {
            Self::Aws(_) => Provider::Aws,
            Self::Azure(_) => Provider::Azure,
            Self::Gcp(_) => Provider::Gcp,
        }
    }

    pub fn is_write(self) -> bool {
        match self {
            Self::Aws(action) => action.is_write(),
            Self::Azure(action) => action.is_write(),
            Self::Gcp(action) => action.is_write(),
        }
    }

    pub fn purpose(self) -> Purpose {
        match self {
            Self::Aws(action) => action.purpose(),
            Self::Azure(action) => action.purpose(),
            Self::Gcp(action) => action.purpose(),
        }
    }

    /// Whether the operator works without the right to call it.
    pub fn is_optional(self) -> bool {
        match self {
            Self::Aws(action) => action.is_optional(),
            Self::Azure(action) => action.is_optional(),
            Self::Gcp(action) => action.is_optional(),
        }
    }
}

/// The label `operation` of `cloud_api_errors_total`, as bgp-cloud-connector has it.
#[derive(Clone, Copy, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    Discover,
    Peer,
    NodeForwarding,
}

impl From<aws::Action> for Action {
    fn from(action: aws::Action) -> Self {
        Self::Aws(action)
    }
}

impl From<azure::Action> for Action {
    fn from(action: azure::Action) -> Self {
        Self::Azure(action)
    }
}

impl From<gcp::Action> for Action {
    fn from(action: gcp::Action) -> Self {
        Self::Gcp(action)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aws(action) => action.fmt(f),
            Self::Azure(action) => action.fmt(f),
            Self::Gcp(action) => action.fmt(f),
        }
    }
}

/// The part of an error that is the same each time the call fails, and so may go into a status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Failure {
    pub action: Action,
    /// The cloud's error code, or one of the constants here.
    pub code: String,
    /// The HTTP status, on the clouds whose codes are too many to know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

impl Failure {
    pub const NO_CREDENTIALS: &str = "NoCredentials";
    pub const CREDENTIALS_REJECTED: &str = "CredentialsRejected";
    pub const TIMEOUT: &str = "Timeout";
    pub const UNREACHABLE: &str = "Unreachable";
    pub const BAD_REPLY: &str = "MalformedReply";
    /// A reply has a link to another origin, which must not get our token.
    pub const FOREIGN_LINK: &str = "LinkToAnotherOrigin";
    /// The cloud accepts the write again and again, and the resource never shows it.
    pub const NO_EFFECT: &str = "NoEffect";
    /// The resource shows that the write has failed, and nothing shows why.
    pub const PROVISIONING_FAILED: &str = "ProvisioningFailed";

    pub fn kind(&self) -> FailureKind {
        match (self.code.as_str(), self.action) {
            (Self::NO_CREDENTIALS, _) => FailureKind::NoCredentials,
            (Self::CREDENTIALS_REJECTED, _) => FailureKind::BadCredentials,
            (Self::TIMEOUT, _) => FailureKind::Timeout,
            (Self::UNREACHABLE, _) => FailureKind::Unreachable,
            (code, Action::Aws(_)) => aws::failure_kind(code),
            (code, Action::Azure(_)) => azure::failure_kind(code, self.status),
            (code, Action::Gcp(_)) => gcp::failure_kind(code, self.status),
        }
    }

    /// What can be done about it, where the operator made the call.
    pub fn remedy(&self) -> String {
        match self.action {
            Action::Aws(action) => aws::remedy(action, self.kind()),
            Action::Azure(action) => azure::remedy(action, self),
            Action::Gcp(action) => gcp::remedy(action, self),
        }
    }

    /// Likewise, where the call was made with the user's own credentials and not the operator's.
    pub fn remedy_for_user(&self) -> String {
        match self.action {
            Action::Aws(action) => aws::remedy_for_user(action, self.kind()),
            Action::Azure(action) => azure::remedy_for_user(action, self),
            Action::Gcp(action) => gcp::remedy_for_user(action, self),
        }
    }

    pub fn is_denied(&self) -> bool {
        matches!(
            self.kind(),
            FailureKind::Denied | FailureKind::DeniedOrBadCredentials
        )
    }

    pub fn is_bad_credentials(&self) -> bool {
        matches!(
            self.kind(),
            FailureKind::NoCredentials
                | FailureKind::BadCredentials
                | FailureKind::DeniedOrBadCredentials
        )
    }

    /// Whether the cloud gave no answer at all.
    pub fn is_unanswered(&self) -> bool {
        matches!(self.kind(), FailureKind::Timeout | FailureKind::Unreachable)
    }

    /// Whether the cloud refused this very request, and not any request of ours just now.
    pub fn is_about_the_request(&self) -> bool {
        !self.is_unanswered() && !self.is_bad_credentials() && self.kind() != FailureKind::Throttled
    }

    /// Whether what the call was about has gone, or is changing.
    pub fn lost_a_race(&self) -> bool {
        matches!(self.kind(), FailureKind::NotFound | FailureKind::WrongState)
    }

    /// Whether it happens in normal operation, and so is not counted as an error.
    pub fn is_expected(&self) -> bool {
        let is_not_set_up = self.is_denied() || self.kind() == FailureKind::NotAttached;
        self.lost_a_race()
            || self.kind() == FailureKind::NoCredentials
            || (self.action.is_optional() && is_not_set_up)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed with {}", self.action, self.code)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudError {
    pub failure: Failure,
    /// The cloud's own words and request ID, for the log and the journal.
    pub detail: String,
    /// The call may have taken effect all the same.
    pub uncertain: bool,
}

impl CloudError {
    pub fn new(action: impl Into<Action>, code: &str) -> Self {
        let failure = Failure {
            action: action.into(),
            code: code.to_owned(),
            status: None,
        };
        Self {
            failure,
            detail: String::new(),
            uncertain: false,
        }
    }

    pub fn with_detail(self, detail: impl fmt::Display) -> Self {
        Self {
            detail: clip(&detail.to_string(), 600),
            ..self
        }
    }

    /// A call that was given up on, and that may yet take effect.
    pub fn timeout(action: impl Into<Action>) -> Self {
        Self {
            uncertain: true,
            ..Self::new(action, Failure::TIMEOUT)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(action: aws::Action, code: &str) -> Failure {
        CloudError::new(action, code).failure
    }

    #[test]
    fn access_denied_counts_as_both_denied_and_bad_credentials() {
        let verdicts = ["AccessDenied", "UnauthorizedOperation", "AuthFailure"].map(|code| {
            let failure = failure(aws::Action::DescribeSubnets, code);
            (failure.is_denied(), failure.is_bad_credentials())
        });
        assert_eq!(verdicts, [(true, true), (true, false), (false, true)]);
    }

    #[test]
    fn a_denial_is_expected_only_of_an_optional_action() {
        let denied = |action| failure(action, "UnauthorizedOperation");
        assert!(denied(aws::Action::GetRouteServerRoutingDatabase).is_expected());
        assert!(!denied(aws::Action::CreateRouteServerPeer).is_expected());
    }

    #[test]
    fn throttling_is_not_mistaken_for_a_quota() {
        let kind = |code| failure(aws::Action::CreateRouteServerPeer, code).kind();
        assert_eq!(kind("RequestLimitExceeded"), FailureKind::Throttled);
        assert_eq!(kind("RouteServerPeerLimitExceeded"), FailureKind::PeerQuota);
        assert_eq!(kind("TagLimitExceeded"), FailureKind::OtherQuota);
    }
}
