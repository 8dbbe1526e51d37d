//! The binary as a black box, against a real API server and the sandbox's simulators.
//!
//! Every test starts a cluster of its own, so each tells one whole story. To show that something
//! does not happen, a test waits for further listings of peers, and never for a time.

mod annotations;
mod bundle;
mod cloud;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod credentials;
mod drain;
mod edits;
mod feeds;
mod history;
mod image;
mod leadership;
mod lifecycle;
mod metrics;
mod migration;
mod mistakes;
mod on_call;
mod references;
mod router_credentials;
mod routers;
mod sandbox;
mod startup;
mod status;
mod support;
mod tls_profile;
mod vms;
mod workloads;
