//! What is stored about each routing and each network.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Time,
    api::{Invalid, NetworkSpec},
    cluster::{CUDNS, ovn},
    object::{ObjectKey, Uid},
    operator::{finalizer_grace::FinalizerGrace, resource::Lifecycle},
    status::{Phase, Problem, Timers},
};

/// The ClusterUserDefinedNetwork for a routing's `spec.network.name`.
pub(super) fn network_key(name: &str) -> ObjectKey {
    CUDNS.key(&format!("{}{name}", ovn::NETWORK_PREFIX))
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Routing {
    pub lifecycle: Lifecycle,
    pub spec: Result<NetworkSpec, Invalid>,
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

/// One name that a ClusterUserDefinedNetwork has or would have, and the routings that name it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct NetworkEntry {
    /// `None` if the network does not exist.
    pub stored: Option<ovn::Network>,
    pub routings: Vec<ObjectKey>,
    /// The one routing that the network belongs to.
    pub holder: Option<ObjectKey>,
    /// The routing for which the network has been wished, and with which subnets. The create may
    /// land at any time, so this stays until the network's owner confirms that it is withdrawn.
    pub promise: Option<(Uid, Vec<IpNet>)>,
    /// The routing that vanished within its [`FinalizerGrace`]. Its network is deleted too.
    pub abandoned_by: Option<Uid>,
    /// When the network disappeared, until it is back.
    pub vanished_at: Option<Time>,
    pub claim: Claim,
    /// The subnets under which the index has this entry.
    pub indexed: Vec<IpNet>,
    pub tally: Tally,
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
    pub prefixes: usize,
    pub missing_routes: usize,
}

impl Tally {
    pub fn replace(&mut self, old: Self, new: Self) {
        self.ours = self.ours + new.ours - old.ours;
        self.kept = self.kept + new.kept - old.kept;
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
        let (Some(stored), Ok(spec)) = (&self.stored, &routing.spec) else {
            return false;
        };
        stored.adoptable && same_subnets(&stored.subnets, &spec.subnets)
    }

    /// Whether the routing has passed its checks already, so that none can take its network away.
    pub fn is_granted_to(&self, routing: &Routing) -> bool {
        let uid = Some(&routing.lifecycle.uid);
        let is_advertised = self.stored.as_ref().is_some_and(|stored| stored.advertised);
        is_advertised || self.promised_to() == uid || self.annotated_holder() == uid
    }

    /// Its tally, before the missing routes are counted.
    pub fn count(&self, is_kept: bool) -> Tally {
        let ours = self
            .stored
            .as_ref()
            .filter(|stored| stored.ours || (self.holder.is_some() && stored.advertised));
        Tally {
            ours: usize::from(ours.is_some() || self.promise.is_some()),
            kept: usize::from(is_kept),
            prefixes: ours.map_or(0, |stored| stored.subnets.len()),
            missing_routes: 0,
        }
    }
}

pub(super) fn same_subnets(a: &[IpNet], b: &[IpNet]) -> bool {
    let is_in_b = |subnet: &IpNet| b.iter().any(|other| other.trunc() == subnet.trunc());
    a.len() == b.len() && a.iter().all(is_in_b)
}
