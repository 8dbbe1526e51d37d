//! The calls of a feed: a list, and the watch that follows it. [`Course`] decides when each is made.

use std::{collections::BTreeMap, rc::Rc, time::Instant};

use futures::StreamExt;
use peerkeeper_protocol::{
    object::{Header, ObjectKey},
    printable,
    runtime::{Availability, Course, Sequel, Setback, Source, Versions},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{sync::Notify, time::timeout};

use crate::{Cluster, ReadError, cluster::DEADLINE};

/// Where a feed's objects go.
pub(crate) trait Sink {
    type Item;

    /// `Ok(None)`: the object does not matter.
    fn decode(&self, text: &str) -> Result<Option<Self::Item>, String>;

    /// What stands in for an object that cannot be decoded, which is not the same as one that is gone.
    fn stand_in(&self, _key: &ObjectKey) -> Option<Self::Item> {
        None
    }

    fn listed(&mut self, items: BTreeMap<ObjectKey, Self::Item>, availability: Availability);

    fn unknown(&mut self, availability: Availability);

    fn changed(&mut self, key: ObjectKey, item: Option<Self::Item>, deleted: bool);
}

pub(crate) struct Listing<T> {
    pub items: BTreeMap<ObjectKey, T>,
    place: Place,
}

/// How far a feed has got.
struct Place {
    /// Where a watch goes on from.
    version: String,
    seen: Versions,
    heard_at: Instant,
}

fn malformed(error: impl ToString) -> ReadError {
    ReadError {
        code: None,
        message: format!("the reply cannot be read: {}", error.to_string()),
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, ReadError>>) -> Result<T, ReadError> {
    timeout(DEADLINE, call).await.unwrap_or_else(|_| {
        Err(ReadError {
            code: None,
            message: "no answer in time".into(),
        })
    })
}

fn undecodable(key: &ObjectKey, why: &str) {
    tracing::warn!(object = %key, why, "an object cannot be decoded, and stays as it was last seen");
}

/// Every page of a kind, or `None` if it is not served.
pub(crate) async fn list<T>(
    cluster: &dyn Cluster,
    source: &Source,
    decode: impl Fn(&ObjectKey, &str) -> Option<T>,
) -> Result<Option<Listing<T>>, ReadError> {
    #[derive(Deserialize)]
    struct Page<'a> {
        metadata: PageMetadata,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct PageMetadata {
        resource_version: String,
        r#continue: Option<String>,
    }
    let (mut items, mut seen, mut next) = (BTreeMap::new(), Versions::default(), None);
    loop {
        let text = match in_time(cluster.list(source, next.as_deref())).await {
            // RBAC answers before the API server looks for the kind.
            Err(ReadError {
                code: Some(403 | 404),
                ..
            }) if !in_time(cluster.serves(source)).await? => return Ok(None),
            reply => reply?,
        };
        let page: Page = serde_json::from_str(&text).map_err(malformed)?;
        for text in page.items.into_iter().flatten().map(RawValue::get) {
            let header = Header::of(text).map_err(malformed)?;
            let key = header.key(source);
            seen.put(&key, Some(header.resource_version()));
            items.extend(decode(&key, text).map(|item| (key, item)));
        }
        next = page.metadata.r#continue.filter(|token| !token.is_empty());
        if next.is_none() {
            let place = Place {
                version: page.metadata.resource_version,
                seen,
                heard_at: Instant::now(),
            };
            return Ok(Some(Listing { items, place }));
        }
    }
}

type Vigil = dyn Fn(Option<&ReadError>);

pub(crate) struct Follower<S> {
    pub cluster: Rc<dyn Cluster>,
    pub source: Source,
    pub sink: S,
    pub course: Course,
    /// Starts an on-demand feed, and has any feed that is waiting look again at once.
    pub poke: Rc<Notify>,
    /// Told how each list ended.
    pub vigil: Box<Vigil>,
}

impl<S: Sink> Follower<S> {
    pub async fn run(mut self) {
        if self.source.on_demand {
            self.poke.notified().await;
        }
        loop {
            let decode = |key: &ObjectKey, text: &str| {
                self.sink.decode(text).unwrap_or_else(|why| {
                    undecodable(key, &why);
                    self.sink.stand_in(key)
                })
            };
            let listing = list(&*self.cluster, &self.source, decode).await;
            (self.vigil)(listing.as_ref().err());
            match listing {
                Ok(Some(Listing { items, place })) => {
                    self.course.listed();
                    self.sink.listed(items, Availability::Listed);
                    let began = Instant::now();
                    let moved = self.watch(place).await;
                    self.course.watched(began.elapsed(), moved);
                }
                Ok(None) => {
                    self.course.missing();
                    self.sink.listed(BTreeMap::new(), Availability::Missing);
                    self.await_kind().await;
                    continue;
                }
                Err(error) => self.failed(&error),
            }
            if timeout(self.course.pause(), self.poke.notified())
                .await
                .is_ok()
            {
                self.course.poked();
            }
        }
    }

    fn failed(&mut self, error: &ReadError) {
        let setback = self.course.failed(error);
        if setback == Setback::Passing {
            return tracing::debug!(kind = self.source.kind, %error, "cannot list just now");
        }
        metrics::counter!("peerkeeper_errors_total").increment(1);
        if let Setback::New(message, availability) = setback {
            tracing::error!(
                kind = self.source.kind,
                error = message,
                "cannot list; trying again until it works"
            );
            if let Some(availability) = availability {
                self.sink.unknown(availability);
            }
        }
    }

    async fn await_kind(&self) {
        tracing::info!(kind = self.source.kind, "not served; waiting for it");
        let mut course = Course::default();
        loop {
            let poked = timeout(course.pause(), self.poke.notified()).await.is_ok();
            if poked
                || in_time(self.cluster.serves(&self.source))
                    .await
                    .is_ok_and(|served| served)
            {
                return;
            }
        }
    }

    /// Follows changes until a new list is needed. Returns whether the watch showed anything.
    async fn watch(&mut self, mut place: Place) -> bool {
        let listed = place.version.clone();
        loop {
            let opened = Instant::now();
            let end = match timeout(self.course.longest_watch(), self.drain(&mut place)).await {
                Ok(Ok(())) => match self
                    .course
                    .after_watch(opened.elapsed(), place.heard_at.elapsed())
                {
                    Sequel::Resume => continue,
                    Sequel::Verify if self.verify(&mut place).await => continue,
                    Sequel::Verify => "a list does not bear it out".into(),
                    Sequel::List => "the server did not end it on time".into(),
                },
                Ok(Err(error)) => printable(&error.message),
                Err(_) => "it fell silent".into(),
            };
            tracing::info!(
                kind = self.source.kind,
                why = end,
                "a watch ended; listing again"
            );
            return place.version != listed;
        }
    }

    /// Whether the watch has missed nothing. No object is decoded and nobody is told, so that rest stays rest.
    async fn verify(&self, place: &mut Place) -> bool {
        match list(&*self.cluster, &self.source, |_, _| None::<()>).await {
            Ok(Some(listing)) if listing.place.seen == place.seen => {
                *place = listing.place;
                true
            }
            _ => false,
        }
    }

    async fn drain(&mut self, place: &mut Place) -> Result<(), ReadError> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let from = place.version.clone();
        let mut lines = self.cluster.watch(&self.source, &from, self.course.watch);
        while let Some(line) = lines.next().await {
            let line = line?;
            let event: Event = serde_json::from_str(&line).map_err(malformed)?;
            let text = event.object.get();
            if event.r#type == "ERROR" {
                return Err(ReadError {
                    code: None,
                    message: text.to_owned(),
                });
            }
            let header = Header::of(text).map_err(malformed)?;
            header.resource_version().clone_into(&mut place.version);
            place.heard_at = Instant::now();
            if event.r#type != "BOOKMARK" {
                let (key, deleted) = (header.key(&self.source), event.r#type == "DELETED");
                place
                    .seen
                    .put(&key, (!deleted).then(|| header.resource_version()));
                match self.sink.decode(text) {
                    Err(why) if !deleted => undecodable(&key, &why),
                    item => self.sink.changed(key, item.ok().flatten(), deleted),
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
