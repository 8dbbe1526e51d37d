//! Address ranges that a new network may not use, or that deserve a warning.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;

use super::{Invalid, NetworkSpec};

const fn v4(a: u8, b: u8, c: u8, length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(a, b, c, 0)), length)
}

const fn v6(a: u16, b: u16, length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0)), length)
}

const UNROUTABLE: [(IpNet, &str); 8] = [
    (v4(0, 0, 0, 8), "unspecified"),
    (v4(127, 0, 0, 8), "loopback"),
    (v4(169, 254, 0, 16), "link-local"),
    (v4(224, 0, 0, 4), "multicast"),
    (v6(0, 0, 128), "unspecified"),
    (
        IpNet::new_assert(IpAddr::V6(Ipv6Addr::LOCALHOST), 128),
        "loopback",
    ),
    (v6(0xfe80, 0, 10), "link-local"),
    (v6(0xff00, 0, 8), "multicast"),
];

/// The private, shared, benchmarking and documentation ranges.
const NOT_PUBLIC: [IpNet; 10] = [
    v4(10, 0, 0, 8),
    v4(100, 64, 0, 10),
    v4(172, 16, 0, 12),
    v4(192, 0, 2, 24),
    v4(192, 168, 0, 16),
    v4(198, 18, 0, 15),
    v4(198, 51, 100, 24),
    v4(203, 0, 113, 24),
    v6(0x2001, 0xdb8, 32),
    v6(0xfc00, 0, 7),
];

const FUTURE_USE: IpNet = v4(240, 0, 0, 4);

/// OVN takes the first two host addresses, for the gateway and the management port.
const FEWEST_HOST_BITS: u8 = 3;

/// A subnet that is accepted, and is probably a mistake.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RangeWarning {
    Unroutable(IpNet, &'static str),
    FutureUse(IpNet),
    Public(IpNet),
    TooSmall(IpNet),
}

impl RangeWarning {
    pub fn of(subnet: &IpNet) -> Option<Self> {
        if let Some((_, kind)) = unroutable_part(subnet) {
            Some(Self::Unroutable(*subnet, kind))
        } else if FUTURE_USE.contains(subnet) {
            Some(Self::FutureUse(*subnet))
        } else if !NOT_PUBLIC.iter().any(|range| range.contains(subnet)) {
            Some(Self::Public(*subnet))
        } else if subnet.max_prefix_len() - subnet.prefix_len() < FEWEST_HOST_BITS {
            Some(Self::TooSmall(*subnet))
        } else {
            None
        }
    }
}

impl fmt::Display for RangeWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unroutable(subnet, kind) => {
                write!(f, "{subnet} has {kind} addresses, which cannot be routed.")
            }
            Self::FutureUse(subnet) => write!(
                f,
                "{subnet} is in the reserved range {FUTURE_USE}, which some hosts refuse."
            ),
            Self::Public(subnet) => write!(
                f,
                "{subnet} is a public range. Unless you own it, its route takes traffic that is meant for the internet."
            ),
            Self::TooSmall(subnet) => write!(
                f,
                "{subnet} is too small for pods, after the addresses that OVN takes."
            ),
        }
    }
}

fn unroutable_part(subnet: &IpNet) -> Option<(IpNet, &'static str)> {
    let mut ranges = UNROUTABLE.into_iter();
    ranges.find(|(range, _)| range.contains(subnet) || subnet.contains(range))
}

impl NetworkSpec {
    /// The rules for a network that does not exist yet. One that exists goes on working without them.
    pub(crate) fn check_new(&self) -> Result<(), Invalid> {
        self.check_host_bits()?;
        for (at, subnet) in self.subnets.iter().enumerate() {
            if let Some((range, kind)) = unroutable_part(subnet) {
                return Err(Invalid::new(
                    format!("spec.network.subnets[{at}]"),
                    format!("{subnet} overlaps the {kind} range {range}; choose a private range"),
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(subnet: &str) -> Result<(), Invalid> {
        let subnets = vec![subnet.parse().unwrap()];
        NetworkSpec {
            name: "n".into(),
            subnets,
        }
        .check_new()
    }

    #[test]
    fn a_range_that_cannot_be_routed_is_refused_by_name() {
        for (subnet, kind) in [
            ("224.0.0.0/24", "multicast"),
            ("128.0.0.0/1", "link-local"),
            ("127.0.0.0/8", "loopback"),
            ("0.0.0.0/0", "unspecified"),
            ("0.1.0.0/16", "unspecified"),
            ("169.254.200.0/24", "link-local"),
            ("ff00::/8", "multicast"),
            ("fe80::/64", "link-local"),
            ("::/64", "unspecified"),
            ("::1/128", "loopback"),
        ] {
            assert!(
                check(subnet).unwrap_err().problem.contains(kind),
                "{subnet}"
            );
        }
    }

    #[test]
    fn a_doubtful_range_is_accepted_with_a_warning_and_a_private_one_without() {
        for (subnet, clue) in [
            ("8.8.8.0/24", Some("public")),
            ("172.0.0.0/8", Some("public")),
            ("2600:1f18::/64", Some("public")),
            ("240.0.0.0/4", Some("reserved")),
            ("10.1.0.1/32", Some("too small")),
            ("10.1.0.0/29", None),
            ("100.100.0.0/16", None),
            ("fd00:1::/64", None),
        ] {
            assert_eq!(check(subnet), Ok(()));
            let warning = RangeWarning::of(&subnet.parse().unwrap());
            assert_eq!(warning.is_some(), clue.is_some(), "{subnet}");
            assert!(
                warning
                    .zip(clue)
                    .is_none_or(|(warning, clue)| warning.to_string().contains(clue))
            );
        }
    }
}
