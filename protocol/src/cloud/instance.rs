//! The virtual machine that a node runs on.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use super::ids::{InstanceId, InterfaceId, SubnetId};

/// `None`: the cloud does not list the instance.
pub type Instances = BTreeMap<InstanceId, Option<Instance>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Instance {
    Terminated,
    #[serde(untagged)]
    Alive(Interface),
}

impl Instance {
    pub fn interface(&self) -> Option<&Interface> {
        match self {
            Self::Terminated => None,
            Self::Alive(interface) => Some(interface),
        }
    }
}

/// An instance's primary network interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub id: InterfaceId,
    pub address: Option<Ipv4Addr>,
    /// Whether the cloud drops packets that the instance forwards for others.
    #[serde(rename = "source_dest_check")]
    pub blocks_forwarding: bool,
    #[serde(default)]
    pub details: InstanceDetails,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InstanceDetails {
    /// The subnet of the primary interface.
    pub subnet: Option<SubnetId>,
    pub is_stopped: bool,
    /// The other addresses that a peer may lead to, with their subnets: those of the primary
    /// interface, and those of any other interface that forwards already.
    pub usable_addresses: BTreeMap<Ipv4Addr, Option<SubnetId>>,
}
