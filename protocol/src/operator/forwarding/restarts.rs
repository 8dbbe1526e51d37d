//! Turns nested virtualization on, which restarts an instance. The config machine says which may be.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    cloud::{Instance, InstanceDetails, InstanceId, Write, gcp},
    cluster::BootId,
    operator::{
        attempts::Attempts,
        messages::{
            CloudWrite, DesiredForwarding, ForwardingReport, InstanceListing, ListingRequest,
            WriteReason,
        },
    },
};

/// **Guarantees** that one instance is restarted at a time, and the next only once the last is
/// running, and its node Ready after a new boot.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Restarter {
    attempts: BTreeMap<InstanceId, Attempts>,
    /// The instance that is being restarted, with the boot that its node had before.
    current: Option<(InstanceId, Option<BootId>)>,
}

fn details<'a>(listing: &'a InstanceListing, id: &InstanceId) -> Option<&'a InstanceDetails> {
    Some(&listing.instances.get(id)?.as_ref()?.interface()?.details)
}

impl Restarter {
    pub fn in_flight(&mut self, id: &InstanceId) -> Option<&mut Attempts> {
        self.attempts
            .get_mut(id)
            .filter(|attempts| attempts.in_flight.is_some())
    }

    /// `is_free` says that no other write to an instance is under way.
    pub fn decide(
        &mut self,
        desired: &DesiredForwarding,
        listing: &InstanceListing,
        is_free: impl Fn(&InstanceId) -> bool,
        now: Time,
    ) -> Option<CloudWrite> {
        let allowed = &desired.restarts.allowed;
        for id in allowed {
            self.attempts
                .entry(id.clone())
                .or_insert_with(|| Attempts::not_before(now));
        }
        for attempts in self.attempts.values_mut() {
            attempts.follow(&listing.operations, now);
        }
        if self.is_over(desired, listing) {
            self.current = None;
        }
        let current = self.current.as_ref().map(|(id, _)| id.clone());
        self.attempts
            .retain(|id, _| allowed.contains(id) || current.as_ref() == Some(id));

        let can_go = |(id, attempts): &(&InstanceId, &mut Attempts)| {
            let instance = listing.instances.get(*id).and_then(Option::as_ref);
            allowed.contains(*id)
                && current.as_ref().is_none_or(|current| current == *id)
                && attempts.is_due(listing.began)
                && is_free(id)
                && instance.is_some_and(Instance::is_settled)
                && details(listing, id).is_some_and(|details| details.lacks_nested_virtualization)
        };
        let (id, attempts) = self
            .attempts
            .iter_mut()
            .filter(can_go)
            .min_by_key(|(_, attempts)| attempts.count)?;
        let first_sent = attempts.first_sent(now);
        let call = CloudWrite {
            location: desired.location.clone()?,
            write: Write::Gcp(gcp::Write {
                change: gcp::Change::EnableNestedVirtualization(id.clone()),
                first_sent,
            }),
            why: WriteReason::NestedVirtualization(desired.nodes.get(id)?.clone()),
        };
        attempts.send(call.clone(), first_sent);
        let boot = desired.restarts.ready.get(id).cloned().flatten();
        self.current.get_or_insert((id.clone(), boot));
        Some(call)
    }

    /// Whether the instance is back, has gone, or was never restarted.
    fn is_over(&self, desired: &DesiredForwarding, listing: &InstanceListing) -> bool {
        let Some((id, boot_before)) = &self.current else {
            return false;
        };
        let attempts = self.attempts.get(id);
        if attempts.is_some_and(|attempts| !attempts.is_due(listing.began)) {
            return false;
        }
        let Some(details) = details(listing, id) else {
            let is_unreadable = matches!(
                listing.instances.get(id),
                Some(Some(Instance::Unreadable(_)))
            );
            return !is_unreadable;
        };
        if !desired.nodes.contains_key(id) {
            // While the configuration is invalid, say, no node is desired and none may be restarted.
            return !desired.nodes.is_empty();
        }
        if details.is_stopped {
            return false;
        }
        if details.lacks_nested_virtualization {
            return !attempts.is_some_and(Attempts::is_in_doubt)
                || !desired.restarts.allowed.contains(id);
        }
        // A node stays Ready for most of a minute after its instance has stopped.
        let boot = desired.restarts.ready.get(id);
        boot.is_some_and(|boot| boot.is_none() || boot != boot_before)
    }

    pub fn add_to(
        &self,
        request: &mut ListingRequest,
        report: &mut ForwardingReport,
        listed: Time,
    ) {
        request.busy |= self.current.is_some();
        for (id, attempts) in &self.attempts {
            request.recheck.insert(id.clone());
            request.operations.extend(attempts.operation.clone());
            let needed = Some(attempts.listing_from).filter(|from| *from > listed);
            request.after = request.after.into_iter().chain(needed).min();
            if let Some(instance) = report.get_mut(id) {
                instance.restart_failure = attempts.failure().cloned();
            }
        }
    }
}
