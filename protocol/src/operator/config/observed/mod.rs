//! Everything that a step of the config machine may look at.

mod cloud;
mod facts;
mod memory;
mod resource;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use cloud::CloudState;
pub(super) use facts::ClusterFacts;
pub(super) use memory::{DrainStage, Memory, NodeMemory, OvnRestart, Relabelling, Turn};
pub(super) use resource::Resource;

use crate::{
    Time,
    api::{ApiVersion, ConfigSpec, Names},
    bgp::Timer,
    cloud::{InstanceId, Provider},
    cluster::{Node, NodeName, frr::Stored, network_ref, ovn::NetworkOperator},
    labels::selects,
    object::{Ledger, ObjectKey},
    operator::{
        live_reads::{Deletion, LiveReads},
        messages::RoutingsReport,
        settings::Settings,
    },
    runtime::Source,
};

/// Every FRRConfiguration that exists, by name.
pub(super) type FrrObjects = BTreeMap<String, Stored>;

/// The longest name that Kubernetes allows.
const LONGEST_NAME: usize = 253;

pub(super) struct Observed<'a> {
    pub now: Time,
    pub settings: &'a Settings,
    pub ledger: &'a Ledger,
    pub facts: &'a ClusterFacts,
    pub frr_objects: &'a FrrObjects,
    pub network_operator: Option<&'a NetworkOperator>,
    pub cloud: &'a CloudState,
    pub routings: &'a RoutingsReport,
    pub reads: &'a LiveReads,
    pub memory: &'a Memory,
    /// The objects that the last decision had a wish about.
    pub wished: &'a BTreeSet<ObjectKey>,
}

impl Observed<'_> {
    pub fn names(&self) -> &'static Names {
        self.settings.api.names()
    }

    /// Whether every object of an owned kind is in the ledger, or the kind does not exist.
    pub fn is_known(&self, source: &Source) -> bool {
        self.ledger.availability(source.kind).is_known()
    }

    pub fn is_our_frr_object(&self, name: &str) -> bool {
        self.frr_objects
            .get(name)
            .is_some_and(|stored| stored.is_managed_by(self.names().manager))
    }

    /// `None` unless the configuration is being deleted.
    pub fn deletion(&self) -> Option<Deletion> {
        let since = self.memory.deleting_since?;
        Some(self.reads.deletion(&self.names().configs(), since))
    }

    pub fn our_frr_objects(&self) -> impl Iterator<Item = (&String, &Stored)> {
        let objects = self.frr_objects.iter();
        objects.filter(|(_, stored)| stored.is_managed_by(self.names().manager))
    }

    /// The name of the FRRConfiguration that holds a node's sessions while it is drained.
    pub fn drain_object_name(&self, node: &NodeName) -> String {
        let mut name = format!("{}drained-{node}", self.names().frr_prefix);
        name.truncate(name.floor_char_boundary(LONGEST_NAME));
        name.trim_end_matches(['-', '.']).to_owned()
    }

    pub fn is_drain_object(&self, name: &str) -> bool {
        let suffix = name.strip_prefix(self.names().frr_prefix);
        suffix.is_some_and(|suffix| suffix.starts_with("drained-")) && self.is_our_frr_object(name)
    }

    /// Whether some FRRConfiguration that our RouteAdvertisements selects has the node.
    pub fn is_advertised_on(&self, node: &Node) -> bool {
        let managers = ApiVersion::ALL.map(|api| api.names().manager);
        self.frr_objects.values().any(|stored| {
            managers.iter().any(|manager| stored.is_managed_by(manager))
                && stored.is_advertised
                && stored.router.selector.matches(&node.labels)
        })
    }

    /// Whether the stored FRRConfigurations have the node drained, OVN's copies and host routes included.
    pub fn is_withdrawn(&self, name: &NodeName, node: &Node) -> bool {
        let own_name = self.drain_object_name(name);
        let is_copy_to_withdraw = |copy: &Stored| {
            let (Some(advertisement), Some(source)) = (&copy.copied_for, &copy.copy_of) else {
                return false;
            };
            // A drained node goes on announcing its own part of a Layer3 network.
            let is_of_layer3 = network_ref::is_name(advertisement) && *source == own_name;
            !is_of_layer3
                && (advertisement == self.names().advertisement || self.is_our_frr_object(source))
        };
        let announces = |stored: &Stored| {
            (stored.has_host_routes() || is_copy_to_withdraw(stored))
                && stored.router.selector.matches(&node.labels)
        };
        let object = self.frr_objects.get(&own_name);
        object.is_some_and(|stored| !stored.is_advertised)
            && !self.is_advertised_on(node)
            && !self.frr_objects.values().any(announces)
    }

    /// The annotation's last good value. After a restart, only the stored objects know it.
    pub fn hold_time(&self) -> Timer {
        let stored = || {
            let mut objects = self.our_frr_objects();
            objects.find_map(|(_, stored)| stored.router.settings().hold_time())
        };
        self.memory
            .hold_time
            .or_else(stored)
            .unwrap_or(Timer::DEFAULT_HOLD)
    }

    /// A listing that begins from this time on shows every peer that an earlier run made.
    pub fn earlier_peers_listed_at(&self) -> Time {
        self.settings
            .earlier_peers_listed_at()
            .max(self.unrecorded_peers_listed_at())
    }

    /// Likewise, for the creates of a run whose journal is lost.
    pub fn unrecorded_peers_listed_at(&self) -> Time {
        let lost_at = self
            .settings
            .journal_lost_at
            .filter(|_| self.memory.predates_this_run);
        lost_at.map_or(Time::default(), |at| at + Settings::LISTING_LAG)
    }

    /// Whether the node's Machine is being deleted, on the cloud where its peers would prevent that.
    pub fn is_departing(&self, name: &NodeName, node: &Node) -> bool {
        let mut machines = self.facts.deleting_machines.values();
        machines.any(|machine| machine.is_of(name, node))
            && self.cloud.provider() == Some(Provider::Gcp)
    }

    /// The instances of the nodes that the spec selects as routers, but not of those that are departing.
    pub fn router_instances(&self, spec: &ConfigSpec) -> BTreeSet<InstanceId> {
        let routers = self.facts.nodes.iter().filter(|(name, node)| {
            selects(&spec.routers, &node.labels) && !self.is_departing(name, node)
        });
        routers
            .filter_map(|(_, node)| node.instance.clone())
            .collect()
    }

    pub fn has_our_frr_objects(&self) -> bool {
        self.our_frr_objects().next().is_some()
    }
}
