//! The clouds' roles.

use std::collections::BTreeSet;

use anyhow::Result;
use peerkeeper::sandbox::json::{items, text};
use peerkeeper_protocol::cloud::{azure, gcp};
use serde_json::{Value, json};

use crate::site::documents;

#[test]
fn the_roles_for_azure_and_gcp_hold_what_the_credentials_requests_ask_for() -> Result<()> {
    for (role, reader, field, requested) in [
        (
            "azure/role.json",
            "azure/reader.json",
            "Actions",
            azure::permissions(),
        ),
        (
            "gcp/role.yaml",
            "gcp/reader.yaml",
            "includedPermissions",
            gcp::permissions(),
        ),
    ] {
        let role = documents(format!("deploy/{role}"))?.remove(0);
        assert_eq!(role[field], json!(requested));
        let reader = documents(format!("deploy/{reader}"))?.remove(0);
        for permission in items(&reader[field]).iter().map(text) {
            let reads = ["/read", "/learnedRoutes/action", ".get", ".list"];
            let is_a_read = reads.iter().any(|end| permission.ends_with(end));
            assert!(is_a_read && requested.contains(permission), "{permission}");
        }
    }
    Ok(())
}

fn actions(policy: &Value) -> BTreeSet<String> {
    let statements = items(&policy["Statement"]).iter();
    let actions = statements.flat_map(|statement| items(&statement["Action"]));
    actions.map(|action| text(action).to_owned()).collect()
}

#[test]
fn the_cloudformation_role_allows_what_the_iam_policies_do() -> Result<()> {
    let template = documents("deploy/aws/route-server.yaml")?.remove(0);
    let policy = &template["Resources"]["Role"]["Properties"]["Policies"][0]["PolicyDocument"];
    let mut expected = actions(&documents("deploy/iam/policy.json")?[0]);
    expected.extend(actions(&documents("deploy/iam/optional.json")?[0]));
    assert!(expected.contains("ec2:CreateRouteServerPeer"));
    assert_eq!(actions(policy), expected);
    Ok(())
}
