//! Step 6: takes the nodes one at a time through a change that frr-k8s cannot merge with their
//! present settings, such as a new ASN, a new hold time or BFD going off.
//!
//! [`clashes`] finds the nodes that still have old settings, and [`order`] picks those that may go.

mod clashes;
mod order;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use clashes::{Clashes, Finder};
use order::{Candidate, Health};

use super::{
    groups::GroupPlan,
    loading::Nodes,
    observed::{NodeMemory, Observed, Turn},
    router_node::{Announces, Audience, ExpectedSession, RouterNode, Routers, SessionEvidence},
};
use crate::{
    Time,
    cloud::State,
    cluster::{FRR_CONFIGURATIONS, NodeName, SessionSettings},
    object::Trouble,
    status::Cause,
};

/// How long a node stays without its sessions' settings, unless FRR is seen to drop them sooner.
/// frr-k8s gathers changes for 3 s, and FRR keeps some settings of a session that is never reset.
const RESET_TIME: Duration = Duration::from_secs(10);
/// The same, while FRR is seen to have another hold time, which only a reset changes. FRRNodeState
/// may be half a minute behind.
const HOLD_TIME_RESET_TIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Rollout {
    /// The objects of ours that cannot take the new settings yet, because they or their copies have
    /// the old ones on some node.
    pub old_objects: BTreeSet<String>,
    /// The nodes that such an object selects.
    pub outdated: BTreeSet<NodeName>,
    /// Those of them that the old objects may let go.
    pub leaving: BTreeSet<NodeName>,
    /// The nodes that an object with the new settings may not select yet.
    pub blocked: BTreeSet<NodeName>,
    pub causes: Vec<Cause>,
    /// From when the reports on every node that matters are newer than its settings.
    pub believable_from: Time,
    /// The next step needs a listing that began at this time or later.
    pub listing_from: Time,
    pub wake: Option<Time>,
    pub nodes: Nodes,
}

impl Rollout {
    pub fn is_under_way(&self) -> bool {
        !self.causes.is_empty()
    }
}

/// One router node, with all that the rollout knows of it.
struct Node<'a> {
    router: &'a RouterNode,
    memory: NodeMemory,
    wanted: SessionSettings,
    clashes: Clashes<'a>,
}

impl Node<'_> {
    fn is_outdated(&self) -> bool {
        !self.clashes.objects.is_empty()
    }

    fn has_wanted_settings(&self) -> bool {
        !self.is_outdated() && self.memory.stored.includes(&self.wanted)
    }
}

pub(super) fn plan(
    observed: &Observed,
    plan: &GroupPlan,
    routers: &Routers,
    tracked: Nodes,
    acting: bool,
) -> Rollout {
    let finder = Finder::new(observed, plan);
    let mut rollout = Rollout::default();
    if !routers.are_listed {
        return Rollout {
            nodes: tracked,
            ..rollout
        };
    }
    let mut nodes: Vec<Node> = routers
        .nodes
        .iter()
        .map(|router| {
            let memory = tracked.get(&router.name).cloned().unwrap_or_default();
            node(router, memory, plan, finder.on(router))
        })
        .collect();

    let believable_from = believable_from(&nodes);
    rollout.believable_from = believable_from;
    if nodes
        .iter()
        .any(|node| node.is_outdated() || node.memory.turn.is_some())
    {
        if observed.now < believable_from {
            rollout.wake = Some(believable_from);
        } else {
            rollout.listing_from = believable_from;
        }
        let is_fresh = routers.known_as_of(observed) >= Some(believable_from);
        let candidates: Vec<Candidate> = nodes
            .iter()
            .map(|node| candidate(observed, routers, node, &nodes))
            .collect();
        let mut uncovered = Vec::new();
        if is_fresh && acting {
            let choice = order::choose(&candidates);
            update_turns(&mut nodes, &candidates, &choice.nodes);
            uncovered = choice.uncovered;
        }
        rollout.causes = causes(routers, &nodes, &candidates, uncovered);
    }
    place(observed, plan, &nodes, &mut rollout);
    rollout.nodes = nodes
        .into_iter()
        .map(|node| (node.router.name.clone(), node.memory))
        .collect();
    rollout
}

fn node<'a>(
    router: &'a RouterNode,
    memory: NodeMemory,
    plan: &GroupPlan,
    clashes: Clashes<'a>,
) -> Node<'a> {
    let mut wanted = SessionSettings::default();
    for group in plan
        .groups
        .iter()
        .filter(|group| !group.held && group.selects(router))
    {
        wanted.merge(group.wanted.router().settings());
    }
    let mut node = Node {
        router,
        memory,
        wanted,
        clashes,
    };
    // A turn is for one edit. After another, a node that still has old settings waits again.
    let is_outdated = node.is_outdated();
    node.memory
        .turn
        .take_if(|turn| is_outdated && turn.target != node.wanted);
    if node.has_wanted_settings() {
        node.memory.reached = Some(node.wanted.clone());
    }
    node
}

fn believable_from(nodes: &[Node]) -> Time {
    let matter = nodes
        .iter()
        .filter(|node| !node.router.is_out_of_service && !node.router.sessions.is_empty());
    matter
        .map(|node| node.memory.believable_from())
        .max()
        .unwrap_or_default()
}

fn candidate(observed: &Observed, routers: &Routers, node: &Node, all: &[Node]) -> Candidate {
    let mut health = health(routers, node);
    let (router, stored) = (node.router, &node.memory.stored);
    let has_failed = observed.facts.failed_reloads.contains_key(&router.name);
    if router.is_out_of_service || router.is_draining() || has_failed {
        health = health.min(Health::Partial);
    }
    if health == Health::Down && is_excused(routers, node, all) {
        health = Health::CannotPeer;
    }
    let lacks_its_peer = |session: &ExpectedSession| {
        session.peer_set.is_some()
            && session
                .peer
                .as_ref()
                .is_none_or(|peer| peer.state == State::Pending)
    };
    let is_being_written = |name: &&str| {
        let (ledger, key) = (observed.ledger, FRR_CONFIGURATIONS.key(name));
        !ledger.is_settled(&key) && !ledger.trouble(&key).is_some_and(Trouble::is_rejection)
    };
    let is_shared = |audience: &Audience| routers.another_could_serve(audience, router);
    Candidate {
        serves: routers.served_by(router, stored),
        needs: router.audiences().filter(is_shared).collect(),
        awaits_peers: health == Health::Down
            && !router.is_out_of_service
            && !router.is_draining()
            && router.sessions.iter().any(lacks_its_peer),
        name: router.name.clone(),
        health,
        is_outdated: node.is_outdated(),
        is_stuck: node.clashes.lasting.is_some(),
        is_out_of_service: router.is_out_of_service,
        is_draining: router.is_draining(),
        was_chosen: node.memory.turn.is_some(),
        is_being_written: node.clashes.objects.iter().any(is_being_written),
        settings: (stored.asn, stored.uses_bfd(), stored.hold_time()),
    }
}

fn health(routers: &Routers, node: &Node) -> Health {
    let Node { router, memory, .. } = node;
    if router.sessions.is_empty() {
        // Nothing is known of its sessions, so they may be up.
        let may_carry = router.is_in_doubt() && node.is_outdated() && !router.is_out_of_service;
        return if may_carry {
            Health::Partial
        } else {
            Health::CannotPeer
        };
    }
    if routers.evidence == SessionEvidence::NoSource {
        let is_alone = routers.nodes.len() == 1;
        return if is_alone {
            Health::Covers
        } else {
            Health::Partial
        };
    }
    // It is between its old settings and its new ones, whatever is still reported.
    if !node.is_outdated() && !node.has_wanted_settings() {
        return Health::Down;
    }
    let may_be_up = |session: &ExpectedSession| session.outgoing && session.up.is_none();
    match routers
        .announced_by(router, &memory.stored)
        .into_values()
        .max()
    {
        None if router.sessions.iter().any(may_be_up) => Health::Partial,
        None => Health::Down,
        Some(Announces::Nothing) => Health::Silent,
        Some(Announces::Some) => Health::Partial,
        Some(Announces::All) => Health::Covers,
    }
}

/// Whether a node without a session lacks it for a reason that no rollout can mend.
fn is_excused(routers: &Routers, node: &Node, all: &[Node]) -> bool {
    // A quota that refuses every node that was moved would do the same to the next.
    let lost_its_peers = node
        .memory
        .turn
        .as_ref()
        .is_some_and(|turn| turn.costs_sessions);
    let another_got_in = |session: &ExpectedSession| {
        all.iter().any(|other| {
            let mut sets = other
                .router
                .sessions
                .iter()
                .map(|session| &session.peer_set);
            !other.is_outdated()
                && health(routers, other) >= Health::Silent
                && sets.any(|set| *set == session.peer_set)
        })
    };
    let is_hopeless = |session: &ExpectedSession| {
        !node.router.can_bring_up(session)
            || (session.over_quota && (!lost_its_peers || another_got_in(session)))
    };
    node.router.sessions.iter().all(is_hopeless)
}

/// Begins the turns of the chosen nodes, and ends those of the nodes that are back.
fn update_turns(nodes: &mut [Node], candidates: &[Candidate], chosen: &[NodeName]) {
    for (node, candidate) in nodes.iter_mut().zip(candidates) {
        if chosen.contains(&candidate.name) {
            let costs_sessions = candidate.health >= Health::Silent;
            node.memory.turn.get_or_insert(Turn {
                target: node.wanted.clone(),
                costs_sessions,
            });
        } else if node.is_outdated() || !candidate.is_awaited() {
            node.memory.turn = None;
        }
    }
}

fn causes(
    routers: &Routers,
    nodes: &[Node],
    candidates: &[Candidate],
    uncovered: Vec<NodeName>,
) -> Vec<Cause> {
    let (mut moving, mut waiting, mut stuck) = (Vec::new(), Vec::new(), Vec::new());
    for (node, candidate) in nodes.iter().zip(candidates) {
        let name = node.router.name.clone();
        match (node.is_outdated(), node.clashes.lasting, &node.memory.turn) {
            (true, Some(object), _) => stuck.push((name, object.to_owned())),
            (_, _, Some(_)) => moving.push(name),
            (true, None, None) => waiting.push(name),
            (false, _, None) if candidate.is_awaited() => moving.push(name),
            (false, _, None) => {}
        }
    }
    let mut causes = Vec::from_iter(Cause::naming(stuck, Cause::ClashingObjects));
    let has_turns = nodes.iter().any(|node| node.memory.turn.is_some());
    if routers.evidence == SessionEvidence::NoSource && !has_turns && !waiting.is_empty() {
        causes.push(Cause::RolloutUnobservable);
    } else if !uncovered.is_empty() {
        causes.push(Cause::RolloutUncovered(uncovered));
    } else if has_turns || !waiting.is_empty() {
        causes.push(Cause::Rollout { moving, waiting });
    }
    causes
}

/// Works out which objects keep their old settings, and which nodes may have the new ones.
fn place(observed: &Observed, plan: &GroupPlan, nodes: &[Node], rollout: &mut Rollout) {
    // Per object, whether one edit can move all its nodes. Otherwise the webhook would refuse it.
    let mut in_place: BTreeMap<&str, bool> = BTreeMap::new();
    for node in nodes.iter().filter(|node| node.is_outdated()) {
        // If it has had these settings before, somebody changed its object, and that is put right at once.
        let has_drifted =
            node.memory.reached.as_ref() == Some(&node.wanted) && node.clashes.lasting.is_none();
        let may_leave = node.memory.turn.is_some() || has_drifted;
        rollout.outdated.insert(node.router.name.clone());
        if may_leave {
            rollout.leaving.insert(node.router.name.clone());
        }
        let needs_reset = !has_drifted && node.memory.stored.differs_in_hold_time(&node.wanted);
        let is_simple = may_leave
            && !needs_reset
            && node.clashes.objects.len() == 1
            && !node.clashes.has_copies
            && !node.clashes.has_host_routes;
        for object in &node.clashes.objects {
            let is_groups_only_object = plan.groups.iter().any(|group| {
                group.name == *object
                    && group.selects(node.router)
                    && !observed.frr_objects.keys().any(|name| group.is_next(name))
            });
            *in_place.entry(object).or_insert(true) &= is_simple && is_groups_only_object;
        }
    }
    let old = in_place.iter().filter(|(_, in_place)| !**in_place);
    rollout.old_objects = old.map(|(name, _)| (*name).to_owned()).collect();

    for node in nodes {
        let has_old_object = node
            .clashes
            .objects
            .iter()
            .any(|name| rollout.old_objects.contains(*name));
        let reset_until = reset_until(observed, node);
        rollout.wake = rollout.wake.into_iter().chain(reset_until).min();
        // A node that has its new settings does not lose them to a copy that lags, or to a host route
        // that was written late.
        let awaits_copies = node.clashes.has_copies && !node.has_wanted_settings();
        let awaits_host_routes =
            node.clashes.has_host_routes && node.memory.stored.neighbors.is_empty();
        if has_old_object || awaits_copies || awaits_host_routes || reset_until.is_some() {
            rollout.blocked.insert(node.router.name.clone());
        }
    }
}

/// Until when a node that has left its old settings stays without any.
fn reset_until(observed: &Observed, node: &Node) -> Option<Time> {
    if !node.memory.stored.neighbors.is_empty() {
        return None;
    }
    let running = observed.facts.running.get(&node.router.name);
    let wait = match running.map(|running| &running.sessions) {
        // This holds without a turn too, which a restart forgets.
        Some(running) if running.differs_in_hold_time(&node.wanted) => HOLD_TIME_RESET_TIME,
        Some(running) if !running.shares_a_neighbor_with(&node.wanted) => return None,
        Some(_) | None => node.memory.turn.as_ref().map(|_| RESET_TIME)?,
    };
    Some(node.memory.changed + wait).filter(|until| observed.now < *until)
}
