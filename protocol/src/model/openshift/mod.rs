//! A model of OpenShift's controllers: the network operator, OVN-Kubernetes and frr-k8s.

mod announcers;
mod frr_k8s;
mod ovn;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

pub use announcers::Announcers;
pub use frr_k8s::Sessions;

use super::{
    ApiServer, Ec2,
    rest::RestClouds,
    rules::{LabelledNode, advertisement::Configuration, frr_spec::FrrSpec, merge::Release},
};
use crate::{
    Time,
    api::CONFIG_NAME,
    bgp::Asn,
    cloud::InstanceId,
    cluster::{
        ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, FRR_PODS, Fact, NETWORK, NODE_STATES, NODES,
        Node, NodeName, SESSIONS,
        ovn::{Network, NetworkOperator, Verdict, advertisement_verdict},
    },
    object::{Object, ObjectKey},
    runtime::Availability,
};

#[derive(Clone, Default)]
pub struct OpenShift {
    pub release: Release,
    /// How often frr-k8s refreshes its BGPSessionStates. Zero for no lag.
    pub session_poll: Duration,
    /// Sessions that do not come up, however they are configured.
    pub broken_sessions: BTreeSet<(NodeName, IpAddr)>,
    /// Nodes that have no session, load nothing, and leave their last reports standing.
    pub dead_nodes: BTreeSet<NodeName>,
    /// Under these local ASNs, sessions come up and announce nothing.
    pub silent_asns: BTreeSet<Asn>,
    /// A peer that runs BFD takes no session from a node that does not.
    pub peers_insist_on_bfd: bool,
    /// No FRRNodeState shows a running configuration.
    pub hides_running_config: bool,
    /// Networks that OVN refuses to create.
    pub refused_networks: BTreeSet<String>,
    /// Networks that cannot be deleted because pods use them.
    pub networks_in_use: BTreeSet<String>,
    pub refuses_advertisements: bool,
    /// OVN accepts every advertisement and its prefixes are announced, but it generates no copies
    /// of FRRConfigurations.
    pub makes_no_copies: bool,
    /// The network operator does not install frr-k8s or its CRDs, whatever its spec says.
    pub skips_install: bool,
    /// The advertisements whose copies OVN leaves as they are.
    frozen_advertisements: BTreeSet<String>,
    /// What the nodes load in place of the copies, if OVN makes none.
    unstored_copies: Vec<FrrSpec>,
    daemons: BTreeMap<NodeName, frr_k8s::Daemon>,
    /// A cache, so that each version of an FRRConfiguration is decoded only once.
    decoded: BTreeMap<ObjectKey, (Arc<Object>, Option<Arc<Configuration>>)>,
}

pub(super) struct ReconcileResult {
    /// The kinds whose CRDs were just installed.
    pub installed: Vec<&'static str>,
    /// When a BGPSessionState that lags will catch up.
    pub next_poll: Option<Time>,
}

fn labelled_nodes(api: &ApiServer) -> Vec<LabelledNode> {
    let nodes = api
        .facts_of(NODES.kind)
        .filter_map(|(key, fact)| match fact {
            Fact::Node(node) => Some(LabelledNode::new(key.name(), node.labels.clone())),
            _ => None,
        });
    nodes.collect()
}

impl OpenShift {
    /// Brings everything that these controllers own up to date.
    pub(super) fn reconcile(
        &mut self,
        api: &mut ApiServer,
        ec2: &mut Ec2,
        rest: &mut RestClouds,
        now: Time,
    ) -> ReconcileResult {
        let installed = if self.skips_install {
            Vec::new()
        } else {
            install_frr(api)
        };
        for instance in std::mem::take(&mut rest.gcp.rebooted) {
            report_boot(api, &instance, now);
        }
        let nodes = labelled_nodes(api);
        self.run_ovn(api, &nodes, now);
        let next_poll = self.run_frr_k8s(api, ec2, rest, &nodes, now);
        ReconcileResult {
            installed,
            next_poll,
        }
    }

    /// Records what fails in a live cluster despite a correct configuration, so that it keeps
    /// failing in the model.
    pub(super) fn copy_live_failures(&mut self, api: &ApiServer, ec2: &Ec2, rest: &RestClouds) {
        for (session, up) in self.sessions(api, ec2, rest) {
            let reported_down = |(_, fact): (_, &Fact)| match fact {
                Fact::Session(seen) => {
                    (&seen.node, seen.peer) == (&session.0, session.1) && !seen.established
                }
                _ => false,
            };
            let down = match up {
                Some(Some(peer)) if !rest.azure.peerings.contains_key(&peer) => {
                    ec2.peers.get(&peer).is_some_and(|peer| !peer.row.bgp_up)
                        || rest
                            .gcp
                            .peers
                            .iter()
                            .any(|found| found.name == peer && found.learned.is_none())
                }
                Some(_) => api.facts_of(SESSIONS.kind).any(reported_down),
                None => false,
            };
            self.broken_sessions.extend(down.then_some(session));
        }
        for (key, object) in api.objects_of(CUDNS.kind) {
            let network = Network::read(object, "", &[]);
            self.refused_networks.extend(
                matches!(network.verdict, Verdict::Refused(_)).then(|| key.name().to_owned()),
            );
            self.networks_in_use
                .extend(network.deleting.then(|| key.name().to_owned()));
        }
        let verdicts: Vec<_> = api
            .objects_of(ADVERTISEMENTS.kind)
            .map(|(_, object)| advertisement_verdict(object))
            .collect();
        self.refuses_advertisements = verdicts
            .iter()
            .any(|verdict| matches!(verdict, Verdict::Refused(_)));
        self.makes_no_copies = !verdicts.is_empty()
            && self
                .configurations(api)
                .iter()
                .all(|found| found.origin.is_none());
    }

    /// The FRRConfigurations that can be read, in the order of their names.
    fn configurations(&mut self, api: &ApiServer) -> Vec<Arc<Configuration>> {
        self.decoded.retain(|key, (object, _)| {
            api.objects
                .get(key)
                .is_some_and(|stored| Arc::ptr_eq(stored, object))
        });
        let mut configurations = Vec::new();
        for (key, object) in api.objects_of(FRR_CONFIGURATIONS.kind) {
            let (_, decoded) = self.decoded.entry(key.clone()).or_insert_with(|| {
                let decoded = Configuration::read(key.name(), &object.content.value());
                (object.clone(), decoded.ok().map(Arc::new))
            });
            configurations.extend(decoded.clone());
        }
        configurations
    }
}

/// What the kubelet does after its instance has been restarted.
fn report_boot(api: &mut ApiServer, instance: &InstanceId, now: Time) {
    let rebooted = api.facts_of(NODES.kind).find_map(|(key, fact)| match fact {
        Fact::Node(node) if node.instance.as_ref() == Some(instance) => {
            Some((key.clone(), Node::clone(node)))
        }
        _ => None,
    });
    if let Some((key, node)) = rebooted {
        let boot = Some(now.to_string().into());
        api.set_fact(&key, Some(Fact::Node(Arc::new(Node { boot, ..node }))));
    }
}

/// Installs frr-k8s if it is enabled and missing. Returns the kinds whose CRDs it added.
fn install_frr(api: &mut ApiServer) -> Vec<&'static str> {
    let is_missing =
        |api: &ApiServer, kind: &str| api.unlisted.get(kind) == Some(&Availability::Missing);
    let absent = is_missing(api, FRR_CONFIGURATIONS.kind)
        || is_missing(api, ADVERTISEMENTS.kind)
        || api.facts_of(FRR_PODS.kind).next().is_none();
    let enabled = |object: &Arc<Object>| {
        Some(NetworkOperator::read(object)).is_some_and(|operator| {
            operator.frr_enabled && operator.advertisements_enabled && !operator.unmanaged
        })
    };
    if !absent
        || !api
            .objects
            .get(&NETWORK.key(CONFIG_NAME))
            .is_some_and(enabled)
    {
        return Vec::new();
    }
    api.set_fact(&FRR_PODS.key("frr-k8s"), Some(Fact::FrrPodRunning));
    let kinds =
        [FRR_CONFIGURATIONS, ADVERTISEMENTS, SESSIONS, NODE_STATES].map(|source| source.kind);
    kinds
        .into_iter()
        .filter(|kind| is_missing(api, kind) && api.unlisted.remove(*kind).is_some())
        .collect()
}
