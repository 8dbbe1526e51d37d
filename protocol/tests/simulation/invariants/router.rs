//! The invariants that are checked on every write to Azure or GCP.

use std::{net::Ipv4Addr, time::Duration};

use peerkeeper_protocol::{
    api::DRAIN,
    cloud::{
        InstanceId, PeerId,
        azure::{Provisioning, Write},
        gcp::{Change, SpokeName},
    },
    cluster::Metadata,
    model::{World, rest::gcp::VmStatus},
};

use super::InvariantChecker;
use crate::{
    expected,
    router::{self, STRANGER},
};

/// GCP offers no guard for an entry that comes between our read of the list and our write.
const READ_TO_WRITE: Duration = Duration::from_secs(5);

impl InvariantChecker {
    pub(super) fn check_azure_write(&mut self, world: &World, write: &Write) {
        let (Write::PutPeering { name, address, .. } | Write::DeletePeering { name, address }) =
            write
        else {
            return;
        };
        let peerings = &world.rest.azure.peerings;
        let running = peerings.iter().find(|(name, peering)| {
            !peering.state.is_at_rest() && !name.as_str().starts_with(STRANGER)
        });
        self.require(
            running.is_none(),
            format_args!("{name} was written during the write of {running:?}"),
        );
        self.check_is_ours(name);
        let Write::PutPeering { asn, .. } = write else {
            return self.check_is_unwanted(world, *address, None);
        };
        self.check_forwards_first(world, *address);
        let is_right = peerings
            .get(name)
            .is_some_and(|found| found.state == Provisioning::Succeeded && found.asn == *asn);
        self.require(
            !is_right,
            format_args!("{name} was right, and was written again"),
        );
        self.made.insert(name.to_string());
    }

    pub(super) fn check_gcp_write(&mut self, world: &World, change: &Change) {
        match change {
            Change::EnableForwarding(_) => {}
            Change::EnableNestedVirtualization(instance) => self.check_restart(world, instance),
            Change::SetPeers { remove, put } => {
                for (name, address) in remove {
                    self.check_is_ours(name);
                    let mut peers = world.rest.gcp.peers.iter();
                    let found = peers.find(|peer| peer.name == *name);
                    if let Some(instance) = found.and_then(|peer| peer.instance.as_ref()) {
                        self.check_is_unwanted(world, *address, Some(instance));
                    }
                }
                for entry in put {
                    self.check_is_ours(&entry.name);
                    self.check_forwards_first(world, entry.address);
                    self.made.insert(entry.name.to_string());
                }
            }
            Change::CreateSpoke { name, .. } => {
                if !world.rest.gcp.spokes.contains_key(name) {
                    self.made.insert(name.to_string());
                }
            }
            Change::EditSpoke { name, leave, .. }
            | Change::DeleteSpoke {
                name,
                members: leave,
            } => self.check_leavers(world, name, leave),
        }
    }

    fn check_is_ours(&mut self, name: &PeerId) {
        self.require(
            !name.as_str().starts_with(STRANGER),
            format_args!("{name} is not ours, and was written"),
        );
    }

    /// `instance` is the one that the peer names, if it names one.
    fn check_is_unwanted(&mut self, world: &World, at: Ipv4Addr, instance: Option<&InstanceId>) {
        let now = world.now;
        let mut wanted = self.wanted_since.iter();
        let is_wanted =
            wanted.any(|((_, address), since)| *address == at && self.must_have_seen(*since, now));
        let is_served = expected::config(world, self.api).is_some_and(|(config, _)| {
            !config.deleting && self.must_have_seen(self.plan_changed, now)
        });
        // The operator may have seen a node go, and not yet the one that took its address.
        let has_a_new_node = self.placements.iter().any(|(key, placement)| {
            let is_another = instance.is_some_and(|id| *id != expected::instance_of(key));
            placement.address == at && (is_another || !self.must_have_seen(placement.joined, now))
        });
        self.require(
            !is_wanted || !is_served || has_a_new_node,
            format_args!("the peer of {at} is wanted, and was deleted"),
        );
    }

    fn check_leavers(&mut self, world: &World, name: &SpokeName, leave: &[(InstanceId, Ipv4Addr)]) {
        let gcp = &world.rest.gcp;
        self.require(
            !gcp.spokes.get(name).is_some_and(router::is_foreign),
            format_args!("{name} is not ours, and was written"),
        );
        for (instance, _) in leave {
            let mut peers = gcp.peers.iter();
            let peer = peers.find(|peer| peer.instance.as_ref() == Some(instance));
            self.require(
                peer.is_none(),
                format_args!("{instance} left its spoke before {peer:?} had gone"),
            );
        }
    }

    fn check_restart(&mut self, world: &World, instance: &InstanceId) {
        let mut routers = expected::routers(world);
        if let Some((key, node)) = routers.find(|(key, _)| expected::instance_of(key) == *instance)
        {
            let changed = self.cordons_changed.get(key);
            let may_seem_cordoned = changed.is_some_and(|at| !self.must_have_seen(*at, world.now));
            self.require(
                node.is_cordoned || may_seem_cordoned || self.restored,
                format_args!("{key} is not cordoned, and was restarted"),
            );
            if let Some((_, had_session)) = &mut self.disruption_budget {
                had_session.remove(key.name());
            }
        }
        let is_a_router = |id: &InstanceId| {
            expected::routers(world).any(|(key, _)| expected::instance_of(key) == *id)
        };
        let mut others = world.rest.gcp.instances.iter();
        let other = others
            .find(|(id, vm)| *id != instance && vm.status == VmStatus::Stopping && is_a_router(id));
        self.require(
            other.is_none(),
            format_args!("{instance} was restarted along with {other:?}"),
        );
        // Without a drain, the user has asked for the loss.
        let config = expected::config(world, self.api);
        if config.is_some_and(|(config, _)| Metadata::of(config).annotations.contains_key(DRAIN)) {
            self.disturbed = world.now;
        }
    }

    pub(super) fn check_foreign_entries(&mut self, world: &World) {
        let peers = &world.rest.gcp.peers;
        let is_lost = |(entry, _): &mut _| peers.iter().all(|peer| peer.entry != *entry);
        let lost: Vec<_> = self.foreign_entries.extract_if(.., is_lost).collect();
        for (entry, added) in lost {
            self.require(
                world.now < added + READ_TO_WRITE,
                format_args!("{entry} is not ours, and was lost or altered"),
            );
        }
    }
}
