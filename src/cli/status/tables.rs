//! The tables of `status`: sessions, prefixes and host routes.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::IpNet;
use peerkeeper_protocol::{
    cloud::{PeerId, PeerSetId, Route, RouteTableId, State, Zone},
    cluster::{Fact, NodeName, SESSIONS},
    diagnosis::{Diagnosis, Focus, Verdict},
    few,
    model::Inspection,
    operator::{
        config::{ExpectedSession, RouterNode},
        host_routes::HostRoute,
        messages::{DrainState, ForwardingState},
        networks,
    },
    status::Phase,
};
use serde::Serialize;

use crate::cli::output::Screen;

pub(super) struct Tables<'a> {
    pub sessions: Vec<SessionRow>,
    pub networks: Vec<PrefixRow>,
    pub host_routes: Vec<&'a HostRoute>,
}

impl<'a> Tables<'a> {
    pub fn of(inspection: &'a Inspection, diagnosis: &Diagnosis, focus: &Focus) -> Self {
        let routers = inspection
            .peering
            .routers
            .iter()
            .filter(|router| focus.has_node(&router.name));
        let mut sessions: Vec<_> = routers
            .flat_map(|router| session_rows(inspection, router))
            .collect();
        sessions
            .sort_by(|a, b| (&a.zone, &a.node, a.neighbor).cmp(&(&b.zone, &b.node, b.neighbor)));
        let networks = inspection
            .networks
            .iter()
            .filter(|view| focus.has_routing(&view.routing));
        let is_in_focus =
            |route: &&HostRoute| focus.has_routing(&route.routing) && focus.has_node(&route.node);
        Self {
            sessions,
            networks: networks
                .flat_map(|view| prefix_rows(inspection, diagnosis, view))
                .collect(),
            host_routes: inspection.host_routes.iter().filter(is_in_focus).collect(),
        }
    }

    pub fn print(&self, screen: &mut Screen) {
        if !self.sessions.is_empty() {
            screen.line("");
            screen.table(
                [
                    "ZONE",
                    "NODE",
                    "ENDPOINT",
                    "PEER",
                    "BGP",
                    "BFD",
                    "FORWARDING",
                    "DRAIN",
                ],
                self.sessions.iter().map(session_cells),
            );
        }
        if !self.networks.is_empty() {
            screen.line("");
            screen.table(
                [
                    "ROUTING",
                    "NETWORK",
                    "PHASE",
                    "OPERATOR SAYS",
                    "PREFIX",
                    "CARRIED BY",
                    "ANNOUNCED BY",
                    "ROUTE TABLES",
                ],
                self.networks.iter().map(prefix_cells),
            );
        }
        if !self.host_routes.is_empty() {
            screen.line("");
            screen.table(
                ["ROUTING", "NODE", "HOST ROUTES"],
                host_route_cells(&self.host_routes),
            );
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SessionRow {
    zone: Option<Zone>,
    node: NodeName,
    address: Option<Ipv4Addr>,
    endpoint: Option<PeerSetId>,
    neighbor: Option<IpAddr>,
    peer: Option<PeerId>,
    peer_state: Option<String>,
    bgp: Option<&'static str>,
    bfd: Option<&'static str>,
    forwarding: Option<bool>,
    drain: DrainState,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PrefixRow {
    routing: String,
    network: Option<String>,
    phase: Option<Phase>,
    stored_phase: Option<Phase>,
    prefix: Option<IpNet>,
    node: Option<String>,
    /// Whether the cloud spreads the traffic over all announcers, of which `node` is one.
    #[serde(skip)]
    is_shared: bool,
    /// `None` if that cannot be seen.
    announced_by: Option<Vec<NodeName>>,
    route_tables: Vec<RouteTableId>,
}

fn session_rows(inspection: &Inspection, router: &RouterNode) -> Vec<SessionRow> {
    let up = |up: Option<bool>| up.map(|up| if up { "up" } else { "down" });
    let row = |session: Option<&ExpectedSession>| {
        let peer = session.and_then(|session| session.peer.as_ref());
        let missing = session
            .is_some_and(|session| session.peer_set.is_some() && session.up.is_some())
            .then(|| "missing".to_owned());
        SessionRow {
            zone: router.zone.clone(),
            node: router.name.clone(),
            address: router.address,
            endpoint: session.and_then(|session| session.peer_set.clone()),
            neighbor: session.map(|session| session.neighbor),
            peer: peer.map(|peer| peer.id.clone()),
            peer_state: peer.map(|peer| peer.state.to_string()).or(missing),
            bgp: up(session.and_then(|session| session.up)),
            bfd: up(session.and_then(|session| session.bfd_up)),
            forwarding: router
                .forwarding
                .as_ref()
                .map(|check| *check == ForwardingState::Enabled),
            drain: router.drain_state(),
        }
    };
    // Without a cloud no session is expected, and frr-k8s still knows the node's side of each session.
    let reported = inspection
        .cluster()
        .facts_of(SESSIONS.kind)
        .filter(|_| router.sessions.is_empty())
        .filter_map(|(_, fact)| match fact {
            Fact::Session(session) if session.node == router.name => Some(SessionRow {
                neighbor: Some(session.peer),
                bgp: up(Some(session.established)),
                bfd: up(session.bfd_up),
                ..row(None)
            }),
            _ => None,
        });
    let rows: Vec<_> = router
        .sessions
        .iter()
        .map(|session| row(Some(session)))
        .chain(reported)
        .collect();
    if rows.is_empty() {
        vec![row(None)]
    } else {
        rows
    }
}

fn prefix_rows(
    inspection: &Inspection,
    diagnosis: &Diagnosis,
    view: &networks::Overview,
) -> Vec<PrefixRow> {
    let key = inspection.api().names().routings().key(&view.routing);
    let routers = &inspection.peering.routers;
    let provider = inspection.peering.provider;
    let uses_all_paths = provider.is_some_and(|cloud| cloud.capabilities().uses_all_paths);
    let announcers = |prefix: IpNet| {
        let paths = inspection.paths.as_ref()?.get(&prefix.trunc());
        Some(
            paths
                .map(|paths| paths.announcers.clone())
                .unwrap_or_default(),
        )
    };
    let row = |prefix: Option<IpNet>, route: Option<&Route>| {
        let (hop, route_tables) = if let Some(Route::Installed {
            next_hop, tables, ..
        }) = route
        {
            (*next_hop, tables.clone())
        } else {
            Default::default()
        };
        let name = |hop: Ipv4Addr| {
            routers
                .iter()
                .find(|router| router.address == Some(hop))
                .map_or(hop.to_string(), |router| router.name.to_string())
        };
        PrefixRow {
            routing: view.routing.clone(),
            network: view.network.clone(),
            phase: view
                .phase
                .filter(|_| diagnosis.verdict != Verdict::CouldNotTell),
            stored_phase: diagnosis.stored_phases.get(&key).copied(),
            prefix,
            node: hop.map(name),
            is_shared: hop.is_some() && uses_all_paths,
            announced_by: prefix.and_then(announcers),
            route_tables,
        }
    };
    let rows: Vec<_> = view
        .subnets
        .iter()
        .map(|(prefix, route)| row(Some(*prefix), route.as_ref()))
        .collect();
    if rows.is_empty() {
        vec![row(None, None)]
    } else {
        rows
    }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn host_route_cells(routes: &[&HostRoute]) -> impl Iterator<Item = [String; 3]> {
    let mut groups: BTreeMap<_, Vec<IpAddr>> = BTreeMap::new();
    for route in routes {
        groups
            .entry((&route.routing, &route.node))
            .or_default()
            .push(route.address);
    }
    let groups = groups.into_iter();
    groups.map(|((routing, node), addresses)| {
        [routing.clone(), node.to_string(), few(addresses, ",")]
    })
}

fn session_cells(row: &SessionRow) -> [String; 8] {
    let state = row
        .peer_state
        .as_ref()
        .filter(|state| **state != State::Available.to_string());
    let peer = [cell(row.peer.as_ref()), cell(state)]
        .join(" ")
        .trim()
        .to_owned();
    let forwarding = row
        .forwarding
        .map(|forwards| if forwards { "yes" } else { "no" });
    [
        cell(row.zone.as_ref()),
        row.node.to_string(),
        cell(row.neighbor),
        peer,
        cell(row.bgp),
        cell(row.bfd),
        cell(forwarding),
        cell(Some(row.drain).filter(|drain| *drain != DrainState::Active)),
    ]
}

fn prefix_cells(row: &PrefixRow) -> [String; 8] {
    let tables: Vec<_> = row.route_tables.iter().map(RouteTableId::as_str).collect();
    [
        row.routing.clone(),
        cell(row.network.as_ref()),
        cell(row.phase),
        cell(row.stored_phase),
        cell(row.prefix),
        cell(
            row.is_shared
                .then_some("each announcer")
                .or(row.node.as_deref()),
        ),
        few(row.announced_by.iter().flatten(), ","),
        tables.join(","),
    ]
}
