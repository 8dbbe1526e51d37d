//! What OVN-Kubernetes makes of a RouteAdvertisements: a copy of each selected FRRConfiguration for each of its nodes.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    HOSTNAME_LABEL, LabelledNode,
    frr_spec::{Allowed, Bgp, Filter, FrrSpec, Mode, Neighbor, Router},
};
use crate::{
    cluster::{NodeName, Selector, frr::COPY_ANNOTATION},
    labels::Labels,
};

pub const COPY_PREFIX: &str = "ovnk-generated-";

/// An FRRConfiguration that exists, whether OVN generated it or not.
#[derive(Clone, Debug, PartialEq)]
pub struct Configuration {
    pub name: String,
    pub labels: Labels,
    /// Set on OVN's copies.
    pub origin: Option<Origin>,
    pub spec: FrrSpec,
}

impl Configuration {
    pub fn read(name: &str, object: &Value) -> serde_json::Result<Self> {
        let metadata = &object["metadata"];
        Ok(Self {
            name: name.to_owned(),
            labels: serde_json::from_value(metadata["labels"].clone()).unwrap_or_default(),
            origin: metadata["annotations"][COPY_ANNOTATION]
                .as_str()
                .and_then(Origin::parse),
            spec: FrrSpec::read(&object["spec"])?,
        })
    }

    /// Whether OVN generated it for this RouteAdvertisements.
    pub fn is_copy_for(&self, advertisement: &str) -> bool {
        self.origin
            .as_ref()
            .is_some_and(|origin| origin.advertisement == advertisement)
    }
}

/// What a copy was made from. There is one copy for each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub advertisement: String,
    pub source: String,
    pub node: NodeName,
}

impl Origin {
    fn parse(annotation: &str) -> Option<Self> {
        let (advertisement, rest) = annotation.split_once('/')?;
        let (source, node) = rest.split_once('/')?;
        Some(Self {
            advertisement: advertisement.into(),
            source: source.into(),
            node: node.into(),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Generated {
    pub origin: Origin,
    pub spec: FrrSpec,
}

impl Generated {
    /// The object, less its name. It inherits no label from its source.
    pub fn content(&self) -> Value {
        let Origin {
            advertisement,
            source,
            node,
        } = &self.origin;
        json!({
            "metadata": {
                "labels": {COPY_ANNOTATION: advertisement},
                "annotations": {COPY_ANNOTATION: format!("{advertisement}/{source}/{node}")},
            },
            "spec": self.spec,
        })
    }
}

/// Why a RouteAdvertisements is not accepted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NotAccepted {
    #[error("configuration pending: no networks selected")]
    NoNetworks,
    #[error("configuration pending: no FRRConfigurations selected")]
    NoSources,
    #[error(
        "configuration error: FRRConfiguration {name} has no neighbor for the advertised networks on node {node}"
    )]
    NoNeighbor { name: String, node: NodeName },
    #[error(
        "configuration error: each neighbor of FRRConfiguration {0} must set disableMP, and be single-stack"
    )]
    Multiprotocol(String),
    /// An error that a test asks for, or that a live cluster shows.
    #[error("{0}")]
    Other(String),
}

impl NotAccepted {
    /// An error leaves all of the advertisement's copies as they are. While it is only pending, they are deleted.
    pub fn freezes_copies(&self) -> bool {
        match self {
            Self::NoNetworks | Self::NoSources => false,
            Self::NoNeighbor { .. } | Self::Multiprotocol(_) | Self::Other(_) => true,
        }
    }

    /// The reason of the condition `Accepted`.
    pub fn reason(&self) -> &'static str {
        if self.freezes_copies() {
            "ConfigurationError"
        } else {
            "ConfigurationPending"
        }
    }
}

/// A RouteAdvertisements, with the subnets of the networks that it selects.
pub struct Advertisement<'a> {
    pub name: &'a str,
    /// Its `frrConfigurationSelector`.
    pub sources: Selector,
    pub prefixes: BTreeSet<IpNet>,
}

impl Advertisement<'_> {
    /// The copies that should exist.
    pub fn copies(
        &self,
        configurations: &[&Configuration],
        nodes: &[LabelledNode],
    ) -> Result<Vec<Generated>, NotAccepted> {
        if self.prefixes.is_empty() {
            return Err(NotAccepted::NoNetworks);
        }
        let mut sources = configurations.to_vec();
        sources.retain(|found| {
            !found.name.starts_with(COPY_PREFIX) && self.sources.matches(&found.labels)
        });
        if sources.is_empty() {
            return Err(NotAccepted::NoSources);
        }
        let mut copies = Vec::new();
        for source in sources {
            for node in nodes
                .iter()
                .filter(|node| source.spec.node_selector.matches(&node.labels))
            {
                copies.push(self.copy(source, &node.name)?);
            }
        }
        Ok(copies)
    }

    fn copy(&self, source: &Configuration, node: &NodeName) -> Result<Generated, NotAccepted> {
        let mut routers = Vec::new();
        for router in source
            .spec
            .bgp
            .routers
            .iter()
            .filter(|router| router.vrf.is_empty())
        {
            // OVN 1.1 to 1.3 demand the first, and later releases refuse the second.
            if router
                .neighbors
                .iter()
                .any(|neighbor| !neighbor.disable_mp || neighbor.dual_stack_address_family)
            {
                return Err(NotAccepted::Multiprotocol(source.name.clone()));
            }
            let neighbors: Vec<_> = router
                .neighbors
                .iter()
                .filter_map(|neighbor| self.advertise_to(neighbor))
                .collect();
            if !neighbors.is_empty() {
                let prefixes = self.prefixes.clone();
                routers.push(Router {
                    asn: router.asn,
                    id: router.id,
                    vrf: String::new(),
                    neighbors,
                    prefixes,
                });
            }
        }
        if routers.is_empty() {
            return Err(NotAccepted::NoNeighbor {
                name: source.name.clone(),
                node: node.clone(),
            });
        }
        let mut node_selector = Selector::default();
        node_selector
            .match_labels
            .insert(HOSTNAME_LABEL.to_owned(), node.to_string());
        let bgp = Bgp {
            routers,
            bfd_profiles: source.spec.bgp.bfd_profiles.clone(),
        };
        Ok(Generated {
            origin: Origin {
                advertisement: self.name.to_owned(),
                source: source.name.clone(),
                node: node.clone(),
            },
            spec: FrrSpec {
                node_selector,
                bgp,
                raw: source.spec.raw.clone(),
            },
        })
    }

    /// The neighbor with the prefixes of its own address family, or `None` if there are none.
    fn advertise_to(&self, neighbor: &Neighbor) -> Option<Neighbor> {
        let is_ipv4 = neighbor.address?.is_ipv4();
        let prefixes: Vec<_> = self
            .prefixes
            .iter()
            .copied()
            .filter(|net| net.addr().is_ipv4() == is_ipv4)
            .collect();
        if prefixes.is_empty() {
            return None;
        }
        let to_advertise = Filter {
            allowed: Allowed {
                mode: Mode::Filtered,
                prefixes,
            },
        };
        Some(Neighbor {
            to_advertise,
            ..neighbor.clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes() -> Vec<LabelledNode> {
        ["a", "b"]
            .map(|zone| {
                LabelledNode::new(
                    &format!("node-{zone}"),
                    [("zone".into(), zone.into())].into(),
                )
            })
            .into()
    }

    fn source(name: &str, zone: &str, neighbors: &Value) -> Configuration {
        let bgp = json!({"routers": [{"asn": 65001, "neighbors": neighbors}], "bfdProfiles": [{"name": "fast"}]});
        let spec = json!({"nodeSelector": {"matchLabels": {"zone": zone}}, "bgp": bgp});
        Configuration::read(
            name,
            &json!({"metadata": {"labels": {"owner": name}}, "spec": spec}),
        )
        .unwrap()
    }

    fn ours() -> Configuration {
        source(
            "ours",
            "a",
            &json!([{"address": "192.0.2.1", "asn": 1, "disableMP": true, "bfdProfile": "fast"}]),
        )
    }

    fn advertisement(prefixes: &[&str]) -> Advertisement<'static> {
        let prefixes = prefixes
            .iter()
            .map(|prefix| prefix.parse().unwrap())
            .collect();
        Advertisement {
            name: "ra",
            sources: Selector::default(),
            prefixes,
        }
    }

    #[test]
    fn a_copy_keeps_the_sessions_settings_and_advertises_the_neighbors_family() {
        let copies = advertisement(&["10.1.0.0/16", "fd00::/64"])
            .copies(&[&ours()], &nodes())
            .unwrap();
        let [copy] = &copies[..] else {
            panic!("{copies:?}")
        };
        let stored = Configuration::read("ovnk-generated-x", &copy.content()).unwrap();

        assert_eq!(stored.origin.as_ref(), Some(&copy.origin));
        assert_eq!(
            stored.labels,
            [(COPY_ANNOTATION.into(), "ra".into())].into()
        );
        assert!(stored.spec.node_selector.matches(&nodes()[0].labels));
        assert!(!stored.spec.node_selector.matches(&nodes()[1].labels));
        let neighbor = &stored.spec.bgp.routers[0].neighbors[0];
        assert_eq!(neighbor.bfd_profile, "fast");
        assert_eq!(
            neighbor.to_advertise.allowed.prefixes,
            ["10.1.0.0/16".parse().unwrap()]
        );

        let again =
            advertisement(&["10.1.0.0/16", "fd00::/64"]).copies(&[&ours(), &stored], &nodes());
        assert_eq!(again, Ok(copies), "a copy is never a source");
    }

    #[test]
    fn a_source_without_a_neighbor_freezes_every_copy_unless_it_is_not_selected() {
        let stranger = source("stranger", "b", &json!([]));
        let mut advertisement = advertisement(&["10.1.0.0/16"]);
        let error = advertisement
            .copies(&[&ours(), &stranger], &nodes())
            .unwrap_err();
        assert_eq!(
            error,
            NotAccepted::NoNeighbor {
                name: "stranger".into(),
                node: "node-b".into()
            }
        );
        assert!(error.freezes_copies());

        advertisement
            .sources
            .match_labels
            .insert("owner".into(), "ours".into());
        assert_eq!(
            advertisement
                .copies(&[&ours(), &stranger], &nodes())
                .unwrap()
                .len(),
            1
        );
    }

    #[test]
    fn a_source_that_selects_no_node_is_no_error() {
        let stranger = source("stranger", "nowhere", &json!([]));
        assert!(
            advertisement(&["10.1.0.0/16"])
                .copies(&[&ours(), &stranger], &nodes())
                .is_ok()
        );
    }

    #[test]
    fn neighbors_of_the_wrong_family_or_without_disable_mp_are_errors() {
        let error = advertisement(&["fd00::/64"])
            .copies(&[&ours()], &nodes())
            .unwrap_err();
        assert!(matches!(error, NotAccepted::NoNeighbor { .. }));

        let metallb = source("metallb", "b", &json!([{"address": "192.0.2.9", "asn": 1}]));
        let error = advertisement(&["10.1.0.0/16"])
            .copies(&[&metallb], &nodes())
            .unwrap_err();
        assert_eq!(error, NotAccepted::Multiprotocol("metallb".into()));
    }

    #[test]
    fn with_nothing_selected_it_is_pending_and_keeps_no_copy() {
        let no_networks = advertisement(&[]).copies(&[&ours()], &nodes()).unwrap_err();
        let no_sources = advertisement(&["10.1.0.0/16"])
            .copies(&[], &nodes())
            .unwrap_err();
        for pending in [no_networks, no_sources] {
            assert_eq!(
                (pending.reason(), pending.freezes_copies()),
                ("ConfigurationPending", false)
            );
        }
    }
}
