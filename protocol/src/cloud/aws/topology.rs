//! Route servers and their endpoints. Each endpoint is one peer set.

use std::{collections::BTreeMap, net::Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    bgp::Asn,
    cloud::{
        ids::{PeerSetId, RouteServerId, SubnetId, Zone},
        peer::State,
        peer_set::{PeerSet, SetState},
    },
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// Those that the spec names.
    pub servers: BTreeMap<RouteServerId, Server>,
    pub missing: Vec<RouteServerId>,
    /// Every endpoint of the region, since peers of ours may be left on any.
    pub endpoints: BTreeMap<PeerSetId, Endpoint>,
    pub vpc_subnets: Vec<IpNet>,
    #[serde(default)]
    pub vpc_blocks: Option<Vec<IpNet>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub asn: Asn,
    pub persists_routes: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub server: RouteServerId,
    pub state: State,
    pub address: Option<Ipv4Addr>,
    /// It is looked up only in the VPCs of the servers that the spec names.
    pub zone: Option<Zone>,
    #[serde(default)]
    pub subnet: Option<SubnetId>,
}

impl Topology {
    pub fn peer_sets(&self) -> Vec<PeerSet> {
        let peer_set = |(id, endpoint): (&PeerSetId, &Endpoint)| PeerSet {
            id: id.clone(),
            server: endpoint.server.clone(),
            zone: endpoint.zone.clone(),
            subnet: endpoint.subnet.clone(),
            addresses: endpoint.address.into_iter().map(Into::into).collect(),
            state: self.state_of(endpoint),
        };
        self.endpoints.iter().map(peer_set).collect()
    }

    fn state_of(&self, endpoint: &Endpoint) -> SetState {
        let Some(server) = self.servers.get(&endpoint.server) else {
            return SetState::Unwanted;
        };
        let is_located = endpoint.zone.is_some() && endpoint.address.is_some();
        match endpoint.state {
            State::Available if is_located => SetState::Available {
                asn: server.asn,
                multihop: false,
            },
            State::Pending => SetState::Pending,
            State::Available | State::Deleting | State::Failed | State::Absent => {
                SetState::Unusable
            }
        }
    }
}
