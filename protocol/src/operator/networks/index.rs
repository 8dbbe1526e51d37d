//! Finding the networks whose subnets overlap a prefix.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// Items by subnet. A lookup costs what it finds, not what is held.
///
/// No item is `None`. That only marks where a subnet's items begin.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Index<T: Ord>(BTreeSet<(IpNet, Option<T>)>);

impl<T: Ord> Default for Index<T> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

pub(super) fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

impl<T: Ord + Clone> Index<T> {
    pub fn replace(&mut self, item: &T, former: &[IpNet], subnets: &[IpNet]) {
        for subnet in former {
            self.0.remove(&(subnet.trunc(), Some(item.clone())));
        }
        for subnet in subnets {
            self.0.insert((subnet.trunc(), Some(item.clone())));
        }
    }

    pub fn subnets(&self) -> impl Iterator<Item = IpNet> {
        self.0.iter().map(|(subnet, _)| *subnet)
    }

    /// The least item of exactly this subnet.
    pub fn first(&self, subnet: IpNet) -> Option<&T> {
        let (held, item) = self.from(subnet.trunc()).next()?;
        (held == subnet.trunc()).then_some(item)
    }

    fn from(&self, subnet: IpNet) -> impl Iterator<Item = (IpNet, &T)> {
        let entries = self.0.range((subnet, None)..);
        entries.filter_map(|(held, item)| Some((*held, item.as_ref()?)))
    }

    /// Two prefixes overlap only if one contains the other: so those above it, then those within it.
    pub fn overlapping(&self, subnet: IpNet) -> impl Iterator<Item = (IpNet, &T)> {
        let subnet = subnet.trunc();
        let least = self.subnets().next();
        // Each supernet sorts before the one that it contains.
        let above = std::iter::successors(subnet.supernet(), IpNet::supernet)
            .take_while(move |wider| least.is_some_and(|least| least <= *wider))
            .flat_map(|wider| self.from(wider).take_while(move |(held, _)| *held == wider));
        let within = self
            .from(subnet)
            .take_while(move |(held, _)| subnet.contains(held));
        above.chain(within)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::object::ObjectKey;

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
            prop_assert_eq!(index.overlapping(asked).map(|(_, key)| key).collect::<BTreeSet<_>>(), scanned);
        }
    }
}
