//! The only writer of one route server endpoint's peers.

mod tasks;

use std::{collections::BTreeMap, mem, net::Ipv4Addr, time::Duration};

use serde::{Deserialize, Serialize};
pub(crate) use tasks::best;
pub use tasks::{Orders, Prune, Seat};
use tasks::{Task, TaskId, tasks};

use super::{
    Address, CloudWrite, Command, Intent, LISTING_LAG, Settings, Why, announcer, changed, config,
    peer_sync,
};
use crate::{
    Backoff, Time,
    cloud::{EndpointId, Failure, Peer, PeerId, Region, State, Tenure, Write, Written},
    cluster::NodeName,
    runtime::Slot,
};

const RETRY: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(60),
};
/// AWS may never let a failed peer go, and a replacement may fail as well.
const RETRY_FAILED: Backoff = Backoff {
    first: Duration::from_secs(2),
    most: Duration::from_secs(600),
};
/// How long a write that EC2 took is believed against listings. AWS advises allowing five minutes.
const TRUST: Duration = Duration::from_secs(300);

/// One endpoint's part of a complete listing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub began: Time,
    pub region: Region,
    pub tag: String,
    /// No more will come unasked.
    pub last: bool,
    pub peers: Vec<Peer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Orders(u64, Orders),
    Slice(Option<Slice>),
    Turn,
    Written(Write, Written),
}

impl Event {
    pub(super) fn slot(&self) -> Option<Slot> {
        match self {
            Self::Orders(..) => Some(Slot::new("orders")),
            Self::Slice(_) => Some(Slot::new("slice")),
            Self::Turn | Self::Written(..) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Of the orders that it works to.
    pub revision: u64,
    /// When the listing behind `peers` began.
    pub as_of: Option<Time>,
    /// As listed, and as its own writes have since left them.
    pub peers: Vec<Peer>,
    pub failures: Vec<(Ipv4Addr, Failure)>,
    /// A write is due or in flight, or no listing has shown its outcome.
    pub busy: bool,
}

/// When a task may be done.
#[derive(Debug, Serialize, Deserialize)]
struct Schedule {
    id: TaskId,
    address: Ipv4Addr,
    /// A listing that began from then on must call for it.
    look_from: Time,
    failures: u32,
    failure: Option<Failure>,
}

/// A write that EC2 took, and that listings may not show yet.
#[derive(Debug, Serialize, Deserialize)]
struct Unlisted {
    peer: Peer,
    until: Time,
}

/// The only writer of one route server endpoint's peers.
///
/// **Guarantees:** one write in flight; each is called for by a complete listing that began after the need arose; a
/// create of unknown outcome is not sent again until a listing begun 15 s later lacks its peer; only peers with our
/// tag are deleted. **Assumes** that listings lag by less than that, and that every write is answered.
#[derive(Debug, Serialize, Deserialize)]
pub struct Endpoint {
    id: EndpointId,
    revision: u64,
    orders: Orders,
    ordered_at: Time,
    slice: Option<Slice>,
    unlisted: Vec<Unlisted>,
    /// Addresses that a create may have taken, and from when a listing would show it.
    uncertain: BTreeMap<Ipv4Addr, Time>,
    /// Before this, no listing can clear any address for a create.
    quarantine: Time,
    schedules: Vec<Schedule>,
    /// Creates at an address since it last had an available peer.
    creates: BTreeMap<Ipv4Addr, u32>,
    /// For the record: whose each address was, and the last peer that it lost.
    names: BTreeMap<Ipv4Addr, NodeName>,
    lost: BTreeMap<Ipv4Addr, PeerId>,
    asked: bool,
    flight: Option<(TaskId, CloudWrite)>,
    sent_waiting: peer_sync::Waiting,
    sent_report: Report,
    #[serde(skip)]
    turn: bool,
    #[serde(skip)]
    commands: Vec<Command>,
}

impl Endpoint {
    pub(super) fn new(id: EndpointId, settings: &Settings) -> Self {
        let unfinished = settings
            .unfinished
            .iter()
            .filter(|intent| intent.endpoint == id);
        Self {
            uncertain: unfinished
                .map(|intent| (intent.address, settings.past_is_listed_at()))
                .collect(),
            quarantine: if settings.after_expiry {
                settings.past_is_listed_at()
            } else {
                Time::default()
            },
            id,
            revision: 0,
            orders: Orders::default(),
            ordered_at: Time::default(),
            slice: None,
            unlisted: Vec::new(),
            schedules: Vec::new(),
            creates: BTreeMap::new(),
            names: BTreeMap::new(),
            lost: BTreeMap::new(),
            asked: false,
            flight: None,
            sent_waiting: peer_sync::Waiting::default(),
            sent_report: Report::default(),
            turn: false,
            commands: Vec::new(),
        }
    }

    pub(super) fn fold(&mut self, now: Time, event: Event) {
        match event {
            Event::Orders(revision, orders) => {
                self.names.extend(
                    orders
                        .seats
                        .iter()
                        .map(|(address, seat)| (*address, seat.node.clone())),
                );
                (self.revision, self.orders, self.ordered_at) = (revision, orders, now);
            }
            Event::Slice(slice) => {
                if let Some(slice) = &slice {
                    self.listed(slice);
                }
                self.slice = slice;
            }
            Event::Turn => (self.asked, self.turn) = (false, true),
            Event::Written(_, outcome) => self.written(outcome, now),
        }
    }

    fn listed(&mut self, slice: &Slice) {
        self.sent_waiting
            .after
            .take_if(|after| *after <= slice.began);
        let is_alive = |id: &PeerId| {
            slice
                .peers
                .iter()
                .any(|peer| peer.id == *id && peer.state.is_alive())
        };
        let lost = self
            .peers()
            .into_iter()
            .filter(|peer| peer.state == State::Available && !is_alive(&peer.id));
        self.lost.extend(lost.map(|peer| (peer.address, peer.id)));
        for peer in slice
            .peers
            .iter()
            .filter(|peer| peer.state == State::Available)
        {
            self.creates.remove(&peer.address);
            self.lost.remove(&peer.address);
        }
        // A peer that has gone may have made room for one that the quota refused.
        let room = |slice: &Slice| {
            slice
                .peers
                .iter()
                .filter(|peer| peer.state != State::Absent)
                .count()
        };
        if self
            .slice
            .as_ref()
            .is_some_and(|former| room(slice) < room(former))
        {
            let refused = self.schedules.iter_mut().filter(|schedule| {
                schedule
                    .failure
                    .as_ref()
                    .is_some_and(Failure::is_over_quota)
            });
            for schedule in refused {
                schedule.look_from = schedule.look_from.min(slice.began);
            }
        }
    }

    /// Drops what the listing has caught up with.
    fn catch_up(&mut self) {
        let Some(slice) = &self.slice else { return };
        let mut resolved = Vec::new();
        self.unlisted.retain(|Unlisted { peer: ours, until }| {
            let listed = slice.peers.iter().find(|peer| peer.id == ours.id);
            let shown = match ours.state {
                State::Deleting => {
                    listed.is_none_or(|peer| matches!(peer.state, State::Deleting | State::Absent))
                }
                _ => listed.is_some_and(|peer| {
                    peer.tenure != Tenure::Untagged && peer.tenure != Tenure::Inherited
                }),
            };
            let done = shown || slice.began >= *until;
            resolved.extend((done && ours.state == State::Pending).then_some(ours.address));
            !done
        });
        self.uncertain.retain(|&address, from| {
            let done = slice.began >= *from
                || slice.peers.iter().any(|peer| {
                    peer.address == address && peer.state.is_alive() && peer.tenure.is_ours()
                });
            resolved.extend(done.then_some(address));
            !done
        });
        self.commands.extend(resolved.into_iter().map(|address| {
            Command::Resolve(Intent {
                endpoint: self.id.clone(),
                address,
            })
        }));
    }

    fn peers(&self) -> Vec<Peer> {
        let listed = self.slice.iter().flat_map(|slice| &slice.peers);
        let mut peers: BTreeMap<&PeerId, &Peer> = listed.map(|peer| (&peer.id, peer)).collect();
        peers.extend(
            self.unlisted
                .iter()
                .map(|unlisted| (&unlisted.peer.id, &unlisted.peer)),
        );
        peers
            .into_values()
            .filter(|peer| peer.state != State::Absent)
            .cloned()
            .collect()
    }

    fn written(&mut self, outcome: Written, now: Time) {
        let Some((task, order)) = self.flight.take() else {
            return;
        };
        if let Ok(created) = &outcome {
            self.commands
                .push(announcer::Event::Wrote(order.clone(), created.clone()).told());
            self.schedules.retain(|schedule| schedule.id != task);
        }
        let listed = |id: &PeerId| self.peers().into_iter().find(|peer| peer.id == *id);
        let left = match (&order.write, &outcome) {
            (
                &Write::CreatePeer {
                    address, options, ..
                },
                Ok(Some(id)),
            ) => {
                *self.creates.entry(address).or_default() += 1;
                Some(Peer {
                    id: id.clone(),
                    address,
                    state: State::Pending,
                    options: Some(options),
                    tenure: Tenure::Ours,
                    bgp_up: false,
                    bfd_up: None,
                })
            }
            (&Write::CreatePeer { address, .. }, Err(error)) if !error.uncertain => {
                self.commands.push(Command::Resolve(Intent {
                    endpoint: self.id.clone(),
                    address,
                }));
                None
            }
            (&Write::CreatePeer { address, .. }, _) => {
                self.uncertain.insert(address, now + LISTING_LAG);
                None
            }
            (Write::DeletePeer { peer, .. }, Ok(_)) => listed(peer).map(|peer| Peer {
                state: State::Deleting,
                ..peer
            }),
            (Write::TagPeer { peer, .. }, Ok(_)) => listed(peer).map(|peer| Peer {
                tenure: Tenure::Ours,
                ..peer
            }),
            _ => None,
        };
        if let Some(peer) = left {
            self.unlisted.retain(|unlisted| unlisted.peer.id != peer.id);
            self.unlisted.push(Unlisted {
                peer,
                until: now + TRUST,
            });
        }
        if let (Err(error), Some(schedule)) = (
            outcome,
            self.schedules
                .iter_mut()
                .find(|schedule| schedule.id == task),
        ) {
            let backoff = if matches!(order.why, Why::Failed(_)) {
                RETRY_FAILED
            } else {
                RETRY
            };
            schedule.failures += 1;
            schedule.look_from = now + backoff.after(schedule.failures);
            schedule.failure = Some(error.failure);
        }
    }

    /// Gives each task a schedule, and forgets those of tasks that have lapsed.
    fn schedule(&mut self, tasks: &[Task], began: Time, now: Time) {
        self.schedules
            .retain(|schedule| tasks.iter().any(|task| task.id == schedule.id));
        for task in tasks {
            if self.schedules.iter().all(|schedule| schedule.id != task.id) {
                let mut look_from = began.max(self.ordered_at);
                if let TaskId::Create(address) = &task.id {
                    let after_a_failed_peer = self
                        .creates
                        .get(address)
                        .map(|count| now + RETRY_FAILED.after(*count));
                    // The listing that shows the need may also show a check turned on, which the orders must catch up with.
                    let next_listing = began + Duration::from_millis(1);
                    look_from = look_from
                        .max(next_listing)
                        .max(self.quarantine)
                        .max(after_a_failed_peer.unwrap_or_default());
                }
                self.schedules.push(Schedule {
                    id: task.id.clone(),
                    address: task.address,
                    look_from,
                    failures: 0,
                    failure: None,
                });
            }
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        self.catch_up();
        let peers = self.peers();
        let concerns = |address: &Ipv4Addr| {
            self.orders.seats.contains_key(address)
                || peers.iter().any(|peer| peer.address == *address)
        };
        self.names.retain(|address, _| concerns(address));
        self.lost.retain(|address, _| concerns(address));
        self.creates.retain(|address, _| concerns(address));

        let turn = mem::take(&mut self.turn);
        let mut after = self
            .uncertain
            .values()
            .chain(self.unlisted.iter().map(|unlisted| &unlisted.until))
            .min()
            .copied();
        let mut work_left = false;
        if let Some(Slice {
            began, region, tag, ..
        }) = self.slice.clone()
        {
            let tasks = tasks(&self.id, &tag, &self.orders, &peers, &self.names);
            self.schedule(&tasks, began, now);
            let with_schedule = |task: Task| {
                Some((
                    self.schedules
                        .iter()
                        .find(|schedule| schedule.id == task.id)?,
                    task,
                ))
            };
            let (due, later): (Vec<_>, Vec<_>) = tasks
                .into_iter()
                .filter_map(with_schedule)
                .partition(|(schedule, _)| schedule.look_from <= began);
            after = later
                .iter()
                .map(|(schedule, _)| schedule.look_from)
                .chain(after)
                .min();
            work_left = due
                .iter()
                .chain(&later)
                .any(|(schedule, _)| schedule.failures == 0);

            // A new delete that is not yet due still goes before a create, which may need its room.
            let delete_ahead = later.iter().any(|(schedule, task)| {
                matches!(task.id, TaskId::Delete(_)) && schedule.failures == 0
            });
            let may_create = |address: &Ipv4Addr| {
                !delete_ahead
                    && !self.uncertain.contains_key(address)
                    && self
                        .orders
                        .seats
                        .get(address)
                        .is_some_and(|seat| seat.forwards)
            };
            let possible = due.into_iter().filter(|(_, task)| {
                !matches!(&task.id, TaskId::Create(_)) || may_create(&task.address)
            });
            let next = possible
                .min_by_key(|(schedule, _)| schedule.failures)
                .map(|(_, task)| task)
                .filter(|_| self.flight.is_none());
            match next {
                Some(task) if turn => self.send(task, region),
                Some(_) if !mem::replace(&mut self.asked, true) => {
                    self.commands
                        .push(Command::Tell(super::Event::Throttle(Address::Endpoint(
                            self.id.clone(),
                        ))))
                }
                _ => {}
            }
        } else if self.orders != Orders::default() {
            after = Some(self.ordered_at);
        }
        self.tell(peers, after, work_left);
        mem::take(&mut self.commands)
    }

    fn send(&mut self, task: Task, region: Region) {
        let why = match (task.why, self.lost.get(&task.address)) {
            (Why::Missing(node), Some(lost)) => Why::Lost(node, lost.clone()),
            (why, _) => why,
        };
        let order = CloudWrite {
            region,
            write: task.write,
            why,
        };
        self.flight = Some((task.id, order.clone()));
        self.commands.push(Command::Write(order));
    }

    fn is_unresolved(&self) -> bool {
        self.flight.is_some() || !self.unlisted.is_empty() || !self.uncertain.is_empty()
    }

    fn tell(&mut self, mut peers: Vec<Peer>, after: Option<Time>, work_left: bool) {
        let expected = self
            .unlisted
            .iter()
            .map(|unlisted| unlisted.peer.id.clone())
            .collect();
        let seat_taken = peers.iter().any(|peer| {
            peer.state == State::Deleting && self.orders.seats.contains_key(&peer.address)
        });
        let waiting = peer_sync::Waiting {
            after,
            busy: self.is_unresolved() || seat_taken,
            peers: expected,
            instances: Vec::new(),
        };
        self.commands
            .extend(changed(&mut self.sent_waiting, waiting).map(|waiting| {
                peer_sync::Event::Waiting(Address::Endpoint(self.id.clone()), waiting).told()
            }));

        // What is listed and yet not found, time after time, went with its route server.
        let is_phantom = |schedule: &Schedule| {
            schedule.failures >= 3
                && schedule
                    .failure
                    .as_ref()
                    .is_some_and(|failure| failure.code.ends_with(".NotFound"))
        };
        peers.retain(|peer| {
            !self.schedules.iter().any(|schedule| {
                schedule.id == TaskId::Delete(peer.id.clone()) && is_phantom(schedule)
            })
        });
        // A failed peer that AWS will not delete harms nothing.
        let matters = |schedule: &&Schedule| !matches!(&schedule.id, TaskId::Delete(id) if !peers.iter().any(|peer| peer.id == *id && peer.state.is_alive()));
        let report = Report {
            revision: self.revision,
            as_of: self.slice.as_ref().map(|slice| slice.began),
            failures: self
                .schedules
                .iter()
                .filter(matters)
                .filter_map(|schedule| Some((schedule.address, schedule.failure.clone()?)))
                .collect(),
            busy: self.is_unresolved() || work_left,
            peers,
        };
        self.commands.extend(
            changed(&mut self.sent_report, report)
                .map(|report| config::Event::Endpoint(self.id.clone(), report).told()),
        );
    }

    pub(super) fn is_spent(&self) -> bool {
        self.orders == Orders::default()
            && !self.asked
            && !self.is_unresolved()
            && self.slice.as_ref().is_none_or(|slice| slice.last)
    }
}
