//! What each routing's `VMHostRoutesConfigured` says.
//!
//! Every change is a status write, so a migration between two routers must change none of it.

use std::collections::BTreeMap;

use super::{Observed, objects::Planned, vms::Network};
use crate::{
    cluster::FRR_CONFIGURATIONS,
    object::ObjectKey,
    operator::{
        messages::{HostRouteMetrics, HostRouteMode, HostRouting},
        resource::RBAC_REFUSES,
    },
    runtime::Availability,
    status::HostRouteCause,
    text::FEW,
};

/// A routing of which nothing can be said yet is left out.
pub(super) fn reports(
    observed: &Observed,
    room_used: usize,
    planned: &BTreeMap<ObjectKey, Planned>,
) -> (BTreeMap<ObjectKey, Vec<HostRouteCause>>, HostRouteMetrics) {
    let is_full = observed
        .room
        .is_some_and(|room| room_used >= room.growth_limit());
    let (mut reports, mut metrics) = (BTreeMap::new(), HostRouteMetrics::default());
    for (key, routing) in observed.routings {
        let Some(network) = observed.vms.network(key) else {
            continue;
        };
        let objects = planned.values().filter(|object| object.routing == *key);
        let routed: usize = objects.map(|object| object.addresses.len()).sum();
        let placed: usize = network
            .by_node
            .values()
            .map(|addresses| addresses.len())
            .sum();
        let unrouted = placed.saturating_sub(routed) + network.contested.len();
        metrics.routed += routed;
        metrics.unrouted += unrouted;

        let mut causes = Vec::from_iter(write_failure(observed, key, planned));
        if let Some(cause) = why_held(observed, routing) {
            causes.push(cause);
        } else if !observed.vms.is_known() || observed.room.is_none() {
            continue;
        } else {
            causes.extend((unrouted > 0).then_some(HostRouteCause::Unrouted(unrouted)));
            causes.extend((placed > routed).then(|| why_unrouted(observed, network, is_full)));
            causes.extend(remarks(observed, network));
        }
        causes.push(HostRouteCause::Routed(routed));
        reports.insert(key.clone(), causes);
    }
    (reports, metrics)
}

fn why_held(observed: &Observed, routing: &HostRouting) -> Option<HostRouteCause> {
    let unreadable = |what: &str, availability: &Availability| {
        let why = match availability {
            Availability::Failing(why) => why,
            Availability::Forbidden => RBAC_REFUSES,
            Availability::Unknown | Availability::Missing | Availability::Listed => return None,
        };
        Some(HostRouteCause::Unreadable(format!("{what}: {why}")))
    };
    match routing.mode {
        HostRouteMode::Paused => Some(HostRouteCause::Paused),
        HostRouteMode::Hold => Some(HostRouteCause::NotAdvertised),
        HostRouteMode::Follow => unreadable("virtualmachineinstances", &observed.vms.vms_listed)
            .or_else(|| unreadable("the namespaces", &observed.vms.namespaces_listed)),
    }
}

/// While there is no room, it makes no difference where the VMs run.
fn why_unrouted(observed: &Observed, network: &Network, is_full: bool) -> HostRouteCause {
    if is_full {
        return HostRouteCause::NoRoom;
    }
    let mut silent = network.by_node.iter().filter(|(node, addresses)| {
        // The families sort apart, so the two ends show each that is there.
        let mut ends = addresses.first().into_iter().chain(addresses.last());
        ends.any(|address| !observed.can_announce(node, address))
    });
    let first = silent
        .by_ref()
        .take(FEW)
        .map(|(node, _)| node.clone())
        .collect();
    HostRouteCause::SilentNodes(first, silent.next().is_some())
}

fn remarks(observed: &Observed, network: &Network) -> impl Iterator<Item = HostRouteCause> {
    let contested = Vec::from_iter(network.contested.iter().copied().take(FEW));
    let remarks = [
        (!contested.is_empty()).then_some(HostRouteCause::Contested(contested)),
        (network.waiting > 0).then_some(HostRouteCause::Waiting(network.waiting)),
        (observed.vms.vms_listed == Availability::Missing).then_some(HostRouteCause::NoKubeVirt),
    ];
    remarks.into_iter().flatten()
}

fn write_failure(
    observed: &Observed,
    routing: &ObjectKey,
    planned: &BTreeMap<ObjectKey, Planned>,
) -> Option<HostRouteCause> {
    observed
        .ledger
        .keys(FRR_CONFIGURATIONS.kind)
        .find_map(|key| {
            let object = planned.get(key);
            let stored_for = observed.stored.get(key).map(|stored| &stored.routing);
            if object.map(|object| &object.routing).or(stored_for) != Some(routing) {
                return None;
            }
            let why = if object.is_some_and(|object| object.is_name_taken) {
                "it is someone else's. Delete it."
            } else {
                &observed.ledger.trouble(key)?.message
            };
            Some(HostRouteCause::WriteFailed(format!(
                "FRRConfiguration {}: {why}",
                key.name()
            )))
        })
}
