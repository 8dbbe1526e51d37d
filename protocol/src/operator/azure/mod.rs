//! What to write to a Route Server, which takes one write at a time and minutes for each.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, net::Ipv4Addr};

use super::{
    messages::{DesiredPeer, WriteReason},
    router_writer::{Inputs, Planner, Schedule, Step, StepKind, Task},
};
use crate::{
    Time,
    cloud::{
        self, Failure, Peer, State,
        azure::{Details, Write, peering_name},
    },
    status::WriterNote,
};

pub(super) struct Plan<'a> {
    pub inputs: Inputs<'a>,
    pub details: &'a Details,
}

impl Plan<'_> {
    fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.inputs.listing.peers.iter()
    }

    fn ours_at(&self, address: Ipv4Addr) -> Option<&Peer> {
        let ours = self
            .peers()
            .filter(|peer| peer.is_ours() && peer.address == address);
        ours.min_by_key(|peer| peer.state != State::Available)
    }

    fn is_taken(&self, address: Ipv4Addr) -> bool {
        self.ours_at(address).is_none() && self.peers().any(|peer| peer.address == address)
    }

    fn in_transition(&self) -> impl Iterator<Item = &Peer> {
        self.peers()
            .filter(|peer| matches!(peer.state, State::Pending | State::Deleting))
    }

    /// `None` if the peering is right, or has to wait for its turn to get a new ASN.
    fn reason_to_put(&self, address: Ipv4Addr, desired: &DesiredPeer) -> Option<WriteReason> {
        let node = desired.node.clone();
        let Some(peer) = self.ours_at(address) else {
            return (!self.is_taken(address)).then_some(WriteReason::Missing(node));
        };
        if peer.state != State::Available {
            return Some(WriteReason::Failed(node));
        }
        let from = peer
            .options
            .filter(|options| options.asn != desired.options.asn)?;
        let has_its_turn = self.inputs.desired.replace.contains(&peer.id);
        has_its_turn.then_some(WriteReason::Replaced {
            node,
            from,
            to: desired.options,
        })
    }

    /// Whether a node that lacks a working peering is expected to get one.
    fn one_is_on_its_way(&self, schedule: &Schedule) -> bool {
        self.inputs.desired.peers.iter().any(|(&address, desired)| {
            let works = self
                .ours_at(address)
                .is_some_and(|peer| peer.state == State::Available);
            !works
                && !self.is_taken(address)
                && !desired.is_refused
                && !was_refused(schedule, address)
        })
    }

    fn put(&self, step: Step) -> Option<Task> {
        let address = step.address;
        let desired = self.inputs.desired.peers.get(&address)?;
        let name = match self.ours_at(address) {
            Some(peer) => peer.id.clone(),
            None => peering_name(&self.details.cluster, address),
        };
        Some(Task {
            steps: vec![step],
            write: cloud::Write::Azure(Write::PutPeering {
                name,
                address,
                asn: desired.options.asn,
            }),
            why: self.reason_to_put(address, desired)?,
        })
    }

    fn delete(&self, step: Step) -> Option<Task> {
        let address = step.address;
        let name = self.ours_at(address)?.id.clone();
        Some(Task {
            steps: vec![step],
            write: cloud::Write::Azure(Write::DeletePeering { name, address }),
            why: WriteReason::Unwanted(self.inputs.nodes.get(&address).cloned()),
        })
    }
}

fn was_refused(schedule: &Schedule, address: Ipv4Addr) -> bool {
    schedule
        .failure(StepKind::Peer.at(address))
        .is_some_and(Failure::is_about_the_request)
}

impl Planner for Plan<'_> {
    fn steps(&self) -> BTreeSet<Step> {
        let Inputs { desired, .. } = self.inputs;
        let stale = self
            .peers()
            .filter(|peer| peer.is_ours() && desired.removes(peer.address));
        let needed = desired.peers.iter().filter(|(address, peer)| {
            self.details.is_usable
                && self.inputs.forwards(peer)
                && self.reason_to_put(**address, peer).is_some()
        });
        let deletes = stale.map(|peer| StepKind::Unpeer.at(peer.address));
        deletes
            .chain(needed.map(|(address, _)| StepKind::Peer.at(*address)))
            .collect()
    }

    fn next_task(&self, schedule: &Schedule, _: Time) -> Option<Task> {
        let is_busy = self.details.is_changing || self.in_transition().next().is_some();
        if is_busy || schedule.is_running(&[StepKind::Peer, StepKind::Unpeer]) {
            return None;
        }
        let put = schedule
            .due(&[StepKind::Peer])
            .into_iter()
            .find_map(|step| self.put(step));
        // A stale peering may be carrying the traffic until its successor works.
        let deletes = schedule
            .due(&[StepKind::Unpeer])
            .into_iter()
            .filter(|_| !self.one_is_on_its_way(schedule));
        let delete = deletes.filter_map(|step| self.delete(step)).next();
        // Azure has no known code for a full Route Server, so any refusal may mean that.
        let needs_room = schedule.last_kind() == Some(StepKind::Peer)
            && put
                .iter()
                .flat_map(|task| &task.steps)
                .all(|step| was_refused(schedule, step.address));
        if needs_room {
            delete.or(put)
        } else {
            put.or(delete)
        }
    }

    fn is_waiting(&self) -> bool {
        let is_busy = self.details.is_changing || self.in_transition().next().is_some();
        self.in_transition().any(Peer::is_ours) || (is_busy && !self.steps().is_empty())
    }

    fn shows_progress(&self) -> bool {
        true
    }

    fn has_remains(&self) -> bool {
        self.peers().any(Peer::is_ours)
    }

    fn notes(&self) -> Vec<WriterNote> {
        let steps = self.steps();
        if let Some(peer) = self.in_transition().find(|peer| peer.is_ours()) {
            let queued = steps
                .iter()
                .filter(|step| step.address != peer.address)
                .count();
            return vec![WriterNote::Writing {
                peering: peer.id.clone(),
                is_deletion: peer.state == State::Deleting,
                queued,
            }];
        }
        if self.is_waiting() {
            let theirs = self.in_transition().next().map(|peer| peer.id.clone());
            return vec![WriterNote::AwaitingOthers(theirs)];
        }
        let stale = |peer: &&Peer| {
            peer.is_ours()
                && peer.state == State::Failed
                && self.inputs.desired.removes(peer.address)
        };
        self.peers()
            .filter(stale)
            .map(|peer| WriterNote::RemovingFailed(peer.id.clone()))
            .collect()
    }
}
