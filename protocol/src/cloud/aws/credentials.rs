//! What to ask of OpenShift's cloud credential operator on AWS.

use serde_json::json;
use strum::IntoEnumIterator;

use super::calls::Action;
use crate::cloud::CredentialsRequest;

pub const CREDENTIALS_REQUEST: &str = "bgp-cloud-connector-aws";
pub const CREDENTIALS_SECRET: &str = "bgp-cloud-connector-aws-credentials";

pub fn credentials_request(role_arn: Option<&str>) -> CredentialsRequest {
    let actions: Vec<String> = Action::iter()
        .map(|action| format!("ec2:{action}"))
        .collect();
    let provider_spec = json!({
        "kind": "AWSProviderSpec",
        "statementEntries": [{"effect": "Allow", "action": actions, "resource": "*"}],
        "stsIAMRoleARN": role_arn,
    });
    CredentialsRequest {
        provider_spec,
        uses_pod_token: role_arn.is_some(),
    }
}
