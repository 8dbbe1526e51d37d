//! The spec of an FRRConfiguration, with the fields that decide whether it is accepted and what FRR does with it.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{bgp::Asn, cluster::Selector};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FrrSpec {
    pub node_selector: Selector,
    pub bgp: Bgp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<Raw>,
}

impl FrrSpec {
    pub fn read(spec: &Value) -> serde_json::Result<Self> {
        Ok(Option::deserialize(spec)?.unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bgp {
    pub routers: Vec<Router>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bfd_profiles: Vec<BfdProfile>,
}

/// Text that frr-k8s appends to FRR's configuration without reading it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Raw {
    pub priority: i64,
    pub raw_config: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Router {
    pub asn: Asn,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<IpAddr>,
    /// Empty for the default VRF.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub vrf: String,
    #[serde(default)]
    pub neighbors: Vec<Neighbor>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub prefixes: BTreeSet<IpNet>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Neighbor {
    /// `None` for a neighbor that is named by its interface. These rules ignore such neighbors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asn: Option<Asn>,
    #[serde(rename = "dynamicASN", skip_serializing_if = "Option::is_none")]
    pub dynamic_asn: Option<DynamicAsn>,
    #[serde(rename = "localASN", skip_serializing_if = "Option::is_none")]
    pub local_asn: Option<Asn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// An address or the name of an interface.
    #[serde(rename = "sourceaddress", skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ebgp_multi_hop: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_time: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keepalive_time: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connect_time: Option<Seconds>,
    /// Empty for a session without BFD.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub bfd_profile: String,
    #[serde(rename = "disableMP")]
    pub disable_mp: bool,
    pub dual_stack_address_family: bool,
    pub to_advertise: Filter<IpNet>,
    /// The entries are prefixes with ranges of lengths, which nothing here looks into.
    pub to_receive: Filter<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DynamicAsn {
    Internal,
    External,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter<Prefix> {
    pub allowed: Allowed<Prefix>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allowed<Prefix> {
    pub mode: Mode,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<Prefix>,
}

impl<Prefix> Default for Filter<Prefix> {
    fn default() -> Self {
        Self {
            allowed: Allowed::default(),
        }
    }
}

impl<Prefix> Default for Allowed<Prefix> {
    fn default() -> Self {
        Self {
            mode: Mode::Filtered,
            prefixes: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    All,
    Filtered,
}

/// The intervals are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BfdProfile {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receive_interval: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transmit_interval: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detect_multiplier: Option<u8>,
}

/// A BGP timer, which Kubernetes writes like `1m30s`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Seconds(pub i64);

impl TryFrom<String> for Seconds {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(text.parse::<SignedDuration>()?.as_secs()))
    }
}

impl From<Seconds> for String {
    fn from(seconds: Seconds) -> Self {
        format!("{}s", seconds.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_spec_reads_the_same_after_it_is_written() {
        let neighbor =
            json!({"address": "192.0.2.1", "asn": 1, "holdTime": "1m30s", "disableMP": true});
        let spec =
            FrrSpec::read(&json!({"bgp": {"routers": [{"asn": 2, "neighbors": [neighbor]}]}}))
                .unwrap();
        assert_eq!(
            spec.bgp.routers[0].neighbors[0].hold_time,
            Some(Seconds(90))
        );
        assert_eq!(FrrSpec::read(&json!(spec)).unwrap(), spec);
    }
}
