//! Step 5: which router nodes are to stop announcing.
//!
//! A marked node is drained only on evidence, newer than its mark, that another node announces every
//! network. It announces again when its mark goes, or when no other node does.

#[cfg(test)]
mod tests;

use super::{
    group::Group,
    loading::Nodes,
    observed::{DrainStage, NodeMemory, Observed},
    router_node::{Announces, RouterNode, Routers, SessionEvidence},
};
use crate::{
    Time,
    cluster::{DrainMark, NodeName},
    operator::messages::DrainDecision,
};

#[derive(Default)]
pub(super) struct Drains {
    /// What was decided just now.
    pub decisions: Vec<(NodeName, DrainDecision)>,
    /// A waiting node needs a listing that began at this time or later.
    pub listing_from: Time,
    pub wake: Option<Time>,
    /// Whether a marked node waits for another whose routes may yet come.
    pub is_waiting: bool,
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
            node.drain = stage;
        }
        let decision = decision.map(|decision| (router.name.clone(), decision));
        self.drains.decisions.extend(decision);
    }

    fn groups_of(&self, router: &'a RouterNode) -> impl Iterator<Item = &'a Group> + use<'a> {
        self.groups.iter().filter(|group| group.selects(router))
    }

    fn follow_mark(&mut self, router: &'a RouterNode, acting: bool) {
        let marked = DrainStage::Marked(self.observed.now);
        // The evidence for a drain that cannot be carried out now would be stale by then.
        let is_held_up = !router.is_withdrawn && (!acting || !self.can_be_written(router));
        match (self.stage(router), mark_of(self.observed, router)) {
            (DrainStage::Unmarked, Some(_)) => self.set(router, marked, None),
            (DrainStage::Draining, Some(_)) if is_held_up => self.set(router, marked, None),
            (DrainStage::Draining, None) if acting => {
                self.set(router, DrainStage::Unmarked, Some(DrainDecision::Undrain))
            }
            (DrainStage::Marked(_) | DrainStage::Blocked(_), None) => {
                self.set(router, DrainStage::Unmarked, None)
            }
            (DrainStage::Unmarked, None)
            | (DrainStage::Draining, _)
            | (DrainStage::Marked(_) | DrainStage::Blocked(_), Some(_)) => {}
        }
    }

    fn can_be_written(&self, router: &'a RouterNode) -> bool {
        self.groups_of(router).next().is_some() && self.groups_of(router).all(|group| !group.held)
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

    /// A node that is about to be rebooted is a better way in than none.
    fn cancel_if_uncovered(&mut self) {
        let routers = self.routers;
        let can_tell = match routers.evidence {
            SessionEvidence::PeerListing { .. } | SessionEvidence::SessionStates => true,
            SessionEvidence::Unknown | SessionEvidence::NoSource => false,
        };
        let may_carry = |(router, node): (&RouterNode, &NodeMemory)| {
            !can_tell
                || router.is_in_doubt()
                || routers.announced_by(router, &node.stored) > Some(Announces::Nothing)
        };
        if self.remaining().any(may_carry) {
            return;
        }
        for router in &routers.nodes {
            if self.stage(router) == DrainStage::Draining {
                let blocked = DrainStage::Blocked(self.observed.now);
                self.set(router, blocked, Some(DrainDecision::Cancel));
            }
        }
    }

    /// The marked nodes that still announce, in the order in which they were marked.
    fn waiting(&self) -> Vec<(Time, &'a RouterNode)> {
        let since = |router: &'a RouterNode| match self.stage(router) {
            DrainStage::Marked(since) | DrainStage::Blocked(since) => Some((since, router)),
            DrainStage::Unmarked | DrainStage::Draining => None,
        };
        let mut waiting: Vec<_> = self.routers.nodes.iter().filter_map(since).collect();
        waiting.sort_by_key(|(since, _)| *since);
        waiting
    }

    /// The time that the sessions and routes are known as of. `None` while they are not current.
    fn known_as_of(&self) -> Option<Time> {
        let observed = self.observed;
        observed.routings.prefixes.as_ref()?;
        match self.routers.evidence {
            SessionEvidence::PeerListing { is_current } => {
                let is_complete = is_current && self.routers.instances_are_read();
                observed.cloud.view()?.listed.filter(|_| is_complete)
            }
            SessionEvidence::SessionStates | SessionEvidence::NoSource => Some(observed.now),
            SessionEvidence::Unknown => None,
        }
    }

    fn try_to_drain(&mut self, router: &'a RouterNode, since: Time) {
        let as_of = self.known_as_of().filter(|as_of| *as_of >= since);
        let (Some(as_of), Some(mark)) = (as_of, mark_of(self.observed, router)) else {
            return;
        };
        if !self.can_be_written(router) {
            return;
        }
        let announces_all = |(other, node): &(&RouterNode, &NodeMemory)| {
            other.name != router.name
                && node.turn.is_none()
                && !other.cannot_forward()
                && !self.observed.facts.failed_reloads.contains_key(&other.name)
                && self.routers.announced_by(other, &node.stored) == Some(Announces::All)
        };
        let covers = self.remaining().filter(announces_all);
        let first = covers
            .map(|(other, node)| (as_of < node.believable_from(), other.name.clone()))
            .min();
        match first {
            Some((false, cover)) => {
                let decision = DrainDecision::Drain { mark, cover };
                self.set(router, DrainStage::Draining, Some(decision));
            }
            None if self.stage(router) == DrainStage::Marked(since) => {
                self.set(
                    router,
                    DrainStage::Blocked(since),
                    Some(DrainDecision::Wait(mark)),
                );
            }
            // There is a cover, but what is known of it is too old to count.
            Some((true, _)) | None => {}
        }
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
        self.drains.wake = future.into_iter().min();
    }
}
