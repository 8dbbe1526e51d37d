//! KubeVirt's VirtualMachineInstances, reduced to where each runs and what its address is.

use std::net::IpAddr;

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::NodeName;
use crate::text::clip;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vm {
    pub node: Option<NodeName>,
    pub is_running: bool,
    /// Those of its interface on the pod network, at most one of each family.
    pub addresses: Vec<IpAddr>,
    pub binding: Binding,
}

/// How the guest is connected to its pod's network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Binding {
    NoPodNetwork,
    Masquerade,
    /// A binding plugin, such as l2bridge.
    Plugin(Box<str>),
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Instance {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    domain: Domain,
    networks: Vec<Network>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Domain {
    devices: Devices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Devices {
    interfaces: Vec<Device>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Device {
    name: String,
    masquerade: Option<IgnoredAny>,
    binding: Option<Plugin>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plugin {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Network {
    name: String,
    pod: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    node_name: String,
    interfaces: Vec<Interface>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Interface {
    name: String,
    ip_address: String,
    ip_addresses: Vec<String>,
    info_source: String,
}

impl Vm {
    /// `None` for a VM that has finished, or is being deleted.
    pub(super) fn read(text: &str) -> serde_json::Result<Option<Self>> {
        let Instance {
            metadata,
            spec,
            status,
        } = serde_json::from_str(text)?;
        if metadata.deletion_timestamp.is_some()
            || matches!(status.phase.as_str(), "Succeeded" | "Failed")
        {
            return Ok(None);
        }
        let mut networks = spec.networks.iter();
        let pod_network =
            networks.find(|network| network.pod.is_some() && !network.name.is_empty());
        let name = pod_network.map(|network| &network.name);
        // A guest's agent can report any address, a neighbor's included.
        let interface = status.interfaces.iter().find(|interface| {
            Some(&interface.name) == name && interface.info_source != "guest-agent"
        });
        let device = spec
            .domain
            .devices
            .interfaces
            .iter()
            .find(|device| Some(&device.name) == name);
        Ok(Some(Self {
            node: (!status.node_name.is_empty()).then(|| status.node_name.as_str().into()),
            is_running: status.phase == "Running",
            addresses: interface.map(Interface::addresses).unwrap_or_default(),
            binding: match pod_network {
                Some(_) => device.map_or(Binding::Other, Device::binding),
                None => Binding::NoPodNetwork,
            },
        }))
    }
}

impl Interface {
    /// The pod's own address is the first of its family. The guest may have added the rest.
    fn addresses(&self) -> Vec<IpAddr> {
        let texts = self.ip_addresses.iter().chain([&self.ip_address]);
        let all = texts.filter_map(|text| text.parse::<IpAddr>().ok());
        let is_global_ipv6 = |address: &IpAddr| matches!(address, IpAddr::V6(address) if !address.is_unicast_link_local());
        let first = [
            all.clone().find(IpAddr::is_ipv4),
            all.clone().find(is_global_ipv6),
        ];
        first.into_iter().flatten().collect()
    }
}

impl Device {
    fn binding(&self) -> Binding {
        match (&self.masquerade, &self.binding) {
            (Some(_), _) => Binding::Masquerade,
            (None, Some(plugin)) => Binding::Plugin(clip(&plugin.name, 63).into()),
            (None, None) => Binding::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(phase: &str, interfaces: &Value) -> Option<Vm> {
        let networks = json!([{"name": "storage", "multus": {}}, {"name": "main", "pod": {}}]);
        let devices = json!({"interfaces": [{"name": "storage", "bridge": {}}, {"name": "main", "masquerade": {}}]});
        let instance = json!({
            "spec": {"networks": networks, "domain": {"devices": devices}},
            "status": {"phase": phase, "nodeName": "router-a", "interfaces": interfaces},
        });
        Vm::read(&instance.to_string()).unwrap()
    }

    #[test]
    fn only_the_first_addresses_of_the_pod_networks_interface_count() {
        let interfaces = json!([
            {"ipAddresses": ["10.1.0.1"], "infoSource": "guest-agent"},
            {"name": "storage", "ipAddresses": ["10.1.0.2"]},
            {"name": "main", "ipAddresses": ["junk", "fe80::1", "10.1.0.3", "10.1.0.4", "fd00::3"], "infoSource": "domain, guest-agent"},
        ]);
        let vm = read("Running", &interfaces).unwrap();
        assert_eq!(format!("{:?}", vm.addresses), "[10.1.0.3, fd00::3]");
        assert_eq!(vm.binding, Binding::Masquerade);
    }

    #[test]
    fn what_the_guest_alone_reports_does_not_count() {
        let interface =
            |source| json!([{"name": "main", "ipAddress": "10.1.0.3", "infoSource": source}]);
        assert_eq!(
            read("Running", &interface("domain"))
                .unwrap()
                .addresses
                .len(),
            1
        );
        assert!(
            read("Running", &interface("guest-agent"))
                .unwrap()
                .addresses
                .is_empty()
        );
    }

    #[test]
    fn a_finished_vm_does_not_matter() {
        assert_eq!(read("Succeeded", &json!([])), None);
        assert!(!read("Scheduling", &json!([])).unwrap().is_running);
    }
}
