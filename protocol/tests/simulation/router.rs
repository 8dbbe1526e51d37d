//! The Route Server or the Cloud Router of a scenario on Azure or GCP, and what others put on it.

use std::{collections::btree_map::Entry, net::Ipv4Addr, time::Duration};

use peerkeeper_protocol::{
    bgp::Asn,
    cloud::{
        InstanceId, PeerId, Provider,
        azure::{Provisioning, peering_name},
        gcp::{OWNER_LABEL, SEATS_PER_SPOKE, SpokeName, SpokeState, link_of, peer_name},
    },
    model::{
        World,
        rest::{azure, gcp},
    },
};
use serde_json::{Value, json};

use crate::{expected, instances, scenario::Scenario};

pub const NAME: &str = "router";
pub const SUBNET: &str = "workers";
const HUB: &str = "projects/app/locations/global/hubs/hub";
pub const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 0, 9, 4), Ipv4Addr::new(10, 0, 9, 5)];
/// The names of others' peers and spokes begin with it.
pub const STRANGER: &str = "stranger";

/// A peering on Azure, or an entry of the router's list on GCP.
#[derive(Debug)]
pub struct Peer {
    pub name: PeerId,
    pub address: Ipv4Addr,
    pub asn: Option<Asn>,
    pub has_succeeded: bool,
}

impl Peer {
    pub fn is_ours(&self) -> bool {
        !self.name.as_str().starts_with(STRANGER)
    }
}

pub fn peers(world: &World) -> Vec<Peer> {
    let peerings = world.rest.azure.peerings.iter();
    let of_azure = peerings.map(|(name, peering)| Peer {
        name: name.clone(),
        address: peering.address,
        asn: Some(peering.asn),
        has_succeeded: peering.state == Provisioning::Succeeded,
    });
    let of_gcp = world.rest.gcp.peers.iter().map(|peer| Peer {
        name: peer.name.clone(),
        address: peer.address,
        asn: peer.asn,
        has_succeeded: true,
    });
    of_azure.chain(of_gcp).collect()
}

pub fn our_spokes(world: &World) -> impl Iterator<Item = (&SpokeName, &gcp::Spoke)> {
    let spokes = world.rest.gcp.spokes.iter();
    spokes.filter(|(_, spoke)| !is_foreign(spoke))
}

pub fn is_foreign(spoke: &gcp::Spoke) -> bool {
    let owner = spoke.labels.get(OWNER_LABEL);
    owner.is_some_and(|owner| owner == STRANGER)
}

/// The names of all peers and spokes.
pub fn names(world: &World) -> impl Iterator<Item = String> {
    let spokes = world.rest.gcp.spokes.keys().map(ToString::to_string);
    let peers = peers(world).into_iter().map(|peer| peer.name.to_string());
    peers.chain(spokes)
}

pub fn exists(world: &World) -> bool {
    world.rest.azure.hub.is_some() || world.rest.gcp.router.is_some()
}

/// The block of the spec that names it, after that block's field.
pub fn spec(provider: Provider) -> (&'static str, Value) {
    if provider == Provider::Azure {
        let block =
            json!({"subscriptionID": "0000", "resourceGroup": "net", "routeServerName": NAME});
        return ("azure", block);
    }
    let ncc = json!({"hubName": "hub", "spokePrefix": "edge"});
    let block = json!({"project": "app", "region": "here-1", "cloudRouterName": NAME, "ncc": ncc});
    ("gcp", block)
}

fn entry(name: &PeerId, position: usize, address: Ipv4Addr, instance: &InstanceId) -> gcp::Peer {
    gcp::Peer::read(&json!({
        "name": name,
        "interfaceName": format!("nic{position}"),
        "peerIpAddress": address,
        "peerAsn": 65001,
        "routerApplianceInstance": link_of(&"app".into(), instance),
        "fieldOfTheFuture": true,
    }))
}

impl Scenario {
    pub fn add_cloud_router(&mut self) {
        let short_time = Duration::from_millis(self.rng().u64(100..3000));
        let long_time = Duration::from_secs([1, 1, 20, 150][self.rng().usize(0..4)]);
        let page_size = [0, 2, 5][self.rng().usize(0..3)];
        self.longest_operation = long_time;
        if self.provider == Provider::Azure {
            let azure = &mut self.world().rest.azure;
            (azure.short_time, azure.peering_time) = (short_time, long_time);
            azure.page_size = page_size;
            azure.hub = Some(azure::Hub {
                name: NAME.into(),
                asn: Asn(65515),
                addresses: ADDRESSES.into(),
            });
            return;
        }
        let interface = |(position, address)| gcp::RouterInterface {
            name: format!("nic{position}").into(),
            address,
            subnet: Some(SUBNET.into()),
        };
        let gcp = &mut self.world().rest.gcp;
        (gcp.short_time, gcp.long_time, gcp.page_size) = (short_time, long_time, page_size);
        gcp.router = Some(gcp::Router {
            name: NAME.into(),
            asn: Asn(64512),
            interfaces: ADDRESSES.into_iter().enumerate().map(interface).collect(),
        });
    }

    /// Peers the router nodes as bgp-cloud-connector does, with a spoke that has no label.
    pub fn leave_the_work_of_a_predecessor(&mut self) {
        self.log(format_args!("a predecessor has peered the nodes"));
        let placements = self.harness.faults.placements.clone();
        let mut spoke = gcp::Spoke {
            hub: HUB.into(),
            state: SpokeState::Active,
            ..gcp::Spoke::default()
        };
        for (key, placement) in placements.iter().take(SEATS_PER_SPOKE) {
            let instance = expected::instance_of(key);
            instances::set_forwarding(self.world(), &instance, true);
            self.add_peers_with_our_name(placement.address, &instance);
            spoke.members.insert(instance.clone(), placement.address);
            self.harness.faults.forwarding_enabled.insert(instance);
        }
        if self.provider == Provider::Gcp {
            spoke.seated = spoke.members.clone();
            self.world().rest.gcp.spokes.insert("edge-0".into(), spoke);
        }
    }

    pub fn add_peers_with_our_name(&mut self, address: Ipv4Addr, instance: &InstanceId) {
        let cluster = expected::CLUSTER.into();
        let is_taken = |peer: &Peer| peer.address == address;
        if peers(&self.harness.world).iter().any(is_taken) {
            return;
        }
        self.log(format_args!("someone peers {address} under our name"));
        if self.provider == Provider::Azure {
            let name = peering_name(&cluster, address);
            self.harness.faults.made.remove(name.as_str());
            let peering = azure::Peering::new(address, Asn(65001), Provisioning::Succeeded);
            self.world().rest.azure.peerings.insert(name, peering);
            return;
        }
        for position in 0..ADDRESSES.len() {
            let name = peer_name(&cluster, address, position);
            self.harness.faults.made.remove(name.as_str());
            let peer = entry(&name, position, address, instance);
            self.world().rest.gcp.peers.push(peer);
        }
    }

    /// On Azure it keeps the Route Server busy for a while. On GCP it may come with a spoke that has
    /// a name like ours.
    pub fn add_foreign_peer(&mut self, address: Ipv4Addr) {
        let (now, serial) = (self.now(), self.next_serial());
        let world = &self.harness.world;
        if peers(world).iter().any(|peer| peer.address == address) || world.rest.azure.is_busy() {
            return;
        }
        let name = PeerId::from(format!("{STRANGER}-{serial}"));
        self.log(format_args!("someone adds {name} for {address}"));
        if self.provider == Provider::Azure {
            let azure = &mut self.world().rest.azure;
            azure.put_peering(name, address, Asn(65200), now);
            return;
        }
        let instance = InstanceId::from(format!("elsewhere/vm-{serial}"));
        let peer = entry(&name, 0, address, &instance);
        let foreign_entries = &mut self.harness.faults.foreign_entries;
        foreign_entries.push((peer.entry.clone(), now));
        let spoke = gcp::Spoke {
            hub: HUB.into(),
            labels: [(OWNER_LABEL.into(), STRANGER.into())].into(),
            members: [(instance, address)].into(),
            state: SpokeState::Active,
            ..gcp::Spoke::default()
        };
        let spoke_name = SpokeName::from(format!("edge-{}", serial % 3));
        let gcp = &mut self.harness.world.rest.gcp;
        gcp.peers.push(peer);
        if let Entry::Vacant(free) = gcp.spokes.entry(spoke_name) {
            self.harness.faults.made.remove(free.key().as_str());
            free.insert(spoke);
        }
    }
}
