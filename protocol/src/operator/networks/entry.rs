//! What is stored about each routing and each network.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Time,
    api::{Invalid, NetworkSpec, RoutingSpec},
    cluster::{
        Selector,
        ovn::{self, Topology},
    },
    object::{ObjectKey, Uid},
    operator::{finalizer_grace::FinalizerGrace, resource::Lifecycle},
    status::{Phase, Problem, Timers},
};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Routing {
    pub lifecycle: Lifecycle,
    pub spec: Result<RoutingSpec, Invalid>,
    /// Whether it asks for host routes. An error holds a value that is neither true nor false.
    pub host_routes: Result<bool, String>,
    /// The key of its [`NetworkEntry`].
    pub network: ObjectKey,
    pub grace: FinalizerGrace,
    /// When it was first seen to be deleting.
    pub deleting_since: Option<Time>,
    /// Whether any operator has written its status.
    pub has_status: bool,
    /// Whether that status says anything of workloads.
    pub has_had_pods: bool,
    pub timers: Timers,
    pub phase: Option<Phase>,
    /// When its status may change though nothing else does.
    pub wake: Option<Time>,
    #[serde(skip)]
    pub problems: Vec<Problem>,
}

impl Routing {
    /// The network that it asks to have created.
    pub fn network_spec(&self) -> Option<&NetworkSpec> {
        match &self.spec {
            Ok(RoutingSpec::Network(spec)) => Some(spec),
            Ok(RoutingSpec::Reference(_)) | Err(_) => None,
        }
    }

    pub fn is_reference(&self) -> bool {
        matches!(self.spec, Ok(RoutingSpec::Reference(_)))
    }
}

/// One name that a ClusterUserDefinedNetwork has or would have, and the routings that name it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct NetworkEntry {
    /// `None` if the network does not exist.
    pub stored: Option<ovn::Network>,
    pub routings: Vec<ObjectKey>,
    /// The one routing that the network belongs to. A routing that only refers to it never is.
    pub holder: Option<ObjectKey>,
    /// The routing for which the network has been wished, and with which subnets. The create may
    /// land at any time, so this stays until the network's owner confirms that it is withdrawn.
    pub promise: Option<(Uid, Vec<IpNet>)>,
    /// The routing that vanished within its [`FinalizerGrace`]. Its network is deleted too.
    pub abandoned_by: Option<Uid>,
    /// When the network disappeared, until it is back.
    pub vanished_at: Option<Time>,
    /// Set once it has opted in, or a routing has referred to it.
    pub reference: Option<Box<Reference>>,
    pub claim: Claim,
    /// The subnets under which the index has this entry.
    pub indexed: Vec<IpNet>,
    pub tally: Tally,
}

/// What is stored about a network that `spec.networkRef` names, or may name.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Reference {
    /// The key that its own RouteAdvertisements has or would have.
    pub advertisement: ObjectKey,
    /// The UID of the network for which that has been wished. The create may land at any time, so
    /// this stays until its owner confirms that it is withdrawn.
    pub promise: Option<Uid>,
    /// The namespace selector that the workload index has been told of.
    pub sent_selector: Option<Selector>,
}

/// When a routing was created, and its key to break a tie. The least is the oldest.
pub(super) type Seniority = (Time, ObjectKey);

/// The subnets that an entry keeps other networks from having.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Claim {
    #[default]
    None,
    /// By a routing that has no network yet. It yields to an older one.
    Soft(Seniority, Vec<IpNet>),
    /// By a network that exists, or is being created.
    Firm(Vec<IpNet>),
}

/// What an entry adds to the totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    /// The networks of ours that exist, or may.
    pub ours: usize,
    /// Those of them that a routing is keeping.
    pub kept: usize,
    /// The users' own networks that we advertise, or may.
    pub referenced: usize,
    /// Those of them that are Layer3.
    pub layer3: usize,
    /// The routes that both sorts take, or will.
    pub prefixes: usize,
    pub missing_routes: usize,
}

impl Tally {
    pub fn advertised(self) -> usize {
        self.ours + self.referenced
    }

    pub fn replace(&mut self, old: Self, new: Self) {
        self.ours = self.ours + new.ours - old.ours;
        self.kept = self.kept + new.kept - old.kept;
        self.referenced = self.referenced + new.referenced - old.referenced;
        self.layer3 = self.layer3 + new.layer3 - old.layer3;
        self.prefixes = self.prefixes + new.prefixes - old.prefixes;
        self.missing_routes = self.missing_routes + new.missing_routes - old.missing_routes;
    }
}

impl NetworkEntry {
    /// The routing that the stored network is annotated with.
    pub fn annotated_holder(&self) -> Option<&Uid> {
        self.stored.as_ref()?.holder.as_ref()
    }

    pub fn promised_to(&self) -> Option<&Uid> {
        self.promise.as_ref().map(|(uid, _)| uid)
    }

    pub fn is_abandoned(&self) -> bool {
        let is_ours = self.stored.as_ref().is_some_and(|stored| stored.ours);
        is_ours
            && self.abandoned_by.is_some()
            && self.annotated_holder() == self.abandoned_by.as_ref()
    }

    /// Whether there is no network here that is going to stay.
    pub fn is_vacant(&self) -> bool {
        self.stored.as_ref().is_none_or(|stored| stored.deleting) || self.is_abandoned()
    }

    /// Whether the network that exists is the one that the routing describes.
    pub fn matches(&self, routing: &Routing) -> bool {
        let (Some(stored), Some(spec)) = (&self.stored, routing.network_spec()) else {
            return false;
        };
        stored.is_adoptable() && same_subnets(&stored.subnets, &spec.subnets)
    }

    /// Whether the routing has passed its checks already, so that none can take its network away.
    pub fn is_granted_to(&self, routing: &Routing) -> bool {
        let uid = Some(&routing.lifecycle.uid);
        let is_advertised = self.stored.as_ref().is_some_and(|stored| stored.advertised);
        is_advertised || self.promised_to() == uid || self.annotated_holder() == uid
    }

    pub fn reference_promise(&self) -> Option<&Uid> {
        self.reference.as_ref()?.promise.as_ref()
    }

    /// Its tally, before the missing routes are counted. `referenced` is the network if a reference
    /// has it advertised.
    pub fn count(&self, is_kept: bool, referenced: Option<&ovn::Network>, routers: usize) -> Tally {
        let ours = self
            .stored
            .as_ref()
            .filter(|stored| stored.ours || (self.holder.is_some() && stored.advertised));
        let promised = self.promise.as_ref().map(|(_, subnets)| subnets.len());
        let routes = ours.or(referenced).map(|stored| routes_of(stored, routers));
        Tally {
            ours: usize::from(ours.is_some() || self.promise.is_some()),
            kept: usize::from(is_kept),
            referenced: usize::from(referenced.is_some()),
            layer3: usize::from(
                referenced.is_some_and(|stored| stored.topology == Topology::Layer3),
            ),
            prefixes: routes.or(promised).unwrap_or(0),
            missing_routes: 0,
        }
    }
}

/// How many routes a network takes. Each router announces its own part of a Layer3 subnet.
pub(super) fn routes_of(network: &ovn::Network, routers: usize) -> usize {
    match network.topology {
        Topology::Layer3 => network.subnets.len() * routers.max(1),
        Topology::Layer2 | Topology::Localnet | Topology::Unknown => network.subnets.len(),
    }
}

pub(super) fn same_subnets(a: &[IpNet], b: &[IpNet]) -> bool {
    let is_in_b = |subnet: &IpNet| b.iter().any(|other| other.trunc() == subnet.trunc());
    a.len() == b.len() && a.iter().all(is_in_b)
}
