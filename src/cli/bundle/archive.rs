//! The archive of a support bundle, and its list of what could not be collected.

use std::{
    fmt::Display,
    fs::File,
    io::{Read, Seek},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, write::GzEncoder};
use peerkeeper_protocol::{printable, redact};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::cli::output::Report;

const DIRECTORY: &str = "peerkeeper-support-bundle";

pub(super) struct Bundle {
    /// It gets its name only when it is complete, and only its owner may read it.
    tar: tar::Builder<GzEncoder<NamedTempFile>>,
    missing: Vec<String>,
}

impl Bundle {
    pub fn create(file: &Path) -> Result<Self> {
        let failed = || format!("cannot write {}", file.display());
        ensure!(
            !file.exists() || file.is_file(),
            "{}: it is not a regular file",
            failed()
        );
        let directory = file
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty());
        let scratch =
            NamedTempFile::new_in(directory.unwrap_or(Path::new("."))).with_context(failed)?;
        Ok(Self {
            tar: tar::Builder::new(GzEncoder::new(scratch, Compression::fast())),
            missing: Vec::new(),
        })
    }

    pub fn note_missing(&mut self, what: &str, why: impl Display) {
        self.missing
            .push(printable(&redact::text(&format!("{what}: {why:#}"))));
    }

    pub fn or_missing<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.note_missing(what, error)).ok()
    }

    fn append(&mut self, name: &str, size: u64, content: impl Read) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(peerkeeper_actors::now().millis() / 1000);
        let appended = self
            .tar
            .append_data(&mut header, format!("{DIRECTORY}/{name}"), content);
        appended.context("cannot write the archive")
    }

    pub fn add(&mut self, name: &str, content: &[u8]) -> Result<()> {
        self.append(name, content.len() as u64, content)
    }

    pub fn add_file(&mut self, name: &str, file: &mut File) -> Result<()> {
        file.rewind()?;
        self.append(name, file.metadata()?.len(), file)
    }

    pub fn add_json(&mut self, name: &str, value: &Value) -> Result<()> {
        self.add(name, &serde_json::to_vec_pretty(value)?)
    }

    pub fn add_report(&mut self, name: &str, report: &Report) -> Result<()> {
        self.add(&format!("{name}.txt"), report.plain_text().as_bytes())?;
        self.add_json(&format!("{name}.json"), &report.data)
    }

    /// Returns what could not be collected.
    pub fn finish(mut self, file: &Path) -> Result<Vec<String>> {
        let lines: String = self.missing.iter().flat_map(|line| [line, "\n"]).collect();
        self.add("not-collected.txt", lines.as_bytes())?;
        let failed = || format!("cannot write {}", file.display());
        let scratch = self
            .tar
            .into_inner()
            .and_then(GzEncoder::finish)
            .with_context(failed)?;
        scratch.persist(file).with_context(failed)?;
        Ok(self.missing)
    }
}
