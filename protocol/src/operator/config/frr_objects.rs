//! Taking the FRRConfigurations from what they are to what is planned, without a gap.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    groups::{Existing, Memory, Planned},
    observations::Observations,
    rollout::Rollout,
};
use crate::{
    api::{CONFIG_NAME, Names},
    cluster::{FRR_CONFIGURATIONS, Metadata, frr},
    object::{Ledger, Object, ObjectKey, Shape, Wish},
    operator::resource::{Life, unwritable},
    status::{Cause, Reason},
};

/// The owner references that an object of ours should have: other people's, and ours unless it is to be orphaned.
pub(super) fn owners(names: &Names, life: &Life, object: Option<&Object>) -> Value {
    let mut owners = object
        .map(|object| Metadata::of(object).owner_references)
        .unwrap_or_default();
    let is_ours = |owner: &Value| owner["uid"] == life.uid.as_str();
    owners.retain(|owner| {
        if is_ours(owner) {
            !life.orphan
        } else {
            !owner["apiVersion"]
                .as_str()
                .is_some_and(|api| api.starts_with("networking.openshift.io/"))
        }
    });
    if !life.orphan && !owners.iter().any(is_ours) {
        owners.push(json!({"apiVersion": names.api_version, "kind": names.config_kind, "name": CONFIG_NAME, "uid": life.uid, "controller": true}));
    }
    if owners.is_empty() {
        Value::Null
    } else {
        owners.into()
    }
}

pub(super) struct Objects<'a> {
    pub names: &'a Names,
    pub life: &'a Life,
    pub ledger: &'a Ledger,
    pub existing: &'a Existing,
    pub seen: &'a Observations,
    pub groups: &'a [Planned],
    pub rollout: &'a Rollout<'a>,
    /// Whether objects of ours that no group has may go.
    pub prune: bool,
    /// Whether those of the previous generation may.
    pub prune_inherited: bool,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub wishes: BTreeMap<ObjectKey, Wish>,
    /// The groups whose objects are as planned.
    pub applied: Vec<String>,
    /// The objects that are yet to be written or deleted.
    pub unapplied: Vec<String>,
    pub causes: Vec<Cause>,
}

/// The objects that frr-k8s would refuse to merge with a group's.
#[derive(Default)]
struct Obstacles {
    /// Ours, or copies of ours, on their way out.
    passing: bool,
    lasting: bool,
}

impl Objects<'_> {
    fn shape(&self, group: &Planned, object: Option<&Object>) -> Shape {
        group.wanted.shape(
            self.names.manager,
            self.names
                .owner_references
                .then(|| owners(self.names, self.life, object)),
        )
    }

    fn is_ours(&self, name: &str) -> bool {
        self.existing
            .get(name)
            .is_some_and(|stored| stored.manager.as_deref() == Some(self.names.manager))
    }

    pub fn decide(&self, memory: &mut BTreeMap<String, Memory>) -> Outcome {
        let mut outcome = Outcome::default();
        let mut pending = Vec::new();
        for group in self.groups.iter().filter(|group| !group.held) {
            let key = FRR_CONFIGURATIONS.key(&group.name);
            let object = self.ledger.get(&key).map(AsRef::as_ref);
            let shape = self.shape(group, object);
            if self.ledger.has_shape(&key, &shape) {
                memory.entry(group.name.clone()).or_default().recreating = None;
                outcome.applied.push(group.name.clone());
                outcome.wishes.insert(key, Wish::default().shaped(shape));
            } else {
                pending.push((group, key, shape));
            }
        }

        // When groups are renumbered, an object keeps its nodes until the object that takes them over is written.
        let hands_over = |name: &String| {
            let Some(held) = self.existing.get(name).map(|stored| &stored.router) else {
                return false;
            };
            // An heir that clashes with it could never be written first.
            let inherits = |heir: &Planned| {
                heir.wanted.selector == held.selector.match_labels
                    && !held.clashes_with(&heir.wanted.router())
            };
            pending
                .iter()
                .any(|(heir, ..)| heir.name != *name && inherits(heir))
        };
        let in_a_ring = pending.iter().all(|(group, ..)| hands_over(&group.name));
        for (at, (group, key, shape)) in pending.iter().enumerate() {
            outcome.unapplied.push(group.name.clone());
            if !hands_over(&group.name) || (in_a_ring && at == 0) {
                self.write(group, key, shape, memory, &mut outcome);
            }
        }

        let complete = self.groups.len() == outcome.applied.len() && !self.groups.is_empty();
        for (name, stored) in self
            .existing
            .iter()
            .filter(|(name, _)| self.groups.iter().all(|group| group.name != **name))
        {
            let inherited = self
                .names
                .predecessor
                .is_some_and(|names| stored.manager.as_deref() == Some(names.manager));
            let key = FRR_CONFIGURATIONS.key(name);
            let doomed = self.prune
                && (self.is_ours(name) || (inherited && complete && self.prune_inherited));
            if let Some(object) = self.ledger.get(&key).filter(|_| doomed) {
                outcome.unapplied.push(name.clone());
                outcome
                    .causes
                    .extend(unwritable(self.ledger, &key, Reason::ApplyFailed));
                outcome
                    .wishes
                    .extend((!hands_over(name)).then(|| (key, Wish::delete(&object.uid))));
            }
        }
        outcome
    }

    fn write(
        &self,
        group: &Planned,
        key: &ObjectKey,
        shape: &Shape,
        memory: &mut BTreeMap<String, Memory>,
        outcome: &mut Outcome,
    ) {
        let object = self.ledger.get(key);
        let update = Wish::default().shaped(shape.clone());
        let obstacles = self.obstacles(group);
        let only_passing = obstacles.passing && !obstacles.lasting;
        let busy_elsewhere = memory
            .iter()
            .any(|(name, memory)| *name != group.name && memory.recreating.is_some());
        let memory = memory.entry(group.name.clone()).or_default();
        // Whatever is in the way now would also keep the object from coming back.
        memory
            .recreating
            .take_if(|uid| object.is_some_and(|object| object.uid != *uid || !only_passing));

        if let Some(object) = object.filter(|_| only_passing && self.is_ours(&group.name)) {
            let refused = self.ledger.wished(key) == Some(&update)
                && self
                    .ledger
                    .trouble(key)
                    .is_some_and(frr::is_webhook_refusal);
            // A new ASN has had its turn already. Any other change that drops sessions takes its turn here.
            let others_work = || {
                !busy_elsewhere
                    && self
                        .groups
                        .iter()
                        .all(|other| other.name == group.name || self.rollout.is_established(other))
            };
            if refused
                && (group.stored_asn != Some(group.wanted.asn)
                    || self.rollout.is_dead(group, group.wanted.asn)
                    || others_work())
            {
                memory.recreating = Some(object.uid.clone());
            }
        }
        let wish = match (object, &memory.recreating) {
            (Some(_), Some(uid)) => Wish::delete(uid),
            (None, _) if only_passing => Wish::default(),
            _ => update.clone(),
        };
        let trouble = unwritable(self.ledger, key, Reason::ApplyFailed)
            .filter(|_| self.ledger.wished(key) == Some(&wish));
        outcome.causes.extend(
            trouble.or_else(|| (wish != update).then(|| Cause::Recreating(group.name.clone()))),
        );
        outcome
            .wishes
            .extend((wish != Wish::default()).then(|| (key.clone(), wish)));
    }

    fn obstacles(&self, group: &Planned) -> Obstacles {
        let router = group.wanted.router();
        let nodes: Vec<_> = self
            .seen
            .nodes
            .values()
            .filter(|node| router.selector.matches(&node.labels))
            .collect();
        let mut obstacles = Obstacles::default();
        for (name, stored) in self
            .existing
            .iter()
            .filter(|(name, stored)| **name != group.name && stored.router.clashes_with(&router))
        {
            let source = stored.copy_of.as_ref().unwrap_or(name);
            if *source != group.name
                && !nodes
                    .iter()
                    .any(|node| stored.router.selector.matches(&node.labels))
            {
                continue;
            }
            let passing = match self.groups.iter().find(|other| other.name == *source) {
                Some(other) => {
                    let wanted = other.wanted.router();
                    let will_clash = wanted.clashes_with(&router)
                        && nodes
                            .iter()
                            .any(|node| wanted.selector.matches(&node.labels));
                    !other.held && !will_clash
                }
                None => {
                    self.prune
                        && (self.is_ours(source)
                            || (stored.copy_of.is_some() && !self.existing.contains_key(source)))
                }
            };
            *(if passing {
                &mut obstacles.passing
            } else {
                &mut obstacles.lasting
            }) = true;
        }
        obstacles
    }
}
