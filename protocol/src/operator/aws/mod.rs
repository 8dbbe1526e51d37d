//! The machines that only AWS needs.

mod endpoint;
mod throttle;

pub use endpoint::Endpoint;
pub use throttle::Throttle;
