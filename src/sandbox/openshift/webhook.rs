//! frr-k8s's validating webhook, which the real API server calls over TLS.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};

use super::frr::merge;
use crate::sandbox::json::{name_of, selects};
use crate::sandbox::paths::{FRR_CONFIGURATIONS, NODES};
use crate::sandbox::rest::Rest;
use crate::sandbox::web::{Answer, Identity, Reply, Server};

const NAME: &str = "frrconfigurationsvalidationwebhook.metallb.io";

/// Starts the webhook, and returns it with the manifest that registers it.
pub(super) async fn start(rest: Rest) -> Result<(Server, Value)> {
    let identity = Identity::generate()?;
    let handler = move |request: Request<Bytes>| -> Answer { Box::pin(review(rest.clone(), request.into_body())) };
    let server = Server::start(Some(&identity), "application/json", handler).await?;
    let rule = json!({
        "apiGroups": ["frrk8s.metallb.io"],
        "apiVersions": ["v1beta1"],
        "resources": ["frrconfigurations"],
        "operations": ["CREATE", "UPDATE"],
    });
    let webhook = json!({
        "name": NAME,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "rules": [rule],
        "clientConfig": {
            "url": format!("https://127.0.0.1:{}/validate", server.port),
            "caBundle": BASE64_STANDARD.encode(&identity.certificate_pem),
        },
    });
    let registration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "frr-k8s-validating-webhook-configuration"},
        "webhooks": [webhook],
    });
    Ok((server, registration))
}

/// Hangs up if it cannot judge, which the API server takes as a failure.
async fn review(rest: Rest, body: Bytes) -> Option<Reply> {
    let asked: Value = serde_json::from_slice(&body).ok()?;
    // Read live, so that a verdict never depends on how far a watch has got.
    let nodes = rest.list(NODES).await.ok()?;
    let stored = rest.list(FRR_CONFIGURATIONS).await.ok()?;

    let request = &asked["request"];
    let mut response = json!({"uid": request["uid"], "allowed": true});
    if let Some(message) = objection(&request["object"], &nodes, &stored) {
        response["allowed"] = json!(false);
        response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message});
    }
    let answer = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": response,
    });
    Some(Reply { code: 200, body: answer.to_string() })
}

fn objection(candidate: &Value, nodes: &[Value], stored: &[Value]) -> Option<String> {
    let mut together: Vec<&Value> = stored.iter().filter(|other| name_of(other) != name_of(candidate)).collect();
    together.push(candidate);
    nodes.iter().filter(|node| selects(&candidate["spec"]["nodeSelector"], node)).find_map(|node| {
        let clash = merge(node, &together).err()?;
        Some(format!("resource is invalid for node {}: {clash}", name_of(node)))
    })
}
