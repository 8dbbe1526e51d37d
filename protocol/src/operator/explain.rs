//! Writes to the API server in words, for `plan` and `history`.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use serde_json::{Value, json};

use crate::{
    cluster::{
        ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, NETWORK, frr, host_routes, items, network_ref,
    },
    object::{Object, ObjectKey, Request},
    text::few,
};

/// The verb for this write, and why the operator makes it. `None` for a read.
pub fn explain(
    request: &Request,
    key: &ObjectKey,
    stored: Option<&Object>,
) -> Option<(&'static str, String)> {
    let (verb, why) = explain_any(request, key, stored)?;
    let change = HostRouteChange::of(request, key, stored);
    Some((verb, change.map_or(why, |change| change.to_string())))
}

/// The host routes that one write adds and withdraws.
pub(super) struct HostRouteChange {
    object: host_routes::Stored,
    added: Vec<IpAddr>,
    withdrawn: Vec<IpAddr>,
}

impl HostRouteChange {
    /// `None` for a write to any other object.
    pub fn of(request: &Request, key: &ObjectKey, stored: Option<&Object>) -> Option<Self> {
        if !host_routes::is_key(key) {
            return None;
        }
        let mut content = stored
            .map(|stored| stored.content.value())
            .unwrap_or_default();
        let before = host_routes::Stored::read(&content);
        let after = match request {
            Request::Create(body) | Request::Merge(body) => {
                json_patch::merge(&mut content, &body.value());
                host_routes::Stored::read(&content)
            }
            Request::Delete(_) => None,
            Request::Read
            | Request::Finalize(_)
            | Request::TrimStatus(_)
            | Request::ApplyStatus(_) => return None,
        };
        let [old, new] = [&before, &after].map(|object| {
            let addresses = object.iter().flat_map(|object| &object.addresses);
            addresses.copied().collect::<BTreeSet<_>>()
        });
        Some(Self {
            object: after.or(before)?,
            added: new.difference(&old).copied().collect(),
            withdrawn: old.difference(&new).copied().collect(),
        })
    }

    pub fn subjects(&self) -> Vec<String> {
        let addresses = self
            .added
            .iter()
            .chain(&self.withdrawn)
            .map(ToString::to_string);
        addresses
            .chain([
                self.object.hostname.clone(),
                self.object.routing.name().to_owned(),
            ])
            .collect()
    }
}

impl fmt::Display for HostRouteChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = &self.object.hostname;
        let (added, withdrawn) = (few(&self.added, ", "), few(&self.withdrawn, ", "));
        match (added.is_empty(), withdrawn.is_empty()) {
            (true, true) => write!(
                f,
                "the host routes of {node} get the settings of its sessions"
            ),
            (false, true) => write!(f, "{node} announces the host routes to {added}"),
            (true, false) => write!(f, "{node} withdraws the host routes to {withdrawn}"),
            (false, false) => write!(
                f,
                "{node} announces the host routes to {added}, and withdraws those to {withdrawn}"
            ),
        }
    }
}

fn explain_any(
    request: &Request,
    key: &ObjectKey,
    stored: Option<&Object>,
) -> Option<(&'static str, String)> {
    Some(match request {
        Request::Read => return None,
        Request::Create(body) => ("create", why_create(key, &body.value())),
        Request::Merge(patch) => ("update", why_update(key, patch.value(), stored)),
        Request::Delete(_) => ("delete", why_delete(key).into()),
        Request::Finalize(_) if stored.is_some_and(|stored| stored.deleting) => {
            ("remove the finalizer of", "its cleanup is done".into())
        }
        Request::Finalize(_) => (
            "put the finalizer on",
            "the finalizer must be there before anything is created".into(),
        ),
        Request::TrimStatus(_) => ("trim the status of", "some of it no longer applies".into()),
        Request::ApplyStatus(body) => (
            "set the status of",
            describe_status(&body.value()["status"]),
        ),
    })
}

fn why_create(key: &ObjectKey, content: &Value) -> String {
    let spec = &content["spec"];
    if key.kind() == FRR_CONFIGURATIONS.kind && key.name().contains("-next-") {
        format!(
            "frr-k8s cannot change these settings in place, so in this temporary object {}",
            describe_frr(content)
        )
    } else if key.kind() == FRR_CONFIGURATIONS.kind {
        describe_frr(content)
    } else if key.kind() == CUDNS.kind {
        let subnets = items(&spec["network"]["layer2"]["subnets"]).filter_map(Value::as_str);
        format!(
            "a routing wants the network, with {}",
            few(subnets, " and ")
        )
    } else if key.kind() == ADVERTISEMENTS.kind && network_ref::is_name(key.name()) {
        "a routing refers to a network that has opted in".into()
    } else if key.kind() == ADVERTISEMENTS.kind {
        "there is a network to advertise".into()
    } else {
        // The only other kind that is created is the CredentialsRequest.
        "the operator has no cloud credentials".into()
    }
}

fn why_update(key: &ObjectKey, mut patch: Value, stored: Option<&Object>) -> String {
    if key.kind() == NETWORK.kind {
        return "FRR and route advertisements must be enabled".into();
    }
    if let Some(stored) = stored
        && key.kind() == FRR_CONFIGURATIONS.kind
        && (patch.get("spec").is_some()
            || patch["metadata"]["labels"]
                .get(frr::ADVERTISED_LABEL)
                .is_some())
    {
        let mut content = stored.content.value();
        json_patch::merge(&mut content, &patch);
        return describe_frr(&content);
    }
    // The UID is only a precondition.
    json_patch::merge(&mut patch, &json!({"metadata": {"uid": null}}));
    if let Some(fields) = patch.as_object_mut() {
        fields.retain(|_, field| *field != json!({}));
    }
    format!("it needs the patch {patch}")
}

fn why_delete(key: &ObjectKey) -> &'static str {
    if key.kind() == CUDNS.kind {
        "its routing is being deleted"
    } else if key.kind() == ADVERTISEMENTS.kind && network_ref::is_name(key.name()) {
        "its routing is being deleted, or its network has gone or opted out"
    } else if key.kind() == ADVERTISEMENTS.kind {
        "no network is left to advertise"
    } else if key.kind() == FRR_CONFIGURATIONS.kind {
        "no node needs it any more"
    } else {
        "the configuration that needed it is being deleted"
    }
}

pub(super) fn describe_status(status: &Value) -> String {
    let phase = status["phase"].as_str().unwrap_or_default();
    let ready = items(&status["conditions"]).find(|condition| condition["type"] == "Ready");
    match ready.and_then(|ready| ready["message"].as_str()) {
        None | Some("") => phase.to_owned(),
        Some(message) => format!("{phase}. {message}"),
    }
}

fn describe_frr(content: &Value) -> String {
    let spec = &content["spec"];
    let router = frr::Router::read(spec);
    let labels = router.selector.match_labels.iter();
    let nodes = few(labels.map(|(key, value)| format!("{key}={value}")), ",");
    let nodes = match spec.pointer("/nodeSelector/matchExpressions/0") {
        None => format!("nodes with {nodes}"),
        Some(expression) => {
            let names = few(items(&expression["values"]).filter_map(Value::as_str), ", ");
            match expression["operator"].as_str() {
                Some("In") => format!("only {names} still"),
                Some("NotIn") => format!("nodes with {nodes} other than {names}"),
                Some(_) | None => return "it selects no node any more".to_owned(),
            }
        }
    };
    let neighbors = few(
        router.neighbors.iter().map(|neighbor| neighbor.address),
        ", ",
    );
    let asn = router
        .asn
        .map(|asn| format!(" as ASN {asn}"))
        .unwrap_or_default();
    let bfd = if spec["bgp"]["bfdProfiles"].is_array() {
        ", with BFD"
    } else {
        ""
    };
    let hold_time = router.settings().hold_time();
    let hold_time = hold_time.map_or(String::new(), |hold| {
        format!(", with a hold time of {hold}")
    });
    let drained = if content["metadata"]["labels"][frr::ADVERTISED_LABEL] == "false" {
        ", and announce nothing"
    } else {
        ""
    };
    format!("{nodes} peer with {neighbors}{asn}{bfd}{hold_time}{drained}")
}
