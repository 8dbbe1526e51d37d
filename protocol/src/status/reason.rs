//! Conditions and their reasons. docs/status.md explains each.

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::{api::Names, object::ConditionStatus};

/// What a condition is about, in the order in which things are set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Topic {
    Patched,
    FrrRunning,
    Discovered,
    Applied,
    Inventory,
    Reconciled,
    Sessions,
    Network,
    Advertised,
    /// This and the next take the place of the last two, for a referenced network.
    Resolved,
    Accepted,
    Routes,
    Workloads,
    HostRoutes,
    DeletionBlocked,
}

impl Topic {
    pub fn condition(self, names: &Names) -> &'static str {
        match self {
            Self::Patched => "NetworkOperatorPatched",
            Self::FrrRunning => "FRRNamespaceReady",
            Self::Discovered => names.discovered,
            Self::Applied => "FRRConfigurationApplied",
            Self::Inventory => "CompleteNodeInventory",
            Self::Reconciled => names.reconciled,
            Self::Sessions => "BGPSessionsEstablished",
            Self::Network => names.network_created,
            Self::Advertised => "RouteAdvertisementsCreated",
            Self::Resolved => "NetworkResolved",
            Self::Accepted => "RouteAdvertisementsAccepted",
            Self::HostRoutes => "VMHostRoutesConfigured",
            Self::Routes => "RoutesInstalled",
            Self::Workloads => "WorkloadsForwarded",
            Self::DeletionBlocked => "DeletionBlocked",
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::EnumIter,
)]
pub enum Phase {
    Ready,
    Configuring,
    Pending,
    Degraded,
}

/// What a reason means for its condition and for the phase, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    Fine,
    /// It cannot be known, or does not bear on Ready.
    Ignored,
    /// It is False, and traffic flows all the same.
    Advisory,
    /// Traffic flows, and is going to stop unless somebody acts.
    AtRisk,
    /// Not known yet.
    Unknown,
    InProgress,
    /// A prerequisite is missing.
    Blocked,
    Failed,
}

impl Severity {
    pub fn bars_ready(self) -> bool {
        self > Self::AtRisk
    }

    pub fn is_a_problem(self) -> bool {
        self >= Self::AtRisk
    }

    pub fn status(self) -> ConditionStatus {
        match self {
            Self::Fine => ConditionStatus::True,
            Self::Ignored | Self::Unknown => ConditionStatus::Unknown,
            Self::Advisory | Self::AtRisk | Self::InProgress | Self::Blocked | Self::Failed => {
                ConditionStatus::False
            }
        }
    }

    pub fn phase(self) -> Phase {
        match self {
            Self::Fine | Self::Ignored | Self::Advisory | Self::AtRisk => Phase::Ready,
            Self::Unknown | Self::InProgress => Phase::Configuring,
            Self::Blocked => Phase::Pending,
            Self::Failed => Phase::Degraded,
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumIter, strum::IntoStaticStr,
)]
pub enum Reason {
    AsExpected,
    Patched,
    Ready,
    Discovered,
    Applied,
    Complete,
    Reconciled,
    Established,
    Created,
    Installed,
    Forwarded,
    NotObservable,
    Observing,
    Applying,
    WaitingForOVN,
    WaitingForRouteServer,
    Deleting,
    RolloutInProgress,
    NodesIncomplete,
    PeersPending,
    SessionNotEstablished,
    RouteMissing,
    NoSessions,
    NodeNotForwarding,
    NoNeighborForFamily,
    NetworkInUse,
    WaitingForFRR,
    WaitingForConfig,
    NoRouterNodes,
    NamespaceNotReady,
    Paused,
    RoutingCRsExist,
    InvalidName,
    PatchFailed,
    CheckFailed,
    CloudCredentialsInvalid,
    WaitingForCloudCredentials,
    RouteServerNotFound,
    CloudDiscoveryFailed,
    ApplyFailed,
    ReloadFailed,
    PeerOwnedElsewhere,
    CloudReconcileFailed,
    DuplicateNetwork,
    SubnetOverlap,
    InvalidNetwork,
    NetworkImmutable,
    CUDNFailed,
    RAFailed,
    Resolved,
    Accepted,
    NetworkNotFound,
    NetworkDeleting,
    UnsupportedNetwork,
    ConflictingAdvertisement,
    OptInRequired,
    ConflictingSelector,
    NetworkUnresolved,
    NodeNotAnnouncing,
    WaitingForVMAddresses,
    VMHostRoutesIncomplete,
    VMHostRoutesFailed,
    VMIAPIUnavailable,
}

impl Reason {
    /// As the API version spells it.
    pub fn spelt(self, names: &Names) -> &'static str {
        let own: &'static str = self.into();
        names
            .reasons
            .iter()
            .find(|(from, _)| *from == own)
            .map_or(own, |(_, to)| to)
    }

    /// The reason that the API version spells so.
    pub(crate) fn parse(names: &Names, spelling: &str) -> Option<Self> {
        Self::iter().find(|reason| reason.spelt(names) == spelling)
    }

    pub(crate) fn is_a_failure(self) -> bool {
        self.severity() == Severity::Failed
    }

    /// Whether only an edit of some manifest can end it.
    pub(crate) fn is_a_mistake(self) -> bool {
        use Reason::*;
        matches!(
            self,
            InvalidName
                | RouteServerNotFound
                | ApplyFailed
                | DuplicateNetwork
                | SubnetOverlap
                | InvalidNetwork
                | NetworkImmutable
                | NamespaceNotReady
                | NetworkNotFound
                | UnsupportedNetwork
                | ConflictingAdvertisement
                | OptInRequired
                | ConflictingSelector
        )
    }

    pub(crate) fn severity(self) -> Severity {
        use Reason::*;
        match self {
            AsExpected | Patched | Ready | Discovered | Applied | Complete | Reconciled
            | Established | Created | Installed | Forwarded | Resolved | Accepted => Severity::Fine,
            NotObservable | WaitingForVMAddresses => Severity::Ignored,
            RoutingCRsExist => Severity::AtRisk,
            VMHostRoutesIncomplete | VMHostRoutesFailed | VMIAPIUnavailable => Severity::Advisory,
            Observing | Applying | WaitingForOVN => Severity::Unknown,
            Deleting
            | RolloutInProgress
            | NodesIncomplete
            | WaitingForRouteServer
            | PeersPending
            | SessionNotEstablished
            | RouteMissing
            | NoSessions
            | NodeNotForwarding => Severity::InProgress,
            WaitingForFRR
            | WaitingForConfig
            | WaitingForCloudCredentials
            | NoRouterNodes
            | NamespaceNotReady
            | NoNeighborForFamily
            | NetworkInUse
            | NetworkUnresolved
            | Paused => Severity::Blocked,
            InvalidName
            | PatchFailed
            | CheckFailed
            | CloudCredentialsInvalid
            | RouteServerNotFound
            | CloudDiscoveryFailed
            | ApplyFailed
            | ReloadFailed
            | PeerOwnedElsewhere
            | CloudReconcileFailed
            | DuplicateNetwork
            | SubnetOverlap
            | InvalidNetwork
            | NetworkImmutable
            | CUDNFailed
            | RAFailed
            | NetworkNotFound
            | NetworkDeleting
            | UnsupportedNetwork
            | ConflictingAdvertisement
            | OptInRequired
            | ConflictingSelector
            | NodeNotAnnouncing => Severity::Failed,
        }
    }
}
