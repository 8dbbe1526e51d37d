use super::*;
use crate::{
    cloud::{Provider, SetState},
    operator::{
        config::samples::{Cluster, SET, cloud_spec, declared_group, declared_spec, peer_set},
        messages::{InstanceReport, Scope},
        samples::{address, location, peer},
    },
};

fn only_router(cluster: &Cluster, sets: &[PeerSet]) -> RouterNode {
    routers(&cluster.observed(), &cloud_spec(), Some(sets), false)
        .nodes
        .remove(0)
}

#[test]
fn a_node_has_a_session_with_each_available_set_of_its_zone() {
    let mut cluster = Cluster::with_nodes(&[(1, "a")]);
    cluster.list_peers(vec![peer("p", 1)]);
    let pending = PeerSet {
        state: SetState::Pending,
        ..peer_set("pending", "a")
    };
    let router = only_router(
        &cluster,
        &[peer_set(SET, "a"), pending, peer_set("elsewhere", "b")],
    );
    let [session] = &router.sessions[..] else {
        panic!("{router:?}")
    };
    assert_eq!(
        (session.peer_set.clone(), session.up),
        (Some(SET.into()), Some(true))
    );
}

#[test]
fn each_thing_that_a_node_lacks_is_a_reason_of_its_own() {
    let why = |change: fn(&mut Node)| {
        let mut cluster = Cluster::with_nodes(&[(1, "a")]);
        change(Arc::make_mut(
            cluster.facts.nodes.values_mut().next().unwrap(),
        ));
        only_router(&cluster, &[peer_set(SET, "b")]).ineligible
    };
    assert_eq!(
        why(|node| node.addresses.clear()),
        Some(Ineligible::NoAddress)
    );
    assert_eq!(why(|node| node.labels.clear()), Some(Ineligible::NoZone));
    assert_eq!(
        why(|node| node.instance = None),
        Some(Ineligible::NoProviderId)
    );
    assert_eq!(
        why(|node| node.addresses = vec![address(8), address(9)]),
        Some(Ineligible::NoPrimaryAddress)
    );
    assert_eq!(why(|_| {}), Some(Ineligible::NoEndpoint("a".into())));
}

#[test]
fn a_session_on_an_unwanted_server_stays_until_a_new_one_is_up() {
    let mut cluster = Cluster::with_nodes(&[(1, "a")]);
    cluster.list_peers(vec![peer("old", 1)]);
    let sets = [
        PeerSet {
            state: SetState::Unwanted,
            ..peer_set(SET, "a")
        },
        peer_set("new", "a"),
    ];
    let outgoing =
        |router: RouterNode| Vec::from_iter(router.sessions.iter().map(|session| session.outgoing));
    assert_eq!(outgoing(only_router(&cluster, &sets)), [false, true]);

    cluster
        .cloud
        .writers
        .entry("new".into())
        .or_default()
        .report
        .peers = vec![peer("new", 1)];
    assert_eq!(outgoing(only_router(&cluster, &sets)), [false]);
}

#[test]
fn a_cloud_may_have_no_zones_two_neighbors_in_a_set_and_sessions_from_frr_k8s() {
    let mut cluster = Cluster::with_nodes(&[(1, "")]);
    let scope = Scope {
        location: location("azure:0000/net/router"),
        tag: cluster.observed().names().owner_tag(&"test".into()),
        servers: Vec::new(),
    };
    cluster.list(scope, vec![peer("p", 1)]);
    let (name, first, second) = (
        NodeName::from("node-1"),
        address(4).into(),
        address(5).into(),
    );
    let session = Session {
        node: name.clone(),
        peer: second,
        established: true,
        bfd_up: None,
    };
    let capabilities = Provider::Azure.capabilities();
    let sets = [PeerSet {
        zone: None,
        addresses: vec![first, second],
        ..peer_set(SET, "")
    }];
    let (observed, reported) = (cluster.observed(), [((&name, second), &session)].into());
    let cloud = CloudRouters::new(&observed, capabilities, Some(&sets), reported);
    let router = cloud.routers(&cloud_spec()).nodes.remove(0);
    assert_eq!(router.ineligible, None);
    assert_eq!(
        Vec::from_iter(router.sessions.iter().map(|session| session.up)),
        [None, Some(true)]
    );
}

#[test]
fn declared_groups_that_disagree_about_a_neighbor_make_their_node_ineligible() {
    let cluster = Cluster::with_nodes(&[(1, "a")]);
    let spec = declared_spec(vec![declared_group("a", 64512), declared_group("a", 64513)]);
    let router = routers(&cluster.observed(), &spec, None, false)
        .nodes
        .remove(0);
    assert!(matches!(
        router.ineligible,
        Some(Ineligible::GroupsClash(_))
    ));
    assert_eq!(router.sessions.len(), 1);
}

#[test]
fn a_node_gets_no_peer_that_would_lead_nowhere() {
    let why = |change: fn(&mut InstanceReport)| {
        let mut cluster = Cluster::with_nodes(&[(1, "a")]);
        change(cluster.cloud.forwarding.values_mut().next().unwrap());
        let set = PeerSet {
            subnet: Some("here".into()),
            ..peer_set(SET, "a")
        };
        let router = only_router(&cluster, &[set]);
        assert_eq!(router.sessions.is_empty(), router.ineligible.is_some());
        router.ineligible
    };
    assert_eq!(
        why(|instance| instance.details.subnet = Some("here".into())),
        None
    );
    assert_eq!(
        why(|instance| instance.details.subnet = Some("there".into())),
        Some(Ineligible::NoEndpointInSubnet("there".into()))
    );
    assert_eq!(
        why(|instance| instance.state = ForwardingState::Terminated),
        Some(Ineligible::Terminated("i-1".into()))
    );
    assert_eq!(
        why(|instance| instance.address = Some(address(9))),
        Some(Ineligible::AddressNotForwarding(address(1)))
    );
}
