//! Step 4: what is written to a routing itself, which is its finalizer and its status.

use serde_json::json;

use super::{
    entry::{NetworkEntry, Routing},
    observed::Observed,
    plan::Wait,
    reference,
    status::{Subject, conditions},
};
use crate::{
    Time,
    cluster::network_ref,
    object::{ObjectKey, Status, Wish},
    operator::messages::RoutingMetrics,
    status::{Cause, Finding, Phase, Problem, Timers, assess},
};

#[derive(Default)]
pub(super) struct Report {
    pub wish: Wish,
    /// `None` if the wish only removes the finalizer.
    pub phase: Option<Phase>,
    pub problems: Vec<Problem>,
    /// The problems that the stored status does not show yet.
    pub warnings: Vec<Problem>,
    pub lacks_route: bool,
    pub metrics: RoutingMetrics,
    pub timers: Timers,
    /// When it changes though nothing else does.
    pub wake: Option<Time>,
}

/// `None` if there is no such routing.
pub(super) fn report(observed: &Observed, key: &ObjectKey, wait: &Wait) -> Option<Report> {
    let object = observed.ledger.get(key)?;
    let routing = observed.catalog.routings.get(key)?;
    let entry = observed.catalog.networks.get(&routing.network)?;
    let lifecycle = &routing.lifecycle;

    let subject = Subject {
        observed,
        key,
        routing,
        entry,
    };
    let conditions = conditions(&subject, wait);
    let finalizer = observed.api.names().routing_finalizer;
    let is_served = !lifecycle.paused && routing.spec.is_ok();
    let mut wish = Wish::about(&lifecycle.uid);
    if lifecycle.deleting && (conditions.is_none() || !lifecycle.has_finalizer) {
        wish = wish.finalizer(finalizer, false);
    } else if !lifecycle.deleting && is_served {
        wish = wish.finalizer(finalizer, true);
    }
    let Some(conditions) = conditions else {
        return Some(Report {
            wish,
            ..Report::default()
        });
    };

    let lacks_route = conditions
        .findings
        .iter()
        .any(|(_, finding)| is_missing_route(finding));
    let assessment = assess(
        observed.api,
        object,
        conditions.findings,
        routing.timers,
        observed.now,
    );
    // At a start with many routings waiting, a first status that only reports progress would be
    // overtaken before it is written.
    let starting_until = observed
        .starting_until
        .filter(|until| !routing.has_status && observed.now < *until);
    let mut postponed_until = None;
    match assessment.status {
        Some(status) if starting_until.is_some() && status.is_provisional() => {
            postponed_until = starting_until
        }
        Some(status) if routing.is_reference() => {
            wish = wish.status(with_references(observed, routing, entry, status))
        }
        Some(status) => wish = wish.status(status),
        None => {}
    }
    Some(Report {
        wish,
        phase: Some(assessment.phase),
        problems: assessment.problems,
        warnings: assessment.warnings,
        lacks_route,
        metrics: RoutingMetrics {
            routes: subject.route_series(wait),
            is_paused: lifecycle.paused,
            is_deleting: lifecycle.deleting,
        },
        timers: assessment.timers,
        wake: [conditions.wake, postponed_until, assessment.overdue_at]
            .into_iter()
            .flatten()
            .min(),
    })
}

/// Only a routing with `spec.networkRef` gets these fields. Any other may be stored under a CRD that
/// lacks them, and the API server would then refuse its whole status.
fn with_references(
    observed: &Observed,
    routing: &Routing,
    entry: &NetworkEntry,
    status: Status,
) -> Status {
    let network = entry.stored.as_ref().map(|network| {
        json!({
            "name": routing.network.name(),
            "uid": network.uid,
            "role": if network.is_primary { "Primary" } else { "Secondary" },
            "topology": network.topology,
        })
    });
    let advertisement = reference::advertisement(observed, entry)
        .filter(|object| network_ref::is_held_by(object, &routing.lifecycle.uid))
        .and(entry.reference.as_ref())
        .map(|reference| json!({"name": reference.advertisement.name()}));
    status
        .field("networkRef", network)
        .field("routeAdvertisementsRef", advertisement)
}

fn is_missing_route(finding: &Finding) -> bool {
    matches!(finding, Finding::Seen(causes) if matches!(causes.first(), Some(Cause::RouteMissing(..))))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::operator::networks::samples::{Cluster, SUBNET, routing_key};

    #[test]
    fn a_first_status_that_only_reports_progress_waits_for_the_end_of_a_busy_start() {
        let mut cluster = Cluster::new();
        cluster.add_routing("blue", "blue", SUBNET);
        let key = routing_key("blue");
        assert!(
            report(&cluster.observed(), &key, &Wait::No)
                .unwrap()
                .wish
                .status
                .is_some()
        );

        let starting_until = Some(cluster.now + Duration::from_secs(1));
        let early = report(
            &Observed {
                starting_until,
                ..cluster.observed()
            },
            &key,
            &Wait::No,
        )
        .unwrap();
        assert!(early.wish.status.is_none());
        assert_eq!(early.wake, starting_until);
    }
}
