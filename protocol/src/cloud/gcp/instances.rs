//! The instances, which are read one by one: bgp-cloud-connector's role may not list them.

use super::{Action, Location, names::last_segment, wire};
use crate::cloud::{
    CloudError, Instance, InstanceDetails, InstanceId, Instances, Interface, SubnetId,
    rest::{self, Client, Reply},
};

/// It leaves out the boot metadata, which is large and secret.
const FIELDS: &str =
    "status,canIpForward,advancedMachineFeatures,networkInterfaces(name,networkIP,subnetwork)";

/// Each instance fails alone.
pub(super) async fn read(
    client: &Client,
    at: &Location,
    wanted: &[InstanceId],
) -> Result<Instances, CloudError> {
    let mut instances: Instances = wanted.iter().map(|id| (id.clone(), None)).collect();
    let call = |id| {
        Some((
            id,
            at.instance_request(Action::GetInstance, id)?
                .query("fields", FIELDS),
        ))
    };
    let note = |id: &InstanceId, reply: Reply| {
        let read = reply.and_then(|response| response.json(Action::GetInstance.into()));
        let instance = match rest::found(read) {
            Ok(found) => found.ok().map(|found| Instance::Alive(interface(&found))),
            Err(error) if error.failure.is_about_the_request() => {
                Some(Instance::Unreadable(error.failure))
            }
            Err(error) => return Err(error),
        };
        instances.insert(id.clone(), instance);
        Ok(())
    };
    client.each(wanted.iter().filter_map(call), note).await?;
    Ok(instances)
}

fn interface(instance: &wire::Instance) -> Interface {
    let subnet = |nic: &wire::NetworkInterface| {
        Some(last_segment(&nic.subnetwork))
            .filter(|name| !name.is_empty())
            .map(SubnetId::from)
    };
    let primary = instance.network_interfaces.first();
    let others = instance.network_interfaces.iter().skip(1);
    let status = instance.status.as_str();
    Interface {
        id: primary.map_or("", |nic| &nic.name).into(),
        address: primary.and_then(|nic| nic.address.parse().ok()),
        blocks_forwarding: !instance.can_ip_forward,
        details: InstanceDetails {
            subnet: primary.and_then(subnet),
            usable_addresses: others
                .filter_map(|nic| Some((nic.address.parse().ok()?, subnet(nic))))
                .collect(),
            is_stopped: status != "RUNNING",
            // GCP calls a stopped instance TERMINATED.
            is_changing: !matches!(status, "RUNNING" | "TERMINATED" | "STOPPED" | "SUSPENDED"),
            lacks_nested_virtualization: !instance
                .advanced_machine_features
                .enable_nested_virtualization,
        },
    }
}
