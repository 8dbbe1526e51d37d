//! How the stand-ins behave, and what can be made to go wrong. By default nothing does.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use peerkeeper_protocol::bgp::Asn;
use peerkeeper_protocol::cluster::NodeName;
use peerkeeper_protocol::model::rules::merge::Release;
use peerkeeper_protocol::model::rules::session_states::POLL_INTERVAL;

use crate::sandbox::SPEED_UP;

#[derive(Clone, Debug)]
pub struct Knobs {
    /// Whose frr-k8s merges and admits the FRRConfigurations.
    pub release: Release,
    /// How often frr-k8s refreshes its BGPSessionStates.
    pub session_poll: Duration,
    /// Nodes that send and receive nothing. Nobody is told.
    pub dead_nodes: BTreeSet<NodeName>,
    /// Nodes and neighbors between which no packet passes.
    pub broken_sessions: BTreeSet<(NodeName, IpAddr)>,
    /// Local ASNs with which no session comes up.
    pub broken_asns: BTreeSet<Asn>,
    /// Local ASNs with which sessions come up and announce nothing, as FRR 10.3 does after a change of ASN.
    pub asns_without_routes: BTreeSet<Asn>,
    /// Whether BFD's UDP ports are closed.
    pub bfd_is_blocked: bool,
    /// Nodes on which FRR fails to reload, with its message.
    pub failed_reloads: BTreeMap<NodeName, String>,
    /// ClusterUserDefinedNetworks that OVN refuses, with its message.
    pub refused_networks: BTreeMap<String, String>,
    /// The message with which OVN refuses every RouteAdvertisements.
    pub advertisement_refusal: Option<String>,
}

impl Default for Knobs {
    fn default() -> Self {
        Self {
            // The stricter of the two.
            release: Release::UpTo4_22,
            session_poll: POLL_INTERVAL / SPEED_UP,
            dead_nodes: BTreeSet::new(),
            broken_sessions: BTreeSet::new(),
            broken_asns: BTreeSet::new(),
            asns_without_routes: BTreeSet::new(),
            bfd_is_blocked: false,
            failed_reloads: BTreeMap::new(),
            refused_networks: BTreeMap::new(),
            advertisement_refusal: None,
        }
    }
}
