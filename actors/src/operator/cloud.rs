//! Carries out surveys and writes call by call, and gives every call a deadline and its metrics.

use std::{cell::RefCell, time::Duration};

use futures::future::join_all;
use peerkeeper_protocol::{
    cloud::{
        Action, CloudError, CredentialSource, Failure, Location, Provider, SurveyPlan,
        SurveyResult, Write, Written,
        aws::{self, Page, Query, Region},
        rest::{self, Exchange, Gate, Next, Reply, Request, Response},
    },
    operator::CloudWrite,
};
use tokio::time::{sleep, timeout};

use super::gauges;
use crate::now;

/// For credentials and the call together. The adapters have a shorter one for each.
const CALL_DEADLINE: Duration = Duration::from_secs(25);

/// Single calls to the clouds.
pub trait Cloud: 'static {
    fn read_ec2(
        &self,
        region: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> impl Future<Output = Result<Page, CloudError>>;

    /// Must not retry.
    fn write_ec2(&self, region: &Region, write: &aws::Write) -> impl Future<Output = Written>;

    /// A call to Azure or GCP. It must not retry, and an error means that no response came.
    fn send(&self, request: &Request) -> impl Future<Output = Result<Response, CloudError>>;

    fn credentials(&self, provider: Provider) -> CredentialSource;
}

pub(super) struct Caller<C> {
    cloud: C,
    gate: RefCell<Gate>,
}

impl<C: Cloud> Caller<C> {
    pub fn new(cloud: C) -> Self {
        Self {
            cloud,
            gate: RefCell::default(),
        }
    }

    pub async fn survey(&self, plan: SurveyPlan) -> SurveyResult {
        let provider = plan.location.provider();
        let exchange = match plan.location.clone() {
            Location::Aws(region) => return self.survey_aws(region, plan).await,
            Location::Azure(at) => rest::survey_azure(at, plan),
            Location::Gcp(at) => rest::survey_gcp(at, plan),
        };
        let result = self.run(exchange).await;
        result.operations.errors().for_each(gauges::cloud_error);
        SurveyResult {
            credentials: self.cloud.credentials(provider),
            ..result
        }
    }

    /// Sends the write once. It returns when the cloud has accepted it, and does not wait for an
    /// operation to end: the next survey shows the progress.
    pub async fn write(&self, order: &CloudWrite) -> Written {
        let action = order.write.action();
        if let (Location::Aws(region), Write::Aws(write)) = (&order.location, &order.write) {
            return call(action, self.cloud.write_ec2(region, write)).await;
        }
        match rest::write(&order.location, &order.write) {
            Some(exchange) => self.run(exchange).await,
            None => Err(CloudError::new(action, Failure::UNREACHABLE)),
        }
    }

    async fn survey_aws(&self, region: Region, plan: SurveyPlan) -> SurveyResult {
        let mut survey = aws::Survey::new(region, plan);
        while let Some((query, token)) = survey.next_call() {
            let read = self.cloud.read_ec2(survey.region(), query, token);
            let reply = call(query.action().into(), read).await;
            survey.accept(reply, now());
        }
        survey.finish(self.cloud.credentials(Provider::Aws))
    }

    async fn run<T>(&self, mut exchange: Exchange<T>) -> T {
        let mut replies = Vec::new();
        loop {
            match exchange.resume(replies) {
                Next::Send(requests) => {
                    replies = join_all(requests.iter().map(|request| self.send(request))).await;
                }
                Next::Done(output) => return output,
            }
        }
    }

    async fn send(&self, request: &Request) -> Reply {
        if !request.delay.is_zero() {
            sleep(request.delay).await;
        }
        self.gate.borrow().admit(request, now())?;
        let reply = async {
            let response = self.cloud.send(request).await?;
            self.gate.borrow_mut().receive(request, response, now())
        };
        call(request.action, reply).await
    }
}

async fn call<T>(
    action: Action,
    call: impl Future<Output = Result<T, CloudError>>,
) -> Result<T, CloudError> {
    let result = timeout(CALL_DEADLINE, call)
        .await
        .unwrap_or_else(|_| Err(CloudError::timeout(action)));
    gauges::cloud_call(action, result.as_ref().err());
    result
}
