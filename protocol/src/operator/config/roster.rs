//! The router nodes, and the sessions that each should have.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use super::{cloud::Cloud, observations::Observations};
use crate::{
    api::{ConfigSpec, Group},
    bgp::Neighbor,
    cloud::{EndpointId, Peer, State, Tenure, Topology, Zone},
    cluster::{self, Node, NodeName},
    labels::{Labels, selects},
    operator::{endpoint::best, forwarding::Check},
    runtime::Availability,
    status::Unserved,
};

/// One session that a node should have, or still has.
#[derive(Clone, Debug)]
pub struct Link {
    pub neighbor: IpAddr,
    pub endpoint: Option<EndpointId>,
    pub peer: Option<Peer>,
    /// `None`: nothing reports on it.
    pub up: Option<bool>,
    pub bfd_up: Option<bool>,
    /// On a route server that has left the spec. It is kept until the node has a session on one that has not.
    pub outgoing: bool,
    /// AWS refuses to create its peer for want of room.
    pub over_quota: bool,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: NodeName,
    pub node: Arc<Node>,
    pub zone: Option<Zone>,
    pub address: Option<Ipv4Addr>,
    /// `None`: not read, or there is no cloud.
    pub check: Option<Check>,
    pub unserved: Option<Unserved>,
    pub links: Vec<Link>,
}

impl Member {
    pub(super) fn new(name: &NodeName, node: &Arc<Node>) -> Self {
        Self {
            name: name.clone(),
            node: node.clone(),
            zone: node.zone(),
            address: None,
            check: None,
            unserved: None,
            links: Vec::new(),
        }
    }

    pub fn wanted_links(&self) -> impl Iterator<Item = &Link> {
        self.links.iter().filter(|link| !link.outgoing)
    }

    /// Whether a rollout can bring this link up. One that it cannot must hold up no other node.
    pub(super) fn can_mend(&self, link: &Link) -> bool {
        match &link.peer {
            Some(peer) => !matches!(peer.tenure, Tenure::Foreign(_)),
            None => !matches!(self.check, Some(Check::Stuck(_))),
        }
    }

    /// Whether too little is known of it to say which peers are its own.
    pub(super) fn is_in_doubt(&self) -> bool {
        match &self.unserved {
            Some(Unserved::NoEndpoint(_) | Unserved::GroupsClash(_)) => false,
            Some(_) => true,
            None => self.address.is_none() && self.links.is_empty(),
        }
    }
}

/// The router selector, overlaid by a group's.
pub(super) fn overlay(routers: &Labels, group: &Labels) -> Labels {
    routers
        .iter()
        .chain(group)
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// The first neighbor that two groups give different settings.
pub(super) fn disagreement(a: &[Neighbor], b: &[Neighbor]) -> Option<IpAddr> {
    a.iter()
        .find(|ours| {
            b.iter()
                .any(|theirs| theirs.address == ours.address && theirs != *ours)
        })
        .map(|neighbor| neighbor.address)
}

pub(super) fn declared(spec: &ConfigSpec, groups: &[Group], seen: &Observations) -> Vec<Member> {
    let selectors: Vec<Labels> = groups
        .iter()
        .map(|group| overlay(&spec.routers, &group.selector))
        .collect();
    let mut sessions = BTreeMap::new();
    for session in seen
        .sessions
        .values()
        .filter(|_| *seen.availability(&cluster::SESSIONS) == Availability::Listed)
    {
        // Brief duplicates occur, and the one that is established is the true one.
        let best = sessions
            .entry((&session.node, session.peer))
            .or_insert(session);
        *best = if session.established { session } else { *best };
    }
    let member = |(name, node): (&NodeName, &Arc<Node>)| {
        let own: Vec<&Group> = groups
            .iter()
            .zip(&selectors)
            .filter(|(_, selector)| selects(selector, &node.labels))
            .map(|(group, _)| group)
            .collect();
        let mut member = Member::new(name, node);
        member.address = node.addresses.first().copied();
        let mut pairs = own.iter().flat_map(|a| own.iter().map(move |b| (a, b)));
        member.unserved = pairs
            .find_map(|(a, b)| disagreement(&a.neighbors, &b.neighbors))
            .map(Unserved::GroupsClash);
        for neighbor in own
            .iter()
            .flat_map(|group| &group.neighbors)
            .map(|neighbor| neighbor.address)
        {
            if member.links.iter().all(|link| link.neighbor != neighbor) {
                let session = sessions.get(&(name, neighbor));
                let (up, bfd_up) = (
                    session.map(|session| session.established),
                    session.and_then(|session| session.bfd_up),
                );
                member.links.push(Link {
                    neighbor,
                    endpoint: None,
                    peer: None,
                    up,
                    bfd_up,
                    outgoing: false,
                    over_quota: false,
                });
            }
        }
        (!own.is_empty() || selects(&spec.routers, &node.labels)).then_some(member)
    };
    seen.nodes.iter().filter_map(member).collect()
}

pub(super) fn discovered(spec: &ConfigSpec, seen: &Observations, cloud: &Cloud) -> Vec<Member> {
    let routers = seen
        .nodes
        .iter()
        .filter(|(_, node)| selects(&spec.routers, &node.labels));
    let members = routers.map(|(name, node)| {
        let mut member = Member::new(name, node);
        let read = node.instance.as_ref().and_then(|id| cloud.checks.get(id));
        let primary = read.and_then(|(_, address)| *address);
        member.check = read.map(|(check, _)| check.clone());
        member.address = match node.addresses.as_slice() {
            [only] => Some(*only),
            several => primary.filter(|primary| several.contains(primary)),
        };
        member.unserved = match (&node.instance, &member.check) {
            _ if node.addresses.is_empty() => Some(Unserved::NoAddress),
            _ if member.zone.is_none() => Some(Unserved::NoZone),
            (None, _) => Some(Unserved::NoProviderId),
            (Some(id), Some(Check::NoInstance)) => Some(Unserved::NoInstance(id.clone())),
            (_, Some(_)) if member.address.is_none() => Some(Unserved::NoPrimaryAddress),
            _ => None,
        };
        if let (Some(topology), None) = (cloud.topology(), &member.unserved) {
            link(&mut member, topology, cloud);
        }
        member
    });
    members.collect()
}

fn link(member: &mut Member, topology: &Topology, cloud: &Cloud) {
    let (Some(zone), Some(address)) = (&member.zone, member.address) else {
        return;
    };
    let link = |endpoint: &EndpointId, neighbor: Ipv4Addr, outgoing| {
        let here = || {
            cloud
                .peers(endpoint)
                .iter()
                .filter(|peer| peer.address == address)
        };
        // The session is the node's, even if a stranger's twin of our peer carries it.
        let (peer, up) = (
            best(here(), None).cloned(),
            cloud.peers_known().then(|| here().any(Peer::is_up)),
        );
        let bfd_up = peer.as_ref().and_then(|peer| peer.bfd_up);
        let over_quota = cloud.is_over_quota(endpoint, address);
        Link {
            neighbor: neighbor.into(),
            endpoint: Some(endpoint.clone()),
            peer,
            up,
            bfd_up,
            outgoing,
            over_quota,
        }
    };
    member.links = topology
        .available()
        .filter(|endpoint| endpoint.zone == zone)
        .map(|endpoint| link(endpoint.id, endpoint.address, false))
        .collect();
    if member.links.is_empty() {
        member.unserved = Some(Unserved::NoEndpoint(zone.clone()));
    }

    let successor_coming = !member.links.is_empty()
        || topology
            .pending()
            .any(|endpoint| endpoint.zone.as_ref() == Some(zone));
    let moved = cloud.is_recent() && member.links.iter().any(|link| link.up == Some(true));
    if successor_coming && !moved {
        let outgoing = topology
            .endpoints
            .iter()
            .filter(|(_, endpoint)| !topology.servers.contains_key(&endpoint.server));
        let links = outgoing.filter_map(|(id, endpoint)| Some(link(id, endpoint.address?, true)));
        let works = |peer: &Peer| {
            peer.tenure.is_ours()
                && peer.state == State::Available
                && (peer.bgp_up || !cloud.is_recent())
        };
        let lingering: Vec<Link> = links
            .filter(|link| link.peer.as_ref().is_some_and(works))
            .collect();
        member.links.extend(lingering);
    }
}
