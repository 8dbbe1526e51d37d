//! What to ask of OpenShift's cloud credential operator on AWS.

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::calls::Action;

pub const CREDENTIALS_REQUEST: &str = "bgp-cloud-connector-aws";
pub const CREDENTIALS_SECRET: &str = "bgp-cloud-connector-aws-credentials";

pub fn credentials_provider_spec(role_arn: Option<&str>) -> Value {
    let actions: Vec<String> = Action::iter()
        .map(|action| format!("ec2:{action}"))
        .collect();
    json!({
        "kind": "AWSProviderSpec",
        "statementEntries": [{"effect": "Allow", "action": actions, "resource": "*"}],
        "stsIAMRoleARN": role_arn,
    })
}
