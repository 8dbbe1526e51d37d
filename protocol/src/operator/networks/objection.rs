//! Why a routing cannot have the network that it describes.

use super::{
    claim::first_overlap,
    entry::{NetworkEntry, Routing},
    observed::Observed,
};
use crate::{
    api::NetworkSpec,
    cluster::{ADVERTISEMENTS, CUDNS, NAMESPACES},
    object::ObjectKey,
    operator::{messages::ConfigReadiness, resource::not_read},
    runtime::Availability,
    status::{Cause, Reason},
};

#[derive(Debug, PartialEq)]
pub(super) enum Objection {
    Known(Cause),
    /// Something that might speak against it has not been read.
    NotRead(Cause),
}

/// `None` if the routing may have its network, or has it already.
pub(super) fn objection(
    observed: &Observed,
    key: &ObjectKey,
    routing: &Routing,
    spec: &NetworkSpec,
    entry: &NetworkEntry,
) -> Option<Objection> {
    let networks = observed.ledger.availability(CUDNS.kind);
    if *networks == Availability::Missing {
        let cause = Cause::NotServed(Reason::CUDNFailed, "ClusterUserDefinedNetworks");
        return Some(Objection::Known(cause));
    }
    if !networks.is_known() {
        return Some(Objection::NotRead(not_read("the networks", networks)));
    }
    if let Some(cause) = name_is_taken(key, routing, spec, entry) {
        return Some(Objection::Known(cause));
    }
    if entry.holder.is_some() && entry.is_granted_to(routing) {
        return None;
    }

    let checked = if entry.stored.is_some() {
        spec.check_host_bits()
    } else {
        spec.check_new()
    };
    if let Err(invalid) = checked {
        return Some(Objection::Known(Cause::InvalidNetwork(invalid)));
    }
    let seniority = Some((routing.lifecycle.created, key));
    if let Some(cause) = first_overlap(observed, &routing.network, &spec.subnets, seniority) {
        return Some(Objection::Known(cause));
    }
    lacks_namespace(observed, spec)
        .or_else(|| configuration_is_not_ready(observed))
        .or_else(|| lacks_room(observed, spec.subnets.len()))
}

/// Host routes make way before a new network is announced, so that no route server overflows.
pub(super) fn lacks_room(observed: &Observed, routes: usize) -> Option<Objection> {
    let lacks_room = observed.spare_routes.is_some_and(|spare| spare < routes);
    lacks_room.then_some(Objection::Known(Cause::AwaitingRoom))
}

fn name_is_taken(
    key: &ObjectKey,
    routing: &Routing,
    spec: &NetworkSpec,
    entry: &NetworkEntry,
) -> Option<Cause> {
    if let Some(holder) = &entry.holder {
        let cause = if entry.matches(routing) {
            Cause::Twin
        } else {
            Cause::Duplicate
        };
        return (holder != key).then(|| cause(spec.name.clone(), holder.name().into()));
    }
    let stored = entry.stored.as_ref()?;
    let name = routing.network.name().to_owned();
    Some(if entry.is_abandoned() {
        Cause::Applying(vec![name])
    } else if stored.deleting {
        Cause::NetworkTerminating(name)
    } else {
        Cause::Immutable(name, stored.subnets.clone())
    })
}

pub(super) fn lacks_namespace(observed: &Observed, spec: &NetworkSpec) -> Option<Objection> {
    let namespaces = observed.namespaces;
    if !namespaces.availability.is_known() {
        let cause = not_read(NAMESPACES.plural, &namespaces.availability);
        return Some(Objection::NotRead(cause));
    }
    (!namespaces.contains(&spec.name))
        .then(|| Objection::Known(Cause::NoNamespace(spec.name.clone())))
}

pub(super) fn configuration_is_not_ready(observed: &Observed) -> Option<Objection> {
    match observed.peering.readiness {
        ConfigReadiness::Unknown => Some(Objection::NotRead(Cause::NotRead(
            "the configuration",
            None,
        ))),
        ConfigReadiness::NoConfiguration => Some(Objection::Known(Cause::NoConfiguration)),
        ConfigReadiness::NotApplied => Some(Objection::Known(Cause::NotApplied)),
        ConfigReadiness::Applied => {
            // Other people's advertised networks are known only by the advertisements that select them.
            let advertisements = observed.ledger.availability(ADVERTISEMENTS.kind);
            (!advertisements.is_known())
                .then(|| Objection::NotRead(not_read("the advertisements", advertisements)))
        }
    }
}
