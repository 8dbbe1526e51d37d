//! The Describe and Get actions.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::{Value, json};

use super::region::{Instance, Peer, Region, RouteServer, VPC, VPC_BLOCK};
use super::wire::{Form, Refusal};
use crate::sandbox::json::text;

const NO_SUCH_SERVER: &str = "InvalidRouteServerId.NotFound";
const MAX_FILTER_VALUES: usize = 200;

/// How one action selects and pages its rows.
struct Listing {
    /// The element that holds the rows.
    set: &'static str,
    /// The request's list of IDs, and the error for an unknown one.
    ids: &'static str,
    not_found: &'static str,
    /// The filters that AWS takes, each with a JSON pointer into a row. Any other is refused.
    filters: &'static [(&'static str, &'static str)],
}

/// A row, after the key that orders it and that a page token names.
type Row = (String, Value);

impl Listing {
    fn page(&self, region: &Region, form: &Form, mut rows: Vec<Row>) -> Result<Value, Refusal> {
        self.select(form, &mut rows)?;
        let asked = match form.get("MaxResults").map(str::parse::<usize>) {
            None => usize::MAX,
            Some(_) if !form.list(self.ids).is_empty() => {
                let message = "MaxResults cannot be used with a list of IDs";
                return Err(Refusal::new("InvalidParameterCombination", message));
            }
            Some(Ok(asked @ 5..=1000)) => asked,
            Some(_) => {
                return Err(Refusal::new(
                    "InvalidParameterValue",
                    "MaxResults must be 5 to 1000",
                ));
            }
        };
        let size = asked.min(region.habits.page_size);
        // The token is a key and not an offset, so a row that expires meanwhile hides no other.
        let first = form.get("NextToken").unwrap_or_default();
        rows.retain(|(key, _)| key.as_str() >= first);
        let next = rows.get(size).map(|(key, _)| key.clone());
        let mut page = json!({"nextToken": next});
        page[self.set] = Value::Array(rows.into_iter().take(size).map(|(_, row)| row).collect());
        Ok(page)
    }

    fn select(&self, form: &Form, rows: &mut Vec<Row>) -> Result<(), Refusal> {
        let ids = form.list(self.ids);
        for id in &ids {
            if !rows.iter().any(|(key, _)| key.as_str() == *id) {
                return Err(Refusal::not_found(self.not_found, id));
            }
        }
        rows.retain(|(key, _)| ids.is_empty() || ids.contains(&key.as_str()));
        for (name, values) in form.filters() {
            let Some(&(_, pointer)) = self.filters.iter().find(|known| known.0 == name) else {
                let message = format!("The filter '{name}' is invalid");
                return Err(Refusal::new("InvalidParameterValue", message));
            };
            if values.len() > MAX_FILTER_VALUES {
                return Err(Refusal::new(
                    "FilterLimitExceeded",
                    "Too many filter values",
                ));
            }
            rows.retain(|(_, row)| {
                row.pointer(pointer)
                    .is_some_and(|at| values.contains(&text(at)))
            });
        }
        Ok(())
    }
}

pub(super) fn route_servers(region: &Region, form: &Form) -> Result<Value, Refusal> {
    let rows = region.route_servers.iter().map(|(id, server)| {
        let persist = if server.persist_routes {
            "enabled"
        } else {
            "disabled"
        };
        let row = json!({
            "routeServerId": id,
            "amazonSideAsn": server.asn,
            "state": "available",
            "persistRoutesState": persist,
        });
        (id.clone(), row)
    });
    let listing = Listing {
        set: "routeServerSet",
        ids: "RouteServerId",
        not_found: NO_SUCH_SERVER,
        filters: &[],
    };
    listing.page(region, form, rows.collect())
}

pub(super) fn endpoints(region: &Region, form: &Form) -> Result<Value, Refusal> {
    let rows = region.endpoints.values().map(|endpoint| {
        let row = json!({
            "routeServerEndpointId": endpoint.id,
            "routeServerId": endpoint.route_server,
            "vpcId": VPC,
            "subnetId": endpoint.subnet,
            "eniAddress": endpoint.address,
            "state": endpoint.state.to_string(),
        });
        (endpoint.id.clone(), row)
    });
    let listing = Listing {
        set: "routeServerEndpointSet",
        ids: "RouteServerEndpointId",
        not_found: "InvalidRouteServerEndpointId.NotFound",
        filters: &[],
    };
    listing.page(region, form, rows.collect())
}

pub(super) fn peers(region: &Region, form: &Form) -> Result<Value, Refusal> {
    let now = Instant::now();
    let listed = region.peers.values().filter(|peer| peer.listed_from <= now);
    let rows = listed.map(|peer| (peer.id.clone(), peer_row(region, peer)));
    let listing = Listing {
        set: "routeServerPeerSet",
        ids: "RouteServerPeerId",
        not_found: "InvalidRouteServerPeerId.NotFound",
        filters: &[],
    };
    listing.page(region, form, rows.collect())
}

pub(super) fn peer_row(region: &Region, peer: &Peer) -> Value {
    let endpoint = region.endpoints.get(&peer.endpoint);
    let status = if peer.is_established() { "up" } else { "down" };
    let liveness = if peer.bfd { "bfd" } else { "bgp-keepalive" };
    let bfd_status = if peer.is_established() && peer.bfd_up {
        "up"
    } else {
        "down"
    };
    let bfd = if peer.bfd {
        json!({"status": bfd_status})
    } else {
        Value::Null
    };
    let tags: Vec<Value> = peer
        .tags
        .iter()
        .map(|(key, value)| json!({"key": key, "value": value}))
        .collect();
    json!({
        "routeServerPeerId": peer.id,
        "routeServerEndpointId": peer.endpoint,
        "routeServerId": endpoint.map(|endpoint| &endpoint.route_server),
        "vpcId": VPC,
        "subnetId": endpoint.map(|endpoint| &endpoint.subnet),
        "endpointEniAddress": endpoint.map(|endpoint| &endpoint.address),
        "peerAddress": peer.address,
        "state": peer.state.to_string(),
        "bgpOptions": {"peerAsn": peer.asn, "peerLivenessDetection": liveness},
        "bgpStatus": {"status": status},
        "bfdStatus": bfd,
        "tagSet": tags,
    })
}

pub(super) fn subnets(region: &Region, form: &Form) -> Result<Value, Refusal> {
    let rows = region.subnets.iter().map(|(id, subnet)| {
        let row = json!({
            "subnetId": id,
            "vpcId": VPC,
            "cidrBlock": subnet.cidr,
            "ipv6CidrBlockAssociationSet": [],
            "availabilityZone": subnet.zone,
            "state": "available",
        });
        (id.clone(), row)
    });
    let listing = Listing {
        set: "subnetSet",
        ids: "SubnetId",
        not_found: "InvalidSubnetID.NotFound",
        filters: &[("subnet-id", "/subnetId"), ("vpc-id", "/vpcId")],
    };
    listing.page(region, form, rows.collect())
}

pub(super) fn vpcs(region: &Region, form: &Form) -> Result<Value, Refusal> {
    let block = json!({"cidrBlock": VPC_BLOCK, "cidrBlockState": {"state": "associated"}});
    let row = json!({"vpcId": VPC, "cidrBlock": VPC_BLOCK, "cidrBlockAssociationSet": [block]});
    let listing = Listing {
        set: "vpcSet",
        ids: "VpcId",
        not_found: "InvalidVpcID.NotFound",
        filters: &[("vpc-id", "/vpcId")],
    };
    listing.page(region, form, vec![(VPC.to_owned(), row)])
}

pub(super) fn instances(region: &Region, form: &Form) -> Result<Value, Refusal> {
    let rows = region.instances.values().map(|instance| {
        let row = json!({
            "instanceId": instance.id,
            "instanceState": {"code": 16, "name": "running"},
            "placement": {"availabilityZone": instance.zone},
            "vpcId": VPC,
            "subnetId": instance.subnet,
            "privateIpAddress": instance.address,
            "sourceDestCheck": instance.source_dest_check,
            "networkInterfaceSet": [interface_row(instance)],
        });
        (instance.id.clone(), json!({"instancesSet": [row]}))
    });
    let listing = Listing {
        set: "reservationSet",
        ids: "InstanceId",
        not_found: "InvalidInstanceID.NotFound",
        filters: &[
            ("instance-id", "/instancesSet/0/instanceId"),
            ("instance-state-name", "/instancesSet/0/instanceState/name"),
        ],
    };
    listing.page(region, form, rows.collect())
}

pub(super) fn interfaces(region: &Region, form: &Form) -> Result<Value, Refusal> {
    let instances = region.instances.values();
    let mut rows: Vec<Row> = instances
        .map(|instance| (instance.interface.clone(), interface_row(instance)))
        .collect();
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    let listing = Listing {
        set: "networkInterfaceSet",
        ids: "NetworkInterfaceId",
        not_found: "InvalidNetworkInterfaceID.NotFound",
        filters: &[
            ("network-interface-id", "/networkInterfaceId"),
            ("attachment.instance-id", "/attachment/instanceId"),
        ],
    };
    listing.page(region, form, rows)
}

fn interface_row(instance: &Instance) -> Value {
    let attachment = json!({
        "instanceId": instance.id,
        "deviceIndex": 0,
        "networkCardIndex": 0,
        "status": "attached",
    });
    json!({
        "networkInterfaceId": instance.interface,
        "subnetId": instance.subnet,
        "status": "in-use",
        "privateIpAddress": instance.address,
        "privateIpAddressesSet": [{"privateIpAddress": instance.address, "primary": true}],
        "sourceDestCheck": instance.source_dest_check,
        "attachment": attachment,
    })
}

pub(super) fn routing_database(region: &Region, form: &Form) -> Result<Value, Refusal> {
    let (id, server) = named_server(region, form)?;
    let mut prefixes = BTreeSet::new();
    let mut rows = Vec::new();
    for route in region
        .routes
        .iter()
        .filter(|route| route.route_server == id)
    {
        // There is no ECMP: one path to each prefix is chosen, and only that one is installed.
        let chosen = region.may_be_installed(route) && prefixes.insert(route.prefix.as_str());
        let reason = region.rejected_routes.get(&route.prefix);
        let verdict = if reason.is_some() {
            "rejected"
        } else {
            "installed"
        };
        let tables = server.route_tables.iter().filter(|_| chosen);
        let details: Vec<Value> = tables
            .map(|table| {
                json!({
                    "routeTableId": table,
                    "routeInstallationStatus": verdict,
                    "routeInstallationStatusReason": reason,
                })
            })
            .collect();
        let status = if chosen { "in-fib" } else { "in-rib" };
        let row = json!({
            "prefix": route.prefix,
            "nextHopIp": route.next_hop,
            "routeServerPeerId": route.peer,
            "routeServerEndpointId": route.endpoint,
            "routeStatus": status,
            "asPathSet": [route.asn],
            "routeInstallationDetailSet": details,
        });
        rows.push((format!("{} {}", route.prefix, route.peer), row));
    }
    let listing = Listing {
        set: "routeSet",
        ids: "",
        not_found: "",
        filters: &[],
    };
    let mut page = listing.page(region, form, rows)?;
    page["areRoutesPersisted"] = json!(server.persist_routes);
    Ok(page)
}

pub(super) fn propagations(region: &Region, form: &Form) -> Result<Value, Refusal> {
    let (id, server) = named_server(region, form)?;
    let rows: Vec<Value> = server
        .route_tables
        .iter()
        .map(|table| json!({"routeServerId": id, "routeTableId": table, "state": "available"}))
        .collect();
    Ok(json!({"routeServerPropagationSet": rows}))
}

pub(super) fn associations(region: &Region, form: &Form) -> Result<Value, Refusal> {
    let (id, server) = named_server(region, form)?;
    if !server.associated {
        let message = format!("{id} is not associated with a VPC");
        return Err(Refusal::new("InvalidRouteServerId.NotAssociated", message));
    }
    let row = json!({"routeServerId": id, "vpcId": VPC, "state": "associated"});
    Ok(json!({"routeServerAssociationSet": [row]}))
}

fn named_server<'a>(
    region: &'a Region,
    form: &'a Form,
) -> Result<(&'a str, &'a RouteServer), Refusal> {
    let id = form.require("RouteServerId")?;
    match region.route_servers.get(id) {
        Some(server) => Ok((id, server)),
        None => Err(Refusal::not_found(NO_SUCH_SERVER, id)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::json::items;

    #[test]
    fn a_token_leads_to_the_rest_of_a_listing() {
        let mut region = Region::default();
        for host in 0..7 {
            region.add_peer("rse-1", &format!("10.0.1.{host}"), 65001);
        }
        let first = peers(&region, &Form::parse(b"MaxResults=5")).unwrap();
        let next = format!("MaxResults=5&NextToken={}", text(&first["nextToken"]));
        let second = peers(&region, &Form::parse(next.as_bytes())).unwrap();
        assert_eq!(items(&first["routeServerPeerSet"]).len(), 5);
        assert_eq!(items(&second["routeServerPeerSet"]).len(), 2);
        assert!(second["nextToken"].is_null());
    }

    #[test]
    fn peers_cannot_be_filtered_by_route_server() {
        let form = Form::parse(b"Filter.1.Name=route-server-id&Filter.1.Value.1=rs-1");
        let refusal = peers(&Region::default(), &form).unwrap_err();
        assert_eq!(refusal.code, "InvalidParameterValue");
    }
}
