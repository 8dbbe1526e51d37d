//! What the writer of a Route Server or a Cloud Router has to say, beyond its peers and failures.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Reason;
use crate::{
    cloud::{
        PeerId,
        gcp::{SpokeName, SpokeState},
    },
    cluster::NodeName,
    text::few,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WriterNote {
    /// Azure works on this peering of ours, and `queued` more writes follow.
    Writing {
        peering: PeerId,
        is_deletion: bool,
        queued: usize,
    },
    /// Azure works on someone else's peering, or on the Route Server itself.
    AwaitingOthers(Option<PeerId>),
    RemovingFailed(PeerId),
    /// A spoke of ours is not active.
    Spoke {
        name: SpokeName,
        state: SpokeState,
        reason: Option<String>,
    },
    LeavingSpoke(SpokeName),
    /// It has peers, and is in no spoke.
    LacksSeat(NodeName),
    SeatedElsewhere(NodeName, SpokeName),
    SiteToSiteDiffers(Vec<SpokeName>),
    SiteToSiteNeedsAsns,
}

impl WriterNote {
    pub(super) fn reason(&self) -> Reason {
        match self {
            Self::Spoke {
                state: SpokeState::Failed | SpokeState::Obsolete,
                ..
            } => Reason::CloudReconcileFailed,
            Self::Writing { .. }
            | Self::AwaitingOthers(_)
            | Self::RemovingFailed(_)
            | Self::Spoke { .. }
            | Self::LeavingSpoke(_)
            | Self::LacksSeat(_) => Reason::PeersPending,
            Self::SeatedElsewhere(..) => Reason::PeerOwnedElsewhere,
            Self::SiteToSiteDiffers(_) | Self::SiteToSiteNeedsAsns => Reason::Reconciled,
        }
    }

    /// Whether some node waits to be in an active spoke, without which it has no session.
    pub(crate) fn awaits_a_spoke(&self) -> bool {
        matches!(
            self,
            Self::LacksSeat(_)
                | Self::Spoke {
                    state: SpokeState::Inactive | SpokeState::Creating,
                    ..
                }
        )
    }

    /// Whether it is only a warning, and no bar to Ready.
    pub(crate) fn is_a_warning(&self) -> bool {
        self.reason() == Reason::Reconciled
    }
}

impl fmt::Display for WriterNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Writing { peering, is_deletion, queued } => {
                let verb = if *is_deletion { "deleting" } else { "writing" };
                write!(f, "Azure is {verb} peering {peering}, which takes minutes. Writes still to follow, one at a time: {queued}.")
            }
            Self::AwaitingOthers(Some(peering)) => write!(f, "Waiting for someone else's write of peering {peering} to end."),
            Self::AwaitingOthers(None) => f.write_str("Waiting for an update of the Route Server to end."),
            Self::RemovingFailed(peering) => write!(f, "Removing the failed peering {peering}."),
            Self::Spoke { name, state, reason } => {
                let reason = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
                let remedy = match state {
                    SpokeState::Inactive => "Have the hub's owner accept it.",
                    SpokeState::Failed | SpokeState::Obsolete => "Its nodes are seated anew unless they have peers. If they have, delete the spoke.",
                    SpokeState::Active | SpokeState::Creating | SpokeState::Updating | SpokeState::Deleting => "That takes minutes.",
                };
                write!(f, "Spoke {name} is {state}{reason}. {remedy}")
            }
            Self::LeavingSpoke(name) => write!(f, "Taking former router nodes out of spoke {name}."),
            Self::LacksSeat(node) => write!(f, "Waiting for {node} to be in a spoke."),
            Self::SeatedElsewhere(node, spoke) => write!(f, "{node} is in spoke {spoke}, which is not ours. Check spec.gcp.ncc, and if that is right, take the node out of that spoke."),
            Self::SiteToSiteDiffers(spokes) => write!(
                f,
                "Warning: siteToSiteDataTransfer is fixed when a spoke is made, and differs from the spec on {}. Match the spec to it, or delete those spokes, which ends their sessions.",
                few(spokes, ", ")
            ),
            Self::SiteToSiteNeedsAsns => f.write_str("Warning: site-to-site transfer needs another ASN for each spoke, and all have the local ASN. Use at most 8 router nodes, or turn it off."),
        }
    }
}
