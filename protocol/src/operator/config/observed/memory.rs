//! What is remembered of one configuration between decisions. A restart can do without all of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use serde::{Deserialize, Serialize};

use super::resource::Resource;
use crate::{
    Time,
    api::FoundEnabled,
    bgp::Timer,
    cloud::{Location, Zone},
    cluster::{NodeName, SessionSettings},
    object::Uid,
    operator::{finalizer_grace::FinalizerGrace, resource::Lifecycle},
    status::{Timers, WriterNote},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub uid: Option<Uid>,
    pub first_seen: Time,
    pub revision: Revision,
    /// Where peers of ours may be.
    pub location: Option<Location>,
    pub found_enabled: Option<FoundEnabled>,
    /// The zone of each group, by name. It bridges the moments in which an object is absent.
    pub zones: BTreeMap<String, Option<Zone>>,
    pub nodes: BTreeMap<NodeName, NodeMemory>,
    /// The API server refused to turn BFD on in place, so that goes node by node.
    pub bfd_needs_rollout: bool,
    /// The nodes that have run a pod of our networks. Their instances are still read, so that the
    /// next pod there costs no call.
    pub workload_nodes: BTreeSet<NodeName>,
    /// The last good value of the annotation was "false".
    pub no_auto_forwarding: bool,
    /// Likewise.
    pub no_draining: bool,
    /// The last good value of the annotation. `None` if this run has seen none.
    pub hold_time: Option<Timer>,
    /// Since when the cloud has had none of our routes.
    pub silent_since: Option<Time>,
    pub relabelling: Relabelling,
    pub ovn_restart: OvnRestart,
    pub timers: Timers,
    /// When it was first seen to be deleting.
    pub deleting_since: Option<Time>,
    /// When an FRRConfiguration of ours last disappeared.
    pub object_vanished_at: Option<Time>,
    /// It had its finalizer when this run first saw it, so an earlier run may have made peers for it.
    pub predates_this_run: bool,
    /// The router node that each peer's address was last seen on.
    pub routers: BTreeMap<Ipv4Addr, NodeName>,
    /// Whether the last decision found a quota exceeded.
    pub over_quota: bool,
    #[serde(default)]
    pub lack_nested_virtualization: BTreeSet<NodeName>,
    /// What the writers last said that they were working on.
    #[serde(default)]
    pub writer_notes: Vec<WriterNote>,
    pub grace: FinalizerGrace,
    /// The finalizer may be off already, so nothing may be created again, whatever routings come.
    pub released: bool,
}

impl Memory {
    pub fn new(resource: &Resource, now: Time) -> Self {
        Self {
            uid: Some(resource.lifecycle.uid.clone()),
            first_seen: now,
            location: resource.own_noted_location().cloned(),
            predates_this_run: resource.lifecycle.has_finalizer,
            ..Self::default()
        }
    }

    /// An annotation with a bad value keeps its last good one.
    pub fn note_annotations(&mut self, resource: &Resource) {
        if let Ok(is_on) = resource.auto_forwarding {
            self.no_auto_forwarding = !is_on;
        }
        if let Ok(is_on) = resource.draining {
            self.no_draining = !is_on;
        }
        if let Ok(hold_time) = resource.hold_time {
            self.hold_time = Some(hold_time);
        }
    }
}

/// The parts of a configuration whose change calls for a fresh listing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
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

/// What is remembered of each router node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeMemory {
    /// What our FRRConfigurations ask of the node.
    pub stored: SessionSettings,
    /// Whether they have it announce nothing.
    pub is_withdrawn: bool,
    pub is_out_of_service: bool,
    /// When any of that last changed, or was first seen.
    pub changed: Time,
    /// Whether this run has seen its settings change.
    pub has_changed: bool,
    /// When FRR was first seen to run it.
    pub loaded: Option<Time>,
    /// Until then, frr-k8s's reports may be from before the node was out of service.
    pub stale_until: Time,
    /// Until then, a session that is down may only be taking its new settings.
    pub reloading_until: Time,
    /// The wanted settings that the node was last seen to have.
    pub reached: Option<SessionSettings>,
    pub turn: Option<Turn>,
    pub drain: DrainStage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DrainStage {
    #[default]
    Unmarked,
    /// It is marked, and its FRRConfigurations may not be changed.
    Held,
    /// Its mark was first seen at this time, and nothing newer is known of the other nodes yet.
    Marked(Time),
    /// Likewise, and no other node would take over.
    Blocked(Time),
    /// It is to announce nothing.
    Draining,
}

/// A node's turn in a rollout. It lasts until the node is back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub target: SessionSettings,
    /// Whether the node had a session when its turn began.
    pub costs_sessions: bool,
}

/// Where the recovery stands after every router node has lost its label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Relabelling {
    #[default]
    No,
    NoRouters,
    /// The first node is back, and others may follow until then.
    Until(Time),
}

/// Where the restart of OVN stands that our patch of the network operator causes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OvnRestart {
    #[default]
    NotSeen,
    AwaitsPatch,
    /// The patch was seen at this time, and the restart has not begun.
    Expected(Time),
    Running,
    Over,
}
