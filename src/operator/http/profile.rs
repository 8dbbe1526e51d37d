//! Follows the cluster's TLS profile, and turns it into rustls's settings.

use std::sync::Arc;

use peerkeeper_actors::{Fence, Journal, KubeCluster, Runtime};
use peerkeeper_protocol::{
    runtime::Observed,
    tls_profile::{self, API_SERVER, Group, Policy, Suite},
};
use rustls::{
    ServerConfig, SupportedCipherSuite,
    crypto::{
        CryptoProvider, SupportedKxGroup,
        aws_lc_rs::{cipher_suite, default_provider, kx_group},
    },
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::sync::watch;

/// The policy in force, which is `None` until the profile has been looked for.
pub(super) type CurrentPolicy = watch::Receiver<Option<Policy>>;

/// The profile is followed for as long as the runtime is kept.
pub(super) fn follow(cluster: KubeCluster) -> (CurrentPolicy, Runtime) {
    let (sender, current) = watch::channel(None);
    let runtime = Runtime::new(cluster, &Journal::disabled(), Fence::closed());
    runtime.observe(API_SERVER, tls_profile::read, move |observed| {
        if let Observed::Fact(object, Some(Err(why))) = &observed {
            tracing::warn!(%object, %why, "the metrics endpoint keeps its TLS settings");
        }
        let next = tls_profile::next_policy(sender.borrow().as_ref(), &observed);
        if sender.send_replace(next.clone()) != next
            && let Some(policy) = next
        {
            tracing::info!(?policy, "the metrics endpoint has new TLS settings");
        }
    });
    (current, runtime)
}

/// The settings for one connection. No session is resumed, since it may date from a laxer policy.
pub(super) fn server_config(
    policy: &Policy,
    key: Arc<CertifiedKey>,
) -> Result<ServerConfig, rustls::Error> {
    let mut provider = CryptoProvider {
        kx_groups: policy.groups.iter().copied().map(group).collect(),
        ..default_provider()
    };
    provider
        .cipher_suites
        .retain(|suite| suite.tls13().is_some());
    let tls12_suites = policy.tls12_suites.iter().copied().map(suite);
    provider.cipher_suites.extend(tls12_suites);
    let versions = if policy.tls12_suites.is_empty() {
        &[&rustls::version::TLS13]
    } else {
        rustls::ALL_VERSIONS
    };
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(versions)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    Ok(config)
}

fn suite(suite: Suite) -> SupportedCipherSuite {
    match suite {
        Suite::EcdsaAes128 => cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        Suite::RsaAes128 => cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        Suite::EcdsaAes256 => cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        Suite::RsaAes256 => cipher_suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
        Suite::EcdsaChacha20 => cipher_suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        Suite::RsaChacha20 => cipher_suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    }
}

fn group(group: Group) -> &'static dyn SupportedKxGroup {
    match group {
        Group::X25519MlKem768 => kx_group::X25519MLKEM768,
        Group::X25519 => kx_group::X25519,
        Group::Secp256r1 => kx_group::SECP256R1,
        Group::Secp384r1 => kx_group::SECP384R1,
        Group::Secp256r1MlKem768 => kx_group::SECP256R1MLKEM768,
    }
}
