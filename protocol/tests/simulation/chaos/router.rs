//! Changes that Azure, GCP and their other users make to the router and the instances.

use peerkeeper_protocol::{
    cloud::{PeerId, azure::Provisioning},
    model::rest::Refusal,
};

use crate::{instances, router, scenario::Scenario};

impl Scenario {
    pub(super) fn drift_router(&mut self) {
        let world = &self.harness.world;
        let peers = router::peers(world).into_iter();
        let peers: Vec<_> = peers
            .filter(|peer| peer.is_ours() && peer.has_succeeded)
            .collect();
        let (instances, has_router) = (instances::all(world), router::exists(world));
        let sessions: Vec<_> = self.world().sessions().into_keys().collect();
        match (
            self.rng().u8(0..32),
            self.rng().choice(peers),
            self.rng().choice(instances),
            self.rng().choice(sessions),
        ) {
            (0..8, Some(peer), ..) => self.break_peer(&peer.name),
            (8..12, _, Some((id, _)), _) => self.turn_forwarding_off(&id),
            (12..16, .., Some(session)) => self.break_session(session),
            (16..22, ..) if self.is_serving() && has_router => self.add_external_peer(false),
            (22..28, ..) => {
                self.log(format_args!("the next operation will fail"));
                let failure = Some(Refusal::new(500, "InternalServerError"));
                let rest = &mut self.world().rest;
                rest.azure.operations.next_failure = failure;
                rest.gcp.operations.next_failure = failure;
            }
            (28..31, ..) => self.delete_a_spoke(),
            (31, ..) => self.delete_router(),
            _ => {}
        }
    }

    fn break_peer(&mut self, name: &PeerId) {
        let fails = self.rng().bool();
        self.log(format_args!("{name} fails ({fails}), or is deleted"));
        let rest = &mut self.world().rest;
        rest.gcp.peers.retain(|peer| peer.name != *name);
        match rest.azure.peerings.get_mut(name) {
            Some(peering) if fails => peering.state = Provisioning::Failed,
            Some(_) | None => _ = rest.azure.peerings.remove(name),
        }
    }

    fn delete_a_spoke(&mut self) {
        let spokes = router::our_spokes(&self.harness.world);
        let at_rest = spokes.filter(|(_, spoke)| spoke.state.is_at_rest());
        let names: Vec<_> = at_rest.map(|(name, _)| name.clone()).collect();
        if let Some(name) = self.rng().choice(names) {
            self.log(format_args!("someone deletes {name}"));
            self.world().rest.gcp.spokes.remove(&name);
        }
    }

    fn delete_router(&mut self) {
        self.log(format_args!("the router is deleted, with its peers"));
        let rest = &mut self.world().rest;
        (rest.azure.hub, rest.gcp.router) = (None, None);
        rest.azure.peerings.clear();
        rest.gcp.peers.clear();
        self.harness.faults.foreign_entries.clear();
        self.harness.faults.plan_changed = self.now() + self.resync * 2;
    }

    pub(super) fn repair_router(&mut self) {
        let rest = &mut self.world().rest;
        rest.azure.operations.next_failure = None;
        rest.gcp.operations.next_failure = None;
    }
}
