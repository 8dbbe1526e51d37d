//! A survey of EC2: which calls to make, and what their pages add up to.

mod paging;
mod routes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ipnet::IpNet;
use paging::Paging;
use routes::RouteRows;

use super::{
    calls::{Action, EndpointRow, Page, PeerRow, Query, Row},
    ids::{Region, VpcId},
    topology::{Endpoint, Topology},
};
use crate::{
    Time,
    cloud::{
        self, CloudError, CredentialSource, Failure, Instance, InstanceId, Instances, Operations,
        Peer, PeerId, PeerSetId, Peers, RouteServerId, State, SubnetId, SurveyPlan, SurveyResult,
        Zone,
    },
};

/// EC2's limit on the values of one filter.
const FILTER_VALUES: usize = 200;

/// Turns a plan into calls, and their pages into a result. The driver makes the calls.
///
/// **Guarantees** that no part of the result lacks a page.
#[derive(Debug)]
pub struct Survey {
    region: Region,
    plan: SurveyPlan,
    queue: VecDeque<Query>,
    /// Of the first query in the queue.
    paging: Paging,
    topology: Result<Topology, CloudError>,
    endpoints: Vec<EndpointRow>,
    zones: BTreeMap<SubnetId, Zone>,
    peers: Result<BTreeMap<PeerId, (PeerSetId, Peer)>, CloudError>,
    instances: Result<Instances, CloudError>,
    /// The route servers that have a session with a peer of ours, whether the spec names them or not.
    servers_in_use: BTreeSet<RouteServerId>,
    blocks: Vec<IpNet>,
    routes: Result<RouteRows, CloudError>,
}

impl Survey {
    pub fn new(region: Region, plan: SurveyPlan) -> Self {
        let mut queue = VecDeque::new();
        if plan.topology {
            queue.extend([Query::Servers, Query::Endpoints]);
        }
        queue.push_back(Query::Peers);
        for chunk in plan.instances.chunks(FILTER_VALUES) {
            queue.push_back(Query::Instances(chunk.to_vec()));
        }
        Self {
            queue,
            paging: Paging::default(),
            topology: Ok(Topology {
                vpc_blocks: plan.known_blocks.clone(),
                ..Topology::default()
            }),
            endpoints: Vec::new(),
            zones: BTreeMap::new(),
            peers: Ok(BTreeMap::new()),
            instances: Ok(plan.instances.iter().map(|id| (id.clone(), None)).collect()),
            servers_in_use: BTreeSet::new(),
            blocks: Vec::new(),
            routes: Ok(RouteRows::default()),
            region,
            plan,
        }
    }

    pub fn region(&self) -> &Region {
        &self.region
    }

    /// The next call and its page token, or `None` when it is time to finish.
    pub fn next_call(&self) -> Option<(&Query, Option<&str>)> {
        Some((self.queue.front()?, self.paging.token()))
    }

    /// Takes the reply to [`Self::next_call`].
    pub fn accept(&mut self, reply: Result<Page, CloudError>, now: Time) {
        let Some(query) = self.queue.pop_front() else {
            return;
        };
        match reply.and_then(|page| self.read_page(&query, page, now)) {
            Ok(true) => return self.queue.push_front(query),
            Ok(false) => self.follow_up(query),
            Err(error) => self.fail(&query, error),
        }
        self.paging = Paging::default();
    }

    /// Returns whether there is another page.
    fn read_page(&mut self, query: &Query, page: Page, now: Time) -> Result<bool, CloudError> {
        let has_more = self.paging.advance(&page, now).map_err(|why| CloudError {
            detail: why.into(),
            ..CloudError::new(query.action(), Failure::BAD_REPLY)
        })?;
        for row in page.rows {
            self.read_row(query, row);
        }
        Ok(has_more)
    }

    fn read_row(&mut self, query: &Query, row: Row) {
        match row {
            Row::Server(id, server) => {
                if let Ok(topology) = &mut self.topology
                    && self.plan.servers.contains(&id)
                {
                    topology.servers.insert(id, server);
                }
            }
            Row::Endpoint(endpoint) => {
                if endpoint.state != State::Absent {
                    self.endpoints.push(endpoint);
                }
            }
            Row::Subnet { id, zone, ranges } => {
                self.zones.insert(id, zone);
                if let Ok(topology) = &mut self.topology {
                    topology.vpc_subnets.extend(&ranges);
                }
            }
            Row::Peer(row) => self.read_peer(row),
            Row::VpcBlocks(blocks) => self.blocks.extend(blocks),
            Row::Instance(id, interface) => self.read_instance(&id, Instance::Alive(interface)),
            Row::Terminated(id) => self.read_instance(&id, Instance::Terminated),
            Row::Route(route) => {
                if let (Query::Routes(server), Ok(routes)) = (query, &mut self.routes) {
                    routes.add(server, route);
                }
            }
            Row::Propagation(table) => {
                if let (Query::Propagations(server), Ok(routes)) = (query, &mut self.routes) {
                    routes.propagations_of(server).push(table);
                }
            }
            Row::Association(_) => {}
        }
    }

    fn read_instance(&mut self, id: &InstanceId, instance: Instance) {
        if let Ok(instances) = &mut self.instances
            && let Some(asked_for) = instances.get_mut(id)
        {
            *asked_for = Some(instance);
        }
    }

    fn read_peer(&mut self, row: PeerRow) {
        let Ok(peers) = &mut self.peers else { return };
        if row.state == State::Absent && !self.plan.expected.contains(&row.id) {
            return;
        }
        let peer = Peer {
            id: row.id,
            address: row.address,
            state: row.state,
            options: row.options,
            ownership: self.plan.tag.ownership(row.tag.as_deref()),
            bgp_up: Some(row.bgp_up),
            bfd_up: row.bfd_up,
            neighbor: None,
        };
        if peer.is_ours() && peer.is_up() {
            self.servers_in_use.extend(row.server);
        }
        peers.insert(peer.id.clone(), (row.endpoint, peer));
    }

    /// Queues the queries that a finished one calls for.
    fn follow_up(&mut self, finished: Query) {
        match finished {
            Query::Endpoints => {
                let vpcs = self.wanted_vpcs();
                if !vpcs.is_empty() {
                    if self.plan.known_blocks.is_none() {
                        self.queue.push_front(Query::Vpcs(vpcs.clone()));
                    }
                    self.queue.push_front(Query::Subnets(vpcs));
                }
            }
            Query::Vpcs(_) => self.finish_blocks(),
            // It comes after the peers, without which nobody can tell whose a route is.
            Query::Peers if self.plan.routes => {
                let servers: BTreeSet<_> = self
                    .plan
                    .servers
                    .iter()
                    .chain(&self.servers_in_use)
                    .collect();
                self.queue
                    .extend(servers.into_iter().cloned().map(Query::Routes));
            }
            Query::Routes(server) => {
                if self
                    .routes
                    .as_ref()
                    .is_ok_and(|routes| routes.names_no_table(&server))
                {
                    self.queue.push_back(Query::Propagations(server));
                }
            }
            Query::Propagations(server) => {
                if let Ok(routes) = &mut self.routes {
                    routes.propagations_of(&server).sort();
                }
            }
            Query::Servers
            | Query::Subnets(_)
            | Query::Peers
            | Query::Instances(_)
            | Query::Associations(_) => {}
        }
    }

    fn wanted_vpcs(&self) -> Vec<VpcId> {
        let endpoints = self.endpoints.iter();
        let wanted = endpoints.filter(|endpoint| self.plan.servers.contains(&endpoint.server));
        let vpcs: BTreeSet<_> = wanted.filter_map(|endpoint| endpoint.vpc.clone()).collect();
        vpcs.into_iter().collect()
    }

    fn finish_blocks(&mut self) {
        self.blocks.sort();
        if let Ok(topology) = &mut self.topology {
            topology.vpc_blocks = Some(self.blocks.clone());
        }
    }

    fn fail(&mut self, query: &Query, error: CloudError) {
        match query {
            Query::Servers | Query::Endpoints | Query::Subnets(_) => {
                self.queue
                    .retain(|query| !matches!(query, Query::Endpoints | Query::Vpcs(_)));
                self.topology = Err(error);
            }
            Query::Vpcs(_) if error.failure.is_denied() => self.finish_blocks(),
            Query::Peers => {
                self.routes = Err(error.clone());
                self.peers = Err(error);
            }
            Query::Instances(_) => self.instances = Err(error),
            // A server that is gone has no routes, and the topology reports it.
            Query::Routes(_) if error.failure.lost_a_race() => {}
            Query::Routes(_) => self.routes = Err(error),
            // Whether a best path is installed may depend on the answer.
            Query::Propagations(_) if !error.failure.is_expected() => self.routes = Err(error),
            Query::Vpcs(_) | Query::Propagations(_) | Query::Associations(_) => {}
        }
    }

    pub fn finish(self, credentials: CredentialSource) -> SurveyResult {
        let topology = self.plan.topology.then(|| self.complete_topology());
        let is_ours = |id: &PeerId| {
            let listed = self.peers.as_ref().ok().and_then(|peers| peers.get(id));
            listed.is_some_and(|(_, peer)| {
                peer.is_ours() || self.plan.routers.contains(&peer.address)
            })
        };
        let rows = self.routes.as_ref().map_err(Clone::clone);
        let announcements = rows
            .as_ref()
            .map(|rows| rows.announcements(is_ours))
            .unwrap_or_default();
        let routes = self
            .plan
            .routes
            .then(|| rows.map(|rows| rows.best_routes(is_ours)));
        let peers = self.peers.map(|listed| {
            let mut peers = Peers::new();
            for (endpoint, peer) in listed.into_values() {
                peers.entry(endpoint).or_default().push(peer);
            }
            peers
        });
        let instances = (!self.plan.instances.is_empty()).then_some(self.instances);
        SurveyResult {
            credentials,
            topology,
            peers,
            instances,
            routes,
            announcements,
            details: None,
            announcements_error: None,
            sessions_error: None,
            operations: Operations::default(),
        }
    }

    fn complete_topology(&self) -> Result<cloud::Topology, CloudError> {
        let mut topology = self.topology.clone()?;
        topology.missing.clone_from(&self.plan.servers);
        topology
            .missing
            .retain(|id| !topology.servers.contains_key(id));
        topology.vpc_subnets.sort();
        topology.vpc_subnets.dedup();
        for row in &self.endpoints {
            let zone = row
                .subnet
                .as_ref()
                .and_then(|subnet| self.zones.get(subnet));
            let is_needed =
                row.state == State::Available && topology.servers.contains_key(&row.server);
            // To go on without this endpoint would take a working neighbor away from its zone.
            if is_needed && (zone.is_none() || row.address.is_none()) {
                let action = match zone {
                    None => Action::DescribeSubnets,
                    Some(_) => Action::DescribeRouteServerEndpoints,
                };
                return Err(CloudError {
                    detail: format!("{} has no zone or no address", row.id),
                    ..CloudError::new(action, Failure::BAD_REPLY)
                });
            }
            let endpoint = Endpoint {
                server: row.server.clone(),
                state: row.state,
                address: row.address,
                zone: zone.cloned(),
                subnet: row.subnet.clone(),
            };
            topology.endpoints.insert(row.id.clone(), endpoint);
        }
        // An endpoint outlives its peers, so a listing that lacks one with a session is incomplete.
        let mut peers = self.peers.iter().flat_map(BTreeMap::values);
        let unlisted = peers.find(|(endpoint, peer)| {
            peer.is_ours() && peer.is_up() && !topology.endpoints.contains_key(endpoint)
        });
        if let Some((endpoint, _)) = unlisted {
            return Err(CloudError {
                detail: format!("{endpoint} has a session, and is not listed"),
                ..CloudError::new(Action::DescribeRouteServerEndpoints, Failure::BAD_REPLY)
            });
        }
        Ok(cloud::Topology::Aws(topology))
    }
}
