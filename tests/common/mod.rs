//! `peerkeeper sandbox` as a user runs it, for the tests with packets and for those without.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use peerkeeper::sandbox::{Process, until, within};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_peerkeeper");
/// The first run on a machine fetches the servers.
const LIMIT: Duration = Duration::from_secs(20 * 60);

pub struct Sandbox {
    pub process: Process,
    /// Its TMPDIR and its working directory.
    scratch: TempDir,
    _output: TempDir,
}

/// A process ID and a start time, which together are never used again.
type ProcessIdentity = (u32, String);

impl Sandbox {
    /// `wrapper` is a command to run it under, or empty. It inherits the environment, to find the
    /// servers, and gives its operator one of its own.
    pub fn start(wrapper: &[&str], flags: &[&str]) -> Result<Self> {
        let (scratch, output) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let words = [wrapper, &[BINARY, "sandbox"], flags].concat();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(scratch.path())
            .env("TMPDIR", scratch.path())
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let process = Process::spawn(&mut command, &output.path().join("shown"))?;
        Ok(Self {
            process,
            scratch,
            _output: output,
        })
    }

    pub async fn await_output(&mut self, cue: &str) -> Result<()> {
        within(LIMIT, &format!("it prints {cue:?}"), async || {
            self.process.log().contains(cue) || self.process.ensure_running().is_err()
        })
        .await?;
        ensure!(
            self.process.log().contains(cue),
            "it never printed {cue:?}:\n{}",
            self.process.log()
        );
        Ok(())
    }

    /// Waits until it ends by itself, checks that it left nothing, and returns what it printed.
    pub async fn finish(mut self, last_step: &str) -> Result<String> {
        self.await_output(last_step).await?;
        let descendants = self.descendants();
        let status = self.process.exit_within(LIMIT).await?;
        ensure!(
            status.success(),
            "it ended with {status}:\n{}",
            self.process.log()
        );
        self.await_cleanup(&descendants).await?;
        Ok(self.process.log())
    }

    /// Sends it a signal, and checks that it leaves nothing.
    pub async fn stop(
        mut self,
        signal: rustix::process::Signal,
    ) -> Result<std::process::ExitStatus> {
        let descendants = self.descendants();
        ensure!(
            descendants.len() >= 2 || !cfg!(target_os = "linux"),
            "it has started nothing"
        );
        self.process.signal(signal)?;
        let status = self.process.exit_within(LIMIT).await?;
        self.await_cleanup(&descendants).await?;
        Ok(status)
    }

    /// Runs a line in a shell that has sourced the env file. The error holds what it printed.
    pub async fn shell(&self, line: &str) -> Result<String> {
        let shown = self.process.log();
        let source = shown
            .lines()
            .find(|line| line.starts_with("  . "))
            .context("it names no env file")?;
        let mut shell = tokio::process::Command::new("sh");
        shell
            .args(["-c", &format!("{source} && {line}")])
            .kill_on_drop(true);
        let output = tokio::time::timeout(Duration::from_secs(90), shell.output()).await??;
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "{printed}");
        Ok(printed)
    }

    async fn await_cleanup(&self, descendants: &[ProcessIdentity]) -> Result<()> {
        until("its processes are gone", async || {
            let running = running_processes();
            descendants
                .iter()
                .all(|process| !running.contains_key(process))
        })
        .await?;
        ensure!(
            fs::read_dir(self.scratch.path())?.count() == 0,
            "files are left"
        );
        Ok(())
    }

    fn descendants(&self) -> Vec<ProcessIdentity> {
        let running = running_processes();
        let mut found = Vec::new();
        let mut parents = vec![self.process.id()];
        while let Some(parent) = parents.pop() {
            for (child, _) in running.iter().filter(|(_, of)| **of == parent) {
                parents.push(child.0);
                found.push(child.clone());
            }
        }
        found
    }
}

/// Each with the ID of its parent. Zombies have ended, and do not count.
fn running_processes() -> BTreeMap<ProcessIdentity, u32> {
    let read = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (state, parent, started) = (fields[0], fields[1].parse().ok()?, fields[19]);
        (state != "Z").then(|| ((id, started.to_owned()), parent))
    };
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(read)
        .collect()
}
