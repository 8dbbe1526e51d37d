//! The example that everything runs on: three zones, each with a router node, and on AWS
//! with two endpoints.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use peerkeeper_protocol::ApiVersion;
use peerkeeper_protocol::cloud::Provider;
use peerkeeper_protocol::cluster::NodeName;
use peerkeeper_protocol::{api::NetworkName, bgp::Liveness};
use serde_json::{Value, json};

use super::bgp::Speakers;
use super::control_plane::ControlPlane;
use super::ec2::{Ec2, Instance, Peer, State};
use super::json::{is_ready, name_of, text};
use super::lab::{Lab, VM_ADDRESS};
use super::openshift::{CLUSTER_ID, OpenShift, SimulatedBgp};
use super::paths;
use super::rest::Rest;
use super::routers::Routers;
use super::wait::until;

pub const REGION: &str = "us-east-1";
/// The zone at index `n` has the subnet `10.0.<n + 1>.0/24`, and the node `router-<its letter>`.
pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const ROUTE_SERVER: &str = "rs-07d4b1e96c2a5f380";
pub const AMAZON_ASN: u64 = 64512;
pub const LOCAL_ASN: u64 = 65001;
pub const NETWORK: &str = "prod";
pub const SUBNET: &str = "10.100.0.0/16";
pub const OPERATOR_NAMESPACE: &str = "openshift-bgp-cloud-connector";

pub struct World {
    /// The API version that the methods below speak.
    pub api: ApiVersion,
    /// The cloud that the nodes are in. The simulators of the others run too.
    pub provider: Provider,
    pub rest: Rest,
    pub ec2: Ec2,
    pub routers: Routers,
    pub openshift: OpenShift,
    pub plane: ControlPlane,
}

impl World {
    /// A cluster with the operator's CRDs, beside a route server. No operator runs yet.
    pub async fn start(api: ApiVersion) -> Result<Self> {
        Self::on(ControlPlane::start().await?, api, Provider::Aws).await
    }

    /// The same in any cloud, on a control plane that is running already.
    pub async fn on(plane: ControlPlane, api: ApiVersion, provider: Provider) -> Result<Self> {
        Self::build(plane, api, provider, None).await
    }

    /// The same on AWS, with the lab's FRR at both ends of every session.
    pub async fn with_packets(plane: ControlPlane, api: ApiVersion, lab: Arc<Lab>) -> Result<Self> {
        Self::build(plane, api, Provider::Aws, Some(lab)).await
    }

    async fn build(
        plane: ControlPlane,
        api: ApiVersion,
        provider: Provider,
        lab: Option<Arc<Lab>>,
    ) -> Result<Self> {
        let rest = plane.rest();
        let ec2 = Ec2::start().await?;
        let routers = Routers::start(plane.home()).await?;
        let speakers: Arc<dyn Speakers> = match (lab, provider) {
            (Some(lab), _) => lab,
            (None, Provider::Aws) => Arc::new(SimulatedBgp),
            (None, Provider::Azure | Provider::Gcp) => Arc::new(routers.clone()),
        };
        plane.install_crds(api.crds()).await?;
        let openshift = OpenShift::start_with(rest.clone(), ec2.clone(), speakers).await?;
        let world = Self {
            api,
            provider,
            rest,
            ec2,
            routers,
            openshift,
            plane,
        };

        world
            .rest
            .apply(&namespace(OPERATOR_NAMESPACE, &json!({})))
            .await?;
        world.add_route_server(ROUTE_SERVER, AMAZON_ASN, &[4, 5]);
        world.routers.add_router(provider);
        for (zone, node) in ["router-a", "router-b", "router-c"].into_iter().enumerate() {
            world
                .add_router(node, ZONES[zone], &address(zone, 10))
                .await?;
        }
        Ok(world)
    }

    /// Adds a route server that has an endpoint at each of these hosts in every zone.
    pub fn add_route_server(&self, id: &str, asn: u64, hosts: &[u8]) {
        self.ec2.with(|region| {
            region.add_route_server(id, asn);
            for (index, zone) in ZONES.into_iter().enumerate() {
                for &host in hosts {
                    region.add_endpoint(id, zone, &address(index, host));
                }
            }
        });
    }

    /// Launches an instance, and registers it as a router node.
    pub async fn add_router(&self, name: &str, zone: &str, address: &str) -> Result<Instance> {
        self.add_node(name, zone, address, json!({"bgp_router": "true"}))
            .await
    }

    /// Likewise, but the node is no router.
    pub async fn add_worker(&self, name: &str, zone: &str, address: &str) -> Result<Instance> {
        self.add_node(name, zone, address, json!({})).await
    }

    async fn add_node(
        &self,
        name: &str,
        zone: &str,
        address: &str,
        mut labels: Value,
    ) -> Result<Instance> {
        let instance = self
            .ec2
            .with(|region| region.add_instance(name, zone, address));
        let provider_id = match self.provider {
            Provider::Aws => format!("aws:///{zone}/{}", instance.id),
            other => (self.routers).add_instance(other, name, zone, address.parse()?),
        };
        labels["kubernetes.io/hostname"] = json!(name);
        labels[ZONE_LABEL] = json!(zone);
        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": provider_id},
            "status": {"addresses": [{"type": "InternalIP", "address": address}]},
        });
        self.rest.post(paths::NODES, &node).await?;
        self.set_node_ready(&name.into(), true).await?;
        Ok(instance)
    }

    /// Adds a router in the same zone as another, named like it with a 2 at the end.
    pub async fn add_router_beside(&self, node: &NodeName) -> Result<NodeName> {
        let zone = self.ec2.with(|region| {
            let instance = region
                .instances
                .values()
                .find(|instance| instance.node == node.as_str())?;
            ZONES.iter().position(|zone| *zone == instance.zone)
        });
        let zone = zone.with_context(|| format!("{node} is in none of the example's zones"))?;
        let name = format!("{node}2");
        self.add_router(&name, ZONES[zone], &address(zone, 20))
            .await?;
        Ok(name.into())
    }

    pub async fn remove_router(&self, name: &str) -> Result<()> {
        self.rest.delete(paths::NODES, name).await?;
        self.ec2
            .with(|region| region.instances.retain(|_, instance| instance.node != name));
        self.routers.remove_instance(name);
        Ok(())
    }

    /// Sets the Node's condition as the kubelet would, or as the node controller would without one.
    pub async fn set_node_ready(&self, node: &NodeName, ready: bool) -> Result<()> {
        let (status, reason) = if ready {
            ("True", "KubeletReady")
        } else {
            ("Unknown", "NodeStatusUnknown")
        };
        let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status, "reason": reason}]}});
        self.rest
            .patch(paths::NODES, &format!("{node}/status"), &patch)
            .await?;
        Ok(())
    }

    /// The router node that the packet lab's route table sends the VM's traffic to, with its address.
    pub fn carrier(&self) -> Option<(NodeName, Ipv4Addr)> {
        self.ec2.with(|region| {
            let routes = region.route_table.iter().flatten();
            let matching = routes.filter(|(prefix, _)| prefix.contains(&IpAddr::V4(VM_ADDRESS)));
            let (_, &next_hop) = matching.max_by_key(|(prefix, _)| prefix.prefix_len())?;
            let instance = region
                .instances
                .values()
                .find(|found| found.address.parse() == Ok(next_hop))?;
            Some((instance.node.as_str().into(), next_hop))
        })
    }

    /// Starts a pod in one of the network's namespaces, and returns its namespace and name.
    pub async fn add_pod(
        &self,
        network: &NetworkName,
        node: &NodeName,
    ) -> Result<(String, String)> {
        let namespaces = self.rest.list(paths::NAMESPACES).await?;
        let namespace = namespaces
            .iter()
            .find(|found| text(&found["metadata"]["labels"]["cluster-udn"]) == network.as_str())
            .with_context(|| format!("no namespace has the label cluster-udn={network}"))?;
        let pods = format!("{}/{}/pods", paths::NAMESPACES, name_of(namespace));
        // With no kubelet to confirm it, only a deletion without grace ever finishes.
        let spec = json!({
            "nodeName": node,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "web", "image": "web"}],
        });
        let pod = self
            .rest
            .post(
                &pods,
                &json!({"metadata": {"generateName": "web-"}, "spec": spec}),
            )
            .await?;
        let running = json!({"status": {"phase": "Running"}});
        self.rest
            .patch(&pods, &format!("{}/status", name_of(&pod)), &running)
            .await?;
        Ok((name_of(namespace).to_owned(), name_of(&pod).to_owned()))
    }

    pub fn configs(&self) -> String {
        paths::configs(self.api)
    }

    pub fn routings(&self) -> String {
        paths::routings(self.api)
    }

    /// The configuration that discovers its neighbors from the route server.
    pub fn aws_config(&self) -> Value {
        let mut config = self.bare_config("AWS");
        config["spec"]["aws"] = json!({"region": REGION, "routeServerIDs": [ROUTE_SERVER]});
        config
    }

    /// The configuration for the cloud that the nodes are in.
    pub fn cloud_config(&self) -> Value {
        if self.provider == Provider::Aws {
            return self.aws_config();
        }
        let (field, block) = Routers::spec(self.provider);
        let mut config = self.bare_config(self.provider.label());
        config["spec"][field] = block;
        config
    }

    /// A configuration without a cloud, which declares these groups of nodes and neighbors.
    pub fn manual_config(&self, groups: Vec<Value>) -> Value {
        let mut config = self.bare_config("Manual");
        config["spec"]["bgp"][self.api.names().groups_field] = Value::Array(groups);
        config
    }

    fn bare_config(&self, platform: &str) -> Value {
        let mut spec =
            json!({"routerNodeSelector": {"bgp_router": "true"}, "bgp": {"localASN": LOCAL_ASN}});
        if matches!(self.api, ApiVersion::V1beta1) {
            spec["platform"] = json!(platform);
        }
        self.manifest(self.api.names().config_kind, "cluster", &spec)
    }

    /// A routing for the network of the same name.
    pub fn routing_manifest(&self, name: &str, subnets: &[&str]) -> Value {
        let spec = json!({"network": {"name": name, "subnets": subnets}});
        self.manifest(self.api.names().routing_kind, name, &spec)
    }

    fn manifest(&self, kind: &str, name: &str, spec: &Value) -> Value {
        json!({
            "apiVersion": format!("networking.openshift.io/{}", self.api),
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        })
    }

    /// Creates a namespace that belongs to the network of the same name.
    pub async fn add_namespace(&self, name: &str) -> Result<()> {
        let labels = json!({"k8s.ovn.org/primary-user-defined-network": "", "cluster-udn": name});
        self.rest.apply(&namespace(name, &labels)).await?;
        Ok(())
    }

    /// Creates a routing, and the namespace that it needs.
    pub async fn add_routing(&self, name: &str, subnets: &[&str]) -> Result<()> {
        self.add_namespace(name).await?;
        self.rest
            .apply(&self.routing_manifest(name, subnets))
            .await?;
        Ok(())
    }

    /// Creates the configuration for the cloud, and one routing.
    pub async fn apply_example(&self) -> Result<()> {
        self.apply_example_with(Liveness::default()).await
    }

    pub async fn apply_example_with(&self, liveness: Liveness) -> Result<()> {
        let mut config = self.cloud_config();
        if liveness != Liveness::default() {
            config["spec"]["bgp"]["livenessDetection"] = json!(liveness);
        }
        self.rest.apply(&config).await?;
        self.add_routing(NETWORK, &[SUBNET]).await
    }

    /// The configuration as it is now, or null.
    pub async fn config(&self) -> Value {
        self.rest.peek(&self.configs(), "cluster").await
    }

    /// The routing as it is now, or null.
    pub async fn routing(&self, name: &str) -> Value {
        self.rest.peek(&self.routings(), name).await
    }

    /// The value of the tag `managed-by` on the operator's peers.
    pub fn tag(&self) -> String {
        format!("{}/{CLUSTER_ID}", self.api.names().manager)
    }

    /// The live peers that carry the operator's tag, in order of ID.
    pub fn peers(&self) -> Vec<Peer> {
        let tag = self.tag();
        self.ec2.with(|region| {
            let all = region.peers.values();
            all.filter(|peer| peer.is_alive() && peer.tags.get("managed-by") == Some(&tag))
                .cloned()
                .collect()
        })
    }

    /// Whether every router forwards, and has exactly one peer, with its session up, on each of
    /// the route server's endpoints in its zone, and the operator has no other peer.
    pub fn is_peered_with(&self, route_server: &str) -> bool {
        let peers = self.peers();
        self.ec2.with(|region| {
            let mut wanted = 0;
            for instance in region.instances.values() {
                let endpoints = region.endpoints.values().filter(|endpoint| {
                    endpoint.route_server == route_server
                        && endpoint.zone == instance.zone
                        && endpoint.state == State::Available
                });
                for endpoint in endpoints {
                    let is_up = peers.iter().any(|peer| {
                        peer.endpoint == endpoint.id
                            && peer.address == instance.address
                            && peer.is_established()
                    });
                    if instance.source_dest_check || !is_up {
                        return false;
                    }
                    wanted += 1;
                }
            }
            peers.len() == wanted
        })
    }

    pub fn is_peered(&self) -> bool {
        match self.provider {
            Provider::Aws => self.is_peered_with(ROUTE_SERVER),
            Provider::Azure | Provider::Gcp => self.routers.is_peered(),
        }
    }

    /// Waits for that many more ticks of the operator.
    pub async fn await_listings(&self, count: usize) -> Result<()> {
        match self.provider {
            Provider::Aws => self.ec2.await_listings(count).await,
            Provider::Azure | Provider::Gcp => self.routers.await_listings(count).await,
        }
    }

    /// Waits until the example works, and both of its resources say so.
    pub async fn await_ready(&self) -> Result<()> {
        until("every router is peered", async || self.is_peered()).await?;
        until("the configuration is Ready", async || {
            is_ready(&self.config().await)
        })
        .await?;
        self.await_routing(NETWORK).await
    }

    pub async fn await_routing(&self, name: &str) -> Result<()> {
        let what = format!("the routing {name} is Ready");
        until(&what, async || is_ready(&self.routing(name).await)).await
    }

    /// Deletes every routing and the configuration, and checks that nothing is left of them.
    pub async fn delete_everything(&self) -> Result<()> {
        let (configs, routings) = (self.configs(), self.routings());
        for collection in [&configs, &routings] {
            for resource in self.rest.list(collection).await? {
                self.rest.delete(collection, name_of(&resource)).await?;
            }
        }
        until("the routings are gone", async || {
            self.rest.is_empty(&routings).await
        })
        .await?;
        until("the configuration is gone", async || {
            self.rest.is_empty(&configs).await
        })
        .await?;
        let mut left = self.routers.names();
        left.extend(self.peers().into_iter().map(|peer| peer.id));
        ensure!(
            left.is_empty(),
            "peers outlived the configuration: {left:?}"
        );
        for collection in [
            paths::NETWORKS,
            paths::ADVERTISEMENTS,
            paths::FRR_CONFIGURATIONS,
        ] {
            let what = format!("{collection} is empty");
            until(&what, async || self.rest.is_empty(collection).await).await?;
        }
        Ok(())
    }
}

/// An address in the subnet of the zone at that index.
pub fn address(zone: usize, host: u8) -> String {
    format!("10.0.{}.{host}", zone + 1)
}

fn namespace(name: &str, labels: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}
