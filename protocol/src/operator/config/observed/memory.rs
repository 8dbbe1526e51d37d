//! What is remembered of one configuration between decisions. A restart can do without all of it.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use super::resource::Resource;
use crate::{
    Time,
    api::FoundEnabled,
    bgp::Asn,
    cloud::{Location, Zone},
    cluster::NodeName,
    object::Uid,
    operator::{finalizer_grace::FinalizerGrace, resource::Lifecycle},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub uid: Option<Uid>,
    pub first_seen: Time,
    #[serde(rename = "stage")]
    pub revision: Revision,
    /// Where peers of ours may be.
    #[serde(rename = "region")]
    pub location: Option<Location>,
    pub found_enabled: Option<FoundEnabled>,
    /// By the name of the group's FRRConfiguration.
    pub groups: BTreeMap<String, GroupMemory>,
    /// The router node that each peer's address was last seen on.
    pub routers: BTreeMap<Ipv4Addr, NodeName>,
    /// Until then, a session that goes down may only be taking its new configuration.
    pub reloading_until: Time,
    /// Whether the last decision found a quota exceeded.
    pub over_quota: bool,
    #[serde(default, rename = "infancy")]
    pub grace: FinalizerGrace,
    /// The finalizer may be off already, so nothing may be created again, whatever routings come.
    #[serde(default)]
    pub released: bool,
}

impl Memory {
    pub fn new(resource: &Resource, now: Time) -> Self {
        Self {
            uid: Some(resource.lifecycle.uid.clone()),
            first_seen: now,
            location: resource.noted_location.clone(),
            ..Self::default()
        }
    }
}

/// The parts of a configuration whose change calls for a fresh listing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "(i64, bool, bool)", into = "(i64, bool, bool)")]
pub struct Revision {
    generation: i64,
    paused: bool,
    deleting: bool,
}

impl From<&Lifecycle> for Revision {
    fn from(lifecycle: &Lifecycle) -> Self {
        Self {
            generation: lifecycle.generation,
            paused: lifecycle.paused,
            deleting: lifecycle.deleting,
        }
    }
}

impl From<(i64, bool, bool)> for Revision {
    fn from((generation, paused, deleting): (i64, bool, bool)) -> Self {
        Self {
            generation,
            paused,
            deleting,
        }
    }
}

impl From<Revision> for (i64, bool, bool) {
    fn from(revision: Revision) -> Self {
        (revision.generation, revision.paused, revision.deleting)
    }
}

/// Bridges the moments in which a group's object is absent or out of date.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupMemory {
    pub zone: Option<Zone>,
    /// The ASN that was last wished for it.
    pub asn: Option<Asn>,
    /// The object that is being deleted to get past frr-k8s's webhook.
    pub recreating: Option<Uid>,
    /// When its object was last seen to change.
    pub changed: Time,
}
