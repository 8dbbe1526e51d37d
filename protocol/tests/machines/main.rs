//! Single situations, with the real machines in virtual time against the model.
#![allow(clippy::unwrap_used)]

mod deletion;
mod edits;
mod peers;
mod status;
mod support;
