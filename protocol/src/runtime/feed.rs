//! What a feed (a list followed by a watch) reads, and how it reports changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Slot;
use crate::key::{Kind, ObjectKey};

/// The objects of one kind that a feed follows.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Source {
    /// `group/version`, or `v1` for the core group.
    pub api_version: &'static str,
    /// Unique among the sources of one operator.
    pub kind: &'static str,
    /// The API server's name for the kind, if `kind` is made up to tell two sources of it apart.
    pub served_kind: Option<&'static str>,
    /// The name of the resource in URLs.
    pub plural: &'static str,
    /// Follow this namespace only.
    pub namespace: Option<&'static str>,
    /// Follow only what this label selector matches.
    pub labels: Option<&'static str>,
    /// Follow only the object of this name.
    pub name: Option<&'static str>,
    /// Do not list or watch until a machine asks for this kind.
    pub on_demand: bool,
    /// How many objects to ask for at a time. A whole page is in memory while it is decoded.
    pub page_size: u32,
    /// Removes fields from an owned object's content that must not be cached or journalled.
    pub trim: Option<fn(&mut Value)>,
}

impl Source {
    /// Every object of a kind.
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self {
            api_version,
            kind,
            served_kind: None,
            plural,
            namespace: None,
            labels: None,
            name: None,
            on_demand: false,
            page_size: 200,
            trim: None,
        }
    }

    /// Only what this label selector matches.
    pub const fn labelled(self, selector: &'static str) -> Self {
        Self {
            labels: Some(selector),
            ..self
        }
    }

    /// The key of the object with this name, in the source's namespace if it has one.
    pub fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(self.kind, self.namespace, name)
    }
}

/// Whether a kind has been listed, and if not, why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Availability {
    /// Not read yet.
    #[default]
    Unknown,
    /// No list has succeeded yet, or none has for a while. This is the error.
    Failing(String),
    /// Likewise, because RBAC forbids it.
    Forbidden,
    /// The API server does not serve the kind, so there are no such objects.
    Missing,
    /// A complete list has succeeded.
    Listed,
}

impl Availability {
    /// Whether an object that has not been seen is absent.
    pub fn is_known(&self) -> bool {
        matches!(self, Self::Missing | Self::Listed)
    }
}

/// An update about a kind that is read but not owned. A fact is the part of an object that the
/// reader cares about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Observed<T> {
    /// The facts of one object changed. `None`: it is gone, or no longer matters.
    Fact(ObjectKey, Option<T>),
    /// The result of a list. It is sent after that list's facts.
    Kind(Kind, Availability),
}

impl<T> Observed<T> {
    /// The slot for [`super::Machine::slot`].
    pub fn slot(&self) -> Slot {
        match self {
            Self::Fact(key, _) => Slot::per("fact", key.as_str()),
            Self::Kind(kind, _) => Slot::per("kind", kind.as_str()),
        }
    }
}

/// Caches the facts of each object, so that only changes are passed on.
#[derive(Debug)]
pub struct Feed<T>(BTreeMap<ObjectKey, T>);

impl<T> Default for Feed<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone + PartialEq> Feed<T> {
    /// Takes one watch event.
    pub fn put(&mut self, key: ObjectKey, fact: Option<T>) -> Option<Observed<T>> {
        if self.0.get(&key) == fact.as_ref() {
            return None;
        }
        match &fact {
            Some(fact) => self.0.insert(key.clone(), fact.clone()),
            None => self.0.remove(&key),
        };
        Some(Observed::Fact(key, fact))
    }

    /// Takes a complete list. A cached object that is missing from it was deleted while no watch
    /// was open.
    pub fn relist(
        &mut self,
        kind: Kind,
        availability: Availability,
        listed: BTreeMap<ObjectKey, T>,
    ) -> Vec<Observed<T>> {
        let unlisted = self.0.keys().filter(|key| !listed.contains_key(key));
        let deleted: Vec<ObjectKey> = unlisted.cloned().collect();
        let mut changes = Vec::new();
        for (key, fact) in listed {
            changes.extend(self.put(key, Some(fact)));
        }
        for key in deleted {
            changes.extend(self.put(key, None));
        }
        changes.push(Observed::Kind(kind, availability));
        changes
    }

    /// The cached facts of an object, for use while its latest version cannot be decoded.
    pub fn held(&self, key: &ObjectKey) -> Option<&T> {
        self.0.get(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relist_passes_on_changes_and_hidden_deletes_only() {
        let key = |name| ObjectKey::new("Node", None, name);
        let mut feed = Feed::default();
        feed.relist(
            "Node".into(),
            Availability::Listed,
            [(key("same"), 1), (key("changed"), 1), (key("gone"), 1)].into(),
        );
        assert_eq!(feed.put(key("same"), Some(1)), None);
        assert_eq!(
            feed.relist(
                "Node".into(),
                Availability::Listed,
                [(key("same"), 1), (key("changed"), 2)].into()
            ),
            [
                Observed::Fact(key("changed"), Some(2)),
                Observed::Fact(key("gone"), None),
                Observed::Kind("Node".into(), Availability::Listed)
            ]
        );
    }
}
