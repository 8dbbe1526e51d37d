//! The operator's metrics. docs/metrics.md explains each. No label grows with the number of routings.

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use peerkeeper_protocol::{
    cloud::{Action, CloudError},
    operator::{Measure, config::Census},
    printable,
    status::Phase,
};

const PHASES: [Phase; 4] = [
    Phase::Ready,
    Phase::Configuring,
    Phase::Pending,
    Phase::Degraded,
];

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
        "Kinds that cannot be listed just now.",
    ),
    (
        "peerkeeper_listing_age_seconds",
        "Time since the last complete listing of peers began.",
    ),
    ("peerkeeper_leader", "Whether this process may write."),
    (
        "peerkeeper_journal_bytes",
        "The size of the journal on disk.",
    ),
];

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
        "cloud_api_errors_total",
        "Calls to the cloud that failed, by operation."
    );
    describe_gauge!("cloud_peers_managed", "Live peers with our tag.");
    describe_gauge!("peerkeeper_peers", "Peers of ours, by state.");
    describe_gauge!("peerkeeper_sessions", "Expected BGP sessions, by state.");
    describe_gauge!(
        "peerkeeper_resources",
        "Configurations and routings, by phase."
    );
    describe_histogram!(
        "peerkeeper_event_to_write_seconds",
        "Time from an event to the write that it called for."
    );
    let _ = histogram!("peerkeeper_event_to_write_seconds");
    counter!("peerkeeper_writes_total", "kind" => routing_kind, "outcome" => "ok").absolute(0);
    counter!("peerkeeper_aws_calls_total", "action" => "DescribeRouteServerPeers", "code" => "OK")
        .absolute(0);
    for operation in ["discover", "peer", "node_forwarding"] {
        counter!("cloud_api_errors_total", "platform" => "AWS", "operation" => operation)
            .absolute(0);
    }
    measure(&Measure::Peering(Census::default()));
    measure(&Measure::Routings([0; 4]));
}

pub(super) fn measure(measure: &Measure) {
    let resources = |kind: &'static str, phase: Phase, count: usize| {
        gauge!("peerkeeper_resources", "kind" => kind, "phase" => phase.to_string())
            .set(count as f64)
    };
    match measure {
        Measure::Routings(counts) => {
            for phase in PHASES {
                resources("routing", phase, counts[phase as usize]);
            }
        }
        Measure::Peering(census) => {
            for phase in PHASES {
                resources("config", phase, usize::from(census.phase == Some(phase)));
            }
            let peers = [
                ("available", census.available),
                ("pending", census.pending),
                ("deleting", census.deleting),
                ("failed", census.failed),
                ("missing", census.missing),
            ];
            for (state, count) in peers {
                gauge!("peerkeeper_peers", "state" => state).set(count as f64);
            }
            gauge!("peerkeeper_sessions", "state" => "up").set(census.sessions_up as f64);
            gauge!("peerkeeper_sessions", "state" => "down").set(census.sessions_down as f64);
            gauge!("cloud_peers_managed", "platform" => "AWS")
                .set((census.available + census.pending) as f64);
        }
    }
}

pub(super) fn cloud_call(action: Action, error: Option<&CloudError>) {
    let code = error.map_or("OK".to_owned(), |error| error.failure.code.clone());
    counter!("peerkeeper_aws_calls_total", "action" => <&str>::from(action), "code" => code)
        .increment(1);
    let Some(CloudError {
        failure, detail, ..
    }) = error
    else {
        return;
    };
    if failure.is_expected() {
        return tracing::debug!(detail = printable(detail), "{failure}");
    }
    tracing::error!(detail = printable(detail), "{failure}");
    let operation = match action {
        Action::DescribeInstances | Action::ModifyNetworkInterfaceAttribute => "node_forwarding",
        Action::DescribeRouteServerPeers
        | Action::CreateRouteServerPeer
        | Action::DeleteRouteServerPeer
        | Action::CreateTags => "peer",
        _ => "discover",
    };
    counter!("cloud_api_errors_total", "platform" => "AWS", "operation" => operation).increment(1);
    counter!("peerkeeper_errors_total").increment(1);
}
