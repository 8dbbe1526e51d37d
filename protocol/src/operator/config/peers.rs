//! Which peers each endpoint should have, and which it may lose.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use super::{cloud::Cloud, roster::Member};
use crate::{
    cloud::{EndpointId, PEERS_PER_ENDPOINT, PEERS_PER_PREFIX, PeerId, PeerOptions, Topology},
    operator::{
        endpoint::{Orders, Prune, Seat},
        forwarding::Check,
    },
    status::Quota,
};

pub(super) struct Peers<'a> {
    pub topology: &'a Topology,
    pub cloud: &'a Cloud,
    pub members: &'a [Member],
    /// What each member's peers should be like, in the same order. `None`: it gets no new ones.
    pub options: Vec<Option<PeerOptions>>,
    pub replace: BTreeSet<PeerId>,
    /// Addresses that were seen to be a router node's, and no longer are.
    pub departed: &'a BTreeSet<Ipv4Addr>,
    /// Whether enough is known to delete anything.
    pub prune: bool,
}

impl Peers<'_> {
    /// Every address that may be the node's.
    fn addresses(&self, member: &Member) -> Vec<Ipv4Addr> {
        let primary = member
            .node
            .instance
            .as_ref()
            .and_then(|id| self.cloud.checks.get(id)?.1);
        member
            .node
            .addresses
            .iter()
            .copied()
            .chain(primary)
            .collect()
    }

    pub fn orders(&self, id: &EndpointId) -> Orders {
        let endpoint = self.topology.endpoints.get(id);
        let available = self.topology.available().any(|endpoint| endpoint.id == id);
        let dropped =
            endpoint.is_some_and(|endpoint| !self.topology.servers.contains_key(&endpoint.server));
        let zone = endpoint.and_then(|endpoint| endpoint.zone.as_ref());

        let (mut seats, mut spared, mut anonymous) =
            (BTreeMap::<Ipv4Addr, Seat>::new(), BTreeSet::new(), false);
        for (member, options) in self.members.iter().zip(&self.options) {
            let link = member
                .links
                .iter()
                .find(|link| link.endpoint.as_ref() == Some(id));
            if let (Some(address), Some(options), Some(false)) =
                (member.address, *options, link.map(|link| link.outgoing))
            {
                let forwards = matches!(member.check, Some(Check::Off | Check::TurnedOff));
                // A replacement may have the address of a node that is still listed; no peer until both forward.
                seats
                    .entry(address)
                    .or_insert(Seat {
                        node: member.name.clone(),
                        options,
                        forwards,
                    })
                    .forwards &= forwards;
            } else if link.is_some() || member.is_in_doubt() || !(available || dropped) {
                let addresses = self.addresses(member);
                let may_be_here =
                    member.zone.is_none() || zone.is_none() || member.zone.as_ref() == zone;
                anonymous |=
                    addresses.is_empty() && may_be_here && member.check != Some(Check::NoInstance);
                spared.extend(addresses);
            }
        }
        let prune = match (self.prune, anonymous) {
            (false, _) => Prune::default(),
            (true, true) => Prune::Only(self.departed.difference(&spared).copied().collect()),
            (true, false) => Prune::AllBut(spared),
        };
        let replace = self
            .cloud
            .peers(id)
            .iter()
            .map(|peer| &peer.id)
            .filter(|peer| self.replace.contains(peer))
            .cloned()
            .collect();
        Orders {
            seats,
            prune,
            replace,
        }
    }

    pub fn quotas(&self) -> Vec<Quota> {
        let (mut quotas, mut announcing) = (Vec::new(), BTreeMap::new());
        for endpoint in self.topology.available() {
            let here = self.members.iter().filter(|member| {
                member
                    .wanted_links()
                    .any(|link| link.endpoint.as_ref() == Some(endpoint.id))
            });
            let mut addresses: BTreeSet<Ipv4Addr> =
                here.filter_map(|member| member.address).collect();
            *announcing.entry(endpoint.server).or_insert(0) += addresses.len();
            let strangers = self
                .cloud
                .peers(endpoint.id)
                .iter()
                .filter(|peer| peer.state.is_alive() && !peer.tenure.is_ours());
            addresses.extend(strangers.map(|peer| peer.address));
            quotas.extend(
                (addresses.len() > PEERS_PER_ENDPOINT)
                    .then(|| Quota::Endpoint(endpoint.id.clone(), addresses.len())),
            );
        }
        quotas.extend(
            announcing
                .into_iter()
                .filter(|(_, peers)| *peers > PEERS_PER_PREFIX)
                .map(|(server, peers)| Quota::Prefix(server.clone(), peers)),
        );
        quotas
    }
}
