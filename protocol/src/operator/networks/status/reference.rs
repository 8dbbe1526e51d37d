//! The conditions of a routing that has `spec.networkRef`.

use super::Subject;
use crate::{
    cluster::{
        ADVERTISEMENTS, network_ref,
        ovn::{Network, Topology, Verdict, advertisement_verdict},
    },
    operator::{
        live_reads::Deletion,
        networks::{objection::Objection, observed::Observed, reference},
        resource::{not_read, write_failure},
    },
    status::{Cause, Finding, Reason, ReferenceCause, Topic},
};

fn refused(cause: Cause) -> Vec<(Topic, Finding)> {
    vec![
        (Topic::Resolved, cause.into()),
        (Topic::Accepted, ReferenceCause::Unresolved.into()),
    ]
}

impl Subject<'_> {
    pub(super) fn of_reference(&self) -> Vec<(Topic, Finding)> {
        let network = match reference::resolve(&self.routing.network, self.entry) {
            Ok(network) => network,
            Err(cause) => return refused(cause.into()),
        };
        let referrer = self.observed.catalog.referrer_of(self.entry);
        if let Some((older, _)) = referrer.filter(|(referrer, _)| *referrer != self.key) {
            return refused(ReferenceCause::Duplicate(older.name().to_owned()).into());
        }
        let resolved = (Topic::Resolved, self.resolved(network));
        if let Some(unread) = self.unread_advertisements() {
            return [resolved, (Topic::Accepted, unread)]
                .into_iter()
                .chain(self.traffic(network))
                .collect();
        }
        match reference::objection(self.observed, (self.key, self.routing), self.entry, network) {
            Some(Objection::Known(cause @ (Cause::Reference(_) | Cause::Overlap(..)))) => {
                refused(cause)
            }
            Some(wait) => vec![resolved, (Topic::Accepted, wait.into())],
            None => {
                let mut findings = vec![resolved, (Topic::Accepted, self.accepted(network))];
                findings.extend(self.traffic(network));
                findings
            }
        }
    }

    fn resolved(&self, network: &Network) -> Finding {
        let conflict = reference::conflict(self.observed, &self.routing.network, network);
        let cause = conflict
            .map(Cause::from)
            .unwrap_or_else(|| match &network.verdict {
                Verdict::Refused(why) | Verdict::Pending(why) => Cause::NetworkRefused(why.clone()),
                Verdict::Awaited => Cause::AwaitingOvn(self.network_name()),
                Verdict::Accepted => Cause::Fine(Reason::Resolved),
            });
        let limits =
            (network.topology == Topology::Layer3).then(|| ReferenceCause::Layer3Limits.into());
        Finding::from(cause).with_notes(limits)
    }

    fn accepted(&self, network: &Network) -> Finding {
        let Observed {
            ledger, peering, ..
        } = self.observed;
        let key = network_ref::key(&self.routing.network);
        let name = key.name().to_owned();
        if reference::name_is_taken(self.observed, self.entry) {
            return ReferenceCause::NameTaken(name).into();
        }
        let lifecycle = &self.routing.lifecycle;
        let shape = network_ref::shape(network, self.key, &lifecycle.uid, lifecycle.orphan);
        let Some(object) = ledger.get(&key).filter(|_| ledger.has_shape(&key, &shape)) else {
            let failure_of = |key| write_failure(ledger, key, Reason::RAFailed);
            let waiting = if lifecycle.paused {
                Cause::Paused
            } else {
                Cause::Applying(vec![name])
            };
            return failure_of(self.key)
                .or_else(|| failure_of(&key))
                .unwrap_or(waiting)
                .into();
        };
        Finding::from(match advertisement_verdict(object) {
            Verdict::Accepted if peering.ovn_is_restarting => Cause::OvnRestarting,
            Verdict::Accepted => Cause::Fine(Reason::Accepted),
            Verdict::Awaited => Cause::AwaitingOvn(name),
            Verdict::Pending(why) => Cause::AwaitingOvn(format!("{name} ({why})")),
            Verdict::Refused(why) => Cause::AdvertisementRefused(why),
        })
    }

    /// What a routing that is being deleted waits for, if anything.
    pub(super) fn release_blocked(&self) -> Option<Cause> {
        let ledger = &self.observed.ledger;
        let availability = ledger.availability(ADVERTISEMENTS.kind);
        if !availability.is_known() {
            return Some(not_read("the advertisements", availability));
        }
        let key = network_ref::key(&self.routing.network);
        let failure = write_failure(ledger, &key, Reason::RAFailed);
        let is_held = reference::is_held_by(self.observed, self.entry, self.routing);
        let successor = self.observed.catalog.referrer_of(self.entry);
        // A successor's write that keeps failing is its own problem.
        if !is_held && (ledger.is_settled(&key) || (successor.is_some() && failure.is_some())) {
            return None;
        }
        let wait = if let Some((successor, _)) = successor {
            Cause::HandingOver(successor.name().to_owned())
        } else if self.routing.lifecycle.paused {
            Cause::Paused
        } else if let Some(Deletion::NotKnown(cause)) = self.observed.deletion(self.routing) {
            cause
        } else {
            self.unread_kind().unwrap_or(Cause::CleaningUp)
        };
        Some(failure.unwrap_or(wait))
    }
}
