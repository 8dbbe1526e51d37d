//! What the command line shows of the routings.

use ipnet::IpNet;

use super::{Networks, observed};
use crate::{
    api::NetworkName,
    cloud::Route,
    status::{Phase, Problem},
};

/// The last decision's view of one routing, for the command line.
pub struct Overview<'a> {
    pub name: &'a str,
    pub network: Option<&'a NetworkName>,
    pub phase: Option<Phase>,
    pub subnets: Vec<(IpNet, Option<&'a Route>)>,
    pub problems: &'a [Problem],
}

impl Networks {
    pub fn overview(&self) -> impl Iterator<Item = Overview<'_>> {
        self.catalog.routings.iter().map(|(key, routing)| {
            let spec = routing.spec.as_ref().ok();
            let entry = self.catalog.networks.get(&routing.network);
            let held = entry.filter(|entry| entry.holder.as_ref() == Some(key));
            let subnets = match held.and_then(|entry| entry.stored.as_ref()) {
                Some(stored) => stored
                    .subnets
                    .iter()
                    .map(|net| (*net, observed::route(&self.routes, net)))
                    .collect(),
                None => spec
                    .iter()
                    .flat_map(|spec| &spec.subnets)
                    .map(|net| (*net, None))
                    .collect(),
            };
            let network = spec.map(|spec| &spec.name);
            Overview {
                name: key.name(),
                network,
                phase: routing.phase,
                subnets,
                problems: &routing.problems,
            }
        })
    }
}
