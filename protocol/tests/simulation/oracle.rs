//! What ought to be, worked out from the model alone and in the plainest way, to judge the machines by.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use peerkeeper_protocol::{
    ApiVersion, Time,
    api::{ConfigSpec, Platform},
    cloud::{InstanceId, PeerSetId, State, aws::PeerRow},
    cluster::{Fact, Metadata, NODES, Node, SESSIONS},
    model::World,
    object::{Object, ObjectKey},
};
use serde_json::{Value, json};

pub const CLUSTER: &str = "sim";
pub type Seat = (PeerSetId, Ipv4Addr);

/// Where a router node is, whatever its Node says just now.
#[derive(Clone, Debug)]
pub struct Home {
    pub zone: &'static str,
    pub address: Ipv4Addr,
    pub joined: Time,
}

pub fn config_key(api: ApiVersion) -> ObjectKey {
    api.names().configs().key("cluster")
}

/// The configuration, and what it last said that could be read.
pub fn config(world: &World, api: ApiVersion) -> Option<(&Arc<Object>, ConfigSpec)> {
    let object = world.api.objects.get(&config_key(api))?;
    let mut content = object.content.value();
    json_patch::merge(&mut content, &legible_selector());
    Some((object, api.config_spec(&content["spec"]).unwrap()))
}

pub fn names_a_lost_server(world: &World, api: ApiVersion) -> bool {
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
    aws.route_servers
        .iter()
        .any(|server| !world.ec2.servers.contains_key(server))
}

/// Whether EC2 or frr-k8s tells the operator of sessions.
pub fn sees_sessions(world: &World, api: ApiVersion) -> bool {
    let cloud =
        config(world, api).is_some_and(|(_, spec)| matches!(spec.platform, Platform::Cloud(_)));
    cloud || !world.api.unlisted.contains_key(SESSIONS.kind)
}

/// The router selector, which is never edited but to garble it.
pub fn legible_selector() -> Value {
    json!({"spec": {"routerNodeSelector": {"router": "true"}}})
}

pub fn instance_of(node: &ObjectKey) -> InstanceId {
    node.name().replace("router", "i").into()
}

pub fn routers(world: &World) -> impl Iterator<Item = (&ObjectKey, &Arc<Node>)> {
    world
        .api
        .facts_of(NODES.kind)
        .filter_map(|(key, fact)| match fact {
            Fact::Node(node) if node.labels.contains_key("router") => Some((key, node)),
            _ => None,
        })
}

/// The peers that the spec calls for, with each one's node. A node that has lost its address or zone still counts.
pub fn seats(
    world: &World,
    api: ApiVersion,
    homes: &BTreeMap<ObjectKey, Home>,
) -> BTreeMap<Seat, ObjectKey> {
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
    let mut seats = BTreeMap::new();
    for (key, _) in routers(world).filter(|(_, node)| {
        world
            .ec2
            .instances
            .contains_key(node.instance.as_ref().unwrap())
    }) {
        let Home { zone, address, .. } = &homes[key];
        for endpoint in world.ec2.endpoints.values().filter(|endpoint| {
            endpoint.state == State::Available && aws.route_servers.contains(&endpoint.server)
        }) {
            if world.ec2.subnets[endpoint.subnet.as_ref().unwrap()]
                .0
                .as_str()
                == *zone
            {
                seats.insert((endpoint.id.clone(), *address), key.clone());
            }
        }
    }
    seats
}

pub fn tag(api: ApiVersion) -> String {
    format!("{}/{CLUSTER}", api.names().manager)
}

/// Under either API version's tag, if this one inherits.
pub fn is_ours(peer: &PeerRow, api: ApiVersion) -> bool {
    peer.tag == Some(tag(api))
        || (api == ApiVersion::V1beta1 && peer.tag == Some(tag(ApiVersion::V1alpha1)))
}

pub fn labelled<'a>(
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
