//! The checks of the resources themselves, and of what the operator says of them.

use std::collections::BTreeSet;

use super::check::{Check, Outcome};
use crate::{
    diagnosis::{Change, OperatorState, ResourceProblem},
    model::Inspection,
    status::Reason,
};

fn describe(found: &ResourceProblem) -> String {
    format!(
        "{}: {}",
        found.object,
        found.problem.message.trim_end_matches('.')
    )
}

/// A mistake in the files fails. One that somebody else has stored only warns.
pub(super) fn resources(change: &Change, current: &Inspection, after: &Inspection) -> Check {
    let in_files: BTreeSet<_> = change
        .resources
        .iter()
        .map(|resource| resource.key())
        .collect();
    let (mut failures, mut warnings) = (change.refusals(current.cluster()), Vec::new());
    failures.extend(change.bad_annotations());
    for found in after.real_problems(&after.problems) {
        match after.reason_of(&found.problem) {
            Some(Reason::RoutingCRsExist | Reason::NetworkInUse) => failures.push(found),
            Some(reason) if reason.is_a_mistake() && in_files.contains(&found.object) => {
                failures.push(found)
            }
            Some(reason) if reason.is_a_mistake() => warnings.push(found),
            _ => {}
        }
    }
    let warnings = warnings.iter().map(describe).chain(after.pauses());
    Check::pass(
        "resources",
        "none has a mistake, is paused or waits to be deleted",
    )
    .unless(
        warnings,
        Outcome::Warn,
        "`peerkeeper status` has the details.",
    )
    .unless(
        failures.iter().map(describe),
        Outcome::Fail,
        "`peerkeeper plan` has the details.",
    )
}

/// The other checks use the user's credentials, so only this one shows what fails for the operator's.
pub(super) fn operator(current: &Inspection, state: &OperatorState) -> Check {
    const NAME: &str = "operator";
    let check = match state {
        OperatorState::Running { .. } => Check::new(NAME, Outcome::Pass, state, ""),
        OperatorState::Stopped if current.peering.phase.is_some() => {
            return Check::new(NAME, Outcome::Fail, state, "Look at its pods.");
        }
        OperatorState::Stopped | OperatorState::NoLease | OperatorState::Unknown => {
            Check::new(NAME, Outcome::Unknown, state, "")
        }
    };
    let mut stored = current.stored_problems();
    stored.retain(|found| {
        let reason = current.reason_of(&found.problem);
        reason.is_some_and(|reason| {
            (reason.is_a_failure() && !reason.is_a_mistake())
                || reason == Reason::WaitingForCloudCredentials
        })
    });
    let reports = stored
        .iter()
        .map(|found| format!("it reports on {}", describe(found)));
    check.unless(
        reports,
        Outcome::Fail,
        "`peerkeeper history` has the errors.",
    )
}
