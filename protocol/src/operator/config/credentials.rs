//! Asking OpenShift's cloud credential operator for keys.

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::{
    api::{MANAGED_BY, Names},
    cloud::Action,
    cluster::{CREDENTIALS_REQUESTS, CREDENTIALS_SECRET},
    object::Shape,
    operator::Settings,
};

const SERVICE_ACCOUNT: &str = "openshift-bgp-cloud-connector-controller-manager";
const TOKEN_PATH: &str = "/var/run/secrets/openshift/serviceaccount/token";

pub(super) fn request(settings: &Settings, names: &Names, owners: &Value) -> Shape {
    let actions: Vec<String> = Action::iter()
        .map(|action| format!("ec2:{action}"))
        .collect();
    Shape::create(&json!({
        "metadata": {"labels": {MANAGED_BY: names.manager}, "ownerReferences": owners},
        "spec": {
            "secretRef": {"name": CREDENTIALS_SECRET, "namespace": settings.namespace},
            "serviceAccountNames": [SERVICE_ACCOUNT],
            "cloudTokenPath": settings.role_arn.as_ref().map(|_| TOKEN_PATH),
            "providerSpec": {
                "apiVersion": CREDENTIALS_REQUESTS.api_version,
                "kind": "AWSProviderSpec",
                "statementEntries": [{"effect": "Allow", "action": actions, "resource": "*"}],
                "stsIAMRoleARN": settings.role_arn,
            },
        },
    }))
    .unordered(&["spec.providerSpec.statementEntries.action"])
}
