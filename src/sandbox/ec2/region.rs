//! What the simulated account holds: one VPC in one region.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use strum::Display;

use super::Action;

pub const VPC: &str = "vpc-0f3a9c51d27e48b60";
pub const VPC_BLOCK: &str = "10.0.0.0/16";
pub const ROUTE_TABLE: &str = "rtb-05c1e7a94b3d2f680";

/// The life of an endpoint or a peer.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Pending,
    Available,
    Deleting,
    Deleted,
    Failed,
}

#[derive(Clone, Debug)]
pub struct RouteServer {
    pub asn: u64,
    pub associated: bool,
    /// The route tables that it propagates to. With none, no route is installed.
    pub route_tables: Vec<String>,
    /// Whether its routes outlast its last session.
    pub persist_routes: bool,
}

#[derive(Clone, Debug)]
pub struct Subnet {
    pub zone: String,
    pub cidr: String,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub id: String,
    pub route_server: String,
    pub subnet: String,
    pub zone: String,
    pub address: String,
    pub state: State,
}

#[derive(Clone, Debug)]
pub struct Peer {
    pub id: String,
    pub endpoint: String,
    pub address: String,
    pub asn: u64,
    pub bfd: bool,
    pub tags: BTreeMap<String, String>,
    pub state: State,
    pub session_up: bool,
    pub bfd_up: bool,
    changed: Instant,
    pub(super) listed_from: Instant,
}

impl Peer {
    pub fn is_alive(&self) -> bool {
        matches!(self.state, State::Pending | State::Available)
    }

    pub fn is_established(&self) -> bool {
        self.state == State::Available && self.session_up
    }

    pub fn enter(&mut self, state: State) {
        self.state = state;
        self.changed = Instant::now();
    }
}

/// An established session, as the route server sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PeerSession {
    pub bfd_up: bool,
    pub prefixes: BTreeSet<IpNet>,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    /// The Kubernetes node that runs on it.
    pub node: String,
    pub interface: String,
    pub subnet: String,
    pub zone: String,
    pub address: String,
    pub source_dest_check: bool,
}

/// A prefix as a route server learnt it from one peer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    pub(super) prefix: String,
    pub(super) peer: String,
    pub(super) route_server: String,
    pub(super) endpoint: String,
    pub(super) next_hop: String,
    pub(super) asn: u64,
}

/// The ways in which AWS is slow, or its answers are awkward.
#[derive(Clone, Debug)]
pub struct Habits {
    /// How long a peer is `pending`, or `deleting`.
    pub settle_time: Duration,
    /// How long a `deleted` peer stays listed.
    pub tombstone_time: Duration,
    /// How long a new peer is left out of listings.
    pub listing_lag: Duration,
    pub page_size: usize,
    pub peers_per_endpoint: usize,
    /// Whether an endpoint takes a second peer at one address. AWS does not say.
    pub accepts_duplicates: bool,
    /// How long the credentials from STS last.
    pub session_lifetime: Duration,
}

impl Default for Habits {
    fn default() -> Self {
        Self {
            settle_time: Duration::from_millis(500),
            tombstone_time: Duration::from_secs(60),
            listing_lag: Duration::ZERO,
            page_size: 1000,
            peers_per_endpoint: 20,
            accepts_duplicates: true,
            session_lifetime: Duration::from_secs(3600),
        }
    }
}

/// Each map is keyed by ID.
#[derive(Debug, Default)]
pub struct Region {
    pub habits: Habits,
    pub route_servers: BTreeMap<String, RouteServer>,
    pub subnets: BTreeMap<String, Subnet>,
    pub endpoints: BTreeMap<String, Endpoint>,
    pub peers: BTreeMap<String, Peer>,
    pub instances: BTreeMap<String, Instance>,
    /// Prefixes that no route table takes, with the reason given.
    pub rejected_routes: BTreeMap<String, String>,
    /// The next hop of each prefix, where the packet lab chooses it. Without one, the first route is installed.
    pub route_table: Option<BTreeMap<IpNet, Ipv4Addr>>,
    /// Actions that IAM refuses to everyone.
    pub denied_actions: BTreeSet<Action>,
    /// Access keys that no longer work. Any other key does.
    pub revoked_keys: BTreeSet<String>,
    /// When each key from STS expires.
    pub(super) session_keys: BTreeMap<String, Instant>,
    pub(super) routes: BTreeSet<Route>,
    ids_given: u64,
}

impl Region {
    pub fn add_route_server(&mut self, id: &str, asn: u64) {
        let server = RouteServer {
            asn,
            associated: true,
            route_tables: vec![ROUTE_TABLE.to_owned()],
            persist_routes: false,
        };
        self.route_servers.insert(id.to_owned(), server);
    }

    /// Removes a route server, and leaves its endpoints and peers as tombstones.
    pub fn remove_route_server(&mut self, id: &str) {
        self.route_servers.remove(id);
        for endpoint in self
            .endpoints
            .values_mut()
            .filter(|found| found.route_server == id)
        {
            endpoint.state = State::Deleted;
            for peer in self
                .peers
                .values_mut()
                .filter(|peer| peer.endpoint == endpoint.id)
            {
                peer.enter(State::Deleted);
            }
        }
    }

    pub fn add_endpoint(&mut self, route_server: &str, zone: &str, address: &str) -> Endpoint {
        let endpoint = Endpoint {
            id: self.new_id("rse"),
            route_server: route_server.to_owned(),
            subnet: self.subnet_around(zone, address),
            zone: zone.to_owned(),
            address: address.to_owned(),
            state: State::Available,
        };
        self.endpoints.insert(endpoint.id.clone(), endpoint.clone());
        endpoint
    }

    pub fn add_instance(&mut self, node: &str, zone: &str, address: &str) -> Instance {
        let instance = Instance {
            id: self.new_id("i"),
            node: node.to_owned(),
            interface: self.new_id("eni"),
            subnet: self.subnet_around(zone, address),
            zone: zone.to_owned(),
            address: address.to_owned(),
            source_dest_check: true,
        };
        self.instances.insert(instance.id.clone(), instance.clone());
        instance
    }

    /// Adds a peer that is available, untagged and without BFD, for the caller to adjust.
    pub fn add_peer(&mut self, endpoint: &str, address: &str, asn: u64) -> &mut Peer {
        let now = Instant::now();
        let peer = Peer {
            id: self.new_id("rsp"),
            endpoint: endpoint.to_owned(),
            address: address.to_owned(),
            asn,
            bfd: false,
            tags: BTreeMap::new(),
            state: State::Available,
            session_up: false,
            bfd_up: false,
            changed: now,
            listed_from: now,
        };
        self.peers.entry(peer.id.clone()).or_insert(peer)
    }

    /// Deletes a live peer at that address, as someone with the console would, and returns it.
    pub fn delete_peer_at(&mut self, address: &str) -> Option<Peer> {
        let peer = self
            .peers
            .values_mut()
            .find(|peer| peer.is_alive() && peer.address == address)?;
        peer.enter(State::Deleting);
        Some(peer.clone())
    }

    pub fn has_route_by_way_of(&self, address: &str) -> bool {
        self.routes.iter().any(|route| route.next_hop == address)
    }

    /// The next hops that the route servers have learned for exactly this prefix.
    pub fn next_hops(&self, prefix: &str) -> BTreeSet<String> {
        let routes = self.routes.iter().filter(|route| route.prefix == prefix);
        routes.map(|route| route.next_hop.clone()).collect()
    }

    /// Takes the sessions that are up, by peer ID.
    pub fn set_sessions(&mut self, sessions: &BTreeMap<String, PeerSession>) {
        let mut routes = BTreeSet::new();
        let mut connected = BTreeSet::new();
        for peer in self.peers.values_mut() {
            let session = sessions.get(&peer.id);
            peer.session_up = session.is_some();
            peer.bfd_up = session.is_some_and(|session| session.bfd_up);
            if let (Some(session), Some(endpoint)) = (session, self.endpoints.get(&peer.endpoint)) {
                connected.insert(endpoint.route_server.clone());
                routes.extend(session.prefixes.iter().map(|prefix| Route {
                    prefix: prefix.to_string(),
                    peer: peer.id.clone(),
                    route_server: endpoint.route_server.clone(),
                    endpoint: endpoint.id.clone(),
                    next_hop: peer.address.clone(),
                    asn: peer.asn,
                }));
            }
        }
        self.routes.retain(|route| {
            let server = self.route_servers.get(&route.route_server);
            server.is_some_and(|server| server.persist_routes)
                && !connected.contains(&route.route_server)
        });
        self.routes.extend(routes);
    }

    /// Whether the route table could be using this route.
    pub(super) fn may_be_installed(&self, route: &Route) -> bool {
        self.route_table.as_ref().is_none_or(|table| {
            let next_hop = route
                .prefix
                .parse()
                .ok()
                .and_then(|prefix| table.get(&prefix));
            next_hop.is_some_and(|next_hop| route.next_hop.parse() == Ok(*next_hop))
        })
    }

    /// Lets the time that has passed take effect.
    pub(super) fn settle(&mut self) {
        let habits = &self.habits;
        self.peers.retain(|_, peer| {
            let age = peer.changed.elapsed();
            match peer.state {
                State::Pending if age >= habits.settle_time => peer.enter(State::Available),
                State::Deleting if age >= habits.settle_time => peer.enter(State::Deleted),
                State::Deleted => return age < habits.tombstone_time,
                _ => {}
            }
            true
        });
    }

    /// IDs look random, as AWS's do, but are the same in every run.
    pub(super) fn new_id(&mut self, prefix: &str) -> String {
        self.ids_given += 1;
        format!(
            "{prefix}-0{:016x}",
            self.ids_given.wrapping_mul(0x9e37_79b9_7f4a_7c15)
        )
    }

    /// The ID of the /24 that holds the address, which is created on first use.
    fn subnet_around(&mut self, zone: &str, address: &str) -> String {
        let (network, _) = address.rsplit_once('.').unwrap_or_default();
        let cidr = format!("{network}.0/24");
        if let Some((id, _)) = self.subnets.iter().find(|(_, subnet)| subnet.cidr == cidr) {
            return id.clone();
        }
        let id = self.new_id("subnet");
        self.subnets.insert(
            id.clone(),
            Subnet {
                zone: zone.to_owned(),
                cidr,
            },
        );
        id
    }
}
