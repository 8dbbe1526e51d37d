//! The virtual machine that a node runs on.

use std::{collections::BTreeMap, net::Ipv4Addr, ops::Not};

use serde::{Deserialize, Serialize};

use super::{
    failure::Failure,
    ids::{InstanceId, InterfaceId, SubnetId},
};

/// `None`: the cloud does not list the instance.
pub type Instances = BTreeMap<InstanceId, Option<Instance>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Instance {
    Terminated,
    /// The read of this instance failed, and that of others may have worked.
    Unreadable(Failure),
    #[serde(untagged)]
    Alive(Interface),
}

impl Instance {
    /// Whether it runs and forwards, so that nothing is expected to change.
    pub fn is_settled(&self) -> bool {
        self.interface().is_some_and(|interface| {
            let details = &interface.details;
            !interface.blocks_forwarding && !details.is_stopped && !details.is_changing
        })
    }

    pub fn interface(&self) -> Option<&Interface> {
        match self {
            Self::Terminated | Self::Unreadable(_) => None,
            Self::Alive(interface) => Some(interface),
        }
    }
}

/// An instance's primary network interface. On Azure, where each interface has its own setting, `id`
/// is that of the first one that does not forward.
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
    /// The cloud is updating, stopping or starting it, and takes no write meanwhile.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_changing: bool,
    /// It is on GCP, and cannot run VMs of its own.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub lacks_nested_virtualization: bool,
}
