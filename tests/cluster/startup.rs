//! An operator that cannot work says why and exits, unless waiting can help.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::Result;
use peerkeeper::sandbox::json::name_of;
use peerkeeper::sandbox::paths::CRDS;
use peerkeeper::sandbox::{Launch, until};
use peerkeeper_protocol::ApiVersion;

use crate::support::Rig;

#[tokio::test(flavor = "multi_thread")]
async fn each_obstacle_to_starting_is_named() -> Result<()> {
    let rig = Rig::without_frr(ApiVersion::V1alpha1).await?;
    let home = rig.plane.home().to_owned();

    refuses(
        rig.launch("flag")?.flag("--resync-interval=soon"),
        "--resync-interval",
    )
    .await?;

    let garbled = home.join("garbled");
    fs::write(&garbled, "clusters: [")?;
    refuses(
        rig.launch("file")?.var("KUBECONFIG", garbled.display()),
        "kubeconfig",
    )
    .await?;

    let squatter = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let taken = squatter.local_addr()?;
    let launch = rig
        .launch("port")?
        .flag(&format!("--health-probe-bind-address={taken}"));
    refuses(launch, &taken.port().to_string()).await?;

    let certificates = home.join("certificates");
    fs::create_dir(&certificates)?;
    for file in ["tls.crt", "tls.key"] {
        fs::write(certificates.join(file), "not PEM")?;
    }
    let launch = rig
        .launch("tls")?
        .flag("--metrics-secure=true")
        .flag(&format!("--metrics-cert-path={}", certificates.display()));
    refuses(launch, "tls.crt").await?;

    rig.plane.install_crds(ApiVersion::V1beta1.crds()).await?;
    refuses(rig.launch("both")?, "--api").await?;

    for crd in rig.rest.list(CRDS).await? {
        if crd["spec"]["group"] == "networking.openshift.io" {
            rig.rest.delete(CRDS, name_of(&crd)).await?;
            rig.await_gone(CRDS, name_of(&crd)).await?;
        }
    }
    refuses(rig.launch("neither")?, "peerkeeper crds").await?;
    rig.finish([]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_api_server_that_is_away_at_start_is_waited_for() -> Result<()> {
    let mut rig = Rig::start(ApiVersion::V1alpha1).await?;
    let launch = rig.launch("operator")?;
    rig.plane.stop_api_server();

    let operator = launch.start()?;
    let server = format!("127.0.0.1:{}", rig.plane.port());
    until("it names the server", async || {
        operator.process.log().contains(&server)
    })
    .await?;
    assert!(operator.passes("/healthz").await && !operator.passes("/readyz").await);

    rig.plane.start_api_server().await?;
    rig.apply_example().await?;
    rig.await_ready().await?;
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kubeconfig_list_may_name_a_missing_file_and_no_proxy_may_have_an_empty_entry()
-> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let list = format!(
        "{}:{}",
        rig.plane.home().join("absent").display(),
        rig.plane.admin_kubeconfig().display()
    );
    let launch = rig
        .launch("operator")?
        .var("KUBECONFIG", list)
        .var("NO_PROXY", "example.com,,127.0.0.1,");
    let operator = rig.converge_with(launch).await?;
    rig.finish([operator]).await
}

async fn refuses(launch: Launch, clue: &str) -> Result<()> {
    let mut operator = launch.start()?;
    let status = operator
        .process
        .exit_within(Duration::from_secs(90))
        .await?;
    let said = operator.process.log();
    assert!(
        status.code().is_some_and(|code| code != 0),
        "it ended with {status}: {said}"
    );
    assert!(said.contains(clue), "{clue:?} is not in: {said}");
    Ok(())
}
