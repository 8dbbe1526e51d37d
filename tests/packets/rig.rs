//! The example in a packet lab, with the operator running.

use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use peerkeeper::sandbox::ec2::Peer;
use peerkeeper::sandbox::lab::{CLIENT, Ping, System, VM_ADDRESS};
use peerkeeper::sandbox::paths::NODES;
use peerkeeper::sandbox::{ControlPlane, Lab, Launch, Operator, World, within};
use peerkeeper_protocol::ApiVersion;
use peerkeeper_protocol::bgp::Liveness;
use peerkeeper_protocol::cluster::NodeName;
use peerkeeper_protocol::model::rules::merge::Release;
use serde_json::{Value, json};

/// A rollout takes a reload and new sessions on one node after another.
pub const ROLLOUT_LIMIT: Duration = Duration::from_secs(180);

pub struct Rig {
    /// It is `None` only while it is being started again.
    operator: Mutex<Option<Operator>>,
    pub launch: Launch,
    world: World,
    pub lab: Arc<Lab>,
}

impl Deref for Rig {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Rig {
    /// Runs the story on a cluster that has no resources yet. A failure quotes the operator's log.
    pub async fn run_empty(
        release: Release,
        story: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let lab = Lab::start(System::check().await?).await?;
        let world = World::with_packets(
            ControlPlane::start().await?,
            ApiVersion::V1beta1,
            Arc::clone(&lab),
        )
        .await?;
        world.openshift.turn(|knobs| knobs.release = release);
        world.openshift.install_frr().await?;
        let binary = Path::new(env!("CARGO_BIN_EXE_peerkeeper"));
        let launch = Launch::new(
            &world,
            binary,
            "operator",
            &world.plane.kubeconfig_for("operator"),
        )?;
        let rig = Self {
            operator: Mutex::new(Some(launch.start()?)),
            launch,
            world,
            lab,
        };
        let outcome = rig.lab.supervise(story(&rig)).await;
        let operator = rig
            .operator
            .lock()
            .ok()
            .and_then(|mut operator| operator.take());
        let log = operator.map(|operator| operator.process.log_tail());
        outcome.map_err(|error| anyhow!("{error:#}\n{}", log.unwrap_or_default()))
    }

    /// Ends the operator with SIGKILL, and starts it again.
    pub fn kill_operator(&self) -> Result<()> {
        self.stop_operator()?;
        self.start_operator()
    }

    pub fn stop_operator(&self) -> Result<()> {
        *self.operator.lock().map_err(|error| anyhow!("{error}"))? = None;
        Ok(())
    }

    pub fn start_operator(&self) -> Result<()> {
        let operator = self.launch.start()?;
        *self.operator.lock().map_err(|error| anyhow!("{error}"))? = Some(operator);
        Ok(())
    }

    /// Runs the story on the working example, and fails if the ping lost any reply meanwhile.
    pub async fn run_without_loss(
        release: Release,
        liveness: Liveness,
        story: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        Self::run_empty(release, async |rig| {
            let mut ping = rig.start_traffic(liveness).await?;
            story(rig).await?;
            assert_no_loss(&mut ping).await
        })
        .await
    }

    /// Brings the example to Ready, and returns a ping that gets replies.
    pub async fn start_traffic(&self, liveness: Liveness) -> Result<Ping> {
        self.apply_example_with(liveness).await?;
        self.await_ready().await?;
        let mut ping = self.lab.ping()?;
        ping.loss().await?;
        Ok(ping)
    }

    /// Whether one request from the client gets a reply.
    pub async fn vm_replies(&self) -> Result<bool> {
        let flags = ["-c", "1", "-W", "3", &VM_ADDRESS.to_string()];
        Ok(self.lab.entrance(CLIENT)?.run("ping", &flags).await.is_ok())
    }

    pub fn carrying_node(&self) -> Result<NodeName> {
        Ok(self.carrier().context("the VPC has no route to the VM")?.0)
    }

    pub async fn edit_bgp(&self, bgp: Value) -> Result<()> {
        self.rest
            .patch(&self.configs(), "cluster", &json!({"spec": {"bgp": bgp}}))
            .await
            .map(drop)
    }

    /// Waits until every peer is as wanted and has its session, and the operator says Ready.
    pub async fn await_peers(&self, is_wanted: impl Fn(&Peer) -> bool) -> Result<()> {
        let done = async || self.is_peered() && self.peers().iter().all(&is_wanted);
        within(
            ROLLOUT_LIMIT,
            "every peer is as wanted, with its session up",
            done,
        )
        .await?;
        self.ec2.await_listings(1).await?;
        self.await_ready().await
    }

    /// Takes a node out of the routers, waits until the operator has deleted its peers, and shuts it down.
    pub async fn retire(&self, node: &NodeName) -> Result<()> {
        let peers_before = self.peers().len();
        self.rest
            .patch(
                NODES,
                node.as_str(),
                &json!({"metadata": {"labels": {"bgp_router": null}}}),
            )
            .await?;
        within(ROLLOUT_LIMIT, "its peers are gone", async || {
            self.peers().len() == peers_before - 2
        })
        .await?;
        self.remove_router(node.as_str()).await
    }
}

pub async fn assert_no_loss(ping: &mut Ping) -> Result<()> {
    let loss = ping.loss().await?;
    ensure!(loss.lost == 0, "a planned change lost replies; {loss}");
    Ok(())
}
