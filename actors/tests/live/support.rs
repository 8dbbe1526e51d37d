//! The model of the API server, served to the live runtime without a socket.

use std::{cell::RefCell, rc::Rc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, ready},
    stream::{self, LocalBoxStream},
};
use peerkeeper_actors::{Cluster, ReadError, now};
use peerkeeper_protocol::{
    model::World,
    object::{ObjectKey, Reply, Request},
    runtime::Source,
};
use serde_json::{Value, json};

/// Its watches stay open and show nothing, so an owner learns only from lists and replies.
#[derive(Clone, Default)]
pub struct FakeCluster {
    pub world: Rc<RefCell<World>>,
    pub fails_lists: bool,
    /// Each open watch holds a weak reference.
    watch_token: Rc<()>,
}

impl FakeCluster {
    pub fn put(&self, key: &ObjectKey, content: &Value) {
        self.world.borrow_mut().api.put(key, content, now());
    }

    pub fn has(&self, key: &ObjectKey) -> bool {
        self.world.borrow().api.objects.contains_key(key)
    }

    pub fn open_watches(&self) -> usize {
        Rc::weak_count(&self.watch_token)
    }
}

impl Cluster for FakeCluster {
    fn manager(&self) -> &str {
        "test"
    }

    fn call<'a>(
        &'a self,
        _: &'a Source,
        key: &'a ObjectKey,
        request: &'a Request,
    ) -> LocalBoxFuture<'a, Reply> {
        async move { self.world.borrow_mut().call(key, request) }.boxed_local()
    }

    fn list<'a>(
        &'a self,
        source: &'a Source,
        _: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Result<String, ReadError>> {
        if self.fails_lists {
            let (code, message) = (Some(500), "broken".into());
            return ready(Err(ReadError { code, message })).boxed_local();
        }
        let api = &self.world.borrow().api;
        let items: Vec<_> = api
            .objects_of(source.kind)
            .map(|(key, object)| object.encode(key))
            .collect();
        let list =
            json!({"metadata": {"resourceVersion": api.version.to_string()}, "items": items});
        ready(Ok(list.to_string())).boxed_local()
    }

    fn watch<'a>(
        &'a self,
        _: &'a Source,
        _: &'a str,
        _: Duration,
    ) -> LocalBoxStream<'a, Result<String, ReadError>> {
        let token = Rc::downgrade(&self.watch_token);
        stream::pending()
            .inspect(move |_| _ = token.upgrade())
            .boxed_local()
    }

    fn serves<'a>(&'a self, _: &'a Source) -> LocalBoxFuture<'a, Result<bool, ReadError>> {
        ready(Ok(true)).boxed_local()
    }
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    assert!(
        tokio::time::timeout(Duration::from_secs(20), waiting)
            .await
            .is_ok(),
        "waited in vain until {what}"
    );
}

/// Lets the actors handle what is in their mailboxes, and what that leads to.
pub async fn drain_mailboxes() {
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
}
