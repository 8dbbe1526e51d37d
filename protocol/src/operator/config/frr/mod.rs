//! Step 7: the writes that take the FRRConfigurations from what they are to what is planned.
//!
//! frr-k8s refuses new settings on a node while any object, or any of OVN's copies, has the old ones
//! there. So a rollout moves nodes from one object to another, and deletes none that is in use:
//!
//! 1. A second object, `NAME-next-1`, is created with the new settings and without the old nodes.
//!    Whatever would refuse those settings refuses it now, before any session has been touched.
//! 2. The first object lets one node go, and OVN deletes that node's copy.
//! 3. The second object takes the node.
//! 4. When no node is left, the first object gets the new settings, and the second is deleted.
//!
//! [`drained`] has the objects of the nodes that announce nothing.

mod drained;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::{
    group::Group,
    observed::{Observed, Resource},
    owners::owner_references,
    rollout::Rollout,
    router_node::{RouterNode, Routers},
};
use crate::{
    cluster::{
        FRR_CONFIGURATIONS,
        frr::{Stored, Wanted, narrowing_shape},
    },
    object::{ObjectKey, Shape, Wish},
    operator::resource::write_failure,
    status::{Cause, Reason},
};

pub(super) struct Inputs<'a> {
    pub observed: &'a Observed<'a>,
    pub resource: &'a Resource,
    pub groups: &'a [Group],
    pub routers: &'a Routers,
    pub rollout: &'a Rollout,
    /// Whether objects of ours that belong to no group may be deleted.
    pub may_prune: bool,
}

#[derive(Default)]
pub(super) struct FrrWrites {
    pub wishes: BTreeMap<ObjectKey, Wish>,
    /// The groups whose own objects are as planned, for all their nodes.
    pub applied: Vec<String>,
    /// The objects that are yet to be written or deleted, other than for a drain.
    pub unapplied: Vec<String>,
    pub causes: Vec<Cause>,
}

/// The object that gives a group's nodes their wanted settings just now.
struct Target<'a> {
    group: &'a Group,
    name: String,
    wanted: Wanted,
    shape: Shape,
    is_written: bool,
    /// Whether it has every node of its group that is not in a rollout.
    is_complete: bool,
}

pub(super) fn writes(inputs: &Inputs) -> FrrWrites {
    let mut writes = FrrWrites::default();
    let free = inputs.groups.iter().filter(|group| !group.held);
    let targets: Vec<Target> = free.filter_map(|group| inputs.target(group)).collect();
    let pending: Vec<&Target> = targets.iter().filter(|target| !target.is_written).collect();

    for target in targets.iter().filter(|target| target.is_written) {
        let wish = Wish::default().shaped(target.shape.clone());
        writes
            .wishes
            .insert(FRR_CONFIGURATIONS.key(&target.name), wish);
        if target.name == target.group.name && target.is_complete {
            writes.applied.push(target.name.clone());
        }
    }
    // If every object waits for another, one of them has to go first.
    let is_cycle = pending
        .iter()
        .all(|target| inputs.awaits_successor(&target.name, &pending));
    for (index, target) in pending.iter().enumerate() {
        let waits = inputs.awaits_successor(&target.name, &pending) && !(is_cycle && index == 0);
        let wish = Wish::default().shaped(target.shape.clone());
        if inputs.lags_only_by_drains(target) {
            writes.wish(inputs.observed, &target.name, wish);
        } else {
            writes.add(inputs.observed, &target.name, (!waits).then_some(wish));
        }
    }
    for name in &inputs.rollout.old_objects {
        if let Some(wish) = inputs.narrowing(name, &targets) {
            writes.add(inputs.observed, name, Some(wish));
        }
    }
    // These come after the narrowings, since whether a node announces is the more urgent.
    for router in &inputs.routers.nodes {
        let name = inputs.observed.drain_object_name(&router.name);
        if let Some(wish) = inputs.drain_object(&name, router, &targets) {
            writes.wish(inputs.observed, &name, wish);
        }
    }
    for name in inputs.observed.frr_objects.keys() {
        let object = inputs.observed.ledger.get(&FRR_CONFIGURATIONS.key(name));
        if let Some(object) = object.filter(|_| inputs.is_surplus(name, &writes.applied)) {
            let waits = inputs.awaits_successor(name, &pending);
            writes.add(
                inputs.observed,
                name,
                (!waits).then(|| Wish::delete(&object.uid)),
            );
        }
    }
    writes
}

impl FrrWrites {
    /// Notes an object that is not as it should be. Without a wish, it waits.
    fn add(&mut self, observed: &Observed, name: &str, wish: Option<Wish>) {
        self.unapplied.push(name.to_owned());
        if let Some(wish) = wish {
            self.wish(observed, name, wish);
        }
    }

    fn wish(&mut self, observed: &Observed, name: &str, wish: Wish) {
        let key = FRR_CONFIGURATIONS.key(name);
        if observed.ledger.wished(&key) == Some(&wish) {
            self.causes
                .extend(write_failure(observed.ledger, &key, Reason::ApplyFailed));
        }
        self.wishes.insert(key, wish);
    }
}

/// Whether the previous API version has left an FRRConfiguration.
pub(super) fn has_inherited_objects(observed: &Observed) -> bool {
    observed
        .frr_objects
        .keys()
        .any(|name| is_inherited(observed, name))
}

fn is_inherited(observed: &Observed, name: &str) -> bool {
    let (Some(previous), Some(stored)) =
        (observed.names().predecessor, observed.frr_objects.get(name))
    else {
        return false;
    };
    stored.is_managed_by(previous.manager)
}

impl Inputs<'_> {
    fn target<'a>(&self, group: &'a Group) -> Option<Target<'a>> {
        let name = self.target_name(group)?;
        let is_left_out = |router: &&RouterNode| {
            self.rollout.blocked.contains(&router.name) || self.stays_out_of_groups(router)
        };
        let left_out: Vec<&RouterNode> = group.nodes(self.routers).filter(is_left_out).collect();
        let wanted = Wanted {
            except: left_out.iter().copied().map(RouterNode::hostname).collect(),
            ..group.wanted.clone()
        };
        let key = FRR_CONFIGURATIONS.key(&name);
        let shape = self.shape(&wanted, &key, true);
        let is_written = self.observed.ledger.has_shape(&key, &shape);
        Some(Target {
            group,
            name,
            wanted,
            shape,
            is_written,
            is_complete: left_out
                .iter()
                .all(|router| self.stays_out_of_groups(router)),
        })
    }

    /// `None` while none of the group's nodes is to have the wanted settings yet.
    fn target_name(&self, group: &Group) -> Option<String> {
        let Self {
            observed, rollout, ..
        } = self;
        let wanted = group.wanted.router();
        if !self.routers.are_listed {
            // Without the nodes, nobody can tell whose sessions a write would drop.
            let mut own = observed
                .frr_objects
                .iter()
                .filter(|(name, _)| group.owns(name));
            let is_harmless = own.all(|(_, stored)| {
                !stored.router.clashes_with(&wanted) && !stored.router.selector.has_expressions()
            });
            return is_harmless.then(|| group.name.clone());
        }

        let is_old = rollout.old_objects.contains(&group.name);
        let next = observed.our_frr_objects().find(|(name, stored)| {
            group.is_next(name)
                && !stored.router.clashes_with(&wanted)
                && !rollout.old_objects.contains(*name)
        });
        let lacks_a_node = |stored: &Stored| {
            let mut nodes = group
                .nodes(self.routers)
                .filter(|router| !router.is_draining());
            nodes.any(|router| !stored.router.selector.matches(&router.node.labels))
        };
        match next {
            Some((name, stored)) if is_old || lacks_a_node(stored) => Some(name.clone()),
            Some(_) | None if !is_old => Some(group.name.clone()),
            Some(_) | None => {
                let is_ready = |router: &RouterNode| {
                    !rollout.outdated.contains(&router.name)
                        || rollout.leaving.contains(&router.name)
                };
                let is_needed = group.nodes(self.routers).any(is_ready);
                let free = group
                    .next_names()
                    .find(|name| !rollout.old_objects.contains(name));
                free.filter(|_| is_needed)
            }
        }
    }

    fn shape(&self, wanted: &Wanted, key: &ObjectKey, is_advertised: bool) -> Shape {
        let Self {
            observed, resource, ..
        } = self;
        let names = observed.names();
        let object = observed.ledger.get(key).map(AsRef::as_ref);
        let owners = names
            .owner_references
            .then(|| owner_references(observed, &resource.lifecycle, object));
        let shape = wanted.shape(names.manager, owners, is_advertised);
        let vanished_at = observed.memory.object_vanished_at;
        let is_confirmed = vanished_at.is_none_or(|at| {
            observed
                .reads
                .exists(&resource.key, &resource.lifecycle.uid, at)
        });
        if object.is_some() || is_confirmed {
            shape
        } else {
            shape.without_create()
        }
    }

    /// Has an old object let go of the nodes that are drained, and of those whose turn it is once
    /// their new objects are in place.
    fn narrowing(&self, name: &str, targets: &[Target]) -> Option<Wish> {
        let Self {
            observed, rollout, ..
        } = self;
        let stored = observed.frr_objects.get(name)?;
        // The webhook does not check a node that is labelled later. While one has two old objects that
        // clash, it refuses every edit of either that keeps the node.
        let is_in_conflict = |router: &RouterNode| {
            let earlier = rollout
                .old_objects
                .iter()
                .take_while(|other| *other != name);
            earlier
                .filter_map(|other| observed.frr_objects.get(other))
                .any(|other| {
                    other.router.selector.matches(&router.node.labels)
                        && other.router.clashes_with(&stored.router)
                })
        };
        let may_go = |router: &&RouterNode| {
            let is_in_place = |group: &Group| {
                targets
                    .iter()
                    .any(|target| target.group.name == group.name && target.is_written)
            };
            let mut groups = self
                .groups
                .iter()
                .filter(|group| !group.held && group.selects(router));
            let has_its_turn =
                !rollout.outdated.contains(&router.name) || rollout.leaving.contains(&router.name);
            let is_drained = self.stays_out_of_groups(router) && !observed.is_drain_object(name);
            is_drained || is_in_conflict(router) || (has_its_turn && groups.all(is_in_place))
        };
        let selected = self
            .routers
            .nodes
            .iter()
            .filter(|router| stored.router.selector.matches(&router.node.labels));
        let (going, staying): (Vec<_>, Vec<_>) = selected.partition(may_go);
        if going.is_empty() {
            return None;
        }
        let staying: BTreeSet<String> = staying.into_iter().map(RouterNode::hostname).collect();
        let object = observed.ledger.get(&FRR_CONFIGURATIONS.key(name))?;
        Some(Wish::about(&object.uid).shaped(narrowing_shape(&staying)))
    }

    /// When groups are renumbered, an object keeps its nodes until the object that takes them over
    /// has been written.
    fn awaits_successor(&self, name: &str, pending: &[&Target]) -> bool {
        let Some(stored) = self.observed.frr_objects.get(name) else {
            return false;
        };
        pending.iter().any(|successor| {
            !successor.group.owns(name)
                && successor.wanted.selector == stored.router.selector.match_labels
                // A successor that clashes with it could never be written first.
                && !stored.router.clashes_with(&successor.wanted.router())
        })
    }

    fn is_surplus(&self, name: &str, applied: &[String]) -> bool {
        if self.rollout.old_objects.contains(name) {
            return false;
        }
        if let Some(group) = self.groups.iter().find(|group| group.owns(name)) {
            return group.is_next(name)
                && self.observed.is_our_frr_object(name)
                && applied.contains(&group.name);
        }
        if self.observed.is_drain_object(name) && self.has_its_router(name) {
            return false;
        }
        let facts = self.observed.facts;
        let other_configs = self.observed.settings.api.other().names().configs();
        let other_version_is_gone =
            facts.availability(&other_configs).is_known() && facts.other_version_configs.is_empty();
        let all_applied = !self.groups.is_empty() && self.groups.len() == applied.len();
        let is_replaced = is_inherited(self.observed, name) && all_applied && other_version_is_gone;
        self.may_prune && (self.observed.is_our_frr_object(name) || is_replaced)
    }
}
