//! What is shipped in `deploy/`: the manifests against a real API server, the alerts against their
//! runbooks and promtool cases, and the dashboard.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use peerkeeper::sandbox::json::{items, text};
use peerkeeper::sandbox::paths::{NAMESPACES, collection_of};
use peerkeeper::sandbox::{ControlPlane, Ec2, OpenShift, until};
use peerkeeper_protocol::ApiVersion;
use peerkeeper_protocol::cloud::{azure, gcp};
use serde_json::{Value, json};
use tokio::process::Command;

const API_VERSIONS: [ApiVersion; 2] = [ApiVersion::V1alpha1, ApiVersion::V1beta1];
const NAMESPACE: &str = "openshift-bgp-cloud-connector";
/// bgp-cloud-connector's name for both its Deployment and its ServiceAccount.
const NAME: &str = "openshift-bgp-cloud-connector-controller-manager";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/openshift-bgp-cloud-connector/deployments";
const PROGRAM_DEADLINE: Duration = Duration::from_secs(120);

/// A cluster that looks like OpenShift, and a copy of `deploy/` to edit as an administrator would.
struct Site {
    _openshift: OpenShift,
    plane: ControlPlane,
}

impl Site {
    async fn start() -> Result<Self> {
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

    async fn kubectl(&self, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(self.plane.assets().join("kubectl"));
        command
            .args(arguments)
            .current_dir(self.plane.home())
            .env_clear()
            .env("HOME", self.plane.home())
            .env("KUBECONFIG", self.plane.admin_kubeconfig());
        run(&mut command).await
    }

    /// Chooses the API version as docs/install.md says, and applies the overlay.
    async fn install(&self, overlay: &str, api: ApiVersion) -> Result<()> {
        let directory = format!("deploy/overlays/{overlay}");
        let file = format!("{directory}/kustomization.yaml");
        let edited = read(&file)?.replace("crds/v1alpha1", &format!("crds/{api}"));
        fs::write(self.plane.home().join(file), edited)?;
        self.kubectl(&["apply", "-k", &directory]).await
    }

    async fn deployment_spec(&self) -> Result<Value> {
        let deployment = self.plane.rest().get(DEPLOYMENTS, NAME).await?;
        ensure!(!deployment.is_null(), "there is no Deployment {NAME}");
        Ok(deployment["spec"].clone())
    }

    /// Asks whether the object would be admitted, with no field unknown.
    async fn admit(&self, manifest: &Value) -> Result<Value> {
        let collection = collection_of(manifest);
        let path = format!("{collection}?dryRun=All&fieldValidation=Strict");
        self.plane.rest().post(&path, manifest).await
    }

    async fn operator_may_request_credentials(&self) -> Result<bool> {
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

async fn run(command: &mut Command) -> Result<()> {
    let what = format!("{:?}", command.as_std());
    let output = tokio::time::timeout(PROGRAM_DEADLINE, command.kill_on_drop(true).output())
        .await
        .with_context(|| format!("{what} did not end"))?
        .with_context(|| format!("cannot run {what}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{what} failed: {complaint}");
    Ok(())
}

/// Cargo runs tests in the package's root, so paths are relative to that.
fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn documents(path: impl AsRef<Path>) -> Result<Vec<Value>> {
    let yaml = read(&path)?;
    serde_saphyr::from_multiple::<Value>(&yaml)
        .map_err(|error| anyhow!("{}: {error}", path.as_ref().display()))
}

/// No controller runs here to make pods from a template, so the test does.
fn pod_from(template: &Value) -> Value {
    let mut pod = template.clone();
    pod["apiVersion"] = json!("v1");
    pod["kind"] = json!("Pod");
    pod["metadata"]["name"] = json!("peerkeeper");
    pod["metadata"]["namespace"] = json!(NAMESPACE);
    pod
}

/// Installs each API version in turn, as a migration does.
async fn install_both_api_versions(overlay: &str) -> Result<Site> {
    let site = Site::start().await?;
    for api in API_VERSIONS {
        site.install(overlay, api).await?;
        let crd = format!("crd/{}.networking.openshift.io", api.names().config_plural);
        let guarded = r"--for=jsonpath={.metadata.annotations.argocd\.argoproj\.io/sync-options}";
        site.kubectl(&["wait", guarded, "--timeout=10s", &crd])
            .await?;

        let namespace = site.plane.rest().get(NAMESPACES, NAMESPACE).await?;
        let level = &namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"];
        assert_eq!(text(level), "restricted");

        let mut pod = pod_from(&site.deployment_spec().await?["template"]);
        site.admit(&pod).await?;
        let chosen: Vec<&str> = items(&pod["spec"]["containers"][0]["args"])
            .iter()
            .filter_map(|argument| text(argument).strip_prefix("--api="))
            .collect();
        assert_eq!(chosen.join(","), api.to_string());

        // Being admitted shows something only if a laxer pod is not.
        pod["spec"]["securityContext"] = json!({});
        until("a pod that may run as root is refused", async || {
            let reply = site.admit(&pod).await;
            reply.is_err_and(|error| format!("{error:#}").contains("violates PodSecurity"))
        })
        .await?;
    }
    Ok(site)
}

#[tokio::test]
async fn the_irsa_overlay_runs_restricted_and_may_not_request_credentials() -> Result<()> {
    let site = install_both_api_versions("irsa").await?;

    assert!(!site.operator_may_request_credentials().await?);

    // Applying it again as shipped leaves a working role alone.
    let (key, role) = ("eks.amazonaws.com/role-arn", "arn:aws:iam::1:role/working");
    let annotation = format!("{key}={role}");
    site.kubectl(&[
        "-n",
        NAMESPACE,
        "annotate",
        "--overwrite",
        "serviceaccount",
        NAME,
        &annotation,
    ])
    .await?;
    site.install("irsa", ApiVersion::V1beta1).await?;
    let accounts = format!("{NAMESPACES}/{NAMESPACE}/serviceaccounts");
    let account = site.plane.rest().get(&accounts, NAME).await?;
    assert_eq!(account["metadata"]["annotations"][key], role);
    Ok(())
}

#[tokio::test]
async fn the_no_cloud_overlay_needs_no_cloud_credential_operator() -> Result<()> {
    let site = Site::start().await?;
    site.plane
        .rest()
        .delete_namespace("openshift-cloud-credential-operator")
        .await?;
    site.install("no-cloud", ApiVersion::V1beta1).await?;
    site.admit(&pod_from(&site.deployment_spec().await?["template"]))
        .await?;
    assert!(!site.operator_may_request_credentials().await?);
    Ok(())
}

#[tokio::test]
async fn the_credentials_request_overlay_runs_restricted_with_a_token_for_sts() -> Result<()> {
    let site = install_both_api_versions("credentials-request").await?;

    let spec = site.deployment_spec().await?;
    let has_token = items(&spec["template"]["spec"]["volumes"])
        .iter()
        .map(|volume| &volume["projected"]["sources"][0]["serviceAccountToken"])
        .any(|token| token["audience"] == "openshift");
    assert!(has_token, "{spec}");
    assert!(site.operator_may_request_credentials().await?);
    Ok(())
}

#[tokio::test]
async fn one_apply_replaces_the_originals_deployment_and_one_brings_it_back() -> Result<()> {
    let site = Site::start().await?;
    let labels = json!({
        "app.kubernetes.io/name": "openshift-bgp-cloud-connector",
        "control-plane": "controller-manager",
    });
    let original = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": NAME, "namespace": NAMESPACE},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "serviceAccountName": NAME,
                    "containers": [{"name": "manager", "image": "original:1", "command": ["/manager"]}],
                },
            },
        },
    });
    fs::write(
        site.plane.home().join("original.json"),
        original.to_string(),
    )?;
    site.kubectl(&["create", "namespace", NAMESPACE]).await?;
    site.kubectl(&["apply", "-f", "original.json"]).await?;
    let before = site.deployment_spec().await?;

    site.install("irsa", ApiVersion::V1beta1).await?;
    let after = site.deployment_spec().await?;
    let containers = items(&after["template"]["spec"]["containers"]);
    assert_eq!(containers.len(), 1, "{after}");
    assert_eq!(containers[0]["command"], json!(["peerkeeper"]));
    site.admit(&pod_from(&after["template"])).await?;

    site.kubectl(&["apply", "-f", "original.json"]).await?;
    assert_eq!(site.deployment_spec().await?, before);
    Ok(())
}

#[tokio::test]
async fn every_example_is_admitted() -> Result<()> {
    let site = Site::start().await?;
    for api in API_VERSIONS {
        site.plane.install_crds(api.crds()).await?;
        let mut kinds = BTreeSet::new();
        for entry in fs::read_dir(format!("deploy/examples/{api}"))? {
            let path = entry?.path();
            for manifest in documents(&path)? {
                let reply = site.admit(&manifest).await;
                let admitted = reply.with_context(|| path.display().to_string())?;
                kinds.insert(text(&admitted["kind"]).to_owned());
            }
        }
        assert!(kinds.contains(api.names().config_kind), "{kinds:?}");
        assert!(kinds.contains(api.names().routing_kind), "{kinds:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_argo_cd_component_adds_a_health_check_for_each_kind() -> Result<()> {
    let site = Site::start().await?;
    let base = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm", "namespace": "default"}, "data": {"url": "kept"}});
    let home = site.plane.home();
    fs::write(home.join("argocd-cm.json"), base.to_string())?;
    fs::write(
        home.join("kustomization.yaml"),
        "resources: [argocd-cm.json]\ncomponents: [deploy/argocd]\n",
    )?;
    site.kubectl(&["apply", "-k", "."]).await?;

    let stored = site
        .plane
        .rest()
        .get(&format!("{NAMESPACES}/default/configmaps"), "argocd-cm")
        .await?;
    assert_eq!(stored["data"]["url"], "kept");
    for names in API_VERSIONS.map(ApiVersion::names) {
        for kind in [names.config_kind, names.routing_kind] {
            let key = format!("resource.customizations.health.networking.openshift.io_{kind}");
            assert_eq!(stored["data"][key], read("deploy/argocd/health.lua")?);
        }
    }
    Ok(())
}

#[test]
fn the_roles_for_azure_and_gcp_hold_what_the_credentials_requests_ask_for() -> Result<()> {
    for (role, reader, field, requested) in [
        (
            "azure/role.json",
            "azure/reader.json",
            "Actions",
            azure::permissions(),
        ),
        (
            "gcp/role.yaml",
            "gcp/reader.yaml",
            "includedPermissions",
            gcp::permissions(),
        ),
    ] {
        let role = documents(format!("deploy/{role}"))?.remove(0);
        assert_eq!(role[field], json!(requested));
        let reader = documents(format!("deploy/{reader}"))?.remove(0);
        for permission in items(&reader[field]).iter().map(text) {
            let reads = ["/read", "/learnedRoutes/action", ".get", ".list"];
            let is_a_read = reads.iter().any(|end| permission.ends_with(end));
            assert!(is_a_read && requested.contains(permission), "{permission}");
        }
    }
    Ok(())
}

#[test]
fn every_alert_has_a_runbook_and_a_promtool_case() -> Result<()> {
    let manifests = documents("deploy/monitoring/alerts.yaml")?;
    let cases = read("deploy/monitoring/alerts.test.yaml")?;
    let page = read("docs/metrics.md")?;

    let mut alerts = BTreeSet::new();
    for group in items(&manifests[0]["spec"]["groups"]) {
        for rule in items(&group["rules"]) {
            let alert = text(&rule["alert"]);
            let link = format!(
                "https://peerkeeper.io/docs/metrics.md#{}",
                alert.to_lowercase()
            );
            assert_eq!(text(&rule["annotations"]["runbook_url"]), link);
            let expectation = format!("alertname=\"{alert}\"");
            assert!(cases.contains(&expectation), "no case fires {alert}");
            alerts.insert(alert);
        }
    }
    let runbooks: BTreeSet<&str> = page
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .collect();
    assert!(!alerts.is_empty());
    assert_eq!(alerts, runbooks);
    Ok(())
}

#[test]
fn every_panel_of_the_dashboard_has_its_own_id_and_a_query() -> Result<()> {
    let dashboard: Value = serde_json::from_str(&read("deploy/monitoring/dashboard.json")?)?;
    let mut ids = BTreeSet::new();
    for panel in items(&dashboard["panels"]) {
        let id = panel["id"].as_u64().context("a panel has no ID")?;
        assert!(ids.insert(id), "two panels have the ID {id}");
        assert!(!text(&panel["targets"][0]["expr"]).is_empty(), "{panel}");
    }
    assert!(!ids.is_empty());
    Ok(())
}
