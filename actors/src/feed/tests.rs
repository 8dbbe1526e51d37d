//! Tests of a feed against an API server whose watches have stalled.

use std::{cell::RefCell, time::Duration};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, ready},
    stream::{self, LocalBoxStream},
};
use peerkeeper_protocol::{
    object::{Reply, Request},
    runtime::{Feed, Observed},
};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::*;
use crate::sinks::FactSink;

const THINGS: Source = Source::new("v1", "Thing", "things");

/// Lists the given objects, and ends each watch on time without sending any event.
#[derive(Default)]
struct StalledCluster(RefCell<Vec<Value>>);

impl Cluster for StalledCluster {
    fn manager(&self) -> &str {
        "test"
    }

    fn call<'a>(
        &'a self,
        _: &'a Source,
        _: &'a ObjectKey,
        _: &'a Request,
    ) -> LocalBoxFuture<'a, Reply> {
        unreachable!("a feed only reads")
    }

    fn list<'a>(
        &'a self,
        _: &'a Source,
        _: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Result<String, ReadError>> {
        ready(Ok(
            json!({"metadata": {"resourceVersion": "9"}, "items": *self.0.borrow()}).to_string(),
        ))
        .boxed_local()
    }

    fn watch<'a>(
        &'a self,
        _: &'a Source,
        _: &'a str,
        duration: Duration,
    ) -> LocalBoxStream<'a, Result<String, ReadError>> {
        tokio::time::sleep(duration)
            .map(|()| stream::empty())
            .flatten_stream()
            .boxed_local()
    }

    fn serves<'a>(&'a self, _: &'a Source) -> LocalBoxFuture<'a, Result<bool, ReadError>> {
        ready(Ok(true)).boxed_local()
    }
}

fn thing(name: &str, size: impl Into<Value>) -> Value {
    let size = size.into();
    json!({"metadata": {"name": name, "resourceVersion": size.to_string()}, "size": size})
}

/// The changes that a listener receives when the objects go from `first` to `then` while the watch
/// is stalled.
async fn changes_after(first: Vec<Value>, then: Vec<Value>) -> Vec<Observed<u8>> {
    #[derive(Deserialize)]
    struct Thing {
        size: u8,
    }
    let cluster = Rc::new(StalledCluster(first.into()));
    let (sender, mut receiver) = mpsc::channel(16);
    let sink = FactSink {
        kind: THINGS.kind.into(),
        reduce: |text| serde_json::from_str(text).map(|thing: Thing| Some(thing.size)),
        feed: Feed::default(),
        listener: Box::new(move |observed| sender.try_send(observed).unwrap()),
    };
    let policy = WatchPolicy::new(Duration::from_secs(1));
    let feed = FeedTask {
        cluster: cluster.clone(),
        source: THINGS,
        sink,
        policy,
        is_wanted: tokio::sync::watch::Sender::new(true),
        wake: Rc::default(),
        on_list_result: Box::new(|_| {}),
    };
    let mut next_listing = async || {
        let mut facts = Vec::new();
        while let Some(fact @ Observed::Fact(..)) = receiver.recv().await {
            facts.push(fact);
        }
        facts
    };
    let listen = async {
        next_listing().await;
        cluster.0.replace(then);
        next_listing().await
    };
    tokio::select! {
        () = feed.run() => unreachable!("a feed never ends"),
        result = timeout(Duration::from_secs(30), listen) => result.expect("the feed stayed stale"),
    }
}

#[tokio::test]
async fn what_a_watch_kept_quiet_about_is_found_though_it_ended_on_time() {
    let changes = changes_after(
        vec![thing("grown", 1), thing("gone", 1)],
        vec![thing("grown", 2)],
    )
    .await;
    assert_eq!(
        changes,
        [
            Observed::Fact(THINGS.key("grown"), Some(2)),
            Observed::Fact(THINGS.key("gone"), None)
        ]
    );
}

#[tokio::test]
async fn an_undecodable_object_is_not_taken_as_gone_and_holds_up_no_other() {
    let changes = changes_after(
        vec![thing("bad", 1)],
        vec![thing("bad", "large"), thing("good", 1)],
    )
    .await;
    assert_eq!(changes, [Observed::Fact(THINGS.key("good"), Some(1))]);
}
