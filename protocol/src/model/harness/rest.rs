//! Calls to Azure and GCP. Anything may happen in the world between two rounds of an exchange.

use std::time::Duration;

use super::{Harness, Job, calls::CALL_DEADLINE};
use crate::{
    cloud::{
        CloudError, Failure, SurveyResult, Written,
        rest::{self, Exchange, Next, Reply, Request, Response},
    },
    model::{CallOutcome, DelayKind, Faults, rest::Refusal},
    operator::{CloudWrite, Event},
};

enum Work {
    Survey(Exchange<SurveyResult>),
    Write(Exchange<Written>, Box<CloudWrite>),
}

/// Requests that are on their way.
pub(super) struct Round {
    work: Work,
    requests: Vec<Request>,
}

impl Round {
    pub fn is_a_write(&self) -> bool {
        self.requests
            .iter()
            .any(|request| request.action.is_write())
    }
}

impl<F: Faults> Harness<F> {
    pub(super) fn begin_rest_survey(&mut self, exchange: Exchange<SurveyResult>) {
        self.resume(Work::Survey(exchange), Vec::new(), Duration::ZERO);
    }

    pub(super) fn begin_rest_write(&mut self, order: CloudWrite) {
        let exchange = rest::write(&order.location, &order.write);
        if let Some(exchange) = exchange.filter(|_| !self.faults.withholds_writes()) {
            self.resume(
                Work::Write(exchange, order.into()),
                Vec::new(),
                Duration::ZERO,
            );
        }
    }

    pub(super) fn continue_exchange(&mut self, Round { work, requests }: Round) {
        let mut replies = Vec::new();
        for request in &requests {
            let now = self.world.now;
            let response = self.gate.admit(request, now).and_then(|()| match &work {
                Work::Write(_, order) if request.action.is_write() => {
                    self.send_write(order, request)
                }
                Work::Survey(_) | Work::Write(..) => {
                    self.faults.rest_read(&mut self.world, request)
                }
            });
            replies.push(response.and_then(|response| self.gate.receive(request, response, now)));
        }
        let timed_out = |reply: &Reply| {
            reply
                .as_ref()
                .is_err_and(|error| error.failure.code == Failure::TIMEOUT)
        };
        let wait = if replies.iter().any(timed_out) {
            CALL_DEADLINE
        } else {
            Duration::ZERO
        };
        self.resume(work, replies, wait);
    }

    fn send_write(
        &mut self,
        order: &CloudWrite,
        request: &Request,
    ) -> Result<Response, CloudError> {
        let outcome = self.faults.cloud_write(&mut self.world, order);
        let response = outcome
            .takes_effect()
            .then(|| self.world.rest.send(request, self.world.now));
        if let Some(response) = &response {
            let succeeded = response
                .as_ref()
                .is_ok_and(|response| response.status < 300);
            self.faults.after_call(&mut self.world, succeeded);
            self.notify_controllers();
        }
        match (outcome, response) {
            (CallOutcome::Answered, Some(response)) => response,
            (CallOutcome::Rejected(code), _) => {
                Ok(Refusal::like_ec2(code).response(Some(request.action)))
            }
            (CallOutcome::ReplyLost, _) => Err(CloudError {
                uncertain: true,
                ..CloudError::new(request.action, Failure::UNREACHABLE)
            }),
            _ => Err(CloudError::timeout(request.action)),
        }
    }

    /// `wait` is how long the replies took.
    fn resume(&mut self, mut work: Work, replies: Vec<Reply>, wait: Duration) {
        let next = match &mut work {
            Work::Survey(exchange) => match exchange.resume(replies) {
                Next::Send(requests) => Ok(requests),
                Next::Done(result) => Err(Event::surveyed(result)),
            },
            Work::Write(exchange, order) => match exchange.resume(replies) {
                Next::Send(requests) => Ok(requests),
                Next::Done(written) => Err(Event::written(CloudWrite::clone(order), written)),
            },
        };
        match next {
            Ok(requests) => {
                let delay = requests
                    .iter()
                    .map(|request| request.delay)
                    .max()
                    .unwrap_or_default();
                self.schedule_after(
                    DelayKind::Call,
                    wait + delay,
                    Job::Rest(Round { work, requests }.into()),
                );
            }
            Err(event) => self.schedule_after(DelayKind::Call, wait, Job::Deliver(event)),
        }
    }
}
