//! Runs a feed: lists a kind, then watches it. [`WatchPolicy`] decides when to list again.

use std::{collections::BTreeMap, rc::Rc, time::Instant};

use futures::StreamExt;
use peerkeeper_protocol::{
    object::{Header, ObjectKey},
    printable,
    runtime::{AfterWatch, Availability, ListFailure, Source, Versions, WatchPolicy},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::{Cluster, ReadError, cluster::DEADLINE, now};

/// Far more than any cluster has of one kind. It ends a list whose pages never would.
const MOST_PAGES: usize = 5000;

/// Where a feed's objects go.
pub(crate) trait Sink {
    type Item;

    /// Returns `Ok(None)` for an object that should be ignored.
    fn decode(&self, text: &str) -> Result<Option<Self::Item>, String>;

    /// The value to keep for an object that cannot be decoded, so that it does not look deleted.
    fn last_known(&self, _key: &ObjectKey) -> Option<Self::Item> {
        None
    }

    fn listed(&mut self, items: BTreeMap<ObjectKey, Self::Item>, availability: Availability);

    fn list_failed(&mut self, availability: Availability);

    fn changed(&mut self, key: ObjectKey, item: Option<Self::Item>, deleted: bool);
}

pub(crate) struct Listing<T> {
    pub items: BTreeMap<ObjectKey, T>,
    position: Position,
}

/// How far a feed has got.
struct Position {
    /// The resourceVersion from which the next watch starts.
    version: String,
    seen: Versions,
    last_event_at: Instant,
}

fn malformed(error: impl ToString) -> ReadError {
    ReadError {
        code: None,
        message: format!("the reply cannot be read: {}", error.to_string()),
    }
}

async fn with_timeout<T>(call: impl Future<Output = Result<T, ReadError>>) -> Result<T, ReadError> {
    timeout(DEADLINE, call).await.unwrap_or_else(|_| {
        Err(ReadError {
            code: None,
            message: "no answer in time".into(),
        })
    })
}

fn log_undecodable(key: &ObjectKey, why: &str) {
    tracing::warn!(
        object = %key,
        why,
        "an object cannot be decoded, and stays as it was last seen"
    );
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
    let mut items = BTreeMap::new();
    let mut seen = Versions::default();
    let mut next: Option<String> = None;
    for _ in 0..MOST_PAGES {
        let text = match with_timeout(cluster.list(source, next.as_deref())).await {
            // RBAC is checked first, so a kind that is not installed can also give a 403.
            Err(ReadError {
                code: Some(403 | 404),
                ..
            }) if !with_timeout(cluster.serves(source)).await? => return Ok(None),
            reply => reply?,
        };
        let page: Page = serde_json::from_str(&text).map_err(malformed)?;
        for text in page.items.into_iter().flatten().map(RawValue::get) {
            let header = Header::of(text).map_err(malformed)?;
            let key = header.key(source);
            seen.put(&key, Some(header.resource_version()));
            if let Some(item) = decode(&key, text) {
                items.insert(key, item);
            }
        }
        next = page.metadata.r#continue.filter(|token| !token.is_empty());
        if next.is_none() {
            let position = Position {
                version: page.metadata.resource_version,
                seen,
                last_event_at: Instant::now(),
            };
            return Ok(Some(Listing { items, position }));
        }
    }
    Err(malformed("its pages do not end"))
}

type ListCallback = dyn Fn(Option<&ReadError>);

/// The task that keeps one feed running.
pub(crate) struct FeedTask<S> {
    pub cluster: Rc<dyn Cluster>,
    pub source: Source,
    pub sink: S,
    pub policy: WatchPolicy,
    /// Whether the feed is to run. Only an on-demand feed's is ever false.
    pub is_wanted: watch::Sender<bool>,
    /// Makes a waiting feed retry at once.
    pub wake: Rc<Notify>,
    /// Called after each list, with its error if it failed.
    pub on_list_result: Box<ListCallback>,
}

impl<S: Sink> FeedTask<S> {
    pub async fn run(mut self) {
        let mut is_wanted = self.is_wanted.subscribe();
        while is_wanted.wait_for(|is_wanted| *is_wanted).await.is_ok() {
            tokio::select! {
                () = self.follow() => {}
                _ = is_wanted.wait_for(|is_wanted| !is_wanted) => {}
            }
            self.sink.listed(BTreeMap::new(), Availability::Unknown);
            (self.on_list_result)(None);
        }
    }

    async fn follow(&mut self) {
        loop {
            sleep(self.cluster.retry_after(&self.source)).await;
            let decode = |key: &ObjectKey, text: &str| {
                self.sink.decode(text).unwrap_or_else(|why| {
                    log_undecodable(key, &why);
                    self.sink.last_known(key)
                })
            };
            let listing = list(&*self.cluster, &self.source, decode).await;
            (self.on_list_result)(listing.as_ref().err());
            match listing {
                Ok(Some(Listing { items, position })) => {
                    self.policy.listed();
                    self.sink.listed(items, Availability::Listed);
                    let began = Instant::now();
                    let saw_event = self.watch(position).await;
                    self.policy.watched(began.elapsed(), saw_event);
                }
                Ok(None) => {
                    self.policy.missing();
                    self.sink.listed(BTreeMap::new(), Availability::Missing);
                    self.await_kind().await;
                    continue;
                }
                Err(error) => self.failed(&error),
            }
            let woken = timeout(self.policy.next_delay(), self.wake.notified()).await;
            if woken.is_ok() {
                self.policy.reset_backoff();
            }
        }
    }

    fn failed(&mut self, error: &ReadError) {
        let (failure, availability) = self.policy.failed(error, now());
        if let Some(availability) = availability {
            self.sink.list_failed(availability);
        }
        if failure == ListFailure::Transient {
            return tracing::debug!(kind = self.source.kind, %error, "cannot list just now");
        }
        metrics::counter!("peerkeeper_errors_total").increment(1);
        if let ListFailure::New(message) = failure {
            tracing::error!(
                kind = self.source.kind,
                error = message,
                "cannot list; trying again until it works"
            );
        }
    }

    async fn await_kind(&self) {
        tracing::info!(
            kind = self.source.kind,
            "its CRD is not installed; waiting for it"
        );
        let mut policy = WatchPolicy::default();
        loop {
            let woken = timeout(policy.next_delay(), self.wake.notified()).await;
            if woken.is_ok() {
                return;
            }
            if let Ok(true) = with_timeout(self.cluster.serves(&self.source)).await {
                return;
            }
        }
    }

    /// Follows changes until a new list is needed. Returns whether the watch showed anything.
    async fn watch(&mut self, mut position: Position) -> bool {
        let listed = position.version.clone();
        loop {
            let opened = Instant::now();
            let end =
                match timeout(self.policy.longest_watch(), self.read_events(&mut position)).await {
                    Ok(Ok(())) => {
                        let lasted = opened.elapsed();
                        let silent = position.last_event_at.elapsed();
                        match self.policy.after_watch(lasted, silent) {
                            AfterWatch::Resume => continue,
                            AfterWatch::Verify if self.verify(&mut position).await => continue,
                            AfterWatch::Verify => "a list does not bear it out".into(),
                            AfterWatch::List => "the server did not end it on time".into(),
                        }
                    }
                    Ok(Err(error)) => printable(&error.message),
                    Err(_) => "it fell silent".into(),
                };
            tracing::info!(
                kind = self.source.kind,
                why = end,
                "a watch ended; listing again"
            );
            return position.version != listed;
        }
    }

    /// Checks against a list that the watch missed nothing. It decodes no object and sends no
    /// event, so an idle operator stays idle.
    async fn verify(&self, position: &mut Position) -> bool {
        match list(&*self.cluster, &self.source, |_, _| None::<()>).await {
            Ok(Some(listing)) if listing.position.seen == position.seen => {
                *position = listing.position;
                true
            }
            _ => false,
        }
    }

    async fn read_events(&mut self, position: &mut Position) -> Result<(), ReadError> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let from = position.version.clone();
        let mut lines = self
            .cluster
            .watch(&self.source, &from, self.policy.watch_timeout);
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
            header.resource_version().clone_into(&mut position.version);
            position.last_event_at = Instant::now();
            if event.r#type != "BOOKMARK" {
                let key = header.key(&self.source);
                let deleted = event.r#type == "DELETED";
                let version = (!deleted).then(|| header.resource_version());
                position.seen.put(&key, version);
                match self.sink.decode(text) {
                    Err(why) if !deleted => log_undecodable(&key, &why),
                    item => self.sink.changed(key, item.ok().flatten(), deleted),
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
