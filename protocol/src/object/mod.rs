//! Lets many state machines share a Kubernetes object, of any kind, through a single writer.
//!
//! A machine that wants to change an object is a [`Contributor`]. It keeps a [`Ledger`] and puts
//! its desired state, a [`Wish`], in it. The object's [`Owner`] merges all wishes, makes the fewest
//! [`Request`]s that fulfil them, and reports back.

mod cache;
mod conditions;
mod content;
mod decode;
mod json;
mod ledger;
mod owner;
mod report;
mod request;
mod wish;

pub use cache::Sighting;
pub use decode::{Header, Undecodable};
pub use json::Json;
pub use ledger::{Ledger, News};
pub use owner::{Owner, OwnerCommand, OwnerEvent};
pub use report::{Report, Trouble};
pub use request::{Reply, Request};
use serde::{Deserialize, Serialize};
pub use wish::{Condition, ConditionStatus, Contribution, Shape, Status, Wish};

use crate::Time;
pub use crate::key::{Kind, ObjectKey};

name_type! {
    /// `metadata.uid`, which distinguishes an object from earlier ones with the same name.
    Uid
}
name_type! {
    /// The name of a machine that submits wishes. Only its latest wish for each object counts.
    Contributor
}

/// A resourceVersion. Within one kind a higher one is later, unless etcd was restored in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u64);

/// An object as it was observed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Object {
    /// `metadata.uid`.
    pub uid: Uid,
    /// `metadata.resourceVersion`.
    pub version: Version,
    /// `metadata.generation`.
    pub generation: i64,
    /// `metadata.creationTimestamp`.
    pub created: Time,
    /// Whether it has a `deletionTimestamp`.
    pub deleting: bool,
    /// `metadata.finalizers`.
    pub finalizers: Vec<String>,
    /// Labels, annotations and owner references under `metadata`, and every top-level field but
    /// `status`.
    pub content: Json,
    /// `status`, or null.
    pub status: Json,
    /// A list, kept as text because that takes less than half the memory.
    pub(crate) applied: Json,
}

impl Object {
    /// The fields and condition types of the status that this operator applied.
    pub(crate) fn applied(&self) -> Vec<String> {
        self.applied.lenient()
    }

    fn same_but_for_status(&self, other: &Self) -> bool {
        (&self.uid, self.deleting, &self.finalizers, &self.content)
            == (
                &other.uid,
                other.deleting,
                &other.finalizers,
                &other.content,
            )
    }

    /// Whether it is being deleted as `kubectl delete --cascade=orphan` deletes. That shows only
    /// until the garbage collector has taken its own finalizer off.
    fn is_orphaning(&self) -> bool {
        self.deleting && self.has_finalizer("orphan")
    }

    /// Whether it carries this finalizer.
    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|name| name == finalizer)
    }
}
