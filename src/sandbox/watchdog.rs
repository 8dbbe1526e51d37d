//! Cleaning up after a process that is killed, and so runs no destructor.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};

/// A shell that reads from a pipe to this process. The kernel closes the pipe when this process
/// ends for any reason, and the shell then runs its script.
///
/// It leads a process group of its own, so a signal to our group does not reach it. Dropping it
/// kills that group, and the script does not run.
pub(super) struct Watchdog(Child);

impl Watchdog {
    /// Kills whatever has joined [`Self::group`].
    pub(super) fn for_processes() -> Result<Self> {
        Self::start("kill -s KILL 0", &[])
    }

    /// Removes a directory. It first gives the other watchdogs a second to stop those who write there.
    pub(super) fn for_directory(directory: &Path) -> Result<Self> {
        Self::start(r#"sleep 1; rm -rf -- "$1""#, &[directory.as_os_str()])
    }

    fn start(script: &str, arguments: &[&OsStr]) -> Result<Self> {
        let shell = Command::new("/bin/sh")
            .args([
                "-c",
                &format!("read -r line; {script}"),
                "peerkeeper-watchdog",
            ])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot run /bin/sh")?;
        Ok(Self(shell))
    }

    pub(super) fn group(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // The shell has not been reaped, so its ID is still ours. Either call fails only if it is gone.
        let _ = kill_process_group(self.group(), Signal::KILL);
        let _ = self.0.wait();
    }
}
