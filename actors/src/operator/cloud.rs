//! What the operator needs of a cloud.

use peerkeeper_protocol::{
    cloud::{SurveyPlan, SurveyResult, Written},
    operator::CloudWrite,
};

/// Every call that an implementation makes has a deadline.
pub trait Cloud: 'static {
    fn survey(&self, plan: SurveyPlan) -> impl Future<Output = SurveyResult>;

    /// Sends the write once. It returns when the cloud has accepted it, and does not wait for an
    /// operation to end: the next survey shows the progress.
    fn write(&self, order: &CloudWrite) -> impl Future<Output = Written>;
}
