//! What is written to a configuration itself: its finalizer, its annotation and its status.

use serde_json::json;

use super::{
    lifecycle::Stage,
    observed::{Observed, Resource},
    plan::Plan,
};
use crate::{
    ApiVersion, Time,
    api::{Details, REGION},
    cloud::Location,
    object::{Shape, Wish},
    status::{Assessment, Cause, Finding, Phase, Problem, Timers, Topic, assess},
};

pub(super) struct Report {
    pub wish: Wish,
    pub phase: Phase,
    pub problems: Vec<Problem>,
    /// The problems that the stored status does not show yet.
    pub warnings: Vec<Problem>,
    /// Warnings that no condition fails for, when they first apply.
    pub notices: Vec<Problem>,
    /// When the status changes though nothing else does.
    pub overdue_at: Option<Time>,
    pub timers: Timers,
}

impl Report {
    fn new(mut wish: Wish, assessment: Assessment) -> Self {
        let Assessment {
            phase,
            status,
            problems,
            warnings,
            overdue_at,
            timers,
        } = assessment;
        if let Some(status) = status {
            wish = wish.status(status);
        }
        Self {
            wish,
            phase,
            problems,
            warnings,
            notices: Vec::new(),
            overdue_at,
            timers,
        }
    }
}

/// A configuration with another name than `cluster` is only told so.
pub(super) fn misnamed(api: ApiVersion, resource: &Resource, now: Time) -> Report {
    let conditions = vec![(Topic::Patched, Cause::InvalidName.into())];
    let mut assessment = assess(api, &resource.object, conditions, Timers::default(), now);
    let mut wish = Wish::about(&resource.lifecycle.uid);
    if resource.lifecycle.deleting {
        wish = wish.finalizer(api.names().config_finalizer, false);
        assessment.status = None;
    }
    Report::new(wish, assessment)
}

pub(super) fn served(
    observed: &Observed,
    resource: &Resource,
    stage: &Stage,
    plan: &Plan,
    conditions: Vec<(Topic, Finding)>,
) -> Report {
    let api = observed.settings.api;
    let lifecycle = &resource.lifecycle;
    let mut wish = Wish::about(&lifecycle.uid);
    if matches!(stage, Stage::Active { .. }) && !lifecycle.paused {
        let location = plan.memory.location.as_ref().map(Location::annotation);
        let annotation = Shape::amend(&json!({"metadata": {"annotations": {REGION: location}}}));
        wish = wish
            .finalizer(api.names().config_finalizer, true)
            .shaped(annotation);
    }

    let is_manual = resource
        .spec
        .as_ref()
        .is_ok_and(|spec| spec.cloud().is_none());
    let details = Details {
        may_have_cloud: !is_manual,
        topology: observed
            .cloud
            .topology()
            .filter(|topology| topology.missing_servers().is_empty()),
        found_enabled: plan.memory.found_enabled,
    };
    let mut assessment = assess(
        api,
        &resource.object,
        conditions,
        plan.memory.timers,
        observed.now,
    );
    assessment.status = assessment
        .status
        .map(|status| api.config_fields(status, &details, &resource.object.status));
    if lifecycle.paused {
        assessment.warnings.clear();
    }
    Report {
        notices: notices(observed, resource, plan),
        ..Report::new(wish, assessment)
    }
}

fn notices(observed: &Observed, resource: &Resource, plan: &Plan) -> Vec<Problem> {
    let memory = observed.memory;
    let quotas = Cause::naming(plan.quotas().to_vec(), Cause::Quota).filter(|_| !memory.over_quota);
    let lacking = &plan.memory.lack_nested_virtualization;
    let nested = Cause::naming(lacking.iter().cloned(), Cause::LacksNestedVirtualization)
        .filter(|_| !lacking.is_subset(&memory.lack_nested_virtualization));
    let notice = |(reason, cause): (&str, Option<Cause>)| {
        let message = cause?.to_string();
        // An earlier run may have given the warning already.
        (!resource.object.status.as_str().contains(&message)).then(|| Problem {
            condition: observed.names().reconciled.into(),
            reason: reason.into(),
            message,
        })
    };
    let causes = [
        ("QuotaExceeded", quotas),
        ("NestedVirtualizationPending", nested),
    ];
    causes.into_iter().filter_map(notice).collect()
}
