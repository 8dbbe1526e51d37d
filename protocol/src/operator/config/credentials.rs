//! Asking OpenShift's cloud credential operator for credentials, when the SDK finds none itself.

use serde_json::json;

use super::{observed::Observed, owners::owner_references};
use crate::{
    api::MANAGED_BY,
    cloud::{CredentialSource, Provider},
    cluster::CREDENTIALS_REQUESTS,
    object::{ObjectKey, Shape, Wish},
    operator::resource::Lifecycle,
};

const SERVICE_ACCOUNT: &str = "openshift-bgp-cloud-connector-controller-manager";
const TOKEN_PATH: &str = "/var/run/secrets/openshift/serviceaccount/token";

/// The cloud whose credentials have to be asked for, if any.
pub(super) fn needed_for(observed: &Observed) -> Option<Provider> {
    let view = observed.cloud.view()?;
    (view.credentials == CredentialSource::Secret).then(|| view.scope.location.provider())
}

/// `None` until the CredentialsRequests are listed.
pub(super) fn request(
    observed: &Observed,
    lifecycle: &Lifecycle,
    provider: Provider,
) -> Option<(ObjectKey, Wish)> {
    if !observed.ledger.is_listed(CREDENTIALS_REQUESTS.kind) {
        return None;
    }
    let role = observed.settings.cloud_role.as_deref();
    let mut request = provider.credentials_request(role);
    request.provider_spec["apiVersion"] = CREDENTIALS_REQUESTS.api_version.into();

    let names = observed.names();
    let key = CREDENTIALS_REQUESTS.key(request.name);
    let owners = owner_references(
        observed,
        lifecycle,
        observed.ledger.get(&key).map(AsRef::as_ref),
    );
    let shape = Shape::create(&json!({
        "metadata": {"labels": {MANAGED_BY: names.manager}, "ownerReferences": owners},
        "spec": {
            "secretRef": {"name": request.secret, "namespace": observed.settings.namespace},
            "serviceAccountNames": [SERVICE_ACCOUNT],
            "cloudTokenPath": role.map(|_| TOKEN_PATH),
            "providerSpec": request.provider_spec,
        },
    }));
    let shape = shape.unordered(&["spec.providerSpec.statementEntries.action"]);
    Some((key, Wish::default().shaped(shape)))
}
