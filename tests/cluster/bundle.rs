//! `support-bundle` has what a ticket needs, says what it lacks, and has no secret.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use peerkeeper::sandbox::Launch;
use peerkeeper::sandbox::paths::NAMESPACES;
use peerkeeper::sandbox::world::OPERATOR_NAMESPACE;
use peerkeeper_protocol::ApiVersion;
use serde_json::json;

use crate::support::{BINARY, PROD, Rig, frr_configuration};

const SECRET: &str = "must-not-leak";

async fn collect(rig: &Rig, launch: &Launch) -> Result<BTreeMap<String, Vec<u8>>> {
    let file = rig.plane.home().join("bundle.tar.gz");
    launch
        .run(&["support-bundle", "--file", &file.to_string_lossy()])
        .await?
        .exited(0)?;
    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(File::open(file)?)).entries()? {
        let (mut entry, mut content) = (entry?, Vec::new());
        entry.read_to_end(&mut content)?;
        let path = entry
            .path()?
            .strip_prefix("peerkeeper-support-bundle")?
            .to_owned();
        files.insert(path.to_string_lossy().into_owned(), content);
    }
    Ok(files)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bundle_has_the_evidence_and_no_secret_and_lists_what_it_lacks() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let neighbor = json!({"address": "192.0.2.9", "asn": 64999, "password": SECRET});
    let mut foreign = frr_configuration(
        "foreign",
        &json!({
            "nodeSelector": {"matchLabels": {"elsewhere": "true"}},
            "bgp": {"routers": [{"asn": 65001, "neighbors": [neighbor]}]},
            "raw": {"rawConfig": SECRET},
        }),
    );
    foreign["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": SECRET, "other.example/original": SECRET});
    rig.rest.apply(&foreign).await?;
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "leader", "namespace": OPERATOR_NAMESPACE, "labels": {"app.kubernetes.io/name": OPERATOR_NAMESPACE}},
        "spec": {
            "serviceAccountName": crate::support::ACCOUNT,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "manager",
                "image": "peerkeeper",
                "env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": SECRET}],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    });
    rig.rest.apply(&pod).await?;
    let container = json!({"name": "manager", "image": "peerkeeper", "imageID": "", "ready": true, "restartCount": 1});
    let pods = format!("{NAMESPACES}/{OPERATOR_NAMESPACE}/pods");
    rig.rest
        .patch(
            &pods,
            "leader/status",
            &json!({"status": {"containerStatuses": [container]}}),
        )
        .await?;
    let launch = rig
        .launch("leader")?
        .flag("--leader-elect")
        .var("AWS_SECRET_ACCESS_KEY", SECRET);
    let operator = rig.converge_with(launch.clone()).await?;

    // No kubelet runs here, so this kubectl runs the command that it is given beside the operator.
    let tools = rig.plane.home().join("tools");
    fs::create_dir(&tools)?;
    let script = format!(
        "#!/bin/sh\n[ \"$*\" = 'exec --namespace {OPERATOR_NAMESPACE} leader -- peerkeeper copy-journal' ] &&\n\
         PEERKEEPER_JOURNAL='{}' exec '{BINARY}' copy-journal\n",
        launch.journal.display()
    );
    fs::write(tools.join("kubectl"), script)?;
    fs::set_permissions(tools.join("kubectl"), fs::Permissions::from_mode(0o700))?;
    let reader = rig.laptop().await?.var("PATH", "/nowhere");
    let admin = reader
        .clone()
        .var("KUBECONFIG", rig.plane.admin_kubeconfig().display())
        .var("PATH", tools.display());

    let files = collect(&rig, &admin).await?;
    let text_of = |name: &str| String::from_utf8_lossy(&files[name]).into_owned();
    for (name, clue) in [
        ("build.json", "commit"),
        ("status.txt", "router-a"),
        ("doctor.json", "credentials"),
        ("resources/ClusterUserDefinedNetwork.json", PROD),
        ("resources/FRRConfiguration.json", "192.0.2.9"),
        ("resources/FRRNodeState.json", "router bgp"),
        ("resources/OperatorPod.json", "AWS_SECRET_ACCESS_KEY"),
        (
            "logs/openshift-bgp-cloud-connector_leader_manager-previous.log",
            "",
        ),
    ] {
        assert!(
            files.contains_key(name) && text_of(name).contains(clue),
            "{name} in {:?}\n{}",
            files.keys(),
            text_of("not-collected.txt")
        );
    }
    assert_eq!(
        files.keys().find(|name| text_of(name).contains(SECRET)),
        None
    );
    let copy = rig.plane.home().join("copy.db");
    fs::write(&copy, &files["journal.db"])?;
    let replayed = admin
        .run(&["replay", "-o", "json", "--journal", &copy.to_string_lossy()])
        .await?;
    assert!(replayed.exited(0)?.json()?["replayed"].as_u64() > Some(20));

    let files = collect(&rig, &reader).await?;
    let missing = String::from_utf8_lossy(&files["not-collected.txt"]);
    for clue in [
        "the journal: cannot run kubectl",
        "the list of Event",
        "leader_manager.log",
    ] {
        assert!(missing.contains(clue), "{missing}");
    }
    rig.finish([operator]).await
}
