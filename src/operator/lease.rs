//! Runs leader election against the API server, and keeps the fence open only while we lead.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, PostParams};
use peerkeeper_actors::Fence;
use peerkeeper_protocol::Time;
use peerkeeper_protocol::lease::{
    Call, Election, Ending, LEASE_NAME, Predecessor, Reply, Step, Timings,
};
use tokio::time::{sleep_until, timeout_at};

/// This process's part in the election. All its methods are cancel-safe.
pub(crate) struct Elector {
    leases: Api<Lease>,
    namespace: String,
    election: Election,
    timings: Timings,
    fence: Fence,
    origin: Instant,
    failures: FailureLog,
}

impl Elector {
    /// `identity` must be unique to this process: a restarted container needs a new one.
    pub(crate) fn new(
        client: kube::Client,
        namespace: &str,
        identity: String,
        timings: Timings,
        fence: Fence,
    ) -> Self {
        export_leadership(false);
        Self {
            leases: Api::namespaced(client, namespace),
            namespace: namespace.to_owned(),
            election: Election::new(identity, timings),
            timings,
            fence,
            origin: Instant::now(),
            failures: FailureLog::default(),
        }
    }

    /// Waits for the lease, and opens the fence. Fails only on a misconfiguration, which retrying
    /// cannot fix.
    pub(crate) async fn acquire(&mut self) -> anyhow::Result<Predecessor> {
        let mut logged_holder: Option<String> = None;
        loop {
            if let Some(ending) = self.step().await {
                return Err(self.explain(ending));
            }
            if let Some(term) = self.election.term() {
                let after_expiry = term.predecessor == Predecessor::Expired;
                tracing::info!(lease = LEASE_NAME, after_expiry, "became the leader");
                return Ok(term.predecessor);
            }
            if let Some(holder) = self.election.holder()
                && logged_holder.as_deref() != Some(holder)
            {
                tracing::info!(lease = LEASE_NAME, holder, "standing by");
                logged_holder = Some(holder.to_owned());
            }
        }
    }

    /// Renews the lease until it is lost. The fence is closed by the time this returns.
    pub(crate) async fn hold(&mut self) -> anyhow::Error {
        let ending = self.run_to_end().await;
        self.explain(ending)
    }

    /// Closes the fence. If the lease may be ours, tries for a few seconds to release it.
    pub(crate) async fn release(&mut self) {
        self.election.resign(self.now());
        self.step_down();
        if self.run_to_end().await == Ending::Abandoned {
            tracing::warn!(
                lease = LEASE_NAME,
                "could not release the lease, so a standby must wait for it to expire"
            );
        }
    }

    async fn run_to_end(&mut self) -> Ending {
        loop {
            if let Some(ending) = self.step().await {
                return ending;
            }
        }
    }

    async fn step(&mut self) -> Option<Ending> {
        let now = self.now();
        match self.election.step(now, jiff::Timestamp::now()) {
            Step::Wait(until) => sleep_until(self.instant(until).into()).await,
            Step::Call(call, deadline) => {
                let reply = self.call(call, deadline).await;
                self.election.answer(self.now(), reply);
                if let Some(term) = self.election.term() {
                    self.fence.extend(self.instant(term.until));
                    export_leadership(true);
                }
            }
            Step::End(ending) => {
                self.step_down();
                return Some(ending);
            }
        }
        None
    }

    async fn call(&mut self, call: Call, deadline: Time) -> Reply {
        let deadline = self.instant(deadline).into();
        let (reply, failure) = match timeout_at(deadline, send(&self.leases, &call)).await {
            Ok(Ok(lease)) => return Reply::Found(Box::new(lease)),
            Ok(Err(kube::Error::Api(status))) => (classify(&call, status.code), status.message),
            Ok(Err(error)) => (Reply::Failed, error.to_string()),
            Err(_) => (
                Reply::Failed,
                "the API server did not answer in time".to_owned(),
            ),
        };
        if matches!(reply, Reply::Failed | Reply::Refused)
            && self.failures.should_log(Instant::now(), &failure)
        {
            tracing::warn!(lease = LEASE_NAME, error = %failure, "a call about the lease failed");
        }
        reply
    }

    fn step_down(&self) {
        self.fence.close();
        export_leadership(false);
    }

    fn explain(&self, ending: Ending) -> anyhow::Error {
        let lease = format!("Lease {}/{LEASE_NAME}", self.namespace);
        let cause = self
            .failures
            .latest(Instant::now())
            .map(|failure| format!(": {failure}"))
            .unwrap_or_default();
        match ending {
            Ending::Lost(Some(holder)) => anyhow!("lost {lease} to {holder:?}"),
            Ending::Lost(None) => anyhow!("lost {lease}: somebody cleared its holder"),
            Ending::DeadlinePassed => {
                anyhow!(
                    "could not renew {lease} within {} s{cause}",
                    self.timings.renew_deadline.as_secs_f32()
                )
            }
            Ending::Refused => anyhow!(
                "cannot use {lease}{cause}; check that POD_NAMESPACE names an existing namespace, \
                 and that this account may get, create and update leases there"
            ),
            Ending::Released | Ending::Abandoned => anyhow!("{lease} was given up"),
        }
    }

    fn now(&self) -> Time {
        Time::from_millis(u64::try_from(self.origin.elapsed().as_millis()).unwrap_or(u64::MAX))
    }

    fn instant(&self, time: Time) -> Instant {
        self.origin + Duration::from_millis(time.millis())
    }
}

fn export_leadership(leading: bool) {
    metrics::gauge!("peerkeeper_leader").set(if leading { 1.0 } else { 0.0 });
}

async fn send(leases: &Api<Lease>, call: &Call) -> kube::Result<Lease> {
    let params = PostParams::default();
    match call {
        Call::Get => leases.get(LEASE_NAME).await,
        Call::Create(lease) => leases.create(&params, lease).await,
        Call::Update(lease) => leases.replace(LEASE_NAME, &params, lease).await,
    }
}

fn classify(call: &Call, status: u16) -> Reply {
    match (call, status) {
        // A 404 on create means that the namespace does not exist.
        (Call::Create(_), 404) | (_, 400 | 403 | 422) => Reply::Refused,
        (_, 404) => Reply::Absent,
        (_, 409) => Reply::Conflict,
        _ => Reply::Failed,
    }
}

/// The failures of the present outage, so that each is logged once.
#[derive(Default)]
struct FailureLog {
    logged: BTreeSet<String>,
    latest: Option<(Instant, String)>,
}

impl FailureLog {
    const MAX_PER_OUTAGE: usize = 16;
    const OUTAGE_ENDS_AFTER: Duration = Duration::from_secs(30);

    fn should_log(&mut self, now: Instant, failure: &str) -> bool {
        if self.latest(now).is_none() {
            self.logged.clear();
        }
        self.latest = Some((now, failure.to_owned()));
        self.logged.len() < Self::MAX_PER_OUTAGE && self.logged.insert(failure.to_owned())
    }

    fn latest(&self, now: Instant) -> Option<&str> {
        let (at, failure) = self.latest.as_ref()?;
        (now.duration_since(*at) < Self::OUTAGE_ENDS_AFTER).then_some(failure.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_misconfiguration_counts_as_a_refusal() {
        let create = Call::Create(Box::default());
        assert_eq!(classify(&create, 404), Reply::Refused);
        assert_eq!(classify(&Call::Get, 403), Reply::Refused);
        assert_eq!(classify(&Call::Get, 404), Reply::Absent);
        assert_eq!(classify(&create, 409), Reply::Conflict);
        for status in [401, 429, 500, 503, 504] {
            assert_eq!(classify(&create, status), Reply::Failed);
        }
    }

    #[test]
    fn a_failure_is_logged_once_per_outage() {
        let (start, mut failures) = (Instant::now(), FailureLog::default());
        assert!(failures.should_log(start, "refused"));
        assert!(failures.should_log(start, "timed out"));
        assert!(!failures.should_log(start, "refused"));
        assert!(failures.should_log(start + FailureLog::OUTAGE_ENDS_AFTER, "refused"));
    }
}
