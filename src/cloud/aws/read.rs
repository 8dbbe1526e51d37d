//! One page of one query. Any field of a reply may be missing. A row that cannot be read is left out,
//! unless its absence could get something deleted or made twice.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::{
    Client,
    types::{
        self, Filter, InstanceStateName, RouteServerAssociationState,
        RouteServerPersistRoutesState, RouteServerPropagationState,
        RouteServerRouteInstallationStatus, RouteServerRouteStatus, RouteServerState,
        VpcCidrBlockStateCode,
    },
};
use peerkeeper_protocol::{
    bgp::Asn,
    cloud::{
        InstanceDetails, Interface, PeerOptions, State,
        aws::{EndpointRow, OWNER_TAG, Page, PeerRow, Query, RouteRow, Row, Server},
    },
};

use super::Failed;

/// EC2's largest page. A call without a size counts as unpaginated, and is throttled harder.
const PAGE_SIZE: i32 = 1000;

fn filter(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Filter {
    Filter::builder()
        .name(name)
        .set_values(Some(
            values.into_iter().map(|value| value.to_string()).collect(),
        ))
        .build()
}

fn rows<'a, T: 'a>(
    items: impl IntoIterator<Item = &'a T>,
    row: impl Fn(&T) -> Option<Row>,
    next: Option<&str>,
) -> Page {
    Page {
        rows: items.into_iter().filter_map(row).collect(),
        next: next.map(str::to_owned),
    }
}

fn require_whole<T>(items: &[T], is_whole: impl Fn(&T) -> bool) -> Result<(), Failed> {
    if items.iter().all(is_whole) {
        Ok(())
    } else {
        Err(Failed::bad_reply(
            "a row lacks its ID, its state or its address",
        ))
    }
}

/// The route server calls take no filters, and one unknown ID would fail a whole call, so the region is listed.
pub(super) async fn page(
    ec2: &Client,
    query: &Query,
    token: Option<&str>,
    dry_run: Option<bool>,
) -> Result<Page, Failed> {
    macro_rules! paged {
        ($call:expr) => {
            $call
                .max_results(PAGE_SIZE)
                .set_next_token(token.map(str::to_owned))
                .set_dry_run(dry_run)
                .send()
                .await?
        };
    }
    Ok(match query {
        Query::Servers => {
            let reply = paged!(ec2.describe_route_servers());
            rows(reply.route_servers(), server, reply.next_token())
        }
        Query::Endpoints => {
            let reply = paged!(ec2.describe_route_server_endpoints());
            require_whole(reply.route_server_endpoints(), |found| {
                endpoint(found).is_some()
            })?;
            rows(reply.route_server_endpoints(), endpoint, reply.next_token())
        }
        Query::Subnets(vpcs) => {
            let reply = paged!(ec2.describe_subnets().filters(filter("vpc-id", vpcs)));
            rows(reply.subnets(), subnet, reply.next_token())
        }
        Query::Vpcs(vpcs) => {
            let reply = paged!(ec2.describe_vpcs().filters(filter("vpc-id", vpcs)));
            rows(
                reply.vpcs(),
                |found| Some(vpc_blocks(found)),
                reply.next_token(),
            )
        }
        Query::Peers => {
            let reply = paged!(ec2.describe_route_server_peers());
            require_whole(reply.route_server_peers(), peer_is_whole)?;
            rows(reply.route_server_peers(), peer, reply.next_token())
        }
        Query::Instances(ids) => {
            let reply = paged!(ec2.describe_instances().filters(filter("instance-id", ids)));
            rows(
                reply
                    .reservations()
                    .iter()
                    .flat_map(types::Reservation::instances),
                instance,
                reply.next_token(),
            )
        }
        Query::Routes(id) => {
            let reply = paged!(
                ec2.get_route_server_routing_database()
                    .route_server_id(id.as_str())
            );
            rows(reply.routes(), route, reply.next_token())
        }
        Query::Propagations(id) => {
            let reply = ec2
                .get_route_server_propagations()
                .route_server_id(id.as_str())
                .set_dry_run(dry_run)
                .send()
                .await?;
            let live = reply
                .route_server_propagations()
                .iter()
                .filter(|found| found.state() != Some(&RouteServerPropagationState::Deleting));
            rows(
                live,
                |found| Some(Row::Propagation(found.route_table_id()?.into())),
                None,
            )
        }
        Query::Associations(id) => {
            let reply = ec2
                .get_route_server_associations()
                .route_server_id(id.as_str())
                .set_dry_run(dry_run)
                .send()
                .await?;
            let live = reply
                .route_server_associations()
                .iter()
                .filter(|found| found.state() == Some(&RouteServerAssociationState::Associated));
            rows(
                live,
                |found| Some(Row::Association(found.vpc_id()?.into())),
                None,
            )
        }
    })
}

fn asn(number: Option<i64>) -> Option<Asn> {
    number?.try_into().ok().map(Asn)
}

fn server(found: &types::RouteServer) -> Option<Row> {
    let persists_routes = matches!(
        found.persist_routes_state(),
        Some(RouteServerPersistRoutesState::Enabled | RouteServerPersistRoutesState::Enabling)
    );
    let ended = matches!(
        found.state(),
        Some(RouteServerState::Deleted | RouteServerState::Deleting)
    );
    let server = Server {
        asn: asn(found.amazon_side_asn()).filter(|_| !ended)?,
        persists_routes,
    };
    Some(Row::Server(found.route_server_id()?.into(), server))
}

fn endpoint(found: &types::RouteServerEndpoint) -> Option<Row> {
    Some(Row::Endpoint(EndpointRow {
        id: found.route_server_endpoint_id()?.into(),
        server: found.route_server_id()?.into(),
        state: State::read(found.state()?.as_str()),
        address: found.eni_address().and_then(|address| address.parse().ok()),
        vpc: found.vpc_id().map(Into::into),
        subnet: found.subnet_id().map(Into::into),
    }))
}

fn subnet(found: &types::Subnet) -> Option<Row> {
    let ipv6 = found
        .ipv6_cidr_block_association_set()
        .iter()
        .filter_map(|block| block.ipv6_cidr_block());
    let ranges = found
        .cidr_block()
        .into_iter()
        .chain(ipv6)
        .filter_map(|range| range.parse().ok())
        .collect();
    Some(Row::Subnet {
        id: found.subnet_id()?.into(),
        zone: found.availability_zone()?.into(),
        ranges,
    })
}

fn vpc_blocks(found: &types::Vpc) -> Row {
    let is_in_use = |state: Option<&types::VpcCidrBlockState>| {
        let code = state.and_then(types::VpcCidrBlockState::state);
        matches!(
            code,
            None | Some(VpcCidrBlockStateCode::Associated | VpcCidrBlockStateCode::Associating)
        )
    };
    let ipv4 = found
        .cidr_block_association_set()
        .iter()
        .filter(|block| is_in_use(block.cidr_block_state()))
        .filter_map(|block| block.cidr_block());
    let ipv6 = found
        .ipv6_cidr_block_association_set()
        .iter()
        .filter(|block| is_in_use(block.ipv6_cidr_block_state()))
        .filter_map(|block| block.ipv6_cidr_block());
    let all: BTreeSet<_> = ipv4
        .chain(ipv6)
        .chain(found.cidr_block())
        .filter_map(|block| block.parse().ok())
        .collect();
    Row::VpcBlocks(all.into_iter().collect())
}

/// A peer that has ended may have lost its details.
fn peer_is_whole(found: &types::RouteServerPeer) -> bool {
    let has_details = found.route_server_endpoint_id().is_some() && found.peer_address().is_some();
    let state = found.state().map(|state| State::read(state.as_str()));
    found.route_server_peer_id().is_some()
        && state.is_some_and(|state| has_details || !state.is_alive())
}

fn peer(found: &types::RouteServerPeer) -> Option<Row> {
    let options = found.bgp_options().and_then(|options| {
        let liveness = options
            .peer_liveness_detection()
            .map_or(Ok(Default::default()), |liveness| liveness.as_str().parse())
            .ok()?;
        Some(PeerOptions {
            asn: asn(options.peer_asn())?,
            liveness,
        })
    });
    Some(Row::Peer(PeerRow {
        id: found.route_server_peer_id()?.into(),
        endpoint: found.route_server_endpoint_id()?.into(),
        server: found.route_server_id().map(Into::into),
        address: found.peer_address()?.parse().ok()?,
        state: found
            .state()
            .map_or(State::Absent, |state| State::read(state.as_str())),
        options,
        tag: found
            .tags()
            .iter()
            .find(|tag| tag.key() == Some(OWNER_TAG))
            .map(|tag| tag.value().unwrap_or_default().to_owned()),
        bgp_up: found
            .bgp_status()
            .and_then(|bgp| bgp.status())
            .is_some_and(|status| status.as_str() == "up"),
        bfd_up: found
            .bfd_status()
            .and_then(|bfd| bfd.status())
            .map(|status| status.as_str() == "up"),
    }))
}

fn instance(found: &types::Instance) -> Option<Row> {
    let id = found.instance_id()?.into();
    let state = found.state().and_then(|state| state.name());
    if let Some(InstanceStateName::Terminated | InstanceStateName::ShuttingDown) = state {
        return Some(Row::Terminated(id));
    }
    let is_first = |attachment: &types::InstanceNetworkInterfaceAttachment| {
        attachment.device_index() == Some(0) && attachment.network_card_index().unwrap_or(0) == 0
    };
    let interfaces = found.network_interfaces();
    let primary = interfaces
        .iter()
        .find(|interface| interface.attachment().is_some_and(is_first))?;
    let address = primary
        .private_ip_address()
        .and_then(|address| address.parse().ok());

    let mut usable_addresses = BTreeMap::new();
    let is_usable = |interface: &&types::InstanceNetworkInterface| {
        *interface == primary || interface.source_dest_check() == Some(false)
    };
    for interface in interfaces.iter().filter(is_usable) {
        let listed = interface
            .private_ip_addresses()
            .iter()
            .filter_map(|entry| entry.private_ip_address());
        let own = listed
            .chain(interface.private_ip_address())
            .filter_map(|text| text.parse().ok());
        for other in own.filter(|other| Some(*other) != address) {
            usable_addresses.insert(other, interface.subnet_id().map(Into::into));
        }
    }
    let interface = Interface {
        id: primary.network_interface_id()?.into(),
        address,
        blocks_forwarding: primary.source_dest_check().unwrap_or(true),
        details: InstanceDetails {
            subnet: primary.subnet_id().or(found.subnet_id()).map(Into::into),
            is_stopped: matches!(
                state,
                Some(InstanceStateName::Stopped | InstanceStateName::Stopping)
            ),
            usable_addresses,
            ..InstanceDetails::default()
        },
    };
    Some(Row::Instance(id, interface))
}

fn route(found: &types::RouteServerRoute) -> Option<Row> {
    let tables = |status| {
        found
            .route_installation_details()
            .iter()
            .filter(move |detail| detail.route_installation_status() == Some(&status))
    };
    let rejection = |detail: &types::RouteServerRouteInstallationDetail| {
        Some((
            detail.route_table_id()?.into(),
            detail
                .route_installation_status_reason()
                .unwrap_or("no reason given")
                .to_owned(),
        ))
    };
    Some(Row::Route(RouteRow {
        prefix: found.prefix()?.parse().ok()?,
        peer: found.route_server_peer_id().map(Into::into),
        next_hop: found.next_hop_ip().and_then(|hop| hop.parse().ok()),
        installed: tables(RouteServerRouteInstallationStatus::Installed)
            .filter_map(|detail| detail.route_table_id().map(Into::into))
            .collect(),
        rejected: tables(RouteServerRouteInstallationStatus::Rejected)
            .filter_map(rejection)
            .collect(),
        in_fib: found.route_status() == Some(&RouteServerRouteStatus::InFib),
    }))
}
