//! Our resources in files: reading them, and `convert`.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use peerkeeper_protocol::{
    api::{self, Invalid, Resource},
    diagnosis::{Change, Namespace},
    printable,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    manifests::{self, Document},
    output::{self, Format, Output},
};

fn located(document: &Document, invalid: &Invalid) -> anyhow::Error {
    anyhow!("{}: {invalid}", document.locate(&invalid.field))
}

#[derive(clap::Args, Debug)]
pub(super) struct Files {
    /// A manifest, a directory of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// Read the subdirectories of each directory too
    #[arg(short = 'R', long)]
    recursive: bool,
}

/// Calls `take` with each document. It returns false for a kind that it has no use for.
fn read_each(files: &Files, mut take: impl FnMut(&Value) -> Result<bool, Invalid>) -> Result<()> {
    let input = manifests::read(&files.paths, files.recursive)?;
    for directory in &input.skipped_directories {
        output::note(format_args!(
            "note: skipping the directory {directory}; -R reads subdirectories, but not links to them"
        ));
    }
    // Each document is dropped once it has been seen, to save memory.
    for document in input.documents {
        let value = document.value();
        if !take(&value).map_err(|invalid| located(&document, &invalid))? {
            let [kind, name] = [&value["kind"], &value["metadata"]["name"]]
                .map(|text| printable(text.as_str().unwrap_or_default()));
            output::note(format_args!(
                "note: {}: skipping {kind} {name}, which is not one of peerkeeper's kinds",
                document.locate("")
            ));
        }
    }
    Ok(())
}

pub(super) fn read(files: &Files) -> Result<Change> {
    let mut change = Change {
        has_files: !files.paths.is_empty(),
        ..Change::default()
    };
    read_each(files, |value| {
        let (resource, namespace) = (Resource::read(value)?, Namespace::read(value)?);
        let is_known = resource.is_some() || namespace.is_some();
        change.resources.extend(resource);
        change.namespaces.extend(namespace);
        Ok(is_known)
    })?;
    Ok(change)
}

pub(super) fn convert(files: &Files, output: Output) -> Result<()> {
    let mut manifests = Vec::new();
    read_each(files, |value| {
        let Some(resource) = Resource::read(value)? else {
            return Ok(false);
        };
        if !value["metadata"]["deletionTimestamp"].is_null() {
            return Err(Invalid {
                field: "metadata.deletionTimestamp".into(),
                problem: "it is being deleted, and its copy would bring it back".into(),
            });
        }
        manifests.push(api::convert(&resource)?);
        Ok(true)
    })?;
    ensure!(
        !manifests.is_empty(),
        "the input has no CUDNBgpConfig and no CUDNBgpRouting"
    );
    match output.format {
        Format::Text | Format::Yaml => print_yaml(&manifests),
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
