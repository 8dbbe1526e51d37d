//! CUDNBgpConfig and CUDNBgpRouting.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Details, Invalid, Platform,
    schema::{self, Aws, CommonStatus, Network},
};
use crate::{
    bgp::Liveness,
    cloud::{PeerSet, Topology},
    labels::Labels,
    object::Status,
};

/// How the cluster's router nodes peer over BGP. There is one, named "cluster".
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "networking.openshift.io",
    version = "v1alpha1",
    kind = "CUDNBgpConfig",
    plural = "cudnbgpconfigs"
)]
#[kube(status = "ConfigStatus", doc = "The BGP peering of the cluster")]
#[kube(printcolumn = r#"{"name":"LocalASN","type":"integer","jsonPath":".spec.bgp.localASN"}"#)]
#[kube(printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[kube(
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.aws) != (has(self.bgp.availabilityZones) && size(self.bgp.availabilityZones) > 0)",
    "message": "set exactly one of spec.aws and spec.bgp.availabilityZones"}]))]
pub struct ConfigSpec {
    /// The labels of the nodes that speak BGP.
    router_node_selector: Labels,
    bgp: Bgp,
    aws: Option<Aws>,
}

/// The cluster's side of the sessions.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Bgp {
    /// The cluster's ASN. A change drops sessions, one zone at a time.
    #[serde(rename = "localASN")]
    #[schemars(range(min = 1, max = 4_294_967_295_i64))]
    local_asn: i64,
    /// How a dead session is noticed.
    #[serde(default)]
    liveness_detection: Liveness,
    /// Declared neighbors, for use without spec.aws.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "atomic"))]
    availability_zones: Option<Vec<Zone>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Zone {
    /// Narrows routerNodeSelector to the nodes of this group.
    node_selector: Labels,
    #[schemars(length(min = 1, max = 64))]
    neighbors: Vec<Neighbor>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Neighbor {
    #[schemars(length(min = 2, max = 45), extend("x-kubernetes-validations" = [
        {"rule": "isIP(self)", "message": "must be an IP address"}]))]
    address: String,
    #[serde(rename = "remoteASN")]
    #[schemars(range(min = 1, max = 4_294_967_295_i64))]
    remote_asn: i64,
}

/// What is observed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ConfigStatus {
    #[serde(flatten)]
    common: CommonStatus,
    /// What was discovered.
    aws: Option<AwsStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AwsStatus {
    #[serde(default)]
    route_servers: Vec<RouteServerStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct RouteServerStatus {
    #[serde(rename = "routeServerID")]
    id: String,
    #[serde(rename = "remoteASN")]
    asn: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    endpoints: Option<Vec<EndpointStatus>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct EndpointStatus {
    #[serde(rename = "endpointID")]
    id: String,
    availability_zone: String,
    address: String,
}

/// One network to create, and to advertise to the cluster's BGP neighbors.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "networking.openshift.io",
    version = "v1alpha1",
    kind = "CUDNBgpRouting",
    plural = "cudnbgproutings"
)]
#[kube(status = "CommonStatus", doc = "A network that is routable over BGP")]
#[kube(printcolumn = r#"{"name":"Network","type":"string","jsonPath":".spec.network.name"}"#)]
#[kube(printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[kube(
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
pub struct RoutingSpec {
    network: Network,
}

impl TryFrom<RoutingSpec> for super::RoutingSpec {
    type Error = Invalid;

    fn try_from(spec: RoutingSpec) -> Result<Self, Invalid> {
        spec.network.try_into().map(Self::Network)
    }
}

impl TryFrom<ConfigSpec> for super::ConfigSpec {
    type Error = Invalid;

    fn try_from(spec: ConfigSpec) -> Result<Self, Invalid> {
        let zones = spec.bgp.availability_zones.unwrap_or_default();
        let group = |(at, zone): (usize, Zone)| {
            let neighbors = zone
                .neighbors
                .into_iter()
                .map(|neighbor| (neighbor.address, neighbor.remote_asn, false));
            schema::group(
                &format!("spec.bgp.availabilityZones[{at}]"),
                zone.node_selector,
                neighbors.collect(),
            )
        };
        let platform = match (spec.aws, zones.is_empty()) {
            (Some(aws), true) => Platform::Cloud(aws.try_into()?),
            (None, false) => Platform::Manual(
                zones
                    .into_iter()
                    .enumerate()
                    .map(group)
                    .collect::<Result<_, _>>()?,
            ),
            _ => {
                return Err(Invalid::new(
                    "spec",
                    "set exactly one of spec.aws and spec.bgp.availabilityZones",
                ));
            }
        };
        Ok(Self {
            routers: spec.router_node_selector,
            forwarders: None,
            local_asn: schema::asn("spec.bgp.localASN", spec.bgp.local_asn)?,
            liveness: spec.bgp.liveness_detection,
            platform,
        })
    }
}

pub(super) fn config_fields(status: Status, details: &Details) -> Status {
    let Some(Topology::Aws(topology)) = details.topology else {
        return if details.may_have_cloud {
            status
        } else {
            status.field("aws", Value::Null)
        };
    };
    let sets = topology.peer_sets();
    let route_servers = topology.servers.iter().map(|(id, server)| {
        let available = sets
            .iter()
            .filter(|set| set.is_available() && set.server == *id);
        let endpoints: Vec<_> = available.filter_map(endpoint_status).collect();
        RouteServerStatus {
            id: id.to_string(),
            asn: server.asn.0.into(),
            endpoints: (!endpoints.is_empty()).then_some(endpoints),
        }
    });
    status.field(
        "aws",
        json!(AwsStatus {
            route_servers: route_servers.collect()
        }),
    )
}

fn endpoint_status(set: &PeerSet) -> Option<EndpointStatus> {
    Some(EndpointStatus {
        id: set.id.to_string(),
        availability_zone: set.zone.as_ref()?.to_string(),
        address: set.addresses.first()?.to_string(),
    })
}
