//! The FRRConfigurations that frr-k8s would refuse to merge with a node's wanted settings.

use crate::{
    cluster::{
        FRR_CONFIGURATIONS,
        frr::{Router, Stored},
    },
    operator::config::{group::Group, observed::Observed, router_node::RouterNode},
};

/// What is in the way of one node's wanted settings.
#[derive(Debug, Default)]
pub(super) struct Clashes<'a> {
    /// Our own objects, which can be made to let the node go.
    pub objects: Vec<&'a str>,
    /// Whether OVN has copies of ours, which follow their source.
    pub has_copies: bool,
    /// An object that we may not change.
    pub lasting: Option<&'a str>,
}

pub(super) struct Finder<'a> {
    observed: &'a Observed<'a>,
    groups: &'a [Group],
    may_prune: bool,
    /// Each object with the groups that it would clash with on a shared node. Usually there is none.
    candidates: Vec<(&'a String, &'a Stored, Vec<&'a Group>)>,
    /// Whether turning BFD on is pending, and goes node by node.
    pub bfd_needs_rollout: bool,
}

impl<'a> Finder<'a> {
    pub fn new(observed: &'a Observed<'a>, groups: &'a [Group], may_prune: bool) -> Self {
        let free = groups.iter().filter(|group| !group.held);
        let wanted: Vec<(&Group, Router)> =
            free.map(|group| (group, group.wanted.router())).collect();
        let bfd_needs_rollout = bfd_needs_rollout(observed, &wanted);
        let mut candidates = Vec::new();
        for (name, stored) in observed.frr_objects {
            let clashes = |wanted: &Router| {
                stored.router.clashes_apart_from_bfd(wanted)
                    || wanted.lacks_bfd_of(&stored.router)
                    || (bfd_needs_rollout && stored.router.lacks_bfd_of(wanted))
            };
            let clashing = wanted.iter().filter(|(_, wanted)| clashes(wanted));
            let groups: Vec<&Group> = clashing.map(|(group, _)| *group).collect();
            if !groups.is_empty() {
                candidates.push((name, stored, groups));
            }
        }
        Self {
            observed,
            groups,
            may_prune,
            candidates,
            bfd_needs_rollout,
        }
    }

    pub fn on(&self, router: &RouterNode) -> Clashes<'a> {
        let mut clashes = Clashes::default();
        for (name, stored, groups) in &self.candidates {
            let is_in_the_way = stored.router.selector.matches(&router.node.labels)
                && groups.iter().any(|group| group.selects(router));
            if !is_in_the_way {
                continue;
            }
            match &stored.copy_of {
                None if self.may_change(name) => clashes.objects.push(name),
                Some(source)
                    if self.may_change(source)
                        || !self.observed.frr_objects.contains_key(source) =>
                {
                    clashes.has_copies = true
                }
                Some(source) => clashes.lasting = Some(source),
                None => clashes.lasting = Some(name),
            }
        }
        clashes
    }

    fn may_change(&self, name: &str) -> bool {
        match self.groups.iter().find(|group| group.owns(name)) {
            Some(group) => !group.held,
            None => self.may_prune && self.observed.is_our_frr_object(name),
        }
    }
}

/// Turning BFD on costs no session, so it is first tried in place. The webhook of OpenShift 4.22 and
/// earlier refuses that.
fn bfd_needs_rollout(observed: &Observed, wanted: &[(&Group, Router)]) -> bool {
    let lacks_bfd = |stored: &Stored| {
        wanted
            .iter()
            .any(|(_, wanted)| stored.router.lacks_bfd_of(wanted))
    };
    if !observed.frr_objects.values().any(lacks_bfd) {
        return false;
    }
    let shows_a_rollout = |(name, stored): (&String, &Stored)| {
        let was_refused = observed
            .ledger
            .trouble(&FRR_CONFIGURATIONS.key(name))
            .is_some();
        (was_refused && lacks_bfd(stored)) || stored.router.selector.has_expressions()
    };
    observed.memory.bfd_needs_rollout || observed.our_frr_objects().any(shows_a_rollout)
}
