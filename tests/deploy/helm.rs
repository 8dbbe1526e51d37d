//! The Helm chart. These tests need `helm`, so they run in `.ci/run packaging`.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use peerkeeper::sandbox::json::{items, text};
use peerkeeper_protocol::ApiVersion;
use serde_json::{Value, json};

use crate::site::{API_VERSIONS, NAME, NAMESPACE, Site, documents, parse, pod_from};

const IMAGE: &str = "--set=image.repository=registry.example.com/peerkeeper";

async fn helm(site: &Site, verb: &str, namespace: &str, flags: &[&str]) -> Result<String> {
    let fixed = [verb, "peerkeeper", "deploy/helm", "-n", namespace, IMAGE];
    site.run("helm", &[&fixed, flags].concat()).await
}

async fn render(site: &Site, namespace: &str, flags: &[&str]) -> Result<String> {
    let flags = [&["--kube-version=1.34.0"], flags].concat();
    helm(site, "template", namespace, &flags).await
}

/// The objects by kind and name, without the Namespace and the annotation that only Helm reads.
fn comparable(yaml: &str) -> Result<BTreeMap<String, Value>> {
    let mut objects = BTreeMap::new();
    for mut object in parse(yaml)? {
        let metadata = &mut object["metadata"];
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove("helm.sh/resource-policy");
        }
        let name = format!("{}/{}", metadata["namespace"], metadata["name"]);
        if object["kind"] != "Namespace" {
            objects.insert(format!("{}/{name}", object["kind"]), object);
        }
    }
    Ok(objects)
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_chart_renders_what_each_overlay_does() -> Result<()> {
    let site = Site::start().await?;
    for (overlay, monitoring) in [
        ("credentials-request", "platform"),
        ("credentials-request", "user-workload"),
        ("irsa", "platform"),
        ("irsa", "user-workload"),
        ("no-cloud", "platform"),
    ] {
        for api in API_VERSIONS {
            let directory = site.edit_overlay(overlay, api, monitoring == "user-workload")?;
            let kustomized = comparable(&site.kubectl(&["kustomize", &directory]).await?)?;
            let values =
                format!("--set=api={api},credentials.source={overlay},monitoring={monitoring}");
            let rendered = comparable(&render(&site, NAMESPACE, &[&values]).await?)?;
            assert_eq!(
                Vec::from_iter(rendered.keys()),
                Vec::from_iter(kustomized.keys()),
                "{values}"
            );
            for (name, object) in &kustomized {
                assert_eq!(&rendered[name], object, "{name} with {values}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs helm"]
async fn an_upgrade_applies_the_values_and_uninstalling_keeps_the_resources() -> Result<()> {
    let site = Site::start().await?;
    site.kubectl(&["apply", "-f", "deploy/base/namespace.yaml"])
        .await?;
    helm(&site, "install", NAMESPACE, &[]).await?;
    assert!(site.operator_may_request_credentials().await?);
    site.kubectl(&["wait", "--for=condition=Established", "crds", "--all"])
        .await?;
    site.kubectl(&["apply", "-f", "deploy/examples/v1beta1/aws.yaml"])
        .await?;

    let values = "env: {PROJECT_NUMBER: 123456789012, AWS_CA_BUNDLE: /ca, PEERKEEPER_LOG_FORMAT: text, NO_PROXY: 'a,b: #c'}\n\
        resources: {limits: {memory: 256Mi}}\n\
        extraArgs: [--log-level=debug]\n\
        keepClusterRoleBindings: true\n\
        credentials: {roleARN: 'arn:aws:iam::111122223333:role/peerkeeper'}\n\
        image: {tag: next}\n";
    fs::write(site.plane.home().join("values.yaml"), values)?;
    helm(&site, "upgrade", NAMESPACE, &["-f", "values.yaml"]).await?;
    let pod = pod_from(&site.deployment_spec().await?["template"]);
    site.admit(&pod).await?;
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["image"], "registry.example.com/peerkeeper:next");
    assert_eq!(container["resources"]["limits"]["memory"], "256Mi");
    assert_eq!(container["resources"]["requests"]["cpu"], "10m");
    assert_eq!(
        items(&container["args"]).last(),
        Some(&json!("--log-level=debug"))
    );
    assert!(!container["args"].to_string().contains("--log-format"));
    for (name, value) in [
        ("PROJECT_NUMBER", "123456789012"),
        ("AWS_CA_BUNDLE", "/ca"),
        ("NO_PROXY", "a,b: #c"),
        ("ROLEARN", "arn:aws:iam::111122223333:role/peerkeeper"),
    ] {
        let variables = items(&container["env"]).iter();
        let found = variables.filter(|variable| variable["name"] == name);
        assert_eq!(
            Vec::from_iter(found.map(|variable| text(&variable["value"]))),
            [value]
        );
    }

    site.run("helm", &["uninstall", "peerkeeper", "-n", NAMESPACE])
        .await?;
    let kinds = "deployments,clusterroles,clusterrolebindings";
    let ours = "--selector=app.kubernetes.io/part-of=peerkeeper";
    let left = site.kubectl(&["get", kinds, "-A", ours, "-o=name"]).await?;
    assert_eq!(left.lines().count(), 2, "{left}");
    assert!(
        left.lines()
            .all(|line| line.starts_with("clusterrolebinding"))
    );
    let deleted_at = "-o=jsonpath={.metadata.deletionTimestamp}";
    for kept in [
        "crd/bgproutings.networking.openshift.io",
        "bgpcloudconfiguration/cluster",
    ] {
        assert_eq!(site.kubectl(&["get", kept, deleted_at]).await?, "");
    }
    helm(&site, "install", NAMESPACE, &[]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_chart_takes_over_an_installation_from_manifests() -> Result<()> {
    let site = Site::start().await?;
    site.install("credentials-request", ApiVersion::V1beta1)
        .await?;
    let uid = [
        "get",
        "deployment",
        NAME,
        "-n",
        NAMESPACE,
        "-o=jsonpath={.metadata.uid}",
    ];
    let before = site.kubectl(&uid).await?;
    let flags = ["--take-ownership", "--force-conflicts", "--set=replicas=3"];
    helm(&site, "install", NAMESPACE, &flags).await?;
    assert_eq!(site.kubectl(&uid).await?, before);
    assert_eq!(site.deployment_spec().await?["replicas"], 3);
    Ok(())
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_namespace_and_the_manual_can_move_and_a_bad_value_is_named() -> Result<()> {
    let site = Site::start().await?;
    let yaml = render(&site, "bgp", &["--set=manualURL=https://wiki.example/bgp/"]).await?;
    assert!(yaml.contains("serverName: peerkeeper-metrics.bgp.svc"));
    assert!(yaml.contains("https://wiki.example/bgp/metrics.md#"));
    assert!(!yaml.contains(&format!("namespace: {NAMESPACE}")));

    for (flag, named) in [
        ("--set=api=v1", "api"),
        ("--set=replica=3", "replica"),
        ("--set=credentials.roleARN=peerkeeper", "roleARN"),
        ("--set=image.repository=", "image.repository"),
    ] {
        let error = render(&site, NAMESPACE, &[flag]).await.err();
        let error = error.map(|error| error.to_string()).unwrap_or_default();
        let (_command, complaint) = error.split_once(" failed: ").unwrap_or_default();
        assert!(complaint.contains(named), "{flag}: {error}");
    }
    Ok(())
}

#[test]
fn the_chart_has_the_binarys_version() -> Result<()> {
    let chart = documents("deploy/helm/Chart.yaml")?.remove(0);
    assert_eq!(chart["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
    Ok(())
}
