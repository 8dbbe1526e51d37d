//! Runs an `async fn` one round of calls at a time, without a runtime.

use std::{
    cell::RefCell,
    future::poll_fn,
    mem,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use serde::de::DeserializeOwned;

use super::{Reply, Request, Response};
use crate::cloud::{CloudError, Operation, Operations, Progress};

/// How many requests a driver is given at once.
const AT_ONCE: usize = 8;

#[derive(Default)]
struct Channel {
    requests: Vec<Request>,
    replies: Vec<Reply>,
}

/// What the `async fn` makes its calls with. It must await nothing else.
pub struct Client(Rc<RefCell<Channel>>);

impl Client {
    pub(crate) async fn call(&self, request: Request) -> Reply {
        let action = request.action;
        let reply = self.round(vec![request]).await.pop();
        reply.unwrap_or_else(|| Err(CloudError::timeout(action)))
    }

    pub(crate) async fn json<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<T, CloudError> {
        let action = request.action;
        self.call(request).await?.json(action)
    }

    /// Makes the calls a few at a time, and passes each reply on with its subject. It stops at the
    /// first error that `read` returns.
    pub(crate) async fn each<S>(
        &self,
        calls: impl IntoIterator<Item = (S, Request)>,
        mut read: impl FnMut(S, Reply) -> Result<(), CloudError>,
    ) -> Result<(), CloudError> {
        let mut calls = calls.into_iter().peekable();
        while calls.peek().is_some() {
            let (subjects, requests): (Vec<S>, _) = calls.by_ref().take(AT_ONCE).unzip();
            for (subject, reply) in subjects.into_iter().zip(self.round(requests).await) {
                read(subject, reply)?;
            }
        }
        Ok(())
    }

    /// An operation that cannot be read, for whatever reason, stops nothing.
    pub(crate) async fn operations(
        &self,
        calls: impl IntoIterator<Item = (Operation, Request)>,
        read: fn(&Operation, &Response) -> Result<Progress, CloudError>,
    ) -> Operations {
        let mut operations = Vec::new();
        let note = |operation, reply: Reply| {
            let progress = reply.and_then(|response| read(&operation, &response));
            operations.push((operation, progress.unwrap_or(Progress::Unknown)));
            Ok(())
        };
        let _ = self.each(calls, note).await;
        operations.into_iter().collect()
    }

    async fn round(&self, requests: Vec<Request>) -> Vec<Reply> {
        self.0.borrow_mut().requests = requests;
        poll_fn(|_| {
            let mut channel = self.0.borrow_mut();
            if channel.requests.is_empty() {
                Poll::Ready(mem::take(&mut channel.replies))
            } else {
                Poll::Pending
            }
        })
        .await
    }
}

/// A survey or a write that is under way.
pub struct Exchange<T> {
    future: Pin<Box<dyn Future<Output = T>>>,
    channel: Rc<RefCell<Channel>>,
}

pub enum Next<T> {
    /// Send these, in any order, and resume with a reply to each.
    Send(Vec<Request>),
    Done(T),
}

impl<T> Exchange<T> {
    pub(crate) fn new(run: impl AsyncFnOnce(Client) -> T + 'static) -> Self {
        let channel = Rc::<RefCell<Channel>>::default();
        let client = Client(channel.clone());
        Self {
            future: Box::pin(async move { run(client).await }),
            channel,
        }
    }

    /// `replies` answer the last [`Next::Send`] in its order, and are empty the first time.
    pub fn resume(&mut self, replies: Vec<Reply>) -> Next<T> {
        self.channel.borrow_mut().replies = replies;
        let mut context = Context::from_waker(Waker::noop());
        match self.future.as_mut().poll(&mut context) {
            Poll::Ready(output) => Next::Done(output),
            Poll::Pending => Next::Send(mem::take(&mut self.channel.borrow_mut().requests)),
        }
    }

    /// Runs it to its end, with replies that need no waiting.
    pub fn run(mut self, mut answer: impl FnMut(&Request) -> Reply) -> T {
        let mut replies = Vec::new();
        loop {
            match self.resume(replies) {
                Next::Send(requests) => replies = requests.iter().map(&mut answer).collect(),
                Next::Done(output) => return output,
            }
        }
    }
}
