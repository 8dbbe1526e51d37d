//! Sets up logging and metrics, and decides what the health probes answer.

use std::{
    io::IsTerminal,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Result;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{flags::LogFormat, http::Probe};

const BUCKETS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];
const STALLED_AFTER: Duration = Duration::from_secs(60);

pub(super) fn start_logging(format: LogFormat, level: LevelFilter) {
    // Library logs are off: they include request bodies and key IDs, and report errors that we
    // handle.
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

    // A panic would kill one actor and leave the process looking healthy, so exit and get
    // restarted.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::exit(70);
    }));
}

pub(super) fn start_metrics() -> Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new()
        .set_buckets(&BUCKETS)?
        .install_recorder()?;
    metrics::describe_gauge!(
        "peerkeeper_build_info",
        "Always 1, with the version and the commit as labels."
    );
    metrics::gauge!("peerkeeper_build_info", "version" => env!("CARGO_PKG_VERSION"), "commit" => crate::COMMIT).set(1);
    Ok(handle)
}

pub(super) fn render_metrics(handle: &PrometheusHandle) -> String {
    let series = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&series, peerkeeper_actors::operator::record_series);
    handle.render() + &series.handle().render()
}

/// The latest heartbeat. The actors' thread writes it, and the probes' thread reads it.
pub(super) struct Health(Mutex<Heartbeat>);

#[derive(Clone, Copy)]
struct Heartbeat {
    at: Instant,
    locked_out: bool,
    has_started: bool,
}

impl Health {
    pub fn new() -> Self {
        Self(Mutex::new(Heartbeat {
            at: Instant::now(),
            locked_out: false,
            has_started: false,
        }))
    }

    pub fn heartbeat(&self, locked_out: bool) {
        let mut heartbeat = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        heartbeat.at = Instant::now();
        heartbeat.locked_out = locked_out;
    }

    /// The API server has answered, and the CRDs are there.
    pub fn mark_started(&self) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .has_started = true;
    }

    /// Liveness fails only for a problem that a restart could fix.
    pub fn answer(&self, probe: Probe) -> Result<(), String> {
        let heartbeat = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if heartbeat.at.elapsed() > STALLED_AFTER {
            return Err("the actors' thread has stalled".into());
        }
        if probe == Probe::Ready && !heartbeat.has_started {
            return Err("waiting for the API server".into());
        }
        if probe == Probe::Live && heartbeat.locked_out {
            return Err(
                "the API server no longer accepts our credentials, or we its certificate".into(),
            );
        }
        Ok(())
    }
}
