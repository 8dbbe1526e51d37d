//! The adapters to the clouds. They make calls and decide nothing.

mod aws;
mod rest;
mod secret;

use aws::Ec2;
use peerkeeper_actors::operator::Cloud;
use peerkeeper_protocol::cloud::{
    CloudError, CredentialSource, Provider, Written,
    aws::{Page, Query, Region, Write},
    rest::{Request, Response},
};
pub(crate) use rest::Preference;
use rest::Rest;

/// Each adapter does nothing until it is used.
pub(crate) struct Clouds {
    pub ec2: Ec2,
    rest: Rest,
}

impl Clouds {
    /// `namespace` is where the Secrets would be, and `tags` go on the peers created on AWS.
    pub fn new(
        kube: kube::Client,
        namespace: &str,
        tags: Vec<(String, String)>,
        preference: Preference,
    ) -> Self {
        Self {
            ec2: Ec2::new(kube.clone(), namespace, tags),
            rest: Rest::new(kube, namespace, preference),
        }
    }
}

impl Cloud for Clouds {
    async fn read_ec2(
        &self,
        region: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        self.ec2.read(region, query, token).await
    }

    async fn write_ec2(&self, region: &Region, write: &Write) -> Written {
        self.ec2.write(region, write).await
    }

    async fn send(&self, request: &Request) -> Result<Response, CloudError> {
        Box::pin(self.rest.send(request)).await
    }

    fn credentials(&self, provider: Provider) -> CredentialSource {
        match provider {
            Provider::Aws => self.ec2.credentials(),
            Provider::Azure | Provider::Gcp => self.rest.credentials(provider),
        }
    }
}
