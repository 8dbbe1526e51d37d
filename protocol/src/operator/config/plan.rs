//! Everything that one decision wants done, for each stage of a configuration.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    cleanup, credentials,
    frr::{self, FrrWrites},
    group::Group,
    groups::{self, GroupPlan},
    lifecycle::{Stage, unsupported_platform},
    observed::{Memory, Observed, Resource},
    peers::{self, CloudPlan},
    router_node::{Routers, SessionEvidence},
    routers,
    scope::{self, CloudTask, ScopePlan},
};
use crate::{
    Time,
    api::{CONFIG_NAME, ConfigSpec, FoundEnabled},
    cloud::PeerSetId,
    cluster::{CREDENTIALS_REQUESTS, FRR_CONFIGURATIONS, NETWORK, ovn::NetworkOperator},
    labels::ZONE_LABEL,
    object::{ObjectKey, Wish},
    operator::messages::{DesiredForwarding, DesiredPeers},
    runtime::Availability,
    status::Quota,
};

/// Whatever it leaves out is left alone.
#[derive(Default)]
pub(super) struct Plan {
    pub wishes: BTreeMap<ObjectKey, Wish>,
    /// The on-demand kinds that have to be followed.
    pub watches: Vec<&'static str>,
    /// What to tell each peer set's writer.
    pub peers: BTreeMap<PeerSetId, DesiredPeers>,
    /// What to tell the writers of all other sets.
    pub other_peers: DesiredPeers,
    pub forwarding: DesiredForwarding,
    /// Whether the wishes remove the configuration's finalizer.
    pub removes_finalizer: bool,
    /// The results of the steps, for a configuration that is active.
    pub peering: Option<Peering>,
    /// What to remember for the next decision.
    pub memory: Memory,
}

pub(super) struct Peering {
    pub routers: Routers,
    /// `None` until enough is known to plan them.
    pub groups: Option<GroupPlan>,
    pub frr: FrrWrites,
    pub cloud: CloudPlan,
    /// The node labels that any selector mentions.
    pub label_keys: BTreeSet<String>,
}

impl Plan {
    pub fn desired_peers(&self, set: &PeerSetId) -> DesiredPeers {
        self.peers.get(set).unwrap_or(&self.other_peers).clone()
    }

    pub fn quotas(&self) -> &[Quota] {
        self.peering
            .as_ref()
            .map_or(&[], |peering| &peering.cloud.quotas)
    }

    pub fn wake(&self) -> Option<Time> {
        self.peering.as_ref()?.groups.as_ref()?.wake
    }
}

impl Peering {
    pub fn groups(&self) -> &[Group] {
        self.groups.as_ref().map_or(&[], |plan| &plan.groups)
    }

    pub fn all_groups_are_applied(&self) -> bool {
        self.routers.are_listed
            && !self.groups().is_empty()
            && self.frr.applied.len() == self.groups().len()
    }
}

pub(super) fn plan(
    observed: &Observed,
    resource: &Resource,
    stage: &Stage,
    scope: &ScopePlan,
) -> Plan {
    let mut plan = match stage {
        Stage::Orphaning => orphan(observed, resource),
        Stage::TearingDown => tear_down(observed, resource, scope),
        Stage::Unsupported(_) | Stage::Invalid(_) => do_nothing(observed),
        Stage::Active { spec, acting } => keep_peering(observed, resource, spec, *acting, scope),
    };
    let lifecycle = &resource.lifecycle;
    plan.memory.released =
        lifecycle.deleting && (plan.removes_finalizer || observed.memory.released);
    if plan.removes_finalizer {
        let wish = Wish::about(&lifecycle.uid).finalizer(observed.names().config_finalizer, false);
        plan.wishes.insert(resource.key.clone(), wish);
    }
    plan
}

fn do_nothing(observed: &Observed) -> Plan {
    Plan {
        memory: observed.memory.clone(),
        ..Plan::default()
    }
}

fn orphan(observed: &Observed, resource: &Resource) -> Plan {
    let may_write = resource.lifecycle.has_finalizer && unsupported_platform(resource).is_none();
    if !may_write {
        return Plan {
            removes_finalizer: true,
            ..do_nothing(observed)
        };
    }
    let cleanup = cleanup::remove_owner_references(observed, &resource.lifecycle);
    Plan {
        wishes: cleanup.wishes,
        removes_finalizer: cleanup.is_done,
        ..do_nothing(observed)
    }
}

fn tear_down(observed: &Observed, resource: &Resource, scope: &ScopePlan) -> Plan {
    let cleanup = cleanup::delete_frr_objects(observed);
    let peers_are_gone = scope.task == CloudTask::None || scope.is_empty(observed);
    let mut plan = Plan {
        wishes: cleanup.wishes,
        other_peers: scope.default_peers(),
        removes_finalizer: cleanup.is_done && peers_are_gone,
        ..do_nothing(observed)
    };
    plan.memory.groups.clear();
    with_credentials(plan, observed, resource)
}

fn keep_peering(
    observed: &Observed,
    resource: &Resource,
    spec: &ConfigSpec,
    acting: bool,
    scope: &ScopePlan,
) -> Plan {
    let mut peering = run_steps(observed, resource, spec, acting, scope);
    let mut plan = Plan {
        memory: next_memory(observed, scope, &peering),
        ..Plan::default()
    };
    if acting {
        plan = with_credentials(plan, observed, resource);
        if observed.network_operator.is_some() {
            let wish = Wish::default().shaped(NetworkOperator::enabling_shape());
            plan.wishes.insert(NETWORK.key(CONFIG_NAME), wish);
        }
        if frr_has_started(observed) {
            plan.wishes.append(&mut peering.frr.wishes);
        }
        // No peer is created before the annotation says where to find it again.
        if resource.noted_location.as_ref() == scope.peering_location() {
            plan.peers = peering.cloud.peers.clone().unwrap_or_default();
        }
        // Until their new groups are applied, the nodes may depend on the peers that are left over.
        if peering.all_groups_are_applied() {
            plan.other_peers = scope.default_peers();
        }
    }
    if peering.groups.is_some() && frr_is_served(observed) && frr::has_inherited_objects(observed) {
        plan.watches
            .push(observed.settings.api.other().names().config_kind);
    }
    if let Some(location) = scope.peering_location()
        && peering.routers.are_listed
    {
        let nodes = peering.routers.with_forwarders();
        let nodes =
            nodes.filter_map(|router| Some((router.node.instance.clone()?, router.name.clone())));
        plan.forwarding = DesiredForwarding {
            location: acting.then(|| location.clone()),
            nodes: nodes.collect(),
        };
    }
    plan.peering = Some(peering);
    plan
}

/// Steps 3 to 6.
fn run_steps(
    observed: &Observed,
    resource: &Resource,
    spec: &ConfigSpec,
    acting: bool,
    scope: &ScopePlan,
) -> Peering {
    let uses_cloud = scope.peering_location().is_some();
    let sets = observed.cloud.peer_sets();
    let sets = sets.as_deref();

    let routers = routers::routers(observed, spec, sets, uses_cloud);
    let group_plan = groups::plan(observed, spec, sets, &routers, acting);
    let groups = group_plan.as_ref().map_or(&[][..], |plan| &plan.groups);
    let may_prune = group_plan.as_ref().is_some_and(|plan| plan.may_prune);

    let frr = if group_plan.is_some() && frr_is_served(observed) {
        // With a cloud, an object may hold a neighbor that only the peers show to be in use.
        let peers_are_known = !uses_cloud || routers.evidence != SessionEvidence::Unknown;
        let lifecycle = &resource.lifecycle;
        let may_prune = may_prune && peers_are_known;
        frr::writes(&frr::Inputs {
            observed,
            lifecycle,
            groups,
            routers: &routers,
            may_prune,
        })
    } else {
        FrrWrites::none(observed)
    };
    let cloud = peers::plan(
        &peers::Inputs {
            observed,
            spec,
            routers: &routers,
            groups,
            frr: &frr,
            may_prune,
        },
        sets,
    );

    let label_keys = label_keys(observed, spec, groups);
    Peering {
        routers,
        groups: group_plan,
        frr,
        cloud,
        label_keys,
    }
}

fn frr_is_served(observed: &Observed) -> bool {
    *observed.ledger.availability(FRR_CONFIGURATIONS.kind) != Availability::Missing
}

/// The first FRRConfiguration waits for an frr-k8s pod. After that, a sick pod stalls nothing.
fn frr_has_started(observed: &Observed) -> bool {
    !observed.facts.running_pods.is_empty()
        || observed.has_our_frr_objects()
        || observed
            .wished
            .iter()
            .any(|key| key.kind() == FRR_CONFIGURATIONS.kind)
}

fn with_credentials(mut plan: Plan, observed: &Observed, resource: &Resource) -> Plan {
    if let Some(provider) = credentials::needed_for(observed) {
        plan.watches.push(CREDENTIALS_REQUESTS.kind);
        plan.wishes.extend(credentials::request(
            observed,
            &resource.lifecycle,
            provider,
        ));
    }
    plan
}

fn next_memory(observed: &Observed, scope: &ScopePlan, peering: &Peering) -> Memory {
    let mut memory = observed.memory.clone();
    if let Some(operator) = observed.network_operator {
        let found = FoundEnabled {
            frr: operator.frr_enabled,
            advertisements: operator.advertisements_enabled,
        };
        memory.found_enabled.get_or_insert(found);
    }
    memory.location = scope::location_to_remember(observed, scope);
    if let Some(plan) = &peering.groups {
        memory.groups = plan.memory.clone();
    }
    for (name, group) in &mut memory.groups {
        group.recreating = peering.frr.recreating.get(name).cloned();
    }
    memory.routers = peering.cloud.addresses.clone();
    memory
}

fn label_keys(observed: &Observed, spec: &ConfigSpec, groups: &[Group]) -> BTreeSet<String> {
    let mut keys = BTreeSet::from([ZONE_LABEL.to_owned()]);
    let of_groups = groups.iter().map(|group| &group.wanted.selector);
    for selector in of_groups.chain([&spec.routers]).chain(&spec.forwarders) {
        keys.extend(selector.keys().cloned());
    }
    for stored in observed.frr_objects.values() {
        keys.extend(stored.router.selector.keys().cloned());
    }
    keys
}
