//! BGP with a Route Server or a Cloud Router, without packets.

use std::collections::BTreeMap;

use peerkeeper_protocol::cluster::NodeName;

use super::Routers;
use crate::sandbox::bgp::{NodeReport, NodeSetup, Speakers};
use crate::sandbox::ec2::Region;

impl Speakers for Routers {
    fn exchange(
        &self,
        nodes: &BTreeMap<NodeName, NodeSetup>,
        _: &mut Region,
    ) -> BTreeMap<NodeName, NodeReport> {
        self.with(|clouds| {
            let (mut reports, mut announced) = (BTreeMap::new(), BTreeMap::new());
            for (name, node) in nodes {
                let report = node.simulate(|address, _, neighbor| {
                    match clouds.accepting_peer(address, &node.addresses, &node.config) {
                        Some(Some(peer)) => {
                            announced.insert(peer, &neighbor.advertised);
                            true
                        }
                        Some(None) => false,
                        // A router outside the cloud takes any session.
                        None => true,
                    }
                });
                reports.insert(name.clone(), report);
            }
            clouds.learn(&announced);
            reports
        })
    }
}
