//! The OLM bundle and catalog: against their source, and against the rules that OLM applies.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use peerkeeper::sandbox::json::{items, text};
use peerkeeper_packaging::{Files, Images, generate};
use peerkeeper_protocol::ApiVersion;
use serde_json::{Value, json};

use crate::site::{NAME, NAMESPACE, Site, documents, parse, pod_from, read};

const CSV: &str = "deploy/olm/bundle/manifests/peerkeeper.clusterserviceversion.yaml";
/// Those of the kinds that OLM accepts in a bundle that we have a use for.
const ALLOWED_KINDS: [&str; 11] = [
    "ClusterRole",
    "ClusterRoleBinding",
    "ClusterServiceVersion",
    "ConfigMap",
    "CustomResourceDefinition",
    "PodDisruptionBudget",
    "PrometheusRule",
    "Role",
    "RoleBinding",
    "Service",
    "ServiceMonitor",
];

fn committed() -> Result<Files> {
    let mut files = Files::new();
    for entry in walkdir::WalkDir::new("deploy/olm").min_depth(2) {
        let path = entry?.into_path();
        if path.is_file() {
            files.insert(path.strip_prefix("deploy/olm")?.into(), read(&path)?);
        }
    }
    Ok(files)
}

fn manifests() -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for entry in fs::read_dir("deploy/olm/bundle/manifests")? {
        objects.extend(documents(entry?.path())?);
    }
    Ok(objects)
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

#[tokio::test]
async fn the_committed_files_are_those_that_the_kustomize_files_give() -> Result<()> {
    let site = Site::start().await?;
    let source = site.kubectl(&["kustomize", "deploy/olm"]).await?;
    let (generated, committed) = (generate(&source, &Images::default())?, committed()?);
    let paths = generated.keys().chain(committed.keys());
    let stale: BTreeSet<&PathBuf> = paths
        .filter(|path| generated.get(*path) != committed.get(*path))
        .collect();
    assert!(
        stale.is_empty(),
        "regenerate {stale:?}, as CONTRIBUTING.md says"
    );

    // A release names the image by digest, and only then can a cluster without the internet mirror it.
    let pinned = Images {
        image: format!("registry.example.com/peerkeeper@sha256:{:064}", 0),
        ..Images::default()
    };
    for (files, claim) in [(generated, "false"), (generate(&source, &pinned)?, "true")] {
        let csv = parse(&files[Path::new(CSV).strip_prefix("deploy/olm")?])?.remove(0);
        let annotations = &csv["metadata"]["annotations"];
        assert_eq!(
            annotations["features.operators.openshift.io/disconnected"],
            claim
        );
    }
    Ok(())
}

#[test]
fn the_bundle_meets_olms_rules() -> Result<()> {
    let objects = manifests()?;
    for object in &objects {
        assert!(ALLOWED_KINDS.contains(&text(&object["kind"])), "{object}");
        assert!(object["metadata"]["namespace"].is_null(), "{object}");
    }
    assert_eq!(of_kind(&objects, "ClusterServiceVersion").count(), 1);
    let csv = documents(CSV)?.remove(0);
    let spec = &csv["spec"];
    for required in [
        "/displayName",
        "/version",
        "/provider/name",
        "/minKubeVersion",
    ] {
        assert!(
            spec.pointer(required).is_some_and(Value::is_string),
            "{required}"
        );
    }

    let owned = items(&spec["customresourcedefinitions"]["owned"]);
    let declared = owned
        .iter()
        .map(|crd| (text(&crd["name"]), text(&crd["version"])));
    let shipped = of_kind(&objects, "CustomResourceDefinition").flat_map(|crd| {
        let versions = items(&crd["spec"]["versions"]).iter();
        versions.map(|version| (text(&crd["metadata"]["name"]), text(&version["name"])))
    });
    assert_eq!(BTreeSet::from_iter(declared), BTreeSet::from_iter(shipped));
    assert!(
        owned
            .iter()
            .all(|crd| !text(&crd["description"]).is_empty())
    );

    let examples = text(&csv["metadata"]["annotations"]["alm-examples"]);
    let examples: Vec<Value> = serde_json::from_str(examples)?;
    let kinds =
        |objects: &[Value]| BTreeSet::from_iter(objects.iter().map(|one| one["kind"].to_string()));
    assert_eq!(kinds(&examples), kinds(owned));

    let modes = items(&spec["installModes"]);
    let types = BTreeSet::from_iter(modes.iter().map(|mode| text(&mode["type"])));
    assert_eq!(types.len(), modes.len());
    assert!(modes.contains(&json!({"type": "OwnNamespace", "supported": true})));
    for budget in of_kind(&objects, "PodDisruptionBudget") {
        assert!(budget["spec"]["maxUnavailable"].as_u64() > Some(0));
    }
    // The limit is on the compressed size.
    assert!(committed()?.values().map(String::len).sum::<usize>() < 1 << 20);

    let metadata = documents("deploy/olm/bundle/metadata/annotations.yaml")?.remove(0);
    let annotations = metadata["annotations"]
        .as_object()
        .context("no annotations")?;
    let containerfile = read("deploy/olm/bundle/Containerfile")?;
    assert_eq!(annotations.len(), 6);
    for (name, value) in annotations {
        assert!(containerfile.contains(&format!("LABEL {name}={}\n", text(value))));
    }
    Ok(())
}

#[test]
fn the_catalog_offers_an_upgrade_from_each_v1beta1_release_of_the_original() -> Result<()> {
    let csv = documents(CSV)?.remove(0);
    let catalog = documents("deploy/olm/catalog/configs/bgp-cloud-connector/catalog.yaml")?;
    let [package, channel, bundle] = &catalog[..] else {
        anyhow::bail!("expected a package, a channel and a bundle");
    };
    assert_eq!(package["name"], "bgp-cloud-connector");
    assert_eq!(package["defaultChannel"], "stable");
    assert_eq!(channel["name"], "stable");
    let [head] = items(&channel["entries"]) else {
        anyhow::bail!("the channel must have one head");
    };
    assert_eq!(head["name"], csv["metadata"]["name"]);
    assert_eq!(bundle["name"], csv["metadata"]["name"]);

    let replaces = |name: &Value| head["replaces"] == *name || items(&head["skips"]).contains(name);
    let original = |version| json!(format!("bgp-cloud-connector.v{version}"));
    assert!(
        ["0.1.0", "1.0.0", "1.1.0", "1.1.1"]
            .map(original)
            .iter()
            .all(replaces)
    );
    // That release has the v1alpha1 kinds, which this bundle does not handle.
    assert!(!replaces(&original("0.0.1")) && !replaces(&head["name"]));

    let of_type = |kind| {
        items(&bundle["properties"])
            .iter()
            .filter(move |one| one["type"] == kind)
    };
    let expected = json!({"packageName": package["name"], "version": csv["spec"]["version"]});
    assert_eq!(
        Vec::from_iter(of_type("olm.package").map(|one| &one["value"])),
        [&expected]
    );
    assert_eq!(of_type("olm.gvk").count(), 2);
    Ok(())
}

#[tokio::test]
async fn olm_would_install_the_overlays_deployment_with_the_overlays_rights() -> Result<()> {
    let site = Site::start().await?;
    let overlay = site.edit_overlay("credentials-request", ApiVersion::V1beta1, false)?;
    let kustomized = parse(&site.kubectl(&["kustomize", &overlay]).await?)?;
    let install = documents(CSV)?.remove(0)["spec"]["install"]["spec"].take();

    let rules_of = |names: &[(&str, &str)]| -> BTreeSet<String> {
        let is_named =
            |role: &&Value| names.contains(&(text(&role["kind"]), text(&role["metadata"]["name"])));
        let roles = kustomized.iter().filter(is_named);
        roles
            .flat_map(|role| items(&role["rules"]))
            .map(Value::to_string)
            .collect()
    };
    let granted = |field: &str| -> BTreeSet<String> {
        assert_eq!(install[field][0]["serviceAccountName"], NAME);
        items(&install[field][0]["rules"])
            .iter()
            .map(Value::to_string)
            .collect()
    };
    assert_eq!(granted("permissions"), rules_of(&[("Role", "peerkeeper")]));
    assert_eq!(
        granted("clusterPermissions"),
        rules_of(&[
            ("ClusterRole", "peerkeeper"),
            ("Role", "peerkeeper-events"),
            ("Role", "peerkeeper-credentials")
        ])
    );

    // OLM updates the Deployment of that name, whose selector cannot change.
    site.kubectl(&["apply", "-k", &overlay]).await?;
    let deployment = &install["deployments"][0];
    let replacement = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": deployment["name"], "namespace": NAMESPACE},
        "spec": deployment["spec"],
    });
    fs::write(site.plane.home().join("olm.json"), replacement.to_string())?;
    site.kubectl(&["replace", "--validate=strict", "-f", "olm.json"])
        .await?;
    let pod = pod_from(&site.deployment_spec().await?["template"]);
    site.admit(&pod).await?;

    let container = &pod["spec"]["containers"][0];
    assert!(
        container["args"].is_null(),
        "a flag would win over a Subscription's variable"
    );
    let help = site
        .run(env!("CARGO_BIN_EXE_peerkeeper"), &["--help"])
        .await?;
    let names = items(&container["env"])
        .iter()
        .map(|variable| text(&variable["name"]));
    let ours: Vec<&str> = names
        .filter(|name| name.starts_with("PEERKEEPER_"))
        .collect();
    assert!(ours.contains(&"PEERKEEPER_LEADER_ELECT") && ours.contains(&"PEERKEEPER_API"));
    for name in ours {
        assert!(help.contains(name), "nothing reads {name}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs CSV_CRD, the path of operator-framework/api's CRD for ClusterServiceVersion"]
async fn the_api_server_admits_the_whole_bundle() -> Result<()> {
    let crd = std::path::absolute(std::env::var("CSV_CRD").context("CSV_CRD")?)?;
    let site = Site::start().await?;
    let apply = async |file: &str| {
        let flags = [
            "apply",
            "--server-side",
            "--validate=strict",
            "-n",
            "default",
            "-f",
            file,
        ];
        site.kubectl(&flags).await
    };
    apply(&crd.to_string_lossy()).await?;
    site.kubectl(&["wait", "--for=condition=Established", "crds", "--all"])
        .await?;
    let applied = apply("deploy/olm/bundle/manifests").await?;
    assert_eq!(applied.lines().count(), manifests()?.len());

    // Being admitted shows something only if a misspelt field is not.
    let misspelt = read(CSV)?.replace("readinessProbe", "readyProbe");
    fs::write(site.plane.home().join("misspelt.yaml"), misspelt)?;
    assert!(apply("misspelt.yaml").await.is_err());
    Ok(())
}
