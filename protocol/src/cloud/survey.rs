//! One tick's reads: which calls to make, and what their pages add up to.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    net::Ipv4Addr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    CloudError, CredentialSource, Endpoint, EndpointId, EndpointRow, Failure, InstanceId,
    Interface, OwnerTag, Page, Peer, PeerId, Query, Region, Route, RouteRow, RouteServerId, Row,
    State, SubnetId, Topology, Zone,
};
use crate::{Time, text::clip};

const FILTER_VALUES: usize = 200;
const MOST_PAGES: usize = 10_000;

pub type Peers = BTreeMap<EndpointId, Vec<Peer>>;
/// `None`: EC2 knows no such instance, or it has ended.
pub type Instances = BTreeMap<InstanceId, Option<Interface>>;
pub type Routes = BTreeMap<IpNet, Route>;

/// What to read. The region's peers are always listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SurveyPlan {
    pub began: Time,
    pub region: Region,
    pub tag: OwnerTag,
    pub servers: Vec<RouteServerId>,
    pub topology: bool,
    pub instances: Vec<InstanceId>,
    pub routes: bool,
    /// A route to one of these is ours, whoever owns the peer that it came by.
    pub routers: BTreeSet<Ipv4Addr>,
    /// Peers whose tombstones are news. All other tombstones are dropped as they are read.
    pub expected: BTreeSet<PeerId>,
}

/// Each part is whole, or failed, or was not asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub credentials: CredentialSource,
    pub topology: Option<Result<Topology, CloudError>>,
    pub peers: Result<Peers, CloudError>,
    pub instances: Option<Result<Instances, CloudError>>,
    pub routes: Option<Result<Routes, CloudError>>,
}

/// Turns a plan into calls, and pages into findings. **Guarantees** that no part is given with a page missing.
#[derive(Debug)]
pub struct Survey {
    plan: SurveyPlan,
    queue: VecDeque<Query>,
    token: Option<String>,
    tokens_seen: BTreeSet<String>,
    topology: Result<Topology, CloudError>,
    endpoints: Vec<EndpointRow>,
    zones: BTreeMap<SubnetId, Zone>,
    peers: Result<BTreeMap<PeerId, (EndpointId, Peer)>, CloudError>,
    instances: Result<Instances, CloudError>,
    routes: Result<Vec<(RouteServerId, RouteRow)>, CloudError>,
    /// Whether each server that was asked propagates to any table.
    propagates: BTreeMap<RouteServerId, bool>,
}

impl Survey {
    pub fn new(plan: SurveyPlan) -> Self {
        let mut queue = VecDeque::new();
        if plan.topology {
            queue.extend([Query::Servers, Query::Endpoints]);
        }
        queue.push_back(Query::Peers);
        queue.extend(
            plan.instances
                .chunks(FILTER_VALUES)
                .map(|chunk| Query::Instances(chunk.to_vec())),
        );
        if plan.routes {
            queue.extend(plan.servers.iter().cloned().map(Query::Routes));
        }
        Self {
            queue,
            token: None,
            tokens_seen: BTreeSet::new(),
            topology: Ok(Topology::default()),
            endpoints: Vec::new(),
            zones: BTreeMap::new(),
            peers: Ok(BTreeMap::new()),
            instances: Ok(plan.instances.iter().map(|id| (id.clone(), None)).collect()),
            routes: Ok(Vec::new()),
            propagates: BTreeMap::new(),
            plan,
        }
    }

    pub fn region(&self) -> &Region {
        &self.plan.region
    }

    /// The next call and its page token, or `None` when it is time to finish.
    pub fn next_call(&self) -> Option<(&Query, Option<&str>)> {
        Some((self.queue.front()?, self.token.as_deref()))
    }

    pub fn accept(&mut self, reply: Result<Page, CloudError>) {
        let Some(query) = self.queue.pop_front() else {
            return;
        };
        self.token = None;
        let next = reply.and_then(|page| {
            for row in page.rows {
                self.keep(&query, row);
            }
            match page.next.filter(|token| !token.is_empty()) {
                Some(token)
                    if !self.tokens_seen.insert(token.clone())
                        || self.tokens_seen.len() > MOST_PAGES =>
                {
                    Err(CloudError::new(query.action(), Failure::BAD_REPLY))
                }
                next => Ok(next),
            }
        });
        match next {
            Ok(Some(token)) => {
                self.token = Some(token);
                self.queue.push_front(query);
                return;
            }
            Ok(None) => self.follow_up(query),
            Err(error) => self.fail(&query, error),
        }
        self.tokens_seen.clear();
    }

    fn keep(&mut self, query: &Query, row: Row) {
        match (row, query) {
            (Row::Server(id, server), _) if self.plan.servers.contains(&id) => {
                if let Ok(topology) = &mut self.topology {
                    topology.servers.insert(id.clone(), server.clone());
                }
            }
            (Row::Endpoint(endpoint), _) if endpoint.state != State::Absent => {
                self.endpoints.push(endpoint)
            }
            (Row::Subnet { id, zone, ranges }, _) => {
                self.zones.insert(id, zone);
                if let Ok(topology) = &mut self.topology {
                    topology.vpc_subnets.extend(&ranges);
                }
            }
            (Row::Peer(row), _)
                if row.state != State::Absent || self.plan.expected.contains(&row.id) =>
            {
                let Ok(peers) = &mut self.peers else { return };
                let tenure = self.plan.tag.tenure(row.tag.as_deref());
                let peer = Peer {
                    id: row.id,
                    address: row.address,
                    state: row.state,
                    options: row.options,
                    tenure,
                    bgp_up: row.bgp_up,
                    bfd_up: row.bfd_up,
                };
                peers.insert(peer.id.clone(), (row.endpoint, peer));
            }
            (Row::Instance(id, interface), _) => {
                if let Some(entry) = self
                    .instances
                    .as_mut()
                    .ok()
                    .and_then(|instances| instances.get_mut(&id))
                {
                    *entry = Some(interface);
                }
            }
            (Row::Route(route), Query::Routes(server)) => {
                if let Ok(routes) = &mut self.routes {
                    routes.push((server.clone(), route.clone()));
                }
            }
            (Row::Propagation(_), Query::Propagations(server)) => {
                _ = self.propagates.insert(server.clone(), true)
            }
            _ => {}
        }
    }

    fn follow_up(&mut self, finished: Query) {
        match finished {
            Query::Endpoints => {
                let wanted = self
                    .endpoints
                    .iter()
                    .filter(|endpoint| self.plan.servers.contains(&endpoint.server));
                let vpcs: BTreeSet<_> =
                    wanted.filter_map(|endpoint| endpoint.vpc.clone()).collect();
                // An empty filter would list every subnet.
                if !vpcs.is_empty() {
                    self.queue
                        .push_front(Query::Subnets(vpcs.into_iter().collect()));
                }
            }
            Query::Routes(server) => {
                let mut routes = self
                    .routes
                    .iter()
                    .flatten()
                    .filter(|(of, _)| *of == server)
                    .peekable();
                if routes.peek().is_some()
                    && routes
                        .all(|(_, route)| route.installed.is_empty() && route.rejected.is_none())
                {
                    self.queue.push_back(Query::Propagations(server));
                }
            }
            Query::Propagations(server) => _ = self.propagates.entry(server).or_insert(false),
            _ => {}
        }
    }

    fn fail(&mut self, query: &Query, error: CloudError) {
        match query {
            Query::Servers | Query::Endpoints | Query::Subnets(_) => {
                self.queue.retain(|query| *query != Query::Endpoints);
                self.topology = Err(error);
            }
            Query::Peers => {
                // Whose a route is cannot be told without the peers.
                self.queue
                    .retain(|query| !matches!(query, Query::Routes(_)));
                self.routes = Err(error.clone());
                self.peers = Err(error);
            }
            Query::Instances(_) => self.instances = Err(error),
            // A server that is gone has no routes, and discovery reports it.
            Query::Routes(_) if error.failure.is_outrun() => {}
            Query::Routes(_) => self.routes = Err(error),
            Query::Propagations(_) | Query::Associations(_) => {}
        }
    }

    pub fn finish(mut self, credentials: CredentialSource) -> Findings {
        let routes = self.plan.routes.then(|| {
            mem::replace(&mut self.routes, Ok(Vec::new())).map(|rows| self.judge_routes(rows))
        });
        let topology = self.plan.topology.then(|| {
            self.topology
                .clone()
                .and_then(|topology| self.complete(topology))
        });
        let peers = self.peers.map(|listed| {
            let mut peers = Peers::new();
            for (endpoint, peer) in listed.into_values() {
                peers.entry(endpoint).or_default().push(peer);
            }
            peers
        });
        Findings {
            credentials,
            topology,
            peers,
            instances: (!self.plan.instances.is_empty()).then_some(self.instances),
            routes,
        }
    }

    fn complete(&self, mut topology: Topology) -> Result<Topology, CloudError> {
        topology.missing = self
            .plan
            .servers
            .iter()
            .filter(|id| !topology.servers.contains_key(id))
            .cloned()
            .collect();
        topology.vpc_subnets.sort();
        topology.vpc_subnets.dedup();
        for row in &self.endpoints {
            let zone = row
                .subnet
                .as_ref()
                .and_then(|subnet| self.zones.get(subnet))
                .cloned();
            // To go on without it would take a working neighbor away from its zone.
            if row.state == State::Available
                && topology.servers.contains_key(&row.server)
                && (zone.is_none() || row.address.is_none())
            {
                let query = if zone.is_none() {
                    Query::Subnets(Vec::new())
                } else {
                    Query::Endpoints
                };
                return Err(CloudError {
                    detail: format!("{} has no zone or no address", row.id),
                    ..CloudError::new(query.action(), Failure::BAD_REPLY)
                });
            }
            topology.endpoints.insert(
                row.id.clone(),
                Endpoint {
                    server: row.server.clone(),
                    state: row.state,
                    address: row.address,
                    zone,
                },
            );
        }
        Ok(topology)
    }

    /// Of all the paths to a prefix, the one that says the most.
    fn judge_routes(&self, mut rows: Vec<(RouteServerId, RouteRow)>) -> Routes {
        let rank = |route: &Route| match route {
            Route::Installed { .. } => 0,
            Route::Elsewhere(_) => 1,
            Route::Rejected { .. } => 2,
            Route::NotPropagated(_) => 3,
            Route::Learned => 4,
        };
        rows.sort_by(|(_, a), (_, b)| a.peer.cmp(&b.peer));
        let is_ours = |(_, peer): &(_, Peer)| {
            peer.tenure.is_ours() || self.plan.routers.contains(&peer.address)
        };
        let mut routes = Routes::new();
        for (server, mut row) in rows {
            let peer = row
                .peer
                .as_ref()
                .and_then(|id| self.peers.as_ref().ok()?.get(id));
            row.installed.sort();
            let route = match (
                peer.is_some_and(is_ours),
                row.installed.is_empty(),
                row.rejected,
            ) {
                (true, false, _) => Route::Installed {
                    next_hop: row.next_hop,
                    tables: row.installed,
                },
                (true, true, Some((table, reason))) => Route::Rejected {
                    table,
                    reason: clip(&reason, 200),
                },
                (true, true, None) if self.propagates.get(&server) == Some(&false) => {
                    Route::NotPropagated(server)
                }
                (true, true, None) => Route::Learned,
                (false, false, _) => Route::Elsewhere(row.next_hop),
                (false, true, _) => continue,
            };
            if routes
                .get(&row.prefix)
                .is_none_or(|held| rank(&route) < rank(held))
            {
                routes.insert(row.prefix, route);
            }
        }
        routes
    }
}
