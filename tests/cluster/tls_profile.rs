//! The cluster's TLS profile, as OpenSSL's client sees it on the metrics endpoint.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use peerkeeper::sandbox::until;
use peerkeeper_protocol::ApiVersion;
use serde_json::{Value, json};
use tokio::{process::Command, time::timeout};

use crate::support::{Rig, log_of};

const TLS13: &[&str] = &["-tls1_3"];
const AES128: &[&str] = &["-tls1_2", "-cipher", "ECDHE-ECDSA-AES128-GCM-SHA256"];
const AES256: &[&str] = &["-tls1_2", "-cipher", "ECDHE-ECDSA-AES256-GCM-SHA384"];
const X25519: &[&str] = &["-tls1_3", "-groups", "X25519"];

async fn connects(port: u16, offer: &[&str]) -> Result<bool> {
    let status = Command::new("openssl")
        .args(["s_client", "-connect", &format!("127.0.0.1:{port}")])
        .args(offer)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let output = timeout(Duration::from_secs(60), status).await?;
    Ok(output.context("cannot run openssl")?.status.success())
}

async fn await_connection(port: u16, offer: &[&str]) -> Result<()> {
    until(&format!("openssl connects with {offer:?}"), async || {
        connects(port, offer).await.is_ok_and(|yes| yes)
    })
    .await
}

async fn set(rig: &Rig, adherence: &str, profile: Value) -> Result<Value> {
    let object = json!({
        "apiVersion": "config.openshift.io/v1",
        "kind": "APIServer",
        "metadata": {"name": "cluster"},
        "spec": {"tlsAdherence": adherence, "tlsSecurityProfile": profile},
    });
    rig.rest.apply(&object).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_profile_holds_from_the_first_handshake_and_changes_without_a_restart() -> Result<()> {
    let rig = Rig::without_frr(ApiVersion::V1beta1).await?;
    set(&rig, "StrictAllComponents", json!({"type": "Modern"})).await?;
    let launch = rig.launch("operator")?.flag("--metrics-secure=true");
    let operator = launch.start()?;
    let port = launch.metrics_port;
    until("it serves TLS 1.3", async || {
        assert!(!connects(port, AES128).await.is_ok_and(|yes| yes));
        connects(port, TLS13).await.is_ok_and(|yes| yes)
    })
    .await?;
    assert!(!connects(port, AES128).await?);

    let custom = json!({
        "minTLSVersion": "VersionTLS12",
        "ciphers": ["ECDHE-ECDSA-AES256-GCM-SHA384"],
        "groups": ["secp256r1"],
    });
    let profile = json!({"type": "Custom", "custom": custom});
    set(&rig, "StrictAllComponents", profile).await?;
    await_connection(port, AES256).await?;
    assert!(connects(port, TLS13).await?);
    assert!(!connects(port, AES128).await?);
    assert!(!connects(port, X25519).await?);

    set(&rig, "StrictAllComponents", json!({"type": "Custom"})).await?;
    until("the profile is found unusable", async || {
        log_of(&launch).contains("no custom block")
    })
    .await?;
    assert!(connects(port, AES256).await?);
    assert!(!connects(port, AES128).await?);

    let modern = json!({"type": "Modern"});
    set(&rig, "LegacyAdheringComponentsOnly", modern).await?;
    await_connection(port, AES128).await?;
    assert!(connects(port, X25519).await?);
    rig.finish([operator]).await
}
