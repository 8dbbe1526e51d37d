//! What `VMHostRoutesConfigured` says. None of it bars Ready, since the subnet's route reaches a VM
//! that has no host route.

use std::{
    fmt::{self, Display, Formatter},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::{Cause, Finding, Reason};
use crate::{api::HOST_ROUTES, cloud::ROUTES_PER_SERVER, cluster::NodeName, text::few};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostRouteCause {
    Routed(usize),
    /// So many addresses have no host route. The next three say why.
    Unrouted(usize),
    NoRoom,
    /// The first few nodes that run such a VM, and whether there are more.
    SilentNodes(Vec<NodeName>, bool),
    Contested(Vec<IpAddr>),
    /// So many VMs are not running, or have no address in the network.
    Waiting(usize),
    NoKubeVirt,
    NotDecided,
    NotAdvertised,
    Paused,
    /// What cannot be read, and why.
    Unreadable(String),
    WriteFailed(String),
    BadAnnotation(String),
    NeedsV1beta1,
    Layer3,
}

impl HostRouteCause {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Routed(_) | Self::NoKubeVirt => Reason::Reconciled,
            Self::Waiting(_) | Self::NotDecided | Self::NotAdvertised => {
                Reason::WaitingForVMAddresses
            }
            Self::Unrouted(_)
            | Self::NoRoom
            | Self::SilentNodes(..)
            | Self::Contested(_)
            | Self::Paused => Reason::VMHostRoutesIncomplete,
            Self::Unreadable(_) => Reason::VMIAPIUnavailable,
            Self::WriteFailed(_) | Self::BadAnnotation(_) | Self::NeedsV1beta1 | Self::Layer3 => {
                Reason::VMHostRoutesFailed
            }
        }
    }

    /// Whether it makes the condition False.
    pub fn is_a_problem(&self) -> bool {
        self.reason().severity() == super::reason::Severity::Advisory
    }
}

impl From<HostRouteCause> for Finding {
    fn from(cause: HostRouteCause) -> Self {
        Cause::HostRoutes(cause).into()
    }
}

impl Display for HostRouteCause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Routed(count) => write!(f, "Addresses with a host route: {count}."),
            Self::Unrouted(count) => write!(
                f,
                "Addresses without a host route, which are reached by the subnet's route: {count}."
            ),
            Self::NoRoom => write!(
                f,
                "The budget is {ROUTES_PER_SERVER} routes, as many as a route server on AWS takes, and the rest are taken or kept for subnets."
            ),
            Self::SilentNodes(nodes, has_more) => write!(
                f,
                "VMs run on nodes that announce none, because they are not routers, are drained or are taking new BGP settings: {}{}.",
                few(nodes, ", "),
                if *has_more { " and more" } else { "" }
            ),
            Self::Contested(addresses) => write!(
                f,
                "More than one VM claims {}, so none gets a route for it.",
                few(addresses, ", ")
            ),
            Self::Waiting(count) => write!(
                f,
                "VMs that are not running, or have no address in the network yet: {count}."
            ),
            Self::NoKubeVirt => {
                f.write_str("KubeVirt is not installed. Host routes begin once it is.")
            }
            Self::NotDecided => {
                f.write_str("Still reading the VMs, the nodes and the route server's routes.")
            }
            Self::NotAdvertised => {
                f.write_str("Host routes wait for the network to be advertised.")
            }
            Self::Paused => {
                f.write_str("The routing is paused, so host routes do not follow the VMs.")
            }
            Self::Unreadable(what) => write!(
                f,
                "Host routes stay as they are, because the operator cannot read {what}"
            ),
            Self::WriteFailed(why) => write!(f, "Cannot write {why}"),
            Self::BadAnnotation(value) => write!(
                f,
                "{HOST_ROUTES} is {value:?}, and must be true or false. Host routes stay as they are."
            ),
            Self::NeedsV1beta1 => write!(
                f,
                "{HOST_ROUTES} is ignored, because host routes need the API version v1beta1."
            ),
            Self::Layer3 => write!(
                f,
                "{HOST_ROUTES} is ignored, because each router announces its own part of a Layer3 network already."
            ),
        }
    }
}
