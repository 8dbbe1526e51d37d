//! The operator's process: starts up, acquires the lease, runs the machines, and shuts down.

mod flags;
mod http;
mod leadership;
mod lease;
mod rivals;
mod telemetry;

use std::{cell::OnceCell, convert::Infallible, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
pub(crate) use flags::Flags;
use leadership::Leadership;
use lease::Elector;
use metrics_exporter_prometheus::PrometheusHandle;
use peerkeeper_actors::{
    Fence, Journal, KubeCluster, Runtime,
    operator::{Archiver, Operator},
};
use peerkeeper_protocol::{ApiVersion, lease::Predecessor, operator::Settings};
use rivals::RivalWatch;
use telemetry::Health;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{
    cloud::{Clouds, Preference},
    connection::{ClusterFlags, Connection, Unreachable, variable},
};

const API_RETRY_PAUSE: Duration = Duration::from_secs(2);
/// A crash loses at most this much of the history in the cluster.
const HISTORY_INTERVAL: Duration = Duration::from_secs(15);
const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(5);

struct Signals([Signal; 2]);

impl Signals {
    async fn received(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

pub(crate) fn run(flags: &Flags, cluster: &ClusterFlags, journal: &Path) -> Result<()> {
    telemetry::start_logging(flags.log_format, flags.log_level);
    for flag in flags.ignored.given() {
        tracing::info!(
            flag,
            "this flag of bgp-cloud-connector has no meaning here, and is ignored"
        );
    }
    let system = actix::System::new();
    let result = system.block_on(serve(flags, cluster, journal));
    // Dropping the actors one by one would only delay the exit.
    std::mem::forget(system);
    result
}

type Running = OnceCell<(Operator<Clouds>, Runtime)>;

async fn serve(flags: &Flags, cluster: &ClusterFlags, journal: &Path) -> Result<()> {
    flags.lease_timings()?;
    let signals = Signals([
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    ]);
    let connection = cluster.connect(None)?;
    let metrics = telemetry::start_metrics()?;
    let health = Arc::new(Health::new());
    let for_scrapes = metrics.clone();
    let for_probes = health.clone();
    let _profile_watch = http::serve(
        flags.http(),
        &connection,
        Arc::new(move || telemetry::render_metrics(&for_scrapes)),
        Arc::new(move |probe| for_probes.answer(probe)),
    )?;

    let running = Running::new();
    let work = async {
        let mut process = Process {
            flags,
            connection,
            signals,
        };
        let api = tokio::select! {
            api = await_api_server(&process.connection, cluster.api) => api?,
            () = process.signals.received() => return Ok(()),
        };
        peerkeeper_actors::operator::describe_metrics(api.names().routing_kind);
        health.mark_started();
        tracing::info!(version = env!("CARGO_PKG_VERSION"), commit = crate::COMMIT, %api, "starting");
        process
            .lead(cluster.settings(api)?, journal, &running)
            .await
    };
    tokio::select! {
        result = work => result,
        never = run_housekeeping(&running, &metrics, &health) => match never {},
    }
}

/// Exiting would only add a crash loop's delay to the API server's outage.
async fn await_api_server(
    connection: &Connection,
    asked: Option<ApiVersion>,
) -> Result<ApiVersion> {
    let mut was_logged = false;
    loop {
        match connection.installed_api_version(asked).await {
            Err(error) if error.is::<Unreachable>() => {
                if !std::mem::replace(&mut was_logged, true) {
                    tracing::warn!("{error}; waiting for it");
                }
                tokio::time::sleep(API_RETRY_PAUSE).await;
            }
            result => return result,
        }
    }
}

struct Process<'a> {
    flags: &'a Flags,
    connection: Connection,
    signals: Signals,
}

impl Process<'_> {
    /// Waits until this process is in charge, and then runs the operator until it has to stop.
    async fn lead(mut self, settings: Settings, journal: &Path, running: &Running) -> Result<()> {
        let (flags, namespace) = (self.flags, &settings.namespace);
        let client = self.connection.client()?;
        let fence = if flags.leader_elect {
            Fence::closed()
        } else {
            Fence::open()
        };
        let timings = flags.lease_timings()?;
        let mut leadership = Leadership {
            elector: flags.leader_elect.then(|| {
                Elector::new(
                    client.clone(),
                    namespace,
                    lease_identity(),
                    timings,
                    fence.clone(),
                )
            }),
            rivals: RivalWatch::start(
                self.connection.new_cluster()?,
                flags.leader_elect.then(|| namespace.clone()),
            ),
            fence: fence.clone(),
        };
        let predecessor = tokio::select! {
            acquired = leadership.acquire() => acquired?,
            () = self.signals.received() => {
                leadership.release().await;
                return Ok(());
            }
        };
        metrics::gauge!("peerkeeper_leader").set(1);

        let journal = open_journal(journal, flags.journal_max_size);
        let archiver = if flags.history_in_cluster {
            Some(Archiver::new(
                self.connection.new_cluster()?,
                namespace.clone(),
                fence.clone(),
                journal.clone(),
            ))
        } else {
            None
        };
        let runtime = Runtime::new(self.connection.cluster, &journal, fence);
        let cloud = Clouds::new(
            client,
            namespace,
            flags.peer_tags.0.clone(),
            Preference::Secret,
        );
        let started = peerkeeper_actors::now();
        let settings = Settings {
            resync: flags.resync_interval,
            started,
            after_expiry: predecessor == Predecessor::Expired,
            journal_lost_at: (journal.is_new() && predecessor != Predecessor::Released)
                .then_some(started),
            ..settings
        };
        let (operator, _) = running.get_or_init(|| {
            (
                Operator::start(runtime.clone(), journal.clone(), cloud, settings),
                runtime,
            )
        });
        let result = lead_until_stopped(operator, archiver, leadership, &mut self.signals).await;
        journal.flush().await;
        result
    }
}

fn open_journal(directory: &Path, max_size: u64) -> Journal {
    Journal::open(directory, max_size).unwrap_or_else(|error| {
        tracing::warn!(
            path = %directory.display(),
            %error,
            "going on without a journal, so there will be no history"
        );
        Journal::disabled()
    })
}

async fn lead_until_stopped(
    operator: &Operator<Clouds>,
    mut archiver: Option<Archiver<KubeCluster>>,
    mut leadership: Leadership,
    signals: &mut Signals,
) -> Result<()> {
    let stopped = async {
        tokio::select! {
            () = signals.received() => tracing::info!("stopping"),
            never = keep_history(archiver.as_mut()) => match never {},
        }
        let no_create_pending = operator.stop().await;
        if let Some(archiver) = &mut archiver {
            let _ = tokio::time::timeout(LAST_SAVE_TIMEOUT, archiver.save()).await;
        }
        no_create_pending
    };
    let no_create_pending = tokio::select! {
        biased;
        error = leadership.hold() => return Err(error),
        no_create_pending = stopped => no_create_pending,
    };
    if no_create_pending {
        leadership.release().await;
    } else if leadership.elector.is_some() {
        tracing::info!(
            "a create is unresolved, so the lease is left to expire: \
             the next leader then waits for its peer"
        );
    }
    Ok(())
}

async fn keep_history(archiver: Option<&mut Archiver<KubeCluster>>) -> Infallible {
    let Some(archiver) = archiver else {
        return std::future::pending().await;
    };
    loop {
        tokio::time::sleep(HISTORY_INTERVAL).await;
        archiver.save().await;
    }
}

async fn run_housekeeping(
    running: &Running,
    metrics: &PrometheusHandle,
    health: &Health,
) -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let locked_out = running
            .get()
            .is_some_and(|(_, runtime)| runtime.is_locked_out());
        health.heartbeat(locked_out);
        if let Some((operator, _)) = running.get() {
            operator.measure();
        }
        metrics.run_upkeep();
    }
}

/// Unique to this process, so that a restarted pod does not mistake the previous process's lease
/// for its own.
fn lease_identity() -> String {
    let name = variable("POD_NAME")
        .or_else(|| variable("HOSTNAME"))
        .unwrap_or_else(|| "peerkeeper".into());
    format!("{name}_{:016x}", fastrand::u64(..))
}
