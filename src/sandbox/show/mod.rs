//! `peerkeeper sandbox`: the example, brought up before the user's eyes.

mod churn;
mod screen;
mod tour;

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use peerkeeper_protocol::Api;
use tokio::signal::unix::{SignalKind, signal};

use super::assets;
use super::control_plane::ControlPlane;
use super::json::condition;
use super::operator::{Launch, Operator};
use super::wait::until;
use super::world::{NETWORK, SUBNET, World};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Show two repairs, clean up and exit, instead of waiting for Ctrl-C.
    pub once: bool,
    /// Change things for this long while measuring the operator, then clean up and exit.
    pub churn: Option<Duration>,
    pub api: Api,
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
    // A signal drops the show, and with it all that it owns. Signals come first because Ctrl-C
    // reaches the children too, whose deaths are then no failure.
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
    // A fetch says so on standard error, where a spinner would garble it.
    let assets = assets::locate().await?;
    screen::line("A cluster and an AWS account on loopback");
    let starting = ControlPlane::start_from(&assets);
    let plane = screen::step("a real etcd and kube-apiserver", starting).await?;
    let world = screen::step(
        "simulated EC2, OVN and frr-k8s: 3 zones, each with 2 endpoints and a router node",
        World::on(plane, options.api),
    )
    .await?;

    let kubeconfig = world.plane.kubeconfig_for("peerkeeper");
    let launch = Launch::new(&world, &binary, "peerkeeper", &kubeconfig)?;
    let mut operator = launch.flag("--journal-max-size=8MiB").start()?;
    let outcome = perform(options, &world, &mut operator).await;
    outcome.map_err(|error| anyhow!("{error:#}\n\n{}", operator.process.log_tail()))
}

async fn perform(options: Options, world: &World, operator: &mut Operator) -> Result<()> {
    bring_up(world, operator).await?;
    if !options.ends_by_itself() {
        invite(world, &operator.launch)?;
        loop {
            operator.process.ensure_running()?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    if let Some(duration) = options.churn {
        churn::run(world, operator, duration).await?;
    }
    if options.once {
        tour::run(world, &operator.launch).await?;
    }
    screen::heading("Deleting the resources");
    screen::step("no peer, network or FRRConfiguration is left", world.delete_everything()).await?;
    operator.process.ensure_running()
}

async fn bring_up(world: &World, operator: &mut Operator) -> Result<()> {
    let names = world.api.names();
    screen::heading(&format!("Applying a {} and a {}", names.config_kind, names.routing_kind));
    until("the operator is ready", async || {
        operator.process.ensure_running().is_err() || operator.passes("/readyz").await
    })
    .await?;
    operator.process.ensure_running()?;
    world.apply_example().await?;

    for (kind, achieved) in [
        ("FRRNamespaceReady", "FRR is enabled and running"),
        ("FRRConfigurationApplied", "3 FRRConfigurations, one for each zone"),
        (names.reconciled, "6 route server peers, and forwarding on 3 nodes"),
        ("BGPSessionsEstablished", "6 BGP sessions are up"),
    ] {
        let what = format!("{kind} is True");
        let holds = until(&what, async || condition(&world.config().await, kind)["status"] == "True");
        screen::step(achieved, holds).await?;
    }
    let achieved = format!("Ready: the VPC routes {SUBNET} to the network {NETWORK}");
    screen::step(&achieved, world.await_ready()).await
}

fn invite(world: &World, launch: &Launch) -> Result<()> {
    let file = world.plane.home().join("env");
    fs::write(&file, environment(world, launch)?)?;
    let names = world.api.names();
    screen::heading("Try it from another terminal");
    for command in [
        format!(". {}", file.display()),
        format!("kubectl get {},{}", names.config_plural, names.routing_plural),
        "peerkeeper status".to_owned(),
        "kubectl label node router-a bgp_router-".to_owned(),
        "peerkeeper history router-a".to_owned(),
        format!("tail -f {}", launch.log.display()),
    ] {
        screen::line(&format!("  {command}"));
    }
    screen::line("\nCtrl-C stops the sandbox and removes it.");
    Ok(())
}

/// A script that points a shell at the sandbox, and away from any real cluster or account.
fn environment(world: &World, launch: &Launch) -> Result<String> {
    let admin = world.plane.admin_kubeconfig();
    let mut variables = launch
        .clone()
        .var("KUBECONFIG", admin.display())
        .var("KUBECACHEDIR", world.plane.home().join("kubectl").display())
        .var("AWS_CONFIG_FILE", "/dev/null")
        .var("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
        .var("NO_PROXY", "127.0.0.1")
        .var("no_proxy", "127.0.0.1")
        .env;
    variables.remove("HOME");

    let mut lines = vec![
        "unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL_EC2 AWS_ENDPOINT_URL_STS".to_owned(),
        "unset AWS_IGNORE_CONFIGURED_ENDPOINT_URLS".to_owned(),
    ];
    lines.extend(variables.iter().map(|(name, value)| format!("export {name}={}", quote(value))));
    let binary = std::env::current_exe()?;
    for directory in [world.plane.assets(), binary.parent().unwrap_or(Path::new("/"))] {
        lines.push(format!("export PATH={}:\"$PATH\"", quote(&directory.to_string_lossy())));
    }
    Ok(lines.join("\n") + "\n")
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
