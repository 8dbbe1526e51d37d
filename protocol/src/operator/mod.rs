//! peerkeeper's own machines. The live operator, `plan` and the simulation all run these.
//!
//! No machine imports another. They talk through the types in [`messages`].
#![deny(clippy::wildcard_enum_match_arm)]

mod actor;
mod attempts;
mod aws;
mod azure;
pub mod config;
mod event_recorder;
mod explain;
mod finalizer_grace;
mod forwarding;
mod gcp;
pub mod history;
pub mod host_routes;
mod inputs;
mod live_reads;
pub mod messages;
pub mod networks;
mod peer_sync;
mod resource;
mod router_writer;
#[cfg(test)]
mod samples;
mod series;
mod settings;
mod throttle;
mod workloads;

pub use actor::Actor;
pub use explain::explain;
pub use inputs::{Input, Reading, inputs};
pub use messages::{Address, CloudWrite, Command, Event};
pub use series::Series;
pub use settings::Settings;
