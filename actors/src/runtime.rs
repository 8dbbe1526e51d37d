//! Owners, their pools and the feeds, for any kinds of object.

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
    runtime::{Course, Feed, Observed, Outages, Pool, PoolEvent, Source},
};
use tokio::{
    sync::{Notify, watch},
    task::{AbortHandle, spawn_local},
    time::timeout,
};

use crate::{
    Cluster, Fence, Journal, ReadError, Registry,
    cluster::DEADLINE,
    feed::{Follower, Sink},
    now,
    sinks::{Facts, Owned, Owners},
};

/// Gives each object of the kinds that it owns one writer, and feeds machines with what they need to see.
///
/// **Guarantees** those of [`Owner`] and [`Pool`], a deadline on every call, and no write once the [`Fence`] has
/// lapsed. **Assumes** that it is used on one thread, within a tokio `LocalSet`.
#[derive(Clone)]
pub struct Runtime(Rc<Inner>);

struct Inner {
    cluster: Rc<dyn Cluster>,
    fence: Fence,
    owners: Registry<Owner>,
    pools: Registry<Pool>,
    owned: RefCell<BTreeMap<&'static str, Owned>>,
    feeds: RefCell<Vec<RunningFeed>>,
    outages: RefCell<Outages>,
    stopping: Cell<bool>,
    in_flight: watch::Sender<usize>,
}

/// A kind may have several.
struct RunningFeed {
    kind: &'static str,
    poke: Rc<Notify>,
    task: AbortHandle,
}

impl Runtime {
    /// A runtime that follows nothing yet.
    pub fn new(cluster: impl Cluster, journal: &Journal, fence: Fence) -> Self {
        Self(Rc::new_cyclic(|inner: &Weak<Inner>| {
            let (for_owners, for_pools) = (inner.clone(), inner.clone());
            let obey = move |_: &_, key: &_, command| {
                if let Some(inner) = for_owners.upgrade() {
                    Self(inner).obey(key, command);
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
                owners: Registry::new(journal, |key: &ObjectKey| Owner::new(key.clone()), obey),
                pools: Registry::new(journal, |_| Pool::default(), grant),
                owned: RefCell::default(),
                feeds: RefCell::default(),
                outages: RefCell::default(),
                stopping: Cell::new(false),
                in_flight: watch::Sender::new(0),
            }
        }))
    }

    /// Gives every object of `source` an owner. `listener` is to pass the news on to each contributor's ledger.
    pub fn own(&self, source: Source, listener: impl Fn(News) + 'static) {
        let owned = Owned {
            source,
            listener: Rc::new(listener),
        };
        self.0.owned.borrow_mut().insert(source.kind, owned.clone());
        self.follow(
            source,
            Owners {
                owned,
                owners: self.0.owners.clone(),
                manager: self.0.cluster.manager().to_owned(),
            },
        );
    }

    /// Follows objects that are only read. `reduce` turns an object's JSON into the facts that matter, or into `None`
    /// if none does, and `listener` hears only of changes in those.
    pub fn observe<T: Clone + PartialEq + 'static>(
        &self,
        source: Source,
        reduce: fn(&str) -> serde_json::Result<Option<T>>,
        listener: impl Fn(Observed<T>) + 'static,
    ) {
        self.follow(
            source,
            Facts {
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
        if self
            .0
            .owners
            .post(key, OwnerEvent::Wished(contributor.clone(), contribution))
        {
            counter!("peerkeeper_wishes_coalesced_total").increment(1);
        }
    }

    /// Starts the feed of an on-demand kind, or has a feed whose kind is missing look again and say what it finds.
    pub fn watch(&self, kind: &str) {
        self.0.poke(kind);
    }

    /// Whether the API server has long been turning our credentials or its certificate away, which a restart might mend.
    /// No other failure to observe is one that it could.
    pub fn is_locked_out(&self) -> bool {
        self.0.outages.borrow().is_locked_out(now())
    }

    /// Starts no more calls, and waits for those in flight.
    pub async fn stop(&self) {
        self.0.stopping.set(true);
        for feed in self.0.feeds.take() {
            feed.task.abort();
        }
        let _ = self
            .0
            .in_flight
            .subscribe()
            .wait_for(|calls| *calls == 0)
            .await;
        self.0.owned.take();
    }

    /// Runs a call under the fence, and hands on its outcome. That is `None` if the fence cut the call short.
    pub(crate) fn fenced<T: 'static>(
        &self,
        call: impl Future<Output = T> + 'static,
        then: impl FnOnce(Option<T>) + 'static,
    ) {
        if self.0.stopping.get() {
            return;
        }
        let inner = self.0.clone();
        inner.in_flight.send_modify(|calls| *calls += 1);
        spawn_local(async move {
            then(inner.fence.guard(call).await);
            inner.in_flight.send_modify(|calls| *calls -= 1);
        });
    }

    pub(crate) fn call(
        &self,
        source: Source,
        key: ObjectKey,
        request: Request,
        then: impl FnOnce(Reply) + 'static,
    ) {
        let cluster = self.0.cluster.clone();
        let call = async move {
            let reply = timeout(DEADLINE, cluster.call(&source, &key, &request))
                .await
                .unwrap_or_else(|_| Reply::Failed("no answer in time".into()));
            record(&source, &key, &request, &reply);
            reply
        };
        // An owner makes no other call until this one is answered, and the fence may open again.
        self.fenced(call, |reply| {
            then(reply.unwrap_or_else(|| Reply::Failed("this process may not write".into())))
        });
    }

    fn follow(&self, source: Source, sink: impl Sink + 'static) {
        let (poke, inner) = (Rc::new(Notify::new()), Rc::downgrade(&self.0));
        let vigil = move |error: Option<&ReadError>| {
            if let Some(inner) = inner.upgrade() {
                inner.listed(source.kind, error);
            }
        };
        let follower = Follower {
            cluster: self.0.cluster.clone(),
            source,
            sink,
            course: Course::default(),
            poke: poke.clone(),
            vigil: Box::new(vigil),
        };
        let task = spawn_local(follower.run()).abort_handle();
        self.0.feeds.borrow_mut().push(RunningFeed {
            kind: source.kind,
            poke,
            task,
        });
    }

    fn obey(&self, key: &ObjectKey, command: OwnerCommand) {
        let owned = self.0.owned.borrow().get(key.kind()).cloned();
        let pool = |event| _ = self.0.pools.post(&Kind::from(key.kind()), event);
        match (command, owned) {
            (OwnerCommand::Ask(lane), _) => pool(PoolEvent::Ask(key.clone(), lane)),
            (OwnerCommand::Done, _) => pool(PoolEvent::Done(key.clone())),
            (OwnerCommand::Call { request, waited }, Some(owned)) => {
                if request != Request::Read {
                    metrics::histogram!("peerkeeper_event_to_write_seconds").record(waited);
                }
                let (owners, owner) = (self.0.owners.clone(), key.clone());
                self.call(owned.source, key.clone(), request, move |reply| {
                    owners.post(&owner, OwnerEvent::Replied(reply));
                });
            }
            (OwnerCommand::Report(report), Some(owned)) => (owned.listener)(News::Report(report)),
            (OwnerCommand::Complain(trouble), _) => complain(key, &trouble),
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
    fn poke(&self, kind: &str) {
        for feed in self.feeds.borrow().iter().filter(|feed| feed.kind == kind) {
            feed.poke.notify_one();
        }
    }

    fn listed(&self, kind: &'static str, error: Option<&ReadError>) {
        let mut outages = self.outages.borrow_mut();
        match error {
            Some(error) => outages.failed(kind, error, now()),
            None => {
                for other in outages.worked(kind) {
                    self.poke(other);
                }
            }
        }
        metrics::gauge!("peerkeeper_feeds_failing").set(outages.count() as f64);
    }
}

fn record(source: &Source, key: &ObjectKey, request: &Request, reply: &Reply) {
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

fn complain(key: &ObjectKey, trouble: &Trouble) {
    if trouble.is_rejection() {
        tracing::warn!(object = %key, code = trouble.code, why = trouble.message, "the API server refuses a write");
    } else {
        counter!("peerkeeper_errors_total").increment(1);
        tracing::error!(object = %key, code = trouble.code, why = trouble.message, "a call to the API server failed");
    }
}
