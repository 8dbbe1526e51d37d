//! What `plan` concludes: the steps, and which problems the change itself has.

use std::collections::BTreeSet;

use super::{
    Change, OperatorState, ResourceProblem, Unseen, Verdict,
    status::range_warnings,
    unseen::{unseen_in_cloud, unseen_kinds},
};
use crate::{
    ApiVersion, Time,
    api::CONFIG_NAME,
    cloud::Failure,
    cluster::is_credentials_request,
    model::{ApiServer, Inspection, Reader, Step, Unreachable, World},
    object::ObjectKey,
    operator::Settings,
    status::Reason,
    text::few,
};

#[derive(Default)]
pub struct Review {
    pub steps: Vec<Step>,
    pub unreachable: Vec<Unreachable>,
    /// The problems that the change would cause.
    pub caused: Vec<ResourceProblem>,
    /// Those that are there without it, and would remain.
    pub remaining: Vec<ResourceProblem>,
    pub warnings: Vec<String>,
    pub unseen: Vec<Unseen>,
    has_change: bool,
}

impl Review {
    pub fn verdict(&self) -> Verdict {
        let is_settled =
            self.steps.is_empty() && self.caused.is_empty() && self.remaining.is_empty();
        Verdict::of(&self.unseen, !is_settled)
    }

    /// For `--check`. Without a change, any problem counts.
    pub fn gate(&self) -> Verdict {
        let fails = !self.caused.is_empty() || (!self.has_change && !self.remaining.is_empty());
        Verdict::of(&self.unseen, fails)
    }
}

/// `current` is the cluster as it is, and `changed` is with the change, if there is one.
pub fn review(
    change: &Change,
    current: &Inspection,
    changed: Option<&Inspection>,
    operator: &OperatorState,
) -> Review {
    let after = changed.unwrap_or(current);
    let plan = after.plan();
    let mut review = Review {
        remaining: after.real_problems(&plan.problems),
        steps: plan.steps,
        unreachable: plan.unreachable,
        unseen: unseen(change, after),
        has_change: change.has_files,
        ..Review::default()
    };
    if after.failed_reads.iter().any(Failure::is_bad_credentials) {
        // The credentials that are missing are the user's, and not the operator's.
        review.steps.retain(|step| {
            !step
                .target
                .split('/')
                .next()
                .is_some_and(is_credentials_request)
        });
    }
    if changed.is_some() {
        let baseline = Baseline::of(change, current);
        let (caused, remaining) = review
            .remaining
            .into_iter()
            .partition(|problem| baseline.is_caused(problem));
        (review.caused, review.remaining) = (caused, remaining);
        review.caused.extend(change.refusals(current.cluster()));
        review.caused.extend(change.bad_annotations());
        review.warnings = warnings(change, current, after);
    }
    // A call that fails only for the operator would keep it from carrying the plan out.
    let is_a_failure = |stored: &ResourceProblem| {
        current
            .reason_of(&stored.problem)
            .is_some_and(Reason::is_a_failure)
    };
    if current.failed_reads.is_empty() {
        review
            .remaining
            .extend(current.stored_problems().into_iter().filter(is_a_failure));
    }
    review.warnings.extend(after.pauses());
    if *operator == OperatorState::Stopped {
        review.warnings.push(operator.to_string());
    }
    review
}

/// Checks the files against each other, by inspecting a cluster that has nothing else.
pub fn review_offline(change: &Change, api: ApiVersion, now: Time) -> Review {
    let world = World {
        now,
        api: change.applied_to(&ApiServer::default(), now),
        ..World::default()
    };
    let inspection = Inspection::of(
        world,
        Settings::new(api, now),
        &mut Reader::failing(Failure::UNREACHABLE),
    );
    let labelled: BTreeSet<&str> = change
        .namespaces
        .iter()
        .filter_map(|namespace| namespace.network())
        .collect();
    let with_namespace: BTreeSet<&str> = inspection
        .networks
        .iter()
        .filter(|view| {
            view.network
                .as_deref()
                .is_some_and(|network| labelled.contains(network))
        })
        .map(|view| view.routing.as_str())
        .collect();

    let (mut caused, mut lacking_namespace) = (change.contradictions(), Vec::new());
    for found in inspection.real_problems(&inspection.problems) {
        match inspection.reason_of(&found.problem) {
            // The cluster may have what the files lack.
            Some(Reason::NamespaceNotReady) if !with_namespace.contains(found.object.name()) => {
                lacking_namespace.push(found.object);
            }
            Some(Reason::NetworkNotFound) => {}
            Some(reason) if reason.is_a_mistake() => caused.push(found),
            _ => {}
        }
    }
    caused.extend(change.bad_annotations());
    let mut warnings: Vec<String> = inspection
        .networks
        .iter()
        .flat_map(range_warnings)
        .collect();
    if !lacking_namespace.is_empty() {
        warnings.push(format!(
            "The files have no Namespace for {}, so the cluster must have one.",
            few(lacking_namespace, ", ")
        ));
    }
    Review {
        caused,
        warnings,
        has_change: true,
        ..Review::default()
    }
}

/// What routings do is decided by the cluster alone, apart from an overlap with the cloud's ranges.
fn unseen(change: &Change, after: &Inspection) -> Vec<Unseen> {
    let needs_cloud = change.is_empty() || change.has_configuration();
    let mut unseen = unseen_kinds(after);
    unseen.retain(|unseen| unseen.is_essential);
    for in_cloud in unseen_in_cloud(after)
        .into_iter()
        .filter(|unseen| unseen.is_essential)
    {
        unseen.push(if needs_cloud {
            in_cloud
        } else {
            Unseen {
                what: format!(
                    "{} Subnets were not checked against the cloud.",
                    in_cloud.what
                ),
                is_essential: false,
            }
        });
    }
    unseen
}

fn warnings(change: &Change, current: &Inspection, after: &Inspection) -> Vec<String> {
    let keys = change.resources.iter().map(|resource| resource.key());
    if change.is_deletion {
        let absent = keys.filter(|key| !current.cluster().objects.contains_key(key));
        return absent
            .map(|key| format!("{key} does not exist, so deleting it changes nothing."))
            .collect();
    }
    let keys: BTreeSet<ObjectKey> = keys.collect();
    let routings = after.api().names().routings();
    let in_files = after
        .networks
        .iter()
        .filter(|view| keys.contains(&routings.key(&view.routing)));
    let contradictions = change
        .contradictions()
        .into_iter()
        .map(|found| found.problem.message);
    in_files
        .flat_map(range_warnings)
        .chain(contradictions)
        .chain(change.kept_annotations(current.cluster()))
        .collect()
}

/// What is wrong without the change.
struct Baseline<'a> {
    current: &'a Inspection,
    problems: BTreeSet<(ObjectKey, String)>,
    /// The reasons that a new routing would only share with what is broken already.
    shared_reasons: BTreeSet<String>,
    edited: BTreeSet<ObjectKey>,
}

impl<'a> Baseline<'a> {
    fn of(change: &Change, current: &'a Inspection) -> Self {
        // Its live problems may be passing ones, but the change is no more to blame for those.
        let problems = [current.problems.clone(), current.plan().problems].concat();
        let names = current.api().names();
        let config = names.configs().key(CONFIG_NAME);
        let mut shared_reasons = BTreeSet::new();
        for (key, problem) in &problems {
            if *key == config && !change.has_configuration() {
                let symptoms = [
                    Reason::NoSessions,
                    Reason::WaitingForConfig,
                    Reason::Observing,
                ];
                shared_reasons.extend(symptoms.map(|reason| reason.spelt(names).to_owned()));
            } else if matches!(
                current.reason_of(problem),
                Some(Reason::RAFailed | Reason::RouteMissing)
            ) && !change.has_configuration()
            {
                shared_reasons.insert(problem.reason.clone());
            }
        }
        Self {
            current,
            problems: problems
                .into_iter()
                .map(|(key, problem)| (key, problem.reason))
                .collect(),
            shared_reasons,
            edited: change.edited(current.cluster()).collect(),
        }
    }

    fn is_caused(&self, found: &ResourceProblem) -> bool {
        let (object, reason) = (&found.object, &found.problem.reason);
        let is_a_mistake = self
            .current
            .reason_of(&found.problem)
            .is_some_and(Reason::is_a_mistake);
        let is_new = !self.problems.contains(&(object.clone(), reason.clone()))
            && !self.shared_reasons.contains(reason);
        is_new || (is_a_mistake && self.edited.contains(object))
    }
}
