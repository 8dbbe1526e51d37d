//! The practice switches: faults that a user turns on and off in a sandbox that stays up.

mod action;
mod remote;

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use peerkeeper_protocol::api::NetworkName;
use peerkeeper_protocol::cluster::NodeName;
use serde::{Deserialize, Serialize};

use action::Action;
pub(super) use remote::{ADDRESS_VARIABLE, Listener};
pub use remote::{entrance, flip};

use super::json::name_of;
use super::paths::NODES;
use super::world::World;

#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
pub enum Switch {
    /// Make a node stop sending and receiving, with no goodbye to its neighbors
    KillNode { node: NodeName },
    /// Bring a killed node back
    ReviveNode { node: NodeName },
    /// Drop the packets between a node and a BGP neighbor
    BreakSession {
        node: NodeName,
        /// The neighbor's address [default: all of the node's neighbors]
        neighbor: Option<IpAddr>,
    },
    /// Undo break-session
    RestoreSession {
        node: NodeName,
        /// The neighbor's address [default: all of the node's neighbors]
        neighbor: Option<IpAddr>,
    },
    /// Have the cloud refuse an action
    Deny {
        #[arg(value_parser = Action::parser())]
        action: Action,
    },
    /// Undo deny
    Allow {
        #[arg(value_parser = Action::parser())]
        action: Action,
    },
    /// Start a pod on a network, which then cannot be deleted
    AddPod {
        /// The spec.network.name of a routing
        network: NetworkName,
        /// Where the pod runs [default: the first node]
        #[arg(long)]
        node: Option<NodeName>,
    },
}

impl Switch {
    /// Changes the world, and says what it did.
    pub async fn apply(self, world: &World) -> Result<String> {
        match self {
            Self::KillNode { node } => {
                let node = find_node(world, Some(node)).await?;
                world
                    .openshift
                    .turn(|knobs| knobs.dead_nodes.insert(node.clone()));
                world.set_node_ready(&node, false).await?;
                Ok(format!(
                    "{node} is dead. To undo: peerkeeper sandbox revive-node {node}"
                ))
            }
            Self::ReviveNode { node } => {
                let was_dead = world.openshift.turn(|knobs| knobs.dead_nodes.remove(&node));
                let node = find_node(world, Some(node)).await?;
                world.set_node_ready(&node, true).await?;
                Ok(if was_dead {
                    format!("{node} is back.")
                } else {
                    format!("{node} was not dead.")
                })
            }
            Self::BreakSession { node, neighbor } => {
                let node = find_node(world, Some(node)).await?;
                let neighbors = find_neighbors(world, &node, neighbor)?;
                let sessions = neighbors.iter().map(|neighbor| (node.clone(), *neighbor));
                world
                    .openshift
                    .turn(|knobs| knobs.broken_sessions.extend(sessions));
                let neighbors = list(&neighbors);
                Ok(format!(
                    "{node} cannot reach {neighbors}. To undo: peerkeeper sandbox restore-session {node}"
                ))
            }
            Self::RestoreSession { node, neighbor } => {
                let node = find_node(world, Some(node)).await?;
                let is_meant = |(of, to): &(NodeName, IpAddr)| {
                    *of == node && neighbor.is_none_or(|one| one == *to)
                };
                let restored: Vec<IpAddr> = world.openshift.turn(|knobs| {
                    knobs
                        .broken_sessions
                        .extract_if(.., is_meant)
                        .map(|(_, to)| to)
                        .collect()
                });
                if restored.is_empty() {
                    return Ok(format!("No such session of {node} was broken."));
                }
                Ok(format!("{node} can reach {} again.", list(&restored)))
            }
            Self::Deny { action } => {
                let name = action.set_denied(world, true)?;
                Ok(format!(
                    "{name} is denied. To undo: peerkeeper sandbox allow {action}"
                ))
            }
            Self::Allow { action } => {
                Ok(format!("{} is allowed.", action.set_denied(world, false)?))
            }
            Self::AddPod { network, node } => {
                let node = find_node(world, node).await?;
                let (namespace, pod) = world.add_pod(&network, &node).await?;
                Ok(format!(
                    "{namespace}/{pod} runs on {node}. To undo: kubectl delete pod -n {namespace} {pod}"
                ))
            }
        }
    }
}

/// The node of that name, or the first if none is named.
async fn find_node(world: &World, wanted: Option<NodeName>) -> Result<NodeName> {
    let nodes: Vec<NodeName> = world
        .rest
        .list(NODES)
        .await?
        .iter()
        .map(|node| name_of(node).into())
        .collect();
    match wanted {
        None => nodes.into_iter().next().context("the sandbox has no node"),
        Some(node) if nodes.contains(&node) => Ok(node),
        Some(node) => bail!("the sandbox has no node {node}. It has: {}", list(&nodes)),
    }
}

/// That neighbor of the node, or all of them if none is named.
fn find_neighbors(
    world: &World,
    node: &NodeName,
    wanted: Option<IpAddr>,
) -> Result<BTreeSet<IpAddr>> {
    let neighbors = world.openshift.neighbors_of(node);
    ensure!(!neighbors.is_empty(), "{node} has no BGP neighbor");
    match wanted {
        None => Ok(neighbors),
        Some(neighbor) if neighbors.contains(&neighbor) => Ok([neighbor].into()),
        Some(neighbor) => bail!(
            "{node} has no neighbor {neighbor}. It has: {}",
            list(&neighbors)
        ),
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
