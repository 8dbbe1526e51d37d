//! What each API version calls things. The names are bgp-cloud-connector's.

use crate::{
    cloud::{ClusterId, OwnerTag},
    cluster::owned,
    runtime::Source,
};

pub const CONFIG_NAME: &str = "cluster";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const ANNOTATION_PREFIX: &str = "peerkeeper.io/";
pub const PAUSED: &str = "peerkeeper.io/paused";
pub const ORPHAN: &str = "peerkeeper.io/orphan";
/// On the configuration: `"false"` leaves it to the selectors which nodes forward.
pub const AUTO_FORWARDING: &str = "peerkeeper.io/auto-forwarding";
/// On a node: `"true"` drains it. `"false"` opts out of draining, there or on the configuration.
pub const DRAIN: &str = "peerkeeper.io/drain";
/// On the configuration: the BGP hold time.
pub const HOLD_TIME: &str = "peerkeeper.io/hold-time";
/// On the configuration: where its peers are, so that they are found after `spec.aws` is removed.
pub const REGION: &str = "peerkeeper.io/region";
/// On a routing: `"true"` has each VM's address announced by the node that runs it.
pub const HOST_ROUTES: &str = "peerkeeper.io/host-routes";
/// On a network, or on the RouteAdvertisements of a referenced one: the routing that holds it.
pub const ROUTING_UID: &str = "peerkeeper.io/routing-uid";

#[derive(Debug)]
pub struct Names {
    pub api_version: &'static str,
    pub config_kind: &'static str,
    pub routing_kind: &'static str,
    pub config_plural: &'static str,
    pub routing_plural: &'static str,
    /// The value of the `managed-by` label, and the first half of the peers' tag.
    pub manager: &'static str,
    /// The API version whose peers and objects this one inherits.
    pub predecessor: Option<&'static Names>,
    pub frr_prefix: &'static str,
    pub advertisement: &'static str,
    pub config_finalizer: &'static str,
    pub routing_finalizer: &'static str,
    pub groups_field: &'static str,
    pub discovered: &'static str,
    pub reconciled: &'static str,
    pub network_created: &'static str,
    /// The reasons that are not spelt as [`crate::status::Reason`] spells them.
    pub reasons: &'static [(&'static str, &'static str)],
    /// Whether there are the conditions Available, Progressing and Degraded.
    pub summary_conditions: bool,
    /// Whether FRRConfigurations carry an owner reference to the configuration.
    pub owner_references: bool,
    /// Whether a complete node inventory is stated without a cloud too.
    pub inventory_without_cloud: bool,
    /// Whether a routing may ask for host routes.
    pub host_routes: bool,
}

impl Names {
    /// The tag that marks this cluster's peers in the cloud.
    pub fn owner_tag(&self, cluster: &ClusterId) -> OwnerTag {
        let tag = |names: &Names| format!("{}/{cluster}", names.manager);
        OwnerTag {
            current: tag(self),
            inherited: self.predecessor.map(tag),
        }
    }

    pub fn configs(&self) -> Source {
        owned(self.api_version, self.config_kind, self.config_plural)
    }

    pub fn routings(&self) -> Source {
        owned(self.api_version, self.routing_kind, self.routing_plural)
    }
}

pub(super) static V1ALPHA1: Names = Names {
    api_version: "networking.openshift.io/v1alpha1",
    config_kind: "CUDNBgpConfig",
    routing_kind: "CUDNBgpRouting",
    config_plural: "cudnbgpconfigs",
    routing_plural: "cudnbgproutings",
    manager: "cudn-bgp-routing-operator",
    predecessor: None,
    frr_prefix: "cudn-bgp-az-",
    advertisement: "cudn-bgp-route-advertisements",
    config_finalizer: "networking.openshift.io/cudnbgpconfig",
    routing_finalizer: "networking.openshift.io/cudnbgprouting",
    groups_field: "availabilityZones",
    discovered: "AWSEndpointsDiscovered",
    reconciled: "AWSResourcesReconciled",
    network_created: "CUDNCreated",
    reasons: &[
        ("WaitingForCloudCredentials", "AWSCredentialsInvalid"),
        ("CloudCredentialsInvalid", "AWSCredentialsInvalid"),
        ("CloudDiscoveryFailed", "AWSDiscoveryFailed"),
        ("CloudReconcileFailed", "AWSReconcileFailed"),
    ],
    summary_conditions: false,
    owner_references: false,
    inventory_without_cloud: true,
    host_routes: false,
};

pub(super) static V1BETA1: Names = Names {
    api_version: "networking.openshift.io/v1beta1",
    config_kind: "BGPCloudConfiguration",
    routing_kind: "BGPRouting",
    config_plural: "bgpcloudconfigurations",
    routing_plural: "bgproutings",
    manager: "bgp-cloud-connector",
    predecessor: Some(&V1ALPHA1),
    frr_prefix: "bgp-cc-",
    advertisement: "bgp-cc-route-advertisements",
    config_finalizer: "networking.openshift.io/bgpcloudconfiguration",
    routing_finalizer: "networking.openshift.io/bgprouting",
    groups_field: "peerGroups",
    discovered: "CloudEndpointsDiscovered",
    reconciled: "CloudResourcesReconciled",
    network_created: "NetworkCreated",
    reasons: &[],
    summary_conditions: true,
    owner_references: true,
    inventory_without_cloud: false,
    host_routes: true,
};
