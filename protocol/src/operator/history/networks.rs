//! Which routings, network and subnets belong together, so that the history finds each by the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ipnet::IpNet;

use crate::{
    ApiVersion,
    api::RoutingSpec,
    cluster::{CUDNS, ovn},
    object::{Object, ObjectKey},
};

/// A route is withdrawn after its network has gone, so this many deleted objects are remembered.
const MOST_DELETED: usize = 200;

#[derive(Default)]
pub(super) struct NetworkNames {
    network_of: BTreeMap<ObjectKey, ObjectKey>,
    routings_of: BTreeMap<ObjectKey, BTreeSet<ObjectKey>>,
    subnets_of: BTreeMap<ObjectKey, Vec<IpNet>>,
    network_at: BTreeMap<IpNet, ObjectKey>,
    deleted: VecDeque<ObjectKey>,
}

/// The names by which one object can be asked for.
pub(super) fn names_of(key: &ObjectKey) -> Vec<String> {
    let mut names = vec![
        key.name().to_owned(),
        format!("{}/{}", key.kind(), key.name()),
    ];
    names.extend(
        key.name()
            .strip_prefix(ovn::NETWORK_PREFIX)
            .map(str::to_owned),
    );
    names
}

impl NetworkNames {
    /// `object` is `None` once it is gone.
    pub fn note(&mut self, key: &ObjectKey, object: Option<&Object>) {
        self.deleted.retain(|deleted| deleted != key);
        let Some(object) = object else {
            self.deleted.push_back(key.clone());
            if self.deleted.len() > MOST_DELETED
                && let Some(oldest) = self.deleted.pop_front()
            {
                self.forget(&oldest);
            }
            return;
        };
        self.forget(key);
        if key.kind() == CUDNS.kind {
            let subnets = ovn::Network::read(object, "", &[]).subnets;
            self.network_at
                .extend(subnets.iter().map(|subnet| (subnet.trunc(), key.clone())));
            self.subnets_of.insert(key.clone(), subnets);
        } else if let Some(network) = network_of_routing(key, object) {
            self.routings_of
                .entry(network.clone())
                .or_default()
                .insert(key.clone());
            self.network_of.insert(key.clone(), network);
        }
    }

    fn forget(&mut self, key: &ObjectKey) {
        for subnet in self.subnets_of.remove(key).unwrap_or_default() {
            if self.network_at.get(&subnet.trunc()) == Some(key) {
                self.network_at.remove(&subnet.trunc());
            }
        }
        if let Some(network) = self.network_of.remove(key)
            && let Some(mut routings) = self.routings_of.remove(&network)
        {
            routings.remove(key);
            self.routings_of
                .extend((!routings.is_empty()).then_some((network, routings)));
        }
    }

    /// For a routing or a network: the names of the other, and the subnets.
    pub fn related_to_object(&self, key: &ObjectKey) -> Vec<String> {
        let (network, mut names) = match self.network_of.get(key) {
            Some(network) => (network, names_of(network)),
            None => (key, self.names_of_routings(key)),
        };
        let subnets = self.subnets_of.get(network).into_iter().flatten();
        names.extend(subnets.map(ToString::to_string));
        names
    }

    /// The names of the network that the prefix is in, and of its routings.
    pub fn related_to_prefix(&self, prefix: IpNet) -> Vec<String> {
        let mut supernets = std::iter::successors(Some(prefix.trunc()), IpNet::supernet);
        match supernets.find_map(|supernet| self.network_at.get(&supernet)) {
            Some(network) => [names_of(network), self.names_of_routings(network)].concat(),
            None => Vec::new(),
        }
    }

    fn names_of_routings(&self, network: &ObjectKey) -> Vec<String> {
        let routings = self.routings_of.get(network).into_iter().flatten();
        routings.take(crate::text::FEW).flat_map(names_of).collect()
    }
}

fn network_of_routing(key: &ObjectKey, object: &Object) -> Option<ObjectKey> {
    let mut versions = ApiVersion::ALL.into_iter();
    let api = versions.find(|api| api.names().routing_kind == key.kind())?;
    Some(
        match api.routing_spec(&object.content.value()["spec"]).ok()? {
            RoutingSpec::Network(spec) => ovn::network_key(spec.name.as_str()),
            RoutingSpec::Reference(name) => CUDNS.key(name.as_str()),
        },
    )
}
