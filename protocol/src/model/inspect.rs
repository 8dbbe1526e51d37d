//! Runs the state machines on a copy of a live cluster with their writes withheld, which gives the
//! current state.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ipnet::IpNet;

use super::{CallOutcome, Ec2, Faults, Harness, World};
use crate::{
    ApiVersion,
    api::NetworkName,
    cloud::{
        CloudError, Failure, InstanceId, InterfaceId, Route, Topology,
        aws::{Page, Query, Region},
    },
    object::{ObjectKey, Request},
    operator::{Actor, Address, CloudWrite, Settings, config},
    status::{Phase, Problem},
};

/// Long enough for a stored condition that cannot be verified to be given up.
const INSPECTION_TIME: Duration = Duration::from_secs(60);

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
    /// The nodes that each prefix leads to. `None` if nothing shows that.
    pub paths: Option<BTreeMap<IpNet, config::Paths>>,
    /// Each problem, with the key of the resource that it concerns.
    pub problems: Vec<(ObjectKey, Problem)>,
    /// Why reads of the cloud failed, if any did.
    pub failed_reads: BTreeSet<Failure>,
    pub(super) world: World,
    pub(super) settings: Settings,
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

pub(super) fn problems<F: Faults>(
    harness: &Harness<F>,
    api: ApiVersion,
) -> Vec<(ObjectKey, Problem)> {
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

        let networks: Vec<NetworkView> = match harness.actor(&Address::Networks) {
            Some(Actor::Networks(networks)) => networks.overview().map(NetworkView::from).collect(),
            _ => Vec::new(),
        };
        let subnets = networks.iter().flat_map(|network| &network.subnets);
        let subnets: BTreeSet<IpNet> = subnets.map(|(subnet, _)| subnet.trunc()).collect();
        let (peering, topology, paths) = match harness.actor(&Address::Config) {
            Some(Actor::Config(config)) => (
                config.overview().clone(),
                config.topology().cloned(),
                config.paths(&subnets, harness.world.now),
            ),
            _ => Default::default(),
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
            paths,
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
