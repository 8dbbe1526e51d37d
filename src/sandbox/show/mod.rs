//! `peerkeeper sandbox`: the example, brought up before the user's eyes.

mod churn;
mod invitation;
mod packets;
mod screen;
mod tour;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use peerkeeper_protocol::ApiVersion;
use peerkeeper_protocol::bgp::Liveness;
use peerkeeper_protocol::cloud::Provider;
use tokio::signal::unix::{SignalKind, signal};

use super::assets;
use super::control_plane::ControlPlane;
use super::json::condition;
use super::lab::{Lab, System};
use super::operator::{Launch, Operator};
use super::switches::{ADDRESS_VARIABLE, Listener};
use super::wait::until;
use super::world::{NETWORK, SUBNET, World};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Show a few repairs, clean up and exit, instead of waiting for Ctrl-C.
    pub once: bool,
    /// Run real FRR, and send real packets.
    pub packets: bool,
    /// Change things for this long while measuring the operator, then clean up and exit.
    pub churn: Option<Duration>,
    pub api: ApiVersion,
    pub provider: Provider,
}

impl Options {
    fn ends_by_itself(self) -> bool {
        self.once || self.churn.is_some()
    }
}

/// Runs the sandbox. However it ends, no child process and no temporary file is left.
pub async fn run(options: Options) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // A signal drops the show, and with it all that it owns.
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
        outcome = Box::pin(show(options)) => return outcome,
    }
    if options.ends_by_itself() {
        bail!("interrupted before the end; the sandbox is removed");
    }
    screen::line("\nThe sandbox is removed.");
    Ok(())
}

async fn show(options: Options) -> Result<()> {
    let binary = std::env::current_exe().context("cannot find the peerkeeper binary")?;
    let system = if options.packets {
        Some(System::check().await?)
    } else {
        None
    };
    // A fetch says so on standard error, where a spinner would garble it.
    let assets = assets::locate().await?;
    let cloud = options.provider.label();
    screen::line(&format!("A cluster and a simulated {cloud} on loopback"));
    let starting = ControlPlane::start_from(&assets);
    let plane = screen::step("a real etcd and kube-apiserver", starting).await?;
    let (world, lab) = build_world(plane, options, system).await?;

    let kubeconfig = world.plane.kubeconfig_for("peerkeeper");
    let launch = Launch::new(&world, &binary, "peerkeeper", &kubeconfig)?;
    let mut operator = launch
        .flag("--journal-max-size=8MiB")
        .flag("--leader-elect")
        // As shipped, so that a busy laptop does not cost it the Lease.
        .flag("--leader-elect-lease-duration=137s")
        .flag("--leader-elect-renew-deadline=107s")
        .flag("--history-in-cluster")
        .start()?;
    let performance = perform(options, &world, lab.as_deref(), &mut operator);
    let outcome = match &lab {
        Some(lab) => lab.supervise(performance).await,
        None => performance.await,
    };
    outcome.map_err(|error| anyhow!("{error:#}\n\n{}", operator.process.log_tail()))
}

async fn build_world(
    plane: ControlPlane,
    Options { api, provider, .. }: Options,
    system: Option<System>,
) -> Result<(World, Option<Arc<Lab>>)> {
    let simulated = match provider {
        Provider::Aws => {
            "simulated EC2, OVN and frr-k8s: 3 zones, each with 2 endpoints and a router node"
        }
        Provider::Azure => "simulated Azure, OVN and frr-k8s: a Route Server and 3 router nodes",
        Provider::Gcp => "simulated GCP, OVN and frr-k8s: a Cloud Router and 3 router nodes",
    };
    let Some(system) = system else {
        return Ok((
            screen::step(simulated, World::on(plane, api, provider)).await?,
            None,
        ));
    };
    let lab = screen::step(
        "real FRR and forwarding, in network namespaces",
        Lab::start(system),
    )
    .await?;
    let world = screen::step(simulated, World::with_packets(plane, api, Arc::clone(&lab))).await?;
    Ok((world, Some(lab)))
}

async fn perform(
    options: Options,
    world: &World,
    lab: Option<&Lab>,
    operator: &mut Operator,
) -> Result<()> {
    // Without BFD, it takes three minutes to notice a dead node.
    let liveness = if options.packets {
        Liveness::Bfd
    } else {
        Liveness::default()
    };
    bring_up(world, operator, liveness).await?;
    let ping = match lab {
        Some(lab) => Some(packets::first_reply(world, lab).await?),
        None => None,
    };
    if !options.ends_by_itself() {
        drop(ping);
        return stay_up(world, lab, operator).await;
    }
    match (options.churn, ping) {
        (Some(duration), _) => churn::run(world, operator, duration).await?,
        (None, Some(ping)) => packets::run(world, ping).await?,
        (None, None) => tour::run(world, &operator.launch).await?,
    }
    screen::heading("Deleting the resources");
    screen::step(
        "no peer, network or FRRConfiguration is left",
        world.delete_everything(),
    )
    .await?;
    operator.process.ensure_running()
}

/// Serves the practice switches for as long as the operator runs.
async fn stay_up(world: &World, lab: Option<&Lab>, operator: &mut Operator) -> Result<()> {
    let mut switches = Listener::start().await?;
    invitation::print(
        world,
        &operator
            .launch
            .clone()
            .var(ADDRESS_VARIABLE, &switches.address),
        lab.is_some(),
    )?;
    let mut serving = pin!(switches.serve(world, lab));
    while tokio::time::timeout(Duration::from_secs(1), &mut serving)
        .await
        .is_err()
    {
        operator.process.ensure_running()?;
    }
    Ok(())
}

async fn bring_up(world: &World, operator: &mut Operator, liveness: Liveness) -> Result<()> {
    let names = world.api.names();
    screen::heading(&format!(
        "Applying a {} and a {}",
        names.config_kind, names.routing_kind
    ));
    until("the operator is ready", async || {
        operator.process.ensure_running().is_err() || operator.passes("/readyz").await
    })
    .await?;
    operator.process.ensure_running()?;
    world.apply_example_with(liveness).await?;

    let (objects, peers) = match world.provider {
        Provider::Aws => (
            "3 FRRConfigurations, one for each zone",
            "6 route server peers",
        ),
        Provider::Azure => ("one FRRConfiguration", "3 peerings, written one at a time"),
        Provider::Gcp => ("one FRRConfiguration", "a spoke, 6 router peers"),
    };
    let peers = format!("{peers}, and forwarding on 3 nodes");
    for (kind, achieved) in [
        ("FRRNamespaceReady", "FRR is enabled and running"),
        ("FRRConfigurationApplied", objects),
        (names.reconciled, &peers),
        ("BGPSessionsEstablished", "6 BGP sessions are up"),
    ] {
        let what = format!("{kind} is True");
        let holds = until(&what, async || {
            condition(&world.config().await, kind)["status"] == "True"
        });
        screen::step(achieved, holds).await?;
    }
    let network = if world.provider == Provider::Azure {
        "VNet"
    } else {
        "VPC"
    };
    let achieved = format!("Ready: the {network} routes {SUBNET} to the network {NETWORK}");
    screen::step(&achieved, world.await_ready()).await
}
