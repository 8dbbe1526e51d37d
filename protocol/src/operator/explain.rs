//! Writes to the API server in words, for `plan` and `history`.

use crate::{
    ApiVersion, cluster,
    object::{Object, ObjectKey, Request},
    text::few,
};

/// What peerkeeper means by this write, and why it makes it. `None` for a read.
pub fn explain(
    request: &Request,
    key: &ObjectKey,
    stored: Option<&Object>,
) -> Option<(&'static str, String)> {
    let is = |source: crate::runtime::Source| source.kind == key.kind();
    let inherited = |api: ApiVersion| key.name().starts_with(api.names().frr_prefix);
    Some(match request {
        Request::Read => return None,
        Request::Create(body) if is(cluster::FRR_CONFIGURATIONS) => {
            ("create", describe_frr(&body.value()["spec"]))
        }
        Request::Create(body) if is(cluster::CUDNS) => {
            let body = body.value();
            let subnets = body["spec"]["network"]["layer2"]["subnets"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|subnet| subnet.as_str());
            (
                "create",
                format!(
                    "a routing wants the network, with {}",
                    few(subnets, " and ")
                ),
            )
        }
        Request::Create(_) if is(cluster::ADVERTISEMENTS) => {
            ("create", "there is a network to advertise".into())
        }
        Request::Create(_) => ("create", "the AWS SDK found no credentials".into()),
        Request::Merge(_) if is(cluster::NETWORK) => (
            "update",
            "FRR and route advertisements must be enabled".into(),
        ),
        Request::Merge(patch) => {
            let mut patch = patch.value();
            if let Some(stored) =
                stored.filter(|_| is(cluster::FRR_CONFIGURATIONS) && patch.get("spec").is_some())
            {
                let mut content = stored.content.value();
                json_patch::merge(&mut content, &patch);
                return Some(("update", describe_frr(&content["spec"])));
            }
            json_patch::merge(&mut patch, &serde_json::json!({"metadata": {"uid": null}}));
            if let Some(fields) = patch.as_object_mut() {
                fields.retain(|_, field| *field != serde_json::json!({}));
            }
            ("update", format!("it needs the patch {patch}"))
        }
        Request::Delete(_) if is(cluster::CUDNS) => {
            ("delete", "its routing is being deleted".into())
        }
        Request::Delete(_) if is(cluster::ADVERTISEMENTS) => {
            ("delete", "no network of ours needs it".into())
        }
        Request::Delete(_) if ApiVersion::ALL.into_iter().any(inherited) => (
            "delete",
            "it is no longer wanted, or frr-k8s will not let it change in place".into(),
        ),
        Request::Delete(_) => ("delete", "it has our label, and no group".into()),
        Request::Finalize(_) if stored.is_some_and(|stored| stored.deleting) => {
            ("release", "nothing of it is left to remove".into())
        }
        Request::Finalize(_) => (
            "put the finalizer on",
            "nothing may be made for it until then".into(),
        ),
        Request::TrimStatus(_) => ("tidy the status of", "some of it no longer applies".into()),
        Request::ApplyStatus(body) => {
            let status = &body.value()["status"];
            let ready = status["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|condition| condition["type"] == "Ready");
            let message = ready
                .and_then(|ready| ready["message"].as_str())
                .filter(|message| !message.is_empty());
            let phase = status["phase"].as_str().unwrap_or_default();
            (
                "report on",
                message.map_or(phase.to_owned(), |message| format!("{phase}. {message}")),
            )
        }
    })
}

fn describe_frr(spec: &serde_json::Value) -> String {
    let router = cluster::frr::Router::read(spec);
    let nodes = few(
        router
            .selector
            .match_labels
            .iter()
            .map(|(key, value)| format!("{key}={value}")),
        ",",
    );
    let bfd = if spec["bgp"]["bfdProfiles"].is_array() {
        ", with BFD"
    } else {
        ""
    };
    let asn = router
        .asn
        .map(|asn| format!(" as ASN {asn}"))
        .unwrap_or_default();
    format!(
        "nodes with {nodes} are to peer with {}{asn}{bfd}",
        few(
            router.neighbors.iter().map(|neighbor| neighbor.address),
            ", "
        )
    )
}
