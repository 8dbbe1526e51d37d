//! VMs that come, migrate and go, and routings that ask for their host routes.

use std::{net::IpAddr, ops::Range, sync::Arc, time::Duration};

use peerkeeper_protocol::{
    api::{HOST_ROUTES, RoutingSpec},
    cluster::{Binding, CUDNS, Fact, VMS, Vm, ovn::Network},
    object::ObjectKey,
    runtime::Availability,
};
use serde_json::json;

use crate::{expected, scenario::Scenario};

impl Scenario {
    pub fn churn_vms(&mut self) {
        let Some(routing) = self.any_object(self.api.names().routing_kind) else {
            return;
        };
        match self.rng().u8(0..40) {
            0..4 => {
                let value = self.rng().choice(["true", "false", "maybe"]).unwrap();
                self.ask_for_host_routes(&routing, value);
            }
            4..8 => self.install_or_remove_kubevirt(),
            8..12 => {
                let vms: Vec<_> = expected::vms(&self.harness.world)
                    .map(|(key, _)| key.clone())
                    .collect();
                if let Some(vm) = self.rng().choice(vms) {
                    self.log(format_args!("{vm} ends"));
                    self.world().api.set_fact(&vm, None);
                }
            }
            // More than a route server holds.
            12 => self.run_vms(&routing, 1..130),
            _ => self.run_vms(&routing, 1..4),
        }
    }

    fn ask_for_host_routes(&mut self, routing: &ObjectKey, value: &str) {
        self.log(format_args!("{routing} gets {HOST_ROUTES}={value}"));
        self.put(
            routing,
            &json!({"metadata": {"annotations": {HOST_ROUTES: value}}}),
        );
    }

    fn install_or_remove_kubevirt(&mut self) {
        let api = &mut self.world().api;
        if api.unlisted.remove(VMS.kind).is_none() {
            api.facts.retain(|key, _| key.kind() != VMS.kind);
            api.unlisted.insert(VMS.kind.into(), Availability::Missing);
        }
        self.log(format_args!("KubeVirt comes or goes"));
        self.harness
            .break_watches(|kind| kind == VMS.kind, Duration::ZERO);
    }

    /// Starts these VMs of the routing's, or migrates those that run. Now and then two share an address.
    fn run_vms(&mut self, routing: &ObjectKey, numbers: Range<usize>) {
        let world = &self.harness.world;
        let (namespace, subnet) = match self
            .api
            .routing_spec(&world.api.objects[routing].content.value()["spec"])
        {
            _ if world.api.unlisted.contains_key(VMS.kind) => return,
            Ok(RoutingSpec::Network(spec)) => (spec.name.to_string(), spec.subnets[0]),
            Ok(RoutingSpec::Reference(name)) => {
                match world.api.objects.get(&CUDNS.key(name.as_str())) {
                    Some(network) => (name.to_string(), Network::read(network, "", &[]).subnets[0]),
                    None => return,
                }
            }
            Err(_) => return,
        };
        let routers = expected::routers(world).map(|(key, _)| key.name().to_owned());
        let nodes: Vec<String> = routers.chain([expected::WORKERS[0].to_owned()]).collect();
        self.ask_for_host_routes(routing, "true");
        self.log(format_args!(
            "the VMs {numbers:?} of {namespace} start or migrate"
        ));
        for number in numbers {
            let host = number - usize::from(self.rng().u8(0..12) == 0);
            let address: IpAddr = subnet.hosts().nth(host).unwrap();
            let vm = Vm {
                node: self.rng().choice(&nodes).map(|node| node.as_str().into()),
                is_running: self.rng().u8(0..12) > 0,
                addresses: vec![address],
                binding: Binding::Other,
            };
            let key = ObjectKey::new(VMS.kind, Some(&namespace), &format!("vm-{number}"));
            self.world()
                .api
                .set_fact(&key, Some(Fact::Vm(Arc::new(vm))));
        }
    }
}
