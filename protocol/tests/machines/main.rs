//! Scripted scenarios that run the real state machines against the model, in virtual time.
#![allow(clippy::unwrap_used)]

mod deletion;
mod edits;
mod maintenance;
mod peers;
mod status;
mod support;
