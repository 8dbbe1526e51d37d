//! Step 6: which peers each set should have, and which it may lose.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use super::{
    frr::FrrWrites,
    group::Group,
    observed::Observed,
    replacement,
    router_node::{RouterNode, Routers, SessionEvidence},
};
use crate::{
    api::ConfigSpec,
    cloud::{Capabilities, PeerId, PeerOptions, PeerSet, PeerSetId, SetState},
    cluster::{FRR_CONFIGURATIONS, NodeName},
    operator::messages::{DesiredPeer, DesiredPeers, ForwardingState, Prune},
    status::Quota,
};

pub(super) struct Inputs<'a> {
    pub observed: &'a Observed<'a>,
    pub spec: &'a ConfigSpec,
    pub routers: &'a Routers,
    pub groups: &'a [Group],
    pub frr: &'a FrrWrites,
    /// Whether enough is known to delete anything.
    pub may_prune: bool,
}

#[derive(Default)]
pub(super) struct CloudPlan {
    /// `None` without a cloud, and until enough is known to plan the peers.
    pub peers: Option<BTreeMap<PeerSetId, DesiredPeers>>,
    /// For each router that may get new peers, what they should be like just now.
    pub options: BTreeMap<NodeName, PeerOptions>,
    pub quotas: Vec<Quota>,
    /// The router node that each peer's address was last seen on.
    pub addresses: BTreeMap<Ipv4Addr, NodeName>,
}

pub(super) fn plan(inputs: &Inputs, sets: Option<&[PeerSet]>) -> CloudPlan {
    let Inputs {
        observed, routers, ..
    } = inputs;
    let mut plan = CloudPlan {
        addresses: observed.memory.routers.clone(),
        ..CloudPlan::default()
    };
    let Some(capabilities) = inputs.spec.capabilities() else {
        return plan;
    };
    for router in &routers.nodes {
        if let Some(options) = inputs.options(router) {
            plan.options.insert(router.name.clone(), options);
        }
    }
    let is_known =
        routers.evidence != SessionEvidence::Unknown && observed.is_known(&FRR_CONFIGURATIONS);
    let Some(sets) = sets.filter(|_| is_known) else {
        return plan;
    };

    let peered: BTreeSet<_> = observed
        .cloud
        .our_peers()
        .map(|(_, peer)| peer.address)
        .collect();
    plan.addresses.retain(|address, _| peered.contains(address));
    plan.addresses.extend(
        routers
            .nodes
            .iter()
            .filter_map(|router| Some((router.address?, router.name.clone()))),
    );
    let has_left = |name: &NodeName| routers.nodes.iter().all(|router| router.name != *name);
    let departed = plan.addresses.iter().filter(|(_, name)| has_left(name));

    let wanted = inputs.spec.peer_options();
    let is_ready = |router: &RouterNode| {
        let is_applied = inputs
            .group_of(router)
            .is_some_and(|group| inputs.frr.applied.contains(&group.name));
        is_applied && plan.options.get(&router.name) == Some(&wanted)
    };
    let shared = AllSets {
        options: &plan.options,
        departed: departed.map(|(address, _)| *address).collect(),
        replace: replacement::due(routers, wanted, is_ready),
    };
    let available = sets
        .iter()
        .filter(|set| set.is_available())
        .map(|set| &set.id);
    let mut peers = BTreeMap::new();
    for id in observed.cloud.writers.keys().chain(available) {
        let set = sets.iter().find(|set| set.id == *id);
        peers.insert(id.clone(), inputs.desired_peers(id, set, &shared));
    }
    plan.peers = Some(peers);
    plan.quotas = inputs.exceeded_quotas(sets, capabilities);
    plan
}

/// What is worked out once for all sets.
struct AllSets<'a> {
    options: &'a BTreeMap<NodeName, PeerOptions>,
    /// The addresses that were seen on a router node, and no longer are.
    departed: BTreeSet<Ipv4Addr>,
    replace: BTreeSet<PeerId>,
}

impl Inputs<'_> {
    fn group_of(&self, router: &RouterNode) -> Option<&Group> {
        self.groups
            .iter()
            .find(|group| group.zone.is_none() || group.zone == router.zone)
    }

    /// A new peer must match the node's FRRConfiguration as it is, or as it is about to be.
    fn options(&self, router: &RouterNode) -> Option<PeerOptions> {
        let group = self.group_of(router)?;
        let asn = match group.stored_asn {
            Some(stored) if group.held || self.frr.refused.contains(&group.name) => stored,
            None if group.held => return None,
            Some(_) | None => group.wanted.asn,
        };
        Some(PeerOptions {
            asn,
            liveness: self.spec.liveness,
        })
    }

    /// `set` is `None` if the topology does not show it.
    fn desired_peers(
        &self,
        id: &PeerSetId,
        set: Option<&PeerSet>,
        shared: &AllSets,
    ) -> DesiredPeers {
        let is_understood =
            set.is_some_and(|set| set.is_available() || set.state == SetState::Unwanted);
        let zone = set.and_then(|set| set.zone.as_ref());

        let mut peers: BTreeMap<Ipv4Addr, DesiredPeer> = BTreeMap::new();
        let mut spared = BTreeSet::new();
        let mut has_node_without_address = false;
        for router in &self.routers.nodes {
            let session = router
                .sessions
                .iter()
                .find(|session| session.peer_set.as_ref() == Some(id));
            let is_wanted = session.is_some_and(|session| !session.outgoing);
            if let (true, Some(address), Some(&options)) =
                (is_wanted, router.address, shared.options.get(&router.name))
            {
                let node = router.name.clone();
                let peer = peers.entry(address).or_insert(DesiredPeer {
                    node,
                    options,
                    forwards: true,
                });
                // A new node can have the address of one that is still listed. Then both must forward.
                peer.forwards &= matches!(
                    router.forwarding,
                    Some(ForwardingState::Enabled | ForwardingState::JustEnabled)
                );
            } else if session.is_some() || router.is_in_doubt() || !is_understood {
                let addresses = self.possible_addresses(router);
                let may_be_here =
                    zone.is_none() || router.zone.is_none() || router.zone.as_ref() == zone;
                let may_exist = router.forwarding != Some(ForwardingState::NoInstance);
                has_node_without_address |= addresses.is_empty() && may_be_here && may_exist;
                spared.extend(addresses);
            }
        }

        let prune = if !self.may_prune {
            Prune::default()
        } else if has_node_without_address {
            // Any other peer might be that node's.
            Prune::Only(shared.departed.difference(&spared).copied().collect())
        } else {
            Prune::AllBut(spared)
        };
        let existing = self.observed.cloud.peers(id).iter().map(|peer| &peer.id);
        let replace = existing
            .filter(|peer| shared.replace.contains(peer))
            .cloned()
            .collect();
        DesiredPeers {
            peers,
            prune,
            replace,
        }
    }

    fn possible_addresses(&self, router: &RouterNode) -> Vec<Ipv4Addr> {
        let primary = self
            .observed
            .cloud
            .primary_address_of(router.node.instance.as_ref());
        router
            .node
            .addresses
            .iter()
            .copied()
            .chain(primary)
            .collect()
    }

    fn exceeded_quotas(&self, sets: &[PeerSet], limits: Capabilities) -> Vec<Quota> {
        let mut quotas = Vec::new();
        let mut announcing = BTreeMap::new();
        for set in sets.iter().filter(|set| set.is_available()) {
            let peers_here = |router: &&RouterNode| {
                router
                    .wanted_sessions()
                    .any(|session| session.peer_set.as_ref() == Some(&set.id))
            };
            let ours = self.routers.nodes.iter().filter(peers_here);
            let mut addresses: BTreeSet<Ipv4Addr> =
                ours.filter_map(|router| router.address).collect();
            *announcing.entry(&set.server).or_insert(0) += addresses.len();

            let live = self
                .observed
                .cloud
                .peers(&set.id)
                .iter()
                .filter(|peer| peer.state.is_alive());
            addresses.extend(live.filter(|peer| !peer.is_ours()).map(|peer| peer.address));
            if addresses.len() > limits.peers_per_set {
                let (peers, limit) = (addresses.len(), limits.peers_per_set);
                quotas.push(Quota::PeersPerSet {
                    set: set.id.clone(),
                    peers,
                    limit,
                });
            }
        }
        for (server, peers) in announcing {
            if peers > limits.peers_per_prefix {
                quotas.push(Quota::PeersPerPrefix {
                    server: server.clone(),
                    peers,
                    limit: limits.peers_per_prefix,
                });
            }
        }
        if self.observed.routings.over_quota {
            quotas.push(Quota::Routes);
        }
        quotas
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        operator::{
            config::samples::{Cluster, SET, cloud_spec, group, peer_set, router, routers},
            samples::{ASN, NEW_ASN, address, peer},
        },
        status::Ineligible,
    };

    fn plan_for(
        cluster: &Cluster,
        nodes: Vec<RouterNode>,
        group: Group,
        frr: &FrrWrites,
    ) -> CloudPlan {
        let inputs = Inputs {
            observed: &cluster.observed(),
            spec: &cloud_spec(),
            routers: &routers(nodes),
            groups: &[group],
            frr,
            may_prune: true,
        };
        plan(&inputs, Some(&[peer_set(SET, "a")]))
    }

    fn desired(cluster: &Cluster, nodes: Vec<RouterNode>) -> DesiredPeers {
        plan_for(cluster, nodes, group("a"), &FrrWrites::default())
            .peers
            .unwrap()
            .remove(&SET.into())
            .unwrap()
    }

    #[test]
    fn a_peer_may_be_created_only_once_its_node_forwards() {
        let not_yet = RouterNode {
            forwarding: Some(ForwardingState::Disabled),
            ..router(2, "a", &[false])
        };
        let desired = desired(&Cluster::new(), vec![router(1, "a", &[false]), not_yet]);
        assert_eq!(
            Vec::from_iter(desired.peers.values().map(|peer| peer.forwards)),
            [true, false]
        );
        assert!(desired.removes(address(3)));
    }

    #[test]
    fn a_node_in_doubt_keeps_its_peer() {
        let doubtful = RouterNode {
            ineligible: Some(Ineligible::NoZone),
            ..router(1, "a", &[])
        };
        let desired = desired(&Cluster::new(), vec![doubtful]);
        assert!(desired.peers.is_empty() && !desired.removes(address(1)));
    }

    #[test]
    fn while_a_node_has_no_address_only_the_peers_of_departed_nodes_go() {
        let mut cluster = Cluster::new();
        cluster.list_peers(vec![peer("departed", 2), peer("unknown", 3)]);
        cluster.memory.routers.insert(address(2), "node-2".into());
        let mut nameless = RouterNode {
            ineligible: Some(Ineligible::NoAddress),
            address: None,
            ..router(1, "a", &[])
        };
        Arc::make_mut(&mut nameless.node).addresses.clear();
        assert_eq!(
            desired(&cluster, vec![nameless]).prune,
            Prune::Only([address(2)].into())
        );
    }

    #[test]
    fn new_peers_keep_the_old_asn_while_the_new_one_is_refused() {
        let mut moved = group("a");
        moved.wanted.asn = NEW_ASN;
        let asn = |refused| {
            let frr = FrrWrites {
                refused,
                ..FrrWrites::default()
            };
            plan_for(
                &Cluster::new(),
                vec![router(1, "a", &[true])],
                moved.clone(),
                &frr,
            )
            .options[&"node-1".into()]
                .asn
        };
        assert_eq!((asn(Vec::new()), asn(vec!["a".into()])), (NEW_ASN, ASN));
    }

    #[test]
    fn too_many_routers_for_a_set_are_a_warning() {
        let nodes = (1..=21)
            .map(|number| router(number, "a", &[true]))
            .collect();
        let quotas = plan_for(&Cluster::new(), nodes, group("a"), &FrrWrites::default()).quotas;
        assert_eq!(
            quotas,
            [Quota::PeersPerSet {
                set: SET.into(),
                peers: 21,
                limit: 20
            }]
        );
    }
}
