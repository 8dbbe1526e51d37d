//! Whether an operator is at work, going by the Leases.

use std::fmt;

use serde::Serialize;

use crate::{Time, lease::Holder, object::ObjectKey};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum OperatorState {
    Running {
        holder: String,
        namespace: String,
    },
    /// Every Lease is released or has expired.
    Stopped,
    /// No operator has run, or it runs without leader election.
    NoLease,
    /// The Leases cannot be read.
    Unknown,
}

impl OperatorState {
    /// `leases` has each Lease of our name with its holder, if they could be listed.
    pub fn of(leases: Option<&[(ObjectKey, Option<Holder>)]>, now: Time) -> Self {
        let Some(leases) = leases else {
            return Self::Unknown;
        };
        let running = leases.iter().find_map(|(key, holder)| {
            Some(Self::Running {
                holder: holder.as_ref()?.identity_at(now)?.to_owned(),
                namespace: key.namespace().unwrap_or_default().to_owned(),
            })
        });
        running.unwrap_or(if leases.is_empty() {
            Self::NoLease
        } else {
            Self::Stopped
        })
    }

    /// The namespace and the name of the leader's pod.
    pub fn pod(&self) -> Option<(&str, &str)> {
        let Self::Running { holder, namespace } = self else {
            return None;
        };
        let name = holder.split('_').next()?;
        name.split('.')
            .all(crate::api::is_name_part)
            .then_some((namespace, name))
    }
}

impl fmt::Display for OperatorState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running { holder, namespace } => {
                let name = self.pod().map_or(holder.as_str(), |(_, name)| name);
                write!(f, "The operator {name} in {namespace} is the leader.")
            }
            Self::Stopped => f.write_str("No operator is at work: its Lease has expired or was released. Sessions stay up, but nothing is repaired and the stored statuses are not updated."),
            Self::NoLease => f.write_str("No operator is known to be at work: there is no Lease. One that runs without --leader-elect cannot be seen."),
            Self::Unknown => f.write_str("It is not known whether an operator is at work, because you cannot list Leases."),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(holder: &str, seconds_later: u64) -> OperatorState {
        let renewed = "2027-01-01T00:00:00.000000Z";
        let lease = json!({"spec": {"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": 15}});
        let lease = (
            ObjectKey::new("Lease", Some("ns"), "lease"),
            Holder::read(&lease.to_string()).unwrap(),
        );
        let now = Time::parse(renewed).unwrap() + std::time::Duration::from_secs(seconds_later);
        OperatorState::of(Some(&[lease]), now)
    }

    #[test]
    fn an_operator_is_at_work_while_its_lease_lasts() {
        assert_eq!(state("pod-1_abc", 14).pod(), Some(("ns", "pod-1")));
        assert_eq!(state("pod-1_abc", 16), OperatorState::Stopped);
        assert_eq!(state("", 0), OperatorState::Stopped);
        assert_eq!(
            OperatorState::of(Some(&[]), Time::default()),
            OperatorState::NoLease
        );
    }

    #[test]
    fn only_a_valid_name_is_taken_for_a_pod() {
        for holder in ["--server=elsewhere", "../secrets/x", "a b"] {
            assert_eq!(state(holder, 0).pod(), None);
        }
    }
}
