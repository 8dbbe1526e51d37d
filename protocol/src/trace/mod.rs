//! `peerkeeper trace`: each hop of the path to one address, and of the path back.

mod inbound;
mod search;
#[cfg(test)]
mod tests;
mod workload;

use std::net::IpAddr;

use ipnet::IpNet;
pub use search::{PODS, Search, Target, Workload};

use crate::{
    cluster::{NodeName, PRIMARY_NAMESPACES},
    doctor::Check,
    model::Inspection,
    operator::{config::RouterNode, networks::Overview},
};

pub struct Trace {
    /// `None` for a VM or pod that has none, or is not found.
    pub address: Option<IpAddr>,
    pub inbound: Vec<Check>,
    pub back: Vec<Check>,
}

/// What the hops are judged by.
struct Evidence<'a> {
    inspection: &'a Inspection,
    search: &'a Search,
}

/// An address, with the routing and the subnet that it belongs to.
#[derive(Clone, Copy)]
struct Destination<'a> {
    address: IpAddr,
    network: Option<(&'a Overview, IpNet)>,
}

/// `inspection` must be of a cluster to which [`Search::add_pods_to`] has been applied.
pub fn trace(inspection: &Inspection, search: &Search) -> Trace {
    let evidence = Evidence { inspection, search };
    let destination = evidence.destination();
    let (workload, found) = evidence.workload_hop(destination);
    let mut inbound = destination
        .map(|to| evidence.inbound(to, workload))
        .unwrap_or_default();
    inbound.push(found);
    Trace {
        address: destination.map(|to| to.address),
        inbound,
        back: evidence.path_back(workload),
    }
}

impl<'a> Evidence<'a> {
    fn destination(&self) -> Option<Destination<'a>> {
        let addresses = match &self.search.target {
            Target::Address(address) => std::slice::from_ref(address),
            Target::Named(_) => &self.search.found.first()?.addresses,
        };
        let destinations = addresses.iter().map(|&address| Destination {
            address,
            network: self.network_of(address),
        });
        // A pod has an address on the cluster's own network too.
        destinations.min_by_key(|to| (to.network.is_none(), to.address.is_ipv6()))
    }

    /// Of routings whose subnets overlap, the one that works.
    fn network_of(&self, address: IpAddr) -> Option<(&'a Overview, IpNet)> {
        let containing = self.inspection.networks.iter().filter_map(|network| {
            let (subnet, _) = network
                .subnets
                .iter()
                .find(|(subnet, _)| subnet.contains(&address))?;
            Some((network, subnet.trunc()))
        });
        containing.min_by_key(|(network, _)| {
            (
                self.network_problem(network).is_some(),
                network.held.is_none(),
            )
        })
    }

    fn router(&self, node: &NodeName) -> Option<&'a RouterNode> {
        self.inspection
            .peering
            .routers
            .iter()
            .find(|router| router.name == *node)
    }

    /// `None` if that cannot be told.
    fn is_on(&self, workload: &Workload, network: &Overview) -> Option<bool> {
        let cluster = self.inspection.cluster();
        if cluster.unlisted.contains_key(PRIMARY_NAMESPACES.kind) {
            return None;
        }
        let namespace = cluster
            .facts
            .get(&PRIMARY_NAMESPACES.key(workload.key.namespace()?));
        let labels = namespace.cloned().and_then(|fact| fact.into_labels());
        let selector = &network.held.as_ref()?.namespaces;
        Some(labels.is_some_and(|labels| selector.matches(&labels)))
    }

    /// A hop that the cloud would show.
    fn unseen_in_cloud(&self, name: &str) -> Check {
        const REMEDY: &str = "Run `peerkeeper doctor`, which tries each right.";
        match self.inspection.failed_reads.first() {
            Some(failure) => Check::unanswered(name, format!("Cannot see it: {failure}."), REMEDY),
            None if self.inspection.peering.has_cloud => {
                Check::unanswered(name, "It was not read.", REMEDY)
            }
            None => Check::skipped(name, "The configuration names no cloud that would show it."),
        }
    }
}
