//! The raw FRR text that lets a node with a /32 address reach neighbors that are one hop away.
//!
//! frr-k8s has no field for it, and its webhook would refuse multihop against OVN's copies.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::bgp::Asn;

const PRIORITY: u32 = 20;

/// `spec.raw`, spaced as bgp-cloud-connector spaces it, so that taking over reloads no FRR.
pub(super) fn raw(asn: Asn, neighbors: &[IpAddr]) -> Value {
    json!({"priority": PRIORITY, "rawConfig": text(asn, neighbors)})
}

fn text(asn: Asn, neighbors: &[IpAddr]) -> String {
    let lines = neighbors
        .iter()
        .map(|address| format!("       neighbor {address} disable-connected-check\n"));
    format!("      router bgp {asn}\n{}", String::from_iter(lines))
}

/// The neighbors that the text names. `None` if it says anything else, which may be secret.
pub fn read(raw_config: &str) -> Option<Vec<IpAddr>> {
    let mut words = raw_config.split_whitespace().skip(2);
    let asn = Asn(words.next()?.parse().ok()?);
    let neighbors: Vec<IpAddr> = words.filter_map(|word| word.parse().ok()).collect();
    (text(asn, &neighbors) == raw_config).then_some(neighbors)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_text_is_read() {
        let ours = "      router bgp 65001\n       neighbor 10.0.0.9 disable-connected-check\n";
        assert_eq!(read(ours), Some(vec!["10.0.0.9".parse().unwrap()]));
        assert_eq!(
            read(&format!("{ours} neighbor 10.0.0.9 password hunter2\n")),
            None
        );
        assert_eq!(read(""), None);
    }
}
