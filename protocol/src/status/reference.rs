//! What the conditions say of a network that `spec.networkRef` names.

use std::fmt::{self, Display, Formatter};

use super::{Cause, Finding, Reason};
use crate::{
    api::CudnName,
    cluster::{NodeName, network_ref::OPT_IN_LABEL, ovn::ADVERTISE_LABEL},
    object::Uid,
    text::few,
};

#[derive(Clone, Debug, PartialEq)]
pub enum ReferenceCause {
    NotFound(CudnName),
    Deleting(CudnName),
    Unsupported(CudnName),
    /// The shared RouteAdvertisements selects it, or the operator made it.
    AdvertisedAlready(CudnName),
    OptInRequired(CudnName, Uid),
    /// These other networks have a copy of its opt-in label.
    LabelCopied(Vec<CudnName>),
    /// This older routing names the same network.
    Duplicate(String),
    Unresolved,
    /// Somebody else's RouteAdvertisements has the name that ours would have.
    NameTaken(String),
    Layer3Limits,
    /// These run pods of a Layer3 network, and are no routers.
    NodesNotAnnouncing(Vec<NodeName>),
    /// These router nodes run pods of a Layer3 network, and have no session.
    NodesCutOff(Vec<NodeName>),
}

impl ReferenceCause {
    pub(super) fn reason(&self) -> Reason {
        match self {
            Self::NotFound(_) => Reason::NetworkNotFound,
            Self::Deleting(_) => Reason::NetworkDeleting,
            Self::Unsupported(_) => Reason::UnsupportedNetwork,
            Self::AdvertisedAlready(_) => Reason::ConflictingAdvertisement,
            Self::OptInRequired(..) => Reason::OptInRequired,
            Self::LabelCopied(_) => Reason::ConflictingSelector,
            Self::Duplicate(_) => Reason::DuplicateNetwork,
            Self::Unresolved => Reason::NetworkUnresolved,
            Self::NameTaken(_) => Reason::RAFailed,
            Self::Layer3Limits => Reason::Resolved,
            Self::NodesNotAnnouncing(_) | Self::NodesCutOff(_) => Reason::NodeNotAnnouncing,
        }
    }
}

impl From<ReferenceCause> for Cause {
    fn from(cause: ReferenceCause) -> Self {
        Self::Reference(cause)
    }
}

impl From<ReferenceCause> for Finding {
    fn from(cause: ReferenceCause) -> Self {
        Cause::from(cause).into()
    }
}

impl Display for ReferenceCause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound(name) => write!(f, "There is no ClusterUserDefinedNetwork named {name}. Create it, or delete this routing."),
            Self::Deleting(name) => write!(f, "{name} is being deleted. If it is advertised, it stays so until it is gone."),
            Self::Unsupported(name) => write!(f, "{name} is not a primary Layer2 or Layer3 network, and no other kind can be advertised."),
            Self::AdvertisedAlready(name) => write!(f, "{name} has the label {ADVERTISE_LABEL}=true, or was made for a routing with spec.network. Remove that label, or delete this routing."),
            Self::OptInRequired(name, uid) => write!(f, "{name} has not opted in. Run `oc label --overwrite clusteruserdefinednetwork {name} {OPT_IN_LABEL}={uid}`."),
            Self::LabelCopied(others) => write!(
                f,
                "The network's label {OPT_IN_LABEL} is also on {}, and OVN advertises whatever has it. Remove it there; a network that is advertised already stays so.",
                few(others, ", ")
            ),
            Self::Duplicate(holder) => write!(f, "Routing {holder} advertises the network. Delete this routing."),
            Self::Unresolved => f.write_str("The network is not advertised. See NetworkResolved."),
            Self::NameTaken(name) => write!(f, "RouteAdvertisements {name} was not created by peerkeeper, and has the name that this network needs. Have its owner rename it."),
            Self::Layer3Limits => f.write_str(
                "It is a Layer3 network, so each router node announces only its own part of it, at the cost of one route each. Pods on other nodes cannot be reached, and no node takes over while a router is down or takes new BGP settings.",
            ),
            Self::NodesCutOff(nodes) => write!(
                f,
                "Its pods on {} cannot be reached, because no session is up there and no other node announces that part of a Layer3 network. See the configuration's status.",
                few(nodes, ", ")
            ),
            Self::NodesNotAnnouncing(nodes) => write!(
                f,
                "Its pods on {} cannot be reached, because only router nodes announce their part of a Layer3 network. Move the pods, or make those nodes routers.",
                few(nodes, ", ")
            ),
        }
    }
}
