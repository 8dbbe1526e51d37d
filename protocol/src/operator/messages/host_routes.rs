//! What the host-routes machine hears, and what it reports.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{Fact, NodeName, Selector, frr::Wanted},
    object::{News, ObjectKey, Uid},
    runtime::{Observed, Slot},
};

/// Host routes stop being added while a route server has only this many routes to spare.
const KEPT_FOR_SUBNETS: usize = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HostRoutesEvent {
    /// Only of the FRRConfigurations that are named as its own are.
    News(News),
    /// A VM or a namespace.
    Observed(Observed<Fact>),
    /// Only journals of format 1 have `None`, which forbade every change.
    Routings(Option<HostRoutings>),
    Speakers(Speakers),
    /// `None`: it is not known.
    Room(Option<Room>),
}

impl HostRoutesEvent {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::News(news) => news.slot(),
            Self::Observed(observed) => observed.slot(),
            Self::Routings(_) => Slot::new("routings"),
            Self::Speakers(_) => Slot::new("speakers"),
            Self::Room(_) => Slot::new("room"),
        }
    }
}

/// Every routing that is to have host routes.
pub type HostRoutings = BTreeMap<ObjectKey, HostRouting>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostRouting {
    pub uid: Uid,
    pub namespaces: Selector,
    pub subnets: Vec<IpNet>,
    pub mode: HostRouteMode,
}

/// In every mode, a route goes when its node may no longer announce it, or a subnet needs its place.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostRouteMode {
    /// The routes follow the VMs.
    Follow,
    /// The routes stay as they are.
    Hold,
    /// Likewise, and an object that is gone is not made again.
    Paused,
}

/// Every router node.
pub type Speakers = BTreeMap<NodeName, Speaker>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speaker {
    pub hostname: String,
    /// The settings of its sessions, for this node alone. `None` while it is to announce nothing.
    pub sessions: Option<Wanted>,
}

/// How many routes a route server can hold beside the subnets and other speakers' routes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Room(pub usize);

impl Room {
    /// The number of host routes at which no more are added.
    pub fn growth_limit(self) -> usize {
        self.0.saturating_sub(KEPT_FOR_SUBNETS)
    }
}

/// The answer to [`HostRoutesEvent::Room`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoomTaken {
    pub room: Option<Room>,
    /// The most host routes that there are, or can come to be in that room.
    pub most: usize,
}
