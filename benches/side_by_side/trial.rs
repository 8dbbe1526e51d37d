//! One contender doing one piece of work, in a process of its own.

use std::{
    collections::BTreeMap,
    fs,
    pin::pin,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use peerkeeper::sandbox::{ControlPlane, Process, json::items};
use serde_json::{Value, json};

const POLICIES: &str = "/apis/example.com/v1/namespacepolicies";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Work {
    #[strum(serialize = "shared status")]
    SharedStatus,
    #[strum(serialize = "cold start")]
    ColdStart,
    #[strum(serialize = "drift repair")]
    DriftRepair,
}

pub const MEASURES: [&str; 7] = [
    "requests",
    "writes",
    "conflicts",
    "CPU, ms",
    "peak memory, MiB",
    "p50, ms",
    "p99, ms",
];
pub type Figures = [f64; MEASURES.len()];

pub struct Trial<'a> {
    pub plane: &'a ControlPlane,
    pub contender: &'a str,
    /// Policies, or rounds of edits.
    pub size: usize,
}

fn changes(
    plane: &ControlPlane,
    group: &str,
    kind: &str,
    plural: &str,
) -> impl Stream<Item = Result<DynamicObject, watcher::Error>> + use<> {
    let resource =
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", kind), plural);
    watcher(
        Api::all_with(plane.client(), &resource),
        watcher::Config::default(),
    )
    .applied_objects()
}

async fn next(
    changes: &mut (impl Stream<Item = Result<DynamicObject, watcher::Error>> + Unpin),
) -> Result<DynamicObject> {
    tokio::time::timeout(PATIENCE, changes.try_next())
        .await??
        .context("the watch ended")
}

/// The generation that all of a policy's conditions have reached.
fn reached(policy: &DynamicObject, conditions: usize) -> i64 {
    let holding = items(&policy.data["status"]["conditions"])
        .iter()
        .filter(|condition| condition["status"] == "True");
    let generations: Vec<i64> = holding
        .filter_map(|condition| condition["observedGeneration"].as_i64())
        .collect();
    generations
        .iter()
        .copied()
        .min()
        .filter(|_| generations.len() == conditions)
        .unwrap_or(0)
}

/// CPU time in milliseconds, and peak memory in MiB.
fn usage(process: &Process) -> Result<(f64, f64)> {
    let mut nanoseconds = 0.0;
    for task in fs::read_dir(format!("/proc/{}/task", process.id()))? {
        let statistics = fs::read_to_string(task?.path().join("schedstat")).unwrap_or_default();
        nanoseconds += statistics
            .split(' ')
            .next()
            .and_then(|field| field.parse().ok())
            .unwrap_or(0.0);
    }
    let peak = process.peak_memory().context("it has ended")?;
    Ok((nanoseconds / 1e6, peak))
}

impl Trial<'_> {
    async fn put(&self, name: String, round: usize) -> Result<Value> {
        let spec = json!({"selector": {"kubernetes.io/metadata.name": "default"}, "data": {"round": round.to_string()}});
        self.plane.rest().apply(&json!({"apiVersion": "example.com/v1", "kind": "NamespacePolicy", "metadata": {"name": name}, "spec": spec})).await
    }

    pub async fn run(&self, work: Work) -> Result<Figures> {
        let (policies, auditors) = if work == Work::SharedStatus {
            (5, 9)
        } else {
            (self.size, 0)
        };
        stream::iter(0..policies)
            .map(|number| self.put(format!("p{number}"), 0))
            .buffered(4)
            .try_collect::<Vec<_>>()
            .await?;
        let mut statuses = pin!(changes(
            self.plane,
            "example.com",
            "NamespacePolicy",
            "namespacepolicies"
        ));

        let (mut requests, mut cpu, began) = (self.plane.requests().len(), 0.0, Instant::now());
        let mut command = Command::new(std::env::current_exe()?);
        command
            .env_clear()
            .env("KUBECONFIG", self.plane.kubeconfig_for(self.contender))
            .args(["contend", self.contender, &auditors.to_string()]);
        let mut process = Process::spawn(&mut command, &self.plane.home().join("contender.log"))?;
        let mut done = BTreeMap::new();
        while done.len() < policies {
            let policy = next(&mut statuses).await?;
            if reached(&policy, auditors + 1) == 1 {
                done.entry(policy.name_any())
                    .or_insert_with(|| began.elapsed());
            }
        }
        let mut waits: Vec<Duration> = done.into_values().collect();
        if work != Work::ColdStart {
            (requests, cpu) = (self.plane.requests().len(), usage(&process)?.0);
            waits = if work == Work::SharedStatus {
                self.edit(policies, &mut statuses).await?
            } else {
                self.damage().await?
            };
        }

        let (spent, peak) = usage(&process)?;
        let requests = self.plane.requests().split_off(requests);
        process.kill();
        for collection in [
            POLICIES.to_owned(),
            format!("{CONFIG_MAPS}?labelSelector=example.com/policy"),
        ] {
            self.plane
                .client()
                .request_text(http::Request::delete(collection).body(Vec::new())?)
                .await?;
        }
        waits.sort();
        let percentile =
            |percent: usize| waits[(waits.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
        let (writes, conflicts) = (
            requests.iter().filter(|request| request.is_write()).count(),
            requests
                .iter()
                .filter(|request| request.code == 409)
                .count(),
        );
        Ok([
            requests.len() as f64,
            writes as f64,
            conflicts as f64,
            spent - cpu,
            peak,
            percentile(50),
            percentile(99),
        ])
    }

    /// Edits every policy, and waits until all ten conditions of each speak of the edit, round after round.
    async fn edit(
        &self,
        policies: usize,
        statuses: &mut (impl Stream<Item = Result<DynamicObject, watcher::Error>> + Unpin),
    ) -> Result<Vec<Duration>> {
        let mut waits = Vec::new();
        for round in 1..=self.size {
            let mut pending = BTreeMap::new();
            for name in (0..policies).map(|number| format!("p{number}")) {
                let began = Instant::now();
                // Only the status is to change, so the edit is of a field that no ConfigMap holds.
                self.plane
                    .rest()
                    .patch(
                        POLICIES,
                        &name,
                        &json!({"spec": {"chatty": (round % 2 == 1).then_some(false)}}),
                    )
                    .await?;
                pending.insert(name, began);
            }
            while !pending.is_empty() {
                let policy = next(statuses).await?;
                if reached(&policy, 10) > round as i64 {
                    waits.extend(
                        pending
                            .remove(&policy.name_any())
                            .map(|began| began.elapsed()),
                    );
                }
            }
        }
        Ok(waits)
    }

    /// Spoils each ConfigMap in turn, and waits until it is whole again.
    async fn damage(&self) -> Result<Vec<Duration>> {
        let (mut maps, mut waits) = (
            pin!(changes(self.plane, "", "ConfigMap", "configmaps")),
            Vec::new(),
        );
        next(&mut maps).await?;
        for name in (0..self.size).map(|number| format!("p{number}")) {
            let began = Instant::now();
            let spoilt = self
                .plane
                .rest()
                .patch(CONFIG_MAPS, &name, &json!({"data": {"round": "spoilt"}}))
                .await?;
            let spoilt: u64 = spoilt["metadata"]["resourceVersion"]
                .as_str()
                .context("no version")?
                .parse()?;
            loop {
                let map = next(&mut maps).await?;
                if map.name_any() == name
                    && map.data["data"]["round"] == "0"
                    && map
                        .resource_version()
                        .and_then(|version| version.parse().ok())
                        > Some(spoilt)
                {
                    break;
                }
            }
            waits.push(began.elapsed());
        }
        Ok(waits)
    }
}
