//! Credentials may come late, expire or change, and are never shown.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use anyhow::Result;
use peerkeeper::sandbox::ec2::{ASSUME_ROLE, SESSION_SECRET};
use peerkeeper::sandbox::paths::CREDENTIALS_REQUESTS;
use peerkeeper::sandbox::until;
use peerkeeper::sandbox::world::{OPERATOR_NAMESPACE, address};
use peerkeeper_protocol::ApiVersion;
use serde_json::json;

use crate::support::{ACCOUNT, Rig};

const ROLE: &str = "arn:aws:iam::123456789012:role/peerkeeper";
const TOKEN: &str = "a-projected-token-that-must-stay-secret";
const SECRET_KEY: &str = "a-secret-key-that-must-stay-secret";
const SECRETS: [&str; 3] = [TOKEN, SECRET_KEY, SESSION_SECRET];
const SECRET: &str = "bgp-cloud-connector-aws-credentials";

#[tokio::test(flavor = "multi_thread")]
async fn a_web_identity_is_exchanged_again_before_its_keys_expire() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    rig.ec2
        .with(|region| region.habits.session_lifetime = Duration::from_secs(24));
    let launch = rig
        .launch("operator")?
        .without_aws_keys()
        .var("AWS_ROLE_ARN", ROLE)
        .var("AWS_WEB_IDENTITY_TOKEN_FILE", token_file(&rig)?)
        .flag("--log-level=debug")
        .flag("--peer-tags=team=network,cost-center=42");
    let operator = rig.converge_with(launch).await?;
    for peer in rig.peers() {
        assert_eq!(peer.tags.len(), 3, "{peer:?}");
        assert_eq!(peer.tags["team"], "network");
        assert_eq!(peer.tags["cost-center"], "42");
    }

    until("a second set of keys is in use", async || {
        let calls = rig
            .ec2
            .calls_since(0)
            .into_iter()
            .filter(|call| call.action != ASSUME_ROLE);
        calls
            .map(|call| call.access_key)
            .collect::<BTreeSet<String>>()
            .len()
            >= 2
    })
    .await?;
    for call in rig.ec2.calls_since(0) {
        assert_eq!(call.error, None, "{call:?}");
        if call.action == ASSUME_ROLE {
            assert_eq!(call.form.get("RoleArn"), Some(ROLE));
            assert_eq!(call.form.get("WebIdentityToken"), Some(TOKEN));
        }
    }
    assert!(
        rig.rest.is_empty(CREDENTIALS_REQUESTS).await,
        "it has credentials, and need not ask for any"
    );
    rig.finish_without_a_leak(operator, &SECRETS).await
}

#[tokio::test(flavor = "multi_thread")]
async fn without_credentials_it_asks_for_some_and_follows_the_secret() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let launch = rig.launch("operator")?.without_aws_keys();
    let operator = launch
        .var("ROLEARN", ROLE)
        .flag("--log-level=debug")
        .start()?;
    rig.apply_example().await?;

    rig.config_says(
        rig.api.names().discovered,
        "WaitingForCloudCredentials",
        &[],
    )
    .await?;
    let request = rig
        .await_object(
            CREDENTIALS_REQUESTS,
            "bgp-cloud-connector-aws",
            "it exists",
            |found| !found.is_null(),
        )
        .await?;
    let spec = &request["spec"];
    assert_eq!(
        spec["secretRef"],
        json!({"name": SECRET, "namespace": OPERATOR_NAMESPACE})
    );
    assert_eq!(spec["serviceAccountNames"], json!([ACCOUNT]));
    assert_eq!(spec["providerSpec"]["stsIAMRoleARN"], ROLE);
    assert_eq!(
        spec["cloudTokenPath"],
        "/var/run/secrets/openshift/serviceaccount/token"
    );
    assert!(rig.ec2.actions().is_empty());

    write_secret(&rig, &key_pair("AKIAFIRST")).await?;
    rig.await_ready().await?;

    let role = format!(
        "role_arn = {ROLE}\nweb_identity_token_file = {}",
        token_file(&rig)?
    );
    for (old, profile, new) in [
        ("AKIAFIRST", key_pair("AKIASECOND"), "AKIASECOND"),
        ("AKIASECOND", role, "ASIA"),
    ] {
        write_secret(&rig, &profile).await?;
        let mark = rig.mark();
        rig.ec2.with(|region| {
            region.revoked_keys.insert(old.to_owned());
            region.delete_peer_at(&address(0, 10));
        });
        rig.await_ready().await?;
        let writes = rig.ec2.writes_since(mark.calls);
        assert!(
            writes
                .last()
                .is_some_and(|call| call.access_key.starts_with(new)),
            "{writes:#?}"
        );
    }
    rig.finish_without_a_leak(operator, &SECRETS).await
}

fn token_file(rig: &Rig) -> Result<String> {
    let file = rig.plane.home().join("web-identity");
    fs::write(&file, TOKEN)?;
    Ok(file.display().to_string())
}

fn key_pair(access_key: &str) -> String {
    format!("aws_access_key_id = {access_key}\naws_secret_access_key = {SECRET_KEY}")
}

/// Does the part of the cloud credential operator.
async fn write_secret(rig: &Rig, profile: &str) -> Result<()> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": SECRET, "namespace": OPERATOR_NAMESPACE},
        "stringData": {"credentials": format!("[default]\n{profile}\n")},
    });
    rig.rest.apply(&secret).await?;
    Ok(())
}
