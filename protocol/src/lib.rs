//! Every decision that peerkeeper makes, as state machines that do no I/O and read no clock.
//!
//! [`object`] and [`runtime`] can own any Kubernetes object and know nothing of BGP: they are this crate's API, and
//! `docs/runtime.md` shows how to build an operator on them. The hidden modules are peerkeeper's own operator. They
//! are public only so that its other crates can reach them, and may change in any release.

#[macro_use]
mod text;

mod key;
pub mod object;
mod pace;
pub mod runtime;
mod time;

#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod bgp;
#[doc(hidden)]
pub mod cloud;
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod diagnosis;
#[doc(hidden)]
pub mod doctor;
#[doc(hidden)]
pub mod labels;
#[doc(hidden)]
pub mod lease;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod operator;
#[doc(hidden)]
pub mod redact;
#[doc(hidden)]
pub mod status;
#[doc(hidden)]
pub mod tls_profile;
#[doc(hidden)]
pub mod trace;

#[doc(hidden)]
pub use api::ApiVersion;
pub use pace::Backoff;
#[doc(hidden)]
pub use text::{few, printable};
pub use time::Time;

/// Tells apart two builds whose decisions may differ.
#[doc(hidden)]
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SOURCE_HASH"));
