//! The settings of a node's BGP sessions, and reading them from FRR's running configuration.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    bgp::{Asn, Timer},
    cloud::ROUTES_PER_SERVER,
};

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
    /// `None` for the default.
    pub hold_time: Option<Timer>,
    /// It is not read from a running configuration, since it has no bearing on a session that is up.
    pub connect_time: Option<Timer>,
}

/// What a node's FRR runs in the default VRF.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub sessions: SessionSettings,
    /// The lowest of the prefixes that it announces. There may be thousands.
    prefixes: BTreeSet<IpNet>,
}

impl Running {
    pub fn new(sessions: SessionSettings, prefixes: &BTreeSet<IpNet>) -> Self {
        let prefixes = prefixes.iter().take(ROUTES_PER_SERVER).copied().collect();
        Self { sessions, prefixes }
    }

    /// Whether it announces the prefix. One beyond the last that was kept is taken to be announced.
    pub fn announces(&self, prefix: &IpNet) -> bool {
        let is_full = self.prefixes.len() == ROUTES_PER_SERVER;
        self.prefixes.contains(prefix) || (is_full && Some(prefix) > self.prefixes.last())
    }

    pub fn may_announce_ipv6(&self) -> bool {
        // IPv6 prefixes sort last.
        self.prefixes.len() == ROUTES_PER_SERVER
            || matches!(self.prefixes.last(), Some(IpNet::V6(_)))
    }

    /// Takes what it understands of `show running-config`, and nothing secret.
    pub fn read(text: &str) -> Self {
        let mut settings = SessionSettings::default();
        let mut prefixes = BTreeSet::new();
        let mut in_default_router = false;
        for line in text.lines() {
            if !line.starts_with([' ', '!']) {
                let asn = line.trim_end().strip_prefix("router bgp ");
                // The line of another VRF goes on after the number.
                let asn = asn.and_then(|asn| asn.parse().ok()).map(Asn);
                in_default_router = asn.is_some();
                settings.asn = asn.or(settings.asn);
            } else if in_default_router {
                let words: Vec<&str> = line.split_whitespace().take(5).collect();
                match &words[..] {
                    ["neighbor", address, setting @ ..] => settings.read_setting(address, setting),
                    ["network", prefix, ..] => prefixes.extend(prefix.parse::<IpNet>()),
                    _ => {}
                }
            }
        }
        Self::new(settings, &prefixes)
    }
}

impl SessionSettings {
    fn read_setting(&mut self, address: &str, setting: &[&str]) {
        let Ok(address) = address.parse() else {
            return;
        };
        let neighbor = self.neighbors.entry(address).or_default();
        match setting {
            ["remote-as", asn] => neighbor.asn = asn.parse().ok().map(Asn),
            ["ebgp-multihop", ..] => neighbor.multihop = true,
            // FRR 8 can leave a bare `bfd` behind when BFD is turned off.
            ["bfd", "profile", ..] => neighbor.bfd = true,
            ["timers", keepalive, hold] if *keepalive != "connect" => {
                let hold = hold.parse().ok().map(Timer);
                neighbor.hold_time = hold.and_then(Timer::unless_default_hold);
            }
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
                let same_liveness = own.bfd == wanted.bfd && own.hold_time == wanted.hold_time;
                self.asn == other.asn && own.asn == wanted.asn && same_liveness && same_hops
            })
        };
        other.neighbors.iter().all(has)
    }

    pub fn shares_a_neighbor_with(&self, other: &Self) -> bool {
        let mut addresses = other.neighbors.keys();
        addresses.any(|address| self.neighbors.contains_key(address))
    }

    /// Whether the two give some neighbor different hold times. FRR applies a new one only to a new
    /// session.
    pub fn differs_in_hold_time(&self, other: &Self) -> bool {
        other.neighbors.iter().any(|(address, theirs)| {
            let own = self.neighbors.get(address);
            own.is_some_and(|own| own.hold_time != theirs.hold_time)
        })
    }

    /// `None` for the default.
    pub fn hold_time(&self) -> Option<Timer> {
        self.neighbors
            .values()
            .find_map(|neighbor| neighbor.hold_time)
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
 neighbor 10.0.1.4 timers 3 9
 neighbor 10.0.1.4 timers connect 5
 neighbor 10.0.1.5 remote-as 64512
 neighbor 10.0.1.5 timers 60 180
 neighbor 10.0.1.5 bfd
 !
 neighbor 10.0.1.5 ebgp-multihop 255
 address-family ipv4 unicast
  network 10.100.0.0/16
 exit-address-family
exit
!
router bgp 65009 vrf blue
 neighbor 10.9.9.9 remote-as 1
  network 10.200.0.0/16
exit
";

    #[test]
    fn only_the_default_vrf_is_read_and_a_bare_bfd_line_does_not_count() {
        let neighbor = |multihop, bfd| NeighborSettings {
            asn: Some(Asn(64512)),
            multihop,
            bfd,
            hold_time: bfd.then_some(Timer(9)),
            connect_time: None,
        };
        let neighbors = [
            ("10.0.1.4".parse().unwrap(), neighbor(false, true)),
            ("10.0.1.5".parse().unwrap(), neighbor(true, false)),
        ];
        let expected = SessionSettings {
            asn: Some(Asn(65001)),
            neighbors: neighbors.into(),
        };
        let prefixes = ["10.100.0.0/16".parse().unwrap()].into();
        assert_eq!(Running::read(RUNNING), Running::new(expected, &prefixes));
    }

    #[test]
    fn a_prefix_beyond_those_that_are_kept_counts_as_announced() {
        let prefix = |number: u8| format!("10.{number}.0.0/16").parse().unwrap();
        let running = Running::new(SessionSettings::default(), &(1..200).map(prefix).collect());
        assert_eq!(running.prefixes.len(), ROUTES_PER_SERVER);
        assert!(running.announces(&prefix(150)) && !running.announces(&prefix(0)));
    }

    #[test]
    fn other_peoples_neighbors_do_not_matter_and_another_asn_does() {
        let running = Running::read(RUNNING).sessions;
        let mut ours = running.clone();
        ours.neighbors.pop_last();
        assert!(running.includes(&ours) && !ours.includes(&running));
        ours.asn = Some(Asn(65002));
        assert!(!running.includes(&ours));
    }
}
