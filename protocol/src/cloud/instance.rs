//! The virtual machine that a node runs on.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use super::ids::{InstanceId, InterfaceId};

/// `None`: the cloud knows no such instance, or it has ended.
pub type Instances = BTreeMap<InstanceId, Option<Interface>>;

/// An instance's primary network interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub id: InterfaceId,
    pub address: Option<Ipv4Addr>,
    /// Whether the cloud drops packets that the instance forwards for others.
    #[serde(rename = "source_dest_check")]
    pub blocks_forwarding: bool,
}
