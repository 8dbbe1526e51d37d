//! The OpenShift objects that peerkeeper reads and writes.

pub mod direct_link;
mod drain_mark;
mod facts;
pub mod frr;
pub mod host_routes;
pub mod network_ref;
pub mod ovn;
mod running;
mod selector;
mod vm;

pub use drain_mark::DrainMark;
pub use facts::*;
pub use running::{NeighborSettings, Running, SessionSettings};
pub use selector::Selector;
use serde::Deserialize;
use serde_json::{Value, json};
pub use vm::{Binding, Vm};

use crate::{
    api::{ANNOTATION_PREFIX, ApiVersion, HOLD_TIME, MANAGED_BY},
    bgp::Timer,
    cloud::Provider,
    labels::Labels,
    object::{Object, ObjectKey, Uid},
    runtime::Source,
    text::{clip, short_hash},
};

pub const FRR_NAMESPACE: &str = "openshift-frr-k8s";

const FRR_API: &str = "frrk8s.metallb.io/v1beta1";

/// One Node can be 50 kB.
pub const NODES: Source = Source {
    page_size: 50,
    ..Source::new("v1", "Node", "nodes")
};
/// Every pod, since no selector can name those of our networks. Its kind is made up, because
/// [`FRR_PODS`] has the real one.
pub const WORKLOADS: Source = Source {
    on_demand: true,
    page_size: 100,
    ..Source::new("v1", "Workload", "pods")
};
/// It is never followed. Ours are read when a resource is deleted.
pub const CRDS: Source = Source::new(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
);
pub const NAMESPACES: Source = Source {
    labels: Some("cluster-udn,k8s.ovn.org/primary-user-defined-network"),
    ..Source::new("v1", "Namespace", "namespaces")
};
/// The namespaces that can have a primary network, for a network's own selector to choose from. Its
/// kind is made up, because [`NAMESPACES`] has the real one.
pub const PRIMARY_NAMESPACES: Source = Source {
    labels: Some(ovn::PRIMARY_LABEL),
    on_demand: true,
    ..Source::new("v1", "PrimaryNamespace", "namespaces")
};
/// It is never followed. `plan` reads it to tell a new namespace from one that exists.
pub const ALL_NAMESPACES: Source = Source::new("v1", "Namespace", "namespaces");
pub const VMS: Source = Source {
    on_demand: true,
    page_size: 50,
    ..Source::new(
        "kubevirt.io/v1",
        "VirtualMachineInstance",
        "virtualmachineinstances",
    )
};
pub const FRR_PODS: Source = Source {
    namespace: Some(FRR_NAMESPACE),
    labels: Some("app=frr-k8s"),
    ..Source::new("v1", "Pod", "pods")
};
/// The operator's own pods, for a support bundle. Its kind is made up too.
pub const OPERATOR_PODS: Source = Source {
    labels: Some("app.kubernetes.io/name=openshift-bgp-cloud-connector"),
    ..Source::new("v1", "OperatorPod", "pods")
};
/// Events about cluster-scoped objects live in the default namespace.
pub const EVENTS: Source = Source {
    namespace: Some("default"),
    ..Source::new("v1", "Event", "events")
};
pub const SESSIONS: Source = Source {
    namespace: Some(FRR_NAMESPACE),
    ..Source::new(FRR_API, "BGPSessionState", "bgpsessionstates")
};
/// Each holds a whole running configuration, which grows with the networks.
pub const NODE_STATES: Source = Source {
    page_size: 10,
    ..Source::new(FRR_API, "FRRNodeState", "frrnodestates")
};
pub const INFRASTRUCTURE: Source = Source {
    name: Some("cluster"),
    ..Source::new(
        "config.openshift.io/v1",
        "Infrastructure",
        "infrastructures",
    )
};
pub const NETWORK: Source = Source {
    name: Some("cluster"),
    trim: Some(ovn::trim_operator),
    ..Source::new("operator.openshift.io/v1", "Network", "networks")
};
pub const FRR_CONFIGURATIONS: Source = Source {
    namespace: Some(FRR_NAMESPACE),
    page_size: 25,
    trim: Some(frr::trim),
    ..Source::new(FRR_API, "FRRConfiguration", "frrconfigurations")
};
pub const CUDNS: Source = owned(
    "k8s.ovn.org/v1",
    "ClusterUserDefinedNetwork",
    "clusteruserdefinednetworks",
);
pub const ADVERTISEMENTS: Source = owned(
    "k8s.ovn.org/v1",
    "RouteAdvertisements",
    "routeadvertisements",
);
/// Followed only on GCP, which deletes no instance while a peer names it.
pub const MACHINES: Source = Source {
    namespace: Some("openshift-machine-api"),
    on_demand: true,
    page_size: 50,
    ..Source::new("machine.openshift.io/v1beta1", "Machine", "machines")
};

/// Each cloud's request is followed by its name, so that RBAC can limit the operator to it.
pub const fn credentials_requests(provider: Provider) -> Source {
    let kind = match provider {
        Provider::Aws => CREDENTIALS_REQUEST_KIND,
        Provider::Azure => "AzureCredentialsRequest",
        Provider::Gcp => "GCPCredentialsRequest",
    };
    Source {
        served_kind: Some(CREDENTIALS_REQUEST_KIND),
        namespace: Some("openshift-cloud-credential-operator"),
        name: Some(provider.credentials_request_name()),
        on_demand: true,
        ..owned(
            "cloudcredential.openshift.io/v1",
            kind,
            "credentialsrequests",
        )
    }
}

const CREDENTIALS_REQUEST_KIND: &str = "CredentialsRequest";

pub fn is_credentials_request(kind: &str) -> bool {
    kind.ends_with(CREDENTIALS_REQUEST_KIND)
}

/// Whether the operator follows the source only on a cloud other than `provider`.
pub fn is_of_another_cloud(source: &Source, provider: Option<Provider>) -> bool {
    let provider = provider.unwrap_or(Provider::Aws);
    if is_credentials_request(source.kind) {
        source.kind != credentials_requests(provider).kind
    } else {
        source.kind == MACHINES.kind && provider != Provider::Gcp
    }
}

/// A kind whose objects go into the journal whole.
pub(crate) const fn owned(
    api_version: &'static str,
    kind: &'static str,
    plural: &'static str,
) -> Source {
    Source {
        trim: Some(drop_foreign_annotations),
        ..Source::new(api_version, kind, plural)
    }
}

/// Other tools keep credentials and copies of whole objects in annotations, and the journal and the
/// history must not.
fn drop_foreign_annotations(content: &mut Value) {
    if let Some(Value::Object(annotations)) = content.pointer_mut("/metadata/annotations") {
        let read = [frr::COPY_ANNOTATION, host_routes::ROUTING_ANNOTATION];
        annotations
            .retain(|name, _| name.starts_with(ANNOTATION_PREFIX) || read.contains(&name.as_str()));
    }
}

/// The labels, annotations and owners of an owned object.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<Value>,
}

impl Metadata {
    pub fn of(object: &Object) -> Self {
        #[derive(Default, Deserialize)]
        struct Content {
            metadata: Metadata,
        }
        object.content.lenient::<Content>().metadata
    }

    pub fn is_managed_by(&self, manager: &str) -> bool {
        self.labels
            .get(MANAGED_BY)
            .is_some_and(|label| label == manager)
    }

    pub fn is_owned_by(&self, uid: &Uid) -> bool {
        self.owner_references
            .iter()
            .any(|owner| owner["uid"] == uid.as_str())
    }

    pub fn is_set(&self, annotation: &str) -> bool {
        self.flag(annotation) == Some(Ok(true))
    }

    /// An error has a value that is no hold time.
    pub fn hold_time(&self) -> Result<Timer, String> {
        let Some(value) = self.annotations.get(HOLD_TIME) else {
            return Ok(Timer::DEFAULT_HOLD);
        };
        let hold_time = Timer::parse(value).filter(|hold| *hold >= Timer::SHORTEST_HOLD);
        hold_time.ok_or_else(|| clip(value, 40))
    }

    /// `None` if it is absent. An error holds a value that is neither true nor false.
    pub fn flag(&self, annotation: &str) -> Option<Result<bool, String>> {
        self.annotations.get(annotation).map(|value| flag(value))
    }
}

/// Reads an annotation's value. An error holds one that is neither true nor false.
fn flag(value: &str) -> Result<bool, String> {
    let word = value.trim().to_ascii_lowercase();
    word.parse().map_err(|_| clip(value, 40))
}

/// The key of the CRD that defines a kind.
pub fn crd_of(source: &Source) -> ObjectKey {
    let group = source.api_version.split('/').next().unwrap_or_default();
    CRDS.key(&format!("{}.{group}", source.plural))
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A reference that lets the garbage collector delete an object once its routing is gone.
fn owned_by_routing(routing: &ObjectKey, uid: &Uid) -> Value {
    let api_version = ApiVersion::V1beta1.names().api_version;
    json!([{"apiVersion": api_version, "kind": routing.kind(), "name": routing.name(), "uid": uid, "controller": true}])
}

fn managed_by(manager: &str) -> Value {
    json!({MANAGED_BY: manager})
}
