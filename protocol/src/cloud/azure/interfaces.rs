//! What the network interfaces of a resource group say about its VMs.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Action, Location, group_of, instance_of_vm,
    survey::list,
    wire::{self, Resource},
};
use crate::cloud::{
    CloudError, Instance, InstanceDetails, InstanceId, Instances, Interface,
    rest::{self, Client},
};

type Nic = Resource<wire::Interface>;

/// Each resource group is listed once, and fails alone.
pub(super) async fn read(
    client: &Client,
    at: &Location,
    wanted: &[InstanceId],
) -> Result<Instances, CloudError> {
    let mut instances: Instances = wanted.iter().map(|id| (id.clone(), None)).collect();
    for group in BTreeSet::from_iter(wanted.iter().filter_map(group_of)) {
        let mut by_vm: BTreeMap<InstanceId, Vec<Nic>> = BTreeMap::new();
        let request = at.request(Action::ListInterfaces, group, &["networkInterfaces"]);
        let listed = list(client, request, |nic: Nic| {
            let vm = nic.properties.virtual_machine.as_ref();
            let id = vm.and_then(|vm| instance_of_vm(vm.id.as_ref()?));
            if let Some(id) = id.filter(|id| instances.contains_key(id)) {
                by_vm.entry(id).or_default().push(nic);
            }
        });
        let failure = match rest::found(listed.await) {
            Ok(_) => None,
            Err(error) if error.failure.is_about_the_request() => Some(error.failure),
            Err(error) => return Err(error),
        };
        for (id, instance) in instances
            .iter_mut()
            .filter(|(id, _)| group_of(id) == Some(group))
        {
            *instance = match &failure {
                Some(failure) => Some(Instance::Unreadable(failure.clone())),
                None => by_vm.remove(id).and_then(interface).map(Instance::Alive),
            };
        }
    }
    Ok(instances)
}

/// A VM forwards once all of its interfaces do.
fn interface(mut nics: Vec<Nic>) -> Option<Interface> {
    nics.sort_by_key(|nic| (nic.properties.primary != Some(true), nic.name.clone()));
    let primary = nics.first()?;
    let blocking = nics.iter().find(|nic| !nic.properties.forwards());
    let mut addresses = nics.iter().flat_map(|nic| nic.properties.addresses());
    Some(Interface {
        id: blocking.unwrap_or(primary).name.as_str().into(),
        address: addresses.next(),
        blocks_forwarding: blocking.is_some(),
        details: InstanceDetails {
            usable_addresses: addresses.map(|address| (address, None)).collect(),
            is_changing: blocking
                .is_some_and(|nic| !nic.properties.provisioning_state.is_at_rest()),
            ..InstanceDetails::default()
        },
    })
}
