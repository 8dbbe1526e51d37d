//! The Leases of our name in every namespace. While another process holds one, we must not write.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;

use super::{LEASE_NAME, recorded_duration};
use crate::{
    Time,
    object::ObjectKey,
    runtime::{Observed, Source},
};

/// Every Lease of our name.
pub const LEASES: Source = Source {
    name: Some(LEASE_NAME),
    ..Source::new("coordination.k8s.io/v1", "Lease", "leases")
};

/// A Lease that is already this far past its expiry when first seen is not waited for. No clock in a
/// working cluster is off by so much.
const LONG_EXPIRED: Duration = Duration::from_secs(600);

/// Who holds a Lease.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    identity: String,
    /// By the holder's clock.
    renewed: Option<Time>,
    duration: Duration,
}

impl Holder {
    /// Its identity, unless the Lease has expired by our clock. No election may rest on this.
    pub fn identity_at(&self, now: Time) -> Option<&str> {
        (now <= self.renewed? + self.duration).then_some(&self.identity)
    }

    /// `None` for a Lease that has been released.
    pub fn read(text: &str) -> serde_json::Result<Option<Self>> {
        let lease: Lease = serde_json::from_str(text)?;
        let duration = recorded_duration(&lease);
        let spec = lease.spec.unwrap_or_default();
        let renewed = spec
            .renew_time
            .and_then(|time| u64::try_from(time.0.as_millisecond()).ok());
        let identity = spec.holder_identity.filter(|identity| !identity.is_empty());
        Ok(identity.map(|identity| Self {
            identity,
            renewed: renewed.map(Time::from_millis),
            duration,
        }))
    }
}

/// Whether this process may write, as far as other namespaces go.
#[derive(Debug, PartialEq)]
pub enum Standing {
    /// The Leases have not been listed yet.
    Unknown,
    /// Nobody else is in charge.
    Alone,
    /// Another process is in charge.
    Rival {
        /// Its Lease.
        lease: ObjectKey,
        /// Its identity.
        holder: String,
        /// When the Lease expires, unless it is renewed.
        until: Time,
    },
}

/// Follows [`LEASES`].
#[derive(Debug)]
pub struct Rivals {
    /// The namespace in which we stand for election ourselves, if any.
    own_namespace: Option<String>,
    was_listed: bool,
    /// The holder of each Lease, and when it expires.
    leases: BTreeMap<ObjectKey, (String, Time)>,
}

impl Rivals {
    /// It knows of no Lease yet.
    pub fn new(own_namespace: Option<String>) -> Self {
        Self {
            own_namespace,
            was_listed: false,
            leases: BTreeMap::new(),
        }
    }

    /// Takes in a change.
    pub fn fold(&mut self, now: Time, observed: Observed<Holder>) {
        match observed {
            Observed::Kind(_, availability) => self.was_listed |= availability.is_known(),
            Observed::Fact(key, _) if key.namespace() == self.own_namespace.as_deref() => {}
            Observed::Fact(key, None) => _ = self.leases.remove(&key),
            Observed::Fact(key, Some(holder)) => {
                let is_long_expired = !self.was_listed
                    && holder
                        .renewed
                        .is_some_and(|at| now.since(at) > holder.duration + LONG_EXPIRED);
                if !is_long_expired {
                    self.leases
                        .insert(key, (holder.identity, now + holder.duration));
                }
            }
        }
    }

    /// Names the rival whose Lease lasts longest.
    pub fn standing(&self, now: Time) -> Standing {
        let live = self.leases.iter().filter(|(_, (_, until))| now < *until);
        match live.max_by_key(|(_, (_, until))| *until) {
            Some((lease, (holder, until))) => Standing::Rival {
                lease: lease.clone(),
                holder: holder.clone(),
                until: *until,
            },
            None if self.was_listed => Standing::Alone,
            None => Standing::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Availability;

    fn at(seconds: u64) -> Time {
        Time::from_millis(seconds * 1000)
    }

    fn renewal(namespace: &str, renewed: u64) -> Observed<Holder> {
        let holder = Holder {
            identity: "other".into(),
            renewed: Some(at(renewed)),
            duration: Duration::from_secs(15),
        };
        Observed::Fact(
            ObjectKey::new(LEASES.kind, Some(namespace), LEASE_NAME),
            Some(holder),
        )
    }

    /// A candidate in the namespace `ours`, which lists this one Lease at second 1000.
    fn after_listing(lease: Observed<Holder>) -> Rivals {
        let mut rivals = Rivals::new(Some("ours".into()));
        assert_eq!(rivals.standing(at(1000)), Standing::Unknown);
        rivals.fold(at(1000), lease);
        rivals.fold(
            at(1000),
            Observed::Kind(LEASES.kind.into(), Availability::Listed),
        );
        rivals
    }

    #[test]
    fn a_lease_in_another_namespace_counts_until_it_has_been_unchanged_for_its_duration() {
        let rivals = after_listing(renewal("theirs", 900));
        assert!(matches!(rivals.standing(at(1014)), Standing::Rival { .. }));
        assert_eq!(rivals.standing(at(1015)), Standing::Alone);
        assert_eq!(
            after_listing(renewal("ours", 1000)).standing(at(1000)),
            Standing::Alone
        );
    }

    #[test]
    fn a_lease_that_is_long_expired_counts_only_if_it_is_renewed() {
        let mut rivals = after_listing(renewal("theirs", 1));
        assert_eq!(rivals.standing(at(1000)), Standing::Alone);
        rivals.fold(at(1002), renewal("theirs", 3));
        assert!(matches!(rivals.standing(at(1002)), Standing::Rival { .. }));
    }
}
