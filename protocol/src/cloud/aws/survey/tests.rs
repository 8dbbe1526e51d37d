use super::*;
use crate::{
    Time,
    cloud::{Location, OwnerTag, Route, aws::RouteRow},
};

fn survey_of_peers_and_routes() -> Survey {
    Survey::new(
        "here-1".into(),
        SurveyPlan {
            began: Time::default(),
            location: Location::Aws("here-1".into()),
            tag: OwnerTag {
                current: "us".into(),
                inherited: None,
            },
            servers: vec!["rs-1".into()],
            topology: false,
            known_blocks: None,
            instances: Vec::new(),
            routes: true,
            routers: BTreeSet::new(),
            expected: BTreeSet::new(),
            operations: BTreeSet::new(),
            nodes: BTreeSet::new(),
        },
    )
}

fn page(rows: Vec<Row>, next: Option<&str>) -> Result<Page, CloudError> {
    Ok(Page {
        rows,
        next: next.map(str::to_owned),
    })
}

fn peer(id: &str, tag: &str) -> Row {
    Row::Peer(PeerRow {
        id: id.into(),
        endpoint: "rse-1".into(),
        server: None,
        address: [10, 0, 0, 1].into(),
        state: State::Available,
        options: None,
        tag: Some(tag.into()),
        bgp_up: true,
        bfd_up: None,
    })
}

#[test]
fn a_page_that_fails_fails_the_listing_and_the_routes() {
    let mut survey = survey_of_peers_and_routes();
    survey.accept(page(vec![peer("a", "us")], Some("2")), Time::default());
    assert_eq!(survey.next_call(), Some((&Query::Peers, Some("2"))));
    survey.accept(
        Err(CloudError::timeout(Action::DescribeRouteServerPeers)),
        Time::default(),
    );
    assert_eq!(survey.next_call(), None);
    assert_eq!(survey.finish(CredentialSource::Ambient).errors().count(), 2);
}

#[test]
fn a_token_that_comes_twice_is_a_bad_reply() {
    let mut survey = survey_of_peers_and_routes();
    survey.accept(page(Vec::new(), Some("again")), Time::default());
    survey.accept(page(Vec::new(), Some("again")), Time::default());
    let error = survey.finish(CredentialSource::Ambient).peers.unwrap_err();
    assert_eq!(error.failure.code, Failure::BAD_REPLY);
}

#[test]
fn a_route_that_is_installed_for_someone_else_outranks_ours_that_is_only_learned() {
    let prefix = "10.1.0.0/16".parse().unwrap();
    let route = |peer: &str, installed| {
        Row::Route(RouteRow {
            prefix,
            peer: Some(peer.into()),
            next_hop: None,
            installed,
            rejected: Vec::new(),
            in_fib: false,
        })
    };
    let mut survey = survey_of_peers_and_routes();
    survey.accept(
        page(vec![peer("a", "us"), peer("b", "them")], None),
        Time::default(),
    );
    survey.accept(
        page(
            vec![route("a", Vec::new()), route("b", vec!["rtb-1".into()])],
            None,
        ),
        Time::default(),
    );
    let routes = survey
        .finish(CredentialSource::Ambient)
        .routes
        .unwrap()
        .unwrap();
    assert_eq!(routes[&prefix], Route::Elsewhere(None));
}
