//! Connects owners, pools and feeds to the API server, for any kind of object.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::{Rc, Weak},
};

use metrics::counter;
use peerkeeper_protocol::{
    object::{
        Contribution, Contributor, Kind, News, ObjectKey, Owner, OwnerCommand, OwnerEvent, Reply,
        Request, Trouble,
    },
    runtime::{Feed, Observed, Outages, Pool, PoolEvent, Source, WatchPolicy},
};
use tokio::{
    sync::{Notify, watch},
    task::{AbortHandle, spawn_local},
    time::{sleep, timeout},
};

use crate::{
    Cluster, Fence, Journal, ReadError, Registry,
    cluster::DEADLINE,
    feed::{FeedTask, Sink},
    now,
    sinks::{FactSink, OwnedKind, OwnerSink},
};

/// Runs one [`Owner`] for each object of the owned kinds, and delivers cluster changes to machines.
///
/// **Guarantees** what [`Owner`] and [`Pool`] do, a timeout on every call, and no write once the
/// [`Fence`] has expired. **Assumes** that it is used on one thread, within a tokio `LocalSet`.
#[derive(Clone)]
pub struct Runtime(Rc<Inner>);

struct Inner {
    cluster: Rc<dyn Cluster>,
    fence: Fence,
    owners: Registry<Owner>,
    pools: Registry<Pool>,
    owned: RefCell<BTreeMap<&'static str, OwnedKind>>,
    feeds: RefCell<Vec<RunningFeed>>,
    outages: RefCell<Outages>,
    stopping: Cell<bool>,
    in_flight: watch::Sender<usize>,
}

/// One kind may have several feeds.
struct RunningFeed {
    kind: &'static str,
    is_wanted: watch::Sender<bool>,
    wake: Rc<Notify>,
    task: AbortHandle,
}

impl Runtime {
    /// A runtime that watches nothing yet.
    pub fn new(cluster: impl Cluster, journal: &Journal, fence: Fence) -> Self {
        Self(Rc::new_cyclic(|inner: &Weak<Inner>| {
            let for_owners = inner.clone();
            let for_pools = inner.clone();
            let execute = move |_: &_, key: &_, command| {
                if let Some(inner) = for_owners.upgrade() {
                    Self(inner).execute(key, command);
                }
            };
            let grant = move |_: &_, _: &_, key| {
                if let Some(inner) = for_pools.upgrade() {
                    inner.owners.post(&key, OwnerEvent::Turn);
                }
            };
            Inner {
                cluster: Rc::new(cluster),
                fence,
                owners: Registry::new(journal, |key: &ObjectKey| Owner::new(key.clone()), execute),
                pools: Registry::new(journal, |_| Pool::default(), grant),
                owned: RefCell::default(),
                feeds: RefCell::default(),
                outages: RefCell::default(),
                stopping: Cell::new(false),
                in_flight: watch::Sender::new(0),
            }
        }))
    }

    /// Gives every object of `source` an owner. `listener` must pass the news on to each
    /// contributor's ledger.
    pub fn own(&self, source: Source, listener: impl Fn(News) + 'static) {
        let owned = OwnedKind {
            source,
            listener: Rc::new(listener),
        };
        self.0.owned.borrow_mut().insert(source.kind, owned.clone());
        self.start_feed(
            source,
            OwnerSink {
                owned,
                owners: self.0.owners.clone(),
                cluster: self.0.cluster.clone(),
            },
        );
    }

    /// Watches objects that are only read. `reduce` extracts the relevant facts from an object's
    /// JSON, or returns `None` to ignore the object. `listener` is called only when those facts
    /// change.
    pub fn observe<T: Clone + PartialEq + 'static>(
        &self,
        source: Source,
        reduce: fn(&str) -> serde_json::Result<Option<T>>,
        listener: impl Fn(Observed<T>) + 'static,
    ) {
        self.start_feed(
            source,
            FactSink {
                kind: source.kind.into(),
                reduce,
                feed: Feed::default(),
                listener: Box::new(listener),
            },
        );
    }

    /// Hands the owner of `key` a wish that was drained from a contributor's ledger.
    pub fn wish(
        &self,
        contributor: &Contributor,
        key: &ObjectKey,
        contribution: Option<Contribution>,
    ) {
        let event = OwnerEvent::Wished(contributor.clone(), contribution);
        let replaced_earlier_wish = self.0.owners.post(key, event);
        if replaced_earlier_wish {
            counter!("peerkeeper_wishes_coalesced_total").increment(1);
        }
    }

    /// Starts the feed of an on-demand kind. If the kind was not served, its feed checks again now
    /// and reports the result.
    pub fn watch(&self, kind: &str) {
        for feed in self
            .0
            .feeds
            .borrow()
            .iter()
            .filter(|feed| feed.kind == kind)
        {
            if feed.is_wanted.send_replace(true) {
                feed.wake.notify_one();
            }
        }
    }

    /// Stops the feed of an observed kind until [`Self::watch`] starts it again. Its listener hears
    /// that every fact is gone, and that the kind is unknown.
    pub(crate) fn unwatch(&self, kind: &str) {
        for feed in self
            .0
            .feeds
            .borrow()
            .iter()
            .filter(|feed| feed.kind == kind)
        {
            feed.is_wanted.send_replace(false);
        }
    }

    /// Whether the API server has been rejecting our credentials, or we its certificate, for a long
    /// time. This is the only read failure that a restart might fix.
    pub fn is_locked_out(&self) -> bool {
        self.0.outages.borrow().is_locked_out(now())
    }

    /// Starts no more calls, and waits for those in flight.
    pub async fn stop(&self) {
        self.0.stopping.set(true);
        for feed in self.0.feeds.take() {
            feed.task.abort();
        }
        let mut in_flight = self.0.in_flight.subscribe();
        let _ = in_flight.wait_for(|calls| *calls == 0).await;
        self.0.owned.take();
    }

    /// Runs a call under the fence, and passes its result to `on_done`. The result is `None` if the
    /// fence cancelled the call.
    pub(crate) fn fenced<T: 'static>(
        &self,
        call: impl Future<Output = T> + 'static,
        on_done: impl FnOnce(Option<T>) + 'static,
    ) {
        if self.0.stopping.get() {
            return;
        }
        let inner = self.0.clone();
        inner.in_flight.send_modify(|calls| *calls += 1);
        spawn_local(async move {
            on_done(inner.fence.guard(call).await);
            inner.in_flight.send_modify(|calls| *calls -= 1);
        });
    }

    pub(crate) fn call(
        &self,
        source: Source,
        key: ObjectKey,
        request: Request,
        on_done: impl FnOnce(Reply) + 'static,
    ) {
        let cluster = self.0.cluster.clone();
        let call = async move {
            if !cluster.retry_after(&source).is_zero() {
                let message = "the API server has asked us to wait".into();
                return Reply::Refused { code: 429, message };
            }
            let reply = timeout(DEADLINE, cluster.call(&source, &key, &request))
                .await
                .unwrap_or_else(|_| Reply::Failed("no answer in time".into()));
            record_write(&source, &key, &request, &reply);
            reply
        };
        // A cancelled call still needs a reply. The fence may open again, and an owner makes no
        // other call until this one is answered.
        let cluster = self.0.cluster.clone();
        self.fenced(call, move |reply| {
            let reply = reply.unwrap_or_else(|| Reply::Failed("this process may not write".into()));
            let wait = cluster.retry_after(&source);
            if wait.is_zero() || !matches!(reply, Reply::Refused { .. } | Reply::Failed(_)) {
                return on_done(reply);
            }
            // The reply is held back, and not the retry, so that the caller then decides afresh.
            spawn_local(async move {
                sleep(wait).await;
                on_done(reply);
            });
        });
    }

    fn start_feed(&self, source: Source, sink: impl Sink + 'static) {
        let wake = Rc::new(Notify::new());
        let is_wanted = watch::Sender::new(!source.on_demand);
        let inner = Rc::downgrade(&self.0);
        let on_list_result = move |error: Option<&ReadError>| {
            if let Some(inner) = inner.upgrade() {
                inner.track_outage(source.kind, error);
            }
        };
        let feed = FeedTask {
            cluster: self.0.cluster.clone(),
            source,
            sink,
            policy: WatchPolicy::default(),
            is_wanted: is_wanted.clone(),
            wake: wake.clone(),
            on_list_result: Box::new(on_list_result),
        };
        let task = spawn_local(feed.run()).abort_handle();
        self.0.feeds.borrow_mut().push(RunningFeed {
            kind: source.kind,
            is_wanted,
            wake,
            task,
        });
    }

    fn execute(&self, key: &ObjectKey, command: OwnerCommand) {
        let owned = self.0.owned.borrow().get(key.kind()).cloned();
        let pool = |event| _ = self.0.pools.post(&Kind::from(key.kind()), event);
        match (command, owned) {
            (OwnerCommand::Ask(lane), _) => pool(PoolEvent::Ask(key.clone(), lane)),
            (OwnerCommand::Done, _) => pool(PoolEvent::Done(key.clone())),
            (OwnerCommand::Call { request, waited }, Some(owned)) => {
                if request != Request::Read {
                    metrics::histogram!("peerkeeper_event_to_write_seconds").record(waited);
                }
                let owners = self.0.owners.clone();
                let owner = key.clone();
                self.call(owned.source, key.clone(), request, move |reply| {
                    owners.post(&owner, OwnerEvent::Replied(reply));
                });
            }
            (OwnerCommand::Report(report), Some(owned)) => (owned.listener)(News::Report(report)),
            (OwnerCommand::Complain(trouble), _) => log_failure(key, &trouble),
            (OwnerCommand::Avoided, _) => counter!("peerkeeper_writes_avoided_total").increment(1),
            (OwnerCommand::Call { .. }, None) if self.0.stopping.get() => {}
            (OwnerCommand::Call { .. }, None) => {
                self.0.owners.post(
                    key,
                    OwnerEvent::Replied(Reply::Failed("its kind is not owned".into())),
                );
            }
            (OwnerCommand::Report(_), None) => {}
        }
    }
}

impl Inner {
    fn wake(&self, kind: &str) {
        for feed in self.feeds.borrow().iter().filter(|feed| feed.kind == kind) {
            feed.wake.notify_one();
        }
    }

    fn track_outage(&self, kind: &'static str, error: Option<&ReadError>) {
        let mut outages = self.outages.borrow_mut();
        let before = outages.count() as f64;
        match error {
            Some(error) => outages.failed(kind, error, now()),
            None => {
                for other in outages.recovered(kind) {
                    self.wake(other);
                }
            }
        }
        // A process has several runtimes, and they share the gauge.
        metrics::gauge!("peerkeeper_feeds_failing").increment(outages.count() as f64 - before);
    }
}

fn record_write(source: &Source, key: &ObjectKey, request: &Request, reply: &Reply) {
    let outcome = match reply {
        Reply::Object(_) | Reply::Deleted => "ok",
        Reply::Conflict => "conflict",
        Reply::Gone => "gone",
        Reply::Refused { .. } => "refused",
        Reply::Failed(_) => "failed",
    };
    match request {
        Request::Read => return,
        Request::Create(_) if source.kind != "Event" => {
            tracing::info!(object = %key, outcome, "create")
        }
        Request::Merge(_) => tracing::info!(object = %key, outcome, "update"),
        Request::Delete(_) => tracing::info!(object = %key, outcome, "delete"),
        _ => tracing::debug!(object = %key, outcome, ?request, "write"),
    }
    counter!("peerkeeper_writes_total", "kind" => source.kind, "outcome" => outcome).increment(1);
    if *reply == Reply::Conflict {
        counter!("peerkeeper_write_conflicts_total").increment(1);
    }
}

fn log_failure(key: &ObjectKey, trouble: &Trouble) {
    if trouble.is_rejection() {
        tracing::warn!(
            object = %key,
            code = trouble.code,
            why = trouble.message,
            "the API server refuses a write"
        );
    } else {
        counter!("peerkeeper_errors_total").increment(1);
        tracing::error!(
            object = %key,
            code = trouble.code,
            why = trouble.message,
            "a call to the API server failed"
        );
    }
}
