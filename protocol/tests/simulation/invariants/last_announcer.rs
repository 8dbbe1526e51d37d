//! No write of the operator's may take away a prefix's last announcer.

use peerkeeper_protocol::{
    Time,
    api::Platform,
    cluster::NodeName,
    model::{Announcers, World},
    object::ObjectKey,
};

use super::InvariantChecker;
use crate::{expected, router};

impl InvariantChecker {
    pub fn note_announcers(&mut self, announcers: &Announcers, now: Time) {
        self.announced_since
            .retain(|prefix, _| announcers.contains_key(prefix));
        for prefix in announcers.keys() {
            self.announced_since.entry(*prefix).or_insert(now);
        }
    }

    pub(super) fn check_last_announcer(&mut self, world: &mut World, before: &Announcers) {
        self.note_announcers(before, world.now);
        let after = world.announcers();
        let Some((prefix, nodes)) = before
            .iter()
            .find(|(prefix, _)| !after.contains_key(prefix))
        else {
            return;
        };
        // The user has asked for the loss, or has left no second node that could prevent it.
        let is_wanted =
            expected::config(world, self.api).is_some_and(|(config, _)| !config.deleting);
        let able: Vec<NodeName> = expected::routers(world)
            .filter(|(key, _)| self.can_peer(world, key))
            .map(|(key, _)| key.name().into())
            .collect();
        let is_avoidable = able.len() > 1 && able.iter().any(|node| nodes.contains(node));
        // A session may have failed, or the first may have come up, too recently for the operator to know.
        let last_news = self.disturbed.max(self.announced_since[prefix]);
        let reported_by = last_news + world.openshift.session_poll + world.ec2.listing_lag;
        let is_informed = self.must_have_seen(reported_by, world.now);
        self.require(
            !(is_wanted && is_avoidable && is_informed),
            format_args!("a write left {prefix} without an announcer; it had {nodes:?}"),
        );
    }

    fn can_peer(&self, world: &World, key: &ObjectKey) -> bool {
        let has_cloud = expected::config(world, self.api)
            .is_some_and(|(_, spec)| matches!(spec.platform, Platform::Cloud(_)));
        let is_whole = expected::routers(world).any(|(other, node)| {
            other == key && !node.addresses.is_empty() && node.zone().is_some()
        });
        let address = self.placements[key].address;
        let can_have_a_peer = |(endpoint, at): &expected::PeerKey| {
            let mut peers = world.ec2.live_peers();
            let is_held = |peer: &router::Peer| peer.address == address && !peer.is_ours();
            *at == address
                && !router::peers(world).iter().any(is_held)
                && !peers.any(|peer| {
                    (&peer.endpoint, peer.address) == (endpoint, address)
                        && peer.tag.is_some()
                        && !expected::is_ours(peer, self.api)
                })
        };
        let is_served = || {
            !self.persistent_faults.contains_key(&address)
                && self.wanted_since.keys().any(can_have_a_peer)
        };
        let is_terminated = world.ec2.terminated.contains(&expected::instance_of(key));
        is_whole && !is_terminated && (!has_cloud || is_served())
    }
}
