//! Reads manifests as `kubectl -f` does, and remembers where each field came from.

mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;

use self::{
    syntax::Parser,
    tree::{Fault, Lines, Node},
};

const MAX_BYTES: usize = 16 << 20;
const MAX_MESSAGE_CHARS: usize = 300;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// One Kubernetes object: a mapping with an apiVersion and a kind.
#[derive(Clone, Debug)]
pub(crate) struct Document {
    pub(crate) value: Value,
    file: Arc<str>,
    lines: Lines,
}

impl Document {
    /// `file:line` of a field such as `spec.subnets[1]`, or of its nearest ancestor that exists.
    /// The empty path is the start of the document.
    pub(crate) fn locate(&self, field: &str) -> String {
        format!("{}:{}", self.file, self.lines.find(field))
    }
}

/// The objects in these files, in order, with lists flattened. `-` is standard input, and a
/// directory stands for the manifests directly in it.
pub(crate) fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Document>> {
    let mut reader = Reader::default();
    for path in paths {
        if path == Path::new("-") {
            reader.add("<stdin>", io::stdin().lock())?;
        } else if path.is_dir() {
            for file in manifests_in(path)? {
                reader.add_file(&file)?;
            }
        } else {
            reader.add_file(path)?;
        }
    }
    Ok(reader.documents)
}

fn manifests_in(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let name = printable(&directory.to_string_lossy());
    let failed = || format!("cannot list {name}");
    let mut files = Vec::new();
    for entry in directory.read_dir().with_context(failed)? {
        let path = entry.with_context(failed)?.path();
        let extension = path.extension().and_then(|extension| extension.to_str());
        if extension.is_some_and(|extension| EXTENSIONS.contains(&extension)) && !path.is_dir() {
            files.push(path);
        }
    }
    ensure!(
        !files.is_empty(),
        "{name} holds no .yaml, .yml or .json file"
    );
    files.sort();
    Ok(files)
}

/// The limits hold for all files together.
#[derive(Default)]
struct Reader {
    bytes: usize,
    parser: Parser,
    documents: Vec<Document>,
}

impl Reader {
    fn add_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let name = printable(&path.to_string_lossy());
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        self.add(&name, file)
    }

    fn add(&mut self, name: &str, input: impl Read) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        let limit = MAX_BYTES.saturating_sub(self.bytes) as u64 + 1;
        self.bytes += input
            .take(limit)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            self.bytes <= MAX_BYTES,
            "{name}: the input is over {} MiB in all; pass fewer manifests",
            MAX_BYTES >> 20
        );

        let file: Arc<str> = Arc::from(name);
        self.parser
            .parse(&bytes)
            .and_then(|nodes| {
                nodes
                    .into_iter()
                    .try_for_each(|node| self.flatten(&file, node))
            })
            .map_err(|fault| {
                let message: String = fault.message.chars().take(MAX_MESSAGE_CHARS).collect();
                anyhow!("{name}:{}: {}", fault.line, printable(&message))
            })
    }

    fn flatten(&mut self, file: &Arc<str>, node: Node) -> Result<(), Fault> {
        if !node.value.is_object() {
            return Err(Fault::new(
                node.lines.line,
                "expected a Kubernetes object: a mapping with apiVersion and kind",
            ));
        }
        let api_version = required(&node, "apiVersion")?;
        let kind = required(&node, "kind")?;
        let Node { mut value, lines } = node;
        // A resource can have a kind such as AllowList without being a list.
        let item_kind = kind
            .strip_suffix("List")
            .filter(|prefix| prefix.is_empty() || value.get("items").is_some());
        let Some(item_kind) = item_kind else {
            self.documents.push(Document {
                value,
                file: Arc::clone(file),
                lines,
            });
            return Ok(());
        };

        let items = match value.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            None | Some(Value::Null) => return Ok(()),
            Some(_) => return Err(Fault::new(lines.find("items"), "items must be a list")),
        };
        let item_lines = lines
            .fields
            .into_iter()
            .filter(|(key, _)| key == "items")
            .flat_map(|(_, list)| list.items);
        for (mut value, lines) in items.into_iter().zip(item_lines) {
            // The API server leaves both out of the items of a typed list.
            if let Some(fields) = value.as_object_mut()
                && !item_kind.is_empty()
            {
                fields
                    .entry("apiVersion")
                    .or_insert_with(|| Value::from(api_version.as_str()));
                fields
                    .entry("kind")
                    .or_insert_with(|| Value::from(item_kind));
            }
            self.flatten(file, Node { value, lines })?;
        }
        Ok(())
    }
}

fn required(node: &Node, field: &str) -> Result<String, Fault> {
    let problem = match node.value.get(field) {
        Some(Value::String(text)) if !text.is_empty() => return Ok(text.clone()),
        None | Some(Value::Null | Value::String(_)) => "is missing",
        Some(_) => "must be a string",
    };
    Err(Fault::new(
        node.lines.find(field),
        format!("{field} {problem}"),
    ))
}

/// Escapes whatever a terminal would obey or hide.
fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_ascii_graphic() {
            escaped.push(character);
        } else {
            escaped.extend(character.escape_debug());
        }
    }
    escaped
}
