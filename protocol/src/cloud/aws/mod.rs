//! AWS: VPC Route Server and the rest of EC2 that matters here.

mod calls;
mod credentials;
mod errors;
mod ids;
mod survey;
mod topology;

use std::time::Duration;

pub use calls::*;
pub use credentials::{CREDENTIALS_REQUEST, CREDENTIALS_SECRET, credentials_request};
pub(super) use errors::{failure_kind, remedy, remedy_for_user};
pub use ids::{Region, VpcId};
pub use survey::Survey;
pub use topology::{Endpoint, Server, Topology};

use super::{
    ids::InstanceId,
    peer_set::{Capabilities, SessionSource},
    route::ROUTES_PER_SERVER,
};

/// The key of the tag that says who owns a peer.
pub const OWNER_TAG: &str = "managed-by";

/// A listing that begins this long after a create shows the peer, if one was made.
pub const LISTING_LAG: Duration = Duration::from_secs(15);

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    zonal: true,
    sessions: SessionSource::PeerListing,
    has_bfd: true,
    needs_direct_link: false,
    lists_late: true,
    forwards_at_once: true,
    keeps_peers_without_forwarding: false,
    peer_per_address: false,
    uses_all_paths: false,
    reads_instances_slowly: false,
    reads_routes_slowly: false,
    routes: ROUTES_PER_SERVER,
    peers_per_set: 20,
    peers_per_prefix: 32,
};

/// The instance of `aws:///zone/i-0123`.
pub(super) fn instance(provider_id: &str) -> Option<InstanceId> {
    let id = provider_id.strip_prefix("aws://")?.rsplit('/').next()?;
    let digits = id.strip_prefix("i-")?;
    // Anything but letters and digits could be a wildcard in an EC2 filter.
    let is_plain = digits.chars().all(|c| c.is_ascii_alphanumeric());
    (is_plain && (1..=32).contains(&digits.len())).then(|| id.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_instance_id_is_taken() {
        assert_eq!(instance("aws:///us-east-1a/i-0abc"), Some("i-0abc".into()));
        assert_eq!(
            ["aws:///a/i-*", "aws:///a/", "gce://p/z/i-1"].map(instance),
            [None, None, None]
        );
    }
}
