use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use anyhow::Result;
use ipnet::IpNet;
use peerkeeper_protocol::{
    cloud::{PeerId, PeerSetId, Route, RouteTableId, State, Zone},
    cluster::{Fact, NodeName, SESSIONS},
    few,
    model::Inspection,
    operator::{
        config::{ExpectedSession, RouterNode},
        messages::{DrainState, ForwardingState},
        networks,
    },
    status::Phase,
};
use serde::Serialize;
use serde_json::json;

use super::{
    live::Live,
    output::{BAD, DOUBTFUL, GOOD, Output, Verdict, problems_json},
};
use crate::connection::ClusterFlags;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SessionRow {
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
struct PrefixRow {
    routing: String,
    network: Option<String>,
    phase: Option<Phase>,
    prefix: Option<IpNet>,
    node: Option<String>,
    /// `None` if that cannot be seen.
    announced_by: Option<Vec<NodeName>>,
    route_tables: Vec<RouteTableId>,
}

fn session_rows(live: &Live, router: &RouterNode) -> Vec<SessionRow> {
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
    // Without AWS no session is expected, and frr-k8s still knows the node's side of each session.
    let reported = live
        .cluster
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

fn prefix_rows(inspection: &Inspection, view: &networks::Overview) -> Vec<PrefixRow> {
    let routers = &inspection.peering.routers;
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
            phase: view.phase,
            prefix,
            node: hop.map(name),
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

pub(super) fn run(flags: &ClusterFlags, output: Output) -> Result<Verdict> {
    let live = Live::read(flags, &[], None, true)?;
    let (inspection, unseen) = (&live.inspection, live.unseen());
    let (phase, routers) = (inspection.peering.phase, &inspection.peering.routers);
    let mut sessions: Vec<_> = routers
        .iter()
        .flat_map(|router| session_rows(&live, router))
        .collect();
    sessions.sort_by(|a, b| (&a.zone, &a.node, a.neighbor).cmp(&(&b.zone, &b.node, b.neighbor)));
    let networks: Vec<_> = inspection
        .networks
        .iter()
        .flat_map(|view| prefix_rows(inspection, view))
        .collect();
    let verdict = match phase {
        _ if unseen.iter().any(|(_, essential)| *essential) => Verdict::CouldNotTell,
        Some(Phase::Ready) if inspection.problems.is_empty() => Verdict::Well,
        _ => Verdict::Amiss,
    };
    // A phase worked out from half the picture is not the configuration's.
    let phase = phase.filter(|_| verdict != Verdict::CouldNotTell);
    let unseen: Vec<_> = unseen.into_iter().map(|(what, _)| what).collect();
    let warnings = warnings(inspection);
    let json = json!({
        "api": live.settings.api.to_string(), "phase": phase, "sessions": sessions, "networks": networks, "hostRoutes": inspection.host_routes,
        "problems": problems_json(&inspection.problems), "warnings": warnings, "unseen": unseen,
    });
    output.print(json, |screen| {
        let kind = live.settings.api.names().config_kind;
        match (phase, verdict) {
            (Some(phase), _) => screen.marked(
                if phase == Phase::Ready { GOOD } else { BAD },
                phase,
                format_args!(" ({kind}/cluster)"),
            ),
            (None, Verdict::CouldNotTell) => {
                screen.marked(DOUBTFUL, "Unknown", format_args!(" ({kind}/cluster)"))
            }
            (None, _) => screen.marked(
                BAD,
                "Not configured",
                format_args!(": there is no {kind} named cluster"),
            ),
        }
        if !sessions.is_empty() {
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
                sessions.iter().map(session_cells),
            );
        }
        if !networks.is_empty() {
            let tables = |row: &PrefixRow| {
                row.route_tables
                    .iter()
                    .map(RouteTableId::as_str)
                    .collect::<Vec<_>>()
                    .join(",")
            };
            let announcers = |row: &PrefixRow| few(row.announced_by.iter().flatten(), ",");
            let cells = |row: &PrefixRow| {
                [
                    row.routing.clone(),
                    cell(row.network.as_ref()),
                    cell(row.phase),
                    cell(row.prefix),
                    cell(row.node.as_ref()),
                    announcers(row),
                    tables(row),
                ]
            };
            screen.line("");
            screen.table(
                [
                    "ROUTING",
                    "NETWORK",
                    "PHASE",
                    "PREFIX",
                    "CARRIED BY",
                    "ANNOUNCED BY",
                    "ROUTE TABLES",
                ],
                networks.iter().map(cells),
            );
        }
        if !inspection.host_routes.is_empty() {
            screen.line("");
            screen.table(
                ["ROUTING", "NODE", "HOST ROUTES"],
                host_route_cells(inspection),
            );
        }
        if !(inspection.problems.is_empty() && warnings.is_empty() && unseen.is_empty()) {
            screen.line("");
        }
        screen.problems(&inspection.problems);
        for warning in &warnings {
            screen.marked(DOUBTFUL, "Warning: ", warning);
        }
        for what in &unseen {
            screen.marked(DOUBTFUL, "Could not see ", what);
        }
    })?;
    Ok(verdict)
}

fn warnings(inspection: &Inspection) -> Vec<String> {
    let peering = &inspection.peering;
    let quotas = peering.quotas.iter().map(ToString::to_string);
    let risks = peering
        .risks
        .iter()
        .map(|risk| format!("{risk}. {}", risk.remedy()));
    let waiting = peering
        .routers
        .iter()
        .filter_map(RouterNode::drain_obstacle);
    let waiting = waiting.map(|cause| cause.to_string());
    let host_routes = inspection.networks.iter().filter_map(|network| {
        let problems = network
            .host_routes
            .iter()
            .filter(|cause| cause.is_a_problem());
        let sentences: Vec<String> = problems.map(ToString::to_string).collect();
        (!sentences.is_empty())
            .then(|| format!("routing {}: {}", network.routing, sentences.join(" ")))
    });
    quotas
        .chain(risks)
        .chain(waiting)
        .chain(host_routes)
        .collect()
}

fn host_route_cells(inspection: &Inspection) -> impl Iterator<Item = [String; 3]> {
    let mut groups: BTreeMap<_, Vec<IpAddr>> = BTreeMap::new();
    for route in &inspection.host_routes {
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
