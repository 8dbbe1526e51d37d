//! The metrics are there, and only for those who may see them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use peerkeeper::sandbox::until;
use peerkeeper::sandbox::web::{self, Identity};
use peerkeeper_protocol::ApiVersion;
use serde_json::json;

use crate::support::{Rig, files_under, log_of, read_lossy, repository};

const READER: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: default}
";

#[tokio::test(flavor = "multi_thread")]
async fn over_https_a_scrape_needs_the_right_and_the_certificate_can_change() -> Result<()> {
    let rig = Rig::without_frr(ApiVersion::V1alpha1).await?;
    rig.rest.apply_yaml(READER).await?;
    let allowed = token(&rig, "prometheus").await?;
    let stranger = token(&rig, "stranger").await?;
    let directory = rig.plane.home().join("serving");
    let (first, second) = (Identity::generate()?, Identity::generate()?);
    install(&first, &directory)?;

    let operator = rig
        .launch("operator")?
        .flag("--metrics-secure=true")
        .flag(&format!("--metrics-cert-path={}", directory.display()))
        .start()?;
    let port = operator.launch.metrics_port;
    until("it serves Prometheus", async || {
        scrape(port, &first, Some(&allowed)).await == Some(200)
    })
    .await?;
    assert_eq!(scrape(port, &first, None).await, Some(401));
    assert_eq!(scrape(port, &first, Some("made-up")).await, Some(401));
    assert_eq!(scrape(port, &first, Some(&stranger)).await, Some(403));
    assert!(
        !operator
            .metrics()
            .await
            .is_ok_and(|page| page.contains("peerkeeper_"))
    );

    let logged = log_of(&operator.launch).len();
    fs::write(directory.join("tls.crt"), "not PEM")?;
    until("the unreadable certificate is noticed", async || {
        assert_eq!(
            scrape(port, &first, Some(&allowed)).await,
            Some(200),
            "the old one must stay"
        );
        log_of(&operator.launch)
            .get(logged..)
            .is_some_and(|news| news.contains("tls.crt"))
    })
    .await?;

    install(&second, &directory)?;
    until("the new certificate is served", async || {
        scrape(port, &second, Some(&allowed)).await == Some(200)
    })
    .await?;
    rig.finish([operator]).await
}

async fn token(rig: &Rig, account: &str) -> Result<String> {
    let metadata = json!({"name": account, "namespace": "default"});
    let manifest = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    rig.rest.apply(&manifest).await?;
    rig.plane.service_account_token("default", account).await
}

fn install(identity: &Identity, directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)?;
    fs::write(directory.join("tls.key"), &identity.key_pem)?;
    fs::write(directory.join("tls.crt"), &identity.certificate_pem)?;
    Ok(())
}

/// The HTTP status, if the server showed that certificate.
async fn scrape(port: u16, trusted: &Identity, token: Option<&str>) -> Option<u16> {
    let reply = web::get(port, "/metrics", Some(trusted), token)
        .await
        .ok()?;
    Some(reply.code)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_metric_that_an_alert_the_dashboard_or_the_manual_names_is_exported() -> Result<()> {
    let mut files = files_under(&repository("deploy"));
    files.push(repository("docs/metrics.md"));
    let named: BTreeSet<String> = files
        .iter()
        .flat_map(|file| metric_names(&read_lossy(file)))
        .collect();
    assert!(named.contains("peerkeeper_errors_total") && named.contains("cloud_peers_managed"));

    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    rig.await_rest().await?;
    let page = operator.metrics().await?;
    let exported = metric_names(&page);
    let missing: Vec<&String> = named.difference(&exported).collect();
    assert!(missing.is_empty(), "{missing:?} are not in:\n{page}");

    for (metric, value) in [
        ("cloud_peers_managed", 6.0),
        ("peerkeeper_peers", 6.0),
        ("peerkeeper_sessions", 6.0),
        ("peerkeeper_resources", 2.0),
        ("cloud_api_errors_total", 0.0),
    ] {
        assert_eq!(
            operator.metric(metric).await,
            Some(value),
            "{metric} in:\n{page}"
        );
    }
    rig.finish([operator]).await
}

fn metric_names(text: &str) -> BTreeSet<String> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
        .filter(|word| word.starts_with("peerkeeper_") || word.starts_with("cloud_"))
        .filter(|word| !word.ends_with('_'))
        .map(str::to_owned)
        .collect()
}
