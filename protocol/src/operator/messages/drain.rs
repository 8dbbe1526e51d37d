//! What is said of draining a router node.

use serde::{Deserialize, Serialize};

use crate::cluster::{DrainMark, NodeName};

/// Where a router node stands, for `status` and the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::EnumIter, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DrainState {
    /// It is not to be drained.
    Active,
    /// It is marked, and announces until another node is seen to.
    Waiting,
    /// Its FRRConfigurations, or OVN's copies of them, have yet to change.
    Draining,
    Drained,
}

/// A decision about one node, for the Events and the history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DrainDecision {
    Drain {
        mark: DrainMark,
        cover: NodeName,
    },
    /// No other node would take over.
    Wait(DrainMark),
    /// Its mark has gone.
    Undrain,
    /// It is still marked, but no other node announces any more.
    Cancel,
}

impl DrainDecision {
    pub fn event_reason(&self) -> &'static str {
        match self {
            Self::Drain { .. } => "NodeDrained",
            Self::Wait(_) => "DrainBlocked",
            Self::Undrain => "NodeUndrained",
            Self::Cancel => "DrainCancelled",
        }
    }

    pub fn is_a_warning(&self) -> bool {
        matches!(self, Self::Wait(_) | Self::Cancel)
    }

    pub fn describe(&self, node: &NodeName) -> String {
        match self {
            Self::Drain { mark, cover } => {
                format!("Draining {node}, because it is {mark}. {cover} announces every network.")
            }
            Self::Wait(mark) => format!(
                "{node} is {mark}, and is not drained until another node is seen to announce every network."
            ),
            Self::Undrain => {
                format!("{node} announces again, because it is no longer marked to be drained.")
            }
            Self::Cancel => format!(
                "{node} announces again though it is marked to be drained, because no other node does."
            ),
        }
    }
}
