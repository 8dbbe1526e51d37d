//! An EC2 instance with its node's FRR, which forwards between the VPC and the overlay.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use peerkeeper_protocol::cluster::NodeName;
use tokio::sync::watch;

use super::frr::{Frr, POLL, Role};
use super::host::Host;
use super::vpc::Vpc;
use crate::sandbox::bgp::{NodeReport, NodeSetup};
use crate::sandbox::frr_conf;
use crate::sandbox::wait::Wait;

/// frr-k8s gathers changes for this long before it reloads.
const DEBOUNCE: Duration = Duration::from_secs(3);
/// How long an instance that shuts down keeps forwarding, at most.
const SHUTDOWN_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct InstanceSetup {
    pub(super) node: NodeSetup,
    pub(super) source_dest_check: bool,
}

/// Runs the instance until the sender of `setups` is dropped, and then shuts it down in order.
pub(super) async fn run(
    vpc: Arc<Vpc>,
    name: NodeName,
    address: Ipv4Addr,
    setups: watch::Receiver<InstanceSetup>,
    reports: watch::Sender<NodeReport>,
) -> Result<()> {
    let host = vpc.add_host(name.as_str(), address).await?;
    vpc.join_overlay(&host, address).await?;
    let frr = Frr::start(Arc::clone(&host), &vpc.system, Role::Dials).await?;
    frr.configure(&[format!("hostname {name}")]).await?;
    tokio::select! {
        biased;
        ended = follow_firewall(&host, setups.clone()) => ended?,
        () = follow_config(&frr, &name, setups.clone(), &reports) => {}
        failed = follow_sessions(&frr, &reports) => failed?,
    }

    // An operating system stops its services before its network.
    frr.stop_bgp()?;
    let wait = Wait::new(SHUTDOWN_TIME, "its routes are withdrawn");
    while vpc.routes().values().any(|next_hop| *next_hop == address) && wait.pause().await.is_ok() {
    }
    Ok(())
}

async fn follow_firewall(host: &Host, mut setups: watch::Receiver<InstanceSetup>) -> Result<()> {
    let mut applied = String::new();
    loop {
        let wanted = firewall(&setups.borrow_and_update());
        if wanted != applied {
            host.run_on_file("nft", &["--file"], "/run/firewall.nft", &wanted)
                .await?;
            applied = wanted;
        }
        if setups.changed().await.is_err() {
            return Ok(());
        }
    }
}

async fn follow_config(
    frr: &Frr,
    name: &NodeName,
    mut setups: watch::Receiver<InstanceSetup>,
    reports: &watch::Sender<NodeReport>,
) {
    let mut loaded = NodeSetup::default().config;
    while setups
        .wait_for(|setup| setup.node.config != loaded)
        .await
        .is_ok()
    {
        tokio::time::sleep(DEBOUNCE).await;
        loaded = setups.borrow().node.config.clone();
        let outcome = frr.reload(&frr_conf::render(name, &loaded)).await;
        reports.send_modify(|report| {
            report.loaded = loaded.clone();
            report.reload_error = outcome.err().map(|error| format!("{error:#}"));
        });
    }
}

async fn follow_sessions(frr: &Frr, reports: &watch::Sender<NodeReport>) -> Result<()> {
    loop {
        let sessions = frr.sessions().await?;
        reports.send_modify(|report| report.sessions = sessions);
        tokio::time::sleep(POLL).await;
    }
}

/// The nftables rules that stand for EC2's SourceDestCheck and for the node's faults. They replace the old ones at once.
fn firewall(setup: &InstanceSetup) -> String {
    let faults = &setup.node.faults;
    let mut own_traffic = Vec::new();
    if faults.dead {
        own_traffic.push("drop".to_owned());
    }
    if faults.bfd_is_blocked {
        own_traffic.push("udp dport { 3784, 4784 } drop".to_owned());
    }
    for neighbor in &faults.unreachable {
        let family = if matches!(neighbor, IpAddr::V4(_)) {
            "ip"
        } else {
            "ip6"
        };
        own_traffic.push(format!("{family} saddr {neighbor} drop"));
        own_traffic.push(format!("{family} daddr {neighbor} drop"));
    }
    let forwarded = if faults.dead || setup.source_dest_check {
        vec!["drop".to_owned()]
    } else {
        Vec::new()
    };

    let mut lines = vec!["flush ruleset".to_owned(), "add table inet lab".to_owned()];
    for (hook, rules) in [
        ("input", &own_traffic),
        ("output", &own_traffic),
        ("forward", &forwarded),
    ] {
        lines.push(format!(
            "add chain inet lab {hook} {{ type filter hook {hook} priority 0; }}"
        ));
        lines.extend(
            rules
                .iter()
                .map(|rule| format!("add rule inet lab {hook} {rule}")),
        );
    }
    lines.join("\n") + "\n"
}
