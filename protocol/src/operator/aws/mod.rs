//! The writer of AWS's peers.

mod endpoint;

pub use endpoint::Endpoint;
