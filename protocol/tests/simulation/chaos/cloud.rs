//! Changes that AWS and its other users make to the region.

use std::{net::IpAddr, time::Duration};

use peerkeeper_protocol::{
    api::Platform,
    cloud::{InstanceId, PeerSetId, State, aws::EndpointRow},
    cluster::NodeName,
};

use crate::{
    expected, instances,
    scenario::{SERVERS, Scenario},
};

impl Scenario {
    /// Whether the operator knows where to look for peers of ours.
    pub(super) fn is_serving(&self) -> bool {
        expected::config(&self.harness.world, self.api).is_some_and(|(config, spec)| {
            !config.deleting
                && matches!(spec.platform, Platform::Cloud(_))
                && config.content.as_str().contains("peerkeeper.io/region")
        })
    }

    pub(super) fn turn_forwarding_off(&mut self, id: &InstanceId) {
        self.log(format_args!("someone turns forwarding off on {id}"));
        instances::set_forwarding(self.world(), id, false);
    }

    pub(super) fn break_session(&mut self, session: (NodeName, IpAddr)) {
        self.log(format_args!("{session:?} breaks"));
        self.world().openshift.broken_sessions.insert(session);
    }

    pub(super) fn drift_cloud(&mut self) {
        let now = self.now();
        let peers: Vec<_> = self
            .harness
            .world
            .ec2
            .live_peers()
            .map(|peer| peer.id.clone())
            .collect();
        let instances: Vec<_> = self.harness.world.ec2.instances.keys().cloned().collect();
        let sessions: Vec<_> = self.world().sessions().into_keys().collect();
        let serving = self.is_serving();
        match (
            self.rng().u8(0..6),
            self.rng().choice(peers),
            self.rng().choice(instances),
            self.rng().choice(sessions),
        ) {
            (0..=2, Some(id), ..) => {
                let state = self
                    .rng()
                    .choice([State::Absent, State::Deleting, State::Failed])
                    .unwrap();
                self.log(format_args!("{id} becomes {state}"));
                let peer = self.world().ec2.peers.get_mut(&id).unwrap();
                (peer.row.state, peer.settles_at) = (state, now + Duration::from_secs(4));
            }
            (3, _, Some(id), _) => self.turn_forwarding_off(&id),
            (4, .., Some(session)) => self.break_session(session),
            (5, ..) if serving => self.add_external_peer(false),
            _ => {}
        }
    }

    /// Adds or removes an endpoint, or deletes a whole route server.
    pub(super) fn change_topology(&mut self) {
        let (zones, server) = (self.zones, self.rng().choice(SERVERS).unwrap());
        let of_server = |endpoint: &&EndpointRow| {
            endpoint.server.as_str() == server && endpoint.state == State::Available
        };
        let endpoints: Vec<_> = self
            .world()
            .ec2
            .endpoints
            .values()
            .filter(of_server)
            .cloned()
            .collect();
        let Some(chosen) = self.rng().choice(&endpoints) else {
            return;
        };
        let has_sibling = endpoints
            .iter()
            .any(|other| other.subnet == chosen.subnet && other.id != chosen.id);
        match self.rng().u8(0..4) {
            0 => {
                self.log(format_args!("the route server {server} is deleted"));
                self.world().ec2.servers.remove(&chosen.server);
                for endpoint in &endpoints {
                    self.remove_endpoint(&endpoint.id);
                }
            }
            1 | 2 if has_sibling => self.remove_endpoint(&chosen.id),
            _ => {
                let zone = self.rng().usize(0..zones);
                self.log(format_args!(
                    "zone {zone} gets another endpoint of {server}"
                ));
                self.add_endpoint(server, zone);
            }
        }
    }

    /// Deletes the endpoint's peers too, because AWS requires that first.
    fn remove_endpoint(&mut self, id: &PeerSetId) {
        self.log(format_args!("{id} is deleted, with its peers"));
        let ec2 = &mut self.world().ec2;
        ec2.endpoints.get_mut(id).unwrap().state = State::Absent;
        for peer in ec2
            .peers
            .values_mut()
            .filter(|peer| peer.row.endpoint == *id)
        {
            peer.row.state = State::Absent;
        }
        self.harness.faults.plan_changed = self.now() + self.resync * 2;
    }
}
