//! Kubernetes labels.

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// Whether all of `selector`'s labels are among `labels`.
pub fn selects(selector: &Labels, labels: &Labels) -> bool {
    selector
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
}

/// Both sets of labels. Where they share a key, `top` wins.
pub fn overlay(base: &Labels, top: &Labels) -> Labels {
    let mut labels = base.clone();
    labels.extend(top.clone());
    labels
}
