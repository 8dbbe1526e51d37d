//! One Cloud Router, with the spokes and the instances of its project.

mod api;
mod compute;
mod spokes;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    time::Duration,
};

pub use api::COMPUTE_PATH;
pub(super) use api::{error_body, route};
use ipnet::IpNet;
use serde_json::Value;

use super::{Call, operations::Operations};
use crate::{
    Time,
    bgp::Asn,
    cloud::{
        InstanceId, PeerId, RouteServerId, SubnetId,
        gcp::{Action, InterfaceName, SpokeName, SpokeState, instance_of_link, last_segment, wire},
        rest::Response,
    },
    cluster::{direct_link, items},
    model::rules::merge::NodeConfig,
};

#[derive(Clone, Debug)]
pub struct Router {
    pub name: RouteServerId,
    pub asn: Asn,
    pub interfaces: Vec<RouterInterface>,
}

#[derive(Clone, Debug)]
pub struct RouterInterface {
    pub name: InterfaceName,
    pub address: Ipv4Addr,
    /// `None` for a VPN tunnel's.
    pub subnet: Option<SubnetId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub name: PeerId,
    pub interface: InterfaceName,
    pub address: Ipv4Addr,
    pub asn: Option<Asn>,
    pub instance: Option<InstanceId>,
    /// The entry as it was written, with every field.
    pub entry: Value,
    /// `None` while its session is down.
    pub learned: Option<BTreeSet<IpNet>>,
}

impl Peer {
    pub fn read(entry: &Value) -> Self {
        let read: wire::Peer = serde::Deserialize::deserialize(entry).unwrap_or_default();
        Self {
            name: read.name.into(),
            interface: read.interface_name.into(),
            address: wire::address(&read.peer_ip_address),
            asn: read.peer_asn.map(Asn),
            instance: instance_of_link(&read.router_appliance_instance),
            entry: entry.clone(),
            learned: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spoke {
    pub hub: String,
    pub labels: BTreeMap<String, String>,
    pub site_to_site: bool,
    /// A write shows here at once.
    pub members: BTreeMap<InstanceId, Ipv4Addr>,
    /// The members as of its last operation that succeeded.
    pub seated: BTreeMap<InstanceId, Ipv4Addr>,
    pub state: SpokeState,
    /// Its etag. Whoever edits the spoke must raise it.
    pub version: u64,
}

#[derive(Clone, Debug)]
pub struct Vm {
    pub address: Ipv4Addr,
    pub subnet: SubnetId,
    pub forwards: bool,
    pub has_nested_virtualization: bool,
    pub status: VmStatus,
    /// They stand for all that others set on the instance, and that a PUT must keep.
    pub labels: BTreeMap<String, String>,
    /// Its fingerprint. Whoever edits the instance must raise it.
    pub version: u64,
}

impl Vm {
    pub fn new(address: Ipv4Addr, subnet: SubnetId) -> Self {
        Self {
            address,
            subnet,
            forwards: false,
            has_nested_virtualization: false,
            status: VmStatus::Running,
            labels: [("team".into(), "platform".into())].into(),
            version: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum VmStatus {
    Running,
    /// It is being restarted.
    Stopping,
    /// It is stopped.
    Terminated,
}

#[derive(Clone, Debug)]
pub enum Effect {
    PatchRouter,
    UpdateInstance {
        id: InstanceId,
        forwards: bool,
        has_nested_virtualization: bool,
    },
    /// `before` is `None` for a create.
    WriteSpoke {
        name: SpokeName,
        before: Option<Spoke>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Gcp {
    pub router: Option<Router>,
    pub peers: Vec<Peer>,
    pub spokes: BTreeMap<SpokeName, Spoke>,
    pub instances: BTreeMap<InstanceId, Vm>,
    pub operations: Operations<Effect>,
    /// The instances that have come back from a restart, for whoever plays the kubelet.
    pub rebooted: Vec<InstanceId>,
    pub quota: Option<usize>,
    /// How long a write of a spoke or a restart takes, and how long any other operation.
    pub long_time: Duration,
    pub short_time: Duration,
    /// Zero for no limit.
    pub page_size: usize,
    /// The number of the operation that each `requestId` started.
    requests: BTreeMap<String, u64>,
}

impl Gcp {
    pub fn is_seated(&self, instance: &InstanceId, address: Ipv4Addr) -> bool {
        let has_it =
            |members: &BTreeMap<InstanceId, Ipv4Addr>| members.get(instance) == Some(&address);
        self.spokes.values().any(|spoke| {
            spoke.state != SpokeState::Inactive && has_it(&spoke.seated) && has_it(&spoke.members)
        })
    }

    pub(super) fn settle(&mut self, now: Time) -> Option<Time> {
        for (effect, has_succeeded) in self.operations.end(now) {
            match effect {
                Effect::UpdateInstance {
                    id,
                    forwards,
                    has_nested_virtualization,
                } if has_succeeded => {
                    let Some(vm) = self.instances.get_mut(&id) else {
                        continue;
                    };
                    (vm.forwards, vm.has_nested_virtualization) =
                        (forwards, has_nested_virtualization);
                    vm.version += 1;
                    if vm.status == VmStatus::Stopping {
                        vm.status = VmStatus::Running;
                        self.rebooted.push(id);
                    }
                }
                Effect::WriteSpoke { name, before } => {
                    self.end_spoke_write(name, before, has_succeeded)
                }
                Effect::PatchRouter | Effect::UpdateInstance { .. } => {}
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
        let router = self.router.as_ref()?;
        let interface = router
            .interfaces
            .iter()
            .find(|interface| interface.address == neighbor)?;
        let own = config.default_router()?;
        let mut direct_links = config
            .raw
            .iter()
            .filter_map(|raw| direct_link::read(&raw.raw_config))
            .flatten();
        let can_reach = direct_links.any(|address| address == neighbor)
            && own.neighbors.get(&neighbor.into())?.session.asn == Some(router.asn);
        let peer = self.peers.iter().find(|peer| {
            let can_answer = |id: &InstanceId| {
                self.is_seated(id, peer.address)
                    && self
                        .instances
                        .get(id)
                        .is_none_or(|vm| vm.status == VmStatus::Running)
            };
            peer.interface == interface.name
                && addresses.contains(&peer.address)
                && peer.asn == Some(own.asn)
                && peer.instance.as_ref().is_some_and(can_answer)
        });
        Some(peer.filter(|_| can_reach).map(|peer| peer.name.clone()))
    }

    /// A write that is running in the live cloud is taken to succeed.
    pub(super) fn import(
        &mut self,
        action: Action,
        call: Option<Call>,
        response: &Response,
    ) -> Option<()> {
        if action == Action::GetRouter {
            let router: wire::Router = response.json(action.into()).ok()?;
            let interfaces = router.interfaces.iter().map(|interface| RouterInterface {
                name: interface.name.as_str().into(),
                address: interface.address().unwrap_or(Ipv4Addr::UNSPECIFIED),
                subnet: Some(last_segment(&interface.subnetwork))
                    .filter(|name| !name.is_empty())
                    .map(Into::into),
            });
            self.router = Some(Router {
                asn: Asn(router.bgp.asn),
                interfaces: interfaces.collect(),
                name: router.name.into(),
            });
            let document: Value = response.json(action.into()).ok()?;
            let up = |entry| Peer {
                learned: Some(BTreeSet::new()),
                ..Peer::read(entry)
            };
            self.peers = items(&document["bgpPeers"]).map(up).collect();
        } else if action == Action::GetRouterStatus {
            let status = response
                .json::<wire::RouterStatus>(action.into())
                .ok()?
                .result;
            for peer in self
                .peers
                .iter_mut()
                .filter(|peer| !status.is_up(peer.name.as_str()))
            {
                peer.learned = None;
            }
        } else if action == Action::ListSpokes {
            let listed = response.json::<wire::Spokes>(action.into()).ok()?.spokes;
            for found in listed
                .into_iter()
                .filter(|found| found.state != SpokeState::Deleting)
            {
                let members = spokes::members(&found.appliances);
                let spoke = Spoke {
                    site_to_site: found.appliances.site_to_site_data_transfer,
                    state: if found.state.is_at_rest() {
                        found.state
                    } else {
                        SpokeState::Active
                    },
                    hub: found.hub,
                    labels: found.labels,
                    seated: members.clone(),
                    members,
                    version: 0,
                };
                self.spokes.insert(last_segment(&found.name).into(), spoke);
            }
        } else if action == Action::GetInstance {
            let found: wire::Instance = response.json(action.into()).ok()?;
            let nic = found.network_interfaces.first()?;
            let vm = Vm {
                forwards: found.can_ip_forward,
                has_nested_virtualization: found
                    .advanced_machine_features
                    .enable_nested_virtualization,
                status: if found.status == "TERMINATED" {
                    VmStatus::Terminated
                } else {
                    VmStatus::Running
                },
                ..Vm::new(
                    wire::address(&nic.address),
                    last_segment(&nic.subnetwork).into(),
                )
            };
            self.instances
                .insert(instance_of_link(call?.url.path())?, vm);
        }
        Some(())
    }
}
