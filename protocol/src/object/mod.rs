//! Owning Kubernetes objects of any kind.
//!
//! A machine that wants something of an object keeps a [`Ledger`] and puts a [`Wish`] in it. The object's [`Owner`]
//! merges all wishes, makes the fewest [`Request`]s that fulfil them, and reports back.

mod conditions;
mod content;
mod decode;
mod json;
mod ledger;
mod owner;
mod report;
mod request;
mod sight;
mod wish;

use std::{fmt, sync::Arc};

pub use decode::{Header, Undecodable};
pub use json::Json;
pub use ledger::{Ledger, News};
pub use owner::{Owner, OwnerCommand, OwnerEvent};
pub use report::{Report, Trouble};
pub use request::{Reply, Request};
use serde::{Deserialize, Serialize};
pub use sight::Sighting;
pub use wish::{Condition, ConditionStatus, Contribution, Shape, Status, Wish};

use crate::Time;

name_type! {
    /// A kind of object, such as `Node`.
    Kind
}
name_type! {
    /// Tells an object from every other that ever had its name.
    Uid
}
name_type! {
    /// Who wishes. Each has one wish per object, its latest.
    Contributor
}

/// Where an object lives: `Kind/name`, or `Kind/namespace/name`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey(Arc<str>);

impl ObjectKey {
    /// The key of an object that may or may not exist.
    pub fn new(kind: &str, namespace: Option<&str>, name: &str) -> Self {
        Self(match namespace {
            Some(namespace) => [kind, namespace, name].join("/").into(),
            None => [kind, name].join("/").into(),
        })
    }

    /// Its kind.
    pub fn kind(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    /// Its namespace, unless it is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.0.split_once('/')?.1.split_once('/')?.0)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The whole key.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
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
    /// Labels, annotations and owner references under `metadata`, and every top-level field but `status`.
    pub content: Json,
    /// `status`, or null.
    pub status: Json,
    /// The fields and condition types of the status that this operator applied.
    pub(crate) applied: Vec<String>,
}

impl Object {
    /// Whether it carries this finalizer.
    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|held| held == finalizer)
    }
}
