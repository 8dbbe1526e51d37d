//! Draining a router node, and what the commands, the Events and the metrics say of it.

use std::fs;

use anyhow::Result;
use peerkeeper::sandbox::json::{items, text};
use peerkeeper::sandbox::until;
use peerkeeper::sandbox::world::{NETWORK, SUBNET, ZONES};
use peerkeeper_protocol::ApiVersion;
use peerkeeper_protocol::cluster::NodeName;
use serde_json::json;

use crate::support::{Rig, group, stop};

#[tokio::test(flavor = "multi_thread")]
async fn a_cordoned_node_keeps_its_peers_and_the_last_one_its_routes() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let operator = rig.converge().await?;
    let launch = operator.launch.clone();
    let [a, b, c] = ["router-a", "router-b", "router-c"].map(NodeName::from);
    let mark = rig.mark();
    rig.openshift.record_continuity();

    let unmarked = launch.run(&["drained", "router-a"]).await?.exited(2)?;
    assert!(unmarked.stdout.contains("Nothing asks"), "{unmarked}");
    launch.run(&["drained", "router-z"]).await?.exited(1)?;

    rig.set_cordon(&a, true).await?;
    launch
        .run(&["drained", "node/router-a", "--timeout", "60s"])
        .await?
        .exited(0)?;
    assert!(!rig.announces(&a) && rig.is_peered());
    rig.config_says(
        "BGPSessionsEstablished",
        "Established",
        &["Drained", "router-a"],
    )
    .await?;
    let status = launch
        .run(&["status", "-o", "json"])
        .await?
        .exited(0)?
        .json()?;
    assert_eq!(status["sessions"][0]["drain"], "drained");
    assert_eq!(status["networks"][0]["announcedBy"], json!([b, c]));
    let page = operator.metrics().await?;
    assert!(
        page.contains(r#"peerkeeper_router_nodes{state="drained"} 1"#),
        "{page}"
    );
    rig.await_event("the drain", |event| {
        event["reason"] == "NodeDrained" && text(&event["message"]).contains("router-a")
    })
    .await?;

    rig.set_cordon(&b, true).await?;
    until("the second node is drained", async || !rig.announces(&b)).await?;
    rig.set_cordon(&c, true).await?;
    rig.config_says(
        "BGPSessionsEstablished",
        "Established",
        &["router-c cannot be drained"],
    )
    .await?;
    let last = launch.run(&["drained", "router-c"]).await?.exited(2)?;
    assert!(last.stdout.contains("No other node carries"), "{last}");

    for node in [&a, &b, &c] {
        rig.set_cordon(node, false).await?;
    }
    until("only the zones' objects are left", async || {
        rig.frr_configurations()
            .await
            .is_ok_and(|objects| objects.len() == 3)
    })
    .await?;
    until("every node announces", async || {
        [&a, &b, &c].iter().all(|node| rig.announces(node))
    })
    .await?;
    rig.assert_no_cloud_writes(mark);
    rig.assert_no_node_was_cut_off();

    stop(operator).await?;
    let history = launch.run(&["history", "router-a"]).await?.exited(0)?;
    for clue in [
        "router-a is cordoned",
        "Draining router-a",
        "announces again",
    ] {
        assert!(history.stdout.contains(clue), "{history}");
    }
    rig.finish([]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_drained_without_a_cloud_and_its_reboot_is_no_fault() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.launch("operator")?.start()?;
    let groups = vec![group(ZONES[0], "192.0.2.1"), group(ZONES[1], "192.0.2.2")];
    rig.rest.apply(&rig.manual_config(groups)).await?;
    rig.add_routing(NETWORK, &[SUBNET]).await?;
    rig.await_routing(NETWORK).await?;

    let node = NodeName::from("router-a");
    rig.set_cordon(&node, true).await?;
    let drained = ["drained", "router-a", "--timeout", "60s"];
    operator.launch.run(&drained).await?.exited(0)?;
    assert_eq!(rig.openshift.neighbors_of(&node).len(), 1);

    rig.set_node_ready(&node, false).await?;
    operator.launch.run(&["status"]).await?.exited(0)?;
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_commands_say_what_a_single_router_costs() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let operator = rig.converge().await?;
    let file = rig.plane.home().join("config.yaml").display().to_string();
    let mut edited = rig.aws_config();
    edited["spec"]["bgp"]["localASN"] = json!(65002);
    fs::write(&file, edited.to_string())?;
    let plan = async || {
        operator
            .launch
            .run(&["plan", "-o", "json", "-f", &file])
            .await?
            .exited(2)?
            .json()
    };

    let covered = plan().await?;
    let dropped = items(&covered["steps"])
        .iter()
        .flat_map(|step| items(&step["sessions"]));
    assert_eq!((dropped.count(), &covered["unreachable"]), (6, &json!([])));

    rig.remove_router("router-b").await?;
    rig.remove_router("router-c").await?;
    until("their peers are gone", async || rig.peers().len() == 2).await?;
    rig.await_ready().await?;
    let outage = json!([{"routing": NETWORK, "prefix": SUBNET, "recovers": true}]);
    assert_eq!(plan().await?["unreachable"], outage);
    for command in ["status", "doctor"] {
        let shown = operator.launch.run(&[command]).await?.exited(0)?;
        assert!(
            shown.stdout.contains("router-a is the only router node"),
            "{shown}"
        );
    }
    rig.finish([operator]).await
}
