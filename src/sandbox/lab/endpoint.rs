//! A route server endpoint: a BGP speaker with one neighbor for each of its peers in EC2.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use anyhow::Result;
use peerkeeper_protocol::bgp::Asn;
use peerkeeper_protocol::cloud::PeerId;
use tokio::sync::watch;

use super::frr::{Frr, POLL, Role};
use super::vpc::{VPC_ASN, Vpc, gateway_of};
use crate::sandbox::bgp::{BfdState, BgpState};
use crate::sandbox::ec2::PeerSession;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct EndpointSetup {
    pub(super) asn: Asn,
    pub(super) peers: Peers,
}

type Peers = BTreeMap<Ipv4Addr, PeerSetup>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PeerSetup {
    pub(super) id: PeerId,
    pub(super) asn: Asn,
    pub(super) bfd: bool,
}

/// The sessions that are established.
pub(super) type EndpointReport = BTreeMap<PeerId, PeerSession>;

/// Runs the endpoint until the sender of `setups` is dropped.
pub(super) async fn run(
    vpc: Arc<Vpc>,
    address: Ipv4Addr,
    mut setups: watch::Receiver<EndpointSetup>,
    reports: watch::Sender<EndpointReport>,
) -> Result<()> {
    let host = vpc.add_host(&address.to_string(), address).await?;
    let frr = Frr::start(host, &vpc.system, Role::Listens).await?;
    let asn = setups.borrow().asn;
    frr.configure(&base_config(address, asn)).await?;

    let mut peers = Peers::new();
    loop {
        let wanted = setups.borrow_and_update().peers.clone();
        if wanted != peers {
            frr.configure(&peer_changes(asn, &peers, &wanted)).await?;
            peers = wanted;
        }
        reports.send_replace(report(&frr, &peers).await?);
        if let Ok(Err(_closed)) = tokio::time::timeout(POLL, setups.changed()).await {
            return frr.stop_bgp();
        }
    }
}

/// It waits to be dialled, announces nothing to the nodes, and hands their routes to the VPC unchanged.
fn base_config(address: Ipv4Addr, asn: Asn) -> Vec<String> {
    let gateway = gateway_of(address);
    vec![
        "ip nht resolve-via-default".to_owned(),
        "route-map nothing deny 1".to_owned(),
        format!("router bgp {asn}"),
        format!("bgp router-id {address}"),
        "no bgp ebgp-requires-policy".to_owned(),
        "neighbor nodes peer-group".to_owned(),
        "neighbor nodes passive".to_owned(),
        format!("neighbor {gateway} remote-as {VPC_ASN}"),
        format!("neighbor {gateway} timers connect 1"),
        "address-family ipv4 unicast".to_owned(),
        "neighbor nodes route-map nothing out".to_owned(),
        format!("neighbor {gateway} attribute-unchanged next-hop"),
    ]
}

/// A peer cannot be edited, so one that differs in anything, even only its ID, gets a new session.
fn peer_changes(asn: Asn, old: &Peers, new: &Peers) -> Vec<String> {
    let mut lines = vec![format!("router bgp {asn}")];
    for (address, _) in old
        .iter()
        .filter(|(address, peer)| new.get(address) != Some(peer))
    {
        lines.push(format!("no neighbor {address}"));
    }
    for (address, peer) in new
        .iter()
        .filter(|(address, peer)| old.get(address) != Some(peer))
    {
        lines.push(format!("neighbor {address} remote-as {}", peer.asn));
        lines.push(format!("neighbor {address} peer-group nodes"));
        if peer.bfd {
            lines.push(format!("neighbor {address} bfd"));
        }
    }
    lines
}

async fn report(frr: &Frr, peers: &Peers) -> Result<EndpointReport> {
    let sessions = frr.sessions().await?;
    let mut received = frr.received_prefixes().await?;
    let mut report = EndpointReport::new();
    for (&address, peer) in peers {
        let address = IpAddr::V4(address);
        if let Some(status) = sessions
            .get(&address)
            .filter(|status| status.bgp == BgpState::Established)
        {
            let prefixes = received.remove(&address).unwrap_or_default();
            report.insert(
                peer.id.clone(),
                PeerSession {
                    bfd_up: status.bfd == BfdState::Up,
                    prefixes,
                },
            );
        }
    }
    Ok(report)
}
