//! What a router's status says about each prefix.

use std::{collections::BTreeSet, net::Ipv4Addr};

use ipnet::IpNet;

use super::wire;
use crate::cloud::{Announcements, Peer, Route, RouteTableId, Routes};

/// `routers` has the addresses of our nodes, whoever owns their peers.
pub(super) fn read(
    status: &wire::Status,
    network: &RouteTableId,
    peers: &[Peer],
    routers: &BTreeSet<Ipv4Addr>,
) -> (Routes, Announcements) {
    let ours: Vec<&Peer> = peers
        .iter()
        .filter(|peer| peer.is_ours() || routers.contains(&peer.address))
        .collect();
    let is_ours = |hop: Ipv4Addr| ours.iter().any(|peer| peer.address == hop);

    let mut candidates = Vec::new();
    for (prefix, hop, route) in paths(&status.best_routes) {
        let rejected = |reason: &str| Route::Rejected {
            table: network.clone(),
            reason: reason.into(),
        };
        let next_hop = Some(hop).filter(|hop| !hop.is_unspecified());
        let (rank, route) = match (route.route_status.as_str(), is_ours(hop)) {
            ("DROPPED", true) => (
                2,
                rejected(
                    "DROPPED, as the region's quota of dynamic routes is full. Raise it, or advertise fewer prefixes.",
                ),
            ),
            ("INACTIVE", true) => (
                2,
                rejected("INACTIVE. Check that no subnet of the network overlaps it."),
            ),
            ("DROPPED" | "INACTIVE", false) => continue,
            (_, true) => (
                0,
                Route::Installed {
                    next_hop,
                    tables: vec![network.clone()],
                    rejected: Vec::new(),
                },
            ),
            (_, false) => (1, Route::Elsewhere(next_hop)),
        };
        candidates.push((prefix, rank, hop, route));
    }
    for (prefix, hop, _) in
        paths(&status.best_routes_for_router).filter(|(_, hop, _)| is_ours(*hop))
    {
        candidates.push((prefix, 3, hop, Route::Learned));
    }
    // GCP installs every equal path. Of all paths, the route is the one that tells the user most.
    candidates.sort_by_key(|(prefix, rank, hop, _)| (*prefix, *rank, *hop));
    let mut routes = Routes::new();
    for (prefix, .., route) in candidates {
        routes.entry(prefix).or_insert(route);
    }

    let all = paths(&status.best_routes).chain(paths(&status.best_routes_for_router));
    let announcements = all.flat_map(|(prefix, hop, _)| {
        let carriers = ours
            .iter()
            .filter(move |peer| peer.address == hop && peer.is_up());
        carriers.map(move |peer| (peer.id.clone(), prefix))
    });
    (routes, announcements.collect())
}

fn paths(routes: &[wire::Route]) -> impl Iterator<Item = (IpNet, Ipv4Addr, &wire::Route)> {
    routes.iter().filter_map(|route| {
        Some((
            route.dest_range.parse().ok()?,
            wire::address(&route.next_hop_ip),
            route,
        ))
    })
}
