//! Running the machines on a copy of a live cluster: with their writes withheld to see how things stand, and with
//! their writes going to the model to see what they would do.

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
const QUIET: Duration = Duration::from_secs(45);
const LONGEST_PLAN: Duration = Duration::from_secs(3600);

/// Reads one page from the live cloud.
pub type Reader<'a> = &'a mut dyn FnMut(&Region, &Query, Option<&str>) -> Result<Page, CloudError>;

pub struct NetworkView {
    pub routing: String,
    pub network: Option<NetworkName>,
    pub phase: Option<Phase>,
    pub subnets: Vec<(IpNet, Option<Route>)>,
}

/// How things stand, as the machines see it.
pub struct Inspection {
    pub peering: config::Overview,
    pub topology: Option<Topology>,
    pub networks: Vec<NetworkView>,
    /// Each with the resource that it is about.
    pub problems: Vec<(ObjectKey, Problem)>,
    /// The reads that failed.
    pub unseen: BTreeSet<Failure>,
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
    /// What would still be amiss afterwards.
    pub problems: Vec<(ObjectKey, Problem)>,
}

type Read = (Query, Option<String>, Result<Page, CloudError>);

/// Lets no write through, and reads each page of the live cloud once.
struct Looking<'a> {
    reader: Reader<'a>,
    reads: Vec<Read>,
}

impl Faults for Looking<'_> {
    fn api_call(&mut self, _: &mut World, _: &ObjectKey, _: &Request) -> CallOutcome {
        CallOutcome::Withheld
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
        // What keeps one call from EC2 keeps them all, and nobody wants to wait for each.
        let is_total = |error: &&CloudError| {
            error.failure.is_bad_credentials() || error.failure.is_unanswered()
        };
        let reply = match self
            .reads
            .iter()
            .filter_map(|(.., reply)| reply.as_ref().err())
            .find(is_total)
        {
            Some(error) => Err(CloudError::new(query.action(), &error.failure.code)),
            None => (self.reader)(region, query, token),
        };
        self.reads
            .push((query.clone(), token.map(str::to_owned), reply.clone()));
        reply
    }
}

/// Notes each write that works.
struct Recording {
    api: ApiVersion,
    steps: Vec<Step>,
    pending: Option<(Step, Sessions)>,
    last_write: Time,
    /// Peers that carry a session which the model cannot see, since no spec names their endpoint any more.
    unmodelled: BTreeSet<PeerId>,
}

impl Recording {
    fn expect(&mut self, world: &mut World, action: &'static str, target: &str, reason: &str) {
        let step = Step {
            action,
            target: printable(target),
            reason: printable(reason),
            drops_session: false,
        };
        self.pending = Some((step, world.sessions()));
    }
}

impl Faults for Recording {
    fn api_call(&mut self, world: &mut World, key: &ObjectKey, request: &Request) -> CallOutcome {
        let names = self.api.names();
        let bookkeeping = [names.config_kind, names.routing_kind].contains(&key.kind());
        if let Some((action, reason)) =
            explain(request, key, world.api.objects.get(key).map(AsRef::as_ref))
                .filter(|_| !bookkeeping)
        {
            self.expect(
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
        self.expect(world, action, &target, &order.why.to_string());
        if let (Write::DeletePeer { peer, .. }, Some((step, _))) = (write, &mut self.pending) {
            step.drops_session = self.unmodelled.contains(peer);
        }
        CallOutcome::Answered
    }

    fn done(&mut self, world: &mut World, worked: bool) {
        if let Some((step, before)) = self.pending.take().filter(|_| worked) {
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

fn problems<W: Faults>(harness: &Harness<W>, api: ApiVersion) -> Vec<(ObjectKey, Problem)> {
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
            Looking {
                reader,
                reads: Vec::new(),
            },
        );
        harness.frozen = true;
        harness.start(false);
        harness.run_for(QUIET);

        let (peering, topology) = match harness.actor(&Address::Config) {
            Some(Actor::Config(config)) => (config.overview().clone(), config.topology().cloned()),
            _ => Default::default(),
        };
        let networks = match harness.actor(&Address::Networks) {
            Some(Actor::Networks(networks)) => networks.overview().map(NetworkView::from).collect(),
            _ => Vec::new(),
        };
        let problems = problems(&harness, settings.api);
        let (mut world, mut unseen) = (harness.world, BTreeSet::new());
        world.ec2 = Ec2::default();
        for (query, _, reply) in harness.faults.reads {
            match reply {
                Ok(page) => page.rows.into_iter().for_each(|row| world.ec2.import(row)),
                Err(error) => {
                    unseen.insert(error.failure.clone());
                    world.ec2.failing.insert(query.action(), error);
                }
            }
        }
        Self {
            peering,
            topology,
            networks,
            problems,
            unseen,
            world,
            settings,
        }
    }

    /// The primary interface of some router node.
    pub(crate) fn an_interface(&self) -> Option<(InstanceId, InterfaceId)> {
        self.world
            .ec2
            .instances
            .first_key_value()
            .map(|(id, interface)| (id.clone(), interface.id.clone()))
    }

    /// All that the operator would do, if everything that works now went on working.
    pub fn plan(&self) -> Plan {
        let mut world = self.world.clone();
        world.ec2.settle_time = Duration::from_millis(500);
        world.openshift.calibrate(&world.api, &world.ec2);
        let unmodelled = world
            .ec2
            .live_peers()
            .filter(|peer| peer.bgp_up && !world.ec2.endpoints.contains_key(&peer.endpoint));
        let unmodelled = unmodelled.map(|peer| peer.id.clone()).collect();
        let (began, api) = (world.now, self.settings.api);
        let mut harness = Harness::new(
            world,
            self.settings.clone(),
            Recording {
                api,
                steps: Vec::new(),
                pending: None,
                last_write: began,
                unmodelled,
            },
        );
        harness.start(false);
        while harness.advance((harness.faults.last_write + QUIET).min(began + LONGEST_PLAN)) {}
        // The model's routes are always installed, so with nothing to do it is the live problems that remain.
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
