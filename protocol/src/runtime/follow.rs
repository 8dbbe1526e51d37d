//! When a feed lists again, and what it makes of a failure.
//!
//! Only a watch that ran its full course is resumed. After any other end the kind is listed again, which covers a
//! silent connection, an expired version, a CRD that was replaced, and an etcd that was restored. A stalled server
//! may still end a watch on time, so one that ended in silence is first checked against a list.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use super::Availability;
use crate::{Backoff, Time, key::ObjectKey, printable};

/// How long the server is asked to keep a watch open.
const WATCH: Duration = Duration::from_secs(75);
const RETRY: Backoff = Backoff {
    first: Duration::from_millis(200),
    most: Duration::from_secs(10),
};
/// A watch that ends sooner, having shown nothing, is taken to have failed.
const SHORTEST_WATCH: Duration = Duration::from_secs(2);
/// So many failures in a row, which take most of a minute, are no longer a passing matter.
const PATIENCE: u32 = 10;
/// How long the API server may turn our identity away before a restart is worth trying.
const LOCKED_OUT: Duration = Duration::from_secs(120);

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
    fn turns_us_away(&self) -> bool {
        self.code
            .map_or(self.message.contains("certificate"), |code| code == 401)
    }
}

/// What to make of a list that failed.
#[derive(Debug, PartialEq)]
pub enum Setback {
    /// It is to be expected now and then, and is no error.
    Passing,
    /// An error that has been told of.
    Repeated,
    /// An error to tell of, and how far the kind is known because of it. What was listed once stays known.
    New(String, Option<Availability>),
}

/// What follows a watch that the server ended.
#[derive(Debug, PartialEq)]
pub enum Sequel {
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

/// The course of one feed.
#[derive(Debug)]
pub struct Course {
    pub watch: Duration,
    /// Rounds in a row that gave no working watch.
    rounds: u32,
    failed_lists: u32,
    listed: bool,
    complaint: Option<String>,
}

impl Default for Course {
    fn default() -> Self {
        Self::new(WATCH)
    }
}

impl Course {
    pub fn new(watch: Duration) -> Self {
        Self {
            watch,
            rounds: 0,
            failed_lists: 0,
            listed: false,
            complaint: None,
        }
    }

    fn grace(&self) -> Duration {
        self.watch / 10
    }

    /// A watch that the server has not ended by then is dead.
    pub fn longest_watch(&self) -> Duration {
        self.watch + self.grace()
    }

    /// `silent`: for how long before its end the watch showed nothing, not even a bookmark.
    pub fn after_watch(&self, lasted: Duration, silent: Duration) -> Sequel {
        if lasted.abs_diff(self.watch) > self.grace() {
            Sequel::List
        } else if silent > self.grace() {
            Sequel::Verify
        } else {
            Sequel::Resume
        }
    }

    pub fn listed(&mut self) {
        *self = Self {
            rounds: self.rounds,
            listed: true,
            ..Self::new(self.watch)
        };
    }

    /// The kind is not served.
    pub fn missing(&mut self) {
        *self = Self::new(self.watch);
    }

    pub fn failed(&mut self, error: &ReadError) -> Setback {
        self.failed_lists = self.failed_lists.saturating_add(1);
        // A kind that was just installed is for a moment not found, or not ready.
        if matches!(error.code, Some(404 | 410 | 429)) && self.failed_lists < PATIENCE {
            return Setback::Passing;
        }
        let message = printable(&error.message);
        if self.complaint.replace(message.clone()).as_ref() == Some(&message) {
            return Setback::Repeated;
        }
        let availability = match error.code {
            _ if self.listed => None,
            Some(403) => Some(Availability::Forbidden),
            _ => Some(Availability::Failing(message.clone())),
        };
        Setback::New(message, availability)
    }

    /// The watch that followed a list has ended for good. `moved`: it showed an event or a bookmark.
    pub fn watched(&mut self, lasted: Duration, moved: bool) {
        if moved || lasted > SHORTEST_WATCH {
            self.rounds = 0;
        }
    }

    /// How long to wait before looking again.
    pub fn pause(&mut self) -> Duration {
        self.rounds = self.rounds.saturating_add(1);
        RETRY.after(self.rounds)
    }

    /// The wait was cut short, since there is reason to think that a list will work.
    pub fn poked(&mut self) {
        self.rounds = 0;
    }
}

/// The kinds that cannot be listed, each with since when if it is our identity that is turned away.
#[derive(Debug, Default)]
pub struct Outages(BTreeMap<&'static str, Option<Time>>);

impl Outages {
    pub fn failed(&mut self, kind: &'static str, error: &ReadError, now: Time) {
        let since = self.0.entry(kind).or_default();
        *since = error.turns_us_away().then(|| since.unwrap_or(now));
    }

    /// Returns the kinds to list at once. If the API server is back, kinds that are read far apart in time would tell
    /// different stories.
    pub fn worked(&mut self, kind: &str) -> Vec<&'static str> {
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
            .any(|since| now.since(*since) > LOCKED_OUT)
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
        let mut course = Course::default();
        for _ in 0..9 {
            course.pause();
        }
        course.listed();
        course.watched(course.longest_watch(), false);
        assert!(course.longest_watch() + course.pause() < Duration::from_secs(90));
    }

    #[test]
    fn only_a_watch_that_ran_its_course_and_spoke_to_the_end_is_resumed_unchecked() {
        let (course, moment) = (Course::default(), Duration::from_secs(2));
        assert_eq!(course.after_watch(WATCH, moment), Sequel::Resume);
        assert_eq!(course.after_watch(WATCH, WATCH / 2), Sequel::Verify);
        assert_eq!(course.after_watch(WATCH / 2, moment), Sequel::List);
        // The process was frozen, and anything may have happened meanwhile.
        assert_eq!(course.after_watch(WATCH * 2, moment), Sequel::List);
    }

    #[test]
    fn versions_that_a_watch_kept_up_equal_those_of_a_list() {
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
        let mut course = Course::default();
        let mut round = || {
            course.listed();
            course.watched(Duration::from_millis(5), false);
            course.pause()
        };
        assert_eq!(std::iter::repeat_with(&mut round).nth(9), Some(RETRY.most));
    }

    #[test]
    fn an_error_is_told_once_and_takes_nothing_from_what_was_listed() {
        let mut course = Course::default();
        assert_eq!(
            course.failed(&error(403, "no")),
            Setback::New("no".into(), Some(Availability::Forbidden))
        );
        assert_eq!(course.failed(&error(403, "no")), Setback::Repeated);
        course.listed();
        assert_eq!(
            course.failed(&error(403, "no")),
            Setback::New("no".into(), None)
        );
    }

    #[test]
    fn throttling_is_no_error_until_it_lasts() {
        let mut course = Course::default();
        for _ in 1..PATIENCE {
            assert_eq!(course.failed(&error(429, "busy")), Setback::Passing);
        }
        let failing = Some(Availability::Failing("busy".into()));
        assert_eq!(
            course.failed(&error(429, "busy")),
            Setback::New("busy".into(), failing)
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
            outages.worked("Node");
            assert!(!outages.is_locked_out(at(121)));
        }
    }

    #[test]
    fn the_first_kind_to_recover_hurries_the_rest() {
        let mut outages = Outages::default();
        outages.failed("Node", &error(None, "refused"), at(0));
        outages.failed("Pod", &error(None, "refused"), at(0));
        assert_eq!(outages.worked("Namespace"), [""; 0]);
        assert_eq!(outages.worked("Node"), ["Pod"]);
    }
}
