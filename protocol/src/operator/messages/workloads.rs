//! What the workload index hears.

use serde::{Deserialize, Serialize};

use crate::{
    cluster::{Fact, Selector},
    object::ObjectKey,
    runtime::{Observed, Slot},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkloadsEvent {
    /// A pod or a namespace.
    Observed(Observed<Fact>),
    /// How a referenced network picks its namespaces. `None`: it is no longer referenced.
    Selector(ObjectKey, Option<Selector>),
}

impl WorkloadsEvent {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::Observed(observed) => observed.slot(),
            Self::Selector(network, _) => Slot::per("selector", network.as_str()),
        }
    }
}
