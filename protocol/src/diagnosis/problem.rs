//! The problems of all resources, as the inspection finds them and as the operator has stored them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::unseen::unseen_kinds;
use crate::{
    model::Inspection,
    object::{Object, ObjectKey},
    status::{Problem, Reason, StoredStatus},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The subcommand found it.
    Live,
    /// Only the stored status shows it.
    Operator,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ResourceProblem {
    pub object: ObjectKey,
    #[serde(flatten)]
    pub problem: Problem,
    pub source: Origin,
}

impl ResourceProblem {
    /// One that is no condition of a resource.
    pub(super) fn new(object: ObjectKey, condition: &str, reason: &str, message: String) -> Self {
        let (condition, reason) = (condition.into(), reason.into());
        Self {
            object,
            problem: Problem {
                condition,
                reason,
                message,
            },
            source: Origin::Live,
        }
    }

    /// What makes two problems the same, whatever their messages name.
    pub(super) fn identity(&self) -> (&ObjectKey, &str, &str) {
        (&self.object, &self.problem.condition, &self.problem.reason)
    }
}

impl Inspection {
    pub(crate) fn reason_of(&self, problem: &Problem) -> Option<Reason> {
        Reason::parse(self.api().names(), &problem.reason)
    }

    /// The configurations and the routings.
    pub(super) fn resources(&self) -> impl Iterator<Item = (&ObjectKey, &Object)> {
        let names = self.api().names();
        let kinds = [names.config_kind, names.routing_kind].into_iter();
        kinds
            .flat_map(|kind| self.cluster().objects_of(kind))
            .map(|(key, object)| (key, &**object))
    }

    /// Leaves out what only says that the user could not read something, since its message would blame
    /// the operator.
    pub(crate) fn real_problems(&self, problems: &[(ObjectKey, Problem)]) -> Vec<ResourceProblem> {
        let lacks_a_kind = unseen_kinds(self).iter().any(|unseen| unseen.is_essential);
        let failures: Vec<String> = self.failed_reads.iter().map(ToString::to_string).collect();
        let is_the_readers = |problem: &Problem| match self.reason_of(problem) {
            Some(Reason::Observing) => lacks_a_kind || !failures.is_empty(),
            Some(Reason::CheckFailed) => true,
            _ => failures
                .iter()
                .any(|failure| problem.message.starts_with(failure)),
        };
        let real = problems
            .iter()
            .filter(|(_, problem)| !is_the_readers(problem));
        real.map(|(object, problem)| ResourceProblem {
            object: object.clone(),
            problem: problem.clone(),
            source: Origin::Live,
        })
        .collect()
    }

    /// The problems in the stored statuses that the inspection did not find itself.
    pub(crate) fn stored_problems(&self) -> Vec<ResourceProblem> {
        let live = self.real_problems(&self.problems);
        let live: BTreeSet<_> = live.iter().map(ResourceProblem::identity).collect();
        let mut problems = Vec::new();
        for (key, object) in self.resources() {
            let stored: StoredStatus = object.status.lenient();
            if stored.observed_generation != Some(object.generation) {
                continue;
            }
            problems.extend(
                stored
                    .problems(self.api().names())
                    .map(|problem| ResourceProblem {
                        object: key.clone(),
                        problem,
                        source: Origin::Operator,
                    }),
            );
        }
        problems.retain(|problem| !live.contains(&problem.identity()));
        problems
    }
}
