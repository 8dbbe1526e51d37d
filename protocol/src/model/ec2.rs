//! An in-memory EC2 region, with eventually consistent listings of peers.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ipnet::IpNet;

use crate::{
    Time,
    cloud::{
        CloudError, CredentialSource, InstanceId, Interface, PeerId, PeerSetId, Receipt,
        RouteServerId, State, SubnetId, Written, Zone,
        aws::{Action, EndpointRow, Page, PeerRow, Query, RouteRow, Row, Server, Write},
    },
};

#[derive(Clone, Debug)]
pub struct ModelPeer {
    pub row: PeerRow,
    /// When it stops being pending or deleting.
    pub settles_at: Time,
    /// Until this time, listings show this older row, or omit the peer if there is none.
    pub lag: (Time, Option<PeerRow>),
}

#[derive(Clone, Debug, Default)]
pub struct Ec2 {
    pub servers: BTreeMap<RouteServerId, Server>,
    pub endpoints: BTreeMap<PeerSetId, EndpointRow>,
    pub subnets: BTreeMap<SubnetId, (Zone, Vec<IpNet>)>,
    pub peers: BTreeMap<PeerId, ModelPeer>,
    pub instances: BTreeMap<InstanceId, Interface>,
    /// The instances that are terminated, and still listed.
    pub terminated: BTreeSet<InstanceId>,
    pub vpc_blocks: Vec<IpNet>,
    pub routes: Vec<(RouteServerId, RouteRow)>,
    /// Actions that always fail.
    pub failing: BTreeMap<Action, CloudError>,
    pub credentials: CredentialSource,
    pub settle_time: Duration,
    pub listing_lag: Duration,
    /// Zero for no limit.
    pub page_size: usize,
    pub refuses_duplicates: bool,
    created: u64,
}

impl Ec2 {
    /// Adds one row of a reply from the live EC2.
    pub fn import(&mut self, row: Row) {
        match row {
            Row::Server(id, server) => _ = self.servers.insert(id, server),
            Row::Endpoint(row) => _ = self.endpoints.insert(row.id.clone(), row),
            Row::Subnet { id, zone, ranges } => _ = self.subnets.insert(id, (zone, ranges)),
            Row::Peer(row) => {
                _ = self.peers.insert(
                    row.id.clone(),
                    ModelPeer {
                        row,
                        settles_at: Time::default(),
                        lag: (Time::default(), None),
                    },
                )
            }
            Row::Instance(id, interface) => _ = self.instances.insert(id, interface),
            Row::Terminated(id) => _ = self.terminated.insert(id),
            Row::VpcBlocks(blocks) => self.vpc_blocks.extend(blocks),
            Row::Route(_) | Row::Propagation(_) | Row::Association(_) => {}
        }
    }

    pub fn live_peers(&self) -> impl Iterator<Item = &PeerRow> {
        self.peers
            .values()
            .map(|peer| &peer.row)
            .filter(|row| row.state.is_alive())
    }

    /// Completes the pending creates and deletes that are due. Returns when the next one is due.
    pub(super) fn settle(&mut self, now: Time) -> Option<Time> {
        let changing = self
            .peers
            .values_mut()
            .filter(|peer| matches!(peer.row.state, State::Pending | State::Deleting));
        let unsettled = changing.filter_map(|peer| {
            if peer.settles_at > now {
                return Some(peer.settles_at);
            }
            peer.row.state = if peer.row.state == State::Pending {
                State::Available
            } else {
                State::Absent
            };
            None
        });
        unsettled.min()
    }

    pub fn read(&self, query: &Query, token: Option<&str>, now: Time) -> Result<Page, CloudError> {
        self.failing
            .get(&query.action())
            .cloned()
            .map_or(Ok(()), Err)?;
        let listed = |peer: &ModelPeer| {
            if now < peer.lag.0 {
                peer.lag.1.clone()
            } else {
                Some(peer.row.clone())
            }
        };
        let mut rows: Vec<Row> = match query {
            Query::Servers => self
                .servers
                .iter()
                .map(|(id, server)| Row::Server(id.clone(), server.clone()))
                .collect(),
            Query::Endpoints => self
                .endpoints
                .values()
                .cloned()
                .map(Row::Endpoint)
                .collect(),
            Query::Subnets(_) => self
                .subnets
                .iter()
                .map(|(id, (zone, ranges))| Row::Subnet {
                    id: id.clone(),
                    zone: zone.clone(),
                    ranges: ranges.clone(),
                })
                .collect(),
            Query::Vpcs(_) => vec![Row::VpcBlocks(self.vpc_blocks.clone())],
            Query::Peers => self
                .peers
                .values()
                .filter_map(listed)
                .map(Row::Peer)
                .collect(),
            Query::Instances(ids) => ids.iter().filter_map(|id| self.instance_row(id)).collect(),
            Query::Routes(server) => self
                .routes
                .iter()
                .filter(|(of, _)| of == server)
                .map(|(_, route)| Row::Route(route.clone()))
                .collect(),
            Query::Propagations(_) | Query::Associations(_) => Vec::new(),
        };
        let start = token
            .and_then(|token| token.parse().ok())
            .unwrap_or(0)
            .min(rows.len());
        let end = if self.page_size == 0 {
            rows.len()
        } else {
            rows.len().min(start + self.page_size)
        };
        let next = (end < rows.len()).then(|| end.to_string());
        Ok(Page {
            rows: rows.drain(start..end).collect(),
            next,
        })
    }

    fn instance_row(&self, id: &InstanceId) -> Option<Row> {
        match self.instances.get(id) {
            Some(interface) => Some(Row::Instance(id.clone(), interface.clone())),
            None => self.terminated.get(id).cloned().map(Row::Terminated),
        }
    }

    pub fn write(&mut self, write: &Write, now: Time) -> Written {
        let refuse = |code| Err(CloudError::new(write.action(), code));
        self.failing
            .get(&write.action())
            .cloned()
            .map_or(Ok(()), Err)?;
        let (settles_at, lag_until) = (now + self.settle_time, now + self.listing_lag);
        match write {
            Write::CreatePeer {
                endpoint,
                address,
                options,
                tag,
            } => {
                let taken = |row: &PeerRow| {
                    row.endpoint == *endpoint
                        && row.address == *address
                        && (row.state.is_alive() || row.state == State::Deleting)
                };
                if self
                    .endpoints
                    .get(endpoint)
                    .is_none_or(|endpoint| endpoint.state != State::Available)
                {
                    return refuse("IncorrectState");
                } else if self.refuses_duplicates
                    && self.peers.values().any(|peer| taken(&peer.row))
                {
                    return refuse("InvalidParameterValue");
                }
                self.created += 1;
                let id = PeerId::from(format!("rsp-new{:04}", self.created));
                let (endpoint, options, tag) =
                    (endpoint.clone(), Some(*options), Some(tag.clone()));
                let row = PeerRow {
                    id: id.clone(),
                    server: self
                        .endpoints
                        .get(&endpoint)
                        .map(|endpoint| endpoint.server.clone()),
                    endpoint,
                    address: *address,
                    state: State::Pending,
                    options,
                    tag,
                    bgp_up: false,
                    bfd_up: None,
                };
                self.peers.insert(
                    id.clone(),
                    ModelPeer {
                        row,
                        settles_at,
                        lag: (lag_until, None),
                    },
                );
                return Ok(Some(Receipt::Created(id)));
            }
            Write::DeletePeer { peer, .. } | Write::TagPeer { peer, .. } => {
                let Some(peer) = self.peers.get_mut(peer) else {
                    return refuse("InvalidRouteServerPeerId.NotFound");
                };
                let before = peer.row.clone();
                match write {
                    Write::TagPeer { tag, .. } => peer.row.tag = Some(tag.clone()),
                    _ if matches!(peer.row.state, State::Available | State::Failed) => {
                        (peer.row.state, peer.settles_at) = (State::Deleting, settles_at)
                    }
                    _ => return refuse("IncorrectState"),
                }
                peer.lag = (lag_until, Some(before));
            }
            Write::DisableSourceDestCheck { instance, .. } => {
                match self.instances.get_mut(instance) {
                    Some(interface) => interface.blocks_forwarding = false,
                    None => return refuse("InvalidNetworkInterfaceID.NotFound"),
                }
            }
        }
        Ok(None)
    }
}
