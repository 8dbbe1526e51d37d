//! Credentials for Azure and GCP may come late, change or be refused, and are never shown.

use anyhow::Result;
use peerkeeper::sandbox::paths::CREDENTIALS_REQUESTS;
use peerkeeper::sandbox::routers::{POD_TOKEN, SUBSCRIPTION, TENANT};
use peerkeeper::sandbox::world::OPERATOR_NAMESPACE;
use peerkeeper::sandbox::{Launch, until};
use peerkeeper_protocol::cloud::{Action, Provider, azure};
use serde_json::{Value, json};

use crate::support::Rig;

const CLIENT_SECRET: &str = "a-client-secret-that-must-stay-secret";

fn without_keys(rig: &Rig) -> Result<Launch> {
    let launch = rig.launch("operator")?.without_azure_and_gcp_keys();
    Ok(launch.flag("--log-level=debug"))
}

/// Applies the example, and returns the `providerSpec` that the operator then asks for.
async fn await_request(rig: &Rig) -> Result<Value> {
    rig.apply_example().await?;
    rig.config_says(
        rig.api.names().discovered,
        "WaitingForCloudCredentials",
        &[],
    )
    .await?;
    let name = rig.provider.credentials_request_name();
    let request = rig
        .await_object(CREDENTIALS_REQUESTS, name, "it exists", |found| {
            !found.is_null()
        })
        .await?;
    assert_eq!(
        request["spec"]["secretRef"]["name"],
        rig.provider.credentials_secret()
    );
    assert!(rig.routers.calls_since(0).is_empty());
    Ok(request["spec"]["providerSpec"].clone())
}

/// Does the part of the cloud credential operator.
async fn write_secret(rig: &Rig, data: Value) -> Result<()> {
    let name = rig.provider.credentials_secret();
    let secrets = format!("/api/v1/namespaces/{OPERATOR_NAMESPACE}/secrets");
    rig.rest.delete(&secrets, name).await?;
    let secret = json!({"metadata": {"name": name}, "stringData": data});
    rig.rest.post(&secrets, &secret).await?;
    Ok(())
}

async fn await_token(rig: &Rig, what: &str, holds: impl Fn(Action, &str) -> bool) -> Result<()> {
    until(what, async || {
        let calls = rig.routers.calls_since(0);
        calls
            .iter()
            .any(|call| call.status == 200 && holds(call.action, &call.token))
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn on_azure_it_follows_the_secret_and_can_use_a_second_identity() -> Result<()> {
    let rig = Rig::in_cloud(Provider::Azure).await?;
    let operator = without_keys(&rig)?
        .var("CLIENTID", "first")
        .var("TENANTID", TENANT)
        .var("SUBSCRIPTIONID", SUBSCRIPTION)
        .start()?;
    let asked = await_request(&rig).await?;
    assert_eq!(asked["azureClientID"], "first");
    assert_eq!(asked["permissions"], json!(azure::permissions()));

    let mut secret = json!({"azure_tenant_id": TENANT, "azure_client_id": "first\n"});
    secret["azure_client_secret"] = json!(CLIENT_SECRET);
    write_secret(&rig, secret).await?;
    rig.await_ready().await?;

    rig.routers.revoke(CLIENT_SECRET);
    rig.config_says("Ready", "CloudCredentialsInvalid", &[])
        .await?;
    let mut secret = json!({"azure_tenant_id": TENANT, "azure_client_id": "first"});
    secret["azure_federated_token_file"] = json!(rig.routers.token_file());
    write_secret(&rig, secret).await?;
    rig.edit_config(json!({"azure": {"networkInterfaceClientID": "second"}}))
        .await?;
    for (action, client) in [
        (azure::Action::ListPeerings, "first"),
        (azure::Action::ListInterfaces, "second"),
    ] {
        let expected = (action.into(), format!("{client}:{POD_TOKEN}"));
        let what = format!("{action} is called as {client}");
        await_token(&rig, &what, |action, token| {
            (action, token.into()) == expected
        })
        .await?;
    }
    rig.await_ready().await?;
    // Somebody on call has a client secret, which cannot assume the second identity.
    rig.laptop().await?.run(&["status"]).await?.exited(0)?;
    rig.finish_without_a_leak(operator, &[CLIENT_SECRET, POD_TOKEN])
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn on_gcp_it_follows_the_secret_from_federation_to_a_key() -> Result<()> {
    let rig = Rig::in_cloud(Provider::Gcp).await?;
    let operator = without_keys(&rig)?.start()?;
    assert_eq!(await_request(&rig).await?["kind"], "GCPProviderSpec");

    let federated = rig.routers.external_account().to_string();
    write_secret(&rig, json!({"workload_identity_config.json": federated})).await?;
    rig.await_ready().await?;

    let private_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?.serialize_pem();
    let key = json!({
        "type": "service_account", "project_id": "sandbox", "client_email": "operator@sandbox.example",
        "private_key_id": "1", "private_key": private_key,
    });
    // As Notepad saves it.
    let saved = format!("\u{feff}{key:#}\n").replace('\n', "\r\n");
    write_secret(&rig, json!({"service_account.json": saved})).await?;
    rig.routers.revoke(POD_TOKEN);
    await_token(&rig, "it signs its own tokens", |_, token| {
        token.starts_with("eyJ")
    })
    .await?;
    rig.await_ready().await?;
    let key_line = private_key.lines().nth(1).unwrap_or_default();
    rig.finish_without_a_leak(operator, &[POD_TOKEN, key_line])
        .await
}
