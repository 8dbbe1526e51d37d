//! Where a feed delivers: to the owners of an owned kind, or to the listener of a read-only kind.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use peerkeeper_protocol::{
    object::{Kind, News, Object, ObjectKey, Owner, OwnerEvent, Sighting},
    runtime::{Availability, Feed, Observed, Source},
};

use crate::{Cluster, Registry, feed::Sink};

#[derive(Clone)]
pub(crate) struct OwnedKind {
    pub source: Source,
    pub listener: Rc<dyn Fn(News)>,
}

pub(crate) struct OwnerSink {
    pub owned: OwnedKind,
    pub owners: Registry<Owner>,
    pub cluster: Rc<dyn Cluster>,
}

impl Sink for OwnerSink {
    type Item = Arc<Object>;

    fn decode(&self, text: &str) -> Result<Option<Self::Item>, String> {
        self.cluster
            .decode(text, &self.owned.source)
            .map(Some)
            .map_err(|error| error.to_string())
    }

    fn listed(&mut self, items: BTreeMap<ObjectKey, Self::Item>, availability: Availability) {
        let (news, sightings) = Sighting::of_listing(
            self.owned.source.kind,
            availability,
            items,
            &self.owners.keys(),
        );
        (self.owned.listener)(news);
        for (key, sighting) in sightings {
            self.owners.post(&key, OwnerEvent::Saw(sighting));
        }
    }

    fn list_failed(&mut self, availability: Availability) {
        (self.owned.listener)(News::Kind(
            self.owned.source.kind.into(),
            availability,
            Vec::new(),
        ));
    }

    fn changed(&mut self, key: ObjectKey, item: Option<Self::Item>, deleted: bool) {
        let sighting = match item {
            Some(object) if deleted => Sighting::Deleted(object),
            Some(object) => Sighting::Changed(object),
            None => Sighting::Listed(None),
        };
        self.owners.post(&key, OwnerEvent::Saw(sighting));
    }
}

pub(crate) struct FactSink<T> {
    pub kind: Kind,
    pub reduce: fn(&str) -> serde_json::Result<Option<T>>,
    pub feed: Feed<T>,
    pub listener: Box<dyn Fn(Observed<T>)>,
}

impl<T: Clone + PartialEq> Sink for FactSink<T> {
    type Item = T;

    fn decode(&self, text: &str) -> Result<Option<T>, String> {
        (self.reduce)(text).map_err(|error| error.to_string())
    }

    fn last_known(&self, key: &ObjectKey) -> Option<T> {
        self.feed.held(key).cloned()
    }

    fn listed(&mut self, items: BTreeMap<ObjectKey, T>, availability: Availability) {
        for observed in self.feed.relist(self.kind.clone(), availability, items) {
            (self.listener)(observed);
        }
    }

    fn list_failed(&mut self, availability: Availability) {
        (self.listener)(Observed::Kind(self.kind.clone(), availability));
    }

    fn changed(&mut self, key: ObjectKey, item: Option<T>, deleted: bool) {
        if let Some(observed) = self.feed.put(key, item.filter(|_| !deleted)) {
            (self.listener)(observed);
        }
    }
}
