//! Everything that a step of the networks machine may look at.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{catalog::Catalog, entry::Routing, pods::Pods};
use crate::{
    ApiVersion, Time,
    api::NetworkName,
    cloud::{Route, Routes},
    cluster::ovn::{Network, Topology, Verdict},
    object::{Ledger, ObjectKey},
    operator::{
        live_reads::{Deletion, LiveReads},
        messages::{LastRead, PeeringSummary, RouterNodes},
    },
    runtime::Availability,
    status::HostRouteCause,
};

pub(super) struct Observed<'a> {
    pub now: Time,
    pub api: ApiVersion,
    pub ledger: &'a Ledger,
    pub catalog: &'a Catalog,
    pub namespaces: &'a Mentions,
    /// The routings of the API version that is not served.
    pub other_version: &'a Mentions,
    pub pods: &'a Pods,
    pub reads: &'a LiveReads,
    pub peering: &'a PeeringSummary,
    pub routes: &'a LastRead<Routes>,
    pub advertisement: &'a AdvertisementState,
    /// `None` until some routing depends on them.
    pub routers: Option<&'a RouterNodes>,
    /// What the host-routes machine says of each routing.
    pub host_routes: &'a BTreeMap<ObjectKey, Vec<HostRouteCause>>,
    /// How many more routes a route server can take. `None` unless host routes take some.
    pub spare_routes: Option<usize>,
    pub starting_until: Option<Time>,
}

impl Observed<'_> {
    pub fn routings_availability(&self) -> &Availability {
        self.ledger.availability(self.api.names().routing_kind)
    }

    pub fn router_count(&self) -> usize {
        self.routers.map_or(0, |routers| routers.all.len())
    }

    /// `None` unless the routing is being deleted.
    pub fn deletion(&self, routing: &Routing) -> Option<Deletion> {
        let since = routing.deleting_since?;
        Some(self.reads.deletion(&self.api.names().routings(), since))
    }

    /// Whether the routing's deletion leaves its network in place.
    pub fn is_orphaning(&self, routing: &Routing) -> bool {
        routing.lifecycle.orphan || self.deletion(routing) == Some(Deletion::WithCrd)
    }
}

/// The best route to any part of a subnet, which is all that a Layer3 network has.
fn route_within<'a>(routes: &'a LastRead<Routes>, subnet: &IpNet) -> Option<&'a Route> {
    let all = routes.value.as_ref()?.iter();
    let within = all
        .filter(|(prefix, _)| subnet.trunc().contains(*prefix))
        .map(|(_, route)| route);
    within.min_by_key(|route| !matches!(route, Route::Installed { .. }))
}

/// The route by which one of a network's subnets is judged.
pub(super) fn route_of<'a>(
    routes: &'a LastRead<Routes>,
    network: &Network,
    subnet: &IpNet,
) -> Option<&'a Route> {
    if network.topology == Topology::Layer3 {
        route_within(routes, subnet)
    } else {
        routes.value.as_ref()?.get(&subnet.trunc())
    }
}

/// What the routings need to know of the RouteAdvertisements. Each of them is looked at again when
/// this changes, and only then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct AdvertisementState {
    /// What OVN says of it, if it is as wanted.
    pub verdict: Option<Verdict>,
    /// Why it cannot be written.
    pub failure: Option<String>,
    /// The last network is gone, and it is not yet confirmed gone too.
    pub awaits_deletion: bool,
    /// Set if it selects every FRRConfiguration, to the foreign ones that OVN is known to copy.
    pub wide_for: Option<BTreeSet<String>>,
}

/// Which network each object of one kind names.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Mentions {
    pub availability: Availability,
    networks: BTreeMap<ObjectKey, NetworkName>,
    counts: BTreeMap<NetworkName, usize>,
}

impl Mentions {
    pub fn is_empty(&self) -> bool {
        self.networks.is_empty()
    }

    pub fn contains(&self, network: &NetworkName) -> bool {
        self.counts.contains_key(network)
    }

    /// Returns the networks that are affected.
    pub fn set(&mut self, key: ObjectKey, network: Option<NetworkName>) -> Vec<NetworkName> {
        let before = self.networks.remove(&key);
        if let Some(before) = &before
            && let Some(count @ 2..) = self.counts.remove(before)
        {
            self.counts.insert(before.clone(), count - 1);
        }
        if let Some(network) = &network {
            *self.counts.entry(network.clone()).or_default() += 1;
            self.networks.insert(key, network.clone());
        }
        before.into_iter().chain(network).collect()
    }
}
