//! What must be so once the faults have stopped and the operator has fallen silent.

use std::collections::BTreeSet;

use peerkeeper_protocol::{
    api::{ConfigSpec, Platform},
    cloud::{PeerOptions, State, aws::PeerRow},
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Fact, NAMESPACES, ovn},
    object::Object,
};

use crate::{
    oracle,
    referee::{Curse, Referee},
    scene::Scene,
};

macro_rules! require {
    ($holds:expr, $($rule:tt)+) => {
        if !$holds {
            return Err(format!($($rule)+));
        }
    };
}

fn is_ready(object: &Object) -> Result<bool, String> {
    let status = object.status.value();
    require!(
        status["observedGeneration"] == object.generation,
        "a status is behind its spec: {object:?}"
    );
    Ok(status["phase"] == "Ready")
}

impl Scene {
    pub fn judge(&mut self) -> Result<(), String> {
        let (api, world) = (self.api, &self.harness.world);
        let routings = world.api.objects_of(api.names().routing_kind).count();
        match oracle::config(world, api).map(|(object, spec)| (object.clone(), spec)) {
            Some((config, spec)) if !config.deleting || routings > 0 => {
                self.judge_peering(&config, &spec)?
            }
            Some(_) => return Err("the configuration's deletion never finished".into()),
            None => {
                let excused = self.harness.faults.restored
                    || self.harness.faults.forgetful_until > Default::default();
                let peer = world.ec2.live_peers().find(|peer| {
                    oracle::is_ours(peer, api) && peer.id.as_str().starts_with("rsp-new")
                });
                require!(peer.is_none() || excused, "{peer:?} was leaked");
                require!(
                    oracle::labelled(world, FRR_CONFIGURATIONS.kind, api)
                        .next()
                        .is_none()
                        || excused,
                    "an FRRConfiguration was leaked"
                );
            }
        }
        self.judge_networks()
    }

    fn judge_peering(&mut self, config: &Object, spec: &ConfigSpec) -> Result<(), String> {
        let (api, sessions) = (self.api, self.world().sessions());
        let world = &self.harness.world;
        let seats = oracle::seats(world, api, &self.harness.faults.homes);
        let has_routers = oracle::routers(world).next().is_some();
        if oracle::names_a_lost_server(world, api) {
            require!(
                !is_ready(config)? && config.status.as_str().contains("RouteServerNotFound"),
                "a route server is gone, but the status is {:?}",
                config.status
            );
            return Ok(());
        }
        let curses = &self.harness.faults.curses;
        let stalled = !world.openshift.broken.is_empty();
        let (mut contested, mut cursed) = (false, false);
        for (endpoint, address) in seats.keys() {
            let here: Vec<_> = world
                .ec2
                .live_peers()
                .filter(|peer| (&peer.endpoint, peer.address) == (endpoint, *address))
                .collect();
            let ours: Vec<_> = here
                .iter()
                .filter(|peer| oracle::is_ours(peer, api))
                .collect();
            if here.is_empty() && curses.contains_key(address) {
                cursed = true;
                continue;
            }
            contested |= ours.is_empty();
            require!(
                ours.len() == 1 || (ours.is_empty() && here.iter().any(|peer| peer.tag.is_some())),
                "{address} on {endpoint} has the peers {here:?}"
            );
            require!(
                ours.iter().all(
                    |peer| peer.state == State::Available && peer.tag == Some(oracle::tag(api))
                ),
                "{ours:?} never settled"
            );
        }
        let wanted = Some(PeerOptions {
            asn: spec.local_asn,
            liveness: spec.liveness,
        });
        let ours = || {
            world
                .ec2
                .live_peers()
                .filter(|peer| oracle::is_ours(peer, api))
        };
        let is_seated = |peer: &PeerRow| seats.contains_key(&(peer.endpoint.clone(), peer.address));
        let astray = ours().find(|peer| !is_seated(peer) || peer.options != wanted);
        if let Platform::Cloud(_) = spec.platform {
            let ownerless =
                ours().find(|peer| seats.keys().all(|(_, address)| *address != peer.address));
            require!(
                ownerless.is_none() || !has_routers,
                "{ownerless:?} outlived its node"
            );
            require!(
                astray.is_none()
                    || !has_routers
                    || stalled
                    || contested
                    || self.is_halted_by_the_quota(spec),
                "{astray:?} is not wanted, and is still there"
            );
            for (key, _) in oracle::routers(world) {
                let interface = &world.ec2.instances[&oracle::instance_of(key)];
                let denied = curses.get(&interface.address.unwrap()) == Some(&Curse::CheckDenied);
                require!(
                    !interface.blocks_forwarding || denied,
                    "{key} cannot forward"
                );
                cursed |= interface.blocks_forwarding;
            }
        } else {
            let leaked = ours().find(|peer| peer.id.as_str().starts_with("rsp-new"));
            require!(
                leaked.is_none()
                    || self.harness.faults.forgetful_until > Default::default()
                    || self.harness.faults.restored,
                "{leaked:?} outlived spec.aws"
            );
        }
        let objects = oracle::labelled(world, FRR_CONFIGURATIONS.kind, api).count();
        require!(
            objects == self.zones || !has_routers,
            "{objects} FRRConfigurations serve {} zones",
            self.zones
        );

        let expected = if matches!(spec.platform, Platform::Cloud(_)) {
            seats.len()
        } else {
            oracle::routers(world).count()
        };
        let working = has_routers
            && sessions.len() == expected
            && (sessions.values().all(Option::is_some) || !oracle::sees_sessions(world, api))
            && !contested
            && !cursed;
        require!(
            is_ready(config)? == working || (stalled && astray.is_some() && working),
            "the peering works: {working}; but its status is {:?}",
            config.status
        );
        Ok(())
    }

    /// A peer that works is not risked for its liveness, and a new ASN stops at a zone that gets no peer at all.
    fn is_halted_by_the_quota(&self, spec: &ConfigSpec) -> bool {
        let (world, Referee { curses, homes, .. }) = (&self.harness.world, &self.harness.faults);
        let routers = || oracle::routers(world).map(|(key, _)| &homes[key]);
        let only_liveness_is_left = world
            .ec2
            .live_peers()
            .filter(|peer| oracle::is_ours(peer, self.api))
            .all(|peer| {
                peer.options
                    .is_some_and(|options| options.asn == spec.local_asn)
            });
        let is_shut_out = |zone| {
            routers()
                .filter(|home| home.zone == zone)
                .all(|home| curses.contains_key(&home.address))
        };
        routers()
            .filter(|home| curses.get(&home.address) == Some(&Curse::OverQuota))
            .any(|home| only_liveness_is_left || is_shut_out(home.zone))
    }

    fn judge_networks(&mut self) -> Result<(), String> {
        let (api, sessions) = (self.api, self.world().sessions());
        let (world, restored) = (&self.harness.world, self.harness.faults.restored);
        let announced =
            sessions.values().any(Option::is_some) || !oracle::sees_sessions(world, api);
        let networks: Vec<_> = world
            .api
            .objects_of(CUDNS.kind)
            .map(|(key, object)| (key, ovn::Network::read(object, api.names().manager, &[])))
            .collect();
        let advertisement = world.api.objects_of(ADVERTISEMENTS.kind).next().is_some();
        require!(
            !advertisement || networks.iter().any(|(_, network)| network.ours),
            "the advertisement outlived the last network"
        );

        let seats = oracle::seats(world, api, &self.harness.faults.homes);
        let mut carriers = world.ec2.live_peers().filter(|peer| peer.bgp_up);
        let only_outgoing = !seats.is_empty()
            && carriers.all(|peer| !seats.contains_key(&(peer.endpoint.clone(), peer.address)));
        let (mut holders, configured) = (BTreeSet::new(), oracle::config(world, api).is_some());
        for (key, routing) in world.api.objects_of(api.names().routing_kind) {
            require!(
                !routing.deleting,
                "the deletion of {key} never finished: {:?}",
                routing.status
            );
            holders.insert(&routing.uid);
            let Ok(spec) = api.routing_spec(&routing.content.value()["spec"]) else {
                require!(
                    !is_ready(routing)? && routing.status.as_str().contains("InvalidNetwork"),
                    "{key} cannot be read, but its status is {:?}",
                    routing.status
                );
                continue;
            };
            let held = networks
                .iter()
                .find(|(_, network)| network.holder.as_ref() == Some(&routing.uid));
            let has_namespace = world
                .api
                .facts_of(NAMESPACES.kind)
                .any(|(_, fact)| *fact == Fact::Namespace(spec.name.clone()));
            let sound = held.is_some_and(|(key, network)| {
                network.subnets == spec.subnets
                    && network.advertised
                    && !world.openshift.refused.contains(key.name())
            });
            let flows = sound && has_namespace && advertisement && announced && configured;
            // Without a cloud or a router there is no session to be down, and the configuration says what is lacking.
            let unobservable =
                sessions.is_empty() && !routing.status.as_str().contains("NoSessions");
            // What is left of an earlier spec may carry traffic, but nobody vouches for it.
            let unvouched =
                (oracle::names_a_lost_server(world, api) || only_outgoing) && !is_ready(routing)?;
            require!(
                is_ready(routing)? == flows || (sound && unobservable) || unvouched,
                "traffic flows for {key}: {flows}; but its status is {:?}",
                routing.status
            );
            let reasons = [
                "DuplicateNetwork",
                "SubnetOverlap",
                "NamespaceNotReady",
                "NetworkImmutable",
                "WaitingForConfig",
            ];
            require!(
                held.is_some()
                    || reasons
                        .iter()
                        .any(|reason| routing.status.as_str().contains(reason)),
                "{key} has no network and no excuse: {:?}",
                routing.status
            );
        }
        for (key, network) in networks.iter().filter(|_| !restored) {
            let kept = network
                .holder
                .as_ref()
                .is_none_or(|uid| holders.contains(uid) || self.orphaning.contains(uid));
            require!(kept, "{key} was leaked");
            let overlaps = |other: &ovn::Network| {
                other.subnets[0].contains(&network.subnets[0])
                    && other.advertised
                    && network.advertised
            };
            require!(
                !networks
                    .iter()
                    .any(|(other_key, other)| other_key != key && overlaps(other)),
                "{key} overlaps another advertised network"
            );
        }
        Ok(())
    }
}
