//! The routings and the networks, with the indexes that lead from one to the other.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    entry::{Claim, NetworkEntry, Reference, Routing, Seniority, Tally},
    index::Index,
};
use crate::{
    ApiVersion, Time,
    api::{HOST_ROUTES, RoutingSpec},
    cluster::{
        CUDNS, Metadata, network_ref,
        ovn::{self, network_key},
    },
    object::{Object, ObjectKey, Uid},
    operator::{finalizer_grace::FinalizerGrace, resource::Lifecycle},
    status::{StoredStatus, Timers, Topic},
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Catalog {
    /// These two are boxed, because a map's nodes are often half empty.
    pub routings: BTreeMap<ObjectKey, Box<Routing>>,
    pub networks: BTreeMap<ObjectKey, Box<NetworkEntry>>,
    /// Each network under the subnets that it has or wants.
    pub index: Index<ObjectKey>,
    /// The networks with a firm claim.
    pub firm: Index<ObjectKey>,
    /// The routings with a soft claim.
    pub soft: Index<Seniority>,
    /// The IPv4 subnets of our networks that OVN has accepted.
    pub announced: Index<ObjectKey>,
    /// The network that each routing's UID is annotated on. It outlasts an edit of the network's name.
    annotated: BTreeMap<Uid, ObjectKey>,
    routing_keys: BTreeMap<Uid, ObjectKey>,
    /// The networks that have each value in their opt-in label.
    pub opted_in: BTreeMap<Uid, BTreeSet<ObjectKey>>,
    /// The network of each [`Reference`]'s RouteAdvertisements.
    pub by_advertisement: BTreeMap<ObjectKey, ObjectKey>,
}

/// What follows from a change of a stored network.
pub(super) struct NetworkChange {
    pub affects_routes: bool,
    /// The routings that it has begun or ceased to be annotated with.
    pub affected_routings: Vec<ObjectKey>,
    /// The networks with which it has begun or ceased to share its opt-in label.
    pub affected_networks: Vec<ObjectKey>,
}

/// Who holds a network and what it reserves, as [`claim`](super::claim) decides it.
#[derive(Debug, PartialEq)]
pub(super) struct Holding {
    pub holder: Option<ObjectKey>,
    pub claim: Claim,
    /// The subnets whose other claims can affect this one.
    pub subnets: Vec<IpNet>,
}

fn announced(network: Option<&ovn::Network>) -> Vec<IpNet> {
    let network = network.filter(|network| {
        network.ours
            && network.labelled_to_advertise
            && !network.deleting
            && network.verdict == ovn::Verdict::Accepted
    });
    let subnets = network.into_iter().flat_map(|network| &network.subnets);
    subnets
        .filter(|subnet| subnet.addr().is_ipv4())
        .copied()
        .collect()
}

impl Catalog {
    pub fn routing(&self, key: &ObjectKey) -> Option<(&ObjectKey, &Routing)> {
        let (key, routing) = self.routings.get_key_value(key)?;
        Some((key, routing))
    }

    pub fn holder_of(&self, entry: &NetworkEntry) -> Option<(&ObjectKey, &Routing)> {
        self.routing(entry.holder.as_ref()?)
    }

    /// The oldest routing that refers to the network, of those that are not being deleted.
    pub fn referrer_of(&self, entry: &NetworkEntry) -> Option<(&ObjectKey, &Routing)> {
        entry.reference.as_ref()?;
        let routings = entry.routings.iter().filter_map(|key| self.routing(key));
        routings
            .filter(|(_, routing)| routing.is_reference() && !routing.lifecycle.deleting)
            .min_by_key(|(key, routing)| (routing.lifecycle.created, *key))
    }

    /// The routing that holds the network, or else refers to it.
    pub fn user_of(&self, entry: &NetworkEntry) -> Option<(&ObjectKey, &Routing)> {
        self.holder_of(entry).or_else(|| self.referrer_of(entry))
    }

    fn add_reference(&mut self, network: &ObjectKey) {
        let entry = self.networks.entry(network.clone()).or_default();
        entry.reference.get_or_insert_with(|| {
            let advertisement = network_ref::key(network);
            self.by_advertisement
                .insert(advertisement.clone(), network.clone());
            Box::new(Reference {
                advertisement,
                promise: None,
                sent_selector: None,
            })
        });
    }

    /// Returns the networks that this affects.
    fn set_opt_in(&mut self, network: &ObjectKey, label: Option<&Uid>) -> Vec<ObjectKey> {
        let stored = self
            .networks
            .get(network)
            .and_then(|entry| entry.stored.as_ref());
        let before = stored.and_then(|stored| stored.opt_in.clone());
        let mut affected = Vec::new();
        if before.as_ref() == label {
            return affected;
        }
        if let Some((label, mut others)) =
            before.and_then(|label| self.opted_in.remove_entry(&label))
        {
            others.remove(network);
            affected.extend(others.iter().cloned());
            self.opted_in
                .extend((!others.is_empty()).then_some((label, others)));
        }
        if let Some(label) = label {
            self.add_reference(network);
            let others = self.opted_in.entry(label.clone()).or_default();
            affected.extend(others.iter().cloned());
            others.insert(network.clone());
        }
        affected
    }

    pub fn set_network(
        &mut self,
        key: &ObjectKey,
        stored: Option<ovn::Network>,
        now: Time,
    ) -> NetworkChange {
        let affected_networks = self.set_opt_in(
            key,
            stored.as_ref().and_then(|stored| stored.opt_in.as_ref()),
        );
        let entry = self.networks.entry(key.clone()).or_default();
        self.announced.replace(
            key,
            &announced(entry.stored.as_ref()),
            &announced(stored.as_ref()),
        );
        if entry.stored.is_some() || stored.is_some() {
            entry.vanished_at = stored.is_none().then_some(now);
        }
        let before = mem::replace(&mut entry.stored, stored).filter(|stored| stored.ours);
        let after = entry.stored.as_ref().filter(|stored| stored.ours);
        let announcement = |stored: &ovn::Network| (stored.advertised, stored.verdict.clone());
        let affects_routes = before.as_ref().map(announcement) != after.map(announcement);

        let old_holder = before.and_then(|stored| stored.holder);
        let new_holder = after.and_then(|stored| stored.holder.clone());
        if old_holder == new_holder {
            return NetworkChange {
                affects_routes,
                affected_routings: Vec::new(),
                affected_networks,
            };
        }
        if let Some(uid) = &old_holder
            && self.annotated.get(uid) == Some(key)
        {
            self.annotated.remove(uid);
        }
        if let Some(uid) = &new_holder {
            self.annotated.insert(uid.clone(), key.clone());
        }
        let holders = old_holder.iter().chain(&new_holder);
        let affected_routings = holders
            .filter_map(|uid| self.routing_keys.get(uid))
            .cloned()
            .collect();
        NetworkChange {
            affects_routes,
            affected_routings,
            affected_networks,
        }
    }

    /// Returns the subnets whose other claims this may change.
    pub fn set_claim(&mut self, key: &ObjectKey, holding: Holding) -> Vec<IpNet> {
        let Some(entry) = self.networks.get_mut(key) else {
            return Vec::new();
        };
        if entry.indexed != holding.subnets {
            self.index.replace(key, &entry.indexed, &holding.subnets);
            entry.indexed = holding.subnets;
        }
        if entry.claim == holding.claim && entry.holder == holding.holder {
            return Vec::new();
        }
        entry.holder = holding.holder;
        let before = mem::replace(&mut entry.claim, holding.claim.clone());

        // Of the soft claims to one subnet, only the oldest bears on any other.
        let mut affected = Vec::new();
        match before {
            Claim::None => {}
            Claim::Firm(subnets) => {
                self.firm.replace(key, &subnets, &[]);
                affected.extend(subnets);
            }
            Claim::Soft(routing, subnets) => {
                affected.extend(
                    subnets
                        .iter()
                        .filter(|subnet| self.soft.first(**subnet) == Some(&routing)),
                );
                self.soft.replace(&routing, &subnets, &[]);
            }
        }
        match holding.claim {
            Claim::None => {}
            Claim::Firm(subnets) => {
                self.firm.replace(key, &[], &subnets);
                affected.extend(subnets);
            }
            Claim::Soft(routing, subnets) => {
                self.soft.replace(&routing, &[], &subnets);
                affected.extend(
                    subnets
                        .iter()
                        .filter(|subnet| self.soft.first(**subnet) == Some(&routing)),
                );
            }
        }
        affected
    }

    /// Returns the previous tally. An entry that nothing refers to any more is dropped.
    pub fn set_tally(&mut self, key: &ObjectKey, tally: Tally) -> Tally {
        let Some(entry) = self.networks.get_mut(key) else {
            return tally;
        };
        let before = mem::replace(&mut entry.tally, tally);
        let is_promised = entry.promise.is_some() || entry.reference_promise().is_some();
        if entry.stored.is_none() && entry.routings.is_empty() && !is_promised {
            if let Some(reference) = &entry.reference {
                self.by_advertisement.remove(&reference.advertisement);
            }
            self.networks.remove(key);
        }
        before
    }

    /// Decodes a routing, and finds the network that it belongs with.
    pub fn read_routing(&self, api: ApiVersion, key: &ObjectKey, object: &Object) -> Routing {
        let content = object.content.value();
        let metadata = Metadata::deserialize(&content["metadata"]).unwrap_or_default();
        let name = content["spec"]["network"]["name"]
            .as_str()
            .filter(|name| !name.contains('/'));
        let named = name.map(network_key);
        let is_annotated = |network: &ObjectKey| {
            self.networks
                .get(network)
                .and_then(|entry| entry.annotated_holder())
                == Some(&object.uid)
        };
        let annotated = named
            .clone()
            .filter(is_annotated)
            .or_else(|| self.annotated.get(&object.uid).cloned());
        let status: StoredStatus = object.status.lenient();
        let spec = api.routing_spec(&content["spec"]);
        let referenced = match &spec {
            Ok(RoutingSpec::Reference(name)) => Some(CUDNS.key(name.as_str())),
            Ok(RoutingSpec::Network(_)) | Err(_) => None,
        };
        // A routing that names no network gets an entry to itself.
        let network = referenced.or(annotated).or(named);
        let network = network.as_ref().unwrap_or(key);
        // Copies of the entry's own key share its text.
        let held = self.networks.get_key_value(network);
        Routing {
            lifecycle: Lifecycle::of(object, &metadata, api.names().routing_finalizer),
            spec,
            host_routes: metadata.flag(HOST_ROUTES).unwrap_or(Ok(false)),
            network: held.map_or(network, |(held, _)| held).clone(),
            grace: FinalizerGrace::default(),
            deleting_since: None,
            has_status: !status.is_blank(),
            has_had_pods: status
                .get(Topic::Workloads.condition(api.names()))
                .is_some(),
            timers: Timers::default(),
            phase: None,
            wake: None,
            problems: Vec::new(),
        }
    }

    pub fn insert_routing(&mut self, key: &ObjectKey, routing: Routing) {
        if routing.is_reference() {
            self.add_reference(&routing.network);
        }
        let entry = self.networks.entry(routing.network.clone()).or_default();
        // Nearly every network has one routing, and a Vec would make room for four.
        entry.routings.reserve_exact(1);
        entry.routings.push(key.clone());
        self.routing_keys
            .insert(routing.lifecycle.uid.clone(), key.clone());
        self.routings.insert(key.clone(), Box::new(routing));
    }

    pub fn remove_routing(&mut self, key: &ObjectKey) -> Option<Routing> {
        let routing = *self.routings.remove(key)?;
        self.routing_keys.remove(&routing.lifecycle.uid);
        self.networks
            .entry(routing.network.clone())
            .or_default()
            .routings
            .retain(|other| other != key);
        Some(routing)
    }

    /// The grace of the routing that now has this key and UID. If an earlier routing vanished within
    /// its grace, its network is marked as abandoned.
    pub fn carry_grace(&mut self, key: &ObjectKey, uid: Option<&Uid>, now: Time) -> FinalizerGrace {
        let Some(before) = self.routings.get(key) else {
            return FinalizerGrace::Over;
        };
        if uid == Some(&before.lifecycle.uid) {
            return before.grace;
        }
        if before.grace.lasts(now) {
            self.networks
                .entry(before.network.clone())
                .or_default()
                .abandoned_by = Some(before.lifecycle.uid.clone());
        }
        FinalizerGrace::Over
    }

    pub fn advance_grace(
        &mut self,
        key: &ObjectKey,
        grace: FinalizerGrace,
        networks_are_listed: bool,
        now: Time,
    ) {
        let Some(routing) = self.routings.get_mut(key) else {
            return;
        };
        let is_fresh = networks_are_listed
            && !routing.is_reference()
            && self
                .networks
                .get(&routing.network)
                .is_none_or(|entry| entry.is_vacant());
        routing.grace = grace.next(&routing.lifecycle, is_fresh, now);
    }
}
