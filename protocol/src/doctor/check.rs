//! One line of the doctor's report, or one hop of a trace.

use serde::Serialize;

use crate::text::few;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Pass,
    Warn,
    Fail,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub result: Outcome,
    pub detail: String,
    pub remedy: String,
    /// Without an answer to this one, nothing can be said of the whole.
    #[serde(skip)]
    pub essential: bool,
}

impl Check {
    pub(crate) fn new(name: &str, result: Outcome, detail: impl ToString, remedy: &str) -> Self {
        Self {
            name: name.into(),
            result,
            detail: detail.to_string(),
            remedy: remedy.into(),
            essential: false,
        }
    }

    pub(crate) fn pass(name: &str, detail: &str) -> Self {
        Self::new(name, Outcome::Pass, detail, "")
    }

    /// A check that does not apply, or that another's failure makes moot.
    pub(crate) fn skipped(name: &str, detail: &str) -> Self {
        Self::new(name, Outcome::Unknown, detail, "")
    }

    /// A check that got no answer, and without which the report is incomplete.
    pub(crate) fn unanswered(name: &str, detail: impl ToString, remedy: &str) -> Self {
        Self {
            essential: true,
            ..Self::new(name, Outcome::Unknown, detail, remedy)
        }
    }

    /// If there are problems, the check names them and has this result.
    pub(crate) fn unless<T: ToString>(
        self,
        problems: impl IntoIterator<Item = T>,
        result: Outcome,
        remedy: &str,
    ) -> Self {
        let named = few(
            problems.into_iter().map(|problem| problem.to_string()),
            "; ",
        );
        if named.is_empty() {
            self
        } else {
            Self::new(&self.name, result, named, remedy)
        }
    }
}
