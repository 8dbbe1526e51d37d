//! The calls that an owner makes, and how they can end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Json, Object, Uid};

/// One call about one object. Every write to an existing object carries its UID. Bodies lack
/// `apiVersion`, `kind`, name and namespace, which follow from the object's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// A live GET.
    Read,
    /// A POST.
    Create(Json),
    /// A merge patch. Unlike server-side apply, it can remove what another manager wrote.
    Merge(Json),
    /// A JSON patch of the finalizers.
    Finalize(Json),
    /// A forced server-side apply of the status.
    ApplyStatus(Json),
    /// A JSON patch that removes parts of the status.
    TrimStatus(Json),
    /// A DELETE with this precondition.
    Delete(Uid),
}

impl Request {
    /// Whether it goes to the status subresource.
    pub fn is_status(&self) -> bool {
        matches!(self, Self::ApplyStatus(_) | Self::TrimStatus(_))
    }
}

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// The object's current state.
    Object(Arc<Object>),
    /// The object was deleted by this call.
    Deleted,
    /// 404.
    Gone,
    /// 409.
    Conflict,
    /// Any other 4xx: the call changed nothing.
    Refused {
        /// The HTTP status.
        code: u16,
        /// What the API server said.
        message: String,
    },
    /// 5xx, a timeout or a broken connection: the call may or may not have taken effect.
    Failed(String),
}
