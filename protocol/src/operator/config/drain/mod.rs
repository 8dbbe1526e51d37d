//! Step 5: which router nodes are to stop announcing.
//!
//! A marked node is drained only on evidence, newer than its mark, that another node announces every
//! network. It announces again when its mark goes, or when no other node does.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

use super::{
    group::Group,
    loading::Nodes,
    observed::{DrainStage, NodeMemory, Observed},
    router_node::{Announces, Audience, RouterNode, Routers, SessionEvidence},
};
use crate::{
    Time,
    cluster::{DrainMark, FRR_CONFIGURATIONS, NodeName},
    operator::messages::DrainDecision,
};

/// The first network takes a while to be announced. That is no reason to cancel a drain.
const SILENCE_ALLOWED: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Drains {
    /// What was decided just now.
    pub decisions: Vec<(NodeName, DrainDecision)>,
    /// A waiting node needs a listing that began at this time or later.
    pub listing_from: Time,
    pub wake: Option<Time>,
    /// Whether a marked node waits for another whose routes may yet come.
    pub is_waiting: bool,
    pub silent_since: Option<Time>,
}

/// Moves each node's [`DrainStage`] in `nodes`.
pub(super) fn plan(
    observed: &Observed,
    groups: &[Group],
    routers: &Routers,
    nodes: &mut Nodes,
    acting: bool,
) -> Drains {
    let mut step = Step {
        observed,
        groups,
        routers,
        nodes,
        drains: Drains::default(),
    };
    if routers.nothing_is_announced {
        step.drains.silent_since = observed.memory.silent_since.or(Some(observed.now));
    }
    for router in &routers.nodes {
        step.follow_mark(router, acting);
    }
    if acting {
        step.cancel_if_uncovered();
        for (since, router) in step.waiting() {
            step.try_to_drain(router, since);
        }
        step.ask_for_evidence();
    }
    step.drains
}

/// `None` too if the configuration opts out.
pub(super) fn mark_of(observed: &Observed, router: &RouterNode) -> Option<DrainMark> {
    router
        .node
        .drain_mark
        .filter(|_| !observed.memory.no_draining)
}

struct Step<'a> {
    observed: &'a Observed<'a>,
    groups: &'a [Group],
    routers: &'a Routers,
    nodes: &'a mut Nodes,
    drains: Drains,
}

impl<'a> Step<'a> {
    fn stage(&self, router: &RouterNode) -> DrainStage {
        let memory = self.nodes.get(&router.name);
        memory.map(|node| node.drain).unwrap_or_default()
    }

    fn set(&mut self, router: &RouterNode, stage: DrainStage, decision: Option<DrainDecision>) {
        if let Some(node) = self.nodes.get_mut(&router.name) {
            // The writes for its drain may have been sent, whether or not the stored objects show them.
            if node.drain == DrainStage::Draining && stage != DrainStage::Draining {
                node.changed = self.observed.now;
                node.loaded = node.loaded.and(Some(node.changed));
            }
            node.drain = stage;
        }
        let decision = decision.map(|decision| (router.name.clone(), decision));
        self.drains.decisions.extend(decision);
    }

    fn groups_of(&self, router: &'a RouterNode) -> impl Iterator<Item = &'a Group> + use<'a> {
        self.groups.iter().filter(|group| group.selects(router))
    }

    fn follow_mark(&mut self, router: &'a RouterNode, acting: bool) {
        let is_marked = mark_of(self.observed, router).is_some();
        let can_be_written = acting
            && self.groups_of(router).next().is_some()
            && self.groups_of(router).all(|group| !group.held);
        match self.stage(router) {
            DrainStage::Draining if !is_marked && acting => {
                self.set(router, DrainStage::Unmarked, Some(DrainDecision::Undrain))
            }
            DrainStage::Draining if router.is_withdrawn => {}
            _ if !is_marked => self.set(router, DrainStage::Unmarked, None),
            // The evidence for a drain that cannot be carried out now would be stale by then.
            _ if !can_be_written => self.set(router, DrainStage::Held, None),
            DrainStage::Unmarked | DrainStage::Held => {
                self.set(router, DrainStage::Marked(self.observed.now), None)
            }
            DrainStage::Marked(_) | DrainStage::Blocked(_) | DrainStage::Draining => {}
        }
    }

    /// The nodes that are in service and are not to be drained.
    fn remaining(&self) -> impl Iterator<Item = (&'a RouterNode, &NodeMemory)> {
        let in_service = self
            .routers
            .nodes
            .iter()
            .filter(|router| !router.is_out_of_service);
        in_service
            .filter_map(|router| Some((router, self.nodes.get(&router.name)?)))
            .filter(|(_, node)| node.drain != DrainStage::Draining)
    }

    /// The audiences that the node's routes matter to. IPv6 neighbors do not, without an IPv6 network.
    fn audiences_of(&self, router: &RouterNode) -> BTreeSet<Audience> {
        let running = &self.observed.facts.running;
        let has_ipv6 = running.is_empty() || running.values().any(|node| node.may_announce_ipv6());
        router
            .audiences()
            .filter(|audience| has_ipv6 || !audience.is_ipv6)
            .collect()
    }

    /// A node that is about to be rebooted is a better way in than none.
    fn cancel_if_uncovered(&mut self) {
        let (routers, now) = (self.routers, self.observed.now);
        let silence_ends = self
            .drains
            .silent_since
            .map(|since| since + SILENCE_ALLOWED);
        let silence_ends = silence_ends.filter(|end| now < *end);
        for router in &routers.nodes {
            if self.stage(router) != DrainStage::Draining {
                continue;
            }
            self.drains.wake = silence_ends;
            if !self.may_be_covered(router, silence_ends.is_some()) {
                self.set(
                    router,
                    DrainStage::Blocked(now),
                    Some(DrainDecision::Cancel),
                );
            }
        }
    }

    fn may_be_covered(&self, router: &RouterNode, silence_is_allowed: bool) -> bool {
        let routers = self.routers;
        let can_tell = match routers.evidence {
            SessionEvidence::PeerListing | SessionEvidence::SessionStates => true,
            SessionEvidence::Unknown | SessionEvidence::NoSource => false,
        };
        let mut served = BTreeSet::new();
        for (other, node) in self.remaining() {
            let is_not_read_yet = other.is_in_doubt() && other.ineligible.is_none();
            if !can_tell || is_not_read_yet {
                return true;
            }
            for (audience, announces) in routers.announced_by(other, &node.stored) {
                if announces > Announces::Nothing || silence_is_allowed {
                    served.insert(audience);
                }
            }
        }
        !served.is_empty() && served.is_superset(&self.audiences_of(router))
    }

    /// The marked nodes that still announce, in the order in which they were marked.
    fn waiting(&self) -> Vec<(Time, &'a RouterNode)> {
        let since = |router: &'a RouterNode| match self.stage(router) {
            DrainStage::Marked(since) | DrainStage::Blocked(since) => Some((since, router)),
            DrainStage::Unmarked | DrainStage::Held | DrainStage::Draining => None,
        };
        let mut waiting: Vec<_> = self.routers.nodes.iter().filter_map(since).collect();
        waiting.sort_by_key(|(since, _)| *since);
        waiting
    }

    /// The time that the sessions and routes are known as of. `None` while they are not current.
    fn known_as_of(&self) -> Option<Time> {
        self.observed.routings.prefixes.as_ref()?;
        self.routers.known_as_of(self.observed)
    }

    fn try_to_drain(&mut self, router: &'a RouterNode, since: Time) {
        let as_of = self.known_as_of().filter(|as_of| *as_of >= since);
        let (Some(as_of), Some(mark)) = (as_of, mark_of(self.observed, router)) else {
            return;
        };
        let can_take_over = |(other, node): &(&RouterNode, &NodeMemory)| {
            other.name != router.name
                && node.turn.is_none()
                && !other.cannot_forward()
                && !self.observed.facts.failed_reloads.contains_key(&other.name)
        };
        let others = || self.remaining().filter(can_take_over);
        let seen_anew = others().filter(|(other, node)| {
            as_of >= node.believable_from() && !self.may_be_changing(other)
        });
        if let Some(cover) = self.cover_among(seen_anew, router) {
            let decision = DrainDecision::Drain { mark, cover };
            self.set(router, DrainStage::Draining, Some(decision));
        } else if self.stage(router) == DrainStage::Marked(since)
            && self.cover_among(others(), router).is_none()
        {
            self.set(
                router,
                DrainStage::Blocked(since),
                Some(DrainDecision::Wait(mark)),
            );
        }
    }

    /// Whether a write to one of its FRRConfigurations is on its way, or has an unknown outcome.
    fn may_be_changing(&self, router: &RouterNode) -> bool {
        let ledger = self.observed.ledger;
        self.observed
            .our_frr_objects()
            .filter(|(_, object)| object.router.selector.matches(&router.node.labels))
            .map(|(name, _)| FRR_CONFIGURATIONS.key(name))
            .any(|key| {
                let refusal = ledger.trouble(&key).and_then(|trouble| trouble.code);
                !ledger.is_settled(&key) && refusal.is_none()
            })
    }

    /// One of the nodes that announce every network, if together they do so to all of the router's
    /// audiences.
    fn cover_among<'b>(
        &self,
        others: impl Iterator<Item = (&'b RouterNode, &'b NodeMemory)>,
        router: &RouterNode,
    ) -> Option<NodeName> {
        let (mut cover, mut served) = (None, BTreeSet::new());
        for (other, node) in others {
            served.extend(self.routers.served_by(other, &node.stored));
            if cover.is_none() && !served.is_empty() {
                cover = Some(other.name.clone());
            }
        }
        cover.filter(|_| served.is_superset(&self.audiences_of(router)))
    }

    fn ask_for_evidence(&mut self) {
        let waiting = self.waiting();
        let Some((last_marked, _)) = waiting.last() else {
            return;
        };
        let times = self.remaining().map(|(_, node)| node.believable_from());
        let (past, future): (Vec<Time>, Vec<Time>) = times.partition(|at| *at <= self.observed.now);
        self.drains.is_waiting = past.len() + future.len() > 1;
        self.drains.listing_from = past.into_iter().fold(*last_marked, Time::max);
        self.drains.wake = future.into_iter().chain(self.drains.wake).min();
    }
}
