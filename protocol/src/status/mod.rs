//! From causes to conditions, and from conditions to a phase.

mod assess;
mod cause;
mod condition;
mod message;
mod reason;
mod stored;

pub use assess::Problem;
pub(crate) use assess::{Assessment, assess};
pub use cause::{Cause, Ineligible, Overlapped, Quota};
pub(crate) use condition::Finding;
pub use reason::{Phase, Reason, Topic};
