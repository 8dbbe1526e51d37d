//! A consistent copy of the journal, from this machine or from the leader's pod.

use std::{
    fs::File,
    io::{self, IsTerminal},
    path::Path,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use peerkeeper_actors::Reader;
use tempfile::NamedTempFile;

use crate::{
    cli::{history::JournalPath, live},
    connection::ClusterFlags,
};

const EXEC_DEADLINE: Duration = Duration::from_secs(120);

fn copy_local(journal: &Path) -> Result<File> {
    let copy = NamedTempFile::new()?;
    Reader::open(journal)?.copy_to(copy.path())?;
    Ok(copy.into_file())
}

/// `copy-journal`.
pub(in crate::cli) fn print_journal(journal: &Path) -> Result<()> {
    ensure!(
        !io::stdout().is_terminal(),
        "the journal is not text; redirect it to a file"
    );
    io::copy(&mut copy_local(journal)?, &mut io::stdout().lock())?;
    Ok(())
}

/// `leader` is the namespace and the name of the leader's pod.
pub(super) fn copy(
    flags: &ClusterFlags,
    journal: &JournalPath,
    leader: Option<(&str, &str)>,
) -> Result<File> {
    match (journal, leader) {
        (JournalPath::Default(_), Some((namespace, pod))) => {
            live::runtime()?.block_on(copy_from_pod(flags, namespace, pod))
        }
        _ => copy_local(journal.path()),
    }
}

async fn copy_from_pod(flags: &ClusterFlags, namespace: &str, pod: &str) -> Result<File> {
    let copy = tempfile::tempfile()?;
    let kubectl = tokio::process::Command::new("kubectl")
        .args(flags.for_kubectl())
        .args([
            "exec",
            "--namespace",
            namespace,
            pod,
            "--",
            "peerkeeper",
            "copy-journal",
        ])
        .stdin(Stdio::null())
        .stdout(copy.try_clone()?)
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot run kubectl to copy it from the pod {pod}"))?;
    let ended = tokio::time::timeout(EXEC_DEADLINE, kubectl.wait_with_output()).await;
    let ended = ended.context("kubectl exec did not end in time")??;
    if !ended.status.success() {
        bail!(
            "kubectl exec failed in the pod {pod}: {}",
            String::from_utf8_lossy(&ended.stderr).trim()
        );
    }
    Ok(copy)
}
