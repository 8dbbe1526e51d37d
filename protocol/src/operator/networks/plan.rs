//! Step 2: whether a network is kept, deleted or left alone.

use ipnet::IpNet;

use super::{
    entry::{NetworkEntry, Routing, same_subnets},
    objection::objection,
    observed::Observed,
};
use crate::{
    cluster::{
        CUDNS,
        ovn::{self, network_key},
    },
    object::{ObjectKey, Uid, Wish},
    operator::{live_reads::Deletion, resource::not_read},
    status::Cause,
};

/// The default leaves the network alone.
#[derive(Debug, Default, PartialEq)]
pub(super) struct NetworkPlan {
    pub wish: Wish,
    /// Set while a routing keeps the network.
    pub promise: Option<(Uid, Vec<IpNet>)>,
    pub wait: Wait,
    /// Whether the other API version's routings have to be followed.
    pub needs_other_version: bool,
}

/// What the holder waits for, if it is being deleted.
#[derive(Debug, Default, PartialEq)]
pub(super) enum Wait {
    #[default]
    No,
    /// For the network to go, or for the last wish about it to be withdrawn.
    Cleanup,
    /// For the pods that use it. The network is kept working meanwhile.
    Pods(Cause),
    For(Cause),
}

/// `None` if there is no such entry.
pub(super) fn plan(observed: &Observed, key: &ObjectKey) -> Option<NetworkPlan> {
    let entry = observed.catalog.networks.get(key)?;
    let plan = match observed.catalog.holder_of(entry) {
        None if entry.is_abandoned() => delete(observed, key, entry),
        None => None,
        Some((_, routing)) if !may_write(observed, routing) => None,
        Some((_, routing))
            if routing.lifecycle.deleting && !may_delete(observed, entry, routing) =>
        {
            None
        }
        Some((holder, routing)) if routing.lifecycle.deleting => {
            match reason_to_keep(observed, key, entry, routing) {
                Some(wait) => Some(NetworkPlan {
                    wait,
                    needs_other_version: true,
                    ..keep(observed, key, entry, holder, routing).unwrap_or_default()
                }),
                None => delete(observed, key, entry),
            }
        }
        Some((holder, routing)) => keep(observed, key, entry, holder, routing),
    };
    Some(plan.unwrap_or_default())
}

pub(super) fn may_write(observed: &Observed, routing: &Routing) -> bool {
    !routing.lifecycle.paused
        && observed.ledger.is_listed(CUDNS.kind)
        && observed.routings_availability().is_known()
}

/// Whether the network is this routing's to delete.
fn may_delete(observed: &Observed, entry: &NetworkEntry, routing: &Routing) -> bool {
    let was_made_for_it = match entry.annotated_holder() {
        Some(holder) => *holder == routing.lifecycle.uid,
        None => entry.matches(routing),
    };
    let is_ours = entry.stored.as_ref().is_some_and(|stored| stored.ours);
    is_ours && was_made_for_it && routing.lifecycle.has_finalizer && !observed.is_orphaning(routing)
}

/// A deletion cannot be taken back, so it waits until it is known to be meant, and to harm no pod.
fn reason_to_keep(
    observed: &Observed,
    key: &ObjectKey,
    entry: &NetworkEntry,
    routing: &Routing,
) -> Option<Wait> {
    if entry.is_vacant() {
        return None;
    }
    if let Some(pods) = observed.pods.of(key) {
        return Some(Wait::Pods(Cause::UsedByPods(
            pods.pods.clone(),
            pods.has_more,
        )));
    }
    if let Some(Deletion::NotKnown(cause)) = observed.deletion(routing) {
        return Some(Wait::For(cause));
    }
    let pods = &observed.pods.availability;
    (!pods.is_known()).then(|| Wait::For(not_read("the pods", pods)))
}

/// A network that a routing of the other API version names is never deleted.
fn delete(observed: &Observed, key: &ObjectKey, entry: &NetworkEntry) -> Option<NetworkPlan> {
    let stored = entry.stored.as_ref()?;
    let mut plan = NetworkPlan {
        needs_other_version: !stored.deleting,
        ..NetworkPlan::default()
    };
    let others = observed.other_version;
    let name = key.name().strip_prefix(ovn::NETWORK_PREFIX);
    if !stored.deleting && !others.availability.is_known() {
        plan.wait = Wait::For(not_read(
            "the other API version's routings",
            &others.availability,
        ));
    } else if stored.deleting || name.is_none_or(|name| !others.contains(&name.into())) {
        plan.wish = Wish::delete(&stored.uid);
        plan.wait = Wait::Cleanup;
    }
    Some(plan)
}

fn keep(
    observed: &Observed,
    key: &ObjectKey,
    entry: &NetworkEntry,
    holder: &ObjectKey,
    routing: &Routing,
) -> Option<NetworkPlan> {
    let spec = routing
        .network_spec()
        .filter(|spec| network_key(spec.name.as_str()) == *key)?;
    let uid = &routing.lifecycle.uid;
    // A create that may still be in flight is seen through before other subnets are considered.
    if let (None, Some((promised_to, promised))) = (&entry.stored, &entry.promise)
        && (promised_to != uid || !same_subnets(promised, &spec.subnets))
    {
        return None;
    }
    let is_protected = routing.lifecycle.has_finalizer || entry.promised_to() == Some(uid);
    if !is_protected || objection(observed, holder, routing, spec, entry).is_some() {
        return None;
    }

    // After an etcd restore, the routing may have gone with its network.
    let is_confirmed = entry
        .vanished_at
        .is_none_or(|since| observed.reads.exists(holder, uid, since));
    let may_create = is_confirmed
        && !routing.lifecycle.deleting
        && (entry.stored.is_none() || entry.matches(routing));
    let manager = observed.api.names().manager;
    let shape = ovn::Network::shape(
        &spec.name,
        manager,
        uid,
        may_create.then_some(&spec.subnets),
    );
    let subnets = entry
        .stored
        .as_ref()
        .map_or(&spec.subnets, |stored| &stored.subnets);
    Some(NetworkPlan {
        wish: Wish::default().shaped(shape),
        promise: Some((uid.clone(), subnets.clone())),
        ..NetworkPlan::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        operator::{
            live_reads::LiveReads,
            messages::{ConfigReadiness, Presence},
            networks::samples::{Cluster, SUBNET, routing_key, routings_crd, subnets},
        },
        runtime::Availability,
    };

    fn plan_of(cluster: &Cluster) -> NetworkPlan {
        plan(&cluster.observed(), &network_key("blue")).unwrap()
    }

    fn without_network() -> Cluster {
        let mut cluster = Cluster::new();
        cluster.add_routing("blue", "blue", SUBNET);
        cluster
    }

    fn being_deleted() -> Cluster {
        let mut cluster = Cluster::with_working_network();
        cluster.delete_routing("blue");
        cluster
    }

    #[test]
    fn a_network_is_created_only_after_the_finalizer_and_the_configuration() {
        assert_eq!(
            plan_of(&without_network()).promise,
            Some(("blue".into(), subnets(SUBNET)))
        );

        let mut cluster = without_network();
        cluster.routing("blue").lifecycle.has_finalizer = false;
        assert_eq!(plan_of(&cluster), NetworkPlan::default());

        let mut cluster = without_network();
        cluster.peering.readiness = ConfigReadiness::NotApplied;
        assert_eq!(plan_of(&cluster), NetworkPlan::default());
    }

    #[test]
    fn a_network_that_exists_is_kept_whatever_becomes_of_the_configuration() {
        let mut cluster = Cluster::with_working_network();
        cluster.peering.readiness = ConfigReadiness::NoConfiguration;
        assert!(plan_of(&cluster).promise.is_some());
    }

    #[test]
    fn other_subnets_wait_until_the_earlier_create_is_withdrawn() {
        let mut cluster = without_network();
        cluster.entry("blue").promise = Some(("blue".into(), subnets("10.9.0.0/16")));
        assert_eq!(plan_of(&cluster), NetworkPlan::default());
    }

    #[test]
    fn a_network_goes_with_its_routing_unless_that_is_orphaned_or_paused() {
        let plan = plan_of(&being_deleted());
        assert_eq!(
            (plan.wish, plan.wait),
            (Wish::delete(&"network".into()), Wait::Cleanup)
        );

        let mut cluster = being_deleted();
        cluster.routing("blue").lifecycle.orphan = true;
        assert_eq!(plan_of(&cluster), NetworkPlan::default());

        let mut cluster = being_deleted();
        cluster.routing("blue").lifecycle.paused = true;
        assert_eq!(plan_of(&cluster), NetworkPlan::default());
    }

    #[test]
    fn a_network_that_pods_use_or_may_use_is_kept() {
        let mut cluster = being_deleted();
        cluster.add_pod("blue", "node-1");
        let plan = plan_of(&cluster);
        assert!(matches!(plan.wait, Wait::Pods(_)) && plan.promise.is_some());

        let mut cluster = being_deleted();
        cluster.pods.availability = Availability::Forbidden;
        let plan = plan_of(&cluster);
        assert!(matches!(plan.wait, Wait::For(_)) && plan.promise.is_some());
    }

    #[test]
    fn a_deletion_that_comes_of_deleting_the_crd_leaves_the_network() {
        let mut cluster = being_deleted();
        cluster.reads = LiveReads::default();
        assert!(matches!(plan_of(&cluster).wait, Wait::For(_)));
        cluster.answer_read(&routings_crd(), Presence::Deleting("crd".into()));
        assert_eq!(plan_of(&cluster), NetworkPlan::default());
    }

    #[test]
    fn a_network_that_vanished_is_made_again_only_for_a_routing_that_is_found_afterwards() {
        let creating = plan_of(&without_network());
        for (presence, is_made) in [
            (Presence::Absent, false),
            (Presence::Present("blue".into()), true),
        ] {
            let mut cluster = without_network();
            cluster.entry("blue").vanished_at = Some(cluster.now);
            assert_ne!(plan_of(&cluster), creating);
            cluster.answer_read(&routing_key("blue"), presence);
            assert_eq!(plan_of(&cluster) == creating, is_made);
        }
    }

    #[test]
    fn a_deletion_waits_for_the_other_api_version_and_yields_to_its_routings() {
        let mut cluster = being_deleted();
        cluster.other_version.availability = Availability::Unknown;
        let waiting = plan_of(&cluster);
        assert!(matches!(waiting.wait, Wait::For(_)) && waiting.needs_other_version);

        cluster.other_version.availability = Availability::Listed;
        cluster
            .other_version
            .set(ObjectKey::new("Other", None, "old"), Some("blue".into()));
        let yielding = plan_of(&cluster);
        assert_eq!((yielding.wish, yielding.wait), (Wish::default(), Wait::No));
    }
}
