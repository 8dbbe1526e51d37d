//! The parts of the schema that both API versions share, and their validation.
//!
//! The CRDs reject most of what is checked here, but objects stored under the original's looser CRDs have not met them.
//! Doc comments on schema types are what `kubectl explain` shows.

use std::collections::BTreeSet;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CloudSpec, Group, Invalid, NetworkSpec};
use crate::{
    bgp::{Asn, Neighbor},
    cloud::Location,
    labels::Labels,
};

/// The route servers to peer with. Their endpoints, zones and ASNs are discovered.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Aws {
    /// The region of the route servers. It cannot be changed.
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "the region cannot be changed"}]))]
    pub region: String,
    /// The IDs of the route servers.
    #[serde(rename = "routeServerIDs")]
    #[schemars(length(min = 1), inner(length(min = 1)), extend("x-kubernetes-list-type" = "atomic"))]
    pub route_server_ids: Vec<String>,
}

impl TryFrom<Aws> for CloudSpec {
    type Error = Invalid;

    fn try_from(aws: Aws) -> Result<Self, Invalid> {
        if !is_dns_label(&aws.region) {
            return Err(Invalid::new(
                "spec.aws.region",
                format!("{:?} is not a region such as us-east-1", aws.region),
            ));
        }
        let route_servers: BTreeSet<_> = aws.route_server_ids.into_iter().map(Into::into).collect();
        if route_servers.is_empty() {
            return Err(Invalid::new(
                "spec.aws.routeServerIDs",
                "name at least one route server",
            ));
        }
        Ok(Self {
            location: Location::Aws(aws.region.into()),
            route_servers: route_servers.into_iter().collect(),
            nested_virtualization: false,
        })
    }
}

pub fn asn(field: impl Into<String>, number: i64) -> Result<Asn, Invalid> {
    let asn = u32::try_from(number).ok().filter(|asn| *asn != 0);
    asn.map(Asn).ok_or_else(|| {
        Invalid::new(
            field,
            format!("{number} is not an ASN from 1 to 4294967295"),
        )
    })
}

/// `neighbors` are (address, remote ASN, multihop).
pub fn group(
    field: &str,
    selector: Labels,
    neighbors: Vec<(String, i64, bool)>,
) -> Result<Group, Invalid> {
    let mut group = Group {
        selector,
        neighbors: Vec::new(),
    };
    for (at, (address, remote, multihop)) in neighbors.into_iter().enumerate() {
        let field = format!("{field}.neighbors[{at}]");
        let invalid =
            |problem| Invalid::new(format!("{field}.address"), format!("{address:?} {problem}"));
        let neighbor = Neighbor {
            address: address
                .parse()
                .map_err(|_| invalid("is not an IP address"))?,
            asn: asn(format!("{field}.remoteASN"), remote)?,
            multihop,
        };
        match group
            .neighbors
            .iter()
            .find(|other| other.address == neighbor.address)
        {
            None => group.neighbors.push(neighbor),
            Some(twin) if *twin == neighbor => {}
            Some(_) => return Err(invalid("is listed twice with different settings")),
        }
    }
    if group.neighbors.is_empty() {
        return Err(Invalid::new(
            format!("{field}.neighbors"),
            "name at least one neighbor",
        ));
    }
    Ok(group)
}

/// The network to create and advertise.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// A DNS label. Namespaces labelled cluster-udn=NAME join the network. It cannot be changed.
    #[schemars(length(min = 1, max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"),
        extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "the network name cannot be changed"}]))]
    pub name: String,
    /// One subnet, or one of each family. OVN cannot change the subnets of a network that exists.
    #[schemars(length(min = 1, max = 2), inner(length(max = 49)), extend("x-kubernetes-list-type" = "atomic",
        "x-kubernetes-validations" = [
            {"rule": "self.all(s, isCIDR(s))", "message": "each subnet must be a CIDR such as 10.100.0.0/16"},
            {"rule": "size(self) < 2 || self[0].contains(':') != self[1].contains(':')",
             "message": "two subnets must be one IPv4 and one IPv6"}]))]
    pub subnets: Vec<String>,
}

impl TryFrom<Network> for NetworkSpec {
    type Error = Invalid;

    fn try_from(network: Network) -> Result<Self, Invalid> {
        if !is_dns_label(&network.name) {
            let problem = format!(
                "{:?} is not a DNS label: at most 63 lower-case letters, digits and inner hyphens",
                network.name
            );
            return Err(Invalid::new("spec.network.name", problem));
        }
        let mut subnets: Vec<IpNet> = Vec::new();
        for (at, text) in network.subnets.iter().enumerate() {
            let invalid =
                |problem: String| Invalid::new(format!("spec.network.subnets[{at}]"), problem);
            let subnet: IpNet = text
                .parse()
                .map_err(|_| invalid(format!("{text:?} is not a CIDR such as 10.100.0.0/16")))?;
            if let Some(twin) = subnets
                .iter()
                .find(|other| other.addr().is_ipv4() == subnet.addr().is_ipv4())
            {
                return Err(invalid(format!(
                    "{twin} and {subnet} are of one family; give one subnet, or one IPv4 and one IPv6"
                )));
            }
            subnets.push(subnet);
        }
        if subnets.is_empty() {
            return Err(Invalid::new(
                "spec.network.subnets",
                "give one subnet, or one IPv4 and one IPv6",
            ));
        }
        Ok(Self {
            name: network.name.into(),
            subnets,
        })
    }
}

impl NetworkSpec {
    /// Apart from the rest of validation, since a network that the original created with host bits must go on working.
    pub(crate) fn check_host_bits(&self) -> Result<(), Invalid> {
        self.subnets
            .iter()
            .enumerate()
            .find(|(_, subnet)| subnet.trunc() != **subnet)
            .map_or(Ok(()), |(at, subnet)| {
                Err(Invalid::new(
                    format!("spec.network.subnets[{at}]"),
                    format!("{subnet} has host bits set; write {}", subnet.trunc()),
                ))
            })
    }
}

fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_name_part(text)
}

/// Whether it may stand between the dots of an object's name.
pub fn is_name_part(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

/// What is observed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommonStatus {
    /// Pending, Configuring, Ready or Degraded.
    pub phase: Option<String>,
    /// The generation of the spec that the status speaks of.
    pub observed_generation: Option<i64>,
    /// What is observed now.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<StoredCondition>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
    pub observed_generation: Option<i64>,
}
