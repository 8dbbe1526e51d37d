//! What Azure's errors mean, and what the user can do about them.

use super::{
    Action, CREDENTIALS_REQUEST, CREDENTIALS_SECRET, credentials::JOIN_ACTIONS, wire::ErrorBody,
};
use crate::cloud::{
    self, CloudError, Failure, FailureKind,
    rest::{self, Response},
};

pub fn error_of(action: cloud::Action, response: &Response) -> CloudError {
    let error = response.json::<ErrorBody>(action).unwrap_or_default().error;
    rest::refusal(action, Some(response.status), &error.code, &error.message)
}

/// Azure documents no code for a full Route Server, so no failure counts as a quota.
pub fn failure_kind(code: &str, status: Option<u16>) -> FailureKind {
    match (code, status) {
        ("ScopeLocked", _) => FailureKind::Other,
        (
            "RetryableErrorDueToAnotherOperation" | "AnotherOperationInProgress" | "ConflictError",
            _,
        )
        | (_, Some(409 | 412)) => FailureKind::WrongState,
        // A bare 404 may be a proxy's, and proves nothing.
        (
            "NotFound" | "ResourceNotFound" | "ResourceGroupNotFound" | "ParentResourceNotFound",
            _,
        ) => FailureKind::NotFound,
        (_, Some(401)) => FailureKind::BadCredentials,
        (_, Some(403)) => FailureKind::Denied,
        (_, Some(429)) => FailureKind::Throttled,
        _ if code.ends_with("AuthorizationFailed") => FailureKind::Denied,
        _ => FailureKind::Other,
    }
}

pub fn remedy(action: Action, failure: &Failure) -> String {
    match failure.kind() {
        FailureKind::NoCredentials => format!(
            "See why CredentialsRequest {CREDENTIALS_REQUEST} has not yielded Secret {CREDENTIALS_SECRET} \
             (a cluster with workload identity needs CLIENTID, TENANTID and SUBSCRIPTIONID), or create that Secret."
        ),
        FailureKind::BadCredentials | FailureKind::DeniedOrBadCredentials if action.is_about_interfaces() => {
            "Check the operator's Azure credentials, and that the identity of spec.azure.networkInterfaceClientID, if any, trusts its ServiceAccount. The log has the cause.".into()
        }
        FailureKind::BadCredentials | FailureKind::DeniedOrBadCredentials => {
            "Check the operator's Azure client ID, tenant, and secret or federated credential. The log has the cause.".into()
        }
        FailureKind::Denied => denial_remedy(action, &failure.code),
        FailureKind::Timeout | FailureKind::Unreachable => {
            "Check the route, proxy and CA bundle between the operator and Azure.".into()
        }
        FailureKind::Throttled => "Azure is throttling the subscription; the call is retried.".into(),
        _ if failure.code == "ScopeLocked" => "Remove the lock from the resource or its group.".into(),
        FailureKind::WrongState => "Another write was under way; the call is retried.".into(),
        _ if failure.code == Failure::FOREIGN_LINK => {
            "Check AZURE_RESOURCE_MANAGER_ENDPOINT, and any proxy that rewrites replies.".into()
        }
        _ if failure.code == Failure::PROVISIONING_FAILED => {
            "The call is retried. Its operation cannot be read, so see the Activity Log for the cause.".into()
        }
        _ if action == Action::PutPeering && failure.status.is_none_or(|status| status < 500) => {
            "If the Route Server is full (8 or 16 peerings), use fewer router nodes. The call is retried; `peerkeeper history` has Azure's full message.".into()
        }
        _ if failure.code.contains("Subscription") => "Correct spec.azure.subscriptionID.".into(),
        FailureKind::PeerQuota
        | FailureKind::OtherQuota
        | FailureKind::NotFound
        | FailureKind::NotAttached
        | FailureKind::Other => "The call is retried; `peerkeeper history` has Azure's full message.".into(),
    }
}

fn denial_remedy(action: Action, code: &str) -> String {
    match (code, action.permission()) {
        ("LinkedAuthorizationFailed", _) => {
            format!("Allow these on what the interface refers to: {}.", JOIN_ACTIONS.join(", "))
        }
        ("DenyAssignmentAuthorizationFailed", _) => {
            "The resource group is managed, as on ARO. Set spec.azure.networkInterfaceClientID to an identity that may write there.".into()
        }
        (_, Some(permission)) => format!("Allow {permission} on the resource group, in the operator's role."),
        (_, None) => "Assign the operator's role on the resource group, and not on the resource alone.".into(),
    }
}

pub fn remedy_for_user(action: Action, failure: &Failure) -> String {
    match failure.kind() {
        FailureKind::NoCredentials => "You have no Azure credentials. Set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET; deploy/azure/reader.json is enough.".into(),
        FailureKind::BadCredentials | FailureKind::DeniedOrBadCredentials => "Azure rejects your credentials. Check the AZURE_ variables.".into(),
        FailureKind::Denied => format!("Your Azure credentials do not allow {action}; deploy/azure/reader.json does."),
        FailureKind::Timeout | FailureKind::Unreachable => "Check the route, proxy and CA bundle between this machine and Azure.".into(),
        FailureKind::Throttled
        | FailureKind::PeerQuota
        | FailureKind::OtherQuota
        | FailureKind::NotFound
        | FailureKind::WrongState
        | FailureKind::NotAttached
        | FailureKind::Other => "Try again.".into(),
    }
}
