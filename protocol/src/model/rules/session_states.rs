//! How BGPSessionStates lag behind the sessions.
//!
//! frr-k8s asks FRR about its sessions after each reload, and otherwise only at a fixed interval. A session that
//! comes up or goes down in between keeps its old state until then.

use std::{collections::BTreeMap, mem, net::IpAddr, time::Duration};

use crate::Time;

/// The interval of the real frr-k8s.
pub const POLL_INTERVAL: Duration = Duration::from_secs(120);

/// What one node's frr-k8s has published. `Status` is whatever the caller knows of a session.
#[derive(Clone, Debug)]
pub struct Exporter<Status> {
    published: BTreeMap<IpAddr, Status>,
    actual: BTreeMap<IpAddr, Status>,
    last_poll: Option<Time>,
}

impl<Status> Default for Exporter<Status> {
    fn default() -> Self {
        Self {
            published: BTreeMap::new(),
            actual: BTreeMap::new(),
            last_poll: None,
        }
    }
}

impl<Status: Clone + PartialEq> Exporter<Status> {
    pub fn published(&self) -> &BTreeMap<IpAddr, Status> {
        &self.published
    }

    /// Makes the next call of [`Self::update`] poll.
    pub fn note_reload(&mut self) {
        self.last_poll = None;
    }

    /// Takes the sessions as they are from now on. If the published ones stay behind, returns when they will catch
    /// up. An `interval` of zero means no lag.
    pub fn update(
        &mut self,
        actual: BTreeMap<IpAddr, Status>,
        interval: Duration,
        now: Time,
    ) -> Option<Time> {
        let previous = mem::replace(&mut self.actual, actual);
        let Some(last_poll) = self.last_poll.filter(|_| !interval.is_zero()) else {
            self.published.clone_from(&self.actual);
            self.last_poll = Some(now);
            return None;
        };
        // The polls since the last call found the sessions as that call left them.
        let polls = now.since(last_poll).as_millis() / interval.as_millis();
        if polls > 0 {
            self.published = previous;
        }
        let last_poll = last_poll + interval * u32::try_from(polls).unwrap_or(u32::MAX);
        self.last_poll = Some(last_poll);
        (self.published != self.actual).then_some(last_poll + interval)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sessions(up: bool) -> BTreeMap<IpAddr, bool> {
        [("192.0.2.1".parse().unwrap(), up)].into()
    }

    fn at(seconds: u64) -> Time {
        Time::from_millis(seconds * 1000)
    }

    fn exporter_that_saw_it_up() -> Exporter<bool> {
        let mut exporter = Exporter::default();
        assert_eq!(exporter.update(sessions(true), POLL_INTERVAL, at(0)), None);
        exporter
    }

    #[test]
    fn a_session_that_goes_down_is_published_as_up_until_the_next_poll() {
        let mut exporter = exporter_that_saw_it_up();
        assert_eq!(
            exporter.update(sessions(false), POLL_INTERVAL, at(10)),
            Some(at(120))
        );
        assert_eq!(*exporter.published(), sessions(true));

        assert_eq!(
            exporter.update(sessions(false), POLL_INTERVAL, at(120)),
            None
        );
        assert_eq!(*exporter.published(), sessions(false));
    }

    #[test]
    fn a_reload_publishes_at_once() {
        let mut exporter = exporter_that_saw_it_up();
        exporter.note_reload();
        exporter.update(sessions(false), POLL_INTERVAL, at(10));
        assert_eq!(*exporter.published(), sessions(false));
    }

    #[test]
    fn a_change_after_a_long_rest_still_waits_for_a_poll() {
        let mut exporter = exporter_that_saw_it_up();
        assert_eq!(
            exporter.update(sessions(false), POLL_INTERVAL, at(1000)),
            Some(at(1080))
        );
    }
}
