//! Conditions and their reasons. docs/status.md explains each.

use serde::{Deserialize, Serialize};

use crate::api::Names;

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
    Routes,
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
            Self::Routes => "RoutesInstalled",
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
pub(crate) enum Standing {
    Holds,
    /// Cannot be known, and is no bar.
    Waived,
    /// Not known yet.
    Awaited,
    Underway,
    /// A prerequisite is missing.
    Lacking,
    Broken,
}

impl Standing {
    pub fn phase(self) -> Phase {
        match self {
            Self::Holds | Self::Waived => Phase::Ready,
            Self::Awaited | Self::Underway => Phase::Configuring,
            Self::Lacking => Phase::Pending,
            Self::Broken => Phase::Degraded,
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
    NotObservable,
    Observing,
    Applying,
    WaitingForOVN,
    Deleting,
    RolloutInProgress,
    NodesIncomplete,
    PeersPending,
    SessionNotEstablished,
    RouteMissing,
    NoSessions,
    WaitingForFRR,
    WaitingForConfig,
    NoRouterNodes,
    NamespaceNotReady,
    Paused,
    RoutingCRsExist,
    InvalidName,
    PlatformNotSupported,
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

    pub(crate) fn standing(self) -> Standing {
        use Reason::*;
        match self {
            AsExpected | Patched | Ready | Discovered | Applied | Complete | Reconciled
            | Established | Created | Installed => Standing::Holds,
            NotObservable | RoutingCRsExist => Standing::Waived,
            Observing | Applying | WaitingForOVN => Standing::Awaited,
            Deleting
            | RolloutInProgress
            | NodesIncomplete
            | PeersPending
            | SessionNotEstablished
            | RouteMissing
            | NoSessions => Standing::Underway,
            WaitingForFRR
            | WaitingForConfig
            | WaitingForCloudCredentials
            | NoRouterNodes
            | NamespaceNotReady
            | Paused => Standing::Lacking,
            InvalidName
            | PlatformNotSupported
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
            | RAFailed => Standing::Broken,
        }
    }
}
