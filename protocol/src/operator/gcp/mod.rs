//! What to write to a Cloud Router and its spokes.
//!
//! A node joins a spoke once it forwards, and gets its peers once that spoke is active. It leaves in
//! the reverse order. One write to the router and one to a spoke can run at the same time.

mod peers;
mod spokes;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, net::Ipv4Addr};

use super::{
    messages::{DesiredPeer, Prune, WriteReason},
    router_writer::{Inputs, Planner, Schedule, Step, StepKind, Task},
};
use crate::{
    Time,
    cloud::{
        self, FailureKind, InstanceId, Peer,
        gcp::{Change, Claim, Details, Location, Spoke, SpokeName, Write},
    },
    status::WriterNote,
};

/// After this many failures of any kind, a step is tried apart from the others.
const MOST_SHARED_FAILURES: u32 = 3;

pub(super) struct Plan<'a> {
    inputs: Inputs<'a>,
    at: &'a Location,
    details: &'a Details,
    /// The spokes that are ours.
    spokes: Vec<&'a Spoke>,
}

impl<'a> Plan<'a> {
    /// `inherited` has the spokes without a label that were seen to be ours before. They stay ours
    /// when the nodes and peers that showed it have gone.
    pub fn new(
        inputs: Inputs<'a>,
        at: &'a Location,
        details: &'a Details,
        inherited: &mut BTreeSet<SpokeName>,
    ) -> Self {
        let is_ours = |spoke: &&Spoke| match spoke.claim {
            Claim::Ours => true,
            Claim::Unlabelled => {
                let has_our_peer =
                    |id: &InstanceId| details.appliances.values().any(|named| named == id);
                inherited.contains(&spoke.name)
                    || spoke
                        .members
                        .iter()
                        .any(|member| member.is_node || has_our_peer(&member.instance))
            }
            Claim::Foreign => false,
        };
        let spokes: Vec<&Spoke> = details.spokes.iter().filter(is_ours).collect();
        let unlabelled = spokes
            .iter()
            .filter(|spoke| spoke.claim == Claim::Unlabelled);
        *inherited = unlabelled.map(|spoke| spoke.name.clone()).collect();
        Self {
            inputs,
            at,
            details,
            spokes,
        }
    }

    fn our_peers(&self) -> impl Iterator<Item = &'a Peer> + use<'a> {
        self.inputs
            .listing
            .peers
            .iter()
            .filter(|peer| peer.is_ours())
    }

    /// The desired peers whose instances are known.
    fn wanted(
        &self,
    ) -> impl Iterator<Item = (Ipv4Addr, &'a InstanceId, &'a DesiredPeer)> + use<'a> {
        let peers = self.inputs.desired.peers.iter();
        peers.filter_map(|(address, peer)| Some((*address, peer.instance.as_ref()?, peer)))
    }

    /// Whether a peer or a seat is for a node that has left. A new instance can have its address.
    fn is_stale(&self, address: Ipv4Addr, instance: Option<&InstanceId>) -> bool {
        let desired = self.inputs.desired;
        let successor = desired
            .peers
            .get(&address)
            .filter(|peer| peer.forwards)
            .and_then(|peer| peer.instance.as_ref());
        let is_succeeded = successor.is_some_and(|successor| Some(successor) != instance);
        desired.removes(address) || (is_succeeded && matches!(desired.prune, Prune::AllBut(_)))
    }

    fn task(
        &self,
        schedule: &Schedule,
        steps: Vec<Step>,
        change: Change,
        why: WriteReason,
        now: Time,
    ) -> Task {
        let first_sent = schedule.first_sent(&steps, now);
        Task {
            steps,
            write: cloud::Write::Gcp(Write { change, first_sent }),
            why,
        }
    }
}

/// The steps for one write, of those that are due. One bad node fails a whole write, so a step that
/// may be the cause goes alone.
fn batch(schedule: &Schedule, mut due: Vec<Step>) -> Vec<Step> {
    let is_suspect = |step: &Step| {
        schedule.attempts(*step).is_some_and(|attempts| {
            attempts.failure().is_some_and(|failure| {
                let names_the_content = failure.kind() == FailureKind::PeerQuota
                    || (failure.status.is_some_and(|status| status < 500)
                        && !failure.is_denied()
                        && failure.kind() != FailureKind::WrongState);
                failure.is_about_the_request()
                    && (names_the_content || attempts.count >= MOST_SHARED_FAILURES)
            })
        })
    };
    if due.first().is_some_and(is_suspect) {
        due.truncate(1);
    } else {
        due.retain(|step| !is_suspect(step));
    }
    due
}

impl Planner for Plan<'_> {
    fn steps(&self) -> BTreeSet<Step> {
        self.peer_steps().chain(self.spoke_steps()).collect()
    }

    fn next_task(&self, schedule: &Schedule, now: Time) -> Option<Task> {
        self.router_task(schedule, now)
            .or_else(|| self.spoke_task(schedule, now))
    }

    fn is_waiting(&self) -> bool {
        self.spokes.iter().any(|spoke| !spoke.state.is_at_rest())
    }

    fn shows_progress(&self) -> bool {
        false
    }

    fn has_remains(&self) -> bool {
        !self.spokes.is_empty()
    }

    fn notes(&self) -> Vec<WriterNote> {
        self.spoke_notes()
    }
}

const ROUTER_STEPS: [StepKind; 2] = [StepKind::Unpeer, StepKind::Peer];
const SPOKE_STEPS: [StepKind; 3] = [StepKind::Label, StepKind::Unseat, StepKind::Seat];
