//! Everything that one decision wants done, for each stage of a configuration.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    cleanup, credentials,
    drain::{self, Drains},
    forwarding::{self, ForwardingPlan},
    frr::{self, FrrWrites},
    group::Group,
    groups::{self, GroupPlan},
    lifecycle::Stage,
    loading,
    observed::{Memory, Observed, Resource},
    peers::{self, CloudPlan},
    restarts,
    rollout::{self, Rollout},
    router_node::{Routers, SessionEvidence},
    routers,
    scope::{self, CloudTask, ScopePlan},
};
use crate::{
    Time,
    api::{CONFIG_NAME, ConfigSpec, FoundEnabled},
    cloud::{PeerSetId, Provider},
    cluster::{
        FRR_CONFIGURATIONS, MACHINES, NETWORK, NodeName, credentials_requests, ovn::NetworkOperator,
    },
    labels::{HOSTNAME_LABEL, ZONE_LABEL},
    object::{ObjectKey, Wish},
    operator::messages::{DesiredPeers, if_changed},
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
    pub forwarding: ForwardingPlan,
    /// Whether the wishes remove the configuration's finalizer.
    pub removes_finalizer: bool,
    /// The results of the steps, for a configuration that is active.
    pub peering: Option<Peering>,
    /// What to remember for the next decision.
    pub memory: Memory,
}

#[derive(Default)]
pub(super) struct Peering {
    pub routers: Routers,
    /// `None` until enough is known to plan them.
    pub groups: Option<GroupPlan>,
    pub drains: Drains,
    pub rollout: Rollout,
    /// The nodes whose FRR has yet to load our latest change, and until when each is waited for.
    pub not_loaded: Vec<(NodeName, Time)>,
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
        let peering = self.peering.as_ref()?;
        let loads = peering.not_loaded.iter().map(|(_, until)| *until);
        loads
            .chain(peering.drains.wake)
            .chain(peering.rollout.wake)
            .chain(peering.cloud.wake)
            .min()
    }

    /// The next step that drops a session or a route needs a listing that began at this time or later.
    pub fn listing_from(&self) -> Time {
        let times = self.peering.iter().flat_map(|peering| {
            [
                peering.drains.listing_from,
                peering.rollout.listing_from,
                peering.cloud.listing_from,
            ]
        });
        times.max().unwrap_or_default()
    }

    /// Whether a change is waiting for sessions or routes to show in the cloud.
    pub fn awaits_the_cloud(&self) -> bool {
        self.peering.as_ref().is_some_and(|peering| {
            peering.drains.is_waiting || peering.rollout.is_under_way() || peering.cloud.is_waiting
        })
    }
}

impl Peering {
    pub fn groups(&self) -> &[Group] {
        self.groups.as_ref().map_or(&[], |plan| &plan.groups)
    }

    /// Whether the nodes have their wanted sessions, and depend on no peer that is left over.
    pub fn all_groups_are_applied(&self) -> bool {
        let mut sessions = self
            .routers
            .nodes
            .iter()
            .flat_map(|router| &router.sessions);
        self.routers.evidence != SessionEvidence::Unknown
            && !sessions.any(|session| session.outgoing && session.peer_set.is_none())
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
        Stage::Invalid(_) => do_nothing(observed),
        Stage::Active { spec, acting } => keep_peering(observed, resource, spec, *acting, scope),
    };
    let lifecycle = &resource.lifecycle;
    // An orphaning can be taken back, so only the end of a teardown is remembered.
    let is_torn_down = *stage == Stage::TearingDown && plan.removes_finalizer;
    plan.memory.released = lifecycle.deleting && (is_torn_down || observed.memory.released);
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
    if !resource.lifecycle.has_finalizer {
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
        ..do_nothing(observed)
    };
    plan.memory.zones.clear();
    note_writes(&mut plan.memory, observed);
    if !cleanup.is_done || !peers_are_gone {
        return with_credentials(plan, observed, resource);
    }
    // The credentials go last, since deleting the peers needs them.
    let credentials = cleanup::delete_credentials_request(observed);
    plan.wishes.extend(credentials.wishes);
    plan.removes_finalizer = credentials.is_done;
    plan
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
        if resource.notes(scope.peering_location()) {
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
        plan.forwarding = forwarding::plan(observed, &peering.routers, acting.then_some(location));
        plan.memory.workload_nodes = plan.forwarding.workload_nodes.clone();
        let lacking = restarts::lacking(observed, spec, &peering.routers);
        plan.memory.lack_nested_virtualization = restarts::names(&lacking);
        if acting {
            plan.forwarding.desired.restarts =
                restarts::plan(observed, &lacking, &peering.routers, &peering.rollout.nodes);
        }
    }
    if spec.provider() == Some(Provider::Gcp) {
        plan.watches.push(MACHINES.kind);
    }
    plan.peering = Some(peering);
    plan
}

/// Steps 3 to 8.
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

    let mut routers = routers::routers(observed, spec, sets, uses_cloud);
    let group_plan = groups::plan(observed, spec, sets, &routers);
    let groups = group_plan.as_ref().map_or(&[][..], |plan| &plan.groups);
    let may_prune = group_plan.as_ref().is_some_and(|plan| plan.may_prune);

    let mut nodes = loading::track(observed, &routers);
    let drains = match &group_plan {
        Some(plan) => drain::plan(observed, &plan.groups, &routers, &mut nodes, acting),
        None => Drains::default(),
    };
    for router in &mut routers.nodes {
        router.drain = nodes
            .get(&router.name)
            .map(|node| node.drain)
            .unwrap_or_default();
    }
    let not_loaded = loading::not_loaded(observed, &routers, &nodes);
    let rollout = match &group_plan {
        Some(plan) => rollout::plan(observed, plan, &routers, nodes, acting),
        None => Rollout {
            nodes,
            ..Rollout::default()
        },
    };

    let frr = if group_plan.is_some() && frr_is_served(observed) {
        // With a cloud, an object may hold a neighbor that only the peers show to be in use.
        let peers_are_known = !uses_cloud || routers.evidence != SessionEvidence::Unknown;
        let may_prune = may_prune && peers_are_known;
        frr::writes(&frr::Inputs {
            observed,
            resource,
            rollout: &rollout,
            groups,
            routers: &routers,
            may_prune,
        })
    } else {
        FrrWrites::default()
    };
    let cloud = peers::plan(
        &peers::Inputs {
            observed,
            spec,
            routers: &routers,
            groups,
            rollout: &rollout,
            may_prune,
        },
        sets,
    );

    let label_keys = label_keys(observed, spec, groups);
    Peering {
        routers,
        groups: group_plan,
        drains,
        rollout,
        not_loaded,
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
        plan.watches.push(credentials_requests(provider).kind);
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
        let groups = plan.groups.iter();
        memory.zones = groups
            .map(|group| (group.name.clone(), group.zone.clone()))
            .collect();
        memory.bfd_needs_rollout = plan.bfd_needs_rollout;
    }
    memory.nodes = peering.rollout.nodes.clone();
    memory.silent_since = peering.drains.silent_since;
    memory.relabelling = peering.cloud.relabelling;
    // The deadline is for each step of a rollout, and not for the whole of it.
    let has_a_new_turn = memory.nodes.iter().any(|(name, node)| {
        node.turn.is_some()
            && observed
                .memory
                .nodes
                .get(name)
                .is_none_or(|before| before.turn.is_none())
    });
    let mut replaced = peering
        .cloud
        .peers
        .iter()
        .flatten()
        .flat_map(|(_, desired)| &desired.replace);
    if has_a_new_turn || replaced.any(|peer| !peering.routers.being_replaced.contains(peer)) {
        memory.timers.progressed_at = observed.now;
    }
    memory.routers = peering.cloud.addresses.clone();
    note_writes(&mut memory, observed);
    memory
}

/// A cloud that takes minutes for each write is making progress as long as it moves on to the next.
fn note_writes(memory: &mut Memory, observed: &Observed) {
    let notes = observed.cloud.writer_notes().cloned().collect();
    if if_changed(&mut memory.writer_notes, notes).is_some() {
        memory.timers.progressed_at = observed.now;
    }
}

fn label_keys(observed: &Observed, spec: &ConfigSpec, groups: &[Group]) -> BTreeSet<String> {
    let mut keys = BTreeSet::from([ZONE_LABEL, HOSTNAME_LABEL].map(str::to_owned));
    let of_groups = groups.iter().map(|group| &group.wanted.selector);
    for selector in of_groups.chain([&spec.routers]).chain(&spec.forwarders) {
        keys.extend(selector.keys().cloned());
    }
    for stored in observed.frr_objects.values() {
        keys.extend(stored.router.selector.keys().cloned());
    }
    keys
}
