//! Everything that a step of the config machine may look at.

mod cloud;
mod facts;
mod memory;
mod resource;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use cloud::CloudState;
pub(super) use facts::ClusterFacts;
pub(super) use memory::{GroupMemory, Memory};
pub(super) use resource::Resource;

use crate::{
    Time,
    api::Names,
    cluster::{frr::Stored, ovn::NetworkOperator},
    object::{Ledger, ObjectKey},
    operator::{messages::RoutingsReport, settings::Settings},
    runtime::Source,
};

/// Every FRRConfiguration that exists, by name.
pub(super) type FrrObjects = BTreeMap<String, Stored>;

pub(super) struct Observed<'a> {
    pub now: Time,
    pub settings: &'a Settings,
    pub ledger: &'a Ledger,
    pub facts: &'a ClusterFacts,
    pub frr_objects: &'a FrrObjects,
    pub network_operator: Option<&'a NetworkOperator>,
    pub cloud: &'a CloudState,
    pub routings: &'a RoutingsReport,
    pub memory: &'a Memory,
    /// The objects that the last decision had a wish about.
    pub wished: &'a BTreeSet<ObjectKey>,
}

impl Observed<'_> {
    pub fn names(&self) -> &'static Names {
        self.settings.api.names()
    }

    /// Whether every object of an owned kind is in the ledger, or the kind does not exist.
    pub fn is_known(&self, source: &Source) -> bool {
        self.ledger.availability(source.kind).is_known()
    }

    pub fn is_our_frr_object(&self, name: &str) -> bool {
        self.frr_objects
            .get(name)
            .is_some_and(|stored| stored.is_managed_by(self.names().manager))
    }

    pub fn has_our_frr_objects(&self) -> bool {
        self.frr_objects
            .values()
            .any(|stored| stored.is_managed_by(self.names().manager))
    }
}
