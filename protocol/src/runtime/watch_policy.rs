//! Decides when a feed lists again, and how it treats a failure.
//!
//! A watch is resumed only if the server ended it at the requested timeout. After any other end the
//! kind is listed again. That covers a dead connection, an expired resourceVersion, a replaced CRD
//! and an etcd restore.
//!
//! A stalled server may still end a watch on time. So a watch with no recent event or bookmark is
//! checked against a list before it is resumed.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use super::Availability;
use crate::{Backoff, Time, key::ObjectKey, printable};

/// How long the server is asked to keep a watch open.
const WATCH_TIMEOUT: Duration = Duration::from_secs(75);
const RETRY: Backoff = Backoff {
    first: Duration::from_millis(200),
    most: Duration::from_secs(10),
};
/// A watch that ends sooner than this, without any event, counts as failed.
const SHORTEST_WATCH: Duration = Duration::from_secs(2);
/// After this many failures in a row, which take most of a minute, an error is no longer treated as
/// transient.
const MAX_TRANSIENT_FAILURES: u32 = 10;
/// How long lists must keep failing before the last good one no longer counts.
const STALE_AFTER: Duration = Duration::from_secs(15);
/// How long authentication must keep failing before a restart is worth trying.
const LOCKOUT_AFTER: Duration = Duration::from_secs(120);

/// Why a list or a watch did not work.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ReadError {
    /// The HTTP status, if there was an answer.
    pub code: Option<u16>,
    /// What went wrong.
    pub message: String,
}

impl ReadError {
    /// Whether the server rejected our credentials, or we rejected its certificate.
    #[doc(hidden)]
    pub fn is_authentication_failure(&self) -> bool {
        match self.code {
            Some(code) => code == 401,
            None => self.message.contains("certificate"),
        }
    }
}

/// How to treat a failed list.
#[derive(Debug, PartialEq)]
pub enum ListFailure {
    /// Expected now and then, so not an error.
    Transient,
    /// The same error as last time, which was already logged.
    Repeated,
    /// A new error to log.
    New(String),
}

/// What to do after the server ends a watch.
#[derive(Debug, PartialEq)]
pub enum AfterWatch {
    Resume,
    /// Resume if a list shows the same [`Versions`] as the feed has seen.
    Verify,
    List,
}

/// Which version of each object a feed has seen. Hashes keep it small.
#[derive(Debug, Default, PartialEq)]
pub struct Versions(BTreeMap<u64, u64>);

impl Versions {
    /// `None`: the object is gone.
    pub fn put(&mut self, key: &ObjectKey, version: Option<&str>) {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        match version {
            Some(version) => self
                .0
                .insert(hasher.hash_one(key), hasher.hash_one(version)),
            None => self.0.remove(&hasher.hash_one(key)),
        };
    }
}

/// The timeouts and retry state of one feed.
#[derive(Debug)]
pub struct WatchPolicy {
    pub watch_timeout: Duration,
    /// Consecutive attempts that did not lead to a working watch.
    attempts: u32,
    failed_lists: u32,
    listed: bool,
    last_error: Option<String>,
    failing_since: Option<Time>,
    has_announced_failure: bool,
}

impl Default for WatchPolicy {
    fn default() -> Self {
        Self::new(WATCH_TIMEOUT)
    }
}

impl WatchPolicy {
    pub fn new(watch_timeout: Duration) -> Self {
        Self {
            watch_timeout,
            attempts: 0,
            failed_lists: 0,
            listed: false,
            last_error: None,
            failing_since: None,
            has_announced_failure: false,
        }
    }

    fn tolerance(&self) -> Duration {
        self.watch_timeout / 10
    }

    /// A watch that is still open after this long is treated as dead.
    pub fn longest_watch(&self) -> Duration {
        self.watch_timeout + self.tolerance()
    }

    /// `silent` is the time between the last event or bookmark and the end of the watch.
    pub fn after_watch(&self, lasted: Duration, silent: Duration) -> AfterWatch {
        if lasted.abs_diff(self.watch_timeout) > self.tolerance() {
            AfterWatch::List
        } else if silent > self.tolerance() {
            AfterWatch::Verify
        } else {
            AfterWatch::Resume
        }
    }

    pub fn listed(&mut self) {
        *self = Self {
            attempts: self.attempts,
            listed: true,
            ..Self::new(self.watch_timeout)
        };
    }

    /// The kind is not served.
    pub fn missing(&mut self) {
        *self = Self::new(self.watch_timeout);
    }

    /// Also returns the availability to announce, if it has changed. After a good list that waits a
    /// little, so that a brief outage disturbs no machine.
    pub fn failed(&mut self, error: &ReadError, now: Time) -> (ListFailure, Option<Availability>) {
        self.failed_lists = self.failed_lists.saturating_add(1);
        let is_stale = now.since(*self.failing_since.get_or_insert(now)) >= STALE_AFTER;
        // A CRD that was just installed is briefly not found, or not ready.
        let is_transient = matches!(error.code, Some(404 | 410 | 429))
            && self.failed_lists < MAX_TRANSIENT_FAILURES;
        let message = printable(&error.message);

        let availability = if error.code == Some(403) {
            Availability::Forbidden
        } else {
            Availability::Failing(message.clone())
        };
        // Only the first error is announced, since the text may differ each time.
        let is_due = !self.has_announced_failure && (is_stale || !(self.listed || is_transient));
        self.has_announced_failure |= is_due;

        let failure = if is_transient {
            ListFailure::Transient
        } else if self.last_error.replace(message.clone()).as_ref() == Some(&message) {
            ListFailure::Repeated
        } else {
            ListFailure::New(message)
        };
        (failure, is_due.then_some(availability))
    }

    /// Records that a watch ended and will not be resumed. A bookmark counts as an event.
    pub fn watched(&mut self, lasted: Duration, saw_event: bool) {
        if saw_event || lasted > SHORTEST_WATCH {
            self.attempts = 0;
        }
    }

    /// Counts an attempt, and returns how long to wait before the next.
    pub fn next_delay(&mut self) -> Duration {
        self.attempts = self.attempts.saturating_add(1);
        RETRY.after(self.attempts)
    }

    /// Call this when the feed is woken early because a list is now likely to work.
    pub fn reset_backoff(&mut self) {
        self.attempts = 0;
    }
}

/// The kinds that cannot be listed. For an authentication failure, the value is when it began.
#[derive(Debug, Default)]
pub struct Outages(BTreeMap<&'static str, Option<Time>>);

impl Outages {
    pub fn failed(&mut self, kind: &'static str, error: &ReadError, now: Time) {
        let since = self.0.entry(kind).or_default();
        *since = error
            .is_authentication_failure()
            .then(|| since.unwrap_or(now));
    }

    /// Records a successful list. If that ends an outage, returns the other failing kinds, which
    /// should be listed now: the API server is probably back, and kinds that are listed far apart
    /// in time could be inconsistent.
    pub fn recovered(&mut self, kind: &str) -> Vec<&'static str> {
        if self.0.remove(kind).is_some() {
            self.0.keys().copied().collect()
        } else {
            Vec::new()
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Whether a restart, which reads the credentials and the CA afresh, might help.
    pub fn is_locked_out(&self, now: Time) -> bool {
        self.0
            .values()
            .flatten()
            .any(|since| now.since(*since) > LOCKOUT_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(code: impl Into<Option<u16>>, message: &str) -> ReadError {
        ReadError {
            code: code.into(),
            message: message.into(),
        }
    }

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    #[test]
    fn a_silent_watch_is_replaced_within_ninety_seconds() {
        let mut policy = WatchPolicy::default();
        for _ in 0..9 {
            policy.next_delay();
        }
        policy.listed();
        policy.watched(policy.longest_watch(), false);
        assert!(policy.longest_watch() + policy.next_delay() < Duration::from_secs(90));
    }

    #[test]
    fn only_a_watch_that_ended_on_time_with_recent_events_is_resumed_unchecked() {
        let (policy, moment) = (WatchPolicy::default(), Duration::from_secs(2));
        assert_eq!(
            policy.after_watch(WATCH_TIMEOUT, moment),
            AfterWatch::Resume
        );
        assert_eq!(
            policy.after_watch(WATCH_TIMEOUT, WATCH_TIMEOUT / 2),
            AfterWatch::Verify
        );
        assert_eq!(
            policy.after_watch(WATCH_TIMEOUT / 2, moment),
            AfterWatch::List
        );
        // The process was frozen, and anything may have happened meanwhile.
        assert_eq!(
            policy.after_watch(WATCH_TIMEOUT * 2, moment),
            AfterWatch::List
        );
    }

    #[test]
    fn versions_from_watch_events_equal_those_from_a_list() {
        let key = |name| ObjectKey::new("Node", None, name);
        let (mut watched, mut listed) = (Versions::default(), Versions::default());
        listed.put(&key("a"), Some("3"));
        watched.put(&key("a"), Some("1"));
        watched.put(&key("b"), Some("2"));
        watched.put(&key("b"), None);
        assert_ne!(watched, listed);
        watched.put(&key("a"), Some("3"));
        assert_eq!(watched, listed);
    }

    #[test]
    fn watches_that_end_at_once_do_not_make_a_storm_of_lists() {
        let mut policy = WatchPolicy::default();
        let mut round = || {
            policy.listed();
            policy.watched(Duration::from_millis(5), false);
            policy.next_delay()
        };
        assert_eq!(std::iter::repeat_with(&mut round).nth(9), Some(RETRY.most));
    }

    #[test]
    fn an_error_is_reported_once_and_a_listed_kind_stays_listed_for_a_while() {
        let mut policy = WatchPolicy::default();
        let (denied, forbidden) = (error(403, "no"), Some(Availability::Forbidden));
        let new = || ListFailure::New("no".into());
        assert_eq!(policy.failed(&denied, at(0)), (new(), forbidden.clone()));
        assert_eq!(policy.failed(&denied, at(1)), (ListFailure::Repeated, None));
        policy.listed();
        assert_eq!(policy.failed(&denied, at(100)), (new(), None));
        assert_eq!(
            policy.failed(&denied, at(115)),
            (ListFailure::Repeated, forbidden)
        );
    }

    #[test]
    fn throttling_is_no_error_until_it_lasts() {
        let mut policy = WatchPolicy::default();
        let busy = error(429, "busy");
        for _ in 1..MAX_TRANSIENT_FAILURES {
            assert_eq!(policy.failed(&busy, at(0)), (ListFailure::Transient, None));
        }
        let failing = Some(Availability::Failing("busy".into()));
        assert_eq!(
            policy.failed(&busy, at(0)),
            (ListFailure::New("busy".into()), failing)
        );
    }

    #[test]
    fn only_a_long_refusal_of_our_identity_calls_for_a_restart() {
        let failures = [
            (error(401, "Unauthorized"), true),
            (error(None, "invalid peer certificate"), true),
            (error(None, "connection refused"), false),
            (error(403, "cannot list certificates"), false),
        ];
        for (error, helps) in failures {
            let mut outages = Outages::default();
            outages.failed("Node", &error, at(0));
            outages.failed("Node", &error, at(100));
            assert_eq!(
                [
                    outages.is_locked_out(at(100)),
                    outages.is_locked_out(at(121))
                ],
                [false, helps],
                "{error}"
            );
            outages.recovered("Node");
            assert!(!outages.is_locked_out(at(121)));
        }
    }

    #[test]
    fn the_first_kind_to_recover_makes_the_others_retry() {
        let mut outages = Outages::default();
        outages.failed("Node", &error(None, "refused"), at(0));
        outages.failed("Pod", &error(None, "refused"), at(0));
        assert_eq!(outages.recovered("Namespace"), [""; 0]);
        assert_eq!(outages.recovered("Node"), ["Pod"]);
    }
}
