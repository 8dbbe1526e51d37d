//! Hooks that inject delays and faults into a run, and observe its calls.

use std::time::Duration;

use super::World;
use crate::{
    cloud::{
        CloudError,
        aws::{Page, Query, Region},
        rest,
    },
    object::{ObjectKey, Request},
    operator::CloudWrite,
    runtime::Machine,
};

/// The kinds of latency that the harness models.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DelayKind {
    Mailbox,
    /// A request, or its reply.
    Call,
    Watch,
    /// OpenShift's controllers.
    Controller,
}

/// What happens to a call to the API server or the cloud.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallOutcome {
    Answered,
    /// Rejected by EC2 with this error code, by another cloud in like manner, or by the API server
    /// with a 429.
    Rejected(&'static str),
    /// The call takes effect, but the connection breaks before the reply.
    ReplyLost,
    /// The call takes effect, but no reply arrives before the deadline.
    ReplyTimedOut,
    /// The call has no effect, and times out.
    Hung,
    /// The call has no effect, and never returns.
    Withheld,
}

impl CallOutcome {
    pub fn takes_effect(self) -> bool {
        matches!(self, Self::Answered | Self::ReplyLost | Self::ReplyTimedOut)
    }
}

/// Decides the latency and the outcome of everything in a run. The defaults inject no faults.
pub trait Faults {
    fn delay(&mut self, kind: DelayKind) -> Duration {
        Duration::from_millis(if kind == DelayKind::Mailbox { 0 } else { 5 })
    }

    /// Called after a machine's step, with its new state.
    fn after_step<M: Machine>(&mut self, _: &M) {}

    /// Whether a watch delivers the next event twice.
    fn duplicates_event(&mut self) -> bool {
        false
    }

    /// Called as a request is sent.
    fn api_sent(&mut self, _: &World, _: &ObjectKey, _: &Request) {}

    /// Called just before a request would take effect.
    fn api_call(&mut self, _: &mut World, _: &ObjectKey, _: &Request) -> CallOutcome {
        CallOutcome::Answered
    }

    /// Called when a reply reaches the object's owner.
    fn api_replied(&mut self, _: &ObjectKey) {}

    /// Called just before a cloud write would take effect.
    fn cloud_write(&mut self, _: &mut World, _: &CloudWrite) -> CallOutcome {
        CallOutcome::Answered
    }

    /// Called just after the model has executed an API request or a cloud write.
    fn after_call(&mut self, _: &mut World, _succeeded: bool) {}

    fn cloud_read(
        &mut self,
        world: &World,
        _: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        world.ec2.read(query, token, world.now)
    }

    /// Answers a request to Azure or GCP that changes nothing. An error means that no response came.
    fn rest_read(
        &mut self,
        world: &mut World,
        request: &rest::Request,
    ) -> Result<rest::Response, CloudError> {
        world.rest.send(request, world.now)
    }

    /// If so, a write to Azure or GCP does not even make the read that comes before it.
    fn withholds_writes(&self) -> bool {
        false
    }
}
