//! The hops from a route table to the network.

use std::net::Ipv4Addr;

use ipnet::IpNet;

use super::{Destination, Evidence, Workload};
use crate::{
    bgp::Liveness,
    cloud::Route,
    cluster::{NodeName, ovn::Topology},
    doctor::{Check, Outcome},
    operator::{
        config::{ExpectedSession, RouterNode},
        networks::Overview,
    },
    status::packet_filter,
    status::{Cause, Problem, ReferenceCause, Topic},
    text::few,
};

impl<'a> Evidence<'a> {
    pub(super) fn inbound(&self, to: Destination, workload: Option<&Workload>) -> Vec<Check> {
        let (table, installed) = self.route_table(to);
        let (route, mut announcers) = self.route(to, installed.map(|(prefix, _)| prefix));
        let is_routed = route.result == Outcome::Pass;
        // Only a pod's own node announces its part of a Layer3 network.
        if to.network.is_some_and(|(network, _)| is_layer3(network)) {
            announcers = Vec::from_iter(workload.and_then(|workload| workload.node.clone()));
        }
        let next_hop = installed.and_then(|(_, next_hop)| next_hop);
        let (node, carriers) = self.carrying_node(next_hop, &announcers);
        let forwarding = match carriers[..] {
            [carrier] => self.forwarding("forwarding", &carrier.name),
            [_, ..] if !self.inspection.peering.has_cloud => self.unseen_in_cloud("forwarding"),
            [_, ..] if next_hop.is_some() => self.all_forward(&carriers),
            _ => Check::skipped("forwarding", "No node is known to carry the traffic."),
        };
        vec![
            table,
            route,
            node,
            self.session(to, &carriers),
            forwarding,
            self.network(to, workload, is_routed),
        ]
    }

    /// Of nodes that share the traffic, the one that fares worst decides.
    fn all_forward(&self, carriers: &[&RouterNode]) -> Check {
        const NAME: &str = "forwarding";
        let names = Vec::from_iter(carriers.iter().map(|node| &node.name));
        let checks = names.iter().map(|node| self.forwarding(NAME, node));
        let worst = checks
            .filter(|check| check.result != Outcome::Pass)
            .min_by_key(|check| check.result != Outcome::Fail);
        worst.unwrap_or_else(|| Check::pass(NAME, &format!("{} all forward.", few(&names, ", "))))
    }

    /// The routes that cover the address, the most specific first.
    fn routes_to(&self, to: Destination) -> Vec<(IpNet, &'a Route)> {
        let all = self.inspection.routes.iter().flatten();
        let mut routes: Vec<_> = all
            .filter(|(prefix, _)| prefix.contains(&to.address))
            .map(|(prefix, route)| (*prefix, route))
            .collect();
        routes.sort_by_key(|(prefix, _)| std::cmp::Reverse(prefix.prefix_len()));
        routes
    }

    /// With the installed route to the cluster and its next hop, if there is one.
    fn route_table(&self, to: Destination) -> (Check, Option<(IpNet, Option<Ipv4Addr>)>) {
        const NAME: &str = "route table";
        if self.inspection.routes.is_none() {
            return (self.unseen_in_cloud(NAME), None);
        }
        let routes = self.routes_to(to);
        let fail = |detail: String, remedy| (Check::new(NAME, Outcome::Fail, detail, remedy), None);
        let installed = routes
            .iter()
            .find(|(_, route)| matches!(route, Route::Installed { .. } | Route::Elsewhere(_)));
        match (installed, to.network) {
            (
                Some((
                    prefix,
                    Route::Installed {
                        next_hop,
                        tables,
                        rejected,
                    },
                )),
                _,
            ) => {
                let hop = next_hop.map_or("the cluster".to_owned(), |hop| hop.to_string());
                let detail = format!("{prefix} goes to {hop} in {}.", few(tables, ", "));
                let rejection = Cause::naming(rejected.clone(), |tables| {
                    Cause::RouteRejected(*prefix, tables)
                });
                let check = match rejection {
                    Some(cause) => Check::new(
                        NAME,
                        Outcome::Warn,
                        format!("{detail} {cause}"),
                        "Remove what is in its way in those tables.",
                    ),
                    None => Check::pass(NAME, &detail),
                };
                (check, Some((*prefix, *next_hop)))
            }
            (Some((prefix, route)), Some((_, subnet))) if subnet.contains(prefix) => fail(
                Cause::RouteMissing(*prefix, Some((*route).clone())).to_string(),
                "Find that speaker among the peers of the cloud's router.",
            ),
            (_, Some((_, subnet))) => {
                let learned = routes.iter().find(|(prefix, _)| subnet.contains(prefix));
                let cause = Cause::RouteMissing(subnet, learned.map(|(_, route)| (*route).clone()));
                fail(
                    cause.to_string(),
                    "Fix the last hop below that fails, if one does.",
                )
            }
            (_, None) => fail(
                format!(
                    "The cloud has no route that sends {} to the cluster.",
                    to.address
                ),
                "Check the address.",
            ),
        }
    }

    /// With the nodes that announce it.
    fn route(&self, to: Destination, installed: Option<IpNet>) -> (Check, Vec<NodeName>) {
        const NAME: &str = "route";
        let Some((network, subnet)) = to.network else {
            return (
                Check::skipped(NAME, "No routing has the address."),
                Vec::new(),
            );
        };
        if let Some(part) = installed.filter(|_| is_layer3(network)) {
            return (
                Check::pass(
                    NAME,
                    &format!("One node announces {part}, its own part of {subnet}."),
                ),
                Vec::new(),
            );
        }
        let Some(paths) = &self.inspection.paths else {
            let check = Check::unanswered(
                NAME,
                "Neither the cloud nor FRRNodeState shows who announces it.",
                "Run `peerkeeper doctor`, which tries each right.",
            );
            return (check, Vec::new());
        };
        let announcers = |prefix: &IpNet| {
            let paths = paths.get(prefix)?;
            Some([paths.announcers.clone(), paths.doubtful.clone()].concat())
                .filter(|nodes| !nodes.is_empty())
        };
        let host = IpNet::from(to.address);
        if let Some(nodes) = announcers(&host) {
            return (
                Check::pass(
                    NAME,
                    &format!(
                        "The host route {host} is announced by {}.",
                        few(&nodes, ", ")
                    ),
                ),
                nodes,
            );
        }
        if let Some(nodes) = announcers(&subnet) {
            return (
                Check::pass(
                    NAME,
                    &format!("The subnet {subnet} is announced by {}.", few(&nodes, ", ")),
                ),
                nodes,
            );
        }
        let is_unknown = paths
            .get(&subnet)
            .is_some_and(|paths| !paths.unknown.is_empty());
        let check = if is_layer3(network) && self.inspection.routes.is_none() {
            self.unseen_in_cloud(NAME)
        } else if is_unknown {
            Check::unanswered(
                NAME,
                "No FRRNodeState shows whether it is announced.",
                "Check that the frr-k8s pods are running.",
            )
        } else {
            let detail = format!(
                "No node announces {subnet}, or the part of it that has {}.",
                to.address
            );
            Check::new(
                NAME,
                Outcome::Fail,
                detail,
                "Check the session and the network below, and then OVN's FRRConfigurations ovnk-generated-*.",
            )
        };
        (check, Vec::new())
    }

    /// With the routers that may be carrying the traffic.
    fn carrying_node(
        &self,
        next_hop: Option<Ipv4Addr>,
        announcers: &[NodeName],
    ) -> (Check, Vec<&'a RouterNode>) {
        const NAME: &str = "carrying node";
        let Some(next_hop) = next_hop else {
            let candidates = announcers
                .iter()
                .filter_map(|node| self.router(node))
                .collect();
            let check = match self.inspection.routes {
                Some(_) => Check::skipped(NAME, "No route table names one."),
                None => self.unseen_in_cloud(NAME),
            };
            return (check, candidates);
        };
        if self.inspection.peering.lacks_routers {
            return (routers_unseen(NAME), Vec::new());
        }
        let mut routers = self.inspection.peering.routers.iter();
        let Some(router) = routers.find(|router| router.address == Some(next_hop)) else {
            let detail = format!("{next_hop} is the address of no router node.");
            return (
                Check::new(
                    NAME,
                    Outcome::Fail,
                    detail,
                    "See `peerkeeper status` for why its peer remains.",
                ),
                Vec::new(),
            );
        };
        let mut carriers = vec![router];
        if self
            .inspection
            .peering
            .provider
            .is_some_and(|cloud| cloud.capabilities().uses_all_paths)
        {
            let others = announcers.iter().filter(|node| **node != router.name);
            carriers.extend(others.filter_map(|node| self.router(node)));
        }
        let names = few(carriers.iter().map(|router| &router.name), ", ");
        let check = if let Some(router) = carriers.iter().find(|router| router.is_out_of_service) {
            let detail = format!(
                "{} has the route, and is not Ready or is stopped.",
                router.name
            );
            Check::new(
                NAME,
                Outcome::Fail,
                detail,
                "Bring it back, or wait for its sessions to end. BFD ends them within a second.",
            )
        } else if carriers.len() > 1 {
            Check::pass(NAME, &format!("{names} share the traffic."))
        } else {
            Check::pass(NAME, &format!("{names} carries the traffic."))
        };
        (check, carriers)
    }

    /// Without a carrier, any router's session will do.
    fn session(&self, to: Destination, carriers: &[&'a RouterNode]) -> Check {
        const NAME: &str = "session";
        let filter = packet_filter(self.inspection.peering.provider, Liveness::BgpKeepalive);
        let remedy = &format!("See `peerkeeper status`. Check that {filter}.");
        if self.inspection.peering.lacks_routers {
            return routers_unseen(NAME);
        }
        let all: Vec<&RouterNode> = self.inspection.peering.routers.iter().collect();
        let routers = if carriers.is_empty() { &all } else { carriers };
        let with_state = |state: Option<bool>| {
            let is_wanted = move |session: &&ExpectedSession| {
                session.up == state && session.neighbor.is_ipv4() == to.address.is_ipv4()
            };
            let sessions = routers.iter().flat_map(|router| {
                let own = router.sessions.iter().filter(is_wanted);
                own.map(|session| format!("{} to {}", router.name, session.neighbor))
            });
            Some(few(sessions, ", ")).filter(|sessions| !sessions.is_empty())
        };
        match (with_state(Some(true)), with_state(Some(false))) {
            (Some(up), None) => Check::pass(NAME, &format!("BGP is up from {up}.")),
            (Some(up), Some(down)) => Check::new(
                NAME,
                Outcome::Warn,
                format!("BGP is up from {up}, and down from {down}."),
                remedy,
            ),
            (None, _)
                if !self.inspection.failed_reads.is_empty()
                    && self.inspection.topology.is_none() =>
            {
                self.unseen_in_cloud(NAME)
            }
            (None, _) if with_state(None).is_some() => Check::unanswered(
                NAME,
                "Neither the cloud nor BGPSessionState shows the sessions.",
                "Run `peerkeeper doctor`, which tries each right.",
            ),
            (None, Some(down)) => Check::new(
                NAME,
                Outcome::Fail,
                format!("BGP is down from {down}."),
                remedy,
            ),
            (None, None) => Check::new(
                NAME,
                Outcome::Fail,
                "No router node has a neighbor of the address's family.",
                "See `peerkeeper status`.",
            ),
        }
    }

    /// What is wrong with the network or its advertisement. The other conditions have hops of their own.
    pub(super) fn network_problem(&self, network: &'a Overview) -> Option<&'a Problem> {
        let topics = [
            Topic::Network,
            Topic::Advertised,
            Topic::Resolved,
            Topic::Accepted,
        ];
        let conditions = topics.map(|topic| topic.condition(self.inspection.api().names()));
        network
            .problems
            .iter()
            .find(|problem| conditions.contains(&problem.condition.as_str()))
    }

    fn network(&self, to: Destination, workload: Option<&Workload>, is_routed: bool) -> Check {
        const NAME: &str = "network";
        let Some((network, subnet)) = to.network else {
            let detail = format!("{} is in the subnets of no routing.", to.address);
            return Check::new(
                NAME,
                Outcome::Fail,
                detail,
                "Check the address, or create a routing for its network.",
            );
        };
        let routing = &network.routing;
        let remedy = format!("See the status of routing {routing}.");
        if let Some(problem) = self.network_problem(network) {
            // A network that is routed in spite of its problem is only worth a warning.
            let result = if is_routed {
                Outcome::Warn
            } else {
                Outcome::Fail
            };
            return Check::new(
                NAME,
                result,
                format!("Routing {routing} has {subnet}. {}", problem.message),
                &remedy,
            );
        }
        let node = workload.and_then(|workload| workload.node.as_ref());
        let is_no_router = |node: &&NodeName| {
            !self.inspection.peering.lacks_routers && self.router(node).is_none()
        };
        if let Some(node) = node.filter(is_no_router).filter(|_| is_layer3(network)) {
            return Check::new(
                NAME,
                Outcome::Fail,
                ReferenceCause::NodesNotAnnouncing(vec![node.clone()]),
                &remedy,
            );
        }
        let name = network
            .held
            .as_ref()
            .map_or("its network", |held| held.key.name());
        Check::pass(
            NAME,
            &format!("Routing {routing} has {subnet}, and OVN has accepted {name}."),
        )
    }
}

fn routers_unseen(name: &str) -> Check {
    Check::unanswered(
        name,
        "The router nodes are not known.",
        "See `peerkeeper status` for why.",
    )
}

fn is_layer3(network: &Overview) -> bool {
    network
        .held
        .as_ref()
        .is_some_and(|held| held.topology == Topology::Layer3)
}
