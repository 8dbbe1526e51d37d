//! The `peerkeeper` binary. This library exists so that the tests and benches can share its sandbox; it has no stable
//! API. To build an operator of your own, see `peerkeeper-protocol` and `peerkeeper-actors`.

mod cli;
mod cloud;
mod connection;
mod operator;
#[cfg(feature = "sandbox")]
#[doc(hidden)]
pub mod sandbox;
mod values;

#[doc(hidden)]
pub use cli::main;

/// The Git commit that it was built from, or `unknown`.
const COMMIT: &str = env!("PEERKEEPER_COMMIT");

/// "1 step", "2 steps".
fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
