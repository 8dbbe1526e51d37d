//! Objects that are only read, reduced to the few facts that matter. Nothing else of them is even decoded.

use std::{
    net::{IpAddr, Ipv4Addr},
    ops::Not,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::{DrainMark, Running, Vm, flag};
use crate::{
    api::NetworkName,
    cloud::{ClusterId, InstanceId, Provider, Zone},
    labels::{HOSTNAME_LABEL, Labels, ZONE_LABEL},
    text::clip,
};

name_type!(NodeName);
name_type! {
    /// It changes whenever a node boots.
    BootId
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Node(Arc<Node>),
    FrrPodRunning,
    Session(Session),
    /// A node's FRR could not take its configuration, for this reason.
    ReloadFailed(String),
    /// What a node's FRR runs, if it has taken its configuration.
    Running(Arc<Running>),
    /// A pod that is on the pod network and has not finished, with its node once it is scheduled.
    Workload(Option<NodeName>),
    Cluster(ClusterId),
    /// A namespace that can join this network.
    Namespace(NetworkName),
    /// The labels of a namespace that can have a primary network.
    NamespaceLabels(Arc<Labels>),
    /// A VM that has not finished, and is not being deleted.
    Vm(Arc<Vm>),
    DeletingMachine(Machine),
    /// A resource of the API version that is not served: a routing's network, or `None` for a configuration.
    #[serde(rename = "Unserved")]
    OtherVersion(Option<NetworkName>),
}

/// Reduces an object's JSON. `Ok(None)`: the object does not matter.
pub type Reduce = fn(&str) -> serde_json::Result<Option<Fact>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub labels: Labels,
    pub addresses: Vec<Ipv4Addr>,
    pub instance: Option<InstanceId>,
    /// Its Ready condition is False or Unknown, so what it reports may be out of date.
    #[serde(default)]
    pub not_ready: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_mark: Option<DrainMark>,
    /// The value of its drain annotation, if that is neither true nor false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_drain_value: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_cordoned: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<BootId>,
}

/// What a Machine says of its node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub instance: Option<InstanceId>,
    pub node: Option<NodeName>,
}

impl Machine {
    pub fn is_of(&self, name: &NodeName, node: &Node) -> bool {
        match (&self.instance, &node.instance) {
            (Some(own), Some(of_node)) => own == of_node,
            (None, _) | (_, None) => self.node.as_ref() == Some(name),
        }
    }
}

impl Node {
    /// The value by which a selector can pick this node alone.
    pub fn hostname<'a>(&'a self, name: &'a NodeName) -> &'a str {
        self.labels
            .get(HOSTNAME_LABEL)
            .map_or(name.as_str(), String::as_str)
    }

    pub fn zone(&self) -> Option<Zone> {
        self.labels
            .get(ZONE_LABEL)
            .filter(|zone| !zone.is_empty())
            .map(|zone| zone.as_str().into())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub node: NodeName,
    pub peer: IpAddr,
    pub established: bool,
    pub bfd_up: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document<Spec, Status> {
    metadata: Meta,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    labels: Option<Labels>,
    annotations: Option<Annotations>,
    deletion_timestamp: Option<String>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "peerkeeper.io/drain")]
    drain: Option<String>,
}

type Ignored = serde::de::IgnoredAny;

fn parts<'a, Spec: Deserialize<'a> + Default, Status: Deserialize<'a> + Default>(
    text: &'a str,
) -> serde_json::Result<(Meta, Spec, Status)> {
    let document: Document<Spec, Status> = serde_json::from_str(text)?;
    Ok((
        document.metadata,
        document.spec.unwrap_or_default(),
        document.status.unwrap_or_default(),
    ))
}

impl Fact {
    /// The network that a namespace, or a routing of the other API version, belongs to.
    pub fn into_network(self) -> Option<NetworkName> {
        match self {
            Self::Namespace(network) => Some(network),
            Self::OtherVersion(network) => network,
            Self::Node(_)
            | Self::FrrPodRunning
            | Self::Session(_)
            | Self::ReloadFailed(_)
            | Self::Running(_)
            | Self::Workload(_)
            | Self::NamespaceLabels(_)
            | Self::Vm(_)
            | Self::DeletingMachine(_)
            | Self::Cluster(_) => None,
        }
    }

    pub fn into_labels(self) -> Option<Arc<Labels>> {
        match self {
            Self::NamespaceLabels(labels) => Some(labels),
            _ => None,
        }
    }

    pub fn into_vm(self) -> Option<Arc<Vm>> {
        match self {
            Self::Vm(vm) => Some(vm),
            _ => None,
        }
    }

    pub fn node(text: &str) -> serde_json::Result<Option<Self>> {
        #[derive(Default, Deserialize)]
        struct Spec {
            #[serde(rename = "providerID")]
            provider_id: Option<String>,
            unschedulable: Option<bool>,
            taints: Option<Vec<Taint>>,
        }
        #[derive(Deserialize)]
        struct Taint {
            key: String,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            addresses: Option<Vec<Address>>,
            conditions: Option<Vec<Condition>>,
            node_info: Option<NodeInfo>,
        }
        #[derive(Deserialize)]
        struct NodeInfo {
            #[serde(rename = "bootID")]
            boot_id: Option<String>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Condition {
            r#type: String,
            status: String,
        }
        #[derive(Deserialize)]
        struct Address {
            r#type: String,
            address: String,
        }
        let (meta, spec, status): (_, Spec, Status) = parts(text)?;
        let mut conditions = status.conditions.into_iter().flatten();
        let not_ready =
            conditions.any(|condition| condition.r#type == "Ready" && condition.status != "True");
        let internal = status
            .addresses
            .into_iter()
            .flatten()
            .filter(|address| address.r#type == "InternalIP");
        let boot = status.node_info.and_then(|info| info.boot_id);
        let drain = meta.annotations.and_then(|annotations| annotations.drain);
        let drain = drain.as_deref().map(flag);
        let drain_mark = DrainMark::of(
            drain.clone().and_then(Result::ok),
            spec.unschedulable == Some(true),
            spec.taints.iter().flatten().map(|taint| taint.key.as_str()),
        );
        Ok(Some(Self::Node(Arc::new(Node {
            labels: meta.labels.unwrap_or_default(),
            addresses: internal
                .filter_map(|address| address.address.parse().ok())
                .collect(),
            instance: spec.provider_id.as_deref().and_then(instance_id),
            not_ready,
            drain_mark,
            bad_drain_value: drain.and_then(Result::err),
            is_cordoned: spec.unschedulable == Some(true),
            boot: boot.filter(|id| !id.is_empty()).map(Into::into),
        }))))
    }

    pub fn machine(text: &str) -> serde_json::Result<Option<Self>> {
        #[derive(Default, Deserialize)]
        struct Spec {
            #[serde(rename = "providerID")]
            provider_id: Option<String>,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            node_ref: Option<NodeRef>,
        }
        #[derive(Deserialize)]
        struct NodeRef {
            name: Option<NodeName>,
        }
        let (meta, spec, status): (_, Spec, Status) = parts(text)?;
        let machine = Machine {
            instance: spec.provider_id.as_deref().and_then(instance_id),
            node: status.node_ref.and_then(|node| node.name),
        };
        Ok(meta
            .deletion_timestamp
            .map(|_| Self::DeletingMachine(machine)))
    }

    pub fn frr_pod(text: &str) -> serde_json::Result<Option<Self>> {
        #[derive(Default, Deserialize)]
        struct Status {
            phase: Option<String>,
        }
        let (_, _, status): (_, Ignored, Status) = parts(text)?;
        Ok((status.phase.as_deref() == Some("Running")).then_some(Self::FrrPodRunning))
    }

    pub fn workload(text: &str) -> serde_json::Result<Option<Self>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Pod {
            spec: Spec,
            status: Status,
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
        }
        let Pod { spec, status } = serde_json::from_str(text)?;
        if spec.host_network || matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            return Ok(None);
        }
        let node = Some(spec.node_name).filter(|name| !name.is_empty());
        Ok(Some(Self::Workload(node.map(Into::into))))
    }

    pub fn session(text: &str) -> serde_json::Result<Option<Self>> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            node: String,
            peer: String,
            vrf: String,
            bgp_status: String,
            bfd_status: String,
        }
        let (_, _, status): (_, Ignored, Status) = parts(text)?;
        // frr-k8s spells an IPv6 address with hyphens, to fit a label.
        let peer = status
            .peer
            .replace('-', ":")
            .parse()
            .ok()
            .filter(|_| status.vrf.is_empty() || status.vrf == "default");
        Ok(peer.map(|peer| {
            let bfd_up = (!matches!(status.bfd_status.as_str(), "" | "N/A"))
                .then(|| status.bfd_status.eq_ignore_ascii_case("up"));
            Self::Session(Session {
                node: status.node.into(),
                peer,
                established: status.bgp_status == "Established",
                bfd_up,
            })
        }))
    }

    pub fn node_state(text: &str) -> serde_json::Result<Option<Self>> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            last_conversion_result: String,
            last_reload_result: String,
            running_config: String,
        }
        let (_, _, status): (_, Ignored, Status) = parts(text)?;
        let mut results = [status.last_conversion_result, status.last_reload_result].into_iter();
        let failure = results.find(|result| !result.is_empty() && result.trim() != "success");
        if let Some(failure) = failure {
            // FRR quotes the line that it could not load, which may be another consumer's password.
            let harmless = failure.split_inclusive("password").next();
            return Ok(Some(Self::ReloadFailed(clip(
                harmless.unwrap_or_default(),
                160,
            ))));
        }
        if status.running_config.is_empty() {
            return Ok(None);
        }
        let running = Running::read(&status.running_config);
        Ok(Some(Self::Running(Arc::new(running))))
    }

    pub fn infrastructure(text: &str) -> serde_json::Result<Option<Self>> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            infrastructure_name: String,
        }
        let (_, _, status): (_, Ignored, Status) = parts(text)?;
        Ok((!status.infrastructure_name.is_empty())
            .then(|| Self::Cluster(status.infrastructure_name.into())))
    }

    pub fn namespace(text: &str) -> serde_json::Result<Option<Self>> {
        let (meta, ..): (_, Ignored, Ignored) = parts(text)?;
        let labels = meta.labels.filter(|labels| {
            labels.contains_key(super::ovn::PRIMARY_LABEL) && meta.deletion_timestamp.is_none()
        });
        Ok(labels
            .and_then(|mut labels| labels.remove(super::ovn::NETWORK_LABEL))
            .map(|network| Self::Namespace(network.into())))
    }

    pub fn namespace_labels(text: &str) -> serde_json::Result<Option<Self>> {
        let (meta, ..): (_, Ignored, Ignored) = parts(text)?;
        Ok(meta
            .labels
            .map(|labels| Self::NamespaceLabels(Arc::new(labels))))
    }

    pub fn vm(text: &str) -> serde_json::Result<Option<Self>> {
        Ok(Vm::read(text)?.map(|vm| Self::Vm(Arc::new(vm))))
    }

    pub fn other_version(text: &str) -> serde_json::Result<Option<Self>> {
        let (_, spec, _): (_, serde_json::Value, Ignored) = parts(text)?;
        Ok(Some(Self::OtherVersion(
            spec["network"]["name"].as_str().map(Into::into),
        )))
    }
}

fn instance_id(provider_id: &str) -> Option<InstanceId> {
    Provider::iter().find_map(|provider| provider.instance(provider_id))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_heartbeat_changes_no_fact() {
        let node = |beat| json!({"metadata": {"resourceVersion": beat}, "status": {"conditions": [{"lastHeartbeatTime": beat}]}});
        assert_eq!(
            Fact::node(&node("1").to_string()).unwrap(),
            Fact::node(&node("2").to_string()).unwrap()
        );
    }

    #[test]
    fn a_finished_pod_or_one_on_the_hosts_network_is_no_workload() {
        let workload = |pod: serde_json::Value| Fact::workload(&pod.to_string()).unwrap();
        let scheduled = json!({"spec": {"nodeName": "n"}, "status": {"phase": "Pending"}});
        assert_eq!(workload(scheduled), Some(Fact::Workload(Some("n".into()))));
        assert_eq!(workload(json!({"spec": {}})), Some(Fact::Workload(None)));
        assert_eq!(
            workload(json!({"spec": {"nodeName": "n", "hostNetwork": true}})),
            None
        );
        assert_eq!(workload(json!({"status": {"phase": "Succeeded"}})), None);
    }

    #[test]
    fn an_ipv6_session_is_read_in_the_spelling_of_frr_k8s() {
        let state = json!({"status": {"node": "n", "peer": "2001-0db8-0000-0000-0000-0000-0000-0001", "bgpStatus": "Established"}});
        let Some(Fact::Session(session)) = Fact::session(&state.to_string()).unwrap() else {
            panic!()
        };
        assert_eq!(session.peer.to_string(), "2001:db8::1");
    }
}
