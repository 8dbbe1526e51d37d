//! A world in which the operator runs as it is shipped, and the words that the tests are written in.

mod proxy;
mod waits;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use peerkeeper::sandbox::ec2::ASSUME_ROLE;
use peerkeeper::sandbox::json::{items, name_of, text};
use peerkeeper::sandbox::openshift::{FRR_NAMESPACE, is_copy};
use peerkeeper::sandbox::paths::{EVENTS, FRR_CONFIGURATIONS};
use peerkeeper::sandbox::world::{AMAZON_ASN, OPERATOR_NAMESPACE, ZONE_LABEL};
use peerkeeper::sandbox::{ControlPlane, Launch, Operator, Request, World};
use peerkeeper_protocol::ApiVersion;
use peerkeeper_protocol::cloud::Provider;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

pub use proxy::Proxy;

pub const BINARY: &str = env!("CARGO_BIN_EXE_peerkeeper");
pub const ACCOUNT: &str = "openshift-bgp-cloud-connector-controller-manager";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const ON_CALL: &str = "on-call";
/// The ClusterUserDefinedNetwork of the example's routing.
pub const PROD: &str = "cluster-udn-prod";

/// Waits until fewer than three clusters are up, however many threads run tests.
pub async fn slot() -> Result<SemaphorePermit<'static>> {
    static SLOTS: Semaphore = Semaphore::const_new(3);
    Ok(SLOTS.acquire().await?)
}

/// Unless it is finished, dropping it prints the end of each operator's log.
pub struct Rig {
    world: World,
    pub token: String,
    launches: RefCell<Vec<Launch>>,
    finished: Cell<bool>,
    _slot: SemaphorePermit<'static>,
}

/// A point in the API server's log and in EC2's.
#[derive(Clone, Copy)]
pub struct Mark {
    requests: usize,
    pub calls: usize,
}

impl Rig {
    /// A cluster on which FRR is running already, which saves a test a few seconds.
    pub async fn start(api: ApiVersion) -> Result<Self> {
        let rig = Self::without_frr(api).await?;
        rig.openshift.install_frr().await?;
        Ok(rig)
    }

    /// The same for v1beta1, with the nodes in that cloud.
    pub async fn in_cloud(provider: Provider) -> Result<Self> {
        let rig = Self::build(ApiVersion::V1beta1, provider).await?;
        rig.openshift.install_frr().await?;
        Ok(rig)
    }

    pub async fn without_frr(api: ApiVersion) -> Result<Self> {
        Self::build(api, Provider::Aws).await
    }

    async fn build(api: ApiVersion, provider: Provider) -> Result<Self> {
        let slot = slot().await?;
        let world = World::on(ControlPlane::start().await?, api, provider).await?;
        for file in ["deploy/base/namespace.yaml", "deploy/base/rbac.yaml"] {
            world
                .rest
                .apply_yaml(&fs::read_to_string(repository(file))?)
                .await?;
        }
        let token = world
            .plane
            .service_account_token(OPERATOR_NAMESPACE, ACCOUNT)
            .await?;
        Ok(Self {
            world,
            token,
            launches: RefCell::default(),
            finished: Cell::new(false),
            _slot: slot,
        })
    }

    /// How to run an operator as the shipped ServiceAccount, with a journal and a log of its own.
    pub fn launch(&self, name: &str) -> Result<Launch> {
        self.launch_through(name, self.plane.port())
    }

    /// The same, with the API server at another port.
    pub fn launch_through(&self, name: &str, port: u16) -> Result<Launch> {
        let kubeconfig = self.plane.kubeconfig_with_token(name, port, &self.token)?;
        let launch = Launch::new(&self.world, Path::new(BINARY), name, &kubeconfig)?;
        self.launches.borrow_mut().push(launch.clone());
        Ok(launch.flag("--resync-interval=1s"))
    }

    /// How somebody on call runs the command line: with the shipped read-only role, and no journal.
    pub async fn laptop(&self) -> Result<Launch> {
        let role = fs::read_to_string(repository("deploy/base/reader.yaml"))?;
        self.rest.apply_yaml(&role).await?;
        self.rest.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": ON_CALL, "namespace": "default"}})).await?;
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": ON_CALL},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "peerkeeper-reader"},
            "subjects": [{"kind": "ServiceAccount", "name": ON_CALL, "namespace": "default"}],
        });
        self.rest.apply(&binding).await?;
        let token = self.plane.service_account_token("default", ON_CALL).await?;
        let kubeconfig = self
            .plane
            .kubeconfig_with_token(ON_CALL, self.plane.port(), &token)?;
        let mut launch = Launch::new(&self.world, Path::new(BINARY), ON_CALL, &kubeconfig)?;
        launch
            .env
            .retain(|name, _| name != "PEERKEEPER_JOURNAL" && !name.starts_with("POD_"));
        Ok(launch)
    }

    /// Starts an operator, and brings the example to Ready.
    pub async fn converge(&self) -> Result<Operator> {
        self.converge_with(self.launch("operator")?).await
    }

    pub async fn converge_with(&self, launch: Launch) -> Result<Operator> {
        let operator = launch.start()?;
        self.apply_example().await?;
        self.await_ready().await?;
        Ok(operator)
    }

    pub async fn edit_config(&self, spec: Value) -> Result<()> {
        self.rest
            .patch(&self.configs(), "cluster", &json!({"spec": spec}))
            .await?;
        Ok(())
    }

    /// The name of the operator's FRRConfiguration with that number, from 1.
    pub fn frr_name(&self, number: usize) -> String {
        format!("{}{number}", self.api.names().frr_prefix)
    }

    /// The FRRConfigurations, without OVN's copies.
    pub async fn frr_configurations(&self) -> Result<Vec<Value>> {
        let mut all = self.rest.list(FRR_CONFIGURATIONS).await?;
        all.retain(|configuration| !is_copy(configuration));
        Ok(all)
    }

    pub fn peer_ids(&self) -> BTreeSet<String> {
        self.peers().into_iter().map(|peer| peer.id).collect()
    }

    pub fn mark(&self) -> Mark {
        Mark {
            requests: self.plane.requests().len(),
            calls: self.ec2.mark(),
        }
    }

    /// Attempts to change the cluster. Leases and reviews change nothing.
    pub fn writes_since(&self, mark: Mark) -> Vec<Request> {
        let requests = self.plane.requests().into_iter().skip(mark.requests);
        requests
            .filter(|sent| {
                sent.is_write() && sent.resource != "leases" && !sent.resource.ends_with("reviews")
            })
            .collect()
    }

    #[track_caller]
    pub fn assert_no_writes(&self, mark: Mark) {
        let writes = self.writes_since(mark);
        assert!(writes.is_empty(), "wrote to the cluster: {writes:#?}");
        self.assert_no_cloud_writes(mark);
    }

    #[track_caller]
    pub fn assert_only_reports(&self, mark: Mark) {
        let mut writes = self.writes_since(mark);
        writes.retain(|sent| sent.subresource != "status" && sent.resource != "events");
        assert!(
            writes.is_empty(),
            "wrote more than statuses and Events: {writes:#?}"
        );
        self.assert_no_cloud_writes(mark);
    }

    #[track_caller]
    pub fn assert_no_cloud_writes(&self, mark: Mark) {
        let writes = self.ec2.writes_since(mark.calls);
        assert!(writes.is_empty(), "wrote to EC2: {writes:#?}");
    }

    #[track_caller]
    pub fn assert_no_node_was_cut_off(&self) {
        let cut_off = self.openshift.continuity().cut_off;
        assert!(cut_off.is_empty(), "these lost every session: {cut_off:?}");
    }

    /// Like [`Self::finish`], and checks that none of the secrets is in anything that the operator wrote.
    pub async fn finish_without_a_leak(self, operator: Operator, secrets: &[&str]) -> Result<()> {
        let launch = stop(operator).await?;
        for (place, content) in [
            ("the log", log_of(&launch)),
            ("the journal", journal_of(&launch)),
            ("the status", self.config().await.to_string()),
            ("an Event", self.rest.read(EVENTS).await?.to_string()),
        ] {
            for secret in secrets {
                assert!(!content.contains(secret), "{secret} is in {place}");
            }
        }
        self.finish([]).await
    }

    /// Stops the operators, and checks what must hold at the end of every story.
    pub async fn finish(self, running: impl IntoIterator<Item = Operator>) -> Result<()> {
        for operator in running {
            stop(operator).await?;
        }
        let launches = self.launches.borrow().clone();
        for launch in &launches {
            ensure!(!log_of(launch).contains("panicked"), "an operator panicked");
            if !files_under(&launch.journal).is_empty() {
                launch.run(&["replay"]).await?.exited(0)?;
            }
        }

        let allowed =
            actions_in_iam_policies(&["deploy/iam/policy.json", "deploy/iam/optional.json"])?;
        for action in self.ec2.actions() {
            let known = action == ASSUME_ROLE || allowed.contains(&format!("ec2:{action}"));
            ensure!(known, "{action} is in no policy of deploy/iam");
        }
        let requests = self.plane.requests();
        for refused in requests
            .iter()
            .filter(|sent| sent.code == 403 && !sent.user.ends_with(ON_CALL))
        {
            // The webhook refuses with 403 too, and so does an API server that is still starting.
            let by_webhook = refused.is_write() && refused.resource == "frrconfigurations";
            let allowed_otherwise = requests.iter().any(|sent| {
                sent.code != 403
                    && sent.user == refused.user
                    && sent.verb == refused.verb
                    && sent.resource == refused.resource
                    && sent.subresource == refused.subresource
            });
            ensure!(
                by_webhook || allowed_otherwise,
                "deploy/base/rbac.yaml forbids {refused:?}"
            );
        }
        self.finished.set(true);
        Ok(())
    }
}

impl Deref for Rig {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if self.finished.get() {
            return;
        }
        for launch in self.launches.borrow().iter() {
            let log = log_of(launch);
            let lines: Vec<&str> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(60)..].join("\n");
            eprintln!("{} ends:\n{tail}\n", launch.log.display());
        }
    }
}

/// Stops an operator as the kubelet would, and returns the way to start it again.
pub async fn stop(mut operator: Operator) -> Result<Launch> {
    let status = operator.process.terminate().await?;
    ensure!(
        status.success(),
        "on SIGTERM the operator ended with {status}"
    );
    Ok(operator.launch)
}

/// A declared group: the nodes of one zone, and one neighbor.
pub fn group(zone: &str, neighbor: &str) -> Value {
    json!({
        "nodeSelector": {ZONE_LABEL: zone},
        "neighbors": [{"address": neighbor, "remoteASN": AMAZON_ASN}],
    })
}

pub fn frr_configuration(name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": "frrk8s.metallb.io/v1beta1",
        "kind": "FRRConfiguration",
        "metadata": {"name": name, "namespace": FRR_NAMESPACE},
        "spec": spec,
    })
}

/// A ClusterUserDefinedNetwork that is advertised, in the shape that the operator gives its own.
pub fn advertised_network(name: &str, subnet: &str) -> Value {
    let layer2 =
        json!({"role": "Primary", "ipam": {"lifecycle": "Persistent"}, "subnets": [subnet]});
    json!({
        "apiVersion": "k8s.ovn.org/v1",
        "kind": "ClusterUserDefinedNetwork",
        "metadata": {"name": format!("cluster-udn-{name}"), "labels": {"advertise": "true"}},
        "spec": {
            "namespaceSelector": {"matchLabels": {"cluster-udn": name}},
            "network": {"topology": "Layer2", "layer2": layer2},
        },
    })
}

pub fn names(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(name_of).collect()
}

pub fn uids(objects: &[Value]) -> Vec<&str> {
    objects
        .iter()
        .map(|object| text(&object["metadata"]["uid"]))
        .collect()
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.push(path);
        }
    }
    files
}

/// A file as text, whatever it holds. A missing one is empty.
pub fn read_lossy(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

pub fn log_of(launch: &Launch) -> String {
    read_lossy(&launch.log)
}

/// The bytes of the journal's files, to search for what must not be in them.
pub fn journal_of(launch: &Launch) -> String {
    files_under(&launch.journal)
        .iter()
        .map(|file| read_lossy(file))
        .collect()
}

pub fn actions_in_iam_policies(files: &[&str]) -> Result<BTreeSet<String>> {
    let mut actions = BTreeSet::new();
    for file in files {
        let policy: Value = serde_json::from_slice(&fs::read(repository(file))?)?;
        for statement in items(&policy["Statement"]) {
            for action in items(&statement["Action"]) {
                actions.insert(text(action).to_owned());
            }
        }
    }
    Ok(actions)
}
