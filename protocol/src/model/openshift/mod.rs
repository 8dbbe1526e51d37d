//! What the network operator, OVN and frr-k8s do about the objects that they are given.

mod frr_k8s;
mod ovn;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

pub use frr_k8s::Sessions;

use super::{
    ApiServer, Ec2,
    rules::{LabelledNode, advertisement::Configuration, merge::Release},
};
use crate::{
    Time,
    api::CONFIG_NAME,
    cluster::{
        ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, FRR_PODS, Fact, NETWORK, NODE_STATES, NODES,
        NodeName, SESSIONS,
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
    pub broken: BTreeSet<(NodeName, IpAddr)>,
    /// Networks that OVN refuses, and networks that pods keep from being deleted.
    pub refused: BTreeSet<String>,
    pub in_use: BTreeSet<String>,
    pub refuses_advertisements: bool,
    /// OVN accepts any advertisement and its prefixes are announced, but no copy is ever seen.
    pub makes_no_copies: bool,
    /// The network operator installs nothing, however it is set.
    pub installs_nothing: bool,
    /// The advertisements whose copies OVN leaves as they are.
    frozen: BTreeSet<String>,
    daemons: BTreeMap<NodeName, frr_k8s::Daemon>,
    /// Each FRRConfiguration is decoded once for each version of it.
    decoded: BTreeMap<ObjectKey, (Arc<Object>, Option<Arc<Configuration>>)>,
}

pub(super) struct Reaction {
    /// The kinds that have come to be served.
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
    pub(super) fn react(&mut self, api: &mut ApiServer, ec2: &mut Ec2, now: Time) -> Reaction {
        let installed = if self.installs_nothing {
            Vec::new()
        } else {
            install_frr(api)
        };
        let nodes = labelled_nodes(api);
        let prefixes = self.run_ovn(api, &nodes, now);
        let next_poll = self.run_frr_k8s(api, ec2, &nodes, &prefixes, now);
        Reaction {
            installed,
            next_poll,
        }
    }

    /// Takes whatever does not work in a live cluster, though it should, to go on not working.
    pub(super) fn calibrate(&mut self, api: &ApiServer, ec2: &Ec2) {
        for (session, up) in self.sessions(api, ec2) {
            let reported_down = |(_, fact): (_, &Fact)| matches!(fact, Fact::Session(seen) if (&seen.node, seen.peer) == (&session.0, session.1) && !seen.established);
            let down = match up {
                Some(Some(peer)) => ec2.peers.get(&peer).is_some_and(|peer| !peer.row.bgp_up),
                Some(None) => api.facts_of(SESSIONS.kind).any(reported_down),
                None => false,
            };
            self.broken.extend(down.then_some(session));
        }
        for (key, object) in api.objects_of(CUDNS.kind) {
            let network = Network::read(object, "", &[]);
            self.refused.extend(
                matches!(network.verdict, Verdict::Refused(_)).then(|| key.name().to_owned()),
            );
            self.in_use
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
                .is_some_and(|held| Arc::ptr_eq(held, object))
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
