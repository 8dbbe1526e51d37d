//! The condition of a routing that is being deleted.

use super::Subject;
use crate::{
    cluster::ovn::Verdict,
    object::ObjectKey,
    operator::{
        networks::{advertisement, plan::Wait},
        resource::write_failure,
    },
    status::{Cause, Reason},
};

impl Subject<'_> {
    /// What a routing that is being deleted waits for, if anything.
    pub(super) fn deletion_blocked(&self, wait: &Wait) -> Option<Cause> {
        let ledger = &self.observed.ledger;
        if self.routing.is_reference() {
            return self.release_blocked();
        }
        if self.is_holder() {
            match wait {
                Wait::For(cause) | Wait::Pods(cause) => return Some(cause.clone()),
                Wait::Cleanup => return Some(self.why_network_remains()),
                Wait::No => {}
            }
        }
        if self.observed.is_orphaning(self.routing) {
            None
        } else if self.routing.lifecycle.paused {
            Some(Cause::Paused)
        } else if let Some(cause) = self.unread_kind() {
            Some(cause)
        } else if let Some(twin) = self.successor() {
            Some(Cause::HandingOver(twin.name().to_owned()))
        } else if self.observed.advertisement.awaits_deletion {
            let failure = write_failure(
                ledger,
                &advertisement::key(self.observed.api),
                Reason::RAFailed,
            );
            Some(failure.unwrap_or(Cause::CleaningUp))
        } else {
            None
        }
    }

    /// The routing that takes the network over, while the network still names this one.
    fn successor(&self) -> Option<&ObjectKey> {
        let is_annotated = self.entry.annotated_holder() == Some(&self.routing.lifecycle.uid);
        self.entry
            .holder
            .as_ref()
            .filter(|holder| is_annotated && *holder != self.key)
    }

    fn why_network_remains(&self) -> Cause {
        if let Some(failure) = write_failure(
            self.observed.ledger,
            &self.routing.network,
            Reason::CUDNFailed,
        ) {
            return failure;
        }
        let Some(stored) = self.entry.stored.as_ref().filter(|stored| stored.deleting) else {
            return Cause::CleaningUp;
        };
        let why = match &stored.verdict {
            Verdict::Refused(why) => Some(why.clone()),
            Verdict::Awaited | Verdict::Accepted | Verdict::Pending(_) => None,
        };
        Cause::NetworkInUse(self.network_name(), why)
    }
}
