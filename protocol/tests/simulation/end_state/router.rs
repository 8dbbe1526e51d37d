//! The end state of the peering on Azure and GCP.

use std::{collections::BTreeSet, net::Ipv4Addr};

use peerkeeper_protocol::{
    api::ConfigSpec,
    cloud::Provider,
    cluster::{FRR_CONFIGURATIONS, SESSIONS},
    object::Object,
};

use super::is_ready;
use crate::{expected, instances, invariants::PersistentFault, router, scenario::Scenario};

impl Scenario {
    /// A peer or a spoke that the operator has made, if one is left.
    pub(super) fn remains(&self) -> Option<String> {
        router::names(&self.harness.world).find(|name| self.harness.faults.made.contains(name))
    }

    pub(super) fn check_router(
        &mut self,
        config: &Object,
        spec: &ConfigSpec,
    ) -> Result<(), String> {
        let (api, sessions) = (self.api, self.world().sessions());
        let (world, faults) = (&self.harness.world, &self.harness.faults);
        let status = config.status.as_str();
        self.check_nothing_else_changed()?;
        if !router::exists(world) {
            require!(
                !is_ready(config)? && status.to_lowercase().contains("notfound"),
                "the router is gone, but the status is {status}"
            );
            return Ok(());
        }

        let wanted = expected::wanted_peers(world, api, &faults.placements);
        let peers = router::peers(world);
        let peers_per_node = if self.provider == Provider::Gcp { 2 } else { 1 };
        let mut has_unserved_node = expected::routers(world).count() > wanted.len();
        for ((_, address), key) in &wanted {
            let fault = faults.persistent_faults.get(address);
            let instance = expected::instance_of(key);
            let forwards = instances::forwards(world, &instance) == Some(true);
            require!(
                forwards || fault == Some(&PersistentFault::ForwardingDenied),
                "{key} cannot forward"
            );
            let own = || peers.iter().filter(|peer| peer.address == *address);
            let working = own().filter(|peer| peer.is_ours() && peer.has_succeeded);
            let is_peered = working.count() == peers_per_node
                && (self.provider == Provider::Azure
                    || world.rest.gcp.is_seated(&instance, *address));
            require!(
                is_peered || fault.is_some() || own().any(|peer| !peer.is_ours()),
                "{key} has the peers {:?}: {status}",
                Vec::from_iter(own())
            );
            has_unserved_node |= !is_peered || !forwards;
        }

        let has_routers = expected::routers(world).next().is_some();
        let addresses: BTreeSet<Ipv4Addr> = wanted.keys().map(|(_, address)| *address).collect();
        let ours = || peers.iter().filter(|peer| peer.is_ours());
        let stale = ours().find(|peer| !addresses.contains(&peer.address));
        require!(
            stale.is_none() || !has_routers,
            "{stale:?} outlived its node"
        );
        let mut spokes = router::our_spokes(world).filter(|(_, spoke)| !spoke.labels.is_empty());
        let stale = spokes.find(|(_, spoke)| {
            let mut members = spoke.members.values();
            members.any(|address| !addresses.contains(address))
        });
        require!(
            stale.is_none() || !has_routers,
            "{stale:?} has a member that is no router"
        );

        let has_dead_router =
            expected::routers(world).any(|(key, _)| expected::is_dead(world, key));
        let rollout_may_halt = has_dead_router
            || has_unserved_node
            || !world.openshift.broken_sessions.is_empty()
            || world.api.unlisted.contains_key(SESSIONS.kind);
        let objects = expected::managed_objects(world, FRR_CONFIGURATIONS.kind, api).count();
        let is_rolled_out = objects == 1 && ours().all(|peer| peer.asn == Some(spec.local_asn));
        require!(
            is_rolled_out || !has_routers || (rollout_may_halt && !is_ready(config)?),
            "{objects} FRRConfigurations and {peers:?} are left of a rollout: {status}"
        );

        let established = sessions.values().flatten().count();
        let working = has_routers
            && !has_dead_router
            && !has_unserved_node
            && is_rolled_out
            && (established == 2 * wanted.len() || !expected::sees_sessions(world, api));
        require!(
            is_ready(config)? == working
                || (rollout_may_halt && status.contains("RolloutInProgress")),
            "the peering works: {working}; but its status is {status}"
        );
        Ok(())
    }

    /// A PUT replaces a whole interface or instance.
    fn check_nothing_else_changed(&self) -> Result<(), String> {
        let rest = &self.harness.world.rest;
        let tags = rest.azure.interfaces.values().map(|nic| &nic.tags);
        let labels = rest.gcp.instances.values().map(|vm| &vm.labels);
        require!(
            tags.chain(labels).all(|tags| !tags.is_empty()),
            "a write lost what someone else had set"
        );
        Ok(())
    }
}
