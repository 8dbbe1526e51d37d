//! The example's router on Azure and on GCP, and its nodes' instances.

use std::net::Ipv4Addr;
use std::time::Duration;

use peerkeeper_protocol::bgp::Asn;
use peerkeeper_protocol::cloud::{InstanceId, PeerId, Provider, azure::Provisioning};
use peerkeeper_protocol::model::rest::{azure, gcp};
use serde_json::{Value, json};

use super::{Routers, SUBSCRIPTION};

/// Of the Route Server, and of the Cloud Router.
pub const NAME: &str = "sandbox-router";
/// The resource group on Azure, and the project on GCP.
const HOME: &str = "sandbox";
const SUBNET: &str = "workers";
const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 0, 0, 4), Ipv4Addr::new(10, 0, 0, 5)];
/// The real writes take from half a minute to several.
const SHORT_TIME: Duration = Duration::from_millis(300);
const LONG_TIME: Duration = Duration::from_secs(1);

impl Routers {
    pub(in crate::sandbox) fn add_router(&self, provider: Provider) {
        let interface = |(position, address)| gcp::RouterInterface {
            name: format!("nic{position}").into(),
            address,
            subnet: Some(SUBNET.into()),
        };
        self.with(|clouds| match provider {
            Provider::Aws => {}
            Provider::Azure => {
                (clouds.azure.short_time, clouds.azure.peering_time) = (SHORT_TIME, LONG_TIME);
                clouds.azure.hub = Some(azure::Hub {
                    name: NAME.into(),
                    asn: Asn(65515),
                    addresses: ADDRESSES.into(),
                });
            }
            Provider::Gcp => {
                (clouds.gcp.short_time, clouds.gcp.long_time) = (SHORT_TIME, LONG_TIME);
                clouds.gcp.router = Some(gcp::Router {
                    name: NAME.into(),
                    asn: Asn(64512),
                    interfaces: ADDRESSES.into_iter().enumerate().map(interface).collect(),
                });
            }
        });
    }

    /// The block of the configuration's spec that names the router, after that block's field.
    pub(in crate::sandbox) fn spec(provider: Provider) -> (&'static str, Value) {
        if provider == Provider::Azure {
            let block = json!({"subscriptionID": SUBSCRIPTION, "resourceGroup": HOME, "routeServerName": NAME});
            return ("azure", block);
        }
        let ncc = json!({"hubName": "sandbox-hub", "spokePrefix": "sandbox-spoke"});
        let block =
            json!({"project": HOME, "region": "us-east1", "cloudRouterName": NAME, "ncc": ncc});
        ("gcp", block)
    }

    /// Returns the Node's `providerID`. The instance does not forward.
    pub(in crate::sandbox) fn add_instance(
        &self,
        provider: Provider,
        node: &str,
        zone: &str,
        address: Ipv4Addr,
    ) -> String {
        if provider == Provider::Azure {
            let id = InstanceId::from(format!("{HOME}/{node}"));
            self.with(|clouds| clouds.azure.add_interface(&id, address));
            return format!(
                "azure:///subscriptions/{SUBSCRIPTION}/resourceGroups/{HOME}/providers/Microsoft.Compute/virtualMachines/{node}"
            );
        }
        let vm = gcp::Vm {
            has_nested_virtualization: true,
            ..gcp::Vm::new(address, SUBNET.into())
        };
        let id = InstanceId::from(format!("{zone}/{node}"));
        self.with(|clouds| clouds.gcp.instances.insert(id, vm));
        format!("gce://{HOME}/{zone}/{node}")
    }

    pub(in crate::sandbox) fn remove_instance(&self, node: &str) {
        let stays = |id: &InstanceId| id.as_str().rsplit('/').next() != Some(node);
        self.with(|clouds| {
            clouds.azure.interfaces.retain(|_, nic| stays(&nic.vm));
            clouds.gcp.instances.retain(|id, _| stays(id));
        });
    }

    /// Whether every instance forwards and has its peers, and there is no other peer.
    pub(in crate::sandbox) fn is_peered(&self) -> bool {
        self.with(|clouds| {
            let (azure, gcp) = (&clouds.azure, &clouds.gcp);
            let has_peering = |nic: &azure::Nic| {
                let mut peerings = azure.peerings.values();
                peerings.any(|found| {
                    found.address == nic.address && found.state == Provisioning::Succeeded
                })
            };
            let has_sessions = |vm: &gcp::Vm| {
                let peers = gcp.peers.iter().filter(|peer| peer.address == vm.address);
                peers.filter(|peer| peer.learned.is_some()).count() == ADDRESSES.len()
            };
            let seats: usize = gcp.spokes.values().map(|spoke| spoke.seated.len()).sum();
            (azure.interfaces.values()).all(|nic| nic.forwards && has_peering(nic))
                && azure.peerings.len() == azure.interfaces.len()
                && (gcp.instances.values()).all(|vm| vm.forwards && has_sessions(vm))
                && gcp.peers.len() == gcp.instances.len() * ADDRESSES.len()
                && seats == gcp.instances.len()
        })
    }

    /// The names of all peers and spokes.
    pub fn names(&self) -> Vec<String> {
        self.with(|clouds| {
            let peers = clouds.gcp.peers.iter().map(|peer| &peer.name);
            let peers = clouds.azure.peerings.keys().chain(peers);
            let spokes = clouds.gcp.spokes.keys().map(ToString::to_string);
            peers.map(ToString::to_string).chain(spokes).collect()
        })
    }

    /// Deletes one peer of that address, as someone with a console might.
    pub fn delete_peer_at(&self, address: Ipv4Addr) -> Option<PeerId> {
        self.with(|clouds| {
            let peerings = &mut clouds.azure.peerings;
            let peering = peerings.extract_if(.., |_, found| found.address == address);
            peering.map(|(name, _)| name).next().or_else(|| {
                let peers = &mut clouds.gcp.peers;
                let found = peers.iter().position(|peer| peer.address == address)?;
                Some(peers.remove(found).name)
            })
        })
    }
}
