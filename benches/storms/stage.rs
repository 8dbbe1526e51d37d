//! The model of the API server and of EC2, served to the real actors without a socket.

use std::{
    cell::{Cell, RefCell, RefMut},
    collections::BTreeMap,
    fmt,
    rc::Rc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{Sender, channel},
    future::{LocalBoxFuture, ready},
    stream::LocalBoxStream,
};
use peerkeeper_actors::{Cluster, ReadError, now, operator::Cloud};
use peerkeeper_protocol::{
    cloud::{
        CloudError, CredentialSource, Provider, Written,
        aws::{Page, Query, Region, Write},
        rest,
    },
    cluster::{ADVERTISEMENTS, CUDNS},
    model::{Change, World},
    object::{ObjectKey, Reply, Request, Sighting},
    runtime::Source,
};
use serde_json::{Value, json};

/// More than any storm here leaves unread.
const WATCH_BUFFER: usize = 100_000;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub writes: usize,
    pub conflicts: usize,
    pub aws_calls: usize,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} writes, {} conflicts, {} AWS calls",
            self.writes, self.conflicts, self.aws_calls
        )
    }
}

#[derive(Clone, Default)]
pub struct Stage(Rc<Inner>);

#[derive(Default)]
struct Inner {
    world: RefCell<World>,
    watches: RefCell<BTreeMap<String, Sender<String>>>,
    cost: Cell<Cost>,
    /// Grows with every call and every event that is read.
    activity: Cell<u64>,
}

impl Stage {
    pub fn world(&self) -> RefMut<'_, World> {
        self.0.world.borrow_mut()
    }

    /// What has been spent since this was last asked.
    pub fn take_cost(&self) -> Cost {
        self.0.cost.take()
    }

    pub fn put(&self, key: &ObjectKey, content: &Value) {
        self.world().api.put(key, content, now());
        self.publish();
    }

    pub fn put_status(&self, key: &ObjectKey, change: impl FnOnce(&mut Value)) {
        self.world().api.edit(key, |object| {
            let mut status = object.status.value();
            change(&mut status);
            object.status = status.into();
        });
        self.publish();
    }

    pub fn is_watched(&self, source: &Source) -> bool {
        self.0
            .watches
            .borrow()
            .get(source.kind)
            .is_some_and(|watch| !watch.is_closed())
    }

    pub fn status(&self, key: &ObjectKey) -> Value {
        self.world()
            .api
            .objects
            .get(key)
            .map(|object| object.status.value())
            .unwrap_or_default()
    }

    fn publish(&self) {
        for change in self.world().api.take_changes() {
            let (kind, key, object) = match &change {
                Change::Object(key, Sighting::Changed(object)) => ("MODIFIED", key, object),
                Change::Object(key, Sighting::Deleted(object)) => ("DELETED", key, object),
                _ => continue,
            };
            if let Some(watch) = self.0.watches.borrow_mut().get_mut(key.kind()) {
                let sent =
                    watch.try_send(json!({"type": kind, "object": object.encode(key)}).to_string());
                // A watch that has outlived its deadline is gone, and a new list makes up for it.
                assert!(sent.is_ok() || watch.is_closed());
            }
        }
    }

    fn spend(&self, spend: impl FnOnce(&mut Cost)) {
        let mut cost = self.0.cost.get();
        spend(&mut cost);
        self.0.cost.set(cost);
        self.0.activity.update(|activity| activity + 1);
    }

    /// Runs the actors until they have nothing left to do but wait for a timer.
    pub async fn settle(&self) {
        let mut idle = 0;
        while idle < 16 {
            let before = self.0.activity.get();
            tokio::task::yield_now().await;
            idle = if self.0.activity.get() == before {
                idle + 1
            } else {
                0
            };
        }
    }

    pub async fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let began = Instant::now();
        self.settle().await;
        while !holds() {
            assert!(began.elapsed() < Duration::from_secs(900), "never: {what}");
            self.settle().await;
        }
    }
}

impl Cluster for Stage {
    fn manager(&self) -> &str {
        "bench"
    }

    fn call<'a>(
        &'a self,
        source: &'a Source,
        key: &'a ObjectKey,
        request: &'a Request,
    ) -> LocalBoxFuture<'a, Reply> {
        let reply = self.world().call(key, request);
        self.spend(|cost| {
            cost.writes += usize::from(*request != Request::Read);
            cost.conflicts += usize::from(reply == Reply::Conflict);
        });
        self.publish();
        // OVN accepts everything at once.
        for (_, verdict) in [(CUDNS, "NetworkCreated"), (ADVERTISEMENTS, "Accepted")]
            .iter()
            .filter(|(of, _)| of.kind == source.kind)
        {
            self.put_status(key, |status| {
                *status = json!({"conditions": [{"type": verdict, "status": "True"}]})
            });
        }
        // A real reply takes at least one turn of the loop.
        tokio::task::yield_now().map(|()| reply).boxed_local()
    }

    fn list<'a>(
        &'a self,
        source: &'a Source,
        _: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Result<String, ReadError>> {
        self.spend(|_| {});
        let world = self.world();
        let items: Vec<_> = world
            .api
            .objects_of(source.kind)
            .map(|(key, object)| object.encode(key).to_string())
            .collect();
        let list = format!(
            r#"{{"metadata": {{"resourceVersion": "{}"}}, "items": [{}]}}"#,
            world.api.version,
            items.join(",")
        );
        ready(if world.api.unlisted.contains_key(source.kind) {
            Err(ReadError {
                code: Some(404),
                message: String::new(),
            })
        } else {
            Ok(list)
        })
        .boxed_local()
    }

    fn watch<'a>(
        &'a self,
        source: &'a Source,
        _: &'a str,
        _: Duration,
    ) -> LocalBoxStream<'a, Result<String, ReadError>> {
        let (sender, events) = channel(WATCH_BUFFER);
        self.0
            .watches
            .borrow_mut()
            .insert(source.kind.into(), sender);
        events.inspect(|_| self.spend(|_| {})).map(Ok).boxed_local()
    }

    fn serves<'a>(&'a self, source: &'a Source) -> LocalBoxFuture<'a, Result<bool, ReadError>> {
        ready(Ok(!self.world().api.unlisted.contains_key(source.kind))).boxed_local()
    }
}

impl Cloud for Stage {
    async fn read_ec2(
        &self,
        _: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        self.0.cost.update(|cost| Cost {
            aws_calls: cost.aws_calls + 1,
            ..cost
        });
        self.world().ec2.read(query, token, now())
    }

    async fn write_ec2(&self, _: &Region, write: &Write) -> Written {
        self.spend(|cost| cost.aws_calls += 1);
        self.world().ec2.write(write, now())
    }

    async fn send(&self, request: &rest::Request) -> Result<rest::Response, CloudError> {
        self.world().rest.send(request, now())
    }

    fn credentials(&self, _: Provider) -> CredentialSource {
        CredentialSource::Ambient
    }
}
