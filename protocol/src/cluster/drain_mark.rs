//! The marks on a Node that ask for it to be drained.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::api::DRAIN;

/// The cluster autoscaler and Karpenter taint a node before they delete it. Karpenter renamed its
/// taint in 1.0.
const DELETION_TAINTS: [&str; 3] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DrainMark {
    Annotated,
    Cordoned,
    Tainted,
}

impl DrainMark {
    /// `annotation` is the value of [`DRAIN`], if the node has a good one.
    pub(super) fn of<'a>(
        annotation: Option<bool>,
        is_unschedulable: bool,
        mut taints: impl Iterator<Item = &'a str>,
    ) -> Option<Self> {
        match annotation {
            Some(true) => Some(Self::Annotated),
            Some(false) => None,
            None if is_unschedulable => Some(Self::Cordoned),
            None => taints
                .any(|key| DELETION_TAINTS.contains(&key))
                .then_some(Self::Tainted),
        }
    }
}

impl fmt::Display for DrainMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Annotated => write!(f, "annotated {DRAIN}=true"),
            Self::Cordoned => f.write_str("cordoned"),
            Self::Tainted => f.write_str("tainted for deletion"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::{Fact, Node};

    fn node(annotation: Option<&str>, spec: Value) -> Node {
        let annotations = annotation.map(|value| json!({DRAIN: value}));
        let text = json!({"metadata": {"annotations": annotations}, "spec": spec}).to_string();
        match Fact::node(&text).unwrap() {
            Some(Fact::Node(node)) => (*node).clone(),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_cordon_the_annotation_and_a_deletion_taint_are_marks_and_other_taints_are_not() {
        let tainted = |key| node(None, json!({"taints": [{"key": key}]})).drain_mark;
        assert_eq!(tainted("karpenter.sh/disrupted"), Some(DrainMark::Tainted));
        assert_eq!(tainted("DeletionCandidateOfClusterAutoscaler"), None);
        let cordoned = node(None, json!({"unschedulable": true}));
        assert_eq!(cordoned.drain_mark, Some(DrainMark::Cordoned));
        let annotated = node(Some("True"), json!({}));
        assert_eq!(annotated.drain_mark, Some(DrainMark::Annotated));
    }

    #[test]
    fn false_opts_out_and_a_bad_value_does_not() {
        let cordoned = |value| node(Some(value), json!({"unschedulable": true}));
        assert_eq!(cordoned("false").drain_mark, None);
        assert_eq!(cordoned("no").drain_mark, Some(DrainMark::Cordoned));
        assert_eq!(cordoned("no").bad_drain_value.as_deref(), Some("no"));
    }
}
