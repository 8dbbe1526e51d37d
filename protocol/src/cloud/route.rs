//! What the cloud does with the prefixes that the nodes announce.

use std::{collections::BTreeMap, net::Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::ids::{RouteServerId, RouteTableId};

/// The most prefixes that a route server of every supported cloud takes.
pub const ROUTES_PER_SERVER: usize = 100;

pub type Routes = BTreeMap<IpNet, Route>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    /// It is in these route tables, by way of a peer of ours.
    Installed {
        next_hop: Option<Ipv4Addr>,
        tables: Vec<RouteTableId>,
    },
    Rejected {
        table: RouteTableId,
        reason: String,
    },
    /// The route server propagates to no route table.
    NotPropagated(RouteServerId),
    /// It was learned from us, and is in no route table yet.
    Learned,
    /// The installed route goes to this next hop, which is someone else's.
    Elsewhere(Option<Ipv4Addr>),
}
