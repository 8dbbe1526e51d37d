//! The parts of messages that differ from cloud to cloud.

use crate::{
    bgp::Liveness,
    cloud::{Defect, PeerId, Provider, RouteServerId},
    cluster::NodeName,
    text::few,
};

pub(super) fn router_unusable(provider: Provider, name: &RouteServerId, defect: &Defect) -> String {
    let kind = if provider == Provider::Gcp {
        "Cloud Router"
    } else {
        "Route Server"
    };
    let field = provider.spec_field();
    let problem = match defect {
        Defect::NotFound(failure) => {
            format!("{failure}: there is no {kind} {name}. Correct {field}.")
        }
        Defect::NotProvisioned => {
            format!("Waiting for Azure to provision {kind} {name}, which can take half an hour.")
        }
        Defect::ProvisioningFailed => {
            format!("The routingState of {kind} {name} is Failed. Reset it in Azure.")
        }
        Defect::NoInterfaces => format!(
            "{kind} {name} has no interface in a subnetwork. Give it a redundant pair in the nodes' subnetwork, or correct {field}."
        ),
        Defect::NoAsn => format!("{kind} {name} has no ASN. Give it one, or correct {field}."),
    };
    format!("{problem} Nothing is deleted until then.")
}

/// Each peer comes with its node, and with its owner's tag.
pub(super) fn owned_elsewhere(provider: Provider, peers: &[(NodeName, PeerId, String)]) -> String {
    let name = |(node, peer, tag): &(NodeName, PeerId, String)| match provider {
        Provider::Aws => format!("{peer} of {node} (managed-by={tag})"),
        Provider::Azure | Provider::Gcp => {
            format!("the peer {peer}, which has the address of {node}")
        }
    };
    let remedy = match provider {
        Provider::Aws => "remove the tag to have it adopted",
        Provider::Azure | Provider::Gcp => "delete it",
    };
    format!(
        "Someone else owns {}. If that owner no longer uses the peer, {remedy}.",
        few(peers.iter().map(name), "; ")
    )
}

pub(super) fn peers_failed(provider: Provider, nodes: &str) -> String {
    let advice = match provider {
        Provider::Aws => "it is being replaced. See its failureReason in EC2",
        Provider::Azure | Provider::Gcp => {
            "it is being written again. See the cloud's activity log"
        }
    };
    format!(
        "{} marked a peer of {nodes} as failed, and {advice}.",
        provider.label()
    )
}

/// What must let a session's packets through.
pub(crate) fn packet_filter(provider: Option<Provider>, liveness: Liveness) -> String {
    let bfd = if liveness == Liveness::Bfd {
        " and UDP 3784 (BFD)"
    } else {
        ""
    };
    match provider {
        None | Some(Provider::Aws) => format!("security groups and ACLs pass TCP 179{bfd}"),
        Some(Provider::Azure) => "the nodes' network security group passes TCP 179".into(),
        Some(Provider::Gcp) => {
            "a firewall rule allows TCP 179 from the Cloud Router's addresses to the nodes".into()
        }
    }
}
