//! Passes each machine its part of what the surveys have found.

use std::{collections::BTreeSet, mem};

use super::PeerSync;
use crate::{
    cloud::{Instance, InstanceId, Peer, PeerSet, PeerSetId, Peers},
    operator::messages::{
        Address, CloudView, Command, ConfigEvent, Event, ForwardingEvent, InstanceListing,
        PeerListing, PeerWriterEvent, if_changed,
    },
};

impl PeerSync {
    /// The sets that are available, that hold a peer of ours, or whose writer asks for a listing.
    fn sets_with_a_writer(&self, peers: &Peers) -> BTreeSet<PeerSetId> {
        let available = self
            .known
            .peer_sets()
            .into_iter()
            .filter(PeerSet::is_available);
        let mut sets: BTreeSet<PeerSetId> = available.map(|set| set.id).collect();
        for (id, peers) in peers {
            // A router can have spokes of ours and no peer.
            if self.known.details.is_some() || peers.iter().any(Peer::is_ours) {
                sets.insert(id.clone());
            }
        }
        for (who, _) in &self.requests {
            if let Address::PeerWriter(id) = who {
                sets.insert(id.clone());
            }
        }
        sets
    }

    pub(super) fn publish_peers(&mut self) -> Vec<Command> {
        let send =
            |id, listing| Command::Tell(Event::PeerWriter(id, PeerWriterEvent::Listing(listing)));
        let (Some(scope), Some(peers), Some(began)) = (
            self.scope.clone(),
            self.known.peers.value.clone(),
            self.known.listed_at,
        ) else {
            let writers = mem::take(&mut self.sent_listings).into_keys();
            return writers.map(|id| send(id, None)).collect();
        };
        let current = self.sets_with_a_writer(&peers);
        let current_and_former: BTreeSet<_> = current
            .iter()
            .chain(self.sent_listings.keys())
            .cloned()
            .collect();

        let mut commands = Vec::new();
        for id in current_and_former {
            let listing = PeerListing {
                began,
                location: scope.location.clone(),
                tag: scope.tag.current.clone(),
                last: !current.contains(&id),
                peers: peers.get(&id).cloned().unwrap_or_default(),
                details: self.known.details.clone(),
                operations: self.known.peer_operations.clone(),
                not_forwarding: self.not_forwarding(&Address::PeerWriter(id.clone())),
            };
            let is_requested = self.answer_request(&Address::PeerWriter(id.clone()), Some(began));
            let has_changed = self.sent_listings.get(&id).is_none_or(|sent| {
                sent.peers != listing.peers
                    || sent.details != listing.details
                    || sent.operations != listing.operations
                    || sent.location != listing.location
                    || (sent.not_forwarding != listing.not_forwarding
                        && sent.began != listing.began)
            });
            if is_requested || has_changed || listing.last {
                commands.push(send(id.clone(), Some(listing.clone())));
                self.sent_listings.insert(id, listing);
            }
        }
        self.sent_listings.retain(|_, listing| !listing.last);
        commands
    }

    /// Those of the instances that `who` has had rechecked that do not forward.
    fn not_forwarding(&self, who: &Address) -> BTreeSet<InstanceId> {
        let blocks = |id: &&InstanceId| {
            let interface = self.known.instance(id).and_then(Instance::interface);
            interface.is_none_or(|interface| interface.blocks_forwarding)
        };
        let recheck = self
            .request_of(who)
            .into_iter()
            .flat_map(|request| &request.recheck);
        recheck.filter(blocks).cloned().collect()
    }

    pub(super) fn publish_instances(&mut self) -> Option<Command> {
        let is_requested = self.answer_request(&Address::Forwarding, self.known.instances_at);
        let has_changed =
            if_changed(&mut self.sent_instances, self.known.instances.value.clone()).is_some();
        let has_news = if_changed(
            &mut self.sent_operations,
            self.known.instance_operations.clone(),
        )
        .is_some();
        let listing = InstanceListing {
            began: self.known.instances_at?,
            instances: self.known.instances.value.clone()?,
            operations: self.known.instance_operations.clone(),
        };
        (is_requested || has_changed || has_news)
            .then(|| Command::tell(ForwardingEvent::Listing(listing)))
    }

    pub(super) fn publish_view(&mut self) -> Option<Command> {
        let listed = self.listed_with_routes_at();
        let is_requested = self.answer_request(&Address::Config, listed);
        let Some(scope) = self.scope.clone() else {
            self.sent_view = None;
            return None;
        };
        let wants_instances = !self.requested_instances().is_empty();
        let view = CloudView {
            scope,
            credentials: self.known.credentials,
            topology: self.known.topology.clone(),
            peers_failure: self.known.peers.failure.clone(),
            instances_failure: self
                .known
                .instances
                .failure
                .clone()
                .filter(|_| wants_instances),
            sessions_failure: self.known.sessions_failure.clone(),
            announcements: self.known.announcements.clone(),
            listed,
            listings: self
                .sent_listings
                .iter()
                .map(|(id, sent)| (id.clone(), sent.began))
                .collect(),
        };
        // A later listing that shows nothing new is no change.
        let is_unchanged = self.sent_view.as_ref().is_some_and(|sent| {
            sent.listed.is_some() == listed.is_some()
                && view
                    == CloudView {
                        listed,
                        ..sent.clone()
                    }
        });
        if is_unchanged && !is_requested {
            return None;
        }
        self.sent_view = Some(view.clone());
        Some(Command::tell(ConfigEvent::Cloud(Box::new(view))))
    }
}
