//! AWS as a [`Cloud`]: pages through a survey, and gives every call a deadline and its metrics.

use std::time::Duration;

use metrics::counter;
use peerkeeper_protocol::{
    cloud::{
        self, CloudError, CredentialSource, Location, Provider, SurveyPlan, SurveyResult, Written,
        aws::{Action, Page, Query, Region, Survey, Write},
    },
    operator::CloudWrite,
};
use tokio::time::timeout;

use super::{
    cloud::Cloud,
    gauges::{self, Operation},
};
use crate::now;

/// For credentials and the call together. The adapter has a shorter one for each.
const CALL_DEADLINE: Duration = Duration::from_secs(25);

/// Single calls to EC2.
pub trait Ec2Api: 'static {
    fn read(
        &self,
        region: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> impl Future<Output = Result<Page, CloudError>>;

    /// Must not retry.
    fn write(&self, region: &Region, write: &Write) -> impl Future<Output = Written>;

    fn credentials(&self) -> CredentialSource;
}

pub struct Aws<E>(pub E);

impl<E: Ec2Api> Cloud for Aws<E> {
    async fn survey(&self, plan: SurveyPlan) -> SurveyResult {
        let mut survey = Survey::new(plan);
        while let Some((query, token)) = survey.next_call() {
            let read = self.0.read(survey.region(), query, token);
            let reply = call(query.action(), read).await;
            survey.accept(reply, now());
        }
        survey.finish(self.0.credentials())
    }

    async fn write(&self, order: &CloudWrite) -> Written {
        let (Location::Aws(region), cloud::Write::Aws(write)) = (&order.location, &order.write);
        call(write.action(), self.0.write(region, write)).await
    }
}

async fn call<T>(
    action: Action,
    call: impl Future<Output = Result<T, CloudError>>,
) -> Result<T, CloudError> {
    let result = timeout(CALL_DEADLINE, call)
        .await
        .unwrap_or_else(|_| Err(CloudError::timeout(action)));
    let code = match &result {
        Ok(_) => "OK".to_owned(),
        Err(error) => {
            gauges::cloud_error(Provider::Aws, operation(action), error);
            error.failure.code.clone()
        }
    };
    counter!("peerkeeper_aws_calls_total", "action" => <&str>::from(action), "code" => code)
        .increment(1);
    result
}

fn operation(action: Action) -> Operation {
    match action {
        Action::DescribeInstances | Action::ModifyNetworkInterfaceAttribute => {
            Operation::NodeForwarding
        }
        Action::DescribeRouteServerPeers
        | Action::CreateRouteServerPeer
        | Action::DeleteRouteServerPeer
        | Action::CreateTags => Operation::Peer,
        Action::DescribeRouteServers
        | Action::DescribeRouteServerEndpoints
        | Action::DescribeSubnets
        | Action::DescribeVpcs
        | Action::GetRouteServerRoutingDatabase
        | Action::GetRouteServerPropagations
        | Action::GetRouteServerAssociations => Operation::Discover,
    }
}
