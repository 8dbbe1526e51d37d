//! frr-k8s: a pod on each node, which merges the node's FRRConfigurations and reports on its sessions.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use peerkeeper_protocol::Time;
use peerkeeper_protocol::cluster::NodeName;
use peerkeeper_protocol::model::rules::merge::{Conflict, NodeConfig, merge};
use peerkeeper_protocol::model::rules::session_states::Exporter;
use serde_json::{Value, json};

use super::mirror::{Seen, Write, converge};
use super::{FRR_NAMESPACE, Knobs, labelled_node, read_configurations};
use crate::sandbox::bgp::{BgpState, NodeFaults, NodeReport, NodeSetup, SessionStatus};
use crate::sandbox::frr_conf;
use crate::sandbox::json::{items, name_of, text};
use crate::sandbox::paths::{FRR_CONFIGURATIONS, FRR_PODS, NODE_STATES, NODES, SESSIONS};

/// How well the nodes kept their sessions over a span of time.
#[derive(Clone, Debug, Default)]
pub struct Continuity {
    /// The fewest nodes that had a session at any one moment.
    pub fewest_served: usize,
    /// The nodes that lost their last session while they were still in the cluster.
    pub cut_off: BTreeSet<NodeName>,
}

/// frr-k8s on one node.
#[derive(Default)]
struct Daemon {
    /// The last configuration that could be merged.
    config: NodeConfig,
    conflict: Option<Conflict>,
    /// What FRR last said of itself.
    report: NodeReport,
    exporter: Exporter<SessionStatus>,
}

/// The daemons of all nodes. One on a dead node does nothing, so its objects go stale.
#[derive(Default)]
pub(super) struct Daemons {
    nodes: BTreeMap<NodeName, Daemon>,
    served: BTreeSet<NodeName>,
    pub(super) continuity: Continuity,
}

impl Daemons {
    pub(super) fn restart_record(&mut self) {
        self.continuity = Continuity {
            fewest_served: self.served.len(),
            cut_off: BTreeSet::new(),
        };
    }

    pub(super) fn neighbors_of(&self, node: &NodeName) -> BTreeSet<IpAddr> {
        let router = self
            .nodes
            .get(node)
            .and_then(|daemon| daemon.config.default_router());
        router
            .map(|router| router.neighbors.keys().copied().collect())
            .unwrap_or_default()
    }

    /// Merges each node's configurations. A node that cannot take them keeps its previous ones.
    pub(super) fn configure(
        &mut self,
        seen: &Seen,
        knobs: &Knobs,
    ) -> BTreeMap<NodeName, NodeSetup> {
        self.nodes
            .retain(|name, _| seen.get(NODES, name.as_str()).is_some());
        let configurations = read_configurations(seen.all(FRR_CONFIGURATIONS));
        let mut setups = BTreeMap::new();
        for object in seen.all(NODES) {
            let node = labelled_node(object);
            let daemon = self.nodes.entry(node.name.clone()).or_default();
            if !knobs.dead_nodes.contains(&node.name) {
                let merged = merge(
                    knobs.release,
                    &node,
                    configurations.iter().map(|found| &found.spec),
                );
                daemon.conflict = merged.as_ref().err().cloned();
                if let Ok(config) = merged
                    && !knobs.failed_reloads.contains_key(&node.name)
                {
                    daemon.config = config;
                }
            }
            let addresses = items(&object["status"]["addresses"]);
            let setup = NodeSetup {
                addresses: addresses
                    .iter()
                    .filter_map(|entry| text(&entry["address"]).parse().ok())
                    .collect(),
                config: without_lost_prefixes(daemon.config.clone(), knobs),
                faults: faults(&node.name, &daemon.config, knobs),
            };
            setups.insert(node.name, setup);
        }
        setups
    }

    /// Takes what FRR says on each node, and returns the writes that publish it.
    pub(super) fn publish(
        &mut self,
        mut reports: BTreeMap<NodeName, NodeReport>,
        seen: &Seen,
        knobs: &Knobs,
        now: Time,
    ) -> Vec<Write> {
        self.record(&reports);
        let mut node_states = Vec::new();
        let mut session_states = Vec::new();
        for (name, daemon) in &mut self.nodes {
            if !knobs.dead_nodes.contains(name) {
                let report = reports.remove(name).unwrap_or_default();
                if report.loaded != daemon.report.loaded {
                    daemon.exporter.note_reload();
                }
                daemon
                    .exporter
                    .update(report.sessions.clone(), knobs.session_poll, now);
                daemon.report = report;
            }
            node_states.push(node_state(name, daemon, knobs));
            for (&neighbor, &status) in daemon.exporter.published() {
                session_states.push(session_state(name, neighbor, status));
            }
        }
        let mut writes = run_pods(seen);
        writes.extend(converge(
            NODE_STATES,
            &seen.all(NODE_STATES),
            node_states,
            "/status",
        ));
        writes.extend(converge(
            SESSIONS,
            &seen.all(SESSIONS),
            session_states,
            "/status",
        ));
        writes
    }

    fn record(&mut self, reports: &BTreeMap<NodeName, NodeReport>) {
        let has_session = |report: &NodeReport| {
            report
                .sessions
                .values()
                .any(|s| s.bgp == BgpState::Established)
        };
        let served: BTreeSet<NodeName> = reports
            .iter()
            .filter(|(_, report)| has_session(report))
            .map(|(name, _)| name.clone())
            .collect();
        for node in self.served.difference(&served) {
            if self.nodes.contains_key(node) {
                self.continuity.cut_off.insert(node.clone());
            }
        }
        self.continuity.fewest_served = self.continuity.fewest_served.min(served.len());
        self.served = served;
    }
}

fn faults(node: &NodeName, config: &NodeConfig, knobs: &Knobs) -> NodeFaults {
    let mut unreachable = BTreeSet::new();
    if let Some(router) = config.default_router() {
        let is_broken = |neighbor: &IpAddr| {
            knobs.broken_asns.contains(&router.asn)
                || knobs.broken_sessions.contains(&(node.clone(), *neighbor))
        };
        unreachable.extend(router.neighbors.keys().copied().filter(is_broken));
    }
    NodeFaults {
        dead: knobs.dead_nodes.contains(node),
        unreachable,
        bfd_is_blocked: knobs.bfd_is_blocked,
    }
}

fn without_lost_prefixes(mut config: NodeConfig, knobs: &Knobs) -> NodeConfig {
    for router in config
        .routers
        .values_mut()
        .filter(|router| knobs.asns_without_routes.contains(&router.asn))
    {
        for neighbor in router.neighbors.values_mut() {
            neighbor.advertised.clear();
        }
    }
    config
}

fn node_state(node: &NodeName, daemon: &Daemon, knobs: &Knobs) -> Value {
    let conversion = daemon
        .conflict
        .as_ref()
        .map_or("success".to_owned(), |conflict| {
            format!("failed: {conflict}")
        });
    let reload_error = knobs
        .failed_reloads
        .get(node)
        .or(daemon.report.reload_error.as_ref());
    json!({
        "apiVersion": "frrk8s.metallb.io/v1beta1",
        "kind": "FRRNodeState",
        "metadata": {"name": node},
        "status": {
            "lastConversionResult": conversion,
            "lastReloadResult": reload_error.map_or("success", String::as_str),
            "runningConfig": frr_conf::render(node, &daemon.report.loaded),
        },
    })
}

fn session_state(node: &NodeName, neighbor: IpAddr, status: SessionStatus) -> Value {
    let peer = label_spelling(neighbor);
    let labels = json!({
        "frrk8s.metallb.io/node": node,
        "frrk8s.metallb.io/peer": peer,
        "frrk8s.metallb.io/vrf": "",
    });
    json!({
        "apiVersion": "frrk8s.metallb.io/v1beta1",
        "kind": "BGPSessionState",
        "metadata": {"name": format!("{node}-{peer}"), "namespace": FRR_NAMESPACE, "labels": labels},
        "status": {"node": node, "peer": peer, "bgpStatus": status.bgp, "bfdStatus": status.bfd},
    })
}

/// A label cannot hold a colon, so frr-k8s writes IPv6 in full with dashes, even in the status.
fn label_spelling(address: IpAddr) -> String {
    match address {
        IpAddr::V6(ipv6) => ipv6
            .segments()
            .map(|segment| format!("{segment:04x}"))
            .join("-"),
        IpAddr::V4(ipv4) => ipv4.to_string(),
    }
}

/// Does the work of the DaemonSet controller and of the kubelets.
fn run_pods(seen: &Seen) -> Vec<Write> {
    let pods = seen.all(FRR_PODS);
    let wanted = seen.all(NODES).into_iter().map(|node| {
        let name = format!("frr-k8s-{}", name_of(node));
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": FRR_NAMESPACE, "labels": {"app": "frr-k8s"}},
            "spec": {"nodeName": name_of(node), "containers": [{"name": "frr", "image": "frr"}]},
        })
    });
    let mut writes = converge(FRR_PODS, &pods, wanted.collect(), "/spec/nodeName");
    for pod in pods {
        if pod["status"]["phase"] == "Pending" {
            let ready = json!({"type": "Ready", "status": "True"});
            writes.push(Write::Patch {
                collection: FRR_PODS,
                name: format!("{}/status", name_of(pod)),
                patch: json!({"status": {"phase": "Running", "conditions": [ready]}}),
            });
        }
    }
    writes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv6_peers_are_spelt_in_full_with_dashes() {
        assert_eq!(
            label_spelling("2001:db8::1".parse().unwrap()),
            "2001-0db8-0000-0000-0000-0000-0000-0001"
        );
        assert_eq!(label_spelling("10.0.1.4".parse().unwrap()), "10.0.1.4");
    }
}
