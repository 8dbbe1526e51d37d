//! Calls to the API server and EC2. [`Faults`] decides the outcome of each one.

use std::time::Duration;

use super::{Harness, Job};
use crate::{
    cloud::{CloudError, Failure, Write, aws::Survey},
    model::{CallOutcome, DelayKind, Faults},
    object::{ObjectKey, Reply, Request},
    operator::{CloudWrite, Event, messages::Reader},
};

pub(super) const CALL_DEADLINE: Duration = Duration::from_secs(10);

impl<F: Faults> Harness<F> {
    pub(super) fn api_call(&mut self, key: ObjectKey, request: &Request) {
        if let Some((wait, reply)) = self.call_api_server(&key, request) {
            self.schedule_after(DelayKind::Call, wait, Job::ApiReply(key, reply));
        }
    }

    pub(super) fn live_read(&mut self, reader: Reader, key: ObjectKey) {
        if let Some((wait, reply)) = self.call_api_server(&key, &Request::Read) {
            self.schedule_after(
                DelayKind::Call,
                wait,
                Job::Deliver(Event::read(reader, key, reply)),
            );
        }
    }

    /// The reply and how long it takes, unless none comes.
    fn call_api_server(&mut self, key: &ObjectKey, request: &Request) -> Option<(Duration, Reply)> {
        let outcome = self.faults.api_call(&mut self.world, key, request);
        let answer = outcome
            .takes_effect()
            .then(|| self.world.call(key, request));
        if let Some(answer) = &answer {
            let succeeded = matches!(answer, Reply::Object(_) | Reply::Deleted);
            self.faults.after_call(&mut self.world, succeeded);
            // Reads and status writes give OpenShift's controllers nothing to do.
            if request.is_status() || *request == Request::Read {
                self.send_watch_events()
            } else {
                self.notify_controllers()
            }
        }
        Some(match (outcome, answer) {
            (CallOutcome::Withheld, _) => return None,
            (CallOutcome::Answered, Some(answer)) => (Duration::ZERO, answer),
            (CallOutcome::Rejected(message), _) => {
                let throttled = Reply::Refused {
                    code: 429,
                    message: message.into(),
                };
                (Duration::ZERO, throttled)
            }
            (CallOutcome::Hung | CallOutcome::ReplyTimedOut, _) => {
                (CALL_DEADLINE, Reply::Failed("no answer in time".into()))
            }
            _ => (Duration::ZERO, Reply::Failed("connection reset".into())),
        })
    }

    pub(super) fn cloud_write(&mut self, order: CloudWrite) {
        let Write::Aws(write) = &order.write else {
            return;
        };
        let outcome = self.faults.cloud_write(&mut self.world, &order);
        let answer = outcome
            .takes_effect()
            .then(|| self.world.ec2.write(write, self.world.now));
        if let Some(answer) = &answer {
            self.faults.after_call(&mut self.world, answer.is_ok());
            self.notify_controllers();
        }
        let error = |code, uncertain| {
            Err(CloudError {
                uncertain,
                ..CloudError::new(order.write.action(), code)
            })
        };
        let (wait, result) = match (outcome, answer) {
            (CallOutcome::Withheld, _) => return,
            (CallOutcome::Answered, Some(answer)) => (Duration::ZERO, answer),
            (CallOutcome::Rejected(code), _) => (Duration::ZERO, error(code, false)),
            (CallOutcome::Hung | CallOutcome::ReplyTimedOut, _) => {
                (CALL_DEADLINE, error(Failure::TIMEOUT, true))
            }
            _ => (Duration::ZERO, error(Failure::UNREACHABLE, true)),
        };
        let job = Job::Deliver(Event::written(order, result));
        self.schedule_after(DelayKind::Call, wait, job);
    }

    /// Makes the survey's next read, or delivers its result if no read is left.
    pub(super) fn continue_survey(&mut self, mut survey: Box<Survey>) {
        match survey.next_call() {
            Some((query, token)) => {
                let reply = self
                    .faults
                    .cloud_read(&self.world, survey.region(), query, token);
                let timed_out = reply
                    .as_ref()
                    .is_err_and(|error| error.failure.code == Failure::TIMEOUT);
                survey.accept(reply, self.world.now);
                let wait = if timed_out {
                    CALL_DEADLINE
                } else {
                    Duration::ZERO
                };
                self.schedule_after(DelayKind::Call, wait, Job::Survey(survey));
            }
            None => self.send_to_actor(Event::surveyed(survey.finish(self.world.ec2.credentials))),
        }
    }
}
