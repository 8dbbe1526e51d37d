//! Reads a kubeconfig as kubectl does. kube's own loader refuses a `KUBECONFIG` list with a missing
//! file, and a `NO_PROXY` with an empty entry.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use kube::config::{ExecAuthCluster, Kubeconfig};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{proxy, variable};

pub(super) fn load(file: Option<&Path>, context: Option<&str>) -> Result<kube::Config> {
    let kubeconfig = match (file, variable("KUBECONFIG")) {
        (Some(file), _) => Kubeconfig::read_from(file).map_err(first_line_only)?,
        (None, Some(list)) => read_list(&list)?,
        (None, None) => Kubeconfig::read().map_err(first_line_only)?,
    };
    config_of(kubeconfig, context)
}

fn read_list(list: &str) -> Result<Kubeconfig> {
    let files: Vec<PathBuf> = std::env::split_paths(list)
        .filter(|file| file.exists())
        .collect();
    ensure!(!files.is_empty(), "no file of KUBECONFIG exists: {list}");
    let mut merged = Kubeconfig::default();
    for file in files {
        let next = Kubeconfig::read_from(file).map_err(first_line_only)?;
        merged = merged.merge(next)?;
    }
    Ok(merged)
}

/// The YAML parser quotes the lines around an error, and in a kubeconfig those may contain tokens.
fn first_line_only(error: impl ToString) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

fn config_of(file: Kubeconfig, context: Option<&str>) -> Result<kube::Config> {
    let name = context
        .or(file.current_context.as_deref())
        .context("it has no current context")?;
    let context = file
        .contexts
        .into_iter()
        .find(|context| context.name == name);
    let context = context
        .and_then(|named| named.context)
        .with_context(|| format!("it has no context {name:?}"))?;
    let cluster = file
        .clusters
        .into_iter()
        .find(|cluster| cluster.name == context.cluster);
    let cluster = cluster
        .and_then(|named| named.cluster)
        .with_context(|| format!("it has no cluster {:?}", context.cluster))?;
    let user = file
        .auth_infos
        .into_iter()
        .find(|user| Some(&user.name) == context.user.as_ref());

    // This also loads the certificate authority, from a file or from base64.
    let cluster = ExecAuthCluster::try_from(&cluster)?;
    let server = cluster
        .server
        .as_ref()
        .context("its cluster has no server")?;
    let mut config = kube::Config::new(server.parse().context("its server is no URL")?);
    if let Some(bundle) = &cluster.certificate_authority_data {
        let certificates =
            CertificateDer::pem_slice_iter(bundle).map(|found| found.map(|der| der.to_vec()));
        config.root_cert = Some(
            certificates
                .collect::<Result<_, _>>()
                .context("its certificate authority is no PEM")?,
        );
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    let explicit_proxy = cluster.proxy_url.clone().filter(|url| !url.is_empty());
    if let Some(url) = explicit_proxy.or_else(|| proxy::from_environment(&config.cluster_url)) {
        config.proxy_url = Some(url.parse().context("the proxy is no URL")?);
    }
    config.auth_info = user.and_then(|named| named.auth_info).unwrap_or_default();
    if let Some(exec) = config
        .auth_info
        .exec
        .as_mut()
        .filter(|exec| exec.provide_cluster_info)
    {
        exec.cluster = Some(cluster);
    }
    Ok(config)
}
