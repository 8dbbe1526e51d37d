//! The nodes' instances, in whichever cloud a scenario has.

use std::net::Ipv4Addr;

use peerkeeper_protocol::{
    cloud::{InstanceDetails, InstanceId, Interface, Provider, SubnetId, aws::Row},
    model::{
        World,
        rest::gcp::{Vm, VmStatus},
    },
};

use crate::{router, scenario::Scenario};

/// Every instance, with its address.
pub fn all(world: &World) -> Vec<(InstanceId, Ipv4Addr)> {
    let (azure, gcp) = (&world.rest.azure, &world.rest.gcp);
    let of_aws = world.ec2.instances.iter();
    let of_aws = of_aws.map(|(id, interface)| (id.clone(), interface.address.unwrap()));
    let of_azure = azure.interfaces.values().filter(|nic| nic.is_primary);
    let of_azure = of_azure.map(|nic| (nic.vm.clone(), nic.address));
    let of_gcp = gcp
        .instances
        .iter()
        .map(|(id, vm)| (id.clone(), vm.address));
    of_aws.chain(of_azure).chain(of_gcp).collect()
}

pub fn address(world: &World, id: &InstanceId) -> Option<Ipv4Addr> {
    let found = all(world).into_iter().find(|(other, _)| other == id);
    found.map(|(_, address)| address)
}

/// `None` if there is no such instance.
pub fn forwards(world: &World, id: &InstanceId) -> Option<bool> {
    let of_aws = world.ec2.instances.get(id);
    of_aws
        .map(|interface| !interface.blocks_forwarding)
        .or_else(|| world.rest.azure.forwards(id))
        .or_else(|| Some(world.rest.gcp.instances.get(id)?.forwards))
}

pub fn exists(world: &World, id: &InstanceId) -> bool {
    forwards(world, id).is_some()
}

pub fn remove(world: &mut World, id: &InstanceId) {
    world.ec2.instances.remove(id);
    world.rest.azure.interfaces.retain(|_, nic| nic.vm != *id);
    world.rest.gcp.instances.remove(id);
}

pub fn set_forwarding(world: &mut World, id: &InstanceId, forwards: bool) {
    if let Some(interface) = world.ec2.instances.get_mut(id) {
        interface.blocks_forwarding = !forwards;
    }
    let nics = world.rest.azure.interfaces.values_mut();
    for nic in nics.filter(|nic| nic.vm == *id) {
        nic.forwards = forwards;
        nic.version += 1;
    }
    if let Some(vm) = world.rest.gcp.instances.get_mut(id) {
        vm.forwards = forwards;
        vm.version += 1;
    }
}

/// An interface on Azure does not show whether its VM runs.
pub fn set_stopped(world: &mut World, id: &InstanceId, is_stopped: bool) {
    if let Some(interface) = world.ec2.instances.get_mut(id) {
        interface.details.is_stopped = is_stopped;
    }
    match world.rest.gcp.instances.get_mut(id) {
        Some(vm) if is_stopped => vm.status = VmStatus::Terminated,
        Some(vm) if vm.status == VmStatus::Terminated => vm.status = VmStatus::Running,
        Some(_) | None => {}
    }
}

impl Scenario {
    /// It does not forward. Only AWS has a subnet for each zone.
    pub fn add_instance(&mut self, id: &InstanceId, address: Ipv4Addr, subnet: Option<SubnetId>) {
        let is_unusual = self.rng().u8(0..3) == 0;
        match self.provider {
            Provider::Aws => {
                let interface = Interface {
                    id: format!("eni-{id}").into(),
                    address: Some(address),
                    blocks_forwarding: true,
                    details: InstanceDetails {
                        subnet,
                        ..InstanceDetails::default()
                    },
                };
                let row = Row::Instance(id.clone(), interface);
                self.world().ec2.import(row);
            }
            Provider::Azure => {
                let second = Ipv4Addr::new(10, 8, 0, address.octets()[3]);
                for address in [address].into_iter().chain(is_unusual.then_some(second)) {
                    self.world().rest.azure.add_interface(id, address);
                }
            }
            Provider::Gcp => {
                let vm = Vm {
                    has_nested_virtualization: !is_unusual,
                    ..Vm::new(address, router::SUBNET.into())
                };
                self.world().rest.gcp.instances.insert(id.clone(), vm);
            }
        }
    }
}
