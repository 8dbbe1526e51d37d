//! Scripted scenarios that run the real state machines against the model, in virtual time.
#![allow(clippy::unwrap_used)]

mod deletion;
mod diagnosis;
mod edits;
mod gcp;
mod host_routes;
mod maintenance;
mod peers;
mod references;
mod review;
mod status;
mod support;
mod trace;
mod vm_support;
