//! Step 1: which routing holds a network, and which subnets it keeps others from having.

use ipnet::IpNet;

use super::{
    catalog::Holding,
    entry::{Claim, NetworkEntry, Routing},
    index::overlap,
    observed::Observed,
    reference,
};
use crate::{
    Time,
    object::{ObjectKey, Uid},
    status::{Cause, Overlapped},
};

/// `None` if there is no such entry.
pub(super) fn claim(observed: &Observed, key: &ObjectKey) -> Option<Holding> {
    let entry = observed.catalog.networks.get(key)?;
    let holder = choose_holder(observed, entry);
    let applicant = reference::applicant(observed, key, entry);
    let wanted = match (holder, applicant, &entry.stored) {
        (Some((_, routing)), ..) if !routing.lifecycle.deleting => {
            routing.network_spec().map(|spec| spec.subnets.clone())
        }
        (None, Some(_), Some(stored)) => Some(stored.subnets.clone()),
        _ => None,
    };

    let firm = match (&entry.stored, &entry.promise) {
        (Some(stored), _) => {
            let is_granted = holder.is_some_and(|(_, routing)| entry.is_granted_to(routing))
                || reference::is_granted(observed, entry);
            (stored.advertised || stored.ours || is_granted).then(|| stored.subnets.clone())
        }
        (None, Some((_, promised))) => Some(promised.clone()),
        (None, None) => None,
    };
    let claim = match (&firm, holder.or(applicant), &wanted) {
        (Some(subnets), ..) => Claim::Firm(subnets.clone()),
        (None, Some((holder, routing)), Some(subnets))
            if first_overlap(observed, key, subnets, None).is_none() =>
        {
            Claim::Soft((routing.lifecycle.created, holder.clone()), subnets.clone())
        }
        (None, ..) => Claim::None,
    };
    let holder = holder.map(|(key, _)| key.clone());
    Some(Holding {
        holder,
        claim,
        subnets: firm.or(wanted).unwrap_or_default(),
    })
}

/// Whether another routing holds this one's network, and goes on holding it. A change to this one
/// then affects no other.
pub(super) fn is_bystander(observed: &Observed, key: &ObjectKey, network: &ObjectKey) -> bool {
    let Some(entry) = observed.catalog.networks.get(network) else {
        return false;
    };
    let holder = choose_holder(observed, entry).map(|(holder, _)| holder);
    entry.reference.is_none()
        && holder.is_some_and(|holder| holder != key)
        && holder == entry.holder.as_ref()
}

/// The routing that the network is annotated with or promised to, or else the oldest that could have it.
/// A routing that is being deleted yields to a twin.
fn choose_holder<'a>(
    observed: &Observed<'a>,
    entry: &NetworkEntry,
) -> Option<(&'a ObjectKey, &'a Routing)> {
    let routings = || {
        entry
            .routings
            .iter()
            .filter_map(|key| observed.catalog.routing(key))
    };
    let with_uid =
        |uid: Option<&Uid>| routings().find(|(_, routing)| Some(&routing.lifecycle.uid) == uid);
    let oldest_eligible = || {
        let eligible = routings().filter(|(_, routing)| could_hold(entry, routing));
        eligible.min_by_key(|(key, routing)| {
            (routing.lifecycle.deleting, routing.lifecycle.created, *key)
        })
    };
    let promised = with_uid(entry.promised_to());
    let Some((key, annotated)) = with_uid(entry.annotated_holder()) else {
        return promised.or_else(oldest_eligible);
    };
    let may_yield =
        annotated.lifecycle.deleting && !annotated.lifecycle.paused && !entry.is_vacant();
    if !may_yield {
        return Some((key, annotated));
    }
    // The twin's annotation may be in flight, so its promise stands even if it is deleted too.
    let twin = promised
        .filter(|(other, _)| *other != key)
        .or_else(oldest_eligible);
    twin.or(Some((key, annotated)))
}

fn could_hold(entry: &NetworkEntry, routing: &Routing) -> bool {
    let lifecycle = &routing.lifecycle;
    let Some(stored) = &entry.stored else {
        return !lifecycle.deleting
            && routing
                .network_spec()
                .is_some_and(|spec| spec.check_new().is_ok());
    };
    // bgp-cloud-connector annotates no network. If it left a routing half deleted, the network is
    // recognised by its subnets.
    let was_left_half_deleted = stored.ours && stored.holder.is_none() && lifecycle.has_finalizer;
    entry.matches(routing) && (!lifecycle.deleting || was_left_half_deleted)
}

/// What keeps a new network from having these subnets. Soft claims count only if `seniority` is
/// given, and then only those of older routings.
pub(super) fn first_overlap(
    observed: &Observed,
    key: &ObjectKey,
    subnets: &[IpNet],
    seniority: Option<(Time, &ObjectKey)>,
) -> Option<Cause> {
    for ours in subnets {
        if let Some((range, what)) = observed
            .peering
            .reserved
            .iter()
            .find(|(range, _)| overlap(range, ours))
        {
            return Some(Cause::Overlap(*ours, *range, Overlapped::Reserved(*what)));
        }
        let catalog = observed.catalog;
        let mut firm = catalog.firm.overlapping(*ours);
        if let Some((theirs, other)) = firm.find(|(_, other)| *other != key) {
            let holder = catalog
                .networks
                .get(other)
                .and_then(|entry| entry.holder.as_ref());
            let what = match holder {
                Some(holder) => Overlapped::Routing(holder.name().into()),
                None => Overlapped::Network(other.name().into()),
            };
            return Some(Cause::Overlap(*ours, theirs, what));
        }
        let Some(own) = seniority else { continue };
        let mut soft = catalog.soft.overlapping(*ours);
        if let Some((theirs, (_, older))) =
            soft.find(|(_, (created, other))| (*created, other) < own)
        {
            return Some(Cause::Overlap(
                *ours,
                theirs,
                Overlapped::Routing(older.name().into()),
            ));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cluster::ovn::{Reserved, network_key},
        operator::networks::samples::{Cluster, routing_key, subnets},
    };

    fn holding(cluster: &Cluster, network: &str) -> Holding {
        claim(&cluster.observed(), &network_key(network)).unwrap()
    }

    #[test]
    fn the_older_routing_holds_a_network_unless_it_is_annotated_with_the_other() {
        let mut cluster = Cluster::new();
        cluster.add_routing("older", "blue", "10.1.0.0/16");
        cluster.add_routing("newer", "blue", "10.1.0.0/16");
        assert_eq!(holding(&cluster, "blue").holder, Some(routing_key("older")));

        cluster.add_network("blue", "10.1.0.0/16", "newer");
        let holding = holding(&cluster, "blue");
        assert_eq!(
            (holding.holder, holding.claim),
            (
                Some(routing_key("newer")),
                Claim::Firm(subnets("10.1.0.0/16"))
            )
        );
    }

    #[test]
    fn a_routing_that_is_being_deleted_yields_to_a_twin_and_to_no_other() {
        for (subnet, holder) in [("10.1.0.0/16", "new"), ("10.2.0.0/16", "blue")] {
            let mut cluster = Cluster::with_working_network();
            cluster.add_routing("new", "blue", subnet);
            assert!(is_bystander(
                &cluster.observed(),
                &routing_key("new"),
                &network_key("blue")
            ));
            cluster.delete_routing("blue");
            assert_eq!(holding(&cluster, "blue").holder, Some(routing_key(holder)));
        }
    }

    #[test]
    fn one_more_routing_for_a_contested_subnet_affects_no_other() {
        let mut cluster = Cluster::new();
        assert_eq!(
            cluster.add_routing("first", "first", "10.1.0.0/16"),
            subnets("10.1.0.0/16")
        );
        assert_eq!(cluster.add_routing("second", "second", "10.1.0.0/16"), []);
    }

    #[test]
    fn a_routing_does_not_take_over_a_network_with_other_subnets() {
        let mut cluster = Cluster::new();
        cluster.add_network("blue", "10.1.0.0/16", "a routing that is gone");
        cluster.add_routing("blue", "blue", "10.2.0.0/16");
        assert_eq!(holding(&cluster, "blue").holder, None);
    }

    #[test]
    fn a_soft_claim_stops_only_a_younger_routing() {
        let mut cluster = Cluster::new();
        cluster.add_routing("older", "blue", "10.1.0.0/16");
        cluster.add_routing("newer", "red", "10.1.5.0/24");
        let overlap_of = |routing: &str, network: &str| {
            let (key, routing) = cluster
                .catalog
                .routings
                .get_key_value(&routing_key(routing))
                .unwrap();
            let seniority = Some((routing.lifecycle.created, key));
            first_overlap(
                &cluster.observed(),
                &network_key(network),
                &subnets("10.1.5.0/24"),
                seniority,
            )
        };
        assert_eq!(overlap_of("older", "blue"), None);
        assert!(
            matches!(overlap_of("newer", "red"), Some(Cause::Overlap(.., Overlapped::Routing(name))) if name == "older")
        );
    }

    #[test]
    fn a_routing_that_overlaps_a_reserved_range_claims_nothing() {
        let mut cluster = Cluster::new();
        cluster.peering.reserved = vec![(subnets("10.0.0.0/8")[0], Reserved::Cluster)];
        cluster.add_routing("blue", "blue", "10.1.0.0/16");
        assert_eq!(holding(&cluster, "blue").claim, Claim::None);
    }
}
