use std::{collections::BTreeMap, mem, net::Ipv4Addr, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Address, CloudWrite, Command, Why, announcer, changed, config, peer_sync};
use crate::{
    Backoff, Time,
    cloud::{Failure, InstanceId, Instances, Region, Write, Written},
    cluster::NodeName,
    runtime::Slot,
};

const IN_FLIGHT: usize = 4;
const RETRY: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(60),
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// `None`: look, and write nothing.
    pub region: Option<Region>,
    pub nodes: BTreeMap<InstanceId, NodeName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub began: Time,
    pub instances: Arc<Instances>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Orders(Orders),
    Listing(Listing),
    Turn,
    Written(InstanceId, Written),
}

impl Event {
    pub(super) fn slot(&self) -> Option<Slot> {
        match self {
            Self::Orders(_) => Some(Slot::new("orders")),
            Self::Listing(_) => Some(Slot::new("listing")),
            Self::Turn | Self::Written(..) => None,
        }
    }
}

/// An instance's SourceDestCheck.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Check {
    NoInstance,
    On,
    Stuck(Failure),
    /// EC2 said so, and no listing has shown it yet.
    TurnedOff,
    Off,
}

/// For each instance that has been read: its check, and the address of its primary interface.
pub type Report = BTreeMap<InstanceId, (Check, Option<Ipv4Addr>)>;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Attempt {
    /// In a row, without the check being seen off.
    count: u32,
    /// Only a listing that began from then on can call for another.
    look_from: Time,
    flight: Option<CloudWrite>,
    outcome: Option<Result<(), Failure>>,
}

/// The only writer of SourceDestCheck.
///
/// **Guarantees** that it writes only on seeing a check on, that each instance fails alone, and that it never turns a
/// check on. **Assumes** that a check which EC2 says it turned off is off.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Forwarding {
    orders: Orders,
    listing: Option<Listing>,
    attempts: BTreeMap<InstanceId, Attempt>,
    asked: bool,
    sent_waiting: peer_sync::Waiting,
    sent_report: Report,
    #[serde(skip)]
    turn: bool,
    #[serde(skip)]
    commands: Vec<Command>,
}

impl Forwarding {
    pub(super) fn fold(&mut self, now: Time, event: Event) {
        match event {
            Event::Orders(orders) => {
                let resumed = self.orders.region != orders.region;
                for id in orders
                    .nodes
                    .keys()
                    .filter(|id| resumed || !self.orders.nodes.contains_key(id))
                {
                    self.attempts.entry(id.clone()).or_default().look_from = now;
                }
                self.orders = orders;
            }
            Event::Listing(listing) => {
                self.sent_waiting
                    .after
                    .take_if(|after| *after <= listing.began);
                self.listing = Some(listing);
            }
            Event::Turn => (self.asked, self.turn) = (false, true),
            Event::Written(id, outcome) => {
                let attempt = self.attempts.entry(id).or_default();
                let order = attempt.flight.take().filter(|_| outcome.is_ok());
                self.commands
                    .extend(order.map(|order| announcer::Event::Wrote(order, None).told()));
                attempt.count += 1;
                attempt.look_from = now + RETRY.after(attempt.count);
                attempt.outcome = Some(outcome.map(drop).map_err(|error| error.failure));
            }
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        self.attempts
            .retain(|id, attempt| attempt.flight.is_some() || self.orders.nodes.contains_key(id));
        let (mut report, mut due, mut after) = (Report::new(), Vec::new(), None::<Time>);
        for (id, node) in &self.orders.nodes {
            let attempt = self.attempts.entry(id.clone()).or_default();
            let fresh = self
                .listing
                .as_ref()
                .is_some_and(|listing| listing.began >= attempt.look_from);
            let mut look_again = |at: Time| after = Some(after.map_or(at, |after| after.min(at)));
            let interface = match self
                .listing
                .as_ref()
                .and_then(|listing| listing.instances.get(id))
            {
                None => {
                    // A listing that was planned before the instance was named says nothing of it.
                    attempt.look_from = if fresh {
                        now + Duration::from_millis(1)
                    } else {
                        attempt.look_from
                    };
                    look_again(attempt.look_from);
                    continue;
                }
                Some(None) => {
                    report.insert(id.clone(), (Check::NoInstance, None));
                    continue;
                }
                Some(Some(interface)) => interface,
            };
            let check = match &attempt.outcome {
                _ if !interface.source_dest_check => Check::Off,
                Some(Ok(())) if !fresh => Check::TurnedOff,
                Some(Err(failure)) => Check::Stuck(failure.clone()),
                _ => Check::On,
            };
            if check == Check::Off {
                (attempt.count, attempt.outcome) = (0, None);
            } else if let (Some(region), None) = (&self.orders.region, &attempt.flight) {
                if fresh {
                    let write = Write::DisableCheck {
                        instance: id.clone(),
                        interface: interface.id.clone(),
                    };
                    due.push((
                        attempt.count,
                        id.clone(),
                        CloudWrite {
                            region: region.clone(),
                            write,
                            why: Why::Forwards(node.clone()),
                        },
                    ));
                } else {
                    look_again(attempt.look_from);
                }
            }
            report.insert(id.clone(), (check, interface.address));
        }
        // Those that have failed before go last, so that they hold up no other.
        due.sort_by_key(|(count, ..)| *count);
        self.write(due.into_iter().map(|(_, id, order)| (id, order)));

        let waiting = peer_sync::Waiting {
            after,
            instances: self.orders.nodes.keys().cloned().collect(),
            ..Default::default()
        };
        self.commands.extend(
            changed(&mut self.sent_waiting, waiting)
                .map(|waiting| peer_sync::Event::Waiting(Address::Forwarding, waiting).told()),
        );
        self.commands.extend(
            changed(&mut self.sent_report, report)
                .map(|report| config::Event::Forwarding(report).told()),
        );
        mem::take(&mut self.commands)
    }

    fn write(&mut self, mut due: impl Iterator<Item = (InstanceId, CloudWrite)>) {
        if mem::take(&mut self.turn)
            && let Some((id, order)) = due.next()
        {
            self.attempts.entry(id).or_default().flight = Some(order.clone());
            self.commands.push(Command::Write(order));
        }
        let in_flight = self
            .attempts
            .values()
            .filter(|attempt| attempt.flight.is_some())
            .count();
        if in_flight < IN_FLIGHT && due.next().is_some() && !mem::replace(&mut self.asked, true) {
            self.commands
                .push(Command::Tell(super::Event::Throttle(Address::Forwarding)));
        }
    }
}
