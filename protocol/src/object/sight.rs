//! What to believe about one object, when the watch, listings and replies disagree.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{News, Object, ObjectKey, Uid, Version};
use crate::{Time, runtime::Availability};

/// Longer than a watch can lag unnoticed.
const MOURNING: Duration = Duration::from_secs(300);

/// What a feed saw of one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sighting {
    /// The watch showed it.
    Changed(Arc<Object>),
    /// The watch showed its deletion.
    Deleted(Arc<Object>),
    /// A complete listing held it, or did not.
    Listed(Option<Arc<Object>>),
}

impl Sighting {
    /// What a complete listing tells the contributors, and after them each owner. Of the `owned` objects, those that it
    /// lacks may have been deleted while nobody watched.
    #[doc(hidden)]
    pub fn of_listing<'a>(
        kind: &str,
        availability: Availability,
        listed: BTreeMap<ObjectKey, Arc<Object>>,
        owned: impl IntoIterator<Item = &'a ObjectKey>,
    ) -> (News, BTreeMap<ObjectKey, Self>) {
        let news = News::Kind(kind.into(), availability, listed.keys().cloned().collect());
        let owned = owned.into_iter().filter(|key| key.kind() == kind);
        let mut sightings: BTreeMap<_, _> =
            owned.map(|key| (key.clone(), Self::Listed(None))).collect();
        sightings.extend(
            listed
                .into_iter()
                .map(|(key, object)| (key, Self::Listed(Some(object)))),
        );
        (news, sightings)
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Grave {
    last: Version,
    until: Time,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Belief {
    pub object: Option<Arc<Object>>,
    /// Only a live read can settle what is true.
    pub doubted: bool,
    /// Objects known to be gone, which a lagging watch may yet show alive.
    buried: BTreeMap<Uid, Grave>,
    /// Whether the feed has moved the belief since the call in flight was sent.
    overtaken: bool,
    /// The feed's last word, if it was dropped during a call. If etcd was restored, it may be newer than the reply.
    dropped: Option<Sighting>,
}

impl Belief {
    pub fn see(&mut self, sighting: Sighting, calling: bool, now: Time) {
        self.dropped = None;
        // Whatever the call in flight did may have been undone before the listing, and no watch would show that.
        self.doubted |= calling && matches!(sighting, Sighting::Listed(_));
        match &sighting {
            Sighting::Changed(seen) | Sighting::Listed(Some(seen)) if self.is_news(seen) => {
                self.overtaken = true;
                self.hold(Some(seen.clone()), now);
                // The feed is past every earlier object of this name.
                self.buried.retain(|_, grave| grave.last > seen.version);
            }
            Sighting::Deleted(seen)
                if self
                    .object
                    .as_ref()
                    .is_none_or(|held| held.uid == seen.uid || held.version < seen.version) =>
            {
                self.overtaken |= self.object.is_some() || !self.buried.contains_key(&seen.uid);
                self.object = None;
                self.buried.remove(&seen.uid);
            }
            Sighting::Listed(listed) => self.doubted |= *listed != self.object,
            Sighting::Changed(_) | Sighting::Deleted(_) => {
                self.dropped = calling.then_some(sighting)
            }
        }
    }

    fn is_news(&self, seen: &Object) -> bool {
        !self.buried.contains_key(&seen.uid)
            && self
                .object
                .as_ref()
                .is_none_or(|held| held.version < seen.version)
    }

    pub fn call_sent(&mut self) {
        (self.overtaken, self.dropped) = (false, None);
    }

    /// A reply is the truth of its moment, so it is believed unless the feed may since have shown a later one.
    pub fn hear(&mut self, answer: Option<Arc<Object>>, now: Time) {
        let superseded = self.overtaken
            && match (&self.object, &answer) {
                (Some(held), Some(answer)) => answer.version < held.version,
                (None, None) => false,
                _ => true,
            };
        if superseded {
            // Presence and absence cannot be put in order by version.
            self.doubted |= self.object.is_some() != answer.is_some();
        } else {
            self.hold(answer, now);
        }
        if let Some(sighting) = self.dropped.take() {
            self.see(sighting, false, now);
        }
    }

    /// This object is gone for good, whatever has its name by now.
    pub fn bury(&mut self, uid: &Uid, now: Time) {
        if self.object.as_ref().is_some_and(|held| held.uid == *uid) {
            self.hold(None, now);
        }
    }

    fn hold(&mut self, object: Option<Arc<Object>>, now: Time) {
        if let Some(former) = self
            .object
            .take()
            .filter(|former| object.as_ref().is_none_or(|new| new.uid != former.uid))
        {
            self.buried.insert(
                former.uid.clone(),
                Grave {
                    last: former.version,
                    until: now + MOURNING,
                },
            );
        }
        if let Some(object) = &object {
            self.buried.remove(&object.uid);
        }
        self.object = object;
    }

    /// A grave that lasts so long is one that the watch never confirmed, and may rest on a stray 404.
    pub fn forget_old_graves(&mut self, now: Time) {
        self.doubted |=
            self.object.is_none() && self.buried.values().any(|grave| grave.until <= now);
        self.buried.retain(|_, grave| grave.until > now);
    }

    pub fn deadline(&self) -> Option<Time> {
        self.buried.values().map(|grave| grave.until).min()
    }

    pub fn is_blank(&self) -> bool {
        self.object.is_none() && !self.doubted && self.buried.is_empty()
    }
}
