//! Whether a node can go down without costing a packet, for `peerkeeper drained`.

use std::{collections::BTreeMap, fmt};

use ipnet::IpNet;

use super::{Inspection, inspect::is_host_prefix};
use crate::{
    api::DRAIN,
    cloud::Route,
    cluster::NodeName,
    operator::config::{Overview, Paths, RouterNode},
    status::Cause,
    text::few,
};

#[derive(Debug, PartialEq)]
pub enum Drained {
    Yes,
    No(Vec<Obstacle>),
    /// With a sentence that says why.
    CannotTell(&'static str),
}

#[derive(Debug, PartialEq)]
pub enum Obstacle {
    StillAnnounces(Vec<IpNet>),
    NotCarried(Vec<IpNet>),
    NotInstalled(Vec<IpNet>),
    NotMarked,
    OptedOut,
    /// What the operator waits for.
    Operator(Cause),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StillAnnounces(prefixes) => {
                write!(f, "It still announces {}.", few(prefixes, ", "))
            }
            Self::NotCarried(prefixes) => {
                write!(f, "No other node carries {}.", few(prefixes, ", "))
            }
            Self::NotInstalled(prefixes) => {
                write!(f, "No route table has {} yet.", few(prefixes, ", "))
            }
            Self::NotMarked => write!(
                f,
                "Nothing asks for it to be drained. Annotate it {DRAIN}=true, or cordon it unless it has {DRAIN}=false."
            ),
            Self::Operator(cause) => cause.fmt(f),
            Self::OptedOut => write!(
                f,
                "The configuration has {DRAIN}=false, so no node is drained."
            ),
        }
    }
}

impl Inspection {
    pub fn drained(&self, node: &NodeName) -> Drained {
        if self.peering.phase.is_none() {
            return Drained::CannotTell("There is no configuration named cluster.");
        }
        let Some(paths) = &self.paths else {
            return Drained::CannotTell("Neither the cloud nor FRRNodeState shows the routes.");
        };
        let subnets = self.networks.iter().flat_map(|network| &network.subnets);
        let not_installed = subnets
            .filter(|(_, route)| *route == Some(Route::Learned))
            .map(|(subnet, _)| *subnet);
        verdict(node, &self.peering, paths, not_installed.collect())
    }
}

fn verdict(
    node: &NodeName,
    peering: &Overview,
    paths: &BTreeMap<IpNet, Paths>,
    not_installed: Vec<IpNet>,
) -> Drained {
    if paths.values().any(|paths| paths.unknown.contains(node)) {
        return Drained::CannotTell(
            "No cloud shows its routes, and its FRRNodeState is missing or from before it stopped being Ready.",
        );
    }
    let (mut announced, mut not_carried) = (Vec::new(), Vec::new());
    for (prefix, paths) in paths {
        if paths.announcers.contains(node) || paths.doubtful.contains(node) {
            announced.push(*prefix);
        }
        // The subnet's route takes over from a host route.
        if !is_host_prefix(prefix) && paths.announcers.iter().all(|announcer| announcer == node) {
            not_carried.push(*prefix);
        }
    }
    let router = peering.routers.iter().find(|router| router.name == *node);
    // A network that is broken anyway must not hold up the reboot of every other node.
    if router.is_none() && announced.is_empty() {
        return Drained::Yes;
    }

    let mut obstacles = Vec::new();
    if !announced.is_empty() {
        obstacles.push(Obstacle::StillAnnounces(announced));
        if peering.opts_out_of_draining {
            obstacles.push(Obstacle::OptedOut);
        } else if router.is_some_and(|router| router.node.drain_mark.is_none()) {
            obstacles.push(Obstacle::NotMarked);
        }
        obstacles.extend(
            router
                .and_then(RouterNode::drain_obstacle)
                .map(Obstacle::Operator),
        );
    }
    if !not_carried.is_empty() {
        obstacles.push(Obstacle::NotCarried(not_carried));
    }
    if !not_installed.is_empty() {
        obstacles.push(Obstacle::NotInstalled(not_installed));
    }
    if obstacles.is_empty() {
        Drained::Yes
    } else {
        Drained::No(obstacles)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::cluster::{DrainMark, Node};

    fn cordoned() -> Node {
        Node {
            drain_mark: Some(DrainMark::Cordoned),
            ..Node::default()
        }
    }

    fn prefix() -> IpNet {
        "10.100.0.0/16".parse().unwrap()
    }

    fn verdict_on_a(announcers: &[&str], doubtful: &[&str]) -> Drained {
        let names = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        let paths = Paths {
            announcers: names(announcers),
            doubtful: names(doubtful),
            unknown: Vec::new(),
        };
        let peering = Overview {
            routers: vec![RouterNode::new(&"a".into(), &Arc::new(cordoned()))],
            ..Overview::default()
        };
        verdict(
            &"a".into(),
            &peering,
            &[(prefix(), paths)].into(),
            Vec::new(),
        )
    }

    #[test]
    fn a_node_is_drained_once_no_route_leads_to_it_and_another_carries_each() {
        assert_eq!(verdict_on_a(&["b"], &[]), Drained::Yes);
        let still_announces = Drained::No(vec![Obstacle::StillAnnounces(vec![prefix()])]);
        assert_eq!(verdict_on_a(&["a", "b"], &[]), still_announces);
        assert_eq!(verdict_on_a(&["b"], &["a"]), still_announces);
    }

    #[test]
    fn a_network_that_nobody_carries_is_no_concern_of_a_node_that_is_no_router() {
        let paths = [(prefix(), Paths::default())].into();
        assert_eq!(
            verdict(&"worker".into(), &Overview::default(), &paths, Vec::new()),
            Drained::Yes
        );
    }

    #[test]
    fn a_node_in_doubt_carries_nothing() {
        let not_carried = Drained::No(vec![Obstacle::NotCarried(vec![prefix()])]);
        assert_eq!(verdict_on_a(&[], &["b"]), not_carried);
    }
}
