use serde_json::{Value, json};

use super::{Action::*, *};
use crate::{
    Time,
    bgp::Asn,
    cloud::{
        self, FailureKind, Receipt, Route, SetDetails, SurveyResult,
        rest::{self, samples::*},
    },
};

const OURS: &str = "demo-bgp-10-0-0-1-0";

fn at() -> Location {
    Location::from_annotation("gcp:app/region/router/edge/hub").unwrap()
}

fn router(peers: &[Value]) -> (Action, u16, Value) {
    let interface =
        json!({"name": "nic0", "ipRange": "10.0.0.9/24", "subnetwork": "subnetworks/workers"});
    let router = json!({
        "name": "router", "network": "networks/vpc", "bgp": {"asn": 64512},
        "interfaces": [interface], "bgpPeers": peers,
    });
    (GetRouter, 200, router)
}

fn our_entry() -> Value {
    json!({"name": OURS, "interfaceName": "nic0", "peerIpAddress": "10.0.0.1", "peerAsn": 65001})
}

fn survey_of(replies: Vec<(Action, u16, Value)>) -> SurveyResult {
    let plan = plan(cloud::Location::Gcp(at()));
    run(rest::survey_gcp(at(), plan), replies).0
}

fn exchange(change: Change, first_sent: u64) -> rest::Exchange<cloud::Written> {
    let first_sent = Time::from_millis(first_sent);
    let write = cloud::Write::Gcp(Write { change, first_sent });
    rest::write(&cloud::Location::Gcp(at()), &write).unwrap()
}

#[test]
fn a_spoke_is_ours_only_with_our_name_our_hub_and_no_other_label() {
    let spoke = |name: &str, hub: &str, owner: Option<&str>| {
        let labels = Value::from_iter(owner.map(|owner| (OWNER_LABEL, owner)));
        json!({"name": name, "hub": format!("projects/42/locations/global/hubs/{hub}"), "labels": labels})
    };
    let spokes = [
        spoke("edge-0", "hub", Some("demo")),
        spoke("edge-1", "hub", None),
        spoke("edge-2", "hub", Some("another")),
        spoke("edge-3", "other", Some("demo")),
        spoke("edge-b-0", "hub", Some("demo")),
    ];
    let result = survey_of(vec![
        router(&[]),
        (ListSpokes, 200, json!({"spokes": spokes})),
    ]);
    let Some(SetDetails::Gcp(details)) = result.details else {
        panic!("{:?}", result.peers);
    };
    use Claim::*;
    assert_eq!(
        Vec::from_iter(details.spokes.iter().map(|spoke| spoke.claim)),
        [Ours, Unlabelled, Foreign, Foreign, Foreign]
    );
}

#[test]
fn a_listing_with_an_unreachable_location_is_incomplete() {
    let result = survey_of(vec![
        router(&[]),
        (ListSpokes, 200, json!({"unreachable": ["region"]})),
    ]);
    assert_eq!(
        result.peers.unwrap_err().failure.code,
        "LocationUnreachable"
    );
}

#[test]
fn a_route_that_the_network_drops_is_not_installed() {
    let route = |prefix, status| json!({"destRange": prefix, "nextHopIp": "10.0.0.1", "routeStatus": status});
    let status = json!({"result": {
        "bgpPeerStatus": [{"name": OURS, "status": "UP"}],
        "bestRoutes": [route("10.1.0.0/16", "ACTIVE"), route("10.2.0.0/16", "DROPPED")],
    }});
    let result = survey_of(vec![
        router(&[our_entry()]),
        (ListSpokes, 200, json!({})),
        (GetRouterStatus, 200, status),
    ]);
    assert!(result.peers.unwrap()[&at().set()][0].is_up());
    let routes = Vec::from_iter(result.routes.unwrap().unwrap().into_values());
    assert!(matches!(
        routes[..],
        [Route::Installed { .. }, Route::Rejected { .. }]
    ));
}

#[test]
fn a_rate_limit_is_no_denial_and_leaves_the_sessions_unknown() {
    let limited = json!({"error": {"code": 403, "errors": [{"reason": "rateLimitExceeded"}]}});
    let result = survey_of(vec![
        router(&[our_entry()]),
        (ListSpokes, 200, json!({})),
        (GetRouterStatus, 403, limited),
    ]);
    assert_eq!(result.peers.unwrap()[&at().set()][0].bgp_up, None);
    let failure = result.sessions_error.unwrap().failure;
    assert_eq!(failure.kind(), FailureKind::Throttled);
}

#[test]
fn a_patch_of_the_router_keeps_every_other_entry_and_field() {
    let theirs = json!({"name": "vpn", "md5AuthenticationKeyName": "key", "unknown": [1]});
    let mut ours = our_entry();
    ours["advertisedRoutePriority"] = json!(7);
    let put = vec![PeerEntry {
        name: OURS.into(),
        interface: "nic0".into(),
        neighbor: [10, 0, 0, 9].into(),
        address: [10, 0, 0, 1].into(),
        asn: Asn(65002),
        instance: "zone/vm".into(),
    }];
    let remove = vec![("demo-bgp-10-0-0-2-0".into(), [10, 0, 0, 2].into())];
    let (written, requests) = run(
        exchange(Change::SetPeers { remove, put }, 0),
        [
            router(&[theirs.clone(), json!({"name": "demo-bgp-10-0-0-2-0"}), ours]),
            (
                PatchRouter,
                200,
                json!({"name": "operation-1", "status": "RUNNING"}),
            ),
        ],
    );
    assert!(matches!(written, Ok(Some(Receipt::Running(_)))));
    let body = requests[1].body.as_ref().unwrap();
    let [first, second] = &body["bgpPeers"].as_array().unwrap()[..] else {
        panic!("{body}");
    };
    assert_eq!(*first, theirs);
    assert_eq!(second["peerAsn"], 65002);
    assert_eq!(second["advertisedRoutePriority"], 7);
}

#[test]
fn forwarding_never_allows_a_restart_and_a_repeat_has_the_same_request_id() {
    let query = |first_sent| {
        let instance = json!({"fingerprint": "abc", "metadata": {"items": []}});
        let (_, requests) = run(
            exchange(Change::EnableForwarding("zone/vm".into()), first_sent),
            [
                (GetInstance, 200, instance),
                (UpdateInstance, 200, json!({"name": "operation-1"})),
            ],
        );
        let whole = json!({"fingerprint": "abc", "metadata": {"items": []}, "canIpForward": true});
        assert_eq!(requests[1].body, Some(whole));
        let url = requests[1].url(&ORIGIN.parse().unwrap()).unwrap();
        url.query().unwrap().to_owned()
    };
    assert!(query(1).starts_with("mostDisruptiveAllowedAction=REFRESH&requestId="));
    assert_eq!(query(1), query(1));
    assert_ne!(query(1), query(2));
}

#[test]
fn a_key_can_reach_no_metadata_service_and_run_no_program() {
    let read = |source: Value| {
        let key = json!({"type": "external_account", "credential_source": source});
        Key::read(&key.to_string()).err()
    };
    assert_eq!(read(json!({"file": "/token", "format": {}})), None);
    for source in [
        json!({"url": "https://tokens.example"}),
        json!({"executable": {"command": "true"}}),
        json!({"file": "/token", "environment_id": "aws1"}),
    ] {
        assert_eq!(
            read(source),
            Some("has a credential_source that is not a file")
        );
    }
    assert!(Key::read(r#"{"type": "authorized_user"}"#).is_err());
}

#[test]
fn federation_takes_all_four_variables_or_none() {
    assert_eq!(Identity::from_variables(|_| None), Ok(None));
    assert!(Identity::from_variables(|name| (name != "POOL_ID").then(|| "1".into())).is_err());
    let identity = Identity::from_variables(|_| Some("1".into())).unwrap();
    assert_eq!(
        credentials_request(identity.as_ref()).provider_spec["audience"],
        "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/1/providers/1"
    );
}
