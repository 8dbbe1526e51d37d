//! The overlays, components and examples, against a real API server.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use peerkeeper::sandbox::json::{items, text};
use peerkeeper::sandbox::paths::NAMESPACES;
use peerkeeper::sandbox::until;
use peerkeeper_protocol::ApiVersion;
use serde_json::json;

use crate::site::{API_VERSIONS, NAME, NAMESPACE, Site, documents, pod_from, read};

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

#[tokio::test]
async fn on_rosa_the_user_workload_prometheus_has_the_only_monitor_and_may_scrape() -> Result<()> {
    let site = Site::start().await?;
    let overlay = site.edit_overlay("credentials-request", ApiVersion::V1beta1, true)?;
    site.kubectl(&["apply", "-k", &overlay]).await?;

    let namespace = site.plane.rest().get(NAMESPACES, NAMESPACE).await?;
    assert!(namespace["metadata"]["labels"]["openshift.io/cluster-monitoring"].is_null());
    let monitors = site.kubectl(&["get", "servicemonitors", "-A", "-o=json"]);
    let monitors = monitors.await?;
    assert!(monitors.contains("peerkeeper-scraper-token") && !monitors.contains("File\""));
    let scraper = format!("--as=system:serviceaccount:{NAMESPACE}:peerkeeper-scraper");
    until("the scraper may read the metrics", async || {
        let answer = site
            .kubectl(&["auth", "can-i", "get", "/metrics", &scraper])
            .await;
        answer.is_ok()
    })
    .await
}
