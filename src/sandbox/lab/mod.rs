//! The packet lab: the sandbox's VPC as network namespaces, with real FRR and the kernel's forwarding.
//!
//! ```text
//! client ── vpc ─┬─ one subnet for each zone ─┬─ route server endpoints
//!            │   └────────────────────────────┴─ router nodes ── overlay ── vm
//!            └────────────────────── replies ───────────────────────────────┘
//! ```
//!
//! Each endpoint and each instance in the simulated EC2 gets a host, for as long as it exists. The
//! endpoints pass the routes that they learn to `vpc`, whose kernel table is the VPC's route table.
//! The VM replies over a link of its own, so only the path towards it can lose a packet.
//!
//! Every interface, address and firewall rule is made inside these namespaces, and every file is
//! on a tmpfs inside them. All of it goes when the last process does.

mod endpoint;
mod frr;
mod host;
mod node;
mod ping;
mod system;
mod vpc;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Error, Result, anyhow};
use peerkeeper_protocol::bgp::Asn;
use peerkeeper_protocol::cluster::NodeName;
use tokio::sync::watch;
use tokio::task::JoinSet;

use endpoint::{EndpointReport, EndpointSetup, PeerSetup};
pub use host::Entrance;
use node::InstanceSetup;
pub use ping::{Loss, Ping};
pub use system::System;
use vpc::Vpc;
pub use vpc::{CLIENT, VM_ADDRESS};

use super::bgp::{NodeReport, NodeSetup, Speakers};
use super::ec2::{Endpoint, Region, State};
use super::lock;

/// Dropping it ends every process in it.
pub struct Lab {
    vpc: Arc<Vpc>,
    hosts: Mutex<Hosts>,
    /// The first error of any host.
    failure: watch::Sender<Option<String>>,
}

#[derive(Default)]
struct Hosts {
    endpoints: BTreeMap<Ipv4Addr, Handle<EndpointSetup, EndpointReport>>,
    instances: BTreeMap<(NodeName, Ipv4Addr), Handle<InstanceSetup, NodeReport>>,
    tasks: JoinSet<()>,
}

/// The lab's side of the task that runs one host. Dropping it asks the host to shut down.
struct Handle<Setup, Report> {
    setup: watch::Sender<Setup>,
    report: watch::Receiver<Report>,
}

impl<Setup: PartialEq, Report: Clone> Handle<Setup, Report> {
    fn exchange(&self, setup: Setup) -> Report {
        if *self.setup.borrow() != setup {
            self.setup.send_replace(setup);
        }
        self.report.borrow().clone()
    }
}

impl Lab {
    /// Starts the VPC, the client and the VM. The other hosts follow the [`World`](super::World) that it is given to.
    pub async fn start(system: System) -> Result<Arc<Self>> {
        let vpc = Arc::new(
            Vpc::start(system)
                .await
                .context("cannot build the packet lab")?,
        );
        let lab = Self {
            vpc: Arc::clone(&vpc),
            hosts: Mutex::default(),
            failure: watch::Sender::new(None),
        };
        lab.spawn(
            &mut lock(&lab.hosts).tasks,
            "the VPC".to_owned(),
            async move { vpc.follow_routes().await },
        );
        Ok(Arc::new(lab))
    }

    /// Starts to ping the VM from the client.
    pub fn ping(&self) -> Result<Ping> {
        Ping::start(self.vpc.client(), VM_ADDRESS)
    }

    /// The way into a host: `client`, `vpc`, `vm`, a node by its name, or an endpoint by its address.
    pub fn entrance(&self, host: &str) -> Result<Entrance> {
        self.vpc.entrance(host)
    }

    /// Does the work, unless the lab itself breaks down first.
    pub async fn supervise<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            failure = self.failure() => Err(failure),
            outcome = work => outcome,
        }
    }

    async fn failure(&self) -> Error {
        match self.failure.subscribe().wait_for(Option::is_some).await {
            Ok(failure) => anyhow!(
                "the packet lab failed: {}",
                failure.as_deref().unwrap_or_default()
            ),
            Err(closed) => closed.into(),
        }
    }

    fn spawn(
        &self,
        tasks: &mut JoinSet<()>,
        host: String,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let failure = self.failure.clone();
        tasks.spawn(async move {
            if let Err(error) = work.await {
                failure.send_modify(|first| _ = first.get_or_insert(format!("{host}: {error:#}")));
            }
        });
    }

    fn start_host<Setup, Report, Work>(
        &self,
        tasks: &mut JoinSet<()>,
        host: String,
        setup: Setup,
        run: impl FnOnce(Arc<Vpc>, watch::Receiver<Setup>, watch::Sender<Report>) -> Work,
    ) -> Handle<Setup, Report>
    where
        Report: Default,
        Work: Future<Output = Result<()>> + Send + 'static,
    {
        let (setup, setups) = watch::channel(setup);
        let (reports, report) = watch::channel(Report::default());
        self.spawn(tasks, host, run(Arc::clone(&self.vpc), setups, reports));
        Handle { setup, report }
    }

    fn follow_endpoints(&self, hosts: &mut Hosts, region: &mut Region) {
        let available = region
            .endpoints
            .values()
            .filter(|endpoint| endpoint.state == State::Available);
        let wanted: BTreeMap<_, _> = available
            .filter_map(|endpoint| endpoint_setup(region, endpoint))
            .collect();
        hosts
            .endpoints
            .retain(|address, _| wanted.contains_key(address));
        let mut sessions = BTreeMap::new();
        for (address, setup) in wanted {
            let handle = hosts.endpoints.entry(address).or_insert_with(|| {
                let run = |vpc, setups, reports| endpoint::run(vpc, address, setups, reports);
                self.start_host(
                    &mut hosts.tasks,
                    format!("the endpoint {address}"),
                    setup.clone(),
                    run,
                )
            });
            sessions.extend(
                handle
                    .exchange(setup)
                    .into_iter()
                    .map(|(peer, session)| (peer.to_string(), session)),
            );
        }
        region.set_sessions(&sessions);
        region.route_table = Some(self.vpc.routes());
    }

    fn follow_instances(
        &self,
        hosts: &mut Hosts,
        nodes: &BTreeMap<NodeName, NodeSetup>,
        region: &Region,
    ) -> BTreeMap<NodeName, NodeReport> {
        let mut wanted = BTreeMap::new();
        for instance in region.instances.values() {
            let Ok(address) = instance.address.parse() else {
                continue;
            };
            let name = NodeName::from(instance.node.as_str());
            let node = nodes.get(&name).cloned().unwrap_or_default();
            wanted.insert(
                (name, address),
                InstanceSetup {
                    node,
                    source_dest_check: instance.source_dest_check,
                },
            );
        }
        hosts.instances.retain(|key, _| wanted.contains_key(key));
        let mut reports = BTreeMap::new();
        for ((name, address), setup) in wanted {
            let handle = hosts
                .instances
                .entry((name.clone(), address))
                .or_insert_with(|| {
                    let run = |vpc, setups, reports| {
                        node::run(vpc, name.clone(), address, setups, reports)
                    };
                    self.start_host(
                        &mut hosts.tasks,
                        format!("the node {name}"),
                        setup.clone(),
                        run,
                    )
                });
            reports.insert(name, handle.exchange(setup));
        }
        reports
    }
}

impl Speakers for Lab {
    fn exchange(
        &self,
        nodes: &BTreeMap<NodeName, NodeSetup>,
        region: &mut Region,
    ) -> BTreeMap<NodeName, NodeReport> {
        let mut hosts = lock(&self.hosts);
        while hosts.tasks.try_join_next().is_some() {}
        self.follow_endpoints(&mut hosts, region);
        self.follow_instances(&mut hosts, nodes, region)
    }
}

/// The endpoint's address, and a neighbor for each of its available peers.
fn endpoint_setup(region: &Region, endpoint: &Endpoint) -> Option<(Ipv4Addr, EndpointSetup)> {
    let asn = |number: u64| u32::try_from(number).ok().map(Asn);
    let mut peers = BTreeMap::new();
    for peer in region
        .peers
        .values()
        .filter(|peer| peer.endpoint == endpoint.id && peer.state == State::Available)
    {
        let address = peer.address.parse().ok()?;
        // Of duplicates, the one that has the session keeps it.
        if peer.session_up || !peers.contains_key(&address) {
            peers.insert(
                address,
                PeerSetup {
                    id: peer.id.as_str().into(),
                    asn: asn(peer.asn)?,
                    bfd: peer.bfd,
                },
            );
        }
    }
    let server = region.route_servers.get(&endpoint.route_server)?;
    Some((
        endpoint.address.parse().ok()?,
        EndpointSetup {
            asn: asn(server.asn)?,
            peers,
        },
    ))
}
