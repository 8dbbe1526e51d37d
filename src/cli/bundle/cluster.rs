//! The objects and the logs of a support bundle. No Secret is among them.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{AsyncReadExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, LogParams};
use peerkeeper_actors::operator::list_values;
use peerkeeper_protocol::{
    cluster::{EVENTS, FRR_NAMESPACE, FRR_PODS, OPERATOR_PODS, WORKLOADS, is_of_another_cloud},
    lease::LEASES,
    operator::inputs,
    redact,
};
use serde_json::{Value, json};

use super::archive::Bundle;
use crate::cli::live::Live;

const LOG_DEADLINE: Duration = Duration::from_secs(20);
const LOG_LINES: i64 = 10_000;
const LOG_BYTES: u64 = 8 << 20;
const LOGS_AT_ONCE: usize = 4;
/// FRR's logs are taken from this many router nodes.
const MOST_FRR_PODS: usize = 12;
const FRR_CONTAINERS: [&str; 3] = ["controller", "frr", "reloader"];

/// One container's log.
struct Log {
    namespace: String,
    pod: String,
    container: String,
    /// That of the run before the last restart.
    is_previous: bool,
}

pub(super) async fn collect(live: &Live, bundle: &mut Bundle) -> Result<()> {
    let followed = inputs(live.settings.api)
        .into_iter()
        .map(|input| input.source);
    // Every pod of the cluster would be too much, and says too much.
    let sources = followed
        .filter(|source| source.kind != WORKLOADS.kind)
        .filter(|source| !is_of_another_cloud(source, live.inspection.provider()))
        .chain([LEASES, EVENTS, OPERATOR_PODS]);
    let mut logs = Vec::new();
    for source in sources {
        let listed = list_values(&live.connection.cluster, &source, redact::object).await;
        let mut objects = match listed {
            Ok(Some(objects)) => objects,
            Ok(None) => continue,
            Err(why) => {
                bundle.note_missing(&format!("the list of {}", source.kind), why);
                continue;
            }
        };
        if source.kind == EVENTS.kind {
            objects.retain(|event| event["source"]["component"] == "peerkeeper");
        } else if source.kind == OPERATOR_PODS.kind {
            if objects.is_empty() {
                bundle.note_missing(
                    "the operator's logs",
                    "the cluster has no pod of the operator",
                );
            }
            logs.extend(objects.iter().flat_map(|pod| logs_of(pod, |_| true)));
        } else if source.kind == FRR_PODS.kind {
            logs.extend(frr_logs(live, &objects, bundle));
        }
        bundle.add_json(&format!("resources/{}.json", source.kind), &json!(objects))?;
    }

    let client = live.connection.client()?;
    let mut fetched = stream::iter(&logs)
        .map(async |log| (log, fetch(&client, log).await))
        .buffered(LOGS_AT_ONCE);
    while let Some((log, text)) = fetched.next().await {
        let path = log.path();
        if let Some(text) = bundle.or_missing(&path, text) {
            if text.len() as u64 >= LOG_BYTES {
                bundle.note_missing(&path, format_args!("its end, past {} MiB", LOG_BYTES >> 20));
            }
            bundle.add(&path, redact::text(&text).as_bytes())?;
        }
    }
    Ok(())
}

fn frr_logs(live: &Live, pods: &[Value], bundle: &mut Bundle) -> Vec<Log> {
    let routers = &live.inspection.peering.routers;
    let is_on_a_router = |pod: &&Value| {
        routers
            .iter()
            .any(|router| pod["spec"]["nodeName"] == router.name.as_str())
    };
    // The nodes may just have lost the router label.
    let is_wanted = |pod: &&Value| routers.is_empty() || is_on_a_router(pod);
    let pods: Vec<&Value> = pods.iter().filter(is_wanted).collect();
    if pods.is_empty() {
        let why = format!("no router node has a pod in {FRR_NAMESPACE}");
        bundle.note_missing("FRR's logs", why);
    } else if pods.len() > MOST_FRR_PODS {
        let why = format!(
            "only those of {MOST_FRR_PODS} of {} nodes are taken",
            pods.len()
        );
        bundle.note_missing("FRR's logs", why);
    }
    let pods = pods.into_iter().take(MOST_FRR_PODS);
    pods.flat_map(|pod| logs_of(pod, |container| FRR_CONTAINERS.contains(&container)))
        .collect()
}

fn logs_of(pod: &Value, is_wanted: fn(&str) -> bool) -> Vec<Log> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut logs = Vec::new();
    for status in pod["status"]["containerStatuses"]
        .as_array()
        .into_iter()
        .flatten()
    {
        let log = |is_previous| Log {
            namespace: text(&pod["metadata"]["namespace"]),
            pod: text(&pod["metadata"]["name"]),
            container: text(&status["name"]),
            is_previous,
        };
        if is_wanted(&text(&status["name"])) {
            logs.push(log(false));
            logs.extend((status["restartCount"].as_u64() > Some(0)).then(|| log(true)));
        }
    }
    logs
}

impl Log {
    fn path(&self) -> String {
        let previous = if self.is_previous { "-previous" } else { "" };
        let name = format!(
            "{}_{}_{}{previous}",
            self.namespace, self.pod, self.container
        );
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        format!("logs/{name}.log")
    }
}

async fn fetch(client: &kube::Client, log: &Log) -> Result<String> {
    let parameters = LogParams {
        container: Some(log.container.clone()),
        previous: log.is_previous,
        tail_lines: Some(LOG_LINES),
        timestamps: true,
        ..LogParams::default()
    };
    let read = async {
        let pods = Api::<Pod>::namespaced(client.clone(), &log.namespace);
        let mut bytes = Vec::new();
        let stream = pods.log_stream(&log.pod, &parameters).await?;
        stream.take(LOG_BYTES).read_to_end(&mut bytes).await?;
        anyhow::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    tokio::time::timeout(LOG_DEADLINE, read)
        .await
        .context("the node did not answer in time")?
}
