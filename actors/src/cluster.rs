//! The interface through which the runtime calls the Kubernetes API server.

use std::{sync::Arc, time::Duration};

use futures::{future::LocalBoxFuture, stream::LocalBoxStream};
use peerkeeper_protocol::{
    object::{Object, ObjectKey, Reply, Request, Undecodable},
    runtime::{ReadError, Source},
};

/// The deadline of every call to the API server.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);

/// The API server. The runtime puts a deadline on every call, and does every retry.
pub trait Cluster: 'static {
    /// The field manager under which it writes.
    fn manager(&self) -> &str;

    /// One call about one object.
    fn call<'a>(
        &'a self,
        source: &'a Source,
        key: &'a ObjectKey,
        request: &'a Request,
    ) -> LocalBoxFuture<'a, Reply>;

    /// The JSON of one page of a consistent list.
    fn list<'a>(
        &'a self,
        source: &'a Source,
        page: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Result<String, ReadError>>;

    /// The JSON of each watch event after `version`. The server is asked to end the stream after
    /// `duration`.
    fn watch<'a>(
        &'a self,
        source: &'a Source,
        version: &'a str,
        duration: Duration,
    ) -> LocalBoxStream<'a, Result<String, ReadError>>;

    /// Whether the kind is served at all. Unlike a list, this needs no RBAC permission.
    fn serves<'a>(&'a self, source: &'a Source) -> LocalBoxFuture<'a, Result<bool, ReadError>>;

    /// Decodes an owned object from a list or a watch.
    fn decode(&self, text: &str, source: &Source) -> Result<Arc<Object>, Undecodable> {
        Object::decode(text, source, self.manager()).map(Arc::new)
    }

    /// What is left of the wait that the server asked for, in its last `Retry-After` about this kind.
    fn retry_after(&self, _source: &Source) -> Duration {
        Duration::ZERO
    }
}
