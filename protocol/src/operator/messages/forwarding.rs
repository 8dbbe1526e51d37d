//! What the forwarding machine hears, and what it reports.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    cloud::{
        Failure, InstanceDetails, InstanceId, Instances, Location, Operations, Write, Written,
    },
    cluster::{BootId, NodeName},
    runtime::Slot,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ForwardingEvent {
    #[serde(rename = "Orders")]
    Desired(DesiredForwarding),
    Listing(InstanceListing),
    /// The throttle allows one write.
    Turn,
    /// Journals of format 1 may lack the write, which then turned SourceDestCheck off.
    Written(InstanceId, Written, #[serde(default)] Option<Write>),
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
    /// Those of them that are only read.
    #[serde(default)]
    pub read_only: BTreeSet<InstanceId>,
    #[serde(default)]
    pub restarts: Restarts,
}

/// What is needed to restart instances for nested virtualization. It is empty unless that is wanted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Restarts {
    /// Their nodes are cordoned, and have given up their routes.
    pub allowed: BTreeSet<InstanceId>,
    /// The instances whose nodes are Ready, each with the boot that its node reports.
    pub ready: BTreeMap<InstanceId, Option<BootId>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceListing {
    pub began: Time,
    pub instances: Arc<Instances>,
    #[serde(default, skip_serializing_if = "Operations::is_empty")]
    pub operations: Operations,
}

/// Whether the cloud lets an instance forward packets. The stored names are those of
/// SourceDestCheck, which is on when forwarding is off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ForwardingState {
    NoInstance,
    Terminated,
    #[serde(rename = "On")]
    Disabled,
    /// The write that enables it fails, or the read of its instance.
    #[serde(rename = "Stuck")]
    Failed(Failure),
    /// The cloud accepted that write, and no listing has shown it yet.
    #[serde(rename = "TurnedOff")]
    JustEnabled,
    #[serde(rename = "Off")]
    Enabled,
}

impl ForwardingState {
    pub fn forwards(&self) -> bool {
        matches!(self, Self::Enabled | Self::JustEnabled)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceReport {
    pub state: ForwardingState,
    /// The address of its primary interface.
    pub address: Option<Ipv4Addr>,
    #[serde(default)]
    pub details: InstanceDetails,
    /// Why its restart for nested virtualization fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart_failure: Option<Failure>,
}

impl From<ForwardingState> for InstanceReport {
    fn from(state: ForwardingState) -> Self {
        Self {
            state,
            address: None,
            details: InstanceDetails::default(),
            restart_failure: None,
        }
    }
}

/// Each instance that has been read.
pub type ForwardingReport = BTreeMap<InstanceId, InstanceReport>;
