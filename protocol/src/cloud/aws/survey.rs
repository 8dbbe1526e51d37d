//! A survey of EC2: which calls to make, and what their pages add up to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    calls::{Action, EndpointRow, Page, PeerRow, Query, RouteRow, Row},
    ids::{Region, SubnetId},
    topology::{Endpoint, Topology},
};
use crate::{
    cloud::{
        self, CloudError, CredentialSource, Failure, Instances, Location, Peer, PeerId, PeerSetId,
        Peers, Route, RouteServerId, Routes, State, SurveyPlan, SurveyResult, Zone,
    },
    text::clip,
};

/// EC2's limit on the values of one filter.
const FILTER_VALUES: usize = 200;
const MOST_PAGES: usize = 10_000;

/// Turns a plan into calls, and their pages into a result. The driver makes the calls.
///
/// **Guarantees** that no part of the result lacks a page.
#[derive(Debug)]
pub struct Survey {
    plan: SurveyPlan,
    queue: VecDeque<Query>,
    /// For the next page of the first query in the queue.
    token: Option<String>,
    tokens_seen: BTreeSet<String>,
    topology: Result<Topology, CloudError>,
    endpoints: Vec<EndpointRow>,
    zones: BTreeMap<SubnetId, Zone>,
    peers: Result<BTreeMap<PeerId, (PeerSetId, Peer)>, CloudError>,
    instances: Result<Instances, CloudError>,
    routes: Result<Vec<(RouteServerId, RouteRow)>, CloudError>,
    /// Whether each server that was asked propagates to any route table.
    propagates: BTreeMap<RouteServerId, bool>,
}

impl Survey {
    pub fn new(plan: SurveyPlan) -> Self {
        let mut queue = VecDeque::new();
        if plan.topology {
            queue.extend([Query::Servers, Query::Endpoints]);
        }
        queue.push_back(Query::Peers);
        for chunk in plan.instances.chunks(FILTER_VALUES) {
            queue.push_back(Query::Instances(chunk.to_vec()));
        }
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
        let Location::Aws(region) = &self.plan.location;
        region
    }

    /// The next call and its page token, or `None` when it is time to finish.
    pub fn next_call(&self) -> Option<(&Query, Option<&str>)> {
        Some((self.queue.front()?, self.token.as_deref()))
    }

    /// Takes the reply to [`Self::next_call`].
    pub fn accept(&mut self, reply: Result<Page, CloudError>) {
        let Some(query) = self.queue.pop_front() else {
            return;
        };
        self.token = None;
        match reply.and_then(|page| self.read_page(&query, page)) {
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

    /// Returns the token of the next page, if there is one.
    fn read_page(&mut self, query: &Query, page: Page) -> Result<Option<String>, CloudError> {
        for row in page.rows {
            self.read_row(query, row);
        }
        let Some(token) = page.next.filter(|token| !token.is_empty()) else {
            return Ok(None);
        };
        let is_new = self.tokens_seen.insert(token.clone());
        if !is_new || self.tokens_seen.len() > MOST_PAGES {
            return Err(CloudError::new(query.action(), Failure::BAD_REPLY));
        }
        Ok(Some(token))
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
            Row::Instance(id, interface) => {
                if let Ok(instances) = &mut self.instances
                    && let Some(asked_for) = instances.get_mut(&id)
                {
                    *asked_for = Some(interface);
                }
            }
            Row::Route(route) => {
                if let (Query::Routes(server), Ok(routes)) = (query, &mut self.routes) {
                    routes.push((server.clone(), route));
                }
            }
            Row::Propagation(_) => {
                if let Query::Propagations(server) = query {
                    self.propagates.insert(server.clone(), true);
                }
            }
            Row::Association(_) => {}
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
        };
        peers.insert(peer.id.clone(), (row.endpoint, peer));
    }

    /// Queues the query that a finished one calls for.
    fn follow_up(&mut self, finished: Query) {
        match finished {
            Query::Endpoints => {
                let is_wanted =
                    |endpoint: &&EndpointRow| self.plan.servers.contains(&endpoint.server);
                let wanted = self.endpoints.iter().filter(is_wanted);
                let vpcs: BTreeSet<_> =
                    wanted.filter_map(|endpoint| endpoint.vpc.clone()).collect();
                // An empty filter would list every subnet.
                if !vpcs.is_empty() {
                    self.queue
                        .push_front(Query::Subnets(vpcs.into_iter().collect()));
                }
            }
            Query::Routes(server) => {
                let all = self.routes.iter().flatten();
                let routes: Vec<_> = all.filter(|(of, _)| *of == server).collect();
                let is_in_no_table =
                    |route: &RouteRow| route.installed.is_empty() && route.rejected.is_none();
                if !routes.is_empty() && routes.iter().all(|(_, route)| is_in_no_table(route)) {
                    self.queue.push_back(Query::Propagations(server));
                }
            }
            Query::Propagations(server) => {
                self.propagates.entry(server).or_insert(false);
            }
            Query::Servers
            | Query::Subnets(_)
            | Query::Peers
            | Query::Instances(_)
            | Query::Associations(_) => {}
        }
    }

    fn fail(&mut self, query: &Query, error: CloudError) {
        match query {
            Query::Servers | Query::Endpoints | Query::Subnets(_) => {
                self.queue.retain(|query| *query != Query::Endpoints);
                self.topology = Err(error);
            }
            Query::Peers => {
                // Without the peers, nobody can tell whose a route is.
                self.queue
                    .retain(|query| !matches!(query, Query::Routes(_)));
                self.routes = Err(error.clone());
                self.peers = Err(error);
            }
            Query::Instances(_) => self.instances = Err(error),
            // A server that is gone has no routes, and the topology reports it.
            Query::Routes(_) if error.failure.lost_a_race() => {}
            Query::Routes(_) => self.routes = Err(error),
            Query::Propagations(_) | Query::Associations(_) => {}
        }
    }

    pub fn finish(self, credentials: CredentialSource) -> SurveyResult {
        let topology = self.plan.topology.then(|| self.complete_topology());
        let routes = self.plan.routes.then(|| self.best_routes());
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
            };
            topology.endpoints.insert(row.id.clone(), endpoint);
        }
        Ok(cloud::Topology::Aws(topology))
    }

    /// Of all the paths to each prefix, the one that tells the user the most.
    fn best_routes(&self) -> Result<Routes, CloudError> {
        let rank = |route: &Route| match route {
            Route::Installed { .. } => 0,
            Route::Elsewhere(_) => 1,
            Route::Rejected { .. } => 2,
            Route::NotPropagated(_) => 3,
            Route::Learned => 4,
        };
        let mut rows: Vec<_> = self.routes.as_ref().map_err(Clone::clone)?.iter().collect();
        rows.sort_by_key(|(_, row)| &row.peer);
        let mut routes = Routes::new();
        for (server, row) in rows {
            let Some(route) = self.route(server, row) else {
                continue;
            };
            if routes
                .get(&row.prefix)
                .is_none_or(|best| rank(&route) < rank(best))
            {
                routes.insert(row.prefix, route);
            }
        }
        Ok(routes)
    }

    /// `None` for someone else's path that is not installed.
    fn route(&self, server: &RouteServerId, row: &RouteRow) -> Option<Route> {
        let listed = row
            .peer
            .as_ref()
            .and_then(|id| self.peers.as_ref().ok()?.get(id));
        let is_ours = listed
            .is_some_and(|(_, peer)| peer.is_ours() || self.plan.routers.contains(&peer.address));
        let is_installed = !row.installed.is_empty();
        if !is_ours {
            return is_installed.then_some(Route::Elsewhere(row.next_hop));
        }
        Some(if is_installed {
            let mut tables = row.installed.clone();
            tables.sort();
            Route::Installed {
                next_hop: row.next_hop,
                tables,
            }
        } else if let Some((table, reason)) = &row.rejected {
            Route::Rejected {
                table: table.clone(),
                reason: clip(reason, 200),
            }
        } else if self.propagates.get(server) == Some(&false) {
            Route::NotPropagated(server.clone())
        } else {
            Route::Learned
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Time, cloud::OwnerTag};

    fn survey_of_peers_and_routes() -> Survey {
        Survey::new(SurveyPlan {
            began: Time::default(),
            location: Location::Aws("here-1".into()),
            tag: OwnerTag {
                current: "us".into(),
                inherited: None,
            },
            servers: vec!["rs-1".into()],
            topology: false,
            instances: Vec::new(),
            routes: true,
            routers: BTreeSet::new(),
            expected: BTreeSet::new(),
        })
    }

    fn page(rows: Vec<Row>, next: Option<&str>) -> Result<Page, CloudError> {
        Ok(Page {
            rows,
            next: next.map(str::to_owned),
        })
    }

    fn peer(id: &str, tag: &str) -> Row {
        Row::Peer(PeerRow {
            id: id.into(),
            endpoint: "rse-1".into(),
            address: [10, 0, 0, 1].into(),
            state: State::Available,
            options: None,
            tag: Some(tag.into()),
            bgp_up: true,
            bfd_up: None,
        })
    }

    #[test]
    fn a_page_that_fails_fails_the_listing_and_the_routes() {
        let mut survey = survey_of_peers_and_routes();
        survey.accept(page(vec![peer("a", "us")], Some("2")));
        assert_eq!(survey.next_call(), Some((&Query::Peers, Some("2"))));
        survey.accept(Err(CloudError::timeout(Action::DescribeRouteServerPeers)));
        assert_eq!(survey.next_call(), None);
        assert_eq!(survey.finish(CredentialSource::Ambient).errors().count(), 2);
    }

    #[test]
    fn a_token_that_comes_twice_is_a_bad_reply() {
        let mut survey = survey_of_peers_and_routes();
        survey.accept(page(Vec::new(), Some("again")));
        survey.accept(page(Vec::new(), Some("again")));
        let error = survey.finish(CredentialSource::Ambient).peers.unwrap_err();
        assert_eq!(error.failure.code, Failure::BAD_REPLY);
    }

    #[test]
    fn a_route_that_is_installed_for_someone_else_outranks_ours_that_is_only_learned() {
        let prefix = "10.1.0.0/16".parse().unwrap();
        let route = |peer: &str, installed| {
            Row::Route(RouteRow {
                prefix,
                peer: Some(peer.into()),
                next_hop: None,
                installed,
                rejected: None,
            })
        };
        let mut survey = survey_of_peers_and_routes();
        survey.accept(page(vec![peer("a", "us"), peer("b", "them")], None));
        survey.accept(page(
            vec![route("a", Vec::new()), route("b", vec!["rtb-1".into()])],
            None,
        ));
        let routes = survey
            .finish(CredentialSource::Ambient)
            .routes
            .unwrap()
            .unwrap();
        assert_eq!(routes[&prefix], Route::Elsewhere(None));
    }
}
