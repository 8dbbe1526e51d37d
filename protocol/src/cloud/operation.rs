//! A write that the cloud has accepted, and carries out in its own time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::failure::{Action, CloudError};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Operation {
    /// The write that started it.
    pub action: Action,
    /// Where to ask about it: a URL on Azure, and a path on GCP.
    pub link: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    Running,
    Succeeded,
    Failed(CloudError),
    /// The operation cannot be read, so only the resource can show how the write ends.
    Unknown,
}

/// What one survey read of some operations, before it listed their resources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Operations(Vec<(Operation, Progress)>);

impl Operations {
    pub fn get(&self, operation: &Operation) -> Option<&Progress> {
        let found = self.0.iter().find(|(other, _)| other == operation);
        found.map(|(_, progress)| progress)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn errors(&self) -> impl Iterator<Item = &CloudError> {
        self.0.iter().filter_map(|(_, progress)| match progress {
            Progress::Failed(error) => Some(error),
            Progress::Running | Progress::Succeeded | Progress::Unknown => None,
        })
    }
}

impl FromIterator<(Operation, Progress)> for Operations {
    fn from_iter<I: IntoIterator<Item = (Operation, Progress)>>(items: I) -> Self {
        let sorted: BTreeMap<_, _> = items.into_iter().collect();
        Self(sorted.into_iter().collect())
    }
}
