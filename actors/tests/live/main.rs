//! The live runtime and the operator's wiring, against a model of the API server.
#![allow(clippy::unwrap_used)]

mod gauges;
mod operator;
mod runtime;
mod support;
