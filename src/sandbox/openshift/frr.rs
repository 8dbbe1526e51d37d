//! frr-k8s: a pod on each node, which merges the node's FRRConfigurations and speaks BGP.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

use serde_json::{Value, json};

use super::mirror::{Seen, Write, converge};
use super::{FRR_NAMESPACE, Knobs};
use crate::sandbox::ec2::{Peer, Region, State};
use crate::sandbox::json::{items, name_of, selects, text};
use crate::sandbox::paths::{FRR_CONFIGURATIONS, FRR_PODS, NODE_STATES, NODES, SESSIONS};

/// One node's router in the default VRF.
#[derive(Default)]
pub(super) struct Router {
    asn: Option<u64>,
    neighbors: BTreeMap<String, Neighbor>,
    prefixes: BTreeSet<String>,
}

struct Neighbor {
    asn: u64,
    bfd: bool,
}

/// Merges the configurations that select the node, or says in frr-k8s's words why they clash.
pub(super) fn merge(node: &Value, configurations: &[&Value]) -> Result<Router, String> {
    let mut merged = Router::default();
    for configuration in configurations {
        let spec = &configuration["spec"];
        if selects(&spec["nodeSelector"], node) {
            for router in items(&spec["bgp"]["routers"]) {
                if text(&router["vrf"]).is_empty() {
                    merged.absorb(router)?;
                }
            }
        }
    }
    Ok(merged)
}

impl Router {
    fn absorb(&mut self, router: &Value) -> Result<(), String> {
        let asn = router["asn"].as_u64().unwrap_or_default();
        let first = *self.asn.get_or_insert(asn);
        if first != asn {
            return Err(format!("different asns ({first} != {asn}) specified for same vrf"));
        }
        for prefix in items(&router["prefixes"]) {
            self.prefixes.insert(text(prefix).to_owned());
        }
        for neighbor in items(&router["neighbors"]) {
            let address = text(&neighbor["address"]);
            let asn = neighbor["asn"].as_u64().unwrap_or_default();
            let known = self.neighbors.entry(address.to_owned()).or_insert(Neighbor { asn, bfd: false });
            if known.asn != asn {
                return Err(format!("multiple asns specified for {address}"));
            }
            known.bfd |= !text(&neighbor["bfdProfile"]).is_empty();
        }
        Ok(())
    }
}

/// How well the nodes kept their sessions over a span of time.
#[derive(Clone, Debug, Default)]
pub struct Continuity {
    /// The fewest nodes that had a session at any one moment.
    pub fewest_served: usize,
    /// The nodes that lost their last session while they were still in the cluster.
    pub cut_off: BTreeSet<String>,
}

/// The daemons of all nodes.
#[derive(Default)]
pub(super) struct Daemons {
    running: BTreeMap<String, Router>,
    served: BTreeSet<String>,
    pub(super) continuity: Continuity,
}

impl Daemons {
    pub(super) fn restart_record(&mut self) {
        self.continuity = Continuity { fewest_served: self.served.len(), cut_off: BTreeSet::new() };
    }

    /// Loads the configurations, brings sessions up or down at both ends, and reports on them.
    pub(super) fn serve(&mut self, seen: &Seen, knobs: &Knobs, region: &mut Region) -> Vec<Write> {
        let mut writes = run_pods(seen);
        let node_states = self.reload(seen, knobs);
        writes.extend(converge(NODE_STATES, &seen.all(NODE_STATES), node_states, "/status"));

        let mut sessions = Vec::new();
        let mut served = BTreeSet::new();
        let mut announced: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for node in seen.all(NODES) {
            let name = name_of(node);
            let Some(router) = self.running.get(name) else {
                continue;
            };
            let blocked =
                knobs.broken_nodes.contains(name) || router.asn.is_some_and(|asn| knobs.broken_asns.contains(&asn));
            for (address, neighbor) in &router.neighbors {
                let up = match far_side(region, node, router, address, neighbor) {
                    _ if blocked => false,
                    FarSide::Elsewhere => true,
                    FarSide::Refuses => false,
                    FarSide::Accepts(peer) if peer.bfd && knobs.bfd_is_blocked => false,
                    FarSide::Accepts(peer) => {
                        let ipv4 = router.prefixes.iter().filter(|prefix| !prefix.contains(':'));
                        announced.insert(peer.id.clone(), ipv4.cloned().collect());
                        true
                    }
                };
                if up {
                    served.insert(name.to_owned());
                }
                sessions.push(session_state(name, address, neighbor, up));
            }
        }
        region.set_sessions(&announced);
        self.record(seen, served);
        writes.extend(converge(SESSIONS, &seen.all(SESSIONS), sessions, "/status"));
        writes
    }

    /// Returns the FRRNodeStates. A node that cannot load its settings keeps its previous ones.
    fn reload(&mut self, seen: &Seen, knobs: &Knobs) -> Vec<Value> {
        self.running.retain(|name, _| seen.get(NODES, name).is_some());
        let configurations = seen.all(FRR_CONFIGURATIONS);
        let mut states = Vec::new();
        for node in seen.all(NODES) {
            let name = name_of(node);
            let failure = knobs.failed_reloads.get(name);
            let conversion = match merge(node, &configurations) {
                Ok(router) => {
                    if failure.is_none() {
                        self.running.insert(name.to_owned(), router);
                    }
                    "success".to_owned()
                }
                Err(clash) => format!("failed: {clash}"),
            };
            states.push(json!({
                "apiVersion": "frrk8s.metallb.io/v1beta1",
                "kind": "FRRNodeState",
                "metadata": {"name": name},
                "status": {
                    "lastConversionResult": conversion,
                    "lastReloadResult": failure.map_or("success", String::as_str),
                    "runningConfig": format!("frr defaults traditional\nhostname {name}\n"),
                },
            }));
        }
        states
    }

    fn record(&mut self, seen: &Seen, served: BTreeSet<String>) {
        for node in self.served.difference(&served) {
            if seen.get(NODES, node).is_some() {
                self.continuity.cut_off.insert(node.clone());
            }
        }
        self.continuity.fewest_served = self.continuity.fewest_served.min(served.len());
        self.served = served;
    }
}

enum FarSide<'a> {
    /// The address is no endpoint's: a router outside AWS, which takes any session.
    Elsewhere,
    Refuses,
    Accepts(&'a Peer),
}

fn far_side<'a>(region: &'a Region, node: &Value, router: &Router, address: &str, neighbor: &Neighbor) -> FarSide<'a> {
    let Some(endpoint) = region.endpoints.values().find(|found| found.address == address) else {
        return FarSide::Elsewhere;
    };
    let server = region.route_servers.get(&endpoint.route_server);
    if server.is_none_or(|server| server.asn != neighbor.asn) {
        return FarSide::Refuses;
    }
    let own = items(&node["status"]["addresses"]);
    let matching = region.peers.values().filter(|peer| {
        peer.endpoint == endpoint.id
            && peer.state == State::Available
            && Some(peer.asn) == router.asn
            && own.iter().any(|entry| text(&entry["address"]) == peer.address)
    });
    // Of duplicates, the one that has the session keeps it.
    matching.max_by_key(|peer| peer.session_up).map_or(FarSide::Refuses, FarSide::Accepts)
}

fn session_state(node: &str, address: &str, neighbor: &Neighbor, up: bool) -> Value {
    let peer = label_spelling(address);
    let bgp = if up { "Established" } else { "Active" };
    let bfd = match (neighbor.bfd, up) {
        (false, _) => "N/A",
        (true, true) => "Up",
        (true, false) => "Down",
    };
    let labels = json!({
        "frrk8s.metallb.io/node": node,
        "frrk8s.metallb.io/peer": peer,
        "frrk8s.metallb.io/vrf": "",
    });
    json!({
        "apiVersion": "frrk8s.metallb.io/v1beta1",
        "kind": "BGPSessionState",
        "metadata": {"name": format!("{node}-{peer}"), "namespace": FRR_NAMESPACE, "labels": labels},
        "status": {"node": node, "peer": peer, "bgpStatus": bgp, "bfdStatus": bfd},
    })
}

/// A label cannot hold a colon, so frr-k8s writes IPv6 in full with dashes, even in the status.
fn label_spelling(address: &str) -> String {
    match address.parse::<Ipv6Addr>() {
        Ok(ipv6) => ipv6.segments().map(|segment| format!("{segment:04x}")).join("-"),
        Err(_) => address.to_owned(),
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

    fn configuration(zone: &str, asn: u64) -> Value {
        let selector = json!({"matchLabels": {"zone": zone}});
        json!({"spec": {"nodeSelector": selector, "bgp": {"routers": [{"asn": asn}]}}})
    }

    #[test]
    fn two_asns_clash_only_on_a_node_that_both_select() {
        let node = json!({"metadata": {"labels": {"zone": "a"}}});
        assert!(merge(&node, &[&configuration("a", 1), &configuration("b", 2)]).is_ok());
        let clash = merge(&node, &[&configuration("a", 1), &configuration("a", 2)]).err();
        assert_eq!(clash.as_deref(), Some("different asns (1 != 2) specified for same vrf"));
    }

    #[test]
    fn ipv6_peers_are_spelt_in_full_with_dashes() {
        assert_eq!(label_spelling("2001:db8::1"), "2001-0db8-0000-0000-0000-0000-0000-0001");
        assert_eq!(label_spelling("10.0.1.4"), "10.0.1.4");
    }
}
