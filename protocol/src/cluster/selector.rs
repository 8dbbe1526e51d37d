//! Label selectors.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::labels::{Labels, selects};

/// A Kubernetes label selector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Selector {
    pub fn read(value: &Value) -> Self {
        Self::deserialize(value).unwrap_or_default()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        let holds = |requirement: &Requirement| {
            let value = labels.get(&requirement.key);
            let listed = value.is_some_and(|value| requirement.values.contains(value));
            match requirement.operator.as_str() {
                "In" => listed,
                "NotIn" => !listed,
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                _ => false,
            }
        };
        selects(&self.match_labels, labels) && self.match_expressions.iter().all(holds)
    }

    pub fn has_expressions(&self) -> bool {
        !self.match_expressions.is_empty()
    }

    /// The values of this label that it rules out.
    pub fn ruled_out(&self, key: &str) -> impl Iterator<Item = &String> {
        let requirements = self.match_expressions.iter();
        requirements
            .filter(move |requirement| requirement.key == key && requirement.operator == "NotIn")
            .flat_map(|requirement| &requirement.values)
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.match_labels.keys().chain(
            self.match_expressions
                .iter()
                .map(|requirement| &requirement.key),
        )
    }
}
