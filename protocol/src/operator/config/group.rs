//! A group: the router nodes that share their neighbors, and so one FRRConfiguration.

use super::router_node::{RouterNode, Routers};
use crate::{cloud::Zone, cluster::frr::Wanted, labels::selects};

#[derive(Clone, Debug)]
pub(super) struct Group {
    /// The name of its FRRConfiguration.
    pub name: String,
    /// `None` for a declared group, or in a cloud that is not zonal.
    pub zone: Option<Zone>,
    pub wanted: Wanted,
    /// Its objects are to be left as they are.
    pub held: bool,
}

/// Whether the object holds this group's new settings during a rollout.
pub(super) fn is_next_of(group: &str, object: &str) -> bool {
    let suffix = object.strip_prefix(group);
    suffix.is_some_and(|suffix| suffix.starts_with("-next-"))
}

impl Group {
    pub fn selects(&self, router: &RouterNode) -> bool {
        selects(&self.wanted.selector, &router.node.labels)
    }

    pub fn nodes<'a>(&'a self, routers: &'a Routers) -> impl Iterator<Item = &'a RouterNode> {
        routers.nodes.iter().filter(|router| self.selects(router))
    }

    /// The names that its nodes' new settings may have during a rollout. There is more than one only
    /// if the spec is edited again meanwhile.
    pub fn next_names(&self) -> impl Iterator<Item = String> {
        (1..).map(|number| format!("{}-next-{number}", self.name))
    }

    pub fn is_next(&self, object: &str) -> bool {
        is_next_of(&self.name, object)
    }

    pub fn owns(&self, object: &str) -> bool {
        object == self.name || self.is_next(object)
    }
}
