//! peerkeeper's own machines. The live operator, `plan` and the simulation all run these.
//!
//! No machine imports another. They talk through the types in [`messages`].
#![deny(clippy::wildcard_enum_match_arm)]

mod actor;
mod aws;
pub mod config;
mod event_recorder;
mod explain;
mod finalizer_grace;
mod forwarding;
pub mod history;
pub mod host_routes;
mod inputs;
mod live_reads;
pub mod messages;
pub mod networks;
mod peer_sync;
mod resource;
#[cfg(test)]
mod samples;
mod series;
mod settings;
mod workloads;

pub use actor::Actor;
pub use explain::explain;
pub use inputs::{Input, Reading, inputs};
pub use messages::{Address, CloudWrite, Command, Event};
pub use series::Series;
pub use settings::Settings;
