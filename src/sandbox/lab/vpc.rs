//! The part of the lab that is always there: the VPC's router, the client and the VM.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use ipnet::IpNet;
use peerkeeper_protocol::bgp::Asn;

use super::frr::{Frr, POLL, Role};
use super::host::{Entrance, Host};
use super::system::System;
use crate::sandbox::lock;
use crate::sandbox::world::SUBNET;

pub const CLIENT: &str = "client";
pub const VM_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 100, 0, 5);
/// Seen only between the endpoints and the VPC's router.
pub(super) const VPC_ASN: Asn = Asn(4_294_967_000);

const CLIENT_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 100, 10);
/// The VM's address on the link that carries its replies.
const REPLY_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 200, 10);
/// The VM's address on the bridge that stands for OVN's overlay.
const OVERLAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 1);

pub(super) struct Vpc {
    pub(super) system: System,
    frr: Frr,
    client: Arc<Host>,
    vm: Arc<Host>,
    router: Arc<Host>,
    hosts: Mutex<BTreeMap<String, Weak<Host>>>,
    /// The gateways of the subnets that exist. It is held while one is made.
    subnets: tokio::sync::Mutex<BTreeSet<Ipv4Addr>>,
    links: AtomicU32,
    routes: Mutex<BTreeMap<IpNet, Ipv4Addr>>,
}

/// The VPC's router has the first address of each /24.
pub(super) fn gateway_of(address: Ipv4Addr) -> Ipv4Addr {
    let [a, b, c, _] = address.octets();
    Ipv4Addr::new(a, b, c, 1)
}

impl Vpc {
    pub(super) async fn start(system: System) -> Result<Self> {
        let router = Arc::new(Host::first(&system).await?);
        let client = Arc::new(Host::beside(&router, &system).await?);
        let vm = Arc::new(Host::beside(&router, &system).await?);
        let hosts = [("vpc", &router), (CLIENT, &client), ("vm", &vm)];
        let vpc = Self {
            hosts: Mutex::new(
                hosts
                    .map(|(name, host)| (name.to_owned(), Arc::downgrade(host)))
                    .into(),
            ),
            frr: Frr::start(Arc::clone(&router), &system, Role::Listens).await?,
            system,
            client,
            vm,
            router,
            subnets: tokio::sync::Mutex::default(),
            links: AtomicU32::new(0),
            routes: Mutex::default(),
        };
        vpc.attach(&vpc.client, CLIENT_ADDRESS).await?;
        vpc.attach(&vpc.vm, REPLY_ADDRESS).await?;
        vpc.vm.ip(&[bridge("overlay", OVERLAY_ADDRESS)]).await?;
        vpc.vm.ip(&bring_up("overlay", OVERLAY_ADDRESS, 16)).await?;
        vpc.vm
            .ip(&[format!("address add {VM_ADDRESS}/32 dev overlay")])
            .await?;
        vpc.frr.configure(&route_table_config()).await?;
        Ok(vpc)
    }

    pub(super) fn client(&self) -> &Host {
        &self.client
    }

    pub(super) fn entrance(&self, name: &str) -> Result<Entrance> {
        let hosts = lock(&self.hosts);
        let host = hosts.get(name).and_then(Weak::upgrade).with_context(|| {
            let running = hosts.iter().filter(|(_, host)| host.strong_count() > 0);
            let names: Vec<&str> = running.map(|(name, _)| name.as_str()).collect();
            format!("the lab has no host {name}. It has: {}", names.join(", "))
        })?;
        Ok(host.entrance.clone())
    }

    /// Starts a host in the subnet that holds its address.
    pub(super) async fn add_host(&self, name: &str, address: Ipv4Addr) -> Result<Arc<Host>> {
        let host = Arc::new(Host::beside(&self.router, &self.system).await?);
        self.attach(&host, address).await?;
        let mut hosts = lock(&self.hosts);
        hosts.retain(|_, host| host.strong_count() > 0);
        hosts.insert(name.to_owned(), Arc::downgrade(&host));
        Ok(host)
    }

    /// Lets a node deliver packets to the VM, as OVN would.
    pub(super) async fn join_overlay(&self, node: &Host, address: Ipv4Addr) -> Result<()> {
        let [.., subnet, host] = address.octets();
        let [a, b, ..] = OVERLAY_ADDRESS.octets();
        self.link(&self.vm, "overlay", node, "ovn0").await?;
        node.ip(&[
            format!(
                "address add {}/16 dev ovn0",
                Ipv4Addr::new(a, b, subnet, host)
            ),
            "link set ovn0 up".to_owned(),
            format!("route add {SUBNET} via {OVERLAY_ADDRESS}"),
        ])
        .await
    }

    /// The route table, as it was a moment ago.
    pub(super) fn routes(&self) -> BTreeMap<IpNet, Ipv4Addr> {
        lock(&self.routes).clone()
    }

    pub(super) async fn follow_routes(&self) -> Result<()> {
        loop {
            let routes = self.frr.installed_routes().await?;
            *lock(&self.routes) = routes;
            tokio::time::sleep(POLL).await;
        }
    }

    async fn attach(&self, host: &Host, address: Ipv4Addr) -> Result<()> {
        let gateway = gateway_of(address);
        let subnet = format!("net{:08x}", gateway.to_bits());
        {
            let mut subnets = self.subnets.lock().await;
            if subnets.insert(gateway) {
                self.router.ip(&[bridge(&subnet, gateway)]).await?;
                self.frr.wait_for_interface(&subnet).await?;
                self.router.ip(&bring_up(&subnet, gateway, 24)).await?;
            }
        }
        self.link(&self.router, &subnet, host, "eth0").await?;
        host.ip(&[
            format!("link set eth0 address {} up", mac_of(address)),
            format!("address add {address}/24 dev eth0"),
            format!("route add default via {gateway}"),
        ])
        .await
    }

    /// Joins a bridge on one host to a new interface on another.
    async fn link(&self, from: &Host, bridge: &str, to: &Host, interface: &str) -> Result<()> {
        let port = format!("port{}", self.links.fetch_add(1, Ordering::Relaxed));
        from.ip(&[
            format!(
                "link add {port} type veth peer name {interface} netns {}",
                to.namespace()
            ),
            format!("link set {port} master {bridge} up"),
        ])
        .await
    }
}

fn bridge(name: &str, address: Ipv4Addr) -> String {
    format!("link add {name} address {} type bridge", mac_of(address))
}

fn bring_up(name: &str, address: Ipv4Addr, length: u8) -> Vec<String> {
    vec![
        format!("address add {address}/{length} dev {name}"),
        format!("link set {name} up"),
    ]
}

/// An address keeps its MAC, so that no neighbor cache goes stale. A bridge would otherwise take a
/// new one as its ports come and go.
fn mac_of(address: Ipv4Addr) -> String {
    format!(
        "02:00:{}",
        address
            .octets()
            .map(|octet| format!("{octet:02x}"))
            .join(":")
    )
}

/// Takes routes from any endpoint, and installs one path to each prefix, as Route Server does.
fn route_table_config() -> Vec<String> {
    vec![
        "route-map nothing deny 1".to_owned(),
        format!("router bgp {VPC_ASN}"),
        "no bgp ebgp-requires-policy".to_owned(),
        "neighbor endpoints peer-group".to_owned(),
        "neighbor endpoints remote-as external".to_owned(),
        "bgp listen range 0.0.0.0/0 peer-group endpoints".to_owned(),
        "address-family ipv4 unicast".to_owned(),
        "maximum-paths 1".to_owned(),
        "neighbor endpoints route-map nothing out".to_owned(),
    ]
}
