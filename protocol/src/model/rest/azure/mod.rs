//! One Route Server, and the network interfaces of some VMs.

mod api;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    time::Duration,
};

pub(super) use api::{error_body, route};
use ipnet::IpNet;

use super::operations::Operations;
use crate::{
    Time,
    bgp::Asn,
    cloud::{
        InstanceId, InterfaceId, PeerId, RouteServerId,
        azure::{
            Action, Provisioning, instance_of_vm,
            wire::{self, Page, Resource},
        },
        rest::Response,
    },
    model::rules::merge::NodeConfig,
};

#[derive(Clone, Debug)]
pub struct Hub {
    pub name: RouteServerId,
    pub asn: Asn,
    /// It has none until it is provisioned.
    pub addresses: Vec<Ipv4Addr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Peering {
    pub address: Ipv4Addr,
    pub asn: Asn,
    pub state: Provisioning,
    pub learned: BTreeSet<IpNet>,
}

impl Peering {
    pub fn new(address: Ipv4Addr, asn: Asn, state: Provisioning) -> Self {
        Self {
            address,
            asn,
            state,
            learned: BTreeSet::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Nic {
    pub vm: InstanceId,
    pub address: Ipv4Addr,
    pub is_primary: bool,
    pub forwards: bool,
    pub state: Provisioning,
    /// It stands for all that others set on the interface, and that a PUT must keep.
    pub tags: BTreeMap<String, String>,
    /// Its etag. Whoever edits the interface must raise it.
    pub version: u64,
}

#[derive(Clone, Debug)]
pub enum Effect {
    PutPeering(PeerId),
    DeletePeering(PeerId),
    /// With the value of `enableIPForwarding` that is written.
    PutInterface(InterfaceId, bool),
    LearnedRoutes(PeerId),
}

#[derive(Clone, Debug, Default)]
pub struct Azure {
    pub hub: Option<Hub>,
    pub peerings: BTreeMap<PeerId, Peering>,
    pub interfaces: BTreeMap<InterfaceId, Nic>,
    pub operations: Operations<Effect>,
    pub quota: Option<usize>,
    /// How long a write of a peering takes, and how long any other operation.
    pub peering_time: Duration,
    pub short_time: Duration,
    /// Zero for no limit.
    pub page_size: usize,
}

impl Azure {
    /// Gives a VM an interface that does not forward. Its first is its primary one.
    pub fn add_interface(&mut self, vm: &InstanceId, address: Ipv4Addr) {
        let count = self.interfaces_of(vm).count();
        let name = vm.as_str().rsplit('/').next().unwrap_or_default();
        let nic = Nic {
            vm: vm.clone(),
            address,
            is_primary: count == 0,
            forwards: false,
            state: Provisioning::Succeeded,
            tags: [("team".into(), "platform".into())].into(),
            version: 0,
        };
        self.interfaces
            .insert(format!("{name}-nic{count}").into(), nic);
    }

    pub fn interfaces_of(&self, vm: &InstanceId) -> impl Iterator<Item = &Nic> {
        self.interfaces.values().filter(move |nic| nic.vm == *vm)
    }

    /// `None` if there is no such VM.
    pub fn forwards(&self, vm: &InstanceId) -> Option<bool> {
        self.interfaces_of(vm)
            .map(|nic| nic.forwards)
            .reduce(|all, one| all && one)
    }

    pub fn is_busy(&self) -> bool {
        self.peerings
            .values()
            .any(|peering| !peering.state.is_at_rest())
    }

    /// Starts the write of a peering, as any client may. Returns the number of its operation.
    pub fn put_peering(&mut self, name: PeerId, address: Ipv4Addr, asn: Asn, now: Time) -> u64 {
        self.peerings.insert(
            name.clone(),
            Peering::new(address, asn, Provisioning::Updating),
        );
        self.operations
            .start(Effect::PutPeering(name), now + self.peering_time)
    }

    pub(super) fn settle(&mut self, now: Time) -> Option<Time> {
        for (effect, has_succeeded) in self.operations.end(now) {
            let state = if has_succeeded {
                Provisioning::Succeeded
            } else {
                Provisioning::Failed
            };
            match effect {
                Effect::DeletePeering(name) if has_succeeded => _ = self.peerings.remove(&name),
                Effect::PutPeering(name) | Effect::DeletePeering(name) => {
                    self.peerings
                        .entry(name)
                        .and_modify(|peering| peering.state = state);
                }
                Effect::PutInterface(name, forwards) => {
                    self.interfaces.entry(name).and_modify(|nic| {
                        nic.forwards = if has_succeeded {
                            forwards
                        } else {
                            nic.forwards
                        };
                        nic.state = state;
                        nic.version += 1;
                    });
                }
                Effect::LearnedRoutes(_) => {}
            }
        }
        self.operations.next_end()
    }

    pub(super) fn accepting_peer(
        &self,
        neighbor: Ipv4Addr,
        addresses: &[Ipv4Addr],
        config: &NodeConfig,
    ) -> Option<Option<PeerId>> {
        let hub = self
            .hub
            .as_ref()
            .filter(|hub| hub.addresses.contains(&neighbor))?;
        let router = config.default_router()?;
        let session = &router.neighbors.get(&neighbor.into())?.session;
        let can_reach = session.ebgp_multi_hop && session.asn == Some(hub.asn);
        let peering = self.peerings.iter().find(|(_, peering)| {
            addresses.contains(&peering.address)
                && peering.asn == router.asn
                && peering.state == Provisioning::Succeeded
        });
        Some(peering.filter(|_| can_reach).map(|(name, _)| name.clone()))
    }

    /// A write that is running in the live cloud is taken to succeed.
    pub(super) fn import(&mut self, action: Action, response: &Response) -> Option<()> {
        if action == Action::GetRouteServer {
            let Resource::<wire::Hub> { name, properties } = response.json(action.into()).ok()?;
            let addresses = properties
                .virtual_router_ips?
                .into_iter()
                .filter_map(|text| text.parse().ok());
            self.hub = Some(Hub {
                name: name.into(),
                asn: Asn(properties.virtual_router_asn?),
                addresses: addresses.collect(),
            });
        } else if action == Action::ListPeerings {
            let page: Page<Resource<wire::Peering>> = response.json(action.into()).ok()?;
            for Resource { name, properties } in page.value {
                let state = match properties.provisioning_state {
                    Provisioning::Deleting => continue,
                    Provisioning::Failed => Provisioning::Failed,
                    Provisioning::Succeeded | Provisioning::Updating => Provisioning::Succeeded,
                };
                let asn = Asn(properties.peer_asn.unwrap_or_default());
                self.peerings
                    .insert(name.into(), Peering::new(properties.address(), asn, state));
            }
        } else if action == Action::ListInterfaces {
            let page: Page<Resource<wire::Interface>> = response.json(action.into()).ok()?;
            self.interfaces.extend(page.value.into_iter().filter_map(
                |Resource { name, properties }| {
                    let nic = Nic {
                        vm: instance_of_vm(properties.virtual_machine.as_ref()?.id.as_ref()?)?,
                        address: *properties.addresses().first()?,
                        is_primary: properties.primary == Some(true),
                        forwards: properties.enable_ip_forwarding == Some(true)
                            && properties.provisioning_state != Provisioning::Failed,
                        state: Provisioning::Succeeded,
                        tags: BTreeMap::new(),
                        version: 0,
                    };
                    Some((name.into(), nic))
                },
            ));
        }
        Some(())
    }
}
