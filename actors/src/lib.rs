//! Runs the state machines of `peerkeeper-protocol` on actix, and executes their commands.
//!
//! A [`Runtime`] gives every object of the kinds that it owns one writer, keeps the feeds alive,
//! and passes each event through the [`Journal`]. Nothing in it knows of BGP:
//! `examples/namespace_policies.rs` builds another operator on it. It lives on one thread, inside
//! an actix `System` or a tokio `LocalSet`.
//!
//! The hidden items are peerkeeper's own, and may change in any release.

mod clock;
mod cluster;
mod driver;
mod feed;
mod fence;
mod journal;
mod kube_cluster;
mod recent;
mod runtime;
mod sinks;

#[doc(hidden)]
pub mod operator;

#[doc(hidden)]
pub use clock::now;
pub use cluster::Cluster;
pub use driver::Registry;
pub use fence::Fence;
#[doc(hidden)]
pub use journal::{Divergence, Reader, Record, Replay};
pub use journal::{Journal, JournalError};
pub use kube_cluster::KubeCluster;
pub use peerkeeper_protocol::runtime::ReadError;
pub use runtime::Runtime;
