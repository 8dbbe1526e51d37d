//! Which nodes will announce each prefix, once OVN and frr-k8s have caught up with what is stored.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::{OpenShift, labelled_nodes};
use crate::{
    cluster::{ADVERTISEMENTS, NodeName},
    model::{ApiServer, Ec2, rest::RestClouds, rules::frr_spec::FrrSpec},
};

/// A prefix that no node announces is left out.
pub type Announcers = BTreeMap<IpNet, BTreeSet<NodeName>>;

impl OpenShift {
    pub(in crate::model) fn announcers(
        &mut self,
        api: &ApiServer,
        ec2: &Ec2,
        rest: &RestClouds,
    ) -> Announcers {
        let (copies, sessions) = (self.eventual_copies(api), self.sessions(api, ec2, rest));
        let mut announcers = Announcers::new();
        for node in labelled_nodes(api) {
            let is_up =
                |neighbor| matches!(sessions.get(&(node.name.clone(), neighbor)), Some(Some(_)));
            let prefixes = copies
                .iter()
                .filter(|copy| copy.node_selector.matches(&node.labels))
                .flat_map(|copy| &copy.bgp.routers)
                .filter(|router| !self.silent_asns.contains(&router.asn))
                .flat_map(|router| &router.neighbors)
                .filter(|neighbor| neighbor.address.is_some_and(is_up))
                .flat_map(|neighbor| &neighbor.to_advertise.allowed.prefixes);
            for prefix in prefixes {
                announcers
                    .entry(*prefix)
                    .or_default()
                    .insert(node.name.clone());
            }
        }
        announcers
    }

    fn eventual_copies(&mut self, api: &ApiServer) -> Vec<FrrSpec> {
        let nodes = labelled_nodes(api);
        let mut copies = Vec::new();
        for (key, object) in api.objects_of(ADVERTISEMENTS.kind) {
            if self.frozen_advertisements.contains(key.name()) {
                let stored = self.configurations(api);
                let frozen = stored.iter().filter(|copy| copy.is_copy_for(key.name()));
                copies.extend(frozen.map(|copy| copy.spec.clone()));
            } else {
                let advertisement = self.read_advertisement(api, key.name(), object);
                copies.extend(self.copies_of_good_sources(api, &advertisement, &nodes));
            }
        }
        copies
    }
}
