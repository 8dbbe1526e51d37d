//! Runs the state machines on a copy of a live cluster. With their writes withheld, this gives the
//! current state. With their writes applied to the model, it gives a plan.

use std::{collections::BTreeSet, time::Duration};

use ipnet::IpNet;
use serde::Serialize;

use super::{CallOutcome, Ec2, Faults, Harness, Sessions, World};
use crate::{
    ApiVersion, Time,
    api::NetworkName,
    cloud::{
        self, CloudError, Failure, InstanceId, InterfaceId, PeerId, Route, Topology,
        aws::{Page, Query, Region, Write},
    },
    object::{ObjectKey, Request},
    operator::{Actor, Address, CloudWrite, Settings, config, explain},
    status::{Phase, Problem},
    text::printable,
};

/// Longer than any wait between two steps of a rollout.
const QUIET_PERIOD: Duration = Duration::from_secs(180);
/// Long enough for a stored condition that cannot be verified to be given up.
const INSPECTION_TIME: Duration = Duration::from_secs(60);
const MAX_PLAN_DURATION: Duration = Duration::from_secs(3600);

/// Reads one page from the live cloud.
pub type Reader<'a> = &'a mut dyn FnMut(&Region, &Query, Option<&str>) -> Result<Page, CloudError>;

pub struct NetworkView {
    pub routing: String,
    pub network: Option<NetworkName>,
    pub phase: Option<Phase>,
    pub subnets: Vec<(IpNet, Option<Route>)>,
}

/// The state of the cluster and the cloud, as the state machines see it.
pub struct Inspection {
    pub peering: config::Overview,
    pub topology: Option<Topology>,
    pub networks: Vec<NetworkView>,
    /// Each problem, with the key of the resource that it concerns.
    pub problems: Vec<(ObjectKey, Problem)>,
    /// Why reads of the cloud failed, if any did.
    pub failed_reads: BTreeSet<Failure>,
    world: World,
    settings: Settings,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub action: &'static str,
    pub target: String,
    pub reason: String,
    pub drops_session: bool,
}

pub struct Plan {
    pub steps: Vec<Step>,
    /// The problems that would remain after the steps.
    pub problems: Vec<(ObjectKey, Problem)>,
}

type Read = (Query, Option<String>, Result<Page, CloudError>);

/// Withholds every write, and reads each page of the live cloud only once.
struct ReadOnly<'a> {
    reader: Reader<'a>,
    reads: Vec<Read>,
}

impl Faults for ReadOnly<'_> {
    fn api_call(&mut self, _: &mut World, _: &ObjectKey, request: &Request) -> CallOutcome {
        if *request == Request::Read {
            CallOutcome::Answered
        } else {
            CallOutcome::Withheld
        }
    }

    fn cloud_write(&mut self, _: &mut World, _: &CloudWrite) -> CallOutcome {
        CallOutcome::Withheld
    }

    fn cloud_read(
        &mut self,
        _: &World,
        region: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        if let Some((.., reply)) = self
            .reads
            .iter()
            .find(|(asked, page, _)| asked == query && page.as_deref() == token)
        {
            return reply.clone();
        }
        // Bad credentials or an unreachable EC2 fail every call, so do not wait for each one.
        let is_fatal = |error: &&CloudError| {
            error.failure.is_bad_credentials() || error.failure.is_unanswered()
        };
        let fatal_error = self
            .reads
            .iter()
            .filter_map(|(.., reply)| reply.as_ref().err())
            .find(is_fatal);
        let reply = match fatal_error {
            Some(error) => Err(CloudError::new(query.action(), &error.failure.code)),
            None => (self.reader)(region, query, token),
        };
        self.reads
            .push((query.clone(), token.map(str::to_owned), reply.clone()));
        reply
    }
}

/// Records each successful write as a step of the plan.
struct PlanRecorder {
    api: ApiVersion,
    steps: Vec<Step>,
    /// The write in progress, and the sessions before it.
    pending: Option<(Step, Sessions)>,
    last_write: Time,
    /// Peers with a live session that the model cannot see, because no spec names their endpoint
    /// any more.
    unmodelled_peers: BTreeSet<PeerId>,
}

impl PlanRecorder {
    fn begin_step(&mut self, world: &mut World, action: &'static str, target: &str, reason: &str) {
        let step = Step {
            action,
            target: printable(target),
            reason: printable(reason),
            drops_session: false,
        };
        self.pending = Some((step, world.sessions()));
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
            self.begin_step(
                world,
                action,
                &format!("{}/{}", key.kind(), key.name()),
                &reason,
            );
        }
        CallOutcome::Answered
    }

    fn cloud_write(&mut self, world: &mut World, order: &CloudWrite) -> CallOutcome {
        let cloud::Write::Aws(write) = &order.write;
        let (action, target) = match write {
            Write::CreatePeer {
                endpoint, address, ..
            } => ("create-peer", format!("{endpoint}/{address}")),
            Write::DeletePeer {
                endpoint, address, ..
            } => ("delete-peer", format!("{endpoint}/{address}")),
            Write::TagPeer {
                endpoint, address, ..
            } => ("tag-peer", format!("{endpoint}/{address}")),
            Write::DisableSourceDestCheck { interface, .. } => {
                ("disable-source-dest-check", interface.to_string())
            }
        };
        self.begin_step(world, action, &target, &order.why.to_string());
        if let (Write::DeletePeer { peer, .. }, Some((step, _))) = (write, &mut self.pending) {
            step.drops_session = self.unmodelled_peers.contains(peer);
        }
        CallOutcome::Answered
    }

    fn after_call(&mut self, world: &mut World, succeeded: bool) {
        if let Some((step, before)) = self.pending.take().filter(|_| succeeded) {
            let after = world.sessions();
            let drops_session = before.iter().any(|(session, up)| {
                up.is_some() && after.get(session).is_none_or(Option::is_none)
            });
            self.steps.push(Step {
                drops_session: drops_session || step.drops_session,
                ..step
            });
            self.last_write = world.now;
        }
    }
}

fn problems<F: Faults>(harness: &Harness<F>, api: ApiVersion) -> Vec<(ObjectKey, Problem)> {
    let mut problems = Vec::new();
    if let Some(Actor::Config(config)) = harness.actor(&Address::Config) {
        problems.clone_from(&config.overview().problems);
    }
    if let Some(Actor::Networks(networks)) = harness.actor(&Address::Networks) {
        for routing in networks.overview() {
            problems.extend(
                routing
                    .problems
                    .iter()
                    .map(|problem| (api.names().routings().key(routing.name), problem.clone())),
            );
        }
    }
    problems
}

impl Inspection {
    /// `world` holds the cluster. The cloud is read through `reader`, as the machines ask for it.
    pub fn of(mut world: World, settings: Settings, reader: Reader) -> Self {
        world.api.take_changes();
        let mut harness = Harness::new(
            world,
            settings.clone(),
            ReadOnly {
                reader,
                reads: Vec::new(),
            },
        );
        harness.controllers_paused = true;
        harness.start(false);
        harness.run_for(INSPECTION_TIME);

        let (peering, topology) = match harness.actor(&Address::Config) {
            Some(Actor::Config(config)) => (config.overview().clone(), config.topology().cloned()),
            _ => Default::default(),
        };
        let networks = match harness.actor(&Address::Networks) {
            Some(Actor::Networks(networks)) => networks.overview().map(NetworkView::from).collect(),
            _ => Vec::new(),
        };
        let problems = problems(&harness, settings.api);
        let (mut world, mut failed_reads) = (harness.world, BTreeSet::new());
        world.ec2 = Ec2::default();
        for (query, _, reply) in harness.faults.reads {
            match reply {
                Ok(page) => page.rows.into_iter().for_each(|row| world.ec2.import(row)),
                Err(error) => {
                    failed_reads.insert(error.failure.clone());
                    world.ec2.failing.insert(query.action(), error);
                }
            }
        }
        Self {
            peering,
            topology,
            networks,
            problems,
            failed_reads,
            world,
            settings,
        }
    }

    /// The primary interface of some router node.
    pub(crate) fn any_router_interface(&self) -> Option<(InstanceId, InterfaceId)> {
        self.world
            .ec2
            .instances
            .first_key_value()
            .map(|(id, interface)| (id.clone(), interface.id.clone()))
    }

    /// The writes that the operator would make, assuming that whatever works now keeps working.
    pub fn plan(&self) -> Plan {
        let mut world = self.world.clone();
        world.ec2.settle_time = Duration::from_millis(500);
        world.openshift.copy_live_failures(&world.api, &world.ec2);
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
                last_write: began,
                unmodelled_peers,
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
            steps: harness.faults.steps,
            problems,
        }
    }
}

impl From<crate::operator::networks::Overview<'_>> for NetworkView {
    fn from(routing: crate::operator::networks::Overview) -> Self {
        let subnets = routing
            .subnets
            .into_iter()
            .map(|(subnet, route)| (subnet, route.cloned()))
            .collect();
        Self {
            routing: routing.name.into(),
            network: routing.network.cloned(),
            phase: routing.phase,
            subnets,
        }
    }
}
