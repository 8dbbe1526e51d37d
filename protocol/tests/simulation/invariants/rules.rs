//! The invariants that are checked on every write.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use peerkeeper_protocol::{
    Time,
    api::{ORPHAN, REGION, ROUTING_UID},
    cloud::{
        InstanceId, PeerOptions, ROUTES_PER_SERVER, State,
        aws::{PeerRow, Write},
    },
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Metadata, NODES, frr, network_ref},
    model::World,
    object::{Object, ObjectKey, Uid},
};

use super::InvariantChecker;
use crate::{
    expected::{self, PeerKey},
    instances, router,
};

/// How stale the operator's view may be while its watches work: watch lag plus one hung call.
const MAX_STALENESS: Duration = Duration::from_secs(30);

/// Which nodes may lose all their sessions at the same time during an edit.
#[derive(Debug)]
pub enum DisruptionBudget {
    NoNodes,
    OneNode,
}

impl InvariantChecker {
    /// Whether the operator must have seen, by `now`, a change made at `since`.
    pub(super) fn must_have_seen(&self, since: Time, now: Time) -> bool {
        let seeing_since =
            if now < self.watch_outage.1 + MAX_STALENESS || self.failing_feed.is_some() {
                self.watch_outage.0
            } else {
                now
            };
        since + MAX_STALENESS < seeing_since
    }

    pub(super) fn check_delete(&mut self, world: &World, key: &ObjectKey, stored: &Object) {
        let (api, now) = (self.api, world.now);
        self.require(
            !key.name().contains("stranger") && !key.name().starts_with("ovnk-"),
            format_args!("{key} is someone else's, and was deleted"),
        );
        if key.kind() == CUDNS.kind {
            let holder = Metadata::of(stored)
                .annotations
                .get(ROUTING_UID)
                .map(|uid| Uid::from(uid.as_str()));
            let lost_in_restore = |uid: &Uid| {
                self.restored && world.api.objects.values().all(|object| object.uid != *uid)
            };
            self.require(
                holder.is_some_and(|uid| {
                    self.deleted_routings.contains(&uid) || lost_in_restore(&uid)
                }),
                format_args!("{key} was deleted, though its routing was not"),
            );
            let mut pods = expected::pods_of(world, key).map(|(pod, _)| pod);
            let pod = pods
                .find(|pod| self.must_have_seen(self.pods_started[*pod].max(stored.created), now));
            self.require(
                pod.is_none() || stored.deleting || self.restored,
                format_args!("{key} was deleted from under {pod:?}"),
            );
        } else if key.kind() == ADVERTISEMENTS.kind && !network_ref::is_name(key.name()) {
            let needed = expected::managed_objects(world, CUDNS.kind, api)
                .any(|(_, network)| self.must_have_seen(network.created, now));
            self.require(
                !needed || self.restored,
                format_args!("{key} was deleted from under a network"),
            );
        } else if let Some((config, spec)) =
            expected::config(world, api).filter(|_| key.kind() == FRR_CONFIGURATIONS.kind)
        {
            let router = frr::Stored::read(stored).router;
            let serves = |(endpoint, _): &PeerKey| {
                let address = match world.ec2.endpoints.get(endpoint) {
                    Some(endpoint) => endpoint.address,
                    None => Some(router::ADDRESSES[0]),
                };
                let mut neighbors = router.neighbors.iter();
                neighbors.any(|neighbor| address.is_some_and(|address| neighbor.address == address))
            };
            let is_temporary = ["-next-", "-drained-", "-vm-"]
                .iter()
                .any(|part| key.name().contains(part));
            // On Azure and GCP, one object takes the place of those of the declared groups.
            let is_surplus = router::exists(world) && !key.name().ends_with("-1");
            let as_wanted = !is_temporary
                && !is_surplus
                && router.asn == Some(spec.local_asn)
                && self.wanted_since.keys().any(serves);
            self.require(
                config.deleting || !as_wanted || !self.must_have_seen(self.plan_changed, now),
                format_args!("{key} is wanted, and was deleted"),
            );
        }
    }

    pub(super) fn check_finalizer_removal(
        &mut self,
        world: &World,
        key: &ObjectKey,
        stored: &Object,
    ) {
        let api = self.api;
        if !stored.deleting
            || Metadata::of(stored).is_set(ORPHAN)
            || self.restored
            || self.is_orphaning
        {
            return;
        }
        if *key == expected::config_key(api) {
            // The operator can find a peer that it did not create only if it has been configured
            // with the peer's region.
            let content = stored.content.as_str();
            let knows_region = content.contains(REGION)
                || (content.contains("region")
                    && self.must_have_seen(self.plan_changed, world.now));
            let findable = |peer: &&PeerRow| {
                expected::is_ours(peer, api)
                    && (knows_region || peer.id.as_str().starts_with("rsp-new"))
            };
            let peer = world.ec2.live_peers().find(findable);
            self.require(
                peer.is_none(),
                format_args!("the finalizer went before {peer:?}"),
            );
            let made = router::names(world).find(|name| self.made.contains(name));
            self.require(
                made.is_none(),
                format_args!("the finalizer went before {made:?}"),
            );
            let object = expected::managed_objects(world, FRR_CONFIGURATIONS.kind, api)
                .next()
                .map(|(key, _)| key);
            self.require(
                object.is_none(),
                format_args!("the finalizer went before {object:?}"),
            );
        } else {
            let network = expected::managed_objects(world, CUDNS.kind, api).find(|(_, network)| {
                network
                    .content
                    .as_str()
                    .contains(&format!("\"{}\"", stored.uid))
            });
            self.require(
                network.is_none(),
                format_args!("the finalizer of {key} went before its network"),
            );
            let mut advertisements = world.api.objects_of(ADVERTISEMENTS.kind);
            self.require(
                advertisements.all(|(_, object)| !Metadata::of(object).is_owned_by(&stored.uid)),
                format_args!("the finalizer of {key} went before its advertisement"),
            );
        }
    }

    pub(super) fn check_aws_write(&mut self, world: &World, write: &Write) {
        let (api, now) = (self.api, world.now);
        match write {
            Write::CreatePeer {
                endpoint, address, ..
            } => {
                self.check_forwards_first(world, *address);
                let duplicate = world.ec2.live_peers().find(|peer| {
                    (&peer.endpoint, peer.address) == (endpoint, *address)
                        && peer.id.as_str().starts_with("rsp-new")
                });
                self.require(
                    duplicate.is_none(),
                    format_args!("a second peer was created beside {duplicate:?}"),
                );
            }
            Write::DeletePeer { peer, .. } => {
                let Some(peer) = world.ec2.peers.get(peer).map(|peer| &peer.row) else {
                    return;
                };
                self.require(
                    expected::is_ours(peer, api),
                    format_args!("{peer:?} is not ours, and was deleted"),
                );
                let wanted = self
                    .wanted_since
                    .get(&(peer.endpoint.clone(), peer.address))
                    .is_some_and(|since| self.must_have_seen(*since, now));
                let spec = expected::config(world, api).filter(|(config, _)| {
                    !config.deleting && self.must_have_seen(self.plan_changed, now)
                });
                let options_match = spec.is_some_and(|(_, spec)| {
                    peer.options
                        == Some(PeerOptions {
                            asn: spec.local_asn,
                            liveness: spec.liveness,
                        })
                });
                // A duplicate that was only just deleted may still have been listed.
                let has_duplicate = world.ec2.peers.values().any(|other| {
                    (&other.row.endpoint, other.row.address) == (&peer.endpoint, peer.address)
                        && other.row.id != peer.id
                        && (other.row.state.is_alive()
                            || !self
                                .must_have_seen(other.settles_at + Duration::from_secs(60), now))
                });
                // The operator may have seen a node go, and not yet the one that took its address.
                let has_a_new_node = self.placements.values().any(|placement| {
                    placement.address == peer.address && !self.must_have_seen(placement.joined, now)
                });
                let is_excused = has_duplicate || has_a_new_node;
                self.require(
                    !(wanted && options_match && peer.state == State::Available && !is_excused),
                    format_args!("{peer:?} is wanted, and was deleted"),
                );
            }
            Write::TagPeer { peer, .. } => {
                let foreign = world.ec2.peers.get(peer).is_some_and(|peer| {
                    peer.row.tag.is_some() && !expected::is_ours(&peer.row, api)
                });
                self.require(
                    !foreign,
                    format_args!("{peer} is someone else's, and was retagged"),
                );
            }
            Write::DisableSourceDestCheck { .. } => {}
        }
    }

    pub(super) fn note_forwarding(&mut self, instance: &InstanceId) {
        let is_idle = *instance == expected::instance_of(&NODES.key(expected::WORKERS[1]));
        self.require(
            !is_idle,
            format_args!("{instance} runs no pod of ours, and was changed"),
        );
        self.forwarding_enabled.insert(instance.clone());
    }

    pub(super) fn check_forwards_first(&mut self, world: &World, address: Ipv4Addr) {
        // A node that has just taken over an address may get the peer that was meant for the last one.
        let at_address = || {
            self.placements
                .iter()
                .filter(|(_, placement)| placement.address == address)
        };
        let unready = at_address().find(|(key, placement)| {
            let instance = expected::instance_of(key);
            instances::exists(world, &instance)
                && !self.forwarding_enabled.contains(&instance)
                && (at_address().count() == 1 || self.must_have_seen(placement.joined, world.now))
        });
        let unready = unready.map(|(key, _)| key.clone());
        self.require(
            unready.is_none(),
            format_args!("a peer came before the forwarding of {unready:?}"),
        );
    }

    pub(super) fn check_route_budget(&mut self, world: &World) {
        let addresses: BTreeSet<_> = expected::host_route_objects(world)
            .flat_map(|object| object.addresses)
            .collect();
        let routes = addresses.len() + world.api.objects_of(CUDNS.kind).count();
        self.require(
            routes <= ROUTES_PER_SERVER,
            format_args!("the networks and their VMs have {routes} routes"),
        );
    }

    pub(super) fn check_disruption_budget(&mut self, world: &mut World) {
        let Some((budget, had_session)) = &self.disruption_budget else {
            return;
        };
        let up = expected::nodes_with_a_session(world);
        let disconnected: Vec<_> = self
            .placements
            .iter()
            .filter(|(key, _)| had_session.contains(key.name()) && !up.contains(key.name()))
            .collect();
        let allowed = match budget {
            DisruptionBudget::NoNodes => disconnected.is_empty(),
            DisruptionBudget::OneNode => disconnected.len() <= 1,
        };
        let rule = (!allowed).then(|| {
            format!("an edit with budget {budget:?} left {disconnected:?} without a session")
        });
        self.violation = self.violation.take().or(rule);
    }
}
