//! Step 5: the writes that take the FRRConfigurations from what they are to what is planned,
//! without leaving a node unconfigured.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{group::Group, observed::Observed, router_node::Routers};
use crate::{
    api::{CONFIG_NAME, Names},
    cluster::{FRR_CONFIGURATIONS, Metadata, frr},
    object::{Object, ObjectKey, Shape, Uid, Wish},
    operator::resource::{Lifecycle, write_failure},
    status::{Cause, Reason},
};

pub(super) struct Inputs<'a> {
    pub observed: &'a Observed<'a>,
    pub lifecycle: &'a Lifecycle,
    pub groups: &'a [Group],
    pub routers: &'a Routers,
    /// Whether objects of ours that belong to no group may be deleted.
    pub may_prune: bool,
}

#[derive(Default)]
pub(super) struct FrrWrites {
    pub wishes: BTreeMap<ObjectKey, Wish>,
    /// The groups whose objects are as planned.
    pub applied: Vec<String>,
    /// The groups whose objects the API server does not take.
    pub refused: Vec<String>,
    /// The objects that are yet to be written or deleted.
    pub unapplied: Vec<String>,
    pub causes: Vec<Cause>,
    /// By group, the object that is being deleted to get past frr-k8s's webhook.
    pub recreating: BTreeMap<String, Uid>,
}

impl FrrWrites {
    /// Writes nothing, and leaves any recreation where it stands.
    pub fn none(observed: &Observed) -> Self {
        let groups = observed.memory.groups.iter();
        let recreating =
            groups.filter_map(|(name, memory)| Some((name.clone(), memory.recreating.clone()?)));
        Self {
            recreating: recreating.collect(),
            ..Self::default()
        }
    }
}

pub(super) fn writes(inputs: &Inputs) -> FrrWrites {
    let ledger = inputs.observed.ledger;
    let mut writes = FrrWrites::default();
    let mut pending = Vec::new();
    for group in inputs.groups {
        let key = FRR_CONFIGURATIONS.key(&group.name);
        if ledger.trouble(&key).is_some() {
            writes.refused.push(group.name.clone());
        }
        if !group.held {
            let shape = inputs.shape(group, &key);
            if ledger.has_shape(&key, &shape) {
                writes.applied.push(group.name.clone());
                writes.wishes.insert(key, Wish::default().shaped(shape));
                continue;
            }
            pending.push(group);
        }
        let memory = inputs.observed.memory.groups.get(&group.name);
        if let Some(uid) = memory.and_then(|memory| memory.recreating.clone()) {
            writes.recreating.insert(group.name.clone(), uid);
        }
    }

    // If every object waits for another, one of them has to go first.
    let is_cycle = pending
        .iter()
        .all(|group| inputs.awaits_successor(&group.name, &pending));
    for (index, group) in pending.iter().enumerate() {
        writes.unapplied.push(group.name.clone());
        if inputs.awaits_successor(&group.name, &pending) && !(is_cycle && index == 0) {
            continue;
        }
        let update = inputs.update(group, &writes.recreating);
        writes.recreating.remove(&group.name);
        if let Some(uid) = update.recreating {
            writes.recreating.insert(group.name.clone(), uid);
        }
        writes.causes.extend(update.cause);
        if let Some(wish) = update.wish {
            writes
                .wishes
                .insert(FRR_CONFIGURATIONS.key(&group.name), wish);
        }
    }

    let all_applied = !inputs.groups.is_empty() && inputs.groups.len() == writes.applied.len();
    for name in inputs
        .observed
        .frr_objects
        .keys()
        .filter(|name| inputs.is_surplus(name, all_applied))
    {
        let key = FRR_CONFIGURATIONS.key(name);
        let Some(object) = ledger.get(&key) else {
            continue;
        };
        writes.unapplied.push(name.clone());
        writes
            .causes
            .extend(write_failure(ledger, &key, Reason::ApplyFailed));
        if !inputs.awaits_successor(name, &pending) {
            writes.wishes.insert(key, Wish::delete(&object.uid));
        }
    }
    writes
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

/// The owner references that an object of ours should have: other people's, and ours unless the
/// configuration is to be orphaned.
pub(super) fn owner_references(
    names: &Names,
    lifecycle: &Lifecycle,
    object: Option<&Object>,
) -> Value {
    let mut owners = object
        .map(|object| Metadata::of(object).owner_references)
        .unwrap_or_default();
    let is_ours = |owner: &Value| owner["uid"] == lifecycle.uid.as_str();
    let is_a_configuration = |owner: &Value| {
        owner["apiVersion"]
            .as_str()
            .is_some_and(|api| api.starts_with("networking.openshift.io/"))
    };
    owners.retain(|owner| {
        if is_ours(owner) {
            !lifecycle.orphan
        } else {
            !is_a_configuration(owner)
        }
    });
    if !lifecycle.orphan && !owners.iter().any(is_ours) {
        owners.push(json!({
            "apiVersion": names.api_version,
            "kind": names.config_kind,
            "name": CONFIG_NAME,
            "uid": lifecycle.uid,
            "controller": true,
        }));
    }
    if owners.is_empty() {
        Value::Null
    } else {
        owners.into()
    }
}

/// The next step for one object that is not as planned.
struct Update {
    /// `None`: wait.
    wish: Option<Wish>,
    recreating: Option<Uid>,
    cause: Option<Cause>,
}

/// The objects that frr-k8s would refuse to merge with a group's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Conflicts {
    None,
    /// They are all ours or OVN's copies of ours, and on their way out.
    Temporary,
    Lasting,
}

impl Inputs<'_> {
    fn shape(&self, group: &Group, key: &ObjectKey) -> Shape {
        let names = self.observed.names();
        let object = self.observed.ledger.get(key).map(AsRef::as_ref);
        let owners = names
            .owner_references
            .then(|| owner_references(names, self.lifecycle, object));
        group.wanted.shape(names.manager, owners)
    }

    /// When groups are renumbered, an object keeps its nodes until the object that takes them over
    /// has been written.
    fn awaits_successor(&self, name: &str, pending: &[&Group]) -> bool {
        let Some(stored) = self.observed.frr_objects.get(name) else {
            return false;
        };
        pending.iter().any(|successor| {
            successor.name != name
                && successor.wanted.selector == stored.router.selector.match_labels
                // A successor that clashes with it could never be written first.
                && !stored.router.clashes_with(&successor.wanted.router())
        })
    }

    fn is_surplus(&self, name: &str, all_applied: bool) -> bool {
        if !self.may_prune || self.groups.iter().any(|group| group.name == name) {
            return false;
        }
        let facts = self.observed.facts;
        let other_configs = self.observed.settings.api.other().names().configs();
        let other_version_is_gone =
            facts.availability(&other_configs).is_known() && facts.other_version_configs.is_empty();
        self.observed.is_our_frr_object(name)
            || (is_inherited(self.observed, name) && all_applied && other_version_is_gone)
    }

    /// An object is edited in place. If the webhook refuses that because OVN's copies still have the
    /// old settings, it is deleted, and created again once the copies have gone.
    fn update(&self, group: &Group, recreating: &BTreeMap<String, Uid>) -> Update {
        let ledger = self.observed.ledger;
        let key = FRR_CONFIGURATIONS.key(&group.name);
        let edit = Wish::default().shaped(self.shape(group, &key));
        // A lasting conflict would also keep a deleted object from coming back.
        let waiting_helps = self.conflicts(group) == Conflicts::Temporary;

        let mut deleted = recreating.get(&group.name).cloned();
        let wish = match ledger.get(&key) {
            None if waiting_helps => None,
            None => Some(edit.clone()),
            Some(object) => {
                let was_refused = ledger.wished(&key) == Some(&edit)
                    && ledger.trouble(&key).is_some_and(frr::is_webhook_refusal);
                let begins = was_refused
                    && self.observed.is_our_frr_object(&group.name)
                    && self.may_drop_sessions(group, recreating);
                let has_begun = deleted.as_ref() == Some(&object.uid);
                deleted = (waiting_helps && (begins || has_begun)).then(|| object.uid.clone());
                Some(deleted.as_ref().map_or_else(|| edit.clone(), Wish::delete))
            }
        };

        let is_unchanged = ledger.wished(&key) == Some(wish.as_ref().unwrap_or(&Wish::default()));
        let failure = write_failure(ledger, &key, Reason::ApplyFailed).filter(|_| is_unchanged);
        let progress = (wish != Some(edit)).then(|| Cause::Recreating(group.name.clone()));
        Update {
            wish,
            recreating: deleted,
            cause: failure.or(progress),
        }
    }

    /// A new ASN has had its turn already. Any other change that drops sessions takes its turn here.
    fn may_drop_sessions(&self, group: &Group, recreating: &BTreeMap<String, Uid>) -> bool {
        if group.stored_asn != Some(group.wanted.asn)
            || group.has_no_session(self.routers, group.wanted.asn)
        {
            return true;
        }
        let mut others = self.groups.iter().filter(|other| other.name != group.name);
        recreating.keys().all(|name| *name == group.name)
            && others.all(|other| other.is_established(self.routers))
    }

    fn conflicts(&self, group: &Group) -> Conflicts {
        let wanted = group.wanted.router();
        let all_nodes = self.observed.facts.nodes.values();
        let nodes: Vec<_> = all_nodes
            .filter(|node| wanted.selector.matches(&node.labels))
            .collect();
        let shares_a_node = |router: &frr::Router| {
            nodes
                .iter()
                .any(|node| router.selector.matches(&node.labels))
        };

        let mut worst = Conflicts::None;
        for (name, stored) in self.observed.frr_objects {
            let source = stored.copy_of.as_ref().unwrap_or(name);
            let is_in_the_way = *name != group.name
                && stored.router.clashes_with(&wanted)
                && (*source == group.name || shares_a_node(&stored.router));
            if !is_in_the_way {
                continue;
            }
            let will_go = match self.groups.iter().find(|other| other.name == *source) {
                Some(other) => {
                    let planned = other.wanted.router();
                    let will_clash = planned.clashes_with(&wanted) && shares_a_node(&planned);
                    !other.held && !will_clash
                }
                None => {
                    let lost_its_source =
                        stored.copy_of.is_some() && !self.observed.frr_objects.contains_key(source);
                    self.may_prune && (self.observed.is_our_frr_object(source) || lost_its_source)
                }
            };
            worst = worst.max(if will_go {
                Conflicts::Temporary
            } else {
                Conflicts::Lasting
            });
        }
        worst
    }
}
