//! Sorts the manifests into what the ClusterServiceVersion holds and what lies beside it.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    CHANNEL, Files, GENERATED, PACKAGE,
    csv::{self, Install},
    items, text, to_yaml,
};

pub(crate) struct Bundle {
    pub csv: Value,
    others: Vec<Value>,
}

/// Removes the first object that matches.
fn take(objects: &mut Vec<Value>, kind: &str, matches: impl Fn(&Value) -> bool) -> Result<Value> {
    let position = objects
        .iter()
        .position(|object| object["kind"] == kind && matches(&object["metadata"]));
    Ok(objects.remove(position.with_context(|| format!("the input lacks a {kind}"))?))
}

impl Bundle {
    pub fn new(mut objects: Vec<Value>, image: &str) -> Result<Self> {
        let listing = take(&mut objects, "ClusterServiceVersion", |_| true)?;
        let deployment = take(&mut objects, "Deployment", |_| true)?;
        let account = deployment["spec"]["template"]["spec"]["serviceAccountName"].clone();
        // The administrator creates the namespace, and OLM the account.
        let namespace = take(&mut objects, "Namespace", |_| true)?["metadata"]["name"].take();
        take(&mut objects, "ServiceAccount", |found| {
            found["name"] == account
        })?;

        let is_accounts = |binding: &mut Value| {
            let mut subjects = items(&binding["subjects"]).iter();
            subjects.any(|subject| subject["name"] == account)
        };
        let bindings: Vec<Value> = objects.extract_if(.., is_accounts).collect();
        let mut install = Install {
            deployment,
            namespace_rules: Vec::new(),
            cluster_rules: Vec::new(),
        };
        for binding in bindings {
            let (reference, place) = (&binding["roleRef"], &binding["metadata"]["namespace"]);
            let role = take(&mut objects, text(&reference["kind"]), |found| {
                found["name"] == reference["name"] && found["namespace"] == *place
            })?;
            // A bundle cannot put a Role in another namespace, so those rules hold everywhere.
            let rules = if *place == namespace {
                &mut install.namespace_rules
            } else {
                &mut install.cluster_rules
            };
            rules.extend_from_slice(items(&role["rules"]));
        }

        for object in &mut objects {
            // OLM puts them in the Subscription's namespace.
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.remove("namespace");
            }
        }
        let crds = objects
            .iter()
            .filter(|object| object["kind"] == "CustomResourceDefinition");
        Ok(Self {
            csv: csv::complete(listing, install, crds, image)?,
            others: objects,
        })
    }

    pub fn files(&self) -> Result<Files> {
        let mut files = Files::new();
        let mut add = |name: &str, object: &Value| {
            let kind = text(&object["kind"]).to_lowercase();
            let path = format!("bundle/manifests/{name}.{kind}.yaml");
            to_yaml(std::slice::from_ref(object)).map(|yaml| files.insert(path.into(), yaml))
        };
        add("peerkeeper", &self.csv)?;
        for object in &self.others {
            add(text(&object["metadata"]["name"]), object)?;
        }

        let labels = [
            ("mediatype", "registry+v1"),
            ("manifests", "manifests/"),
            ("metadata", "metadata/"),
            ("package", PACKAGE),
            ("channels", CHANNEL),
            ("channel.default", CHANNEL),
        ]
        .map(|(name, value)| {
            (
                format!("operators.operatorframework.io.bundle.{name}.v1"),
                value,
            )
        });
        let mut containerfile = format!("{GENERATED}FROM scratch\n");
        for (name, value) in &labels {
            containerfile += &format!("LABEL {name}={value}\n");
        }
        containerfile += "COPY manifests /manifests/\nCOPY metadata /metadata/\n";
        files.insert("bundle/Containerfile".into(), containerfile);
        let annotations = json!({"annotations": Value::from_iter(labels)});
        files.insert(
            "bundle/metadata/annotations.yaml".into(),
            to_yaml(&[annotations])?,
        );
        Ok(files)
    }
}
