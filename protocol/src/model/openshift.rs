//! What the network operator, OVN and frr-k8s do about the objects that they are given.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{ApiServer, Ec2};
use crate::{
    Time,
    api::CONFIG_NAME,
    cloud::{PeerId, RouteRow, State},
    cluster::{
        ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, FRR_PODS, Fact, NETWORK, NODE_STATES, NODES, Node, NodeName,
        SESSIONS, Session, frr, ovn,
    },
    object::{Object, ObjectKey},
    runtime::Availability,
};

const OVN_FINALIZER: &str = "k8s.ovn.org/user-defined-network-protection";

/// Each configured session. `Some` if it is up, with the peer that carries it if the far side is in the cloud.
pub type Sessions = BTreeMap<(NodeName, IpAddr), Option<Option<PeerId>>>;

#[derive(Clone, Default)]
pub struct OpenShift {
    /// Sessions that do not come up, however they are configured.
    pub broken: BTreeSet<(NodeName, IpAddr)>,
    /// Networks that OVN refuses, and networks that pods keep from being deleted.
    pub refused: BTreeSet<String>,
    pub in_use: BTreeSet<String>,
    pub refuses_advertisements: bool,
    pub makes_no_copies: bool,
    /// The network operator installs nothing, however it is set.
    pub installs_nothing: bool,
    decoded: BTreeMap<ObjectKey, (Arc<Object>, Arc<frr::Stored>)>,
}

fn nodes(api: &ApiServer) -> impl Iterator<Item = (&str, &Arc<Node>)> {
    api.facts_of(NODES.kind)
        .filter_map(|(key, fact)| if let Fact::Node(node) = fact { Some((key.name(), node)) } else { None })
}

/// The node that one of OVN's copies is for.
fn node_of_copy(stored: &frr::Stored) -> Option<&String> {
    stored.copy_of.as_ref().and(stored.router.selector.match_labels.get("kubernetes.io/hostname"))
}

fn set_verdict(api: &mut ApiServer, key: &ObjectKey, kind: &str, accepted: bool) {
    api.edit(key, |object| {
        let (status, reason) = if accepted { ("True", "Accepted") } else { ("False", "Refused") };
        object.status = json!({"conditions": [{"type": kind, "status": status, "reason": reason, "observedGeneration": object.generation}]}).into();
    });
}

impl OpenShift {
    fn frr(&mut self, api: &ApiServer) -> Vec<(ObjectKey, Arc<frr::Stored>)> {
        self.decoded.retain(|key, (object, _)| api.objects.get(key).is_some_and(|held| Arc::ptr_eq(held, object)));
        let decode = |(key, object): (&ObjectKey, &Arc<Object>)| {
            let (_, stored) =
                self.decoded.entry(key.clone()).or_insert_with(|| (object.clone(), frr::Stored::read(object).into()));
            (key.clone(), stored.clone())
        };
        api.objects_of(FRR_CONFIGURATIONS.kind).map(decode).collect()
    }

    /// frr-k8s's webhook.
    pub(super) fn admit(&mut self, api: &ApiServer, key: &ObjectKey, object: &Object) -> Result<(), String> {
        let (router, others) = (frr::Stored::read(object).router, self.frr(api));
        let clashes = |(name, node): &(&str, &Arc<Node>)| {
            let on_node = |stored: &frr::Stored| {
                node_of_copy(stored).map_or(stored.router.selector.matches(&node.labels), |of| of == name)
            };
            router.selector.matches(&node.labels)
                && others
                    .iter()
                    .any(|(other, stored)| other != key && on_node(stored) && stored.router.clashes_with(&router))
        };
        nodes(api).find(clashes).map_or(Ok(()), |(name, _)| {
            Err(format!("admission webhook \"frrconfigurationsvalidationwebhook.metallb.io\" denied the request: resource is invalid for node {name}"))
        })
    }

    pub(super) fn sessions(&mut self, api: &ApiServer, ec2: &Ec2) -> Sessions {
        let mut sessions = Sessions::new();
        for (_, stored) in self.frr(api).iter().filter(|(_, stored)| stored.copy_of.is_none()) {
            for (name, node) in nodes(api).filter(|(_, node)| stored.router.selector.matches(&node.labels)) {
                for neighbor in &stored.router.neighbors {
                    let session = (NodeName::from(name), neighbor.address);
                    let far_side = match ec2
                        .endpoints
                        .values()
                        .find(|endpoint| endpoint.address.is_some_and(|address| neighbor.address == address))
                    {
                        None => Some(None),
                        Some(endpoint) => {
                            let peers = ec2.live_peers().filter(|peer| {
                                peer.endpoint == endpoint.id
                                    && peer.state == State::Available
                                    && node.addresses.contains(&peer.address)
                            });
                            let matching = peers.filter(|peer| {
                                peer.options.is_none_or(|options| Some(options.asn) == stored.router.asn)
                            });
                            matching.min_by_key(|peer| !peer.bgp_up).map(|peer| Some(peer.id.clone()))
                        }
                    };
                    let up = far_side.filter(|_| !self.broken.contains(&session));
                    let known = sessions.entry(session).or_default();
                    *known = known.take().or(up);
                }
            }
        }
        sessions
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
            let network = ovn::Network::read(object, "", &[]);
            self.refused.extend(matches!(network.verdict, ovn::Verdict::Refused(_)).then(|| key.name().to_owned()));
            self.in_use.extend(network.deleting.then(|| key.name().to_owned()));
        }
        let verdicts: Vec<_> =
            api.objects_of(ADVERTISEMENTS.kind).map(|(_, object)| ovn::advertisement_verdict(object)).collect();
        self.refuses_advertisements = verdicts.iter().any(|verdict| matches!(verdict, ovn::Verdict::Refused(_)));
        self.makes_no_copies = !verdicts.is_empty() && self.frr(api).iter().all(|(_, stored)| stored.copy_of.is_none());
    }

    /// Brings everything that these controllers own up to date. Returns the kinds that have come to be served.
    pub(super) fn react(&mut self, api: &mut ApiServer, ec2: &mut Ec2, now: Time) -> Vec<&'static str> {
        let installed = if self.installs_nothing { Vec::new() } else { install_frr(api) };
        let prefixes = self.serve_networks(api);
        self.copy_configurations(api, !prefixes.is_empty(), now);

        let sessions = self.sessions(api, ec2);
        let carrying: BTreeSet<&PeerId> = sessions.values().flatten().flatten().collect();
        for peer in ec2.peers.values_mut() {
            peer.row.bgp_up = carrying.contains(&peer.row.id);
        }
        let mut carriers = BTreeMap::new();
        for peer in ec2.live_peers().filter(|peer| peer.bgp_up) {
            if let Some(endpoint) = ec2.endpoints.get(&peer.endpoint) {
                carriers.entry(endpoint.server.clone()).or_insert(peer);
            }
        }
        let routes = carriers.iter().flat_map(|(server, peer)| {
            let route = |prefix: &IpNet| RouteRow {
                prefix: prefix.trunc(),
                peer: Some(peer.id.clone()),
                next_hop: Some(peer.address),
                installed: vec!["rtb-model".into()],
                rejected: None,
            };
            prefixes.iter().filter(|prefix| prefix.addr().is_ipv4()).map(move |prefix| (server.clone(), route(prefix)))
        });
        ec2.routes = routes.collect();

        if !api.unlisted.contains_key(SESSIONS.kind) {
            let state = |((node, peer), up): (&(NodeName, IpAddr), &Option<_>)| {
                (
                    SESSIONS.key(&format!("{node}-{peer}")),
                    Fact::Session(Session { node: node.clone(), peer: *peer, established: up.is_some(), bfd_up: None }),
                )
            };
            let states: BTreeMap<_, _> = sessions.iter().map(state).collect();
            let gone: Vec<_> = api
                .facts_of(SESSIONS.kind)
                .map(|(key, _)| key.clone())
                .filter(|key| !states.contains_key(key))
                .collect();
            for (key, fact) in states {
                api.set_fact(&key, Some(fact));
            }
            for key in &gone {
                api.set_fact(key, None);
            }
        }
        installed
    }

    /// Returns the prefixes that are announced.
    fn serve_networks(&self, api: &mut ApiServer) -> Vec<IpNet> {
        let mut selectors = Vec::new();
        for (key, object) in
            api.objects_of(ADVERTISEMENTS.kind).map(|(key, object)| (key.clone(), object.clone())).collect::<Vec<_>>()
        {
            set_verdict(api, &key, "Accepted", !self.refuses_advertisements);
            selectors
                .extend(ovn::advertisement_selectors(&object).into_iter().filter(|_| !self.refuses_advertisements));
        }
        let mut prefixes = Vec::new();
        for (key, object) in
            api.objects_of(CUDNS.kind).map(|(key, object)| (key.clone(), object.clone())).collect::<Vec<_>>()
        {
            let (network, accepted) = (ovn::Network::read(&object, "", &selectors), !self.refused.contains(key.name()));
            if object.deleting && !self.in_use.contains(key.name()) {
                api.edit(&key, |object| object.finalizers.retain(|finalizer| finalizer != OVN_FINALIZER));
                continue;
            } else if !object.deleting && !object.has_finalizer(OVN_FINALIZER) {
                api.edit(&key, |object| object.finalizers.push(OVN_FINALIZER.into()));
            }
            if network.verdict == ovn::Verdict::Awaited || (network.verdict == ovn::Verdict::Accepted) != accepted {
                set_verdict(api, &key, "NetworkCreated", accepted);
            }
            prefixes.extend(network.subnets.iter().filter(|_| accepted && network.advertised && !selectors.is_empty()));
        }
        prefixes
    }

    fn copy_configurations(&mut self, api: &mut ApiServer, advertising: bool, now: Time) {
        if self.makes_no_copies || self.refuses_advertisements {
            return;
        }
        let all = self.frr(api);
        let mut wanted: BTreeMap<(&str, String), &frr::Stored> = BTreeMap::new();
        for (key, stored) in all.iter().filter(|(_, stored)| advertising && stored.copy_of.is_none()) {
            wanted.extend(
                nodes(api)
                    .filter(|(_, node)| stored.router.selector.matches(&node.labels))
                    .map(|(node, _)| ((key.name(), node.to_owned()), &**stored)),
            );
        }
        for (key, copy) in &all {
            let Some(origin) = copy.copy_of.as_deref().zip(node_of_copy(copy).cloned()) else { continue };
            let is_true = |source: &&frr::Stored| {
                (source.router.asn, &source.router.neighbors) == (copy.router.asn, &copy.router.neighbors)
            };
            if wanted.get(&origin).is_some_and(is_true) {
                wanted.remove(&origin);
            } else {
                api.delete(key);
            }
        }
        for ((source, node), stored) in wanted {
            let neighbors: Vec<Value> = stored
                .router
                .neighbors
                .iter()
                .map(|n| json!({"address": n.address, "asn": n.asn, "ebgpMultiHop": n.multihop}))
                .collect();
            let copy = json!({
                "metadata": {"annotations": {frr::COPY_ANNOTATION: format!("advertisement/{source}/{node}")}},
                "spec": {"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node}}, "bgp": {"routers": [{"asn": stored.router.asn, "neighbors": neighbors}]}},
            });
            api.put(&FRR_CONFIGURATIONS.key(&format!("ovnk-generated-{source}-{node}")), &copy, now);
        }
    }
}

fn install_frr(api: &mut ApiServer) -> Vec<&'static str> {
    let is_missing = |api: &ApiServer, kind: &str| api.unlisted.get(kind) == Some(&Availability::Missing);
    let absent = is_missing(api, FRR_CONFIGURATIONS.kind)
        || is_missing(api, ADVERTISEMENTS.kind)
        || api.facts_of(FRR_PODS.kind).next().is_none();
    let enabled = |object: &Arc<Object>| {
        Some(ovn::NetworkOperator::read(object))
            .is_some_and(|operator| operator.frr_enabled && operator.advertisements_enabled && !operator.unmanaged)
    };
    if !absent || !api.objects.get(&NETWORK.key(CONFIG_NAME)).is_some_and(enabled) {
        return Vec::new();
    }
    api.set_fact(&FRR_PODS.key("frr-k8s"), Some(Fact::FrrPodRunning));
    let kinds = [FRR_CONFIGURATIONS, ADVERTISEMENTS, SESSIONS, NODE_STATES].map(|source| source.kind);
    kinds.into_iter().filter(|kind| is_missing(api, kind) && api.unlisted.remove(*kind).is_some()).collect()
}
