//! Kubernetes labels.

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// Whether all of `selector`'s labels are among `labels`.
pub fn selects(selector: &Labels, labels: &Labels) -> bool {
    selector
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
}
