//! The rules that every single write is held to.

use std::{net::Ipv4Addr, time::Duration};

use peerkeeper_protocol::{
    Time,
    api::{ORPHAN, REGION, ROUTING_UID},
    cloud::{
        PeerOptions, State,
        aws::{PeerRow, Write},
    },
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Metadata, frr},
    model::World,
    object::{Object, ObjectKey, Uid},
};

use super::Referee;
use crate::oracle::{self, Seat};

/// How far behind the world the operator may be while its watches work: their lag, and a call that hangs.
const LAG: Duration = Duration::from_secs(30);

/// What an edit may cost.
#[derive(Debug)]
pub enum Allowance {
    Nothing,
    /// One node at a time, and only one that has a single endpoint.
    OneLoneNode,
    OneZone,
}

impl Referee {
    /// Whether the operator must have seen, by now, what was so from `since` on.
    fn must_know(&self, since: Time, now: Time) -> bool {
        let seeing_since = if now < self.blind.1 + LAG {
            self.blind.0
        } else {
            now
        };
        since + LAG < seeing_since
    }

    pub(super) fn judge_delete(&mut self, world: &World, key: &ObjectKey, held: &Object) {
        let (api, now) = (self.api, world.now);
        self.require(
            !key.name().contains("stranger") && !key.name().starts_with("ovnk-"),
            format_args!("{key} is someone else's, and was deleted"),
        );
        if key.kind() == CUDNS.kind {
            let holder = Metadata::of(held)
                .annotations
                .get(ROUTING_UID)
                .map(|uid| Uid::from(uid.as_str()));
            let never_was = |uid: &Uid| {
                self.restored && world.api.objects.values().all(|object| object.uid != *uid)
            };
            self.require(
                holder.is_some_and(|uid| self.deleted_routings.contains(&uid) || never_was(&uid)),
                format_args!("{key} was deleted, though its routing was not"),
            );
        } else if key.kind() == ADVERTISEMENTS.kind {
            let needed = oracle::labelled(world, CUDNS.kind, api)
                .any(|(_, network)| self.must_know(network.created, now));
            self.require(
                !needed || self.restored,
                format_args!("{key} was deleted from under a network"),
            );
        } else if let Some((config, spec)) =
            oracle::config(world, api).filter(|_| key.kind() == FRR_CONFIGURATIONS.kind)
        {
            let stored = frr::Stored::read(held).router;
            let serves = |(endpoint, _): &Seat| {
                world.ec2.endpoints[endpoint]
                    .address
                    .is_some_and(|address| {
                        stored
                            .neighbors
                            .iter()
                            .any(|neighbor| neighbor.address == address)
                    })
            };
            let as_wanted =
                stored.asn == Some(spec.local_asn) && self.wanted_since.keys().any(serves);
            self.require(
                config.deleting || !as_wanted || !self.must_know(self.plan_changed, now),
                format_args!("{key} is wanted, and was deleted"),
            );
        }
    }

    pub(super) fn judge_release(&mut self, world: &World, key: &ObjectKey, held: &Object) {
        let api = self.api;
        if !held.deleting || Metadata::of(held).is_set(ORPHAN) || self.restored {
            return;
        }
        if *key == oracle::config_key(api) {
            // A peer that was left lying about is ours to find only if we were ever pointed at its region.
            let content = held.content.as_str();
            let pointed = content.contains(REGION)
                || (content.contains("region") && self.must_know(self.plan_changed, world.now));
            let findable = |peer: &&PeerRow| {
                oracle::is_ours(peer, api) && (pointed || peer.id.as_str().starts_with("rsp-new"))
            };
            let peer = world.ec2.live_peers().find(findable);
            // A create that was forgotten while spec.aws was being removed stays forgotten.
            let once_forgetful = self.forgetful_until > Time::default();
            let forgotten = world.now < self.forgetful_until || (once_forgetful && !pointed);
            self.require(
                peer.is_none() || forgotten,
                format_args!("the finalizer went before {peer:?}"),
            );
            let object = oracle::labelled(world, FRR_CONFIGURATIONS.kind, api)
                .next()
                .map(|(key, _)| key);
            self.require(
                object.is_none(),
                format_args!("the finalizer went before {object:?}"),
            );
        } else {
            let network = oracle::labelled(world, CUDNS.kind, api).find(|(_, network)| {
                network
                    .content
                    .as_str()
                    .contains(&format!("\"{}\"", held.uid))
            });
            self.require(
                network.is_none(),
                format_args!("the finalizer of {key} went before its network"),
            );
        }
    }

    pub(super) fn judge_cloud_write(&mut self, world: &World, write: &Write) {
        let (api, now) = (self.api, world.now);
        match write {
            Write::CreatePeer {
                endpoint, address, ..
            } => {
                // A node that has just taken over an address may get the peer that was meant for the last one.
                let here = || {
                    self.homes
                        .iter()
                        .filter(|(_, home)| home.address == *address)
                };
                let unready = here().find(|(key, home)| {
                    let instance = oracle::instance_of(key);
                    world.ec2.instances.contains_key(&instance)
                        && !self.checks_once_off.contains(&instance)
                        && (here().count() == 1 || self.must_know(home.joined, now))
                });
                let unready = unready.map(|(key, _)| key.clone());
                self.require(
                    unready.is_none(),
                    format_args!("a peer came before the SourceDestCheck of {unready:?}"),
                );
                let twin = world.ec2.live_peers().find(|peer| {
                    (&peer.endpoint, peer.address) == (endpoint, *address)
                        && peer.id.as_str().starts_with("rsp-new")
                });
                self.require(
                    twin.is_none() || now < self.forgetful_until,
                    format_args!("a second peer was created beside {twin:?}"),
                );
            }
            Write::DeletePeer { peer, .. } => {
                let Some(peer) = world.ec2.peers.get(peer).map(|peer| &peer.row) else {
                    return;
                };
                self.require(
                    oracle::is_ours(peer, api),
                    format_args!("{peer:?} is not ours, and was deleted"),
                );
                let wanted = self
                    .wanted_since
                    .get(&(peer.endpoint.clone(), peer.address))
                    .is_some_and(|since| self.must_know(*since, now));
                let spec = oracle::config(world, api).filter(|(config, _)| {
                    !config.deleting && self.must_know(self.plan_changed, now)
                });
                let right = spec.is_some_and(|(_, spec)| {
                    peer.options
                        == Some(PeerOptions {
                            asn: spec.local_asn,
                            liveness: spec.liveness,
                        })
                });
                // A twin that has only just gone may still have been listed.
                let has_twin = world.ec2.peers.values().any(|other| {
                    (&other.row.endpoint, other.row.address) == (&peer.endpoint, peer.address)
                        && other.row.id != peer.id
                        && (other.row.state.is_alive()
                            || !self.must_know(other.settles_at + Duration::from_secs(60), now))
                });
                self.require(
                    !(wanted && right && peer.state == State::Available && !has_twin),
                    format_args!("{peer:?} is wanted, and was deleted"),
                );
            }
            Write::TagPeer { peer, .. } => {
                let foreign =
                    world.ec2.peers.get(peer).is_some_and(|peer| {
                        peer.row.tag.is_some() && !oracle::is_ours(&peer.row, api)
                    });
                self.require(
                    !foreign,
                    format_args!("{peer} is someone else's, and was retagged"),
                );
            }
            Write::DisableSourceDestCheck { .. } => {}
        }
    }

    pub(super) fn judge_sessions(&mut self, world: &mut World) {
        let Some((allowance, served)) = &self.careful else {
            return;
        };
        let up = oracle::nodes_with_a_session(world);
        let cut: Vec<_> = self
            .homes
            .iter()
            .filter(|(key, _)| served.contains(key.name()) && !up.contains(key.name()))
            .collect();
        let endpoints = |address: Ipv4Addr| {
            self.wanted_since
                .keys()
                .filter(|seat| seat.1 == address)
                .count()
        };
        let allowed = match allowance {
            Allowance::Nothing => cut.is_empty(),
            Allowance::OneLoneNode => {
                cut.len() <= 1 && cut.iter().all(|(_, home)| endpoints(home.address) == 1)
            }
            Allowance::OneZone => cut.iter().all(|(_, home)| home.zone == cut[0].1.zone),
        };
        let rule = (!allowed)
            .then(|| format!("an edit that may cost {allowance:?} left {cut:?} without a session"));
        self.broken = self.broken.take().or(rule);
    }
}
