//! `peerkeeper sandbox` itself, which is the first thing that a newcomer runs.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use peerkeeper::sandbox::{Process, within};
use tempfile::TempDir;

use crate::support::{BINARY, slot};

/// The first run on a machine fetches the servers.
const LIMIT: Duration = Duration::from_secs(20 * 60);

#[tokio::test(flavor = "multi_thread")]
async fn once_shows_both_repairs_and_leaves_nothing() -> Result<()> {
    let _slot = slot().await?;
    let mut sandbox = Sandbox::start(&["--once"])?;
    let status = sandbox.process.exit_within(LIMIT).await?;
    let shown = sandbox.process.log();
    assert!(status.success(), "it ended with {status}:\n{shown}");
    for part in ["router-b2 is peered", "is replaced", "$ peerkeeper status", "$ peerkeeper history"] {
        assert!(shown.contains(part), "{part:?} is not in:\n{shown}");
    }
    sandbox.assert_nothing_is_left()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_leaves_nothing_whether_it_comes_early_or_late() -> Result<()> {
    let _slot = slot().await?;
    for cue in ["a real etcd and kube-apiserver", "Ctrl-C"] {
        let mut sandbox = Sandbox::start(&[])?;
        within(LIMIT, &format!("it prints {cue:?}"), async || {
            sandbox.process.log().contains(cue) || sandbox.process.ensure_running().is_err()
        })
        .await?;
        assert!(sandbox.process.ensure_running().is_ok(), "{}", sandbox.process.log());
        assert!(sandbox.children() >= 2 || !Path::new("/proc").exists());

        let status = sandbox.process.terminate().await?;
        assert!(status.success(), "it ended with {status}:\n{}", sandbox.process.log());
        sandbox.assert_nothing_is_left()?;
    }
    Ok(())
}

struct Sandbox {
    process: Process,
    /// Its TMPDIR and its working directory.
    scratch: TempDir,
    _output: TempDir,
}

impl Sandbox {
    /// It inherits the environment, to find the servers. It gives its operator one of its own.
    fn start(flags: &[&str]) -> Result<Self> {
        let (scratch, output) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let mut command = Command::new(BINARY);
        command
            .arg("sandbox")
            .args(flags)
            .current_dir(scratch.path())
            .env("TMPDIR", scratch.path())
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let process = Process::spawn(&mut command, &output.path().join("shown"))?;
        Ok(Self { process, scratch, _output: output })
    }

    /// Each of its children logs into the scratch directory, which tells them from any other process.
    fn children(&self) -> usize {
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        processes
            .filter_map(|process| fs::read_link(process.path().join("fd/1")).ok())
            .filter(|log| log.starts_with(self.scratch.path()))
            .count()
    }

    fn assert_nothing_is_left(&self) -> Result<()> {
        assert_eq!(self.children(), 0, "processes are left");
        assert_eq!(fs::read_dir(self.scratch.path())?.count(), 0, "files are left");
        Ok(())
    }
}

impl Drop for Sandbox {
    /// After a failed test it gets the chance to end its children, which SIGKILL would orphan.
    fn drop(&mut self) {
        if self.process.signal(rustix::process::Signal::TERM).is_ok() {
            for _ in 0..100 {
                if self.process.ensure_running().is_err() {
                    break;
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }
}
