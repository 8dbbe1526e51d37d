//! Everything that a condition can say, as data. Nothing in it changes unless the matter does.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::{HostRouteCause, ReferenceCause, WriterNote, reason::Reason};
use crate::{
    api::{Invalid, NetworkName, RangeWarning},
    bgp::{Asn, Liveness},
    cloud::{
        Defect, Failure, FailureKind, InstanceId, Location, PeerId, PeerSetId, Provider, Route,
        RouteServerId, RouteTableId, SubnetId, Zone,
    },
    cluster::{NodeName, ovn::Reserved},
    labels::Labels,
    object::ObjectKey,
};

/// Why a router node is kept out of the peering.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Ineligible {
    NoAddress,
    NoZone,
    NoProviderId,
    NoInstance(InstanceId),
    Terminated(InstanceId),
    /// Its one address is on no interface of its instance that forwards.
    AddressNotForwarding(Ipv4Addr),
    /// Of its several addresses, none is its primary interface's.
    NoPrimaryAddress,
    NoEndpoint(Zone),
    /// Its zone has endpoints, but in other subnets.
    NoEndpointInSubnet(SubnetId),
    /// Two declared groups select it, and give this neighbor different settings.
    GroupsClash(IpAddr),
}

/// Why a node that runs a network's pod drops that pod's packets.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum NotForwarding {
    Pending,
    Failed(Failure),
    /// No selector names it, and nodes are not made to forward for their pods' sake.
    NotSelected,
    Ineligible(Ineligible),
}

/// A limit of the cloud that the spec would exceed.
#[derive(Clone, Debug, PartialEq)]
pub enum Quota {
    PeersPerSet {
        set: PeerSetId,
        peers: usize,
        limit: usize,
    },
    PeersPerPrefix {
        server: RouteServerId,
        peers: usize,
        limit: usize,
    },
    Routes {
        limit: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Overlapped {
    Routing(String),
    Network(String),
    Reserved(Reserved),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The condition holds, for this reason.
    Fine(Reason),
    /// Nothing has been read of this yet; with the cause, if reading fails.
    NotRead(&'static str, Option<String>),
    Paused,
    /// The API server does not take a write, under this reason.
    WriteFailed(Reason, ObjectKey, String),
    Applying(Vec<String>),

    InvalidName,
    InvalidSpec(Invalid),
    NoNetworkOperator,
    NoFrrPod {
        unmanaged: bool,
    },
    PodsUnreadable(String),
    NotServed(Reason, &'static str),
    NoClusterId,
    LocationChanged(Location),
    Discovery(Failure),
    ServersMissing(Vec<RouteServerId>),
    RouterUnusable(Provider, RouteServerId, Defect),
    SameAsn(Asn),
    ClashingGroups {
        first: usize,
        second: usize,
        node: NodeName,
        neighbor: IpAddr,
    },
    SelectorHeld,
    /// `moving` have new settings and are not back yet. `waiting` still have the old ones.
    Rollout {
        moving: Vec<NodeName>,
        waiting: Vec<NodeName>,
    },
    /// No other node would carry the traffic of these.
    RolloutUncovered(Vec<NodeName>),
    RolloutUnobservable,
    /// Each node has this FRRConfiguration, which we may not change and the new settings clash with.
    ClashingObjects(Vec<(NodeName, String)>),
    NotLoaded(Vec<NodeName>),
    OvnRestarting,
    /// An annotation of the configuration has this value, which is neither true nor false.
    BadAnnotation(&'static str, String),
    BadHoldTime(String),
    /// Each node has this value in its drain annotation.
    BadDrainValues(Vec<(NodeName, String)>),
    Drained(Vec<NodeName>),
    /// These are marked to be drained, and no other node would take over.
    DrainBlocked(Vec<NodeName>),
    /// These are marked to be drained, and their FRRConfigurations may not be changed.
    DrainHeld(Vec<NodeName>),
    Draining(Vec<NodeName>),
    ReloadFailed(Vec<(NodeName, String)>),
    /// No node has these labels and is in a group.
    NoRouterNodes(Labels),
    /// The Machine of every router node is being deleted.
    AllRoutersDeparting,
    Ungrouped(Vec<NodeName>),
    Ineligible(Vec<(NodeName, Ineligible)>),
    CallFailed(Failure, Vec<String>),
    PeersOwnedElsewhere(Provider, Vec<(NodeName, PeerId, String)>),
    PeersFailed(Provider, Vec<NodeName>),
    PeersPending(Vec<NodeName>),
    ForwardingPending(Provider, Vec<NodeName>),
    Writer(WriterNote),
    /// The spec asks for BFD, which this cloud's router lacks.
    NoBfd(Provider),
    LacksNestedVirtualization(Vec<NodeName>),
    RestartFailed(NodeName, Failure),
    Replacing(Vec<NodeName>),
    Removing(Vec<Ipv4Addr>),
    /// The cloud has left the spec, and what replaces it is not in place.
    PeersKept,
    Quota(Vec<Quota>),
    /// Sessions that are down though their peers are available. `reloading`: we have just changed their configuration.
    SessionsDown {
        down: Vec<(NodeName, IpAddr)>,
        provider: Option<Provider>,
        liveness: Liveness,
        reloading: bool,
    },
    SessionsAwaited(Vec<(NodeName, IpAddr)>),
    NodesNotReady(Vec<NodeName>),
    NoSessionExpected,
    NoSessionSource,
    RoutingsRemain(Vec<String>, usize),
    CleaningUp,
    Released,

    NoConfiguration,
    NotApplied,
    InvalidNetwork(Invalid),
    DoubtfulRange(RangeWarning),
    Duplicate(NetworkName, String),
    /// Likewise, but it has the same subnets, so it takes the network over when that routing goes.
    Twin(NetworkName, String),
    Overlap(IpNet, IpNet, Overlapped),
    NoNamespace(NetworkName),
    Immutable(String, Vec<IpNet>),
    NetworkRefused(String),
    NetworkTerminating(String),
    AdvertisementRefused(String),
    AwaitingOvn(String),
    NoSessions,
    RouteMissing(IpNet, Option<Route>),
    RoutesUnreadable(Failure),
    /// The prefix is installed in other tables, but not in these.
    RouteRejected(IpNet, Vec<(RouteTableId, String)>),
    /// No neighbor is of this subnet's family, and the network has no other subnet that one is of.
    NoNeighbor(IpNet),
    /// Likewise, but the other subnet can be announced.
    SubnetNotRouted(IpNet),
    /// The advertisement selects every FRRConfiguration, for the sake of these.
    WideAdvertisement(Vec<String>),
    NodesNotForwarding(Vec<(NodeName, NotForwarding)>),
    /// The first few pods, and whether there are more.
    UsedByPods(Vec<String>, bool),
    HandingOver(String),
    NoCloud,
    NoIpv4Subnet,
    NetworkInUse(String, Option<String>),
    /// Host routes have to be withdrawn before the route server can take a new network.
    AwaitingRoom,
    Reference(ReferenceCause),
    HostRoutes(HostRouteCause),
}

impl Cause {
    /// The cause that names these items, unless there are none.
    pub(crate) fn naming<T>(
        items: impl IntoIterator<Item = T>,
        cause: impl FnOnce(Vec<T>) -> Self,
    ) -> Option<Self> {
        let items: Vec<T> = items.into_iter().collect();
        (!items.is_empty()).then(|| cause(items))
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Fine(reason) | Self::WriteFailed(reason, ..) | Self::NotServed(reason, _) => {
                *reason
            }
            Self::NotRead(..) => Reason::Observing,
            Self::Paused => Reason::Paused,
            Self::Applying(_) => Reason::Applying,
            Self::InvalidName => Reason::InvalidName,
            Self::NoNetworkOperator => Reason::PatchFailed,
            Self::NoFrrPod { .. } => Reason::WaitingForFRR,
            Self::PodsUnreadable(_) => Reason::CheckFailed,
            Self::Discovery(failure) | Self::CallFailed(failure, _)
                if failure.kind() == FailureKind::NoCredentials =>
            {
                Reason::WaitingForCloudCredentials
            }
            Self::Discovery(failure) if failure.is_bad_credentials() => {
                Reason::CloudCredentialsInvalid
            }
            Self::RouterUnusable(_, _, Defect::NotProvisioned) => Reason::WaitingForRouteServer,
            Self::Writer(note) => note.reason(),
            Self::Discovery(_)
            | Self::RouterUnusable(..)
            | Self::NoClusterId
            | Self::LocationChanged(_) => Reason::CloudDiscoveryFailed,
            Self::ServersMissing(_) => Reason::RouteServerNotFound,
            Self::InvalidSpec(_) | Self::SameAsn(_) | Self::ClashingGroups { .. } => {
                Reason::ApplyFailed
            }
            Self::Rollout { .. } | Self::RolloutUncovered(_) | Self::RolloutUnobservable => {
                Reason::RolloutInProgress
            }
            Self::ClashingObjects(_) => Reason::ApplyFailed,
            Self::NotLoaded(_) | Self::AwaitingRoom => Reason::Applying,
            Self::Reference(cause) => cause.reason(),
            Self::HostRoutes(cause) => cause.reason(),
            Self::OvnRestarting => Reason::WaitingForOVN,
            Self::RouteRejected(..) | Self::SubnetNotRouted(_) => Reason::Installed,
            Self::NoNeighbor(_) => Reason::NoNeighborForFamily,
            Self::WideAdvertisement(_) | Self::DoubtfulRange(_) => Reason::Created,
            Self::NodesNotForwarding(_) => Reason::NodeNotForwarding,
            Self::UsedByPods(..) => Reason::NetworkInUse,
            Self::ReloadFailed(_) => Reason::ReloadFailed,
            Self::NoRouterNodes(_) | Self::AllRoutersDeparting | Self::SelectorHeld => {
                Reason::NoRouterNodes
            }
            Self::Ungrouped(_) => Reason::Complete,
            Self::Ineligible(_) => Reason::NodesIncomplete,
            Self::CallFailed(..) | Self::PeersFailed(..) => Reason::CloudReconcileFailed,
            Self::PeersOwnedElsewhere(..) => Reason::PeerOwnedElsewhere,
            Self::PeersPending(_)
            | Self::ForwardingPending(..)
            | Self::Replacing(_)
            | Self::Removing(_)
            | Self::PeersKept => Reason::PeersPending,
            Self::Quota(_)
            | Self::NoBfd(_)
            | Self::LacksNestedVirtualization(_)
            | Self::RestartFailed(..) => Reason::Reconciled,
            // These are only remarks, which follow the cause that gives a condition its reason.
            Self::BadAnnotation(..)
            | Self::BadHoldTime(_)
            | Self::BadDrainValues(_)
            | Self::Drained(_)
            | Self::Draining(_)
            | Self::DrainHeld(_)
            | Self::DrainBlocked(_) => Reason::AsExpected,
            Self::SessionsDown { .. }
            | Self::SessionsAwaited(_)
            | Self::NodesNotReady(_)
            | Self::NoSessionExpected => Reason::SessionNotEstablished,
            Self::NoSessionSource | Self::NoCloud | Self::NoIpv4Subnet => Reason::NotObservable,
            Self::RoutesUnreadable(failure) if failure.is_denied() => Reason::NotObservable,
            Self::RoutesUnreadable(_) => Reason::Observing,
            Self::RoutingsRemain(..) => Reason::RoutingCRsExist,
            Self::CleaningUp | Self::HandingOver(_) | Self::Released | Self::NetworkInUse(..) => {
                Reason::Deleting
            }
            Self::NoConfiguration | Self::NotApplied => Reason::WaitingForConfig,
            Self::InvalidNetwork(_) => Reason::InvalidNetwork,
            Self::Duplicate(..) | Self::Twin(..) => Reason::DuplicateNetwork,
            Self::Overlap(..) => Reason::SubnetOverlap,
            Self::NoNamespace(_) => Reason::NamespaceNotReady,
            Self::Immutable(..) => Reason::NetworkImmutable,
            Self::NetworkRefused(_) | Self::NetworkTerminating(_) => Reason::CUDNFailed,
            Self::AdvertisementRefused(_) => Reason::RAFailed,
            Self::AwaitingOvn(_) => Reason::WaitingForOVN,
            Self::NoSessions => Reason::NoSessions,
            Self::RouteMissing(..) => Reason::RouteMissing,
        }
    }

    /// Whether it is a failure, and not just progress, when the condition was True until now.
    pub(super) fn can_be_a_regression(&self) -> bool {
        matches!(
            self,
            Self::SessionsDown {
                reloading: false,
                ..
            } | Self::NoSessions
                | Self::NodesNotReady(_)
                | Self::RouteMissing(..)
        )
    }
}
