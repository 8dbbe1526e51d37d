//! What the command line shows of the peering.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ipnet::IpNet;

use super::{
    observed::Observed,
    router_node::{ExpectedSession, RouterNode, Routers},
    routers::RouteEvidence,
};
use crate::{
    api::{ConfigSpec, HOLD_TIME},
    bgp::{Liveness, Timer},
    cloud::{Peer, Provider},
    cluster::{Node, NodeName},
    object::ObjectKey,
    status::{Phase, Problem, Quota},
};

/// Without BFD, a longer hold time is worth a warning.
const LONGEST_QUICK_HOLD: Timer = Timer(30);

/// The last decision's view of the peering.
#[derive(Clone, Debug, Default)]
pub struct Overview {
    /// `None`: there is no configuration.
    pub phase: Option<Phase>,
    pub is_paused: bool,
    pub is_deleting: bool,
    pub has_cloud: bool,
    /// The cloud that is being read.
    pub provider: Option<Provider>,
    pub routers: Vec<RouterNode>,
    /// Whether the routers could not be worked out, as when the spec is invalid.
    pub lacks_routers: bool,
    pub problems: Vec<(ObjectKey, Problem)>,
    pub quotas: Vec<Quota>,
    pub risks: Vec<Risk>,
    pub opts_out_of_draining: bool,
}

/// A way in which a working configuration would lose traffic.
#[derive(Clone, Debug, PartialEq)]
pub enum Risk {
    SingleRouter(NodeName),
    /// There is no BFD, and this is the hold time.
    SlowFailover {
        hold: Timer,
        could_use_bfd: bool,
    },
}

impl Risk {
    pub fn remedy(&self) -> String {
        match self {
            Self::SingleRouter(_) => "Label a second router node.".into(),
            Self::SlowFailover {
                could_use_bfd: false,
                ..
            } => format!("Annotate the configuration {HOLD_TIME}=9s."),
            Self::SlowFailover { .. } => format!(
                "Set spec.bgp.livenessDetection to bfd, or annotate the configuration {HOLD_TIME}=9s."
            ),
        }
    }
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SingleRouter(node) => write!(
                f,
                "{node} is the only router node, so every network is unreachable while it is down or takes new BGP settings"
            ),
            Self::SlowFailover { hold, .. } => write!(
                f,
                "without BFD, a router node that dies silently keeps its routes for up to the hold time of {hold}, and that traffic is lost"
            ),
        }
    }
}

pub(super) fn risks(observed: &Observed, spec: &ConfigSpec, routers: &Routers) -> Vec<Risk> {
    let mut risks = Vec::new();
    let mut peering = routers
        .nodes
        .iter()
        .filter(|router| !router.sessions.is_empty());
    if let (Some(only), None) = (peering.next(), peering.next()) {
        risks.push(Risk::SingleRouter(only.name.clone()));
    }
    let hold_time = observed.hold_time();
    if spec.liveness_in_effect() != Liveness::Bfd && hold_time > LONGEST_QUICK_HOLD {
        let could_use_bfd = spec.capabilities().is_none_or(|cloud| cloud.has_bfd);
        risks.push(Risk::SlowFailover {
            hold: hold_time,
            could_use_bfd,
        });
    }
    risks
}

/// The nodes that a prefix leads to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Paths {
    /// They are seen to announce it, and are in service.
    pub announcers: Vec<NodeName>,
    /// They may draw its traffic, and cannot be relied on to carry it.
    pub doubtful: Vec<NodeName>,
    /// Nothing shows whether they announce it, since their FRRNodeState is missing or out of date.
    pub unknown: Vec<NodeName>,
}

/// It leaves out the subnets that no node announces and none is meant to.
pub(super) fn paths(
    observed: &Observed,
    routers: &[RouterNode],
    subnets: &BTreeSet<IpNet>,
) -> Option<BTreeMap<IpNet, Paths>> {
    let expected = observed.routings.prefixes.as_ref()?;
    let evidence = RouteEvidence::of(observed, observed.cloud.scope().is_some());
    let is_visible = match evidence {
        RouteEvidence::NotRead => false,
        RouteEvidence::None => subnets.is_empty() || !observed.facts.running.is_empty(),
        RouteEvidence::Cloud(..) | RouteEvidence::Running(_) => true,
    };
    if !is_visible {
        return None;
    }

    let mut paths: BTreeMap<IpNet, Paths> = expected
        .iter()
        .map(|prefix| (*prefix, Paths::default()))
        .collect();
    for (name, node) in &observed.facts.nodes {
        let router = routers.iter().find(|router| router.name == *name);
        let peers = peers_of(observed, node);
        for &prefix in subnets {
            let announces = match (&evidence, observed.facts.running.get(name)) {
                (RouteEvidence::Cloud(announcements, _), _) => Some(
                    peers
                        .iter()
                        .any(|peer| announcements.has(&peer.id, &prefix)),
                ),
                (_, Some(running)) if !running.announces(&prefix) => Some(false),
                (_, Some(_)) => (!node.not_ready).then_some(true),
                (_, None) => router.is_none().then_some(false),
            };
            if announces == Some(false) {
                continue;
            }
            let paths = paths.entry(prefix).or_default();
            let list = match router {
                _ if announces.is_none() => &mut paths.unknown,
                Some(router) if can_carry(router, &prefix) => &mut paths.announcers,
                Some(_) | None => &mut paths.doubtful,
            };
            list.push(name.clone());
        }
    }
    Some(paths)
}

fn can_carry(router: &RouterNode, prefix: &IpNet) -> bool {
    let is_usable = |session: &ExpectedSession| {
        session.up != Some(false) && session.neighbor.is_ipv4() == prefix.addr().is_ipv4()
    };
    !router.is_out_of_service && router.sessions.iter().any(is_usable)
}

fn peers_of<'a>(observed: &Observed<'a>, node: &Node) -> Vec<&'a Peer> {
    let writers = observed.cloud.writers.values();
    writers
        .flat_map(|writer| &writer.report.peers)
        .filter(|peer| node.addresses.contains(&peer.address))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::config::samples::{Cluster, cloud_spec, router, routers};

    #[test]
    fn one_router_and_a_long_hold_time_without_bfd_are_risks() {
        let mut cluster = Cluster::new();
        let one = routers(vec![router(1, "a", &[true]), router(2, "a", &[])]);
        assert_eq!(
            risks(&cluster.observed(), &cloud_spec(), &one),
            [
                Risk::SingleRouter("node-1".into()),
                Risk::SlowFailover {
                    hold: Timer::DEFAULT_HOLD,
                    could_use_bfd: true
                }
            ]
        );

        let two = routers(vec![router(1, "a", &[true]), router(2, "a", &[true])]);
        let with_bfd = ConfigSpec {
            liveness: Liveness::Bfd,
            ..cloud_spec()
        };
        assert_eq!(risks(&cluster.observed(), &with_bfd, &two), []);
        cluster.memory.hold_time = Some(Timer(9));
        assert_eq!(risks(&cluster.observed(), &cloud_spec(), &two), []);
    }
}
