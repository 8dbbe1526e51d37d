//! What the forwarding machine hears, and what it reports.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    cloud::{Failure, InstanceId, Instances, Location, Written},
    cluster::NodeName,
    runtime::Slot,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ForwardingEvent {
    #[serde(rename = "Orders")]
    Desired(DesiredForwarding),
    Listing(InstanceListing),
    /// The throttle allows one write.
    Turn,
    Written(InstanceId, Written),
}

impl ForwardingEvent {
    pub(super) fn slot(&self) -> Option<Slot> {
        match self {
            Self::Desired(_) => Some(Slot::new("desired")),
            Self::Listing(_) => Some(Slot::new("listing")),
            Self::Turn | Self::Written(..) => None,
        }
    }
}

/// The instances that must be able to forward.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DesiredForwarding {
    /// `None`: read the instances, and write nothing.
    #[serde(rename = "region")]
    pub location: Option<Location>,
    pub nodes: BTreeMap<InstanceId, NodeName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceListing {
    pub began: Time,
    pub instances: Arc<Instances>,
}

/// Whether the cloud lets an instance forward packets. The stored names are those of
/// SourceDestCheck, which is on when forwarding is off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ForwardingState {
    NoInstance,
    #[serde(rename = "On")]
    Disabled,
    /// The write that enables it fails.
    #[serde(rename = "Stuck")]
    Failed(Failure),
    /// The cloud accepted that write, and no listing has shown it yet.
    #[serde(rename = "TurnedOff")]
    JustEnabled,
    #[serde(rename = "Off")]
    Enabled,
}

/// For each instance that has been read: its state, and the address of its primary interface.
pub type ForwardingReport = BTreeMap<InstanceId, (ForwardingState, Option<Ipv4Addr>)>;
