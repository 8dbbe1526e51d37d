//! The operator's metrics. docs/metrics.md explains each.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use metrics::{
    Counter, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use peerkeeper_protocol::{
    cloud::{Action, CloudError, Provider, Purpose},
    operator::{
        Series,
        messages::{DrainState, HostRouteMetrics, Metrics, PeeringMetrics},
    },
    printable,
    status::Phase,
};
use strum::IntoEnumIterator;

const COUNTERS: [(&str, &str); 4] = [
    (
        "peerkeeper_write_conflicts_total",
        "Writes that the API server answered with 409.",
    ),
    (
        "peerkeeper_errors_total",
        "Real failures: never a conflict, a deleted object or a user's mistake.",
    ),
    (
        "peerkeeper_wishes_coalesced_total",
        "Wishes that a later one replaced before their owner read them.",
    ),
    (
        "peerkeeper_writes_avoided_total",
        "Wishes that needed no write.",
    ),
];
const GAUGES: [(&str, &str); 6] = [
    (
        "peerkeeper_mailbox_depth",
        "Events waiting in all mailboxes.",
    ),
    ("peerkeeper_actors", "Actors running."),
    (
        "peerkeeper_feeds_failing",
        "Kinds that cannot be read from the API server just now.",
    ),
    (
        "peerkeeper_listing_age_seconds",
        "Time since the peers were last read from the cloud in full.",
    ),
    ("peerkeeper_leader", "Whether this process may write."),
    (
        "peerkeeper_journal_bytes",
        "The size of the journal on disk.",
    ),
];

/// The `metrics` crate cannot remove a series, so those that come and go are kept here.
static SERIES: LazyLock<Mutex<Series>> = LazyLock::new(Mutex::default);

fn series() -> MutexGuard<'static, Series> {
    SERIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Records the series that exist just now. Each scrape calls it with a recorder of its own.
pub fn record_series() {
    describe_gauge!(
        "peerkeeper_route_installed",
        "Whether the prefix is routed to the cluster."
    );
    describe_gauge!(
        "peerkeeper_session_up",
        "Whether the BGP session is established."
    );
    describe_gauge!(
        "peerkeeper_series_omitted",
        "Series that are left out because of the cap, by metric."
    );
    let series = series();
    let (routes, sessions) = (series.routes(), series.sessions());
    for ((routing, prefix), is_installed) in routes.exported {
        let labels = [
            ("routing", printable(routing.name())),
            ("prefix", prefix.to_string()),
        ];
        gauge!("peerkeeper_route_installed", &labels).set(u8::from(is_installed));
    }
    for ((node, neighbor), is_up) in sessions.exported {
        let labels = [
            ("node", printable(node.as_str())),
            ("neighbor", neighbor.to_string()),
        ];
        gauge!("peerkeeper_session_up", &labels).set(u8::from(is_up));
    }
    gauge!("peerkeeper_series_omitted", "metric" => "route_installed").set(routes.omitted as f64);
    gauge!("peerkeeper_series_omitted", "metric" => "session_up").set(sessions.omitted as f64);
}

/// Describes every metric, and exports it at zero.
pub fn describe_metrics(routing_kind: &'static str) {
    for (name, help) in COUNTERS {
        describe_counter!(name, help);
        counter!(name).absolute(0);
    }
    for (name, help) in GAUGES {
        describe_gauge!(name, help);
        gauge!(name).set(0);
    }
    describe_counter!(
        "peerkeeper_writes_total",
        "Writes to the API server, by kind and outcome."
    );
    describe_counter!(
        "peerkeeper_aws_calls_total",
        "Calls to EC2, by action and code."
    );
    describe_counter!(
        "peerkeeper_cloud_calls_total",
        "Calls to Azure and GCP, by action and code."
    );
    describe_counter!(
        "cloud_api_errors_total",
        "Calls to the cloud that failed, by operation."
    );
    describe_gauge!("cloud_peers_managed", "Live peers of ours.");
    describe_gauge!("peerkeeper_peers", "Peers of ours, by state.");
    describe_gauge!("peerkeeper_sessions", "Expected BGP sessions, by state.");
    describe_gauge!(
        "peerkeeper_router_nodes",
        "Router nodes, by how far they are drained."
    );
    describe_gauge!(
        "peerkeeper_vm_addresses",
        "Addresses of running VMs on networks that ask for host routes, by whether they have one."
    );
    describe_gauge!(
        "peerkeeper_resources",
        "Configurations and routings, by phase."
    );
    describe_gauge!(
        "peerkeeper_resources_paused",
        "Resources with the annotation peerkeeper.io/paused."
    );
    describe_gauge!(
        "peerkeeper_resources_deleting",
        "Resources whose deletion is not finished."
    );
    set_lifecycle("routing", 0, 0);
    describe_histogram!(
        "peerkeeper_event_to_write_seconds",
        "Time from an event to the write that it called for."
    );
    let _ = histogram!("peerkeeper_event_to_write_seconds");
    counter!("peerkeeper_writes_total", "kind" => routing_kind, "outcome" => "ok").absolute(0);
    counter!("peerkeeper_aws_calls_total", "action" => "DescribeRouteServerPeers", "code" => "OK")
        .absolute(0);
    for (platform, action) in [("Azure", "ListPeerings"), ("GCP", "GetRouter")] {
        let labels = [("platform", platform), ("action", action), ("code", "OK")];
        counter!("peerkeeper_cloud_calls_total", &labels).absolute(0);
    }
    set_peers_managed(Provider::Aws, Provider::Aws, &PeeringMetrics::default());
    set(&Metrics::Peering(PeeringMetrics::default()));
    set(&Metrics::Routings([0; 4]));
    set(&Metrics::HostRoutes(HostRouteMetrics::default()));
}

pub(super) fn set(metrics: &Metrics) {
    let resources = |kind: &'static str, phase: Phase, count: usize| {
        gauge!("peerkeeper_resources", "kind" => kind, "phase" => phase.to_string())
            .set(count as f64)
    };
    match metrics {
        Metrics::Routings(counts) => {
            for phase in Phase::iter() {
                resources("routing", phase, counts[phase as usize]);
            }
        }
        Metrics::Routing(key, routing) => {
            let mut series = series();
            series.set_routing(key, routing);
            set_lifecycle("routing", series.paused, series.deleting);
        }
        Metrics::Sessions(node, sessions) => series().set_sessions(node, sessions),
        Metrics::HostRoutes(addresses) => {
            gauge!("peerkeeper_vm_addresses", "route" => "host").set(addresses.routed as f64);
            gauge!("peerkeeper_vm_addresses", "route" => "subnet").set(addresses.unrouted as f64);
        }
        Metrics::Peering(peering) => {
            for phase in Phase::iter() {
                resources("config", phase, usize::from(peering.phase == Some(phase)));
            }
            set_lifecycle(
                "config",
                peering.is_paused.into(),
                peering.is_deleting.into(),
            );
            let peers = [
                ("available", peering.available),
                ("pending", peering.pending),
                ("deleting", peering.deleting),
                ("failed", peering.failed),
                ("missing", peering.missing),
            ];
            for (state, count) in peers {
                gauge!("peerkeeper_peers", "state" => state).set(count as f64);
            }
            gauge!("peerkeeper_sessions", "state" => "up").set(peering.sessions_up as f64);
            gauge!("peerkeeper_sessions", "state" => "down").set(peering.sessions_down as f64);
            for state in DrainState::iter() {
                gauge!("peerkeeper_router_nodes", "state" => state.to_string())
                    .set(peering.routers[state as usize] as f64);
            }
        }
    }
}

fn set_lifecycle(kind: &'static str, paused: usize, deleting: usize) {
    gauge!("peerkeeper_resources_paused", "kind" => kind).set(paused as f64);
    gauge!("peerkeeper_resources_deleting", "kind" => kind).set(deleting as f64);
}

/// `last` is the cloud that the peers were counted for until now.
pub(super) fn set_peers_managed(last: Provider, provider: Provider, peering: &PeeringMetrics) {
    let managed = |cloud: Provider| gauge!("cloud_peers_managed", "platform" => cloud.label());
    if last != provider {
        managed(last).set(0);
    }
    managed(provider).set((peering.available + peering.pending) as f64);
    for purpose in Purpose::iter() {
        cloud_errors(provider, purpose).increment(0);
    }
}

fn cloud_errors(provider: Provider, purpose: Purpose) -> Counter {
    let operation: &str = purpose.into();
    counter!("cloud_api_errors_total", "platform" => provider.label(), "operation" => operation)
}

pub(super) fn cloud_call(action: Action, error: Option<&CloudError>) {
    let code = error.map_or("OK", |error| &error.failure.code).to_owned();
    let calls = match action.provider() {
        Provider::Aws => {
            counter!("peerkeeper_aws_calls_total", "action" => action.to_string(), "code" => code)
        }
        provider @ (Provider::Azure | Provider::Gcp) => counter!(
            "peerkeeper_cloud_calls_total",
            "platform" => provider.label(), "action" => action.to_string(), "code" => code
        ),
    };
    calls.increment(1);
    error.into_iter().for_each(cloud_error);
}

pub(super) fn cloud_error(error: &CloudError) {
    let (failure, detail) = (&error.failure, printable(&error.detail));
    if failure.is_expected() {
        return tracing::debug!(detail, "{failure}");
    }
    tracing::error!(detail, "{failure}");
    cloud_errors(failure.action.provider(), failure.action.purpose()).increment(1);
    counter!("peerkeeper_errors_total").increment(1);
}
