//! The conditions about a network's traffic: the routes that bring it in, and the nodes that let it out.

use ipnet::IpNet;

use super::Subject;
use crate::{
    cloud::Route,
    cluster::ovn::{Network, Topology},
    operator::{
        messages::ConfigReadiness,
        networks::observed::{Observed, route_of},
        resource::not_read,
    },
    status::{Cause, Finding, Reason, ReferenceCause, Topic},
};

impl Subject<'_> {
    pub(super) fn traffic(&self, stored: &Network) -> Vec<(Topic, Finding)> {
        let routes = self
            .unannounced_pods(stored)
            .unwrap_or_else(|| self.routes(stored));
        match self.workloads() {
            None => vec![(Topic::Routes, routes)],
            // A network that has had no pod gets no condition for them, and yet cannot be called Ready.
            Some(unknown @ Finding::Unknown(_)) if !self.routing.has_had_pods => {
                vec![(
                    Topic::Routes,
                    if routes.bars_ready() { routes } else { unknown },
                )]
            }
            Some(workloads) => vec![(Topic::Routes, routes), (Topic::Workloads, workloads)],
        }
    }

    /// Only routers announce their part of a Layer3 network, so pods on other nodes have no route.
    fn unannounced_pods(&self, stored: &Network) -> Option<Finding> {
        if stored.topology != Topology::Layer3 {
            return None;
        }
        let Observed { pods, routers, .. } = self.observed;
        if !pods.availability.is_known() {
            return Some(Finding::Unknown(not_read("the pods", &pods.availability)));
        }
        let nodes = &pods.of(&self.routing.network)?.nodes;
        let Some(routers) = routers else {
            return Some(Finding::Unknown(Cause::NotRead("the router nodes", None)));
        };
        let others = nodes.difference(&routers.all).cloned();
        let cut_off = nodes.intersection(&routers.cut_off).cloned();
        Cause::naming(others, |nodes| {
            ReferenceCause::NodesNotAnnouncing(nodes).into()
        })
        .or_else(|| Cause::naming(cut_off, |nodes| ReferenceCause::NodesCutOff(nodes).into()))
        .map(Into::into)
    }

    pub(super) fn routes(&self, stored: &Network) -> Finding {
        let peering = self.observed.peering;
        if peering.readiness == ConfigReadiness::NoConfiguration {
            return Cause::NoConfiguration.into();
        }
        let can_be_announced = |subnet: &IpNet| {
            peering
                .families
                .is_none_or(|families| families.can_carry(subnet))
        };
        let (announced, left_out): (Vec<IpNet>, Vec<IpNet>) =
            stored.subnets.iter().copied().partition(can_be_announced);
        if announced.is_empty() && !left_out.is_empty() {
            return Finding::Seen(left_out.into_iter().map(Cause::NoNeighbor).collect());
        }
        let finding = match peering.sessions {
            Some(false) => Cause::NoSessions.into(),
            None => {
                let why = peering.cloud_failure.as_ref().map(ToString::to_string);
                Finding::Unknown(Cause::NotRead("the sessions", why))
            }
            Some(true)
                if peering.families.is_none()
                    && peering.readiness == ConfigReadiness::NotApplied =>
            {
                Cause::NotApplied.into()
            }
            Some(true) if peering.cloud => self.installed(stored, &announced),
            Some(true) => Cause::NoCloud.into(),
        };
        finding.with_notes(left_out.into_iter().map(Cause::SubnetNotRouted))
    }

    fn installed(&self, stored: &Network, subnets: &[IpNet]) -> Finding {
        let routes = self.observed.routes;
        let ipv4 = || subnets.iter().filter(|subnet| subnet.addr().is_ipv4());
        if ipv4().next().is_none() {
            return Cause::NoIpv4Subnet.into();
        }
        match &routes.failure {
            Some(failure) if failure.is_denied() => {
                return Cause::RoutesUnreadable(failure.clone()).into();
            }
            Some(failure) => return Finding::Unknown(Cause::RoutesUnreadable(failure.clone())),
            None if routes.value.is_none() => {
                return Finding::Unknown(Cause::NotRead("the routes", None));
            }
            None => {}
        }
        let (mut missing, mut rejections) = (Vec::new(), Vec::new());
        for subnet in ipv4() {
            match route_of(routes, stored, subnet) {
                Some(Route::Installed { rejected, .. }) => {
                    rejections.extend(Cause::naming(rejected.clone(), |tables| {
                        Cause::RouteRejected(*subnet, tables)
                    }));
                }
                other => missing.push(Cause::RouteMissing(*subnet, other.cloned())),
            }
        }
        // A Layer3 network's further subnets are used only once its nodes have filled the first.
        if stored.topology == Topology::Layer3 && missing.len() < ipv4().count() {
            missing.clear();
        }
        Finding::or_fine(missing, Reason::Installed).with_notes(rejections)
    }

    /// `None` without a cloud, and until the network has had a pod.
    fn workloads(&self) -> Option<Finding> {
        let Observed { peering, pods, .. } = self.observed;
        if !peering.cloud {
            return None;
        }
        if !pods.availability.is_known() {
            return Some(Finding::Unknown(not_read("the pods", &pods.availability)));
        }
        let workloads = pods.of(&self.routing.network);
        let nodes = || workloads.iter().flat_map(|workloads| &workloads.nodes);
        if nodes().next().is_none() && !self.routing.has_had_pods {
            return None;
        }
        let failing = nodes()
            .filter_map(|node| Some((node.clone(), pods.forwarding.get(node)?.clone().err()?)));
        Some(match Cause::naming(failing, Cause::NodesNotForwarding) {
            Some(cause) => cause.into(),
            None if nodes().all(|node| pods.forwarding.contains_key(node)) => {
                Cause::Fine(Reason::Forwarded).into()
            }
            None => Finding::Unknown(Cause::NotRead("the instances of its pods' nodes", None)),
        })
    }
}
