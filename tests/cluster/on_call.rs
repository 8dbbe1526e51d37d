//! What the person on call sees, with the shipped read-only rights.

use anyhow::Result;
use peerkeeper::sandbox::ec2::{CREATE_PEER, CREATE_TAGS, DELETE_PEER, Fault};
use peerkeeper::sandbox::paths::NODES;
use peerkeeper::sandbox::world::{NETWORK, SUBNET, ZONES, address};
use peerkeeper::sandbox::{Operator, until};
use peerkeeper_protocol::ApiVersion;
use serde_json::{Value, json};

use crate::support::{Rig, actions_in_iam_policies, stop};

const DENIED: Fault = Fault::Error("UnauthorizedOperation");

#[tokio::test(flavor = "multi_thread")]
async fn the_read_only_role_and_policy_are_enough_and_show_what_fails_for_the_operator()
-> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let laptop = rig.laptop().await?;
    let operator = rig
        .converge_with(rig.launch("operator")?.flag("--leader-elect"))
        .await?;
    rig.install_kubevirt().await?;
    rig.run_vm("web", &"router-a".into(), [10, 100, 0, 5].into())
        .await?;
    rig.await_rest().await?;

    let mark = rig.mark();
    for action in [
        CREATE_PEER,
        CREATE_TAGS,
        DELETE_PEER,
        "ModifyNetworkInterfaceAttribute",
    ] {
        rig.ec2.inject(action, DENIED, usize::MAX);
    }
    for command in [
        &["status"][..],
        &["status", NETWORK],
        &["plan"],
        &["doctor"],
        &["trace", "10.100.0.5"],
    ] {
        let shown = laptop.run(command).await?.exited(0)?;
        assert!(!shown.stdout.contains("Could not"), "{shown}");
    }
    let refused = rig
        .plane
        .requests()
        .into_iter()
        .filter(|sent| sent.code == 403 && sent.user.ends_with("on-call"));
    assert_eq!(Vec::from_iter(refused), []);
    let allowed = actions_in_iam_policies(&["deploy/iam/reader.json"])?;
    for call in rig
        .ec2
        .calls_since(mark.calls)
        .iter()
        .filter(|call| call.error.is_none())
    {
        assert!(
            allowed.contains(&format!("ec2:{}", call.action)),
            "{}",
            call.action
        );
    }

    rig.add_router("router-d", ZONES[0], &address(0, 11))
        .await?;
    rig.config_objects_to(&["UnauthorizedOperation"]).await?;
    for command in ["status", "plan", "doctor"] {
        let shown = laptop.run(&[command]).await?.exited(2)?;
        assert!(shown.stdout.contains("UnauthorizedOperation"), "{shown}");
    }

    stop(operator).await?;
    let shown = laptop.run(&["status", "-o", "yaml"]).await?.exited(2)?;
    let status: Value = serde_saphyr::from_str(&shown.stdout)?;
    assert_eq!(
        (&status["operator"]["state"], &status["storedPhase"]),
        (&json!("stopped"), &json!("Degraded")),
        "{shown}"
    );
    rig.finish([]).await
}

async fn await_series(operator: &Operator, series: &str, value: Option<u8>) -> Result<()> {
    until(&format!("{series} is {value:?}"), async || {
        let page = operator.metrics().await.unwrap_or_default();
        let found = page
            .lines()
            .find_map(|line| line.strip_prefix(series)?.trim().parse().ok());
        !page.is_empty() && found == value
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_series_name_what_is_down_and_go_with_what_they_name() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    let route = format!("peerkeeper_route_installed{{routing=\"{NETWORK}\",prefix=\"{SUBNET}\"}}");
    let session = format!(
        "peerkeeper_session_up{{node=\"router-a\",neighbor=\"{}\"}}",
        address(0, 4)
    );
    await_series(&operator, &route, Some(1)).await?;
    await_series(&operator, &session, Some(1)).await?;

    for node in ["router-a", "router-b", "router-c"] {
        rig.rest
            .patch(
                NODES,
                node,
                &json!({"metadata": {"labels": {"bgp_router": null}}}),
            )
            .await?;
    }
    await_series(&operator, &route, Some(0)).await?;
    await_series(&operator, &session, None).await?;

    rig.rest.delete(&rig.configs(), "cluster").await?;
    await_series(
        &operator,
        "peerkeeper_resources_deleting{kind=\"config\"}",
        Some(1),
    )
    .await?;
    rig.await_event("the waiting deletion is an Event", |event| {
        event["reason"] == "RoutingCRsExist"
    })
    .await?;
    rig.rest.delete(&rig.routings(), NETWORK).await?;
    await_series(&operator, &route, None).await?;
    await_series(
        &operator,
        "peerkeeper_resources_deleting{kind=\"routing\"}",
        Some(0),
    )
    .await?;
    rig.finish([operator]).await
}
