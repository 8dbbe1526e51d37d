//! From causes to conditions, and from conditions to a phase.

mod assess;
mod cause;
mod condition;
mod message;
mod reason;
mod stored;

pub use assess::Problem;
pub(crate) use assess::{Assessment, Timers, assess};
pub use cause::{Cause, Ineligible, NotForwarding, Overlapped, Quota};
pub(crate) use condition::Finding;
pub use reason::{Phase, Reason, Topic};
pub(crate) use stored::StoredStatus;
