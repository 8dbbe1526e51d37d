//! The expected state, computed from the model alone and as simply as possible. The checks compare
//! the operator's work with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use peerkeeper_protocol::{
    ApiVersion, Time,
    api::{ConfigSpec, Platform},
    cloud::{InstanceId, PeerSetId, Provider, State, SubnetId, aws::PeerRow},
    cluster::{
        FRR_CONFIGURATIONS, Fact, MACHINES, Metadata, NAMESPACES, NODES, Node, NodeName, SESSIONS,
        VMS, Vm, WORKLOADS, host_routes, ovn::NETWORK_PREFIX,
    },
    model::World,
    object::{Object, ObjectKey},
};
use serde_json::{Value, json};

use crate::{instances, router};

pub const CLUSTER: &str = "sim";
/// The nodes that are no routers. Only the first ever runs a pod of our networks.
pub const WORKERS: [&str; 2] = ["busy", "idle"];
/// The names of the networks that users make begin with it.
pub const USERS_PREFIX: &str = "users-";
/// Identifies a peer by its endpoint and its node's address.
pub type PeerKey = (PeerSetId, Ipv4Addr);

/// A router node's true zone and address, whatever its Node object currently says.
#[derive(Clone, Debug)]
pub struct Placement {
    pub zone: &'static str,
    pub address: Ipv4Addr,
    pub joined: Time,
}

pub fn config_key(api: ApiVersion) -> ObjectKey {
    api.names().configs().key("cluster")
}

/// The configuration and its spec, with any corruption of the router selector undone.
pub fn config(world: &World, api: ApiVersion) -> Option<(&Arc<Object>, ConfigSpec)> {
    let object = world.api.objects.get(&config_key(api))?;
    let mut content = object.content.value();
    json_patch::merge(&mut content, &valid_selector());
    Some((object, api.config_spec(&content["spec"]).unwrap()))
}

pub fn names_missing_server(world: &World, api: ApiVersion) -> bool {
    let Some((
        _,
        ConfigSpec {
            platform: Platform::Cloud(aws),
            ..
        },
    )) = config(world, api)
    else {
        return false;
    };
    if aws.location.provider() != Provider::Aws {
        return !router::exists(world);
    }
    aws.route_servers
        .iter()
        .any(|server| !world.ec2.servers.contains_key(server))
}

/// Whether the cloud or frr-k8s tells the operator of sessions.
pub fn sees_sessions(world: &World, api: ApiVersion) -> bool {
    let provider = config(world, api).and_then(|(_, spec)| spec.provider());
    let cloud = matches!(provider, Some(Provider::Aws | Provider::Gcp));
    cloud || !world.api.unlisted.contains_key(SESSIONS.kind)
}

/// A patch that restores the router selector. The simulation only ever edits it to corrupt it.
pub fn valid_selector() -> Value {
    json!({"spec": {"routerNodeSelector": {"router": "true"}}})
}

/// Its form suits every cloud: on Azure it begins with a resource group, and on GCP with a zone.
pub fn instance_of(node: &ObjectKey) -> InstanceId {
    format!("sim/{}", node.name().replace("router", "i")).into()
}

/// The subnet that a zone's nodes are in.
pub fn subnet_of(zone: &str) -> SubnetId {
    format!("subnet-{zone}").into()
}

pub fn is_dead(world: &World, node: &ObjectKey) -> bool {
    world.openshift.dead_nodes.contains(&node.name().into())
}

/// The pods of a ClusterUserDefinedNetwork, each with its node. A namespace has its network's name.
pub fn pods_of<'a>(
    world: &'a World,
    network: &'a ObjectKey,
) -> impl Iterator<Item = (&'a ObjectKey, Option<&'a NodeName>)> {
    let namespace = network
        .name()
        .strip_prefix(NETWORK_PREFIX)
        .filter(|name| world.api.facts.contains_key(&NAMESPACES.key(name)));
    world
        .api
        .facts_of(WORKLOADS.kind)
        .filter_map(move |(key, fact)| match fact {
            Fact::Workload(node) if key.namespace() == namespace => Some((key, node.as_ref())),
            _ => None,
        })
}

pub fn vms(world: &World) -> impl Iterator<Item = (&ObjectKey, Arc<Vm>)> {
    let facts = world.api.facts_of(VMS.kind);
    facts.filter_map(|(key, fact)| Some((key, fact.clone().into_vm()?)))
}

pub fn host_route_objects(world: &World) -> impl Iterator<Item = host_routes::Stored> {
    let objects = world
        .api
        .objects_of(FRR_CONFIGURATIONS.kind)
        .filter(|(key, _)| host_routes::is_key(key));
    objects.filter_map(|(_, object)| host_routes::Stored::read(&object.content.value()))
}

pub fn routers(world: &World) -> impl Iterator<Item = (&ObjectKey, &Arc<Node>)> {
    world
        .api
        .facts_of(NODES.kind)
        .filter_map(|(key, fact)| match fact {
            Fact::Node(node) if node.labels.contains_key("router") => Some((key, node)),
            _ => None,
        })
        .filter(|(key, _)| !world.api.facts.contains_key(&MACHINES.key(key.name())))
}

/// Whether the cloud has learned any route.
pub fn has_routes(world: &World) -> bool {
    let (azure, gcp) = (&world.rest.azure, &world.rest.gcp);
    let of_azure = azure.peerings.values().map(|peering| &peering.learned);
    let of_gcp = gcp.peers.iter().flat_map(|peer| &peer.learned);
    !world.ec2.routes.is_empty() || of_azure.chain(of_gcp).any(|learned| !learned.is_empty())
}

/// The peers that the spec calls for, with each one's node. A node that has lost its address or
/// zone still counts.
pub fn wanted_peers(
    world: &World,
    api: ApiVersion,
    placements: &BTreeMap<ObjectKey, Placement>,
) -> BTreeMap<PeerKey, ObjectKey> {
    let Some((
        _,
        ConfigSpec {
            platform: Platform::Cloud(aws),
            ..
        },
    )) = config(world, api)
    else {
        return BTreeMap::new();
    };
    let mut wanted_peers = BTreeMap::new();
    for (key, node) in routers(world) {
        let instance = node.instance.as_ref().unwrap();
        if !instances::exists(world, instance) {
            continue;
        }
        let Placement { zone, address, .. } = &placements[key];
        if router::exists(world) {
            wanted_peers.insert((aws.location.router_set(), *address), key.clone());
        }
        for endpoint in world.ec2.endpoints.values().filter(|endpoint| {
            endpoint.state == State::Available && aws.route_servers.contains(&endpoint.server)
        }) {
            if endpoint.subnet == Some(subnet_of(zone)) {
                wanted_peers.insert((endpoint.id.clone(), *address), key.clone());
            }
        }
    }
    wanted_peers
}

pub fn tag(api: ApiVersion) -> String {
    format!("{}/{CLUSTER}", api.names().manager)
}

/// Whether the peer has our tag. Under v1beta1, the v1alpha1 tag counts too.
pub fn is_ours(peer: &PeerRow, api: ApiVersion) -> bool {
    peer.tag == Some(tag(api))
        || (api == ApiVersion::V1beta1 && peer.tag == Some(tag(ApiVersion::V1alpha1)))
}

/// The objects of this kind that have the operator's managed-by label.
pub fn managed_objects<'a>(
    world: &'a World,
    kind: &'a str,
    api: ApiVersion,
) -> impl Iterator<Item = (&'a ObjectKey, &'a Arc<Object>)> {
    world
        .api
        .objects_of(kind)
        .filter(move |(_, object)| Metadata::of(object).is_managed_by(api.names().manager))
}

pub fn nodes_with_a_session(world: &mut World) -> BTreeSet<String> {
    world
        .sessions()
        .into_iter()
        .filter(|(_, up)| up.is_some())
        .map(|((node, _), _)| node.to_string())
        .collect()
}
