//! Where in a cloud the peers are.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{aws, azure, gcp, ids::PeerSetId, provider::Provider};

/// Enough to find every peer of ours, even after the spec has stopped naming it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Location {
    Azure(azure::Location),
    Gcp(gcp::Location),
    #[serde(untagged)]
    Aws(aws::Region),
}

impl Location {
    pub fn provider(&self) -> Provider {
        match self {
            Self::Aws(_) => Provider::Aws,
            Self::Azure(_) => Provider::Azure,
            Self::Gcp(_) => Provider::Gcp,
        }
    }

    /// The one peer set of a Route Server or a Cloud Router. A region of AWS has many, and none of
    /// them has this ID.
    pub fn router_set(&self) -> PeerSetId {
        match self {
            Self::Aws(region) => region.as_str().into(),
            Self::Azure(location) => location.set(),
            Self::Gcp(location) => location.set(),
        }
    }

    /// Whether both have the same peers. They may still differ in a setting for new writes.
    pub fn is_same_place(&self, other: &Self) -> bool {
        match self {
            // Azure's names are the same in any case.
            Self::Azure(_) => self.annotation().to_lowercase() == other.annotation().to_lowercase(),
            Self::Aws(_) | Self::Gcp(_) => self.annotation() == other.annotation(),
        }
    }

    /// Whether both name the same Cloud Router, whatever their spokes are.
    pub fn has_same_cloud_router(&self, other: &Self) -> bool {
        let (Self::Gcp(own), Self::Gcp(other)) = (self, other) else {
            return false;
        };
        (&own.project, &own.region, &own.router) == (&other.project, &other.region, &other.router)
    }

    /// What the configuration's annotation holds.
    pub fn annotation(&self) -> String {
        match self {
            Self::Aws(region) => region.to_string(),
            Self::Azure(location) => location.annotation(),
            Self::Gcp(location) => location.annotation(),
        }
    }

    pub fn from_annotation(text: &str) -> Self {
        let azure = azure::Location::from_annotation(text).map(Self::Azure);
        let gcp = || gcp::Location::from_annotation(text).map(Self::Gcp);
        azure.or_else(gcp).unwrap_or_else(|| Self::Aws(text.into()))
    }
}

/// For messages, which must not hold a subscription.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aws(region) => region.fmt(f),
            Self::Azure(location) => location.fmt(f),
            Self::Gcp(location) => location.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotation_is_read_back_as_the_same_place() {
        for (text, provider) in [
            ("us-east-1", Provider::Aws),
            ("azure:0000-1111/net (prod)/hub", Provider::Azure),
            (
                "gcp:example.com:app/us-east1/router/spoke/projects/net/locations/global/hubs/hub",
                Provider::Gcp,
            ),
        ] {
            let location = Location::from_annotation(text);
            assert_eq!(location.provider(), provider);
            assert_eq!(location.annotation(), text);
        }
    }

    #[test]
    fn on_azure_a_name_in_another_case_is_the_same_place() {
        let [lower, upper] = ["azure:0/net/hub", "azure:0/NET/Hub"].map(Location::from_annotation);
        assert!(lower.is_same_place(&upper));
        assert_eq!(lower.router_set(), upper.router_set());
    }

    #[test]
    fn a_message_has_no_subscription() {
        let location = Location::from_annotation("azure:0000-1111/net/hub");
        assert_eq!(location.to_string(), "Route Server hub of net");
    }
}
