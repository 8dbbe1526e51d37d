//! `peerkeeper sandbox --packets`, as a user runs it.

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use crate::common::Sandbox;

const PING: &str = "peerkeeper sandbox exec client ping -c 1 -W 3 10.100.0.5";

pub async fn once_tells_the_story_and_leaves_nothing() -> Result<()> {
    let shown = Sandbox::start(&[], &["--packets", "--once"])?
        .finish("dies silently")
        .await?;
    ensure!(
        shown.matches("longest gap between replies").count() == 6,
        "a step has no gap:\n{shown}"
    );
    Ok(())
}

pub async fn the_ping_fails_without_forwarding_and_sigkill_leaves_nothing() -> Result<()> {
    let interfaces = || std::fs::read_to_string("/proc/net/dev").map(|table| table.lines().count());
    let interfaces_before = interfaces()?;
    let mut sandbox = Sandbox::start(&[], &["--packets"])?;
    sandbox.await_output("Ctrl-C").await?;
    ensure!(
        interfaces()? == interfaces_before,
        "it made an interface outside its namespaces"
    );
    sandbox.shell(PING).await?;

    let route = sandbox
        .shell("peerkeeper sandbox exec vpc ip route show 10.100.0.0/16")
        .await?;
    let nodes = [
        ("10.0.1.10 ", "router-a"),
        ("10.0.2.10 ", "router-b"),
        ("10.0.3.10 ", "router-c"),
    ];
    let (_, node) = nodes
        .into_iter()
        .find(|(address, _)| route.contains(address))
        .context(route)?;
    sandbox
        .shell(&format!(
            "peerkeeper sandbox exec {node} sh -c 'echo 0 >/proc/sys/net/ipv4/ip_forward'"
        ))
        .await?;

    ensure!(
        sandbox.shell(PING).await.is_err(),
        "the VM replies through a node that does not forward"
    );
    let sessions = sandbox
        .shell(&format!(
            "peerkeeper sandbox exec {node} vtysh -c 'show bgp neighbors'"
        ))
        .await?;
    ensure!(
        sessions.matches("BGP state = Established").count() == 2,
        "{sessions}"
    );
    sandbox.stop(Signal::KILL).await.map(drop)
}

/// Root gives up the capabilities that it would use, and so takes an ordinary user's way.
pub async fn it_needs_no_privileges() -> Result<()> {
    let is_root = rustix::process::geteuid().is_root();
    let wrapper: &[&str] = if is_root {
        &["setpriv", "--bounding-set=-sys_admin,-net_admin,-net_raw"]
    } else {
        &[]
    };
    let mut sandbox = Sandbox::start(wrapper, &["--packets"])?;
    sandbox.await_output("Ctrl-C").await?;
    sandbox.shell(PING).await?;
    let user_namespace = sandbox
        .shell("peerkeeper sandbox exec client readlink /proc/self/ns/user")
        .await?;
    ensure!(
        user_namespace != sandbox.shell("readlink /proc/self/ns/user").await?,
        "it made no user namespace"
    );
    sandbox.stop(Signal::KILL).await.map(drop)
}
