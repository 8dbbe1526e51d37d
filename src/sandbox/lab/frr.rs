//! FRR's daemons on one host: starting them, configuring them and asking them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ipnet::IpNet;
use rustix::process::Signal;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::host::Host;
use super::system::System;
use crate::sandbox::bgp::{BfdState, BgpState, SessionStatus};
use crate::sandbox::lock;
use crate::sandbox::process::Process;
use crate::sandbox::wait::{PATIENCE, Wait};

/// How often the lab asks FRR how things stand.
pub(super) const POLL: Duration = Duration::from_millis(200);
const ANSWER_DEADLINE: Duration = Duration::from_secs(30);
const LONGEST_ANSWER: u64 = 64 << 20;

/// In the order in which they start. Only FRR 9 and later have mgmtd.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Daemon {
    Mgmtd,
    Zebra,
    Bfdd,
    Bgpd,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It only opens sessions, as frr-k8s does.
    Dials,
    Listens,
}

pub(super) struct Frr {
    daemons: Mutex<BTreeMap<Daemon, Process>>,
    host: Arc<Host>,
}

impl Frr {
    pub(super) async fn start(host: Arc<Host>, system: &System, role: Role) -> Result<Self> {
        let frr = Self {
            daemons: Mutex::default(),
            host,
        };
        for daemon in [Daemon::Mgmtd, Daemon::Zebra, Daemon::Bfdd, Daemon::Bgpd] {
            let name = daemon.to_string();
            if !system.has(&name) {
                continue;
            }
            let mut flags = vec!["--vty_port=0", "--log=stdout", "--limit-fds=1024"];
            if daemon == Daemon::Bgpd && role == Role::Dials {
                flags.push("--bgp_port=0");
            }
            lock(&frr.daemons).insert(daemon, frr.host.spawn(&name, &flags, &name)?);
            let wait = Wait::new(PATIENCE, &format!("{name} answers"));
            while frr.connect(daemon).await.is_err() {
                frr.ensure_running()?;
                wait.pause().await?;
            }
        }
        Ok(frr)
    }

    /// Adds these lines to the running configuration.
    pub(super) async fn configure(&self, lines: &[String]) -> Result<()> {
        self.host
            .run_on_file(
                "vtysh",
                &["--inputfile"],
                "/run/change.conf",
                &(lines.join("\n") + "\n"),
            )
            .await
    }

    /// Replaces the running configuration in the two steps that frr-k8s takes.
    pub(super) async fn reload(&self, config: &str) -> Result<()> {
        self.host
            .run_on_file(
                "frr-reload.py",
                &["--test", "--stdout"],
                "/run/wanted.conf",
                config,
            )
            .await?;
        self.host
            .run_on_file(
                "frr-reload.py",
                &["--reload", "--overwrite", "--stdout"],
                "/run/wanted.conf",
                config,
            )
            .await
    }

    /// Has bgpd close its sessions and exit.
    pub(super) fn stop_bgp(&self) -> Result<()> {
        lock(&self.daemons)
            .get_mut(&Daemon::Bgpd)
            .context("bgpd never started")?
            .signal(Signal::TERM)
    }

    /// Waits until zebra lists a new interface. It reads links and addresses on separate threads,
    /// and drops an address for good if it has not yet read the link.
    pub(super) async fn wait_for_interface(&self, name: &str) -> Result<()> {
        let wait = Wait::new(PATIENCE, &format!("zebra lists {name}"));
        loop {
            let interfaces: BTreeMap<String, IgnoredAny> = self
                .show(Daemon::Zebra, "show interface brief json")
                .await?;
            if interfaces.contains_key(name) {
                return Ok(());
            }
            wait.pause().await?;
        }
    }

    pub(super) async fn sessions(&self) -> Result<BTreeMap<IpAddr, SessionStatus>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Neighbor {
            bgp_state: BgpState,
            peer_bfd_info: Option<Bfd>,
        }
        #[derive(Deserialize)]
        struct Bfd {
            status: BfdState,
        }
        // Raw configuration can add neighbors that are named by an interface.
        let entries: BTreeMap<String, serde_json::Value> =
            self.show(Daemon::Bgpd, "show bgp neighbors json").await?;
        let mut sessions = BTreeMap::new();
        for (name, entry) in entries {
            let Ok(address) = name.parse() else { continue };
            let neighbor = Neighbor::deserialize(entry)?;
            let bfd = neighbor
                .peer_bfd_info
                .map_or(BfdState::NotConfigured, |bfd| bfd.status);
            sessions.insert(
                address,
                SessionStatus {
                    bgp: neighbor.bgp_state,
                    bfd,
                },
            );
        }
        Ok(sessions)
    }

    /// The IPv4 prefixes that each neighbor announces.
    pub(super) async fn received_prefixes(&self) -> Result<BTreeMap<IpAddr, BTreeSet<IpNet>>> {
        #[derive(Default, Deserialize)]
        struct Table {
            #[serde(default)]
            routes: BTreeMap<IpNet, Vec<Path>>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Path {
            peer_id: String,
        }
        let table: Table = self
            .show(Daemon::Bgpd, "show bgp ipv4 unicast json")
            .await?;
        let mut received: BTreeMap<IpAddr, BTreeSet<IpNet>> = BTreeMap::new();
        for (prefix, paths) in table.routes {
            for neighbor in paths.iter().filter_map(|path| path.peer_id.parse().ok()) {
                received.entry(neighbor).or_default().insert(prefix);
            }
        }
        Ok(received)
    }

    /// The next hop of each BGP route that is in the kernel's table.
    pub(super) async fn installed_routes(&self) -> Result<BTreeMap<IpNet, Ipv4Addr>> {
        #[derive(Deserialize)]
        struct Route {
            #[serde(default)]
            installed: bool,
            nexthops: Vec<NextHop>,
        }
        #[derive(Deserialize)]
        struct NextHop {
            ip: Option<Ipv4Addr>,
        }
        let table: BTreeMap<IpNet, Vec<Route>> =
            self.show(Daemon::Zebra, "show ip route bgp json").await?;
        let next_hop = |routes: &[Route]| {
            routes
                .iter()
                .find(|route| route.installed)?
                .nexthops
                .first()?
                .ip
        };
        Ok(table
            .iter()
            .filter_map(|(prefix, routes)| Some((*prefix, next_hop(routes)?)))
            .collect())
    }

    /// Asks on the daemon's own socket, which costs far less than starting vtysh.
    async fn show<T: DeserializeOwned + Default>(
        &self,
        daemon: Daemon,
        command: &str,
    ) -> Result<T> {
        let asking = async {
            let mut socket = self.connect(daemon).await?;
            socket.write_all(format!("{command}\0").as_bytes()).await?;
            let mut answer = Vec::new();
            BufReader::new(socket.take(LONGEST_ANSWER))
                .read_until(0, &mut answer)
                .await?;
            anyhow::Ok(answer)
        };
        let answer = tokio::time::timeout(ANSWER_DEADLINE, asking).await;
        self.ensure_running()?;
        let mut answer = answer.with_context(|| format!("{daemon} does not answer"))??;
        answer.pop();
        // With nothing to show, some commands print nothing at all.
        if answer.trim_ascii().is_empty() {
            return Ok(T::default());
        }
        serde_json::from_slice(&answer)
            .with_context(|| format!("`{command}` gave: {}", String::from_utf8_lossy(&answer)))
    }

    async fn connect(&self, daemon: Daemon) -> std::io::Result<UnixStream> {
        UnixStream::connect(self.host.file(&format!("/run/frr/{daemon}.vty"))).await
    }

    fn ensure_running(&self) -> Result<()> {
        for process in lock(&self.daemons).values_mut() {
            process
                .ensure_running()
                .map_err(|error| anyhow!("{error}. {}", process.log_tail()))?;
        }
        Ok(())
    }
}
