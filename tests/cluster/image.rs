//! The image in a container, run as the bundle's Deployment would run it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use peerkeeper::sandbox::json::{items, text};
use peerkeeper::sandbox::web::{self, Identity};
use peerkeeper::sandbox::{Launch, Process, until};
use peerkeeper_protocol::ApiVersion;
use serde_json::Value;

use crate::support::{Rig, repository};

/// OpenShift picks a number from the namespace's range, and always the group 0.
const USER: &str = "1000680000:0";
const ACCOUNT_FILES: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const CSV: &str = "deploy/olm/bundle/manifests/peerkeeper.clusterserviceversion.yaml";

/// podman with a store of its own. Dropping it removes the container.
struct Podman(PathBuf);

impl Podman {
    fn command(&self) -> Command {
        let mut command = Command::new("podman");
        command
            .arg(format!("--root={}/store", self.0.display()))
            .arg(format!("--runroot={}/run", self.0.display()))
            .args(["--storage-driver=vfs", "--cgroup-manager=cgroupfs"])
            .args(["--events-backend=none", "--runtime=runc"]);
        command
    }

    async fn run(&self, arguments: &[&str]) -> Result<String> {
        let mut command = tokio::process::Command::from(self.command());
        let output = command.args(arguments).kill_on_drop(true).output();
        let output = tokio::time::timeout(Duration::from_secs(120), output).await??;
        ensure!(output.status.success(), "podman {arguments:?}: {output:?}");
        Ok(String::from_utf8(output.stdout)?)
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        let _ = self
            .command()
            .args(["rm", "--force", "--time=0", "manager"])
            .output();
    }
}

/// The Deployment's container, with the sandbox's endpoints, ports and volumes.
fn container_flags(rig: &Rig, launch: &Launch, serving: &Identity) -> Result<Vec<String>> {
    let csv: Value = serde_saphyr::from_str(&fs::read_to_string(repository(CSV))?)
        .map_err(|error| anyhow!("{error}"))?;
    let pod = &csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let mut flags = vec![format!("--entrypoint={}", container["command"])];

    let mut variables = launch.env.clone();
    variables.retain(|name, _| name.starts_with("AWS_") || name.starts_with("POD_"));
    for variable in items(&container["env"]) {
        if let Some(value) = variable["value"].as_str() {
            variables.insert(text(&variable["name"]).into(), value.into());
        }
    }
    let address = |port: u16| format!("127.0.0.1:{port}");
    for (name, value) in [
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1".into()),
        ("KUBERNETES_SERVICE_PORT", rig.plane.port().to_string()),
        (
            "PEERKEEPER_METRICS_BIND_ADDRESS",
            address(launch.metrics_port),
        ),
        (
            "PEERKEEPER_HEALTH_PROBE_BIND_ADDRESS",
            address(launch.probe_port),
        ),
        ("PEERKEEPER_RESYNC_INTERVAL", "1s".into()),
    ] {
        variables.insert(name.into(), value);
    }
    flags.extend(
        variables
            .iter()
            .map(|(name, value)| format!("--env={name}={value}")),
    );

    let authority = fs::read_to_string(rig.plane.home().join("tls.crt"))?;
    let mut mount = |name: &str, path: &str, is_read_only: bool| -> Result<()> {
        let directory = rig.plane.home().join(format!("volume-{name}"));
        fs::create_dir(&directory)?;
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777))?;
        let files: &[(&str, &str)] = match name {
            "metrics-cert" => &[
                ("tls.crt", &serving.certificate_pem),
                ("tls.key", &serving.key_pem),
            ],
            "account" => &[
                ("token", &rig.token),
                ("ca.crt", &authority),
                ("namespace", &launch.env["POD_NAMESPACE"]),
            ],
            _ => &[],
        };
        for (file, content) in files {
            fs::write(directory.join(file), content)?;
        }
        let mode = if is_read_only { "ro" } else { "rw" };
        flags.push(format!("--volume={}:{path}:{mode}", directory.display()));
        Ok(())
    };
    mount("account", ACCOUNT_FILES, true)?;
    for volume in items(&container["volumeMounts"]) {
        mount(
            text(&volume["name"]),
            text(&volume["mountPath"]),
            volume["readOnly"] == true,
        )?;
    }
    Ok(flags)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root, podman, and an archive from packaging/image in IMAGE_ARCHIVE"]
async fn the_image_works_under_any_user_with_a_read_only_root_and_the_shipped_rights() -> Result<()>
{
    let archive = std::env::var("IMAGE_ARCHIVE").context("IMAGE_ARCHIVE")?;
    let archive = format!(
        "oci-archive:{}",
        repository("").join(Path::new(&archive)).display()
    );
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let podman = Podman(rig.plane.home().join("podman"));
    let image = podman.run(&["pull", "--quiet", &archive]).await?;
    let (launch, serving) = (rig.launch("operator")?, Identity::generate()?);

    let mut command = podman.command();
    command
        .args(["run", "--name=manager", "--pull=never", "--user", USER])
        .args(["--read-only", "--read-only-tmpfs=false", "--passwd=false"])
        .args(["--cap-drop=ALL", "--security-opt=no-new-privileges"])
        // The host's network, because the API server and EC2 are on its loopback.
        .args(["--network=host", "--http-proxy=false"])
        // podman's defaults are more than some machines grant.
        .args(["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"])
        .args(container_flags(&rig, &launch, &serving)?)
        .arg(image.trim());
    let mut container = Process::spawn(&mut command, &launch.log)?;

    until("the container starts or fails", async || {
        container.ensure_running().is_err() || container.log().contains("starting")
    })
    .await?;
    container.ensure_running()?;

    rig.apply_example().await?;
    rig.await_ready().await?;
    until(
        "the probe passes, and the metrics ask for a token",
        async || {
            let probe = web::get(launch.probe_port, "/readyz", None, None).await;
            let scrape = web::get(launch.metrics_port, "/metrics", Some(&serving), None).await;
            probe.is_ok_and(|reply| reply.code == 200)
                && scrape.is_ok_and(|reply| reply.code == 401)
        },
    )
    .await?;
    let history = podman
        .run(&["exec", "manager", "peerkeeper", "history"])
        .await?;
    assert!(history.contains("created peer"), "{history}");
    let status = podman
        .run(&["exec", "manager", "peerkeeper", "status"])
        .await?;
    assert!(status.contains("is the leader"), "{status}");

    podman.run(&["kill", "--signal=TERM", "manager"]).await?;
    let ended = container.exit_within(Duration::from_secs(60)).await?;
    assert!(ended.success(), "{}", container.log_tail());
    drop(podman);
    rig.finish([]).await
}
