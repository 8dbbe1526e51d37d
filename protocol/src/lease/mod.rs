//! Leader election on a Kubernetes Lease, compatible with client-go's elector.
//!
//! # Guarantees
//! - Every write is a compare-and-swap on the version last seen.
//! - A term ends [`Timings::renew_deadline`] after the last successful write was *sent*. No other candidate
//!   can have seen that write, and begun to count [`Timings::lease_duration`], any earlier.
//! - Another holder's lease expires once it has been unchanged for the duration that it records.
//!   Its timestamps are never compared with our clock, so skew does not matter.
//!
//! # Assumptions
//! No other process uses the same identity, and all clocks run at about the same rate.

mod rivals;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

pub use rivals::{Holder, LEASES, Rivals, Standing};

use crate::Time;

/// The name of the Lease. It is bgp-cloud-connector's, so that the two never run together.
pub const LEASE_NAME: &str = "5914cf41.openshift.io";

/// The periods of an election, as client-go names them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timings {
    /// How long other candidates must wait after our last change to the Lease.
    pub lease_duration: Duration,
    /// How long a leader may act after sending its last successful renewal.
    pub renew_deadline: Duration,
    /// How often a leader renews.
    pub retry_period: Duration,
}

impl Timings {
    /// Those of controller-runtime.
    pub const DEFAULT: Self = Self {
        lease_duration: Duration::from_secs(15),
        renew_deadline: Duration::from_secs(10),
        retry_period: Duration::from_secs(2),
    };

    /// Whether a leader renews before its deadline, and stops before another can take over.
    pub fn are_safe(&self) -> bool {
        self.retry_period < self.renew_deadline && self.renew_deadline < self.recorded_duration()
    }

    /// A Lease holds whole seconds.
    fn recorded_duration(&self) -> Duration {
        Duration::from_secs(self.lease_duration.as_secs())
    }
}

/// How soon a call that failed is tried again, however long the retry period is.
const FAILURE_PAUSE: Duration = Duration::from_secs(2);
const STANDBY_PERIOD: Duration = Duration::from_secs(1);
const CONFLICT_PAUSE: Duration = Duration::from_millis(100);
/// Short enough that a renewal which hangs leaves time for another.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);
/// An API server that has only just started can refuse what it will allow a moment later.
const MAX_REFUSALS: u8 = 3;

/// What the driver must do next.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Ask again at this time.
    Wait(Time),
    /// Make this call, give up on it at this time, and pass the result to [`Election::answer`].
    Call(Call, Time),
    /// The election is over for this process.
    End(Ending),
}

/// A request about the Lease.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// Read it.
    Get,
    /// Create it.
    Create(Box<Lease>),
    /// Replace it, if it still has the resourceVersion given.
    Update(Box<Lease>),
}

/// The result of a [`Call`].
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// The call succeeded, and this is the Lease.
    Found(Box<Lease>),
    /// The Lease does not exist.
    Absent,
    /// Somebody else wrote first.
    Conflict,
    /// The call cannot succeed until an administrator acts.
    Refused,
    /// The call failed or timed out. A write may have been applied all the same.
    Failed,
}

/// Why an election ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The Lease names this other holder, or none.
    Lost(Option<String>),
    /// No renewal succeeded within [`Timings::renew_deadline`].
    DeadlinePassed,
    /// The API server keeps refusing our calls before we have become the leader.
    Refused,
    /// We resigned, and the Lease does not name us.
    Released,
    /// We resigned but could not release the Lease in time, so it is left to expire.
    Abandoned,
}

/// A period of leadership, during which this process may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    /// When it ends, unless renewed.
    pub until: Time,
    /// How the term before it ended.
    pub predecessor: Predecessor,
}

/// What the Lease says of its previous holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predecessor {
    /// There was no Lease.
    Unknown,
    /// It released the Lease, so all its calls are accounted for.
    Released,
    /// It did not, so its last calls may still take effect.
    Expired,
}

#[derive(Debug)]
enum Role {
    Candidate,
    Leader { until: Time },
    Resigning { until: Time },
    Ended(Ending),
}

#[derive(Debug)]
struct OtherHolder {
    unchanged_since: Time,
    duration: Duration,
}

#[derive(Debug)]
enum Sent {
    Read,
    Write { at: Time },
}

/// One process's part in the election. Call [`step`](Self::step) in a loop.
///
/// A call may be abandoned without an answer: it then counts as one of unknown outcome.
#[derive(Debug)]
pub struct Election {
    identity: String,
    timings: Timings,
    role: Role,
    lease: Option<Lease>,
    /// Whether `lease` is recent enough to base a write on.
    lease_is_fresh: bool,
    other_holder: Option<OtherHolder>,
    /// `None` until we try to acquire the Lease.
    predecessor: Option<Predecessor>,
    sent: Option<Sent>,
    next_call: Time,
    refusals: u8,
}

impl Election {
    /// A candidate that has not yet seen the Lease.
    pub fn new(identity: String, timings: Timings) -> Self {
        Self {
            identity,
            timings,
            role: Role::Candidate,
            lease: None,
            lease_is_fresh: false,
            other_holder: None,
            predecessor: None,
            sent: None,
            next_call: Time::from_millis(0),
            refusals: 0,
        }
    }

    /// Our term, if we lead.
    pub fn term(&self) -> Option<Term> {
        let Role::Leader { until } = self.role else {
            return None;
        };
        Some(Term {
            until,
            predecessor: self.predecessor.unwrap_or(Predecessor::Expired),
        })
    }

    /// The holder that the Lease named when last seen.
    pub fn holder(&self) -> Option<&str> {
        let spec = self.lease.as_ref()?.spec.as_ref()?;
        spec.holder_identity.as_deref().filter(|id| !id.is_empty())
    }

    /// Decides what to do now. `wall` is only written into the Lease.
    pub fn step(&mut self, now: Time, wall: Timestamp) -> Step {
        self.check_deadline(now);
        let (limit, period) = match &self.role {
            Role::Ended(ending) => return Step::End(ending.clone()),
            Role::Candidate => (now + CALL_TIMEOUT, STANDBY_PERIOD),
            Role::Leader { until } => (*until, self.timings.retry_period),
            Role::Resigning { until } => (*until, STANDBY_PERIOD),
        };
        if now < self.next_call {
            return Step::Wait(self.next_call.min(limit));
        }
        self.next_call = now + period;
        let call = if std::mem::take(&mut self.lease_is_fresh) {
            self.sent = Some(Sent::Write { at: now });
            self.write(wall)
        } else {
            self.sent = Some(Sent::Read);
            Call::Get
        };
        Step::Call(call, limit.min(now + CALL_TIMEOUT))
    }

    /// Takes in the result of the last call.
    pub fn answer(&mut self, now: Time, reply: Reply) {
        self.check_deadline(now);
        let Some(sent) = self.sent.take() else { return };
        match (sent, reply) {
            (Sent::Read, Reply::Found(lease)) => self.on_read(now, Some(*lease)),
            (Sent::Read, Reply::Absent) => self.on_read(now, None),
            (Sent::Write { at }, Reply::Found(lease)) => self.on_written(now, at, *lease),
            (_, Reply::Conflict | Reply::Absent) => self.next_call = now + CONFLICT_PAUSE,
            (_, Reply::Refused) if matches!(self.role, Role::Candidate) => {
                self.refusals += 1;
                if self.refusals >= MAX_REFUSALS {
                    self.end(Ending::Refused);
                }
            }
            (_, Reply::Refused | Reply::Failed) => {
                self.next_call = self.next_call.min(now + FAILURE_PAUSE)
            }
        }
    }

    /// Ends the term at once. Further steps release the Lease, if it may be ours.
    pub fn resign(&mut self, now: Time) {
        if matches!(self.role, Role::Ended(_) | Role::Resigning { .. }) {
            return;
        }
        let never_tried_to_acquire = self.predecessor.is_none();
        if never_tried_to_acquire {
            self.end(Ending::Released);
            return;
        }
        self.role = Role::Resigning {
            until: now + RELEASE_TIMEOUT,
        };
        self.lease_is_fresh &= self.is_ours();
        self.sent = None;
        self.next_call = now;
    }

    fn end(&mut self, ending: Ending) {
        self.role = Role::Ended(ending);
        self.sent = None;
    }

    fn check_deadline(&mut self, now: Time) {
        match self.role {
            Role::Leader { until } if now >= until => self.end(Ending::DeadlinePassed),
            Role::Resigning { until } if now >= until => self.end(Ending::Abandoned),
            _ => {}
        }
    }

    fn is_ours(&self) -> bool {
        self.holder() == Some(self.identity.as_str())
    }

    fn observe(&mut self, now: Time, lease: Option<Lease>) {
        let changed =
            self.lease.as_ref().map(|old| &old.spec) != lease.as_ref().map(|new| &new.spec);
        self.lease = lease;
        if !changed {
            return;
        }
        let duration = match &self.lease {
            // Deleting the Lease does not stop its holder, so we still wait for it to expire.
            None => self.other_holder.as_ref().map(|other| other.duration),
            Some(_) if self.holder().is_none() || self.is_ours() => None,
            Some(lease) => Some(recorded_duration(lease)),
        };
        self.other_holder = duration.map(|duration| OtherHolder {
            unchanged_since: now,
            duration,
        });
    }

    fn on_read(&mut self, now: Time, lease: Option<Lease>) {
        self.observe(now, lease);
        let expiry = self
            .other_holder
            .as_ref()
            .map(|other| other.unchanged_since + other.duration);
        match (&self.role, expiry) {
            (Role::Leader { .. }, _) if self.lease.is_some() && !self.is_ours() => {
                self.end(Ending::Lost(self.holder().map(str::to_owned)));
            }
            (Role::Resigning { .. }, _) if !self.is_ours() => self.end(Ending::Released),
            (Role::Candidate, Some(expiry)) if now < expiry => {
                self.refusals = 0;
                self.next_call = self.next_call.min(expiry);
            }
            _ => {
                self.lease_is_fresh = true;
                self.next_call = now;
            }
        }
    }

    fn on_written(&mut self, now: Time, sent: Time, lease: Lease) {
        self.observe(now, Some(lease));
        let until = sent + self.timings.renew_deadline;
        if matches!(self.role, Role::Resigning { .. }) {
            self.end(Ending::Released);
        } else if now < until && self.is_ours() {
            self.role = Role::Leader { until };
            self.lease_is_fresh = true;
            self.next_call = sent + self.timings.retry_period;
        }
    }

    fn write(&mut self, wall: Timestamp) -> Call {
        let mut lease = Box::new(self.lease.clone().unwrap_or_default());
        lease.metadata.name = Some(LEASE_NAME.to_owned());
        let spec = lease.spec.get_or_insert_default();
        spec.renew_time = Some(MicroTime(wall));
        if !self.is_ours() {
            let transitions = spec.lease_transitions.unwrap_or(0);
            spec.lease_transitions =
                Some(transitions.saturating_add(i32::from(self.lease.is_some())));
            spec.acquire_time = Some(MicroTime(wall));
        }
        if matches!(self.role, Role::Resigning { .. }) {
            // What client-go writes when it releases.
            spec.holder_identity = Some(String::new());
            spec.lease_duration_seconds = Some(1);
        } else {
            spec.holder_identity = Some(self.identity.clone());
            spec.lease_duration_seconds = i32::try_from(self.timings.lease_duration.as_secs()).ok();
        }
        if matches!(self.role, Role::Candidate) {
            // If the Lease already names us, an earlier attempt succeeded but its reply was lost.
            self.predecessor = Some(if self.is_ours() {
                self.predecessor.unwrap_or(Predecessor::Expired)
            } else if self.other_holder.is_some() {
                Predecessor::Expired
            } else if self.lease.is_some() {
                Predecessor::Released
            } else {
                Predecessor::Unknown
            });
        }
        match self.lease {
            Some(_) => Call::Update(lease),
            None => Call::Create(lease),
        }
    }
}

fn recorded_duration(lease: &Lease) -> Duration {
    let spec = lease.spec.as_ref();
    match spec.and_then(|spec| spec.lease_duration_seconds) {
        Some(seconds) if seconds > 0 => Duration::from_secs(seconds.unsigned_abs().into()),
        _ => Timings::DEFAULT.lease_duration,
    }
}

#[cfg(test)]
mod tests;
