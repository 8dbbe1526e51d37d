//! What AWS's error codes mean, and what the user can do about them.

use super::{
    calls::Action,
    credentials::{CREDENTIALS_REQUEST, CREDENTIALS_SECRET},
};
use crate::cloud::failure_kind::FailureKind;

pub fn failure_kind(code: &str) -> FailureKind {
    match code {
        "UnauthorizedOperation" | "AccessDeniedException" => FailureKind::Denied,
        // STS answers so when a role's trust policy refuses our token.
        "AccessDenied" => FailureKind::DeniedOrBadCredentials,
        "AuthFailure"
        | "RequestExpired"
        | "ExpiredToken"
        | "ExpiredTokenException"
        | "InvalidClientTokenId"
        | "InvalidIdentityToken"
        | "IDPRejectedClaim"
        | "SignatureDoesNotMatch"
        | "UnrecognizedClientException" => FailureKind::BadCredentials,
        "RequestLimitExceeded" => FailureKind::Throttled,
        "IncorrectState" => FailureKind::WrongState,
        code if code.contains("PeerLimit") => FailureKind::PeerQuota,
        code if code.contains("LimitExceeded") => FailureKind::OtherQuota,
        code if code.ends_with(".NotFound") => FailureKind::NotFound,
        code if code.ends_with(".NotAssociated") => FailureKind::NotAttached,
        _ => FailureKind::Other,
    }
}

pub fn remedy(action: Action, kind: FailureKind) -> String {
    match kind {
        FailureKind::NoCredentials => format!(
            "Give the operator an IAM role, or see why CredentialsRequest {CREDENTIALS_REQUEST} \
             has not yielded Secret {CREDENTIALS_SECRET} (an STS cluster needs ROLEARN)."
        ),
        FailureKind::BadCredentials | FailureKind::DeniedOrBadCredentials => {
            "Check the operator's AWS credentials, its role's trust policy and the clock.".into()
        }
        FailureKind::Denied => {
            let allow = format!("Allow ec2:{action} in the operator's IAM policy.");
            match related_permission(action) {
                Some(other) => {
                    format!("{allow} If it is allowed already, AWS may also want ec2:{other}.")
                }
                None => allow,
            }
        }
        FailureKind::Timeout | FailureKind::Unreachable => {
            "Check the region, and the route, proxy and CA bundle between the operator and EC2."
                .into()
        }
        FailureKind::Throttled => "AWS is throttling the account; the call is retried.".into(),
        FailureKind::PeerQuota | FailureKind::OtherQuota => {
            "Ask AWS to raise the quota, or use fewer router nodes.".into()
        }
        FailureKind::NotFound
        | FailureKind::WrongState
        | FailureKind::NotAttached
        | FailureKind::Other => {
            "The call is retried; `peerkeeper history` has AWS's full message.".into()
        }
    }
}

pub fn remedy_for_user(action: Action, kind: FailureKind) -> String {
    match kind {
        FailureKind::NoCredentials => "You have no AWS credentials. Set AWS_PROFILE or log in; deploy/iam/reader.json is enough.".into(),
        FailureKind::BadCredentials | FailureKind::DeniedOrBadCredentials => "AWS rejects your credentials. Log in again, and check this machine's clock.".into(),
        FailureKind::Denied => format!("Your AWS credentials do not allow ec2:{action}; deploy/iam/reader.json does."),
        FailureKind::Timeout | FailureKind::Unreachable => "Check the region, and the route, proxy and CA bundle between this machine and EC2.".into(),
        FailureKind::Throttled
        | FailureKind::PeerQuota
        | FailureKind::OtherQuota
        | FailureKind::NotFound
        | FailureKind::WrongState
        | FailureKind::NotAttached
        | FailureKind::Other => "Try again.".into(),
    }
}

/// AWS's guide lists these beside the peer calls. bgp-cloud-connector works without them, so our
/// policy does not grant them.
fn related_permission(action: Action) -> Option<&'static str> {
    let related = [
        (
            Action::CreateRouteServerPeer,
            "AuthorizeSecurityGroupIngress",
        ),
        (Action::DeleteRouteServerPeer, "RevokeSecurityGroupIngress"),
    ];
    let found = related.into_iter().find(|(of, _)| *of == action);
    found.map(|(_, permission)| permission)
}
