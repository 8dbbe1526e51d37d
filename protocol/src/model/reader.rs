//! Reading the live cloud for an inspection. Each call is made once, however often the machines ask.

use std::collections::BTreeSet;

use super::{Ec2, World, rest::RestClouds};
use crate::cloud::{
    Action, CloudError, Failure, FailureKind,
    aws::{Page, Query, Region},
    rest::{Gate, Method, Request, Response},
};

type ReadEc2<'a> = dyn FnMut(&Region, &Query, Option<&str>) -> Result<Page, CloudError> + 'a;
type ReadRest<'a> = dyn FnMut(&Request) -> Result<Response, CloudError> + 'a;

/// Makes single calls to the live cloud.
pub struct Reader<'a> {
    ec2: Box<ReadEc2<'a>>,
    rest: Box<ReadRest<'a>>,
}

impl<'a> Reader<'a> {
    /// `rest` waits for the request's delay. Its error means that no response came.
    pub fn new(
        ec2: impl FnMut(&Region, &Query, Option<&str>) -> Result<Page, CloudError> + 'a,
        rest: impl FnMut(&Request) -> Result<Response, CloudError> + 'a,
    ) -> Self {
        Self {
            ec2: Box::new(ec2),
            rest: Box::new(rest),
        }
    }

    /// Every call fails with this code.
    pub fn failing(code: &'a str) -> Self {
        Self::new(
            move |_, query, _| Err(CloudError::new(query.action(), code)),
            move |request| Err(CloudError::new(request.action, code)),
        )
    }

    /// Reads a model in place of a live cloud.
    pub fn of_model(world: &World) -> Self {
        let (ec2, mut rest, mut now) = (world.ec2.clone(), world.rest.clone(), world.now);
        Self::new(
            move |_, query, token| ec2.read(query, token, now),
            move |request| {
                now = now + request.delay;
                rest.send(request, now)
            },
        )
    }
}

/// The replies so far.
#[derive(Clone, Default)]
pub(super) struct Reads {
    ec2: Vec<(Query, Option<String>, Result<Page, CloudError>)>,
    rest: Vec<(Request, Result<Response, CloudError>)>,
}

impl Reads {
    pub fn ec2(
        &mut self,
        reader: &mut Reader,
        region: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        if let Some((.., reply)) = self
            .ec2
            .iter()
            .find(|(asked, page, _)| asked == query && page.as_deref() == token)
        {
            return reply.clone();
        }
        let errors = self
            .ec2
            .iter()
            .filter_map(|(.., reply)| reply.as_ref().err());
        let reply = unless_hopeless(query.action().into(), errors)
            .and_then(|()| (reader.ec2)(region, query, token));
        self.ec2
            .push((query.clone(), token.map(str::to_owned), reply.clone()));
        reply
    }

    pub fn rest(&mut self, reader: &mut Reader, request: &Request) -> Result<Response, CloudError> {
        if let Some((_, reply)) = self
            .rest
            .iter()
            .find(|(asked, _)| asked.is_same_call(request))
        {
            return reply.clone();
        }
        let same_identity = self
            .rest
            .iter()
            .filter(|(asked, _)| asked.identity == request.identity);
        let errors = same_identity.filter_map(|(_, reply)| reply.as_ref().err());
        let reply = unless_hopeless(request.action, errors).and_then(|()| (reader.rest)(request));
        let is_still_running = request.method == Method::Get
            && reply.as_ref().is_ok_and(|response| response.status == 202);
        if !is_still_running {
            self.rest.push((request.clone(), reply.clone()));
        }
        reply
    }

    pub fn rest_actions(&self) -> impl Iterator<Item = Action> {
        self.rest.iter().map(|(request, _)| request.action)
    }

    /// Makes the world's clouds what the replies show. Returns why reads failed, if any did.
    pub fn fill(&self, world: &mut World) -> BTreeSet<Failure> {
        let mut failures = BTreeSet::new();
        (world.ec2, world.rest) = (Ec2::default(), RestClouds::default());
        for (query, _, reply) in self.ec2.clone() {
            match reply {
                Ok(page) => page.rows.into_iter().for_each(|row| world.ec2.import(row)),
                Err(error) => {
                    failures.insert(error.failure.clone());
                    world.ec2.failing.insert(query.action(), error);
                }
            }
        }
        for (request, reply) in &self.rest {
            match reply
                .clone()
                .and_then(|response| Gate::default().receive(request, response, world.now))
            {
                Ok(response) => world.rest.import(request, &response),
                // What does not exist is not in the model either.
                Err(error) if error.failure.kind() == FailureKind::NotFound => {}
                Err(error) => {
                    failures.insert(error.failure.clone());
                    world.rest.failing.insert(request.action, error);
                }
            }
        }
        failures
    }
}

/// Bad credentials or a cloud that is out of reach fail every call, so do not wait for each one.
fn unless_hopeless<'a>(
    action: Action,
    mut earlier: impl Iterator<Item = &'a CloudError>,
) -> Result<(), CloudError> {
    match earlier.find(|error| error.failure.is_bad_credentials() || error.failure.is_unanswered())
    {
        Some(error) => Err(CloudError::new(action, &error.failure.code)),
        None => Ok(()),
    }
}
