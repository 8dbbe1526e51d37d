//! Where the API server keeps each collection.

use peerkeeper_protocol::ApiVersion;
use serde_json::Value;

use super::json::text;

pub const NODES: &str = "/api/v1/nodes";
pub const NAMESPACES: &str = "/api/v1/namespaces";
pub const PODS: &str = "/api/v1/pods";
pub const CREDENTIALS_REQUESTS: &str = "/apis/cloudcredential.openshift.io/v1/namespaces/openshift-cloud-credential-operator/credentialsrequests";
pub const EVENTS: &str = "/api/v1/namespaces/default/events";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const NETWORK_OPERATOR: &str = "/apis/operator.openshift.io/v1/networks";
pub const NETWORKS: &str = "/apis/k8s.ovn.org/v1/clusteruserdefinednetworks";
pub const ADVERTISEMENTS: &str = "/apis/k8s.ovn.org/v1/routeadvertisements";
pub const FRR_PODS: &str = "/api/v1/namespaces/openshift-frr-k8s/pods";
pub const FRR_CONFIGURATIONS: &str =
    "/apis/frrk8s.metallb.io/v1beta1/namespaces/openshift-frr-k8s/frrconfigurations";
pub const SESSIONS: &str =
    "/apis/frrk8s.metallb.io/v1beta1/namespaces/openshift-frr-k8s/bgpsessionstates";
pub const NODE_STATES: &str = "/apis/frrk8s.metallb.io/v1beta1/frrnodestates";

pub fn configs(api: ApiVersion) -> String {
    format!(
        "/apis/networking.openshift.io/{api}/{}",
        api.names().config_plural
    )
}

pub fn routings(api: ApiVersion) -> String {
    format!(
        "/apis/networking.openshift.io/{api}/{}",
        api.names().routing_plural
    )
}

/// The collection that a manifest belongs in. English is enough for the kinds in use, and saves a
/// discovery that would lag behind each new CRD.
pub fn collection_of(manifest: &Value) -> String {
    let version = text(&manifest["apiVersion"]);
    let root = if version.contains('/') { "apis" } else { "api" };
    let kind = text(&manifest["kind"]).to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None => format!("{}s", kind.trim_end_matches('s')),
    };
    match manifest["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{version}/{plural}"),
    }
}
