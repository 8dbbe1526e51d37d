//! The stand-ins' view of the cluster, kept by watches, and the writes that they decide on.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::{AsyncBufReadExt, TryStreamExt};
use serde_json::Value;
use tokio::sync::Notify;

use crate::sandbox::json::{items, name_of, text};
use crate::sandbox::lock;
use crate::sandbox::rest::{Rest, refusal_code};

const RELIST_EVERY: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_millis(250);

/// Objects by collection, and by name or `namespace/name`.
#[derive(Default)]
pub(super) struct Seen(BTreeMap<&'static str, BTreeMap<String, Value>>);

impl Seen {
    pub(super) fn all(&self, collection: &str) -> Vec<&Value> {
        self.0
            .get(collection)
            .map(|objects| objects.values().collect())
            .unwrap_or_default()
    }

    pub(super) fn get(&self, collection: &str, name: &str) -> Option<&Value> {
        self.0.get(collection)?.get(name)
    }
}

#[derive(Default)]
pub(super) struct Mirror {
    pub(super) seen: Mutex<Seen>,
    pub(super) changed: Notify,
}

impl Mirror {
    /// Keeps one collection up to date for good, through outages and while its CRD is missing.
    pub(super) async fn follow(self: Arc<Self>, rest: Rest, collection: &'static str) {
        loop {
            let ended = tokio::time::timeout(RELIST_EVERY, self.watch(&rest, collection)).await;
            if matches!(ended, Ok(Err(error)) if refusal_code(&error) == Some(404)) {
                self.edit(collection, BTreeMap::clear);
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn watch(&self, rest: &Rest, collection: &'static str) -> Result<()> {
        let list = rest.read(collection).await?;
        self.edit(collection, |objects| {
            objects.clear();
            for object in items(&list["items"]) {
                objects.insert(key_of(object), object.clone());
            }
        });

        let version = text(&list["metadata"]["resourceVersion"]);
        let path = format!("{collection}?watch=true&resourceVersion={version}");
        let request = http::Request::get(path).body(Vec::new())?;
        let stream = rest.client().request_stream(request).await?;
        let mut lines = pin!(stream.lines());
        while let Some(line) = lines.try_next().await? {
            let event: Value = serde_json::from_str(&line)?;
            let key = key_of(&event["object"]);
            match text(&event["type"]) {
                "ADDED" | "MODIFIED" => self.edit(collection, |objects| {
                    objects.insert(key, event["object"].clone());
                }),
                "DELETED" => self.edit(collection, |objects| {
                    objects.remove(&key);
                }),
                _ => break,
            }
        }
        Ok(())
    }

    fn edit(&self, collection: &'static str, change: impl FnOnce(&mut BTreeMap<String, Value>)) {
        change(lock(&self.seen).0.entry(collection).or_default());
        self.changed.notify_one();
    }
}

fn key_of(object: &Value) -> String {
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{namespace}/{}", name_of(object)),
        None => name_of(object).to_owned(),
    }
}

/// Each is safe to send twice, as happens when the view lags behind the first.
pub(super) enum Write {
    Apply(Value),
    Patch {
        collection: &'static str,
        name: String,
        patch: Value,
    },
    Delete {
        collection: &'static str,
        name: String,
    },
}

impl Write {
    pub(super) async fn send(self, rest: Rest) {
        // What fails is decided again, and so sent again, on the next pass.
        let _ = match self {
            Self::Apply(manifest) => rest.apply(&manifest).await.map(drop),
            Self::Patch {
                collection,
                name,
                patch,
            } => rest.patch(collection, &name, &patch).await.map(drop),
            Self::Delete { collection, name } => rest.delete(collection, &name).await,
        };
    }
}

/// The writes that turn the objects `present` into those `wanted`, compared at one JSON pointer.
pub(super) fn converge(
    collection: &'static str,
    present: &[&Value],
    wanted: Vec<Value>,
    compared: &str,
) -> Vec<Write> {
    let mut unwanted: BTreeMap<&str, &Value> = present
        .iter()
        .map(|&object| (name_of(object), object))
        .collect();
    let mut writes = Vec::new();
    for manifest in wanted {
        let old = unwanted.remove(name_of(&manifest));
        if old.is_none_or(|old| old.pointer(compared) != manifest.pointer(compared)) {
            writes.push(Write::Apply(manifest));
        }
    }
    let deletes = unwanted.into_keys().map(|name| Write::Delete {
        collection,
        name: name.to_owned(),
    });
    writes.extend(deletes);
    writes
}
