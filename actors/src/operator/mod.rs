//! peerkeeper's own machines, wired to the runtime and to a cloud.

mod archiver;
mod cloud;
mod gauges;
mod narrator;
mod snapshot;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

pub use archiver::{ArchiveError, Archiver, visit_pages};
use cloud::Caller;
pub use cloud::Cloud;
pub use gauges::{describe_metrics, record_series};
pub use narrator::Narrator;
use peerkeeper_protocol::{
    ApiVersion, Time,
    cloud::{CloudError, Provider, Receipt, SurveyPlan, Written, aws::Intent},
    cluster::{CRDS, EVENTS},
    object::{ObjectKey, Reply, Request},
    operator::{
        Actor, Address, CloudWrite, Command, Event, Reading, Settings, inputs,
        messages::{KubernetesEvent, Metrics, Reader},
    },
    printable,
};
use serde_json::json;
pub use snapshot::{list_values, namespace_names, operator_state, search, snapshot};
use tokio::task::spawn_local;

use crate::{Journal, Registry, Runtime, clock::now};

/// By then, a peer that a create made is in every listing.
const INTENT_LIFE: Duration = Duration::from_secs(600);
/// The note of a run that began without knowing which creates the last one had sent.
const UNKNOWN_PAST: &str = "unknown past";

/// The running operator.
pub struct Operator<C>(Rc<Wiring<C>>);

struct Wiring<C> {
    api: ApiVersion,
    runtime: Runtime,
    journal: Journal,
    cloud: Caller<C>,
    unresolved: RefCell<BTreeSet<Intent>>,
    /// When the last complete listing began, or else the first attempt. `None` without a cloud.
    listed_at: Cell<Option<Time>>,
    has_cloud: Cell<bool>,
    provider: Cell<Provider>,
    /// Until then, a create of an earlier leader's may be unaccounted for.
    earlier_peers_listed_at: Time,
    events: Cell<u32>,
}

fn note(intent: &Intent) -> String {
    json!(intent).to_string()
}

impl<C: Cloud> Operator<C> {
    pub fn start(runtime: Runtime, journal: Journal, cloud: C, mut settings: Settings) -> Self {
        for (text, at) in journal.notes() {
            match serde_json::from_str(text) {
                Ok(intent) if settings.started.since(*at) < INTENT_LIFE => {
                    settings.unfinished.push(intent)
                }
                _ if text == UNKNOWN_PAST
                    && settings.started.since(*at) < Settings::LISTING_LAG =>
                {
                    settings.journal_lost_at.get_or_insert(*at);
                }
                _ => journal.strike(text.clone()),
            }
        }
        if settings.after_expiry || settings.journal_lost_at == Some(settings.started) {
            let (journal, started) = (journal.clone(), settings.started);
            spawn_local(async move { journal.note(UNKNOWN_PAST.into(), started).await });
        }
        let wiring = Rc::new(Wiring {
            api: settings.api,
            runtime,
            journal,
            cloud: Caller::new(cloud),
            unresolved: RefCell::default(),
            listed_at: Cell::new(None),
            has_cloud: Cell::new(false),
            provider: Cell::new(Provider::Aws),
            earlier_peers_listed_at: settings.earlier_peers_listed_at(),
            events: Cell::new(0),
        });
        let executor = wiring.clone();
        let actors = Registry::new(
            &wiring.journal,
            move |address| Actor::new(address, &settings),
            move |actors, sender, command| executor.execute(actors, sender, command),
        );
        for input in inputs(wiring.api) {
            let (actors, source) = (actors.clone(), input.source);
            match input.reading {
                Reading::Owned => wiring
                    .runtime
                    .own(source, move |news| tell(&actors, input.news(&news))),
                Reading::Facts(reduce) => wiring.runtime.observe(source, reduce, move |observed| {
                    tell(&actors, input.observed(&observed))
                }),
            }
        }
        Self(wiring)
    }

    /// Brings the gauges that depend on the clock up to date.
    pub fn measure(&self) {
        let age = self
            .0
            .listed_at
            .get()
            .map(|at| now().since(at))
            .unwrap_or_default();
        metrics::gauge!("peerkeeper_listing_age_seconds").set(age);
    }

    /// Lets calls in flight finish. Returns whether a listing has accounted for every create.
    pub async fn stop(&self) -> bool {
        self.0.runtime.stop().await;
        // The outcomes of the last calls are still in their mailboxes.
        tokio::task::yield_now().await;
        self.0.journal.flush().await;
        self.0.unresolved.borrow().is_empty() && now() >= self.0.earlier_peers_listed_at
    }
}

fn tell(actors: &Registry<Actor>, events: impl IntoIterator<Item = Event>) {
    for event in events {
        actors.post(&event.address(), event);
    }
}

impl<C: Cloud> Wiring<C> {
    fn execute(self: &Rc<Self>, actors: &Registry<Actor>, sender: &Address, command: Command) {
        match command {
            Command::Wish(key, contribution) => {
                self.runtime.wish(&sender.contributor(), &key, contribution)
            }
            Command::Watch(kind) => self.runtime.watch(kind.as_str()),
            Command::Unwatch(kind) => self.runtime.unwatch(kind.as_str()),
            Command::Read(reader, key) => self.read(reader, key, actors.clone()),
            Command::Tell(event) => tell(actors, [event]),
            Command::Survey(plan) => _ = spawn_local(self.clone().survey(plan, actors.clone())),
            Command::Write(order) => {
                let actors = actors.clone();
                self.runtime
                    .fenced(self.clone().write(order.clone()), move |outcome| {
                        // The request may have left before the fence cut it short.
                        let outcome = outcome
                            .unwrap_or_else(|| Err(CloudError::timeout(order.write.action())));
                        tell(&actors, [Event::written(order, outcome)]);
                    });
            }
            Command::Resolve(intent) => {
                self.journal.strike(note(&intent));
                self.unresolved.borrow_mut().remove(&intent);
            }
            Command::Publish(event) => self.publish(&event),
            Command::SetMetrics(metrics) => {
                if let Metrics::Peering(peering) = &metrics {
                    self.has_cloud.set(peering.cloud);
                    self.listed_at.update(|at| at.filter(|_| peering.cloud));
                    let provider = peering.provider.unwrap_or(self.provider.get());
                    gauges::set_peers_managed(self.provider.replace(provider), provider, peering);
                }
                gauges::set(&metrics);
            }
        }
    }

    fn read(&self, reader: Reader, key: ObjectKey, actors: Registry<Actor>) {
        let names = self.api.names();
        let mut resources = [names.configs(), names.routings()].into_iter();
        let source = resources
            .find(|source| source.kind == key.kind())
            .unwrap_or(CRDS);
        self.runtime
            .call(source, key.clone(), Request::Read, move |reply| {
                tell(&actors, [Event::read(reader, key, reply)])
            });
    }

    async fn survey(self: Rc<Self>, plan: SurveyPlan, actors: Registry<Actor>) {
        let began = plan.began;
        let result = self.cloud.survey(plan).await;
        // The configuration may have gone meanwhile, and then no later survey would reset the age.
        if self.has_cloud.get() && (result.peers.is_ok() || self.listed_at.get().is_none()) {
            self.listed_at.set(Some(began));
        }
        tell(&actors, [Event::surveyed(result)]);
    }

    async fn write(self: Rc<Self>, order: CloudWrite) -> Written {
        if let Some(intent) = order.intent() {
            self.journal.note(note(&intent), now()).await;
            self.unresolved.borrow_mut().insert(intent);
        }
        let outcome = self.cloud.write(&order).await;
        if let Ok(receipt) = &outcome
            && *receipt != Some(Receipt::Skipped)
        {
            let created = receipt.clone().and_then(Receipt::into_peer);
            tracing::info!(
                why = printable(&order.why.to_string()),
                peer = created.as_ref().map(|id| id.as_str()),
                "{}",
                order.write
            );
        }
        outcome
    }

    fn publish(&self, event: &KubernetesEvent) {
        let KubernetesEvent {
            subject,
            warning,
            reason,
            message,
        } = event;
        if *warning {
            tracing::warn!(object = %subject.key, reason, "{message}");
        }
        let at = now();
        let event = json!({
            "involvedObject": {"apiVersion": self.api.names().api_version, "kind": subject.key.kind(), "name": subject.key.name(), "uid": subject.uid},
            "type": if *warning { "Warning" } else { "Normal" }, "reason": reason, "message": message, "count": 1,
            "firstTimestamp": at.to_string(), "lastTimestamp": at.to_string(), "source": {"component": "peerkeeper"},
        });
        let stem: String = subject
            .key
            .name()
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .take(63)
            .collect();
        let name = format!(
            "{stem}.{:x}{:x}",
            at.millis(),
            self.events.replace(self.events.get().wrapping_add(1))
        );
        self.runtime.call(
            EVENTS,
            EVENTS.key(&name),
            Request::Create(event.into()),
            |reply| {
                if let Reply::Refused { message, .. } | Reply::Failed(message) = reply {
                    tracing::warn!(why = printable(&message), "an Event was not recorded");
                }
            },
        );
    }
}
