//! The operator's process: starts up, acquires the lease, runs the machines, and shuts down.

mod flags;
mod http;
mod lease;
mod telemetry;

use std::{
    cell::OnceCell, convert::Infallible, future::pending, path::Path, sync::Arc, time::Duration,
};

use anyhow::Result;
pub(crate) use flags::Flags;
use lease::Elector;
use metrics_exporter_prometheus::PrometheusHandle;
use peerkeeper_actors::{
    Fence, Journal, Runtime,
    operator::{Aws, Operator},
};
use peerkeeper_protocol::operator::Settings;
use telemetry::Health;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{
    cloud::aws::Ec2,
    connection::{ClusterFlags, variable},
};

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

async fn serve(flags: &Flags, cluster: &ClusterFlags, journal: &Path) -> Result<()> {
    let mut signals = Signals([
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    ]);
    let connection = cluster.connect(None).await?;
    let api = tokio::select! {
        api = connection.installed_api_version(cluster.api) => api?,
        () = signals.received() => return Ok(()),
    };
    let metrics = telemetry::start_metrics(api)?;
    let health = Arc::new(Health::new());
    let for_scrapes = metrics.clone();
    let for_probes = health.clone();
    http::serve(
        flags.http(),
        connection.config.clone(),
        Arc::new(move || for_scrapes.render()),
        Arc::new(move |probe| for_probes.answer(probe)),
    )?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %api, "starting");

    let client = connection.client()?;
    let settings = cluster.settings(api);
    let running = OnceCell::new();
    let lead = async {
        let fence = if flags.leader_elect {
            Fence::closed()
        } else {
            Fence::open()
        };
        let mut elector = flags.leader_elect.then(|| {
            Elector::new(
                client.clone(),
                &settings.namespace,
                lease_identity(),
                fence.clone(),
            )
        });
        let after_expiry = match &mut elector {
            Some(elector) => tokio::select! {
                acquired = elector.acquire() => acquired?.after_expiry,
                () = signals.received() => {
                    elector.release().await;
                    return Ok(());
                }
            },
            None => false,
        };
        metrics::gauge!("peerkeeper_leader").set(1);

        let journal = Journal::open(journal, flags.journal_max_size).unwrap_or_else(|error| {
            tracing::warn!(
                path = %journal.display(),
                %error,
                "going on without a journal, so there will be no history"
            );
            Journal::disabled()
        });
        let runtime = Runtime::new(connection.cluster, &journal, fence);
        let cloud = Ec2::new(
            client,
            settings.namespace.clone(),
            flags.peer_tags.0.clone(),
        );
        let settings = Settings {
            resync: flags.resync_interval,
            started: peerkeeper_actors::now(),
            after_expiry,
            ..settings
        };
        let (operator, _) = running.get_or_init(|| {
            (
                Operator::start(runtime.clone(), journal.clone(), Aws(cloud), settings),
                runtime,
            )
        });
        let result = lead_until_stopped(operator, elector, &mut signals).await;
        journal.flush().await;
        result
    };
    tokio::select! {
        result = lead => result,
        never = run_housekeeping(&running, &metrics, &health) => match never {},
    }
}

async fn lead_until_stopped(
    operator: &Operator<Aws<Ec2>>,
    mut elector: Option<Elector>,
    signals: &mut Signals,
) -> Result<()> {
    let lost = async {
        match &mut elector {
            Some(elector) => elector.hold().await,
            None => pending().await,
        }
    };
    let stopped = async {
        signals.received().await;
        tracing::info!("stopping");
        operator.stop().await
    };
    let no_create_pending = tokio::select! {
        biased;
        error = lost => return Err(error),
        no_create_pending = stopped => no_create_pending,
    };
    match &mut elector {
        Some(elector) if no_create_pending => elector.release().await,
        Some(_) => tracing::info!(
            "a create is unresolved, so the lease is left to expire: \
             the next leader then waits for its peer"
        ),
        None => {}
    }
    Ok(())
}

async fn run_housekeeping(
    running: &OnceCell<(Operator<Aws<Ec2>>, Runtime)>,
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
