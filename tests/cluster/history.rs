//! The history outlives the operator's pods, and is read from a laptop.

use std::fs;

use anyhow::Result;
use peerkeeper::sandbox::json::{items, text};
use peerkeeper::sandbox::world::{NETWORK, ROUTE_SERVER, ZONES, address};
use peerkeeper::sandbox::{Launch, until};
use peerkeeper_protocol::ApiVersion;

use crate::support::{Rig, stop};

fn as_shipped(rig: &Rig, name: &str) -> Result<Launch> {
    Ok(rig
        .launch(name)?
        .flag("--leader-elect")
        .flag("--history-in-cluster"))
}

async fn story(launch: &Launch, arguments: &[&str]) -> Result<Vec<String>> {
    let told = launch
        .run(&[&["history", "-o", "json"], arguments].concat())
        .await?;
    let told = told.exited(0)?.json()?;
    Ok(items(&told["entries"])
        .iter()
        .map(|entry| text(&entry["text"]).to_owned())
        .collect())
}

fn count(story: &[String], clue: &str) -> usize {
    story.iter().filter(|line| line.contains(clue)).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_history_outlives_every_pod_and_costs_no_write_at_rest() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let laptop = rig.laptop().await?;
    let first = rig.converge_with(as_shipped(&rig, "first")?).await?;
    until("a running leader saves it", async || {
        story(&laptop, &[])
            .await
            .is_ok_and(|story| count(&story, "created peer") == 6)
    })
    .await?;
    rig.await_rest().await?;
    fs::remove_dir_all(stop(first).await?.journal)?;

    // A pod that only takes over has nothing to add, even when it stops.
    let mark = rig.mark();
    let second = as_shipped(&rig, "second")?.start()?;
    rig.ec2.await_listings(3).await?;
    fs::remove_dir_all(stop(second).await?.journal)?;
    rig.assert_no_writes(mark);

    let third = as_shipped(&rig, "third")?.start()?;
    rig.add_router("router-d", ZONES[0], &address(0, 11))
        .await?;
    rig.await_ready().await?;
    let in_the_pod = stop(third).await?;

    for launch in [&laptop, &in_the_pod] {
        assert_eq!(count(&story(launch, &[]).await?, "created peer"), 8);
    }
    assert_eq!(
        count(&story(&laptop, &[ZONES[0]]).await?, "created peer"),
        4
    );
    assert_eq!(
        count(&story(&laptop, &[ROUTE_SERVER]).await?, "created peer"),
        8
    );
    for subject in [NETWORK, "bgpr/prod", "10.100.3.7"] {
        let story = story(&laptop, &[subject, "--since", "1h"]).await?;
        assert!(
            count(&story, "cluster-udn-prod was created") == 1
                && count(&story, "is installed in") >= 1,
            "{subject}: {story:#?}"
        );
    }
    assert_eq!(story(&laptop, &["--until", "1h"]).await?, [""; 0]);
    rig.finish([]).await
}
