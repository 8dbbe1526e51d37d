//! The metrics that have a series for each prefix or session, and their cap.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;

use super::messages::{RoutingMetrics, SessionMetrics};
use crate::{cluster::NodeName, object::ObjectKey};

/// The most series of one metric. A route server takes 100 routes, so on AWS each installed one fits.
pub const MOST_SERIES: usize = 500;

#[derive(Default)]
pub struct Series {
    routings: BTreeMap<ObjectKey, RoutingMetrics>,
    sessions: BTreeMap<NodeName, SessionMetrics>,
    /// How many routings are paused, and how many are being deleted.
    pub paused: usize,
    pub deleting: usize,
}

/// The series to export, each with its labels and value.
pub struct Capped<T> {
    pub exported: Vec<(T, bool)>,
    pub omitted: usize,
}

impl Series {
    pub fn set_routing(&mut self, key: &ObjectKey, metrics: &RoutingMetrics) {
        let before = self.routings.remove(key).unwrap_or_default();
        self.paused = self.paused + usize::from(metrics.is_paused) - usize::from(before.is_paused);
        self.deleting =
            self.deleting + usize::from(metrics.is_deleting) - usize::from(before.is_deleting);
        if *metrics != RoutingMetrics::default() {
            self.routings.insert(key.clone(), metrics.clone());
        }
    }

    pub fn set_sessions(&mut self, node: &NodeName, sessions: &SessionMetrics) {
        if sessions.is_empty() {
            self.sessions.remove(node);
        } else {
            self.sessions.insert(node.clone(), sessions.clone());
        }
    }

    pub fn routes(&self) -> Capped<(&ObjectKey, IpNet)> {
        let series = self.routings.iter().flat_map(|(key, routing)| {
            routing
                .routes
                .iter()
                .map(move |(prefix, is_up)| ((key, *prefix), *is_up))
        });
        cap(series.collect())
    }

    pub fn sessions(&self) -> Capped<(&NodeName, IpAddr)> {
        let series = self.sessions.iter().flat_map(|(node, sessions)| {
            sessions
                .iter()
                .map(move |(neighbor, is_up)| ((node, *neighbor), *is_up))
        });
        cap(series.collect())
    }
}

/// Past the cap, the series at 0 and those at 1 each get half of it, plus what the others leave.
/// So neither many healthy series nor many broken ones can hide the other sort.
fn cap<T>(series: Vec<(T, bool)>) -> Capped<T> {
    let total = series.len();
    let (mut up, mut down): (Vec<_>, Vec<_>) = series.into_iter().partition(|(_, is_up)| *is_up);
    down.truncate(MOST_SERIES - up.len().min(MOST_SERIES / 2));
    up.truncate(MOST_SERIES - down.len());
    down.append(&mut up);
    Capped {
        omitted: total - down.len(),
        exported: down,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_hides_neither_the_few_that_are_down_nor_the_few_that_are_up() {
        for (up, down, kept_up, kept_down) in [
            (3, 2, 3, 2),
            (5000, 1, 499, 1),
            (100, 5000, 100, 400),
            (900, 900, 250, 250),
        ] {
            let capped = cap((0..up + down).map(|at| (at, at < up)).collect());
            let exported_up = capped.exported.iter().filter(|(_, is_up)| *is_up).count();
            assert_eq!(
                (exported_up, capped.exported.len()),
                (kept_up, kept_up + kept_down)
            );
            assert_eq!(capped.omitted, up + down - kept_up - kept_down);
        }
    }
}
