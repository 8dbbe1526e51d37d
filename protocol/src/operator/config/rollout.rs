//! Changes that drop sessions, a few at a time.
//!
//! Each step is worked out from what is observed, so a rollout resumes after a restart, stops where it does not come
//! up, and is undone by undoing the edit.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    groups::{Memory, Planned},
    roster::{Link, Member},
};
use crate::{
    Time,
    bgp::{Asn, Liveness},
    cloud::{Peer, PeerId, PeerOptions},
    labels::selects,
    status::Cause,
};

/// BGPSessionState does not say under which ASN a session is up. frr-k8s refreshes it when a node's configuration
/// changes, so it is believed only this long afterwards.
const SESSION_STATE_LAG: Duration = Duration::from_secs(10);

/// What the members' links rest on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Evidence {
    Unknown,
    /// EC2's listing. `current`: it began after our last change, and the endpoints have taken in all orders.
    Listing {
        current: bool,
    },
    SessionStates,
    /// Nothing reports on sessions, and nothing will.
    NoSource,
}

pub(super) struct Rollout<'a> {
    pub members: &'a [Member],
    pub evidence: Evidence,
    /// Peers that may be deleted at any moment.
    pub doomed: &'a BTreeSet<PeerId>,
}

#[derive(Default)]
pub(super) struct AsnProgress {
    pub cause: Option<Cause>,
    pub wake: Option<Time>,
}

impl Rollout<'_> {
    fn is_up(&self, link: &Link, asn: Asn) -> bool {
        let usable = |peer: &Peer| {
            peer.options.is_none_or(|options| options.asn == asn) && !self.doomed.contains(&peer.id)
        };
        self.evidence == Evidence::NoSource
            || (link.up == Some(true) && link.peer.as_ref().is_none_or(usable))
    }

    /// Whether there is no session to lose by changing the group.
    pub fn is_dead(&self, group: &Planned, asn: Asn) -> bool {
        let mut links = group.members(self.members).flat_map(|member| &member.links);
        match self.evidence {
            Evidence::Unknown => false,
            Evidence::Listing { .. } if group.members(self.members).any(Member::is_in_doubt) => {
                false
            }
            // However old the listing, a session needs a peer of the same ASN.
            Evidence::Listing { current: false } => links.all(|link| {
                link.peer
                    .as_ref()
                    .is_none_or(|peer| peer.options.is_some_and(|options| options.asn != asn))
            }),
            _ => !links.any(|link| self.is_up(link, asn)),
        }
    }

    pub fn is_established(&self, group: &Planned) -> bool {
        let asn = group.wanted.asn;
        let members = || group.members(self.members);
        let works = |member: &Member| {
            group.stored_asn == Some(asn) && member.links.iter().any(|link| self.is_up(link, asn))
        };
        // A quota that refuses every node would do the same to the next zone.
        let has_room_for_some = members().any(works);
        let is_awaited = |member: &Member, link: &Link| {
            member.can_mend(link) && !(link.over_quota && has_room_for_some)
        };
        members()
            .filter(|member| member.links.iter().any(|link| is_awaited(member, link)))
            .all(works)
    }

    /// Sets each group's ASN: the new one if it is the group's turn, else the one that it has.
    pub fn advance_asn(
        &self,
        groups: &mut [Planned],
        memory: &BTreeMap<String, Memory>,
        target: Asn,
        now: Time,
    ) -> AsnProgress {
        let remembered = |group: &Planned| memory.get(&group.name).cloned().unwrap_or_default();
        for group in groups.iter_mut() {
            let moves = |asn| {
                !group.held && (remembered(group).asn == Some(target) || self.is_dead(group, asn))
            };
            group.wanted.asn = group
                .stored_asn
                .filter(|asn| !moves(*asn))
                .unwrap_or(target);
        }
        let waiting = |groups: &[Planned]| {
            groups
                .iter()
                .position(|group| group.wanted.asn != target && !group.held)
        };
        let Some(next) = waiting(groups) else {
            return AsnProgress::default();
        };

        let moved = || {
            groups
                .iter()
                .filter(|group| group.wanted.asn == target && !group.held)
        };
        let believed_at = moved()
            .map(|group| remembered(group).changed + SESSION_STATE_LAG)
            .max()
            .unwrap_or_default();
        let (trusted, wake) = match self.evidence {
            Evidence::Unknown => (false, None),
            Evidence::Listing { current } => (current, None),
            Evidence::SessionStates | Evidence::NoSource => (
                believed_at <= now,
                (believed_at > now).then_some(believed_at),
            ),
        };
        if trusted && moved().all(|group| self.is_established(group)) {
            groups[next].wanted.asn = target;
        }
        // A node has one ASN, so groups that share a node go together.
        while let Some(joining) = groups.iter().position(|group| {
            let shared = |member: &Member| {
                groups.iter().any(|other| {
                    other.wanted.asn == target
                        && selects(&other.wanted.selector, &member.node.labels)
                })
            };
            group.wanted.asn != target && !group.held && group.members(self.members).any(shared)
        }) {
            groups[joining].wanted.asn = target;
        }

        let label = |group: &Planned| {
            group
                .zone
                .as_ref()
                .map_or(group.name.clone(), ToString::to_string)
        };
        let (moved, rest): (Vec<_>, Vec<_>) = groups
            .iter()
            .filter(|group| !group.held)
            .partition(|group| group.wanted.asn == target);
        let behind = moved
            .into_iter()
            .filter(|group| !self.is_established(group))
            .map(label)
            .collect();
        let cause = (!rest.is_empty()).then(|| Cause::Rollout {
            asn: target,
            waiting: rest.into_iter().map(label).collect(),
            behind,
        });
        AsnProgress { cause, wake }
    }

    /// The peers whose turn it is to be replaced. `ready` gives a node's wanted options once its FRR has them.
    pub fn replacements(
        &self,
        ready: impl Fn(&Member) -> Option<PeerOptions>,
        liveness: Liveness,
    ) -> BTreeSet<PeerId> {
        let current = self.evidence == Evidence::Listing { current: true };
        let mut chosen = BTreeSet::new();
        let mut last_sessions = Vec::new();
        let mut one_is_cut_off = false;
        for member in self.members {
            let links: Vec<&Link> = member
                .wanted_links()
                .filter(|link| member.can_mend(link))
                .collect();
            // A link that has been started on, and has not come up.
            let in_flux = |link: &&Link| {
                link.up != Some(true)
                    && link.peer.as_ref().is_none_or(|peer| {
                        peer.options
                            .is_none_or(|options| options.liveness == liveness)
                    })
            };
            // That holds for a link over the quota too: the next node might not get its peer back either.
            one_is_cut_off |= links.len() == 1 && links.iter().any(in_flux);
            let Some(wanted) = ready(member) else {
                continue;
            };

            let ours = links
                .iter()
                .filter_map(|link| link.peer.as_ref())
                .filter(|peer| peer.tenure.is_ours());
            let mut working = Vec::new();
            for (peer, options) in ours
                .filter_map(|peer| Some((peer, peer.options.filter(|options| *options != wanted)?)))
            {
                if options.asn != wanted.asn
                    || (current && !peer.is_up())
                    || (!current && self.doomed.contains(&peer.id))
                {
                    chosen.insert(peer.id.clone());
                } else if current {
                    working.push(peer);
                }
            }
            let Some(next) = working
                .iter()
                .min_by_key(|peer| !self.doomed.contains(&peer.id))
            else {
                continue;
            };
            if links.len() == 1 {
                last_sessions.push((member, next.id.clone()));
            } else if links.iter().all(|link| {
                link.up == Some(true)
                    && link
                        .peer
                        .as_ref()
                        .is_some_and(|peer| !chosen.contains(&peer.id))
            }) {
                chosen.insert(next.id.clone());
            }
        }

        let replacing_one = self.members.iter().any(|member| {
            member.links.len() == 1
                && member.links[0]
                    .peer
                    .as_ref()
                    .is_some_and(|peer| chosen.contains(&peer.id))
        });
        if let Some((member, peer)) = last_sessions
            .into_iter()
            .min_by_key(|(_, peer)| !self.doomed.contains(peer))
        {
            let others = || {
                self.members
                    .iter()
                    .filter(|other| other.name != member.name)
            };
            let alone = !others().any(|other| other.links.iter().any(|link| other.can_mend(link)));
            let covered = others().flat_map(|other| &other.links).any(|link| {
                link.up == Some(true)
                    && link
                        .peer
                        .as_ref()
                        .is_none_or(|peer| !chosen.contains(&peer.id))
            });
            if alone || (covered && !one_is_cut_off && !replacing_one) {
                chosen.insert(peer);
            }
        }
        chosen
    }
}
