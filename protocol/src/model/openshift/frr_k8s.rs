//! frr-k8s in the model: its webhook, the sessions that its daemons would have, and what they
//! announce.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;

use super::{OpenShift, labelled_nodes};
use crate::{
    Time,
    bgp::{Asn, Liveness, Timer},
    cloud::{PeerId, State, aws::RouteRow},
    cluster::{
        Fact, NODE_STATES, NODES, NeighborSettings, Node, NodeName, Running, SESSIONS, Session,
        SessionSettings,
    },
    model::{
        ApiServer, Ec2,
        rest::RestClouds,
        rules::{
            LabelledNode,
            frr_spec::FrrSpec,
            merge::{self, Denial, MergedNeighbor, NodeConfig, WEBHOOK_NAME},
            session_states::Exporter,
        },
    },
    object::{Object, ObjectKey},
    runtime::Availability,
};

/// The state of each configured session, by node and neighbor: `None` if it is down,
/// `Some(Some(peer))` if it is up through a route server peer, and `Some(None)` if it is up with a
/// router outside the cloud.
pub type Sessions = BTreeMap<(NodeName, IpAddr), Option<Option<PeerId>>>;

/// frr-k8s on one node.
#[derive(Clone, Default)]
pub(super) struct Daemon {
    running: NodeConfig,
    /// Whether each session is established.
    exporter: Exporter<bool>,
}

impl OpenShift {
    /// Runs the admission webhook. The error is worded as the API server words a denial.
    pub(in crate::model) fn admit(
        &mut self,
        api: &ApiServer,
        key: &ObjectKey,
        object: &Object,
    ) -> Result<(), String> {
        let denied =
            |why: String| format!("admission webhook \"{WEBHOOK_NAME}\" denied the request: {why}");
        let spec = FrrSpec::read(&object.content.value()["spec"])
            .map_err(|error| denied(error.to_string()))?;
        self.admit_spec(api, key.name(), &spec)
            .map_err(|denial| denied(denial.to_string()))
    }

    pub(super) fn admit_spec(
        &mut self,
        api: &ApiServer,
        name: &str,
        spec: &FrrSpec,
    ) -> Result<(), Denial> {
        let stored = self.configurations(api);
        let others: Vec<_> = stored
            .iter()
            .filter(|other| other.name != name)
            .map(|other| &other.spec)
            .collect();
        merge::admit(self.release, spec, &others, &labelled_nodes(api))
    }

    /// The sessions that will exist once OVN has updated its copies from their sources.
    pub(in crate::model) fn sessions(
        &mut self,
        api: &ApiServer,
        ec2: &Ec2,
        rest: &RestClouds,
    ) -> Sessions {
        let mut effective = self.configurations(api);
        effective.retain(|found| {
            found
                .origin
                .as_ref()
                .is_none_or(|origin| self.frozen_advertisements.contains(&origin.advertisement))
        });
        let mut sessions = Sessions::new();
        for node in labelled_nodes(api) {
            let merged = merge::merge(
                self.release,
                &node,
                effective.iter().map(|found| &found.spec),
            );
            let previous = self.daemons.get(&node.name).map(|daemon| &daemon.running);
            if let Some(config) = merged.as_ref().ok().or(previous) {
                sessions.extend(self.sessions_of(api, ec2, rest, &node.name, config));
            }
        }
        sessions
    }

    /// Reloads each node, and updates the clouds and the BGPSessionStates. Returns when a stale
    /// BGPSessionState will next be refreshed.
    pub(super) fn run_frr_k8s(
        &mut self,
        api: &mut ApiServer,
        ec2: &mut Ec2,
        rest: &mut RestClouds,
        nodes: &[LabelledNode],
        now: Time,
    ) -> Option<Time> {
        self.reload(api, nodes);
        let mut sessions = Sessions::new();
        let mut announced = BTreeMap::new();
        let nothing = BTreeSet::new();
        for (node, daemon) in &self.daemons {
            let Some(router) = daemon.running.default_router() else {
                continue;
            };
            for ((node, address), up) in self.sessions_of(api, ec2, rest, node, &daemon.running) {
                if let Some(Some(peer)) = &up {
                    let prefixes = if self.silent_asns.contains(&router.asn) {
                        &nothing
                    } else {
                        &router.neighbors[&address].advertised
                    };
                    announced.insert(peer.clone(), prefixes);
                }
                sessions.insert((node, address), up);
            }
        }
        update_ec2_routes(ec2, &announced);
        rest.learn(&announced);
        self.publish_running_configs(api);
        self.publish_session_states(api, &sessions, now)
    }

    /// A node whose configurations conflict keeps its running configuration.
    fn reload(&mut self, api: &ApiServer, nodes: &[LabelledNode]) {
        let configurations = self.configurations(api);
        self.daemons
            .retain(|name, _| nodes.iter().any(|node| node.name == *name));
        for node in nodes
            .iter()
            .filter(|node| !self.dead_nodes.contains(&node.name))
        {
            let daemon = self.daemons.entry(node.name.clone()).or_default();
            let merged = merge::merge(
                self.release,
                node,
                configurations
                    .iter()
                    .map(|found| &found.spec)
                    .chain(&self.unstored_copies),
            );
            if let Some(config) = merged.ok().filter(|config| *config != daemon.running) {
                daemon.running = config;
                daemon.exporter.note_reload();
            }
        }
    }

    fn sessions_of(
        &self,
        api: &ApiServer,
        ec2: &Ec2,
        rest: &RestClouds,
        node: &NodeName,
        config: &NodeConfig,
    ) -> Sessions {
        let (Some(router), Some(Fact::Node(facts))) = (
            config.default_router(),
            api.facts.get(&NODES.key(node.as_str())),
        ) else {
            return Sessions::new();
        };
        let session = |(address, neighbor): (&IpAddr, &MergedNeighbor)| {
            let session = (node.clone(), *address);
            let may_use_bfd = neighbor.uses_bfd() || !self.peers_insist_on_bfd;
            let accepted = match rest.accepting_peer(*address, &facts.addresses, config) {
                Some(peer) => peer.map(Some),
                None => accepting_peer(ec2, *address, facts, router.asn, may_use_bfd),
            };
            let up = accepted.filter(|_| {
                !self.broken_sessions.contains(&session) && !self.dead_nodes.contains(node)
            });
            (session, up)
        };
        router.neighbors.iter().map(session).collect()
    }

    fn publish_running_configs(&self, api: &mut ApiServer) {
        if self.hides_running_config
            || api.unlisted.get(NODE_STATES.kind) == Some(&Availability::Missing)
        {
            return;
        }
        for (node, daemon) in &self.daemons {
            let key = NODE_STATES.key(node.as_str());
            let has_failed = matches!(api.facts.get(&key), Some(Fact::ReloadFailed(_)));
            if !has_failed && !self.dead_nodes.contains(node) {
                api.set_fact(
                    &key,
                    Some(Fact::Running(Arc::new(running(&daemon.running)))),
                );
            }
        }
    }

    fn publish_session_states(
        &mut self,
        api: &mut ApiServer,
        sessions: &Sessions,
        now: Time,
    ) -> Option<Time> {
        let mut states = BTreeMap::new();
        let mut next_polls = Vec::new();
        for (node, daemon) in &mut self.daemons {
            let of_node = sessions.iter().filter(|((of, _), _)| of == node);
            let actual = of_node
                .map(|((_, peer), up)| (*peer, up.is_some()))
                .collect();
            if !self.dead_nodes.contains(node) {
                next_polls.extend(daemon.exporter.update(actual, self.session_poll, now));
            }
            for (&peer, &established) in daemon.exporter.published() {
                let session = Session {
                    node: node.clone(),
                    peer,
                    established,
                    bfd_up: None,
                };
                states.insert(
                    SESSIONS.key(&format!("{node}-{peer}")),
                    Fact::Session(session),
                );
            }
        }
        if api.unlisted.get(SESSIONS.kind) != Some(&Availability::Missing) {
            let stored = api.facts_of(SESSIONS.kind).map(|(key, _)| key.clone());
            let gone: Vec<_> = stored.filter(|key| !states.contains_key(key)).collect();
            for (key, fact) in states {
                api.set_fact(&key, Some(fact));
            }
            for key in &gone {
                api.set_fact(key, None);
            }
        }
        next_polls.into_iter().min()
    }
}

fn running(config: &NodeConfig) -> Running {
    let Some(router) = config.default_router() else {
        return Running::default();
    };
    let settings = |(address, neighbor): (&IpAddr, &MergedNeighbor)| {
        let hold_time = neighbor
            .session
            .hold_time
            .and_then(|hold| hold.0.try_into().ok());
        let settings = NeighborSettings {
            asn: neighbor.session.asn,
            multihop: neighbor.session.ebgp_multi_hop,
            bfd: neighbor.uses_bfd(),
            hold_time: hold_time.map(Timer).and_then(Timer::unless_default_hold),
            connect_time: None,
        };
        (*address, settings)
    };
    let sessions = SessionSettings {
        asn: Some(router.asn),
        neighbors: router.neighbors.iter().map(settings).collect(),
    };
    Running::new(sessions, &router.prefixes)
}

/// `Some` if the neighbor accepts a session from this node. A router outside the cloud always does.
fn accepting_peer(
    ec2: &Ec2,
    neighbor: IpAddr,
    node: &Node,
    asn: Asn,
    may_use_bfd: bool,
) -> Option<Option<PeerId>> {
    let Some(endpoint) = ec2
        .endpoints
        .values()
        .find(|endpoint| endpoint.address.map(IpAddr::V4) == Some(neighbor))
    else {
        return Some(None);
    };
    let interface = node.instance.as_ref().and_then(|id| ec2.instances.get(id));
    let subnet = interface.and_then(|interface| interface.details.subnet.as_ref());
    if subnet.is_some() && endpoint.subnet.as_ref() != subnet {
        return None;
    }
    let matching = ec2.live_peers().filter(|peer| {
        peer.endpoint == endpoint.id
            && peer.state == State::Available
            && node.addresses.contains(&peer.address)
            && peer.options.is_none_or(|options| {
                options.asn == asn && (may_use_bfd || options.liveness != Liveness::Bfd)
            })
    });
    // Among duplicate peers, the one that has the session keeps it.
    matching
        .min_by_key(|peer| !peer.bgp_up)
        .map(|peer| Some(peer.id.clone()))
}

/// Updates EC2's session states and routes. `announced` holds the prefixes of each peer whose
/// session is up. A route server installs one path to each prefix.
fn update_ec2_routes(ec2: &mut Ec2, announced: &BTreeMap<PeerId, &BTreeSet<IpNet>>) {
    let mut installed = BTreeSet::new();
    ec2.routes.clear();
    for peer in ec2.peers.values_mut().map(|peer| &mut peer.row) {
        peer.bgp_up = announced.contains_key(&peer.id);
        let (Some(prefixes), Some(endpoint)) =
            (announced.get(&peer.id), ec2.endpoints.get(&peer.endpoint))
        else {
            continue;
        };
        for prefix in prefixes.iter().filter(|prefix| prefix.addr().is_ipv4()) {
            let in_fib = installed.insert((&endpoint.server, *prefix));
            let route = RouteRow {
                prefix: *prefix,
                peer: Some(peer.id.clone()),
                next_hop: Some(peer.address),
                in_fib,
                installed: Vec::from_iter(in_fib.then(|| "rtb-model".into())),
                rejected: Vec::new(),
            };
            ec2.routes.push((endpoint.server.clone(), route));
        }
    }
}
