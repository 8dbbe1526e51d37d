//! List and watch, with one feed for each kind that the operator reads.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Harness, Job};
use crate::{
    Time,
    cluster::Fact,
    model::{Change, DelayKind, Faults},
    object::{News, Object, ObjectKey, OwnerEvent, Sighting},
    operator::{Input, Reading},
    runtime::{Availability, Feed, Observed},
};

pub(super) struct FeedState {
    pub input: Input,
    /// Incremented when the watch breaks, which discards the jobs queued for it.
    pub epoch: u64,
    facts: Feed<Fact>,
    /// False for an on-demand feed until an actor asks for it.
    pub started: bool,
    watching: bool,
    /// When the last queued delivery is due. Later ones must not overtake it.
    last_delivery: Time,
}

impl FeedState {
    pub(super) fn new(input: Input) -> Self {
        Self {
            started: !input.source.on_demand,
            input,
            epoch: 0,
            facts: Feed::default(),
            watching: false,
            last_delivery: Time::default(),
        }
    }
}

pub(super) struct ListResponse {
    availability: Availability,
    objects: BTreeMap<ObjectKey, Arc<Object>>,
    facts: BTreeMap<ObjectKey, Fact>,
}

impl<F: Faults> Harness<F> {
    /// The kinds that are followed.
    pub(in crate::model) fn watched(&self) -> std::collections::BTreeSet<String> {
        let started = self.feeds.iter().filter(|feed| feed.started);
        started
            .map(|feed| feed.input.source.kind.to_owned())
            .collect()
    }

    /// Drops the undelivered watch events of the chosen kinds, and lists them again after `gap`.
    pub fn break_watches(&mut self, mut chosen: impl FnMut(&str) -> bool, gap: Duration) {
        for index in 0..self.feeds.len() {
            let feed = &mut self.feeds[index];
            if feed.started && chosen(feed.input.source.kind) {
                feed.epoch += 1;
                feed.watching = false;
                let job = Job::List(index, feed.epoch);
                self.schedule_after(DelayKind::Call, gap, job);
            }
        }
    }

    pub(super) fn start_feed(&mut self, kind: &str) {
        if let Some(index) = self.feed_index(kind) {
            self.feeds[index].started = true;
        }
        self.break_watches(|other| other == kind, Duration::ZERO);
    }

    pub(super) fn stop_feed(&mut self, kind: &str) {
        let Some(index) = self.feed_index(kind) else {
            return;
        };
        let feed = &mut self.feeds[index];
        feed.epoch += 1;
        (feed.started, feed.watching) = (false, false);
        for observed in feed
            .facts
            .relist(kind.into(), Availability::Unknown, BTreeMap::new())
        {
            self.send_to_actors(self.feeds[index].input.observed(&observed));
        }
    }

    pub(super) fn feed_index(&self, kind: &str) -> Option<usize> {
        self.feeds
            .iter()
            .position(|feed| feed.input.source.kind == kind)
    }

    /// Queues each change in the API server for the watch of its kind, if that watch is open.
    pub(super) fn send_watch_events(&mut self) {
        for change in self.world.api.take_changes() {
            let (Change::Object(key, _) | Change::Fact(key, _)) = &change;
            let feed = self.feed_index(key.kind());
            let Some(index) = feed.filter(|index| self.feeds[*index].watching) else {
                continue;
            };
            let copies = if self.faults.duplicates_event() { 2 } else { 1 };
            for _ in 0..copies {
                let job = Job::WatchEvent(index, self.feeds[index].epoch, change.clone());
                self.schedule_in_order(index, job);
            }
        }
    }

    fn schedule_in_order(&mut self, index: usize, job: Job) {
        let earliest = self.world.now + self.faults.delay(DelayKind::Watch);
        let time = self.feeds[index].last_delivery.max(earliest);
        self.feeds[index].last_delivery = time;
        self.schedule_at(time, job);
    }

    /// Takes a snapshot of the feed's kind, and opens the watch from that point.
    pub(super) fn list(&mut self, index: usize, epoch: u64) {
        let api = &self.world.api;
        let kind = self.feeds[index].input.source.kind;
        let availability = api.unlisted.get(kind).cloned();
        let response = ListResponse {
            availability: availability.unwrap_or(Availability::Listed),
            objects: api
                .objects_of(kind)
                .map(|(key, object)| (key.clone(), object.clone()))
                .collect(),
            facts: api
                .facts_of(kind)
                .map(|(key, fact)| (key.clone(), fact.clone()))
                .collect(),
        };
        self.feeds[index].watching = response.availability.is_known();
        self.schedule_in_order(index, Job::ListResponse(index, epoch, response));
    }

    pub(super) fn deliver_list(&mut self, index: usize, response: ListResponse) {
        let ListResponse {
            availability,
            objects,
            facts,
        } = response;
        let input = self.feeds[index].input.clone();
        let kind = input.source.kind;
        if !availability.is_known() {
            return self.send_to_actors(match input.reading {
                Reading::Facts(_) => input.observed(&Observed::Kind(kind.into(), availability)),
                Reading::Owned => input.news(&News::Kind(kind.into(), availability, Vec::new())),
            });
        }
        if let Reading::Facts(_) = input.reading {
            for observed in self.feeds[index]
                .facts
                .relist(kind.into(), availability, facts)
            {
                self.send_to_actors(input.observed(&observed));
            }
            return;
        }
        let (news, sightings) = Sighting::of_listing(kind, availability, objects, self.owners());
        self.send_to_actors(input.news(&news));
        for (key, sighting) in sightings {
            self.send_to_owner(&key, OwnerEvent::Saw(sighting));
        }
    }

    pub(super) fn deliver_watch_event(&mut self, index: usize, change: Change) {
        match change {
            Change::Object(key, sighting) => self.send_to_owner(&key, OwnerEvent::Saw(sighting)),
            Change::Fact(key, fact) => {
                let feed = &mut self.feeds[index];
                if let Some(observed) = feed.facts.put(key, fact) {
                    let events = feed.input.observed(&observed);
                    self.send_to_actors(events);
                }
            }
        }
    }
}
