//! Checks on the end state, once the faults have stopped and the operator has stopped writing.

use std::collections::BTreeSet;

use peerkeeper_protocol::{
    api::{ConfigSpec, Platform, RoutingSpec},
    cloud::{PeerOptions, Provider, State, aws::PeerRow},
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Fact, NAMESPACES, NODES, SESSIONS, ovn},
    model::Sessions,
    object::{Object, ObjectKey},
};

use crate::{expected, instances, invariants::PersistentFault, scenario::Scenario};

macro_rules! require {
    ($holds:expr, $($rule:tt)+) => {
        if !$holds {
            return Err(format!($($rule)+));
        }
    };
}

// They use the macro, so they come after it.
mod host_routes;
mod references;
mod router;

fn is_ready(object: &Object) -> Result<bool, String> {
    let status = object.status.value();
    require!(
        status["observedGeneration"] == object.generation,
        "a status is behind its spec: {object:?}"
    );
    Ok(status["phase"] == "Ready")
}

impl Scenario {
    pub fn check_end_state(&mut self) -> Result<(), String> {
        let (api, world) = (self.api, &self.harness.world);
        let routings = world.api.objects_of(api.names().routing_kind).count();
        match expected::config(world, api).map(|(object, spec)| (object.clone(), spec)) {
            Some((config, spec))
                if (!config.deleting || routings > 0)
                    && spec.provider().is_some_and(|cloud| cloud != Provider::Aws) =>
            {
                self.check_router(&config, &spec)?
            }
            Some((config, spec)) if !config.deleting || routings > 0 => {
                self.check_peering(&config, &spec)?
            }
            Some(_) => return Err("the configuration's deletion never finished".into()),
            None => {
                let may_leak = self.harness.faults.restored;
                let peer = world.ec2.live_peers().find(|peer| {
                    expected::is_ours(peer, api) && peer.id.as_str().starts_with("rsp-new")
                });
                require!(peer.is_none() || may_leak, "{peer:?} was leaked");
                let made = self.remains();
                require!(made.is_none() || may_leak, "{made:?} was leaked");
                require!(
                    expected::managed_objects(world, FRR_CONFIGURATIONS.kind, api)
                        .next()
                        .is_none()
                        || may_leak,
                    "an FRRConfiguration was leaked"
                );
            }
        }
        self.check_networks()?;
        self.check_references()?;
        self.check_host_routes()
    }

    fn check_peering(&mut self, config: &Object, spec: &ConfigSpec) -> Result<(), String> {
        let (api, sessions) = (self.api, self.world().sessions());
        let world = &self.harness.world;
        let wanted_peers = expected::wanted_peers(world, api, &self.harness.faults.placements);
        let has_routers = expected::routers(world).next().is_some();
        if expected::names_missing_server(world, api) {
            require!(
                !is_ready(config)? && config.status.as_str().contains("RouteServerNotFound"),
                "a route server is gone, but the status is {:?}",
                config.status
            );
            return Ok(());
        }
        let persistent_faults = &self.harness.faults.persistent_faults;
        let has_broken_session = !world.openshift.broken_sessions.is_empty();
        let has_dead_router =
            expected::routers(world).any(|(key, _)| expected::is_dead(world, key));
        // The last node that works keeps its settings while the others might come back.
        let working_nodes: BTreeSet<_> = sessions
            .iter()
            .filter(|(_, up)| up.is_some())
            .map(|((node, _), _)| node)
            .collect();
        let lacks_cover = has_dead_router && working_nodes.len() == 1;
        let lacks_session_states = world.api.unlisted.contains_key(SESSIONS.kind);
        let is_blocked_by_quota = self.is_blocked_by_quota(spec, &sessions);
        let status_says = |words| config.status.as_str().contains(words);
        let (mut has_foreign_peer, mut blocked_by_fault) = (false, false);
        for (endpoint, address) in wanted_peers.keys() {
            let matching: Vec<_> = world
                .ec2
                .live_peers()
                .filter(|peer| (&peer.endpoint, peer.address) == (endpoint, *address))
                .collect();
            let ours: Vec<_> = matching
                .iter()
                .filter(|peer| expected::is_ours(peer, api))
                .collect();
            if matching.is_empty() && persistent_faults.contains_key(address) {
                blocked_by_fault = true;
                continue;
            }
            has_foreign_peer |= ours.is_empty();
            require!(
                ours.len() == 1
                    || (ours.is_empty() && matching.iter().any(|peer| peer.tag.is_some())),
                "{address} on {endpoint} has the peers {matching:?}"
            );
            require!(
                ours.iter()
                    .all(|peer| peer.state == State::Available
                        && peer.tag == Some(expected::tag(api))),
                "{ours:?} never settled"
            );
        }
        let wanted_options = Some(PeerOptions {
            asn: spec.local_asn,
            liveness: spec.liveness,
        });
        let ours = || {
            world
                .ec2
                .live_peers()
                .filter(|peer| expected::is_ours(peer, api))
        };
        let is_wanted =
            |peer: &PeerRow| wanted_peers.contains_key(&(peer.endpoint.clone(), peer.address));
        let unwanted = ours().find(|peer| !is_wanted(peer) || peer.options != wanted_options);
        if let Platform::Cloud(_) = spec.platform {
            let without_node = ours().find(|peer| {
                wanted_peers
                    .keys()
                    .all(|(_, address)| *address != peer.address)
            });
            require!(
                without_node.is_none() || !has_routers,
                "{without_node:?} outlived its node"
            );
            require!(
                unwanted.is_none()
                    || !has_routers
                    || has_broken_session
                    || lacks_cover
                    || has_foreign_peer
                    || (lacks_session_states && status_says("RolloutInProgress"))
                    || is_blocked_by_quota,
                "{unwanted:?} is not wanted, and is still there"
            );
            for (key, _) in expected::routers(world) {
                let Some(interface) = world.ec2.instances.get(&expected::instance_of(key)) else {
                    blocked_by_fault = true;
                    continue;
                };
                let denied = persistent_faults.get(&interface.address.unwrap())
                    == Some(&PersistentFault::ForwardingDenied);
                require!(
                    !interface.blocks_forwarding || denied,
                    "{key} cannot forward"
                );
                blocked_by_fault |= interface.blocks_forwarding;
            }
        } else {
            let leaked = ours().find(|peer| peer.id.as_str().starts_with("rsp-new"));
            let leaked = leaked.map(|peer| peer.id.to_string()).or(self.remains());
            require!(
                leaked.is_none()
                    || self.harness.faults.restored
                    || (status_says("are kept until")
                        && (has_broken_session || lacks_cover || lacks_session_states)),
                "{leaked:?} outlived its cloud in the spec"
            );
        }
        let objects = expected::managed_objects(world, FRR_CONFIGURATIONS.kind, api).count();
        let rollout_may_halt = lacks_cover
            || has_broken_session
            || has_foreign_peer
            || is_blocked_by_quota
            || lacks_session_states;
        require!(
            objects == self.zones
                || !has_routers
                || (objects > self.zones && rollout_may_halt && !is_ready(config)?),
            "{objects} FRRConfigurations serve {} zones",
            self.zones
        );

        let expected_sessions = if matches!(spec.platform, Platform::Cloud(_)) {
            wanted_peers.len()
        } else {
            expected::routers(world).count()
        };
        // A zone's nodes are also given its endpoints in other subnets, where they have no peer.
        let established = sessions.values().flatten().count();
        let working = has_routers
            && !has_dead_router
            && objects == self.zones
            && (established == expected_sessions || !expected::sees_sessions(world, api))
            && !has_foreign_peer
            && !blocked_by_fault;
        require!(
            is_ready(config)? == working
                || (has_broken_session && unwanted.is_some() && working)
                || (rollout_may_halt && config.status.as_str().contains("RolloutInProgress")),
            "the peering works: {working}; but its status is {:?}",
            config.status
        );
        Ok(())
    }

    /// Whether the peer quota rightly blocks a rollout. The operator does not risk a working peer
    /// to change its liveness detection, and an ASN change stops at a zone that can get no peer.
    /// It also stops if the first node to leave a declared neighbor gets no peer in its place.
    fn is_blocked_by_quota(&self, spec: &ConfigSpec, sessions: &Sessions) -> bool {
        let world = &self.harness.world;
        let persistent_faults = &self.harness.faults.persistent_faults;
        let placements = &self.harness.faults.placements;
        let routers = || expected::routers(world).map(|(key, _)| &placements[key]);
        let only_liveness_is_left = world
            .ec2
            .live_peers()
            .filter(|peer| expected::is_ours(peer, self.api))
            .all(|peer| {
                peer.options
                    .is_some_and(|options| options.asn == spec.local_asn)
            });
        let only_declared_neighbors_work = matches!(spec.platform, Platform::Cloud(_))
            && sessions.values().any(|session| *session == Some(None))
            && sessions.values().flatten().all(Option::is_none);
        let whole_zone_fails = |zone| {
            routers()
                .filter(|placement| placement.zone == zone)
                .all(|placement| persistent_faults.contains_key(&placement.address))
        };
        routers()
            .filter(|placement| {
                persistent_faults.get(&placement.address) == Some(&PersistentFault::OverQuota)
            })
            .any(|placement| {
                only_liveness_is_left
                    || only_declared_neighbors_work
                    || whole_zone_fails(placement.zone)
            })
    }

    /// Whether the cloud, if there is one, lets the packets of a network's pods out.
    fn forwards_every_pod(&self, network: &ObjectKey) -> bool {
        let world = &self.harness.world;
        let has_cloud = expected::config(world, self.api)
            .is_some_and(|(_, spec)| matches!(spec.platform, Platform::Cloud(_)));
        let nodes = expected::pods_of(world, network)
            .filter_map(|(_, node)| Some(NODES.key(node?.as_str())));
        let mut forwarding = nodes
            .filter(|node| world.api.facts.contains_key(node))
            .map(|node| instances::forwards(world, &expected::instance_of(&node)));
        !has_cloud || forwarding.all(|forwards| forwards == Some(true))
    }

    fn check_networks(&mut self) -> Result<(), String> {
        let (api, sessions) = (self.api, self.world().sessions());
        let (world, restored) = (&self.harness.world, self.harness.faults.restored);
        let has_live_router =
            expected::routers(world).any(|(key, _)| !expected::is_dead(world, key));
        let announced = sessions.values().any(Option::is_some)
            || (!expected::sees_sessions(world, api) && has_live_router);
        let networks: Vec<_> = world
            .api
            .objects_of(CUDNS.kind)
            .map(|(key, object)| (key, ovn::Network::read(object, api.names().manager, &[])))
            .collect();
        let advertisement = world
            .api
            .objects
            .contains_key(&ADVERTISEMENTS.key(api.names().advertisement));
        require!(
            !advertisement || networks.iter().any(|(_, network)| network.ours),
            "the advertisement outlived the last network"
        );

        let wanted_peers = expected::wanted_peers(world, api, &self.harness.faults.placements);
        let mut established = world.ec2.live_peers().filter(|peer| peer.bgp_up);
        let only_stale_sessions = !wanted_peers.is_empty()
            && (self.provider == Provider::Aws || sessions.values().flatten().all(Option::is_none))
            && established
                .all(|peer| !wanted_peers.contains_key(&(peer.endpoint.clone(), peer.address)));
        let (mut holders, configured) = (BTreeSet::new(), expected::config(world, api).is_some());
        for (key, routing) in world.api.objects_of(api.names().routing_kind) {
            if routing.content.as_str().contains("networkRef") {
                continue;
            }
            holders.insert(&routing.uid);
            let own_network = networks
                .iter()
                .find(|(_, network)| network.holder.as_ref() == Some(&routing.uid));
            if routing.deleting {
                let is_in_use = own_network.is_some_and(|(key, network)| {
                    !network.deleting && expected::pods_of(world, key).next().is_some()
                });
                require!(
                    is_in_use && routing.status.as_str().contains("NetworkInUse"),
                    "the deletion of {key} never finished: {:?}",
                    routing.status
                );
                continue;
            }
            let Ok(RoutingSpec::Network(spec)) = api.routing_spec(&routing.content.value()["spec"])
            else {
                require!(
                    !is_ready(routing)? && routing.status.as_str().contains("InvalidNetwork"),
                    "{key} cannot be read, but its status is {:?}",
                    routing.status
                );
                continue;
            };
            let has_namespace = world
                .api
                .facts_of(NAMESPACES.kind)
                .any(|(_, fact)| *fact == Fact::Namespace(spec.name.clone()));
            let network_ok = own_network.is_some_and(|(key, network)| {
                network.subnets == spec.subnets
                    && network.advertised
                    && !world.openshift.refused_networks.contains(key.name())
            });
            let is_forwarded = own_network.is_none_or(|(key, _)| self.forwards_every_pod(key));
            let traffic_flows = network_ok
                && has_namespace
                && advertisement
                && announced
                && configured
                && is_forwarded;
            // With no cloud or no router there is no session that could be down. The
            // configuration's status reports what is missing.
            let unobservable =
                sessions.is_empty() && !routing.status.as_str().contains("NoSessions");
            // Peers left from an earlier spec may carry traffic, but the routing need not be Ready
            // because of them.
            let on_stale_peers = (expected::names_missing_server(world, api)
                || only_stale_sessions)
                && !is_ready(routing)?;
            require!(
                is_ready(routing)? == traffic_flows
                    || (network_ok && unobservable)
                    || on_stale_peers,
                "traffic flows for {key}: {traffic_flows}; but its status is {:?}",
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
                own_network.is_some()
                    || reasons
                        .iter()
                        .any(|reason| routing.status.as_str().contains(reason)),
                "{key} has no network, and its status does not say why: {:?}",
                routing.status
            );
        }
        let busy = expected::instance_of(&NODES.key(expected::WORKERS[0]));
        let is_peering = expected::config(world, api)
            .is_some_and(|(_, spec)| matches!(spec.platform, Platform::Cloud(_)));
        for (key, _) in networks
            .iter()
            .filter(|(_, network)| network.ours && is_peering)
        {
            let mut nodes = expected::pods_of(world, key).filter_map(|(_, node)| node);
            require!(
                instances::forwards(world, &busy) == Some(true)
                    || nodes.all(|node| node.as_str() != expected::WORKERS[0]),
                "{key} has a pod on a node that does not forward"
            );
        }
        for (key, network) in networks.iter().filter(|_| !restored) {
            let kept = network
                .holder
                .as_ref()
                .is_none_or(|uid| holders.contains(uid) || self.orphaning_routings.contains(uid));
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
