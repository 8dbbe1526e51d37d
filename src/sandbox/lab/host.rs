//! One host of the lab: a network namespace and a mount namespace, which a sleeping process keeps open.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::system::{NEW_USER_NAMESPACE, System};
use crate::sandbox::process::Process;
use crate::sandbox::wait::{PATIENCE, Wait};

/// Runs in the new namespaces, and prints [`READY`] when they are set up.
const BOOT_SCRIPT: &str = include_str!("boot.sh");
const READY: &str = "the host is ready";
/// FRR's reload script takes many seconds on a busy machine.
const COMMAND_DEADLINE: Duration = Duration::from_secs(60);

/// What it takes to run a command on a host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entrance {
    holder: u32,
    in_user_namespace: bool,
    path: OsString,
}

impl Entrance {
    /// A command that runs as the host's root.
    pub fn command(&self, program: impl Into<OsString>) -> Command {
        let mut command = self.nsenter(&["--net", "--mount"]);
        // vtysh would page its output, and keep its history in the user's own home.
        command
            .arg(program.into())
            .env("HOME", "/run")
            .env("VTYSH_PAGER", "cat");
        command
    }

    /// Runs a command on the host to its end, and returns its output.
    pub async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = self.command(program);
        command.args(arguments);
        run(command)
            .await
            .with_context(|| format!("`{program} {}` failed", arguments.join(" ")))
    }

    fn nsenter(&self, namespaces: &[&str]) -> Command {
        let mut command = Command::new("nsenter");
        command
            .env_clear()
            .env("PATH", &self.path)
            .arg(format!("--target={}", self.holder));
        if self.in_user_namespace {
            command.args(["--user", "--preserve-credentials"]);
        }
        command.args(namespaces).arg("--");
        command
    }
}

pub(super) struct Host {
    pub(super) entrance: Entrance,
    // It is not reaped before it is dropped, so its ID cannot come to name a process outside the lab.
    _holder: Process,
    _boot_log: File,
}

impl Host {
    /// The first host of a lab. Without root, it also holds the user namespace that the others join.
    pub(super) async fn first(system: &System) -> Result<Self> {
        let mut command = system.command("unshare");
        if system.needs_user_namespace {
            command.args(NEW_USER_NAMESPACE);
        }
        Self::boot(system, command).await
    }

    pub(super) async fn beside(first: &Self, system: &System) -> Result<Self> {
        if !system.needs_user_namespace {
            return Self::first(system).await;
        }
        let mut command = first.entrance.nsenter(&[]);
        command.arg("unshare");
        Self::boot(system, command).await
    }

    async fn boot(system: &System, mut unshare: Command) -> Result<Self> {
        unshare.args([
            "--net",
            "--mount",
            "--propagation=private",
            "--",
            "/bin/sh",
            "-eu",
            "-c",
            BOOT_SCRIPT,
            "boot",
        ]);
        let boot_log = tempfile::tempfile()?;
        let log_path = format!("/proc/self/fd/{}", boot_log.as_raw_fd());
        let mut holder = Process::spawn(unshare.arg(READY), Path::new(&log_path))?;

        // Until it says so, the process may still be in our own namespaces, where nothing must be changed.
        let wait = Wait::new(PATIENCE, "a network namespace is ready");
        while !holder.log().contains(READY) {
            holder
                .ensure_running()
                .map_err(|error| anyhow!("{error}: {}", holder.log().trim_end()))?;
            wait.pause().await?;
        }
        let entrance = Entrance {
            holder: holder.id(),
            in_user_namespace: system.needs_user_namespace,
            path: system.path.clone(),
        };
        Ok(Self {
            entrance,
            _holder: holder,
            _boot_log: boot_log,
        })
    }

    /// What `ip` calls this host's network namespace.
    pub(super) fn namespace(&self) -> u32 {
        self.entrance.holder
    }

    /// Where we can reach one of the host's files. `path` is absolute.
    pub(super) fn file(&self, path: &str) -> PathBuf {
        PathBuf::from(format!("/proc/{}/root{path}", self.entrance.holder))
    }

    /// Starts a program that keeps running, with its output in the host's `/var/log`.
    pub(super) fn spawn(&self, program: &str, arguments: &[&str], log: &str) -> Result<Process> {
        let mut command = self.entrance.command(program);
        let process = Process::spawn(
            command.args(arguments),
            &self.file(&format!("/var/log/{log}.log")),
        )?;
        Ok(process.named(program))
    }

    /// Runs `ip` once for each line.
    pub(super) async fn ip(&self, lines: &[String]) -> Result<()> {
        let mut command = self.entrance.command("/bin/sh");
        command
            .args(["-c", r#"printf '%s\n' "$@" | ip -batch -"#, "ip"])
            .args(lines);
        run(command)
            .await
            .with_context(|| format!("ip failed on: {}", lines.join("; ")))?;
        Ok(())
    }

    /// Writes a file on the host, and runs a command with its path as the last argument.
    pub(super) async fn run_on_file(
        &self,
        program: &str,
        flags: &[&str],
        path: &str,
        content: &str,
    ) -> Result<()> {
        fs::write(self.file(path), content).with_context(|| format!("cannot write {path}"))?;
        self.entrance
            .run(program, &[flags, &[path]].concat())
            .await
            .map(drop)
    }
}

/// Returns the standard output, or fails with all that the command printed.
pub(super) async fn run(command: Command) -> Result<String> {
    let mut command = tokio::process::Command::from(command);
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(COMMAND_DEADLINE, running)
        .await
        .context("it did not end in time")??;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "{}",
        format!("{stdout}{}", String::from_utf8_lossy(&output.stderr)).trim()
    );
    Ok(stdout)
}
