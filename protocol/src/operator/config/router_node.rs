//! The router nodes and their sessions, as the later steps see them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use super::observed::{DrainStage, Observed};
use crate::{
    Time,
    cloud::{Peer, PeerId, PeerSetId, RouteServerId, Zone},
    cluster::{Node, NodeName, SessionSettings},
    operator::messages::{DrainState, ForwardingState},
    status::{Cause, Ineligible},
};

#[derive(Debug, Default)]
pub(super) struct Routers {
    /// Whether the nodes have been listed. Until then there are none.
    pub are_listed: bool,
    pub nodes: Vec<RouterNode>,
    /// The nodes that forward without peering.
    pub forwarders: Vec<RouterNode>,
    /// The addresses of the nodes that would be routers, were their Machines not being deleted.
    pub departing: BTreeSet<Ipv4Addr>,
    pub evidence: SessionEvidence,
    /// Whether the cloud's listing began after our last change, has the routes if they can be seen,
    /// and has been taken in by the writers. `None` without a cloud.
    pub listing_is_current: Option<bool>,
    /// There are networks to announce, and the cloud has learned none of them from any node.
    pub nothing_is_announced: bool,
    /// The peers that a writer has been told to replace. They may go at any moment.
    pub being_replaced: BTreeSet<PeerId>,
}

/// Where the knowledge of the sessions comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum SessionEvidence {
    #[default]
    Unknown,
    PeerListing,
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
    /// Its Node is not Ready, or its instance is stopped.
    pub is_out_of_service: bool,
    /// The stored FRRConfigurations have it announce nothing.
    pub is_withdrawn: bool,
    /// It is known only after the drain step.
    pub(super) drain: DrainStage,
    pub ineligible: Option<Ineligible>,
    pub sessions: Vec<ExpectedSession>,
}

/// A session that a node should have, or still has.
#[derive(Clone, Debug)]
pub struct ExpectedSession {
    pub neighbor: IpAddr,
    /// `None` for a declared neighbor.
    pub peer_set: Option<PeerSetId>,
    pub server: Option<RouteServerId>,
    pub peer: Option<Peer>,
    /// `None`: nothing reports on it.
    pub up: Option<bool>,
    pub bfd_up: Option<bool>,
    pub announces: Announces,
    /// Its neighbor or route server has left the spec. It is kept until another session works.
    pub outgoing: bool,
    /// The cloud refuses to create its peer for lack of room.
    pub over_quota: bool,
}

/// Who learns the routes of a session. One node stands in for another only with the same audience,
/// since each route server has its own route tables and a session carries one address family.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Audience {
    pub server: Option<RouteServerId>,
    pub is_ipv6: bool,
}

/// How many of the prefixes that our nodes announce go out by way of one session.
/// Where routes cannot be seen, it is taken to be all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Announces {
    Nothing,
    Some,
    All,
}

impl Routers {
    pub fn with_forwarders(&self) -> impl Iterator<Item = &RouterNode> {
        self.nodes.iter().chain(&self.forwarders)
    }

    /// What a node announces to each audience, over the sessions that are up and will stay up under
    /// the settings that are `stored` for it.
    pub fn announced_by(
        &self,
        router: &RouterNode,
        stored: &SessionSettings,
    ) -> BTreeMap<Audience, Announces> {
        let fits = |peer: &Peer| {
            peer.options
                .is_none_or(|options| Some(options.asn) == stored.asn)
                && !self.being_replaced.contains(&peer.id)
        };
        let stays_up = |session: &&ExpectedSession| {
            session.is_up()
                && stored.neighbors.contains_key(&session.neighbor)
                && session.peer.as_ref().is_none_or(fits)
        };
        let mut announced = BTreeMap::new();
        for session in router.sessions.iter().filter(stays_up) {
            let most = announced
                .entry(session.audience())
                .or_insert(Announces::Nothing);
            if !self.nothing_is_announced && !router.is_withdrawn {
                *most = session.announces.max(*most);
            }
        }
        announced
    }

    /// The audiences that get every prefix from the node.
    pub fn served_by(&self, router: &RouterNode, stored: &SessionSettings) -> BTreeSet<Audience> {
        let announced = self.announced_by(router, stored).into_iter();
        announced
            .filter(|(_, announces)| *announces == Announces::All)
            .map(|(audience, _)| audience)
            .collect()
    }

    /// Whether any node in service, other than this one, can have a session with the audience.
    pub fn another_could_serve(&self, audience: &Audience, router: &RouterNode) -> bool {
        let mut others = self
            .nodes
            .iter()
            .filter(|other| other.name != router.name && !other.is_out_of_service);
        others.any(|other| {
            other.wanted_sessions().any(|session| {
                session.audience() == *audience
                    && other.can_bring_up(session)
                    && !session.over_quota
            })
        })
    }

    /// The time that the sessions and routes are known as of. `None` while they are not current.
    pub fn known_as_of(&self, observed: &Observed) -> Option<Time> {
        match self.listing_is_current {
            _ if self.evidence == SessionEvidence::Unknown => None,
            Some(is_current) => observed
                .cloud
                .view()?
                .listed
                .filter(|_| is_current && self.instances_are_read()),
            None => Some(observed.now),
        }
    }

    /// Whether the cloud has been asked about every node's instance.
    pub fn instances_are_read(&self) -> bool {
        self.with_forwarders()
            .all(|router| router.forwarding.is_some() || router.node.instance.is_none())
    }
}

impl RouterNode {
    pub(crate) fn new(name: &NodeName, node: &Arc<Node>) -> Self {
        Self {
            name: name.clone(),
            node: node.clone(),
            zone: node.zone(),
            address: None,
            forwarding: None,
            is_out_of_service: node.not_ready,
            is_withdrawn: false,
            drain: DrainStage::Unmarked,
            ineligible: None,
            sessions: Vec::new(),
        }
    }

    pub fn wanted_sessions(&self) -> impl Iterator<Item = &ExpectedSession> {
        self.sessions.iter().filter(|session| !session.outgoing)
    }

    pub fn drain_state(&self) -> DrainState {
        match self.drain {
            _ if self.is_withdrawn => DrainState::Drained,
            DrainStage::Unmarked => DrainState::Active,
            DrainStage::Held | DrainStage::Marked(_) | DrainStage::Blocked(_) => {
                DrainState::Waiting
            }
            DrainStage::Draining => DrainState::Draining,
        }
    }

    /// Why a marked node is not drained yet, as a sentence.
    pub fn drain_obstacle(&self) -> Option<Cause> {
        let name = vec![self.name.clone()];
        match self.drain {
            _ if self.is_withdrawn => None,
            DrainStage::Unmarked | DrainStage::Marked(_) => None,
            DrainStage::Held => Some(Cause::DrainHeld(name)),
            DrainStage::Blocked(_) => Some(Cause::DrainBlocked(name)),
            DrainStage::Draining => Some(Cause::Draining(name)),
        }
    }

    /// The audiences that it has a wanted session with just now.
    pub(super) fn audiences(&self) -> impl Iterator<Item = Audience> {
        let up = self.wanted_sessions().filter(|session| session.is_up());
        up.map(ExpectedSession::audience)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.drain == DrainStage::Draining
    }

    /// Whether the session does all that is asked of it. A drained node's only has to be up.
    pub(super) fn can_rely_on(&self, session: &ExpectedSession) -> bool {
        session.is_up() && (session.announces == Announces::All || self.is_withdrawn)
    }

    /// Whether a rollout can bring the session up. One that it cannot must hold up no other node.
    pub(super) fn can_bring_up(&self, session: &ExpectedSession) -> bool {
        match &session.peer {
            Some(peer) => !peer.is_foreign(),
            None => !matches!(self.forwarding, Some(ForwardingState::Failed(_))),
        }
    }

    /// Whether it is known to drop traffic, and to go on doing so. A session would then draw traffic
    /// away from nodes that can forward it.
    pub(super) fn cannot_forward(&self) -> bool {
        matches!(&self.forwarding, Some(ForwardingState::Failed(failure)) if failure.is_about_the_request())
    }

    pub(super) fn hostname(&self) -> String {
        self.node.hostname(&self.name).to_owned()
    }

    /// Whether too little is known of it to say which peers are its own. Such a node keeps its peers,
    /// and any other that is ineligible loses them.
    pub(super) fn is_in_doubt(&self) -> bool {
        match &self.ineligible {
            None => self.address.is_none() && self.sessions.is_empty(),
            // The cloud stops listing an instance some time after it is terminated.
            Some(Ineligible::NoInstance(_)) => !self.node.not_ready,
            Some(
                Ineligible::NoEndpoint(_)
                | Ineligible::NoEndpointInSubnet(_)
                | Ineligible::GroupsClash(_)
                | Ineligible::Terminated(_)
                | Ineligible::AddressNotForwarding(_),
            ) => false,
            Some(
                Ineligible::NoAddress
                | Ineligible::NoZone
                | Ineligible::NoProviderId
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
            server: None,
            peer: None,
            up: None,
            bfd_up: None,
            announces: Announces::All,
            outgoing: false,
            over_quota: false,
        }
    }

    pub(super) fn audience(&self) -> Audience {
        Audience {
            server: self.server.clone(),
            is_ipv6: self.neighbor.is_ipv6(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.up == Some(true)
    }
}
