//! Stand-ins for the network operator, OVN-Kubernetes and frr-k8s.
//!
//! They share one view of the cluster, kept by watches. Whenever it changes, each says what it
//! would write, and the writes are sent. What they accept and generate is decided by
//! [`peerkeeper_protocol::model::rules`], which the seeded simulation follows too.

mod frr;
mod knobs;
mod mirror;
mod ovn;
mod simulated_bgp;
mod webhook;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use peerkeeper_protocol::cluster::NodeName;
use peerkeeper_protocol::model::rules::LabelledNode;
use peerkeeper_protocol::model::rules::advertisement::Configuration;
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub use frr::Continuity;
use frr::Daemons;
pub use knobs::Knobs;
use mirror::{Mirror, Write};
pub use ovn::is_copy;
pub(super) use simulated_bgp::SimulatedBgp;

use super::bgp::Speakers;
use super::ec2::Ec2;
use super::json::{items, labels_of, name_of};
use super::rest::{Rest, documents};
use super::web::Server;
use super::{lock, paths};

/// `status.infrastructureName` in `cluster.yaml`.
pub const CLUSTER_ID: &str = "sandbox-4k7qz";
pub const FRR_NAMESPACE: &str = "openshift-frr-k8s";

/// Peers change in EC2 without a watch to say so.
const GLANCE: Duration = Duration::from_millis(100);
const WRITES_AT_ONCE: usize = 8;

/// The stand-ins, which stop when this is dropped.
pub struct OpenShift {
    controllers: Arc<Controllers>,
    _tasks: JoinSet<()>,
    _webhook: Server,
}

impl OpenShift {
    /// Makes the cluster look like a fresh OpenShift, which has no FRR yet.
    pub async fn start(rest: Rest, ec2: Ec2) -> Result<Self> {
        Self::start_with(rest, ec2, Arc::new(SimulatedBgp)).await
    }

    pub(super) async fn start_with(
        rest: Rest,
        ec2: Ec2,
        speakers: Arc<dyn Speakers>,
    ) -> Result<Self> {
        rest.install_crds(&documents(include_str!("base-crds.yaml"))?)
            .await?;
        rest.apply_yaml(include_str!("cluster.yaml")).await?;
        let knobs = Arc::<Mutex<Knobs>>::default();
        let (webhook, registration) = webhook::start(rest.clone(), Arc::clone(&knobs)).await?;

        let mirror = Arc::new(Mirror::default());
        let mut tasks = JoinSet::new();
        for collection in [
            paths::NETWORK_OPERATOR,
            paths::NODES,
            paths::NAMESPACES,
            paths::PODS,
            paths::NETWORKS,
            paths::ADVERTISEMENTS,
            paths::FRR_PODS,
            paths::FRR_CONFIGURATIONS,
            paths::SESSIONS,
            paths::NODE_STATES,
        ] {
            tasks.spawn(Arc::clone(&mirror).follow(rest.clone(), collection));
        }
        let controllers = Arc::new(Controllers {
            rest,
            ec2,
            speakers,
            mirror,
            registration,
            frr_is_installed: AtomicBool::new(false),
            knobs,
            daemons: Mutex::default(),
        });
        tasks.spawn(Arc::clone(&controllers).run());
        Ok(Self {
            controllers,
            _tasks: tasks,
            _webhook: webhook,
        })
    }

    /// Enables FRR as the operator would, and installs it, or whatever of it has been deleted.
    pub async fn install_frr(&self) -> Result<()> {
        let spec = json!({
            "additionalRoutingCapabilities": {"providers": ["FRR"]},
            "defaultNetwork": {"ovnKubernetesConfig": {"routeAdvertisements": "Enabled"}},
        });
        self.controllers.install_frr().await?;
        let patch = json!({"spec": spec});
        self.controllers
            .rest
            .patch(paths::NETWORK_OPERATOR, "cluster", &patch)
            .await?;
        Ok(())
    }

    pub fn turn<T>(&self, change: impl FnOnce(&mut Knobs) -> T) -> T {
        let mut knobs = lock(&self.controllers.knobs);
        change(&mut knobs)
    }

    /// The BGP neighbors that a node is configured with.
    pub fn neighbors_of(&self, node: &NodeName) -> BTreeSet<IpAddr> {
        lock(&self.controllers.daemons).neighbors_of(node)
    }

    /// Starts the record that [`Self::continuity`] returns.
    pub fn record_continuity(&self) {
        lock(&self.controllers.daemons).restart_record();
    }

    pub fn continuity(&self) -> Continuity {
        lock(&self.controllers.daemons).continuity.clone()
    }
}

fn labelled_node(node: &Value) -> LabelledNode {
    LabelledNode::new(name_of(node), labels_of(node))
}

/// The webhook admits no FRRConfiguration that cannot be read.
fn read_configurations<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<Configuration> {
    objects
        .into_iter()
        .filter_map(|object| Configuration::read(name_of(object), object).ok())
        .collect()
}

struct Controllers {
    rest: Rest,
    ec2: Ec2,
    speakers: Arc<dyn Speakers>,
    mirror: Arc<Mirror>,
    registration: Value,
    frr_is_installed: AtomicBool,
    knobs: Arc<Mutex<Knobs>>,
    daemons: Mutex<Daemons>,
}

impl Controllers {
    async fn run(self: Arc<Self>) {
        loop {
            if !self.frr_is_installed.load(Ordering::Relaxed) && self.frr_is_requested() {
                // A failure is tried again on the next pass.
                let _ = self.install_frr().await;
            }
            let mut sending = JoinSet::new();
            for write in self.decide() {
                if sending.len() == WRITES_AT_ONCE {
                    sending.join_next().await;
                }
                sending.spawn(write.send(self.rest.clone()));
            }
            while sending.join_next().await.is_some() {}
            let _ = tokio::time::timeout(GLANCE, self.mirror.changed.notified()).await;
        }
    }

    fn decide(&self) -> Vec<Write> {
        let knobs = lock(&self.knobs).clone();
        let seen = lock(&self.mirror.seen);
        let mut writes = ovn::serve_networks(&seen, &knobs);
        if self.frr_is_installed.load(Ordering::Relaxed) {
            writes.extend(ovn::serve_advertisements(&seen, &knobs));
            let mut daemons = lock(&self.daemons);
            let setups = daemons.configure(&seen, &knobs);
            let reports = self
                .ec2
                .with(|region| self.speakers.exchange(&setups, region));
            writes.extend(daemons.publish(reports, &seen, &knobs, peerkeeper_actors::now()));
        }
        writes
    }

    fn frr_is_requested(&self) -> bool {
        let seen = lock(&self.mirror.seen);
        seen.get(paths::NETWORK_OPERATOR, "cluster")
            .is_some_and(|network| {
                let spec = &network["spec"];
                items(&spec["additionalRoutingCapabilities"]["providers"]).contains(&json!("FRR"))
                    && spec["defaultNetwork"]["ovnKubernetesConfig"]["routeAdvertisements"]
                        == "Enabled"
            })
    }

    async fn install_frr(&self) -> Result<()> {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": FRR_NAMESPACE}});
        let crds = documents(include_str!("frr-crds.yaml"))?;
        self.rest.apply(&self.registration).await?;
        self.rest.apply(&namespace).await?;
        self.rest.install_crds(&crds).await?;
        self.frr_is_installed.store(true, Ordering::Relaxed);
        Ok(())
    }
}
