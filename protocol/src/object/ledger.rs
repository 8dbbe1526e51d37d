//! A contributor's cache of owned objects, and its wishes for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{Contribution, Contributor, Kind, Object, ObjectKey, Report, Shape, Trouble, Wish};
use crate::runtime::{Availability, Slot};

/// An update for a contributor's [`Ledger`]: either the result of listing a kind, or an owner's
/// report on one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// Whether a kind could be listed, and the listed objects, whose owners are about to report.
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
    #[serde(default)]
    orphaning: bool,
    trouble: Option<Trouble>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Listing {
    availability: Availability,
    /// Listed objects whose owners have not reported yet.
    awaited: BTreeSet<ObjectKey>,
}

/// One contributor's local cache of the owned objects, together with its wish for each and whether
/// that wish has been fulfilled.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ledger {
    contributor: Contributor,
    kinds: BTreeMap<String, Listing>,
    /// Boxed, because a map's nodes are often half empty.
    entries: BTreeMap<ObjectKey, Box<Entry>>,
    revision: u64,
    outbox: BTreeMap<ObjectKey, Option<Contribution>>,
}

impl Ledger {
    /// An empty ledger. No two ledgers may use the same contributor name.
    pub fn new(contributor: Contributor) -> Self {
        Self {
            contributor,
            kinds: BTreeMap::new(),
            entries: BTreeMap::new(),
            revision: 0,
            outbox: BTreeMap::new(),
        }
    }

    /// Applies an update.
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
            News::Report(report) => self.on_report(report),
        }
    }

    fn on_report(&mut self, report: Report) {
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
        entry.orphaning = report.orphaning;
        entry.settled = answered && report.settled;
        entry.trouble = report.trouble.filter(|_| answered);
        if let Some(Contribution { wish, .. }) = &entry.wished {
            let target_is_gone = !wish.applies_to(entry.object.as_deref());
            let withdrawal_is_done = entry.settled && **wish == Wish::default();
            if target_is_gone || withdrawal_is_done {
                entry.wished = None;
                self.outbox.insert(report.key.clone(), None);
            }
        }
        if entry.object.is_none() && entry.wished.is_none() {
            self.entries.remove(&report.key);
        }
    }

    /// Whether a kind has been listed. Until it has, an object that is not in the ledger may still
    /// exist.
    pub fn availability(&self, kind: &str) -> &Availability {
        match self.kinds.get(kind) {
            Some(listing) if listing.awaited.is_empty() => &listing.availability,
            _ => &Availability::Unknown,
        }
    }

    /// Whether the kind is served, and every object of it is in the ledger.
    pub fn is_listed(&self, kind: &str) -> bool {
        *self.availability(kind) == Availability::Listed
    }

    /// The object, if it exists.
    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.entries.get(key)?.object.as_ref()
    }

    /// The keys of all objects of a kind that exist or have a wish, in order.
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

    /// Replaces the wish for an object, and returns whether it changed. Repeating a wish costs
    /// nothing. The default wish withdraws the previous one.
    pub fn wish(&mut self, key: &ObjectKey, wish: Wish) -> bool {
        let previous = self
            .entries
            .get(key)
            .and_then(|entry| entry.wished.as_ref());
        let is_withdrawal = wish == Wish::default();
        let unchanged = previous.map_or(is_withdrawal, |previous| *previous.wish == wish);
        if unchanged {
            return false;
        }
        // Status does not affect `settled` or `trouble`, so a change to it alone keeps the
        // revision.
        let kept_revision = previous
            .filter(|previous| !is_withdrawal && previous.wish.same_but_for_status(&wish))
            .map(|previous| previous.revision);
        let entry = self.entries.entry(key.clone()).or_default();
        let revision = match kept_revision {
            Some(revision) => revision,
            None => {
                entry.settled = false;
                entry.trouble = None;
                self.revision += 1;
                self.revision
            }
        };
        entry.wished = Some(Contribution::new(revision, wish));
        self.outbox.insert(key.clone(), entry.wished.clone());
        true
    }

    /// Whether the owner is done with the latest wish or its withdrawal, apart from status.
    ///
    /// Until then a call may be in flight or have an unknown outcome, so an absent object may still
    /// appear.
    pub fn is_settled(&self, key: &ObjectKey) -> bool {
        self.entries
            .get(key)
            .is_none_or(|entry| entry.wished.is_none() || entry.settled)
    }

    /// Whether the object is being deleted with the propagation policy Orphan.
    pub(crate) fn is_orphaning(&self, key: &ObjectKey) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.orphaning)
    }

    /// The current wish for the object.
    pub fn wished(&self, key: &ObjectKey) -> Option<&Wish> {
        Some(&self.entries.get(key)?.wished.as_ref()?.wish)
    }

    /// Whether the object has this shape, or as much of it as the API server will store.
    pub fn has_shape(&self, key: &ObjectKey, shape: &Shape) -> bool {
        let wished_shape = self.wished(key).and_then(|wish| wish.shape.as_ref());
        let fulfilled = self.is_settled(key) && wished_shape == Some(shape);
        self.get(key)
            .is_some_and(|object| !object.deleting && (fulfilled || shape.fits(object)))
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
