//! A cluster to install into, and the shipped files.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use peerkeeper::sandbox::paths::collection_of;
use peerkeeper::sandbox::{ControlPlane, Ec2, OpenShift, until};
use peerkeeper_protocol::ApiVersion;
use serde_json::{Value, json};
use tokio::process::Command;

pub const API_VERSIONS: [ApiVersion; 2] = [ApiVersion::V1alpha1, ApiVersion::V1beta1];
pub const NAMESPACE: &str = "openshift-bgp-cloud-connector";
/// bgp-cloud-connector's name for both its Deployment and its ServiceAccount.
pub const NAME: &str = "openshift-bgp-cloud-connector-controller-manager";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/openshift-bgp-cloud-connector/deployments";
const PROGRAM_DEADLINE: Duration = Duration::from_secs(120);

/// A cluster that looks like OpenShift, and a copy of `deploy/` to edit as an administrator would.
pub struct Site {
    _openshift: OpenShift,
    pub plane: ControlPlane,
}

impl Site {
    pub async fn start() -> Result<Self> {
        let plane = ControlPlane::start().await?;
        let kubectl = plane.assets().join("kubectl");
        ensure!(
            kubectl.is_file(),
            "there is no {}; unset KUBEBUILDER_ASSETS, or put kubectl there",
            kubectl.display()
        );
        run(Command::new("cp").args(["-R", "deploy"]).arg(plane.home())).await?;
        let site = Self {
            _openshift: OpenShift::start(plane.rest(), Ec2::start().await?).await?,
            plane,
        };
        until("kubectl knows the monitoring kinds", async || {
            let found = site.kubectl(&["get", "servicemonitors,prometheusrules"]);
            found.await.is_ok()
        })
        .await?;
        Ok(site)
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.run(self.plane.assets().join("kubectl"), arguments)
            .await
    }

    /// Runs a program as the administrator, and returns its output.
    pub async fn run(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.plane.home())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("HOME", self.plane.home())
            .env("KUBECONFIG", self.plane.admin_kubeconfig());
        run(&mut command).await
    }

    /// Chooses the API version as docs/install.md says, and applies the overlay.
    pub async fn install(&self, overlay: &str, api: ApiVersion) -> Result<()> {
        let directory = self.edit_overlay(overlay, api, false)?;
        self.kubectl(&["apply", "-k", &directory]).await.map(drop)
    }

    /// Returns the overlay's directory.
    pub fn edit_overlay(&self, overlay: &str, api: ApiVersion, on_rosa: bool) -> Result<String> {
        let directory = format!("deploy/overlays/{overlay}");
        let file = format!("{directory}/kustomization.yaml");
        let mut edited = read(&file)?.replace("crds/v1alpha1", &format!("crds/{api}"));
        if on_rosa {
            edited = edited.replace("# - ../../components/user", "- ../../components/user");
        }
        fs::write(self.plane.home().join(file), edited)?;
        Ok(directory)
    }

    pub async fn deployment_spec(&self) -> Result<Value> {
        let deployment = self.plane.rest().get(DEPLOYMENTS, NAME).await?;
        ensure!(!deployment.is_null(), "there is no Deployment {NAME}");
        Ok(deployment["spec"].clone())
    }

    /// Asks whether the object would be admitted, with no field unknown.
    pub async fn admit(&self, manifest: &Value) -> Result<Value> {
        let collection = collection_of(manifest);
        let path = format!("{collection}?dryRun=All&fieldValidation=Strict");
        self.plane.rest().post(&path, manifest).await
    }

    pub async fn operator_may_request_credentials(&self) -> Result<bool> {
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{NAMESPACE}:{NAME}"),
            "resourceAttributes": {
                "verb": "create",
                "group": "cloudcredential.openshift.io",
                "resource": "credentialsrequests",
                "namespace": "openshift-cloud-credential-operator",
            },
        }});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let reply = self.plane.rest().post(path, &review).await?;
        Ok(reply["status"]["allowed"] == true)
    }
}

async fn run(command: &mut Command) -> Result<String> {
    let what = format!("{:?}", command.as_std());
    let output = tokio::time::timeout(PROGRAM_DEADLINE, command.kill_on_drop(true).output())
        .await
        .with_context(|| format!("{what} did not end"))?
        .with_context(|| format!("cannot run {what}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{what} failed: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

/// Cargo runs tests in the package's root, so paths are relative to that.
pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn documents(path: impl AsRef<Path>) -> Result<Vec<Value>> {
    parse(&read(&path)?).with_context(|| path.as_ref().display().to_string())
}

pub fn parse(yaml: &str) -> Result<Vec<Value>> {
    serde_saphyr::from_multiple(yaml).map_err(|error| anyhow!("{error}"))
}

/// No controller runs here to make pods from a template, so the test does.
pub fn pod_from(template: &Value) -> Value {
    let mut pod = template.clone();
    pod["apiVersion"] = json!("v1");
    pod["kind"] = json!("Pod");
    pod["metadata"]["name"] = json!("peerkeeper");
    pod["metadata"]["namespace"] = json!(NAMESPACE);
    pod
}
