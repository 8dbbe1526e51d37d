//! A survey of GCP: the router, its status, the spokes, and whatever else the plan asks for.

use super::{
    Action, Claim, Details, Location, Member, OWNER_LABEL, RouterInterface, Spoke,
    errors::progress,
    instances,
    names::{instance_of_link, is_our_peer, is_spoke_name, last_segment},
    routes, wire,
};
use crate::{
    bgp::{Asn, Liveness},
    cloud::{
        self, CloudError, ClusterId, CredentialSource, Defect, Failure, Operation, Operations,
        Ownership, Peer, PeerOptions, Router, SetDetails, Speaker, State, SurveyPlan, SurveyResult,
        Topology,
        rest::{self, Client, MOST_PAGES},
    },
    text::clip,
};

pub(in crate::cloud) async fn survey(
    client: &Client,
    at: &Location,
    plan: &SurveyPlan,
) -> SurveyResult {
    // An operation that has ended by now shows in the reads that follow.
    let operations = operations(client, at, plan).await;
    let router = rest::found(
        client
            .json::<wire::Router>(at.router_request(Action::GetRouter))
            .await,
    );
    let instances = match &router {
        _ if plan.instances.is_empty() => None,
        // Every call would wait for its deadline.
        Err(error) if error.failure.is_unanswered() => Some(Err(error.clone())),
        Ok(_) | Err(_) => Some(instances::read(client, at, &plan.instances).await),
    };
    let listing = match &router {
        Ok(router) => list(client, at, plan, router.as_ref().ok()).await,
        Err(error) => Err(error.clone()),
    };
    let learned = plan.routes.then(|| {
        let listing = listing.as_ref().map_err(Clone::clone)?;
        let status = listing.status.as_ref().map_err(Clone::clone)?;
        Ok(routes::read(
            status,
            &listing.network,
            &listing.peers,
            &plan.routers,
        ))
    });
    let (routes, announcements) = cloud::route::split(learned);

    let topology = router.map(|router| {
        let speaker = router
            .map_err(Defect::NotFound)
            .and_then(|router| speaker(&router));
        Topology::Router(Router {
            set: at.set(),
            name: at.router.clone(),
            speaker,
        })
    });
    let (peers, details, sessions_error) = match listing {
        Ok(listing) => (
            Ok([(at.set(), listing.peers)].into()),
            Some(SetDetails::Gcp(listing.details)),
            listing.status.err(),
        ),
        Err(error) => (Err(error), None, None),
    };
    SurveyResult {
        credentials: CredentialSource::default(),
        topology: (!plan.servers.is_empty()).then_some(topology),
        peers,
        details,
        instances,
        routes,
        announcements,
        announcements_error: None,
        sessions_error,
        operations,
    }
}

struct Listing {
    network: cloud::RouteTableId,
    peers: Vec<Peer>,
    details: Details,
    status: Result<wire::Status, CloudError>,
}

/// Spokes of ours can outlast the router, so they are listed even if there is none.
async fn list(
    client: &Client,
    at: &Location,
    plan: &SurveyPlan,
    router: Option<&wire::Router>,
) -> Result<Listing, CloudError> {
    let cluster = plan.tag.cluster();
    let spokes = spokes(client, at, plan).await?;
    let entries = router.map_or(&[][..], |router| &router.bgp_peers);
    let status = if entries.is_empty() {
        Ok(wire::Status::default())
    } else {
        let status = client.json::<wire::RouterStatus>(at.router_request(Action::GetRouterStatus));
        status.await.map(|status| status.result)
    };
    let interfaces = router.map(interfaces).unwrap_or_default();

    let peer = |entry| peer(&cluster, entry, &interfaces, status.as_ref().ok());
    let mut peers: Vec<Peer> = entries.iter().map(peer).collect();
    peers.sort_by(|a, b| a.id.cmp(&b.id));
    let ours = entries
        .iter()
        .filter(|entry| is_our_peer(&cluster, &entry.name));
    let appliances = ours.filter_map(|entry| {
        Some((
            entry.name.as_str().into(),
            instance_of_link(&entry.router_appliance_instance)?,
        ))
    });
    Ok(Listing {
        network: router
            .map_or("", |router| last_segment(&router.network))
            .into(),
        peers,
        status,
        details: Details {
            appliances: appliances.collect(),
            cluster: cluster.clone(),
            interfaces,
            spokes,
        },
    })
}

/// An interface without a subnetwork belongs to a VPN tunnel or an Interconnect.
fn interfaces(router: &wire::Router) -> Vec<RouterInterface> {
    let all = router.interfaces.iter().enumerate();
    all.filter(|(_, interface)| !interface.subnetwork.is_empty())
        .filter_map(|(position, interface)| {
            Some(RouterInterface {
                name: interface.name.as_str().into(),
                address: interface.address()?,
                position,
            })
        })
        .collect()
}

fn speaker(router: &wire::Router) -> Result<Speaker, Defect> {
    let addresses: Vec<_> = interfaces(router)
        .iter()
        .map(|interface| interface.address)
        .collect();
    if addresses.is_empty() {
        return Err(Defect::NoInterfaces);
    }
    if router.bgp.asn == 0 {
        return Err(Defect::NoAsn);
    }
    let subnets = router
        .interfaces
        .iter()
        .map(|interface| last_segment(&interface.subnetwork));
    let mut subnets = subnets.filter(|subnet| !subnet.is_empty());
    let subnet = subnets
        .next()
        .filter(|first| subnets.all(|other| other == *first));
    Ok(Speaker {
        asn: Asn(router.bgp.asn),
        addresses,
        multihop: false,
        subnet: subnet.map(Into::into),
    })
}

fn peer(
    cluster: &ClusterId,
    entry: &wire::Peer,
    interfaces: &[RouterInterface],
    status: Option<&wire::Status>,
) -> Peer {
    let interface = interfaces
        .iter()
        .find(|interface| interface.name.as_str() == entry.interface_name);
    Peer {
        id: entry.name.as_str().into(),
        address: wire::address(&entry.peer_ip_address),
        state: State::Available,
        options: entry.peer_asn.map(|asn| PeerOptions {
            asn: Asn(asn),
            liveness: Liveness::BgpKeepalive,
        }),
        ownership: if is_our_peer(cluster, &entry.name) {
            Ownership::Ours
        } else {
            Ownership::Foreign(entry.name.clone())
        },
        bgp_up: status.map(|status| status.is_up(&entry.name)),
        bfd_up: None,
        neighbor: Some(
            interface.map_or(std::net::Ipv4Addr::UNSPECIFIED, |interface| {
                interface.address
            }),
        ),
    }
}

async fn spokes(
    client: &Client,
    at: &Location,
    plan: &SurveyPlan,
) -> Result<Vec<Spoke>, CloudError> {
    let incomplete = |code, why| CloudError::new(Action::ListSpokes, code).with_detail(why);
    let first = at
        .spoke_request(Action::ListSpokes, None)
        .query("pageSize", 500);
    let (mut request, mut spokes) = (first.clone(), Vec::new());
    for _ in 0..MOST_PAGES {
        let page: wire::Spokes = client.json(request).await?;
        if !page.unreachable.is_empty() {
            return Err(incomplete(
                "LocationUnreachable",
                "GCP could not list every spoke",
            ));
        }
        spokes.extend(page.spokes.iter().map(|found| spoke(at, plan, found)));
        if page.next_page_token.is_empty() {
            spokes.sort_by(|a: &Spoke, b| a.name.cmp(&b.name));
            spokes.dedup_by(|a, b| a.name == b.name);
            return Ok(spokes);
        }
        request = first.clone().query("pageToken", page.next_page_token);
    }
    Err(incomplete(Failure::BAD_REPLY, "the pages never end"))
}

fn spoke(at: &Location, plan: &SurveyPlan, spoke: &wire::Spoke) -> Spoke {
    let name = last_segment(&spoke.name);
    let may_be_ours = is_spoke_name(&at.spoke_prefix, name) && at.hub.is_named_by(&spoke.hub);
    let member = |appliance: &wire::Appliance| {
        let link = &appliance.virtual_machine;
        let instance = instance_of_link(link).unwrap_or_else(|| link.as_str().into());
        Member {
            is_node: plan.nodes.contains(&instance),
            instance,
            address: wire::address(&appliance.ip_address),
        }
    };
    Spoke {
        name: name.into(),
        claim: match spoke.labels.get(OWNER_LABEL) {
            None if may_be_ours => Claim::Unlabelled,
            Some(owner) if may_be_ours && owner == plan.tag.cluster().as_str() => Claim::Ours,
            Some(_) | None => Claim::Foreign,
        },
        state: spoke.state,
        reason: spoke.reasons.first().map(|reason| clip(&reason.code, 40)),
        site_to_site: spoke.appliances.site_to_site_data_transfer,
        members: spoke.appliances.instances.iter().map(member).collect(),
    }
}

async fn operations(client: &Client, at: &Location, plan: &SurveyPlan) -> Operations {
    let call = |operation: &Operation| {
        let action = match operation.link.split('/').next()? {
            "regions" => Action::GetRegionOperation,
            "zones" => Action::GetZoneOperation,
            _ => Action::GetSpokeOperation,
        };
        Some((
            operation.clone(),
            at.request(action, operation.link.split('/')),
        ))
    };
    let read = |operation: &Operation, response: &rest::Response| {
        Ok(progress(operation.action, response.json(operation.action)?))
    };
    client
        .operations(plan.operations.iter().filter_map(call), read)
        .await
}
