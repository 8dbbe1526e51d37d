//! Plain values for the unit tests of the config machine's steps.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{
    group::Group,
    observed::{CloudState, ClusterFacts, FrrObjects, Memory, Observed, Resource},
    owners::owner_references,
    router_node::{ExpectedSession, RouterNode, Routers, SessionEvidence},
};
use crate::{
    ApiVersion, Time,
    api::{self, CloudSpec, ConfigSpec, Platform},
    bgp::{Asn, Neighbor},
    cloud::{CredentialSource, Peer, PeerSet, SetState},
    cluster::{
        FRR_CONFIGURATIONS, NODES, Node, Running,
        frr::{COPY_ANNOTATION, Stored, Wanted},
        ovn::NetworkOperator,
    },
    labels::{HOSTNAME_LABEL, Labels, ZONE_LABEL},
    object::{Ledger, ObjectKey},
    operator::{
        live_reads::LiveReads,
        messages::{CloudView, ForwardingState, InstanceReport, LastRead, RoutingsReport, Scope},
        samples::{self, ASN, OPTIONS, address, location, object, peer},
        settings::Settings,
    },
    runtime::{self, Availability, Source},
};

const API: ApiVersion = ApiVersion::V1beta1;
const REMOTE_ASN: Asn = Asn(64512);
/// The peer set that [`router`] and [`Cluster::list_peers`] use.
pub const SET: &str = "set";

pub fn cloud_spec() -> ConfigSpec {
    let cloud = CloudSpec {
        location: location("here"),
        route_servers: vec!["server".into()],
        nested_virtualization: false,
    };
    ConfigSpec {
        platform: Platform::Cloud(cloud),
        ..declared_spec(Vec::new())
    }
}

pub fn declared_spec(groups: Vec<api::Group>) -> ConfigSpec {
    let platform = Platform::Manual(groups);
    ConfigSpec {
        routers: Labels::new(),
        forwarders: None,
        local_asn: ASN,
        liveness: OPTIONS.liveness,
        platform,
    }
}

fn in_zone(zone: &str) -> Labels {
    [(ZONE_LABEL.into(), zone.into())].into()
}

pub fn declared_group(zone: &str, remote_asn: u32) -> api::Group {
    let neighbor = Neighbor {
        address: address(200).into(),
        asn: Asn(remote_asn),
        multihop: false,
    };
    api::Group {
        selector: in_zone(zone),
        neighbors: vec![neighbor],
    }
}

/// A configuration for a cloud, with its finalizer on. Its UID is `uid`.
pub fn resource() -> Resource {
    let mut resource = Resource::read(
        API,
        &API.names().configs().key("cluster"),
        &object("uid", &json!({})),
    );
    resource.lifecycle.has_finalizer = true;
    resource.spec = Ok(cloud_spec());
    resource
}

pub fn peer_set(id: &str, zone: &str) -> PeerSet {
    PeerSet {
        id: id.into(),
        server: "server".into(),
        zone: Some(zone.into()),
        subnet: None,
        addresses: vec![address(200).into()],
        state: SetState::Available {
            asn: REMOTE_ASN,
            multihop: false,
        },
    }
}

pub fn node(number: u8, zone: &str) -> Arc<Node> {
    let instance = Some(format!("i-{number}").into());
    let mut labels = in_zone(zone);
    labels.insert(HOSTNAME_LABEL.into(), format!("node-{number}"));
    Arc::new(Node {
        labels,
        addresses: vec![address(number)],
        instance,
        ..Node::default()
    })
}

/// `node-NUMBER`, with sessions that are up or down. Their peers are `NUMBER-0`, `NUMBER-1` and so on.
pub fn router(number: u8, zone: &str, up: &[bool]) -> RouterNode {
    let session = |(index, &up)| ExpectedSession {
        peer_set: Some(SET.into()),
        peer: Some(Peer {
            bgp_up: Some(up),
            ..peer(&format!("{number}-{index}"), number)
        }),
        up: Some(up),
        ..ExpectedSession::new(address(200).into())
    };
    RouterNode {
        address: Some(address(number)),
        forwarding: Some(ForwardingState::Enabled),
        sessions: up.iter().enumerate().map(session).collect(),
        ..RouterNode::new(&format!("node-{number}").into(), &node(number, zone))
    }
}

/// As a current listing shows them.
pub fn routers(nodes: Vec<RouterNode>) -> Routers {
    Routers {
        are_listed: true,
        nodes,
        evidence: SessionEvidence::PeerListing,
        listing_is_current: Some(true),
        ..Routers::default()
    }
}

/// A zone's group, named as the zone.
pub fn group(zone: &str) -> Group {
    let api::Group {
        selector,
        neighbors,
    } = declared_group(zone, REMOTE_ASN.0);
    let wanted = Wanted {
        selector,
        asn: ASN,
        liveness: OPTIONS.liveness,
        hold_time: None,
        neighbors,
        connect_times: BTreeMap::new(),
        except: BTreeSet::new(),
        direct_links: Vec::new(),
    };
    Group {
        name: zone.into(),
        zone: Some(zone.into()),
        wanted,
        held: false,
    }
}

/// FRR with the group's sessions.
pub fn running(group: &Group) -> Arc<Running> {
    Arc::new(Running::new(
        group.wanted.router().settings(),
        &BTreeSet::new(),
    ))
}

/// Owns what an [`Observed`] borrows. The nodes and the FRRConfigurations are listed.
pub struct Cluster {
    pub now: Time,
    pub settings: Settings,
    pub ledger: Ledger,
    pub facts: ClusterFacts,
    pub cloud: CloudState,
    pub routings: RoutingsReport,
    pub memory: Memory,
    pub network_operator: Option<NetworkOperator>,
    reads: LiveReads,
    frr_objects: FrrObjects,
    wished: BTreeSet<ObjectKey>,
}

impl Cluster {
    pub fn new() -> Self {
        let mut cluster = Self {
            now: Time::from_millis(1_000_000),
            settings: Settings::new(API, Time::default()),
            ledger: samples::ledger(&[FRR_CONFIGURATIONS, API.names().configs()]),
            facts: ClusterFacts::default(),
            cloud: CloudState::default(),
            routings: RoutingsReport::default(),
            memory: Memory::default(),
            network_operator: None,
            reads: LiveReads::default(),
            frr_objects: FrrObjects::new(),
            wished: BTreeSet::new(),
        };
        cluster.routings.prefixes = Some(BTreeSet::new());
        cluster.facts.cluster = Some("test".into());
        cluster.set_availability(&NODES, Availability::Listed);
        cluster
    }

    /// Nodes that forward, each by its number and its zone.
    pub fn with_nodes(nodes: &[(u8, &str)]) -> Self {
        let mut cluster = Self::new();
        for &(number, zone) in nodes {
            cluster
                .facts
                .nodes
                .insert(format!("node-{number}").into(), node(number, zone));
            let forwarding = InstanceReport {
                address: Some(address(number)),
                ..ForwardingState::Enabled.into()
            };
            cluster
                .cloud
                .forwarding
                .insert(format!("i-{number}").into(), forwarding);
        }
        cluster
    }

    pub fn observed(&self) -> Observed<'_> {
        Observed {
            now: self.now,
            settings: &self.settings,
            ledger: &self.ledger,
            facts: &self.facts,
            frr_objects: &self.frr_objects,
            network_operator: self.network_operator.as_ref(),
            reads: &self.reads,
            cloud: &self.cloud,
            routings: &self.routings,
            memory: &self.memory,
            wished: &self.wished,
        }
    }

    pub fn set_availability(&mut self, source: &Source, availability: Availability) {
        self.facts
            .fold(runtime::Observed::Kind(source.kind.into(), availability));
    }

    /// A listing of this scope, just now, in which [`SET`] has these peers.
    pub fn list(&mut self, scope: Scope, peers: Vec<Peer>) {
        self.cloud.set_scope(Some(scope.clone()));
        self.cloud.store_view(CloudView {
            scope,
            credentials: CredentialSource::Ambient,
            topology: LastRead::default(),
            peers_failure: None,
            sessions_failure: None,
            instances_failure: None,
            announcements: LastRead::default(),
            listed: Some(self.now),
            listings: [(SET.into(), self.now)].into(),
        });
        let report = &mut self.cloud.writers.entry(SET.into()).or_default().report;
        report.as_of = Some(self.now);
        report.peers = peers;
    }

    pub fn list_peers(&mut self, peers: Vec<Peer>) {
        let tag = API.names().owner_tag(&"test".into());
        self.list(
            Scope {
                location: location("here"),
                tag,
                servers: Vec::new(),
            },
            peers,
        );
    }

    /// The group's object, as we would write it. Its UID is its name.
    pub fn store_group(&mut self, group: &Group) {
        self.store_managed_by(API.names().manager, group);
    }

    pub fn store_managed_by(&mut self, manager: &str, group: &Group) {
        let owners = owner_references(&self.observed(), &resource().lifecycle, None);
        let metadata = json!({"labels": {api::MANAGED_BY: manager}, "ownerReferences": owners});
        self.store(
            &group.name,
            &json!({"metadata": metadata, "spec": group.wanted.spec()}),
        );
    }

    /// OVN's copy of the group's object, named `copy-of-NAME`.
    pub fn store_copy_of(&mut self, group: &Group) {
        let metadata = json!({"annotations": {COPY_ANNOTATION: format!("ra/{}/node", group.name)}});
        self.store(
            &format!("copy-of-{}", group.name),
            &json!({"metadata": metadata, "spec": group.wanted.spec()}),
        );
    }

    pub fn remove_frr_object(&mut self, name: &str) {
        self.frr_objects.remove(name);
        samples::store(&mut self.ledger, &FRR_CONFIGURATIONS.key(name), None);
    }

    fn store(&mut self, name: &str, content: &Value) {
        let object = object(name, content);
        self.frr_objects.insert(name.into(), Stored::read(&object));
        samples::store(
            &mut self.ledger,
            &FRR_CONFIGURATIONS.key(name),
            Some(object),
        );
    }
}
