//! The settings of a node's BGP sessions, and reading them from FRR's running configuration.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};

use crate::bgp::Asn;

/// What decides whether the sessions of the default VRF come up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionSettings {
    pub asn: Option<Asn>,
    pub neighbors: BTreeMap<IpAddr, NeighborSettings>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NeighborSettings {
    pub asn: Option<Asn>,
    pub multihop: bool,
    pub bfd: bool,
}

impl SessionSettings {
    /// Takes what it understands of `show running-config`, and nothing secret.
    pub fn of_running_config(text: &str) -> Self {
        let mut settings = Self::default();
        let mut in_default_router = false;
        for line in text.lines() {
            if !line.starts_with([' ', '!']) {
                let asn = line.trim_end().strip_prefix("router bgp ");
                // The line of another VRF goes on after the number.
                let asn = asn.and_then(|asn| asn.parse().ok()).map(Asn);
                in_default_router = asn.is_some();
                settings.asn = asn.or(settings.asn);
            } else if in_default_router {
                settings.read_neighbor_line(line);
            }
        }
        settings
    }

    fn read_neighbor_line(&mut self, line: &str) {
        let words: Vec<&str> = line.split_whitespace().take(4).collect();
        let ["neighbor", address, setting @ ..] = &words[..] else {
            return;
        };
        let Ok(address) = address.parse() else {
            return;
        };
        let neighbor = self.neighbors.entry(address).or_default();
        match setting {
            ["remote-as", asn] => neighbor.asn = asn.parse().ok().map(Asn),
            ["ebgp-multihop", ..] => neighbor.multihop = true,
            // FRR 8 can leave a bare `bfd` behind when BFD is turned off.
            ["bfd", "profile"] => neighbor.bfd = true,
            _ => {}
        }
    }

    /// Adds what another configuration of the same node asks for.
    pub fn merge(&mut self, other: Self) {
        self.asn = self.asn.or(other.asn);
        self.neighbors.extend(other.neighbors);
    }

    /// Whether it has every session of `other`, with the same settings.
    pub fn includes(&self, other: &Self) -> bool {
        let has = |(address, wanted): (&IpAddr, &NeighborSettings)| {
            self.neighbors.get(address).is_some_and(|own| {
                // FRR drops multihop from an internal session, where it means nothing.
                let same_hops = own.multihop == wanted.multihop || own.asn == self.asn;
                self.asn == other.asn && own.asn == wanted.asn && own.bfd == wanted.bfd && same_hops
            })
        };
        other.neighbors.iter().all(has)
    }

    pub fn shares_a_neighbor_with(&self, other: &Self) -> bool {
        let mut addresses = other.neighbors.keys();
        addresses.any(|address| self.neighbors.contains_key(address))
    }

    pub fn uses_bfd(&self) -> bool {
        self.neighbors.values().any(|neighbor| neighbor.bfd)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUNNING: &str = "\
frr version 10.3
!
router bgp 65001
 neighbor 10.0.1.4 remote-as 64512
 neighbor 10.0.1.4 password hunter2
 neighbor 10.0.1.4 bfd
 neighbor 10.0.1.4 bfd profile default
 neighbor 10.0.1.5 remote-as 64512
 neighbor 10.0.1.5 bfd
 !
 neighbor 10.0.1.5 ebgp-multihop 255
exit
!
router bgp 65009 vrf blue
 neighbor 10.9.9.9 remote-as 1
exit
";

    #[test]
    fn only_the_default_vrf_is_read_and_a_bare_bfd_line_does_not_count() {
        let neighbor = |multihop, bfd| NeighborSettings {
            asn: Some(Asn(64512)),
            multihop,
            bfd,
        };
        let neighbors = [
            ("10.0.1.4".parse().unwrap(), neighbor(false, true)),
            ("10.0.1.5".parse().unwrap(), neighbor(true, false)),
        ];
        let expected = SessionSettings {
            asn: Some(Asn(65001)),
            neighbors: neighbors.into(),
        };
        assert_eq!(SessionSettings::of_running_config(RUNNING), expected);
    }

    #[test]
    fn other_peoples_neighbors_do_not_matter_and_another_asn_does() {
        let running = SessionSettings::of_running_config(RUNNING);
        let mut ours = running.clone();
        ours.neighbors.pop_last();
        assert!(running.includes(&ours) && !ours.includes(&running));
        ours.asn = Some(Asn(65002));
        assert!(!running.includes(&ours));
    }
}
