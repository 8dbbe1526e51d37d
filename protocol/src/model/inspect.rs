//! Runs the state machines on a copy of a live cluster with their writes withheld, which gives the
//! current state.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ipnet::IpNet;

use super::{ApiServer, CallOutcome, Faults, Harness, Reader, World, reader::Reads};
use crate::{
    ApiVersion,
    api::{CONFIG_NAME, ConfigSpec, Invalid},
    cloud::{
        Action, CloudError, Failure, InstanceId, InterfaceId, Provider, Routes, Topology,
        aws::{Page, Query, Region},
        rest,
    },
    object::{ObjectKey, Request},
    operator::{
        Actor, Address, CloudWrite, Settings, config, host_routes::HostRoute,
        messages::NodeForwarding, networks,
    },
    status::Problem,
};

/// Long enough for a stored condition that cannot be verified to be given up.
const INSPECTION_TIME: Duration = Duration::from_secs(60);

/// The state of the cluster and the cloud, as the state machines see it.
pub struct Inspection {
    pub peering: config::Overview,
    pub topology: Option<Topology>,
    pub networks: Vec<networks::Overview>,
    /// The networks that are advertised without a routing, with their subnets.
    pub orphans: Vec<(ObjectKey, Vec<IpNet>)>,
    /// `None` if the cloud's routes were not read.
    pub routes: Option<Routes>,
    pub host_routes: Vec<HostRoute>,
    /// Whether each node that runs a pod of an advertised network forwards.
    pub forwarding: NodeForwarding,
    /// The nodes that each subnet and host route leads to. `None` if nothing shows that.
    pub paths: Option<BTreeMap<IpNet, config::Paths>>,
    /// Each problem, with the key of the resource that it concerns.
    pub problems: Vec<(ObjectKey, Problem)>,
    /// Why reads of the cloud failed, if any did.
    pub failed_reads: BTreeSet<Failure>,
    /// The kinds that the machines followed.
    pub(crate) watched: BTreeSet<String>,
    reads: Reads,
    pub(super) world: World,
    pub(super) settings: Settings,
}

/// Withholds every write, and reads each page of the live cloud only once.
struct ReadOnly<'a, 'b> {
    reader: &'a mut Reader<'b>,
    reads: Reads,
}

impl Faults for ReadOnly<'_, '_> {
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
        self.reads.ec2(self.reader, region, query, token)
    }

    fn rest_read(
        &mut self,
        _: &mut World,
        request: &rest::Request,
    ) -> Result<rest::Response, CloudError> {
        self.reads.rest(self.reader, request)
    }

    fn withholds_writes(&self) -> bool {
        true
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
            let key = api.names().routings().key(&routing.routing);
            problems.extend(
                routing
                    .problems
                    .into_iter()
                    .map(|problem| (key.clone(), problem)),
            );
        }
    }
    problems
}

/// The host routes that are stored, and those in our networks that the cloud still has.
fn host_prefixes(
    networks: &[networks::Overview],
    routes: Option<&Routes>,
    stored: &[HostRoute],
) -> Vec<IpNet> {
    let is_ours = |prefix: &&IpNet| {
        let mut subnets = networks.iter().flat_map(|network| &network.subnets);
        is_host_prefix(prefix) && subnets.any(|(subnet, _)| subnet.contains(*prefix))
    };
    let learned = routes
        .into_iter()
        .flat_map(Routes::keys)
        .filter(is_ours)
        .copied();
    learned
        .chain(stored.iter().map(|route| route.address.into()))
        .collect()
}

pub(super) fn is_host_prefix(prefix: &IpNet) -> bool {
    prefix.prefix_len() == prefix.max_prefix_len()
}

impl Inspection {
    /// `world` holds the cluster. The cloud is read through `reader`, as the machines ask for it.
    pub fn of(world: World, settings: Settings, reader: &mut Reader) -> Self {
        Self::after_reads(world, settings, reader, Reads::default())
    }

    fn after_reads(
        mut world: World,
        settings: Settings,
        reader: &mut Reader,
        reads: Reads,
    ) -> Self {
        world.api.take_changes();
        let mut harness = Harness::new(world, settings.clone(), ReadOnly { reader, reads });
        harness.controllers_paused = true;
        harness.start(false);
        harness.run_for(INSPECTION_TIME);

        let (networks, orphans, routes): (Vec<_>, _, _) = match harness.actor(&Address::Networks) {
            Some(Actor::Networks(networks)) => (
                networks.overview().collect(),
                networks.orphans().collect(),
                networks.routes().cloned(),
            ),
            _ => Default::default(),
        };
        let host_routes = match harness.actor(&Address::HostRoutes) {
            Some(Actor::HostRoutes(machine)) => machine.overview(),
            _ => Vec::new(),
        };
        let subnets = networks.iter().flat_map(|network| &network.subnets);
        let mut subnets: BTreeSet<IpNet> = subnets.map(|(subnet, _)| subnet.trunc()).collect();
        subnets.extend(host_prefixes(&networks, routes.as_ref(), &host_routes));
        let (peering, topology, paths, forwarding) = match harness.actor(&Address::Config) {
            Some(Actor::Config(config)) => (
                config.overview().clone(),
                config.topology().cloned(),
                config.paths(&subnets, harness.world.now),
                config.forwarding().clone(),
            ),
            _ => Default::default(),
        };
        let problems = problems(&harness, settings.api);
        let watched = harness.watched();
        let (mut world, reads) = (harness.world, harness.faults.reads);
        let failed_reads = reads.fill(&mut world);
        Self {
            peering,
            topology,
            networks,
            orphans,
            watched,
            reads,
            routes,
            host_routes,
            forwarding,
            paths,
            problems,
            failed_reads,
            world,
            settings,
        }
    }

    /// Inspects another state of the cluster. What this inspection read of the cloud is not read again.
    pub fn of_cluster(&self, cluster: ApiServer, reader: &mut Reader) -> Self {
        let world = World {
            now: self.settings.started,
            api: cluster,
            ..World::default()
        };
        Self::after_reads(world, self.settings.clone(), reader, self.reads.clone())
    }

    /// The calls that were made to Azure or GCP.
    pub(crate) fn rest_actions(&self) -> impl Iterator<Item = Action> {
        self.reads.rest_actions()
    }

    pub fn api(&self) -> ApiVersion {
        self.settings.api
    }

    pub fn spec(&self) -> Option<Result<ConfigSpec, Invalid>> {
        let api = self.settings.api;
        let key = api.names().configs().key(CONFIG_NAME);
        let config = self.cluster().objects.get(&key)?;
        Some(api.config_spec(&config.content.value()["spec"]))
    }

    pub fn provider(&self) -> Option<Provider> {
        self.spec()?.ok()?.provider()
    }

    pub fn cluster(&self) -> &ApiServer {
        &self.world.api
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
