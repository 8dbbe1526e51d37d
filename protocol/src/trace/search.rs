//! What is to be traced, and the VMs and pods that answer to it.

use std::{collections::BTreeMap, fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use serde::Deserialize;

use crate::{
    cluster::{Binding, Fact, NodeName, VMS, WORKLOADS},
    model::ApiServer,
    object::ObjectKey,
    runtime::{Availability, Source},
};

/// Every pod, with its addresses. The operator itself never reads those.
pub const PODS: Source = Source {
    page_size: WORKLOADS.page_size,
    ..Source::new("v1", "Pod", "pods")
};

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Address(IpAddr),
    /// A VM or a pod.
    Named(ObjectKey),
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "give an IP address, vm/NAMESPACE/NAME or pod/NAMESPACE/NAME";
        let text = text.trim();
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let parts: Vec<&str> = text.split('/').collect();
        let (kind, namespace, name) = match parts[..] {
            ["vm" | "vmi", namespace, name] => (VMS.kind, namespace, name),
            ["pod", namespace, name] => (PODS.kind, namespace, name),
            _ => return Err(EXPECTED),
        };
        if namespace.is_empty() || name.is_empty() {
            return Err(EXPECTED);
        }
        Ok(Self::Named(ObjectKey::new(kind, Some(namespace), name)))
    }
}

impl Target {
    fn names(&self, workload: &Workload) -> bool {
        match self {
            Self::Address(address) => workload.addresses.contains(address),
            Self::Named(key) => workload.key == *key,
        }
    }

    /// The pod, if it answers to the target.
    pub fn matching_pod(&self, key: &ObjectKey, text: &str) -> Option<Workload> {
        let pod: Pod = serde_json::from_str(text).ok()?;
        pod.into_workload(key).filter(|pod| self.names(pod))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub key: ObjectKey,
    pub node: Option<NodeName>,
    pub is_running: bool,
    pub addresses: Vec<IpAddr>,
    /// `None` for a pod.
    pub binding: Option<Binding>,
}

/// "VM" or "pod".
pub(super) fn noun(key: &ObjectKey) -> &'static str {
    if key.kind() == VMS.kind { "VM" } else { "pod" }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        write!(
            f,
            "{} {}/{}",
            noun(key),
            key.namespace().unwrap_or_default(),
            key.name()
        )
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Deserialize)]
struct PodIp {
    ip: String,
}

/// One network in OVN's annotation, which alone has a pod's address on a user-defined network.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Attachment {
    ip_addresses: Vec<IpNet>,
    role: String,
}

impl Pod {
    fn into_workload(self, key: &ObjectKey) -> Option<Workload> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        if spec.host_network || matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            return None;
        }
        let annotation = metadata.annotations.get("k8s.ovn.org/pod-networks");
        let attachments: BTreeMap<String, Attachment> = annotation
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        let attached = attachments
            .values()
            .filter(|attachment| attachment.role != "secondary");
        let attached =
            attached.flat_map(|attachment| attachment.ip_addresses.iter().map(IpNet::addr));
        let own = status
            .pod_ips
            .iter()
            .filter_map(|entry| entry.ip.parse().ok());
        Some(Workload {
            key: key.clone(),
            node: (!spec.node_name.is_empty()).then(|| spec.node_name.into()),
            is_running: status.phase == "Running",
            addresses: attached.chain(own).collect(),
            binding: None,
        })
    }
}

pub struct Search {
    pub(super) target: Target,
    /// The VMs come first. One that is named is followed by those that have its address too.
    pub(super) found: Vec<Workload>,
    pub(super) vms: Availability,
    pub(super) pods: Availability,
}

impl Search {
    /// `pods` are those that [`Target::matching_pod`] gave, or why they could not be listed.
    pub fn new(
        target: Target,
        cluster: &ApiServer,
        pods: Result<Vec<Workload>, Availability>,
    ) -> Self {
        let vms = cluster.facts_of(VMS.kind).filter_map(|(key, fact)| {
            let vm = fact.clone().into_vm()?;
            Some(Workload {
                key: key.clone(),
                node: vm.node.clone(),
                is_running: vm.is_running,
                addresses: vm.addresses.clone(),
                binding: Some(vm.binding.clone()),
            })
        });
        let (mut found, others): (Vec<Workload>, Vec<Workload>) =
            vms.partition(|vm| target.names(vm));
        if let (Target::Named(_), Some(named)) = (&target, found.first().cloned()) {
            let is_twin = |vm: &Workload| {
                vm.addresses
                    .iter()
                    .any(|address| named.addresses.contains(address))
            };
            found.extend(others.into_iter().filter(is_twin));
        }
        found.extend(pods.iter().flatten().cloned());
        Self {
            target,
            found,
            vms: cluster
                .unlisted
                .get(VMS.kind)
                .cloned()
                .unwrap_or(Availability::Listed),
            pods: pods.err().unwrap_or(Availability::Listed),
        }
    }

    /// The machines read the instances of the nodes that run a pod, so each VM is given one in the
    /// copy of the cluster that they inspect.
    pub fn add_pods_to(&self, cluster: &mut ApiServer) {
        for vm in self.found.iter().filter(|found| found.binding.is_some()) {
            let key = ObjectKey::new(WORKLOADS.kind, vm.key.namespace(), vm.key.name());
            let pod = Fact::Workload(vm.node.clone());
            cluster.facts.entry(key).or_insert(pod);
        }
    }
}
