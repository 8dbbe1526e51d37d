//! The entries of the router's list of peers.

use std::net::Ipv4Addr;

use super::{Plan, ROUTER_STEPS, batch};
use crate::{
    Time,
    cloud::{
        InstanceId, Peer, PeerId,
        gcp::{Change, PeerEntry, RouterInterface, SpokeState, peer_name},
    },
    operator::{
        messages::{DesiredPeer, WriteReason},
        router_writer::{Schedule, Step, StepKind, Task},
    },
};

impl Plan<'_> {
    /// Also those on an interface that no node can peer with.
    fn stale_peers(&self) -> impl Iterator<Item = &Peer> {
        self.our_peers().filter(|peer| {
            let mut interfaces = self.details.interfaces.iter();
            let is_misplaced = self.inputs.desired.peers.contains_key(&peer.address)
                && !self.details.interfaces.is_empty()
                && interfaces.all(|interface| Some(interface.address) != peer.neighbor);
            is_misplaced || self.is_stale(peer.address, self.details.appliances.get(&peer.id))
        })
    }

    /// The entries to write for one node, each with its reason.
    fn entries(
        &self,
        address: Ipv4Addr,
        instance: &InstanceId,
        desired: &DesiredPeer,
    ) -> Vec<(PeerEntry, WriteReason)> {
        let seat = self.seat_of(instance, address);
        if self.stale_peers().any(|peer| peer.address == address) || self.has_foreign_peer(address)
        {
            return Vec::new();
        }
        let may_create = seat.is_some_and(|spoke| spoke.state == SpokeState::Active)
            && self.inputs.forwards(desired);
        let mut entries: Vec<(PeerEntry, WriteReason)> = Vec::new();
        for interface in &self.details.interfaces {
            let node = desired.node.clone();
            let existing = self
                .our_peers()
                .find(|peer| peer.address == address && peer.neighbor == Some(interface.address));
            let (name, why) = match existing {
                None if may_create => {
                    let taken: Vec<&PeerId> =
                        entries.iter().map(|(entry, _)| &entry.name).collect();
                    (
                        self.free_name(address, interface, &taken),
                        WriteReason::Missing(node),
                    )
                }
                Some(peer) if self.inputs.desired.replace.contains(&peer.id) => {
                    let Some(from) = peer
                        .options
                        .filter(|options| options.asn != desired.options.asn)
                    else {
                        continue;
                    };
                    (
                        peer.id.clone(),
                        WriteReason::Replaced {
                            node,
                            from,
                            to: desired.options,
                        },
                    )
                }
                Some(_) | None => continue,
            };
            let entry = PeerEntry {
                name,
                interface: interface.name.clone(),
                neighbor: interface.address,
                address,
                asn: desired.options.asn,
                instance: instance.clone(),
            };
            entries.push((entry, why));
        }
        entries
    }

    pub(super) fn has_foreign_peer(&self, address: Ipv4Addr) -> bool {
        let is_on_our_interface = |peer: &Peer| {
            self.details
                .interfaces
                .iter()
                .any(|interface| Some(interface.address) == peer.neighbor)
        };
        let mut peers = self.inputs.listing.peers.iter();
        peers.any(|peer| peer.is_foreign() && peer.address == address && is_on_our_interface(peer))
    }

    /// A peer keeps its name when the interfaces are reordered, so its number may be taken.
    fn free_name(
        &self,
        address: Ipv4Addr,
        interface: &RouterInterface,
        taken: &[&PeerId],
    ) -> PeerId {
        let name = |position| peer_name(&self.details.cluster, address, position);
        let is_free =
            |name: &PeerId| !taken.contains(&name) && self.our_peers().all(|peer| peer.id != *name);
        (interface.position..)
            .map(name)
            .find(is_free)
            .unwrap_or_else(|| name(interface.position))
    }

    pub(super) fn peer_steps(&self) -> impl Iterator<Item = Step> {
        let removals = self
            .stale_peers()
            .map(|peer| StepKind::Unpeer.at(peer.address));
        let needed = self.wanted().filter(|(address, instance, desired)| {
            !self.entries(*address, instance, desired).is_empty()
        });
        removals.chain(needed.map(|(address, ..)| StepKind::Peer.at(address)))
    }

    /// Stale peers go in the same write as new ones, or before them, so a full router is no obstacle.
    pub(super) fn router_task(&self, schedule: &Schedule, now: Time) -> Option<Task> {
        if schedule.is_running(&ROUTER_STEPS) {
            return None;
        }
        let awaits_label = |step: &Step| {
            let label = schedule.attempts(StepKind::Label.at(step.address));
            step.kind == StepKind::Unpeer && label.is_some_and(|label| label.failure().is_none())
        };
        let mut due = schedule.due(&ROUTER_STEPS);
        due.retain(|step| !awaits_label(step));
        let steps = batch(schedule, due);

        let (mut remove, mut put, mut reasons) = (Vec::new(), Vec::new(), Vec::new());
        for peer in self
            .stale_peers()
            .filter(|peer| steps.contains(&StepKind::Unpeer.at(peer.address)))
        {
            remove.push((peer.id.clone(), peer.address));
            reasons.push(WriteReason::Unwanted(
                self.inputs.nodes.get(&peer.address).cloned(),
            ));
        }
        for (address, instance, desired) in self
            .wanted()
            .filter(|(address, ..)| steps.contains(&StepKind::Peer.at(*address)))
        {
            for (entry, why) in self.entries(address, instance, desired) {
                put.push(entry);
                reasons.push(why);
            }
        }
        if reasons.is_empty() {
            return None;
        }
        Some(self.task(
            schedule,
            steps,
            Change::SetPeers { remove, put },
            reasons.into_iter().collect(),
            now,
        ))
    }
}
