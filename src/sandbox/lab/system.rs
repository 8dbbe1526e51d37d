//! What the lab needs of this machine, and what to tell the user when it is missing.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::host::run;

/// Where Debian and Fedora keep FRR's daemons. An ordinary user's PATH often lacks `sbin` too.
const DIRECTORIES: [&str; 4] = ["/usr/lib/frr", "/usr/libexec/frr", "/usr/sbin", "/sbin"];

/// Each program, with the Debian package that has it.
const PROGRAMS: [(&str, &str); 11] = [
    ("zebra", "frr"),
    ("bgpd", "frr"),
    ("bfdd", "frr"),
    ("vtysh", "frr"),
    ("frr-reload.py", "frr-pythontools"),
    ("ip", "iproute2"),
    ("nft", "nftables"),
    ("ping", "iputils-ping"),
    ("mount", "mount"),
    ("unshare", "util-linux"),
    ("nsenter", "util-linux"),
];

pub(super) const NEW_USER_NAMESPACE: [&str; 2] = ["--user", "--map-root-user"];

/// A machine that can run the lab.
#[derive(Clone, Debug)]
pub struct System {
    /// The PATH of everything that runs in the lab.
    pub(super) path: OsString,
    /// Whether we may only make network namespaces inside a user namespace.
    pub(super) needs_user_namespace: bool,
}

impl System {
    /// Fails with the package or the setting that is needed.
    pub async fn check() -> Result<Self> {
        ensure!(
            cfg!(target_os = "linux"),
            "the packet lab needs Linux, for its network namespaces"
        );
        let own_path = std::env::var_os("PATH").unwrap_or_default();
        let directories = std::env::split_paths(&own_path).chain(DIRECTORIES.map(PathBuf::from));
        let mut system = Self {
            path: std::env::join_paths(directories)?,
            needs_user_namespace: false,
        };
        system.check_programs()?;

        if system.try_namespaces(&[]).await.is_err() {
            system.needs_user_namespace = true;
            if let Err(refusal) = system.try_namespaces(&NEW_USER_NAMESPACE).await {
                bail!(
                    "the packet lab needs root or user namespaces. {}\n{refusal:#}",
                    remedy(read_sysctl)
                );
            }
        }
        Ok(system)
    }

    pub(super) fn has(&self, program: &str) -> bool {
        std::env::split_paths(&self.path).any(|directory| directory.join(program).is_file())
    }

    pub(super) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", &self.path);
        command
    }

    fn check_programs(&self) -> Result<()> {
        let (programs, mut packages): (Vec<_>, Vec<_>) = PROGRAMS
            .into_iter()
            .filter(|(program, _)| !self.has(program))
            .unzip();
        packages.dedup();
        ensure!(
            programs.is_empty(),
            "the packet lab cannot find {}. On Debian or Ubuntu, run: sudo apt-get install {}",
            programs.join(", "),
            packages.join(" "),
        );
        Ok(())
    }

    async fn try_namespaces(&self, flags: &[&str]) -> Result<()> {
        let mut command = self.command("unshare");
        command
            .args(flags)
            .args(["--net", "--mount", "--", "ip", "link", "set", "lo", "up"]);
        run(command).await.map(drop)
    }
}

fn read_sysctl(name: &str) -> Option<String> {
    std::fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))).ok()
}

/// Names the setting that forbids user namespaces.
fn remedy(sysctl: impl Fn(&str) -> Option<String>) -> String {
    // Each with the value that forbids them, and one that allows them.
    const SETTINGS: [(&str, &str, &str); 3] = [
        ("user.max_user_namespaces", "0", "15000"),
        ("kernel.unprivileged_userns_clone", "0", "1"),
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ];
    let forbidding = SETTINGS
        .iter()
        .find(|(name, forbids, _)| sysctl(name).is_some_and(|value| value.trim() == *forbids));
    match forbidding {
        Some((name, _, allows)) => format!("To allow them, run: sudo sysctl {name}={allows}"),
        None => {
            "Check the sysctl user.max_user_namespaces. A container needs --privileged.".to_owned()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_programs_are_named_with_their_packages() {
        let directory = tempfile::tempdir().unwrap();
        for (program, _) in PROGRAMS
            .iter()
            .filter(|(_, package)| !package.starts_with("frr"))
        {
            std::fs::write(directory.path().join(program), "").unwrap();
        }
        let system = System {
            path: directory.path().into(),
            needs_user_namespace: false,
        };
        let message = system.check_programs().unwrap_err().to_string();
        assert!(
            message.contains("cannot find zebra, bgpd, bfdd, vtysh, frr-reload.py."),
            "{message}"
        );
        assert!(
            message.ends_with("apt-get install frr frr-pythontools"),
            "{message}"
        );
    }

    #[test]
    fn the_setting_that_forbids_user_namespaces_is_named() {
        let ubuntu = |name: &str| {
            Some(
                if name.starts_with("user.") {
                    "15000\n"
                } else {
                    "1\n"
                }
                .to_owned(),
            )
        };
        assert!(remedy(ubuntu).ends_with("sysctl kernel.apparmor_restrict_unprivileged_userns=0"));
        assert!(remedy(|_| None).contains("container"));
    }
}
