//! The conditions about the cloud: its topology, the peers, and forwarding.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use crate::{
    api::ConfigSpec,
    cloud::{Failure, Ownership, Peer, PeerOptions, PeerSetId, Provider, Router, State, Topology},
    cluster::{INFRASTRUCTURE, NodeName},
    operator::{
        config::{
            observed::{CloudState, Observed},
            plan::Peering,
            restarts,
            router_node::{ExpectedSession, RouterNode, Routers, SessionEvidence},
            scope::{CloudTask, ScopePlan, infrastructure_was_read},
        },
        messages::{DesiredPeers, ForwardingState},
        resource::not_read,
    },
    status::{Cause, Finding, Reason},
    text::{FEW, clip},
};

/// `None` without a cloud.
pub(super) fn discovered(observed: &Observed, scope: &ScopePlan) -> Option<Finding> {
    match &scope.task {
        CloudTask::None | CloudTask::RemovePeers { .. } => None,
        CloudTask::LocationChanged(old) => Some(Cause::LocationChanged(old.clone()).into()),
        CloudTask::Peer(_) if scope.scope.is_none() => Some(lack_of_cluster_id(observed)),
        CloudTask::Peer(_) => Some(topology(observed.cloud)),
    }
}

fn topology(cloud: &CloudState) -> Finding {
    if let Some(failure) = cloud.view().and_then(|view| view.topology.failure.clone()) {
        return Cause::Discovery(failure).into();
    }
    if let Some(Topology::Router(Router {
        set,
        name,
        speaker: Err(defect),
    })) = cloud.topology()
    {
        return Cause::RouterUnusable(Provider::of_peer_set(set), name.clone(), defect.clone())
            .into();
    }
    match cloud.topology().map(|topology| topology.missing_servers()) {
        None => Finding::Unknown(Cause::NotRead("the cloud's BGP neighbors", None)),
        Some([]) => Cause::Fine(Reason::Discovered).into(),
        Some(missing) => Cause::ServersMissing(missing.to_vec()).into(),
    }
}

fn lack_of_cluster_id(observed: &Observed) -> Finding {
    if infrastructure_was_read(observed) {
        return Cause::NoClusterId.into();
    }
    Finding::Unknown(not_read(
        "Infrastructure/cluster",
        observed.facts.availability(&INFRASTRUCTURE),
    ))
}

/// `None` without a cloud, once no peer is left over from one, and while the spec names the wrong
/// place.
pub(super) fn reconciled(
    observed: &Observed,
    spec: &ConfigSpec,
    scope: &ScopePlan,
    peering: &Peering,
    paused: bool,
) -> Option<Finding> {
    match scope.task {
        CloudTask::None => None,
        CloudTask::RemovePeers { .. } => {
            let has_working_peers = observed
                .cloud
                .our_peers()
                .any(|(_, peer)| peer.state == State::Available);
            let mut writers = observed.cloud.writers.values();
            let has_remains = writers.any(|writer| writer.report.has_remains);
            if (has_working_peers || has_remains) && !peering.all_groups_are_applied() {
                return Some(Cause::PeersKept.into());
            }
            Some(peers_to_remove(observed, scope))
        }
        // Until the spec is corrected, nobody can say which peers are wanted.
        CloudTask::Peer(_) if observed.cloud.lacks_a_server() => None,
        CloudTask::LocationChanged(_) => None,
        CloudTask::Peer(ref at) => Some(peers_and_forwarding(
            observed.cloud,
            at.provider(),
            spec,
            peering,
            paused,
        )),
    }
}

/// What the writers are doing, or waiting for.
fn progress(cloud: &CloudState) -> impl Iterator<Item = Cause> {
    let notes = cloud.writer_notes().filter(|note| !note.is_a_warning());
    notes.take(FEW).cloned().map(Cause::Writer)
}

/// Settings that are not in effect, and that keep no traffic from flowing.
pub(super) fn warnings(observed: &Observed, spec: &ConfigSpec, routers: &Routers) -> Vec<Cause> {
    let notes = observed
        .cloud
        .writer_notes()
        .filter(|note| note.is_a_warning());
    let mut causes: Vec<Cause> = notes.cloned().map(Cause::Writer).collect();
    if spec.liveness != spec.liveness_in_effect() {
        causes.extend(spec.provider().map(Cause::NoBfd));
    }
    let lacking = restarts::lacking(observed, spec, routers);
    causes.extend(Cause::naming(
        restarts::names(&lacking),
        Cause::LacksNestedVirtualization,
    ));
    causes.extend(lacking.iter().find_map(|router| {
        let failure = observed
            .cloud
            .instance(router.node.instance.as_ref())?
            .restart_failure
            .clone()?;
        Some(Cause::RestartFailed(router.name.clone(), failure))
    }));
    causes
}

/// What is left in a location where no peer is wanted.
pub(super) fn peers_to_remove(observed: &Observed, scope: &ScopePlan) -> Finding {
    if scope.scope.is_none() {
        return lack_of_cluster_id(observed);
    }
    let live = observed
        .cloud
        .our_peers()
        .filter(|(_, peer)| peer.state.is_alive());
    let addresses: BTreeSet<_> = live.map(|(_, peer)| peer.address).collect();
    let mut causes = failed_calls(observed.cloud, &Routers::default());
    causes.extend(Cause::naming(addresses, Cause::Removing));
    causes.extend(progress(observed.cloud));
    if causes.is_empty() {
        Finding::Unknown(Cause::NotRead("the peers", None))
    } else {
        Finding::Seen(causes)
    }
}

fn peers_and_forwarding(
    cloud: &CloudState,
    provider: Provider,
    spec: &ConfigSpec,
    peering: &Peering,
    paused: bool,
) -> Finding {
    let routers = &peering.routers;
    let mut causes = failed_calls(cloud, routers);
    if let Some(desired) = &peering.cloud.peers {
        causes.extend(differences(
            cloud,
            provider,
            routers,
            spec.peer_options(),
            desired,
        ));
        causes.extend(progress(cloud));
        if paused && !causes.is_empty() {
            causes.push(Cause::Paused);
        }
    }
    let is_read = peering.cloud.peers.is_some() && routers.instances_are_read();
    if causes.is_empty() && !is_read {
        return Finding::Unknown(Cause::NotRead("the peers and instances", None));
    }
    causes.extend(Cause::naming(peering.cloud.quotas.clone(), Cause::Quota));
    Finding::or_fine(causes, Reason::Reconciled)
}

/// The calls that fail, each with the nodes or addresses that it concerns.
fn failed_calls(cloud: &CloudState, routers: &Routers) -> Vec<Cause> {
    let mut failures: BTreeMap<&Failure, BTreeSet<String>> = BTreeMap::new();
    if let Some(view) = cloud.view() {
        for failure in view.peers_failure.iter().chain(&view.instances_failure) {
            failures.entry(failure).or_default();
        }
    }
    for (address, failure) in cloud
        .writers
        .values()
        .flat_map(|writer| &writer.report.failures)
    {
        let router = routers
            .nodes
            .iter()
            .find(|router| router.address == Some(*address));
        let subject = router.map_or(address.to_string(), |router| router.name.to_string());
        failures.entry(failure).or_default().insert(subject);
    }
    for router in routers.with_forwarders() {
        if let Some(ForwardingState::Failed(failure)) = &router.forwarding {
            failures
                .entry(failure)
                .or_default()
                .insert(router.name.to_string());
        }
    }
    let cause = |(failure, subjects): (&Failure, _)| {
        Cause::CallFailed(failure.clone(), Vec::from_iter(subjects))
    };
    failures.into_iter().map(cause).collect()
}

/// How the peers and the instances differ from the spec.
fn differences(
    cloud: &CloudState,
    provider: Provider,
    routers: &Routers,
    wanted: PeerOptions,
    desired: &BTreeMap<PeerSetId, DesiredPeers>,
) -> Vec<Cause> {
    let failed = nodes_with(routers, |router, session| {
        let mut peers = session.peer_set.iter().flat_map(|set| cloud.peers(set));
        let is_its_failed_peer = |peer: &Peer| {
            Some(peer.address) == router.address && peer.is_ours() && peer.state == State::Failed
        };
        session.peer.is_none() && peers.any(is_its_failed_peer)
    });
    let outdated = nodes_with(routers, |_, session| {
        session
            .peer
            .as_ref()
            .is_some_and(|peer| peer.is_ours() && peer.differs_from(wanted))
    });
    let pending = nodes_with(routers, |_, session| {
        session
            .peer
            .as_ref()
            .is_none_or(|peer| peer.state == State::Pending || peer.needs_our_tag())
    });
    let not_forwarding = routers.with_forwarders().filter(|router| {
        router.ineligible.is_none()
            && matches!(
                router.forwarding,
                Some(ForwardingState::Disabled | ForwardingState::JustEnabled)
            )
    });
    // An old neighbor stays until a new one is seen to work.
    let waits_in_vain = routers.evidence == SessionEvidence::NoSource
        && with_old_neighbors(routers).next().is_some();
    let causes = [
        owned_elsewhere(provider, routers),
        Cause::naming(failed, |nodes| Cause::PeersFailed(provider, nodes)),
        Cause::naming(outdated, Cause::Replacing),
        Cause::naming(pending, Cause::PeersPending),
        Cause::naming(not_forwarding.map(|router| router.name.clone()), |nodes| {
            Cause::ForwardingPending(provider, nodes)
        }),
        Cause::naming(
            addresses_to_remove(cloud, routers, desired),
            Cause::Removing,
        ),
        waits_in_vain.then_some(Cause::RolloutUnobservable),
    ];
    causes.into_iter().flatten().collect()
}

/// The nodes that have a wanted session which passes the test.
fn nodes_with(
    routers: &Routers,
    test: impl Fn(&RouterNode, &ExpectedSession) -> bool,
) -> Vec<NodeName> {
    let passes = |router: &&RouterNode| {
        router
            .wanted_sessions()
            .any(|session| test(router, session))
    };
    routers
        .nodes
        .iter()
        .filter(passes)
        .map(|router| router.name.clone())
        .collect()
}

fn owned_elsewhere(provider: Provider, routers: &Routers) -> Option<Cause> {
    let mut peers = Vec::new();
    for router in &routers.nodes {
        for peer in router
            .wanted_sessions()
            .filter_map(|session| session.peer.as_ref())
        {
            if let Ownership::Foreign(tag) = &peer.ownership {
                peers.push((router.name.clone(), peer.id.clone(), clip(tag, 100)));
            }
        }
    }
    // One peering of Azure's carries two sessions.
    peers.dedup();
    Cause::naming(peers, |peers| Cause::PeersOwnedElsewhere(provider, peers))
}

fn addresses_to_remove(
    cloud: &CloudState,
    routers: &Routers,
    desired: &BTreeMap<PeerSetId, DesiredPeers>,
) -> BTreeSet<Ipv4Addr> {
    let mut addresses = BTreeSet::new();
    for (set, peer) in cloud.our_peers() {
        if peer.state.is_alive()
            && desired
                .get(set)
                .is_some_and(|desired| desired.removes(peer.address))
        {
            addresses.insert(peer.address);
        }
    }
    if routers.evidence != SessionEvidence::NoSource {
        addresses.extend(with_old_neighbors(routers).filter_map(|router| router.address));
    }
    addresses
}

fn with_old_neighbors(routers: &Routers) -> impl Iterator<Item = &RouterNode> {
    let has_one = |router: &&RouterNode| router.sessions.iter().any(|session| session.outgoing);
    routers.nodes.iter().filter(has_one)
}
