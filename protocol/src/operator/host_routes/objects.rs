//! The FRRConfiguration of each routing and node.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::{Observed, budget::Grants};
use crate::{
    cluster::{
        FRR_CONFIGURATIONS, NodeName,
        frr::Wanted,
        host_routes::{self, Stored},
    },
    object::{ObjectKey, Uid, Wish},
    operator::messages::{HostRouteMode, Speakers},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Planned {
    pub routing: ObjectKey,
    routing_uid: Uid,
    sessions: Wanted,
    pub addresses: BTreeSet<IpAddr>,
    may_create: bool,
    /// Somebody else's object has its name.
    pub is_name_taken: bool,
}

impl Planned {
    fn wish(&self) -> Wish {
        let shape = host_routes::shape(
            &self.routing,
            &self.routing_uid,
            &self.sessions,
            &self.addresses,
        );
        if self.is_name_taken {
            Wish::default()
        } else if self.may_create {
            Wish::default().shaped(shape)
        } else {
            Wish::default().shaped(shape.without_create())
        }
    }
}

pub(super) fn node_of<'a>(stored: &Stored, speakers: &'a Speakers) -> Option<&'a NodeName> {
    let (node, _) = speakers
        .iter()
        .find(|(_, speaker)| speaker.hostname == stored.hostname)?;
    Some(node)
}

pub(super) fn plan(observed: &Observed, grants: &Grants) -> BTreeMap<ObjectKey, Planned> {
    let mut groups: BTreeMap<_, BTreeSet<IpAddr>> = BTreeMap::new();
    for (address, grant) in grants {
        if observed.can_announce(&grant.node, address) {
            groups
                .entry((&grant.routing, &grant.node))
                .or_default()
                .insert(*address);
        }
    }
    let object = |((routing_key, node), addresses): ((&ObjectKey, &NodeName), _)| {
        let routing = observed.routings.get(routing_key)?;
        let key = host_routes::key(routing_key, node);
        let planned = Planned {
            routing: routing_key.clone(),
            routing_uid: routing.uid.clone(),
            sessions: observed.speakers.get(node)?.sessions.clone()?,
            addresses,
            may_create: routing.mode != HostRouteMode::Paused,
            is_name_taken: observed.ledger.get(&key).is_some()
                && !observed.stored.contains_key(&key),
        };
        Some((key, planned))
    };
    groups.into_iter().filter_map(object).collect()
}

/// The wishes for the objects whose plan has changed, and for those that are not wanted.
pub(super) fn changed_wishes(
    observed: &Observed,
    before: &BTreeMap<ObjectKey, Planned>,
    planned: &BTreeMap<ObjectKey, Planned>,
) -> BTreeMap<ObjectKey, Wish> {
    let changed = planned
        .iter()
        .filter(|(key, object)| before.get(key) != Some(object));
    let mut wishes: BTreeMap<_, _> = changed
        .map(|(key, object)| (key.clone(), object.wish()))
        .collect();
    let known = observed.ledger.keys(FRR_CONFIGURATIONS.kind);
    for key in known.filter(|key| !planned.contains_key(key)) {
        let ours = observed
            .ledger
            .get(key)
            .filter(|_| observed.stored.contains_key(key));
        wishes.insert(
            key.clone(),
            ours.map(|object| Wish::delete(&object.uid))
                .unwrap_or_default(),
        );
    }
    wishes
}
