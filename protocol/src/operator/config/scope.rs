//! Step 2: where in the cloud to read, and what is to happen there.

use super::{
    lifecycle::Stage,
    observed::{Observed, Resource},
};
use crate::{
    Time,
    api::CloudSpec,
    cloud::{Location, Provider, RouteServerId},
    cluster::{INFRASTRUCTURE, NODES},
    operator::messages::{DesiredPeers, Scope},
    runtime::Availability,
};

#[derive(Debug, Default, PartialEq)]
pub(super) struct ScopePlan {
    pub task: CloudTask,
    /// `None` if there is nothing to read, or if the cluster's ID is not known.
    pub scope: Option<Scope>,
    /// An earlier listing proves nothing.
    pub listing_from: Time,
    /// The location that the memory names holds no peer of ours, or is given up.
    pub forgets_old_location: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) enum CloudTask {
    #[default]
    None,
    /// Keep the peers that the spec calls for.
    Peer(Location),
    /// Peers are no longer wanted. They are deleted only while `acting`.
    RemovePeers { acting: bool },
    /// The spec names another location while peers remain in this one. That is more likely a typo
    /// than a move, so they are left alone.
    LocationChanged(Location),
}

impl ScopePlan {
    /// The location in which peers are wanted.
    pub fn peering_location(&self) -> Option<&Location> {
        match &self.task {
            CloudTask::Peer(location) => Some(location),
            CloudTask::None | CloudTask::RemovePeers { .. } | CloudTask::LocationChanged(_) => None,
        }
    }

    /// What is desired of every set that has no plan of its own.
    pub fn default_peers(&self) -> DesiredPeers {
        if self.task == (CloudTask::RemovePeers { acting: true }) && self.scope.is_some() {
            DesiredPeers::none()
        } else {
            DesiredPeers::default()
        }
    }

    /// Whether the scope is known to hold no peer of ours, and none can still appear.
    pub fn is_empty(&self, observed: &Observed) -> bool {
        let cloud = observed.cloud;
        // Even a failed peer gets its one attempt at deletion.
        let desired = self.default_peers();
        let was_told = |set| {
            cloud
                .writers
                .get(set)
                .is_some_and(|writer| writer.desired == desired)
        };
        self.is_read(observed)
            && cloud.has_no_peers(self.listing_from)
            && cloud.our_peers().all(|(set, _)| was_told(set))
    }

    fn has_no_spokes(&self, observed: &Observed) -> bool {
        self.is_read(observed) && observed.cloud.has_only_peers(self.listing_from)
    }

    fn is_read(&self, observed: &Observed) -> bool {
        // Only the nodes show whose a spoke without a label is.
        let needs_nodes = observed.cloud.provider() == Some(Provider::Gcp);
        observed.cloud.scope() == self.scope.as_ref()
            && (!needs_nodes || observed.facts.is_listed(&NODES))
    }
}

pub(super) fn plan(observed: &Observed, resource: &Resource, stage: &Stage) -> ScopePlan {
    match stage {
        Stage::Orphaning => ScopePlan::default(),
        // The peers are still read, so that the routings can tell whether their traffic flows.
        Stage::Invalid(_) => match &observed.memory.location {
            Some(location) => look_for_peers(observed, location, CloudTask::None),
            None => ScopePlan::default(),
        },
        Stage::TearingDown => match observed
            .memory
            .location
            .as_ref()
            .or(resource.location_in_spec.as_ref())
        {
            Some(location) => {
                look_for_peers(observed, location, CloudTask::RemovePeers { acting: true })
            }
            None => ScopePlan::default(),
        },
        Stage::Active { spec, acting } => plan_active(observed, resource, spec.cloud(), *acting),
    }
}

/// A location that the spec no longer names comes first, until it is empty.
fn plan_active(
    observed: &Observed,
    resource: &Resource,
    wanted: Option<&CloudSpec>,
    acting: bool,
) -> ScopePlan {
    let mut plan = ScopePlan::default();
    if let Some(old) = &observed.memory.location
        && wanted.is_none_or(|wanted| !wanted.location.is_same_place(old))
    {
        let task = match wanted {
            Some(_) => CloudTask::LocationChanged(old.clone()),
            None => CloudTask::RemovePeers { acting },
        };
        let old_plan = look_for_peers(observed, old, task);
        // Removing the annotation gives up on a location that is out of reach.
        let is_given_up = wanted.is_some() && resource.noted_location.is_none();
        // With another hub or prefix, the peers stay where they are.
        let keeps_router = wanted.is_some_and(|wanted| wanted.location.has_same_cloud_router(old));
        let leaves_nothing =
            old_plan.is_empty(observed) || (keeps_router && old_plan.has_no_spokes(observed));
        if !leaves_nothing && !is_given_up {
            return old_plan;
        }
        plan.listing_from = old_plan.listing_from;
        plan.forgets_old_location = true;
    }
    if let Some(wanted) = wanted {
        plan.task = CloudTask::Peer(wanted.location.clone());
        plan.scope = scope(observed, &wanted.location, wanted.route_servers.clone());
    }
    plan
}

fn look_for_peers(observed: &Observed, location: &Location, task: CloudTask) -> ScopePlan {
    let scope = scope(observed, location, Vec::new());
    let listing_from = match scope {
        Some(_) => observed.earlier_peers_listed_at(),
        None => Time::default(),
    };
    ScopePlan {
        task,
        scope,
        listing_from,
        forgets_old_location: false,
    }
}

fn scope(observed: &Observed, location: &Location, servers: Vec<RouteServerId>) -> Option<Scope> {
    // The flag stands in only once the cluster itself has been found to give no ID.
    let from_flag = observed
        .settings
        .cluster_id
        .as_ref()
        .filter(|_| infrastructure_was_read(observed));
    let cluster = observed.facts.cluster.as_ref().or(from_flag)?;
    Some(Scope {
        location: location.clone(),
        tag: observed.names().owner_tag(cluster),
        servers,
    })
}

pub(super) fn infrastructure_was_read(observed: &Observed) -> bool {
    let availability = observed.facts.availability(&INFRASTRUCTURE);
    availability.is_known() || *availability == Availability::Forbidden
}

/// The location to remember, given what is observed once the plan has been applied. A new one is
/// remembered only when a route server is found there, so that a typo can be corrected.
pub(super) fn location_to_remember(observed: &Observed, plan: &ScopePlan) -> Option<Location> {
    let has_servers = observed
        .cloud
        .topology()
        .is_some_and(|topology| topology.has_servers());
    match plan.peering_location() {
        Some(location) if has_servers => Some(location.clone()),
        Some(_) | None => observed
            .memory
            .location
            .clone()
            .filter(|_| !plan.forgets_old_location),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::{
        config::samples::{Cluster, cloud_spec, resource},
        samples::{location, peer},
    };

    /// For a configuration whose annotation names the old location.
    fn plan_active(observed: &Observed, wanted: Option<&CloudSpec>, acting: bool) -> ScopePlan {
        let resource = Resource {
            noted_location: Some(location("old")),
            ..resource()
        };
        super::plan_active(observed, &resource, wanted, acting)
    }

    #[test]
    fn removing_the_annotation_gives_up_on_the_old_location() {
        let mut cluster = Cluster::new();
        cluster.memory.location = Some(location("old"));
        let plan = super::plan_active(&cluster.observed(), &resource(), cloud_spec().cloud(), true);
        assert_eq!(plan.task, CloudTask::Peer(location("here")));
    }

    #[test]
    fn nothing_is_read_until_the_clusters_id_is_known() {
        let mut cluster = Cluster::new();
        cluster.facts.cluster = None;
        cluster.settings.cluster_id = Some("from-flag".into());
        let spec = cloud_spec();
        assert_eq!(
            plan_active(&cluster.observed(), spec.cloud(), true).scope,
            None
        );

        cluster.set_availability(&INFRASTRUCTURE, Availability::Forbidden);
        let scope = plan_active(&cluster.observed(), spec.cloud(), true)
            .scope
            .unwrap();
        assert!(scope.tag.current.ends_with("/from-flag"));
    }

    #[test]
    fn a_changed_location_deletes_nothing_in_the_old_one() {
        let mut cluster = Cluster::new();
        cluster.memory.location = Some(location("old"));
        let plan = plan_active(&cluster.observed(), cloud_spec().cloud(), true);
        assert_eq!(plan.task, CloudTask::LocationChanged(location("old")));
        assert_eq!(plan.default_peers(), DesiredPeers::default());
    }

    #[test]
    fn a_removed_cloud_is_read_until_a_listing_shows_no_peer() {
        let mut cluster = Cluster::new();
        cluster.memory.location = Some(location("old"));
        let removing = plan_active(&cluster.observed(), None, true);
        assert_eq!(removing.default_peers(), DesiredPeers::none());

        cluster.list(removing.scope.clone().unwrap(), vec![peer("a", 1)]);
        assert_eq!(plan_active(&cluster.observed(), None, true), removing);

        cluster.list(removing.scope.unwrap(), Vec::new());
        let done = plan_active(&cluster.observed(), None, true);
        assert_eq!((&done.task, &done.scope), (&CloudTask::None, &None));
        assert_eq!(location_to_remember(&cluster.observed(), &done), None);
    }

    #[test]
    fn after_an_expired_lease_an_early_listing_does_not_prove_the_location_empty() {
        let mut cluster = Cluster::new();
        cluster.settings.after_expiry = true;
        cluster.settings.started = cluster.now;
        cluster.memory.location = Some(location("old"));
        let removing = plan_active(&cluster.observed(), None, true);
        cluster.list(removing.scope.clone().unwrap(), Vec::new());
        assert!(!removing.is_empty(&cluster.observed()));
    }
}
