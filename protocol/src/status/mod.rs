//! From causes to conditions, and from conditions to a phase.

mod assess;
mod cause;
mod condition;
mod host_routes;
mod message;
mod reason;
mod reference;
mod stored;

pub use assess::Problem;
pub(crate) use assess::{Assessment, Timers, assess};
pub use cause::{Cause, Ineligible, NotForwarding, Overlapped, Quota};
pub(crate) use condition::Finding;
pub use host_routes::HostRouteCause;
pub use reason::{Phase, Reason, Topic};
pub use reference::ReferenceCause;
pub(crate) use stored::StoredStatus;
