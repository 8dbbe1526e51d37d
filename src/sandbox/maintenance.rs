//! Planned work on a router node of the example.

use anyhow::Result;
use peerkeeper_protocol::cluster::NodeName;
use serde_json::json;

use super::paths;
use super::wait::until;
use super::world::World;

impl World {
    pub async fn set_cordon(&self, node: &NodeName, is_cordoned: bool) -> Result<()> {
        let patch = json!({"spec": {"unschedulable": is_cordoned}});
        self.rest.patch(paths::NODES, node.as_str(), &patch).await?;
        Ok(())
    }

    /// Whether a route server has a route by way of the node.
    pub fn announces(&self, node: &NodeName) -> bool {
        self.address_of(node)
            .is_some_and(|address| self.ec2.with(|region| region.has_route_by_way_of(&address)))
    }

    /// The node falls silent until its sessions have ended, and then comes back. In the packet lab
    /// that takes the hold time, unless BFD is on.
    pub async fn reboot(&self, node: &NodeName) -> Result<()> {
        let address = self.address_of(node);
        self.openshift
            .turn(|knobs| knobs.dead_nodes.insert(node.clone()));
        self.set_node_ready(node, false).await?;
        until("the node's sessions have ended", async || {
            let mut peers = self.peers().into_iter();
            !peers.any(|peer| peer.is_established() && Some(peer.address) == address)
        })
        .await?;
        self.openshift.turn(|knobs| knobs.dead_nodes.remove(node));
        self.set_node_ready(node, true).await
    }

    pub(super) fn address_of(&self, node: &NodeName) -> Option<String> {
        self.ec2.with(|region| {
            let mut instances = region.instances.values();
            let instance = instances.find(|instance| instance.node == node.as_str())?;
            Some(instance.address.clone())
        })
    }
}
