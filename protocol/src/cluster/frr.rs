//! FRRConfigurations: ours, OVN's copies of them, and other people's.

use std::{collections::BTreeSet, net::IpAddr};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{NeighborSettings, Selector, SessionSettings, items, managed_by};
use crate::{
    api::MANAGED_BY,
    bgp::{Asn, Liveness, Neighbor},
    labels::{HOSTNAME_LABEL, Labels},
    object::{Object, Shape},
};

const BFD_PROFILE: &str = "default";
/// No node has this label, so a selector that asks for it selects nothing.
const NO_NODE_LABEL: &str = "peerkeeper.io/no-node";
pub const COPY_ANNOTATION: &str = "k8s.ovn.org/route-advertisements";

/// Fields that we never set and that change what FRR does, so that finding one set is drift.
const EXACT: [&str; 20] = [
    "spec.nodeSelector",
    "spec.raw",
    "spec.bgp.bfdProfiles",
    "spec.bgp.routers.evpn",
    "spec.bgp.routers.id",
    "spec.bgp.routers.imports",
    "spec.bgp.routers.prefixes",
    "spec.bgp.routers.vrf",
    "spec.bgp.routers.neighbors.bfdProfile",
    "spec.bgp.routers.neighbors.connectTime",
    "spec.bgp.routers.neighbors.dualStackAddressFamily",
    "spec.bgp.routers.neighbors.dynamicASN",
    "spec.bgp.routers.neighbors.ebgpMultiHop",
    "spec.bgp.routers.neighbors.holdTime",
    "spec.bgp.routers.neighbors.keepaliveTime",
    "spec.bgp.routers.neighbors.localASN",
    "spec.bgp.routers.neighbors.password",
    "spec.bgp.routers.neighbors.passwordSecret",
    "spec.bgp.routers.neighbors.port",
    "spec.bgp.routers.neighbors.sourceaddress",
];

/// One FRRConfiguration that we want.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub selector: Labels,
    pub asn: Asn,
    pub liveness: Liveness,
    pub neighbors: Vec<Neighbor>,
    /// The hostnames of nodes that match the selector, and that it must not select yet.
    pub except: BTreeSet<String>,
}

impl Wanted {
    pub(crate) fn spec(&self) -> Value {
        let bfd = self.liveness == Liveness::Bfd;
        let neighbors = self.neighbors.iter().map(|neighbor| {
            let mut entry = json!({"address": neighbor.address, "asn": neighbor.asn, "disableMP": true, "toReceive": {"allowed": {"mode": "all"}}});
            json_patch::merge(&mut entry, &json!({"bfdProfile": bfd.then_some(BFD_PROFILE), "ebgpMultiHop": neighbor.multihop.then_some(true)}));
            entry
        });
        let mut spec = json!({"nodeSelector": {}, "bgp": {"routers": [{"asn": self.asn, "neighbors": neighbors.collect::<Vec<_>>()}]}});
        if !self.selector.is_empty() {
            spec["nodeSelector"]["matchLabels"] = json!(self.selector);
        }
        if !self.except.is_empty() {
            spec["nodeSelector"]["matchExpressions"] =
                json!([{"key": HOSTNAME_LABEL, "operator": "NotIn", "values": self.except}]);
        }
        if bfd {
            spec["bgp"]["bfdProfiles"] = json!([{"name": BFD_PROFILE, "receiveInterval": 300, "transmitInterval": 300, "detectMultiplier": 3}]);
        }
        spec
    }

    pub fn shape(&self, manager: &str, owners: Option<Value>) -> Shape {
        let mut content = json!({"metadata": {"labels": managed_by(manager)}, "spec": self.spec()});
        if let Some(owners) = owners {
            content["metadata"]["ownerReferences"] = owners;
        }
        Shape::create(&content)
            .exact(&EXACT)
            .unordered(&["spec.bgp.routers.neighbors"])
    }

    pub fn router(&self) -> Router {
        Router::read(&self.spec())
    }
}

/// Leaves an object's settings as they are, for the nodes with these hostnames only.
pub fn narrowing_shape(hostnames: &BTreeSet<String>) -> Shape {
    // `In` needs at least one value.
    let expression = if hostnames.is_empty() {
        json!({"key": NO_NODE_LABEL, "operator": "Exists"})
    } else {
        json!({"key": HOSTNAME_LABEL, "operator": "In", "values": hostnames})
    };
    Shape::amend(&json!({"spec": {"nodeSelector": {"matchExpressions": [expression]}}}))
}

/// What frr-k8s would merge of a configuration's default VRF.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Router {
    pub selector: Selector,
    pub asn: Option<Asn>,
    pub neighbors: Vec<Neighbor>,
    /// Neighbors with settings that ours never have, and that frr-k8s will not merge with ours.
    peculiar: Vec<IpAddr>,
    /// The neighbors that use BFD.
    bfd: Vec<IpAddr>,
    /// The BFD profile of the name that we use.
    bfd_profile: Option<Value>,
}

impl Router {
    pub fn read(spec: &Value) -> Self {
        let asn = |value: &Value| Asn::deserialize(value).ok();
        let address = |neighbor: &Value| neighbor["address"].as_str()?.parse().ok();
        let routers = || {
            items(&spec["bgp"]["routers"])
                .filter(|router| router["vrf"].as_str().is_none_or(str::is_empty))
        };
        let neighbors = || routers().flat_map(|router| items(&router["neighbors"]));
        let is_peculiar = |neighbor: &&Value| {
            [
                "port",
                "sourceaddress",
                "password",
                "holdTime",
                "keepaliveTime",
                "connectTime",
                "localASN",
            ]
            .iter()
            .any(|field| neighbor.get(field).is_some())
                || neighbor["bfdProfile"]
                    .as_str()
                    .is_some_and(|profile| profile != BFD_PROFILE)
        };
        let neighbor = |entry: &Value| {
            Some(Neighbor {
                address: address(entry)?,
                asn: asn(&entry["asn"])?,
                multihop: entry["ebgpMultiHop"] == true,
            })
        };
        Self {
            selector: Selector::read(&spec["nodeSelector"]),
            asn: routers().find_map(|router| asn(&router["asn"])),
            neighbors: neighbors().filter_map(neighbor).collect(),
            peculiar: neighbors()
                .filter(is_peculiar)
                .filter_map(address)
                .collect(),
            bfd: neighbors()
                .filter(|neighbor| {
                    neighbor["bfdProfile"]
                        .as_str()
                        .is_some_and(|name| !name.is_empty())
                })
                .filter_map(address)
                .collect(),
            bfd_profile: items(&spec["bgp"]["bfdProfiles"])
                .find(|profile| profile["name"] == BFD_PROFILE)
                .cloned(),
        }
    }

    pub fn settings(&self) -> SessionSettings {
        let settings = |neighbor: &Neighbor| {
            let settings = NeighborSettings {
                asn: Some(neighbor.asn),
                multihop: neighbor.multihop,
                bfd: self.bfd.contains(&neighbor.address),
            };
            (neighbor.address, settings)
        };
        SessionSettings {
            asn: self.asn,
            neighbors: self.neighbors.iter().map(settings).collect(),
        }
    }

    /// Whether frr-k8s would refuse the two on one node. After OpenShift 4.22 it takes BFD in one of
    /// them only.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.clashes_apart_from_bfd(other) || self.lacks_bfd_of(other) || other.lacks_bfd_of(self)
    }

    /// Whether one of its neighbors uses BFD in `other` and not here.
    pub fn lacks_bfd_of(&self, other: &Self) -> bool {
        let mut addresses = self.neighbors.iter().map(|neighbor| &neighbor.address);
        addresses.any(|address| other.bfd.contains(address) && !self.bfd.contains(address))
    }

    pub fn clashes_apart_from_bfd(&self, other: &Self) -> bool {
        fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
            a.is_some() && b.is_some() && a != b
        }
        let neighbors_differ = self.neighbors.iter().any(|ours| {
            let peculiar =
                self.peculiar.contains(&ours.address) != other.peculiar.contains(&ours.address);
            other
                .neighbors
                .iter()
                .any(|theirs| theirs.address == ours.address && (theirs != ours || peculiar))
        });
        differ(&self.asn, &other.asn)
            || differ(&self.bfd_profile, &other.bfd_profile)
            || neighbors_differ
    }
}

/// One FRRConfiguration that exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub manager: Option<String>,
    /// For one of OVN's copies, the name of its source.
    pub copy_of: Option<String>,
    /// For one of OVN's copies, the RouteAdvertisements that it was made for.
    pub copied_for: Option<String>,
    pub router: Router,
}

impl Stored {
    pub fn is_managed_by(&self, manager: &str) -> bool {
        self.manager.as_deref() == Some(manager)
    }

    pub fn read(object: &Object) -> Self {
        let content = object.content.value();
        let metadata = &content["metadata"];
        let origin = metadata["annotations"][COPY_ANNOTATION].as_str();
        let origin_part = |index| Some(origin?.split('/').nth(index)?.to_owned());
        Self {
            manager: metadata["labels"][MANAGED_BY].as_str().map(str::to_owned),
            copy_of: origin_part(1),
            copied_for: origin_part(0),
            router: Router::read(&content["spec"]),
        }
    }
}

/// Blanks passwords and raw configuration, which may be secret, and drops the prefixes of OVN's copies, which are many.
pub(super) fn trim(content: &mut Value) {
    let is_copy = content["metadata"]["annotations"]
        .get(COPY_ANNOTATION)
        .is_some();
    let blank = |field: Option<&mut Value>| {
        if let Some(secret) = field.filter(|secret| *secret != "") {
            *secret = "(withheld)".into();
        }
    };
    blank(content.pointer_mut("/spec/raw/rawConfig"));
    for router in content
        .pointer_mut("/spec/bgp/routers")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        for neighbor in router
            .get_mut("neighbors")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            blank(neighbor.get_mut("password"));
            if is_copy {
                json_patch::merge(neighbor, &json!({"toAdvertise": null, "toReceive": null}));
            }
        }
        if is_copy {
            json_patch::merge(router, &json!({"prefixes": null, "imports": null}));
        }
    }
    // With many networks, a copy also has a router for each one's VRF.
    if let Some(routers) = content
        .pointer_mut("/spec/bgp/routers")
        .and_then(Value::as_array_mut)
        .filter(|_| is_copy)
    {
        routers.retain(|router| router["vrf"].as_str().is_none_or(str::is_empty));
    }
}
