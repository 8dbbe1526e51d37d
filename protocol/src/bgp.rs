//! The settings of a BGP session, which the resources, the cluster and the cloud all speak of.

use std::{fmt, net::IpAddr};

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Asn(pub u32);

impl fmt::Display for Asn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Liveness {
    Bfd,
    #[default]
    BgpKeepalive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Neighbor {
    pub address: IpAddr,
    pub asn: Asn,
    pub multihop: bool,
}

/// A BGP timer, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timer(pub u16);

impl Timer {
    /// FRR's hold time where none is set.
    pub const DEFAULT_HOLD: Self = Self(180);
    /// RFC 4271 allows no shorter hold time.
    pub const SHORTEST_HOLD: Self = Self(3);

    /// Reads a duration of whole seconds, such as `9s` or `1m30s`.
    pub fn parse(text: &str) -> Option<Self> {
        let duration: SignedDuration = text.trim().parse().ok()?;
        let seconds = u16::try_from(duration.as_secs()).ok()?;
        (duration.subsec_nanos() == 0).then_some(Self(seconds))
    }

    /// A hold time that is the default counts as none, so that naming it resets no session.
    pub fn unless_default_hold(self) -> Option<Self> {
        (self != Self::DEFAULT_HOLD).then_some(self)
    }

    /// The keepalive interval that goes with this hold time.
    pub fn keepalive(self) -> Self {
        Self(self.0 / 3)
    }
}

impl fmt::Display for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", self.0)
    }
}

/// The first neighbor to which the two lists give different settings.
pub fn first_disagreement(a: &[Neighbor], b: &[Neighbor]) -> Option<IpAddr> {
    let differs = |ours: &&Neighbor| {
        b.iter()
            .any(|theirs| theirs.address == ours.address && theirs != *ours)
    };
    a.iter().find(differs).map(|neighbor| neighbor.address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_is_a_whole_number_of_seconds_that_bgp_can_carry() {
        let good = ["9s", " 1m30s ", "1m0s"].map(Timer::parse);
        assert_eq!(good, [9, 90, 60].map(|seconds| Some(Timer(seconds))));
        for bad in ["9", "9.5s", "-9s", "65536s", "soon", ""] {
            assert_eq!(Timer::parse(bad), None, "{bad}");
        }
    }
}
