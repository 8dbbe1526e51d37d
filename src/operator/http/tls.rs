//! The serving certificate: self-signed, or read from files and reloaded when they change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A certificate chain and its private key, both in PEM.
#[derive(Clone, Debug)]
pub(crate) struct CertificateFiles {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

pub(super) struct Certificate {
    key: Arc<CertifiedKey>,
    source: Option<Source>,
}

struct Source {
    files: CertificateFiles,
    checked: Instant,
    /// The hash of the files that are in use.
    digest: [u8; 32],
    /// The last failure logged.
    last_error: Option<String>,
}

impl Certificate {
    pub(super) fn self_signed() -> anyhow::Result<Self> {
        let names = vec!["localhost".to_owned(), "127.0.0.1".to_owned()];
        let made = rcgen::generate_simple_self_signed(names)
            .context("cannot make a self-signed certificate")?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        Ok(Self {
            key: pair(vec![made.cert.der().clone()], key.into())?,
            source: None,
        })
    }

    pub(super) fn load(files: CertificateFiles) -> anyhow::Result<Self> {
        let contents = Contents::read(&files)?;
        Ok(Self {
            key: contents.parse(&files)?,
            source: Some(Source {
                files,
                checked: Instant::now(),
                digest: contents.digest(),
                last_error: None,
            }),
        })
    }

    /// The certificate for a new connection. The files are checked here and not on a timer, so an
    /// idle server does no work.
    pub(super) fn current(&mut self, now: Instant) -> Arc<CertifiedKey> {
        if let Some(source) = &mut self.source
            && now.duration_since(source.checked) >= CHECK_INTERVAL
        {
            source.checked = now;
            match source.reload() {
                Ok(None) => source.last_error = None,
                Ok(Some(key)) => {
                    tracing::info!("reloaded the metrics certificate");
                    source.last_error = None;
                    self.key = key;
                }
                Err(error) => {
                    let message = format!("{error:#}");
                    if source.last_error.as_ref() != Some(&message) {
                        tracing::warn!(
                            error = %message,
                            "keeping the previous metrics certificate"
                        );
                    }
                    source.last_error = Some(message);
                }
            }
        }
        Arc::clone(&self.key)
    }
}

impl Source {
    fn reload(&mut self) -> anyhow::Result<Option<Arc<CertifiedKey>>> {
        let contents = Contents::read(&self.files)?;
        let digest = contents.digest();
        if digest == self.digest {
            return Ok(None);
        }
        let key = contents.parse(&self.files)?;
        self.digest = digest;
        Ok(Some(key))
    }
}

struct Contents {
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Contents {
    fn read(files: &CertificateFiles) -> anyhow::Result<Self> {
        let read = |path: &Path| {
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self {
            certificate: read(&files.certificate)?,
            key: read(&files.key)?,
        })
    }

    fn digest(&self) -> [u8; 32] {
        Sha256::new()
            .chain_update(&self.certificate)
            .chain_update(&self.key)
            .finalize()
            .into()
    }

    /// The PEM reader's own errors are dropped, because they can quote the key.
    fn parse(&self, files: &CertificateFiles) -> anyhow::Result<Arc<CertifiedKey>> {
        let (certificate_path, key_path) = (files.certificate.display(), files.key.display());
        let chain = CertificateDer::pem_slice_iter(&self.certificate)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or_else(|| anyhow!("{certificate_path} is not a PEM certificate"))?;
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| anyhow!("{key_path} is not an unencrypted PEM private key"))?;
        pair(chain, key)
            .with_context(|| format!("{certificate_path} and {key_path} are not a usable pair"))
    }
}

fn pair(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> anyhow::Result<Arc<CertifiedKey>> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    Ok(Arc::new(CertifiedKey::from_der(chain, key, &provider)?))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Writes a new certificate for `localhost`, and its key.
    pub(crate) fn issue(directory: &Path) -> CertificateFiles {
        let made = rcgen::generate_simple_self_signed(vec!["localhost".to_owned()]).unwrap();
        let files = CertificateFiles {
            certificate: directory.join("tls.crt"),
            key: directory.join("tls.key"),
        };
        std::fs::write(&files.certificate, made.cert.pem()).unwrap();
        std::fs::write(&files.key, made.signing_key.serialize_pem()).unwrap();
        files
    }

    #[test]
    fn a_self_signed_certificate_is_usable_and_never_changes() {
        let mut certificate = Certificate::self_signed().unwrap();
        let first = certificate.current(Instant::now());
        assert!(Arc::ptr_eq(
            &first,
            &certificate.current(Instant::now() + CHECK_INTERVAL)
        ));
    }

    #[test]
    fn an_unreadable_file_is_named_at_start() {
        let directory = tempfile::tempdir().unwrap();
        let files = issue(directory.path());
        std::fs::write(&files.key, "not a key").unwrap();
        let error = Certificate::load(files).err().unwrap();
        assert!(error.to_string().contains("tls.key"), "{error}");
    }

    #[test]
    fn the_old_certificate_stays_until_a_matching_pair_is_in_place() {
        let directory = tempfile::tempdir().unwrap();
        let files = issue(directory.path());
        let mut certificate = Certificate::load(files.clone()).unwrap();
        let mut now = Instant::now();
        let first = certificate.current(now);
        let mut is_unchanged = || {
            now += CHECK_INTERVAL;
            Arc::ptr_eq(&first, &certificate.current(now))
        };
        assert!(is_unchanged());

        let old_key = std::fs::read(&files.key).unwrap();
        std::fs::remove_file(&files.key).unwrap();
        assert!(is_unchanged());

        issue(directory.path());
        std::fs::write(&files.key, old_key).unwrap();
        assert!(is_unchanged());

        issue(directory.path());
        assert!(!is_unchanged());
    }
}
