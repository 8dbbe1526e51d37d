//! Asking OpenShift's cloud credential operator for credentials, when the pod has none of its own.

use serde_json::json;

use super::{observed::Observed, owners::owner_references};
use crate::{
    api::MANAGED_BY,
    cloud::{CredentialSource, CredentialsRequest, Provider, aws, azure, gcp},
    cluster::credentials_requests,
    object::{Object, ObjectKey, Shape, Wish},
    operator::resource::Lifecycle,
};

const SERVICE_ACCOUNT: &str = "openshift-bgp-cloud-connector-controller-manager";
const TOKEN_PATH: &str = "/var/run/secrets/openshift/serviceaccount/token";
const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// The cloud whose CredentialsRequest has to be kept, if any.
pub(super) fn needed_for(observed: &Observed) -> Option<Provider> {
    let view = observed.cloud.view()?;
    (view.credentials != CredentialSource::Ambient).then(|| view.scope.location.provider())
}

/// `None` until the CredentialsRequests are listed.
pub(super) fn request(
    observed: &Observed,
    lifecycle: &Lifecycle,
    provider: Provider,
) -> Option<(ObjectKey, Wish)> {
    let source = credentials_requests(provider);
    let key = source.key(provider.credentials_request_name());
    let stored = observed.ledger.get(&key).map(AsRef::as_ref);
    let may_create = observed.cloud.view()?.credentials == CredentialSource::Secret;
    if !observed.ledger.is_listed(source.kind) || (stored.is_none() && !may_create) {
        return None;
    }
    let mut request = of_provider(observed, provider, stored);
    request.provider_spec["apiVersion"] = source.api_version.into();

    let owners = owner_references(observed, lifecycle, stored);
    let shape = Shape::create(&json!({
        "metadata": {"labels": {MANAGED_BY: observed.names().manager}, "ownerReferences": owners},
        "spec": {
            "secretRef": {"name": provider.credentials_secret(), "namespace": observed.settings.namespace},
            "serviceAccountNames": [SERVICE_ACCOUNT],
            "cloudTokenPath": request.uses_pod_token.then_some(TOKEN_PATH),
            "providerSpec": request.provider_spec,
        },
    }));
    let shape = shape.unordered(&[
        "spec.providerSpec.statementEntries.action",
        "spec.providerSpec.permissions",
    ]);
    Some((key, Wish::default().shaped(shape)))
}

fn of_provider(
    observed: &Observed,
    provider: Provider,
    stored: Option<&Object>,
) -> CredentialsRequest {
    let settings = observed.settings;
    match provider {
        Provider::Aws => aws::credentials_request(settings.cloud_role.as_deref()),
        Provider::Azure => {
            let content = stored
                .map(|object| object.content.value())
                .unwrap_or_default();
            let of_a_node = || {
                observed
                    .facts
                    .nodes
                    .values()
                    .find_map(|node| Some(node.labels.get(REGION_LABEL)?.as_str()))
            };
            let region = content["spec"]["providerSpec"]["azureRegion"]
                .as_str()
                .or_else(of_a_node);
            azure::credentials_request(settings.federation.azure.as_ref(), region)
        }
        Provider::Gcp => gcp::credentials_request(settings.federation.gcp.as_ref()),
    }
}
