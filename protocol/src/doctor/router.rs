//! The prerequisites on Azure and GCP. Neither has a dry run, so only the reads can be tried.

use std::collections::BTreeSet;

use super::check::{Check, Outcome};
use crate::{
    cloud::{Action, Failure, FailureKind, Provider, Router, Topology},
    model::Inspection,
    status::Cause,
};

pub(super) fn checks(provider: Provider, inspection: &Inspection) -> Vec<Check> {
    let failures = || inspection.failed_reads.iter();
    if let Some(failure) = failures().find(|failure| failure.is_bad_credentials()) {
        return vec![Check::new(
            "credentials",
            Outcome::Fail,
            failure,
            &failure.remedy_for_user(),
        )];
    }
    if let Some(failure) = failures().find(|failure| failure.is_unanswered()) {
        return vec![Check::unanswered(
            "credentials",
            failure,
            &failure.remedy_for_user(),
        )];
    }
    let actions: BTreeSet<Action> = inspection.rest_actions().collect();
    if actions.is_empty() {
        return vec![Check::unanswered(
            "router",
            Cause::NoClusterId,
            "Fix what is reported above.",
        )];
    }
    let cloud = provider.label();
    let mut checks = vec![Check::pass("credentials", &format!("{cloud} accepts them"))];
    let failure_of = |action| failures().find(|failure| failure.action == action);
    checks.extend(
        actions
            .into_iter()
            .map(|action| read_check(action, failure_of(action))),
    );
    checks.push(Check::new(
        &format!("{cloud} writes"),
        Outcome::Unknown,
        format!("not checked, since {cloud} has no dry run"),
        &format!(
            "Compare the operator's role with the one in deploy/{}.",
            cloud.to_lowercase()
        ),
    ));
    if let Some(Topology::Router(router)) = &inspection.topology {
        checks.push(router_check(provider, router));
    }
    checks
}

fn read_check(action: Action, failure: Option<&Failure>) -> Check {
    let name = action.to_string();
    match failure {
        Some(failure) if failure.is_denied() => {
            let result = if action.is_optional() {
                Outcome::Warn
            } else {
                Outcome::Fail
            };
            Check::new(&name, result, failure, &failure.remedy_for_user())
        }
        Some(failure) if failure.kind() != FailureKind::NotFound => {
            Check::unanswered(&name, failure, &failure.remedy_for_user())
        }
        Some(_) | None => Check::pass(&name, "allowed"),
    }
}

fn router_check(provider: Provider, router: &Router) -> Check {
    const NAME: &str = "router";
    match &router.speaker {
        Ok(speaker) => {
            let lone = (speaker.addresses.len() < 2)
                .then_some("it has one address, and a node needs two sessions");
            let check = Check::pass(NAME, &format!("{} has ASN {}", router.name, speaker.asn));
            check.unless(
                lone,
                Outcome::Fail,
                "Give it a redundant pair of interfaces.",
            )
        }
        Err(defect) => {
            let cause = Cause::RouterUnusable(provider, router.name.clone(), defect.clone());
            Check::new(
                NAME,
                Outcome::Fail,
                cause,
                &format!("Check the router, and {}.", provider.spec_field()),
            )
        }
    }
}
