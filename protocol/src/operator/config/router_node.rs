//! The router nodes and their sessions, as the later steps see them.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use crate::{
    bgp::Asn,
    cloud::{Peer, PeerId, PeerSetId, Zone},
    cluster::{Node, NodeName},
    labels::{Labels, selects},
    operator::messages::ForwardingState,
    status::Ineligible,
};

#[derive(Debug, Default)]
pub(super) struct Routers {
    /// Whether the nodes have been listed. Until then there are none.
    pub are_listed: bool,
    pub nodes: Vec<RouterNode>,
    /// The nodes that forward without peering.
    pub forwarders: Vec<RouterNode>,
    pub evidence: SessionEvidence,
    /// The peers that a writer has been told to replace. They may go at any moment.
    pub being_replaced: BTreeSet<PeerId>,
}

/// Where the knowledge of the sessions comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum SessionEvidence {
    #[default]
    Unknown,
    PeerListing {
        /// It began after our last change, and the writers have taken in what is desired.
        is_current: bool,
    },
    SessionStates,
    /// Nothing reports on sessions, and nothing will.
    NoSource,
}

#[derive(Clone, Debug)]
pub struct RouterNode {
    pub name: NodeName,
    pub node: Arc<Node>,
    pub zone: Option<Zone>,
    /// The address that it peers from.
    pub address: Option<Ipv4Addr>,
    /// `None`: not read yet, or there is no cloud.
    pub forwarding: Option<ForwardingState>,
    pub ineligible: Option<Ineligible>,
    pub sessions: Vec<ExpectedSession>,
}

/// A session that a node should have, or still has.
#[derive(Clone, Debug)]
pub struct ExpectedSession {
    pub neighbor: IpAddr,
    /// `None` for a declared neighbor.
    pub peer_set: Option<PeerSetId>,
    pub peer: Option<Peer>,
    /// `None`: nothing reports on it.
    pub up: Option<bool>,
    pub bfd_up: Option<bool>,
    /// Its route server has left the spec. It is kept until the node has another session.
    pub outgoing: bool,
    /// The cloud refuses to create its peer for lack of room.
    pub over_quota: bool,
}

impl Routers {
    pub fn selected_by<'a>(&'a self, selector: &'a Labels) -> impl Iterator<Item = &'a RouterNode> {
        self.nodes
            .iter()
            .filter(|router| selects(selector, &router.node.labels))
    }

    pub fn with_forwarders(&self) -> impl Iterator<Item = &RouterNode> {
        self.nodes.iter().chain(&self.forwarders)
    }

    /// Whether the cloud has been asked about every node's instance.
    pub fn instances_are_read(&self) -> bool {
        self.with_forwarders()
            .all(|router| router.forwarding.is_some() || router.node.instance.is_none())
    }

    /// Whether the session is up with this local ASN, and is not about to be dropped.
    pub fn is_up_with(&self, session: &ExpectedSession, asn: Asn) -> bool {
        if self.evidence == SessionEvidence::NoSource {
            return true;
        }
        let is_usable = |peer: &Peer| {
            peer.options.is_none_or(|options| options.asn == asn)
                && !self.being_replaced.contains(&peer.id)
        };
        session.is_up() && session.peer.as_ref().is_none_or(is_usable)
    }
}

impl RouterNode {
    pub(super) fn new(name: &NodeName, node: &Arc<Node>) -> Self {
        Self {
            name: name.clone(),
            node: node.clone(),
            zone: node.zone(),
            address: None,
            forwarding: None,
            ineligible: None,
            sessions: Vec::new(),
        }
    }

    pub fn wanted_sessions(&self) -> impl Iterator<Item = &ExpectedSession> {
        self.sessions.iter().filter(|session| !session.outgoing)
    }

    /// Whether a rollout can bring the session up. One that it cannot must hold up no other node.
    pub(super) fn can_bring_up(&self, session: &ExpectedSession) -> bool {
        match &session.peer {
            Some(peer) => !peer.is_foreign(),
            None => !matches!(self.forwarding, Some(ForwardingState::Failed(_))),
        }
    }

    /// Whether too little is known of it to say which peers are its own.
    pub(super) fn is_in_doubt(&self) -> bool {
        match &self.ineligible {
            None => self.address.is_none() && self.sessions.is_empty(),
            Some(Ineligible::NoEndpoint(_) | Ineligible::GroupsClash(_)) => false,
            Some(
                Ineligible::NoAddress
                | Ineligible::NoZone
                | Ineligible::NoProviderId
                | Ineligible::NoInstance(_)
                | Ineligible::NoPrimaryAddress,
            ) => true,
        }
    }
}

impl ExpectedSession {
    pub(super) fn new(neighbor: IpAddr) -> Self {
        Self {
            neighbor,
            peer_set: None,
            peer: None,
            up: None,
            bfd_up: None,
            outgoing: false,
            over_quota: false,
        }
    }

    pub fn is_up(&self) -> bool {
        self.up == Some(true)
    }
}
