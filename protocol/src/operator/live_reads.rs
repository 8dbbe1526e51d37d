//! Reads that go past the feeds, for the decisions that a stale feed would make harmful.
//!
//! - Before a resource's deletion is carried out, its CRD is read. A deletion that comes of deleting
//!   the CRD must leave everything in place, and no watch is sure to show the CRD first.
//! - Before an object that vanished is made again, the resource that wants it is read. After an etcd
//!   restore both may be gone, and the resource's feed may be the last to tell. A deletion that
//!   the watch shows is no restore, and its owner may repair that one without waiting for the read.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::messages::{Command, Presence, ReadResult, Reader};
use crate::{
    Time,
    cluster::crd_of,
    object::{ObjectKey, Uid},
    pace::{Bucket, Rate},
    runtime::Source,
    status::Cause,
};

const MOST_IN_FLIGHT: usize = 16;
/// How soon an object that a feed still shows is looked for again.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// For each object. It also paces the retries.
const RATE: Rate = Rate {
    burst: 10,
    interval: Duration::from_secs(2),
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct LiveReads {
    reads: BTreeMap<ObjectKey, Read>,
    /// The objects that have yet to be read, each with the time at which a read must have begun.
    wanted: BTreeMap<ObjectKey, Time>,
    /// Each with the time at which it began.
    in_flight: BTreeMap<ObjectKey, Time>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Read {
    /// The last one that worked, and when it began.
    result: Option<(Time, Presence)>,
    failure: Option<String>,
    limit: Bucket,
}

/// Why a resource is being deleted.
#[derive(Debug, PartialEq)]
pub(super) enum Deletion {
    /// Somebody deleted this resource.
    Asked,
    /// Its CRD is being deleted.
    WithCrd,
    NotKnown(Cause),
}

impl LiveReads {
    fn get(&self, key: &ObjectKey, since: Time) -> Option<&Presence> {
        let (began, presence) = self.reads.get(key)?.result.as_ref()?;
        (*began >= since).then_some(presence)
    }

    /// `since` is when the deletion of a resource of this kind was first seen.
    pub fn deletion(&self, kind: &Source, since: Time) -> Deletion {
        let crd = crd_of(kind);
        match self.get(&crd, since) {
            Some(Presence::Present(_)) => Deletion::Asked,
            Some(Presence::Deleting(_) | Presence::Absent) => Deletion::WithCrd,
            None => {
                let failure = self.reads.get(&crd).and_then(|read| read.failure.clone());
                Deletion::NotKnown(Cause::NotRead("its CRD", failure))
            }
        }
    }

    /// Whether a read that began at `since` or later found the object with this UID.
    pub fn exists(&self, key: &ObjectKey, uid: &Uid, since: Time) -> bool {
        match self.get(key, since) {
            Some(Presence::Present(found) | Presence::Deleting(found)) => found == uid,
            Some(Presence::Absent) | None => false,
        }
    }

    /// Asks for a read that begins at `since` or later, unless there has been one.
    pub fn request(&mut self, key: &ObjectKey, since: Time) {
        if self.get(key, since).is_none() {
            let wanted = self.wanted.entry(key.clone()).or_default();
            *wanted = since.max(*wanted);
        }
    }

    /// Asks for reads until [`Self::exists`] holds.
    pub fn confirm(&mut self, key: &ObjectKey, uid: &Uid, since: Time) {
        if self.exists(key, uid, since) {
            return;
        }
        let last = self.reads.get(key).and_then(|read| read.result.as_ref());
        match last.filter(|(began, _)| *began >= since) {
            Some((began, _)) => self.request(key, *began + LOOK_AGAIN_AFTER),
            None => self.request(key, since),
        }
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        self.reads.remove(key);
        self.wanted.remove(key);
    }

    pub fn fold(&mut self, key: &ObjectKey, result: ReadResult) {
        let (Some(began), Some(read)) = (self.in_flight.remove(key), self.reads.get_mut(key))
        else {
            return;
        };
        match result {
            Ok(presence) => {
                read.result = Some((began, presence));
                read.failure = None;
                if self.wanted.get(key).is_some_and(|since| *since <= began) {
                    self.wanted.remove(key);
                }
            }
            Err(message) => read.failure = Some(message),
        }
    }

    /// The reads that may begin now.
    pub fn begin(&mut self, reader: Reader, now: Time) -> Vec<Command> {
        let mut commands = Vec::new();
        for (key, since) in &self.wanted {
            if self.in_flight.len() >= MOST_IN_FLIGHT {
                break;
            }
            let read = self.reads.entry(key.clone()).or_default();
            if *since <= now && !self.in_flight.contains_key(key) && read.limit.take(RATE, now) {
                self.in_flight.insert(key.clone(), now);
                commands.push(Command::Read(reader, key.clone()));
            }
        }
        commands
    }

    pub fn deadline(&self) -> Option<Time> {
        if self.in_flight.len() >= MOST_IN_FLIGHT {
            return None;
        }
        let waiting = self
            .wanted
            .iter()
            .filter(|(key, _)| !self.in_flight.contains_key(key));
        waiting
            .filter_map(|(key, since)| Some(self.reads.get(key)?.limit.ready_at(RATE).max(*since)))
            .min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::CUDNS;

    #[test]
    fn only_a_read_that_began_late_enough_answers_and_a_failed_one_is_repeated() {
        let (mut reads, crd) = (LiveReads::default(), crd_of(&CUDNS));
        let (early, late) = (Time::from_millis(100_000), Time::from_millis(200_000));
        reads.request(&crd, early);
        assert_eq!(reads.begin(Reader::Config, early).len(), 1);
        reads.request(&crd, late);
        reads.fold(&crd, Ok(Presence::Present("uid".into())));
        assert_eq!(reads.deletion(&CUDNS, early), Deletion::Asked);

        assert_eq!(reads.begin(Reader::Config, late).len(), 1);
        reads.fold(&crd, Err("forbidden".into()));
        let unknown = Cause::NotRead("its CRD", Some("forbidden".into()));
        assert_eq!(reads.deletion(&CUDNS, late), Deletion::NotKnown(unknown));

        assert_eq!(reads.begin(Reader::Config, late).len(), 1);
        reads.fold(&crd, Ok(Presence::Deleting("uid".into())));
        assert_eq!(reads.deletion(&CUDNS, late), Deletion::WithCrd);
        assert_eq!(reads.deadline(), None);
    }
}
