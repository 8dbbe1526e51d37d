//! The hops themselves are tested on whole clusters, in `tests/machines/trace.rs`.

use serde_json::json;

use super::*;
use crate::object::ObjectKey;

#[test]
fn a_target_is_an_address_or_a_namespaced_name() {
    let address: Target = "10.1.0.5".parse().unwrap();
    assert_eq!(" ::ffff:10.1.0.5\r\n".parse(), Ok(address));
    assert_eq!("vmi/team/web".parse::<Target>(), "vm/team/web".parse());
    for text in [
        "",
        "web",
        "vm/web",
        "vm//web",
        "vm/team/web/x",
        "10.1.0.0/16",
        "node/team/web",
    ] {
        assert!(text.parse::<Target>().is_err(), "{text:?}");
    }
}

#[test]
fn a_pod_is_found_by_its_address_on_the_primary_network() {
    let networks = json!({
        "team/blue": {"ip_addresses": ["10.1.0.5/16"], "role": "primary"},
        "team/storage": {"ip_addresses": ["10.2.0.5/16"], "role": "secondary"},
    });
    let is_found = |address: &str, phase: &str| {
        let pod = json!({
            "metadata": {"annotations": {"k8s.ovn.org/pod-networks": networks.to_string()}},
            "status": {"phase": phase, "podIPs": [{"ip": "10.128.0.9"}]},
        });
        let key = ObjectKey::new(PODS.kind, Some("team"), "web");
        address
            .parse::<Target>()
            .unwrap()
            .matching_pod(&key, &pod.to_string())
            .is_some()
    };
    assert!(is_found("10.1.0.5", "Running") && is_found("10.128.0.9", "Running"));
    assert!(!is_found("10.2.0.5", "Running") && !is_found("10.1.0.5", "Succeeded"));
}
