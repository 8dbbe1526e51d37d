//! The FRRConfigurations that frr-k8s would refuse to merge with a node's wanted settings.

use crate::{
    cluster::frr::{Router, Stored},
    operator::config::{
        group::Group, groups::GroupPlan, observed::Observed, router_node::RouterNode,
    },
};

/// What is in the way of one node's wanted settings.
#[derive(Debug, Default)]
pub(super) struct Clashes<'a> {
    /// Our own objects, which can be made to let the node go.
    pub objects: Vec<&'a str>,
    /// Whether OVN has copies of ours, which follow their source.
    pub has_copies: bool,
    /// Whether it has host routes, which are withdrawn when its turn comes.
    pub has_host_routes: bool,
    /// An object that we may not change.
    pub lasting: Option<&'a str>,
}

pub(super) struct Finder<'a> {
    observed: &'a Observed<'a>,
    plan: &'a GroupPlan,
    /// Each object with the groups that it would clash with on a shared node. Usually there is none.
    candidates: Vec<(&'a String, &'a Stored, Vec<&'a Group>)>,
}

impl<'a> Finder<'a> {
    pub fn new(observed: &'a Observed<'a>, plan: &'a GroupPlan) -> Self {
        let free = plan.groups.iter().filter(|group| !group.held);
        let wanted: Vec<(&Group, Router)> =
            free.map(|group| (group, group.wanted.router())).collect();
        let mut candidates = Vec::new();
        for (name, stored) in observed.frr_objects {
            let clashes = |wanted: &Router| {
                stored
                    .router
                    .needs_reset_for(wanted, plan.bfd_needs_rollout)
                    || stored.router.differs_in_connect_time(wanted)
            };
            let clashing = wanted.iter().filter(|(_, wanted)| clashes(wanted));
            let groups: Vec<&Group> = clashing.map(|(group, _)| *group).collect();
            if !groups.is_empty() {
                candidates.push((name, stored, groups));
            }
        }
        Self {
            observed,
            plan,
            candidates,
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
                None if stored.has_host_routes() => clashes.has_host_routes = true,
                None if self.may_change(name) => clashes.objects.push(name),
                Some(source) if self.may_change(source) || self.will_go(source) => {
                    clashes.has_copies = true
                }
                Some(source) => clashes.lasting = Some(source),
                None => clashes.lasting = Some(name),
            }
        }
        clashes
    }

    /// Whether a copy's source is gone, or goes when the node's turn comes.
    fn will_go(&self, source: &str) -> bool {
        self.observed
            .frr_objects
            .get(source)
            .is_none_or(|source| source.has_host_routes())
    }

    fn may_change(&self, name: &str) -> bool {
        match self.plan.groups.iter().find(|group| group.owns(name)) {
            Some(group) => !group.held,
            None if self.observed.is_drain_object(name) => true,
            None => self.plan.may_prune && self.observed.is_our_frr_object(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cluster::host_routes,
        operator::{
            config::samples::{Cluster, group, router},
            samples::NEW_ASN,
        },
    };

    #[test]
    fn a_copy_of_host_routes_is_waited_for_and_a_copy_of_a_foreign_object_lasts() {
        let lasts = |manager| {
            let mut cluster = Cluster::with_nodes(&[(1, "a")]);
            let source = Group {
                name: "source".into(),
                ..group("a")
            };
            cluster.store_managed_by(manager, &source);
            cluster.store_copy_of(&source);
            let mut edited = group("a");
            edited.wanted.asn = NEW_ASN;
            let plan = GroupPlan {
                groups: vec![edited],
                causes: Vec::new(),
                may_prune: true,
                bfd_needs_rollout: false,
            };
            let observed = cluster.observed();
            Finder::new(&observed, &plan)
                .on(&router(1, "a", &[true]))
                .lasting
                .is_some()
        };
        assert!(!lasts(host_routes::MANAGER) && lasts("metallb"));
    }
}
