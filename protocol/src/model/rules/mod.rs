//! What frr-k8s and OVN-Kubernetes accept, refuse and generate, as pure functions.
//!
//! The model in virtual time, the sandbox's stand-ins and its packet lab all follow these rules. The operator's own
//! decisions never call them, so that a mistake in one cannot hide the same mistake in the other.

pub mod advertisement;
pub mod frr_spec;
pub mod merge;
pub mod session_states;

use crate::{
    cluster::NodeName,
    labels::{HOSTNAME_LABEL, Labels},
};

/// A node, as far as selectors care.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelledNode {
    pub name: NodeName,
    pub labels: Labels,
}

impl LabelledNode {
    /// Adds the hostname label if it is missing, as the kubelet would.
    pub fn new(name: &str, mut labels: Labels) -> Self {
        labels
            .entry(HOSTNAME_LABEL.to_owned())
            .or_insert_with(|| name.to_owned());
        Self {
            name: name.into(),
            labels,
        }
    }
}
