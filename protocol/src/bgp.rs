//! The settings of a BGP session, which the resources, the cluster and the cloud all speak of.

use std::{fmt, net::IpAddr};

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

/// The first neighbor to which the two lists give different settings.
pub fn first_disagreement(a: &[Neighbor], b: &[Neighbor]) -> Option<IpAddr> {
    let differs = |ours: &&Neighbor| {
        b.iter()
            .any(|theirs| theirs.address == ours.address && theirs != *ours)
    };
    a.iter().find(differs).map(|neighbor| neighbor.address)
}
