//! The RBAC rights that the operator needs.

use super::check::{Check, Outcome};
use crate::{
    ApiVersion,
    cloud::Provider,
    cluster::{
        ADVERTISEMENTS, CRDS, CUDNS, EVENTS, FRR_CONFIGURATIONS, MACHINES, NODE_STATES, SESSIONS,
        WORKLOADS, crd_of,
    },
    lease::LEASE_NAME,
    operator::{Input, Reading, history::CONFIG_MAPS, inputs},
    runtime::Source,
    tls_profile::API_SERVER,
};

/// One thing that the operator does to the API server.
#[derive(Clone, Debug)]
pub struct Right {
    pub source: Source,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub subresource: Option<&'static str>,
    pub verb: &'static str,
    /// Without it the operator sees or says less, or cannot elect a leader, and still works.
    pub optional: bool,
}

/// `namespace` is the operator's own.
pub fn rights(api: ApiVersion, provider: Option<Provider>, namespace: &str) -> Vec<Right> {
    let optional = |source: Source, namespace: &str, verb| Right {
        source,
        name: source.name.map(str::to_owned),
        namespace: Some(namespace.to_owned()),
        subresource: None,
        verb,
        optional: true,
    };
    let leases = Source::new("coordination.k8s.io/v1", "Lease", "leases");
    let our_lease = Source {
        name: Some(LEASE_NAME),
        ..leases
    };
    let mut rights = vec![
        optional(EVENTS, "default", "create"),
        optional(leases, namespace, "create"),
        optional(CONFIG_MAPS, namespace, "create"),
        optional(our_lease, namespace, "get"),
        optional(our_lease, namespace, "update"),
    ];
    let cluster_wide = |source, name: &str, verb| Right {
        source,
        namespace: None,
        name: Some(name.to_owned()),
        subresource: None,
        verb,
        optional: false,
    };
    rights.extend(["list", "watch"].map(|verb| cluster_wide(leases, LEASE_NAME, verb)));
    rights.extend(["list", "watch"].map(|verb| Right {
        optional: true,
        ..cluster_wide(API_SERVER, "cluster", verb)
    }));
    for kind in [api.names().configs(), api.names().routings()] {
        rights.push(cluster_wide(CRDS, crd_of(&kind).name(), "get"));
    }
    let is_needed = |input: &&Input| {
        let kind = input.source.kind;
        !input.source.on_demand
            || kind == WORKLOADS.kind
            || (kind == MACHINES.kind && provider == Some(Provider::Gcp))
    };
    for input in inputs(api).iter().filter(is_needed) {
        rights.extend(rights_on(api, input));
    }
    rights
}

fn rights_on(api: ApiVersion, input: &Input) -> Vec<Right> {
    let source = input.source;
    let is_one_of = |others: &[Source]| others.iter().any(|other| other.kind == source.kind);
    let right = |verb| Right {
        source,
        namespace: source.namespace.map(str::to_owned),
        name: source.name.map(str::to_owned),
        subresource: None,
        verb,
        optional: is_one_of(&[SESSIONS, NODE_STATES]),
    };
    let mut rights = vec![right("list"), right("watch")];
    if matches!(input.reading, Reading::Owned) {
        rights.extend([right("get"), right("patch")]);
    }
    if is_one_of(&[FRR_CONFIGURATIONS, CUDNS, ADVERTISEMENTS]) {
        rights.extend([right("create"), right("delete")]);
    }
    if is_one_of(&[api.names().configs(), api.names().routings()]) {
        rights.push(Right {
            subresource: Some("status"),
            ..right("patch")
        });
    }
    rights
}

/// Applying deploy/base/rbac.yaml alone would take an overlay's IAM role off the ServiceAccount.
pub(super) const REMEDY: &str =
    "If this is the operator's identity, apply the overlay that you installed it with again.";

pub(super) fn is_read_only(reviews: &[(Right, Option<bool>)]) -> bool {
    reviews.iter().all(|(right, allowed)| {
        right.optional || matches!(right.verb, "get" | "list" | "watch") || *allowed == Some(false)
    })
}

/// Takes each right with whether it is granted, or `None` if the API server would not say.
pub(super) fn check(reviews: &[(Right, Option<bool>)], is_operator: bool) -> Check {
    let denied = |optional: bool| {
        let lacking = reviews
            .iter()
            .filter(|(right, allowed)| right.optional == optional && *allowed == Some(false));
        let describe = |(right, _): &(Right, _)| {
            let subresource = right
                .subresource
                .map(|part| format!("/{part}"))
                .unwrap_or_default();
            format!("cannot {} {}{subresource}", right.verb, right.source.plural)
        };
        lacking.map(describe).collect::<Vec<_>>()
    };
    let all_granted = Check::pass(
        "RBAC",
        "this identity has every right that the operator needs",
    );
    let required = denied(false);
    if is_read_only(reviews) && !is_operator {
        Check::new(
            "RBAC",
            Outcome::Unknown,
            "this identity is read-only, so the operator's rights were not checked",
            "To check them, add --as system:serviceaccount:NAMESPACE:NAME.",
        )
    } else if !required.is_empty() {
        all_granted.unless(required, Outcome::Fail, REMEDY)
    } else if reviews.iter().any(|(_, allowed)| allowed.is_none()) {
        Check::unanswered("RBAC", "access reviews were not answered", "Try again.")
    } else {
        all_granted.unless(denied(true), Outcome::Warn, REMEDY)
    }
}
