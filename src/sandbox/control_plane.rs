//! A real etcd and kube-apiserver on loopback. No controller manager, scheduler or kubelet runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::assets;
use super::audit::{self, Request};
use super::paths::NAMESPACES;
use super::process::{Process, free_port};
use super::rest::Rest;
use super::wait::{PATIENCE, Wait};
use super::watchdog::Watchdog;
use super::web::Identity;

const START_ATTEMPTS: usize = 3;

/// Dropping it kills both servers and removes their files.
pub struct ControlPlane {
    // Fields drop in this order: the servers die before their directory goes.
    api_server: Option<Process>,
    etcd: Option<Process>,
    home: TempDir,
    _home_watchdog: Watchdog,
    assets: PathBuf,
    port: u16,
    etcd_port: u16,
    etcd_peer_port: u16,
    guest_token: String,
    rest: Rest,
}

/// A copy of etcd's data.
pub struct Backup(TempDir);

impl ControlPlane {
    pub async fn start() -> Result<Self> {
        Self::start_from(&assets::locate().await?).await
    }

    pub(super) async fn start_from(assets: &Path) -> Result<Self> {
        let mut attempt = 1;
        loop {
            let mut plane = Self::prepare(assets).await?;
            match plane.start_servers().await {
                Ok(()) => return Ok(plane),
                // Another process took a port between our choosing it and the server binding it.
                Err(error)
                    if attempt < START_ATTEMPTS
                        && error.to_string().contains("address already in use") =>
                {
                    attempt += 1;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The administrator's client. Its requests are not audited.
    pub fn client(&self) -> Client {
        self.rest.client()
    }

    /// The administrator's client, for plain JSON.
    pub fn rest(&self) -> Rest {
        self.rest.clone()
    }

    /// A private directory that goes when the control plane does.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// The directory of the servers' binaries, and usually of kubectl.
    pub fn assets(&self) -> &Path {
        &self.assets
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.home().join("admin.kubeconfig")
    }

    /// A kubeconfig for a cluster administrator of that name, whose requests are audited.
    ///
    /// # Panics
    /// If the control plane's own directory cannot be written.
    pub fn kubeconfig_for(&self, user: &str) -> PathBuf {
        // The API server reads its tokens only once, so one token impersonates every such user.
        let login = json!({"token": self.guest_token, "as": user, "as-groups": ["system:masters"]});
        write_kubeconfig(self.home(), &format!("user-{user}"), self.port, &login)
            .expect("the control plane's directory is writable")
    }

    /// A kubeconfig that presents a token to a port of 127.0.0.1: [`Self::port`], or a proxy's.
    pub fn kubeconfig_with_token(&self, name: &str, port: u16, token: &str) -> Result<PathBuf> {
        write_kubeconfig(self.home(), name, port, &json!({"token": token}))
    }

    pub async fn service_account_token(&self, namespace: &str, name: &str) -> Result<String> {
        let path = format!("{NAMESPACES}/{namespace}/serviceaccounts/{name}/token");
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let reply = self.rest.post(&path, &request).await?;
        let token = reply["status"]["token"]
            .as_str()
            .context("the TokenRequest gave no token")?;
        Ok(token.to_owned())
    }

    /// Installs or updates the CRDs, and waits until they are served.
    pub async fn install_crds(&self, crds: Vec<CustomResourceDefinition>) -> Result<()> {
        let manifests: Vec<Value> = serde_json::from_value(serde_json::to_value(crds)?)?;
        self.rest.install_crds(&manifests).await
    }

    /// Every request for a resource so far, oldest first, except the administrator's.
    pub fn requests(&self) -> Vec<Request> {
        audit::read(&self.home().join("audit.log"))
    }

    /// Kills the API server, and leaves etcd running.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Starts the API server on the port that it had, and waits until it is ready.
    pub async fn start_api_server(&mut self) -> Result<()> {
        self.stop_api_server();
        let log = self.home().join("kube-apiserver.log");
        self.api_server = Some(Process::spawn(&mut self.api_server_command(), &log)?);
        let wait = Wait::new(PATIENCE, "kube-apiserver is ready");
        loop {
            let ready = self.rest.read("/readyz").await.is_ok()
                && self.rest.read("/api/v1/namespaces/default").await.is_ok();
            let waited = if ready { Ok(()) } else { wait.pause().await };
            if let Some(etcd) = &mut self.etcd {
                etcd.ensure_running()
                    .map_err(|error| with_log(&error, etcd))?;
            }
            if let Some(server) = &mut self.api_server {
                let alive = server.ensure_running();
                alive
                    .and(waited)
                    .map_err(|error| with_log(&error, server))?;
            }
            if ready {
                return Ok(());
            }
        }
    }

    /// Stops both servers, copies etcd's data, and starts them again.
    pub async fn back_up(&mut self) -> Result<Backup> {
        self.stop_servers().await?;
        let copy = tempfile::tempdir_in(self.home())?;
        copy_tree(&self.etcd_data(), copy.path())?;
        self.start_servers().await?;
        Ok(Backup(copy))
    }

    /// Takes the cluster back to a backup, resource versions included.
    pub async fn restore(&mut self, backup: &Backup) -> Result<()> {
        self.stop_servers().await?;
        fs::remove_dir_all(self.etcd_data())?;
        copy_tree(backup.0.path(), &self.etcd_data())?;
        self.start_servers().await
    }

    async fn prepare(assets: &Path) -> Result<Self> {
        let home = tempfile::Builder::new()
            .prefix("peerkeeper-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot create a temporary directory; check TMPDIR")?;
        let home_watchdog = Watchdog::for_directory(home.path())?;
        let serving = Identity::generate()?;
        let signing = rcgen::KeyPair::generate()?;
        let (admin_token, guest_token) = (new_token()?, new_token()?);
        let tokens =
            format!("{admin_token},admin,1,system:masters\n{guest_token},guest,2,system:masters\n");
        for (name, content) in [
            ("tls.crt", serving.certificate_pem),
            ("tls.key", serving.key_pem),
            ("accounts.key", signing.serialize_pem()),
            ("accounts.pub", signing.public_key_pem()),
            ("tokens.csv", tokens),
            ("audit.yaml", audit::POLICY.to_owned()),
        ] {
            fs::write(home.path().join(name), content)?;
        }
        let port = free_port()?;
        let admin = write_kubeconfig(home.path(), "admin", port, &json!({"token": admin_token}))?;
        let rest = Rest::new(connect(&admin).await?);
        Ok(Self {
            api_server: None,
            etcd: None,
            home,
            _home_watchdog: home_watchdog,
            assets: assets.to_owned(),
            port,
            etcd_port: free_port()?,
            etcd_peer_port: free_port()?,
            guest_token,
            rest,
        })
    }

    async fn start_servers(&mut self) -> Result<()> {
        let log = self.home().join("etcd.log");
        self.etcd = Some(Process::spawn(&mut self.etcd_command(), &log)?);
        self.start_api_server().await
    }

    async fn stop_servers(&mut self) -> Result<()> {
        self.stop_api_server();
        if let Some(mut etcd) = self.etcd.take() {
            etcd.terminate().await?;
        }
        Ok(())
    }

    fn etcd_data(&self) -> PathBuf {
        self.home().join("etcd")
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.assets.join(program));
        command.env_clear().current_dir(self.home());
        command
    }

    fn etcd_command(&self) -> Command {
        let clients = format!("http://127.0.0.1:{}", self.etcd_port);
        let peers = format!("http://127.0.0.1:{}", self.etcd_peer_port);
        let mut command = self.command("etcd");
        command
            // Without this, etcd 3.4 refuses to start on Arm.
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .args(["--data-dir=etcd", "--unsafe-no-fsync"])
            .arg(format!("--listen-client-urls={clients}"))
            .arg(format!("--advertise-client-urls={clients}"))
            .arg(format!("--listen-peer-urls={peers}"))
            .arg(format!("--initial-advertise-peer-urls={peers}"))
            .arg(format!("--initial-cluster=default={peers}"));
        command
    }

    fn api_server_command(&self) -> Command {
        let mut command = self.command("kube-apiserver");
        command
            .arg(format!(
                "--etcd-servers=http://127.0.0.1:{}",
                self.etcd_port
            ))
            .arg(format!("--secure-port={}", self.port))
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=172.30.0.0/16",
                "--tls-cert-file=tls.crt",
                "--tls-private-key-file=tls.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://localhost",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                // Nothing here would create the default account that pods need.
                "--disable-admission-plugins=ServiceAccount",
                // On in OpenShift, where it asks for rights that plain Kubernetes does not.
                "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
                "--event-ttl=5m",
                "--audit-policy-file=audit.yaml",
                "--audit-log-path=audit.log",
                "--audit-log-maxsize=512",
                "--audit-log-maxbackup=1",
            ]);
        command
    }
}

/// A client for a kubeconfig of the sandbox's. It ignores proxy variables.
pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(Client::try_from(config)?)
}

fn write_kubeconfig(home: &Path, name: &str, port: u16, login: &Value) -> Result<PathBuf> {
    let cluster = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority": home.join("tls.crt").display().to_string(),
    });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": login}],
    });
    let path = home.join(format!("{name}.kubeconfig"));
    fs::write(&path, format!("{kubeconfig:#}"))?;
    Ok(path)
}

/// Other users of this machine can reach the port, so the tokens must not be guessable.
pub(super) fn new_token() -> Result<String> {
    let mut bytes = [0_u8; 16];
    rustls::crypto::aws_lc_rs::default_provider()
        .secure_random
        .fill(&mut bytes)
        .map_err(|_| anyhow!("the system has no random numbers to give"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

fn with_log(error: &anyhow::Error, server: &Process) -> anyhow::Error {
    anyhow!("{error:#}. {}", server.log_tail())
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
