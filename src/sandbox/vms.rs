//! The example's virtual machines. They are objects only: the packet lab has one host that answers.

use std::net::Ipv4Addr;

use anyhow::Result;
use ipnet::IpNet;
use peerkeeper_protocol::api::HOST_ROUTES;
use peerkeeper_protocol::cluster::NodeName;
use serde_json::json;

use super::rest::documents;
use super::world::{NETWORK, World};

fn vms() -> String {
    format!("/apis/kubevirt.io/v1/namespaces/{NETWORK}/virtualmachineinstances")
}

impl World {
    pub async fn install_kubevirt(&self) -> Result<()> {
        let crds = documents(include_str!("openshift/kubevirt-crds.yaml"))?;
        self.rest.install_crds(&crds).await
    }

    /// Starts a VM on the example's network.
    pub async fn run_vm(&self, name: &str, node: &NodeName, address: Ipv4Addr) -> Result<()> {
        let device = json!({"name": "default", "binding": {"name": "l2bridge"}});
        let interface =
            json!({"name": "default", "ipAddresses": [address], "infoSource": "domain"});
        let vm = json!({
            "apiVersion": "kubevirt.io/v1",
            "kind": "VirtualMachineInstance",
            "metadata": {"name": name},
            "spec": {"domain": {"devices": {"interfaces": [device]}}, "networks": [{"name": "default", "pod": {}}]},
            "status": {"phase": "Running", "nodeName": node, "interfaces": [interface]},
        });
        self.rest.post(&vms(), &vm).await.map(drop)
    }

    /// Reports a live migration as complete.
    pub async fn migrate_vm(&self, name: &str, node: &NodeName) -> Result<()> {
        let patch = json!({"status": {"nodeName": node}});
        self.rest.patch(&vms(), name, &patch).await.map(drop)
    }

    pub async fn set_host_routes(&self, is_on: bool) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {HOST_ROUTES: is_on.to_string()}}});
        self.rest
            .patch(&self.routings(), NETWORK, &patch)
            .await
            .map(drop)
    }

    /// Whether this node, and no other, gives the route servers a host route to the address.
    pub fn has_host_route(&self, address: Ipv4Addr, node: &NodeName) -> bool {
        let prefix = IpNet::V4(address.into()).to_string();
        let next_hops = self.ec2.with(|region| region.next_hops(&prefix));
        self.address_of(node)
            .is_some_and(|own| next_hops == [own].into())
    }
}
