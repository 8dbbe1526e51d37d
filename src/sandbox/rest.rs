//! The API server as an administrator sees it: plain JSON by path, each call with a deadline.

use std::time::Duration;

use anyhow::{Context, Result};
use http::Method;
use http::header::CONTENT_TYPE;
use kube::Client;
use serde_json::{Value, json};

use super::json::{condition, items, name_of};
use super::paths::{CRDS, NAMESPACES, collection_of};
use super::wait::{PATIENCE, Wait};

const DEADLINE: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Rest {
    client: Client,
}

impl Rest {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The object, or null if there is none.
    pub async fn get(&self, collection: &str, name: &str) -> Result<Value> {
        null_if_absent(self.read(&format!("{collection}/{name}")).await)
    }

    /// The object, or null if it cannot be had just now. For use while waiting.
    pub async fn peek(&self, collection: &str, name: &str) -> Value {
        self.get(collection, name).await.unwrap_or_default()
    }

    pub async fn is_gone(&self, collection: &str, name: &str) -> bool {
        self.get(collection, name)
            .await
            .is_ok_and(|object| object.is_null())
    }

    /// The objects of a collection, in order of name. A kind without a CRD has none.
    pub async fn list(&self, collection: &str) -> Result<Vec<Value>> {
        let list = null_if_absent(self.read(collection).await)?;
        Ok(items(&list["items"]).to_vec())
    }

    pub async fn is_empty(&self, collection: &str) -> bool {
        self.list(collection)
            .await
            .is_ok_and(|objects| objects.is_empty())
    }

    pub async fn read(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, JSON, &Value::Null).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.call(Method::POST, path, JSON, body).await
    }

    /// Creates or updates an object by server-side apply.
    pub async fn apply(&self, manifest: &Value) -> Result<Value> {
        let (collection, name) = (collection_of(manifest), name_of(manifest));
        let path = format!("{collection}/{name}?fieldManager=sandbox&force=true");
        self.call(
            Method::PATCH,
            &path,
            "application/apply-patch+yaml",
            manifest,
        )
        .await
    }

    /// Applies every document of a YAML text, in order.
    pub async fn apply_yaml(&self, yaml: &str) -> Result<()> {
        for manifest in documents(yaml)? {
            self.apply(&manifest).await?;
        }
        Ok(())
    }

    /// Sends a merge patch. For a subresource, `name` is like `cluster/status`.
    pub async fn patch(&self, collection: &str, name: &str, patch: &Value) -> Result<Value> {
        let path = format!("{collection}/{name}");
        self.call(Method::PATCH, &path, "application/merge-patch+json", patch)
            .await
    }

    /// Deletes the object if there is one. No kubelet runs here, so pods get no grace.
    pub async fn delete(&self, collection: &str, name: &str) -> Result<()> {
        let path = format!("{collection}/{name}?gracePeriodSeconds=0");
        null_if_absent(self.call(Method::DELETE, &path, JSON, &Value::Null).await)?;
        Ok(())
    }

    /// Deletes an empty namespace, doing the part of the namespace controller as well.
    pub async fn delete_namespace(&self, name: &str) -> Result<()> {
        self.delete(NAMESPACES, name).await?;
        let mut namespace = self.get(NAMESPACES, name).await?;
        if !namespace.is_null() {
            namespace["spec"] = json!({"finalizers": []});
            let path = format!("{NAMESPACES}/{name}/finalize");
            self.call(Method::PUT, &path, JSON, &namespace).await?;
        }
        Ok(())
    }

    /// Applies the CRDs and waits until they are served.
    pub async fn install_crds(&self, crds: &[Value]) -> Result<()> {
        for crd in crds {
            self.apply(crd).await?;
        }
        for crd in crds {
            let name = name_of(crd);
            let wait = Wait::new(PATIENCE, &format!("the CRD {name} is established"));
            while condition(&self.get(CRDS, name).await?, "Established")["status"] != "True" {
                wait.pause().await?;
            }
        }
        Ok(())
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value> {
        let what = format!("{method} {path}");
        let bytes = if body.is_null() {
            Vec::new()
        } else {
            serde_json::to_vec(body)?
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, content_type)
            .body(bytes)?;
        let reply = tokio::time::timeout(DEADLINE, self.client.request_text(request))
            .await
            .with_context(|| format!("{what} got no answer"))?
            .context(what)?;
        let parsed = serde_json::from_str::<Value>(&reply);
        Ok(parsed.unwrap_or(Value::String(reply)))
    }
}

/// The HTTP status with which the API server refused a call of [`Rest`], if it did.
pub fn refusal_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref::<kube::Error>()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

fn null_if_absent(reply: Result<Value>) -> Result<Value> {
    match reply {
        Err(error) if refusal_code(&error) == Some(404) => Ok(Value::Null),
        other => other,
    }
}

pub(super) fn documents(yaml: &str) -> Result<Vec<Value>> {
    let mut documents = serde_saphyr::from_multiple::<Value>(yaml)
        .map_err(|error| anyhow::anyhow!("unreadable YAML: {error}"))?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}
