//! The names of GCP's resources: those that users give, and those that bgp-cloud-connector makes.

use std::{fmt, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use super::Project;
use crate::{
    cloud::{ClusterId, InstanceId, PeerId},
    text::short_hash,
};

/// A longer prefix is cut, and gets a hash.
const LONGEST_PREFIX: usize = 34;
const CUT_PREFIX: usize = 25;

/// Whether it can be the name of a region, a router, a hub, a spoke or an instance.
pub fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    (1..=63).contains(&text.len()) && text.chars().all(is_allowed)
}

/// An old project's ID begins with a domain and a colon.
pub fn is_project(text: &str) -> bool {
    text.len() <= 200 && text.split(['.', ':']).all(is_name)
}

/// A Network Connectivity Center hub.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hub {
    project: Project,
    name: String,
}

impl Hub {
    /// Takes a full name, or a hub's own in `project`.
    pub fn parse(text: &str, project: &str) -> Option<Self> {
        let (project, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [name] => (project, name),
            [.., "projects", project, "locations", "global", "hubs", name] => (project, name),
            _ => return None,
        };
        (is_project(project) && is_name(name)).then(|| Self {
            project: project.into(),
            name: name.into(),
        })
    }

    /// GCP may give a project's number for its ID, and we cannot tell which ID a number has.
    pub(super) fn is_named_by(&self, text: &str) -> bool {
        let is_number =
            |project: &Project| project.as_str().bytes().all(|byte| byte.is_ascii_digit());
        Self::parse(text, self.project.as_str()).is_some_and(|other| {
            other.name == self.name
                && (other.project == self.project
                    || is_number(&other.project) != is_number(&self.project))
        })
    }
}

impl fmt::Display for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "projects/{}/locations/global/hubs/{}",
            self.project, self.name
        )
    }
}

/// `zone/name`, of `gce://project/zone/name`.
pub fn instance(provider_id: &str) -> Option<InstanceId> {
    match provider_id
        .strip_prefix("gce://")?
        .split('/')
        .collect::<Vec<_>>()[..]
    {
        [_, zone, name] => instance_id(zone, name),
        _ => None,
    }
}

/// A link may lack its host, and have the project's number for its ID.
pub fn instance_of_link(link: &str) -> Option<InstanceId> {
    match link.split('/').collect::<Vec<_>>()[..] {
        [.., "zones", zone, "instances", name] => instance_id(zone, name),
        _ => None,
    }
}

fn instance_id(zone: &str, name: &str) -> Option<InstanceId> {
    (is_name(zone) && is_name(name)).then(|| format!("{zone}/{name}").into())
}

pub fn link_of(project: &Project, instance: &InstanceId) -> String {
    let place = instance.as_str().replace('/', "/instances/");
    format!("https://www.googleapis.com/compute/v1/projects/{project}/zones/{place}")
}

pub fn last_segment(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or(link)
}

fn peer_prefix(cluster: &ClusterId) -> String {
    let prefix = format!("{cluster}-bgp");
    if prefix.len() <= LONGEST_PREFIX {
        return prefix + "-";
    }
    let start = &prefix[..prefix.floor_char_boundary(CUT_PREFIX)];
    format!("{start}-{}-", short_hash(cluster.as_str(), 4))
}

/// `position` is that of the router's interface.
pub fn peer_name(cluster: &ClusterId, address: Ipv4Addr, position: usize) -> PeerId {
    let address = address.to_string().replace('.', "-");
    format!("{}{address}-{position}", peer_prefix(cluster)).into()
}

pub fn is_our_peer(cluster: &ClusterId, name: &str) -> bool {
    name.starts_with(&peer_prefix(cluster))
}

/// Whether it is exactly `<prefix>-<integer>`.
pub(super) fn is_spoke_name(prefix: &str, name: &str) -> bool {
    let number = name
        .strip_prefix(prefix)
        .and_then(|rest| rest.strip_prefix('-'));
    number.is_some_and(|text| {
        text.parse::<u32>()
            .is_ok_and(|number| number.to_string() == text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_have_the_names_that_bgp_cloud_connector_gives_them() {
        let name = |cluster: &str| peer_name(&cluster.into(), Ipv4Addr::new(10, 0, 128, 4), 1);
        assert_eq!(name("demo-x7k2p").as_str(), "demo-x7k2p-bgp-10-0-128-4-1");
        assert_eq!(
            name("a-very-long-infrastructure-name-x1").as_str(),
            "a-very-long-infrastructur-41d42024-10-0-128-4-1"
        );
    }

    #[test]
    fn a_project_number_matches_any_id() {
        let hub = Hub::parse("hub", "net").unwrap();
        assert!(hub.is_named_by("projects/net/locations/global/hubs/hub"));
        assert!(hub.is_named_by("projects/123456/locations/global/hubs/hub"));
        assert!(!hub.is_named_by("projects/other/locations/global/hubs/hub"));
        assert!(!hub.is_named_by("projects/123456/locations/global/hubs/other"));
    }

    #[test]
    fn only_a_prefix_and_a_plain_integer_name_a_spoke_of_ours() {
        assert!(is_spoke_name("edge", "edge-12"));
        for name in ["edge", "edge-", "edge-01", "edge-+1", "edge-b-1", "edge2-1"] {
            assert!(!is_spoke_name("edge", name), "{name}");
        }
    }

    #[test]
    fn an_instance_is_known_by_its_zone_and_name() {
        let id = instance("gce://app/us-east1-b/node-1").unwrap();
        assert_eq!(instance_of_link(&link_of(&"123".into(), &id)), Some(id));
        assert_eq!(instance("gce://app/us-east1-b/"), None);
        assert_eq!(instance("gce://app/../node-1"), None);
    }
}
