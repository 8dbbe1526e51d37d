//! An example operator that has nothing to do with BGP.
//!
//! A NamespacePolicy keeps a ConfigMap in each namespace that it selects. Ten independent
//! contributors write its status.
//!
//!     kubectl apply -f actors/examples/namespace_policies.yaml
//!     cargo run -p peerkeeper-actors --example namespace_policies

use std::collections::{BTreeMap, BTreeSet};

use peerkeeper_actors::{Fence, Journal, KubeCluster, Registry, Runtime};
use peerkeeper_protocol::{
    Time,
    object::{
        Condition, ConditionStatus, Contribution, Contributor, Ledger, News, Object, ObjectKey,
        Shape, Status, Wish,
    },
    runtime::{Availability, Machine, Observed, Slot, Source},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const POLICIES: Source = Source::new("example.com/v1", "NamespacePolicy", "namespacepolicies");
pub const CONFIG_MAPS: Source =
    Source::new("v1", "ConfigMap", "configmaps").labelled("example.com/policy");
pub const NAMESPACES: Source = Source::new("v1", "Namespace", "namespaces");
const APPLIER: &str = "Applied";

type Labels = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub selector: Labels,
    pub data: Labels,
    /// Makes the auditors put the time in their messages, so that the status changes constantly.
    pub chatty: bool,
}

#[derive(Serialize, Deserialize)]
enum Event {
    News(News),
    Namespace(Observed<Labels>),
}

/// One contributor, named after its condition. The applier manages the ConfigMaps. The others are
/// auditors, which only set a condition.
#[derive(Serialize, Deserialize)]
struct Role {
    name: Contributor,
    ledger: Ledger,
    namespaces: BTreeMap<String, Labels>,
    namespaces_known: bool,
    /// The ConfigMaps that have been wished or seen for each policy.
    config_maps: BTreeMap<String, BTreeSet<ObjectKey>>,
    /// The policies to look at again.
    dirty: BTreeSet<String>,
}

impl Machine for Role {
    const NAME: &'static str = "role";
    type Key = Contributor;
    type Event = Event;
    type Command = (ObjectKey, Option<Contribution>);

    fn slot(event: &Event) -> Option<Slot> {
        Some(match event {
            Event::News(news) => news.slot(),
            Event::Namespace(observed) => observed.slot(),
        })
    }

    fn fold(&mut self, _: Time, event: Event) {
        match event {
            Event::News(news) => {
                // A policy and its ConfigMaps share a name.
                if let News::Report(report) = &news {
                    let name = report.key.name();
                    self.dirty.insert(name.into());
                    if report.key.kind() == CONFIG_MAPS.kind {
                        let known = self.config_maps.entry(name.into()).or_default();
                        known.insert(report.key.clone());
                    }
                }
                return self.ledger.fold(news);
            }
            Event::Namespace(Observed::Fact(key, Some(labels))) => {
                _ = self.namespaces.insert(key.name().into(), labels)
            }
            Event::Namespace(Observed::Fact(key, None)) => _ = self.namespaces.remove(key.name()),
            Event::Namespace(Observed::Kind(_, availability)) => {
                self.namespaces_known = availability == Availability::Listed
            }
        }
        self.dirty
            .extend(self.ledger.keys(POLICIES.kind).map(|key| key.name().into()));
    }

    fn decide(&mut self, now: Time) -> Vec<Self::Command> {
        let is_applier = self.name.as_str() == APPLIER;
        // Until a kind is listed, an object that is not in the ledger may still exist.
        let known = self.ledger.is_listed(POLICIES.kind)
            && (!is_applier || (self.namespaces_known && self.ledger.is_listed(CONFIG_MAPS.kind)));
        while known && let Some(name) = self.dirty.pop_first() {
            let policy = self.ledger.get(&POLICIES.key(&name)).cloned();
            let spec = policy
                .as_ref()
                .and_then(|policy| Spec::deserialize(&policy.content.value()["spec"]).ok());
            let (satisfied, message) = if is_applier {
                self.sync_config_maps(&name, policy.is_some(), spec.as_ref())
            } else {
                audit(spec.as_ref(), now)
            };
            if let Some(policy) = policy {
                self.ledger.wish(
                    &POLICIES.key(&name),
                    self.condition_wish(&policy, satisfied, message),
                );
            }
        }
        self.ledger.drain().collect()
    }
}

impl Role {
    /// Asks for a ConfigMap in each selected namespace, and for none elsewhere. Returns whether
    /// that is already true, and the condition's message.
    fn sync_config_maps(
        &mut self,
        name: &str,
        exists: bool,
        spec: Option<&Spec>,
    ) -> (bool, String) {
        if exists && spec.is_none() {
            return (false, "the spec cannot be read".into());
        }
        let selected = |labels: &Labels| {
            spec.is_some_and(|spec| {
                spec.selector
                    .iter()
                    .all(|(key, value)| labels.get(key) == Some(value))
            })
        };
        let wanted: BTreeSet<ObjectKey> = self
            .namespaces
            .iter()
            .filter(|(_, labels)| selected(labels))
            .map(|(namespace, _)| ObjectKey::new(CONFIG_MAPS.kind, Some(namespace), name))
            .collect();
        let mut known = self.config_maps.remove(name).unwrap_or_default();
        known.retain(|key| self.ledger.get(key).is_some() || self.ledger.wished(key).is_some());
        let unwanted: Vec<ObjectKey> = known.difference(&wanted).cloned().collect();
        known.extend(wanted.iter().cloned());
        if !known.is_empty() {
            self.config_maps.insert(name.into(), known);
        }

        let mut content = json!({"metadata": {"labels": {"example.com/policy": name}}});
        content["data"] = spec
            .filter(|spec| !spec.data.is_empty())
            .map_or(Value::Null, |spec| json!(spec.data));
        let shape = Shape::create(&content).exact(&["data"]);
        for key in &wanted {
            self.ledger.wish(key, Wish::default().shaped(shape.clone()));
        }
        for key in &unwanted {
            let wish = match self.ledger.get(key) {
                Some(object) => Wish::delete(&object.uid),
                None => Wish::default(),
            };
            self.ledger.wish(key, wish);
        }
        let satisfied = wanted.iter().all(|key| self.ledger.has_shape(key, &shape))
            && unwanted.iter().all(|key| self.ledger.get(key).is_none());
        (satisfied, format!("{} namespaces", wanted.len()))
    }

    fn condition_wish(&self, policy: &Object, satisfied: bool, message: String) -> Wish {
        let (status, reason) = if satisfied {
            (ConditionStatus::True, "AsExpected")
        } else {
            (ConditionStatus::False, "NotYet")
        };
        let condition = Condition {
            kind: self.name.to_string(),
            status,
            reason: reason.into(),
            message,
            observed_generation: Some(policy.generation),
        };
        Wish::about(&policy.uid).status(
            Status::default()
                .condition(condition)
                .provisional(!satisfied),
        )
    }
}

/// Returns whether an auditor's condition is true, and its message.
fn audit(spec: Option<&Spec>, now: Time) -> (bool, String) {
    match spec {
        Some(spec) if spec.chatty => (true, format!("audited at {}", now.millis())),
        Some(spec) => (true, format!("{} keys", spec.data.len())),
        None => (false, "0 keys".into()),
    }
}

/// Reduces a namespace to its labels. One that is being deleted is ignored.
fn labels(text: &str) -> serde_json::Result<Option<Labels>> {
    let metadata = serde_json::from_str::<Value>(text)?["metadata"].take();
    if !metadata["deletionTimestamp"].is_null() {
        return Ok(None);
    }
    let labels = Labels::deserialize(&metadata["labels"]).unwrap_or_default();
    Ok(Some(labels))
}

pub fn start(runtime: &Runtime, journal: &Journal, auditors: usize) {
    let new = |name: &Contributor| Role {
        name: name.clone(),
        ledger: Ledger::new(name.clone()),
        namespaces: BTreeMap::new(),
        namespaces_known: false,
        config_maps: BTreeMap::new(),
        dirty: BTreeSet::new(),
    };
    let owners = runtime.clone();
    let roles = Registry::new(journal, new, move |_, name, (key, contribution)| {
        owners.wish(name, &key, contribution)
    });
    let contributors: Vec<Contributor> = (0..auditors)
        .map(|n| format!("Audit{n}").into())
        .chain([APPLIER.into()])
        .collect();

    let for_policies = roles.clone();
    let for_maps = roles.clone();
    runtime.own(POLICIES, move |news| {
        for name in &contributors {
            for_policies.post(name, Event::News(news.clone()));
        }
    });
    runtime.own(CONFIG_MAPS, move |news| {
        _ = for_maps.post(&APPLIER.into(), Event::News(news))
    });
    runtime.observe(NAMESPACES, labels, move |observed| {
        _ = roles.post(&APPLIER.into(), Event::Namespace(observed))
    });
}

fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    actix::System::new().block_on(async {
        let cluster = KubeCluster::new(kube::Config::infer().await?, "namespace-policies")?;
        let runtime = Runtime::new(cluster, &Journal::disabled(), Fence::open());
        start(&runtime, &Journal::disabled(), 9);
        tokio::signal::ctrl_c().await?;
        runtime.stop().await;
        Ok(())
    })
}
