//! What the command line shows of the routings.

use ipnet::IpNet;

use super::{Networks, entry::Routing, observed::route_of};
use crate::{
    api::RoutingSpec,
    cloud::{Route, Routes},
    cluster::{
        Selector,
        ovn::{self, Topology},
    },
    object::ObjectKey,
    status::{HostRouteCause, Phase, Problem},
};

/// The last decision's view of one routing.
#[derive(Clone, Debug, Default)]
pub struct Overview {
    pub routing: String,
    /// The name in its spec.
    pub network: Option<String>,
    pub phase: Option<Phase>,
    pub subnets: Vec<(IpNet, Option<Route>)>,
    pub problems: Vec<Problem>,
    /// Set if the network exists, and no other routing has it.
    pub held: Option<HeldNetwork>,
    /// What its condition says of host routes. It is empty unless the routing asks for them.
    pub host_routes: Vec<HostRouteCause>,
}

#[derive(Clone, Debug)]
pub struct HeldNetwork {
    pub key: ObjectKey,
    pub topology: Topology,
    pub namespaces: Selector,
}

impl Networks {
    pub fn overview(&self) -> impl Iterator<Item = Overview> {
        let routings = self.catalog.routings.iter();
        routings.map(|(key, routing)| self.overview_of(key, routing))
    }

    /// The networks that we made and still advertise, and that no routing has.
    pub fn orphans(&self) -> impl Iterator<Item = (ObjectKey, Vec<IpNet>)> {
        self.catalog.networks.iter().filter_map(|(key, entry)| {
            let stored = entry.stored.as_ref()?;
            let is_orphan =
                stored.ours && stored.advertised && !stored.deleting && entry.holder.is_none();
            is_orphan.then(|| (key.clone(), stored.subnets.clone()))
        })
    }

    /// `None` if they have not been read.
    pub fn routes(&self) -> Option<&Routes> {
        self.routes.value.as_deref()
    }

    fn overview_of(&self, key: &ObjectKey, routing: &Routing) -> Overview {
        let catalog = &self.catalog;
        let entry = catalog.networks.get(&routing.network).filter(|entry| {
            let user = catalog.user_of(entry);
            user.is_some_and(|(user, _)| user == key)
        });
        let stored = entry.and_then(|entry| entry.stored.as_ref());
        let subnets = match stored {
            Some(stored) => {
                let with_route =
                    |subnet: &IpNet| (*subnet, route_of(&self.routes, stored, subnet).cloned());
                stored.subnets.iter().map(with_route).collect()
            }
            None => {
                let wanted = routing
                    .network_spec()
                    .into_iter()
                    .flat_map(|spec| &spec.subnets);
                wanted.map(|subnet| (*subnet, None)).collect()
            }
        };
        let held = stored
            .zip(self.ledger.get(&routing.network))
            .map(|(stored, object)| HeldNetwork {
                key: routing.network.clone(),
                topology: stored.topology,
                namespaces: ovn::namespace_selector(object),
            });
        Overview {
            routing: key.name().to_owned(),
            network: routing.spec.as_ref().ok().map(|spec| match spec {
                RoutingSpec::Network(spec) => spec.name.to_string(),
                RoutingSpec::Reference(name) => name.to_string(),
            }),
            phase: routing.phase,
            subnets,
            problems: routing.problems.clone(),
            held,
            host_routes: super::status::host_route_causes(
                self.api,
                routing,
                stored,
                self.host_routed.reports.get(key),
            ),
        }
    }
}
