//! Which kinds are followed, and which machines hear of each.

use super::messages::{ConfigEvent, Event, HostRoutesEvent, NetworksEvent, WorkloadsEvent};
use crate::{
    ApiVersion,
    cloud::Provider,
    cluster::{self, Fact, Reduce, host_routes},
    object::News,
    runtime::{Observed, Source},
};

#[derive(Clone, Copy)]
pub enum Reading {
    /// Each object has an owner, which reports on it.
    Owned,
    /// The objects are only read, and this reduces each to the facts that matter.
    Facts(Reduce),
}

/// A machine that follows Kubernetes objects.
#[derive(Clone, Copy)]
enum Listener {
    Config,
    Networks,
    Workloads,
    HostRoutes,
}

#[derive(Clone)]
pub struct Input {
    pub source: Source,
    pub reading: Reading,
    listeners: &'static [Listener],
}

impl Input {
    /// One event for each machine that listens.
    pub fn news(&self, news: &News) -> Vec<Event> {
        let event = |listener: &Listener| match listener {
            Listener::Config => Some(ConfigEvent::News(news.clone()).into()),
            Listener::Networks => Some(NetworksEvent::News(news.clone()).into()),
            Listener::HostRoutes => Some(HostRoutesEvent::News(of_host_routes(news)?).into()),
            // It has no ledger.
            Listener::Workloads => None,
        };
        self.listeners.iter().filter_map(event).collect()
    }

    /// One event for each machine that listens.
    pub fn observed(&self, observed: &Observed<Fact>) -> Vec<Event> {
        let event = |listener: &Listener| match listener {
            Listener::Config => ConfigEvent::Observed(observed.clone()).into(),
            Listener::Networks => NetworksEvent::Observed(observed.clone()).into(),
            Listener::Workloads => WorkloadsEvent::Observed(observed.clone()).into(),
            Listener::HostRoutes => HostRoutesEvent::Observed(observed.clone()).into(),
        };
        self.listeners.iter().map(event).collect()
    }
}

/// The part of the news that is about host routes' objects.
fn of_host_routes(news: &News) -> Option<News> {
    match news {
        News::Kind(kind, availability, keys) => {
            let keys = keys.iter().filter(|key| host_routes::is_key(key)).cloned();
            Some(News::Kind(
                kind.clone(),
                availability.clone(),
                keys.collect(),
            ))
        }
        News::Report(report) => host_routes::is_key(&report.key).then(|| news.clone()),
    }
}

pub fn inputs(api: ApiVersion) -> Vec<Input> {
    use Reading::{Facts, Owned};
    const CONFIG: &[Listener] = &[Listener::Config];
    const NETWORKS: &[Listener] = &[Listener::Networks];

    let served = api.names();
    let other = api.other().names();
    let on_demand = |source| Source {
        on_demand: true,
        ..source
    };
    let of_frr_objects = if served.host_routes {
        &[Listener::Config, Listener::HostRoutes]
    } else {
        CONFIG
    };
    let table = [
        (served.configs(), Owned, CONFIG),
        (cluster::NETWORK, Owned, CONFIG),
        (cluster::FRR_CONFIGURATIONS, Owned, of_frr_objects),
        (cluster::credentials_requests(Provider::Aws), Owned, CONFIG),
        (
            cluster::credentials_requests(Provider::Azure),
            Owned,
            CONFIG,
        ),
        (cluster::credentials_requests(Provider::Gcp), Owned, CONFIG),
        (cluster::MACHINES, Facts(Fact::machine), CONFIG),
        (cluster::NODES, Facts(Fact::node), CONFIG),
        (cluster::FRR_PODS, Facts(Fact::frr_pod), CONFIG),
        (cluster::SESSIONS, Facts(Fact::session), CONFIG),
        (cluster::NODE_STATES, Facts(Fact::node_state), CONFIG),
        (cluster::INFRASTRUCTURE, Facts(Fact::infrastructure), CONFIG),
        (
            on_demand(other.configs()),
            Facts(Fact::other_version),
            CONFIG,
        ),
        (served.routings(), Owned, NETWORKS),
        (cluster::CUDNS, Owned, NETWORKS),
        (cluster::ADVERTISEMENTS, Owned, NETWORKS),
        (
            cluster::NAMESPACES,
            Facts(Fact::namespace),
            &[Listener::Networks, Listener::Workloads],
        ),
        (
            cluster::WORKLOADS,
            Facts(Fact::workload),
            &[Listener::Workloads],
        ),
        (
            cluster::PRIMARY_NAMESPACES,
            Facts(Fact::namespace_labels),
            &[Listener::Workloads, Listener::HostRoutes],
        ),
        (cluster::VMS, Facts(Fact::vm), &[Listener::HostRoutes]),
        (
            on_demand(other.routings()),
            Facts(Fact::other_version),
            NETWORKS,
        ),
    ];
    let input = |(source, reading, listeners)| Input {
        source,
        reading,
        listeners,
    };
    table.into_iter().map(input).collect()
}
