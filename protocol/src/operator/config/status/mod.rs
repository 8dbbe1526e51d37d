//! Step 9: the configuration's conditions. No other step makes one.
//!
//! Their order matters: of those that are equally bad, the first gives `Ready` its reason.

mod cloud;
mod frr;
mod nodes;
#[cfg(test)]
mod tests;

use super::{
    lifecycle::{Stage, remaining_routings},
    observed::{Observed, Resource},
    plan::{Peering, Plan},
    scope::{CloudTask, ScopePlan},
};
use crate::{
    api::{AUTO_FORWARDING, ConfigSpec, DRAIN},
    cluster::FRR_CONFIGURATIONS,
    operator::{live_reads::Deletion, resource::write_failure},
    status::{Cause, Finding, Reason, Topic},
};

pub(super) fn conditions(
    observed: &Observed,
    resource: &Resource,
    stage: &Stage,
    scope: &ScopePlan,
    plan: &Plan,
) -> Vec<(Topic, Finding)> {
    let mut conditions = match (stage, &plan.peering) {
        (Stage::Active { spec, .. }, Some(peering)) => {
            of_peering(observed, resource, spec, scope, peering)
        }
        (Stage::Invalid(invalid), _) => vec![(
            Topic::Applied,
            Cause::InvalidSpec((*invalid).clone()).into(),
        )],
        (Stage::Orphaning | Stage::TearingDown, _) | (Stage::Active { .. }, None) => Vec::new(),
    };
    if resource.lifecycle.deleting {
        conditions.push((
            Topic::DeletionBlocked,
            deletion_blocked(observed, resource, stage, scope),
        ));
    }
    conditions
}

fn of_peering(
    observed: &Observed,
    resource: &Resource,
    spec: &ConfigSpec,
    scope: &ScopePlan,
    peering: &Peering,
) -> Vec<(Topic, Finding)> {
    let paused = resource.lifecycle.paused;
    let bad_flag =
        |name, value: &Result<bool, String>| Some(Cause::BadAnnotation(name, value.clone().err()?));
    let bad_hold_time = resource.hold_time.clone().err().map(Cause::BadHoldTime);
    let conditions = [
        (
            Topic::Patched,
            Some(frr::network_operator_patched(observed, resource)),
        ),
        (Topic::FrrRunning, Some(frr::running(observed))),
        (Topic::Discovered, cloud::discovered(observed, scope)),
        (
            Topic::Applied,
            frr::applied(observed, peering, paused)
                .map(|finding| finding.with_notes(bad_hold_time)),
        ),
        (
            Topic::Inventory,
            nodes::inventory(observed, spec, &peering.routers),
        ),
        (
            Topic::Reconciled,
            cloud::reconciled(observed, spec, scope, peering, paused).map(|finding| {
                finding
                    .with_notes(cloud::warnings(observed, spec, &peering.routers))
                    .with_notes(bad_flag(AUTO_FORWARDING, &resource.auto_forwarding))
            }),
        ),
        (
            Topic::Sessions,
            nodes::sessions(observed, spec, peering).map(|finding| {
                finding
                    .with_notes(nodes::drains(&peering.routers))
                    .with_notes(bad_flag(DRAIN, &resource.draining))
            }),
        ),
    ];
    let that_apply = conditions
        .into_iter()
        .filter_map(|(topic, finding)| Some((topic, finding?)));
    that_apply.collect()
}

fn deletion_blocked(
    observed: &Observed,
    resource: &Resource,
    stage: &Stage,
    scope: &ScopePlan,
) -> Finding {
    match stage {
        Stage::Orphaning => Cause::CleaningUp.into(),
        Stage::TearingDown => {
            let mut causes = vec![Cause::CleaningUp];
            for key in observed.ledger.keys(FRR_CONFIGURATIONS.kind) {
                causes.extend(write_failure(observed.ledger, key, Reason::ApplyFailed));
            }
            let has_peers = scope.task != CloudTask::None && !scope.is_empty(observed);
            if has_peers && let Finding::Seen(peers) = cloud::peers_to_remove(observed, scope) {
                causes.extend(peers);
            }
            Finding::Seen(causes)
        }
        Stage::Invalid(_) | Stage::Active { .. } => {
            match remaining_routings(resource, observed.routings) {
                Some(remaining) if remaining.count > 0 => {
                    Cause::RoutingsRemain(remaining.names.clone(), remaining.count).into()
                }
                Some(_) | None if resource.lifecycle.paused => Cause::Paused.into(),
                Some(_) | None => match observed.deletion() {
                    Some(Deletion::NotKnown(cause)) => Finding::Unknown(cause),
                    Some(Deletion::Asked | Deletion::WithCrd) | None => {
                        Finding::Unknown(Cause::NotRead("the routings", None))
                    }
                },
            }
        }
    }
}
