//! The end state of the host routes.

use std::{collections::BTreeSet, net::IpAddr};

use peerkeeper_protocol::{
    api::{HOST_ROUTES, RoutingSpec},
    cluster::{CUDNS, Metadata, PRIMARY_NAMESPACES, VMS, ovn},
    object::Object,
};

use super::is_ready;
use crate::{expected, scenario::Scenario};

/// With this many, the budget may be what holds the rest back.
const NEARLY_FULL: usize = 80;

impl Scenario {
    pub(super) fn check_host_routes(&mut self) -> Result<(), String> {
        let announcing: BTreeSet<String> = self
            .world()
            .announcers()
            .into_values()
            .flatten()
            .map(|node| node.to_string())
            .collect();
        let world = &self.harness.world;
        let objects: Vec<_> = expected::host_route_objects(world).collect();
        let total: usize = objects.iter().map(|object| object.addresses.len()).sum();
        let value_of =
            |routing: &Object| Metadata::of(routing).annotations.get(HOST_ROUTES).cloned();
        for object in &objects {
            let routing = world
                .api
                .objects
                .get(&object.routing)
                .filter(|routing| !routing.deleting);
            let value = routing.and_then(|routing| value_of(routing));
            require!(
                value.is_some_and(|value| value != "false"),
                "{object:?} outlived the wish for it"
            );
            let mut routers = expected::routers(world);
            require!(
                routers.any(|(key, _)| key.name() == object.hostname),
                "{object:?} is on no router"
            );
        }

        let mut is_asked_for = false;
        for (key, routing) in world.api.objects_of(self.api.names().routing_kind) {
            is_asked_for |= value_of(routing).is_some_and(|value| value != "false");
            if routing.deleting
                || value_of(routing).as_deref() != Some("true")
                || !is_ready(routing)?
            {
                continue;
            }
            let own = objects.iter().filter(|object| object.routing == *key);
            let routed: BTreeSet<(String, IpAddr)> = own
                .flat_map(|object| {
                    object
                        .addresses
                        .iter()
                        .map(|address| (object.hostname.clone(), *address))
                })
                .collect();
            let placed = self.placed_addresses(routing);
            let stale = routed.difference(&placed).next();
            require!(stale.is_none(), "{stale:?} of {key} leads to no VM");
            let missing = placed
                .difference(&routed)
                .find(|(node, _)| announcing.contains(node));
            require!(
                missing.is_none() || total >= NEARLY_FULL,
                "{missing:?} of {key} has no route: {:?}",
                routing.status
            );
            require!(
                routing
                    .status
                    .as_str()
                    .contains(&format!("with a host route: {}.", routed.len())),
                "{key} has {} host routes, and says {:?}",
                routed.len(),
                routing.status
            );
        }
        require!(
            is_asked_for || !self.harness.is_watching(VMS.kind),
            "the VMs are watched for nothing"
        );
        Ok(())
    }

    /// Each address that one running VM of the routing's has to itself, after that VM's node.
    fn placed_addresses(&self, routing: &Object) -> BTreeSet<(String, IpAddr)> {
        let world = &self.harness.world;
        let key = match self
            .api
            .routing_spec(&routing.content.value()["spec"])
            .unwrap()
        {
            RoutingSpec::Network(spec) => ovn::network_key(spec.name.as_str()),
            RoutingSpec::Reference(name) => CUDNS.key(name.as_str()),
        };
        let network = &world.api.objects[&key];
        let (selector, subnet) = (
            ovn::namespace_selector(network),
            ovn::Network::read(network, "", &[]).subnets[0],
        );
        let vms: Vec<_> = expected::vms(world)
            .filter(|(key, vm)| {
                let namespace = world
                    .api
                    .facts
                    .get(&PRIMARY_NAMESPACES.key(key.namespace().unwrap()));
                let labels = namespace.cloned().and_then(|fact| fact.into_labels());
                labels.is_some_and(|labels| selector.matches(&labels))
                    && subnet.contains(&vm.addresses[0])
            })
            .map(|(_, vm)| vm)
            .collect();
        let is_alone = |address| vms.iter().filter(|vm| vm.addresses[0] == address).count() == 1;
        vms.iter()
            .filter(|vm| vm.is_running && is_alone(vm.addresses[0]))
            .map(|vm| (vm.node.clone().unwrap().to_string(), vm.addresses[0]))
            .collect()
    }
}
