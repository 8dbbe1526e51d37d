//! An owner's cached copy of its object, kept correct when the watch, lists and replies disagree.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{News, Object, ObjectKey, Uid, Version};
use crate::{Time, runtime::Availability};

/// Longer than a watch can lag without the feed noticing.
const TOMBSTONE_TTL: Duration = Duration::from_secs(300);

/// One observation of one object, from a watch event or from a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sighting {
    /// A watch event added or modified it.
    Changed(Arc<Object>),
    /// A watch event deleted it.
    Deleted(Arc<Object>),
    /// A complete list contained it, or (`None`) did not.
    Listed(Option<Arc<Object>>),
}

impl Sighting {
    /// The object, if it is seen being deleted with the propagation policy Orphan.
    pub(super) fn orphaning(&self) -> Option<&Object> {
        match self {
            Self::Changed(seen) | Self::Listed(Some(seen)) if seen.is_orphaning() => Some(seen),
            _ => None,
        }
    }

    /// Turns a complete list into news for the contributors and a sighting for each owner. Deliver
    /// the news first.
    ///
    /// An `owned` object that is missing from the list gets a sighting too, because it may have
    /// been deleted while no watch was open.
    #[doc(hidden)]
    pub fn of_listing<'a>(
        kind: &str,
        availability: Availability,
        listed: BTreeMap<ObjectKey, Arc<Object>>,
        owned: impl IntoIterator<Item = &'a ObjectKey>,
    ) -> (News, BTreeMap<ObjectKey, Self>) {
        let news = News::Kind(kind.into(), availability, listed.keys().cloned().collect());
        let owned = owned.into_iter().filter(|key| key.kind() == kind);
        let mut sightings = BTreeMap::new();
        for key in owned {
            sightings.insert(key.clone(), Self::Listed(None));
        }
        for (key, object) in listed {
            sightings.insert(key, Self::Listed(Some(object)));
        }
        (news, sightings)
    }
}

/// Marks an object as deleted, so that a lagging watch cannot bring it back.
#[derive(Debug, Serialize, Deserialize)]
struct Tombstone {
    last_version: Version,
    expires: Time,
}

/// The latest known state of one object.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct CachedObject {
    pub object: Option<Arc<Object>>,
    /// The cache may be wrong, so the owner must GET the object before it writes.
    pub needs_read: bool,
    tombstones: BTreeMap<Uid, Tombstone>,
    /// Whether the feed has updated the cache since the call in flight was sent.
    updated_during_call: bool,
    /// The latest sighting, if it looked stale and came during a call. It is tried again after the
    /// reply: an etcd restore lowers versions, so it may be the newer of the two.
    deferred_sighting: Option<Sighting>,
}

impl CachedObject {
    pub fn apply_sighting(&mut self, sighting: Sighting, call_in_flight: bool, now: Time) {
        self.deferred_sighting = None;
        // The call's effect may have been undone before the list, and no watch would show that.
        if call_in_flight && matches!(sighting, Sighting::Listed(_)) {
            self.needs_read = true;
        }
        match &sighting {
            Sighting::Changed(seen) | Sighting::Listed(Some(seen)) if self.is_newer(seen) => {
                self.updated_during_call = true;
                self.replace(Some(seen.clone()), now);
                // The feed has now passed all earlier objects of this name.
                self.tombstones
                    .retain(|_, tombstone| tombstone.last_version > seen.version);
            }
            Sighting::Deleted(seen) if self.is_current_deletion(seen) => {
                let already_known =
                    self.object.is_none() && self.tombstones.contains_key(&seen.uid);
                if !already_known {
                    self.updated_during_call = true;
                }
                self.object = None;
                self.tombstones.remove(&seen.uid);
            }
            Sighting::Listed(listed) => self.needs_read |= *listed != self.object,
            Sighting::Changed(_) | Sighting::Deleted(_) => {
                self.deferred_sighting = call_in_flight.then_some(sighting)
            }
        }
    }

    fn is_newer(&self, seen: &Object) -> bool {
        if self.tombstones.contains_key(&seen.uid) {
            return false;
        }
        let cached = self.object.as_ref();
        cached.is_none_or(|cached| cached.version < seen.version)
    }

    /// False if the event is about an earlier object with the same name as the cached one.
    fn is_current_deletion(&self, seen: &Object) -> bool {
        let cached = self.object.as_ref();
        cached.is_none_or(|cached| cached.uid == seen.uid || cached.version < seen.version)
    }

    pub fn call_sent(&mut self) {
        self.updated_during_call = false;
        self.deferred_sighting = None;
    }

    /// Caches the object from a reply, unless the feed may have shown a later state meanwhile.
    pub fn apply_reply(&mut self, reply: Option<Arc<Object>>, now: Time) {
        let maybe_stale = match (&self.object, &reply) {
            (Some(cached), Some(reply)) => reply.version < cached.version,
            (None, None) => false,
            _ => true,
        };
        if self.updated_during_call && maybe_stale {
            // An absent object has no version to compare, so only a read can tell which is later.
            self.needs_read |= self.object.is_some() != reply.is_some();
        } else if reply != self.object {
            // An equal object is not replaced, since the contributors share the cached one.
            self.replace(reply, now);
        }
        if let Some(sighting) = self.deferred_sighting.take() {
            self.apply_sighting(sighting, false, now);
        }
    }

    /// Drops the object with this UID. A newer object with the same name stays cached.
    pub fn mark_deleted(&mut self, uid: &Uid, now: Time) {
        let cached_uid = self.object.as_ref().map(|cached| &cached.uid);
        if cached_uid == Some(uid) {
            self.replace(None, now);
        }
    }

    fn replace(&mut self, object: Option<Arc<Object>>, now: Time) {
        if let Some(previous) = self.object.take()
            && object.as_ref().is_none_or(|new| new.uid != previous.uid)
        {
            let tombstone = Tombstone {
                last_version: previous.version,
                expires: now + TOMBSTONE_TTL,
            };
            self.tombstones.insert(previous.uid.clone(), tombstone);
        }
        if let Some(object) = &object {
            self.tombstones.remove(&object.uid);
        }
        self.object = object;
    }

    pub fn expire_tombstones(&mut self, now: Time) {
        // A tombstone expires only if the watch never confirmed the deletion. The 404 behind it may
        // have come from a proxy, so check.
        let any_expired = self.deadline().is_some_and(|expires| expires <= now);
        if any_expired && self.object.is_none() {
            self.needs_read = true;
        }
        self.tombstones
            .retain(|_, tombstone| tombstone.expires > now);
    }

    /// When the next tombstone expires.
    pub fn deadline(&self) -> Option<Time> {
        self.tombstones
            .values()
            .map(|tombstone| tombstone.expires)
            .min()
    }

    pub fn is_empty(&self) -> bool {
        self.object.is_none() && !self.needs_read && self.tombstones.is_empty()
    }
}
