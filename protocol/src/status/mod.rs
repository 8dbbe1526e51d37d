//! From causes to conditions, and from conditions to a phase.

mod assess;
mod cause;
mod cloud_message;
mod condition;
mod host_routes;
mod message;
mod reason;
mod reference;
mod stored;
mod writer_note;

pub use assess::Problem;
pub(crate) use assess::{Assessment, Timers, assess};
pub use cause::{Cause, Ineligible, NotForwarding, Overlapped, Quota};
pub(crate) use cloud_message::packet_filter;
pub(crate) use condition::Finding;
pub use host_routes::HostRouteCause;
pub use reason::{Phase, Reason, Topic};
pub use reference::ReferenceCause;
pub(crate) use stored::StoredStatus;
pub use writer_note::WriterNote;
