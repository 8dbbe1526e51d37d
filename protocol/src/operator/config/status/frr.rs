//! The conditions about FRR: enabled, running and configured.

use std::collections::BTreeSet;

use crate::{
    api::CONFIG_NAME,
    cluster::{FRR_CONFIGURATIONS, FRR_PODS, NETWORK, NODE_STATES, NODES},
    operator::{
        config::{
            drain,
            observed::{Observed, Resource},
            ovn_restart,
            plan::Peering,
        },
        resource::{RBAC_REFUSES, not_read, write_failure},
    },
    runtime::Availability,
    status::{Cause, Finding, Reason},
};

pub(super) fn network_operator_patched(observed: &Observed, resource: &Resource) -> Finding {
    let paused = resource.lifecycle.paused;
    // Nothing is created until the configuration has its finalizer and its annotation. This is the
    // first condition, so it says when they cannot be written.
    if !paused
        && let Some(cause) = write_failure(observed.ledger, &resource.key, Reason::PatchFailed)
    {
        return cause.into();
    }
    let configs = observed.ledger.availability(observed.names().config_kind);
    if !configs.is_known() {
        return Finding::Unknown(not_read("the configuration", configs));
    }
    let availability = observed.ledger.availability(NETWORK.kind);
    let Some(operator) = observed
        .network_operator
        .filter(|_| availability.is_known())
    else {
        return if availability.is_known() {
            Cause::NoNetworkOperator.into()
        } else {
            Finding::Unknown(not_read("the network operator's settings", availability))
        };
    };
    if operator.frr_enabled && operator.advertisements_enabled {
        if ovn_restart::is_pending(observed) {
            return Cause::OvnRestarting.into();
        }
        return Cause::Fine(Reason::Patched).into();
    }
    if paused {
        return Cause::Paused.into();
    }
    let failure = write_failure(
        observed.ledger,
        &NETWORK.key(CONFIG_NAME),
        Reason::PatchFailed,
    );
    failure
        .unwrap_or(Cause::Applying(vec![
            "the network operator's settings".into(),
        ]))
        .into()
}

pub(super) fn running(observed: &Observed) -> Finding {
    let availability = observed.facts.availability(&FRR_PODS);
    if !observed.facts.running_pods.is_empty() {
        if !availability.is_known() {
            return Finding::Unknown(not_read("the frr-k8s pods", availability));
        }
        return Cause::Fine(Reason::Ready).into();
    }
    match availability {
        Availability::Unknown => Finding::Unknown(Cause::NotRead("the frr-k8s pods", None)),
        Availability::Failing(why) => Cause::PodsUnreadable(why.clone()).into(),
        Availability::Forbidden => Cause::PodsUnreadable(RBAC_REFUSES.into()).into(),
        Availability::Missing | Availability::Listed => {
            let unmanaged = observed
                .network_operator
                .is_some_and(|operator| operator.unmanaged);
            Cause::NoFrrPod { unmanaged }.into()
        }
    }
}

/// `None` while a missing route server leaves it open which objects are wanted.
pub(super) fn applied(observed: &Observed, peering: &Peering, paused: bool) -> Option<Finding> {
    let finding = find_applied(observed, peering, paused);
    let says_nothing =
        matches!(&finding, Finding::Seen(causes) if causes[..] == [Cause::Fine(Reason::Applied)]);
    (!says_nothing || !observed.cloud.lacks_a_server()).then_some(finding)
}

fn find_applied(observed: &Observed, peering: &Peering, paused: bool) -> Finding {
    let availability = observed.ledger.availability(FRR_CONFIGURATIONS.kind);
    if *availability == Availability::Missing {
        return Cause::NotServed(Reason::WaitingForFRR, "FRRConfigurations").into();
    }
    if !availability.is_known() {
        return Finding::Unknown(not_read("the FRRConfigurations", availability));
    }
    let Some(plan) = &peering.groups else {
        return Finding::Unknown(Cause::NotRead("the cloud's BGP neighbors", None));
    };

    let mut causes = [
        &plan.causes[..],
        &peering.rollout.causes,
        &peering.frr.causes,
    ]
    .concat();
    let is_rolling_out = peering.rollout.is_under_way();
    let is_pending = !peering.frr.unapplied.is_empty() || !peering.rollout.blocked.is_empty();
    let mut routers = peering.routers.nodes.iter();
    let drain_is_pending =
        routers.any(|router| drain::mark_of(observed, router).is_some() != router.is_withdrawn);
    if paused && (is_pending || is_rolling_out || drain_is_pending) {
        causes.push(Cause::Paused);
    } else if !is_rolling_out {
        // Each write of a rollout would change the message for a moment.
        causes.extend(Cause::naming(
            peering.frr.unapplied.clone(),
            Cause::Applying,
        ));
        let behind = peering
            .not_loaded
            .iter()
            .map(|(name, _)| name)
            .chain(&peering.rollout.blocked);
        causes.extend(Cause::naming(
            BTreeSet::from_iter(behind.cloned()),
            Cause::NotLoaded,
        ));
    }
    let failed_reloads = peering.routers.nodes.iter().filter_map(|router| {
        let why = observed.facts.failed_reloads.get(&router.name)?;
        Some((router.name.clone(), why.clone()))
    });
    causes.extend(Cause::naming(failed_reloads, Cause::ReloadFailed));
    if !causes.is_empty() {
        return Finding::Seen(causes);
    }

    let node_states = observed.facts.availability(&NODE_STATES);
    if !peering.routers.are_listed {
        Finding::Unknown(not_read("the nodes", observed.facts.availability(&NODES)))
    } else if matches!(
        node_states,
        Availability::Unknown | Availability::Failing(_)
    ) {
        Finding::Unknown(not_read("the FRRNodeStates", node_states))
    } else {
        Cause::Fine(Reason::Applied).into()
    }
}
