//! How frr-k8s merges the FRRConfigurations of one node, and the webhook that refuses those it cannot merge.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;

use super::{
    LabelledNode,
    frr_spec::{BfdProfile, FrrSpec, Mode, Neighbor, Raw, Router},
};
use crate::{bgp::Asn, cluster::NodeName};

pub const WEBHOOK_NAME: &str = "frrconfigurationsvalidationwebhook.metallb.io";

/// The OpenShift releases whose frr-k8s differ in what they merge.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Release {
    /// A neighbor must have the same BFD profile everywhere, or none anywhere.
    UpTo4_22,
    /// A neighbor with a BFD profile merges with one that has none.
    #[default]
    After4_22,
}

/// What FRR is given to run on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeConfig {
    /// By VRF. The default VRF has the empty name.
    pub routers: BTreeMap<String, MergedRouter>,
    pub bfd_profiles: BTreeMap<String, BfdProfile>,
    /// In the order in which it is appended.
    pub raw: Vec<Raw>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MergedRouter {
    pub asn: Asn,
    pub id: Option<IpAddr>,
    pub prefixes: BTreeSet<IpNet>,
    pub neighbors: BTreeMap<IpAddr, MergedNeighbor>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MergedNeighbor {
    /// The settings of the session, on which all configurations agree.
    pub session: Neighbor,
    pub advertised: BTreeSet<IpNet>,
    pub receives_all: bool,
}

impl MergedNeighbor {
    pub fn uses_bfd(&self) -> bool {
        !self.session.bfd_profile.is_empty()
    }
}

/// Why configurations cannot run together. Callers recognise some of these by frr-k8s's own phrases.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Conflict {
    #[error("different asns ({0} != {1}) specified for same vrf")]
    RouterAsns(Asn, Asn),
    #[error("different router ids ({0} != {1}) specified for same vrf")]
    RouterIds(IpAddr, IpAddr),
    #[error("multiple {setting} specified for {neighbor}")]
    Neighbor {
        setting: NeighborSetting,
        neighbor: IpAddr,
    },
    #[error("duplicate bfd profile name {0} with different values")]
    BfdProfiles(String),
    #[error("neighbor {0} uses the bfd profile {1}, which its configuration does not define")]
    UndefinedBfdProfile(IpAddr, String),
    #[error("neighbor {0} has no ASN")]
    NoAsn(IpAddr),
    #[error("prefix {1} is advertised to neighbor {0}, but is not among the router's prefixes")]
    UnknownPrefix(IpAddr, IpNet),
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum NeighborSetting {
    Asns,
    #[strum(to_string = "local asns")]
    LocalAsns,
    Ports,
    #[strum(to_string = "source addresses")]
    SourceAddresses,
    Passwords,
    #[strum(to_string = "ebgp multihop values")]
    Multihop,
    #[strum(to_string = "address families")]
    Families,
    Timers,
    #[strum(to_string = "bfd profiles")]
    BfdProfiles,
}

/// The webhook's answer to a configuration that it does not admit.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("resource is invalid for node {node}: {conflict}")]
pub struct Denial {
    pub node: NodeName,
    pub conflict: Conflict,
}

/// The webhook. A candidate that selects no existing node is not checked at all.
pub fn admit(
    release: Release,
    candidate: &FrrSpec,
    others: &[&FrrSpec],
    nodes: &[LabelledNode],
) -> Result<(), Denial> {
    for node in nodes
        .iter()
        .filter(|node| candidate.node_selector.matches(&node.labels))
    {
        let together = others.iter().copied().chain([candidate]);
        merge(release, node, together).map_err(|conflict| Denial {
            node: node.name.clone(),
            conflict,
        })?;
    }
    Ok(())
}

/// Merges those of `specs` that select the node. They must come in the order of their names.
pub fn merge<'a>(
    release: Release,
    node: &LabelledNode,
    specs: impl IntoIterator<Item = &'a FrrSpec>,
) -> Result<NodeConfig, Conflict> {
    let mut config = NodeConfig::default();
    for spec in specs
        .into_iter()
        .filter(|spec| spec.node_selector.matches(&node.labels))
    {
        for profile in &spec.bgp.bfd_profiles {
            let known = config
                .bfd_profiles
                .entry(profile.name.clone())
                .or_insert_with(|| profile.clone());
            if known != profile {
                return Err(Conflict::BfdProfiles(profile.name.clone()));
            }
        }
        for router in &spec.bgp.routers {
            config.add_router(release, spec, router)?;
        }
        config.raw.extend(spec.raw.clone());
    }
    config.raw.sort_by_key(|raw| raw.priority);
    Ok(config)
}

impl NodeConfig {
    pub fn default_router(&self) -> Option<&MergedRouter> {
        self.routers.get("")
    }

    fn add_router(
        &mut self,
        release: Release,
        spec: &FrrSpec,
        router: &Router,
    ) -> Result<(), Conflict> {
        let merged = self
            .routers
            .entry(router.vrf.clone())
            .or_insert_with(|| MergedRouter {
                asn: router.asn,
                id: None,
                prefixes: BTreeSet::new(),
                neighbors: BTreeMap::new(),
            });
        if merged.asn != router.asn {
            return Err(Conflict::RouterAsns(merged.asn, router.asn));
        }
        if let (Some(known), Some(new)) = (merged.id, router.id)
            && known != new
        {
            return Err(Conflict::RouterIds(known, new));
        }
        merged.id = merged.id.or(router.id);
        merged.prefixes.extend(&router.prefixes);

        for neighbor in &router.neighbors {
            let Some(address) = neighbor.address else {
                continue;
            };
            validate(spec, router, address, neighbor)?;
            let known = merged
                .neighbors
                .entry(address)
                .or_insert_with(|| MergedNeighbor {
                    session: Neighbor {
                        to_advertise: Default::default(),
                        ..neighbor.clone()
                    },
                    advertised: BTreeSet::new(),
                    receives_all: false,
                });
            if let Some(setting) = disagreement(release, &known.session, neighbor) {
                return Err(Conflict::Neighbor {
                    setting,
                    neighbor: address,
                });
            }
            if !known.uses_bfd() {
                known.session.bfd_profile.clone_from(&neighbor.bfd_profile);
            }
            known.receives_all |= neighbor.to_receive.allowed.mode == Mode::All;
            match neighbor.to_advertise.allowed.mode {
                Mode::All => known.advertised.extend(&router.prefixes),
                Mode::Filtered => known
                    .advertised
                    .extend(&neighbor.to_advertise.allowed.prefixes),
            }
        }
        Ok(())
    }
}

/// The checks that one configuration must pass by itself.
fn validate(
    spec: &FrrSpec,
    router: &Router,
    address: IpAddr,
    neighbor: &Neighbor,
) -> Result<(), Conflict> {
    if neighbor.asn.is_none_or(|asn| asn == Asn(0)) && neighbor.dynamic_asn.is_none() {
        return Err(Conflict::NoAsn(address));
    }
    let profile = &neighbor.bfd_profile;
    if !profile.is_empty()
        && spec
            .bgp
            .bfd_profiles
            .iter()
            .all(|defined| defined.name != *profile)
    {
        return Err(Conflict::UndefinedBfdProfile(address, profile.clone()));
    }
    match neighbor
        .to_advertise
        .allowed
        .prefixes
        .iter()
        .find(|prefix| !router.prefixes.contains(prefix))
    {
        Some(prefix) => Err(Conflict::UnknownPrefix(address, *prefix)),
        None => Ok(()),
    }
}

fn disagreement(release: Release, a: &Neighbor, b: &Neighbor) -> Option<NeighborSetting> {
    let timers = |neighbor: &Neighbor| {
        (
            neighbor.hold_time,
            neighbor.keepalive_time,
            neighbor.connect_time,
        )
    };
    let one_lacks_bfd = a.bfd_profile.is_empty() || b.bfd_profile.is_empty();
    let bfd_agrees =
        a.bfd_profile == b.bfd_profile || (release == Release::After4_22 && one_lacks_bfd);
    let checks = [
        (
            NeighborSetting::Asns,
            a.asn == b.asn && a.dynamic_asn == b.dynamic_asn,
        ),
        (NeighborSetting::LocalAsns, a.local_asn == b.local_asn),
        (NeighborSetting::Ports, a.port == b.port),
        (NeighborSetting::SourceAddresses, a.source == b.source),
        (NeighborSetting::Passwords, a.password == b.password),
        (
            NeighborSetting::Multihop,
            a.ebgp_multi_hop == b.ebgp_multi_hop,
        ),
        (
            NeighborSetting::Families,
            a.dual_stack_address_family == b.dual_stack_address_family,
        ),
        (NeighborSetting::Timers, timers(a) == timers(b)),
        (NeighborSetting::BfdProfiles, bfd_agrees),
    ];
    checks
        .into_iter()
        .find(|(_, agrees)| !agrees)
        .map(|(setting, _)| setting)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const RELEASES: [Release; 2] = [Release::UpTo4_22, Release::After4_22];

    fn node() -> LabelledNode {
        LabelledNode::new("router-a", [("zone".into(), "a".into())].into())
    }

    /// One router with one neighbor, which has these settings beside its address and ASN.
    fn spec(settings: &Value) -> FrrSpec {
        let mut neighbor = json!({"address": "192.0.2.1", "asn": 64512});
        json_patch::merge(&mut neighbor, settings);
        let router = json!({"asn": 65001, "prefixes": ["10.1.0.0/16", "10.2.0.0/16"], "neighbors": [neighbor]});
        FrrSpec::read(
            &json!({"bgp": {"routers": [router], "bfdProfiles": [{"name": "a"}, {"name": "b"}]}}),
        )
        .unwrap()
    }

    fn verdict(release: Release, stored: &FrrSpec, candidate: &FrrSpec) -> Result<(), String> {
        admit(release, candidate, &[stored], &[node()]).map_err(|denial| denial.to_string())
    }

    #[test]
    fn two_asns_conflict_only_on_a_node_that_both_select() {
        let mut other = spec(&json!({}));
        other.bgp.routers[0].asn = Asn(65002);
        assert_eq!(
            verdict(Release::UpTo4_22, &spec(&json!({})), &other).unwrap_err(),
            "resource is invalid for node router-a: different asns (65001 != 65002) specified for same vrf"
        );

        other
            .node_selector
            .match_labels
            .insert("zone".into(), "b".into());
        assert_eq!(
            verdict(Release::UpTo4_22, &spec(&json!({})), &other),
            Ok(())
        );
    }

    #[test]
    fn another_vrf_may_have_another_asn() {
        let mut other = spec(&json!({}));
        other.bgp.routers[0].asn = Asn(65002);
        other.bgp.routers[0].vrf = "blue".into();
        assert_eq!(
            verdict(Release::UpTo4_22, &spec(&json!({})), &other),
            Ok(())
        );
    }

    #[test]
    fn bfd_on_against_off_is_refused_only_up_to_4_22() {
        let (off, on) = (spec(&json!({})), spec(&json!({"bfdProfile": "a"})));
        for (stored, candidate) in [(&off, &on), (&on, &off)] {
            let refusal = verdict(Release::UpTo4_22, stored, candidate).unwrap_err();
            assert!(
                refusal.contains("multiple bfd profiles specified"),
                "{refusal}"
            );

            let merged = merge(Release::After4_22, &node(), [stored, candidate]).unwrap();
            assert!(
                merged
                    .default_router()
                    .unwrap()
                    .neighbors
                    .values()
                    .all(MergedNeighbor::uses_bfd)
            );
        }
    }

    #[test]
    fn every_release_refuses_other_differences_in_a_neighbor() {
        let stored = spec(&json!({"bfdProfile": "a"}));
        let edits = [
            json!({"asn": 64513}),
            json!({"localASN": 7}),
            json!({"port": 1179}),
            json!({"sourceaddress": "10.0.1.10"}),
            json!({"password": "secret"}),
            json!({"ebgpMultiHop": true}),
            json!({"dualStackAddressFamily": true}),
            json!({"holdTime": "9s", "keepaliveTime": "3s"}),
            json!({"connectTime": "5s"}),
            json!({"bfdProfile": "b"}),
        ];
        for release in RELEASES {
            for edit in &edits {
                let mut settings = json!({"bfdProfile": "a"});
                json_patch::merge(&mut settings, edit);
                assert!(
                    verdict(release, &stored, &spec(&settings)).is_err(),
                    "{release:?} admits {edit}"
                );
            }
        }
    }

    #[test]
    fn a_bfd_profile_has_one_meaning_on_a_node() {
        let mut faster = spec(&json!({}));
        faster.bgp.bfd_profiles[0].receive_interval = Some(50);
        let merged = merge(Release::After4_22, &node(), [&spec(&json!({})), &faster]);
        assert_eq!(merged, Err(Conflict::BfdProfiles("a".into())));
    }

    #[test]
    fn a_configuration_that_is_wrong_by_itself_is_refused_unless_it_selects_no_node() {
        let unknown_prefix = json!({"toAdvertise": {"allowed": {"prefixes": ["10.9.0.0/16"]}}});
        for settings in [
            json!({"asn": 0}),
            json!({"bfdProfile": "missing"}),
            unknown_prefix,
        ] {
            assert!(
                admit(Release::After4_22, &spec(&settings), &[], &[node()]).is_err(),
                "{settings}"
            );
            assert_eq!(
                admit(Release::After4_22, &spec(&settings), &[], &[]),
                Ok(())
            );
        }
    }

    #[test]
    fn advertised_prefixes_are_joined() {
        let advertising =
            |prefix| spec(&json!({"toAdvertise": {"allowed": {"prefixes": [prefix]}}}));
        let specs = [
            advertising("10.1.0.0/16"),
            spec(&json!({})),
            advertising("10.2.0.0/16"),
        ];
        let merged = merge(Release::UpTo4_22, &node(), &specs).unwrap();
        let router = merged.default_router().unwrap();
        assert_eq!(
            router.neighbors.values().next().unwrap().advertised,
            router.prefixes
        );
    }
}
