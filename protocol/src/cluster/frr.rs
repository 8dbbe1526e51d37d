//! FRRConfigurations: ours, OVN's copies of them, and other people's.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    NeighborSettings, Selector, SessionSettings, direct_link, host_routes, items, managed_by,
};
use crate::{
    api::MANAGED_BY,
    bgp::{Asn, Liveness, Neighbor, Timer},
    labels::{HOSTNAME_LABEL, Labels},
    object::{Object, Shape},
};

const BFD_PROFILE: &str = "default";
/// No node has this label, so a selector that asks for it selects nothing.
const NO_NODE_LABEL: &str = "peerkeeper.io/no-node";
/// Our RouteAdvertisements leaves out an FRRConfiguration that has this label set to `"false"`.
pub const ADVERTISED_LABEL: &str = "peerkeeper.io/advertise";
pub const COPY_ANNOTATION: &str = "k8s.ovn.org/route-advertisements";

/// Fields that change what FRR does, so that finding one set that we did not set is drift.
pub(super) const EXACT: [&str; 20] = [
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
    /// `None` for the default.
    pub hold_time: Option<Timer>,
    pub neighbors: Vec<Neighbor>,
    pub connect_times: BTreeMap<IpAddr, Timer>,
    /// The hostnames of nodes that match the selector, and that it must not select.
    pub except: BTreeSet<String>,
    /// The neighbors that are one hop away, though in no subnet of the node's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub direct_links: Vec<IpAddr>,
}

impl Wanted {
    /// The settings that a stored object has, for the nodes of another selector.
    pub fn like(stored: &Router, selector: Labels) -> Option<Self> {
        let settings = stored.settings();
        let connect_time =
            |neighbor: &Neighbor| Some((neighbor.address, stored.connect_time(&neighbor.address)?));
        Some(Self {
            selector,
            asn: stored.asn?,
            liveness: if settings.uses_bfd() {
                Liveness::Bfd
            } else {
                Liveness::BgpKeepalive
            },
            hold_time: settings.hold_time(),
            neighbors: stored.neighbors.clone(),
            connect_times: stored.neighbors.iter().filter_map(connect_time).collect(),
            except: BTreeSet::new(),
            direct_links: stored.direct_links.clone(),
        })
    }

    /// The neighbors of both, for the nodes that both select.
    pub fn merged_with(mut self, other: Self) -> Self {
        for neighbor in other.neighbors {
            if !self.has_neighbor(&neighbor.address) {
                self.neighbors.push(neighbor);
            }
        }
        for address in other.direct_links {
            if !self.direct_links.contains(&address) {
                self.direct_links.push(address);
            }
        }
        self.connect_times.extend(other.connect_times);
        self.selector.extend(other.selector);
        self
    }

    pub fn has_neighbor(&self, address: &IpAddr) -> bool {
        let mut neighbors = self.neighbors.iter();
        neighbors.any(|neighbor| neighbor.address == *address)
    }

    pub(crate) fn spec(&self) -> Value {
        let bfd = self.liveness == Liveness::Bfd;
        let neighbors: Vec<Value> = self
            .neighbors
            .iter()
            .map(|neighbor| self.entry(neighbor))
            .collect();
        let router = json!({"asn": self.asn, "neighbors": neighbors});
        let mut spec = json!({"nodeSelector": {}, "bgp": {"routers": [router]}});
        if !self.selector.is_empty() {
            spec["nodeSelector"]["matchLabels"] = json!(self.selector);
        }
        if !self.except.is_empty() {
            spec["nodeSelector"]["matchExpressions"] =
                json!([{"key": HOSTNAME_LABEL, "operator": "NotIn", "values": self.except}]);
        }
        // FRR refuses a line about a neighbor that it does not have.
        let mut direct_links = self.direct_links.clone();
        direct_links.retain(|address| self.has_neighbor(address));
        if !direct_links.is_empty() {
            spec["raw"] = direct_link::raw(self.asn, &direct_links);
        }
        if bfd {
            spec["bgp"]["bfdProfiles"] = json!([{"name": BFD_PROFILE, "receiveInterval": 300, "transmitInterval": 300, "detectMultiplier": 3}]);
        }
        spec
    }

    fn entry(&self, neighbor: &Neighbor) -> Value {
        let mut entry = json!({
            "address": neighbor.address,
            "asn": neighbor.asn,
            "disableMP": true,
            "toReceive": {"allowed": {"mode": "all"}},
        });
        // A merge patch leaves out the fields that are null.
        let optional = json!({
            "bfdProfile": (self.liveness == Liveness::Bfd).then_some(BFD_PROFILE),
            "ebgpMultiHop": neighbor.multihop.then_some(true),
            "holdTime": self.hold_time.map(|hold| hold.to_string()),
            "keepaliveTime": self.hold_time.map(|hold| hold.keepalive().to_string()),
            "connectTime": self.connect_times.get(&neighbor.address).map(Timer::to_string),
        });
        json_patch::merge(&mut entry, &optional);
        entry
    }

    pub fn shape(&self, manager: &str, owners: Option<Value>, is_advertised: bool) -> Shape {
        let mut content = json!({"metadata": {"labels": managed_by(manager)}, "spec": self.spec()});
        content["metadata"]["labels"][ADVERTISED_LABEL] = advertised_label(is_advertised);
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

fn advertised_label(is_advertised: bool) -> Value {
    (!is_advertised).then_some("false").into()
}

/// Leaves an object's settings as they are, and has its nodes announce the networks or not.
pub fn advertising_shape(is_advertised: bool) -> Shape {
    let labels = json!({ADVERTISED_LABEL: advertised_label(is_advertised)});
    Shape::amend(&json!({"metadata": {"labels": labels}}))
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
    timers: BTreeMap<IpAddr, Timers>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub direct_links: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Timers {
    hold: Option<Timer>,
    keepalive: Option<Timer>,
    connect: Option<Timer>,
}

impl Timers {
    fn read(neighbor: &Value) -> Self {
        let timer = |field: &str| Timer::parse(neighbor[field].as_str()?);
        Self {
            hold: timer("holdTime"),
            keepalive: timer("keepaliveTime"),
            connect: timer("connectTime"),
        }
    }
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
            ["port", "sourceaddress", "password", "localASN"]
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
            timers: neighbors()
                .filter_map(|neighbor| Some((address(neighbor)?, Timers::read(neighbor))))
                .collect(),
            direct_links: spec["raw"]["rawConfig"]
                .as_str()
                .and_then(direct_link::read)
                .unwrap_or_default(),
        }
    }

    pub fn has_neighbor(&self, address: &IpAddr) -> bool {
        self.timers.contains_key(address)
    }

    pub fn connect_time(&self, neighbor: &IpAddr) -> Option<Timer> {
        self.timers.get(neighbor)?.connect
    }

    pub fn settings(&self) -> SessionSettings {
        let settings = |neighbor: &Neighbor| {
            let timers = self
                .timers
                .get(&neighbor.address)
                .copied()
                .unwrap_or_default();
            let settings = NeighborSettings {
                asn: Some(neighbor.asn),
                multihop: neighbor.multihop,
                bfd: self.bfd.contains(&neighbor.address),
                hold_time: timers.hold.and_then(Timer::unless_default_hold),
                connect_time: timers.connect,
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
        self.needs_reset_for(other, true) || self.differs_in_connect_time(other)
    }

    /// Whether its sessions must be dropped to get the wanted settings, whatever the connect time.
    /// `bfd_on_counts` says that the webhook does not let BFD go on in place.
    pub fn needs_reset_for(&self, wanted: &Self, bfd_on_counts: bool) -> bool {
        self.clashes_apart_from_bfd(wanted)
            || wanted.lacks_bfd_of(self)
            || (bfd_on_counts && self.lacks_bfd_of(wanted))
    }

    pub fn differs_in_connect_time(&self, other: &Self) -> bool {
        self.timers_differ(other, |timers| timers.connect)
    }

    fn timers_differ<T: PartialEq>(&self, other: &Self, part: impl Fn(&Timers) -> T) -> bool {
        self.timers.iter().any(|(address, own)| {
            let theirs = other.timers.get(address);
            theirs.is_some_and(|theirs| part(theirs) != part(own))
        })
    }

    /// Whether one of its neighbors uses BFD in `other` and not here.
    pub fn lacks_bfd_of(&self, other: &Self) -> bool {
        let mut addresses = self.neighbors.iter().map(|neighbor| &neighbor.address);
        addresses.any(|address| other.bfd.contains(address) && !self.bfd.contains(address))
    }

    fn clashes_apart_from_bfd(&self, other: &Self) -> bool {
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
            || self.timers_differ(other, |timers| (timers.hold, timers.keepalive))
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
    /// Whether its labels let our RouteAdvertisements select it.
    pub is_advertised: bool,
    pub router: Router,
}

impl Stored {
    pub fn is_managed_by(&self, manager: &str) -> bool {
        self.manager.as_deref() == Some(manager)
    }

    pub fn has_host_routes(&self) -> bool {
        self.is_managed_by(host_routes::MANAGER)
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
            is_advertised: metadata["labels"][ADVERTISED_LABEL] != "false",
            router: Router::read(&content["spec"]),
        }
    }
}

/// Blanks passwords and others' raw configuration, which may be secret, and drops the prefixes of OVN's copies, which are many.
pub(super) fn trim(content: &mut Value) {
    super::drop_foreign_annotations(content);
    let is_copy = content["metadata"]["annotations"]
        .get(COPY_ANNOTATION)
        .is_some();
    let blank = |field: Option<&mut Value>| {
        if let Some(secret) = field.filter(|secret| *secret != "") {
            *secret = "(withheld)".into();
        }
    };
    let raw = content.pointer_mut("/spec/raw/rawConfig");
    blank(raw.filter(|text| text.as_str().and_then(direct_link::read).is_none()));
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
