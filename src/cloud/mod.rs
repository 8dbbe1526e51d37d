//! The adapters to the clouds. They make calls and decide nothing.

pub mod aws;
