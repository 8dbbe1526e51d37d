//! The RouteAdvertisements of a network that `spec.networkRef` names. The network itself is never written.

#[cfg(test)]
mod tests;

use super::{
    claim::first_overlap,
    entry::{NetworkEntry, Routing, routes_of},
    objection::{Objection, configuration_is_not_ready, lacks_room},
    observed::Observed,
    plan::may_write,
};
use crate::{
    api::CudnName,
    cluster::{ADVERTISEMENTS, Metadata, network_ref, ovn::Network},
    object::{Object, ObjectKey, Uid, Wish},
    operator::live_reads::Deletion,
    status::ReferenceCause,
};

/// The default leaves the RouteAdvertisements alone.
#[derive(Debug, Default, PartialEq)]
pub(super) struct ReferencePlan {
    pub wish: Wish,
    /// The network's UID, while a routing keeps it advertised.
    pub promise: Option<Uid>,
}

/// The network, if its owner lets it be advertised. Only these refusals end an advertisement.
pub(super) fn resolve<'a>(
    key: &ObjectKey,
    entry: &'a NetworkEntry,
) -> Result<&'a Network, ReferenceCause> {
    let name = || CudnName::from(key.name());
    let network = entry
        .stored
        .as_ref()
        .ok_or_else(|| ReferenceCause::NotFound(name()))?;
    if network.has_opted_in() && network.is_primary && !network.ours {
        return Ok(network);
    }
    Err(if network.deleting {
        ReferenceCause::Deleting(name())
    } else if !network.is_primary {
        ReferenceCause::Unsupported(name())
    } else if network.ours || network.labelled_to_advertise {
        ReferenceCause::AdvertisedAlready(name())
    } else {
        ReferenceCause::OptInRequired(name(), network.uid.clone())
    })
}

/// What keeps a network from being advertised, and leaves one that is advertised already as it is.
pub(super) fn conflict(
    observed: &Observed,
    key: &ObjectKey,
    network: &Network,
) -> Option<ReferenceCause> {
    if network.deleting {
        return Some(ReferenceCause::Deleting(key.name().into()));
    }
    if network.labelled_to_advertise {
        return Some(ReferenceCause::AdvertisedAlready(key.name().into()));
    }
    let labelled = observed
        .catalog
        .opted_in
        .get(&network.uid)
        .into_iter()
        .flatten();
    let copies: Vec<CudnName> = labelled
        .filter(|other| *other != key)
        .map(|other| other.name().into())
        .collect();
    (!copies.is_empty()).then_some(ReferenceCause::LabelCopied(copies))
}

/// The network's own RouteAdvertisements, if it exists and is ours.
pub(super) fn advertisement<'a>(
    observed: &Observed<'a>,
    entry: &NetworkEntry,
) -> Option<&'a Object> {
    let object = observed
        .ledger
        .get(&entry.reference.as_ref()?.advertisement)?;
    network_ref::is_ours(object).then_some(object)
}

/// Whether the network has passed its checks already, so that none can take its route away.
pub(super) fn is_granted(observed: &Observed, entry: &NetworkEntry) -> bool {
    let Some(network) = entry
        .stored
        .as_ref()
        .filter(|network| network.has_opted_in())
    else {
        return false;
    };
    entry.reference_promise() == Some(&network.uid)
        || advertisement(observed, entry)
            .is_some_and(|object| network_ref::selects(object, network))
}

/// The routing for which the network is advertised once its subnets are found to be free.
pub(super) fn applicant<'a>(
    observed: &Observed<'a>,
    key: &ObjectKey,
    entry: &NetworkEntry,
) -> Option<(&'a ObjectKey, &'a Routing)> {
    let referrer = observed.catalog.referrer_of(entry)?;
    let network = resolve(key, entry).ok()?;
    conflict(observed, key, network)
        .is_none()
        .then_some(referrer)
}

/// Why a network that has resolved cannot begin to be advertised. `None` if it can, or has begun.
pub(super) fn objection(
    observed: &Observed,
    (key, routing): (&ObjectKey, &Routing),
    entry: &NetworkEntry,
    network: &Network,
) -> Option<Objection> {
    if is_granted(observed, entry) {
        return None;
    }
    let seniority = Some((routing.lifecycle.created, key));
    let cause = conflict(observed, &routing.network, network)
        .map(Into::into)
        .or_else(|| first_overlap(observed, &routing.network, &network.subnets, seniority));
    cause
        .map(Objection::Known)
        .or_else(|| configuration_is_not_ready(observed))
        .or_else(|| lacks_room(observed, routes_of(network, observed.router_count())))
}

/// Whether somebody else's RouteAdvertisements has the name that ours would have.
pub(super) fn name_is_taken(observed: &Observed, entry: &NetworkEntry) -> bool {
    let stored = entry
        .reference
        .as_ref()
        .and_then(|reference| observed.ledger.get(&reference.advertisement));
    stored.is_some_and(|object| !network_ref::is_ours(object))
}

pub(super) fn plan(observed: &Observed, key: &ObjectKey, entry: &NetworkEntry) -> ReferencePlan {
    if !observed.ledger.is_listed(ADVERTISEMENTS.kind) || name_is_taken(observed, entry) {
        return ReferencePlan::default();
    }
    let leave_or = |wish: Option<Wish>| ReferencePlan {
        wish: wish.unwrap_or_default(),
        promise: None,
    };
    let Some((routing_key, routing)) = observed.catalog.referrer_of(entry) else {
        return leave_or(release(observed, entry));
    };
    let lifecycle = &routing.lifecycle;
    if !may_write(observed, routing) || !lifecycle.has_finalizer {
        return ReferencePlan::default();
    }
    let Ok(network) = resolve(key, entry) else {
        return leave_or(advertisement(observed, entry).map(|object| Wish::delete(&object.uid)));
    };
    if objection(observed, (routing_key, routing), entry, network).is_some() {
        return ReferencePlan::default();
    }
    let shape = network_ref::shape(network, routing_key, &lifecycle.uid, lifecycle.orphan);
    ReferencePlan {
        wish: Wish::default().shaped(shape),
        promise: Some(network.uid.clone()),
    }
}

/// Whether a routing that is being deleted has yet to let the RouteAdvertisements go.
pub(super) fn is_held_by(observed: &Observed, entry: &NetworkEntry, routing: &Routing) -> bool {
    advertisement(observed, entry).is_some_and(|object| {
        if observed.is_orphaning(routing) {
            Metadata::of(object).is_owned_by(&routing.lifecycle.uid)
        } else {
            network_ref::is_held_by(object, &routing.lifecycle.uid)
        }
    })
}

/// What becomes of the RouteAdvertisements once every routing that refers to its network is being deleted.
fn release(observed: &Observed, entry: &NetworkEntry) -> Option<Wish> {
    let object = advertisement(observed, entry)?;
    let mut routings = entry
        .routings
        .iter()
        .filter_map(|key| observed.catalog.routings.get(key));
    let routing = routings
        .find(|routing| routing.lifecycle.has_finalizer && is_held_by(observed, entry, routing))?;
    if observed.is_orphaning(routing) {
        return Some(Wish::about(&object.uid).shaped(network_ref::orphaning_shape()));
    }
    let is_meant =
        may_write(observed, routing) && observed.deletion(routing) == Some(Deletion::Asked);
    is_meant.then(|| Wish::delete(&object.uid))
}
