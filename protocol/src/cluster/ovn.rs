//! OVN's networks and advertisements, and the network operator's settings.

use std::{fmt, sync::LazyLock};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    CUDNS, Metadata, Selector, frr::ADVERTISED_LABEL, host_routes, items, managed_by,
    network_ref::OPT_IN_LABEL,
};
use crate::{
    api::{ApiVersion, MANAGED_BY, NetworkName, ROUTING_UID},
    labels::Labels,
    object::{Condition, ConditionStatus, Object, ObjectKey, Shape, Uid},
    text::clip,
};

pub const PRIMARY_LABEL: &str = "k8s.ovn.org/primary-user-defined-network";
pub const NETWORK_LABEL: &str = "cluster-udn";
pub const NETWORK_PREFIX: &str = "cluster-udn-";
pub const ADVERTISE_LABEL: &str = "advertise";

/// The ClusterUserDefinedNetwork for a routing's `spec.network.name`.
pub fn network_key(name: &str) -> ObjectKey {
    CUDNS.key(&format!("{NETWORK_PREFIX}{name}"))
}

/// A range that a network must keep clear of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reserved {
    Cluster,
    Service,
    Join,
    Masquerade,
    Transit,
    Vpc,
    VpcBlock,
}

impl fmt::Display for Reserved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cluster => "the cluster network",
            Self::Service => "the service network",
            Self::Join => "OVN's join subnet",
            Self::Masquerade => "OVN's masquerade subnet",
            Self::Transit => "OVN's transit subnet",
            Self::Vpc => "the VPC's subnet",
            Self::VpcBlock => "the VPC's CIDR block",
        })
    }
}

/// OVN's own ranges: the field of `ovnKubernetesConfig` that moves each, and its default.
const OVN_RANGES: [(Reserved, &str, &str); 8] = [
    (Reserved::Join, "/ipv4/internalJoinSubnet", "100.64.0.0/16"),
    (Reserved::Join, "/ipv6/internalJoinSubnet", "fd98::/64"),
    (Reserved::Join, "/", "100.65.0.0/16"),
    (Reserved::Join, "/", "fd99::/64"),
    (
        Reserved::Masquerade,
        "/gatewayConfig/ipv4/internalMasqueradeSubnet",
        "169.254.0.0/16",
    ),
    (
        Reserved::Masquerade,
        "/gatewayConfig/ipv6/internalMasqueradeSubnet",
        "fd69::/112",
    ),
    (
        Reserved::Transit,
        "/ipv4/internalTransitSwitchSubnet",
        "100.88.0.0/16",
    ),
    (
        Reserved::Transit,
        "/ipv6/internalTransitSwitchSubnet",
        "fd97::/64",
    ),
];

/// `Network.operator.openshift.io/cluster`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NetworkOperator {
    pub frr_enabled: bool,
    pub advertisements_enabled: bool,
    pub unmanaged: bool,
    pub reserved: Vec<(IpNet, Reserved)>,
    /// Whether ovnkube-node is being restarted. `None` if the status does not say.
    pub restarts_ovn: Option<bool>,
}

impl NetworkOperator {
    pub fn read(object: &Object) -> Self {
        let spec = &object.content.value()["spec"];
        let ovn = &spec["defaultNetwork"]["ovnKubernetesConfig"];
        let cluster =
            items(&spec["clusterNetwork"]).map(|entry| (entry["cidr"].as_str(), Reserved::Cluster));
        let service =
            items(&spec["serviceNetwork"]).map(|entry| (entry.as_str(), Reserved::Service));
        let legacy_join = ["v4InternalSubnet", "v6InternalSubnet"]
            .map(|field| (ovn[field].as_str(), Reserved::Join));
        let own = OVN_RANGES.map(|(what, field, default)| {
            (
                ovn.pointer(field).and_then(Value::as_str).or(Some(default)),
                what,
            )
        });
        let progressing = conditions(object)
            .into_iter()
            .find(|condition| condition.kind == "Progressing");
        Self {
            restarts_ovn: progressing.map(|condition| {
                condition.status == ConditionStatus::True
                    && condition.message.contains("ovnkube-node")
            }),
            frr_enabled: items(&spec["additionalRoutingCapabilities"]["providers"])
                .any(|provider| provider == "FRR"),
            advertisements_enabled: ovn["routeAdvertisements"] == "Enabled",
            unmanaged: spec["managementState"] == "Unmanaged",
            reserved: cluster
                .chain(service)
                .chain(legacy_join)
                .chain(own)
                .filter_map(|(text, what)| Some((text?.parse().ok()?, what)))
                .collect(),
        }
    }

    pub fn enabling_shape() -> Shape {
        Shape::amend(&json!({"spec": {
            "additionalRoutingCapabilities": {"providers": ["FRR"]},
            "defaultNetwork": {"ovnKubernetesConfig": {"routeAdvertisements": "Enabled"}},
        }}))
    }
}

pub(super) fn trim_operator(content: &mut Value) {
    super::drop_foreign_annotations(content);
    json_patch::merge(
        content,
        &json!({"spec": {"additionalNetworks": null, "observedConfig": null, "unsupportedConfigOverrides": null}}),
    );
}

fn conditions(object: &Object) -> Vec<Condition> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        conditions: Vec<Condition>,
    }
    object.status.lenient::<Status>().conditions
}

/// What OVN says of an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Awaited,
    Accepted,
    /// OVN has nothing to advertise yet.
    Pending(String),
    Refused(String),
}

impl Verdict {
    fn of(object: &Object, kind: &str) -> Self {
        let current = |condition: &Condition| {
            condition
                .observed_generation
                .is_none_or(|seen| seen >= object.generation)
        };
        let Some(condition) = conditions(object)
            .into_iter()
            .find(|condition| condition.kind == kind)
            .filter(current)
        else {
            return Self::Awaited;
        };
        let words = clip(
            if condition.message.is_empty() {
                &condition.reason
            } else {
                &condition.message
            },
            400,
        );
        match condition.status {
            ConditionStatus::True => Self::Accepted,
            ConditionStatus::False if condition.reason == "ConfigurationPending" => {
                Self::Pending(words)
            }
            ConditionStatus::False => Self::Refused(words),
            ConditionStatus::Unknown => Self::Awaited,
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
pub enum Topology {
    Layer2,
    Layer3,
    Localnet,
    Unknown,
}

/// A ClusterUserDefinedNetwork that exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub uid: Uid,
    pub deleting: bool,
    /// It has this operator's label.
    pub ours: bool,
    /// Some RouteAdvertisements selects it, or ours would.
    pub advertised: bool,
    pub labelled_to_advertise: bool,
    pub holder: Option<Uid>,
    pub subnets: Vec<IpNet>,
    pub topology: Topology,
    /// It is the primary network of its namespaces. Only Layer2 and Layer3 networks can be.
    pub is_primary: bool,
    /// The value of its opt-in label.
    pub opt_in: Option<Uid>,
    pub verdict: Verdict,
}

impl Network {
    pub fn read(object: &Object, manager: &str, selectors: &[Selector]) -> Self {
        let content = object.content.value();
        let metadata = Metadata::deserialize(&content["metadata"]).unwrap_or_default();
        let network = &content["spec"]["network"];
        let subnets = ["layer2", "layer3", "localnet"]
            .into_iter()
            .flat_map(|topology| items(&network[topology]["subnets"]));
        let labelled_to_advertise = metadata
            .labels
            .get(ADVERTISE_LABEL)
            .is_some_and(|label| label == "true");
        let verdict = match (
            Verdict::of(object, "NetworkCreated"),
            Verdict::of(object, "NetworkAllocationSucceeded"),
        ) {
            (Verdict::Accepted, refused @ Verdict::Refused(_)) => refused,
            (created, _) => created,
        };
        let topology = network["topology"]
            .as_str()
            .and_then(|name| name.parse().ok());
        let topology = topology.unwrap_or(Topology::Unknown);
        Self {
            uid: object.uid.clone(),
            deleting: object.deleting,
            ours: metadata.is_managed_by(manager),
            advertised: labelled_to_advertise
                || selectors
                    .iter()
                    .any(|selector| selector.matches(&metadata.labels)),
            labelled_to_advertise,
            holder: metadata
                .annotations
                .get(ROUTING_UID)
                .map(|uid| uid.as_str().into()),
            subnets: subnets
                .filter_map(|subnet| subnet.get("cidr").unwrap_or(subnet).as_str()?.parse().ok())
                .collect(),
            topology,
            is_primary: match topology {
                Topology::Layer2 => network["layer2"]["role"] == "Primary",
                Topology::Layer3 => network["layer3"]["role"] == "Primary",
                Topology::Localnet | Topology::Unknown => false,
            },
            opt_in: metadata
                .labels
                .get(OPT_IN_LABEL)
                .map(|uid| uid.as_str().into()),
            verdict,
        }
    }

    pub fn has_opted_in(&self) -> bool {
        self.opt_in.as_ref() == Some(&self.uid)
    }

    /// Whether a routing with `spec.network` may take it over. One that has opted in to being
    /// referenced stays its user's.
    pub fn is_adoptable(&self) -> bool {
        self.topology == Topology::Layer2 && self.is_primary && (self.ours || !self.has_opted_in())
    }

    /// With no `subnets`, a network that is absent stays absent.
    pub fn shape(
        name: &NetworkName,
        manager: &str,
        holder: &Uid,
        subnets: Option<&[IpNet]>,
    ) -> Shape {
        let shape = Shape::amend(&json!({
            "metadata": {"labels": {ADVERTISE_LABEL: "true", MANAGED_BY: manager}, "annotations": {ROUTING_UID: holder}},
            "spec": {"namespaceSelector": {"matchLabels": {NETWORK_LABEL: name}}},
        }))
        .exact(&["spec.namespaceSelector"]);
        match subnets {
            Some(subnets) => shape.seeded(&json!({"spec": {"network": {
                "topology": "Layer2",
                "layer2": {"role": "Primary", "ipam": {"lifecycle": "Persistent"}, "subnets": subnets},
            }}})),
            None => shape,
        }
    }
}

/// The selector by which a ClusterUserDefinedNetwork picks its namespaces.
pub fn namespace_selector(network: &Object) -> Selector {
    Selector::read(&network.content.value()["spec"]["namespaceSelector"])
}

/// Which FRRConfigurations our RouteAdvertisements selects. It never selects a drained node's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sources {
    /// One of anyone else's that has no neighbor would make OVN stop updating every copy.
    Ours,
    /// It starts out selecting all. After that the selector is left alone, so the user may narrow it.
    All,
    /// Likewise, but the stored selector has yet to leave out drained nodes.
    AllButDrainedNodes,
}

pub(super) fn not_drained() -> Value {
    json!({"key": ADVERTISED_LABEL, "operator": "NotIn", "values": ["false"]})
}

fn wide_selector() -> Value {
    json!({"matchExpressions": [not_drained()]})
}

/// The fields of a RouteAdvertisements in which nobody else may add anything. The last is left to the
/// user while it selects every source.
pub(super) const ADVERTISEMENT_FIELDS: [&str; 4] = [
    "spec.nodeSelector",
    "spec.networkSelectors",
    "spec.targetVRF",
    "spec.frrConfigurationSelector",
];

/// The spec that advertises the networks with these labels, less its choice of sources.
pub(super) fn advertisement_spec(labels: &Labels) -> Value {
    json!({
        "nodeSelector": {},
        "advertisements": ["PodNetwork"],
        "networkSelectors": [{
            "networkSelectionType": "ClusterUserDefinedNetworks",
            "clusterUserDefinedNetworkSelector": {"networkSelector": {"matchLabels": labels}},
        }],
    })
}

pub fn advertisement_shape(manager: &str, sources: Sources) -> Shape {
    let managers = ApiVersion::ALL.map(|api| api.names().manager);
    let advertised: Labels = [(ADVERTISE_LABEL.to_owned(), "true".to_owned())].into();
    let mut content = json!({"metadata": {"labels": managed_by(manager)}, "spec": advertisement_spec(&advertised)});
    let selector = match sources {
        Sources::All => {
            let seed = json!({"spec": {"frrConfigurationSelector": wide_selector()}});
            return Shape::amend(&content)
                .seeded(&seed)
                .exact(&ADVERTISEMENT_FIELDS[..3]);
        }
        Sources::AllButDrainedNodes => wide_selector(),
        Sources::Ours => {
            let ours = json!({"key": MANAGED_BY, "operator": "In", "values": managers});
            json!({"matchExpressions": [ours, not_drained()]})
        }
    };
    content["spec"]["frrConfigurationSelector"] = selector;
    Shape::create(&content).exact(&ADVERTISEMENT_FIELDS)
}

/// A RouteAdvertisements' `frrConfigurationSelector`.
pub fn source_selector(object: &Object) -> Selector {
    #[derive(Default, Deserialize)]
    struct Content {
        spec: Spec,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        frr_configuration_selector: Selector,
    }
    let content: Content = object.content.lenient();
    content.spec.frr_configuration_selector
}

/// Whether a RouteAdvertisements selects FRRConfigurations whoever made them.
pub fn selects_every_source(object: &Object) -> bool {
    static WIDE: LazyLock<[Selector; 3]> = LazyLock::new(|| {
        let all_but_host_routes =
            json!({"key": MANAGED_BY, "operator": "NotIn", "values": [host_routes::MANAGER]});
        let wide = [
            json!({}),
            wide_selector(),
            json!({"matchExpressions": [all_but_host_routes]}),
        ];
        wide.map(|selector| Selector::read(&selector))
    });
    WIDE.contains(&source_selector(object))
}

/// Whether it selects every source, a drained node's included.
pub fn selects_drained_nodes(object: &Object) -> bool {
    selects_every_source(object) && source_selector(object) != Selector::read(&wide_selector())
}

pub fn advertisement_verdict(object: &Object) -> Verdict {
    Verdict::of(object, "Accepted")
}

/// The selectors by which a RouteAdvertisements picks ClusterUserDefinedNetworks.
pub fn advertisement_selectors(object: &Object) -> Vec<Selector> {
    let content = object.content.value();
    let selectors = items(&content["spec"]["networkSelectors"])
        .filter_map(|entry| entry["clusterUserDefinedNetworkSelector"].get("networkSelector"));
    selectors.map(Selector::read).collect()
}
