//! A list and a watch that cannot go quietly stale.
//!
//! Only a watch that ran its full course is resumed. After any other end the kind is listed again, which covers a
//! silent connection, an expired version, a CRD that was replaced, and an etcd that was restored.

use std::{
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use peerkeeper_protocol::{
    Backoff,
    object::{Header, ObjectKey},
    printable,
    runtime::{Availability, Source},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{sync::Notify, time::timeout};

use crate::{Cluster, ReadError, runtime::DEADLINE};

/// A watch that has not been ended by the server soon after this is taken to be dead.
const WATCH: Duration = Duration::from_secs(75);
const WATCH_GRACE: Duration = Duration::from_secs(8);
const RETRY: Backoff = Backoff { first: Duration::from_millis(200), most: Duration::from_secs(10) };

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
    version: String,
}

fn malformed(error: impl ToString) -> ReadError {
    ReadError { code: None, message: format!("the reply cannot be read: {}", error.to_string()) }
}

async fn in_time<T>(call: impl Future<Output = Result<T, ReadError>>) -> Result<T, ReadError> {
    timeout(DEADLINE, call).await.unwrap_or_else(|_| Err(ReadError { code: None, message: "no answer in time".into() }))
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
    let (mut items, mut next) = (BTreeMap::new(), None);
    loop {
        let text = match in_time(cluster.list(source, next.as_deref())).await {
            // RBAC answers before the API server looks for the kind.
            Err(ReadError { code: Some(403 | 404), .. }) if !in_time(cluster.serves(source)).await? => return Ok(None),
            reply => reply?,
        };
        let page: Page = serde_json::from_str(&text).map_err(malformed)?;
        for text in page.items.into_iter().flatten().map(RawValue::get) {
            let key = Header::of(text).map_err(malformed)?.key(source);
            items.extend(decode(&key, text).map(|item| (key, item)));
        }
        next = page.metadata.r#continue.filter(|token| !token.is_empty());
        if next.is_none() {
            return Ok(Some(Listing { items, version: page.metadata.resource_version }));
        }
    }
}

type Vigil = dyn Fn(Option<&ReadError>);

pub(crate) struct Follower<S> {
    pub cluster: Rc<dyn Cluster>,
    pub source: Source,
    pub sink: S,
    /// Starts an on-demand feed, and has any feed that is waiting look again at once.
    pub poke: Rc<Notify>,
    /// Told of each failure to list, and of the first success after one.
    pub vigil: Box<Vigil>,
}

impl<S: Sink> Follower<S> {
    pub async fn run(mut self) {
        if self.source.on_demand {
            self.poke.notified().await;
        }
        let (mut failures, mut known, mut complaint) = (0, false, None);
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
                Ok(Some(Listing { items, version })) => {
                    (known, complaint) = (true, None);
                    self.sink.listed(items, Availability::Listed);
                    if self.watch(version).await {
                        failures = 0;
                    }
                }
                Ok(None) => {
                    (known, complaint, failures) = (false, None, 0);
                    self.sink.listed(BTreeMap::new(), Availability::Missing);
                    self.await_kind().await;
                    continue;
                }
                Err(error) => self.failed(&error, known, &mut complaint),
            }
            failures += 1;
            if timeout(RETRY.after(failures), self.poke.notified()).await.is_ok() {
                failures = 0;
            }
        }
    }

    fn failed(&mut self, error: &ReadError, known: bool, complaint: &mut Option<String>) {
        // A kind that was just installed is for a moment not found, or not ready.
        if matches!(error.code, Some(404 | 410 | 429)) {
            return tracing::debug!(kind = self.source.kind, %error, "cannot list just now");
        }
        metrics::counter!("peerkeeper_errors_total").increment(1);
        let message = printable(&error.message);
        if complaint.replace(message.clone()).as_ref() != Some(&message) {
            tracing::error!(kind = self.source.kind, error = message, "cannot list; trying again until it works");
            // What was listed once stays the best that is known.
            if !known {
                self.sink.unknown(if error.code == Some(403) {
                    Availability::Forbidden
                } else {
                    Availability::Failing(message)
                });
            }
        }
    }

    async fn await_kind(&self) {
        tracing::info!(kind = self.source.kind, "not served; waiting for it");
        for attempt in 1.. {
            let poked = timeout(RETRY.after(attempt), self.poke.notified()).await.is_ok();
            if poked || in_time(self.cluster.serves(&self.source)).await.is_ok_and(|served| served) {
                return;
            }
        }
    }

    /// Follows changes until a new list is needed. Returns whether the watch worked for a while.
    async fn watch(&mut self, mut version: String) -> bool {
        let began = Instant::now();
        loop {
            let (opened, from) = (Instant::now(), version.clone());
            let end = match timeout(WATCH + WATCH_GRACE, self.drain(&from, &mut version)).await {
                Ok(Ok(())) if opened.elapsed() + WATCH_GRACE >= WATCH => continue,
                Ok(Ok(())) => "the server ended it early".into(),
                Ok(Err(error)) => printable(&error.message),
                Err(_) => "it fell silent".into(),
            };
            tracing::info!(kind = self.source.kind, why = end, "a watch ended; listing again");
            return version != from || began.elapsed() > Duration::from_secs(2);
        }
    }

    async fn drain(&mut self, from: &str, version: &mut String) -> Result<(), ReadError> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let mut lines = self.cluster.watch(&self.source, from, WATCH);
        while let Some(line) = lines.next().await {
            let line = line?;
            let event: Event = serde_json::from_str(&line).map_err(malformed)?;
            let text = event.object.get();
            if event.r#type == "ERROR" {
                return Err(ReadError { code: None, message: text.to_owned() });
            }
            let header = Header::of(text).map_err(malformed)?;
            header.resource_version().clone_into(version);
            if event.r#type != "BOOKMARK" {
                let (key, deleted) = (header.key(&self.source), event.r#type == "DELETED");
                match self.sink.decode(text) {
                    Err(why) if !deleted => undecodable(&key, &why),
                    item => self.sink.changed(key, item.ok().flatten(), deleted),
                }
            }
        }
        Ok(())
    }
}
