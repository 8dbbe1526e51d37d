//! Runs the state machines on a copy of a live cluster, and records each write with what it costs.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use ipnet::IpNet;
use serde::Serialize;

use super::{
    Announcers, CallOutcome, Faults, Harness, Inspection, Sessions, World, inspect::problems,
};
use crate::{
    ApiVersion, Time,
    cloud::{self, PeerId, aws::Write},
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Fact, NETWORK, NODES, NodeName, ovn},
    object::{ObjectKey, Request},
    operator::{CloudWrite, explain, messages::WriteReason},
    status::Problem,
    text::printable,
};

/// Longer than any wait between two steps of a rollout.
const QUIET_PERIOD: Duration = Duration::from_secs(180);
const MAX_PLAN_DURATION: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub action: &'static str,
    pub target: String,
    pub reason: String,
    pub drops_session: bool,
    /// The sessions that it drops, where they are known.
    pub sessions: Vec<DroppedSession>,
    /// The prefixes that no node announces after it, though one did before.
    pub unreachable: Vec<IpNet>,
    pub restarts_ovn: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DroppedSession {
    pub node: NodeName,
    pub neighbor: IpAddr,
}

/// A prefix that some step leaves without a node to announce it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Unreachable {
    /// `None` for a network that is no routing's.
    pub routing: Option<String>,
    pub prefix: IpNet,
    /// Whether it is announced again by the end of the plan.
    pub recovers: bool,
}

pub struct Plan {
    pub steps: Vec<Step>,
    pub unreachable: Vec<Unreachable>,
    /// The problems that would remain after the steps.
    pub problems: Vec<(ObjectKey, Problem)>,
}

/// Records each successful write as a step of the plan.
struct PlanRecorder {
    api: ApiVersion,
    steps: Vec<Step>,
    /// The write in progress.
    pending: Option<Step>,
    /// The state before it, if it is one that can cost a session or a route.
    before: Option<(Sessions, Announcers)>,
    last_write: Time,
    /// Peers with a live session that the model cannot see, because no spec names their endpoint
    /// any more.
    unmodelled_peers: BTreeSet<PeerId>,
    /// The nodes that are not routers, by address. A writer knows only the routers' names.
    former_routers: BTreeMap<Ipv4Addr, NodeName>,
}

impl PlanRecorder {
    fn begin_step(&mut self, action: &'static str, target: &str, reason: &str) -> &mut Step {
        self.before = None;
        self.pending.insert(Step {
            action,
            target: printable(target),
            reason: printable(reason),
            ..Step::default()
        })
    }

    fn note_state(&mut self, world: &mut World) {
        self.before = Some((world.sessions(), world.announcers()));
    }
}

impl Faults for PlanRecorder {
    fn api_call(&mut self, world: &mut World, key: &ObjectKey, request: &Request) -> CallOutcome {
        let names = self.api.names();
        let is_own_resource = [names.config_kind, names.routing_kind].contains(&key.kind());
        if let Some((action, reason)) =
            explain(request, key, world.api.objects.get(key).map(AsRef::as_ref))
                .filter(|_| !is_own_resource)
        {
            let step = self.begin_step(action, &format!("{}/{}", key.kind(), key.name()), &reason);
            step.restarts_ovn = key.kind() == NETWORK.kind;
            if key.kind() == CUDNS.kind && matches!(request, Request::Delete(_)) {
                // OVN withdraws them a little later, when it lets the network go.
                let network = world
                    .api
                    .objects
                    .get(key)
                    .map(|object| ovn::Network::read(object, "", &[]));
                let announcers = world.announcers();
                step.unreachable = network.map(|network| network.subnets).unwrap_or_default();
                step.unreachable
                    .retain(|subnet| announcers.contains_key(subnet));
            }
            if [FRR_CONFIGURATIONS.kind, ADVERTISEMENTS.kind].contains(&key.kind()) {
                self.note_state(world);
            }
        }
        CallOutcome::Answered
    }

    fn cloud_write(&mut self, world: &mut World, order: &CloudWrite) -> CallOutcome {
        let (action, target) = order.write.step();
        let subjects = order.write.subjects();
        let mut former_routers = self.former_routers.iter();
        let former_router =
            former_routers.find(|(address, _)| subjects.contains(&address.to_string()));
        let reason = match (&order.why, former_router) {
            (WriteReason::Unwanted(None), Some((_, node))) => {
                format!("{node} no longer matches spec.routerNodeSelector")
            }
            (why, _) => why.to_string(),
        };
        let is_unmodelled = matches!(&order.write, cloud::Write::Aws(Write::DeletePeer { peer, .. }) if self.unmodelled_peers.contains(peer));
        self.begin_step(action, &target, &reason).drops_session = is_unmodelled;
        if order.write.can_drop_sessions() {
            self.note_state(world);
        }
        CallOutcome::Answered
    }

    fn after_call(&mut self, world: &mut World, succeeded: bool) {
        let Some(mut step) = self.pending.take().filter(|_| succeeded) else {
            return;
        };
        if let Some((sessions, announcers)) = self.before.take() {
            let (sessions_after, announcers_after) = (world.sessions(), world.announcers());
            for (session, up) in sessions {
                if up.is_some() && sessions_after.get(&session).is_none_or(Option::is_none) {
                    let (node, neighbor) = session;
                    step.sessions.push(DroppedSession { node, neighbor });
                    step.drops_session = true;
                }
            }
            let prefixes = announcers.into_keys();
            step.unreachable = prefixes
                .filter(|prefix| !announcers_after.contains_key(prefix))
                .collect();
        }
        self.steps.push(step);
        self.last_write = world.now;
    }
}

impl Inspection {
    /// The writes that the operator would make, assuming that whatever works now keeps working.
    pub fn plan(&self) -> Plan {
        let mut world = self.world.clone();
        world.ec2.settle_time = Duration::from_millis(500);
        world
            .openshift
            .copy_live_failures(&world.api, &world.ec2, &world.rest);
        let unmodelled_peers = world
            .ec2
            .live_peers()
            .filter(|peer| peer.bgp_up && !world.ec2.endpoints.contains_key(&peer.endpoint));
        let unmodelled_peers = unmodelled_peers.map(|peer| peer.id.clone()).collect();
        let (began, api) = (world.now, self.settings.api);
        let mut harness = Harness::new(
            world,
            self.settings.clone(),
            PlanRecorder {
                api,
                steps: Vec::new(),
                pending: None,
                before: None,
                last_write: began,
                unmodelled_peers,
                former_routers: self.other_nodes(),
            },
        );
        harness.start(false);
        let deadline = began + MAX_PLAN_DURATION;
        while harness.advance((harness.faults.last_write + QUIET_PERIOD).min(deadline)) {}
        // The model installs every route, which would hide live problems. So if there are no steps,
        // report the live ones.
        let problems = if harness.faults.steps.is_empty() {
            self.problems.clone()
        } else {
            problems(&harness, api)
        };
        Plan {
            unreachable: self.unreachable(&harness.faults.steps, &harness.world.announcers()),
            steps: harness.faults.steps,
            problems,
        }
    }

    /// It is empty if the configuration is being deleted, since every peer then goes for that reason.
    fn other_nodes(&self) -> BTreeMap<Ipv4Addr, NodeName> {
        let peering = &self.peering;
        let routers: BTreeSet<&str> = peering
            .routers
            .iter()
            .map(|router| router.name.as_str())
            .collect();
        let mut nodes = BTreeMap::new();
        for (key, fact) in self.cluster().facts_of(NODES.kind) {
            if let Fact::Node(node) = fact
                && !routers.contains(key.name())
                && !peering.is_deleting
            {
                nodes.extend(
                    node.addresses
                        .iter()
                        .map(|address| (*address, key.name().into())),
                );
            }
        }
        nodes
    }

    fn unreachable(&self, steps: &[Step], at_the_end: &Announcers) -> Vec<Unreachable> {
        let prefixes: BTreeSet<&IpNet> = steps.iter().flat_map(|step| &step.unreachable).collect();
        let describe = |prefix: &IpNet| {
            let network = self.networks.iter().find(|network| {
                let mut subnets = network.subnets.iter();
                subnets.any(|(subnet, _)| subnet.trunc() == *prefix)
            });
            Unreachable {
                routing: network.map(|network| network.routing.clone()),
                prefix: *prefix,
                recovers: at_the_end.contains_key(prefix),
            }
        };
        prefixes.into_iter().map(describe).collect()
    }
}
