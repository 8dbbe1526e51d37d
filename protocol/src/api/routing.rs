//! v1beta1's BGPRouting.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Invalid,
    schema::{CommonStatus, Network, is_name_part},
};

/// One network to advertise to the cluster's BGP neighbors.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "networking.openshift.io",
    version = "v1beta1",
    kind = "BGPRouting",
    plural = "bgproutings"
)]
#[kube(
    status = "RoutingStatus",
    shortname = "bgpr",
    category = "networking",
    doc = "A network that is routable over BGP"
)]
#[kube(printcolumn = r#"{"name":"Network","type":"string","jsonPath":".spec.network.name"}"#)]
#[kube(
    printcolumn = r#"{"name":"Network Ref","type":"string","jsonPath":".spec.networkRef.name"}"#
)]
#[kube(printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#)]
#[kube(
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[kube(
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Available\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.network) != has(self.networkRef)", "message": "set exactly one of spec.network and spec.networkRef"},
    {"rule": "has(self.networkRef) == has(oldSelf.networkRef)",
     "message": "a routing cannot change between spec.network and spec.networkRef"}]))]
pub struct RoutingSpec {
    network: Option<Network>,
    network_ref: Option<NetworkRef>,
}

/// A network of your own to advertise. It is never changed or deleted, and must opt in with the label
/// networking.openshift.io/bgp-network-ref, set to its own UID.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "spec.networkRef cannot be changed"}]))]
struct NetworkRef {
    kind: NetworkKind,
    /// The name of a primary Layer2 or Layer3 network.
    #[schemars(
        length(min = 1, max = 253),
        regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
    )]
    name: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
enum NetworkKind {
    ClusterUserDefinedNetwork,
}

/// What is observed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RoutingStatus {
    #[serde(flatten)]
    common: CommonStatus,
    network_ref: Option<ResolvedNetwork>,
    route_advertisements_ref: Option<AdvertisementRef>,
}

/// The network that spec.networkRef names.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct ResolvedNetwork {
    name: String,
    uid: String,
    role: String,
    topology: String,
}

/// The RouteAdvertisements that advertises that network.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct AdvertisementRef {
    name: String,
}

impl TryFrom<RoutingSpec> for super::RoutingSpec {
    type Error = Invalid;

    fn try_from(spec: RoutingSpec) -> Result<Self, Invalid> {
        match (spec.network, spec.network_ref) {
            (Some(network), None) => network.try_into().map(Self::Network),
            (None, Some(NetworkRef { name, .. })) if is_dns_subdomain(&name) => {
                Ok(Self::Reference(name.into()))
            }
            (None, Some(NetworkRef { name, .. })) => Err(Invalid::new(
                "spec.networkRef.name",
                format!("{name:?} is not a name of lower-case letters, digits, dots and hyphens"),
            )),
            (Some(_), Some(_)) | (None, None) => Err(Invalid::new(
                "spec",
                "set exactly one of spec.network and spec.networkRef",
            )),
        }
    }
}

fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_name_part)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{ApiVersion, api::RoutingSpec};

    #[test]
    fn a_routing_has_one_source_for_its_network() {
        let reference = |name| json!({"kind": "ClusterUserDefinedNetwork", "name": name});
        let network = json!({"name": "blue", "subnets": ["10.1.0.0/16"]});
        let read = |spec| {
            ApiVersion::V1beta1
                .routing_spec(&spec)
                .map_err(|invalid| invalid.field)
        };
        assert_eq!(
            read(json!({"networkRef": reference("vm.net")})),
            Ok(RoutingSpec::Reference("vm.net".into()))
        );
        assert_eq!(
            read(json!({"networkRef": reference("a/b")})),
            Err("spec.networkRef.name".into())
        );
        assert_eq!(
            read(json!({"networkRef": reference("a"), "network": network})),
            Err("spec".into())
        );
        assert_eq!(read(json!({})), Err("spec".into()));
    }
}
