//! What an owner tells its contributors.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Contributor, Object, ObjectKey, Reply};
use crate::text::clip;

/// Why calls about an object do not work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trouble {
    /// The HTTP status of a refusal. `None`: the server failed, or gave no answer.
    pub code: Option<u16>,
    /// What was said.
    pub message: String,
}

impl Trouble {
    /// Whether the server judged the content, which is for whoever wrote the resource to mend.
    pub fn is_rejection(&self) -> bool {
        match self.code {
            Some(403) => !self.message.contains(" cannot "),
            code => matches!(code, Some(400 | 404 | 409 | 422)),
        }
    }

    pub(super) fn of(reply: Reply) -> Option<Self> {
        let (code, message) = match reply {
            Reply::Object(_) | Reply::Deleted => return None,
            Reply::Gone => (Some(404), "not found".to_owned()),
            Reply::Conflict => (Some(409), "conflict".to_owned()),
            Reply::Refused { code, message } => (Some(code), message),
            Reply::Failed(message) => (None, message),
        };
        Some(Self {
            code,
            message: clip(&message, 600),
        })
    }
}

/// An owner's account of its object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Which object.
    pub key: ObjectKey,
    /// The object, or that it is absent.
    pub object: Option<Arc<Object>>,
    /// Why the last attempt at anything but status did not work.
    pub trouble: Option<Trouble>,
    /// The wishes that it has seen.
    pub(crate) revisions: Vec<(Contributor, u64)>,
    /// Status aside, nothing is left to do and no call is in flight or of unknown outcome.
    pub(crate) settled: bool,
}
