//! Delays and faults, and a witness to every call.

use std::time::Duration;

use super::World;
use crate::{
    Time,
    cloud::{
        CloudError,
        aws::{Page, Query, Region},
    },
    object::{ObjectKey, Request},
    operator::CloudWrite,
    runtime::Machine,
};

/// What takes time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DelayKind {
    Mailbox,
    /// A request, or its reply.
    Call,
    Watch,
    /// OpenShift's controllers.
    Reaction,
}

/// What becomes of a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallOutcome {
    Answered,
    /// Turned away with this AWS error code, or by the API server with a 429.
    Rejected(&'static str),
    /// It takes effect, and the connection breaks.
    ReplyLost,
    /// It takes effect, and no reply comes before the deadline.
    Overdue,
    /// Nothing happens until the deadline.
    Hung,
    /// It is neither carried out nor answered.
    Withheld,
}

impl CallOutcome {
    pub fn takes_effect(self) -> bool {
        matches!(self, Self::Answered | Self::ReplyLost | Self::Overdue)
    }
}

/// Everything about a run that is not the operator's or the world's to decide. The default is a calm day.
pub trait Faults {
    fn delay(&mut self, leg: DelayKind) -> Duration {
        Duration::from_millis(if leg == DelayKind::Mailbox { 0 } else { 5 })
    }

    /// Called as a machine is about to take a step.
    fn before_step<M: Machine>(&mut self, _: &M::Key, _: &M, _now: Time, _: &[M::Event]) {}

    /// Called with the machine as the step left it.
    fn after_step<M: Machine>(&mut self, _: &M, _: &[M::Command]) {}

    /// Whether a watch shows this event again.
    fn repeats(&mut self) -> bool {
        false
    }

    /// Called as a request is sent.
    fn sent(&mut self, _: &World, _: &ObjectKey, _: &Request) {}

    /// Called just before a request would take effect.
    fn api_call(&mut self, _: &mut World, _: &ObjectKey, _: &Request) -> CallOutcome {
        CallOutcome::Answered
    }

    /// Called as its reply reaches the owner.
    fn api_replied(&mut self, _: &ObjectKey) {}

    fn cloud_write(&mut self, _: &mut World, _: &CloudWrite) -> CallOutcome {
        CallOutcome::Answered
    }

    /// Called just after a request or a write that was let through, with whether it worked.
    fn done(&mut self, _: &mut World, _worked: bool) {}

    fn cloud_read(
        &mut self,
        world: &World,
        _: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        world.ec2.read(query, token, world.now)
    }
}
