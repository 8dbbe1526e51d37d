//! How Kubernetes objects are named.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

name_type! {
    /// A kind of object, such as `Node`.
    Kind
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
        let (_kind, rest) = self.0.split_once('/')?;
        let (namespace, _name) = rest.split_once('/')?;
        Some(namespace)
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
