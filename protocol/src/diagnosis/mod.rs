//! What `status` and `plan` conclude from an [`Inspection`](crate::model::Inspection).
//!
//! An inspection uses the user's rights and writes nothing. So it misses what only the operator
//! can know, and that is taken from the statuses that the operator has stored.

mod change;
mod operator;
mod problem;
mod review;
mod status;
mod unseen;
mod verdict;

pub use change::{Change, Namespace};
pub use operator::OperatorState;
pub use problem::{Origin, ResourceProblem};
pub use review::{Review, review, review_offline};
pub use status::{Diagnosis, Focus};
pub use unseen::{Unseen, unseen, unseen_kinds};
pub use verdict::Verdict;
