//! Finding the networks whose subnets overlap a prefix.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::object::ObjectKey;

/// Which networks have to do with which subnets. A lookup costs what it finds, not what is held.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Index(BTreeSet<(IpNet, ObjectKey)>);

pub(super) fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

impl Index {
    pub fn replace(&mut self, network: &ObjectKey, former: &[IpNet], subnets: &[IpNet]) {
        for subnet in former {
            self.0.remove(&(subnet.trunc(), network.clone()));
        }
        self.0.extend(
            subnets
                .iter()
                .map(|subnet| (subnet.trunc(), network.clone())),
        );
    }

    fn from(&self, subnet: IpNet) -> impl Iterator<Item = &(IpNet, ObjectKey)> {
        self.0.range((subnet, ObjectKey::new("", None, ""))..)
    }

    /// Two prefixes overlap only if one contains the other: so those above it, then those within it.
    pub fn overlapping(&self, subnet: IpNet) -> impl Iterator<Item = &ObjectKey> {
        let subnet = subnet.trunc();
        let above = std::iter::successors(subnet.supernet(), IpNet::supernet)
            .flat_map(|wider| self.from(wider).take_while(move |(held, _)| *held == wider));
        above
            .chain(
                self.from(subnet)
                    .take_while(move |(held, _)| subnet.contains(held)),
            )
            .map(|(_, network)| network)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn subnet() -> impl Strategy<Value = IpNet> {
        (0..4u8, 0..4u8, 8..=24u8).prop_map(|(a, b, length)| {
            IpNet::new(Ipv4Addr::new(10, a, b, 1).into(), length).unwrap()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_finds_what_a_full_scan_finds(held in prop::collection::vec(subnet(), 0..12), asked in subnet()) {
            let keys: Vec<_> = (0..held.len()).map(|n| ObjectKey::new("K", None, &n.to_string())).collect();
            let mut index = Index::default();
            for (key, subnet) in keys.iter().zip(&held) { index.replace(key, &[], &[*subnet]); }
            let scanned: BTreeSet<_> = keys.iter().zip(&held).filter(|(_, subnet)| overlap(subnet, &asked)).map(|(key, _)| key).collect();
            prop_assert_eq!(index.overlapping(asked).collect::<BTreeSet<_>>(), scanned);
        }
    }
}
