//! BGPCloudConfiguration. BGPRouting is in [`super::routing`].

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    Details, Invalid, Platform,
    azure::Azure,
    gcp::Gcp,
    schema::{self, Aws, CommonStatus},
};
use crate::{
    bgp::Liveness,
    cloud::{PeerSet, azure::asn_problem},
    labels::{Labels, ZONE_LABEL},
    object::{Json, Status},
};

/// The most groups, and neighbors in a group, that the original's schema lets a status hold.
const MOST_GROUPS: usize = 16;
const MOST_NEIGHBORS: usize = 8;

/// How the cluster's router nodes peer over BGP. There is one, named "cluster".
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "networking.openshift.io",
    version = "v1beta1",
    kind = "BGPCloudConfiguration",
    plural = "bgpcloudconfigurations"
)]
#[kube(
    status = "ConfigStatus",
    shortname = "bgpcc",
    category = "networking",
    doc = "The BGP peering of the cluster"
)]
#[kube(printcolumn = r#"{"name":"Platform","type":"string","jsonPath":".spec.platform"}"#)]
#[kube(printcolumn = r#"{"name":"LocalASN","type":"integer","jsonPath":".spec.bgp.localASN"}"#)]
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
    {"rule": "has(self.aws) == (self.platform == 'AWS')", "message": "set spec.aws exactly when the platform is AWS"},
    {"rule": "has(self.azure) == (self.platform == 'Azure')", "message": "set spec.azure exactly when the platform is Azure"},
    {"rule": "has(self.gcp) == (self.platform == 'GCP')", "message": "set spec.gcp exactly when the platform is GCP"},
    {"rule": "(has(self.bgp.peerGroups) && size(self.bgp.peerGroups) > 0) == (self.platform == 'Manual')",
     "message": "set spec.bgp.peerGroups exactly when the platform is Manual"},
    {"rule": "!has(self.forwardingNodeSelector) || self.platform != 'Manual'",
     "message": "spec.forwardingNodeSelector needs a cloud platform"}]))]
pub struct ConfigSpec {
    /// AWS, Azure, GCP or Manual.
    platform: PlatformName,
    /// The labels of the nodes that speak BGP.
    router_node_selector: Labels,
    /// The labels of nodes that are made to forward packets, and get no peers.
    #[schemars(extend("minProperties" = 1))]
    forwarding_node_selector: Option<Labels>,
    bgp: Bgp,
    aws: Option<Aws>,
    azure: Option<Azure>,
    gcp: Option<Gcp>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
enum PlatformName {
    #[serde(rename = "AWS")]
    Aws,
    Azure,
    #[serde(rename = "GCP")]
    Gcp,
    Manual,
}

impl PlatformName {
    fn requirement(self) -> &'static str {
        match self {
            Self::Aws => {
                "AWS needs spec.aws, and no other cloud's block and no spec.bgp.peerGroups"
            }
            Self::Azure => {
                "Azure needs spec.azure, and no other cloud's block and no spec.bgp.peerGroups"
            }
            Self::Gcp => {
                "GCP needs spec.gcp, and no other cloud's block and no spec.bgp.peerGroups"
            }
            Self::Manual => {
                "Manual needs spec.bgp.peerGroups, and no spec.aws, spec.azure or spec.gcp"
            }
        }
    }
}

/// The cluster's side of the sessions.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Bgp {
    /// The cluster's ASN. A change drops sessions, one zone at a time.
    #[serde(rename = "localASN")]
    #[schemars(range(min = 0, max = 4_294_967_295_i64))]
    local_asn: i64,
    /// How a dead session is noticed.
    #[serde(default)]
    liveness_detection: Liveness,
    /// Declared neighbors, for the Manual platform.
    #[schemars(length(max = MOST_GROUPS), extend("x-kubernetes-list-type" = "atomic"))]
    peer_groups: Option<Vec<PeerGroup>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PeerGroup {
    /// Narrows routerNodeSelector to the nodes of this group.
    node_selector: Labels,
    #[schemars(length(min = 1, max = MOST_NEIGHBORS), extend("x-kubernetes-list-type" = "atomic"))]
    neighbors: Vec<Neighbor>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Neighbor {
    #[schemars(length(min = 2, max = 45), extend("x-kubernetes-validations" = [
        {"rule": "isIP(self)", "message": "must be an IP address"}]))]
    address: String,
    #[serde(rename = "remoteASN")]
    #[schemars(range(min = 0, max = 4_294_967_295_i64))]
    remote_asn: i64,
    /// Whether the neighbor may be more than one hop away.
    #[serde(skip_serializing_if = "Option::is_none")]
    ebgp_multi_hop: Option<bool>,
}

/// What is observed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigStatus {
    #[serde(flatten)]
    common: CommonStatus,
    /// The discovered neighbors: a group for each zone on AWS, and one for all nodes on Azure and GCP.
    #[schemars(length(max = MOST_GROUPS), extend("x-kubernetes-list-type" = "atomic"))]
    peer_groups: Option<Vec<GroupStatus>>,
    /// Owned if the operator turned FRR on, else External. It is never turned off again.
    frr_provider_ownership: Option<String>,
    /// Owned if the operator turned route advertisements on, else External. They are never turned off again.
    route_advertisements_ownership: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct GroupStatus {
    key: String,
    node_selector: Option<Labels>,
    #[schemars(length(max = MOST_NEIGHBORS))]
    neighbors: Option<Vec<Neighbor>>,
}

impl TryFrom<ConfigSpec> for super::ConfigSpec {
    type Error = Invalid;

    fn try_from(spec: ConfigSpec) -> Result<Self, Invalid> {
        let groups = spec.bgp.peer_groups.unwrap_or_default();
        let group = |(at, group): (usize, PeerGroup)| {
            let neighbors = group
                .neighbors
                .into_iter()
                .map(|n| (n.address, n.remote_asn, n.ebgp_multi_hop == Some(true)));
            schema::group(
                &format!("spec.bgp.peerGroups[{at}]"),
                group.node_selector,
                neighbors.collect(),
            )
        };
        let blocks = (spec.aws, spec.azure, spec.gcp, groups.is_empty());
        let platform = match (spec.platform, blocks) {
            (PlatformName::Aws, (Some(aws), None, None, true)) => Platform::Cloud(aws.try_into()?),
            (PlatformName::Azure, (None, Some(azure), None, true)) => {
                Platform::Cloud(azure.try_into()?)
            }
            (PlatformName::Gcp, (None, None, Some(gcp), true)) => Platform::Cloud(gcp.try_into()?),
            (PlatformName::Manual, (None, None, None, false)) => Platform::Manual(
                groups
                    .into_iter()
                    .enumerate()
                    .map(group)
                    .collect::<Result<_, _>>()?,
            ),
            (name, _) => return Err(Invalid::new("spec.platform", name.requirement())),
        };
        let local_asn = schema::asn("spec.bgp.localASN", spec.bgp.local_asn)?;
        if let (PlatformName::Azure, Some(problem)) = (spec.platform, asn_problem(local_asn)) {
            let problem = format!("{local_asn} {problem}; choose one from 64512 to 65514");
            return Err(Invalid::new("spec.bgp.localASN", problem));
        }
        Ok(Self {
            routers: spec.router_node_selector,
            forwarders: spec
                .forwarding_node_selector
                .filter(|selector| !selector.is_empty()),
            local_asn,
            liveness: spec.bgp.liveness_detection,
            platform,
        })
    }
}

pub(super) fn config_fields(mut status: Status, details: &Details, stored: &Json) -> Status {
    let stored: BTreeMap<&str, &RawValue> = stored.lenient();
    let found = details.found_enabled;
    for (field, was_enabled) in [
        ("frrProviderOwnership", found.map(|found| found.frr)),
        (
            "routeAdvertisementsOwnership",
            found.map(|found| found.advertisements),
        ),
    ] {
        // What has been recorded once stays.
        let recorded = stored
            .get(field)
            .map(|recorded| recorded.get().trim_matches('"'));
        let observed = was_enabled.map(|enabled| if enabled { "External" } else { "Owned" });
        if let Some(ownership) = recorded.or(observed) {
            status = status.field(field, ownership);
        }
    }
    match details.topology {
        Some(topology) => status.field("peerGroups", json!(group_statuses(&topology.peer_sets()))),
        None if details.may_have_cloud => status,
        None => status.field("peerGroups", Value::Null),
    }
}

/// One group for each zone. A set without a zone goes under its route server's name.
fn group_statuses(sets: &[PeerSet]) -> Vec<GroupStatus> {
    let mut groups: BTreeMap<&str, GroupStatus> = BTreeMap::new();
    for set in sets.iter().filter(|set| set.is_available()) {
        let key = set
            .zone
            .as_ref()
            .map_or(set.server.as_str(), |zone| zone.as_str());
        let group = groups.entry(key).or_insert_with(|| GroupStatus {
            key: key.to_owned(),
            node_selector: set
                .zone
                .as_ref()
                .map(|zone| [(ZONE_LABEL.to_owned(), zone.to_string())].into()),
            neighbors: None,
        });
        let neighbors = group.neighbors.get_or_insert_default();
        neighbors.extend(set.neighbors().into_iter().map(|neighbor| Neighbor {
            address: neighbor.address.to_string(),
            remote_asn: neighbor.asn.0.into(),
            ebgp_multi_hop: neighbor.multihop.then_some(true),
        }));
        neighbors.truncate(MOST_NEIGHBORS);
    }
    groups.into_values().take(MOST_GROUPS).collect()
}
