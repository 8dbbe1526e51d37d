//! A survey of Azure: the Route Server, its peerings, and whatever else the plan asks for.

use serde::de::DeserializeOwned;

use super::{
    Action, Details, Location, interfaces, is_our_peering, routes,
    wire::{self, Page, Provisioning, Resource},
};
use crate::{
    bgp::{Asn, Liveness},
    cloud::{
        self, CloudError, ClusterId, CredentialSource, Defect, Failure, FailureKind, Operation,
        Operations, Ownership, Peer, PeerId, PeerOptions, Progress, Router, SetDetails, Speaker,
        State, SurveyPlan, SurveyResult, Topology,
        rest::{self, Client, MOST_PAGES, Request},
    },
};

pub(in crate::cloud) async fn survey(
    client: &Client,
    at: &Location,
    plan: &SurveyPlan,
) -> SurveyResult {
    // An operation that has ended by now shows in the listings that follow.
    let operations = operations(client, at, plan).await;
    let hub = client.json::<Resource<wire::Hub>>(at.hub_request(Action::GetRouteServer, &[]));
    let hub = rest::found(hub.await.map(|hub| hub.properties));
    let cluster = plan.tag.cluster();
    let peers = match &hub {
        Ok(Ok(_)) => peerings(client, at, &cluster).await,
        Ok(Err(_)) => Ok(Vec::new()),
        Err(error) => Err(error.clone()),
    };
    let instances = match &hub {
        _ if plan.instances.is_empty() => None,
        // Every call would wait for its deadline.
        Err(error) if error.failure.is_unanswered() => Some(Err(error.clone())),
        Ok(_) | Err(_) => Some(interfaces::read(client, at, &plan.instances).await),
    };
    let learned = match &peers {
        _ if !plan.routes => None,
        Ok(peers) => Some(routes::read(client, at, plan, peers).await),
        Err(error) => Some((Err(error.clone()), None)),
    };
    let (learned, announcements_error) = learned.unzip();
    let (routes, announcements) = cloud::route::split(learned);

    let is_changing = matches!(&hub, Ok(Ok(hub)) if !hub.provisioning_state.is_at_rest());
    let speaker = hub.map(|hub| speaker(&hub.map_err(Defect::NotFound)?));
    let details = Details {
        cluster,
        is_usable: matches!(speaker, Ok(Ok(_))),
        is_changing,
    };
    let topology = speaker.map(|speaker| {
        Topology::Router(Router {
            set: at.set(),
            name: at.route_server.clone(),
            speaker,
        })
    });
    SurveyResult {
        credentials: CredentialSource::default(),
        topology: (!plan.servers.is_empty()).then_some(topology),
        details: peers.is_ok().then_some(SetDetails::Azure(details)),
        peers: peers.map(|peers| [(at.set(), peers)].into()),
        instances,
        routes,
        announcements,
        announcements_error: announcements_error.flatten(),
        sessions_error: None,
        operations,
    }
}

fn speaker(hub: &wire::Hub) -> Result<Speaker, Defect> {
    let addresses = hub.virtual_router_ips.iter().flatten();
    let addresses: Vec<_> = addresses.filter_map(|text| text.parse().ok()).collect();
    match hub.routing_state.as_deref() {
        Some("Failed") => return Err(Defect::ProvisioningFailed),
        Some("Provisioned") if !addresses.is_empty() => {}
        Some(_) | None => return Err(Defect::NotProvisioned),
    }
    let asn = hub.virtual_router_asn.filter(|asn| *asn != 0);
    Ok(Speaker {
        asn: asn.map(Asn).ok_or(Defect::NoAsn)?,
        addresses,
        multihop: true,
        subnet: None,
    })
}

/// Passes on each item of a listing. An error means that the listing is incomplete.
pub(super) async fn list<T: DeserializeOwned>(
    client: &Client,
    mut request: Request,
    mut read: impl FnMut(T),
) -> Result<(), CloudError> {
    for number in 0..MOST_PAGES {
        let page: Page<T> = match client.json(request.clone()).await {
            // That must not be taken to mean that the collection does not exist.
            Err(error) if number > 0 && error.failure.kind() == FailureKind::NotFound => {
                return Err(CloudError::new(request.action, "PageNotFound"));
            }
            page => page?,
        };
        page.value.into_iter().for_each(&mut read);
        match page.next_link.filter(|link| !link.is_empty()) {
            Some(link) => request = request.follow(&link),
            None => return Ok(()),
        }
    }
    Err(CloudError::new(request.action, Failure::BAD_REPLY).with_detail("the pages never end"))
}

async fn peerings(
    client: &Client,
    at: &Location,
    cluster: &ClusterId,
) -> Result<Vec<Peer>, CloudError> {
    let mut peers = Vec::new();
    let request = at.hub_request(Action::ListPeerings, &["bgpConnections"]);
    list(client, request, |peering| {
        peers.push(peer(cluster, peering))
    })
    .await?;
    peers.sort_by(|a, b| a.id.cmp(&b.id));
    peers.dedup_by(|a, b| a.id == b.id);
    Ok(peers)
}

fn peer(cluster: &ClusterId, peering: Resource<wire::Peering>) -> Peer {
    let (id, properties) = (PeerId::from(peering.name), peering.properties);
    let is_ours = is_our_peering(cluster, &id, properties.address());
    Peer {
        address: properties.address(),
        state: match properties.provisioning_state {
            Provisioning::Failed if is_ours => State::Failed,
            // Someone else's failed peering is at rest, and still holds its address.
            Provisioning::Succeeded | Provisioning::Failed => State::Available,
            Provisioning::Deleting => State::Deleting,
            Provisioning::Updating => State::Pending,
        },
        options: properties.peer_asn.map(|asn| PeerOptions {
            asn: Asn(asn),
            liveness: Liveness::BgpKeepalive,
        }),
        ownership: if is_ours {
            Ownership::Ours
        } else {
            Ownership::Foreign(id.to_string())
        },
        id,
        bgp_up: None,
        bfd_up: None,
        neighbor: None,
    }
}

async fn operations(client: &Client, at: &Location, plan: &SurveyPlan) -> Operations {
    let call = |operation: &Operation| {
        let cloud::Action::Azure(write) = operation.action else {
            return None;
        };
        // It is read as the identity that started it.
        let mut request = at.hub_request(write, &[]).follow(&operation.link);
        request.action = Action::GetOperation.into();
        Some((operation.clone(), request))
    };
    client
        .operations(plan.operations.iter().filter_map(call), progress)
        .await
}

fn progress(operation: &Operation, response: &rest::Response) -> Result<Progress, CloudError> {
    let read: wire::Operation = response.json(Action::GetOperation.into())?;
    Ok(match read.status {
        Provisioning::Succeeded => Progress::Succeeded,
        Provisioning::Failed => {
            let error = read.error.unwrap_or_default();
            Progress::Failed(rest::refusal(
                operation.action,
                None,
                &error.code,
                &error.message,
            ))
        }
        Provisioning::Deleting | Provisioning::Updating => Progress::Running,
    })
}
