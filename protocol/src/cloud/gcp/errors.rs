//! What GCP's errors mean, and what the user can do about them.

use super::{Action, CREDENTIALS_REQUEST, CREDENTIALS_SECRET, wire};
use crate::cloud::{
    self, CloudError, Failure, FailureKind, Progress,
    rest::{self, Response},
};

/// gRPC's codes in their order, each with its HTTP status.
pub(crate) const RPC_CODES: [(&str, u16); 17] = [
    ("OK", 200),
    ("CANCELLED", 499),
    ("UNKNOWN", 500),
    ("INVALID_ARGUMENT", 400),
    ("DEADLINE_EXCEEDED", 504),
    ("NOT_FOUND", 404),
    ("ALREADY_EXISTS", 409),
    ("PERMISSION_DENIED", 403),
    ("RESOURCE_EXHAUSTED", 429),
    ("FAILED_PRECONDITION", 400),
    ("ABORTED", 409),
    ("OUT_OF_RANGE", 400),
    ("UNIMPLEMENTED", 501),
    ("INTERNAL", 500),
    ("UNAVAILABLE", 503),
    ("DATA_LOSS", 500),
    ("UNAUTHENTICATED", 401),
];

pub fn error_of(action: cloud::Action, response: &Response) -> CloudError {
    let error = response
        .json::<wire::ErrorBody>(action)
        .unwrap_or_default()
        .error;
    let reason = error
        .errors
        .first()
        .map(|item| &item.reason)
        .filter(|reason| !reason.is_empty());
    rest::refusal(
        action,
        Some(response.status),
        reason.unwrap_or(&error.status),
        &error.message,
    )
}

/// An operation that has failed comes in a response with the status 200.
pub(super) fn progress(action: cloud::Action, operation: wire::Operation) -> Progress {
    if !operation.done && operation.status != "DONE" {
        return Progress::Running;
    }
    let Some(error) = operation.error else {
        return Progress::Succeeded;
    };
    Progress::Failed(match (error.errors.first(), RPC_CODES.get(error.code)) {
        (Some(item), _) => rest::refusal(
            action,
            operation.http_error_status_code,
            &item.code,
            &item.message,
        ),
        (None, Some((code, status))) if error.code != 0 => {
            rest::refusal(action, Some(*status), code, &error.message)
        }
        (None, _) => rest::refusal(action, operation.http_error_status_code, "", &error.message),
    })
}

pub fn failure_kind(code: &str, status: Option<u16>) -> FailureKind {
    match (code, status) {
        // Compute answers these with 403, like a denial.
        (
            "rateLimitExceeded"
            | "userRateLimitExceeded"
            | "RATE_LIMIT_EXCEEDED"
            | "RESOURCE_OPERATION_RATE_EXCEEDED",
            _,
        )
        | (_, Some(429)) => FailureKind::Throttled,
        ("quotaExceeded" | "QUOTA_EXCEEDED", _) => FailureKind::PeerQuota,
        ("resourceNotReady" | "RESOURCE_NOT_READY", _) | (_, Some(409 | 412)) => {
            FailureKind::WrongState
        }
        // A bare 404 may be a proxy's, and proves nothing.
        ("notFound" | "NOT_FOUND" | "RESOURCE_NOT_FOUND", _) => FailureKind::NotFound,
        (_, Some(401)) => FailureKind::BadCredentials,
        (_, Some(403)) => FailureKind::Denied,
        _ => FailureKind::Other,
    }
}

pub fn remedy(action: Action, failure: &Failure) -> String {
    const RETRIED: &str = "The call is retried; `peerkeeper history` has GCP's full message.";
    match (failure.kind(), action) {
        (FailureKind::NoCredentials, _) => format!(
            "See why CredentialsRequest {CREDENTIALS_REQUEST} has not yielded Secret {CREDENTIALS_SECRET} \
             (a cluster with workload identity needs PROJECT_NUMBER, POOL_ID, PROVIDER_ID and SERVICE_ACCOUNT_EMAIL), or create that Secret."
        ),
        (FailureKind::BadCredentials | FailureKind::DeniedOrBadCredentials, _) => {
            "Check the operator's service account key, or that its ServiceAccount has roles/iam.workloadIdentityUser. The log has the cause.".into()
        }
        (FailureKind::Denied, Action::PatchRouter) => {
            format!("Give the operator's service account {} and compute.networks.updatePolicy.", action.permission())
        }
        (FailureKind::Denied, _) => format!(
            "Give the operator's service account {}, and check that the API is enabled in spec.gcp.project.",
            action.permission()
        ),
        (FailureKind::Timeout | FailureKind::Unreachable, _) => {
            "Check the route, proxy and CA bundle between the operator and GCP.".into()
        }
        (FailureKind::Throttled, Action::CreateSpoke) => {
            "GCP is throttling the project, or its quota of spokes is full. The call is retried; if that lasts, raise the quota.".into()
        }
        (FailureKind::Throttled, _) => "GCP is throttling the project; the call is retried.".into(),
        (FailureKind::PeerQuota | FailureKind::OtherQuota, Action::PatchRouter) => {
            "A Cloud Router takes 128 peers, two for each node. Use fewer router nodes.".into()
        }
        (FailureKind::PeerQuota | FailureKind::OtherQuota, _) => "Ask Google to raise the quota.".into(),
        (FailureKind::NotFound, Action::CreateSpoke) => "Check spec.gcp.ncc.hubName.".into(),
        (FailureKind::WrongState, _) => "Another write was under way; the call is retried.".into(),
        (FailureKind::Other, Action::PatchRouter) if failure.status == Some(400) => {
            format!("Check that the router's interfaces are a redundant pair in the node's subnetwork. {RETRIED}")
        }
        (FailureKind::Other, Action::GetRouter | Action::ListSpokes) if failure.status == Some(400) => {
            "Check spec.gcp.project and spec.gcp.region.".into()
        }
        (FailureKind::NotFound | FailureKind::NotAttached | FailureKind::Other, _) => RETRIED.into(),
    }
}

pub fn remedy_for_user(action: Action, failure: &Failure) -> String {
    match failure.kind() {
        FailureKind::NoCredentials => "You have no GCP credentials. Set GOOGLE_APPLICATION_CREDENTIALS; deploy/gcp/reader.yaml is enough.".into(),
        FailureKind::BadCredentials | FailureKind::DeniedOrBadCredentials => "GCP rejects your credentials. Check the file that GOOGLE_APPLICATION_CREDENTIALS names.".into(),
        FailureKind::Denied => format!("Your GCP credentials lack {}; deploy/gcp/reader.yaml has it.", action.permission()),
        FailureKind::Timeout | FailureKind::Unreachable => "Check the route, proxy and CA bundle between this machine and GCP.".into(),
        FailureKind::Throttled
        | FailureKind::PeerQuota
        | FailureKind::OtherQuota
        | FailureKind::NotFound
        | FailureKind::WrongState
        | FailureKind::NotAttached
        | FailureKind::Other => "Try again.".into(),
    }
}
