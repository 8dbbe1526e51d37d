//! Everything that a step of the networks machine may look at.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use crate::{
    ApiVersion, Time,
    api::NetworkName,
    cloud::{Route, Routes},
    cluster::ovn::Verdict,
    object::{Ledger, ObjectKey},
    operator::messages::{LastRead, PeeringSummary},
    runtime::Availability,
};

pub(super) struct Observed<'a> {
    pub now: Time,
    pub api: ApiVersion,
    pub ledger: &'a Ledger,
    pub catalog: &'a Catalog,
    pub namespaces: &'a Mentions,
    /// The routings of the API version that is not served.
    pub other_version: &'a Mentions,
    pub peering: &'a PeeringSummary,
    pub routes: &'a LastRead<Routes>,
    pub advertisement: &'a AdvertisementState,
    pub starting_until: Option<Time>,
}

pub(super) fn route<'a>(routes: &'a LastRead<Routes>, subnet: &IpNet) -> Option<&'a Route> {
    routes.value.as_ref()?.get(&subnet.trunc())
}

/// What the routings need to know of the RouteAdvertisements. Each of them is looked at again when
/// this changes, and only then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct AdvertisementState {
    /// What OVN says of it, if it is as wanted.
    pub verdict: Option<Verdict>,
    /// Why it cannot be written.
    #[serde(rename = "trouble")]
    pub failure: Option<String>,
    /// The last network is gone, and it is not yet confirmed gone too.
    #[serde(rename = "lingers")]
    pub awaits_deletion: bool,
}

/// Which network each object of one kind names.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Mentions {
    pub availability: Availability,
    #[serde(rename = "by")]
    networks: BTreeMap<ObjectKey, NetworkName>,
    counts: BTreeMap<NetworkName, usize>,
}

impl Mentions {
    pub fn is_empty(&self) -> bool {
        self.networks.is_empty()
    }

    pub fn contains(&self, network: &NetworkName) -> bool {
        self.counts.contains_key(network)
    }

    /// Returns the networks that are affected.
    pub fn set(&mut self, key: ObjectKey, network: Option<NetworkName>) -> Vec<NetworkName> {
        let before = self.networks.remove(&key);
        if let Some(before) = &before
            && let Some(count @ 2..) = self.counts.remove(before)
        {
            self.counts.insert(before.clone(), count - 1);
        }
        if let Some(network) = &network {
            *self.counts.entry(network.clone()).or_default() += 1;
            self.networks.insert(key, network.clone());
        }
        before.into_iter().chain(network).collect()
    }
}
