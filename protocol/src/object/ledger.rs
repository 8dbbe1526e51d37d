//! A contributor's book of what it knows of owned objects, and what it has wished of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{Contribution, Contributor, Kind, Object, ObjectKey, Report, Shape, Trouble, Wish};
use crate::runtime::{Availability, Slot};

/// What a contributor hears of the kinds that it follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// How far a kind is known, and the objects whose owners are about to report.
    Kind(Kind, Availability, Vec<ObjectKey>),
    /// From an owner.
    Report(Report),
}

impl News {
    /// The slot for [`crate::runtime::Machine::slot`].
    pub fn slot(&self) -> Slot {
        match self {
            Self::Kind(kind, ..) => Slot::per("kind", kind.as_str()),
            Self::Report(report) => Slot::per("report", report.key.as_str()),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Entry {
    object: Option<Arc<Object>>,
    wished: Option<Contribution>,
    settled: bool,
    trouble: Option<Trouble>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Listing {
    availability: Availability,
    awaited: BTreeSet<ObjectKey>,
}

/// A contributor's book of what it knows of owned objects, and what it has wished of them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ledger {
    contributor: Contributor,
    kinds: BTreeMap<String, Listing>,
    entries: BTreeMap<ObjectKey, Entry>,
    revision: u64,
    outbox: BTreeMap<ObjectKey, Option<Contribution>>,
}

impl Ledger {
    /// The ledger of this contributor, which no other may share.
    pub fn new(contributor: Contributor) -> Self {
        Self {
            contributor,
            kinds: BTreeMap::new(),
            entries: BTreeMap::new(),
            revision: 0,
            outbox: BTreeMap::new(),
        }
    }

    /// Takes in news.
    pub fn fold(&mut self, news: News) {
        match news {
            News::Kind(kind, availability, keys) => {
                let awaited = keys
                    .into_iter()
                    .filter(|key| self.get(key).is_none())
                    .collect();
                self.kinds.insert(
                    kind.to_string(),
                    Listing {
                        availability,
                        awaited,
                    },
                );
            }
            News::Report(report) => self.reported(report),
        }
    }

    fn reported(&mut self, report: Report) {
        if let Some(listing) = self.kinds.get_mut(report.key.kind()) {
            listing.awaited.remove(&report.key);
        }
        let entry = self.entries.entry(report.key.clone()).or_default();
        let answered = entry.wished.as_ref().is_some_and(|wished| {
            report
                .revisions
                .contains(&(self.contributor.clone(), wished.revision))
        });
        entry.object = report.object;
        entry.settled = answered && report.settled;
        entry.trouble = report.trouble.filter(|_| answered);
        if let Some(Contribution { wish, .. }) = &entry.wished {
            let lapsed = wish.uid.is_some()
                && wish.uid.as_ref() != entry.object.as_ref().map(|object| &object.uid);
            if lapsed || (entry.settled && *wish == Wish::default()) {
                entry.wished = None;
                self.outbox.insert(report.key.clone(), None);
            }
        }
        if entry.object.is_none() && entry.wished.is_none() {
            self.entries.remove(&report.key);
        }
    }

    /// How far a kind is known. Decide nothing from an object's absence until it is.
    pub fn availability(&self, kind: &str) -> &Availability {
        self.kinds
            .get(kind)
            .filter(|listing| listing.awaited.is_empty())
            .map_or(&Availability::Unknown, |listing| &listing.availability)
    }

    /// Whether the kind is served, and every object of it is in the ledger.
    pub fn is_listed(&self, kind: &str) -> bool {
        *self.availability(kind) == Availability::Listed
    }

    /// The object, if it exists.
    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.entries.get(key)?.object.as_ref()
    }

    /// Every object of a kind that exists or is wished, in order.
    pub fn keys(&self, kind: &str) -> impl Iterator<Item = &ObjectKey> {
        let first = ObjectKey::new(kind, None, "");
        self.entries
            .range(first..)
            .map(|(key, _)| key)
            .take_while(move |key| key.kind() == kind)
    }

    /// Every object of a kind that exists, in order.
    pub fn objects(&self, kind: &str) -> impl Iterator<Item = (&ObjectKey, &Arc<Object>)> {
        self.keys(kind)
            .filter_map(|key| Some((key, self.get(key)?)))
    }

    /// Replaces the wish about an object. Repeating a wish costs nothing, and the default wish withdraws.
    /// Returns whether the wish is new.
    pub fn wish(&mut self, key: &ObjectKey, wish: Wish) -> bool {
        let former = self
            .entries
            .get(key)
            .and_then(|entry| entry.wished.as_ref());
        if former.map_or(wish == Wish::default(), |former| former.wish == wish) {
            return false;
        }
        let answered_already = former
            .filter(|former| former.wish.same_but_for_status(&wish) && wish != Wish::default());
        let kept_revision = answered_already.map(|former| former.revision);
        let entry = self.entries.entry(key.clone()).or_default();
        let revision = kept_revision.unwrap_or_else(|| {
            (entry.settled, entry.trouble) = (false, None);
            self.revision += 1;
            self.revision
        });
        entry.wished = Some(Contribution { revision, wish });
        self.outbox.insert(key.clone(), entry.wished.clone());
        true
    }

    /// Whether the owner has seen the latest wish or its withdrawal, has nothing but status left to write, and has no
    /// call of unknown outcome. Only then does an absent object stay absent.
    pub fn is_settled(&self, key: &ObjectKey) -> bool {
        self.entries
            .get(key)
            .is_none_or(|entry| entry.wished.is_none() || entry.settled)
    }

    /// The wish that stands.
    pub fn wished(&self, key: &ObjectKey) -> Option<&Wish> {
        Some(&self.entries.get(key)?.wished.as_ref()?.wish)
    }

    /// Whether the object has this shape, or as much of it as the API server lets it have.
    pub fn has_shape(&self, key: &ObjectKey, shape: &Shape) -> bool {
        let granted = self.is_settled(key)
            && self
                .wished(key)
                .is_some_and(|wish| wish.shape.as_ref() == Some(shape));
        self.get(key)
            .is_some_and(|object| !object.deleting && (granted || shape.fits(object)))
    }

    /// Why the latest wish is not fulfilled, if it has been tried.
    pub fn trouble(&self, key: &ObjectKey) -> Option<&Trouble> {
        self.entries.get(key)?.trouble.as_ref()
    }

    /// The wishes to send to owners, as [`super::OwnerEvent::Wished`].
    pub fn drain(&mut self) -> impl Iterator<Item = (ObjectKey, Option<Contribution>)> + use<> {
        mem::take(&mut self.outbox).into_iter()
    }
}
