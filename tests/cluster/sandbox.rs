//! `peerkeeper sandbox` itself, which is the first thing that a newcomer runs.

use anyhow::Result;
use peerkeeper::sandbox::until;
use rustix::process::Signal;

use crate::common::Sandbox;
use crate::support::slot;

#[tokio::test(flavor = "multi_thread")]
async fn once_shows_both_repairs_and_leaves_nothing() -> Result<()> {
    let _slot = slot().await?;
    for (arguments, cost) in [
        (&["--once"][..], "EC2 write"),
        (&["--once", "--cloud", "azure"], "Azure write"),
        (&["--once", "--cloud", "gcp"], "GCP write"),
    ] {
        let shown = Sandbox::start(&[], arguments)?
            .finish("is replaced")
            .await?;
        for part in [
            "router-b2 is peered",
            cost,
            "$ peerkeeper status",
            "$ peerkeeper history",
        ] {
            assert!(shown.contains(part), "{part:?} is not in:\n{shown}");
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_leaves_nothing_whether_it_comes_early_or_late() -> Result<()> {
    let _slot = slot().await?;
    for (cue, signal) in [
        ("a real etcd and kube-apiserver", Signal::TERM),
        ("Ctrl-C", Signal::TERM),
        ("Ctrl-C", Signal::KILL),
    ] {
        let mut sandbox = Sandbox::start(&[], &[])?;
        sandbox.await_output(cue).await?;
        let status = sandbox.stop(signal).await?;
        assert_eq!(
            status.success(),
            signal == Signal::TERM,
            "it ended with {status}"
        );
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_practice_switch_shows_in_the_status_and_can_be_undone() -> Result<()> {
    let _slot = slot().await?;
    let mut sandbox = Sandbox::start(&[], &[])?;
    sandbox.await_output("Ctrl-C").await?;

    for (on, clue, off) in [
        ("kill-node router-a", "router-a", "revive-node router-a"),
        (
            "break-session router-b 10.0.2.5",
            "10.0.2.5",
            "restore-session router-b",
        ),
        (
            "deny DescribeRouteServerPeers",
            "DescribeRouteServerPeers",
            "allow DescribeRouteServerPeers",
        ),
    ] {
        sandbox.shell(&format!("peerkeeper sandbox {on}")).await?;
        let reports_it = async || {
            let problems = sandbox.shell("peerkeeper status -o json").await.err();
            problems.is_some_and(|json| {
                json.to_string()
                    .split_once("\"problems\"")
                    .is_some_and(|(_, p)| p.contains(clue))
            })
        };
        until(&format!("status reports on `{on}`"), reports_it).await?;
        sandbox.shell(&format!("peerkeeper sandbox {off}")).await?;
        until("all is well again", async || {
            sandbox.shell("peerkeeper status").await.is_ok()
        })
        .await?;
    }

    let added = sandbox
        .shell("peerkeeper sandbox add-pod prod --node router-c")
        .await?;
    sandbox
        .shell("kubectl delete cudnbgprouting prod --wait=false")
        .await?;
    until("the pod holds the network", async || {
        let routing = sandbox
            .shell("kubectl get cudnbgprouting prod -o json")
            .await;
        routing.is_ok_and(|json| json.contains("while pods use it: prod/web-"))
    })
    .await?;
    let (_, undo) = added.split_once("To undo: ").unwrap();
    sandbox.shell(undo).await?;
    until("the routing is gone", async || {
        sandbox
            .shell("kubectl get cudnbgprouting prod")
            .await
            .is_err()
    })
    .await?;

    for (mistake, cause) in [
        (
            "peerkeeper sandbox kill-node router-z",
            "It has: router-a, router-b, router-c",
        ),
        (
            "peerkeeper sandbox break-session router-a 10.0.2.4",
            "It has: 10.0.1.4, 10.0.1.5",
        ),
        (
            "peerkeeper sandbox deny CreatePeer",
            "CreateRouteServerPeer",
        ),
        ("peerkeeper sandbox add-pod nowhere", "cluster-udn=nowhere"),
        ("peerkeeper sandbox exec client true", "--packets"),
        (
            "PEERKEEPER_SANDBOX=${PEERKEEPER_SANDBOX}0 peerkeeper sandbox kill-node router-a",
            "another sandbox",
        ),
        (
            "PEERKEEPER_SANDBOX= peerkeeper sandbox kill-node router-a",
            "env file",
        ),
    ] {
        let refusal = sandbox.shell(mistake).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "`{mistake}` gave: {refusal}");
    }
    assert!(sandbox.stop(Signal::TERM).await?.success());
    Ok(())
}
