//! A write to the cloud, with the reason for it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    cloud::{Location, PeerId, PeerOptions, Write, aws::Intent},
    cluster::NodeName,
    text::few,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CloudWrite {
    #[serde(rename = "region")]
    pub location: Location,
    pub write: Write,
    pub why: WriteReason,
}

impl CloudWrite {
    /// What to make durable before sending it.
    pub fn intent(&self) -> Option<Intent> {
        match &self.write {
            Write::Aws(write) => write.intent(),
            // A name or a request ID makes these safe to repeat.
            Write::Azure(_) | Write::Gcp(_) => None,
        }
    }
}

/// The reason for a write, as `plan`, `history`, Events and the log give it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WriteReason {
    Forwards(NodeName),
    Missing(NodeName),
    Lost(NodeName, PeerId),
    Adopted(NodeName),
    Inherited(NodeName),
    Unwanted(Option<NodeName>),
    Failed(NodeName),
    /// It duplicates this peer, which is kept.
    Duplicate(PeerId),
    Replaced {
        node: NodeName,
        from: PeerOptions,
        to: PeerOptions,
    },
    NeedsSeat(NodeName),
    LeavesSpoke(Option<NodeName>),
    KeepsClaim,
    NestedVirtualization(NodeName),
    /// One write does the work of several.
    Several(Vec<WriteReason>),
}

impl FromIterator<Self> for WriteReason {
    fn from_iter<I: IntoIterator<Item = Self>>(reasons: I) -> Self {
        let mut reasons: Vec<Self> = reasons.into_iter().collect();
        reasons.dedup();
        match <[Self; 1]>::try_from(reasons) {
            Ok([only]) => only,
            Err(reasons) => Self::Several(reasons),
        }
    }
}

impl fmt::Display for WriteReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Forwards(node) => {
                write!(f, "{node} must forward traffic that is not addressed to it")
            }
            Self::Missing(node) => write!(f, "{node} has no peer there"),
            Self::Lost(node, peer) => write!(f, "{node} no longer has its peer {peer}"),
            Self::Adopted(node) => write!(f, "it is at the address of {node}, and nobody owns it"),
            Self::Inherited(node) => {
                write!(
                    f,
                    "this peer of {node} has the tag of the previous API version"
                )
            }
            Self::Unwanted(Some(node)) => {
                write!(f, "{node} should no longer peer there")
            }
            Self::Unwanted(None) => f.write_str("no router node that peers there has this address"),
            Self::Failed(node) => write!(f, "the cloud marked this peer of {node} as failed"),
            Self::Duplicate(kept) => write!(f, "it duplicates {kept}"),
            Self::Replaced { node, from, to } if from.asn != to.asn => {
                write!(f, "{node} moves from ASN {} to {}", from.asn, to.asn)
            }
            Self::Replaced { node, from, to } => {
                write!(
                    f,
                    "{node} moves from {} to {}, and peers cannot be edited",
                    from.liveness, to.liveness
                )
            }
            Self::NeedsSeat(node) => write!(f, "{node} must be in a spoke before it can peer"),
            Self::LeavesSpoke(Some(node)) => write!(f, "{node} has no peer that needs its seat"),
            Self::LeavesSpoke(None) => f.write_str("no router node has that seat"),
            Self::KeepsClaim => {
                f.write_str("once its peers are gone, nothing else shows that it is ours")
            }
            Self::NestedVirtualization(node) => {
                write!(f, "{node} is cordoned, and lacks nested virtualization")
            }
            Self::Several(reasons) => f.write_str(&few(reasons, "; ")),
        }
    }
}
