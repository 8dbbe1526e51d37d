//! A node's merged FRRConfigurations as `frr.conf`, in the shape that frr-k8s gives it.

use std::net::IpAddr;

use peerkeeper_protocol::cluster::NodeName;
use peerkeeper_protocol::model::rules::frr_spec::{BfdProfile, Seconds};
use peerkeeper_protocol::model::rules::merge::{MergedNeighbor, MergedRouter, NodeConfig};

use super::SPEED_UP;

/// FRR 8 dials a neighbor that refused it again after two minutes.
const CONNECT_TIME: Seconds = Seconds(120 / SPEED_UP as i64);

/// Routers in other VRFs are left out, because the lab's nodes have no VRF devices.
pub(super) fn render(node: &NodeName, config: &NodeConfig) -> String {
    let mut lines = vec![
        format!("hostname {node}"),
        "ip nht resolve-via-default".to_owned(),
    ];
    if let Some(router) = config.default_router() {
        for (&address, neighbor) in &router.neighbors {
            lines.extend(policies(address, neighbor));
        }
        lines.extend(bgp(router));
    }
    if !config.bfd_profiles.is_empty() {
        lines.push("bfd".to_owned());
        lines.extend(config.bfd_profiles.values().flat_map(bfd_profile));
        lines.push("exit".to_owned());
    }
    lines.extend(config.raw.iter().map(|raw| raw.raw_config.clone()));
    lines.join("\n") + "\n"
}

fn policies(address: IpAddr, neighbor: &MergedNeighbor) -> Vec<String> {
    let ip = if address.is_ipv4() { "ip" } else { "ipv6" };
    let list = format!("{address}-allowed");
    let mut entries: Vec<String> = (neighbor.advertised.iter())
        .filter(|prefix| prefix.addr().is_ipv4() == address.is_ipv4())
        .map(|prefix| format!("permit {prefix}"))
        .collect();
    if entries.is_empty() {
        entries.push("deny any".to_owned());
    }
    let mut lines = Vec::new();
    for (sequence, entry) in (1..).zip(entries) {
        lines.push(format!("{ip} prefix-list {list} seq {sequence} {entry}"));
    }
    let inbound = if neighbor.receives_all {
        "permit"
    } else {
        "deny"
    };
    lines.extend([
        format!("route-map {address}-out permit 1"),
        format!(" match {ip} address prefix-list {list}"),
        "exit".to_owned(),
        format!("route-map {address}-in {inbound} 1"),
        "exit".to_owned(),
    ]);
    lines
}

fn bgp(router: &MergedRouter) -> Vec<String> {
    let mut lines = vec![
        format!("router bgp {}", router.asn),
        " no bgp ebgp-requires-policy".to_owned(),
        " no bgp network import-check".to_owned(),
        " no bgp default ipv4-unicast".to_owned(),
    ];
    lines.extend(router.id.map(|id| format!(" bgp router-id {id}")));
    for (address, neighbor) in &router.neighbors {
        lines.extend(
            session_settings(neighbor)
                .iter()
                .map(|setting| format!(" neighbor {address} {setting}")),
        );
    }
    for (family, is_ipv4) in [("ipv4", true), ("ipv6", false)] {
        let mut body = Vec::new();
        for prefix in router
            .prefixes
            .iter()
            .filter(|prefix| prefix.addr().is_ipv4() == is_ipv4)
        {
            body.push(format!("  network {prefix}"));
        }
        for address in router
            .neighbors
            .keys()
            .filter(|address| address.is_ipv4() == is_ipv4)
        {
            body.push(format!("  neighbor {address} activate"));
            body.push(format!("  neighbor {address} route-map {address}-in in"));
            body.push(format!("  neighbor {address} route-map {address}-out out"));
        }
        if !body.is_empty() {
            lines.push(format!(" address-family {family} unicast"));
            lines.extend(body);
            lines.push(" exit-address-family".to_owned());
        }
    }
    lines.push("exit".to_owned());
    lines
}

fn session_settings(neighbor: &MergedNeighbor) -> Vec<String> {
    let session = &neighbor.session;
    let mut settings = Vec::new();
    settings.extend(session.asn.map(|asn| format!("remote-as {asn}")));
    settings.extend(session.dynamic_asn.map(|kind| format!("remote-as {kind}")));
    settings.extend(
        session
            .local_asn
            .map(|asn| format!("local-as {asn} no-prepend replace-as")),
    );
    settings.extend(session.port.map(|port| format!("port {port}")));
    settings.extend(
        session
            .source
            .as_ref()
            .map(|source| format!("update-source {source}")),
    );
    settings.extend(
        session
            .password
            .as_ref()
            .map(|password| format!("password {password}")),
    );
    if session.ebgp_multi_hop {
        settings.push("ebgp-multihop 255".to_owned());
    }
    if let (Some(Seconds(keepalive)), Some(Seconds(hold))) =
        (session.keepalive_time, session.hold_time)
    {
        settings.push(format!("timers {keepalive} {hold}"));
    }
    settings.push(format!(
        "timers connect {}",
        session.connect_time.unwrap_or(CONNECT_TIME).0
    ));
    if neighbor.uses_bfd() {
        settings.push("bfd".to_owned());
        settings.push(format!("bfd profile {}", session.bfd_profile));
    }
    settings
}

fn bfd_profile(profile: &BfdProfile) -> Vec<String> {
    let mut lines = vec![format!(" profile {}", profile.name)];
    lines.extend(
        profile
            .receive_interval
            .map(|interval| format!("  receive-interval {interval}")),
    );
    lines.extend(
        profile
            .transmit_interval
            .map(|interval| format!("  transmit-interval {interval}")),
    );
    lines.extend(
        profile
            .detect_multiplier
            .map(|multiplier| format!("  detect-multiplier {multiplier}")),
    );
    lines.push(" exit".to_owned());
    lines
}
