//! What the cluster's TLS security profile allows on the metrics endpoint.

use serde::Deserialize;
use strum::{EnumString, IntoEnumIterator};

use crate::runtime::{Availability, Observed, Source};

/// The object that holds the profile.
pub const API_SERVER: Source = Source {
    name: Some("cluster"),
    ..Source::new("config.openshift.io/v1", "APIServer", "apiservers")
};

/// A TLS 1.2 cipher suite that we implement, under its OpenSSL and IANA names.
#[derive(Clone, Copy, Debug, PartialEq, EnumString, strum::EnumIter)]
pub enum Suite {
    #[strum(serialize = "ECDHE-ECDSA-AES128-GCM-SHA256")]
    #[strum(serialize = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256")]
    EcdsaAes128,
    #[strum(serialize = "ECDHE-RSA-AES128-GCM-SHA256")]
    #[strum(serialize = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256")]
    RsaAes128,
    #[strum(serialize = "ECDHE-ECDSA-AES256-GCM-SHA384")]
    #[strum(serialize = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384")]
    EcdsaAes256,
    #[strum(serialize = "ECDHE-RSA-AES256-GCM-SHA384")]
    #[strum(serialize = "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384")]
    RsaAes256,
    #[strum(serialize = "ECDHE-ECDSA-CHACHA20-POLY1305")]
    #[strum(serialize = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256")]
    EcdsaChacha20,
    #[strum(serialize = "ECDHE-RSA-CHACHA20-POLY1305")]
    #[strum(serialize = "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256")]
    RsaChacha20,
}

/// A key exchange group that we implement.
#[derive(Clone, Copy, Debug, PartialEq, EnumString)]
pub enum Group {
    #[strum(serialize = "X25519MLKEM768")]
    X25519MlKem768,
    X25519,
    #[strum(serialize = "secp256r1")]
    Secp256r1,
    #[strum(serialize = "secp384r1")]
    Secp384r1,
    #[strum(serialize = "SecP256r1MLKEM768")]
    Secp256r1MlKem768,
}

/// The groups of all three predefined profiles.
const USUAL_GROUPS: [Group; 4] = [
    Group::X25519MlKem768,
    Group::X25519,
    Group::Secp256r1,
    Group::Secp384r1,
];

/// What a handshake may use. TLS 1.3 and its three suites are always allowed, as in OpenShift.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// With none, only TLS 1.3 is served.
    pub tls12_suites: Vec<Suite>,
    pub groups: Vec<Group>,
}

/// OpenShift's Intermediate profile.
impl Default for Policy {
    fn default() -> Self {
        Self {
            tls12_suites: Suite::iter().collect(),
            groups: USUAL_GROUPS.into(),
        }
    }
}

/// Why a profile cannot be applied.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("spec.tlsSecurityProfile has the type Custom and no custom block")]
    NoCustomBlock,
    #[error("spec.tlsSecurityProfile.custom.groups names no group that peerkeeper implements")]
    NoGroup,
}

/// What `APIServer/cluster` asks for.
pub type Profile = Result<Policy, Unusable>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    tls_adherence: String,
    tls_security_profile: SecurityProfile,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SecurityProfile {
    r#type: String,
    custom: Option<Custom>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Custom {
    #[serde(rename = "minTLSVersion")]
    min_version: String,
    ciphers: Vec<String>,
    groups: Vec<String>,
}

/// Reads an APIServer. `None` if its profile does not apply to this operator.
pub fn read(text: &str) -> serde_json::Result<Option<Profile>> {
    #[derive(Deserialize)]
    struct ApiServer {
        #[serde(default)]
        spec: Spec,
    }
    let spec = serde_json::from_str::<ApiServer>(text)?.spec;
    // The API asks that an unknown value be taken for StrictAllComponents.
    let applies = !["", "LegacyAdheringComponentsOnly"].contains(&spec.tls_adherence.as_str());
    Ok(applies.then(|| policy_of(spec.tls_security_profile)))
}

fn policy_of(profile: SecurityProfile) -> Profile {
    match profile.r#type.as_str() {
        "Modern" => Ok(Policy {
            tls12_suites: Vec::new(),
            ..Policy::default()
        }),
        "Custom" => custom_policy(profile.custom.ok_or(Unusable::NoCustomBlock)?),
        // Old adds only versions and suites that we do not implement.
        _ => Ok(Policy::default()),
    }
}

fn custom_policy(custom: Custom) -> Profile {
    let tls12_suites = match custom.min_version.as_str() {
        "" | "VersionTLS10" | "VersionTLS11" | "VersionTLS12" => implemented(&custom.ciphers),
        _ => Vec::new(),
    };
    let groups = if custom.groups.is_empty() {
        USUAL_GROUPS.into()
    } else {
        implemented(&custom.groups)
    };
    if groups.is_empty() {
        return Err(Unusable::NoGroup);
    }
    Ok(Policy {
        tls12_suites,
        groups,
    })
}

fn implemented<T: std::str::FromStr>(names: &[String]) -> Vec<T> {
    names.iter().filter_map(|name| name.parse().ok()).collect()
}

/// The policy after an update about [`API_SERVER`].
///
/// There is none until the first list has succeeded or failed. A profile that cannot be read or
/// applied leaves the last policy in force, or else the default.
pub fn next_policy(current: Option<&Policy>, observed: &Observed<Profile>) -> Option<Policy> {
    match observed {
        Observed::Fact(_, Some(Ok(policy))) => Some(policy.clone()),
        Observed::Fact(_, None) => Some(Policy::default()),
        Observed::Kind(_, Availability::Unknown) => current.cloned(),
        Observed::Fact(_, Some(Err(_))) | Observed::Kind(..) => {
            Some(current.cloned().unwrap_or_default())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn profile(adherence: Option<&str>, profile: Value) -> Option<Profile> {
        let mut object = json!({"spec": {"tlsSecurityProfile": profile}});
        if let Some(adherence) = adherence {
            object["spec"]["tlsAdherence"] = adherence.into();
        }
        read(&object.to_string()).unwrap()
    }

    fn strict(security_profile: Value) -> Profile {
        profile(Some("StrictAllComponents"), security_profile).unwrap()
    }

    fn custom(custom: Value) -> Profile {
        strict(json!({"type": "Custom", "custom": custom}))
    }

    #[test]
    fn the_profile_applies_unless_adherence_is_unset_or_legacy() {
        let modern = |adherence| profile(adherence, json!({"type": "Modern"}));
        assert_eq!(modern(None), None);
        assert_eq!(modern(Some("LegacyAdheringComponentsOnly")), None);
        for adherence in ["StrictAllComponents", "FromTheFuture"] {
            assert_eq!(modern(Some(adherence)).unwrap().unwrap().tls12_suites, []);
        }
    }

    #[test]
    fn old_absent_and_unknown_types_are_intermediate() {
        for given in [json!({"type": "Old"}), json!({}), json!({"type": "New"})] {
            assert_eq!(strict(given), Ok(Policy::default()));
        }
    }

    #[test]
    fn a_custom_profile_keeps_what_we_implement_under_either_name() {
        let policy = custom(json!({
            "minTLSVersion": "VersionTLS11",
            "ciphers": ["DES-CBC3-SHA", "ECDHE-RSA-AES256-GCM-SHA384", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"],
            "groups": ["secp521r1", "secp384r1"],
        }));
        let expected = Policy {
            tls12_suites: vec![Suite::RsaAes256, Suite::EcdsaAes128],
            groups: vec![Group::Secp384r1],
        };
        assert_eq!(policy, Ok(expected));
    }

    #[test]
    fn a_custom_profile_allows_tls_1_2_only_with_its_version_and_a_suite() {
        for given in [
            json!({"minTLSVersion": "VersionTLS13", "ciphers": ["ECDHE-RSA-AES256-GCM-SHA384"]}),
            json!({"minTLSVersion": "VersionTLS12", "ciphers": ["AES128-SHA"]}),
        ] {
            assert_eq!(custom(given), strict(json!({"type": "Modern"})));
        }
    }

    #[test]
    fn a_profile_that_nothing_could_meet_is_unusable() {
        assert_eq!(custom(Value::Null), Err(Unusable::NoCustomBlock));
        assert_eq!(
            custom(json!({"groups": ["secp521r1"]})),
            Err(Unusable::NoGroup)
        );
    }

    #[test]
    fn the_last_good_policy_outlasts_a_bad_profile_and_an_outage_but_not_a_deletion() {
        let modern = strict(json!({"type": "Modern"})).ok();
        let fact = |profile| Observed::Fact(API_SERVER.key("cluster"), profile);
        let kind = |availability| Observed::Kind(API_SERVER.kind.into(), availability);
        let usual = Some(Policy::default());
        for trouble in [
            fact(Some(Err(Unusable::NoGroup))),
            kind(Availability::Forbidden),
        ] {
            assert_eq!(next_policy(modern.as_ref(), &trouble), modern);
            assert_eq!(next_policy(None, &trouble), usual);
        }
        assert_eq!(next_policy(modern.as_ref(), &fact(None)), usual);
        assert_eq!(next_policy(None, &kind(Availability::Unknown)), None);
    }
}
