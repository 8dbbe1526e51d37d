//! Stand-ins for the network operator, OVN-Kubernetes and frr-k8s.
//!
//! They share one view of the cluster, kept by watches. Whenever it changes, each says what it
//! would write, and the writes are sent. No packet flows: a session is up when both ends agree.

mod frr;
mod mirror;
mod ovn;
mod webhook;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub use frr::Continuity;
use frr::Daemons;
use mirror::{Mirror, Write};
pub use ovn::is_copy;

use super::ec2::Ec2;
use super::json::items;
use super::rest::{Rest, documents};
use super::web::Server;
use super::{lock, paths};

/// `status.infrastructureName` in `cluster.yaml`.
pub const CLUSTER_ID: &str = "sandbox-4k7qz";
pub const FRR_NAMESPACE: &str = "openshift-frr-k8s";

/// Peers change in EC2 without a watch to say so.
const GLANCE: Duration = Duration::from_millis(100);
const WRITES_AT_ONCE: usize = 8;

/// What can be made to go wrong. By default nothing does.
#[derive(Clone, Debug, Default)]
pub struct Knobs {
    /// Nodes on which no session comes up.
    pub broken_nodes: BTreeSet<String>,
    /// Local ASNs with which no session comes up.
    pub broken_asns: BTreeSet<u64>,
    /// Whether UDP 3784 is closed, so that no peer with BFD comes up.
    pub bfd_is_blocked: bool,
    /// Nodes on which FRR fails to reload, with its message.
    pub failed_reloads: BTreeMap<String, String>,
    /// ClusterUserDefinedNetworks that OVN refuses, with its message.
    pub refused_networks: BTreeMap<String, String>,
    /// ClusterUserDefinedNetworks that still have pods, and so cannot go.
    pub networks_in_use: BTreeSet<String>,
    /// The message with which OVN refuses every RouteAdvertisements.
    pub advertisement_refusal: Option<String>,
}

/// The stand-ins, which stop when this is dropped.
pub struct OpenShift {
    controllers: Arc<Controllers>,
    _tasks: JoinSet<()>,
    _webhook: Server,
}

impl OpenShift {
    /// Makes the cluster look like a fresh OpenShift, which has no FRR yet.
    pub async fn start(rest: Rest, ec2: Ec2) -> Result<Self> {
        rest.install_crds(&documents(include_str!("base-crds.yaml"))?).await?;
        rest.apply_yaml(include_str!("cluster.yaml")).await?;
        let (webhook, registration) = webhook::start(rest.clone()).await?;

        let mirror = Arc::new(Mirror::default());
        let mut tasks = JoinSet::new();
        for collection in [
            paths::NETWORK_OPERATOR,
            paths::NODES,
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
            mirror,
            registration,
            frr_is_installed: AtomicBool::new(false),
            knobs: Mutex::default(),
            daemons: Mutex::default(),
        });
        tasks.spawn(Arc::clone(&controllers).run());
        Ok(Self { controllers, _tasks: tasks, _webhook: webhook })
    }

    /// Enables FRR as the operator would, and installs it, or whatever of it has been deleted.
    pub async fn install_frr(&self) -> Result<()> {
        let spec = json!({
            "additionalRoutingCapabilities": {"providers": ["FRR"]},
            "defaultNetwork": {"ovnKubernetesConfig": {"routeAdvertisements": "Enabled"}},
        });
        self.controllers.install_frr().await?;
        let patch = json!({"spec": spec});
        self.controllers.rest.patch(paths::NETWORK_OPERATOR, "cluster", &patch).await?;
        Ok(())
    }

    pub fn turn<T>(&self, change: impl FnOnce(&mut Knobs) -> T) -> T {
        let mut knobs = lock(&self.controllers.knobs);
        change(&mut knobs)
    }

    /// Starts the record that [`Self::continuity`] returns.
    pub fn record_continuity(&self) {
        lock(&self.controllers.daemons).restart_record();
    }

    pub fn continuity(&self) -> Continuity {
        lock(&self.controllers.daemons).continuity.clone()
    }
}

struct Controllers {
    rest: Rest,
    ec2: Ec2,
    mirror: Arc<Mirror>,
    registration: Value,
    frr_is_installed: AtomicBool,
    knobs: Mutex<Knobs>,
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
            writes.extend(self.ec2.with(|region| daemons.serve(&seen, &knobs, region)));
        }
        writes
    }

    fn frr_is_requested(&self) -> bool {
        let seen = lock(&self.mirror.seen);
        seen.get(paths::NETWORK_OPERATOR, "cluster").is_some_and(|network| {
            let spec = &network["spec"];
            items(&spec["additionalRoutingCapabilities"]["providers"]).contains(&json!("FRR"))
                && spec["defaultNetwork"]["ovnKubernetesConfig"]["routeAdvertisements"] == "Enabled"
        })
    }

    async fn install_frr(&self) -> Result<()> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": FRR_NAMESPACE}});
        let crds = documents(include_str!("frr-crds.yaml"))?;
        self.rest.apply(&self.registration).await?;
        self.rest.apply(&namespace).await?;
        self.rest.install_crds(&crds).await?;
        self.frr_is_installed.store(true, Ordering::Relaxed);
        Ok(())
    }
}
