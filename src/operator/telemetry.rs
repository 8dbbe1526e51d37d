//! The log, the metrics recorder, and what the probes answer.

use std::{
    io::IsTerminal,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Result;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use peerkeeper_protocol::ApiVersion;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{flags::LogFormat, http::Probe};

const BUCKETS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];
const STALLED: Duration = Duration::from_secs(60);

pub(super) fn start_logging(format: LogFormat, level: LevelFilter) {
    // Libraries stay silent: they log bodies and key IDs, and report as errors what is handled here.
    let ours = Targets::new().with_target("peerkeeper", level);
    let colour =
        std::io::stderr().is_terminal() && crate::connection::variable("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(colour).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines.with_filter(ours))
        .init();

    // A panic would end one actor and leave the process looking healthy. A restart is the one way to recover.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::exit(70);
    }));
}

pub(super) fn start_metrics(api: ApiVersion) -> Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new()
        .set_buckets(&BUCKETS)?
        .install_recorder()?;
    peerkeeper_actors::operator::describe_metrics(api.names().routing_kind);
    metrics::describe_gauge!(
        "peerkeeper_build_info",
        "Always 1, with the version as a label."
    );
    metrics::gauge!("peerkeeper_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    Ok(handle)
}

/// The actors' thread tells it how things are, and the probes' thread asks.
pub(super) struct Health(Mutex<Pulse>);

#[derive(Clone, Copy)]
struct Pulse {
    at: Instant,
    locked_out: bool,
}

impl Health {
    pub fn new() -> Self {
        Self(Mutex::new(Pulse {
            at: Instant::now(),
            locked_out: false,
        }))
    }

    pub fn beat(&self, locked_out: bool) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Pulse {
            at: Instant::now(),
            locked_out,
        };
    }

    /// Only what a restart could mend fails a probe. The probes start once the CRDs are found, so to answer is to be ready.
    pub fn answer(&self, probe: Probe) -> Result<(), String> {
        let pulse = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match probe {
            _ if pulse.at.elapsed() > STALLED => Err("the actors' thread has stalled".into()),
            Probe::Live if pulse.locked_out => Err(
                "the API server no longer accepts our credentials, or we its certificate".into(),
            ),
            _ => Ok(()),
        }
    }
}
