//! What an owner tells its contributors.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Contributor, Object, ObjectKey, Reply};
use crate::text::clip;

/// The error from a failed API call about an object: its HTTP status and message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trouble {
    /// The HTTP status of a refusal. `None`: the server failed, or gave no answer.
    pub code: Option<u16>,
    /// The error message.
    pub message: String,
}

impl Trouble {
    /// Whether the server rejected the content, which the author of the resource must fix.
    pub fn is_rejection(&self) -> bool {
        match self.code {
            // RBAC denials say "User ... cannot ...". Other 403s come from admission control.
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

/// The current state of an object, and how far its owner has got with the wishes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Which object.
    pub key: ObjectKey,
    /// The object, or `None` if it does not exist.
    pub object: Option<Arc<Object>>,
    /// Why the last write failed. Status writes do not count.
    pub trouble: Option<Trouble>,
    /// It is being deleted with the propagation policy Orphan.
    #[serde(default)]
    pub(crate) orphaning: bool,
    /// The revision of each contributor's wish that the owner has seen.
    pub(crate) revisions: Vec<(Contributor, u64)>,
    /// Apart from status, nothing is left to write, and no call is in flight or has an unknown
    /// outcome.
    pub(crate) settled: bool,
}
