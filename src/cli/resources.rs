//! Our resources in files: reading them, and `convert`.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use peerkeeper_protocol::{
    api::{self, Invalid, Resource},
    printable,
};
use serde::Serialize;
use serde_json::json;

use super::{
    manifests::{self, Document},
    output::{self, Format, Output},
};

fn located(document: &Document, invalid: &Invalid) -> anyhow::Error {
    anyhow!("{}: {invalid}", document.locate(&invalid.field))
}

/// Each document is dropped once `keep` has seen it, to save memory.
fn read_with<T>(
    paths: &[PathBuf],
    keep: impl Fn(Resource, &Document) -> Result<T>,
) -> Result<Vec<T>> {
    let mut resources = Vec::new();
    for document in manifests::read(paths)? {
        let value = document.value();
        match Resource::read(&value).map_err(|invalid| located(&document, &invalid))? {
            Some(resource) => resources.push(keep(resource, &document)?),
            None => {
                let [kind, name] = [&value["kind"], &value["metadata"]["name"]]
                    .map(|text| printable(text.as_str().unwrap_or_default()));
                output::note(format_args!(
                    "note: {}: skipping {kind} {name}, which is not one of peerkeeper's kinds",
                    document.locate("")
                ));
            }
        }
    }
    Ok(resources)
}

pub(super) fn read(paths: &[PathBuf]) -> Result<Vec<Resource>> {
    read_with(paths, |resource, _| Ok(resource))
}

pub(super) fn convert(paths: &[PathBuf], output: Output) -> Result<()> {
    let convert = |resource: Resource, document: &Document| {
        let doomed = Invalid {
            field: "metadata.deletionTimestamp".into(),
            problem: "it is being deleted, and its copy would bring it back".into(),
        };
        let converted = if document.value()["metadata"]["deletionTimestamp"].is_null() {
            api::convert(&resource)
        } else {
            Err(doomed)
        };
        converted.map_err(|invalid| located(document, &invalid))
    };
    let manifests = read_with(paths, convert)?;
    ensure!(
        !manifests.is_empty(),
        "the input holds no CUDNBgpConfig and no CUDNBgpRouting"
    );
    match output.format {
        Format::Text => print_yaml(&manifests),
        Format::Json => {
            output::print_json(&json!({"apiVersion": "v1", "kind": "List", "items": manifests}))
        }
    }
}

pub(super) fn print_yaml(documents: &[impl Serialize]) -> Result<()> {
    let documents = documents
        .iter()
        .map(serde_saphyr::to_string)
        .collect::<Result<Vec<_>, _>>()?;
    output::print(&documents.join("---\n"))
}
