//! Child processes that cannot outlive their owner, and ports for them to listen on.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use super::wait::Wait;
use super::watchdog::Watchdog;

const TAIL_LINES: usize = 30;

/// A child whose output goes to a log file. It is killed when this is dropped, or when this process dies.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    _watchdog: Watchdog,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let program = PathBuf::from(command.get_program());
        let output = File::options()
            .create(true)
            .append(true)
            .open(log)
            .with_context(|| format!("cannot write {}", log.display()))?;
        let watchdog = Watchdog::for_processes()?;
        let child = command
            .process_group(watchdog.group().as_raw_nonzero().get())
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        let name = program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        Ok(Self {
            name,
            child,
            log: log.to_owned(),
            _watchdog: watchdog,
        })
    }

    /// Sets what errors call it, for a program that is started through another.
    pub(super) fn named(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// In MiB. `None` once it has ended, or on a system without `/proc`.
    pub fn resident_memory(&self) -> Option<f64> {
        self.memory("VmRSS:")
    }

    /// The most that [`Self::resident_memory`] has been.
    pub fn peak_memory(&self) -> Option<f64> {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let kibibytes = status.split_once(field)?.1.split_whitespace().next()?;
        Some(kibibytes.parse::<f64>().ok()? / 1024.0)
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            bail!("{} ended with {status}", self.name);
        }
        Ok(())
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once the child has been reaped, its ID may be somebody else's.
        self.ensure_running()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub async fn exit_within(&mut self, limit: Duration) -> Result<ExitStatus> {
        let wait = Wait::new(limit, &format!("{} exits", self.name));
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            wait.pause().await?;
        }
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.exit_within(Duration::from_secs(30)).await
    }

    pub fn kill(&mut self) {
        // Either call fails only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The end of the log under a heading, to go with an error.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        format!("The log of {} ends:\n{tail}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A loopback port that is free now. It lies below the range that the kernel hands to outgoing
/// connections, so that a server can stop and find its port still free when it starts again.
pub(super) fn free_port() -> Result<u16> {
    const FIRST: u16 = 16_384;
    const COUNT: u16 = 16_384;
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(..)));

    (0..COUNT)
        .map(|_| FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .context("no port is free on 127.0.0.1")
}
