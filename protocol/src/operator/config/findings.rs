//! What the configuration's conditions say of nodes, peers and sessions.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use super::{
    cloud::Cloud,
    observations::Observations,
    rollout::Evidence,
    roster::{Link, Member},
};
use crate::{
    bgp::Liveness,
    cloud::{EndpointId, Failure, Peer, PeerOptions, State, Tenure},
    cluster::{self, NodeName},
    operator::{endpoint::Orders, forwarding::Check, resource::unread},
    runtime::Availability,
    status::{Cause, Finding, Reason, Unserved},
};

/// The cause, if anything is to be named in it.
pub(super) fn naming<T>(
    items: impl IntoIterator<Item = T>,
    cause: impl FnOnce(Vec<T>) -> Cause,
) -> Option<Cause> {
    Some(items.into_iter().collect::<Vec<_>>())
        .filter(|items| !items.is_empty())
        .map(cause)
}

pub(super) fn frr_running(seen: &Observations, unmanaged: bool) -> Finding {
    match seen.availability(&cluster::FRR_PODS) {
        _ if !seen.running_pods.is_empty() => Cause::Fine(Reason::Ready).into(),
        Availability::Unknown => Finding::Unknown(Cause::Unread("the frr-k8s pods", None)),
        Availability::Failing(why) => Cause::PodsUnreadable(why.clone()).into(),
        Availability::Forbidden => {
            Cause::PodsUnreadable("the operator's RBAC does not allow it.".into()).into()
        }
        Availability::Missing | Availability::Listed => Cause::NoFrrPod { unmanaged }.into(),
    }
}

pub(super) fn discovered(cloud: &Cloud) -> Finding {
    match (
        cloud.view().and_then(|view| view.topology.failure.clone()),
        cloud.topology(),
    ) {
        (Some(failure), _) => Cause::Discovery(failure).into(),
        (None, Some(topology)) => Finding::or_fine(
            naming(topology.missing.clone(), Cause::ServersMissing)
                .into_iter()
                .collect(),
            Reason::Discovered,
        ),
        (None, None) => Finding::Unknown(Cause::Unread("the route servers", None)),
    }
}

/// `forwarders`: nodes that need their check off and no peers. `complete`: all that can disqualify a node has been read.
pub(super) fn inventory(
    members: &[Member],
    forwarders: &[Member],
    complete: bool,
    declared: bool,
) -> Finding {
    let unserved = members
        .iter()
        .chain(forwarders)
        .filter_map(|member| Some((member.name.clone(), member.unserved.clone()?)));
    let unserved: BTreeMap<NodeName, Unserved> = unserved.collect();
    let ungrouped = || {
        members
            .iter()
            .filter(|member| declared && member.links.is_empty())
    };
    match naming(unserved, Cause::Unserved) {
        _ if ungrouped().count() == members.len() => Cause::NoRouterNodes.into(),
        _ if !complete && members.iter().all(|member| member.unserved.is_none()) => {
            Finding::Unknown(Cause::Unread("the router nodes' zones and instances", None))
        }
        Some(cause) => cause.into(),
        None => Finding::or_fine(
            naming(
                ungrouped().map(|member| member.name.clone()),
                Cause::Ungrouped,
            )
            .into_iter()
            .collect(),
            Reason::Complete,
        ),
    }
}

fn is_outdated(peer: &Peer, wanted: Option<PeerOptions>) -> bool {
    peer.options
        .zip(wanted)
        .is_some_and(|(options, wanted)| options != wanted)
}

/// Calls that fail, each with whom it concerns.
pub(super) fn cloud_failures(cloud: &Cloud, members: &[&Member]) -> Vec<Cause> {
    let mut failures: BTreeMap<Failure, BTreeSet<String>> = BTreeMap::new();
    let reads = cloud
        .view()
        .into_iter()
        .flat_map(|view| view.peers_failure.iter().chain(&view.instances_failure));
    failures.extend(reads.map(|failure| (failure.clone(), BTreeSet::new())));
    let name = |address: &Ipv4Addr| {
        members
            .iter()
            .find(|member| member.address == Some(*address))
            .map_or(address.to_string(), |member| member.name.to_string())
    };
    for (address, failure) in cloud
        .endpoints
        .values()
        .flat_map(|delegate| &delegate.report.failures)
    {
        failures
            .entry(failure.clone())
            .or_default()
            .insert(name(address));
    }
    for member in members {
        if let Some(Check::Stuck(failure)) = &member.check {
            failures
                .entry(failure.clone())
                .or_default()
                .insert(member.name.to_string());
        }
    }
    failures
        .into_iter()
        .map(|(failure, subjects)| Cause::Cloud(failure, subjects.into_iter().collect()))
        .collect()
}

/// How the peers and checks differ from the spec.
pub(super) fn peer_causes(
    cloud: &Cloud,
    members: &[Member],
    forwarders: &[Member],
    wanted: PeerOptions,
    orders: &BTreeMap<EndpointId, Orders>,
) -> Vec<Cause> {
    let with = |test: &dyn Fn(&Member, &Link) -> bool| {
        members
            .iter()
            .filter(|member| member.wanted_links().any(|link| test(member, link)))
            .map(|member| member.name.clone())
            .collect::<Vec<_>>()
    };
    let has_failed = |member: &Member, link: &Link| {
        let mut here = link
            .endpoint
            .iter()
            .flat_map(|id| cloud.peers(id))
            .filter(|peer| Some(peer.address) == member.address);
        link.peer.is_none() && here.any(|peer| peer.state == State::Failed && peer.tenure.is_ours())
    };
    let is_pending = |link: &Link| {
        link.peer.as_ref().is_none_or(|peer| {
            peer.state == State::Pending
                || matches!(peer.tenure, Tenure::Untagged | Tenure::Inherited)
        })
    };
    let contested = members.iter().flat_map(|member| {
        member
            .wanted_links()
            .filter_map(|link| match link.peer.as_ref()? {
                Peer {
                    id,
                    tenure: Tenure::Foreign(tag),
                    ..
                } => Some((member.name.clone(), id.clone(), crate::text::clip(tag, 100))),
                _ => None,
            })
    });
    let checks_on = members.iter().chain(forwarders).filter(|member| {
        member.unserved.is_none() && matches!(member.check, Some(Check::On | Check::TurnedOff))
    });
    let unwanted = |(id, peer): &(&EndpointId, &Peer)| {
        peer.state.is_alive()
            && orders.get(*id).is_some_and(|orders| {
                !orders.seats.contains_key(&peer.address) && orders.prune.covers(peer.address)
            })
    };
    let outgoing = members
        .iter()
        .filter(|member| member.links.iter().any(|link| link.outgoing))
        .filter_map(|member| member.address);
    let removing: BTreeSet<Ipv4Addr> = cloud
        .ours()
        .filter(unwanted)
        .map(|(_, peer)| peer.address)
        .chain(outgoing)
        .collect();
    let causes = [
        naming(contested, Cause::Contested),
        naming(with(&has_failed), Cause::PeersFailed),
        naming(
            with(&|_, link| {
                link.peer
                    .as_ref()
                    .is_some_and(|peer| peer.tenure.is_ours() && is_outdated(peer, Some(wanted)))
            }),
            Cause::Replacing,
        ),
        naming(with(&|_, link| is_pending(link)), Cause::PeersPending),
        naming(checks_on.map(|member| member.name.clone()), Cause::ChecksOn),
        naming(removing, Cause::Removing),
    ];
    causes.into_iter().flatten().collect()
}

/// `options` gives what a node's peers should be like by now.
pub(super) fn sessions(
    members: &[Member],
    evidence: Evidence,
    (liveness, reloading): (Liveness, bool),
    options: impl Fn(&Member) -> Option<PeerOptions>,
    seen: &Observations,
) -> Finding {
    match evidence {
        Evidence::Unknown => {
            return Finding::Unknown(unread("the sessions", seen.availability(&cluster::NODES)));
        }
        Evidence::NoSource => return Cause::NoSessionSource.into(),
        _ if members
            .iter()
            .all(|member| member.wanted_links().next().is_none()) =>
        {
            return Cause::NoSessionExpected.into();
        }
        _ => {}
    }
    let (mut down, mut awaited) = (Vec::new(), Vec::new());
    for member in members {
        for link in member.wanted_links().filter(|link| link.up != Some(true)) {
            let should_work = match &link.peer {
                Some(peer) => peer.state == State::Available && !is_outdated(peer, options(member)),
                None => link.endpoint.is_none() && link.up.is_some(),
            };
            if should_work { &mut down } else { &mut awaited }
                .push((member.name.clone(), link.neighbor));
        }
    }
    let causes = [
        naming(down, |down| Cause::SessionsDown {
            down,
            liveness,
            reloading,
        }),
        naming(awaited, Cause::SessionsAwaited),
    ];
    Finding::or_fine(causes.into_iter().flatten().collect(), Reason::Established)
}
