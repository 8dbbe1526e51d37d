//! frr-k8s's validating webhook, which the real API server calls over TLS.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Request;
use peerkeeper_protocol::model::rules::frr_spec::FrrSpec;
use peerkeeper_protocol::model::rules::merge::{Release, WEBHOOK_NAME, admit};
use serde_json::{Value, json};

use super::{Knobs, labelled_node, read_configurations};
use crate::sandbox::json::name_of;
use crate::sandbox::lock;
use crate::sandbox::paths::{FRR_CONFIGURATIONS, NODES};
use crate::sandbox::rest::Rest;
use crate::sandbox::web::{Answer, Identity, Reply, Server};

/// Starts the webhook, and returns it with the manifest that registers it.
pub(super) async fn start(rest: Rest, knobs: Arc<Mutex<Knobs>>) -> Result<(Server, Value)> {
    let identity = Identity::generate()?;
    let handler = move |request: Request<Bytes>| -> Answer {
        Box::pin(review(
            rest.clone(),
            lock(&knobs).release,
            request.into_body(),
        ))
    };
    let server = Server::start(Some(&identity), "application/json", handler).await?;
    let rule = json!({
        "apiGroups": ["frrk8s.metallb.io"],
        "apiVersions": ["v1beta1"],
        "resources": ["frrconfigurations"],
        "operations": ["CREATE", "UPDATE"],
    });
    let webhook = json!({
        "name": WEBHOOK_NAME,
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
async fn review(rest: Rest, release: Release, body: Bytes) -> Option<Reply> {
    let asked: Value = serde_json::from_slice(&body).ok()?;
    // Read live, so that a verdict never depends on how far a watch has got.
    let nodes = rest.list(NODES).await.ok()?;
    let stored = rest.list(FRR_CONFIGURATIONS).await.ok()?;

    let request = &asked["request"];
    let mut response = json!({"uid": request["uid"], "allowed": true});
    if let Err(refusal) = judge(release, &request["object"], &nodes, &stored) {
        response["allowed"] = json!(false);
        response["status"] =
            json!({"code": 403, "reason": "Forbidden", "message": refusal.to_string()});
    }
    let answer = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": response,
    });
    Some(Reply::new(200, answer.to_string()))
}

fn judge(release: Release, candidate: &Value, nodes: &[Value], stored: &[Value]) -> Result<()> {
    let spec = FrrSpec::read(&candidate["spec"])?;
    let others = read_configurations(
        stored
            .iter()
            .filter(|other| name_of(other) != name_of(candidate)),
    );
    let others: Vec<&FrrSpec> = others.iter().map(|other| &other.spec).collect();
    let nodes: Vec<_> = nodes.iter().map(labelled_node).collect();
    Ok(admit(release, &spec, &others, &nodes)?)
}
