//! Implements [`Cluster`] with HTTP requests to a real API server.

use std::{
    collections::BTreeMap,
    error::Error,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use futures::{
    AsyncBufReadExt, FutureExt, StreamExt, TryFutureExt, TryStreamExt, future::LocalBoxFuture,
    stream::LocalBoxStream,
};
use http::{
    Method,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use peerkeeper_protocol::{
    object::{Json, Object, ObjectKey, Reply, Request, Undecodable},
    runtime::Source,
};
use serde::Deserialize;
use serde_json::json;

use crate::{Cluster, ReadError, recent::RecentObjects};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// A real API server.
pub struct KubeCluster {
    client: kube::Client,
    manager: String,
    /// For each kind, the end of the wait that the server last asked for.
    not_before: Mutex<BTreeMap<&'static str, Instant>>,
    recent: Mutex<RecentObjects>,
}

impl KubeCluster {
    /// Connects lazily, and writes as the field manager `manager`.
    pub fn new(mut config: kube::Config, manager: &str) -> Result<Self, kube::Error> {
        // kube would repeat a POST after a 504, and so report our own success as a conflict.
        config.default_retry = false;
        Ok(Self {
            client: config.try_into()?,
            manager: manager.to_owned(),
            not_before: Mutex::default(),
            recent: Mutex::default(),
        })
    }

    async fn send(
        &self,
        source: &Source,
        method: Method,
        uri: String,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<String, ReadError> {
        let request = http::Request::builder()
            .method(method)
            .uri(uri)
            .header(CONTENT_TYPE, content_type)
            .body(body.into())
            .map_err(|error| transport_error(&error))?;
        let (head, body) = self
            .client
            .send(request)
            .await
            .map_err(read_error)?
            .into_parts();
        let seconds = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        if let Some(wait) = seconds.map(Duration::from_secs) {
            let mut not_before = self
                .not_before
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            not_before.insert(source.kind, Instant::now() + wait.min(LONGEST_RETRY_AFTER));
        }
        let body = body.collect_bytes().await.map_err(read_error)?;
        if !head.status.is_success() {
            return Err(refusal(head.status.as_u16(), &body));
        }
        String::from_utf8(body.into()).map_err(|error| transport_error(&error))
    }

    async fn get(&self, source: &Source, uri: String) -> Result<String, ReadError> {
        self.send(source, Method::GET, uri, JSON, Vec::new()).await
    }

    fn reply(&self, text: &str, source: &Source, request: &Request) -> Reply {
        #[derive(Deserialize)]
        struct Envelope {
            kind: String,
        }
        if matches!(request, Request::Delete(_))
            && serde_json::from_str::<Envelope>(text).is_ok_and(|reply| reply.kind == "Status")
        {
            return Reply::Deleted;
        }
        self.decode(text, source)
            .map_or_else(|error| Reply::Failed(error.to_string()), Reply::Object)
    }
}

const JSON: &str = "application/json";
const JSON_PATCH: &str = "application/json-patch+json";

fn group_path(source: &Source) -> String {
    let has_group = source.api_version.contains('/');
    let root = if has_group { "apis" } else { "api" };
    format!("/{root}/{}", source.api_version)
}

fn collection(source: &Source, namespace: Option<&str>) -> String {
    let namespace = namespace
        .map(|namespace| format!("/namespaces/{namespace}"))
        .unwrap_or_default();
    format!("{}{namespace}/{}", group_path(source), source.plural)
}

fn list_uri(source: &Source, parameters: &[(&str, Option<&str>)]) -> String {
    let name = source.name.map(|name| format!("metadata.name={name}"));
    let all = parameters.iter().copied().chain([
        ("labelSelector", source.labels),
        ("fieldSelector", name.as_deref()),
    ]);
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(all.filter_map(|(name, value)| Some((name, value?))))
        .finish();
    format!("{}?{query}", collection(source, source.namespace))
}

/// Adds the apiVersion, kind and name, which a create and an apply need.
fn with_identity(body: &Json, source: &Source, key: &ObjectKey) -> Vec<u8> {
    let mut object = body.value();
    object["apiVersion"] = source.api_version.into();
    object["kind"] = source.served_kind.unwrap_or(source.kind).into();
    object["metadata"]["name"] = key.name().into();
    escape_for_yaml(&object.to_string()).into()
}

/// An apply is parsed as YAML, which refuses or alters some characters that JSON leaves bare. They
/// occur only within strings, where both languages read the same escape.
fn escape_for_yaml(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// The body is a Status, unless a proxy sent it.
fn refusal(code: u16, body: &[u8]) -> ReadError {
    #[derive(Deserialize)]
    struct Status {
        message: String,
    }
    let message = match serde_json::from_slice::<Status>(body) {
        Ok(status) => status.message,
        Err(_) => format!(
            "HTTP {code}: {}",
            String::from_utf8_lossy(&body[..body.len().min(200)]).trim()
        ),
    };
    ReadError {
        code: Some(code),
        message,
    }
}

fn transport_error(error: &dyn Error) -> ReadError {
    // The outer errors say only "client error (Connect)".
    let cause = std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error);
    ReadError {
        code: None,
        message: cause.to_string(),
    }
}

fn read_error(error: kube::Error) -> ReadError {
    match error {
        kube::Error::Api(status) => ReadError {
            code: Some(status.code),
            message: status.message,
        },
        error => transport_error(&error),
    }
}

impl Cluster for KubeCluster {
    fn manager(&self) -> &str {
        &self.manager
    }

    fn call<'a>(
        &'a self,
        source: &'a Source,
        key: &'a ObjectKey,
        request: &'a Request,
    ) -> LocalBoxFuture<'a, Reply> {
        let collection = collection(source, key.namespace());
        let object = format!("{collection}/{}", key.name());
        // The server's timeout is shorter than ours. Otherwise a write that timed out here could
        // still land after the read that checks on it.
        let options = format!("?timeout=9s&fieldManager={}", self.manager);
        let text = |body: &Json| Vec::from(body.as_str());
        let (method, uri, content_type, body) = match request {
            Request::Read => (Method::GET, object, JSON, Vec::new()),
            Request::Create(body) => (
                Method::POST,
                collection + &options,
                JSON,
                with_identity(body, source, key),
            ),
            Request::Merge(body) => (
                Method::PATCH,
                object + &options,
                "application/merge-patch+json",
                text(body),
            ),
            Request::Finalize(body) => (Method::PATCH, object + &options, JSON_PATCH, text(body)),
            Request::TrimStatus(body) => (
                Method::PATCH,
                format!("{object}/status{options}"),
                JSON_PATCH,
                text(body),
            ),
            Request::ApplyStatus(body) => (
                Method::PATCH,
                format!("{object}/status{options}&force=true"),
                "application/apply-patch+yaml",
                with_identity(body, source, key),
            ),
            Request::Delete(uid) => (
                Method::DELETE,
                object + "?timeout=9s",
                JSON,
                json!({"preconditions": {"uid": uid}}).to_string().into(),
            ),
        };
        async move {
            match self.send(source, method, uri, content_type, body).await {
                Ok(text) => self.reply(&text, source, request),
                Err(ReadError {
                    code: Some(404), ..
                }) if !matches!(request, Request::Create(_)) => Reply::Gone,
                Err(ReadError {
                    code: Some(409), ..
                }) => Reply::Conflict,
                Err(ReadError {
                    code: Some(code @ 400..500),
                    message,
                }) => Reply::Refused { code, message },
                Err(ReadError { message, .. }) => Reply::Failed(message),
            }
        }
        .boxed_local()
    }

    fn list<'a>(
        &'a self,
        source: &'a Source,
        page: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Result<String, ReadError>> {
        let limit = source.page_size.to_string();
        let uri = list_uri(source, &[("limit", Some(&limit)), ("continue", page)]);
        self.get(source, uri).boxed_local()
    }

    fn watch<'a>(
        &'a self,
        source: &'a Source,
        version: &'a str,
        duration: Duration,
    ) -> LocalBoxStream<'a, Result<String, ReadError>> {
        let seconds = duration.as_secs().to_string();
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        let parameters = parameters.map(|(name, value)| (name, Some(value)));
        let uri = list_uri(source, &parameters);
        let request = http::Request::get(uri).body(Vec::new());
        let lines = async move {
            let body = self
                .client
                .request_stream(request.map_err(|error| transport_error(&error))?)
                .await
                .map_err(read_error)?;
            Ok(body.lines().map_err(|error| transport_error(&error)))
        };
        lines.try_flatten_stream().boxed_local()
    }

    fn serves<'a>(&'a self, source: &'a Source) -> LocalBoxFuture<'a, Result<bool, ReadError>> {
        #[derive(Deserialize)]
        struct Discovery {
            resources: Vec<Resource>,
        }
        #[derive(Deserialize)]
        struct Resource {
            name: String,
        }
        let served = |text: String| {
            let discovery: Discovery =
                serde_json::from_str(&text).map_err(|error| transport_error(&error))?;
            Ok(discovery
                .resources
                .iter()
                .any(|resource| resource.name == source.plural))
        };
        let answer = move |reply: Result<String, ReadError>| match reply {
            Err(ReadError {
                code: Some(404), ..
            }) => Ok(false),
            reply => reply.and_then(served),
        };
        self.get(source, group_path(source))
            .map(answer)
            .boxed_local()
    }

    fn decode(&self, text: &str, source: &Source) -> Result<Arc<Object>, Undecodable> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.decode(text, source, &self.manager)
    }

    fn retry_after(&self, source: &Source) -> Duration {
        let not_before = self
            .not_before
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let until = not_before.get(source.kind);
        until.map_or(Duration::ZERO, |until| {
            until.saturating_duration_since(Instant::now())
        })
    }
}
