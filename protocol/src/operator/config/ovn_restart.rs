//! The restart of OVN on every node that follows our patch of the network operator.
//!
//! Until a node has restarted, it can announce a network that it cannot forward to. Later restarts
//! are the cluster's own business.

use std::time::Duration;

use super::observed::{Observed, OvnRestart, Resource};
use crate::{
    Time,
    status::{Reason, StoredStatus, Topic},
};

/// The network operator's status does not say which spec it is about, so it gets this long to begin.
const WAIT_TO_BEGIN: Duration = Duration::from_secs(20);
/// A restart that begins within this time is still taken to come of our patch.
const CAUSED_BY_US: Duration = Duration::from_secs(120);

pub(super) fn next(observed: &Observed, resource: &Resource) -> OvnRestart {
    let before = observed.memory.ovn_restart;
    let Some(operator) = observed.network_operator else {
        return before;
    };
    if !operator.advertisements_enabled {
        return OvnRestart::AwaitsPatch;
    }
    let is_restarting = operator.restarts_ovn == Some(true);
    let now = observed.now;
    match before {
        OvnRestart::NotSeen if !was_waiting(observed, resource) => OvnRestart::Over,
        OvnRestart::Expected(since) if now.since(since) > CAUSED_BY_US => OvnRestart::Over,
        OvnRestart::Over => OvnRestart::Over,
        OvnRestart::NotSeen
        | OvnRestart::AwaitsPatch
        | OvnRestart::Expected(_)
        | OvnRestart::Running
            if is_restarting =>
        {
            OvnRestart::Running
        }
        OvnRestart::NotSeen | OvnRestart::AwaitsPatch => OvnRestart::Expected(now),
        OvnRestart::Expected(_) => before,
        OvnRestart::Running => OvnRestart::Over,
    }
}

/// Whether an earlier run, or nobody, had yet to see the restart end.
fn was_waiting(observed: &Observed, resource: &Resource) -> bool {
    let stored: StoredStatus = resource.object.status.lenient();
    let names = observed.names();
    let is_restarting = observed
        .network_operator
        .is_some_and(|operator| operator.restarts_ovn == Some(true));
    match stored.get(Topic::Patched.condition(names)) {
        Some(patched) => [Reason::WaitingForOVN, Reason::Applying]
            .iter()
            .any(|reason| patched.reason == reason.spelt(names)),
        // A first status may have been skipped.
        None => resource.lifecycle.has_finalizer && is_restarting,
    }
}

/// Until when the restart is waited for, if it has yet to begin.
pub(super) fn awaited_until(observed: &Observed) -> Option<Time> {
    let OvnRestart::Expected(since) = observed.memory.ovn_restart else {
        return None;
    };
    // A network operator that reports nothing will not report this either.
    observed.network_operator?.restarts_ovn?;
    Some(since + WAIT_TO_BEGIN).filter(|until| observed.now < *until)
}

pub(super) fn is_pending(observed: &Observed) -> bool {
    observed.memory.ovn_restart == OvnRestart::Running || awaited_until(observed).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cluster::ovn::NetworkOperator,
        operator::config::samples::{Cluster, resource},
    };

    /// Whether the restart is pending after each (enabled, restarting), ten seconds apart.
    fn pending(states: &[(bool, bool)]) -> Vec<bool> {
        let mut cluster = Cluster::new();
        let step = |&(enabled, restarting): &(bool, bool)| {
            cluster.now = cluster.now + Duration::from_secs(10);
            cluster.network_operator = Some(NetworkOperator {
                advertisements_enabled: enabled,
                restarts_ovn: Some(restarting),
                ..NetworkOperator::default()
            });
            cluster.memory.ovn_restart = next(&cluster.observed(), &resource());
            is_pending(&cluster.observed())
        };
        states.iter().map(step).collect()
    }

    #[test]
    fn our_restart_is_awaited_from_the_patch_to_its_end_and_a_later_one_is_not() {
        let states = [
            (false, false),
            (true, false),
            (true, true),
            (true, false),
            (true, true),
        ];
        assert_eq!(pending(&states), [false, true, true, false, false]);
    }

    #[test]
    fn a_restart_that_never_begins_is_not_awaited_for_long() {
        let states = [(false, false), (true, false), (true, false), (true, false)];
        assert_eq!(pending(&states), [false, true, true, false]);
    }
}
