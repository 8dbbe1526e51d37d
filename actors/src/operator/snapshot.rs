//! Reads the cluster once, for the subcommands.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use peerkeeper_protocol::{
    ApiVersion,
    cluster::ALL_NAMESPACES,
    diagnosis::OperatorState,
    lease::{Holder, LEASES},
    model::ApiServer,
    object::{Object, ObjectKey},
    operator::{Input, Reading, inputs},
    printable,
    runtime::{Availability, Source},
    trace::{PODS, Search, Target},
};

use serde_json::Value;

use crate::{Cluster, ReadError, clock::now, feed};

/// An error says why the kind was not listed.
async fn list<T>(
    cluster: &dyn Cluster,
    source: &Source,
    decode: impl Fn(&ObjectKey, &str) -> Option<T>,
) -> Result<BTreeMap<ObjectKey, T>, Availability> {
    match feed::list(cluster, source, decode).await {
        Ok(Some(listing)) => Ok(listing.items),
        Ok(None) => Err(Availability::Missing),
        Err(error) if error.code == Some(403) => Err(Availability::Forbidden),
        Err(error) => Err(Availability::Failing(printable(&error.message))),
    }
}

/// Lists every kind once, as the feeds would, into a model of the API server.
pub async fn snapshot(cluster: &dyn Cluster, api: ApiVersion) -> ApiServer {
    let read = async |input: Input| {
        let source = input.source;
        let decode = |_: &ObjectKey, text: &str| match input.reading {
            Reading::Owned => Object::decode(text, &source, cluster.manager())
                .ok()
                .map(Ok),
            Reading::Facts(reduce) => reduce(text).ok().flatten().map(Err),
        };
        (source.kind, list(cluster, &source, decode).await)
    };
    let mut model = ApiServer::default();
    for (kind, listing) in futures::future::join_all(inputs(api).into_iter().map(read)).await {
        let items = listing.unwrap_or_else(|why| {
            model.unlisted.insert(kind.to_owned(), why);
            BTreeMap::new()
        });
        for (key, item) in items {
            match item {
                Ok(object) => model.import(key, Arc::new(object)),
                Err(fact) => _ = model.facts.insert(key, fact),
            }
        }
    }
    model
}

/// Every object of a kind, each after `edit`. `None` if the kind is not installed.
pub async fn list_values(
    cluster: &dyn Cluster,
    source: &Source,
    edit: fn(&mut Value),
) -> Result<Option<Vec<Value>>, ReadError> {
    let decode = |_: &ObjectKey, text: &str| {
        let mut object = serde_json::from_str(text).ok()?;
        edit(&mut object);
        Some(object)
    };
    let listing = feed::list(cluster, source, decode).await?;
    Ok(listing.map(|listing| listing.items.into_values().collect()))
}

/// It is empty if they cannot be listed, which [`snapshot`] reports.
pub async fn namespace_names(cluster: &dyn Cluster) -> BTreeSet<String> {
    let listed = list(cluster, &ALL_NAMESPACES, |_, _| Some(()))
        .await
        .unwrap_or_default();
    listed.keys().map(|key| key.name().to_owned()).collect()
}

/// Reads the Leases of our name in every namespace.
pub async fn operator_state(cluster: &dyn Cluster) -> OperatorState {
    let leases = list(cluster, &LEASES, |_, text| Holder::read(text).ok()).await;
    OperatorState::of(leases.ok().map(Vec::from_iter).as_deref(), now())
}

/// Finds the VMs and pods that answer to the target. `snapshot` has the VMs, but no pod's address.
pub async fn search(cluster: &dyn Cluster, snapshot: &ApiServer, target: Target) -> Search {
    let pods = list(cluster, &PODS, |key, text| target.matching_pod(key, text)).await;
    Search::new(
        target,
        snapshot,
        pods.map(|pods| pods.into_values().collect()),
    )
}
