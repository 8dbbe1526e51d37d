//! A file-based catalog that offers the one bundle, and the CatalogSource that serves it.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{CHANNEL, Files, GENERATED, Images, PACKAGE, items, text, to_yaml};

const DIRECTORY: &str = "/configs";

pub(crate) fn files(csv: &Value, images: &Images) -> Result<Files> {
    let containerfile = format!(
        "{GENERATED}FROM scratch\n\
         LABEL operators.operatorframework.io.index.configs.v1={DIRECTORY}\n\
         COPY configs {DIRECTORY}/\n"
    );
    let package = json!({"schema": "olm.package", "name": PACKAGE, "defaultChannel": CHANNEL});
    Ok(Files::from([
        ("catalog/Containerfile".into(), containerfile),
        (
            format!("catalog{DIRECTORY}/{PACKAGE}/catalog.yaml").into(),
            to_yaml(&[package, channel(csv), bundle(csv, images)])?,
        ),
        (
            "catalog/catalogsource.yaml".into(),
            to_yaml(&[source(&images.catalog_image)])?,
        ),
    ]))
}

fn channel(csv: &Value) -> Value {
    let mut entry = json!({
        "name": csv["metadata"]["name"],
        "replaces": csv["spec"]["replaces"],
        "skips": csv["spec"]["skips"],
    });
    if let Some(range) = csv["metadata"]["annotations"].get("olm.skipRange") {
        entry["skipRange"] = range.clone();
    }
    json!({"schema": "olm.channel", "package": PACKAGE, "name": CHANNEL, "entries": [entry]})
}

fn bundle(csv: &Value, images: &Images) -> Value {
    let (metadata, spec) = (&csv["metadata"], &csv["spec"]);
    let property = |kind: &str, value: Value| json!({"type": kind, "value": value});
    let mut properties = vec![property(
        "olm.package",
        json!({"packageName": PACKAGE, "version": spec["version"]}),
    )];
    for crd in items(&spec["customresourcedefinitions"]["owned"]) {
        let group = text(&crd["name"]).split_once('.').map(|(_, group)| group);
        let kind = json!({"group": group, "version": crd["version"], "kind": crd["kind"]});
        properties.push(property("olm.gvk", kind));
    }
    // What the console shows before the bundle is pulled.
    let mut listing = json!({
        "annotations": metadata["annotations"],
        "labels": metadata["labels"],
        "crdDescriptions": spec["customresourcedefinitions"],
    });
    for field in [
        "description",
        "displayName",
        "installModes",
        "keywords",
        "maturity",
        "minKubeVersion",
        "provider",
    ] {
        listing[field] = spec[field].clone();
    }
    properties.push(property("olm.csv.metadata", listing));
    json!({
        "schema": "olm.bundle",
        "package": PACKAGE,
        "name": metadata["name"],
        "image": images.bundle_image,
        "properties": properties,
        "relatedImages": [
            {"name": "manager", "image": images.image},
            {"name": "bundle", "image": images.bundle_image},
        ],
    })
}

fn source(image: &str) -> Value {
    json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "CatalogSource",
        "metadata": {"name": "peerkeeper", "namespace": "openshift-marketplace"},
        "spec": {
            "displayName": "peerkeeper",
            "sourceType": "grpc",
            "image": image,
            // The image holds only the files, and OLM serves them with its own opm.
            "grpcPodConfig": {
                "extractContent": {"catalogDir": DIRECTORY},
                "securityContextConfig": "restricted",
            },
        },
    })
}
