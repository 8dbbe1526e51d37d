//! The FRRConfiguration that holds a drained node's sessions.
//!
//! No typed field can take a prefix away that OVN's copy announces, so the node has to lose the copy:
//!
//! 1. The node gets an object of its own, with a label that our RouteAdvertisements leaves out.
//! 2. Its group's object lets it go, and OVN deletes its copy. The sessions stay up.
//!
//! To announce again, the object only loses that label, which works at any stage of a rollout. The
//! group's object then takes the node back, and the node's own is deleted.

use std::collections::BTreeSet;

use super::{Inputs, Target};
use crate::{
    cluster::{
        FRR_CONFIGURATIONS,
        frr::{Stored, Wanted, advertising_shape},
    },
    labels::HOSTNAME_LABEL,
    object::Wish,
    operator::config::{group::Group, router_node::RouterNode},
};

impl Inputs<'_> {
    fn own_object(&self, router: &RouterNode) -> Option<&Stored> {
        let name = self.observed.drain_object_name(&router.name);
        self.observed.frr_objects.get(&name)
    }

    fn groups_of(&self, router: &RouterNode) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.selects(router))
    }

    /// Whether the node is to announce nothing, and its group can let it go without dropping a session.
    pub(super) fn stays_out_of_groups(&self, router: &RouterNode) -> bool {
        let holds_the_sessions = |stored: &Stored| {
            !stored.is_advertised && stored.router.selector.matches(&router.node.labels)
        };
        router.is_draining()
            && (self.own_object(router).is_some_and(holds_the_sessions)
                || !self.observed.is_advertised_on(&router.node))
    }

    /// Whether a drained node's object still belongs to a node of some group.
    pub(super) fn has_its_router(&self, name: &str) -> bool {
        self.routers.nodes.iter().any(|router| {
            self.observed.drain_object_name(&router.name) == name
                && self.groups_of(router).next().is_some()
        })
    }

    /// Whether all that a group's object lacks is to let a drained node go, or to take one back. That
    /// changes no session, so the configuration stays Ready.
    pub(super) fn lags_only_by_drains(&self, target: &Target) -> bool {
        let Some(stored) = self.observed.frr_objects.get(&target.name) else {
            return false;
        };
        let except: BTreeSet<String> = stored
            .router
            .selector
            .ruled_out(HOSTNAME_LABEL)
            .cloned()
            .collect();
        let only_by_drains = target.group.nodes(self.routers).all(|router| {
            let hostname = router.hostname();
            except.contains(&hostname) == target.wanted.except.contains(&hostname)
                || self.own_object(router).is_some()
        });
        let key = FRR_CONFIGURATIONS.key(&target.name);
        let as_it_was = Wanted {
            except,
            ..target.wanted.clone()
        };
        only_by_drains
            && self
                .observed
                .ledger
                .has_shape(&key, &self.shape(&as_it_was, &key, true))
    }

    /// `None` leaves the object alone, or to the rollout.
    pub(super) fn drain_object(
        &self,
        name: &str,
        router: &RouterNode,
        targets: &[Target],
    ) -> Option<Wish> {
        let key = FRR_CONFIGURATIONS.key(name);
        let write = |wanted| Wish::default().shaped(self.shape(&wanted, &key, false));
        let is_outdated = self.rollout.outdated.contains(&router.name);
        let may_have_wanted_settings = !is_outdated
            && !self.rollout.blocked.contains(&router.name)
            && self.groups_of(router).all(|group| !group.held);
        if router.is_draining() && may_have_wanted_settings {
            return self.wanted_settings(router).map(write);
        }

        let stored = self.own_object(router).zip(self.observed.ledger.get(&key));
        match stored {
            Some((stored, object)) if stored.is_advertised == router.is_draining() => {
                let shape = advertising_shape(!router.is_draining());
                Some(Wish::about(&object.uid).shaped(shape))
            }
            Some((_, object))
                if !router.is_draining() && self.is_back_in_groups(router, targets) =>
            {
                Some(Wish::delete(&object.uid))
            }
            // A drain does not wait for the node's turn in a rollout.
            None if router.is_draining() && !self.rollout.leaving.contains(&router.name) => {
                self.present_settings(router).map(write)
            }
            Some(_) | None => None,
        }
    }

    /// Whether the node's groups have it, and no write that is in flight can take it out again.
    fn is_back_in_groups(&self, router: &RouterNode, targets: &[Target]) -> bool {
        let has_it = |target: &Target| {
            let key = FRR_CONFIGURATIONS.key(&target.name);
            let wished = self.observed.ledger.wished(&key);
            target.is_written
                && !target.wanted.except.contains(&router.hostname())
                && wished.and_then(|wish| wish.shape.as_ref()) == Some(&target.shape)
                && self.observed.ledger.is_settled(&key)
        };
        let mut groups = self.groups_of(router).peekable();
        groups.peek().is_some()
            && groups.all(|group| {
                targets
                    .iter()
                    .any(|target| target.group.name == group.name && has_it(target))
            })
    }

    /// It keeps its groups' labels in the selector, so that a node which leaves them loses its sessions.
    fn wanted_settings(&self, router: &RouterNode) -> Option<Wanted> {
        let of_groups = self.groups_of(router).map(|group| group.wanted.clone());
        let mut wanted = of_groups.reduce(Wanted::merged_with)?;
        wanted
            .selector
            .insert(HOSTNAME_LABEL.to_owned(), router.hostname());
        Some(wanted)
    }

    fn present_settings(&self, router: &RouterNode) -> Option<Wanted> {
        let selector = self.wanted_settings(router)?.selector;
        self.observed
            .our_frr_objects()
            .filter(|(_, stored)| stored.router.selector.matches(&router.node.labels))
            .filter_map(|(_, stored)| Wanted::like(&stored.router, selector.clone()))
            .reduce(Wanted::merged_with)
    }
}
