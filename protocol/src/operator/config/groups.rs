//! Which FRRConfigurations are wanted, and under which names.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    cloud::Cloud,
    roster::{Member, disagreement, overlay},
};
use crate::{
    Time,
    api::{ConfigSpec, Group, Names},
    bgp::{Asn, Neighbor},
    cloud::{Topology, Zone},
    cluster::frr,
    labels::{Labels, ZONE_LABEL, selects},
    object::Uid,
    status::Cause,
};

/// Every FRRConfiguration that exists, by name.
pub(super) type Existing = BTreeMap<String, frr::Stored>;

/// What bridges the moments in which a group's object is absent or behind. A restart can do without it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Memory {
    pub zone: Option<Zone>,
    pub asn: Option<Asn>,
    /// The object that is being deleted to get past frr-k8s's webhook.
    pub recreating: Option<Uid>,
    /// When its object was last seen to change its ASN.
    pub changed: Time,
}

#[derive(Debug)]
pub(super) struct Planned {
    pub name: String,
    pub zone: Option<Zone>,
    pub wanted: frr::Wanted,
    pub stored_asn: Option<Asn>,
    /// Its object is to be left as it is.
    pub held: bool,
}

impl Planned {
    fn new(
        name: String,
        zone: Option<Zone>,
        selector: &Labels,
        neighbors: Vec<Neighbor>,
        spec: &ConfigSpec,
        existing: &Existing,
    ) -> Self {
        let wanted = frr::Wanted {
            selector: overlay(&spec.routers, selector),
            asn: spec.local_asn,
            liveness: spec.liveness,
            neighbors,
        };
        Self {
            stored_asn: existing.get(&name).and_then(|stored| stored.router.asn),
            name,
            zone,
            wanted,
            held: false,
        }
    }

    pub fn members<'a>(&'a self, members: &'a [Member]) -> impl Iterator<Item = &'a Member> {
        members
            .iter()
            .filter(|member| selects(&self.wanted.selector, &member.node.labels))
    }
}

pub(super) fn declared(
    names: &Names,
    spec: &ConfigSpec,
    groups: &[Group],
    existing: &Existing,
) -> Vec<Planned> {
    let plan = |(at, group): (usize, &Group)| {
        Planned::new(
            format!("{}{}", names.frr_prefix, at + 1),
            None,
            &group.selector,
            group.neighbors.clone(),
            spec,
            existing,
        )
    };
    groups.iter().enumerate().map(plan).collect()
}

pub(super) fn discovered(
    names: &Names,
    spec: &ConfigSpec,
    (topology, cloud): (&Topology, &Cloud),
    members: Option<&[Member]>,
    existing: &Existing,
    memory: &BTreeMap<String, Memory>,
) -> Vec<Planned> {
    let mut zones: BTreeMap<Zone, Vec<Neighbor>> = BTreeMap::new();
    for endpoint in topology.available() {
        zones
            .entry(endpoint.zone.clone())
            .or_default()
            .push(Neighbor {
                address: endpoint.address.into(),
                asn: endpoint.asn,
                multihop: false,
            });
    }
    let mut numbered: Vec<(u32, &String, Zone)> = existing
        .iter()
        .filter_map(|(name, stored)| {
            Some((
                name.strip_prefix(names.frr_prefix)?.parse().ok()?,
                name,
                stored
                    .router
                    .selector
                    .match_labels
                    .get(ZONE_LABEL)?
                    .as_str()
                    .into(),
            ))
        })
        .collect();
    numbered.sort();
    let remembered = memory
        .iter()
        .filter_map(|(name, memory)| Some((name, memory.zone.clone()?)));
    let mut named: BTreeMap<Zone, String> = BTreeMap::new();
    for (name, zone) in remembered.chain(numbered.into_iter().map(|(_, name, zone)| (name, zone))) {
        if named.values().all(|taken| taken != name) {
            named.entry(zone).or_insert_with(|| name.clone());
        }
    }

    // A neighbor on a route server that has left the spec stays while a node still needs it.
    for (zone, stored) in named
        .iter()
        .filter_map(|(zone, name)| Some((zone, existing.get(name)?)))
    {
        let still_needed = |neighbor: &&Neighbor| match members.filter(|_| cloud.peers_known()) {
            Some(members) => {
                let mut links = members
                    .iter()
                    .filter(|member| member.zone.as_ref() == Some(zone))
                    .flat_map(|member| &member.links);
                links.any(|link| link.outgoing && link.neighbor == neighbor.address)
            }
            None => topology.endpoints.values().any(|endpoint| {
                !topology.servers.contains_key(&endpoint.server)
                    && endpoint
                        .address
                        .is_some_and(|address| neighbor.address == address)
            }),
        };
        for neighbor in stored.router.neighbors.iter().filter(still_needed) {
            let neighbors = zones.entry(zone.clone()).or_default();
            if neighbors
                .iter()
                .all(|wanted| wanted.address != neighbor.address)
            {
                neighbors.push(*neighbor);
            }
        }
    }

    named.retain(|zone, _| zones.contains_key(zone));
    let taken: BTreeSet<String> = named.values().cloned().collect();
    let mut free = (1..)
        .map(|number| format!("{}{number}", names.frr_prefix))
        .filter(|name| !taken.contains(name));
    let plan = |(zone, mut neighbors): (Zone, Vec<Neighbor>)| {
        neighbors.sort();
        let name = named
            .remove(&zone)
            .or_else(|| free.next())
            .unwrap_or_default();
        Planned::new(
            name,
            Some(zone.clone()),
            &[(ZONE_LABEL.to_owned(), zone.to_string())].into(),
            neighbors,
            spec,
            existing,
        )
    };
    zones.into_iter().map(plan).collect()
}

/// Holds the groups that a mistake in the spec would harm, and says what the mistakes are.
pub(super) fn hold_mistakes(
    groups: &mut [Planned],
    spec: &ConfigSpec,
    members: &[Member],
) -> Vec<Cause> {
    let mut causes = Vec::new();
    if groups
        .iter()
        .flat_map(|group| &group.wanted.neighbors)
        .any(|neighbor| neighbor.asn == spec.local_asn)
    {
        for group in groups.iter_mut() {
            group.held = true;
        }
        causes.push(Cause::SameAsn(spec.local_asn));
    }
    for second in 0..groups.len() {
        let clash = (0..second).find_map(|first| {
            let neighbor = disagreement(
                &groups[first].wanted.neighbors,
                &groups[second].wanted.neighbors,
            )?;
            let shared = groups[first]
                .members(members)
                .find(|member| selects(&groups[second].wanted.selector, &member.node.labels))?;
            Some((
                first,
                Cause::ClashingGroups {
                    first: first + 1,
                    second: second + 1,
                    node: shared.name.clone(),
                    neighbor,
                },
            ))
        });
        if let Some((first, cause)) = clash {
            // Either may be the one that was edited, so neither is changed; the first may still be created.
            groups[first].held |= groups[first].stored_asn.is_some();
            groups[second].held = true;
            causes.push(cause);
        }
    }
    causes
}
