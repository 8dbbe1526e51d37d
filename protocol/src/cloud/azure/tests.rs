use serde_json::{Value, json};

use super::{Action::*, *};
use crate::cloud::{
    self, Failure, Instance, Ownership, Receipt, State, SurveyPlan, SurveyResult,
    rest::{self, samples::*},
};

fn at() -> Location {
    Location::from_annotation("azure:0000/net/router").unwrap()
}

fn hub() -> (Action, u16, Value) {
    let properties = json!({
        "provisioningState": "Succeeded", "routingState": "Provisioned",
        "virtualRouterAsn": 65515, "virtualRouterIps": ["10.0.9.4", "10.0.9.5"],
    });
    (
        GetRouteServer,
        200,
        json!({"name": "router", "properties": properties}),
    )
}

fn peering(name: &str, state: &str) -> Value {
    json!({"name": name, "properties": {"provisioningState": state, "peerIp": "10.0.0.1", "peerAsn": 65001}})
}

fn survey_of(replies: Vec<(Action, u16, Value)>) -> SurveyResult {
    let plan = SurveyPlan {
        routes: false,
        ..plan(cloud::Location::Azure(at()))
    };
    run(rest::survey_azure(at(), plan), replies).0
}

fn exchange(write: Write) -> rest::Exchange<cloud::Written> {
    rest::write(&cloud::Location::Azure(at()), &cloud::Write::Azure(write)).unwrap()
}

#[test]
fn only_our_own_failed_peering_counts_as_failed() {
    let value = [
        peering("demo-bgp-10-0-0-1", "Failed"),
        peering("firewall", "Failed"),
    ];
    let result = survey_of(vec![hub(), (ListPeerings, 200, json!({"value": value}))]);
    let peers = &result.peers.unwrap()[&at().set()];
    assert_eq!(
        Vec::from_iter(
            peers
                .iter()
                .map(|peer| (peer.ownership.clone(), peer.state))
        ),
        [
            (Ownership::Ours, State::Failed),
            (Ownership::Foreign("firewall".into()), State::Available)
        ]
    );
}

#[test]
fn a_listing_that_goes_on_at_another_origin_is_incomplete() {
    let page = json!({"value": [peering("demo-bgp-10-0-0-1", "Succeeded")], "nextLink": "https://other.example/2"});
    let result = survey_of(vec![hub(), (ListPeerings, 200, page)]);
    assert_eq!(
        result.peers.unwrap_err().failure.code,
        Failure::FOREIGN_LINK
    );
}

#[test]
fn a_page_of_interfaces_that_is_not_found_does_not_mean_that_its_vms_are_gone() {
    let plan = SurveyPlan {
        instances: vec!["net/vm".into()],
        ..plan(cloud::Location::Azure(at()))
    };
    let replies = [
        hub(),
        (ListPeerings, 200, json!({"value": []})),
        (
            ListInterfaces,
            200,
            json!({"value": [], "nextLink": format!("{ORIGIN}/2")}),
        ),
        (ListInterfaces, 404, json!({"error": {"code": "NotFound"}})),
    ];
    let instances = run(rest::survey_azure(at(), plan), replies).0.instances;
    let instance = &instances.unwrap().unwrap()[&"net/vm".into()];
    assert!(
        matches!(instance, Some(Instance::Unreadable(_))),
        "{instance:?}"
    );
}

#[test]
fn one_peering_that_cannot_be_read_hides_no_route_and_leaves_the_announcers_unknown() {
    let read = |routes: Value| {
        let value = ["demo-bgp-a", "demo-bgp-b"].map(|name| peering(name, "Succeeded"));
        let replies = [
            hub(),
            (ListPeerings, 200, json!({"value": value})),
            (ListLearnedRoutes, 500, json!({})),
            (
                ListLearnedRoutes,
                200,
                json!({"RouteServiceRole_IN_0": routes}),
            ),
        ];
        let plan = plan(cloud::Location::Azure(at()));
        run(rest::survey_azure(at(), plan), replies).0
    };
    let result = read(json!([{"network": "10.1.0.0/16"}]));
    assert_eq!(result.routes.unwrap().unwrap().len(), 1);
    assert!(result.announcements_error.is_some());
    assert!(read(json!([])).routes.unwrap().is_err());
}

#[test]
fn only_azures_own_word_shows_that_the_route_server_is_gone() {
    let gone = json!({"error": {"code": "ResourceNotFound"}});
    let result = survey_of(vec![(GetRouteServer, 404, gone)]);
    assert_eq!(result.peers.unwrap()[&at().set()], []);

    let result = survey_of(vec![(GetRouteServer, 404, json!("a proxy's page"))]);
    assert_eq!(result.peers.unwrap_err().failure.code, "HTTP404");
}

#[test]
fn an_interface_goes_back_whole_and_is_read_again_after_a_conflict() {
    let nic = |etag: &str, forwards: bool| {
        let properties = json!({"provisioningState": "Succeeded", "enableIPForwarding": forwards, "unknown": [1]});
        json!({"name": "nic", "etag": etag, "tags": {"by": etag}, "properties": properties})
    };
    let write = Write::EnableForwarding {
        instance: "net/vm".into(),
        interface: "nic".into(),
    };
    let (written, requests) = run(
        exchange(write),
        [
            (GetInterface, 200, nic("old", false)),
            (
                PutInterface,
                412,
                json!({"error": {"code": "PreconditionFailed"}}),
            ),
            (GetInterface, 200, nic("new", false)),
            (PutInterface, 200, json!({})),
        ],
    );
    assert!(written.is_ok());
    assert_eq!(requests[3].if_match.as_deref(), Some("new"));
    assert_eq!(requests[3].body, Some(nic("new", true)));
}

#[test]
fn a_peering_that_is_right_is_not_written_again() {
    let write = Write::PutPeering {
        name: "demo-bgp-10-0-0-1".into(),
        address: [10, 0, 0, 1].into(),
        asn: Asn(65001),
    };
    let found = peering("demo-bgp-10-0-0-1", "Succeeded");
    let (written, _) = run(exchange(write), [(GetPeering, 200, found)]);
    assert_eq!(written, Ok(Some(Receipt::Skipped)));
}

#[test]
fn only_calls_about_interfaces_use_the_second_identity() {
    let at = Location {
        interface_client: Some("second".into()),
        ..at()
    };
    assert_eq!(at.hub_request(ListPeerings, &[]).identity, None);
    let request = at.request(PutInterface, "managed", &[]);
    assert_eq!(request.identity, Some("second".into()));
}

#[test]
fn a_long_name_is_cut_before_its_address() {
    let (cluster, address) = ("c".repeat(90).into(), [10, 0, 128, 4].into());
    let name = peering_name(&cluster, address);
    assert_eq!(name.as_str(), "c".repeat(70) + "10-0-128-4");
    assert!(is_our_peering(&cluster, &name, address));
    assert!(!is_our_peering(
        &"demo".into(),
        &"demo2-bgp-10-0-128-4".into(),
        address
    ));
}

#[test]
fn a_vm_is_the_same_however_its_id_is_spelled() {
    let id = "azure:///subscriptions/S/resourcegroups/Demo-RG/providers/Microsoft.Compute/virtualMachines/Node-1";
    assert_eq!(instance(id), Some("demo-rg/node-1".into()));
    assert_eq!(instance(&id.replace("Node-1", "..")), None);
}

#[test]
fn a_client_secret_wins_and_cannot_serve_a_second_identity() {
    let login = Login::read(|key| Some(key.to_owned())).unwrap().unwrap();
    assert!(login.proof == Proof::ClientSecret("azure_client_secret".into()));
    assert!(login.as_client(&"second".into()).is_err());

    let without_tenant = Login::read(|key| (key != "azure_tenant_id").then(|| "x".into()));
    assert_eq!(without_tenant.err(), Some("has no tenant ID"));
}

#[test]
fn credentials_for_an_unknown_cloud_go_nowhere() {
    let government = Endpoints::of_cloud(Some("AzureUSGovernmentCloud")).unwrap();
    assert_eq!(government.authority, "https://login.microsoftonline.us");
    assert_eq!(
        government.scope(),
        "https://management.usgovcloudapi.net/.default"
    );
    assert_eq!(Endpoints::of_cloud(Some("AzureStackCloud")), None);
}
