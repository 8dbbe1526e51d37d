//! Step 8: which peers each set should have, and which it may lose.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    time::Duration,
};

use super::{
    group::Group,
    observed::{Observed, Relabelling},
    replacement,
    rollout::Rollout,
    router_node::{RouterNode, Routers, SessionEvidence},
};
use crate::{
    Time,
    api::ConfigSpec,
    bgp::Liveness,
    cloud::{Capabilities, PeerId, PeerOptions, PeerSet, PeerSetId, Provider, SetState},
    cluster::{FRR_CONFIGURATIONS, MACHINES, NodeName},
    operator::messages::{DesiredPeer, DesiredPeers, ForwardingState, Prune},
    runtime::Availability,
    status::Quota,
};

/// After every router has lost its label, how long the other nodes keep their peers once the first
/// has it back. Labels are put back one node at a time.
const RELABELLING_TIME: Duration = Duration::from_secs(120);

pub(super) struct Inputs<'a> {
    pub observed: &'a Observed<'a>,
    pub spec: &'a ConfigSpec,
    pub routers: &'a Routers,
    pub groups: &'a [Group],
    pub rollout: &'a Rollout,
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
    pub relabelling: Relabelling,
    /// The next peer's replacement needs a listing that began at this time or later.
    pub listing_from: Time,
    /// Whether a peer is waiting for another's session or routes, and not for a write.
    pub is_waiting: bool,
    pub wake: Option<Time>,
}

pub(super) fn plan(inputs: &Inputs, sets: Option<&[PeerSet]>) -> CloudPlan {
    let Inputs {
        observed, routers, ..
    } = inputs;
    let mut plan = CloudPlan {
        addresses: observed.memory.routers.clone(),
        relabelling: relabelling(observed, routers),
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

    let departed = departed.map(|(address, _)| *address).collect();
    let mut relabelled = BTreeSet::new();
    if let Relabelling::Until(until) = plan.relabelling {
        let others = observed
            .facts
            .nodes
            .iter()
            .filter(|(name, _)| has_left(name));
        relabelled.extend(others.flat_map(|(_, node)| &node.addresses));
        plan.wake = Some(until);
    }
    let replace = inputs.replacements(&mut plan);
    let shared = AllSets {
        options: &plan.options,
        departed,
        replace,
        relabelled,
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
    /// The addresses of nodes that may be about to become routers again.
    relabelled: BTreeSet<Ipv4Addr>,
}

fn relabelling(observed: &Observed, routers: &Routers) -> Relabelling {
    let before = observed.memory.relabelling;
    if !routers.are_listed {
        return before;
    }
    if routers.nodes.is_empty() {
        return Relabelling::NoRouters;
    }
    match before {
        Relabelling::NoRouters => Relabelling::Until(observed.now + RELABELLING_TIME),
        Relabelling::Until(until) if observed.now < until => before,
        Relabelling::Until(_) | Relabelling::No => Relabelling::No,
    }
}

impl Inputs<'_> {
    fn group_of(&self, router: &RouterNode) -> Option<&Group> {
        self.groups
            .iter()
            .find(|group| group.zone.is_none() || group.zone == router.zone)
    }

    /// A new peer must match the node's FRRConfigurations as they are, or are about to be. It gets
    /// BFD only after the node has, and loses it before.
    fn options(&self, router: &RouterNode) -> Option<PeerOptions> {
        let group = self.group_of(router)?;
        let stored = &self.rollout.nodes.get(&router.name)?.stored;
        let Some(asn) = stored.asn else {
            return (!group.held).then(|| self.spec.peer_options());
        };
        let liveness = if stored.uses_bfd() {
            self.spec.liveness_in_effect()
        } else {
            Liveness::BgpKeepalive
        };
        Some(PeerOptions { asn, liveness })
    }

    /// The peers whose turn it is to be replaced. Notes in `plan` what the others wait for.
    fn replacements(&self, plan: &mut CloudPlan) -> BTreeSet<PeerId> {
        let Self {
            observed,
            routers,
            rollout,
            ..
        } = self;
        let wanted = self.spec.peer_options();
        let mut ready = BTreeMap::new();
        let mut believable_from = Time::default();
        for router in &routers.nodes {
            let is_free = self.group_of(router).is_some_and(|group| !group.held);
            let node = rollout
                .nodes
                .get(&router.name)
                .filter(|node| node.stored.asn.is_some());
            let (Some(_), Some(&options), true) = (node, plan.options.get(&router.name), is_free)
            else {
                continue;
            };
            if options != wanted {
                continue;
            }
            ready.insert(&router.name, options);
            let mut peers = router
                .wanted_sessions()
                .filter_map(|session| session.peer.as_ref());
            if peers.any(|peer| peer.is_ours() && peer.differs_from(options))
                && !router.is_out_of_service
            {
                // Any other node may be the one that carries the traffic meanwhile.
                believable_from = rollout.believable_from;
                plan.is_waiting = true;
            }
            plan.is_waiting |=
                router.sessions.iter().any(|session| session.outgoing) && self.may_prune;
        }
        if observed.now < believable_from {
            plan.wake = plan.wake.into_iter().chain([believable_from]).min();
        } else {
            plan.listing_from = believable_from;
        }
        let is_fresh = observed
            .cloud
            .view()
            .is_some_and(|view| view.listed >= Some(believable_from));
        replacement::due(routers, &ready, is_fresh && !rollout.is_under_way())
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
        let mut spared = shared.relabelled.clone();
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
                    forwards: !self.awaits_machines(),
                    is_refused: router.cannot_forward(),
                    instance: router.node.instance.clone(),
                });
                // A new node can have the address of one that is still listed. Then both must forward.
                peer.forwards &= router
                    .forwarding
                    .as_ref()
                    .is_some_and(ForwardingState::forwards);
            } else if session.is_some() || router.is_in_doubt() || !is_understood {
                let addresses = self.possible_addresses(router);
                let may_be_here =
                    zone.is_none() || router.zone.is_none() || router.zone.as_ref() == zone;
                let may_exist = !matches!(
                    router.forwarding,
                    Some(ForwardingState::NoInstance | ForwardingState::Terminated)
                );
                has_node_without_address |= addresses.is_empty() && may_be_here && may_exist;
                spared.extend(addresses);
            }
        }

        let keeps_peers = self
            .spec
            .capabilities()
            .is_some_and(|cloud| cloud.keeps_peers_without_forwarding);
        for router in self
            .routers
            .nodes
            .iter()
            .filter(|router| router.cannot_forward() && !keeps_peers)
        {
            if let Some(address) = router.address {
                peers.remove(&address);
                spared.remove(&address);
            }
        }

        // GCP does not delete such a node's instance while it has a peer, whatever else is in doubt.
        let departing = &self.routers.departing;
        spared.retain(|address| !departing.contains(address));
        let prune = if !self.may_prune {
            Prune::Only(departing.clone())
        } else if has_node_without_address {
            // Any other peer might be that node's.
            Prune::Only(
                shared
                    .departed
                    .difference(&spared)
                    .chain(departing)
                    .copied()
                    .collect(),
            )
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
            create_from: self.observed.unrecorded_peers_listed_at(),
        }
    }

    /// Until the Machines are read, a node that lacks its peers may be one that is being deleted.
    fn awaits_machines(&self) -> bool {
        self.spec.provider() == Some(Provider::Gcp)
            && *self.observed.facts.availability(&MACHINES) == Availability::Unknown
    }

    fn possible_addresses(&self, router: &RouterNode) -> Vec<Ipv4Addr> {
        let primary = self
            .observed
            .cloud
            .instance(router.node.instance.as_ref())
            .and_then(|instance| instance.address);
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
            let each = if limits.peer_per_address {
                set.addresses.len()
            } else {
                1
            };
            let (peers, limit) = (addresses.len() * each, limits.peers_per_set);
            if peers > limit {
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
        let too_many_for = &self.observed.routings.too_many_prefixes_for;
        if self
            .spec
            .provider()
            .is_some_and(|cloud| too_many_for.contains(&cloud))
        {
            quotas.push(Quota::Routes {
                limit: limits.routes,
            });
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
            config::{
                loading,
                samples::{Cluster, SET, cloud_spec, group, peer_set, router, routers},
            },
            samples::{NEW_ASN, OPTIONS, address, peer},
        },
        status::Ineligible,
    };

    /// With the nodes' FRRConfigurations as the cluster has them.
    fn plan_for(cluster: &Cluster, spec: &ConfigSpec, nodes: Vec<RouterNode>) -> CloudPlan {
        let (observed, routers) = (cluster.observed(), routers(nodes));
        let inputs = Inputs {
            observed: &observed,
            spec,
            routers: &routers,
            groups: &[group("a")],
            rollout: &Rollout {
                nodes: loading::track(&observed, &routers),
                ..Rollout::default()
            },
            may_prune: true,
        };
        plan(&inputs, Some(&[peer_set(SET, "a")]))
    }

    fn desired(cluster: &Cluster, nodes: Vec<RouterNode>) -> DesiredPeers {
        let peers = plan_for(cluster, &cloud_spec(), nodes).peers;
        peers.unwrap().remove(&SET.into()).unwrap()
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
    fn a_peer_gets_a_new_asn_or_bfd_only_once_its_node_has_it() {
        let spec = ConfigSpec {
            local_asn: NEW_ASN,
            liveness: Liveness::Bfd,
            ..cloud_spec()
        };
        let options = |cluster: &Cluster| {
            plan_for(cluster, &spec, vec![router(1, "a", &[true])]).options[&"node-1".into()]
        };
        let (mut cluster, mut stored) = (Cluster::new(), group("a"));
        cluster.store_group(&stored);
        assert_eq!(options(&cluster), OPTIONS);

        (stored.wanted.asn, stored.wanted.liveness) = (NEW_ASN, Liveness::Bfd);
        cluster.store_group(&stored);
        assert_eq!(options(&cluster), spec.peer_options());
    }

    #[test]
    fn after_every_label_was_lost_the_nodes_that_are_not_back_yet_keep_their_peers_for_a_while() {
        let mut cluster = Cluster::with_nodes(&[(1, "a"), (2, "a")]);
        let loses_its_peer =
            |cluster: &Cluster| desired(cluster, vec![router(1, "a", &[true])]).removes(address(2));
        cluster.memory.relabelling = Relabelling::NoRouters;
        assert!(!loses_its_peer(&cluster));
        cluster.memory.relabelling = Relabelling::Until(cluster.now);
        assert!(loses_its_peer(&cluster));
    }

    #[test]
    fn too_many_routers_for_a_set_are_a_warning() {
        let nodes = (1..=21)
            .map(|number| router(number, "a", &[true]))
            .collect();
        let quotas = plan_for(&Cluster::new(), &cloud_spec(), nodes).quotas;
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
