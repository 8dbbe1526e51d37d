//! The host-routes machine: each VM's address is announced by the router node that runs it.
//!
//! | Step | Decides |
//! |---|---|
//! | [`vms`] | Which address is on which node. It is kept up to date one VM at a time |
//! | [`budget`] | Which of those addresses have a route |
//! | [`objects`] | The FRRConfiguration of each routing and node |
//! | [`report`] | What each routing's condition says |
//!
//! The last three go through the routes, of which there are at most a hundred, and never through the VMs.

mod budget;
mod objects;
mod report;
#[cfg(test)]
mod tests;
mod vms;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
};

use budget::Grants;
use objects::Planned;
use serde::{Deserialize, Serialize};
use vms::VmIndex;

use super::{
    messages::{
        Address, Command, HostRouteMetrics, HostRouteMode, HostRoutesEvent, HostRouting,
        HostRoutings, Metrics, NetworksEvent, Room, RoomTaken, Speakers, if_changed,
    },
    resource::send_wishes,
};
use crate::{
    cluster::{FRR_CONFIGURATIONS, NodeName, PRIMARY_NAMESPACES, VMS, host_routes::Stored},
    object::{Ledger, News, ObjectKey, Wish},
    status::HostRouteCause,
};

/// **Guarantees:**
/// - An address has a route only while exactly one VM claims it.
/// - A route is added only while room is left for subnets, and is never taken away for another VM's sake.
/// - A migration between routers writes the objects of two nodes, and nothing else.
///
/// **Assumes** that a node forwards to a VM that has left it, and that the subnet's route reaches a VM
/// without a host route. So the order of the writes affects only the path.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostRoutes {
    ledger: Ledger,
    /// The objects that have our label.
    stored: BTreeMap<ObjectKey, Stored>,
    routings: Option<HostRoutings>,
    speakers: Option<Speakers>,
    room: Option<Room>,
    vms: VmIndex,
    /// `None` until the routes that an earlier run left have been taken over.
    grants: Option<Grants>,
    planned: BTreeMap<ObjectKey, Planned>,
    /// The addresses that are stored, or that a write in flight may store.
    announced: BTreeSet<IpAddr>,
    sent: Sent,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Sent {
    watches_vms: bool,
    reports: BTreeMap<ObjectKey, Vec<HostRouteCause>>,
    room_taken: Option<RoomTaken>,
    metrics: HostRouteMetrics,
}

/// Everything that a step may look at.
struct Observed<'a> {
    ledger: &'a Ledger,
    stored: &'a BTreeMap<ObjectKey, Stored>,
    routings: &'a HostRoutings,
    speakers: &'a Speakers,
    room: Option<Room>,
    vms: &'a VmIndex,
}

impl Observed<'_> {
    fn follows_vms(&self, routing: &HostRouting) -> bool {
        routing.mode == HostRouteMode::Follow && self.vms.is_known()
    }

    /// Whether the node has a neighbor that it may announce the address to.
    fn can_announce(&self, node: &NodeName, address: &IpAddr) -> bool {
        let sessions = self
            .speakers
            .get(node)
            .and_then(|speaker| speaker.sessions.as_ref());
        let mut neighbors = sessions
            .into_iter()
            .flat_map(|sessions| &sessions.neighbors);
        neighbors.any(|neighbor| neighbor.address.is_ipv4() == address.is_ipv4())
    }
}

/// A host route that is stored, for the command line.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HostRoute {
    pub routing: String,
    pub node: NodeName,
    pub address: IpAddr,
}

impl HostRoutes {
    pub(super) fn new() -> Self {
        Self {
            ledger: Ledger::new(Address::HostRoutes.contributor()),
            stored: BTreeMap::new(),
            routings: None,
            speakers: None,
            room: None,
            vms: VmIndex::default(),
            grants: None,
            planned: BTreeMap::new(),
            announced: BTreeSet::new(),
            sent: Sent::default(),
        }
    }

    pub fn overview(&self) -> Vec<HostRoute> {
        let mut routes = Vec::new();
        for stored in self.stored.values() {
            let node = self
                .speakers
                .as_ref()
                .and_then(|speakers| objects::node_of(stored, speakers));
            routes.extend(stored.addresses.iter().map(|address| {
                HostRoute {
                    routing: stored.routing.name().to_owned(),
                    node: node
                        .cloned()
                        .unwrap_or_else(|| stored.hostname.as_str().into()),
                    address: *address,
                }
            }));
        }
        routes.sort_by_key(|route| route.address);
        routes
    }

    pub(super) fn fold(&mut self, event: HostRoutesEvent) {
        match event {
            HostRoutesEvent::News(news) => {
                if let News::Report(report) = &news {
                    let stored = report
                        .object
                        .as_ref()
                        .and_then(|object| Stored::read(&object.content.value()));
                    self.stored.remove(&report.key);
                    self.stored
                        .extend(stored.map(|stored| (report.key.clone(), stored)));
                }
                self.ledger.fold(news);
            }
            HostRoutesEvent::Observed(observed) => self.vms.fold(observed),
            HostRoutesEvent::Routings(routings) => {
                self.vms
                    .set_routings(routings.as_ref().unwrap_or(&HostRoutings::new()));
                self.routings = routings;
            }
            HostRoutesEvent::Speakers(speakers) => self.speakers = Some(speakers),
            HostRoutesEvent::Room(room) => {
                self.room = room;
                self.sent.room_taken = None;
            }
        }
    }

    pub(super) fn decide(&mut self) -> Vec<Command> {
        let mut commands = self.watch_vms();
        self.note_announced();
        self.update_objects();
        commands.extend(send_wishes(&mut self.ledger));
        commands.extend(self.send_reports());
        if let Some(taken) = self
            .room_taken()
            .and_then(|taken| if_changed(&mut self.sent.room_taken, Some(taken))?)
        {
            commands.push(Command::tell(NetworksEvent::RoomTaken(taken)));
        }
        commands
    }

    fn watch_vms(&mut self) -> Vec<Command> {
        let is_needed = self
            .routings
            .as_ref()
            .is_some_and(|routings| !routings.is_empty());
        match if_changed(&mut self.sent.watches_vms, is_needed) {
            Some(true) => vec![
                Command::Watch(VMS.kind.into()),
                Command::Watch(PRIMARY_NAMESPACES.kind.into()),
            ],
            Some(false) => vec![Command::Unwatch(VMS.kind.into())],
            None => Vec::new(),
        }
    }

    /// `None` while too little is known to change anything.
    fn observed(&self) -> Option<Observed<'_>> {
        static NO_SPEAKERS: Speakers = Speakers::new();
        let routings = self.routings.as_ref()?;
        // Nobody sends the speakers until a routing asks for host routes.
        let speakers = self
            .speakers
            .as_ref()
            .or(routings.is_empty().then_some(&NO_SPEAKERS))?;
        let observed = Observed {
            ledger: &self.ledger,
            stored: &self.stored,
            routings,
            speakers,
            room: self.room,
            vms: &self.vms,
        };
        self.ledger
            .is_listed(FRR_CONFIGURATIONS.kind)
            .then_some(observed)
    }

    fn note_announced(&mut self) {
        if !self.is_writing() {
            self.announced.clear();
        } else {
            self.announced
                .extend(self.planned.values().flat_map(|object| &object.addresses));
        }
        self.announced
            .extend(self.stored.values().flat_map(|stored| &stored.addresses));
    }

    fn update_objects(&mut self) {
        let mut wishes = BTreeMap::new();
        let mut planned = BTreeMap::new();
        if let Some(observed) = self.observed() {
            let before = self
                .grants
                .clone()
                .unwrap_or_else(|| budget::inherited(&observed));
            let grants = budget::next(&observed, &before, &self.announced);
            planned = objects::plan(&observed, &grants);
            wishes = objects::changed_wishes(&observed, &self.planned, &planned);
            self.grants = Some(grants);
        } else {
            let keys = self.ledger.keys(FRR_CONFIGURATIONS.kind);
            wishes.extend(keys.map(|key| (key.clone(), Wish::default())));
        }
        self.planned = planned;
        for (key, wish) in wishes {
            self.ledger.wish(&key, wish);
        }
    }

    fn send_reports(&mut self) -> Vec<Command> {
        let (Some(observed), Some(grants)) = (self.observed(), &self.grants) else {
            return Vec::new();
        };
        // The room that a withdrawal frees may go to another VM, and then the counts do not change.
        let leaving = budget::leaving(grants, &self.announced);
        if leaving > 0 && self.is_writing() {
            return Vec::new();
        }
        let (reports, metrics) = report::reports(&observed, grants.len() + leaving, &self.planned);
        let before = mem::replace(&mut self.sent.reports, reports);
        let routings: BTreeSet<&ObjectKey> =
            before.keys().chain(self.sent.reports.keys()).collect();
        let mut commands = Vec::new();
        for routing in routings {
            let causes = self.sent.reports.get(routing);
            if causes != before.get(routing) {
                let causes = causes.cloned().unwrap_or_default();
                commands.push(Command::tell(NetworksEvent::HostRoutes(
                    routing.clone(),
                    causes,
                )));
            }
        }
        if let Some(metrics) = if_changed(&mut self.sent.metrics, metrics) {
            commands.push(Command::SetMetrics(Metrics::HostRoutes(metrics)));
        }
        commands
    }

    fn is_writing(&self) -> bool {
        let ledger = &self.ledger;
        let mut keys = ledger.keys(FRR_CONFIGURATIONS.kind);
        keys.any(|key| !ledger.is_settled(key) && ledger.trouble(key).is_none())
    }

    /// `None` while a write is in flight, since that may still add a route.
    fn room_taken(&self) -> Option<RoomTaken> {
        if self.is_writing() {
            return None;
        }
        let stored = self.stored.values().flat_map(|stored| &stored.addresses);
        let granted = self.grants.iter().flat_map(Grants::keys);
        let addresses: BTreeSet<&IpAddr> = stored.chain(granted).collect();
        Some(RoomTaken {
            room: self.room,
            most: addresses.len().max(self.room.map_or(0, Room::growth_limit)),
        })
    }
}
