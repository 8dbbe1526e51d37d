//! `plan`, `status` and `doctor` tell the truth and change nothing.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use peerkeeper::sandbox::ec2::{CREATE_PEER, CREATE_TAGS, Call, DELETE_PEER, Fault, Region};
use peerkeeper::sandbox::json::{items, text};
use peerkeeper::sandbox::world::{LOCAL_ASN, NETWORK, ROUTE_SERVER, SUBNET, ZONES, address};
use peerkeeper::sandbox::{Launch, Request};
use peerkeeper_protocol::ApiVersion;
use serde_json::{Value, json};

use crate::support::{Rig, stop};

#[tokio::test(flavor = "multi_thread")]
async fn plan_lists_exactly_the_changes_that_the_operator_then_makes() -> Result<()> {
    let rig = Rig::without_frr(ApiVersion::V1alpha1).await?;
    // Deleted peers must still be there to say where they were.
    rig.ec2
        .with(|region| region.habits.tombstone_time = Duration::from_secs(3600));
    let launch = rig.launch("operator")?;

    // A first install, from a file. One peer is there to be adopted.
    rig.add_namespace(NETWORK).await?;
    rig.ec2
        .with(|region| {
            let endpoint = region
                .endpoints
                .values()
                .find(|found| found.zone == ZONES[0])?
                .id
                .clone();
            region.add_peer(&endpoint, &address(0, 10), LOCAL_ASN);
            Some(())
        })
        .context("the zone has no endpoint")?;
    let file = rig.plane.home().join("example.yaml").display().to_string();
    let routing = rig.routing_manifest(NETWORK, &[SUBNET]);
    fs::write(&file, format!("{:#}\n---\n{routing:#}\n", rig.aws_config()))?;
    let steps = plan(&rig, &launch, &["-f", file.as_str()]).await?;
    assert!(!steps.iter().any(drops_session));
    rig.apply_example().await?;
    carry_out(&rig, &launch, &steps).await?;

    rig.remove_router("router-b").await?;
    rig.add_router("router-b2", ZONES[1], &address(1, 20))
        .await?;
    rig.await_copies(3).await?;
    let steps = plan(&rig, &launch, &[]).await?;
    carry_out(&rig, &launch, &steps).await?;

    rig.edit_config(json!({"bgp": {"localASN": 65002}})).await?;
    let steps = plan(&rig, &launch, &[]).await?;
    assert!(steps.iter().any(drops_session));
    carry_out(&rig, &launch, &steps).await?;

    let nothing = launch
        .run(&["plan", "-o", "json"])
        .await?
        .exited(0)?
        .json()?;
    assert_eq!(nothing["steps"], json!([]));
    rig.finish([]).await
}

async fn plan(rig: &Rig, launch: &Launch, more: &[&str]) -> Result<Vec<Value>> {
    let mark = rig.mark();
    let mut arguments = vec!["plan", "-o", "json"];
    arguments.extend_from_slice(more);
    let plan = launch.run(&arguments).await?.exited(2)?.json()?;
    rig.assert_no_writes(mark);
    assert_eq!(plan["problems"], json!([]));
    let steps = items(&plan["steps"]);
    assert!(
        steps.iter().all(|step| !text(&step["reason"]).is_empty()),
        "{plan:#}"
    );
    Ok(steps.to_vec())
}

fn drops_session(step: &Value) -> bool {
    step["dropsSession"].as_bool() == Some(true)
}

/// Runs the operator until it rests, and compares what it did with the steps.
async fn carry_out(rig: &Rig, launch: &Launch, steps: &[Value]) -> Result<()> {
    let mark = rig.mark();
    let operator = launch.start()?;
    rig.await_ready().await?;
    rig.await_rest().await?;
    stop(operator).await?;

    let mut done: Vec<String> = rig
        .writes_since(mark)
        .iter()
        .filter_map(cluster_step)
        .collect();
    let calls = rig.ec2.writes_since(mark.calls);
    for call in calls.iter().filter(|call| call.error.is_none()) {
        done.extend(rig.ec2.with(|region| cloud_steps(call, region)));
    }
    let mut planned: Vec<String> = steps
        .iter()
        .map(|step| format!("{} {}", text(&step["action"]), text(&step["target"])))
        .collect();
    done.sort();
    planned.sort();
    assert_eq!(planned, done);
    Ok(())
}

fn cluster_step(sent: &Request) -> Option<String> {
    let kind = match sent.resource.as_str() {
        "events" | "cudnbgpconfigs" | "cudnbgproutings" => return None,
        "networks" => "Network",
        "frrconfigurations" => "FRRConfiguration",
        "clusteruserdefinednetworks" => "ClusterUserDefinedNetwork",
        "routeadvertisements" => "RouteAdvertisements",
        unforeseen => unforeseen,
    };
    let action = if sent.verb == "patch" {
        "update"
    } else {
        sent.verb.as_str()
    };
    sent.succeeded()
        .then(|| format!("{action} {kind}/{}", sent.name))
}

fn cloud_steps(call: &Call, region: &Region) -> Vec<String> {
    let field = |name: &str| call.form.get(name).unwrap_or_default().to_owned();
    let place = |id: &str| {
        let peer = &region.peers[id];
        format!("{}/{}", peer.endpoint, peer.address)
    };
    match call.action.as_str() {
        CREATE_PEER => {
            vec![format!(
                "create-peer {}/{}",
                field("RouteServerEndpointId"),
                field("PeerAddress")
            )]
        }
        DELETE_PEER => vec![format!(
            "delete-peer {}",
            place(&field("RouteServerPeerId"))
        )],
        CREATE_TAGS => {
            let ids = call.form.list("ResourceId");
            ids.into_iter()
                .map(|id| format!("tag-peer {}", place(id)))
                .collect()
        }
        _ => vec![format!(
            "disable-source-dest-check {}",
            field("NetworkInterfaceId")
        )],
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn status_and_doctor_work_while_the_operator_is_down() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let launch = stop(rig.converge().await?).await?;
    let launch = launch.var("KUBECONFIG", rig.plane.kubeconfig_for("visitor").display());
    let mark = rig.mark();

    let whole = launch.run(&["status"]).await?.exited(0)?;
    let half = launch
        .clone()
        .without_aws_keys()
        .run(&["status"])
        .await?
        .exited(1)?;
    for fact in ["router-a", "router-b", "router-c", NETWORK, SUBNET] {
        assert!(whole.stdout.contains(fact), "{fact} is missing: {whole}");
        assert!(half.stdout.contains(fact), "{fact} is missing: {half}");
    }
    assert!(half.to_string().contains("credentials"), "{half}");

    let healthy = launch
        .run(&["doctor", "-o", "json"])
        .await?
        .exited(0)?
        .json()?;
    let checks = items(&healthy["checks"]);
    assert!(
        !checks.is_empty() && checks.iter().all(|check| check["result"] != "fail"),
        "{healthy:#}"
    );

    rig.ec2.inject(
        CREATE_TAGS,
        Fault::Error("UnauthorizedOperation"),
        usize::MAX,
    );
    rig.ec2.with(|region| {
        if let Some(server) = region.route_servers.get_mut(ROUTE_SERVER) {
            server.route_tables.clear();
            server.persist_routes = true;
        }
    });
    let sick = launch
        .run(&["doctor", "-o", "json"])
        .await?
        .exited(2)?
        .json()?;
    for (result, clue) in [
        ("fail", "createtags"),
        ("fail", "propagat"),
        ("warn", "persist"),
    ] {
        let found = items(&sick["checks"]).iter().any(|check| {
            check["result"] == result
                && check.to_string().to_lowercase().contains(clue)
                && !text(&check["remedy"]).is_empty()
        });
        assert!(found, "no {result} with a remedy is about {clue}: {sick:#}");
    }

    rig.assert_no_writes(mark);
    rig.finish([]).await
}
